"""Group checkouts into projects, and tell which projects and paths the user has excluded.

A checkout is matched by alias, then remote, shared git folder, root commit, and last by folder.
"""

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
# What may be a path in a call: a word, a quoted string, or the value of a tool's argument.
_POSSIBLE_PATHS = (r"""[^\s"'`=,;|&<>()]+""", r"""["']([^"'\n]+)["']""", r": (.+)")


class _Project:
    """A project's name, with the network remotes and root commits of its checkouts."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.remotes: set[str] = set()
        self.root_commits: set[str] = set()

    def contradicts(self, checkout: Checkout, clue_kind: str) -> bool:
        """Return whether `checkout` is another repository, though it shares a clue with this one.

        A clue can mislead: a fork has the original's root commit, and folders are reused.
        """
        commit = checkout.root_commit
        if commit and self.root_commits and commit not in self.root_commits:
            return True
        remote = _network_remote(checkout)
        if not remote or not self.remotes or clue_kind == "git":  # A clone can change its remote.
            return False
        host, _, path = remote.partition("/")
        known = [other.partition("/") for other in self.remotes]
        if clue_kind == "commit":  # Allow the same owner and name, by an SSH alias or on a mirror.
            return all(path != known_path for _, _, known_path in known)
        # With the same folder, host and name, the repository has only changed its owner.
        name = path.rpartition("/")[2]
        return all(
            (host, name) != (known_host, known_path.rpartition("/")[2])
            for known_host, _, known_path in known
        )


class ProjectMatcher:
    """Matches checkouts to projects. Add checkouts in any order, then ask about any other.

    A clue is something that two checkouts can share, as a kind and a value. An alias is a folder,
    a remote or a name that the user has tied to a project.
    """

    def __init__(self, *, share_worktrees: bool, aliases: Mapping[str, str] | None = None) -> None:
        self._share_worktrees = share_worktrees
        self._aliases = {
            normalize_remote(alias).casefold(): name for alias, name in (aliases or {}).items()
        }
        self._by_name: dict[str, _Project] = {}
        self._by_clue: dict[tuple[str, str], list[_Project]] = {}

    @property
    def names(self) -> list[str]:
        """The names of the projects, oldest first."""
        return [project.name for project in self._by_name.values()]

    def find(self, checkout: Checkout) -> str | None:
        """Return the name of the known project that `checkout` belongs to, if any."""
        if name := self.find_by_alias(checkout):
            return name
        return next((project.name for project in self._find_matches(checkout)), None)

    def find_by_alias(self, checkout: Checkout) -> str | None:
        """Return the project that has the checkout's folder, remote or default name as an alias."""
        if not self._aliases:
            return None
        is_local = os.path.isabs(checkout.cwd)  # noqa: PTH117 (it may be another system's path)
        folder = _use_forward_slashes(os.path.realpath(checkout.cwd) if is_local else checkout.cwd)
        candidates = []
        while folder:  # The nearest folder wins, so one part of a repository can be a project.
            candidates.append(folder)
            folder = folder.rpartition("/")[0]
        for candidate in (*candidates, _network_remote(checkout), self.default_name(checkout)):
            if name := self._aliases.get(candidate.casefold()):
                return name
        return None

    def default_name(self, checkout: Checkout) -> str:
        """Return the name that a new project for `checkout` gets, unless that name is taken."""
        return next(self._suggest_names(checkout))

    def find_tied_projects(self, checkout: Checkout) -> list[str]:
        """Return every project with a network remote that `checkout` matches.

        Several are really one project: the checkout has the remote of one, in a clone of another.
        """
        if not _network_remote(checkout) or self.find_by_alias(checkout):
            return []
        names = (project.name for project in self._find_matches(checkout) if project.remotes)
        return list(dict.fromkeys(names))

    def add(self, checkout: Checkout, name: str) -> None:
        """Record that `checkout` belongs to the project `name`, which may be new."""
        if checkout.cwd and self.find_by_alias(checkout):
            return  # An aliased folder says nothing about the rest of its repository.
        project = self._by_name.setdefault(name.casefold(), _Project(name))
        if remote := _network_remote(checkout):
            project.remotes.add(remote)
        if checkout.root_commit:
            project.root_commits.add(checkout.root_commit)
        for clue in self._list_clues(checkout, for_lookup=False):
            projects = self._by_clue.setdefault(clue, [])
            if project not in projects:
                projects.append(project)

    def assign(self, checkout: Checkout, *, preferred_name: str = "") -> str:
        """Add `checkout` to the project that it belongs to, or to a new one. Return the name."""
        name = self.find(checkout) or next(
            name
            for name in self._suggest_names(checkout, preferred_name)
            if name.casefold() not in self._by_name
        )
        self.add(checkout, name)
        return name

    def _find_matches(self, checkout: Checkout) -> Iterator[_Project]:
        """Yield the projects that share a believable clue with `checkout`, best match first."""
        for kind, value in self._list_clues(checkout, for_lookup=True):
            for project in self._by_clue.get((kind, value), ()):
                if kind == "remote" or not project.contradicts(checkout, kind):
                    yield project

    def _is_separate_worktree(self, checkout: Checkout) -> bool:
        """Return whether `checkout` is a linked worktree that counts as a project of its own."""
        return checkout.linked and not self._share_worktrees

    def _list_clues(self, checkout: Checkout, *, for_lookup: bool) -> Iterator[tuple[str, str]]:
        """Yield the clues to look `checkout` up by, or else to file it under, strongest first."""
        if not self._is_separate_worktree(checkout):
            remote = normalize_remote(checkout.remote)
            if remote:
                yield "remote", remote
            if checkout.git_dir:
                yield "git", _use_forward_slashes(checkout.git_dir)
            if is_local_remote(remote):  # A clone of another checkout on this machine.
                yield "git", f"{remote}/.git"
            if checkout.root_commit:
                yield "commit", checkout.root_commit
        folder = _use_forward_slashes(checkout.root or checkout.cwd)
        if not folder and (checkout.remote or checkout.root_commit):
            return
        yield "folder", folder
        if not for_lookup:
            if checkout.root or checkout.remote:
                yield "checkout", folder
        elif not checkout.root:  # The folder may be gone, and have been inside a known checkout.
            while folder := folder.rpartition("/")[0]:
                yield "checkout", folder

    def _suggest_names(self, checkout: Checkout, preferred: str = "") -> Iterator[str]:
        """Yield names for a new project, best first: `preferred`, `api`, `api-billing`, `api-2`."""
        if preferred:
            yield preferred
        if self._is_separate_worktree(checkout):
            path = checkout.root
        elif checkout.remote:
            path = normalize_remote(checkout.remote)
        elif checkout.linked:
            path = _use_forward_slashes(checkout.git_dir).removesuffix(".git")
        else:
            path = checkout.root or checkout.cwd
        parts = map(slugify_project_name, _use_forward_slashes(path).split("/"))
        *parents, name = [part for part in parts if part] or [NO_PROJECT]
        yield name
        if parents:
            yield f"{name}-{parents[-1]}"
        for number in range(2, len(self._by_name) + 3):
            yield f"{name}-{number}"


class Exclusions:
    """The projects and paths that the user keeps out of Backstory. False if there are none.

    Letter case is ignored everywhere: excluding too much is the safer mistake.
    """

    def __init__(self, settings: Settings, environment: Environment) -> None:
        self._projects = [name.casefold() for name in settings.exclude_projects]
        self._home = environment.home
        patterns = set()
        for pattern in settings.exclude_paths:
            path = environment.expand_user(pattern)
            if path.is_absolute() or pattern.startswith("/"):
                patterns |= {_normalize_path(str(path)), _normalize_path(os.path.realpath(path))}
            else:
                patterns.add("*/" + _normalize_path(pattern).removeprefix("**/"))
        self._prefixes = tuple(f"{pattern.rstrip('/')}/" for pattern in patterns)
        globs = (re.sub(r"(/\*\*?)?/$", "/*", prefix) for prefix in self._prefixes)
        self._globs = [re.compile(translate(glob)) for glob in globs]

    def __bool__(self) -> bool:
        return bool(self._projects or self._globs)

    @property
    def has_projects(self) -> bool:
        """Whether the user has excluded any project by name."""
        return bool(self._projects)

    @property
    def has_paths(self) -> bool:
        """Whether the user has excluded any path or glob pattern."""
        return bool(self._globs)

    def excludes_path(self, path: str, cwd: str = "") -> bool:
        """Return whether `path` is excluded, or lies in a folder that is."""
        if not (path and self._globs):
            return False
        if path.startswith(("~/", "$HOME/")):
            path = f"{self._home}/{path.partition('/')[2]}"
        elif not re.match(r"[/\\]|[A-Za-z]:", path):
            path = f"{cwd}/{path}"
        path = _normalize_path(path) + "/"
        return path.startswith(self._prefixes) or any(glob.match(path) for glob in self._globs)

    def excludes_project(self, name: str, checkout: Checkout) -> bool:
        """Return whether `exclude.projects` matches the project's name, remote or folder name."""
        remote = normalize_remote(checkout.remote).casefold()
        # A project's name may carry a suffix, to tell it from another; the user means it too.
        main_checkout = _normalize_path(checkout.git_dir).removesuffix("/.git")
        paths = (remote, main_checkout, _normalize_path(checkout.root or checkout.cwd))
        names = {name.casefold(), *(path.rpartition("/")[2] for path in paths)} - {"", "."}
        for pattern in self._projects:
            if any(fnmatchcase(candidate, pattern) for candidate in names):
                return True
            if remote and fnmatchcase(remote, normalize_remote(pattern)):
                return True
        return False

    def excludes_checkout(self, name: str, checkout: Checkout) -> bool:
        """Return whether a checkout of the project `name` is excluded, by project or by path.

        Worktrees of an excluded checkout are excluded with it, wherever they lie.
        """
        paths = (checkout.cwd, checkout.root, checkout.git_dir)
        return self.excludes_project(name, checkout) or any(map(self.excludes_path, paths))


class KnownProjects:
    """The projects that the history archive knows, and which of them are excluded or forgotten."""

    def __init__(
        self, db: sqlite3.Connection, environment: Environment, settings: Settings
    ) -> None:
        self._db = db
        self._environment = environment
        self._settings = settings
        self.exclusions = Exclusions(settings, environment)
        self._is_excluded_by_folder: dict[str, bool] = {}

    @cached_property
    def checkouts(self) -> dict[int, tuple[Checkout, str]]:
        """Each checkout and the name of its project, by the checkout's id."""
        return load_checkouts(self._db)

    @cached_property
    def hidden_checkout_ids(self) -> list[int]:
        """The ids of the checkouts that are excluded, or whose whole project was forgotten.

        Their sessions may have been stored before an exclusion came to cover them.
        """
        forgotten_ids = [
            tombstone.checkout_id
            for tombstone in load_tombstones(self._db)
            if tombstone.checkout_id and tombstone.before is None
        ]
        if not (self.exclusions or forgotten_ids):
            return []
        forgotten = {name for _, name in (self.checkouts[id] for id in forgotten_ids)}
        return [
            id
            for id, (checkout, name) in self.checkouts.items()
            if name in forgotten or self.exclusions.excludes_checkout(name, checkout)
        ]

    def visible_names(self) -> set[str]:
        """Return the names of the projects that have a checkout which is not hidden."""
        hidden = set(self.hidden_checkout_ids)
        return {name for id, (_, name) in self.checkouts.items() if id not in hidden}

    def checkout_ids_for_project(self, project: str) -> list[int]:
        """Return the archive's ids for all the checkouts that belong to the named project."""
        return [id for id, (_, name) in self.checkouts.items() if name == project]

    def checkout_ids_for_folder(self, folder: str) -> list[int]:
        """Return the ids of all checkouts of the project that `folder` is in."""
        return self.checkout_ids_for_project(self.find_by_folder(folder) or "")

    def find_by_folder(self, folder: str) -> str | None:
        """Return the name of the project that `folder` is in, if the archive knows it."""
        return self._matcher.find(inspect_checkout(folder, self._environment.home))

    def find_by_name_or_path(self, name_or_path: str) -> str | None:
        """Return the project with this name, in any letter case, or else the one at this path."""
        names = {name.casefold(): name for _, name in self.checkouts.values()}
        if name_or_path.casefold() in names:
            return names[name_or_path.casefold()]
        if name_or_path in (".", "..", "~") or Path(name_or_path).name != name_or_path:
            return self.find_by_folder(str(self._environment.expand_user(name_or_path).absolute()))
        return None

    def is_folder_excluded(self, folder: str) -> bool:
        """Return whether `folder` is excluded, by its path or by its project."""
        if not self.exclusions:
            return False
        checkout = inspect_checkout(folder, self._environment.home)
        return self.exclusions.excludes_checkout(self._matcher.find(checkout) or "", checkout)

    def is_message_excluded(self, message: Message) -> bool:
        """Return whether a message is from an excluded folder, or is a call on an excluded path."""
        cwd, text = message.cwd, message.text
        is_file_call = message.role in ("read", "edit")
        if self.exclusions.has_projects:  # A session that began elsewhere may still visit one.
            folders = [cwd, str(Path(cwd, text).parent)] if is_file_call else [cwd]
            if any(map(self._is_in_excluded_repository, folders)):
                return True
        paths = [cwd, text] if is_file_call else [cwd]
        if self.exclusions.has_paths and message.role in ("command", "tool"):
            for pattern in _POSSIBLE_PATHS:
                paths += re.findall(pattern, text)
        return any(self.exclusions.excludes_path(path, cwd) for path in paths)

    @cached_property
    def _matcher(self) -> ProjectMatcher:
        """A matcher that knows every checkout in the archive."""
        aliases = load_aliases(self._db)
        matcher = ProjectMatcher(share_worktrees=self._settings.share_worktrees, aliases=aliases)
        for checkout, name in self.checkouts.values():
            matcher.add(checkout, name)
        return matcher

    def _is_in_excluded_repository(self, folder: str) -> bool:
        """Return whether `folder` is in an excluded git checkout. The answer is cached.

        Unlike `is_folder_excluded`, this does not take a plain folder for a project of its name.
        """
        if folder not in self._is_excluded_by_folder:
            in_repository = bool(inspect_checkout(folder, self._environment.home).root)
            self._is_excluded_by_folder[folder] = in_repository and self.is_folder_excluded(folder)
        return self._is_excluded_by_folder[folder]


def build_project_matcher(
    configs: list[ProjectConfig], environment: Environment, *, share_worktrees: bool
) -> ProjectMatcher:
    """Return a matcher that knows the aliases, remotes and checkouts of these projects.

    A project that has been seen nowhere yet is left out, so that a folder of its name can take it.
    """
    aliases = build_alias_table(configs, environment)
    matcher = ProjectMatcher(share_worktrees=share_worktrees, aliases=aliases)
    for project in configs:
        for checkout in project.list_clues():
            matcher.add(checkout, project.name)
    return matcher


def regroup_checkouts(
    named_checkouts: Iterable[tuple[Checkout, str]], matcher: ProjectMatcher
) -> dict[Checkout, str]:
    """Assign all checkouts afresh, to the matcher's projects or new ones. Return each one's name.

    Projects keep their names where they can. Projects that turn out to be one take the oldest name.
    """

    def best_known_first(pair: tuple[Checkout, str]) -> tuple[bool, ...]:
        checkout, name = pair
        return checkout.linked, not _network_remote(checkout), not checkout.git_dir, not name

    names = {
        checkout: matcher.assign(checkout, preferred_name=name)
        for checkout, name in sorted(named_checkouts, key=best_known_first)
    }
    oldest_first = list(dict.fromkeys([*matcher.names, *names.values()]))
    merged_into = {name: name for name in oldest_first}
    for checkout in names:
        tied = {merged_into[name] for name in matcher.find_tied_projects(checkout)}
        if len(tied) > 1:
            oldest = min(tied, key=oldest_first.index)
            merged_into |= {name: oldest for name, target in merged_into.items() if target in tied}
    return {checkout: merged_into[name] for checkout, name in names.items()}


def load_checkouts(db: sqlite3.Connection) -> dict[int, tuple[Checkout, str]]:
    """Return each checkout in the archive and the name of its project, by the checkout's id."""
    return {id: (Checkout._make(fields), name) for id, *fields, name in read_checkout_rows(db)}


def load_aliases(db: sqlite3.Connection) -> dict[str, str]:
    """Return the aliases that the archive's checkouts were last grouped by."""
    aliases: dict[str, str] = json.loads(get_meta(db, "aliases") or "{}")
    return aliases


def load_names_for_regroup(db: sqlite3.Connection) -> list[tuple[Checkout, str]]:
    """Return each checkout in the archive with the project name that regrouping should prefer.

    A name that came from an alias is left empty, so that it goes when the alias does.
    """
    matcher = ProjectMatcher(share_worktrees=True, aliases=load_aliases(db))
    return [
        (checkout, "" if matcher.find_by_alias(checkout) else name)
        for checkout, name in load_checkouts(db).values()
    ]


def _network_remote(checkout: Checkout) -> str:
    """Return the checkout's remote as `host/owner/name`, or "" if it has none or a local one."""
    remote = normalize_remote(checkout.remote)
    return "" if is_local_remote(remote) else remote


def _use_forward_slashes(path: str) -> str:
    """Return `path` with `/` as its separator, and with none at the end."""
    return path.replace("\\", "/").rstrip("/")


def _normalize_path(path: str) -> str:
    """Return `path` in a form to compare: forward slashes, `..` collapsed, and case folded."""
    return posixpath.normpath(path.replace("\\", "/")).casefold()
