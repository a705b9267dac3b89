"""Read a transcript from its top when the archive already holds some of its thread.

That happens when the file was rewritten, moved or compressed, or when its reader improved. The
new entries are walked beside the held ones, and replace them from the first difference on. What
the file has merely lost at its start or its end stays, as it would if the file were deleted.
"""

import os
import sqlite3
from typing import NamedTuple

from backstory.agents.entries import Message
from backstory.history.blocks import unpack_block
from backstory.history.edits import truncate_block


class _Held(NamedTuple):
    time: int
    content: int
    block: int
    position: int
    provisional: bool
    is_own: bool


class RereadComparer:
    def __init__(self, db: sqlite3.Connection, thread: int, source: int) -> None:
        self._db = db
        self._source = source
        self._held: list[_Held] = []
        self._places: dict[int, int] = {}
        self._next: int | None = None
        rows = db.execute(
            "SELECT blocks.id, source, path, provisional, body FROM blocks"
            " LEFT JOIN sources ON sources.id = source WHERE thread = ? ORDER BY blocks.id",
            (thread,),
        )
        for block, its_source, path, provisional, body in rows:
            # A file that is gone may have become this one, which then takes over what matches.
            if its_source == source or (path and not os.path.exists(path)):  # noqa: PTH110
                for position, entry in enumerate(unpack_block(body)):
                    self._places[entry.key] = len(self._held)
                    self._held.append(
                        _Held(
                            entry.time,
                            hash(entry),
                            block,
                            position,
                            provisional,
                            its_source == source,
                        )
                    )

    @property
    def is_comparing(self) -> bool:
        return (self._next or 0) < len(self._held)

    def is_expected(self, key: int) -> bool:
        return self._places.get(key, -1) >= (self._next or 0)

    def match_or_truncate(self, entry: Message, *, provisional: bool) -> bool:
        """Whether the archive has this entry already. If not, it now has room for the rest."""
        if self._next is None:
            later = (number for number, held in enumerate(self._held) if held.time >= entry.time)
            self._next = self._places.get(entry.key, next(later, len(self._held)))
        if not self.is_comparing:
            return False
        held = self._held[self._next]
        is_same = held.content == hash(entry)
        is_unfinished_copy = provisional and self._places.get(entry.key) == self._next
        if not held.provisional and (is_same or is_unfinished_copy):
            self._next += 1
            if not held.is_own and held.position == 0:
                self._db.execute(
                    "UPDATE blocks SET source = ? WHERE id = ?", (self._source, held.block)
                )
            return True
        for later_held in self._held[self._next :]:
            may_go = later_held.is_own or later_held.provisional
            if may_go and (later_held is held or later_held.position == 0):
                truncate_block(self._db, later_held.block, later_held.position)
        del self._held[self._next :]
        self._places.clear()
        return False
