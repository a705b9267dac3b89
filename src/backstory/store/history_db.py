"""`history.db`, the archive of sessions: its tables, its format version, and how it is opened.

It also has the few queries that are needed without the `history` package, and the functions with
which any database is opened read-only and its damage is recognised.
"""

import os
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from backstory.core.errors import ArchiveDamaged, StoreError
from backstory.core.files import PRIVATE_FILE_MODE, make_private_folder, path_exists

# In seconds. Readers of a write-ahead log only wait while a crashed writer's log is recovered.
HOOK_DB_TIMEOUT = 0.3
# Format 2 gives messages an origin and an occasion. The tables of format 1 are read as they are.
HISTORY_FORMAT = 2
REPAIR_HINT = "`backstory doctor --repair` saves what can be saved."
# The values of `sessions.title_rank`. A title gives way only to one of at least its own rank.
TITLE_FROM_PROMPT, TITLE_FROM_AGENT, TITLE_FROM_PERSON, TITLE_WITHHELD = range(4)
# The values of `blocks.opens_turn`: the prompt was typed; is a plan or a client's; is a program's.
TYPED_TURN, HANDED_TURN, PROGRAM_TURN = 1, 2, 3

_TABLES = """
CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE places (
    id INTEGER PRIMARY KEY, cwd TEXT, remote TEXT, root TEXT, git_dir TEXT, root_commit TEXT,
    linked INTEGER, project TEXT NOT NULL);
CREATE TABLE sessions (
    id INTEGER PRIMARY KEY AUTOINCREMENT, agent TEXT NOT NULL, native_id TEXT NOT NULL,
    place INTEGER NOT NULL, forked_from TEXT NOT NULL DEFAULT '', branch TEXT NOT NULL DEFAULT '',
    title TEXT NOT NULL DEFAULT '', title_rank INTEGER NOT NULL DEFAULT 0,
    started INTEGER, ended INTEGER, prompts INTEGER NOT NULL DEFAULT 0,
    length INTEGER NOT NULL DEFAULT 0, UNIQUE (native_id, agent));
CREATE INDEX session_lengths ON sessions (length) WHERE started IS NOT NULL;
CREATE INDEX forks ON sessions (forked_from);
CREATE TABLE threads (
    id INTEGER PRIMARY KEY AUTOINCREMENT, session INTEGER NOT NULL, subagent TEXT NOT NULL,
    is_session INTEGER NOT NULL, UNIQUE (session, subagent));
CREATE INDEX subagents ON threads (subagent) WHERE is_session;
CREATE TABLE blocks (
    id INTEGER PRIMARY KEY AUTOINCREMENT, thread INTEGER NOT NULL, source INTEGER,
    turn INTEGER NOT NULL, opens_turn INTEGER NOT NULL, provisional INTEGER NOT NULL,
    started INTEGER NOT NULL, ended INTEGER NOT NULL, length INTEGER NOT NULL, body BLOB NOT NULL);
CREATE INDEX blocks_of_thread ON blocks (thread);
CREATE INDEX provisional_blocks ON blocks (source) WHERE provisional;
CREATE TABLE seen (key INTEGER PRIMARY KEY, session INTEGER, tombstone INTEGER);
CREATE TABLE retired (block INTEGER NOT NULL, from_entry INTEGER NOT NULL);
CREATE TABLE roots (agent TEXT NOT NULL, path BLOB NOT NULL, PRIMARY KEY (agent, path));
CREATE TABLE sources (
    id INTEGER PRIMARY KEY, path BLOB NOT NULL UNIQUE, agent TEXT NOT NULL,
    stamp TEXT NOT NULL DEFAULT '', version TEXT NOT NULL DEFAULT '',
    offset INTEGER NOT NULL DEFAULT 0, fingerprint BLOB, state BLOB,
    withheld INTEGER NOT NULL DEFAULT 0, bad_lines INTEGER NOT NULL DEFAULT 0,
    lines INTEGER NOT NULL DEFAULT 0, first_bad_line INTEGER NOT NULL DEFAULT 0,
    problem TEXT NOT NULL DEFAULT '');
CREATE TABLE tombstones (
    id INTEGER PRIMARY KEY AUTOINCREMENT, agent TEXT, session TEXT, place INTEGER, before INTEGER,
    created INTEGER NOT NULL)
"""


class Tombstone(NamedTuple):
    """A record of history that the user has forgotten, and that must not be read in again.

    It covers whatever meets all of its conditions. None sets no condition.
    """

    id: int = 0
    agent: str | None = None
    session: str | None = None
    checkout_id: int | None = None
    """Any one checkout of the project. Unlike a name, it still finds the project after a rename."""
    before: int | None = None
    created: int = 0

    @property
    def cutoff_time(self) -> int:
        """The time before which messages are forgotten: later than any, if `before` is None."""
        return 2**63 if self.before is None else self.before

    def covers(
        self, agent: str, session: str, project: str, checkouts: Mapping[int, tuple[object, str]]
    ) -> bool:
        """Return whether this tombstone applies to a session, in whole or up to `before`.

        `checkouts` gives each checkout and its project's name, by id.
        """
        if self.session is not None and (self.agent, self.session) != (agent, session):
            return False
        if self.checkout_id is None:
            return True
        _, forgotten_project = checkouts[self.checkout_id]
        return forgotten_project == project


def is_corruption_error(error: sqlite3.Error) -> bool:
    """Return whether an error means a damaged file, not a lock, a full disk or wrong SQL."""
    return type(error) is sqlite3.DatabaseError  # Those others raise subclasses.


def connect_read_only(path: Path, *, timeout: float) -> sqlite3.Connection:
    """Open an existing SQLite file for queries only, even in a folder that cannot be written."""
    try:
        return _connect_query_only(path, "mode=rw", timeout)
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode & 0xFF not in (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY):
            raise
    # WAL needs to create side files, which a sandbox or a read-only folder forbids.
    return _connect_query_only(path, "immutable=1", timeout)


def open_history_for_writing(path: Path) -> sqlite3.Connection:
    """Open the archive, creating it if need be. The caller holds the writer's lock."""
    if not path_exists(path):
        _create_file(path.resolve())
    _require_not_empty(path)
    db = sqlite3.connect(path, isolation_level=None, timeout=30)
    with _report_damage(path), _close_on_error(db):
        version = _read_supported_format(db, path)
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("PRAGMA secure_delete = ON")
        db.execute("PRAGMA cache_size = -12000")  # In kB. Keys go into `seen` in random order.
        if version == 0:
            with transaction(db):
                _create_tables(db)
        elif version < HISTORY_FORMAT:
            db.execute(f"PRAGMA user_version = {HISTORY_FORMAT}")
    return db


def open_history_for_reading(path: Path, *, timeout: float) -> sqlite3.Connection:
    """Open the archive without changing it. One that does not exist yet reads as empty."""
    if path_exists(path):
        _require_not_empty(path)
        with _report_damage(path):
            db = connect_read_only(path, timeout=timeout)
            with _close_on_error(db):
                version = _read_supported_format(db, path)
        if version:
            return db
        db.close()
    return open_empty_history()


def open_empty_history() -> sqlite3.Connection:
    """Return an archive in memory that has all the tables and no sessions."""
    db = sqlite3.connect(":memory:", isolation_level=None)
    _create_tables(db)
    return db


@contextmanager
def scratch_copy(path: Path, copy: Path, *, timeout: float) -> Iterator[sqlite3.Connection]:
    """Copy the archive to `copy` and open that, for changes that need not survive a crash."""
    with closing(sqlite3.connect(copy, isolation_level=None)) as db:
        with closing(open_history_for_reading(path, timeout=timeout)) as original:
            original.backup(db)
        db.execute("PRAGMA synchronous = OFF")
        yield db


def write_snapshot(db: sqlite3.Connection, target: Path) -> None:
    """Write a private copy of a database to `target`, without the pages that were freed."""
    make_private_folder(target.parent)
    target.touch(PRIVATE_FILE_MODE)
    db.execute("VACUUM INTO CAST(? AS TEXT)", (os.fsencode(target),))


def check_snapshot(db: sqlite3.Connection) -> None:
    """Raise `sqlite3.DatabaseError` if a copy of an archive lacks a table or is damaged."""
    db.execute("SELECT 1 FROM sessions, threads, blocks, places, tombstones, seen LIMIT 0")
    (verdict,) = db.execute("PRAGMA quick_check(1)").fetchone()
    if verdict != "ok":
        raise sqlite3.DatabaseError(verdict)


def format_version(db: sqlite3.Connection) -> int:
    """Return the archive's format, which is 0 until it has tables."""
    version: int = db.execute("PRAGMA user_version").fetchone()[0]
    return version


def start_generation(db: sqlite3.Connection) -> None:
    """Give the archive a new generation id, which makes everything derived from it out of date."""
    set_meta(db, "generation", os.urandom(6).hex())


def get_meta(db: sqlite3.Connection, key: str) -> str:
    """Return a value from the archive's `meta` table, or "" if the key is not set."""
    row = db.execute("SELECT value FROM meta WHERE key = ?", (key,)).fetchone()
    return row[0] if row else ""


def set_meta(db: sqlite3.Connection, key: str, value: str) -> None:
    """Store a value under a key in the archive's `meta` table, replacing any earlier one."""
    db.execute("INSERT OR REPLACE INTO meta VALUES (?, ?)", (key, value))


def recent_blocks(
    db: sqlite3.Connection, *, among_last: int, since: int, except_session: str
) -> list[tuple[int, str]]:
    """List the id and the session's ref of each of the last blocks that ended after `since`.

    `except_session` is an agent's own id. This is not a method of `History`, so that a hook which
    finds no block need not import that class.
    """
    return db.execute(
        "SELECT latest.id, agent || ':' || native_id FROM"
        " (SELECT id, thread, ended FROM blocks ORDER BY id DESC LIMIT ?) AS latest"
        " JOIN threads ON threads.id = thread JOIN sessions ON sessions.id = session"
        " WHERE latest.ended > ? AND native_id != ?",
        (among_last, since, except_session),
    ).fetchall()


@contextmanager
def transaction(db: sqlite3.Connection) -> Iterator[None]:
    """Run the block in a write transaction, which is committed, or rolled back on an error."""
    db.execute("BEGIN IMMEDIATE")
    try:
        yield
        db.commit()
    except BaseException:
        db.rollback()
        raise


def load_tombstones(db: sqlite3.Connection) -> list[Tombstone]:
    """Return the records of everything that has been forgotten, the oldest first."""
    return [Tombstone(*row) for row in db.execute("SELECT * FROM tombstones ORDER BY id")]


def insert_tombstone(db: sqlite3.Connection, tombstone: Tombstone) -> int:
    """Store a tombstone under a new id, and return that id."""
    query = "INSERT INTO tombstones VALUES (NULL, ?, ?, ?, ?, ?)"
    return db.execute(query, tombstone[1:]).lastrowid or 0


def has_tombstones(db: sqlite3.Connection) -> bool:
    """Return whether the archive records that any history has been forgotten."""
    return db.execute("SELECT 1 FROM tombstones").fetchone() is not None


def read_checkout_rows(db: sqlite3.Connection) -> sqlite3.Cursor:
    """Return the rows of `places`: an id, the fields of a checkout, and its project's name."""
    return db.execute("SELECT * FROM places ORDER BY id")


def _connect_query_only(path: Path, uri_option: str, timeout: float) -> sqlite3.Connection:
    """Open a SQLite file with writes turned off, and check at once that it can be read."""
    uri = f"{path.as_uri()}?{uri_option}"
    db = sqlite3.connect(uri, uri=True, isolation_level=None, timeout=timeout)
    with _close_on_error(db):
        db.execute("PRAGMA query_only = ON")
        db.execute("PRAGMA schema_version")
    return db


def _create_file(path: Path) -> None:
    """Create the archive's file, with no tables yet.

    It gets its name only once it has a header, so an archive of zero bytes has lost its content.
    """
    temp_path = make_private_folder(path.parent) / f".{path.name}.new"
    # SQLite would take the log of an archive that was deleted for this one's.
    for leftover in (temp_path, Path(f"{path}-wal"), Path(f"{path}-shm")):
        leftover.unlink(missing_ok=True)
    temp_path.touch(PRIVATE_FILE_MODE)  # SQLite gives its side files the same mode.
    with closing(sqlite3.connect(temp_path, isolation_level=None)) as db:
        db.execute("PRAGMA journal_mode = WAL")
    temp_path.replace(path)


def _create_tables(db: sqlite3.Connection) -> None:
    """Create the archive's tables, and set its format version and first generation."""
    for statement in _TABLES.split(";"):
        db.execute(statement)
    db.execute(f"PRAGMA user_version = {HISTORY_FORMAT}")
    start_generation(db)


def _require_not_empty(path: Path) -> None:
    """Raise `ArchiveDamaged` for a file of zero bytes, which SQLite would take for a new one."""
    with _report_damage(path):
        if not path.stat().st_size:
            raise sqlite3.DatabaseError("it is empty, and all that it held is lost")


def _read_supported_format(db: sqlite3.Connection, path: Path) -> int:
    """Return the archive's format version, raising `StoreError` if it is from a newer release."""
    version = format_version(db)
    if version > HISTORY_FORMAT:
        raise StoreError(
            f"{path} has format {version}, and this release reads up to {HISTORY_FORMAT}. "
            "Upgrade backstory."
        )
    return version


@contextmanager
def _close_on_error(db: sqlite3.Connection) -> Iterator[None]:
    """Close the connection if the block raises, and otherwise leave it open."""
    try:
        yield
    except BaseException:
        db.close()
        raise


@contextmanager
def _report_damage(path: Path) -> Iterator[None]:
    """Turn a corruption error in the block into `ArchiveDamaged`, which says how to repair it."""
    try:
        yield
    except sqlite3.DatabaseError as error:
        if not is_corruption_error(error):
            raise
        raise ArchiveDamaged(f"{path} is damaged ({error}). {REPAIR_HINT}") from error
