"""Read the projects that have a folder in `memory/`, check their names, and locate Org files.

Each project is described by its `project.toml`. That file is synced between machines, so it holds
remotes and root commits. The folders in which a project was seen on this machine are in `state/`.
"""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from backstory.core.errors import BadInput, StoreError
from backstory.core.files import is_blank, is_reserved_filename, path_exists
from backstory.core.paths import Environment
from backstory.core.settings import Settings, load_settings, read_toml
from backstory.projects.checkout import Checkout
from backstory.store.request import Request
from backstory.store.state_db import StateTable

MEMORY_FORMAT = 2
MEMORY_FORMAT_FILE = "format.toml"
MEMORY_FORMAT_CONTENT = b"format = %d\n" % MEMORY_FORMAT
PROJECT_FILE = "project.toml"
_LIST_KEYS = ("remotes", "root_commits", "aliases", "former_names", "former_ids")
_KEYS = ("id", "description", "file", *_LIST_KEYS)
_MAX_NAME_BYTES = 200
_ORG_AGENT_MEMORY = "org-agent-memory"


class ProjectConfig(NamedTuple):
    """A project's `project.toml`, with the checkouts in which it was seen on this machine."""

    name: str
    id: str
    """Stays when the project is renamed. It is the name if the file gives no id."""
    description: str = ""
    remotes: tuple[str, ...] = ()
    root_commits: tuple[str, ...] = ()
    aliases: tuple[str, ...] = ()
    former_names: tuple[str, ...] = ()
    checkouts: tuple[Checkout, ...] = ()
    clone_fingerprints: tuple[str, ...] = ()
    """The fingerprints of the clones at those checkouts."""
    load_error: str = ""
    """Why its `project.toml` could not be read."""
    former_ids: tuple[str, ...] = ()
    """The ids that it had on machines where it was created separately."""

    def list_clues(self) -> Iterator[Checkout]:
        """Yield the project's remotes, root commits and checkouts, each as a Checkout to match."""
        yield from (Checkout(cwd="", remote=remote) for remote in self.remotes)
        yield from (Checkout(cwd="", root_commit=commit) for commit in self.root_commits)
        yield from self.checkouts


class OrgLocations:
    """Where the Org files are: by our settings, else by org-agent-memory's, else in `memory/`."""

    def __init__(self, environment: Environment, settings: Settings) -> None:
        self._environment = environment
        self._settings = settings

    @cached_property
    def folder(self) -> Path | None:
        """The user's folder of `<project>.org` files. None if each is in its project's folder."""
        environment = self._environment
        if self._settings.work_folder:
            return self._resolve_setting(self._settings.work_folder)
        configured = (
            environment.path_from_variable("ORG_AGENT_MEMORY_DIR")
            or environment.path_from_variable("ORG_WORKLOG_DIR")
            or self._path_from_config("memoryDirectory")
        )
        if configured or environment.path_from_variable("BACKSTORY_HOME"):
            return configured
        # org-agent-memory's default folder counts only if it has been used.
        bases = (environment.path_from_variable("XDG_DATA_HOME"), environment.home / ".local/share")
        defaults = (base / _ORG_AGENT_MEMORY for base in bases if base)
        return next((folder for folder in defaults if list_org_files(folder)), None)

    @cached_property
    def journal(self) -> Path:
        """The path of the Org journal file, which is `memory/journal.org` unless configured."""
        if self._settings.work_journal:
            return self._resolve_setting(self._settings.work_journal)
        return (
            self._environment.path_from_variable("ORG_AGENT_MEMORY_JOURNAL")
            or self._path_from_config("journalFile")
            or self._environment.memory_dir / "journal.org"
        )

    @property
    def is_enabled(self) -> bool:
        """False only if org-agent-memory's `config.json` says `"enabled": false`."""
        return self._config.get("enabled") is not False

    def _resolve_setting(self, path: str) -> Path:
        """Expand a path from Backstory's settings. A relative one starts at their folder."""
        return self._environment.config_file.parent / self._environment.expand_user(path)

    def _path_from_config(self, key: str) -> Path | None:
        """Return the path that org-agent-memory's `config.json` gives for `key`, if any."""
        value = self._config.get(key)
        if not isinstance(value, str | None):
            raise BadInput(f"{self._config_file}: {key} must be a path.")
        return self._config_file.parent / self._environment.expand_user(value) if value else None

    @cached_property
    def _config_file(self) -> Path:
        """The path of org-agent-memory's `config.json`, which may not exist."""
        environment = self._environment
        bases = (environment.path_from_variable("XDG_CONFIG_HOME"), environment.home / ".config")
        paths = [base / _ORG_AGENT_MEMORY / "config.json" for base in bases if base]
        default = next((path for path in paths if path.exists()), paths[-1])
        return environment.path_from_variable("ORG_AGENT_MEMORY_CONFIG") or default

    @cached_property
    def _config(self) -> dict[str, Any]:
        """The contents of org-agent-memory's `config.json`; empty if it is missing or blank."""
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


def projects_folder(environment: Environment) -> Path:
    """Return `memory/projects`, which holds a folder for each project."""
    return environment.memory_dir / "projects"


def checkouts_table(environment: Environment) -> StateTable:
    """Return the table that lists each project's checkouts on this machine."""
    return StateTable(environment.state_dir, "project-places")


def check_memory_format(path: Path) -> None:
    """Raise StoreError if the TOML file at `path` states a format that this release cannot read."""
    version = read_toml(path).get("format", MEMORY_FORMAT)
    if type(version) is not int or version > MEMORY_FORMAT:
        raise StoreError(
            f"{path.parent} has format {version!r}, and this release reads up to {MEMORY_FORMAT}. "
            "Upgrade backstory."
        )


def load_project_configs(environment: Environment) -> list[ProjectConfig]:
    """Return every project's config, with the checkouts in which it was seen on this machine."""
    projects = read_project_configs(environment.memory_dir)
    state = checkouts_table(environment).read() if projects else {}
    for number, project in enumerate(projects):
        with suppress(TypeError, LookupError):
            checkouts = tuple(Checkout(**fields) for fields in state[project.id]["places"])
            clones = tuple(state[project.id]["clones"])
            projects[number] = project._replace(checkouts=checkouts, clone_fingerprints=clones)
    return projects


def read_project_configs(memory: Path) -> list[ProjectConfig]:
    """Read the `project.toml` of every project in a `memory/` folder. Checkouts are left empty."""
    check_memory_format(memory / MEMORY_FORMAT_FILE)
    folder = memory / "projects"
    try:
        with os.scandir(folder) as entries:
            names = sorted(
                entry.name for entry in entries if entry.is_dir() and not entry.name.startswith(".")
            )
    except FileNotFoundError:
        return []
    by_id: dict[str, ProjectConfig] = {}
    # A copied folder has the original's id, and no Org file of its own name. It is read last, so
    # that the original keeps the id.
    for name in sorted(names, key=lambda name: not (folder / name / f"{name}.org").exists()):
        project = _read_project_file(name, folder / name / PROJECT_FILE)
        if project.id in by_id:
            project = project._replace(id=name)
        by_id[project.id] = project
    return list(by_id.values())


def build_alias_table(configs: list[ProjectConfig], environment: Environment) -> dict[str, str]:
    """Map each alias to its project's name. An alias that is a folder becomes its real path."""
    table = {}
    for project in configs:
        for alias in project.aliases:
            if alias.startswith(("~", "/")):
                alias = os.path.realpath(environment.expand_user(alias))
            table[alias] = project.name
    return table


def format_folder_alias(folder: Path, environment: Environment) -> str:
    """Write an absolute folder as an alias: from `~` if it is under home."""
    home = environment.home.resolve()
    if folder.is_relative_to(home):
        return f"~/{folder.relative_to(home).as_posix()}"
    return str(folder)


def slugify_project_name(text: str) -> str:
    """Make `text` fit to name a project's folder and file, with dashes for other characters."""
    return re.sub(r"[^\w.-]+", "-", text).strip("-.")


def project_name_key(name: str) -> str:
    """Return a key that is equal for all spellings of one project's name."""
    return slugify_project_name(name).casefold()


def is_path_like(text: str) -> bool:
    """Return whether `text` is written as a path rather than as a project's name."""
    return text in (".", "..", "~") or "/" in text or "\\" in text


def validate_project_name(text: str) -> str:
    """Return `text` slugified as a project's name, or raise BadInput if it cannot be one."""
    name = slugify_project_name(text)
    is_too_long = len(name.encode()) > _MAX_NAME_BYTES
    if not name or is_path_like(text) or is_too_long or is_reserved_filename(name):
        raise BadInput(
            f"{text!r} cannot be a project's name. Use letters, digits, dots and dashes, "
            f"up to {_MAX_NAME_BYTES} of them."
        )
    return name


def reject_secret_name(name: str) -> None:
    """Raise BadInput if a project's name looks like a secret."""
    from backstory.redaction.user_text import redact  # Hooks load this module.

    if redact(name) != name:
        raise BadInput(f"{redact(name)} cannot be a project's name: it seems to be a secret.")


def list_org_files(folder: Path) -> list[Path]:
    """Return a folder's Org files, sorted, without hidden ones such as Emacs's lock files."""
    return sorted(path for path in folder.glob("*.org") if not path.name.startswith("."))


def has_memory(request: Request) -> bool:
    """Return whether there may be anything besides history: tasks, facts or a journal.

    With this check, someone who only searches history does not pay for the other stores.
    """
    environment = request.environment
    settings = load_settings(environment.config_file)
    if path_exists(environment.memory_dir) or settings.facts_from_sessions:
        return True
    locations = OrgLocations(environment, settings)
    return bool(locations.folder or locations.journal.exists())


def _read_project_file(name: str, path: Path) -> ProjectConfig:
    """Parse one `project.toml`. If it is invalid, the result has a `load_error` instead."""
    try:
        table: dict[str, Any] = read_toml(path)
        for key in table:
            proper_key = key.lower().replace("-", "_")
            if proper_key not in table and proper_key in _KEYS:
                raise BadInput(f"{path}: write {key} as {proper_key}.")
        lists: dict[str, Any] = {}
        for key in _LIST_KEYS:
            value = table.get(key, [])
            values = [value] if isinstance(value, str) else value
            if not (isinstance(values, list) and all(isinstance(item, str) for item in values)):
                raise BadInput(f"{path}: {key} must be a list of strings.")
            lists[key] = tuple(filter(None, map(str.strip, values)))
    except (BadInput, OSError) as error:
        return ProjectConfig(name, id=name, load_error=str(error))
    project_id = str(table.get("id") or name)
    return ProjectConfig(name, project_id, str(table.get("description", "")), **lists)
