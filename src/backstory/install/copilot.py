"""Copilot CLI, whose hooks get a file of their own:

{"version": 1, "hooks": {EVENT: [{"type": "command", "bash": ..., "powershell": ...}]}}
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

from backstory.base.environment import Environment
from backstory.install import jsonc
from backstory.install.hook_file import (
    HOOK_TIMEOUT_SECONDS,
    HooksPart,
    InstalledHook,
    parse_hook_program,
)
from backstory.install.json_file import McpServerPart, add_json_value, find_node, remove_json_value
from backstory.install.jsonc import JsonNode
from backstory.install.own_file import skill_part
from backstory.install.site import ClientSpec, InstallPart, InstallTarget, make_presence_check

_SHELL = "powershell" if sys.platform == "win32" else "bash"
_BARE = '{\n  "version": 1\n}\n'


class _Hooks(HooksPart):
    def find_hooks(self, text: str) -> list[InstalledHook]:
        return [
            InstalledHook(event, 0, 0, command.value, None, None)
            for event, _, command in _our_entries(text)
        ]

    def add_to(self, text: str) -> str:
        text = text if text.strip() else _BARE
        for event, timeout in self.timeouts.items():
            given = next((one[2] for one in _our_entries(text) if one[0] == event), None)
            if not given:
                entry = {"type": "command", _SHELL: self.command, "timeoutSec": timeout}
                entry |= {"matcher": self.matchers[event]} if event in self.matchers else {}
                text = add_json_value(text, ["hooks", event], entry)
            elif given.value != self.command:
                text = jsonc.replace_node(text, given, json.dumps(self.command, ensure_ascii=False))
        return text

    def remove_from(self, text: str, original: str) -> str:
        while found := next(_our_entries(text), None):
            text = remove_json_value(text, ["hooks", found[0]], found[1], original)
        return "" if text == _BARE and not original else text


def _our_entries(text: str) -> Iterator[tuple[str, JsonNode, JsonNode]]:
    """The event, the entry and its command."""
    events = find_node(jsonc.parse_jsonc(text), ["hooks"])
    for entries in events.children if events else ():
        for entry in entries.children:
            if (command := entry.get(_SHELL)) and parse_hook_program(str(command.value)):
                yield entries.key or "", entry, command


def _folder(environment: Environment) -> Path:
    return environment.path_from_variable("COPILOT_HOME") or environment.home / ".copilot"


def _pieces(site: InstallTarget) -> list[InstallPart]:
    users = _folder(site.environment)
    folder = site.scoped_path(users, ".github")
    matchers = {"postToolUse": "bash|powershell|view|edit|create|apply_patch"}
    events = (
        "sessionStart",
        "userPromptSubmitted",
        *matchers,
        "preCompact",
        "agentStop",
        "sessionEnd",
    )
    hooks = _Hooks(
        folder / "hooks/backstory.json",
        site.failsafe_hook_command("copilot-cli", for_powershell=_SHELL == "powershell"),
        dict.fromkeys(events, HOOK_TIMEOUT_SECONDS),
        matchers,
        override_files=(users / "settings.json", users / "config.json"),
    )
    servers = site.scoped_path(users / "mcp-config.json", ".github/mcp.json")
    entry = {"type": "local"} | site.server_entry | {"tools": ["*"]}
    return [hooks, McpServerPart(servers, "mcpServers", entry), skill_part(site, folder)]


# It has no setting that allows a tool everywhere, and a hook's leave would overrule `--deny-tool`.
COPILOT_CLIENT = ClientSpec(
    "Copilot CLI",
    make_presence_check("copilot", _folder),
    _pieces,
    "Copilot asks in each repository before a tool of ours writes. "
    "Approve it there, or start it with `--allow-tool backstory`.",
)
