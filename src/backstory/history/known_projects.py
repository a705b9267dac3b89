"""The projects that the archive knows, and which of them the user has ruled out."""

import json
import re
import sqlite3
from functools import cached_property
from pathlib import Path

from backstory.agents.entries import Entry
from backstory.base.environment import Environment
from backstory.base.settings import Settings
from backstory.history.database import get_meta
from backstory.history.tombstones import load_tombstones
from backstory.projects.checkout import Place, inspect
from backstory.projects.exclusions import Exclusions
from backstory.projects.grouping import Projects

# A word, a quoted string, or the value of a tool's argument.
_MAY_BE_PATHS = (r"""[^\s"'`=,;|&<>()]+""", r"""["']([^"'\n]+)["']""", r": (.+)")


def load_places(db: sqlite3.Connection) -> dict[int, tuple[Place, str]]:
    """Each place with the name of its project."""
    rows = db.execute("SELECT * FROM places ORDER BY id")
    return {row[0]: (Place._make(row[1:-1]), row[-1]) for row in rows}


def load_aliases(db: sqlite3.Connection) -> dict[str, str]:
    """Those that the places were last grouped by."""
    aliases: dict[str, str] = json.loads(get_meta(db, "aliases") or "{}")
    return aliases


def names_to_keep(db: sqlite3.Connection) -> list[tuple[Place, str]]:
    """For grouping the places again. A name that came from an alias goes when the alias does."""
    earlier = Projects(share_worktrees=True, aliases=load_aliases(db))
    return [(one, "" if earlier.aliased(one) else name) for one, name in load_places(db).values()]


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
    def places(self) -> dict[int, tuple[Place, str]]:
        return load_places(self._db)

    def places_of(self, project: str) -> list[int]:
        return [id for id, (_, name) in self.places.items() if name == project]

    def places_around(self, folder: str) -> list[int]:
        """Those of the project that this folder is in."""
        return self.places_of(self.at(folder) or "")

    def at(self, folder: str) -> str | None:
        return self._projects.find(inspect(folder, self._environment.home))

    @cached_property
    def _projects(self) -> Projects:
        aliases = load_aliases(self._db)
        projects = Projects(share_worktrees=self._settings.share_worktrees, aliases=aliases)
        for known, name in self.places.values():
            projects.add(known, name)
        return projects

    def excludes_folder(self, folder: str) -> bool:
        if not self.exclusions:
            return False
        place = inspect(folder, self._environment.home)
        return self.exclusions.cover_place(self._projects.find(place) or "", place)

    def excludes(self, entry: Entry) -> bool:
        """Whether it happened in an excluded place, or is a call that names one."""
        is_file = entry.role in ("read", "edit")
        if self.exclusions.has_projects:  # A session that began elsewhere may still visit one.
            folders = [entry.cwd, *([str(Path(entry.cwd, entry.text).parent)] if is_file else [])]
            if any(map(self._excludes_checkout, folders)):
                return True
        paths = [entry.text] if is_file else []
        if self.exclusions.has_paths and entry.role in ("command", "tool"):
            paths = [path for pattern in _MAY_BE_PATHS for path in re.findall(pattern, entry.text)]
        return any(self.exclusions.cover_path(path, entry.cwd) for path in (entry.cwd, *paths))

    def _excludes_checkout(self, folder: str) -> bool:
        """Like `excludes_folder`, but a plain folder is not taken for a project of its name."""
        if folder not in self._checkouts:
            is_checkout = bool(inspect(folder, self._environment.home).root)
            self._checkouts[folder] = is_checkout and self.excludes_folder(folder)
        return self._checkouts[folder]

    def named(self, given: str) -> str | None:
        """The project with this name, or else the one at this path."""
        names = {name.casefold(): name for _, name in self.places.values()}
        if given.casefold() in names:
            return names[given.casefold()]
        is_path = given in (".", "..", "~") or Path(given).name != given
        return self.at(str(self._environment.expand(given).absolute())) if is_path else None

    def shown(self) -> set[str]:
        hidden = set(self.hidden_places)
        return {name for id, (_, name) in self.places.items() if id not in hidden}

    @cached_property
    def hidden_places(self) -> list[int]:
        """Sessions may have been stored here before an exclusion came to cover them."""
        whole = [t.place for t in load_tombstones(self._db) if t.place and t.before is None]
        if not (self.exclusions or whole):
            return []
        forgotten = {self.places[place][1] for place in whole}
        return [
            id
            for id, (place, project) in self.places.items()
            if project in forgotten or self.exclusions.cover_place(project, place)
        ]
