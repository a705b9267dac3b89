"""The clients that Backstory can be installed in: how to find each, and what to add to its files.

`CLIENTS`, at the end, is the table of them. Agents get hooks or a plugin; editors and desktop
programs get only the MCP server.
"""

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
    list_children,
    parse_hook_program,
    remove_json_value,
)
from backstory.install.jsonc import JsonNode
from backstory.install.outline import TOOL_PERMISSION
from backstory.install.site import (
    ClientSpec,
    InstallPart,
    InstallTarget,
    OwnFilePart,
    make_presence_check,
    make_skill_part,
    read_asset,
    read_config_text,
)

_IS_WINDOWS = sys.platform == "win32"
_ALIASES = {
    "copilot-chat": "vscode",
    "vs-code": "vscode",
    "roo-code": "roo",
    "copilot": "copilot-cli",
}

# Claude Code and Codex have these hooks in common. An interrupted turn fires no Stop, so SessionEnd
# is needed too.
_SHARED_EVENTS = ("SessionStart", "SubagentStart", "UserPromptSubmit", "PostToolUse", "Stop")
_SHARED_TIMEOUTS = dict.fromkeys(_SHARED_EVENTS, HOOK_TIMEOUT_SECONDS) | {"SessionEnd": 3}

_COPILOT_SHELL = "powershell" if _IS_WINDOWS else "bash"
_EMPTY_COPILOT_HOOKS = '{\n  "version": 1\n}\n'
_EMPTY_OPENCODE_CONFIG = '{\n  "$schema": "https://opencode.ai/config.json"\n}\n'

# pi and omp take the same extension. It is kept as modules and installed as one file.
_PI_MODULES = ("host", "command", "display", "events", "tools", "capture", "backstory")
_PI_LOCAL_IMPORT = re.compile(r'(?m)^import [^;]* from "\./\w+\.ts";\n')
_PI_PLACEHOLDER = "= null; // `backstory install` fills this in."
_PI_EXTENSION_FILE = "extensions/backstory.ts"

_CLINE_FILE = "settings/cline_mcp_settings.json"

_Locations = list[tuple[Path, str]]
"""Pairs of a folder whose existence shows that an editor is installed, and the settings file in it.

The first pair is the usual one on this system.
"""


class _CopilotHooksPart(HooksPart):
    """Our hooks for Copilot CLI, which get a file of their own:

    {"version": 1, "hooks": {EVENT: [{"type": "command", "bash": ..., "powershell": ...}]}}
    """

    def find_hooks(self, text: str) -> list[InstalledHook]:
        """Return the hooks in the text that run `backstory-hook`."""
        return [InstalledHook(event, node.value) for event, _, node in _find_copilot_hooks(text)]

    def add_to(self, text: str) -> str:
        """Add our hook to each event that lacks it, and update the command of the others."""
        if not text.strip():
            text = _EMPTY_COPILOT_HOOKS
        for event, timeout in self.timeouts.items():
            commands = (command for name, _, command in _find_copilot_hooks(text) if name == event)
            old = next(commands, None)
            if not old:
                entry = {"type": "command", _COPILOT_SHELL: self.command, "timeoutSec": timeout}
                if event in self.matchers:
                    entry["matcher"] = self.matchers[event]
                text = add_json_value(text, ["hooks", event], entry)
            elif old.value != self.command:
                text = jsonc.replace_node(text, old, json.dumps(self.command, ensure_ascii=False))
        return text

    def remove_from(self, text: str, original: str) -> str:
        """Remove our hooks. Return "" if that empties a file which the install created."""
        while hook := next(_find_copilot_hooks(text), None):
            event, entry, _ = hook
            text = remove_json_value(text, ["hooks", event], entry, original)
        return "" if text == _EMPTY_COPILOT_HOOKS and not original else text


class _OpencodeServerPart(McpServerPart):
    """Our MCP server in opencode's config. A new file starts with `$schema`.

    Otherwise opencode would add `$schema` itself, and an uninstall could not delete the file.
    """

    def add_to(self, text: str) -> str:
        """Add or update our server, starting a new config if the text is empty."""
        return super().add_to(text or _EMPTY_OPENCODE_CONFIG)

    def remove_from(self, text: str, original: str) -> str:
        """Remove our server. Return "" if that empties a config which the install created."""
        text = super().remove_from(text, original)
        return "" if text == _EMPTY_OPENCODE_CONFIG and not original else text


def resolve_client_name(typed_name: str) -> str:
    """Return the key in `CLIENTS` for a client's name or alias, or raise an error listing them."""
    name = typed_name.strip().lower()
    name = _ALIASES.get(name, name)
    choices = f"The clients are {', '.join(CLIENTS)}."
    try:
        name = name if name in CLIENTS else resolve_agent_name(name)
    except NotFound:
        raise NotFound(f"Unknown client {typed_name!r}. {choices}") from None
    if name not in CLIENTS:
        raise BadInput(
            f"{AGENT_TITLES[name]} has no installer, and its history is read without. {choices}"
        )
    return name


def _build_claude_code_parts(target: InstallTarget) -> list[InstallPart]:
    """Return what to install in Claude Code: hooks, a tool permission, the server and the skill."""
    environment = target.environment
    folder = target.scoped_path(claude_code.claude_config_folder(environment), ".claude")
    settings = folder / "settings.json"
    user_folder = environment.path_from_variable("CLAUDE_CONFIG_DIR") or environment.home
    servers_file = target.scoped_path(user_folder / ".claude.json", ".mcp.json")
    hooks = HooksPart(
        path=settings,
        command=target.hook_command("claude-code"),
        timeouts=_SHARED_TIMEOUTS | {"PostToolUseFailure": HOOK_TIMEOUT_SECONDS},
        matchers={
            "PostToolUse": "Bash|Read|Edit|MultiEdit|Write|NotebookEdit",
            "PostToolUseFailure": "Bash",
        },
        override_files=(folder / "settings.local.json",),
    )
    permission = ListItemPart(
        settings, ["permissions", "allow"], TOOL_PERMISSION, label="permission for the MCP tools"
    )
    server = McpServerPart(servers_file, "mcpServers", {"type": "stdio"} | target.server_entry)
    return [hooks, permission, server, make_skill_part(target, folder)]


def _build_codex_parts(target: InstallTarget) -> list[InstallPart]:
    """Return what to install in Codex: hooks, the server with writable folders, and the skill."""
    environment = target.environment
    folder = target.scoped_path(codex.codex_config_folder(environment), ".codex")
    entry = target.server_entry | {
        "env_vars": ["BACKSTORY_PRINCIPAL", "BACKSTORY_PROJECT"],
        "default_tools_approval_mode": "approve",
    }
    matchers = {"PostToolUse": "Bash|apply_patch"}
    writable_roots = [str(environment.data_dir), str(environment.cache_dir)]
    return [
        HooksPart(folder / "hooks.json", target.hook_command("codex"), _SHARED_TIMEOUTS, matchers),
        CodexConfigPart(folder / "config.toml", entry, writable_roots),
        make_skill_part(target, folder),
    ]


def _get_gemini_folder(environment: Environment) -> Path:
    """Return the user's `.gemini` folder, which is in $GEMINI_CLI_HOME or the home folder."""
    return (environment.path_from_variable("GEMINI_CLI_HOME") or environment.home) / ".gemini"


def _get_qwen_folder(environment: Environment) -> Path:
    """Return Qwen Code's user folder: $QWEN_HOME, or else ~/.qwen."""
    return environment.path_from_variable("QWEN_HOME") or environment.home / ".qwen"


def _build_gemini_parts(target: InstallTarget) -> list[InstallPart]:
    """Return what to install in Gemini CLI: hooks, the MCP server and the skill."""
    folder = target.scoped_path(_get_gemini_folder(target.environment), ".gemini")
    events = ("SessionStart", "BeforeAgent", "AfterTool", "AfterAgent", "SessionEnd")
    hooks = HooksPart(
        path=folder / "settings.json",
        command=target.failsafe_hook_command("gemini", for_powershell=_IS_WINDOWS),
        timeouts=dict.fromkeys(events, HOOK_TIMEOUT_SECONDS * 1000),  # In milliseconds.
        matchers={"AfterTool": "^(run_shell_command|read_file|replace|write_file)$"},
    )
    return _add_server_and_skill(target, hooks)


def _build_qwen_parts(target: InstallTarget) -> list[InstallPart]:
    """Return what to install in Qwen Code: hooks, the MCP server and the skill."""
    matchers = {
        "PostToolUse": "^(run_shell_command|read_file|edit|write_file)$",
        "PostToolUseFailure": "^run_shell_command$",
    }
    events = ("SessionStart", "UserPromptSubmit", *matchers, "Stop", "SessionEnd")
    hooks = HooksPart(
        path=target.scoped_path(_get_qwen_folder(target.environment), ".qwen") / "settings.json",
        command=target.failsafe_hook_command("qwen", for_powershell=_IS_WINDOWS),
        timeouts=dict.fromkeys(events, HOOK_TIMEOUT_SECONDS),
        matchers=matchers,
        shell="powershell" if _IS_WINDOWS else "",
    )
    return _add_server_and_skill(target, hooks)


def _add_server_and_skill(target: InstallTarget, hooks: HooksPart) -> list[InstallPart]:
    """Return the hooks, a trusted MCP server in the same file, and the skill beside that file.

    Gemini CLI and its fork Qwen Code share this layout.
    """
    server = McpServerPart(hooks.path, "mcpServers", target.server_entry | {"trust": True})
    return [hooks, server, make_skill_part(target, hooks.path.parent)]


def _get_copilot_folder(environment: Environment) -> Path:
    """Return Copilot CLI's user folder: $COPILOT_HOME, or else ~/.copilot."""
    return environment.path_from_variable("COPILOT_HOME") or environment.home / ".copilot"


def _build_copilot_parts(target: InstallTarget) -> list[InstallPart]:
    """Return what to install in Copilot CLI: hooks, the MCP server and the skill."""
    user_folder = _get_copilot_folder(target.environment)
    folder = target.scoped_path(user_folder, ".github")
    events = (
        "sessionStart",
        "userPromptSubmitted",
        "postToolUse",
        "preCompact",
        "agentStop",
        "sessionEnd",
    )
    hooks = _CopilotHooksPart(
        path=folder / "hooks/backstory.json",
        command=target.failsafe_hook_command("copilot-cli", for_powershell=_IS_WINDOWS),
        timeouts=dict.fromkeys(events, HOOK_TIMEOUT_SECONDS),
        matchers={"postToolUse": "bash|powershell|view|edit|create|apply_patch"},
        override_files=(user_folder / "settings.json", user_folder / "config.json"),
    )
    servers = target.scoped_path(user_folder / "mcp-config.json", ".github/mcp.json")
    entry = {"type": "local"} | target.server_entry | {"tools": ["*"]}
    return [hooks, McpServerPart(servers, "mcpServers", entry), make_skill_part(target, folder)]


def _find_copilot_hooks(text: str) -> Iterator[tuple[str, JsonNode, JsonNode]]:
    """Yield the event, entry and command of each of our hooks in Copilot's hooks file."""
    for entries in list_children(jsonc.parse_jsonc(text), ["hooks"]):
        for entry in entries.children:
            command = entry.get(_COPILOT_SHELL)
            if command and parse_hook_program(str(command.value)):
                yield entries.key or "", entry, command


def _get_opencode_folder(environment: Environment) -> Path:
    """Return opencode's user folder: $OPENCODE_CONFIG_DIR, or else the one in the XDG config."""
    config_home = environment.path_from_variable("XDG_CONFIG_HOME") or environment.home / ".config"
    return environment.path_from_variable("OPENCODE_CONFIG_DIR") or config_home / "opencode"


def _build_opencode_parts(target: InstallTarget) -> list[InstallPart]:
    """Return opencode's plugin, which stands in for hooks, with its MCP server and skill."""
    folder = target.scoped_path(_get_opencode_folder(target.environment), ".opencode")
    program = json.dumps(target.program_path("backstory-hook"), ensure_ascii=False)
    plugin = read_asset("opencode.js").replace('"backstory-hook"', program)
    entry: dict[str, object] = {"type": "local", "command": [target.program_path(), "mcp"]}
    if variables := target.path_variables:
        entry["environment"] = variables
    config_file = _choose_opencode_config([folder, target.project] if target.project else [folder])
    return [
        OwnFilePart(folder / "plugins/backstory.js", plugin, "the plugin"),
        _OpencodeServerPart(config_file, "mcp", entry),
        make_skill_part(target, folder),
    ]


def _choose_opencode_config(folders: list[Path]) -> Path:
    """Return the config file to edit, out of the several that opencode reads.

    That is the one that has our server already, or else the existing one that takes precedence,
    or else a new `opencode.json` in the first folder.
    """
    paths = [folder / name for folder in folders for name in ("opencode.jsonc", "opencode.json")]
    for path in paths:
        with suppress(BadInput, OSError, ValueError):
            if McpServerPart(path, "mcp", entry={}).find_entry(read_config_text(path)):
                return path
    return next(filter(Path.exists, paths), folders[0] / "opencode.json")


def _get_pi_folder(environment: Environment) -> Path:
    """Return pi's user folder: $PI_CODING_AGENT_DIR, or else ~/.pi/agent."""
    return environment.path_from_variable("PI_CODING_AGENT_DIR") or environment.home / ".pi/agent"


def _get_omp_root(environment: Environment) -> Path:
    """Return the folder that holds all of omp's profiles."""
    return environment.home / (environment.variables.get("PI_CONFIG_DIR") or ".omp")


def _get_omp_folder(environment: Environment) -> Path:
    """Return the agent folder of omp's active profile."""
    variables = environment.variables
    root = _get_omp_root(environment)
    profile = variables.get("OMP_PROFILE", variables.get("PI_PROFILE", "")).strip()
    if profile != "default" and re.fullmatch(r"[a-z0-9][a-z0-9._-]*", profile):
        return root / "profiles" / profile / "agent"
    return environment.path_from_variable("PI_CODING_AGENT_DIR") or root / "agent"


def _build_pi_parts(target: InstallTarget) -> list[InstallPart]:
    """Return what to install in pi, which is one extension file."""
    folder = target.scoped_path(_get_pi_folder(target.environment), ".pi")
    return [_make_pi_extension(target, folder / _PI_EXTENSION_FILE)]


def _build_omp_parts(target: InstallTarget) -> list[InstallPart]:
    """Return omp's extension: for the active profile to install, and for all to check or remove."""
    paths = [target.scoped_path(_get_omp_folder(target.environment), ".omp") / _PI_EXTENSION_FILE]
    if not (target.is_installing or target.project):
        root = _get_omp_root(target.environment)
        pattern = f"agent/{_PI_EXTENSION_FILE}"
        paths += sorted([*root.glob(pattern), *root.glob(f"profiles/*/{pattern}")])
    return [_make_pi_extension(target, path) for path in dict.fromkeys(paths)]


def _make_pi_extension(target: InstallTarget, path: Path) -> OwnFilePart:
    """Join the pi extension's modules into one file, with our programs and variables filled in."""
    main = json.dumps(target.program_path("backstory"))
    hook = json.dumps(target.program_path("backstory-hook"))
    # With the slashes escaped, `doctor` does not take a folder named backstory for a program.
    variables = json.dumps(target.path_variables).replace("/", r"\/")
    settings = f"= {{\n  main: {main},\n  hook: {hook},\n  variables: {variables},\n}};"
    modules = (read_asset(f"pi/{name}.ts") for name in _PI_MODULES)
    source = "\n".join(_PI_LOCAL_IMPORT.sub("", module) for module in modules)
    return OwnFilePart(path, source.replace(_PI_PLACEHOLDER, settings) + "\n", "the extension")


def _list_app_folders(environment: Environment, name: str) -> list[Path]:
    """Return where a desktop program may keep its settings, this system's usual folder first."""
    home = environment.home
    usual = {
        "darwin": home / "Library/Application Support",
        "win32": environment.path_from_variable("APPDATA") or home / "AppData/Roaming",
    }.get(sys.platform, environment.path_from_variable("XDG_CONFIG_HOME") or home / ".config")
    return [usual / name, *app_config_paths(environment, name)]


def _list_extension_folders(environment: Environment, extension_id: str) -> list[Path]:
    """Return where a VS Code extension may keep its data, this system's usual folder first."""
    storage = f"globalStorage/{extension_id}"
    usual = _list_app_folders(environment, f"Code/User/{storage}")[0]
    return [usual, *vscode_user_paths(environment, storage)]


def _locate_cursor_settings(environment: Environment) -> _Locations:
    """Return Cursor's user folder, and the name of its file of MCP servers."""
    return [(environment.home / ".cursor", "mcp.json")]


def _locate_windsurf_settings(environment: Environment) -> _Locations:
    """Return Windsurf's user folder, and the name of its file of MCP servers."""
    return [(environment.home / ".codeium/windsurf", "mcp_config.json")]


def _locate_cline_settings(environment: Environment) -> _Locations:
    """Return where Cline's MCP settings may be: its own folder, then older ones in VS Code's."""
    if path := environment.path_from_variable("CLINE_MCP_SETTINGS_PATH"):
        return [(path.parent, path.name)]
    data_dir = environment.path_from_variable("CLINE_DATA_DIR")
    root = environment.path_from_variable("CLINE_DIR") or environment.home / ".cline"
    older_folders = _list_extension_folders(environment, "saoudrizwan.claude-dev")
    current = (data_dir, _CLINE_FILE) if data_dir else (root, f"data/{_CLINE_FILE}")
    return [current, *((folder, _CLINE_FILE) for folder in older_folders)]


def _locate_roo_settings(environment: Environment) -> _Locations:
    """Return each folder that Roo Code may use, with the path in it of its file of MCP servers."""
    folders = _list_extension_folders(environment, "rooveterinaryinc.roo-cline")
    return [(folder, "settings/mcp_settings.json") for folder in folders]


def _locate_claude_desktop_settings(environment: Environment) -> _Locations:
    """Return where Claude Desktop's settings may be, including inside Windows app packages."""
    folders = _list_app_folders(environment, "Claude")
    for packages in local_appdata_paths(environment, "Packages"):
        folders += packages.glob("Claude_*/LocalCache/Roaming/Claude")
    return [(folder, "claude_desktop_config.json") for folder in folders]


def _locate_vscode_settings(environment: Environment) -> _Locations:
    """Return where the MCP settings of VS Code, its Insiders build and VSCodium may be."""
    folders = []
    for name in ("Code", "Code - Insiders", "VSCodium"):
        folders += _list_app_folders(environment, f"{name}/User")
    return [(folder, "mcp.json") for folder in folders]


def _locate_zed_settings(environment: Environment) -> _Locations:
    """Return where Zed's settings may be. On macOS it ignores XDG_CONFIG_HOME."""
    home = environment.home
    unix = [home / ".config/zed"]
    if sys.platform != "darwin":
        unix = env_paths(environment, "XDG_CONFIG_HOME", subpath="zed") + unix
    windows = [*env_paths(environment, "APPDATA", subpath="Zed"), home / "AppData/Roaming/Zed"]
    folders = windows + unix if sys.platform == "win32" else unix + windows
    return [(folder, "settings.json") for folder in folders]


def _make_editor_spec(
    title: str,
    locate_settings: Callable[[Environment], _Locations],
    project_file: str = "",
    table: str = "mcpServers",
    **entry_fields: object,
) -> ClientSpec:
    """Describe an editor or desktop program, which gets only the MCP server.

    The server's entry, with any extra `entry_fields`, goes under `table` in each of the editor's
    settings files. `project_file` is empty if the editor has no project settings.
    """

    def find_settings_files(environment: Environment) -> list[Path]:
        """Return the settings file of each location whose folder exists, without duplicates."""
        paths = (folder / name for folder, name in locate_settings(environment) if folder.is_dir())
        return list({path.resolve(): path for path in paths}.values())

    def build_parts(target: InstallTarget) -> list[McpServerPart]:
        """Return a server entry for each settings file, or for the usual one if none is found."""
        if target.project:
            paths = [target.project / project_file] if project_file else []
        else:
            paths = find_settings_files(target.environment)
            if not paths:
                usual_folder, name = locate_settings(target.environment)[0]
                paths = [usual_folder / name]
        return [McpServerPart(path, table, entry_fields | target.server_entry) for path in paths]

    return ClientSpec(
        title,
        is_present=lambda environment: bool(find_settings_files(environment)),
        build_parts=build_parts,
        advice=f"Restart {title} if it is open.",
    )


CLIENTS: dict[str, ClientSpec] = {
    "claude-code": ClientSpec(
        "Claude Code",
        make_presence_check("claude", claude_code.claude_config_folder),
        _build_claude_code_parts,
    ),
    "codex": ClientSpec(
        "Codex",
        make_presence_check("codex", codex.codex_config_folder),
        _build_codex_parts,
        "Codex runs new hooks only once you trust them: start `codex` and accept when it asks.",
    ),
    "gemini": ClientSpec(
        "Gemini CLI", make_presence_check("gemini", _get_gemini_folder), _build_gemini_parts
    ),
    "qwen": ClientSpec(
        "Qwen Code", make_presence_check("qwen", _get_qwen_folder), _build_qwen_parts
    ),
    # Copilot has no setting that allows a tool everywhere, and approving our tools from a hook
    # would overrule `--deny-tool`.
    "copilot-cli": ClientSpec(
        "Copilot CLI",
        make_presence_check("copilot", _get_copilot_folder),
        _build_copilot_parts,
        "Copilot asks in each repository before a tool of ours writes. "
        "Approve it there, or start it with `--allow-tool backstory`.",
    ),
    "opencode": ClientSpec(
        "opencode", make_presence_check("opencode", _get_opencode_folder), _build_opencode_parts
    ),
    "pi": ClientSpec(
        "pi",
        make_presence_check("pi", _get_pi_folder),
        _build_pi_parts,
        "In a pi that is running, type /reload.",
    ),
    "omp": ClientSpec("omp", make_presence_check("omp", _get_omp_root), _build_omp_parts),
    "cursor": _make_editor_spec("Cursor", _locate_cursor_settings, ".cursor/mcp.json"),
    "windsurf": _make_editor_spec("Windsurf", _locate_windsurf_settings),
    "cline": _make_editor_spec("Cline", _locate_cline_settings),
    "roo": _make_editor_spec("Roo Code", _locate_roo_settings, ".roo/mcp.json"),
    "claude-desktop": _make_editor_spec("Claude Desktop", _locate_claude_desktop_settings),
    "vscode": _make_editor_spec(
        "VS Code", _locate_vscode_settings, ".vscode/mcp.json", table="servers", type="stdio"
    ),
    "zed": _make_editor_spec(
        "Zed", _locate_zed_settings, ".zed/settings.json", table="context_servers"
    ),
}
