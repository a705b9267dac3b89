"""Tell which messages of a transcript stay out: those forgotten, and those said while off.

Either kind has its key in `seen` with no session, so that it stays out of every copy too.

What was said while Backstory was off is known by its time. Many agents that keep a store record no
times, so the stores are also read at each switch, and what has appeared between the two stays out.
"""

import json
import sqlite3
from collections.abc import Iterable, Sequence

from backstory.agents.message import Message
from backstory.agents.registry import load_agent
from backstory.agents.store_reader import StoreAgent
from backstory.core.paths import Environment
from backstory.history.blocks import PackedBlock
from backstory.history.sources import PendingRead, get_modified_time
from backstory.history.transcripts import TranscriptSlice
from backstory.store.history_db import Tombstone, get_meta, set_meta
from backstory.store.switch import OffPeriod, list_off_periods

SAID_WHILE_OFF = 0
"""Stands in `seen` where a forgotten message has the id of its tombstone."""


class WithholdingFilter:
    """Finds what must stay out of one reading of a transcript. It is given the blocks in order."""

    def __init__(
        self, db: sqlite3.Connection, periods: Sequence[OffPeriod], pending: PendingRead
    ) -> None:
        self._db = db
        self._all_periods = self._periods = periods
        self._is_store = isinstance(load_agent(pending.job.agent), StoreAgent)
        self._was_read_before = pending.was_read_before
        starts = [period.start for period in periods if not period.is_swept]
        self._has_changed_while_off = bool(
            self._is_store and starts and get_modified_time(pending.job.path) >= min(starts)
        )
        self._previous_tombstone: int | None = None

    def start_slice(self, piece: TranscriptSlice) -> None:
        """Get ready for a slice's blocks. In a store, a slice is a whole conversation."""
        if self._is_store:
            self._previous_tombstone = None
            times = {time for block in piece.blocks for time in (block.started, block.ended)}
            # The one time is the session's or the file's, and the keys have told more.
            is_settled_by_keys = self._was_read_before and len(times) == 1
            self._periods = [] if is_settled_by_keys else self._all_periods

    def may_withhold(self, block: PackedBlock, cutoff: Tombstone | None) -> bool:
        """Return whether `find_withheld` can find anything in a block whose keys are all new."""
        return (
            self._has_changed_while_off
            or self._previous_tombstone is not None
            or (cutoff is not None and block.started < cutoff.cutoff_time)
            or self._overlaps_off_period(block.started, block.ended)
        )

    def find_withheld(
        self, messages: Sequence[Message], cutoff: Tombstone | None = None
    ) -> dict[int, int]:
        """Map the key of each message that stays out to its tombstone's id or `SAID_WHILE_OFF`."""
        query = "SELECT key, tombstone FROM seen WHERE key IN (SELECT value FROM json_each(?))"
        seen = dict(self._db.execute(query, (json.dumps([message.key for message in messages]),)))
        withheld = {}
        for message in messages:
            if cutoff and message.time < cutoff.cutoff_time:
                withheld[message.key] = cutoff.id
                self._previous_tombstone = None  # Its own time will tell of the next message.
                continue
            tombstone = seen[message.key] if message.key in seen else self._judge_new(message)
            self._previous_tombstone = None if tombstone == SAID_WHILE_OFF else tombstone
            if tombstone is not None:
                withheld[message.key] = tombstone
        return withheld

    def _judge_new(self, message: Message) -> int | None:
        """Return what keeps out a message that was never seen, if anything does."""
        # An earlier reader passed over what people say within a turn, so no tombstone has its key.
        if message.occasion and self._previous_tombstone is not None:
            return self._previous_tombstone
        if self._has_changed_while_off or self._overlaps_off_period(message.time, message.time):
            return SAID_WHILE_OFF
        return None

    def _overlaps_off_period(self, first: int, last: int) -> bool:
        """Return whether Backstory was off at any moment between two times."""
        return any(period.start <= last and first < period.end for period in self._periods)


def load_off_periods(db: sqlite3.Connection, environment: Environment) -> list[OffPeriod]:
    """Return the times when Backstory was off: this store's, and those that backups brought."""
    periods = {period.start: period for period in load_saved_off_periods(db)}
    return list((periods | {own.start: own for own in list_off_periods(environment)}).values())


def load_saved_off_periods(db: sqlite3.Connection) -> list[OffPeriod]:
    """Return the times when Backstory was off, as far as an archive records them."""
    spans = json.loads(get_meta(db, "off") or "[]")
    return [OffPeriod(start, end, is_swept=True) for start, end in spans]


def save_off_periods(db: sqlite3.Connection, periods: Iterable[OffPeriod]) -> None:
    """Add these times to those that the archive records, so that they travel in a backup."""
    ends = {period.start: period.end for period in load_saved_off_periods(db)}
    for period in periods:
        ends[period.start] = max(ends.get(period.start, 0), period.find_end_so_far())
    if ends:
        set_meta(db, "off", json.dumps(sorted(ends.items())))
