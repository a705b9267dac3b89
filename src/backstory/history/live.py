"""A session as it stands now: what the archive has, and what only its transcript has so far.

Nothing is written, and no lock is taken.
"""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from backstory.agents.message import Message
from backstory.agents.reader import ReaderState
from backstory.agents.registry import AGENT_TITLES, load_agent
from backstory.core.paths import Environment
from backstory.history import sources
from backstory.history.blocks import unpack_block
from backstory.history.reader import History
from backstory.history.sources import TranscriptFile, find_pending_reads, transcript_stamp
from backstory.history.transcripts import read_slices
from backstory.store.history_db import load_tombstones
from backstory.store.request import WEB_SESSION

_BYTES_AT_MOST = 40_000_000
# For an id that came with no agent. These name their files after it.
_LIKELY = ("claude-code", "codex", "pi", "omp", "qwen", "copilot-cli", "gemini")


class TurnMessage(NamedTuple):
    ref: str
    turn: int
    message: Message


class LiveSession:
    """What is excluded or forgotten is left out."""

    def __init__(self, history: History, environment: Environment, name: str) -> None:
        """`name` is a ref, or the agent's own id alone."""
        agent, _, id = name.partition(":")
        self._agent, self._id = (agent, id) if id and agent in AGENT_TITLES else ("", name)
        self._history, self._environment = history, environment
        found = history.db.execute(
            "SELECT id, agent, native_id, place FROM sessions"
            " WHERE native_id = ?1 AND agent = ifnull(?2, agent) UNION ALL"
            " SELECT sessions.id, agent, native_id, place FROM threads JOIN sessions"
            " ON sessions.id = session WHERE is_session AND subagent = ?1",
            (self._id, self._agent or None),
        ).fetchone()
        self.session_row, self._is_hidden = 0, False
        if found:
            self.session_row, self._agent, self._id, place = found
            self._is_hidden = place in history.projects.hidden_checkout_ids

    @property
    def ref(self) -> str:
        return f"{self._agent}:{self._id}" if self._agent else self._id

    def read_messages(self, since: int = 0, *, with_subagents: bool = True) -> list[TurnMessage]:
        """In order, from the start of the turn that was under way at that time."""
        if self._is_hidden:
            return []
        db, history = self._history.db, self._history
        opened, turn = db.execute(
            "SELECT ifnull(max(started), 0), ifnull(max(turn), 0) FROM blocks JOIN threads"
            " ON threads.id = thread WHERE session = ? AND subagent = '' AND opens_turn"
            " AND started <= ?",
            (self.session_row, since),
        ).fetchone()
        entries = {one.key: one for one in history.read_messages(self.session_row, opened)}
        for one in self._unread(since if with_subagents else None):
            is_seen = db.execute("SELECT 1 FROM seen WHERE key = ?", (one.key,)).fetchone()
            if one.key in entries or not is_seen:  # A call may have got its result since.
                entries[one.key] = one
        moments, turn, start = list[TurnMessage](), max(0, turn - 1), 0
        for one in sorted(entries.values(), key=lambda one: one.time):
            if one.role == "user":
                turn, start = turn + 1, len(moments) if one.time <= since else start
            moments.append(TurnMessage(self.ref, turn, one))
        return moments[start:]

    def find_turn_number(self, now: int) -> int:
        """0 if that is not known."""
        return max(
            (one.turn for one in self.read_messages(now, with_subagents=False)[-1:]), default=0
        )

    def find_activity_time(self, since: int, until: int) -> int:
        """The time of something that it did between these two, or else 0."""
        query = "SELECT ended FROM sessions WHERE id = ? AND ended > ? AND ended <= ?"
        if found := self._history.db.execute(query, (self.session_row, since, until)).fetchone():
            return int(found[0])
        if not any(_modified(one) > since for one in self._files if self._is_named(one)):
            return 0
        return max((one.time for one in self._unread(None) if since < one.time <= until), default=0)

    @cached_property
    def _files(self) -> list[sources.TranscriptFile]:
        if self.ref == WEB_SESSION:
            return []
        known = self._history.db.execute("SELECT * FROM roots").fetchall()
        names = [one for one in ([self._agent] if self._agent else _LIKELY) if one in AGENT_TITLES]
        roots = [
            (name, root) for name in names for root in load_agent(name).roots(self._environment)
        ]
        roots += [(name, Path(os.fsdecode(root))) for name, root in known if name in names]
        there = ((name, root.resolve()) for name, root in roots if os.path.exists(root))  # noqa: PTH110 (it never raises)
        return sources.scan_transcripts(list(dict.fromkeys(there)))[0]

    def _is_named(self, file: sources.TranscriptFile) -> bool:
        """Gemini puts only the start of the id in the name. A database has every session."""
        mark = self._id[:8] if file.agent == "gemini" else self._id
        return os.fsencode(mark) in file.path or (file.path.endswith(b".db") and bool(self._agent))

    def _unread(self, others_since: int | None) -> Iterator[Message]:
        """A subagent's file may have a name of its own, so others that are new can be read too."""

        def is_new(file: sources.TranscriptFile) -> bool:
            return others_since is not None and _modified(file) >= others_since

        db, room = self._history.db, _BYTES_AT_MOST
        named = [one for one in self._files if self._is_named(one)]
        agents = {one.agent for one in named}
        others = [
            one for one in self._files if one.agent in agents and is_new(one) and one not in named
        ]
        for work in (
            *sources.find_pending_reads(db, named),
            *sources.find_pending_reads(db, others)[::-1],
        ):
            cost = work.unread_bytes * (not work.job.path.endswith(b".db"))
            if cost <= room:
                room -= cost
                for piece in read_slices(work.job):
                    if (start := self._admits_from(piece.state)) is not None:
                        self._agent = piece.state.agent
                        entries = (
                            one for block in piece.blocks for one in unpack_block(block.body)
                        )
                        excludes = self._history.projects.is_message_excluded
                        yield from (e for e in entries if e.time >= start and not excludes(e))

    def _admits_from(self, state: ReaderState) -> int | None:
        known = self._history.projects
        if self._id not in (state.session, state.parent) or known.is_folder_excluded(
            state.first_cwd
        ):
            return None
        covering = [
            one.before
            for one in load_tombstones(self._history.db)
            if one.covers(
                state.agent, self._id, known.find_by_folder(state.first_cwd) or "", known.checkouts
            )
        ]
        return None if None in covering else max(filter(None, covering), default=0)


def _modified(file: sources.TranscriptFile) -> int:
    times = [0]
    for path in (file.path, file.path + b"-wal"):
        with suppress(OSError):
            times.append(Path(os.fsdecode(path)).stat().st_mtime_ns // 1_000_000)
    return max(times)


# The end of one transcript, which the archive does not have yet. Nothing is written.


def read_unarchived_messages(
    db: sqlite3.Connection, agent: str, transcript: Path
) -> Iterator[Message]:
    """Redacted. The first few may be in the archive too."""
    if not transcript.is_file():
        return
    status = transcript.stat()
    file = TranscriptFile(
        agent, os.fsencode(transcript.resolve()), status.st_size, transcript_stamp(status)
    )
    for work in find_pending_reads(db, [file]):
        for piece in read_slices(work.job) if work.unread_bytes <= _BYTES_AT_MOST else ():
            for block in piece.blocks:
                yield from unpack_block(block.body)
