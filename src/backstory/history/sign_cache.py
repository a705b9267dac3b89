"""The cache of the signs that each session has shown of its repository.

It is made from the archive alone, by whoever holds the history's lock. Deleting it loses nothing.
"""

import sqlite3
import time
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from itertools import filterfalse
from pathlib import Path

from backstory.core.files import PRIVATE_FILE_MODE, make_private_folder
from backstory.core.paths import Environment
from backstory.core.settings import Settings
from backstory.history.blocks import unpack_block
from backstory.projects.groups import KnownProjects
from backstory.projects.signs import find_signs
from backstory.store.history_db import (
    connect_read_only,
    get_meta,
    load_tombstones,
    set_meta,
    transaction,
)

# Raise it when the tables or `find_signs` change, and all sessions are read again.
SIGNS_VERSION = 1
_FILE_PREFIX = "signs-"
_TABLES = """
CREATE TABLE IF NOT EXISTS meta (key TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS signs (
    session INTEGER NOT NULL, sort TEXT NOT NULL, value TEXT NOT NULL, kind TEXT NOT NULL,
    PRIMARY KEY (session, sort, value)) WITHOUT ROWID;
"""

Sign = tuple[int, str, str]
"""A session's row, the kind of sign, and its value."""


@contextmanager
def open_sign_cache(
    db: sqlite3.Connection, environment: Environment, settings: Settings
) -> Iterator[sqlite3.Connection]:
    """Open the cache for writing. It starts empty after anything is forgotten or excluded."""
    path = _cache_file(environment)
    basis = _describe_basis(db, settings)
    is_new = not _has_basis(path, basis)
    if is_new:
        erase_sign_cache(environment)
        make_private_folder(path.parent)
        path.touch(PRIVATE_FILE_MODE)
    with closing(sqlite3.connect(path, isolation_level=None, timeout=30)) as cache:
        cache.execute("PRAGMA synchronous = OFF")
        if is_new:
            cache.executescript(_TABLES)
            set_meta(cache, "basis", basis)
        yield cache


def gather_signs(
    db: sqlite3.Connection,
    cache: sqlite3.Connection,
    projects: KnownProjects,
    deadline: float | None,
) -> set[int] | None:
    """Read the blocks that are new, and return the ids of the checkouts that gained a sign.

    Return None if `deadline`, on the monotonic clock, came first. The next call carries on.
    """
    rows = db.execute(
        "SELECT blocks.id, session, place, body FROM blocks JOIN threads ON threads.id = thread"
        " JOIN sessions ON sessions.id = session WHERE blocks.id > ? ORDER BY blocks.id",
        (int(get_meta(cache, "last block") or 0),),
    )
    hidden = set(projects.hidden_checkout_ids)
    gained: set[int] = set()
    last_read = 0
    is_late = False
    with transaction(cache):
        for block_id, session, place, body in rows:
            if is_late := bool(deadline and time.monotonic() > deadline):
                break
            last_read = block_id
            checkout, _ = projects.checkouts[place]
            if not checkout.cwd or place in hidden:
                continue
            messages = unpack_block(body)
            if projects.exclusions:
                messages = list(filterfalse(projects.is_message_excluded, messages))
            # The kinds that are of one sort end in the same word.
            new_rows = [
                (session, kind.split()[-1], value, kind)
                for kind, value in find_signs(messages, checkout.cwd)
            ]
            query = "INSERT OR IGNORE INTO signs VALUES (?, ?, ?, ?)"
            if new_rows and cache.executemany(query, new_rows).rowcount:
                gained.add(place)
        if last_read:
            set_meta(cache, "last block", str(last_read))
    return None if is_late else gained


def load_signs(db: sqlite3.Connection, environment: Environment, settings: Settings) -> list[Sign]:
    """Return all the signs, or none if the cache is missing, damaged or out of date."""
    path = _cache_file(environment)
    with suppress(sqlite3.Error), closing(connect_read_only(path, timeout=30)) as cache:
        if get_meta(cache, "basis") == _describe_basis(db, settings):
            return cache.execute("SELECT session, kind, value FROM signs").fetchall()
    return []


def erase_sign_cache(environment: Environment) -> None:
    """Delete the cache, with those of earlier versions."""
    for file in environment.cache_dir.glob(f"{_FILE_PREFIX}*"):
        file.unlink(missing_ok=True)


def _cache_file(environment: Environment) -> Path:
    """Return the path of this version's cache."""
    return environment.cache_dir / f"{_FILE_PREFIX}{SIGNS_VERSION}.db"


def _describe_basis(db: sqlite3.Connection, settings: Settings) -> str:
    """Return a value that changes with what is forgotten or excluded, and does not name it."""
    rules = (settings.exclude_projects, settings.exclude_paths, load_tombstones(db))
    return f"{get_meta(db, 'generation')} {zlib.crc32(ascii(rules).encode())}"


def _has_basis(path: Path, basis: str) -> bool:
    """Return whether the cache exists, can be read, and was made on this basis."""
    with suppress(sqlite3.Error), closing(connect_read_only(path, timeout=30)) as cache:
        return get_meta(cache, "basis") == basis
    return False
