"""Merge a new reading of a transcript with what is stored of the same lines.

A transcript is read again when it was rewritten, moved or compressed, or when its reader improved,
and its provisional end is read again whenever it grows. The new reading updates and adds. That it
lacks something is no reason to drop that: the file may be damaged or cut.
"""

import heapq
import sqlite3
from collections.abc import Callable, Iterator

from backstory.agents.message import ANSWER, SPEECH_ROLES, Message
from backstory.agents.recorder import hash64
from backstory.history.alignment import Alignment, Gap
from backstory.history.blocks import PackedBlock, find_key_owners, unpack_block
from backstory.history.threads import StoredThread, ThreadEntry


class Rereading:
    """Collects the blocks of a new reading, to merge them with a thread's from `first_block` on."""

    def __init__(
        self, db: sqlite3.Connection, *, session: int, thread: int, source: int, first_block: int
    ) -> None:
        self._db = db
        self._session = session
        self._thread = thread
        self._source = source
        self._first_block = first_block
        self.blocks: list[PackedBlock] = []

    def merge(self, *, has_bad_lines: bool, is_reader_the_change: bool, skips_replay: bool) -> None:
        """Store the merged thread.

        With `is_reader_the_change`, the file has lost nothing since it was last read.
        `skips_replay` leaves out what precedes the stored messages: it is a replay of another
        session, which a lost line has given new keys.
        """
        thread = StoredThread(
            self._db, session=self._session, thread=self._thread, first_block=self._first_block
        )
        read: dict[int, ThreadEntry] = {}
        for block in self.blocks:
            for message in unpack_block(block.body):
                read.setdefault(message.key, ThreadEntry(message, self._source, block.provisional))
        merger = _Merger(
            thread.entries,
            list(read.values()),
            source=self._source,
            used_keys=set(find_key_owners(self._db, list(read))),
            is_key_seen=lambda key: bool(find_key_owners(self._db, [key])),
            has_bad_lines=has_bad_lines,
            is_reader_the_change=is_reader_the_change,
        )
        if skips_replay:
            merger.skip_replay()
        thread.replace(list(merger.merge_entries()))
        # A fork or a backup may still have a message under the key that it had before.
        rows = [(key, self._session) for key in merger.former_keys]
        self._db.executemany("INSERT OR IGNORE INTO seen VALUES (?, ?, NULL)", rows)


class _Merger:
    """Decides the order and the content of the merged messages."""

    def __init__(
        self,
        stored: list[ThreadEntry],
        read: list[ThreadEntry],
        *,
        source: int,
        used_keys: set[int],
        is_key_seen: Callable[[int], bool],
        has_bad_lines: bool,
        is_reader_the_change: bool,
    ) -> None:
        self._stored = stored
        self._read = read
        self._source = source
        self._is_key_seen = is_key_seen
        self._has_bad_lines = has_bad_lines
        self._is_reader_the_change = is_reader_the_change
        self._index_by_key = {entry.message.key: index for index, entry in enumerate(stored)}
        self._used_keys = used_keys | self._index_by_key.keys()
        self._alignment = Alignment(
            [entry.message for entry in stored], [entry.message for entry in read]
        )
        self._partners = {new: old for old, new in self._alignment.pairs}
        paired = set(self._partners.values())
        for index, entry in enumerate(read):
            old = self._index_by_key.get(entry.message.key)
            if index in self._partners or old is None or old in paired:
                continue
            if self._has_moved(stored[old], entry.message):
                self._partners[index] = old
        self._lost = set(range(len(stored))).difference(self._partners.values())
        self.former_keys: list[int] = []

    def skip_replay(self) -> None:
        """Count the new messages before the first stored one as copies, from now on."""
        first_own = self._alignment.pairs[0][1] if self._alignment.pairs else 0
        keys = [entry.message.key for entry in self._read[:first_own]]
        self._used_keys.update(keys)
        self.former_keys += keys

    def merge_entries(self) -> Iterator[ThreadEntry]:
        """Yield every message once, in order. Within a gap, their times decide."""
        for gap in self._alignment.list_gaps():
            if gap.stored or gap.read:
                added = filter(None, map(self._take_read, gap.read))
                yield from heapq.merge(
                    self._keep_lost(gap), added, key=lambda entry: entry.message.time
                )
            if gap.read.stop < len(self._read):
                yield self._update(gap.stored.stop, gap.read.stop)

    def _has_moved(self, old: ThreadEntry, new: Message) -> bool:
        """Return whether a message with a stored key in another place is that one, or a repeat."""
        is_same_moment = self._alignment.is_dated and old.message.time == new.time
        return is_same_moment or bool(new.occasion) or self._is_outdated(old)

    def _keep_lost(self, gap: Gap) -> list[ThreadEntry]:
        """Return the stored messages of a gap that the reading lacks.

        Only prompts go, that a better reader passes over while it reads all around them.
        """
        lost = [self._stored[index] for index in gap.stored if index in self._lost]
        is_inside = gap.stored.start > 0 and gap.stored.stop < len(self._stored)
        if is_inside and all(self._is_outdated(old) and old.message.opens_turn for old in lost):
            return []
        return [
            ThreadEntry(old.message, None, provisional=False) if old.source == self._source else old
            for old in lost
        ]

    def _is_outdated(self, old: ThreadEntry) -> bool:
        """Return whether a stored message can differ from the reading only by its reader."""
        return self._is_reader_the_change and old.source == self._source

    def _take_read(self, index: int) -> ThreadEntry | None:
        """Return a message that only the reading has here, or None if it is stored elsewhere."""
        if index in self._partners:
            return self._update(self._partners[index], index)
        entry = self._read[index]
        key = entry.message.key
        if key in self._used_keys and key not in self._index_by_key:
            return None
        # After a cut, a repeat has the key of an earlier one. So may the key made for it.
        while key in self._used_keys or (key != entry.message.key and self._is_key_seen(key)):
            key = hash64(str(key), "repeat")
        self._used_keys.add(key)
        return entry._replace(message=entry.message._replace(key=key))

    def _update(self, stored_index: int, read_index: int) -> ThreadEntry:
        """Return the new version of a message, with whatever it has lost of the stored one."""
        stored, read = self._stored[stored_index], self._read[read_index]
        old, new = stored.message, read.message
        if old == new:
            return read
        if new.key in self._used_keys:
            new = new._replace(key=old.key)
        else:
            self._used_keys.add(new.key)
            self.former_keys.append(old.key)
        if self._is_outdated(stored):
            return read._replace(message=new)
        whole = new._replace(cwd=new.cwd or old.cwd, branch=new.branch or old.branch)
        if stored_index + 1 in self._lost and not stored.provisional:
            whole = whole._replace(final=old.final)  # What came next tells if it ended its turn.
        if self._has_lost_result(old, read_index):
            whole = whole._replace(
                output=old.output,
                exit_code=old.exit_code,
                failed=old.failed,
                occasion=old.occasion,
                duration=old.duration,
            )
        if whole == new:
            return read._replace(message=new)
        return ThreadEntry(whole, None, provisional=False)

    def _has_lost_result(self, old: Message, read_index: int) -> bool:
        """Return whether the reading has less of a call's result than is stored."""
        new = self._read[read_index].message
        following = self._read[read_index + 1 : read_index + 2]
        is_answered = any(entry.message.occasion == ANSWER for entry in following)
        if new.role in SPEECH_ROLES or (new.role, new.text) != (old.role, old.text):
            return False
        if new.is_own_call or new.is_refused or is_answered:
            return False
        if new.role == "edit":  # Its output is the new text, and no result.
            return old.failed and new.output == old.output
        if self._has_bad_lines and len(new.output) < len(old.output):
            return True
        has_other_end = new.exit_code not in (None, old.exit_code) or new.failed > old.failed
        return old.output.startswith(new.output) and not has_other_end
