"""The places where sessions ran, and the project that each belongs to."""

import json
import sqlite3
import zlib

from backstory.base.environment import Environment
from backstory.history.cleaning import clean_label
from backstory.history.database import get_meta, set_meta
from backstory.history.known_projects import load_checkouts, load_names_for_regroup
from backstory.projects.checkout import (
    Checkout,
    find_root_commit,
    inspect_checkout,
    normalize_remote,
)
from backstory.projects.declared import (
    build_alias_table,
    build_project_matcher,
    load_project_configs,
)
from backstory.projects.grouping import ProjectMatcher, regroup_checkouts


class CheckoutTable:
    def __init__(
        self, db: sqlite3.Connection, environment: Environment, *, share_worktrees: bool
    ) -> None:
        self._db = db
        self._environment = environment
        self._declared = load_project_configs(environment)
        self._share_worktrees = share_worktrees
        self._inspected: dict[tuple[str, str], Checkout] = {}
        self.reload()

    def reload(self) -> None:
        self.by_id = load_checkouts(self._db)
        self._ids = {place: id for id, (place, _) in self.by_id.items()}
        self._projects = self._seeded()
        for place, project in self.by_id.values():
            self._projects.add(place, project)
        # Finding a root commit walks the whole history, so it is done once for a clone.
        self._root_commits = {
            (place.git_dir, place.remote): place.root_commit
            for place in self._ids
            if place.remote and place.root_commit
        }

    def _seeded(self) -> ProjectMatcher:
        return build_project_matcher(
            self._declared, self._environment, share_worktrees=self._share_worktrees
        )

    def __getitem__(self, id: int) -> tuple[Checkout, str]:
        return self.by_id[id]

    def find_or_add(self, cwd: str, remote: str) -> int:
        """The id of the place for a session's folder and the remote that it recorded, if any."""
        if (cwd, remote) not in self._inspected:
            self._inspected[cwd, remote] = self._inspect(cwd, remote)
        place = self._inspected[cwd, remote]
        if place not in self._ids:
            project = self._projects.assign(place)
            added = self._db.execute(
                "INSERT INTO places VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", (*place, project)
            )
            assert added.lastrowid
            self._ids[place], self.by_id[added.lastrowid] = added.lastrowid, (place, project)
            set_meta(self._db, "grouped", "")
        return self._ids[place]

    def _inspect(self, cwd: str, remote: str) -> Checkout:
        place = inspect_checkout(cwd, self._environment.home)
        if remote and place.remote and normalize_remote(remote) != normalize_remote(place.remote):
            return Checkout(cwd, remote)  # The folder has held something else since.
        place = place._replace(remote=clean_label(place.remote or remote))
        clone = (place.git_dir, place.remote)
        if clone not in self._root_commits:
            self._root_commits[clone] = find_root_commit(place)
        return place._replace(
            root=clean_label(place.root),
            git_dir=clean_label(place.git_dir),
            root_commit=self._root_commits[clone],
        )

    def regroup(self) -> None:
        """Correct earlier matches, now that more is known or the user has said otherwise."""
        declared = zlib.crc32(repr(self._declared).encode(errors="replace"))
        setting = f"share_worktrees={self._share_worktrees} declared={declared}"
        if get_meta(self._db, "grouped") == setting:
            return
        names = regroup_checkouts(load_names_for_regroup(self._db), self._seeded())
        rows = [(names[place], id) for id, (place, _) in self.by_id.items()]
        self._db.executemany("UPDATE places SET project = ? WHERE id = ?", rows)
        set_meta(self._db, "grouped", setting)
        # The prompt hook finds the aliases here, and so reads no TOML.
        set_meta(
            self._db, "aliases", json.dumps(build_alias_table(self._declared, self._environment))
        )
        self.reload()
