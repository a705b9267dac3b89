"""Where programs keep their data. Every system's place is tried, so a copied home is read too."""

from pathlib import Path

from backstory.base.environment import Environment

_EDITORS = ("Code", "Code - Insiders", "VSCodium", "Cursor", "Windsurf")


def env_paths(environment: Environment, *variables: str, subpath: str = "") -> list[Path]:
    """The paths that these variables name, each with `then` added."""
    return [path / subpath for one in variables if (path := environment.path_from_variable(one))]


def xdg_data_paths(environment: Environment, name: str) -> list[Path]:
    """Under XDG's folder for data."""
    return [
        *env_paths(environment, "XDG_DATA_HOME", subpath=name),
        environment.home / ".local/share" / name,
    ]


def app_config_paths(environment: Environment, name: str) -> list[Path]:
    """Under the folder that desktop programs use on Linux, macOS and Windows."""
    usual = (".config", "Library/Application Support", "AppData/Roaming")
    others = env_paths(environment, "XDG_CONFIG_HOME", "APPDATA", subpath=name)
    return [*others, *(environment.home / one / name for one in usual)]


def local_appdata_paths(environment: Environment, name: str) -> list[Path]:
    """Under Windows' folder for what stays on one machine."""
    return [
        *env_paths(environment, "LOCALAPPDATA", subpath=name),
        environment.home / "AppData/Local" / name,
    ]


def vscode_user_paths(environment: Environment, name: str) -> list[Path]:
    """Under the `User` folder of VS Code, its relatives and their remote servers."""
    users = [one / "User" for editor in _EDITORS for one in app_config_paths(environment, editor)]
    servers = (".vscode-server", ".vscode-server-insiders", ".vscode-remote", ".cursor-server")
    users += [environment.home / one / "data/User" for one in servers]
    return [one / name for one in users]
