"""Store transcripts' slices in the archive, dropping what is excluded, forgotten or a copy.

This module also has the functions that add rows, which merging a backup shares.
"""

import os
import sqlite3
from collections.abc import Iterator
from typing import NamedTuple

from backstory.agents.message import Message
from backstory.agents.reader import ReaderState
from backstory.core.detach import is_model_call_folder
from backstory.core.text import shorten_line
from backstory.history.blocks import (
    MAX_TITLE_CHARS,
    PackedBlock,
    append_block,
    find_key_owners,
    pack_blocks,
    strip_cursor_branches,
    tombstone_keys,
    truncate_block,
    unpack_block,
    withhold_title,
)
from backstory.history.checkouts import CheckoutTable
from backstory.history.sources import PendingRead
from backstory.history.totals import update_session_totals
from backstory.history.transcripts import TranscriptSlice
from backstory.projects.checkout import (
    Checkout,
)
from backstory.projects.groups import (
    KnownProjects,
)
from backstory.store.history_db import (
    TITLE_FROM_AGENT,
    TITLE_FROM_PERSON,
    TITLE_FROM_PROMPT,
    Tombstone,
)


class IngestRules(NamedTuple):
    """What decides a session's project, and whether its messages may be stored."""

    checkouts: CheckoutTable
    projects: KnownProjects
    tombstones: list[Tombstone]


class _StoredMessage(NamedTuple):
    """Enough of an archived message to compare it with a new reading, and to find it again."""

    time: int
    content_hash: int
    block_id: int
    position: int
    provisional: bool
    is_same_source: bool


class TranscriptWriter:
    """Stores the slices of one transcript, in order, inside the caller's transaction."""

    def __init__(self, db: sqlite3.Connection, rules: IngestRules, pending: PendingRead) -> None:
        self._db = db
        self._rules = rules
        self._pending = pending
        self._source = find_or_add_source(db, pending.job.path, pending.job.agent)
        self._comparer: _RereadComparer | None = None
        self._is_first_slice = True
        self._is_from_start = False
        self._has_failed = False
        self._has_withheld = False  # Something was left out, and is read again if rules change.
        self._has_met_forgotten = False
        self._has_skipped_session = False

    def store_slice(self, piece: TranscriptSlice) -> None:
        """Store a slice, or else record the failure as this transcript's problem.

        After a failure, the transcript's other slices are ignored.
        """
        if self._has_failed:
            return
        problem = piece.problem if piece.is_failure else ""
        if not problem:
            self._db.execute("SAVEPOINT slice")
            try:
                self._store_and_advance(piece)
            except sqlite3.OperationalError:
                raise  # A full disk is nothing to do with this file.
            except Exception as error:
                self._db.execute("ROLLBACK TO slice")
                self._rules.checkouts.reload()
                problem = f"could not be stored ({type(error).__name__}); please report this"
            self._db.execute("RELEASE slice")
        if problem:  # The stamp stays old, so the next run tries again.
            self._has_failed = True
            self._db.execute("UPDATE sources SET problem = ? WHERE id = ?", (problem, self._source))

    def _store_and_advance(self, piece: TranscriptSlice) -> None:
        """Store a slice, and save its cursor unless a rereading is still being compared."""
        if piece.from_start:  # In a store of many conversations, each starts anew.
            self._is_from_start = True
            self._comparer = None
        if piece.state.session:
            self._store_session(piece)
        self._is_first_slice = False
        is_comparing = self._comparer and self._comparer.is_comparing
        if piece.is_last or (piece.moves_cursor and not is_comparing):
            self._save_cursor(piece)

    def _store_session(self, piece: TranscriptSlice) -> None:
        """Find or add a slice's session and store its blocks, unless excluded or forgotten."""
        db, state, checkouts = self._db, piece.state, self._rules.checkouts
        native_id = self._find_top_session_id(state)
        query = "SELECT id, place FROM sessions WHERE native_id = ? AND agent = ?"
        if row := db.execute(query, (native_id, state.agent)).fetchone():
            session, checkout_id = row
            checkout, _ = checkouts.by_id[checkout_id]
            if self._is_from_start and state.first_cwd and not checkout.cwd:
                # Some agents tell the folder late. Every message gains it, and so is stored anew.
                checkout_id = checkouts.find_or_add(state.first_cwd, state.remote)
                db.execute("UPDATE sessions SET place = ? WHERE id = ?", (checkout_id, session))
        elif piece.blocks:
            checkout_id = checkouts.find_or_add(state.first_cwd, state.remote)
        else:
            return

        checkout, project = checkouts.by_id[checkout_id]
        covering = [
            tombstone
            for tombstone in self._rules.tombstones
            if tombstone.covers(state.agent, native_id, project, checkouts.by_id)
        ]
        forgets_all = next((tombstone for tombstone in covering if tombstone.before is None), None)
        if forgets_all:
            keys = (key for block in piece.blocks for key in block.keys)
            tombstone_keys(db, keys, forgets_all.id)
        if forgets_all or self._is_excluded(state, checkout, project):
            self._has_withheld = self._has_skipped_session = True
            if row and state.parent:  # A nested subagent finds the top session by this thread.
                self._find_or_add_thread(session, state)
            if self._is_from_start:  # Whatever is stored stays as it is.
                self._make_provisional_permanent()
            return

        if not row:
            session = insert_session(db, state.agent, native_id, checkout_id)
        cutoff = max(covering, key=lambda tombstone: tombstone.cutoff_time, default=None)
        self._store_blocks(piece, session, cutoff)
        self._update_session(session, piece)

    def _is_excluded(self, state: ReaderState, checkout: Checkout, project: str) -> bool:
        """Return whether the settings exclude this transcript, or it is of our own model call."""
        exclusions = self._rules.projects.exclusions
        return (
            exclusions.excludes_checkout(project, checkout)
            or is_model_call_folder(state.first_cwd)
            or exclusions.excludes_path(os.fsdecode(self._pending.job.path))
        )

    def _store_blocks(self, piece: TranscriptSlice, session: int, cutoff: Tombstone | None) -> None:
        """Append a slice's new messages to its thread, in place of earlier provisional blocks."""
        db = self._db
        thread = self._find_or_add_thread(session, piece.state)
        if self._is_from_start:
            self._comparer = self._comparer or _RereadComparer(db, thread, self._source)
            if piece.is_last:
                self._make_provisional_permanent()
        elif self._is_first_slice:
            query = "SELECT id FROM blocks WHERE source = ? AND provisional"
            for (block_id,) in db.execute(query, (self._source,)).fetchall():
                truncate_block(db, block_id)
        for block in piece.blocks:
            for new_block in self._filter_block(block, session, piece.state, cutoff):
                append_block(db, new_block, session=session, thread=thread, source=self._source)

    def _make_provisional_permanent(self) -> None:
        """Keep this source's provisional blocks for good, as the lines to finish them are gone."""
        query = "UPDATE blocks SET provisional = 0 WHERE source = ? AND provisional"
        self._db.execute(query, (self._source,))

    def _find_top_session_id(self, state: ReaderState) -> str:
        """Return the agent's id of the session that a person started, however deep the subagent."""
        if not state.parent:
            return state.session
        row = self._db.execute(
            "SELECT native_id FROM threads JOIN sessions ON sessions.id = session"
            " WHERE is_session AND subagent = ? AND agent = ?",
            (state.parent, state.agent),
        ).fetchone()
        return row[0] if row else state.parent

    def _find_or_add_thread(self, session: int, state: ReaderState) -> int:
        """Return the id of this transcript's thread: the session's main one, or a subagent's."""
        is_main = state.subagent == state.session and not state.parent
        subagent = "" if is_main else state.subagent
        return find_or_add_thread(self._db, session, subagent, is_session=bool(state.parent))

    def _filter_block(
        self, block: PackedBlock, session: int, state: ReaderState, cutoff: Tombstone | None
    ) -> Iterator[PackedBlock]:
        """Yield a block's messages as blocks, less those forgotten, excluded or already stored."""
        owners = find_key_owners(self._db, block.keys)
        comparer = self._comparer if self._comparer and self._comparer.is_comparing else None
        forgotten_before = cutoff.cutoff_time if cutoff else 0
        has_duplicates = len(set(block.keys)) < len(block.keys)
        may_lose_messages = has_duplicates or block.started < forgotten_before
        if not (may_lose_messages or owners or comparer or self._rules.projects.exclusions):
            yield block  # The usual case needs no unpacking.
            return
        new_messages: dict[int, Message] = {}
        for message in unpack_block(block.body):
            if cutoff and message.time < forgotten_before:
                tombstone_keys(self._db, [message.key], cutoff.id)
                self._has_withheld = self._has_met_forgotten = True
            elif self._rules.projects.is_message_excluded(message):
                self._has_withheld = True
            elif message.key in owners and not (comparer and comparer.is_expected(message.key)):
                self._record_copy(session, owners[message.key], state)
            else:
                if comparer:
                    if comparer.match_or_truncate(message, provisional=block.provisional):
                        continue
                    # The first difference has removed the rest of the stored messages and keys.
                    comparer = None
                    owners = find_key_owners(self._db, block.keys)
                if message.key not in owners:
                    new_messages.setdefault(message.key, message)
        yield from pack_blocks(list(new_messages.values()), provisional=block.provisional)

    def _record_copy(self, session: int, owner: int | None, state: ReaderState) -> None:
        """Note a message that session `owner` already has, which makes this session its fork.

        An `owner` of None means that the message is forgotten.
        """
        if owner == session:
            return
        self._has_withheld = True
        if owner is None:
            self._has_met_forgotten = True
        elif not state.subagent:
            set_fork_origin(self._db, session, owner)

    def _update_session(self, session: int, piece: TranscriptSlice) -> None:
        """Update a session's branch, fork origin, title and totals after a slice is stored."""
        state = piece.state
        if self._has_met_forgotten or is_tombstoned(
            self._rules.tombstones, state.agent, state.forked_from
        ):
            withhold_title(self._db, session)
        self._db.execute(
            "UPDATE sessions SET"
            " branch = iif(:branch != '' AND (:main OR branch = ''), :branch, branch),"
            " forked_from = iif(:origin != '', :origin, forked_from) WHERE id = :id",
            {
                "branch": state.branch,
                "main": not state.subagent,
                "origin": state.forked_from,
                "id": session,
            },
        )
        if state.private_parts and not state.subagent:  # The agent's title may sum them up.
            self._db.execute(
                "UPDATE sessions SET title_rank = ? WHERE id = ? AND title_rank = ?",
                (TITLE_FROM_PROMPT, session, TITLE_FROM_AGENT),
            )
        if piece.title and not state.subagent:
            rank = TITLE_FROM_PERSON if piece.has_user_title else TITLE_FROM_AGENT
            self._db.execute(
                "UPDATE sessions SET title = ?1, title_rank = ?2"
                " WHERE id = ?3 AND title_rank <= ?2",
                (shorten_line(piece.title, MAX_TITLE_CHARS), rank, session),
            )
        update_session_totals(self._db, session)

    def _save_cursor(self, piece: TranscriptSlice) -> None:
        """Record how far the transcript is read. Only the last slice records the file's stamp."""
        values = piece.cursor._asdict() | {
            "stamp": self._pending.stamp if piece.is_last else "",
            "version": self._pending.version,
            "problem": piece.problem,
        }
        assignments = ", ".join(f"{name} = :{name}" for name in values)
        self._db.execute(
            f"UPDATE sources SET {assignments}, withheld = withheld OR :withheld WHERE id = :id",
            values | {"withheld": self._has_withheld, "id": self._source},
        )
        if self._has_skipped_session or self._has_met_forgotten:
            strip_cursor_branches(self._db, "id = ?", self._source)


def insert_session(db: sqlite3.Connection, agent: str, native_id: str, checkout_id: int) -> int:
    """Add an empty session, and return its row."""
    query = "INSERT INTO sessions (agent, native_id, place) VALUES (?, ?, ?)"
    return db.execute(query, (agent, native_id, checkout_id)).lastrowid or 0


def find_or_add_thread(
    db: sqlite3.Connection, session: int, subagent: str, *, is_session: bool
) -> int:
    """Return the id of a subagent's thread, or of the main one for "", adding it if it is new."""
    query = "SELECT id FROM threads WHERE session = ? AND subagent = ?"
    if row := db.execute(query, (session, subagent)).fetchone():
        return int(row[0])
    query = "INSERT INTO threads VALUES (NULL, ?, ?, ?)"
    return db.execute(query, (session, subagent, is_session)).lastrowid or 0


def find_or_add_source(db: sqlite3.Connection, path: bytes, agent: str) -> int:
    """Return the id of a transcript's row in `sources`, adding the row if it is new."""
    db.execute("INSERT OR IGNORE INTO sources (path, agent) VALUES (?, ?)", (path, agent))
    return int(db.execute("SELECT id FROM sources WHERE path = ?", (path,)).fetchone()[0])


def set_fork_origin(db: sqlite3.Connection, session: int, origin: int) -> None:
    """Record that `session` was forked from `origin`. Both are rows."""
    db.execute(
        "UPDATE sessions SET forked_from = (SELECT native_id FROM sessions WHERE id = ?)"
        " WHERE id = ?",
        (origin, session),
    )


def is_tombstoned(tombstones: list[Tombstone], agent: str, native_id: str) -> bool:
    """Return whether any of the tombstones names this very session."""
    return any(
        tombstone.agent == agent and tombstone.session == native_id for tombstone in tombstones
    )


class _RereadComparer:
    """Compares a transcript that is read again from its top with what is stored of its thread.

    That happens when the file was rewritten, moved or compressed, or when its reader improved. The
    new messages replace the stored ones from the first difference on. What the file has merely lost
    at its start or its end stays, as it would if the file were deleted.
    """

    def __init__(self, db: sqlite3.Connection, thread: int, source: int) -> None:
        self._db = db
        self._source = source
        self._stored: list[_StoredMessage] = []
        self._index_by_key: dict[int, int] = {}
        self._next_index: int | None = None  # The first new message decides where to start.
        rows = db.execute(
            "SELECT blocks.id, source, path, provisional, body FROM blocks"
            " LEFT JOIN sources ON sources.id = source WHERE thread = ? ORDER BY blocks.id",
            (thread,),
        )
        for block_id, block_source, path, provisional, body in rows:
            is_same_source = block_source == source
            # A file that is gone may have become this one, which then takes over what matches.
            if is_same_source or (path and not os.path.exists(path)):  # noqa: PTH110
                for position, message in enumerate(unpack_block(body)):
                    self._index_by_key[message.key] = len(self._stored)
                    stored = _StoredMessage(
                        message.time, hash(message), block_id, position, provisional, is_same_source
                    )
                    self._stored.append(stored)

    @property
    def is_comparing(self) -> bool:
        """Whether there are stored messages still to be compared."""
        return (self._next_index or 0) < len(self._stored)

    def is_expected(self, key: int) -> bool:
        """Return whether this key is among the stored messages that are still to be compared."""
        return self._index_by_key.get(key, -1) >= (self._next_index or 0)

    def match_or_truncate(self, message: Message, *, provisional: bool) -> bool:
        """Return whether a message equals the next stored one. If not, remove the stored rest."""
        index = self._index_by_key.get(message.key)
        if self._next_index is None:
            later = (i for i, stored in enumerate(self._stored) if stored.time >= message.time)
            self._next_index = next(later, len(self._stored)) if index is None else index
        if not self.is_comparing:
            return False
        expected = self._stored[self._next_index]
        is_same = expected.content_hash == hash(message)
        is_unfinished_copy = provisional and index == self._next_index
        if not expected.provisional and (is_same or is_unfinished_copy):
            self._next_index += 1
            if not expected.is_same_source and expected.position == 0:
                query = "UPDATE blocks SET source = ? WHERE id = ?"
                self._db.execute(query, (self._source, expected.block_id))
            return True
        for stored in self._stored[self._next_index :]:
            is_replaceable = stored.is_same_source or stored.provisional
            if is_replaceable and (stored is expected or stored.position == 0):
                truncate_block(self._db, stored.block_id, stored.position)
        del self._stored[self._next_index :]
        self._index_by_key.clear()
        return False
