"""Store transcripts' slices in the archive, dropping what is excluded, forgotten or a copy.

This module also has the functions that add rows, which merging a backup shares.
"""

import os
import sqlite3
from typing import NamedTuple

from backstory.agents.message import Message
from backstory.agents.recorder import ReaderState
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
    unpack_block,
    withhold_title,
)
from backstory.history.checkouts import CheckoutTable
from backstory.history.reread import Rereading
from backstory.history.sources import PendingRead
from backstory.history.totals import update_session_totals
from backstory.history.transcripts import TranscriptSlice
from backstory.history.withheld import WithholdingFilter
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
from backstory.store.switch import OffPeriod


class IngestRules(NamedTuple):
    """What decides a session's project, and whether its messages may be stored."""

    checkouts: CheckoutTable
    projects: KnownProjects
    tombstones: list[Tombstone]
    off_periods: list[OffPeriod]


class TranscriptWriter:
    """Stores the slices of one transcript, in order, inside the caller's transaction."""

    def __init__(self, db: sqlite3.Connection, rules: IngestRules, pending: PendingRead) -> None:
        self._db = db
        self._rules = rules
        self._pending = pending
        self._source = find_or_add_source(db, pending.job.path, pending.job.agent)
        self._filter = WithholdingFilter(db, rules.off_periods, pending)
        self._rereading: Rereading | None = None
        self._is_first_slice = True
        self._is_from_start = False
        self._has_failed = False
        self._has_withheld = False  # Something was left out, and is read again if rules change.
        self._has_met_forgotten = False
        self._must_hide_branch = False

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
        """Store a slice, and save its cursor unless it has to wait for the rest of a rereading."""
        if piece.from_start:  # In a store of many conversations, each starts anew.
            self._is_from_start = self._is_first_slice = True
            self._has_met_forgotten = False
        if piece.state.session:
            self._store_session(piece)
        if piece.is_last or (piece.moves_cursor and not self._rereading):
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
            self._has_withheld = self._must_hide_branch = True
            if row and state.parent:  # A nested subagent finds the top session by this thread.
                self._find_or_add_thread(session, state)
            if self._is_from_start:  # Whatever is stored stays as it is.
                self._make_provisional_permanent()
            return

        if not row:
            session = insert_session(db, state.agent, native_id, checkout_id)
        cutoff = max(covering, key=lambda tombstone: tombstone.cutoff_time, default=None)
        self._store_blocks(piece, session, cutoff)
        if not self._rereading:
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
        """Append a slice's new messages to its thread, or merge them with an earlier reading."""
        db = self._db
        thread = self._find_or_add_thread(session, piece.state)
        if self._is_first_slice:
            self._is_first_slice = False
            self._rereading = self._start_rereading(session, thread)
        self._filter.start_slice(piece)
        for block in piece.blocks:
            allowed = self._filter_block(block, session, piece.state, cutoff)
            if self._rereading:
                self._rereading.blocks += allowed
                continue
            for new_block in allowed:
                append_block(db, new_block, session=session, thread=thread, source=self._source)
        if self._rereading and piece.ends_conversation:
            has_bad_lines = bool(piece.cursor.bad_lines)
            may_lack_messages = has_bad_lines or self._rules.projects.exclusions
            has_replay = self._is_from_start and bool(piece.state.parent or piece.state.forked_from)
            self._rereading.merge(
                skips_replay=has_replay and self._pending.may_be_damaged,
                has_bad_lines=has_bad_lines,
                is_reader_the_change=self._pending.has_new_reader and not may_lack_messages,
            )
            self._rereading = None

    def _start_rereading(self, session: int, thread: int) -> Rereading | None:
        """Return a rereading if the thread has blocks that this reading may give again."""
        if self._is_from_start:
            rows = self._db.execute("SELECT min(id) FROM blocks WHERE thread = ?", (thread,))
        else:
            query = "SELECT min(id) FROM blocks WHERE source = ? AND provisional AND thread = ?"
            rows = self._db.execute(query, (self._source, thread))
        (first_block,) = rows.fetchone()
        if first_block is None:
            return None
        return Rereading(
            self._db, session=session, thread=thread, source=self._source, first_block=first_block
        )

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
    ) -> list[PackedBlock]:
        """Return a block's messages as blocks, less those withheld, excluded or already stored.

        A rereading also gets those that its own session has.
        """
        projects = self._rules.projects
        owners = find_key_owners(self._db, block.keys)
        if self._rereading:
            owners = {key: owner for key, owner in owners.items() if owner != session}
        has_duplicates = len(set(block.keys)) < len(block.keys)
        may_withhold = self._filter.may_withhold(block, cutoff)
        if not (has_duplicates or may_withhold or owners or projects.exclusions):
            return [block]  # The usual case needs no unpacking.
        messages = unpack_block(block.body)
        withheld = self._filter.find_withheld(messages, cutoff)
        allowed: dict[int, Message] = {}
        for message in messages:
            if message.key in withheld:
                tombstone_keys(self._db, [message.key], withheld[message.key])
                self._has_withheld = self._has_met_forgotten = self._must_hide_branch = True
            elif projects.is_message_excluded(message):
                self._has_withheld = True
            elif (owner := owners.get(message.key)) is None:
                allowed.setdefault(message.key, message)
            elif owner != session:  # Another session has it, which makes this one its fork.
                self._has_withheld = True
                if not state.subagent:
                    set_fork_origin(self._db, session, owner)
        return list(pack_blocks(list(allowed.values()), provisional=block.provisional))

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
        if self._must_hide_branch:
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
