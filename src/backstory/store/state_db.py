"""`state/state.db`: the small tables, such as claims and trust. Each is one JSON object.

Whoever changes a table holds the memory lock. Readers take no lock and never wait for long, so
hooks go on working while the file is locked or read-only.
"""

import errno
import json
import os
import re
import sqlite3
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from backstory.core.errors import StoreError
from backstory.core.files import PRIVATE_FILE_MODE, make_private_folder, path_exists
from backstory.store.history_db import REPAIR_HINT, is_corruption_error, transaction
from backstory.store.migrations.state_files import FILE_NAMES, read_state_file

R = TypeVar("R")

STATE_FILE = "state.db"
_READ_TIMEOUT_SECONDS = 0.1
_WRITE_TIMEOUT_SECONDS = 30
_PROJECT_ID = r"\b[0-9a-f]{16}\b"


class StateTable:
    """One table of `state.db`. It is empty until something is written to it."""

    def __init__(self, state_dir: Path, name: str) -> None:
        self._state_dir = state_dir
        self._name = name

    def read(self) -> dict[str, Any]:
        """Return the table. If the file is damaged it reads as empty, and `doctor` reports that."""
        path = self._state_dir / STATE_FILE
        row = _read_row(path, self._name) if path_exists(path) else None
        if row is None:
            return read_state_file(self._state_dir, self._name)
        with suppress(ValueError, TypeError):
            return dict(json.loads(row))
        return {}

    def read_records(self, record_type: Callable[..., R]) -> dict[str, R]:
        """Return a table of named tuples by key, skipping values whose fields do not fit."""
        return parse_records(self.read(), record_type)

    def write(self, table: Mapping[str, Any]) -> None:
        """Replace the table."""
        with _open_for_writing(self._state_dir) as db:
            db.execute("REPLACE INTO tables VALUES (?, ?)", (self._name, json.dumps(table)))

    def write_records(self, table: Mapping[str, Any]) -> None:
        """Replace the table with these named tuples, by key."""
        self.write({key: record._asdict() for key, record in table.items()})

    def update(self, values: Mapping[str, Any]) -> None:
        """Set these keys, and keep the table's others."""
        self.write(self.read() | dict(values))


def parse_records(table: Mapping[str, Any], record_type: Callable[..., R]) -> dict[str, R]:
    """Turn a table's JSON objects into named tuples, skipping those whose fields do not fit."""
    records = {}
    for key, fields in table.items():
        with suppress(TypeError):
            records[key] = record_type(**fields)
    return records


def replace_project_ids(state_dir: Path, new_ids: Mapping[str, str]) -> None:
    """Have claims, trust and all else follow projects whose ids changed, given new ids by old."""
    if not new_ids:
        return
    with _open_for_writing(state_dir) as db:
        for name, text in db.execute("SELECT name, json FROM tables").fetchall():
            replaced = re.sub(_PROJECT_ID, lambda match: new_ids.get(match[0], match[0]), text)
            db.execute("UPDATE tables SET json = ? WHERE name = ?", (replaced, name))


def _read_row(path: Path, name: str) -> str | None:
    """Return a table's JSON, or None if the database has no such table."""
    error = None
    # The second way takes no lock and creates no file. It serves when the first cannot.
    for option in ("mode=rw", "immutable=1"):
        uri = f"{path.as_uri()}?{option}"
        try:
            with closing(sqlite3.connect(uri, uri=True, timeout=_READ_TIMEOUT_SECONDS)) as db:
                if not db.execute("PRAGMA user_version").fetchone()[0]:
                    return None
                row = db.execute("SELECT json FROM tables WHERE name = ?", (name,)).fetchone()
                return str(row[0]) if row else None
        except sqlite3.Error as caught:
            if is_corruption_error(caught):
                return None
            error = caught
    path.open("rb").close()  # The system names the cause better than SQLite does.
    raise StoreError(f"Cannot read {path}: {error}.")


@contextmanager
def _open_for_writing(state_dir: Path) -> Iterator[sqlite3.Connection]:
    """Yield the database in a transaction. The first one takes in the older files' tables."""
    path = make_private_folder(state_dir) / STATE_FILE
    if not path_exists(path):
        path.touch(PRIVATE_FILE_MODE)  # SQLite gives its journal the same mode.
    try:
        db = sqlite3.connect(path, isolation_level=None, timeout=_WRITE_TIMEOUT_SECONDS)
        with closing(db):
            db.execute("PRAGMA secure_delete = ON")
            with transaction(db):
                if not db.execute("PRAGMA user_version").fetchone()[0]:
                    _create_tables(db, state_dir)
                yield db
    except sqlite3.Error as error:
        if is_corruption_error(error):
            raise StoreError(f"{path} is damaged ({error}). {REPAIR_HINT}") from error
        raise _as_os_error(error, path) from error
    for name in FILE_NAMES.values():
        (state_dir / name).unlink(missing_ok=True)


def _create_tables(db: sqlite3.Connection, state_dir: Path) -> None:
    """Set up a new database, with the tables that are still in files of their own."""
    db.execute("CREATE TABLE tables (name TEXT PRIMARY KEY, json TEXT NOT NULL)")
    db.execute("PRAGMA user_version = 1")
    for name in FILE_NAMES:
        if table := read_state_file(state_dir, name):
            db.execute("INSERT INTO tables VALUES (?, ?)", (name, json.dumps(table)))


def _as_os_error(error: sqlite3.Error, path: Path) -> OSError:
    """Return a failed write as the `OSError` that writing a plain file would have raised."""
    codes = {
        sqlite3.SQLITE_FULL: errno.ENOSPC,
        sqlite3.SQLITE_READONLY: errno.EROFS,
        sqlite3.SQLITE_CANTOPEN: errno.EACCES,
        sqlite3.SQLITE_BUSY: errno.EBUSY,
    }
    code = codes.get(error.sqlite_errorcode & 0xFF, errno.EIO)
    return OSError(code, os.strerror(code), str(path))
