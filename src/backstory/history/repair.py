"""Find damage in an archive, and copy what can still be read of it into a new one."""

import json
import os
import re
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from backstory.core.errors import ArchiveDamaged
from backstory.core.files import PRIVATE_FILE_MODE
from backstory.core.process import run_with_limits
from backstory.history.blocks import DAMAGED_MESSAGE, pack_block, unpack_block
from backstory.history.checkouts import save_joins
from backstory.projects.groups import Joins, load_checkouts, load_joins
from backstory.store.databases import damaged_copies_folder
from backstory.store.history_db import (
    is_corruption_error,
    open_empty_history,
    open_history_for_reading,
    transaction,
)

Value = int | float | str | bytes | None
Row = tuple[int, list[Value]]
"""A rowid and the values stored under it, of whatever table."""

# No two of these have the same number of columns, by which a row's table is known.
_TABLES = ("places", "sessions", "threads", "blocks", "seen", "roots", "sources", "tombstones")
# Of `meta`, what the transcripts cannot give again: the joins, and when Backstory was off.
_KEPT_META = ("joins", "off")
_TYPES = {"INTEGER": int, "TEXT": str, "BLOB": bytes}
_MAX_TURNS = 1_000_000  # A higher turn number is taken for damage.
# From SQLite's file format. The archive keeps the default page size.
_PAGE_BYTES = 4096
_PAGE_COUNT_FIELD = slice(28, 32)
_TABLE_LEAF_FLAG = b"\x0d"
# The default that SQLite fills into a row with fewer columns. The archive holds no fractions.
_ABSENT = 0.5
_MAX_COLUMNS = 32
_RECOVERED_ROW = re.compile(rb"INSERT INTO \S*lost_and_found\S* VALUES ?\((.*)\);\s*")
_MAX_RECOVER_SECONDS = 1800
_MAX_RECOVER_MESSAGE_BYTES = 1_000_000
# A row whose parent row is lost gets a stand-in. Withheld messages stay out by their keys.
_ADD_STAND_INS = """
DELETE FROM seen WHERE tombstone IS NULL;
INSERT INTO tombstones (id, agent, session, created)
    SELECT DISTINCT tombstone, 'recovered', 'forgotten-' || tombstone, 0 FROM seen
    WHERE tombstone > 0 AND tombstone NOT IN (SELECT id FROM tombstones);
INSERT INTO threads
    SELECT DISTINCT thread, -thread, '', 0 FROM blocks WHERE thread NOT IN (SELECT id FROM threads);
INSERT OR IGNORE INTO sessions (id, agent, native_id, place)
    SELECT session, ifnull(max(agent), 'recovered'), 'recovered-' || hex(randomblob(6)), -1
    FROM threads JOIN blocks ON thread = threads.id LEFT JOIN sources ON sources.id = source
    WHERE session NOT IN (SELECT id FROM sessions) GROUP BY session;
INSERT INTO places
    SELECT place, '', '', '', '', '', 0, 'recovered'
    FROM (SELECT place FROM sessions UNION SELECT place FROM tombstones WHERE place)
    WHERE place NOT IN (SELECT id FROM places)
"""


def find_history_damage(path: Path) -> str | None:
    """Check an archive and describe its damage, or return None if it has none.

    A newer format is no damage, and raises `StoreError`.
    """
    try:
        with closing(open_history_for_reading(path, timeout=10)) as db:
            (verdict,) = db.execute("PRAGMA integrity_check(1)").fetchone()
            if verdict != "ok":
                return str(verdict)
            with closing(open_empty_history()) as empty:
                if _read_columns(db) != _read_columns(empty):
                    return "its tables have other columns than they should"
            for table in ("meta", "places", "sessions", "threads", "sources", "tombstones"):
                db.execute(f"SELECT * FROM {table}").fetchall()  # Fails on what is not text.
            bodies = db.execute("SELECT body FROM blocks")
            damaged = sum(unpack_block(body) == [DAMAGED_MESSAGE] for (body,) in bodies)
            return f"{damaged:,} of its blocks fail their checksums" if damaged else None
    except ArchiveDamaged as error:
        return str(error.__cause__)
    except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
        error_name = getattr(error, "sqlite_errorname", None) or ""
        if error_name.startswith(("SQLITE_BUSY", "SQLITE_CANTOPEN")):
            raise
        return str(error)


def salvage_history(
    path: Path, db: sqlite3.Connection, folder: Path, sqlite_program: str | None
) -> None:
    """Copy the rows that can be read at `path` into `db`, an empty archive.

    `db` is then fit to be merged from, and no more. The work is done on a copy in `folder`, which
    the caller removes.
    """
    tables_by_width = {}
    for table in _TABLES:
        columns = db.execute(f"PRAGMA table_info({table})").fetchall()
        tables_by_width[len(columns)] = table, [_TYPES[declared] for _, _, declared, *_ in columns]
    with transaction(db):
        for rowid, values in _read_surviving_rows(path, folder, sqlite_program):
            if len(values) == 2 and values[0] in _KEPT_META and _is_json(values[1]):
                db.execute("INSERT OR IGNORE INTO meta VALUES (?, ?)", values)
            table, types = tables_by_width.get(len(values), ("", []))
            if not (table and all(map(_fits_column, values, types))):
                continue
            # In every table but `roots`, the first column is the rowid.
            row = values if table == "roots" else [rowid, *values[1:]]
            usable_row = _rebuild_block_row(row) if table == "blocks" else row
            if usable_row:
                placeholders = ", ".join("?" * len(usable_row))
                db.execute(f"INSERT OR IGNORE INTO {table} VALUES ({placeholders})", usable_row)
        for statement in _ADD_STAND_INS.split(";"):
            db.execute(statement)
        joins, places = load_joins(db), load_checkouts(db)
        save_joins(db, Joins([link for link in joins.links if places.keys() >= set(link)]))


def copy_ingest_rules(saved: sqlite3.Connection, db: sqlite3.Connection) -> None:
    """Copy the checkouts, transcript roots, tombstones and seen keys from `saved` to `db`."""
    with transaction(db):
        for table in ("places", "roots", "tombstones", "seen"):
            rows = saved.execute(f"SELECT * FROM {table}")
            placeholders = ", ".join("?" * len(rows.description))
            db.executemany(f"INSERT INTO {table} VALUES ({placeholders})", rows)


def restore_places(saved: sqlite3.Connection, db: sqlite3.Connection) -> None:
    """Put each session back in the checkout that `saved` has for it. Both use the same ids.

    The transcript does not tell that a session was moved, nor what was in a folder that is gone.
    """
    rows = saved.execute(
        "SELECT place, agent, native_id FROM sessions JOIN places ON places.id = place"
        " WHERE cwd != ''"
    )
    with transaction(db):
        db.executemany("UPDATE sessions SET place = ? WHERE agent = ? AND native_id = ?", rows)


def find_shortened_sessions(saved: sqlite3.Connection, db: sqlite3.Connection) -> list[str]:
    """Return the refs of the sessions that are shorter in `db` than `saved` says they were."""
    query = "SELECT agent || ':' || native_id, length FROM sessions"
    lengths = dict(db.execute(query))
    return [ref for ref, length in saved.execute(query) if lengths.get(ref, 0) < length]


def drop_empty_sessions(db: sqlite3.Connection, refs: list[str]) -> None:
    """Delete those of these sessions that have no messages.

    An empty session would count as forgotten, and lose its digest too.
    """
    with transaction(db):
        db.executemany(
            "DELETE FROM sessions WHERE started IS NULL AND agent || ':' || native_id = ?",
            [(ref,) for ref in refs],
        )
        db.execute("DELETE FROM threads WHERE session NOT IN (SELECT id FROM sessions)")


def remove_damaged_copies(archive: Path) -> None:
    """Delete the folder of damaged files that earlier repairs kept beside the archive."""
    if damaged_copies_folder(archive).exists():
        shutil.rmtree(damaged_copies_folder(archive))


def _read_columns(db: sqlite3.Connection) -> list[list[object]]:
    """Return SQLite's description of the columns of each archive table, to compare schemas."""
    return [db.execute(f"PRAGMA table_info({table})").fetchall() for table in _TABLES]


def _read_surviving_rows(path: Path, folder: Path, sqlite_program: str | None) -> Iterator[Row]:
    """Yield a damaged file's rows, read by page and then by `sqlite3 .recover`. Some repeat."""
    copy = folder / "damaged.db"
    _copy_with_log(path, copy)
    yield from _read_rows_by_page(copy)
    if sqlite_program:
        yield from _recover_rows(copy, sqlite_program)


def _copy_with_log(path: Path, copy: Path) -> None:
    """Copy a damaged file, and apply to the copy the commits in its write-ahead log."""
    copy.touch(PRIVATE_FILE_MODE)
    shutil.copyfile(path, copy)
    log = Path(f"{path}-wal")
    log_copy = Path(f"{copy}-wal")
    if not log.exists():
        return
    _replace_first_page(copy, "PRAGMA journal_mode = WAL")
    log_copy.touch(PRIVATE_FILE_MODE)
    shutil.copyfile(log, log_copy)
    with closing(sqlite3.connect(copy, isolation_level=None)) as db:
        db.execute("PRAGMA writable_schema = ON")  # The log may bring a damaged schema back.
        with _suppress_damage():
            (pages,) = db.execute("PRAGMA page_count").fetchone()
            # SQLite refuses to apply a log to a file that is much too short.
            os.truncate(copy, max(copy.stat().st_size, pages * _PAGE_BYTES))
            db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    log_copy.unlink(missing_ok=True)


def _replace_first_page(copy: Path, statement: str) -> None:
    """Overwrite a file's header and schema with those of a new database after `statement`."""
    blank = copy.with_name("blank.db")
    with closing(sqlite3.connect(blank, isolation_level=None)) as db:
        db.execute(f"PRAGMA page_size = {_PAGE_BYTES}")
        db.execute(statement)
    page = bytearray(blank.read_bytes()[:_PAGE_BYTES])
    blank.unlink()
    page[_PAGE_COUNT_FIELD] = bytes(4)  # SQLite then goes by the size of the file.
    with copy.open("r+b") as file:
        file.write(page)


def _read_rows_by_page(copy: Path) -> Iterator[Row]:
    """Yield the rows of every leaf page, overwriting the file's first two pages.

    SQLite cannot reach what lies below a bad page of a table, but a leaf can be read as a whole
    table by itself. So the file is given one table, and each leaf in turn is put at its root,
    which is the second page. In an archive that is a root too, and so no long row's overflow page.
    """
    columns = ", ".join(f"c{number} DEFAULT {_ABSENT}" for number in range(_MAX_COLUMNS))
    _replace_first_page(copy, f"CREATE TABLE leaf ({columns})")
    with copy.open("r+b", buffering=0) as file:
        for offset in range(_PAGE_BYTES, copy.stat().st_size, _PAGE_BYTES):
            file.seek(offset)
            page = file.read(_PAGE_BYTES)
            if page.startswith(_TABLE_LEAF_FLAG):
                file.seek(_PAGE_BYTES)
                file.write(page.ljust(_PAGE_BYTES, b"\0"))
                yield from _read_leaf_rows(copy)


def _read_leaf_rows(copy: Path) -> Iterator[Row]:
    """Yield the rows of the table `leaf`, each by its own query, so a bad one costs no other."""
    with closing(sqlite3.connect(copy)) as db:
        db.text_factory = bytes.decode  # Raises `UnicodeDecodeError`, which the default hides.
        count = 0
        with _suppress_damage():
            (count,) = db.execute("SELECT count(*) FROM leaf").fetchone()
        query = "SELECT rowid, * FROM leaf LIMIT 1 OFFSET ?"
        for position in range(count):
            with _suppress_damage():
                for rowid, *values in db.execute(query, (position,)).fetchall():
                    yield rowid, [value for value in values if value != _ABSENT]


@contextmanager
def _suppress_damage() -> Iterator[None]:
    """Leave the block if it meets damage. Any other failure, such as a full disk, is raised."""
    try:
        yield
    except (sqlite3.DataError, UnicodeDecodeError):  # A length or a text that cannot be right.
        pass
    except sqlite3.DatabaseError as error:
        if not is_corruption_error(error):
            raise


def _recover_rows(copy: Path, sqlite_program: str) -> Iterator[Row]:
    """Yield the rows that `sqlite3 .recover` finds, overwriting the file's first page.

    Some builds lack the command, and then there are none. What it writes is SQL made from a
    damaged file, so that is never run: only each row's list of values is evaluated.
    """
    # With no schema, it gives every row in one form, as a row of `lost_and_found`.
    _replace_first_page(copy, "VACUUM")
    output = copy.with_name("recovered.sql")
    output.touch(PRIVATE_FILE_MODE)
    command = [sqlite_program, "-init", os.devnull, copy.name, f".output {output.name}", ".recover"]
    with suppress(OSError, OverflowError):  # What it wrote before it failed is still of use.
        run_with_limits(
            command,
            b"",
            os.environ,
            cwd=copy.parent,
            timeout=_MAX_RECOVER_SECONDS,
            max_bytes=_MAX_RECOVER_MESSAGE_BYTES,
        )
    with output.open("rb") as lines, closing(sqlite3.connect(":memory:")) as db:
        db.set_authorizer(_allow_only_values)
        for line in lines:
            match = _RECOVERED_ROW.fullmatch(line)
            if not match:
                continue
            try:
                fields = db.execute(f"VALUES ({match[1].decode()})").fetchone()
                _root, _page, count, rowid, *values = fields
            except (sqlite3.Error, ValueError):
                continue
            if isinstance(rowid, int) and isinstance(count, int):  # An index's rows have no rowid.
                yield rowid, values[:count]


def _allow_only_values(action: int, _table: str | None, function: str | None, *_: object) -> int:
    """Permit literals, and the two functions with which `.recover` writes line breaks."""
    is_line_break = action == sqlite3.SQLITE_FUNCTION and function in ("replace", "char")
    if action == sqlite3.SQLITE_SELECT or is_line_break:
        return sqlite3.SQLITE_OK
    return sqlite3.SQLITE_DENY


def _is_json(value: Value) -> bool:
    """Return whether a recovered value is whole JSON."""
    try:
        return isinstance(value, str) and json.loads(value) is not None
    except ValueError:
        return False


def _fits_column(value: Value, column_type: type) -> bool:
    """Return whether a recovered value is NULL or has its column's type."""
    return value is None or isinstance(value, column_type)


def _rebuild_block_row(row: list[Value]) -> list[Value] | None:
    """Recompute a `blocks` row from its body, or return None if the body is damaged.

    Only the body has a checksum, so it is trusted over the other columns.
    """
    id, thread, source, turn, _, provisional, *_, body = row
    if not isinstance(body, bytes):
        return None
    messages = unpack_block(body)
    if messages == [DAMAGED_MESSAGE]:
        return None
    block = pack_block(messages)
    if not (isinstance(turn, int) and 0 <= turn < _MAX_TURNS):
        turn = 0
    extent = (block.started, block.ended, block.length)
    return [id, thread, source, turn, block.opens_turn, bool(provisional), *extent, body]
