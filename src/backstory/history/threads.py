"""Load a stored thread as a list of messages, and store a changed list in its place.

The caller holds the writer's lock and a transaction.
"""

import sqlite3
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from backstory.agents.message import Message
from backstory.history.blocks import (
    DAMAGED_MESSAGE,
    append_block,
    pack_blocks,
    retire_block,
    unpack_block,
)


class ThreadEntry(NamedTuple):
    """A message, with what its block records about it."""

    message: Message
    source: int | None
    """The transcript that has it. None once that has lost the message, or a part of it."""
    provisional: bool


class _StoredBlock(NamedTuple):
    """A block's id, the number of the turn before it, and its messages."""

    id: int
    previous_turn: int
    entries: list[ThreadEntry]


class StoredThread:
    """A thread's messages from one block on. A damaged block is left for `doctor` to find."""

    def __init__(
        self, db: sqlite3.Connection, *, session: int, thread: int, first_block: int = 0
    ) -> None:
        self._db = db
        self._session = session
        self._thread = thread
        self._blocks: list[_StoredBlock] = []
        rows = db.execute(
            "SELECT id, turn - (opens_turn != 0), source, provisional, body FROM blocks"
            " WHERE thread = ? AND id >= ? ORDER BY id",
            (thread, first_block),
        )
        for block_id, previous_turn, source, provisional, body in rows:
            messages = unpack_block(body)
            if messages != [DAMAGED_MESSAGE]:
                entries = [ThreadEntry(message, source, bool(provisional)) for message in messages]
                self._blocks.append(_StoredBlock(block_id, previous_turn, entries))
        self.entries = [entry for block in self._blocks for entry in block.entries]

    def replace(self, entries: Sequence[ThreadEntry]) -> None:
        """Store these entries instead, rewriting the blocks from the first one that differs.

        Blocks are ordered by id, so the later ones get new ids, and the indexes follow.
        """
        start = 0
        outdated: list[_StoredBlock] = []
        for number, block in enumerate(self._blocks):
            end = start + len(block.entries)
            if not self._keep_block(block, entries[start:end]):
                outdated = self._blocks[number:]
                break
            start = end
        for block in outdated:
            retire_block(self._db, block.id)
        # A thread whose start was forgotten keeps the numbers of its turns.
        previous_turn = outdated[0].previous_turn if outdated else None
        for (source, provisional), run in groupby(entries[start:], lambda entry: entry[1:]):
            for packed in pack_blocks([entry.message for entry in run], provisional=provisional):
                append_block(
                    self._db,
                    packed,
                    session=self._session,
                    thread=self._thread,
                    source=source,
                    previous_turn=previous_turn,
                )
                previous_turn = None

    def _keep_block(self, block: _StoredBlock, entries: Sequence[ThreadEntry]) -> bool:
        """Return whether a block holds just these entries' messages, and if so update its row."""
        if [entry.message for entry in entries] != [entry.message for entry in block.entries]:
            return False
        if len({entry.provisional for entry in entries}) > 1:
            return False
        if entries != block.entries:
            sources = {entry.source for entry in entries}
            self._db.execute(
                "UPDATE blocks SET source = ?, provisional = ? WHERE id = ?",
                (sources.pop() if len(sources) == 1 else None, entries[0].provisional, block.id),
            )
        return True
