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
from backstory.projects.checkout import Place
from backstory.projects.grouping import Projects

FORMAT = 1
FORMAT_FILE = "format.toml"
PROJECT_FILE = "project.toml"
_LISTS = ("remotes", "root_commits", "aliases", "former_names", "former_ids")
_KEYS = ("id", "description", "file", *_LISTS)


class Declared(NamedTuple):
    name: str
    id: str
    """Stays when the project is renamed."""
    description: str = ""
    remotes: tuple[str, ...] = ()
    root_commits: tuple[str, ...] = ()
    aliases: tuple[str, ...] = ()
    former_names: tuple[str, ...] = ()
    places: tuple[Place, ...] = ()
    clones: tuple[str, ...] = ()
    """The marks of the clones at those places."""
    problem: str = ""
    """Why its `project.toml` could not be read."""
    former_ids: tuple[str, ...] = ()
    """Those that it had on machines where it began apart."""

    def clues(self) -> Iterator[Place]:
        yield from (Place("", remote) for remote in self.remotes)
        yield from (Place("", root_commit=commit) for commit in self.root_commits)
        yield from self.places


def projects_folder(environment: Environment) -> Path:
    return environment.memory / "projects"


def places_file(environment: Environment) -> Path:
    return environment.state / "project-places.json"


def check_format(path: Path) -> None:
    version = read_toml(path).get("format", FORMAT)
    if type(version) is not int or version > FORMAT:
        raise StoreError(
            f"{path.parent} has format {version!r}, and this release reads up to {FORMAT}. "
            "Upgrade backstory."
        )


def load_declared(environment: Environment) -> list[Declared]:
    """With the places where each has been seen on this machine."""
    found = declared_in(environment.memory)
    seen = records.read(places_file(environment)) if found else {}
    for at, project in enumerate(found):
        with suppress(TypeError, LookupError):
            places = tuple(Place(**place) for place in seen[project.id]["places"])
            found[at] = project._replace(places=places, clones=tuple(seen[project.id]["clones"]))
    return found


def declared_in(memory: Path) -> list[Declared]:
    check_format(memory / FORMAT_FILE)
    try:
        with os.scandir(folder := memory / "projects") as entries:
            names = sorted(one.name for one in entries if one.is_dir() and one.name[0] != ".")
    except FileNotFoundError:
        return []
    found: dict[str, Declared] = {}
    # A copied folder has the original's id, and a file that is not named after it.
    for name in sorted(names, key=lambda name: not (folder / name / f"{name}.org").exists()):
        project = _read(name, folder / name / PROJECT_FILE)
        project = project._replace(id=name) if project.id in found else project
        found[project.id] = project
    return list(found.values())


def _read(name: str, path: Path) -> Declared:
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
        return Declared(name, name, problem=str(error))
    return Declared(name, str(table.get("id") or name), str(table.get("description", "")), **lists)


def alias_table(declared: list[Declared], environment: Environment) -> dict[str, str]:
    """Each alias, with `~` spelled out, and the project that it stands for."""
    return {
        os.path.realpath(environment.expand(alias)) if alias[0] in "~/" else alias: project.name
        for project in declared
        for alias in project.aliases
    }


def seeded(
    declared: list[Declared], environment: Environment, *, share_worktrees: bool
) -> Projects:
    """A project that has been seen nowhere yet is left out, for a folder of its name to take."""
    projects = Projects(share_worktrees=share_worktrees, aliases=alias_table(declared, environment))
    for project in declared:
        for place in project.clues():
            projects.add(place, project.name)
    return projects
