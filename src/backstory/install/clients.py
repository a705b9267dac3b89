"""Claude Code and Codex, which have the same hooks."""

import json
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from backstory.agents import claude_code, codex
from backstory.agents.registry import AGENT_TITLES, resolve_agent_name
from backstory.agents.store_reader import (
    app_config_paths,
    env_paths,
    local_appdata_paths,
    vscode_user_paths,
)
from backstory.core.errors import BadInput, NotFound
from backstory.core.files import decode_with_encoding
from backstory.core.paths import Environment
from backstory.install import jsonc
from backstory.install.codex_config import CodexConfigPart
from backstory.install.json_file import (
    HOOK_TIMEOUT_SECONDS,
    HooksPart,
    InstalledHook,
    ListItemPart,
    McpServerPart,
    add_json_value,
    find_node,
    parse_hook_program,
    remove_json_value,
)
from backstory.install.jsonc import JsonNode
from backstory.install.site import (
    ClientSpec,
    InstallPart,
    InstallTarget,
    OwnFilePart,
    make_presence_check,
    read_asset,
    skill_part,
)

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


# Gemini CLI and Qwen Code, its fork, which keep hooks and servers in one settings file.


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


# Copilot CLI, whose hooks get a file of their own:
#
# {"version": 1, "hooks": {EVENT: [{"type": "command", "bash": ..., "powershell": ...}]}}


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


# opencode, which has plugins in place of hooks.


_OPENCODE_BARE = '{\n  "$schema": "https://opencode.ai/config.json"\n}\n'


class _Server(McpServerPart):
    """opencode writes `$schema` into a file that lacks it, which would then outlive us."""

    def add_to(self, text: str) -> str:
        return super().add_to(text or _OPENCODE_BARE)

    def remove_from(self, text: str, original: str) -> str:
        left = super().remove_from(text, original)
        return "" if left == _OPENCODE_BARE and not original else left


def _folder_opencode(environment: Environment) -> Path:
    configs = environment.path_from_variable("XDG_CONFIG_HOME") or environment.home / ".config"
    return environment.path_from_variable("OPENCODE_CONFIG_DIR") or configs / "opencode"


def _settings(folders: list[Path]) -> Path:
    """They are all read. The one that has our server already, or else the one that wins."""
    paths = [one / name for one in folders for name in ("opencode.jsonc", "opencode.json")]
    for path in paths:
        with suppress(BadInput, OSError, ValueError):
            if McpServerPart(path, "mcp", {}).find_entry(
                decode_with_encoding(path.read_bytes(), path)[0]
            ):
                return path
    return next(filter(Path.exists, paths), paths[1])


def _pieces_opencode(site: InstallTarget) -> list[InstallPart]:
    folder = site.scoped_path(_folder_opencode(site.environment), ".opencode")
    program = json.dumps(site.program_path("backstory-hook"), ensure_ascii=False)
    plugin = read_asset("opencode.js").replace('"backstory-hook"', program)
    entry = {"type": "local", "command": [site.program_path(), "mcp"]}
    more = {"environment": site.path_variables} if site.path_variables else {}
    return [
        OwnFilePart(folder / "plugins/backstory.js", plugin, "the plugin"),
        _Server(_settings([folder, *filter(None, [site.project])]), "mcp", entry | more),
        skill_part(site, folder),
    ]


OPENCODE_CLIENT = ClientSpec(
    "opencode", make_presence_check("opencode", _folder_opencode), _pieces_opencode
)


# pi and omp, which take the same extension. It is kept as modules and installed as one file.


_MODULES = ("host", "command", "display", "events", "tools", "capture", "backstory")
_OWN_IMPORT = re.compile(r'(?m)^import [^;]* from "\./\w+\.ts";\n')
_BLANK = "= null; // `backstory install` fills this in."
_FILE = "extensions/backstory.ts"


def _extension_pi_and_omp(site: InstallTarget, path: Path) -> OwnFilePart:
    main, hook = (json.dumps(site.program_path(one)) for one in ("backstory", "backstory-hook"))
    # With its slashes escaped, `doctor` does not take a folder named backstory for a program.
    variables = json.dumps(site.path_variables).replace("/", r"\/")
    filled = f"= {{\n  main: {main},\n  hook: {hook},\n  variables: {variables},\n}};"
    source = "\n".join(_OWN_IMPORT.sub("", read_asset(f"pi/{name}.ts")) for name in _MODULES)
    return OwnFilePart(path, source.replace(_BLANK, filled) + "\n", "the extension")


def _pi_folder(environment: Environment) -> Path:
    return environment.path_from_variable("PI_CODING_AGENT_DIR") or environment.home / ".pi/agent"


def _omp_root(environment: Environment) -> Path:
    return environment.home / (environment.variables.get("PI_CONFIG_DIR") or ".omp")


def _omp_folder(environment: Environment) -> Path:
    variables = environment.variables
    profile = variables.get("OMP_PROFILE", variables.get("PI_PROFILE", "")).strip()
    if profile != "default" and re.fullmatch(r"[a-z0-9][a-z0-9._-]*", profile):
        return _omp_root(environment) / "profiles" / profile / "agent"
    return environment.path_from_variable("PI_CODING_AGENT_DIR") or _omp_root(environment) / "agent"


def _pi(site: InstallTarget) -> list[InstallPart]:
    return [
        _extension_pi_and_omp(site, site.scoped_path(_pi_folder(site.environment), ".pi") / _FILE)
    ]


def _omp(site: InstallTarget) -> list[InstallPart]:
    """It is added to the active profile, and checked in and removed from them all."""
    paths = [site.scoped_path(_omp_folder(site.environment), ".omp") / _FILE]
    if not (site.is_installing or site.project):
        root = _omp_root(site.environment)
        paths += sorted([*root.glob(f"agent/{_FILE}"), *root.glob(f"profiles/*/agent/{_FILE}")])
    return [_extension_pi_and_omp(site, path) for path in dict.fromkeys(paths)]


PI_CLIENT = ClientSpec(
    "pi", make_presence_check("pi", _pi_folder), _pi, "In a pi that is running, type /reload."
)
OMP_CLIENT = ClientSpec("omp", make_presence_check("omp", _omp_root), _omp)


# Editors and desktop programs, which get the MCP server alone.


Places = list[tuple[Path, str]]
"""Each folder that shows the program to be there, with its file; first, this system's usual one."""

_CLINE_FILE = "settings/cline_mcp_settings.json"


def _application(environment: Environment, name: str) -> list[Path]:
    home = environment.home
    usual = {
        "darwin": home / "Library/Application Support",
        "win32": environment.path_from_variable("APPDATA") or home / "AppData/Roaming",
    }.get(sys.platform, environment.path_from_variable("XDG_CONFIG_HOME") or home / ".config")
    return [usual / name, *app_config_paths(environment, name)]


def _extension(environment: Environment, name: str) -> list[Path]:
    storage = f"globalStorage/{name}"
    usual = _application(environment, f"Code/User/{storage}")[0]
    return [usual, *vscode_user_paths(environment, storage)]


def _cline(environment: Environment) -> Places:
    if moved := environment.path_from_variable("CLINE_MCP_SETTINGS_PATH"):
        return [(moved.parent, moved.name)]
    data = environment.path_from_variable("CLINE_DATA_DIR")
    top = environment.path_from_variable("CLINE_DIR") or environment.home / ".cline"
    older = _extension(environment, "saoudrizwan.claude-dev")
    current = (data, _CLINE_FILE) if data else (top, f"data/{_CLINE_FILE}")
    return [current, *((one, _CLINE_FILE) for one in older)]


def _roo(environment: Environment) -> Places:
    found = _extension(environment, "rooveterinaryinc.roo-cline")
    return [(one, "settings/mcp_settings.json") for one in found]


def _claude_desktop(environment: Environment) -> Places:
    stores = local_appdata_paths(environment, "Packages")
    boxed = [path for one in stores for path in one.glob("Claude_*/LocalCache/Roaming/Claude")]
    found = [*_application(environment, "Claude"), *boxed]
    return [(one, "claude_desktop_config.json") for one in found]


def _vscode(environment: Environment) -> Places:
    names = ("Code", "Code - Insiders", "VSCodium")
    return [
        (one, "mcp.json") for name in names for one in _application(environment, f"{name}/User")
    ]


def _zed(environment: Environment) -> Places:
    moved = (
        [] if sys.platform == "darwin" else env_paths(environment, "XDG_CONFIG_HOME", subpath="zed")
    )
    unix = [*moved, environment.home / ".config/zed"]
    windows = [
        *env_paths(environment, "APPDATA", subpath="Zed"),
        environment.home / "AppData/Roaming/Zed",
    ]
    found = [*windows, *unix] if sys.platform == "win32" else [*unix, *windows]
    return [(one, "settings.json") for one in found]


def _editor(
    title: str,
    places: Callable[[Environment], Places],
    in_project: str = "",
    table: str = "mcpServers",
    **more: object,
) -> ClientSpec:
    def present(environment: Environment) -> list[Path]:
        found = (folder / name for folder, name in places(environment) if folder.is_dir())
        return list({path.resolve(): path for path in found}.values())

    def pieces(site: InstallTarget) -> list[McpServerPart]:
        if site.project:
            paths = [site.project / in_project] * bool(in_project)
        else:
            paths = present(site.environment) or [Path(*places(site.environment)[0])]
        return [McpServerPart(path, table, more | site.server_entry) for path in paths]

    return ClientSpec(
        title, lambda one: bool(present(one)), pieces, f"Restart {title} if it is open."
    )


EDITOR_CLIENTS = {
    "cursor": _editor(
        "Cursor", lambda one: [(one.home / ".cursor", "mcp.json")], ".cursor/mcp.json"
    ),
    "windsurf": _editor(
        "Windsurf", lambda one: [(one.home / ".codeium/windsurf", "mcp_config.json")]
    ),
    "cline": _editor("Cline", _cline),
    "roo": _editor("Roo Code", _roo, ".roo/mcp.json"),
    "claude-desktop": _editor("Claude Desktop", _claude_desktop),
    "vscode": _editor("VS Code", _vscode, ".vscode/mcp.json", "servers", type="stdio"),
    "zed": _editor("Zed", _zed, ".zed/settings.json", "context_servers"),
}


# The clients that Backstory can be installed in.


CLIENTS: dict[str, ClientSpec] = {
    "claude-code": CLAUDE_CODE_CLIENT,
    "codex": CODEX_CLIENT,
    "gemini": GEMINI_CLIENT,
    "qwen": QWEN_CLIENT,
    "copilot-cli": COPILOT_CLIENT,
    "opencode": OPENCODE_CLIENT,
    "pi": PI_CLIENT,
    "omp": OMP_CLIENT,
    **EDITOR_CLIENTS,
}
_ALIASES = {
    "copilot-chat": "vscode",
    "vs-code": "vscode",
    "roo-code": "roo",
    "copilot": "copilot-cli",
}


def resolve_client_name(given: str) -> str:
    name = _ALIASES.get(plain := given.strip().lower(), plain)
    choices = f"The clients are {', '.join(CLIENTS)}."
    try:
        name = name if name in CLIENTS else resolve_agent_name(name)
    except NotFound:
        raise NotFound(f"Unknown client {given!r}. {choices}") from None
    if name not in CLIENTS:
        raise BadInput(
            f"{AGENT_TITLES[name]} has no installer, and its history is read without. {choices}"
        )
    return name
