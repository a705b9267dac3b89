"""Where Backstory keeps its files, and how the URIs that editors record become paths.

Only the entry points read the process's environment. All other code is given an `Environment`.
"""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from backstory.core.errors import BadInput


class Environment(NamedTuple):
    """A home folder and environment variables, from which all of Backstory's paths follow."""

    home: Path
    variables: Mapping[str, str]

    @classmethod
    def from_process(cls) -> "Environment":
        """Build an `Environment` from this process's home folder and environment variables."""
        home = os.environ.get("USERPROFILE" if os.name == "nt" else "HOME")
        try:
            return cls(Path(home).absolute() if home else Path.home(), dict(os.environ))
        except RuntimeError:  # As for a container's user who has no account.
            raise BadInput("There is no home folder to keep anything in. Set HOME.") from None

    def expand_user(self, path: str) -> Path:
        """Return the path, with a leading `~` replaced by this home folder."""
        return self.home / path[2:] if path == "~" or path[:2] in ("~/", "~\\") else Path(path)

    def path_from_variable(self, variable: str) -> Path | None:
        """Return the absolute path that a variable holds, or None if it is unset or empty."""
        value = self.variables.get(variable)
        return self.expand_user(value).absolute() if value else None

    @property
    def config_file(self) -> Path:
        """The path of the user's settings file, `config.toml`."""
        return self._locate_folder("config", "XDG_CONFIG_HOME", ".config") / "config.toml"

    @property
    def data_dir(self) -> Path:
        """The folder for everything that cannot be rebuilt."""
        return self._locate_folder("data", "XDG_DATA_HOME", ".local/share")

    @property
    def cache_dir(self) -> Path:
        """The folder for indexes and other files that can be deleted at any time."""
        return self._locate_folder("cache", "XDG_CACHE_HOME", ".cache")

    @property
    def history_file(self) -> Path:
        """The path of `history.db`, the SQLite archive of sessions."""
        return self.data_dir / "history.db"

    @property
    def memory_dir(self) -> Path:
        """The folder of tasks, captures and facts, in plain text for people to edit."""
        return self.data_dir / "memory"

    @property
    def format_1_copy_dir(self) -> Path:
        """The copy of `memory/` that was made before it was upgraded from format 1."""
        return self.data_dir / "backups" / "memory-format-1"

    @property
    def redo_log(self) -> Path:
        """The file that holds a change of several files until all of it has been applied."""
        return self.state_dir / "redo"

    @property
    def selections_dir(self) -> Path:
        """The folder whose `state.db` has the sessions' choices of a project."""
        return self.path_from_variable("ORG_AGENT_MEMORY_STATE_DIR") or self.state_dir

    @property
    def state_dir(self) -> Path:
        """The folder for bookkeeping, such as locks, claims and marker files."""
        return self.data_dir / "state"

    @property
    def sync_temp_dir(self) -> Path:
        """The folder that a sync fetches into while it runs."""
        return self.cache_dir / "sync"

    @property
    def logs_dir(self) -> Path:
        """The folder for Backstory's own log files, inside the data folder."""
        return self.data_dir / "logs"

    def _locate_folder(self, name: str, xdg_variable: str, default: str) -> Path:
        """Return `$BACKSTORY_HOME/name` if that variable is set, or else our XDG folder."""
        if root := self.path_from_variable("BACKSTORY_HOME"):
            return root / name
        return _locate_xdg_folder(self.home, self.variables.get(xdg_variable, ""), default)


def uri_to_path(uri: str) -> str:
    """Convert a `file://` or `vscode-remote://` URI to a path. Other text is returned as it is."""
    if not re.match(r"(?:file|vscode-remote)://", uri):
        return uri
    from urllib.parse import unquote, urlsplit  # Every hook imports this module.

    with suppress(ValueError):
        return strip_slash_before_drive(unquote(urlsplit(uri).path))
    return ""


def strip_slash_before_drive(path: str) -> str:
    """Turn the `/C:/folder` of a URI into `C:/folder`."""
    return re.sub(r"^/(?=[A-Za-z]:)", "", path)


@lru_cache(maxsize=16)
def _locate_xdg_folder(home: Path, xdg_value: str, default: str) -> Path:
    """Return `backstory` in the folder that an XDG variable names, or else in `home/default`.

    A relative path is ignored, as the XDG specification says.
    """
    base = Environment(home, {}).expand_user(xdg_value)
    return (base if base.is_absolute() else home / default) / "backstory"
