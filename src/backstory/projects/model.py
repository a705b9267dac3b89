"""The projects that have a folder in `memory/`, each described by its `project.toml`.

That file travels between machines, so it holds remotes and root commits. The folders in which a
project was seen on this machine are kept in `state/`.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator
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
from backstory.store.state import read_json_state, write_json_state

MEMORY_FORMAT = 1
MEMORY_FORMAT_FILE = "format.toml"
PROJECT_FILE = "project.toml"
_LISTS = ("remotes", "root_commits", "aliases", "former_names", "former_ids")
_KEYS = ("id", "description", "file", *_LISTS)


class ProjectConfig(NamedTuple):
    name: str
    id: str
    """Stays when the project is renamed."""
    description: str = ""
    remotes: tuple[str, ...] = ()
    root_commits: tuple[str, ...] = ()
    aliases: tuple[str, ...] = ()
    former_names: tuple[str, ...] = ()
    checkouts: tuple[Checkout, ...] = ()
    clone_fingerprints: tuple[str, ...] = ()
    """The marks of the clones at those places."""
    load_error: str = ""
    """Why its `project.toml` could not be read."""
    former_ids: tuple[str, ...] = ()
    """Those that it had on machines where it began apart."""

    def clues(self) -> Iterator[Checkout]:
        yield from (Checkout("", remote) for remote in self.remotes)
        yield from (Checkout("", root_commit=commit) for commit in self.root_commits)
        yield from self.checkouts


def projects_folder(environment: Environment) -> Path:
    return environment.memory_dir / "projects"


def checkouts_file(environment: Environment) -> Path:
    return environment.state_dir / "project-places.json"


def check_memory_format(path: Path) -> None:
    version = read_toml(path).get("format", MEMORY_FORMAT)
    if type(version) is not int or version > MEMORY_FORMAT:
        raise StoreError(
            f"{path.parent} has format {version!r}, and this release reads up to {MEMORY_FORMAT}. "
            "Upgrade backstory."
        )


def load_project_configs(environment: Environment) -> list[ProjectConfig]:
    """With the places where each has been seen on this machine."""
    found = read_project_configs(environment.memory_dir)
    seen = read_json_state(checkouts_file(environment)) if found else {}
    for at, project in enumerate(found):
        with suppress(TypeError, LookupError):
            places = tuple(Checkout(**place) for place in seen[project.id]["places"])
            found[at] = project._replace(
                checkouts=places, clone_fingerprints=tuple(seen[project.id]["clones"])
            )
    return found


def read_project_configs(memory: Path) -> list[ProjectConfig]:
    check_memory_format(memory / MEMORY_FORMAT_FILE)
    try:
        with os.scandir(folder := memory / "projects") as entries:
            names = sorted(one.name for one in entries if one.is_dir() and one.name[0] != ".")
    except FileNotFoundError:
        return []
    found: dict[str, ProjectConfig] = {}
    # A copied folder has the original's id, and a file that is not named after it.
    for name in sorted(names, key=lambda name: not (folder / name / f"{name}.org").exists()):
        project = _read(name, folder / name / PROJECT_FILE)
        project = project._replace(id=name) if project.id in found else project
        found[project.id] = project
    return list(found.values())


def _read(name: str, path: Path) -> ProjectConfig:
    try:
        table: dict[str, Any] = read_toml(path)
        for key in table:
            if (ours := key.lower().replace("-", "_")) not in table and ours in _KEYS:
                raise BadInput(f"{path}: write {key} as {ours}.")
        lists: dict[str, Any] = {}
        for key in _LISTS:
            value = table.get(key, [])
            values = [value] if isinstance(value, str) else value
            if not (isinstance(values, list) and all(isinstance(one, str) for one in values)):
                raise BadInput(f"{path}: {key} must be a list of strings.")
            lists[key] = tuple(filter(None, map(str.strip, values)))
    except (BadInput, OSError) as error:
        return ProjectConfig(name, name, load_error=str(error))
    return ProjectConfig(
        name, str(table.get("id") or name), str(table.get("description", "")), **lists
    )


def build_alias_table(configs: list[ProjectConfig], environment: Environment) -> dict[str, str]:
    """Each alias, with `~` spelled out, and the project that it stands for."""
    return {
        os.path.realpath(environment.expand_user(alias))
        if alias[0] in "~/"
        else alias: project.name
        for project in configs
        for alias in project.aliases
    }


# A project's name, which is also the name of its folder and of its file.


_BYTES_AT_MOST = 200


def slugify_project_name(text: str) -> str:
    return re.sub(r"[^\w.-]+", "-", text).strip("-.")


def project_name_key(name: str) -> str:
    """What two names have in common if they are the same."""
    return slugify_project_name(name).casefold()


def is_path_like(given: str) -> bool:
    return given in (".", "..", "~") or "/" in given or "\\" in given


def validate_project_name(given: str) -> str:
    name = slugify_project_name(given)
    is_too_long = len(name.encode()) > _BYTES_AT_MOST
    if not name or is_path_like(given) or is_too_long or is_reserved_filename(name):
        raise BadInput(
            f"{given!r} cannot be a project's name. Use letters, digits, dots and dashes, "
            f"up to {_BYTES_AT_MOST} of them."
        )
    return name


def reject_secret_name(name: str) -> None:
    from backstory.redaction.user_text import redact  # Hooks load this module.

    if redact(name) != name:
        raise BadInput(f"{redact(name)} cannot be a project's name: it seems to be a secret.")


# The folders of `memory/` from which files have gone to another place, until a sync refills them.
#
# This is kept in git's own folder, beside the states that a merge compares with, so that it is lost
# only if they are. Whoever changes it holds the memory lock.


_PROJECTS = "projects/"


class SyncGaps:
    def __init__(self, memory: Path, projects: Iterable[ProjectConfig]) -> None:
        """A project's folder is noted by its id, which outlasts a rename."""
        self._path = memory / ".git" / "backstory-gaps.json"
        self._projects = list(projects)

    def folders(self) -> list[str]:
        names = {id: one.name for one in self._projects for id in (*one.former_ids, one.id)}
        return [
            f"{_PROJECTS}{names[id]}{rest}" if id else rest
            for id, rest in read_json_state(self._path).get("folders", ())
            if not id or id in names
        ]

    def add(self, folders: Iterable[str]) -> None:
        self.replace([*self.folders(), *folders])

    def replace(self, folders: Iterable[str]) -> None:
        """Without a repository nothing has been shared, and so nothing can be missed."""
        if (noted := sorted(set(folders))) != sorted(self.folders()) and self._path.parent.is_dir():
            write_json_state(self._path, {"folders": [self._by_id(one) for one in noted]})

    def _by_id(self, folder: str) -> tuple[str, str]:
        for one in self._projects:
            if f"{folder}/".startswith(f"{(own := _PROJECTS + one.name)}/"):
                return one.id, folder.removeprefix(own)
        return "", folder


# Where the Org files are: by our settings, else by org-agent-memory's, else in our own store.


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


# Whether there is anything besides history.


def has_memory(request: Request) -> bool:
    """Someone who only searches history does not pay for the other stores."""
    environment = request.environment
    settings = load_settings(environment.config_file)
    if path_exists(environment.memory_dir) or settings.facts_from_sessions:
        return True
    locations = OrgLocations(environment, settings)
    return bool(locations.folder or locations.journal.exists())
