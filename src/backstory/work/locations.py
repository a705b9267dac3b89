"""Where the Org files are: by our settings, else by org-agent-memory's, else in our own store."""

import json
from functools import cached_property
from pathlib import Path
from typing import Any

from backstory.base.environment import Environment
from backstory.base.errors import BadInput
from backstory.base.files import is_blank
from backstory.base.settings import Settings

_THEIRS = "org-agent-memory"

UNUSED_SUFFIX = ".unused"
"""Ends the name of an Org file that a restore has set aside."""


class OrgLocations:
    def __init__(self, environment: Environment, settings: Settings) -> None:
        self._environment = environment
        self._settings = settings

    @cached_property
    def folder(self) -> Path | None:
        """A folder with one `<project>.org` a project. None if each is in its project's folder."""
        environment = self._environment
        if self._settings.work_folder:
            return self._ours(self._settings.work_folder)
        chosen = (
            environment.path_from_variable("ORG_AGENT_MEMORY_DIR")
            or environment.path_from_variable("ORG_WORKLOG_DIR")
            or self._configured("memoryDirectory")
        )
        if chosen or environment.path_from_variable("BACKSTORY_HOME"):
            return chosen
        # That tool's default folder counts only where it has been used.
        bases = (environment.path_from_variable("XDG_DATA_HOME"), environment.home / ".local/share")
        return next(
            (base / _THEIRS for base in bases if base and list_org_files(base / _THEIRS)), None
        )

    @cached_property
    def journal(self) -> Path:
        if self._settings.work_journal:
            return self._ours(self._settings.work_journal)
        return (
            self._environment.path_from_variable("ORG_AGENT_MEMORY_JOURNAL")
            or self._configured("journalFile")
            or self._environment.memory_dir / "journal.org"
        )

    @property
    def is_enabled(self) -> bool:
        return self._config.get("enabled") is not False

    def _ours(self, given: str) -> Path:
        return self._environment.config_file.parent / self._environment.expand_user(given)

    def _configured(self, key: str) -> Path | None:
        value = self._config.get(key)
        if not isinstance(value, str | None):
            raise BadInput(f"{self._config_file}: {key} must be a path.")
        return self._config_file.parent / self._environment.expand_user(value) if value else None

    @cached_property
    def _config_file(self) -> Path:
        environment = self._environment
        bases = (environment.path_from_variable("XDG_CONFIG_HOME"), environment.home / ".config")
        paths = [base / _THEIRS / "config.json" for base in bases if base]
        usual = next((path for path in paths if path.exists()), paths[-1])
        return environment.path_from_variable("ORG_AGENT_MEMORY_CONFIG") or usual

    @cached_property
    def _config(self) -> dict[str, Any]:
        path = self._config_file
        try:
            content = path.read_bytes()
            config = {} if is_blank(content) else json.loads(content)
        except FileNotFoundError:
            return {}
        except (ValueError, RecursionError, OSError) as error:
            raise BadInput(f"{path} cannot be read as JSON: {error}.") from None
        if not isinstance(config, dict):
            raise BadInput(f"{path} must hold one JSON object.")
        return config


def list_org_files(folder: Path) -> list[Path]:
    """Less the dotted names, among which are Emacs's lock files."""
    return sorted(path for path in folder.glob("*.org") if not path.name.startswith("."))
