"""A vector for each turn of the history, in a SQLite file in the cache.

A row is a block. Its vector is of the block's answer with the prompt that it answers; or of its
prompt, with the message before, if it has no answer. Commands and their output are left to words.
"""

import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from backstory.base.errors import LockBusy
from backstory.base.files import PRIVATE_FILE_MODE, make_private_folder
from backstory.base.sqlite import connect_read_only, is_corruption_error
from backstory.base.text import shorten_line
from backstory.history.database import get_meta
from backstory.history.sessions import History, HistoryBlock

if TYPE_CHECKING:
    from backstory.search.models import Embedder


VECTORS_FILE_PREFIX = "vectors-"
# About 128 tokens, the length that small models are trained on.
_PASSAGE_AT_MOST, _LEADING_AT_MOST = 520, 340
_ROWS_AT_ONCE = 8_192
_WAIT_SECONDS = 10
_TABLE = """CREATE TABLE IF NOT EXISTS vectors (
    block INTEGER PRIMARY KEY, position INTEGER, session INTEGER, time INTEGER, vector BLOB)"""


class NearestTurn(NamedTuple):
    cosine: float
    block: int
    position: int


def vectors_file_prefix(db: sqlite3.Connection) -> str:
    """`forget` starts a new generation, and the files of the earlier one are removed."""
    return f"{VECTORS_FILE_PREFIX}{get_meta(db, 'generation')}-"


def remove_stale_vectors(db: sqlite3.Connection, cache: Path) -> None:
    for file in cache.glob(f"{VECTORS_FILE_PREFIX}*"):
        if not file.name.startswith(vectors_file_prefix(db)):
            file.unlink(missing_ok=True)


def _passage_at(history: History, block: HistoryBlock, position: int) -> str:
    leading = history.find_preceding_message(block, position)
    own = shorten_line(block.messages[position].text, _PASSAGE_AT_MOST)
    room = max(_LEADING_AT_MOST, _PASSAGE_AT_MOST - len(own))
    return shorten_line(
        f"{shorten_line(leading.text, room) if leading else ''} {own}", _PASSAGE_AT_MOST
    )


class HistoryVectors:
    """Any number of processes may add to it at once; they only repeat each other's work."""

    def __init__(self, history: History, cache: Path, model: str) -> None:
        self._history = history
        self._path = (
            cache / f"{vectors_file_prefix(history.db)}{zlib.crc32(ascii(model).encode()):x}.db"
        )

    def find_missing_blocks(self) -> list[int]:
        """The blocks, the newest first. The rows of blocks that have been replaced are dropped."""
        held: set[int] = set()
        with suppress(sqlite3.DatabaseError), self._opened(to_write=False) as db:
            held = {block for (block,) in db.execute("SELECT block FROM vectors")}
        found = self._history.db.execute("SELECT id FROM blocks ORDER BY ended DESC")
        blocks = [block for (block,) in found]
        if gone := held.difference(blocks):
            with self._opened(to_write=True) as db, db:
                db.executemany("DELETE FROM vectors WHERE block = ?", zip(gone))
        return [block for block in blocks if block not in held]

    def add(self, blocks: list[int], embedder: "Embedder") -> None:
        rows = [(id, *self._row(self._history.load_block(id), embedder)) for id in blocks]
        try:
            with self._opened(to_write=True) as db, db:
                db.executemany("REPLACE INTO vectors VALUES (?, ?, ?, ?, ?)", rows)
        finally:
            if not self._path.name.startswith(vectors_file_prefix(self._history.db)):
                self._path.unlink(missing_ok=True)
                raise LockBusy("Something was forgotten meanwhile, so the vectors start anew.")

    def _row(self, block: HistoryBlock | None, embedder: "Embedder") -> tuple[Any, ...]:
        said = [
            (entry.final, at)
            for at, entry in enumerate(block.messages if block else ())
            if entry.final or entry.role == "user"
        ]
        if not (block and said):
            return None, None, None, None
        position = max(said)[1]
        vector = embedder.embed_passage(_passage_at(self._history, block, position))
        time = block.messages[position].time
        return position, block.session, time, vector.astype("float16").tobytes()

    def find_nearest_turns(
        self, wanted: Any, since: int | None, until: int | None
    ) -> dict[int, NearestTurn]:
        """Each session's nearest turn, the nearest of them first."""
        import numpy

        found: dict[int, NearestTurn] = {}
        with suppress(sqlite3.DatabaseError), self._opened(to_write=False) as db:
            cursor = db.execute(
                "SELECT session, block, position, vector FROM vectors WHERE length(vector) = ?"
                " AND time >= ifnull(?, time) AND time < ifnull(?, time + 1)",
                (len(wanted) * 2, since, until),
            )
            while rows := cursor.fetchmany(_ROWS_AT_ONCE):
                held = numpy.frombuffer(b"".join(row[3] for row in rows), "float16")
                cosines = held.reshape(len(rows), -1).astype("float32") @ wanted
                for cosine, (session, block, position, _) in zip(
                    cosines.tolist(), rows, strict=True
                ):
                    if cosine > (found[session].cosine if session in found else -2):
                        found[session] = NearestTurn(cosine, block, position)
        return dict(sorted(found.items(), key=lambda one: -one[1].cosine))

    @contextmanager
    def _opened(self, *, to_write: bool) -> Iterator[sqlite3.Connection]:
        """A damaged file is removed, and so made again."""
        if to_write:
            make_private_folder(self._path.parent)
            self._path.touch(PRIVATE_FILE_MODE)
        try:
            if to_write:
                db = sqlite3.connect(self._path, timeout=_WAIT_SECONDS)
            elif self._path.exists() and self._path.stat().st_size:
                db = connect_read_only(self._path, timeout=_WAIT_SECONDS)
            else:
                db = sqlite3.connect(":memory:")
            with closing(db):
                db.execute(_TABLE)
                yield db
        except sqlite3.DatabaseError as error:
            if is_corruption_error(error):
                self._path.unlink(missing_ok=True)
            raise
