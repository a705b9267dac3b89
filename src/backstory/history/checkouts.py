"""The archive's `places` table: where sessions ran, and the project of each place."""

import json
import sqlite3
import zlib
from collections.abc import Mapping
from contextlib import suppress

from backstory.core.errors import BackstoryError
from backstory.core.files import path_exists
from backstory.core.paths import Environment
from backstory.history.clean import clean_label
from backstory.projects.checkout import (
    Checkout,
    find_root_commit,
    inspect_checkout,
    normalize_remote,
)
from backstory.projects.groups import (
    Joins,
    add_stored_checkouts,
    build_project_matcher,
    load_checkouts,
    load_joins,
    load_names_for_regroup,
    regroup_checkouts,
)
from backstory.projects.matcher import ProjectMatcher
from backstory.projects.model import build_alias_table, load_project_configs
from backstory.projects.request_context import RequestContext
from backstory.store.history_db import (
    get_meta,
    set_meta,
    transaction,
)
from backstory.store.transaction import open_locked_history, request_catch_up


class CheckoutTable:
    """The archive's `places` table: the checkouts where sessions ran, each with its project."""

    def __init__(
        self, db: sqlite3.Connection, environment: Environment, *, share_worktrees: bool
    ) -> None:
        self._db = db
        self._environment = environment
        self._configs = load_project_configs(environment)
        self._share_worktrees = share_worktrees
        self._inspected: dict[tuple[str, str], Checkout] = {}
        self.reload()

    def reload(self) -> None:
        """Read the table again, and rebuild the lookups that are made from it."""
        self.by_id = load_checkouts(self._db)
        self._ids = {checkout: id for id, (checkout, _) in self.by_id.items()}
        self._matcher = self._build_matcher()
        add_stored_checkouts(self._matcher, self.by_id, load_joins(self._db))
        # Finding a root commit walks the whole git history, so it is done once for a clone.
        self._root_commits = {
            (checkout.git_dir, checkout.remote): checkout.root_commit
            for checkout in self._ids
            if checkout.remote and checkout.root_commit and not checkout.moved_to
        }

    def find_or_add(self, cwd: str, remote: str) -> int:
        """Return the checkout id for a session's folder and recorded remote, adding it if new."""
        if (cwd, remote) not in self._inspected:
            self._inspected[cwd, remote] = self._inspect_folder(cwd, remote)
        checkout = self._inspected[cwd, remote]
        if checkout not in self._ids:
            project = self._matcher.assign(checkout)
            id = insert_checkout(self._db, checkout, project)
            self._ids[checkout] = id
            self.by_id[id] = (checkout, project)
        return self._ids[checkout]

    def regroup(self) -> None:
        """Assign all checkouts to projects again, if one was added or the configuration changed."""
        checksum = zlib.crc32(repr(self._configs).encode(errors="replace"))
        grouped_by = f"share_worktrees={self._share_worktrees} declared={checksum}"
        if get_meta(self._db, "grouped") == grouped_by:
            return
        checkouts, joins = load_names_for_regroup(self._db), load_joins(self._db)
        names = regroup_checkouts(checkouts, self._build_matcher(), joins)
        rows = [(name, id) for id, name in names.items()]
        self._db.executemany("UPDATE places SET project = ? WHERE id = ?", rows)
        set_meta(self._db, "grouped", grouped_by)
        # The prompt hook finds the aliases here, and so reads no TOML.
        aliases = build_alias_table(self._configs, self._environment)
        set_meta(self._db, "aliases", json.dumps(aliases))
        self.reload()

    def _build_matcher(self) -> ProjectMatcher:
        """Return a new matcher that knows the configured projects, but no stored checkouts."""
        return build_project_matcher(
            self._configs, self._environment, share_worktrees=self._share_worktrees
        )

    def _inspect_folder(self, cwd: str, remote: str) -> Checkout:
        """Describe the git checkout at `cwd`, redacted, given the remote that was recorded."""
        checkout = inspect_checkout(cwd, self._environment.home)
        has_both = remote and checkout.remote
        if has_both and normalize_remote(remote) != normalize_remote(checkout.remote):
            return Checkout(cwd, remote)  # The folder now holds another repository.
        checkout = checkout._replace(remote=clean_label(checkout.remote or remote))
        clone = (checkout.git_dir, checkout.remote)
        if clone not in self._root_commits:
            self._root_commits[clone] = find_root_commit(checkout)
        return checkout._replace(
            root=clean_label(checkout.root),
            git_dir=clean_label(checkout.git_dir),
            root_commit=self._root_commits[clone],
        )


def regroup_history(ctx: RequestContext) -> None:
    """Assign the archive's sessions to projects again, after a rename, an alias or a sync.

    If another writer has the archive, it is asked to do this before it lets go.
    """
    environment = ctx.environment
    if not path_exists(environment.history_file):
        return
    try:
        with open_locked_history(environment, timeout=1) as db, transaction(db):
            CheckoutTable(db, environment, share_worktrees=ctx.settings.share_worktrees).regroup()
    except (BackstoryError, sqlite3.Error):
        with suppress(OSError):
            request_catch_up(environment)


def insert_checkout(db: sqlite3.Connection, checkout: Checkout, project: str) -> int:
    """Add a checkout and return its id, marking the projects as due for regrouping."""
    cursor = db.execute(
        "INSERT INTO places VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", (*checkout, project)
    )
    set_meta(db, "grouped", "")
    return cursor.lastrowid or 0


def save_joins(db: sqlite3.Connection, joins: Joins) -> None:
    """Store what the evidence has settled, marking the projects as due for regrouping."""
    set_meta(db, "joins", json.dumps(joins._asdict()))
    set_meta(db, "grouped", "")


def copy_links(db: sqlite3.Connection, other: sqlite3.Connection, ids: Mapping[int, int]) -> None:
    """Link the checkouts that another archive has linked. `ids` gives our id for each of its ids.

    The evidence for a link may be gone there, and a tombstone must cover the same project here.
    """
    joins = load_joins(db)
    links = {(first, second) for first, second in joins.links}
    theirs = {(ids[first], ids[second]) for first, second in load_joins(other).links}
    if theirs - links:
        save_joins(db, joins._replace(links=sorted(links | theirs)))
