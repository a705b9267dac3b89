"""Read the archive, less whatever the user has since excluded."""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from backstory.agents.entries import SPEECH, Entry
from backstory.agents.registry import agent_name
from backstory.base.environment import Environment
from backstory.base.errors import NoMatch, NotFound, listing
from backstory.base.settings import Settings
from backstory.base.text import valid_unicode
from backstory.base.times import from_milliseconds
from backstory.history.blocks import unpack
from backstory.history.database import TITLE_FROM_AGENT, TITLE_FROM_PERSON
from backstory.history.known_projects import KnownProjects

_BLANK = Entry("tool", "", own=True)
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


class Outline(NamedTuple):
    """Enough of a session to tell that it has changed."""

    row: int
    ref: str
    id: str
    project: str
    ended: int
    length: int
    title: str
    """Only one that the agent or a person gave it."""


class Block(NamedTuple):
    id: int
    session: int
    thread: int
    turn: int
    place: int
    agent: str
    entries: list[Entry]


class History:
    """A view for one request. Sessions are named here by their row in the archive."""

    def __init__(
        self, db: sqlite3.Connection, environment: Environment, settings: Settings
    ) -> None:
        self.db = db
        self.projects = KnownProjects(db, environment, settings)
        self._blocks: dict[int, Block | None] = {}

    # Sessions.

    @cached_property
    def _hidden(self) -> frozenset[int]:
        query = "SELECT id FROM sessions WHERE place IN (SELECT value FROM json_each(?))"
        return frozenset(
            row for (row,) in self.db.execute(query, (json.dumps(self.projects.hidden_places),))
        )

    def rows(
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

    def describe(self, rows: Iterable[int]) -> dict[int, Session]:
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

    def outlines(self) -> tuple[list[Outline], list[Outline]]:
        """The latest first: those that are shown, and those that are hidden."""
        found = self.db.execute(
            "SELECT sessions.id, agent || ':' || native_id, native_id, project, ended, length,"
            " iif(title_rank IN (?, ?), title, '') FROM sessions JOIN places ON places.id = place"
            " WHERE started IS NOT NULL ORDER BY ended DESC, native_id",
            (TITLE_FROM_AGENT, TITLE_FROM_PERSON),
        )
        both: tuple[list[Outline], list[Outline]] = ([], [])
        for one in map(Outline._make, found):
            both[one.row in self._hidden].append(one)
        return both

    def lengths(self, rows: Iterable[int]) -> tuple[dict[int, int], float]:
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

    def agent_named(self, given: str) -> str:
        """Also one that we do not know, and that has handed its transcripts in."""
        is_held = self.db.execute("SELECT 1 FROM sessions WHERE agent = ?", (given,)).fetchone()
        return given if is_held else agent_name(given)

    def parts_of(self, ref: str) -> tuple[str | None, str]:
        """The agent, if it names one, and the start of an id."""
        prefix, _, rest = valid_unicode(ref).strip().partition(":")
        if rest and prefix == "session":
            return self.parts_of(rest)
        return (self.agent_named(prefix), rest) if rest else (None, prefix)

    def resolve(self, ref: str, *, include_hidden: bool = False) -> tuple[int, int | None]:
        """The session that a ref or a unique start of one names; and the thread, for a subagent."""
        agent, start = self.parts_of(ref)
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
            raise NotFound(f"{ref!r} could be {listing(refs)}. Give more of it.")
        return found[0][2], found[0][3]

    def lineage(self, agent: str, native_id: str) -> dict[str, int | None]:
        """A session and those that it was forked from, each with its row if it is held."""
        line: dict[str, int | None] = {}
        query = "SELECT id, forked_from FROM sessions WHERE native_id = ? AND agent = ?"
        while native_id and native_id not in line:
            row, origin = self.db.execute(query, (native_id, agent)).fetchone() or (None, "")
            line[native_id], native_id = row, origin
        return line

    # What was said and done.

    def block(self, id: int) -> Block | None:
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

    def blocks_of(self, session: int) -> Iterator[Block]:
        """The main thread, then each subagent's."""
        return self._select("WHERE session = ? ORDER BY subagent != '', thread, blocks.id", session)

    def entries_of(self, session: int, since: int = 0, until: int | None = None) -> Iterator[Entry]:
        """Between two times, both included. The main thread, then each subagent's."""
        condition = (
            "WHERE session = ? AND blocks.ended >= ? ORDER BY subagent != '', thread, blocks.id"
        )
        for block in self._select(condition, session, since):
            yield from (one for one in block.entries if since <= one.time <= (until or one.time))

    def end_of(self, agent: str, native_id: str) -> Iterator[Entry]:
        """The last turns of a session's main thread, in order; none if it is not held."""
        rows = self.db.execute(
            "SELECT blocks.id, session FROM blocks JOIN threads ON threads.id = thread"
            " JOIN sessions ON sessions.id = session WHERE native_id = ?"
            " AND agent = ifnull(?, agent) AND subagent = '' ORDER BY 1 DESC LIMIT ?",
            (native_id, agent or None, _BLOCKS_CACHED),
        ).fetchall()
        for id, session in reversed(rows):
            if session not in self._hidden and (block := self.block(id)):
                yield from block.entries

    def after(self, block: Block, position: int) -> list[Entry]:
        """What follows in its thread, as far as the next few blocks."""
        later = self._select(
            "WHERE thread = ? AND blocks.id > ? ORDER BY 1 LIMIT 4", block.thread, block.id
        )
        return [*block.entries[position + 1 :], *(one for part in later for one in part.entries)]

    def blocks_after(self, id: int) -> Iterator[Block]:
        return self._select("WHERE blocks.id > ? ORDER BY blocks.id", id)

    def turn(self, thread: int, number: int) -> list[Entry]:
        blocks = self._select("WHERE thread = ? AND turn = ? ORDER BY 1", thread, number)
        return [entry for part in blocks for entry in part.entries]

    def answer_to(self, block: Block) -> Entry | None:
        """The answer that ended this block's turn."""
        query = "SELECT max(id) FROM blocks WHERE thread = ? AND turn = ?"
        last = self.block(self.db.execute(query, (block.thread, block.turn)).fetchone()[0] or 0)
        return next(
            (entry for entry in reversed(last.entries if last else ()) if entry.final), None
        )

    def _select(self, condition: str, *values: int) -> Iterator[Block]:
        for *columns, body in self.db.execute(f"{_BLOCKS} {condition}", values):
            entries = unpack(body)
            if self.projects.exclusions:  # Blanked, since postings name entries by position.
                entries = [_BLANK if self.projects.excludes(e) else e for e in entries]
            yield Block._make((*columns, entries))

    def leading_up_to(self, block: Block, position: int) -> Entry | None:
        """What a message responds to: for an answer, its turn's prompt; else the message before."""
        is_answer = block.entries[position].final
        condition = "AND opens_turn" if is_answer else ""
        earlier = block.entries[:position]
        while True:
            for entry in reversed(earlier):
                if entry.role == "user" or (entry.role in SPEECH and not is_answer):
                    return entry
            query = f"SELECT max(id) FROM blocks WHERE thread = ? AND id < ? {condition}"
            (previous,) = self.db.execute(query, (block.thread, block.id)).fetchone()
            if not previous or not (found := self.block(previous)):
                return None
            block, earlier = found, found.entries


def latest_start_by_agent(db: sqlite3.Connection) -> dict[str, int]:
    """Return when each agent's latest session started, counting hidden sessions too."""
    query = "SELECT agent, max(started) FROM sessions WHERE started IS NOT NULL GROUP BY agent"
    return dict(db.execute(query))
