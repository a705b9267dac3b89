"""Read the archive, less whatever the user has since excluded."""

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
from backstory.store.history_db import TITLE_FROM_AGENT, TITLE_FROM_PERSON

_BLANK = Message("tool", "", is_own_call=True)
_BLOCKS_CACHED = 64
_BLOCKS = (
    "SELECT blocks.id, session, thread, turn, place, agent, body FROM blocks"
    " JOIN threads ON threads.id = thread JOIN sessions ON sessions.id = session"
)


class Session(NamedTuple):
    ref: str
    id: str
    """The agent's own id for it."""
    agent: str
    project: str
    title: str
    started: datetime
    ended: datetime
    prompts: int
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
    """Only one that the agent or a person gave it."""


class HistoryBlock(NamedTuple):
    id: int
    session: int
    thread: int
    turn: int
    checkout_id: int
    agent: str
    messages: list[Message]


class History:
    """A view for one request. Sessions are named here by their row in the archive."""

    def __init__(
        self, db: sqlite3.Connection, environment: Environment, settings: Settings
    ) -> None:
        self.db = db
        self.projects = KnownProjects(db, environment, settings)
        self._blocks: dict[int, HistoryBlock | None] = {}

    # Sessions.

    @cached_property
    def _hidden(self) -> frozenset[int]:
        query = "SELECT id FROM sessions WHERE place IN (SELECT value FROM json_each(?))"
        return frozenset(
            row
            for (row,) in self.db.execute(query, (json.dumps(self.projects.hidden_checkout_ids),))
        )

    def list_session_rows(
        self,
        *,
        agent: str | None = None,
        project: str | None = None,
        since: int | None = None,
        until: int | None = None,
    ) -> list[int]:
        """The sessions that meet these conditions, the latest first."""
        found = self.db.execute(
            "SELECT sessions.id FROM sessions JOIN places ON places.id = place"
            " WHERE agent = ifnull(?, agent) AND project = ifnull(?, project)"
            " AND ended >= ifnull(?, ended) AND started < ifnull(?, started + 1)"
            " ORDER BY ended DESC, native_id",
            (agent, project, since, until),
        )
        return [row for (row,) in found if row not in self._hidden]

    def load_sessions(self, rows: Iterable[int]) -> dict[int, Session]:
        """In the order given; a session that is gone is left out."""
        found = self.db.execute(
            "SELECT sessions.id, native_id, agent, project, title, started, ended, prompts, branch,"
            " cwd, forked_from FROM json_each(?) AS wanted JOIN sessions ON sessions.id = value"
            " JOIN places ON places.id = place WHERE started IS NOT NULL ORDER BY wanted.key",
            (json.dumps(list(rows)),),
        )
        return {
            row: Session(
                f"{agent}:{id}", id, agent, project, title,
                from_milliseconds(started), from_milliseconds(ended), *rest,
            )
            for row, id, agent, project, title, started, ended, *rest in found
        }  # fmt: skip

    def load_outlines(self) -> tuple[list[SessionOutline], list[SessionOutline]]:
        """The latest first: those that are shown, and those that are hidden."""
        found = self.db.execute(
            "SELECT sessions.id, agent || ':' || native_id, native_id, project, ended, length,"
            " iif(title_rank IN (?, ?), title, '') FROM sessions JOIN places ON places.id = place"
            " WHERE started IS NOT NULL ORDER BY ended DESC, native_id",
            (TITLE_FROM_AGENT, TITLE_FROM_PERSON),
        )
        both: tuple[list[SessionOutline], list[SessionOutline]] = ([], [])
        for one in map(SessionOutline._make, found):
            both[one.row in self._hidden].append(one)
        return both

    def load_session_lengths(self, rows: Iterable[int]) -> tuple[dict[int, int], float]:
        """The length of each of these sessions, and the mean of all."""
        query = "SELECT id, length FROM sessions WHERE id IN (SELECT value FROM json_each(?))"
        lengths = dict(self.db.execute(query, (json.dumps(list(rows)),)))
        mean = self.db.execute("SELECT avg(length) FROM sessions WHERE started IS NOT NULL")
        return lengths, mean.fetchone()[0] or 1.0

    def count_by_agent(self) -> dict[str, int]:
        """Sessions held. A subagent counts where its client gives it a session id of its own."""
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
        """Return when each session started, by ref. One with nothing left in it has None."""
        return dict(self.db.execute("SELECT agent || ':' || native_id, started FROM sessions"))

    def resolve_agent(self, given: str) -> str:
        """Also one that we do not know, and that has handed its transcripts in."""
        is_held = self.db.execute("SELECT 1 FROM sessions WHERE agent = ?", (given,)).fetchone()
        return given if is_held else resolve_agent_name(given)

    def split_ref(self, ref: str) -> tuple[str | None, str]:
        """The agent, if it names one, and the start of an id."""
        prefix, _, rest = replace_surrogates(ref).strip().partition(":")
        if rest and prefix == "session":
            return self.split_ref(rest)
        return (self.resolve_agent(prefix), rest) if rest else (None, prefix)

    def resolve_ref(self, ref: str, *, include_hidden: bool = False) -> tuple[int, int | None]:
        """The session that a ref or a unique start of one names; and the thread, for a subagent."""
        agent, start = self.split_ref(ref)
        found = self.db.execute(
            "SELECT DISTINCT agent, iif(is_session, subagent, native_id) AS name, session,"
            " iif(is_session, threads.id, NULL) FROM threads JOIN sessions ON sessions.id = session"
            " WHERE started IS NOT NULL AND agent = ifnull(?1, agent)"
            " AND substr(name, 1, length(?2)) = ?2 AND ?2 != ''"
            " UNION SELECT agent, native_id, id, NULL FROM sessions"
            " WHERE started IS NOT NULL AND agent = ifnull(?1, agent) AND native_id = ?2",
            (agent, start),
        ).fetchall()
        found = [match for match in found if include_hidden or match[2] not in self._hidden]
        found = [match for match in found if match[1] == start] or found
        if not found:
            raise NoMatch(f"No session matches {ref!r}. `backstory sessions` lists them.")
        if len(found) > 1:
            refs = [f"{agent}:{name}" for agent, name, *_ in found]
            raise NotFound(f"{ref!r} could be {join_names(refs)}. Give more of it.")
        return found[0][2], found[0][3]

    def load_fork_chain(self, agent: str, native_id: str) -> dict[str, int | None]:
        """A session and those that it was forked from, each with its row if it is held."""
        line: dict[str, int | None] = {}
        query = "SELECT id, forked_from FROM sessions WHERE native_id = ? AND agent = ?"
        while native_id and native_id not in line:
            row, origin = self.db.execute(query, (native_id, agent)).fetchone() or (None, "")
            line[native_id], native_id = row, origin
        return line

    # What was said and done.

    def load_block(self, id: int) -> HistoryBlock | None:
        if id not in self._blocks:
            if len(self._blocks) > _BLOCKS_CACHED:
                self._blocks.clear()
            self._blocks[id] = next(self._select("WHERE blocks.id = ?", id), None)
        return self._blocks[id]

    def block_starts(
        self, sessions: list[int], since: int, until: int | None
    ) -> list[tuple[int, int, int]]:
        """List these sessions' blocks that started from `since` and before `until`.

        Each is given as its session, its start time, and 1 if it opens with a prompt, else 0.
        """
        return self.db.execute(
            "SELECT session, blocks.started, opens_turn"
            " FROM blocks JOIN threads ON threads.id = thread"
            " WHERE session IN (SELECT value FROM json_each(?)) AND blocks.started >= ?"
            " AND blocks.started < ifnull(?, blocks.started + 1)",
            (json.dumps(sessions), since, until),
        ).fetchall()

    def read_blocks(self, session: int) -> Iterator[HistoryBlock]:
        """The main thread, then each subagent's."""
        return self._select("WHERE session = ? ORDER BY subagent != '', thread, blocks.id", session)

    def read_messages(
        self, session: int, since: int = 0, until: int | None = None
    ) -> Iterator[Message]:
        """Between two times, both included. The main thread, then each subagent's."""
        condition = (
            "WHERE session = ? AND blocks.ended >= ? ORDER BY subagent != '', thread, blocks.id"
        )
        for block in self._select(condition, session, since):
            yield from (one for one in block.messages if since <= one.time <= (until or one.time))

    def read_last_messages(self, agent: str, native_id: str) -> Iterator[Message]:
        """The last turns of a session's main thread, in order; none if it is not held."""
        rows = self.db.execute(
            "SELECT blocks.id, session FROM blocks JOIN threads ON threads.id = thread"
            " JOIN sessions ON sessions.id = session WHERE native_id = ?"
            " AND agent = ifnull(?, agent) AND subagent = '' ORDER BY 1 DESC LIMIT ?",
            (native_id, agent or None, _BLOCKS_CACHED),
        ).fetchall()
        for id, session in reversed(rows):
            if session not in self._hidden and (block := self.load_block(id)):
                yield from block.messages

    def read_messages_after(self, block: HistoryBlock, position: int) -> list[Message]:
        """What follows in its thread, as far as the next few blocks."""
        later = self._select(
            "WHERE thread = ? AND blocks.id > ? ORDER BY 1 LIMIT 4", block.thread, block.id
        )
        return [*block.messages[position + 1 :], *(one for part in later for one in part.messages)]

    def read_blocks_after(self, id: int) -> Iterator[HistoryBlock]:
        return self._select("WHERE blocks.id > ? ORDER BY blocks.id", id)

    def read_turn(self, thread: int, number: int) -> list[Message]:
        blocks = self._select("WHERE thread = ? AND turn = ? ORDER BY 1", thread, number)
        return [entry for part in blocks for entry in part.messages]

    def find_turn_answer(self, block: HistoryBlock) -> Message | None:
        """The answer that ended this block's turn."""
        query = "SELECT max(id) FROM blocks WHERE thread = ? AND turn = ?"
        last = self.load_block(
            self.db.execute(query, (block.thread, block.turn)).fetchone()[0] or 0
        )
        return next(
            (entry for entry in reversed(last.messages if last else ()) if entry.final), None
        )

    def _select(self, condition: str, *values: int) -> Iterator[HistoryBlock]:
        for *columns, body in self.db.execute(f"{_BLOCKS} {condition}", values):
            entries = unpack_block(body)
            if self.projects.exclusions:  # Blanked, since postings name entries by position.
                entries = [_BLANK if self.projects.is_message_excluded(e) else e for e in entries]
            yield HistoryBlock._make((*columns, entries))

    def find_preceding_message(self, block: HistoryBlock, position: int) -> Message | None:
        """What a message responds to: for an answer, its turn's prompt; else the message before."""
        is_answer = block.messages[position].final
        condition = "AND opens_turn" if is_answer else ""
        earlier = block.messages[:position]
        while True:
            for entry in reversed(earlier):
                if entry.role == "user" or (entry.role in SPEECH_ROLES and not is_answer):
                    return entry
            query = f"SELECT max(id) FROM blocks WHERE thread = ? AND id < ? {condition}"
            (previous,) = self.db.execute(query, (block.thread, block.id)).fetchone()
            if not previous or not (found := self.load_block(previous)):
                return None
            block, earlier = found, found.messages


def latest_start_by_agent(db: sqlite3.Connection) -> dict[str, int]:
    """Return when each agent's latest session started, counting hidden sessions too."""
    query = "SELECT agent, max(started) FROM sessions WHERE started IS NOT NULL GROUP BY agent"
    return dict(db.execute(query))
