"""Store the slices of one transcript: drop what is excluded, forgotten or a copy; keep the rest."""

import os
import sqlite3
from collections.abc import Iterator
from typing import NamedTuple

from backstory.agents.entries import Message
from backstory.agents.recorder import ReaderState
from backstory.base.text import shorten_line
from backstory.history import edits
from backstory.history.blocks import PackedBlock, pack_blocks, unpack_block
from backstory.history.database import TITLE_FROM_AGENT, TITLE_FROM_PERSON
from backstory.history.known_projects import KnownProjects
from backstory.history.places import CheckoutTable
from backstory.history.rereading import RereadComparer
from backstory.history.slices import TranscriptSlice
from backstory.history.sources import PendingRead
from backstory.history.tombstones import Tombstone
from backstory.llm.child import is_model_call_folder


class IngestRules(NamedTuple):
    checkouts: CheckoutTable
    projects: KnownProjects
    tombstones: list[Tombstone]


class TranscriptWriter:
    def __init__(self, db: sqlite3.Connection, rules: IngestRules, work: PendingRead) -> None:
        self._db = db
        self._rules = rules
        self._work = work
        self._is_first_slice = True
        self._is_from_start = False
        self._rereading: RereadComparer | None = None
        self._withheld = False
        self._met_forgotten = False
        self._is_kept_out = False
        self._has_failed = False
        job = work.job
        db.execute(
            "INSERT OR IGNORE INTO sources (path, agent) VALUES (?, ?)", (job.path, job.agent)
        )
        (self._source,) = db.execute(
            "SELECT id FROM sources WHERE path = ?", (job.path,)
        ).fetchone()

    def store_slice(self, piece: TranscriptSlice) -> None:
        """Whatever is wrong with this transcript becomes its problem, and stops no other."""
        if self._has_failed:
            return
        problem = piece.problem if piece.is_failure else ""
        if not problem:
            self._db.execute("SAVEPOINT slice")
            try:
                self._store(piece)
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

    def _store(self, piece: TranscriptSlice) -> None:
        if piece.from_start:  # In a store of many conversations, each starts anew.
            self._is_from_start, self._rereading = True, None
        if piece.state.session:
            self._store_blocks(piece)
        self._is_first_slice = False
        is_comparing = self._rereading and self._rereading.is_comparing
        if piece.is_last or (piece.moves_cursor and not is_comparing):
            self._move_cursor(piece)

    def _store_blocks(self, piece: TranscriptSlice) -> None:
        db, state, rules = self._db, piece.state, self._rules
        native_id = self._top_session(state)
        row = db.execute(
            "SELECT id, place FROM sessions WHERE native_id = ? AND agent = ?",
            (native_id, state.agent),
        ).fetchone()
        if not (row or piece.blocks):
            return
        place_id = row[1] if row else rules.checkouts.find_or_add(state.first_cwd, state.remote)
        if row and self._is_from_start and state.first_cwd and not rules.checkouts[place_id][0].cwd:
            # Some agents tell the folder late. Every entry gains it, and so is stored anew.
            place_id = rules.checkouts.find_or_add(state.first_cwd, state.remote)
            db.execute("UPDATE sessions SET place = ? WHERE id = ?", (place_id, row[0]))
        place, project = rules.checkouts[place_id]
        covering = [
            tombstone
            for tombstone in rules.tombstones
            if tombstone.covers(state.agent, native_id, project, rules.checkouts.by_id)
        ]
        whole = next((tombstone for tombstone in covering if tombstone.before is None), None)
        if whole:
            edits.tombstone_keys(
                db, (key for block in piece.blocks for key in block.keys), whole.id
            )
        excluded = rules.projects.exclusions.excludes_checkout(project, place)
        if (
            whole
            or excluded
            or is_model_call_folder(state.first_cwd)
            or rules.projects.exclusions.excludes_path(os.fsdecode(self._work.job.path))
        ):
            self._withheld = self._is_kept_out = True
            if row and state.parent:  # Its own subagents name it, and not the session at the top.
                self._thread(row[0], state)
            if self._is_from_start:  # Whatever is held stays as it is.
                self._settle_provisional()
            return

        session = row[0] if row else self._add_session(state.agent, native_id, place_id)
        thread = self._thread(session, state)
        if self._is_from_start:
            self._rereading = self._rereading or RereadComparer(db, thread, self._source)
        elif self._is_first_slice:
            query = "SELECT id FROM blocks WHERE source = ? AND provisional"
            for (block_id,) in db.execute(query, (self._source,)).fetchall():
                edits.truncate_block(db, block_id)
        cutoff = max(covering, key=lambda tombstone: tombstone.before or 0, default=None)
        if self._is_from_start and piece.is_last:
            self._settle_provisional()
        for block in piece.blocks:
            for fresh in self._new_parts(block, session, state, cutoff):
                edits.append_block(db, fresh, session=session, thread=thread, source=self._source)
        origin = (state.agent, state.forked_from)
        if self._met_forgotten or any((t.agent, t.session) == origin for t in rules.tombstones):
            edits.withhold_title(db, session)
        self._describe(session, piece)
        edits.update_session_totals(db, session)

    def _settle_provisional(self) -> None:
        """The lines that would have completed these blocks are gone from the file."""
        query = "UPDATE blocks SET provisional = 0 WHERE source = ? AND provisional"
        self._db.execute(query, (self._source,))

    def _top_session(self, state: ReaderState) -> str:
        """A subagent belongs to the session that a person started, however deep it is."""
        if not state.parent:
            return state.session
        row = self._db.execute(
            "SELECT native_id FROM threads JOIN sessions ON sessions.id = session"
            " WHERE is_session AND subagent = ? AND agent = ?",
            (state.parent, state.agent),
        ).fetchone()
        return row[0] if row else state.parent

    def _add_session(self, agent: str, native_id: str, place: int) -> int:
        query = "INSERT INTO sessions (agent, native_id, place) VALUES (?, ?, ?)"
        return self._db.execute(query, (agent, native_id, place)).lastrowid or 0

    def _thread(self, session: int, state: ReaderState) -> int:
        subagent = state.subagent if state.subagent != state.session or state.parent else ""
        identity = (session, subagent)
        query = "SELECT id FROM threads WHERE session = ? AND subagent = ?"
        if row := self._db.execute(query, identity).fetchone():
            return int(row[0])
        query = "INSERT INTO threads VALUES (NULL, ?, ?, ?)"
        return self._db.execute(query, (*identity, bool(state.parent))).lastrowid or 0

    def _new_parts(
        self, block: PackedBlock, session: int, state: ReaderState, cutoff: Tombstone | None
    ) -> Iterator[PackedBlock]:
        seen = edits.find_key_owners(self._db, block.keys)
        rereading = self._rereading if self._rereading and self._rereading.is_comparing else None
        before = (cutoff and cutoff.before) or 0
        is_plain = len(set(block.keys)) == len(block.keys) and block.started >= before
        if is_plain and not (seen or rereading or self._rules.projects.exclusions):
            yield block
            return
        kept: dict[int, Message] = {}
        for entry in unpack_block(block.body):
            if cutoff and entry.time < before:
                edits.tombstone_keys(self._db, [entry.key], cutoff.id)
                self._withheld = self._met_forgotten = True
            elif self._rules.projects.is_message_excluded(entry):
                self._withheld = True
            elif entry.key in seen and not (rereading and rereading.is_expected(entry.key)):
                self._note_copy(session, seen[entry.key], state)
            elif not (
                rereading and rereading.match_or_truncate(entry, provisional=block.provisional)
            ):
                if rereading:  # The first difference has withdrawn the rest, keys and all.
                    rereading, seen = None, edits.find_key_owners(self._db, block.keys)
                if entry.key not in seen:
                    kept.setdefault(entry.key, entry)
        yield from pack_blocks(list(kept.values()), provisional=block.provisional)

    def _note_copy(self, session: int, owner: int | None, state: ReaderState) -> None:
        self._withheld |= owner != session
        self._met_forgotten |= owner is None
        if owner not in (None, session) and not state.subagent:
            self._db.execute(
                "UPDATE sessions SET forked_from = (SELECT native_id FROM sessions WHERE id = ?)"
                " WHERE id = ?",
                (owner, session),
            )

    def _describe(self, session: int, piece: TranscriptSlice) -> None:
        state = piece.state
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
        if piece.title and not state.subagent:
            rank = TITLE_FROM_PERSON if piece.title_is_chosen else TITLE_FROM_AGENT
            self._db.execute(
                "UPDATE sessions SET title = ?1, title_rank = ?2"
                " WHERE id = ?3 AND title_rank <= ?2",
                (shorten_line(piece.title, edits.MAX_TITLE_CHARS), rank, session),
            )

    def _move_cursor(self, piece: TranscriptSlice) -> None:
        values = piece.cursor._asdict() | {
            "stamp": self._work.stamp if piece.is_last else "",
            "version": self._work.version,
            "problem": piece.problem,
        }
        self._db.execute(
            f"UPDATE sources SET {', '.join(f'{name} = :{name}' for name in values)},"
            " withheld = withheld OR :withheld WHERE id = :id",
            values | {"withheld": self._withheld, "id": self._source},
        )
        if self._is_kept_out or self._met_forgotten:
            edits.strip_cursor_branches(self._db, "id = ?", self._source)
