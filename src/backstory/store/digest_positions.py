"""`state/digest.db`: how far each session has been saved to the digest, and summarized.

It holds no text from the sessions. If it is lost, the digest's entries are generated again in
place. Times are in milliseconds since the epoch.
"""

import json
import sqlite3
import zlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from backstory.core.files import PRIVATE_FILE_MODE, make_private_folder
from backstory.store.databases import copy_readable_rows, find_database_damage, salvage_database
from backstory.store.history_db import connect_read_only, write_snapshot

DigestKey = tuple[str, str]
"""Identifies an entry of the digest by its day and its session."""

_TABLES = """
CREATE TABLE IF NOT EXISTS positions (
    session TEXT PRIMARY KEY, folder TEXT, seen TEXT, style TEXT, until INTEGER, saved INTEGER,
    days TEXT) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS lines (session TEXT, sum INTEGER, PRIMARY KEY (session, sum))
    WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS summaries (
    session TEXT, day TEXT, through INTEGER DEFAULT 0, wanted INTEGER, failed INTEGER DEFAULT 0,
    PRIMARY KEY (session, day)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS meta (key TEXT PRIMARY KEY, value TEXT) WITHOUT ROWID;
"""


class DigestPosition(NamedTuple):
    """How far one session has been saved to the digest."""

    folder: str = ""
    session_stamp: str = ""
    """Changes when the session does."""
    settings_stamp: str = ""
    """Changes with the settings that its entries depend on."""
    saved_until: int = 0
    """The time of the session's last activity that is saved."""
    saved_at: int = 0
    days: tuple[str, ...] = ()
    """The days that have had an entry, so that one which a person deleted is not written again."""


class DigestPositions:
    """An open `digest.db`. Indexing it, as in `positions[key]`, gets or sets a stored string."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        db.execute("PRAGMA secure_delete = ON")
        db.executescript(_TABLES)
        self._checksums_by_session: dict[str, set[int]] = {}

    def commit(self) -> None:
        """Commit the pending changes to `digest.db`."""
        self._db.commit()

    def copy_to(self, target: Path, sessions: Collection[str] | None) -> None:
        """Write a new `digest.db` with these sessions, or for None all. Call this on a copy."""
        if sessions is not None:
            listed = json.dumps(list(sessions))
            for table in ("positions", "lines", "summaries"):
                query = f"DELETE FROM {table} WHERE session NOT IN (SELECT value FROM json_each(?))"
                self._db.execute(query, (listed,))
            self._db.execute("DELETE FROM meta")
        self._db.commit()
        write_snapshot(self._db, target)

    def load_all(self) -> dict[str, DigestPosition]:
        """Return every session's position, by the session's ref."""
        parse_folder = cache(json.loads)  # Many sessions share a folder.
        rows = self._db.execute("SELECT * FROM positions")
        return {
            session: DigestPosition(
                parse_folder(folder),
                session_stamp,
                settings_stamp,
                saved_until=until,
                saved_at=saved_at,
                days=tuple(days.split()),
            )
            for session, folder, session_stamp, settings_stamp, until, saved_at, days in rows
        }

    def set_position(self, session: str, position: DigestPosition) -> None:
        """Store how far a session has been saved to the digest, without committing."""
        row = (session, json.dumps(position.folder), *position[1:-1], " ".join(position.days))
        self._db.execute("REPLACE INTO positions VALUES (?, ?, ?, ?, ?, ?, ?)", row)

    def forget(self, session: str) -> None:
        """Delete everything that is stored here about a session."""
        for table in ("positions", "lines", "summaries"):
            self._db.execute(f"DELETE FROM {table} WHERE session = ?", (session,))
        self._db.execute("DELETE FROM meta WHERE key = ?", (ascii(f"told {session}"),))

    def __getitem__(self, key: str) -> str:
        """Return the string stored under a key, or "" if there is none."""
        row = self._db.execute("SELECT value FROM meta WHERE key = ?", (ascii(key),)).fetchone()
        return str(row[0]) if row else ""

    def __setitem__(self, key: str, value: str) -> None:
        """Store a string under a key, without committing."""
        self._db.execute("REPLACE INTO meta VALUES (?, ?)", (ascii(key), value))

    def time_after_import(self, session: str) -> int:
        """Return the time just after what imported entries cover of a session, or 0 if none."""
        imported_until = self[f"told {session}"]
        return int(imported_until) + 1 if imported_until else 0

    def record_imported_until(self, session: str, until: int) -> None:
        """Record that another tool's entries cover a session up to `until`, if that is later."""
        self[f"told {session}"] = str(max(until, self.time_after_import(session) - 1))

    def merge_imported_until(self, other: "DigestPositions") -> None:
        """Copy how far imported entries cover each session from `other`, where that is later."""
        self._db.executemany(
            "INSERT INTO meta VALUES (?, ?) ON CONFLICT (key) DO UPDATE SET value = excluded.value"
            " WHERE CAST(excluded.value AS INTEGER) > CAST(value AS INTEGER)",
            other._db.execute("SELECT key, value FROM meta WHERE key GLOB '?told *'"),
        )

    def has_written(self, session: str, line: str) -> bool:
        """Return whether Backstory wrote this line of a session's entries, rather than a person.

        If no lines are recorded for the session, the answer is always True.
        """
        if session not in self._checksums_by_session:
            rows = self._db.execute("SELECT sum FROM lines WHERE session = ?", (session,))
            self._checksums_by_session[session] = {checksum for (checksum,) in rows}
        checksums = self._checksums_by_session[session]
        return not checksums or _checksum_line(line) in checksums

    def record_written(self, session: str, lines: Iterable[str]) -> None:
        """Store checksums of lines that Backstory wrote for a session, for `has_written`."""
        checksums = [_checksum_line(line) for line in lines]
        if cached := self._checksums_by_session.get(session):
            cached.update(checksums)
        rows = ((session, checksum) for checksum in checksums)
        self._db.executemany("INSERT OR IGNORE INTO lines VALUES (?, ?)", rows)

    def merge_written_lines(self, session: str, other: "DigestPositions") -> None:
        """Copy which of a session's lines another machine wrote, and how far it summarized them.

        Summaries that are pending there are not requested here.
        """
        self._checksums_by_session.pop(session, None)
        rows = other._db.execute("SELECT session, sum FROM lines WHERE session = ?", (session,))
        self._db.executemany("INSERT OR IGNORE INTO lines VALUES (?, ?)", rows)
        query = "SELECT session, day, through FROM summaries WHERE session = ? AND through"
        rows = other._db.execute(query, (session,))
        self._db.executemany("INSERT OR IGNORE INTO summaries VALUES (?, ?, ?, 0, 0)", rows)

    def request_summary(self, key: DigestKey, now: int) -> None:
        """Mark an entry as waiting for the model to summarize it."""
        self._db.execute(
            "INSERT INTO summaries (day, session, wanted) VALUES (?, ?, ?3)"
            " ON CONFLICT (session, day) DO UPDATE SET wanted = ?3",
            (*key, now),
        )

    def list_pending_summaries(self, since: int) -> list[DigestKey]:
        """List the entries whose summary was requested after `since`, the latest request first.

        Entries whose summary has failed come last, so that they hold up no others.
        """
        query = "SELECT day, session FROM summaries WHERE wanted > ? ORDER BY failed, wanted DESC"
        return self._db.execute(query, (since,)).fetchall()

    def summarized_until(self, key: DigestKey) -> int:
        """Return the time up to which an entry has been summarized, or 0."""
        query = "SELECT through FROM summaries WHERE day = ? AND session = ?"
        row = self._db.execute(query, key).fetchone()
        return int(row[0]) if row else 0

    def record_summary(self, key: DigestKey, through: int, *, is_complete: bool) -> None:
        """Record how far an entry is summarized. If it is complete, it is no longer pending."""
        query = (
            "UPDATE summaries SET through = ?, wanted = wanted * ? WHERE day = ? AND session = ?"
        )
        self._db.execute(query, (through, not is_complete, *key))

    def record_summary_failure(self, key: DigestKey, now: int) -> None:
        """Record that summarizing an entry failed, which moves it to the back of the queue."""
        query = "UPDATE summaries SET failed = ? WHERE day = ? AND session = ?"
        self._db.execute(query, (now, *key))


@contextmanager
def open_digest_positions(state_dir: Path, *, as_copy: bool = False) -> Iterator[DigestPositions]:
    """Open `digest.db`, first creating or mending it if need be. Uncommitted changes are dropped.

    With `as_copy`, work on a copy in memory and leave the file alone.
    """
    path = state_dir / "digest.db"
    is_damaged = path.exists() and find_database_damage(path, quick=True)
    if as_copy:
        with closing(sqlite3.connect(":memory:")) as copy:
            with suppress(sqlite3.Error):
                if is_damaged:
                    copy_readable_rows(path, copy)
                elif path.exists():
                    with closing(connect_read_only(path, timeout=10)) as db:
                        db.backup(copy)
            yield DigestPositions(copy)
        return
    make_private_folder(state_dir)
    if is_damaged:
        salvage_database(path)
    if not path.exists():
        path.touch(PRIVATE_FILE_MODE)
    with closing(sqlite3.connect(path, timeout=30)) as db:
        yield DigestPositions(db)


def _checksum_line(line: str) -> int:
    """Return the CRC-32 of a line, ignoring trailing whitespace."""
    return zlib.crc32(line.rstrip().encode(errors="replace"))
