"""Claude Code and Codex, which have the same hooks."""

from backstory.agents import claude_code, codex
from backstory.install.codex_config import CodexConfigPart
from backstory.install.hook_file import HOOK_TIMEOUT_SECONDS, HooksPart
from backstory.install.json_file import ListItemPart, McpServerPart
from backstory.install.own_file import skill_part
from backstory.install.site import ClientSpec, InstallPart, InstallTarget, make_presence_check

_EVENTS = ("SessionStart", "SubagentStart", "UserPromptSubmit", "PostToolUse", "Stop")
# An interrupted turn fires no Stop, so SessionEnd is needed too.
_TIMEOUTS = dict.fromkeys(_EVENTS, HOOK_TIMEOUT_SECONDS) | {"SessionEnd": 3}


def _claude_code(site: InstallTarget) -> list[InstallPart]:
    environment = site.environment
    folder = site.scoped_path(claude_code.claude_config_folder(environment), ".claude")
    settings = folder / "settings.json"
    users = (
        environment.path_from_variable("CLAUDE_CONFIG_DIR") or environment.home
    ) / ".claude.json"
    timeouts = _TIMEOUTS | {"PostToolUseFailure": HOOK_TIMEOUT_SECONDS}
    matchers = {
        "PostToolUse": "Bash|Read|Edit|MultiEdit|Write|NotebookEdit",
        "PostToolUseFailure": "Bash",
    }
    switches = (folder / "settings.local.json",)
    return [
        HooksPart(
            settings, site.hook_command("claude-code"), timeouts, matchers, override_files=switches
        ),
        ListItemPart(
            settings, ["permissions", "allow"], "mcp__backstory", "permission for the MCP tools"
        ),
        McpServerPart(
            site.scoped_path(users, ".mcp.json"),
            "mcpServers",
            {"type": "stdio"} | site.server_entry,
        ),
        skill_part(site, folder),
    ]


def _codex(site: InstallTarget) -> list[InstallPart]:
    environment = site.environment
    folder = site.scoped_path(codex.codex_config_folder(environment), ".codex")
    entry = site.server_entry | {
        "env_vars": ["BACKSTORY_PRINCIPAL", "BACKSTORY_PROJECT"],
        "default_tools_approval_mode": "approve",
    }
    matchers = {"PostToolUse": "Bash|apply_patch"}
    return [
        HooksPart(folder / "hooks.json", site.hook_command("codex"), _TIMEOUTS, matchers),
        CodexConfigPart(
            folder / "config.toml", entry, [str(environment.data_dir), str(environment.cache_dir)]
        ),
        skill_part(site, folder),
    ]


CLAUDE_CODE_CLIENT = ClientSpec(
    "Claude Code", make_presence_check("claude", claude_code.claude_config_folder), _claude_code
)
CODEX_CLIENT = ClientSpec(
    "Codex",
    make_presence_check("codex", codex.codex_config_folder),
    _codex,
    "Codex runs new hooks only once you trust them: start `codex` and accept when it asks.",
)
