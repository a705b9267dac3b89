"""The projects that have a folder in `memory/`, each described by its `project.toml`.

That file travels between machines, so it holds remotes and root commits. The folders in which a
project was seen on this machine are kept in `state/`.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from backstory.base import records
from backstory.base.environment import Environment
from backstory.base.errors import BadInput, StoreError
from backstory.base.settings import read_toml
from backstory.projects.checkout import Checkout
from backstory.projects.grouping import ProjectMatcher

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
    seen = records.read_json_state(checkouts_file(environment)) if found else {}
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


def build_project_matcher(
    configs: list[ProjectConfig], environment: Environment, *, share_worktrees: bool
) -> ProjectMatcher:
    """A project that has been seen nowhere yet is left out, for a folder of its name to take."""
    projects = ProjectMatcher(
        share_worktrees=share_worktrees, aliases=build_alias_table(configs, environment)
    )
    for project in configs:
        for place in project.clues():
            projects.add(place, project.name)
    return projects
