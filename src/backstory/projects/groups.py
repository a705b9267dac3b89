"""Sort places into projects: by alias, remote, shared git folder, root commit, then folder."""

import json
import os
import posixpath
import re
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase, translate
from functools import cached_property
from pathlib import Path

from backstory.agents.message import Message
from backstory.core.paths import Environment
from backstory.core.settings import Settings
from backstory.projects.checkout import (
    Checkout,
    inspect_checkout,
    is_local_remote,
    normalize_remote,
)
from backstory.projects.model import ProjectConfig, build_alias_table, slugify_project_name
from backstory.store.history_db import get_meta, load_tombstones, read_checkout_rows

NO_PROJECT = "unknown"


class _Project:
    def __init__(self, name: str) -> None:
        self.name = name
        self.hosted_at: set[str] = set()
        self.root_commits: set[str] = set()

    def contradicts(self, place: Checkout, clue: str) -> bool:
        """A clue can mislead: a fork has the original's root commit, and folders are reused."""
        if place.root_commit and self.root_commits and place.root_commit not in self.root_commits:
            return True
        remote = _hosted_at(place)
        if not remote or not self.hosted_at or clue == "git":  # One clone can change its remote.
            return False
        host, _, path = remote.partition("/")
        known = [one.partition("/") for one in self.hosted_at]
        if clue == "commit":  # The same owner and name, through an SSH alias or on a mirror.
            return all(path != other for _, _, other in known)
        # In the same folder, on the same host and under the same name, it has only changed hands.
        name = path.rpartition("/")[2]
        return all((host, name) != (where, other.rpartition("/")[2]) for where, _, other in known)


class ProjectMatcher:
    """The known projects. Add places in any order, then ask which project another belongs to."""

    def __init__(self, *, share_worktrees: bool, aliases: Mapping[str, str] | None = None) -> None:
        """An alias is a folder, a remote or a name, which the user has given to a project."""
        self._share_worktrees = share_worktrees
        self._aliases = {normalize_remote(a).casefold(): n for a, n in (aliases or {}).items()}
        self._named: dict[str, _Project] = {}
        self._by_clue: dict[tuple[str, str], list[_Project]] = {}

    def find(self, place: Checkout) -> str | None:
        return self.find_by_alias(place) or next((one.name for one in self._matches(place)), None)

    def find_by_alias(self, place: Checkout) -> str | None:
        if not self._aliases:
            return None
        is_here = os.path.isabs(place.cwd)  # noqa: PTH117 (it may be another system's path)
        folder = _slashed(os.path.realpath(place.cwd) if is_here else place.cwd)
        candidates = []
        while folder:  # The nearest wins, so one part of a repository can be a project.
            candidates.append(folder)
            folder = folder.rpartition("/")[0]
        candidates += [_hosted_at(place), self.default_name(place)]
        return next(filter(None, (self._aliases.get(one.casefold()) for one in candidates)), None)

    def default_name(self, place: Checkout) -> str:
        """What its project is called unless that name is taken."""
        return next(filter(None, self._names(place, "")))

    @property
    def names(self) -> list[str]:
        """The oldest first."""
        return [project.name for project in self._named.values()]

    def _matches(self, place: Checkout) -> Iterator[_Project]:
        for kind, value in self._clues(place, looking=True):
            for project in self._by_clue.get((kind, value), ()):
                if kind == "remote" or not project.contradicts(place, kind):
                    yield project

    def ties(self, place: Checkout) -> list[str]:
        """The projects that this place shows to be one: it has one's remote, in another's clone."""
        if not _hosted_at(place) or self.find_by_alias(place):
            return []
        return list(dict.fromkeys(one.name for one in self._matches(place) if one.hosted_at))

    def add(self, place: Checkout, name: str) -> None:
        if place.cwd and self.find_by_alias(
            place
        ):  # It says nothing of the rest of its repository.
            return
        project = self._named.setdefault(name.casefold(), _Project(name))
        if remote := _hosted_at(place):
            project.hosted_at.add(remote)
        if place.root_commit:
            project.root_commits.add(place.root_commit)
        for clue in self._clues(place, looking=False):
            if project not in (sharing := self._by_clue.setdefault(clue, [])):
                sharing.append(project)

    def assign(self, place: Checkout, *, preferred_name: str = "") -> str:
        """Add a place to the project that it belongs to, or to a new one."""
        name = self.find(place) or next(
            name
            for name in self._names(place, preferred_name)
            if name and name.casefold() not in self._named
        )
        self.add(place, name)
        return name

    def _stands_apart(self, place: Checkout) -> bool:
        return place.linked and not self._share_worktrees

    def _clues(self, place: Checkout, *, looking: bool) -> Iterator[tuple[str, str]]:
        """What ties a place to others, strongest first."""
        if not self._stands_apart(place):
            remote = normalize_remote(place.remote)
            if remote:
                yield "remote", remote
            if place.git_dir:
                yield "git", _slashed(place.git_dir)
            if is_local_remote(remote):  # A clone of another checkout on this machine.
                yield "git", f"{remote}/.git"
            if place.root_commit:
                yield "commit", place.root_commit
        folder = _slashed(place.root or place.cwd)
        if not folder and (place.remote or place.root_commit):
            return
        yield "folder", folder
        if not looking:
            if place.root or place.remote:
                yield "checkout", folder
        elif not place.root:  # The folder may be gone, and have lain inside a known checkout.
            while folder := folder.rpartition("/")[0]:
                yield "checkout", folder

    def _names(self, place: Checkout, preferred: str) -> Iterator[str]:
        yield preferred
        if self._stands_apart(place):
            path = place.root
        elif place.remote:
            path = normalize_remote(place.remote)
        elif place.linked:
            path = _slashed(place.git_dir).removesuffix(".git")
        else:
            path = place.root or place.cwd
        parts = map(slugify_project_name, _slashed(path).split("/"))
        *above, name = [part for part in parts if part] or [NO_PROJECT]
        yield name
        if above:
            yield f"{name}-{above[-1]}"
        for number in range(2, len(self._named) + 3):
            yield f"{name}-{number}"


def regroup_checkouts(
    named: Iterable[tuple[Checkout, str]], projects: ProjectMatcher
) -> dict[Checkout, str]:
    """Sort all places afresh, the best known first, into `projects` and new ones.

    Projects keep their names where they can.
    """
    best_first = sorted(
        named,
        key=lambda pair: (
            pair[0].linked,
            not _hosted_at(pair[0]),
            not pair[0].git_dir,
            not pair[1],
        ),
    )
    names = {place: projects.assign(place, preferred_name=name) for place, name in best_first}
    age = {
        name: number
        for number, name in enumerate(dict.fromkeys([*projects.names, *names.values()]))
    }
    joined = {name: name for name in age}
    for place in names:
        if len(tied := {joined[name] for name in projects.ties(place)}) > 1:
            oldest = min(tied, key=age.__getitem__)
            joined = {name: oldest if into in tied else into for name, into in joined.items()}
    return {place: joined[name] for place, name in names.items()}


def _hosted_at(place: Checkout) -> str:
    remote = normalize_remote(place.remote)
    return "" if is_local_remote(remote) else remote


def _slashed(path: str) -> str:
    return path.replace("\\", "/").rstrip("/")


# The projects and paths that the user keeps out of Backstory.


class Exclusions:
    """Letter case is ignored everywhere: excluding too much is the safer mistake."""

    def __init__(self, settings: Settings, environment: Environment) -> None:
        self._projects = [name.casefold() for name in settings.exclude_projects]
        self._home = environment.home
        patterns = set()
        for given in settings.exclude_paths:
            path = environment.expand_user(given)
            if path.is_absolute() or given.startswith("/"):
                patterns |= {_comparable(str(path)), _comparable(os.path.realpath(path))}
            else:
                patterns.add("*/" + _comparable(given).removeprefix("**/"))
        self._literal = tuple(f"{pattern.rstrip('/')}/" for pattern in patterns)
        globs = (translate(re.sub(r"(/\*\*?)?/$", "/*", literal)) for literal in self._literal)
        self._globs = [re.compile(glob) for glob in globs]

    def __bool__(self) -> bool:
        return bool(self._projects or self._globs)

    @property
    def has_projects(self) -> bool:
        return bool(self._projects)

    @property
    def has_paths(self) -> bool:
        return bool(self._globs)

    def excludes_path(self, path: str, cwd: str = "") -> bool:
        """Whether `path` is excluded, or lies in a folder that is."""
        if not (path and self._globs):
            return False
        if path.startswith(("~/", "$HOME/")):
            path = f"{self._home}/{path.partition('/')[2]}"
        elif not re.match(r"[/\\]|[A-Za-z]:", path):
            path = f"{cwd}/{path}"
        path = _comparable(path) + "/"
        return path.startswith(self._literal) or any(glob.match(path) for glob in self._globs)

    def excludes_project(self, name: str, place: Checkout) -> bool:
        remote = normalize_remote(place.remote).casefold()
        # A project's name may carry a suffix, to tell it from another; the user means it too.
        main_checkout = _comparable(place.git_dir).removesuffix("/.git")
        paths = (remote, main_checkout, _comparable(place.root or place.cwd))
        names = {name.casefold(), *(path.rpartition("/")[2] for path in paths)} - {"", "."}
        return any(
            any(fnmatchcase(one, pattern) for one in names)
            or (remote and fnmatchcase(remote, normalize_remote(pattern)))
            for pattern in self._projects
        )

    def excludes_checkout(self, name: str, place: Checkout) -> bool:
        """Worktrees of an excluded checkout are excluded with it, wherever they lie."""
        paths = (place.cwd, place.root, place.git_dir)
        return self.excludes_project(name, place) or any(self.excludes_path(path) for path in paths)


def _comparable(path: str) -> str:
    return posixpath.normpath(path.replace("\\", "/")).casefold()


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


# The projects that the archive knows, and which of them the user has ruled out.


# A word, a quoted string, or the value of a tool's argument.
_MAY_BE_PATHS = (r"""[^\s"'`=,;|&<>()]+""", r"""["']([^"'\n]+)["']""", r": (.+)")


def load_checkouts(db: sqlite3.Connection) -> dict[int, tuple[Checkout, str]]:
    """Each place with the name of its project."""
    rows = read_checkout_rows(db)
    return {row[0]: (Checkout._make(row[1:-1]), row[-1]) for row in rows}


def load_aliases(db: sqlite3.Connection) -> dict[str, str]:
    """Those that the places were last grouped by."""
    aliases: dict[str, str] = json.loads(get_meta(db, "aliases") or "{}")
    return aliases


def load_names_for_regroup(db: sqlite3.Connection) -> list[tuple[Checkout, str]]:
    """For grouping the places again. A name that came from an alias goes when the alias does."""
    earlier = ProjectMatcher(share_worktrees=True, aliases=load_aliases(db))
    return [
        (one, "" if earlier.find_by_alias(one) else name)
        for one, name in load_checkouts(db).values()
    ]


class KnownProjects:
    def __init__(
        self, db: sqlite3.Connection, environment: Environment, settings: Settings
    ) -> None:
        self._db = db
        self._environment = environment
        self._settings = settings
        self.exclusions = Exclusions(settings, environment)
        self._checkouts: dict[str, bool] = {}

    @cached_property
    def checkouts(self) -> dict[int, tuple[Checkout, str]]:
        return load_checkouts(self._db)

    def checkout_ids_of(self, project: str) -> list[int]:
        return [id for id, (_, name) in self.checkouts.items() if name == project]

    def checkout_ids_for_folder(self, folder: str) -> list[int]:
        """Those of the project that this folder is in."""
        return self.checkout_ids_of(self.find_by_folder(folder) or "")

    def find_by_folder(self, folder: str) -> str | None:
        return self._projects.find(inspect_checkout(folder, self._environment.home))

    @cached_property
    def _projects(self) -> ProjectMatcher:
        aliases = load_aliases(self._db)
        projects = ProjectMatcher(share_worktrees=self._settings.share_worktrees, aliases=aliases)
        for known, name in self.checkouts.values():
            projects.add(known, name)
        return projects

    def is_folder_excluded(self, folder: str) -> bool:
        if not self.exclusions:
            return False
        place = inspect_checkout(folder, self._environment.home)
        return self.exclusions.excludes_checkout(self._projects.find(place) or "", place)

    def is_message_excluded(self, entry: Message) -> bool:
        """Whether it happened in an excluded place, or is a call that names one."""
        is_file = entry.role in ("read", "edit")
        if self.exclusions.has_projects:  # A session that began elsewhere may still visit one.
            folders = [entry.cwd, *([str(Path(entry.cwd, entry.text).parent)] if is_file else [])]
            if any(map(self._excludes_checkout, folders)):
                return True
        paths = [entry.text] if is_file else []
        if self.exclusions.has_paths and entry.role in ("command", "tool"):
            paths = [path for pattern in _MAY_BE_PATHS for path in re.findall(pattern, entry.text)]
        return any(self.exclusions.excludes_path(path, entry.cwd) for path in (entry.cwd, *paths))

    def _excludes_checkout(self, folder: str) -> bool:
        """Like `excludes_folder`, but a plain folder is not taken for a project of its name."""
        if folder not in self._checkouts:
            is_checkout = bool(inspect_checkout(folder, self._environment.home).root)
            self._checkouts[folder] = is_checkout and self.is_folder_excluded(folder)
        return self._checkouts[folder]

    def find_by_name_or_path(self, given: str) -> str | None:
        """The project with this name, or else the one at this path."""
        names = {name.casefold(): name for _, name in self.checkouts.values()}
        if given.casefold() in names:
            return names[given.casefold()]
        is_path = given in (".", "..", "~") or Path(given).name != given
        return (
            self.find_by_folder(str(self._environment.expand_user(given).absolute()))
            if is_path
            else None
        )

    def visible_names(self) -> set[str]:
        hidden = set(self.hidden_checkout_ids)
        return {name for id, (_, name) in self.checkouts.items() if id not in hidden}

    @cached_property
    def hidden_checkout_ids(self) -> list[int]:
        """Sessions may have been stored here before an exclusion came to cover them."""
        whole = [
            t.checkout_id for t in load_tombstones(self._db) if t.checkout_id and t.before is None
        ]
        if not (self.exclusions or whole):
            return []
        forgotten = {self.checkouts[place][1] for place in whole}
        return [
            id
            for id, (place, project) in self.checkouts.items()
            if project in forgotten or self.exclusions.excludes_checkout(project, place)
        ]
