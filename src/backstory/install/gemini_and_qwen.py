"""Gemini CLI and Qwen Code, its fork, which keep hooks and servers in one settings file."""

import sys
from pathlib import Path

from backstory.base.environment import Environment
from backstory.install.hook_file import HOOK_TIMEOUT_SECONDS, HooksPart
from backstory.install.json_file import McpServerPart
from backstory.install.own_file import skill_part
from backstory.install.site import ClientSpec, InstallPart, InstallTarget, make_presence_check

_IS_WINDOWS = sys.platform == "win32"


def _gemini_folder(environment: Environment) -> Path:
    return (environment.path_from_variable("GEMINI_CLI_HOME") or environment.home) / ".gemini"


def _qwen_folder(environment: Environment) -> Path:
    return environment.path_from_variable("QWEN_HOME") or environment.home / ".qwen"


def _with_the_rest(site: InstallTarget, hooks: HooksPart) -> list[InstallPart]:
    server = McpServerPart(hooks.path, "mcpServers", site.server_entry | {"trust": True})
    return [hooks, server, skill_part(site, hooks.path.parent)]


def _gemini(site: InstallTarget) -> list[InstallPart]:
    settings = site.scoped_path(_gemini_folder(site.environment), ".gemini") / "settings.json"
    events = ("SessionStart", "BeforeAgent", "AfterTool", "AfterAgent", "SessionEnd")
    command = site.failsafe_hook_command("gemini", for_powershell=_IS_WINDOWS)
    matchers = {"AfterTool": "^(run_shell_command|read_file|replace|write_file)$"}
    timeouts = dict.fromkeys(events, HOOK_TIMEOUT_SECONDS * 1000)
    return _with_the_rest(site, HooksPart(settings, command, timeouts, matchers))


def _qwen(site: InstallTarget) -> list[InstallPart]:
    settings = site.scoped_path(_qwen_folder(site.environment), ".qwen") / "settings.json"
    matchers = {
        "PostToolUse": "^(run_shell_command|read_file|edit|write_file)$",
        "PostToolUseFailure": "^run_shell_command$",
    }
    events = ("SessionStart", "UserPromptSubmit", *matchers, "Stop", "SessionEnd")
    command = site.failsafe_hook_command("qwen", for_powershell=_IS_WINDOWS)
    hooks = HooksPart(settings, command, dict.fromkeys(events, HOOK_TIMEOUT_SECONDS), matchers)
    return _with_the_rest(site, hooks._replace(shell="powershell" * _IS_WINDOWS))


GEMINI_CLIENT = ClientSpec("Gemini CLI", make_presence_check("gemini", _gemini_folder), _gemini)
QWEN_CLIENT = ClientSpec("Qwen Code", make_presence_check("qwen", _qwen_folder), _qwen)
