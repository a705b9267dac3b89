"""Read sessions and messages from the archive, less whatever the user has since excluded."""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from backstory.agents.message import SPEECH_ROLES, Message
from backstory.agents.registry import resolve_agent_name
from backstory.core.errors import NoMatch, NotFound, join_names
from backstory.core.paths import Environment
from backstory.core.settings import Settings
from backstory.core.text import replace_surrogates
from backstory.core.time import from_milliseconds
from backstory.history.blocks import unpack_block
from backstory.projects.groups import KnownProjects
from backstory.store.history_db import (
    PROGRAM_TURN,
    TITLE_FROM_AGENT,
    TITLE_FROM_PERSON,
    TYPED_TURN,
)

# Replaces an excluded message, since the history index refers to messages by their position.
_BLANK_MESSAGE = Message("tool", "", is_own_call=True)
_MAX_CACHED_BLOCKS = 64
_SELECT_BLOCKS = (
    "SELECT blocks.id, session, thread, turn, place, agent, body FROM blocks"
    " JOIN threads ON threads.id = thread JOIN sessions ON sessions.id = session"
)
# Whether nothing but another program's prompts opened a session's turns.
_IS_PROGRAM_SESSION = (
    "(prompts = 0 AND (SELECT ifnull(min(opens_turn), 0) FROM blocks JOIN threads"
    f" ON threads.id = thread WHERE session = sessions.id AND opens_turn) = {PROGRAM_TURN})"
)


class Session(NamedTuple):
    """An archived session, without its messages."""

    ref: str
    id: str
    """The agent's own id for it."""
    agent: str
    project: str
    title: str
    started: datetime
    ended: datetime
    prompts: int
    """How many prompts a person typed."""
    branch: str
    cwd: str
    forked_from: str


class SessionOutline(NamedTuple):
    """Enough of a session to tell that it has changed."""

    row: int
    ref: str
    id: str
    project: str
    ended: int
    length: int
    title: str
    """Empty unless the agent or a person gave it a title."""


class HistoryBlock(NamedTuple):
    """A stored turn, or part of a long one, with its messages unpacked."""

    id: int
    session: int
    thread: int
    turn: int
    checkout_id: int
    agent: str
    messages: list[Message]


class History:
    """A view of the archive for one request.

    A session is identified by its row id. It is "hidden" if the user has excluded its checkout.
    """

    def __init__(
        self, db: sqlite3.Connection, environment: Environment, settings: Settings
    ) -> None:
        self.db = db
        self.projects = KnownProjects(db, environment, settings)
        self._block_cache: dict[int, HistoryBlock | None] = {}

    def list_session_rows(
        self,
        *,
        agent: str | None = None,
        project: str | None = None,
        since: int | None = None,
        until: int | None = None,
        with_programs: bool = False,
    ) -> list[int]:
        """Return the rows of the visible sessions that meet these conditions, the latest first.

        The sessions that another program ran for itself are left out, unless `with_programs`.
        """
        rows = self.db.execute(
            "SELECT sessions.id FROM sessions JOIN places ON places.id = place"
            " WHERE agent = ifnull(?, agent) AND project = ifnull(?, project)"
            " AND ended >= ifnull(?, ended) AND started < ifnull(?, started + 1)"
            f" AND (? OR NOT {_IS_PROGRAM_SESSION}) ORDER BY ended DESC, native_id",
            (agent, project, since, until, with_programs),
        )
        return [row for (row,) in rows if row not in self._hidden_rows]

    def load_sessions(self, rows: Iterable[int]) -> dict[int, Session]:
        """Load sessions by row, in the order given, leaving out any that are gone."""
        records = self.db.execute(
            "SELECT sessions.id, native_id, agent, project, title, started, ended, prompts, branch,"
            " cwd, forked_from FROM json_each(?) AS wanted JOIN sessions ON sessions.id = value"
            " JOIN places ON places.id = place WHERE started IS NOT NULL ORDER BY wanted.key",
            (json.dumps(list(rows)),),
        )
        sessions = {}
        for row, id, agent, project, title, started, ended, *rest in records:
            prompts, branch, cwd, forked_from = rest
            sessions[row] = Session(
                ref=f"{agent}:{id}",
                id=id,
                agent=agent,
                project=project,
                title=title,
                started=from_milliseconds(started),
                ended=from_milliseconds(ended),
                prompts=prompts,
                branch=branch,
                cwd=cwd,
                forked_from=forked_from,
            )
        return sessions

    def load_outlines(self) -> tuple[list[SessionOutline], list[SessionOutline]]:
        """Return the outlines of the visible sessions and of the hidden ones, the latest first."""
        rows = self.db.execute(
            "SELECT sessions.id, agent || ':' || native_id, native_id, project, ended, length,"
            " iif(title_rank IN (?, ?), title, '') FROM sessions JOIN places ON places.id = place"
            " WHERE started IS NOT NULL ORDER BY ended DESC, native_id",
            (TITLE_FROM_AGENT, TITLE_FROM_PERSON),
        )
        visible: list[SessionOutline] = []
        hidden: list[SessionOutline] = []
        for outline in map(SessionOutline._make, rows):
            (hidden if outline.row in self._hidden_rows else visible).append(outline)
        return visible, hidden

    def find_last_block_ids(self) -> dict[int, int]:
        """Return the id of each session's newest block, which changes when it gains a message."""
        query = (
            "SELECT session, max((SELECT max(id) FROM blocks WHERE thread = threads.id))"
            " FROM threads GROUP BY session"
        )
        return dict(self.db.execute(query))

    def load_session_lengths(self, rows: Iterable[int]) -> tuple[dict[int, int], float]:
        """Return the length of each of these sessions, and the mean length of all sessions."""
        query = "SELECT id, length FROM sessions WHERE id IN (SELECT value FROM json_each(?))"
        lengths = dict(self.db.execute(query, (json.dumps(list(rows)),)))
        mean = self.db.execute("SELECT avg(length) FROM sessions WHERE started IS NOT NULL")
        return lengths, mean.fetchone()[0] or 1.0

    def count_by_agent(self) -> dict[str, int]:
        """Count each agent's sessions, and the subagents that have a session id of their own."""
        return dict(
            self.db.execute(
                "SELECT agent, sum(EXISTS (SELECT 1 FROM blocks WHERE thread = threads.id))"
                " FROM threads JOIN sessions ON sessions.id = session"
                " WHERE is_session OR subagent = '' GROUP BY agent"
            )
        )

    def agents(self) -> list[str]:
        """Return the name of every agent that has a session in the archive, hidden or not."""
        return [agent for (agent,) in self.db.execute("SELECT DISTINCT agent FROM sessions")]

    def start_times(self) -> dict[str, int | None]:
        """Return when each session started, by ref. A session with no messages has None."""
        return dict(self.db.execute("SELECT agent || ':' || native_id, started FROM sessions"))

    def resolve_agent(self, name: str) -> str:
        """Return an agent's canonical name. An unknown agent is accepted if it has sessions."""
        has_sessions = self.db.execute("SELECT 1 FROM sessions WHERE agent = ?", (name,)).fetchone()
        return name if has_sessions else resolve_agent_name(name)

    def split_ref(self, ref: str) -> tuple[str | None, str]:
        """Split a ref into its agent, or None if it names none, and the start of a session id."""
        prefix, _, rest = replace_surrogates(ref).strip().partition(":")
        if rest and prefix == "session":
            return self.split_ref(rest)
        return (self.resolve_agent(prefix), rest) if rest else (None, prefix)

    def resolve_ref(self, ref: str, *, include_hidden: bool = False) -> tuple[int, int | None]:
        """Return the row of the session that a ref, or a unique prefix of a ref, names.

        The second value is the thread if the ref names a subagent, and otherwise None.
        """
        agent, id_prefix = self.split_ref(ref)
        rows = self.db.execute(
            "SELECT DISTINCT agent, iif(is_session, subagent, native_id) AS name, session,"
            " iif(is_session, threads.id, NULL) FROM threads JOIN sessions ON sessions.id = session"
            " WHERE started IS NOT NULL AND agent = ifnull(?1, agent)"
            " AND substr(name, 1, length(?2)) = ?2 AND ?2 != ''"
            " UNION SELECT agent, native_id, id, NULL FROM sessions"
            " WHERE started IS NOT NULL AND agent = ifnull(?1, agent) AND native_id = ?2",
            (agent, id_prefix),
        ).fetchall()
        matches = [
            (f"{agent}:{id}", id, session, thread)
            for agent, id, session, thread in rows
            if include_hidden or session not in self._hidden_rows
        ]
        matches = [match for match in matches if match[1] == id_prefix] or matches
        if not matches:
            raise NoMatch(f"No session matches {ref!r}. `backstory sessions` lists them.")
        if len(matches) > 1:
            refs = [full_ref for full_ref, *_ in matches]
            raise NotFound(f"{ref!r} could be {join_names(refs)}. Give more of it.")
        _, _, session, thread = matches[0]
        return session, thread

    def load_fork_chain(self, agent: str, native_id: str) -> dict[str, int | None]:
        """Map the ids of a session and those it was forked from to rows, or None if not stored."""
        chain: dict[str, int | None] = {}
        query = "SELECT id, forked_from FROM sessions WHERE native_id = ? AND agent = ?"
        while native_id and native_id not in chain:
            row, origin = self.db.execute(query, (native_id, agent)).fetchone() or (None, "")
            chain[native_id] = row
            native_id = origin
        return chain

    def load_block(self, id: int) -> HistoryBlock | None:
        """Return the block with this id, or None if it is gone. Recent blocks are cached."""
        if id not in self._block_cache:
            if len(self._block_cache) > _MAX_CACHED_BLOCKS:
                self._block_cache.clear()
            self._block_cache[id] = next(self._select_blocks("WHERE blocks.id = ?", id), None)
        return self._block_cache[id]

    def block_starts(
        self, sessions: list[int], since: int, until: int | None
    ) -> list[tuple[int, int, int]]:
        """List these sessions' blocks that started from `since` and before `until`.

        Each is given as its session, its start time, and 1 if it opens with a typed prompt.
        """
        return self.db.execute(
            f"SELECT session, blocks.started, opens_turn = {TYPED_TURN}"
            " FROM blocks JOIN threads ON threads.id = thread"
            " WHERE session IN (SELECT value FROM json_each(?)) AND blocks.started >= ?"
            " AND blocks.started < ifnull(?, blocks.started + 1)",
            (json.dumps(sessions), since, until),
        ).fetchall()

    def read_blocks(self, session: int) -> Iterator[HistoryBlock]:
        """Yield a session's blocks: the main thread's, then each subagent's."""
        clauses = "WHERE session = ? ORDER BY subagent != '', thread, blocks.id"
        return self._select_blocks(clauses, session)

    def read_messages(
        self, session: int, since: int = 0, until: int | None = None
    ) -> Iterator[Message]:
        """Yield a session's messages between two times, both included, the main thread's first."""
        clauses = (
            "WHERE session = ? AND blocks.ended >= ? ORDER BY subagent != '', thread, blocks.id"
        )
        for block in self._select_blocks(clauses, session, since):
            for message in block.messages:
                if message.time >= since and (not until or message.time <= until):
                    yield message

    def read_last_messages(self, agent: str, native_id: str) -> Iterator[Message]:
        """Yield, in order, the messages of the last turns of a visible session's main thread."""
        rows = self.db.execute(
            "SELECT blocks.id, session FROM blocks JOIN threads ON threads.id = thread"
            " JOIN sessions ON sessions.id = session WHERE native_id = ?"
            " AND agent = ifnull(?, agent) AND subagent = '' ORDER BY 1 DESC LIMIT ?",
            (native_id, agent or None, _MAX_CACHED_BLOCKS),
        ).fetchall()
        for id, session in reversed(rows):
            block = None if session in self._hidden_rows else self.load_block(id)
            if block:
                yield from block.messages

    def read_messages_after(self, block: HistoryBlock, position: int) -> list[Message]:
        """Return the messages after `position` in a block, and in its thread's next 4 blocks."""
        messages = block.messages[position + 1 :]
        clauses = "WHERE thread = ? AND blocks.id > ? ORDER BY 1 LIMIT 4"
        for later in self._select_blocks(clauses, block.thread, block.id):
            messages += later.messages
        return messages

    def read_blocks_after(self, id: int) -> Iterator[HistoryBlock]:
        """Yield the blocks of all sessions that were stored after the block with this id."""
        return self._select_blocks("WHERE blocks.id > ? ORDER BY blocks.id", id)

    def read_turn(self, thread: int, number: int) -> list[Message]:
        """Return the archived messages of one numbered turn of a thread, in order."""
        blocks = self._select_blocks("WHERE thread = ? AND turn = ? ORDER BY 1", thread, number)
        return [message for block in blocks for message in block.messages]

    def find_turn_answer(self, block: HistoryBlock) -> Message | None:
        """Return the assistant's answer that ended this block's turn, if there is one."""
        query = "SELECT max(id) FROM blocks WHERE thread = ? AND turn = ?"
        (last_id,) = self.db.execute(query, (block.thread, block.turn)).fetchone()
        last_block = self.load_block(last_id or 0)
        if not last_block:
            return None
        return next((message for message in reversed(last_block.messages) if message.final), None)

    def read_prompts_back_from(self, block: HistoryBlock, limit: int) -> list[tuple[int, Message]]:
        """Return the number and the prompt of this block's turn, and of the turns before it."""
        clauses = "WHERE thread = ? AND blocks.id <= ? AND opens_turn ORDER BY 1 DESC LIMIT ?"
        blocks = self._select_blocks(clauses, block.thread, block.id, limit)
        return [(block.turn, block.messages[0]) for block in blocks]

    def find_preceding_message(self, block: HistoryBlock, position: int) -> Message | None:
        """Return what a message responds to: a final answer's prompt, or else the last speech."""
        is_answer = block.messages[position].final
        condition = "AND opens_turn" if is_answer else ""
        query = f"SELECT max(id) FROM blocks WHERE thread = ? AND id < ? {condition}"
        earlier = block.messages[:position]
        while True:
            for message in reversed(earlier):
                if message.opens_turn or (message.role in SPEECH_ROLES and not is_answer):
                    return message
            (previous_id,) = self.db.execute(query, (block.thread, block.id)).fetchone()
            previous = self.load_block(previous_id) if previous_id else None
            if not previous:
                return None
            block = previous
            earlier = block.messages

    @cached_property
    def _hidden_rows(self) -> frozenset[int]:
        """The rows of the sessions whose checkouts are excluded."""
        query = "SELECT id FROM sessions WHERE place IN (SELECT value FROM json_each(?))"
        rows = self.db.execute(query, (json.dumps(self.projects.hidden_checkout_ids),))
        return frozenset(row for (row,) in rows)

    def _select_blocks(self, clauses: str, *values: int) -> Iterator[HistoryBlock]:
        """Yield the blocks that these SQL clauses select, with excluded messages blanked."""
        for *columns, body in self.db.execute(f"{_SELECT_BLOCKS} {clauses}", values):
            messages = unpack_block(body)
            if self.projects.exclusions:
                messages = [
                    _BLANK_MESSAGE if self.projects.is_message_excluded(message) else message
                    for message in messages
                ]
            yield HistoryBlock._make((*columns, messages))


def latest_start_by_agent(db: sqlite3.Connection) -> dict[str, int]:
    """Return when each agent's latest session started, counting hidden sessions too."""
    query = "SELECT agent, max(started) FROM sessions WHERE started IS NOT NULL GROUP BY agent"
    return dict(db.execute(query))
