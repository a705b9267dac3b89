"""Read a session as it stands now: what the archive has, and what only its transcript has so far.

Nothing is written, and no lock is taken.
"""

import os
import sqlite3
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from backstory.agents.message import Message
from backstory.agents.recorder import ReaderState
from backstory.agents.registry import AGENT_TITLES, load_agent
from backstory.core.paths import Environment
from backstory.history.blocks import unpack_block
from backstory.history.reader import History
from backstory.history.sources import (
    PendingRead,
    TranscriptFile,
    find_pending_reads,
    get_modified_time,
    load_transcript_roots,
    log_stamp,
    scan_transcripts,
)
from backstory.history.transcripts import TranscriptSlice, read_slices
from backstory.history.withheld import WithholdingFilter, load_off_periods
from backstory.store.history_db import load_tombstones
from backstory.store.request import WEB_SESSION

_MAX_UNARCHIVED_BYTES = 40_000_000
# These are searched for an id that came with no agent, since they name their files after it.
_AGENTS_WITH_NAMED_FILES = ("claude-code", "codex", "pi", "omp", "qwen", "copilot-cli", "gemini")
_GEMINI_ID_CHARS = 8  # Gemini puts only the start of the id in a file's name.


class TurnMessage(NamedTuple):
    """A message, with the ref of its session and the number of its turn."""

    ref: str
    turn: int
    message: Message


class LiveSession:
    """One session's archived and not yet archived messages, less any excluded or forgotten."""

    def __init__(self, history: History, environment: Environment, name: str) -> None:
        """Look up a session by its ref, or by the agent's own id alone."""
        self._history = history
        self._environment = environment
        self._agent, _, self._id = name.partition(":")
        if not (self._id and self._agent in AGENT_TITLES):
            self._agent, self._id = "", name
        row = history.db.execute(
            "SELECT id, agent, native_id, place FROM sessions"
            " WHERE native_id = ?1 AND agent = ifnull(?2, agent) UNION ALL"
            " SELECT sessions.id, agent, native_id, place FROM threads JOIN sessions"
            " ON sessions.id = session WHERE is_session AND subagent = ?1",
            (self._id, self._agent or None),
        ).fetchone()
        self.session_row = 0
        self._is_hidden = False
        if row:
            self.session_row, self._agent, self._id, checkout_id = row
            self._is_hidden = checkout_id in history.projects.hidden_checkout_ids

    @property
    def ref(self) -> str:
        """The session's reference, `agent:id`, or only the id if the agent is unknown."""
        return f"{self._agent}:{self._id}" if self._agent else self._id

    def read_messages(self, since: int = 0, *, with_subagents: bool = True) -> list[TurnMessage]:
        """Return the messages in order, from the start of the turn under way at `since`."""
        if self._is_hidden:
            return []
        db = self._history.db
        turn_started, first_turn = db.execute(
            "SELECT ifnull(max(started), 0), ifnull(max(turn), 0) FROM blocks JOIN threads"
            " ON threads.id = thread WHERE session = ? AND subagent = '' AND opens_turn"
            " AND started <= ?",
            (self.session_row, since),
        ).fetchone()
        archived = self._history.read_messages(self.session_row, turn_started)
        by_key = {message.key: message for message in archived}
        for message in self._read_unarchived(since if with_subagents else None):
            is_seen = db.execute("SELECT 1 FROM seen WHERE key = ?", (message.key,)).fetchone()
            if message.key in by_key or not is_seen:  # A call may have got its result since.
                by_key[message.key] = message
        messages: list[TurnMessage] = []
        turn = max(0, first_turn - 1)
        start = 0
        for message in sorted(by_key.values(), key=lambda message: message.time):
            if message.opens_turn:
                turn += 1
                if message.time <= since:
                    start = len(messages)
            messages.append(TurnMessage(self.ref, turn, message))
        return messages[start:]

    def find_turn_number(self, now: int) -> int:
        """Return the number of the session's latest turn, or 0 if it is unknown."""
        messages = self.read_messages(now, with_subagents=False)
        return messages[-1].turn if messages else 0

    def find_activity_time(self, since: int, until: int) -> int:
        """Return the time of a message after `since` and up to `until`, or 0 if there is none."""
        query = "SELECT ended FROM sessions WHERE id = ? AND ended > ? AND ended <= ?"
        if row := self._history.db.execute(query, (self.session_row, since, until)).fetchone():
            return int(row[0])
        session_files = filter(self._is_session_file, self._files)
        if not any(get_modified_time(file.path) > since for file in session_files):
            return 0
        times = (message.time for message in self._read_unarchived(others_since=None))
        return max((time for time in times if since < time <= until), default=0)

    @cached_property
    def _files(self) -> list[TranscriptFile]:
        """Every transcript of the session's agent, or of the likely agents if that is unknown."""
        if self.ref == WEB_SESSION:
            return []
        saved_roots = load_transcript_roots(self._history.db)
        candidates = [self._agent] if self._agent else _AGENTS_WITH_NAMED_FILES
        agents = [name for name in candidates if name in AGENT_TITLES]
        roots = [
            (name, root) for name in agents for root in load_agent(name).roots(self._environment)
        ]
        roots += [(name, root) for name, root in saved_roots if name in agents]
        existing = ((name, root.resolve()) for name, root in roots if os.path.exists(root))  # noqa: PTH110 (it never raises)
        files, _ = scan_transcripts(list(dict.fromkeys(existing)))
        return files

    def _is_session_file(self, file: TranscriptFile) -> bool:
        """Return whether a file is named after this session, or is its agent's database."""
        id_in_name = self._id[:_GEMINI_ID_CHARS] if file.agent == "gemini" else self._id
        is_agents_database = bool(self._agent) and file.path.endswith(b".db")
        return os.fsencode(id_in_name) in file.path or is_agents_database

    def _read_unarchived(self, others_since: int | None) -> Iterator[Message]:
        """Yield the session's messages from the unread parts of its files, up to a size limit.

        A subagent's file may have a name of its own, so the agent's other files are read too if
        they have changed since `others_since`.
        """
        session_files = [file for file in self._files if self._is_session_file(file)]
        other_files = []
        if others_since is not None:
            agents = {file.agent for file in session_files}
            other_files = [
                file
                for file in self._files
                if file.agent in agents
                and get_modified_time(file.path) >= others_since
                and file not in session_files
            ]
        pending_reads = find_pending_reads(self._history.db, session_files)
        pending_reads += reversed(find_pending_reads(self._history.db, other_files))
        bytes_left = _MAX_UNARCHIVED_BYTES
        for pending in pending_reads:
            cost = 0 if pending.job.path.endswith(b".db") else pending.unread_bytes
            if cost <= bytes_left:
                bytes_left -= cost
                yield from self._read_allowed(pending)

    def _read_allowed(self, pending: PendingRead) -> Iterator[Message]:
        """Yield a transcript's new messages of this session, less any excluded or withheld."""
        history = self._history
        for state, messages in _read_pending(history.db, self._environment, pending):
            start = self._find_allowed_start(state)
            if start is None:
                continue
            self._agent = state.agent
            for message in messages:
                if message.time >= start and not history.projects.is_message_excluded(message):
                    yield message

    def _find_allowed_start(self, state: ReaderState) -> int | None:
        """Return the time from which a transcript's messages are not forgotten, usually 0.

        Return None if the transcript is another session's, excluded, or wholly forgotten.
        """
        projects = self._history.projects
        is_this_session = self._id in (state.session, state.parent)
        if not is_this_session or projects.is_folder_excluded(state.first_cwd):
            return None
        cutoffs = []
        for tombstone in load_tombstones(self._history.db):
            project = projects.find_by_folder(state.first_cwd) or ""
            if tombstone.covers(state.agent, self._id, project, projects.checkouts):
                if tombstone.before is None:
                    return None
                cutoffs.append(tombstone.before)
        return max(cutoffs, default=0)


def read_unarchived_messages(
    db: sqlite3.Connection, environment: Environment, agent: str, transcript: Path
) -> Iterator[Message]:
    """Yield the redacted messages at the end of a transcript that the archive has yet to read.

    The first few may be in the archive too. Nothing is yielded if too much is unread.
    """
    if not transcript.is_file():
        return
    status = transcript.stat()
    path = os.fsencode(transcript.resolve())
    file = TranscriptFile(
        agent, path, status.st_size, log_stamp(load_agent(agent), os.fsdecode(path), status)
    )
    for pending in find_pending_reads(db, [file]):
        if pending.unread_bytes <= _MAX_UNARCHIVED_BYTES:
            for _, messages in _read_pending(db, environment, pending):
                yield from messages


def _read_pending(
    db: sqlite3.Connection, environment: Environment, pending: PendingRead
) -> Iterator[tuple[ReaderState, Iterator[Message]]]:
    """Yield each slice's state and its messages, less those forgotten or said while off."""
    withholding = WithholdingFilter(db, load_off_periods(db, environment), pending)

    def unpack_allowed(piece: TranscriptSlice) -> Iterator[Message]:
        withholding.start_slice(piece)
        for block in piece.blocks:
            messages = unpack_block(block.body)
            withheld = withholding.find_withheld(messages)
            yield from (message for message in messages if message.key not in withheld)

    for piece in read_slices(pending.job):
        yield piece.state, unpack_allowed(piece)
