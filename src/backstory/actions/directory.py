"""Which projects there are, which one a folder is in, and where each keeps its files."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from backstory.base import records
from backstory.base.environment import Environment
from backstory.base.errors import BadInput, NotFound, StoreError, listing
from backstory.base.settings import Settings, read_toml
from backstory.history.database import open_for_reading
from backstory.history.known_projects import KnownProjects, names_to_keep
from backstory.projects import names, trust
from backstory.projects.checkout import Place, clone_mark, inspect, normalise_remote, root_commit
from backstory.projects.declared import (
    PROJECT_FILE,
    Declared,
    check_format,
    load_declared,
    projects_folder,
    seeded,
)
from backstory.projects.gaps import Gaps
from backstory.projects.grouping import Projects, regroup
from backstory.work.locations import Locations, org_files


class Located(NamedTuple):
    name: str
    place: Place
    is_aliased: bool


class Directory:
    """A view for one request."""

    def __init__(
        self, environment: Environment, settings: Settings, cwd: Path, *, in_haste: bool = False
    ) -> None:
        self._in_haste = in_haste
        self.environment = environment
        self.settings = settings
        self.locations = Locations(environment, settings)
        self.trust = trust.Trust(environment)
        self.place = inspect(str(cwd), environment.home)
        self._declared = {names.key(one.name): one for one in load_declared(environment)}

    # Names.

    def declared(self, name: str) -> Declared | None:
        return self._declared.get(names.key(name))

    @cached_property
    def _outside(self) -> dict[str, Path]:
        """The files in the user's own Org folder."""
        if not (folder := self.locations.folder):
            return {}
        journal = self.locations.journal.resolve()
        return {
            names.key(path.stem): path for path in org_files(folder) if path.resolve() != journal
        }

    @cached_property
    def names(self) -> list[str]:
        """Of the projects that have a folder or a file."""
        found = {key: path.stem for key, path in self._outside.items()}
        found |= {key: project.name for key, project in self._declared.items()}
        return sorted(found.values(), key=str.casefold)

    def with_id(self, id: str) -> str | None:
        return next((one.name for one in self._declared.values() if one.id == id), None)

    def _spelled(self, given: str) -> str | None:
        return next((name for name in self.names if names.key(name) == names.key(given)), None)

    def known_as(self, given: str) -> str | None:
        """By its name; else by an alias, or a name that it used to have."""
        if name := self._spelled(given):
            return name
        key = names.key(given)
        for project in self._declared.values():
            others = (
                one for one in (*project.aliases, *project.former_names) if not names.is_path(one)
            )
            if key in map(names.key, others):
                return project.name
        return None

    def resolve(self, given: str) -> str:
        """The project at a path or with a name, which may be a new one."""
        if names.is_path(given):
            folder = Path(self.place.cwd, self.environment.expand(given)).resolve()
            if not folder.exists():
                raise NotFound(
                    f"{given!r} is neither a project's name nor a folder. {self.offer()}"
                )
            return self.at(inspect(str(folder), self.environment.home)).name
        if name := self.known_as(given):
            return name
        seen = {names.key(name): name for name in self.history_places.values()}
        return seen.get(names.key(given)) or names.new_name(given)

    def exists(self, name: str) -> bool:
        """A repository is a project before anything is written for it."""
        return name in self.names or name in self.history_places.values() or name == self.here.name

    def require(self, name: str) -> str:
        if not self.exists(name):
            raise NotFound(f"No project is named {name!r}. {self.offer()}")
        return name

    def offer(self) -> str:
        broken = "".join(f" {one.problem}" for one in self._declared.values() if one.problem)
        known = set(self.names)
        with (
            suppress(StoreError, sqlite3.Error, OSError),
            closing(open_for_reading(self.environment.history_file, wait=2)) as db,
        ):
            known |= KnownProjects(db, self.environment, self.settings).shown()
        if not known:
            return "There are none yet. `backstory index` finds those of your agents' sessions."
        return f"The projects are {listing(sorted(known, key=str.casefold))}.{broken}"

    # Folders.

    def _seeded(self) -> Projects:
        declared, shared = list(self._declared.values()), self.settings.share_worktrees
        return seeded(declared, self.environment, share_worktrees=shared)

    @cached_property
    def _history(self) -> tuple[Projects, dict[Place, str]]:
        """History names projects too, and a folder must have one name in both."""
        known = []
        with (
            suppress(StoreError, sqlite3.Error, OSError),
            closing(open_for_reading(self.environment.history_file, wait=2)) as db,
        ):
            known = names_to_keep(db)
        projects = self._seeded()
        return projects, regroup(known, projects)

    @property
    def history_places(self) -> dict[Place, str]:
        return self._history[1]

    @cached_property
    def here(self) -> Located:
        return self.at(self.place)

    def at(self, place: Place) -> Located:
        projects = self._seeded()
        if name := projects.aliased(place):
            return Located(name, place, True)
        if not ((name := projects.find(place)) and self._is_certain(name, place)):
            place = place._replace(root_commit="" if self._in_haste else root_commit(place))
            name = projects.find(place) or self._history[0].assign(place)
        return Located(self._spelled(name) or name, place, False)

    def _is_certain(self, name: str, place: Place) -> bool:
        """Without the root commit, which takes a walk through the whole history to find.

        A young repository keeps its tasks when its first commit is amended.
        """
        project, remote = self._declared[names.key(name)], normalise_remote(place.remote)
        if remote in map(normalise_remote, project.remotes):
            return True
        if mark := clone_mark(place):
            return mark in project.clones
        return any((one.git_dir, one.remote) == (place.git_dir, remote) for one in project.places)

    def is_here(self, name: str) -> bool:
        """Whether the current folder is this project's."""
        projects = self._seeded()
        may_be = projects.find(self.place) or projects.natural_name(self.place)
        is_possible = names.key(name).startswith(names.key(may_be)) or bool(self._clues(name))
        return is_possible and self.here.name == name

    def _clues(self, name: str) -> list[Place]:
        project = self.declared(name)
        return list(project.clues()) if project else []

    def checkout(self, name: str) -> Place | None:
        """Where a project's files are. One that is tied to no place is wherever we are."""
        clues = self._clues(name)
        if not clues or self.is_here(name):
            return self.place
        there = (one.cwd for one in reversed(clues) if one.cwd and Path(one.cwd).is_dir())
        places = (inspect(folder, self.environment.home) for folder in there)
        return next((place for place in places if self.at(place).name == name), None)

    # Files.

    @cached_property
    def folder_here(self) -> Path | None:
        """The `.backstory/` of the current repository, trusted or not."""
        folders = trust.folders_for(self.place, share_worktrees=self.settings.share_worktrees)
        return next(filter(Path.is_dir, folders), None)

    def owner_of(self, folder: Path) -> Located:
        return self.at(inspect(str(folder.parent), self.environment.home))

    def _is_trusted(self, folder: Path) -> bool:
        place = inspect(str(folder.parent), self.environment.home)
        return folder.is_dir() and self.trust.covers(folder, place)

    def obstacle(self, name: str) -> str:
        """Why a `.backstory/` of this project is not in use, if one is not."""
        folder, used, project = self.folder_here, self.repository_folder(name), self.declared(name)
        if folder and folder != used and self.owner_of(folder).name == name:
            return (
                f"{folder} came with the repository and is not used. "
                "Read it, then run `backstory trust`."
            )
        granted = self.trust.folders_of(project.id) if project and not used else []
        if granted and not self.file(name).exists():
            return (
                f"{name} is kept in {granted[0]}, which is missing, as on another branch, or "
                "needs trust again. `backstory trust --revoke` gives it up for a private board."
            )
        return ""

    def repository_folder(self, name: str) -> Path | None:
        """The trusted `.backstory/` that a project is kept in; of several clones, this one's."""
        return next(self.repository_folders(name), None)

    def repository_folders(self, name: str) -> Iterator[Path]:
        project = self.declared(name)
        folders = self.trust.folders_of(project.id) if project else []
        folders.sort(key=lambda folder: folder != self.folder_here)
        return filter(self._is_trusted, folders)

    @property
    def gaps(self) -> Gaps:
        return Gaps(self.environment.memory, self._declared.values())

    def moved_into_repositories(self) -> list[str]:
        """The folders in `memory/` of the projects that have a trusted `.backstory/`."""
        moved = (one for one in self._declared.values() if self.trust.folders_of(one.id))
        return [f"projects/{one.name}" for one in moved]

    def private_folder(self, name: str) -> Path:
        return projects_folder(self.environment) / name

    def private_files(self, name: str) -> list[Path]:
        """Where its file may be outside a repository, the preferred place first."""
        own = self.private_folder(name) / f"{name}.org"
        if not (folder := self.locations.folder):
            return [own]
        theirs = self._outside.get(names.key(name), folder / f"{name}.org")
        return [own] if theirs.resolve() == self.locations.journal.resolve() else [theirs, own]

    def file(self, name: str) -> Path:
        if folder := self.repository_folder(name):
            return file_in(folder, name)
        paths = self.private_files(name)
        return next(filter(Path.exists, paths), None) or self._half_renamed(paths) or paths[0]

    def _half_renamed(self, paths: list[Path]) -> Path | None:
        """The file gets its new name before its folder does, and readers take no lock."""
        renames = records.read(note_of_unfinished(self.environment)).get("rename", [])
        new = (Path(after) for before, after in pairwise(renames) if Path(before) in paths)
        return next(filter(Path.exists, new), None)

    def unused_files(self, name: str) -> list[Path]:
        """Files of this project that another one is used in place of."""
        used = self.file(name).resolve()
        return [p for p in self.private_files(name) if p.exists() and p.resolve() != used]


def note_of_unfinished(environment: Environment) -> Path:
    """What a change that spans files writes down before it starts."""
    return environment.state / "relocating.json"


def file_in(folder: Path, name: str) -> Path:
    """The file of a `.backstory/`. The project may have another name on this machine."""
    described = trust.confined(folder / PROJECT_FILE, folder)
    check_format(described)
    found = {path.name: path for path in org_files(folder)}
    chosen = found.get(str(read_toml(described).get("file"))) or found.get(f"{name}.org")
    if not chosen and len(found) > 1:
        raise BadInput(
            f'{folder} has several Org files. Name one in {PROJECT_FILE}: file = "NAME.org".'
        )
    return trust.confined(chosen or next(iter(found.values()), folder / f"{name}.org"), folder)
