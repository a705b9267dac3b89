"""`state/digest.db`: how far each session has been saved. It holds no text of theirs.

If it is lost, the entries are drawn again over those that are there.
"""

import json
import sqlite3
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from backstory.core.files import PRIVATE_FILE_MODE, make_private_folder
from backstory.store.history_db import connect_read_only, is_corruption_error

DigestKey = tuple[str, str]
"""A day and a session."""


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
    folder: str = ""
    session_stamp: str = ""
    """Changes when the session does."""
    settings_stamp: str = ""
    """Changes with the settings that its entries depend on."""
    saved_until: int = 0
    """The time of the last thing in it that is saved."""
    saved_at: int = 0
    days: tuple[str, ...] = ()
    """Those that it has had an entry for. One that a person has deleted stays away."""


class DigestPositions:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        db.execute("PRAGMA secure_delete = ON")
        db.executescript(_TABLES)
        self._sums: dict[str, set[int]] = {}

    def commit(self) -> None:
        self._db.commit()

    def load_all(self) -> dict[str, DigestPosition]:
        rows = self._db.execute("SELECT * FROM positions")
        path = cache(json.loads)
        return {
            ref: DigestPosition(path(folder), seen, style, until, saved, tuple(days.split()))
            for ref, folder, seen, style, until, saved, days in rows
        }

    def set_position(self, session: str, position: DigestPosition) -> None:
        row = (session, json.dumps(position.folder), *position[1:-1], " ".join(position.days))
        self._db.execute("REPLACE INTO positions VALUES (?, ?, ?, ?, ?, ?, ?)", row)

    def forget(self, session: str) -> None:
        for table in ("positions", "lines", "summaries"):
            self._db.execute(f"DELETE FROM {table} WHERE session = ?", (session,))
        self._db.execute("DELETE FROM meta WHERE key = ?", (ascii(f"told {session}"),))

    def __getitem__(self, key: str) -> str:
        row = self._db.execute("SELECT value FROM meta WHERE key = ?", (ascii(key),)).fetchone()
        return str(row[0]) if row else ""

    def __setitem__(self, key: str, value: str) -> None:
        self._db.execute("REPLACE INTO meta VALUES (?, ?)", (ascii(key), value))

    # What entries from another tool already tell of.

    def time_after_import(self, session: str) -> int:
        return int(self[f"told {session}"] or -1) + 1

    def record_imported_until(self, session: str, until: int) -> None:
        self[f"told {session}"] = str(max(until, self.time_after_import(session) - 1))

    def merge_imported_until(self, other: "DigestPositions") -> None:
        self._db.executemany(
            "INSERT INTO meta VALUES (?, ?) ON CONFLICT (key) DO UPDATE SET value = excluded.value"
            " WHERE CAST(excluded.value AS INTEGER) > CAST(value AS INTEGER)",
            other._db.execute("SELECT key, value FROM meta WHERE key GLOB '?told *'"),
        )

    # Which lines are ours.

    def has_written(self, session: str, line: str) -> bool:
        """With no record of a session, all that looks like ours is."""
        if session not in self._sums:
            rows = self._db.execute("SELECT sum FROM lines WHERE session = ?", (session,))
            self._sums[session] = {sum for (sum,) in rows}
        return not self._sums[session] or _sum(line) in self._sums[session]

    def record_written(self, session: str, lines: Iterable[str]) -> None:
        sums = [_sum(line) for line in lines]
        if known := self._sums.get(session):
            known.update(sums)
        self._db.executemany(
            "INSERT OR IGNORE INTO lines VALUES (?, ?)", ((session, one) for one in sums)
        )

    def merge_written_lines(self, session: str, other: "DigestPositions") -> None:
        """What another machine wrote and summarised. Nothing comes to wait for the model."""
        self._sums.pop(session, None)
        rows = other._db.execute("SELECT session, sum FROM lines WHERE session = ?", (session,))
        self._db.executemany("INSERT OR IGNORE INTO lines VALUES (?, ?)", rows)
        query = "SELECT session, day, through FROM summaries WHERE session = ? AND through"
        rows = other._db.execute(query, (session,))
        self._db.executemany("INSERT OR IGNORE INTO summaries VALUES (?, ?, ?, 0, 0)", rows)

    # What the model is to summarise.

    def request_summary(self, key: DigestKey, now: int) -> None:
        self._db.execute(
            "INSERT INTO summaries (day, session, wanted) VALUES (?, ?, ?3)"
            " ON CONFLICT (session, day) DO UPDATE SET wanted = ?3",
            (*key, now),
        )

    def list_pending_summaries(self, since: int) -> list[DigestKey]:
        """One that has failed comes last, so that it holds up no other."""
        query = "SELECT day, session FROM summaries WHERE wanted > ? ORDER BY failed, wanted DESC"
        return self._db.execute(query, (since,)).fetchall()

    def summarized_until(self, key: DigestKey) -> int:
        query = "SELECT through FROM summaries WHERE day = ? AND session = ?"
        return int((self._db.execute(query, key).fetchone() or (0,))[0])

    def record_summary(self, key: DigestKey, through: int, *, is_complete: bool) -> None:
        query = (
            "UPDATE summaries SET through = ?, wanted = wanted * ? WHERE day = ? AND session = ?"
        )
        self._db.execute(query, (through, not is_complete, *key))

    def record_summary_failure(self, key: DigestKey, now: int) -> None:
        query = "UPDATE summaries SET failed = ? WHERE day = ? AND session = ?"
        self._db.execute(query, (now, *key))


def _sum(line: str) -> int:
    return zlib.crc32(line.rstrip().encode(errors="replace"))


@contextmanager
def open_digest_positions(state: Path, *, as_copy: bool = False) -> Iterator[DigestPositions]:
    """What is not committed at the end is dropped. Changes to a copy go nowhere."""
    path = state / "digest.db"
    if as_copy:
        with closing(sqlite3.connect(":memory:")) as copy:
            if path.exists():
                with suppress(sqlite3.Error), closing(connect_read_only(path, timeout=10)) as db:
                    db.backup(copy)
            yield DigestPositions(copy)
        return
    make_private_folder(state)
    if path.exists() and not _is_sound(path):
        path.unlink()
    if not path.exists():
        path.touch(PRIVATE_FILE_MODE)
    with closing(sqlite3.connect(path, timeout=30)) as db:
        try:
            yield DigestPositions(db)
        except sqlite3.DatabaseError as error:
            if is_corruption_error(error):
                path.unlink()
            raise


def _is_sound(path: Path) -> bool:
    try:
        with closing(sqlite3.connect(path, timeout=30)) as db:
            db.execute("SELECT count(*) FROM sqlite_master")
    except sqlite3.DatabaseError as error:
        return not is_corruption_error(error)
    return True
