"""Opening a SQLite file without changing it, and telling that one is damaged."""

import sqlite3
from pathlib import Path

# Readers of a write-ahead log only wait while a crashed writer's log is being recovered.
HOOK_DB_TIMEOUT = 0.3


def is_corruption_error(error: sqlite3.Error) -> bool:
    """A lock, a full disk or a wrong statement raises a subclass."""
    return type(error) is sqlite3.DatabaseError


def connect_read_only(path: Path, *, timeout: float) -> sqlite3.Connection:
    try:
        return _connect(path, "mode=rw", timeout)
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode & 0xFF not in (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY):
            raise
    # WAL needs to create side files, which a sandbox or a read-only folder forbids.
    return _connect(path, "immutable=1", timeout)


def _connect(path: Path, option: str, wait: float) -> sqlite3.Connection:
    db = sqlite3.connect(f"{path.as_uri()}?{option}", uri=True, isolation_level=None, timeout=wait)
    try:
        db.execute("PRAGMA query_only = ON")
        db.execute("PRAGMA schema_version")
    except BaseException:
        db.close()
        raise
    return db
