"""The projects that the archive knows, and which of them the user has ruled out."""

import json
import re
import sqlite3
from functools import cached_property
from pathlib import Path

from backstory.agents.entries import Message
from backstory.base.environment import Environment
from backstory.base.settings import Settings
from backstory.history.database import get_meta
from backstory.history.tombstones import load_tombstones
from backstory.projects.checkout import Checkout, inspect_checkout
from backstory.projects.exclusions import Exclusions
from backstory.projects.grouping import ProjectMatcher

# A word, a quoted string, or the value of a tool's argument.
_MAY_BE_PATHS = (r"""[^\s"'`=,;|&<>()]+""", r"""["']([^"'\n]+)["']""", r": (.+)")


def load_checkouts(db: sqlite3.Connection) -> dict[int, tuple[Checkout, str]]:
    """Each place with the name of its project."""
    rows = db.execute("SELECT * FROM places ORDER BY id")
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
