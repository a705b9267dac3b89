"""Editors and desktop programs, which get the MCP server alone."""

import sys
from collections.abc import Callable
from pathlib import Path

from backstory.agents import folders
from backstory.base.environment import Environment
from backstory.install.json_file import McpServerPart
from backstory.install.site import ClientSpec, InstallTarget

Places = list[tuple[Path, str]]
"""Each folder that shows the program to be there, with its file; first, this system's usual one."""

_CLINE_FILE = "settings/cline_mcp_settings.json"


def _application(environment: Environment, name: str) -> list[Path]:
    home = environment.home
    usual = {
        "darwin": home / "Library/Application Support",
        "win32": environment.path_from_variable("APPDATA") or home / "AppData/Roaming",
    }.get(sys.platform, environment.path_from_variable("XDG_CONFIG_HOME") or home / ".config")
    return [usual / name, *folders.app_config_paths(environment, name)]


def _extension(environment: Environment, name: str) -> list[Path]:
    storage = f"globalStorage/{name}"
    usual = _application(environment, f"Code/User/{storage}")[0]
    return [usual, *folders.vscode_user_paths(environment, storage)]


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
    stores = folders.local_appdata_paths(environment, "Packages")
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
        []
        if sys.platform == "darwin"
        else folders.env_paths(environment, "XDG_CONFIG_HOME", subpath="zed")
    )
    unix = [*moved, environment.home / ".config/zed"]
    windows = [
        *folders.env_paths(environment, "APPDATA", subpath="Zed"),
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
