"""The text that a block's vector is made from, and which vectors outlast an erasure.

Each vector is stored with a checksum of its passage. When history has been erased or rewritten,
the vectors whose passages are still there word for word move to a new file, and the old file goes.
"""

import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from backstory.agents.message import PROGRAM
from backstory.core.files import PRIVATE_FILE_MODE
from backstory.core.text import shorten_line
from backstory.history.reader import History
from backstory.search.history_index import vectors_file_prefix
from backstory.store.history_db import connect_read_only

CREATE_VECTORS_TABLE = """CREATE TABLE IF NOT EXISTS vectors (
    block INTEGER PRIMARY KEY, position INTEGER, session INTEGER, time INTEGER, checksum INTEGER,
    vector BLOB)"""
SAVE_VECTOR = "REPLACE INTO vectors VALUES (?, ?, ?, ?, ?, ?)"
BUSY_TIMEOUT_SECONDS = 10
_MAX_PASSAGE_CHARS = 520  # About 128 tokens, the length that small models are trained on.
_PRECEDING_CHARS = 340  # The preceding message's part of that, unless more is left over.

VectorRow = tuple[int, int | None, int | None, int | None, int | None, bytes | None]


class Passage(NamedTuple):
    """The text to embed for a block, and the message that it stands for."""

    position: int
    session: int
    time: int
    text: str

    @property
    def checksum(self) -> int:
        """The CRC-32 of the text."""
        return zlib.crc32(self.text.encode(errors="replace"))


def find_passage(history: History, block_id: int) -> Passage | None:
    """Return a block's last answer, or else its prompt, after the start of the message before.

    Return None if the block is gone or has neither.
    """
    block = history.load_block(block_id)
    messages = block.messages if block else []
    answers = [position for position, message in enumerate(messages) if message.final]
    prompts = [position for position, message in enumerate(messages) if message.opens_turn]
    if not block or not (answers or prompts) or messages[0].origin == PROGRAM:
        return None
    position = max(answers or prompts)
    preceding = history.find_preceding_message(block, position)
    text = shorten_line(messages[position].text, _MAX_PASSAGE_CHARS)
    room = max(_PRECEDING_CHARS, _MAX_PASSAGE_CHARS - len(text))
    context = shorten_line(preceding.text, room) if preceding else ""
    text = shorten_line(f"{context} {text}", _MAX_PASSAGE_CHARS)
    return Passage(position, block.session, messages[position].time, text)


def make_vector_row(block: int, passage: Passage | None, vector: bytes | None) -> VectorRow:
    """Return the values for `SAVE_VECTOR`. A block with no passage has a row, to count as done."""
    if not passage:
        return block, None, None, None, None, None
    return block, passage.position, passage.session, passage.time, passage.checksum, vector


def keep_valid_vectors(history: History, old_file: Path) -> None:
    """Copy the vectors that still hold from an earlier generation's file to the present one's.

    The caller holds the history's lock. If this fails, the vectors are simply made again.
    """
    model_part = old_file.name.rpartition("-")[2]
    new_file = old_file.with_name(vectors_file_prefix(history.db) + model_part)
    with (
        suppress(sqlite3.Error, OSError),
        closing(connect_read_only(old_file, timeout=BUSY_TIMEOUT_SECONDS)) as old,
    ):
        stored = old.execute("SELECT block, checksum, vector FROM vectors")
        new_file.touch(PRIVATE_FILE_MODE)
        with closing(sqlite3.connect(new_file, timeout=BUSY_TIMEOUT_SECONDS)) as new, new:
            new.execute(CREATE_VECTORS_TABLE)
            new.executemany(SAVE_VECTOR, _iter_valid_rows(history, stored))


def _iter_valid_rows(history: History, stored: sqlite3.Cursor) -> Iterator[VectorRow]:
    """Yield a row for each stored vector whose block has the passage that it was made from."""
    for block, checksum, vector in stored:
        passage = find_passage(history, block)
        if passage and passage.checksum == checksum:
            yield make_vector_row(block, passage, vector)
