"""Check and mend the small SQLite files in `state/` and the cache. A new one is a row of `_FILES`.

`history.db` has its own repair, in `history.repair`.
"""

import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from backstory.core.errors import Damage
from backstory.core.files import PRIVATE_FILE_MODE, make_private_folder
from backstory.core.paths import Environment
from backstory.store.history_db import connect_read_only, is_corruption_error

_TIMEOUT_SECONDS = 10
_SIDE_SUFFIXES = ("-wal", "-shm", "-journal")


class _Files(NamedTuple):
    """The SQLite files that hold one kind of data."""

    pattern: str
    contents: str
    is_cache: bool
    """A damaged file in the cache is deleted. One in `state/` keeps the rows that can be read."""


_FILES = (
    _Files("digest.db", "how far the digest has come", is_cache=False),
    _Files("state.db", "claims, trust, observations and the review queue", is_cache=False),
    _Files("knowledge-*.db", "the index of tasks, facts and the digest", is_cache=True),
    _Files("lessons-*.db", "the lessons", is_cache=True),
    _Files("signs-*.db", "the signs of which project a session is in", is_cache=True),
    _Files("vectors-*.db", "the sessions' vectors", is_cache=True),
)


def find_damaged_databases(environment: Environment) -> Iterator[Damage]:
    """Check each of the files, and yield what is wrong with those that are damaged."""
    for files in _FILES:
        folder = environment.cache_dir if files.is_cache else environment.state_dir
        for path in sorted(folder.glob(files.pattern)):
            if cause := find_database_damage(path):
                yield Damage(path, f"{cause}. It holds {files.contents}")


def mend_databases(environment: Environment) -> list[str]:
    """Mend each damaged file, and return a sentence about each."""
    reports = []
    for path, _ in list(find_damaged_databases(environment)):
        if path.parent == environment.cache_dir:
            _delete_database(path)
            reports.append(f"{path} was damaged, and is made anew.")
        else:
            copies = make_private_folder(damaged_copies_folder(environment.history_file))
            shutil.copy(path, copies)
            salvage_database(path)
            reports.append(f"{path} keeps all that could be read. The damaged file is in {copies}.")
    return reports


def damaged_copies_folder(archive: Path) -> Path:
    """Return the folder beside an archive in which repairs keep the damaged files."""
    return archive.with_name("damaged")


def find_database_damage(path: Path, *, quick: bool = False) -> str | None:
    """Read all of a SQLite file, and describe its damage. None if it has none, or is in use.

    With `quick`, only its pages are checked, and not its indexes and texts.
    """
    check = "quick_check" if quick else "integrity_check"
    try:
        with closing(connect_read_only(path, timeout=_TIMEOUT_SECONDS)) as db:
            if db.execute(f"PRAGMA {check}(1)").fetchone() != ("ok",):
                return "a page of it is not valid"
            db.text_factory = _decode_whole_text
            for table, _ in [] if quick else _list_tables(db):
                for _ in db.execute(f'SELECT * FROM "{table}"'):
                    pass
    except UnicodeError:
        return "a text in it is garbled"
    except sqlite3.Error as error:
        if is_corruption_error(error):
            return str(error)
    return None


def salvage_database(path: Path) -> None:
    """Replace a damaged file with one that has the rows which can still be read.

    If its list of tables is lost, the new file is empty, as if it had just been created.
    """
    draft = path.with_name(f".{path.name}.salvage.tmp")
    _delete_database(draft)
    draft.touch(PRIVATE_FILE_MODE)
    with closing(sqlite3.connect(draft)) as new:
        copy_readable_rows(path, new)
    for suffix in _SIDE_SUFFIXES:
        Path(f"{path}{suffix}").unlink(missing_ok=True)
    draft.replace(path)


def copy_readable_rows(path: Path, new: sqlite3.Connection) -> None:
    """Give an empty database a damaged file's tables, and the rows that can be read from them."""
    try:
        with closing(connect_read_only(path, timeout=_TIMEOUT_SECONDS)) as old:
            old.text_factory = _decode_whole_text
            # Otherwise SQLite refuses a file that is shorter than its header says.
            old.execute("PRAGMA writable_schema = ON")
            others = "SELECT sql FROM sqlite_master WHERE type != 'table' AND sql IS NOT NULL"
            for table, statement in _list_tables(old):
                new.execute(statement)
                for row in _read_from_both_ends(old, table):
                    marks = ", ".join("?" * len(row))
                    new.execute(f'INSERT OR IGNORE INTO "{table}" VALUES ({marks})', row)
            for (statement,) in old.execute(others):
                new.execute(statement)
            (version,) = old.execute("PRAGMA user_version").fetchone()
            new.execute(f"PRAGMA user_version = {version:d}")
    except UnicodeError:
        pass
    except sqlite3.DatabaseError as error:
        if not is_corruption_error(error):
            raise
    new.commit()


def _read_from_both_ends(db: sqlite3.Connection, table: str) -> Iterator[tuple[object, ...]]:
    """Yield a table's rows up to its first damaged page, and then those after its last."""
    query = "SELECT name FROM pragma_table_info(?) WHERE pk ORDER BY pk"
    keys = [f'"{name}"' for (name,) in db.execute(query, (table,))] or ["rowid"]
    select = f'SELECT * FROM "{table}" ORDER BY '
    for direction in ("ASC", "DESC"):
        with suppress(sqlite3.DatabaseError, UnicodeError):
            yield from db.execute(select + ", ".join(f"{key} {direction}" for key in keys))
            return


def _list_tables(db: sqlite3.Connection) -> list[tuple[str, str]]:
    """Return the name and the CREATE statement of each table that is not SQLite's own."""
    query = "SELECT name, sql FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite_%'"
    return db.execute(query).fetchall()


def _decode_whole_text(data: bytes) -> str:
    """Decode a text, refusing one whose last page was zeroed, which SQLite does not notice."""
    if data.endswith(b"\0"):
        raise UnicodeError
    return data.decode()


def _delete_database(path: Path) -> None:
    """Delete a SQLite file and its side files."""
    for suffix in (*_SIDE_SUFFIXES, ""):
        Path(f"{path}{suffix}").unlink(missing_ok=True)
