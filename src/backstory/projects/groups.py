"""Group checkouts into projects, and tell which projects and paths the user has excluded."""

import json
import os
import posixpath
import re
import sqlite3
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase, translate
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from backstory.agents.message import Message
from backstory.core.paths import Environment
from backstory.core.settings import Settings
from backstory.projects.checkout import (
    Checkout,
    inspect_checkout,
    looks_renamed,
    network_remote,
    normalize_remote,
)
from backstory.projects.matcher import NO_PROJECT, Project, ProjectMatcher
from backstory.projects.model import ProjectConfig, build_alias_table
from backstory.store.history_db import get_meta, load_tombstones, read_checkout_rows

# What may be a path in a call: a word, a quoted string, or the value of a tool's argument.
_POSSIBLE_PATHS = (r"""[^\s"'`=,;|&<>()]+""", r"""["']([^"'\n]+)["']""", r": (.+)")


class Joins(NamedTuple):
    """What the sessions' evidence has settled about the archive's checkouts, which go by id."""

    links: Sequence[Sequence[int]] = ()
    """Pairs of checkouts in one project: its best known one, and another."""
    remotes: Sequence[tuple[int, str]] = ()
    """Checkouts, each with a remote that its sessions have shown to be theirs."""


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
        is_excluded = self.exclusions.excludes_checkout
        hidden = {
            id
            for id, (checkout, name) in self.checkouts.items()
            if name in forgotten or is_excluded(name, checkout)
        }
        # A folder that is gone is excluded with the repository that it was found to be of.
        joins = load_joins(self._db)
        hubs = {id for id, remote in joins.remotes if is_excluded("", Checkout("", remote))}
        hubs |= {id for id in hidden if self.checkouts[id][0].root}
        linked = set()
        for hub, id in joins.links:
            checkout, name = self.checkouts[id]
            if hub in hubs and name == self.checkouts[hub][1] and not checkout.root:
                linked.add(id)
        return sorted(hidden | hubs | linked)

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
        add_stored_checkouts(matcher, self.checkouts, load_joins(self._db))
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
    names_by_id = {
        id: project.name for project in configs for id in (*project.former_ids, project.id)
    }
    matcher = ProjectMatcher(
        share_worktrees=share_worktrees,
        aliases=aliases,
        names_by_id=names_by_id,
        clone_fingerprints=(clone for project in configs for clone in project.clone_fingerprints),
    )
    for project in configs:
        for checkout in project.list_clues():
            matcher.add(checkout, project.name)
    return matcher


def add_stored_checkouts(
    matcher: ProjectMatcher, checkouts: Mapping[int, tuple[Checkout, str]], joins: Joins
) -> None:
    """Tell a matcher the archive's checkouts with their names, and their sessions' remotes."""
    for checkout, name in checkouts.values():
        matcher.add(checkout, name)
    for id, remote in joins.remotes:
        if id in checkouts:
            matcher.add(Checkout(cwd="", remote=remote), checkouts[id][1])


def regroup_checkouts(
    checkouts: Mapping[int, tuple[Checkout, str]], matcher: ProjectMatcher, joins: Joins
) -> dict[int, str]:
    """Assign all checkouts afresh, to the matcher's projects or new ones. Return each one's name.

    Projects keep their names where they can. Projects that turn out to be one take the oldest name.
    """

    def best_known_first(id: int) -> tuple[bool, ...]:
        checkout, name = checkouts[id]
        return checkout.linked, not network_remote(checkout), not checkout.git_dir, not name

    names: dict[int, str] = {}
    projects: dict[int, Project] = {}

    for id in sorted(checkouts, key=best_known_first):
        checkout, stored_name = checkouts[id]
        if (name := matcher.find_by_alias(checkout)) or checkout.moved_to:
            names[id] = name or stored_name or NO_PROJECT
            continue
        project = next(matcher.find_matches(checkout, stored_name), None)
        if not project:
            renamed = matcher.find_renamed(checkout)
            was_there = renamed is not None and stored_name in renamed.stored_names
            project = renamed if renamed and was_there else matcher.start_project()
        matcher.add_to(project, checkout)
        if stored_name:
            project.stored_names[stored_name] = None
        projects[id] = project
    for id, project in projects.items():
        while renamed := _find_before_rename(matcher, *checkouts[id], project.current):
            matcher.merge(renamed, project.current)
    if matcher.share_worktrees:
        _apply_joins(matcher, projects, joins)
    matcher.name_projects()
    return names | {id: project.current.name for id, project in projects.items()}


def _apply_joins(matcher: ProjectMatcher, projects: Mapping[int, Project], joins: Joins) -> None:
    """Merge the projects that evidence has joined. `projects` has each checkout's, by its id.

    Two that have names already have files in `memory/`, and only the user can join those.
    """
    for link in joins.links:
        pair = [projects[id].current for id in link if id in projects]
        if len(pair) == 2 and not all(project.name for project in pair):
            matcher.merge(*pair)
    for id, remote in joins.remotes:
        if id in projects:
            project, clue = projects[id].current, Checkout(cwd="", remote=remote)
            owner = next(matcher.find_matches(clue), None)
            if not owner:
                matcher.add_to(project, clue)
            elif not (owner.name and project.name):
                matcher.merge(owner, project)


def _find_before_rename(
    matcher: ProjectMatcher, checkout: Checkout, stored_name: str, project: Project
) -> Project | None:
    """Return another project that `checkout` was in until its remote was renamed, if there is one.

    A new clone of a renamed repository is a project of its own, until an old one gets its remote.
    """
    remote = network_remote(checkout)
    for other in matcher.find_matches(checkout, stored_name) if remote else ():
        if other is project or remote in other.remotes or (other.name and project.name):
            continue
        if any(looks_renamed(former, remote) for former in other.remotes) and (
            stored_name in other.stored_names or project.has_gained(checkout)
        ):
            return other
    return None


def load_checkouts(db: sqlite3.Connection) -> dict[int, tuple[Checkout, str]]:
    """Return each checkout in the archive and the name of its project, by the checkout's id."""
    return {id: (Checkout._make(fields), name) for id, *fields, name in read_checkout_rows(db)}


def load_aliases(db: sqlite3.Connection) -> dict[str, str]:
    """Return the aliases that the archive's checkouts were last grouped by."""
    aliases: dict[str, str] = json.loads(get_meta(db, "aliases") or "{}")
    return aliases


def load_joins(db: sqlite3.Connection) -> Joins:
    """Return what the sessions' evidence has settled."""
    return Joins(**json.loads(get_meta(db, "joins") or "{}"))


def load_names_for_regroup(db: sqlite3.Connection) -> dict[int, tuple[Checkout, str]]:
    """Return each checkout in the archive with the project name that regrouping should prefer.

    A name that came from an alias is left empty, so that it goes when the alias does.
    """
    matcher = ProjectMatcher(share_worktrees=True, aliases=load_aliases(db))
    return {
        id: (checkout, "" if matcher.find_by_alias(checkout) else name)
        for id, (checkout, name) in load_checkouts(db).items()
    }


def _normalize_path(path: str) -> str:
    """Return `path` in a form to compare: forward slashes, `..` collapsed, and case folded."""
    return posixpath.normpath(path.replace("\\", "/")).casefold()
