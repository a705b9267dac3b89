"""Where things are. Only the faces read the process's environment; the rest is handed this."""

import os
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from backstory.core.errors import BadInput


class Environment(NamedTuple):
    """A home folder and the variables that may move things out of it."""

    home: Path
    variables: Mapping[str, str]

    @classmethod
    def from_process(cls) -> "Environment":
        home = os.environ.get("USERPROFILE" if os.name == "nt" else "HOME")
        try:
            return cls(Path(home).absolute() if home else Path.home(), dict(os.environ))
        except RuntimeError:  # As for a container's user who has no account.
            raise BadInput("There is no home folder to keep anything in. Set HOME.") from None

    def expand_user(self, path: str) -> Path:
        """Read a leading `~` as this home."""
        return self.home / path[2:] if path == "~" or path[:2] in ("~/", "~\\") else Path(path)

    def path_from_variable(self, variable: str) -> Path | None:
        """The folder that a variable names, if it is set."""
        value = self.variables.get(variable)
        return self.expand_user(value).absolute() if value else None

    @property
    def config_file(self) -> Path:
        return self._ours("config", "XDG_CONFIG_HOME", ".config") / "config.toml"

    @property
    def data_dir(self) -> Path:
        """What cannot be rebuilt."""
        return self._ours("data", "XDG_DATA_HOME", ".local/share")

    @property
    def cache_dir(self) -> Path:
        """What can be deleted at any time."""
        return self._ours("cache", "XDG_CACHE_HOME", ".cache")

    @property
    def history_file(self) -> Path:
        return self.data_dir / "history.db"

    @property
    def memory_dir(self) -> Path:
        """Plain text, for people to edit."""
        return self.data_dir / "memory"

    @property
    def state_dir(self) -> Path:
        return self.data_dir / "state"

    @property
    def sync_temp_dir(self) -> Path:
        """What a sync has fetched, while it runs."""
        return self.cache_dir / "sync"

    @property
    def logs_dir(self) -> Path:
        return self.data_dir / "logs"

    def _ours(self, name: str, variable: str, default: str) -> Path:
        if root := self.path_from_variable("BACKSTORY_HOME"):
            return root / name
        return _xdg_folder(self.home, self.variables.get(variable, ""), default)


@lru_cache(maxsize=16)
def _xdg_folder(home: Path, given: str, default: str) -> Path:
    """The specification says to ignore a relative path."""
    base = Environment(home, {}).expand_user(given)
    return (base if base.is_absolute() else home / default) / "backstory"
