"""Read single turns of a session's main thread, without reading the whole session."""

from bisect import bisect_right
from itertools import accumulate
from typing import NamedTuple

from backstory.agents.message import Message
from backstory.history.reader import History

_MAIN_BLOCKS = "FROM blocks JOIN threads ON threads.id = thread WHERE session = ? AND subagent = ''"
_PROJECT_SESSIONS = "FROM sessions JOIN places ON places.id = place WHERE project = ? AND prompts"


class TurnId(NamedTuple):
    """A session's row, and the number of a turn of its main thread."""

    session: int
    turn: int


class MainThread:
    """A session's main thread, whose blocks are listed once so that each turn is quick to find."""

    def __init__(self, history: History, session: int) -> None:
        self._history = history
        query = f"SELECT started, turn, blocks.id {_MAIN_BLOCKS} ORDER BY blocks.id"
        rows = history.db.execute(query, (session,)).fetchall()
        self._blocks_by_turn: dict[int, list[int]] = {}
        for _, turn, id in rows:
            self._blocks_by_turn.setdefault(turn, []).append(id)
        rows.sort()
        self._starts = [started for started, _, _ in rows]
        self._turns = list(accumulate((turn for _, turn, _ in rows), max, initial=0))

    def read_turn(self, turn: int) -> list[Message]:
        """Return a turn's messages, or none if the session has no such turn."""
        blocks = map(self._history.load_block, self._blocks_by_turn.get(turn, ()))
        return [message for block in blocks if block for message in block.messages]

    def find_turn_at(self, time: int) -> int:
        """Return the number of the turn that the session was in at a time."""
        return self._turns[bisect_right(self._starts, time)]


def find_turn_at(history: History, session: int, time: int) -> TurnId:
    """Return the turn that a session was in at a time, such as that of a subagent's message."""
    return TurnId(session, MainThread(history, session).find_turn_at(time))


def find_next_session(history: History, project: str, time: int) -> tuple[int, int] | None:
    """Return the row and the start of the next session that a person began in a project."""
    query = f"SELECT sessions.id, started, place {_PROJECT_SESSIONS} AND started > ? ORDER BY 2"
    row = history.db.execute(f"{query} LIMIT 1", (project, time)).fetchone()
    return row[:2] if row and row[2] not in history.projects.hidden_checkout_ids else None


def has_session_ended_between(history: History, project: str, start: int, end: int) -> bool:
    """Return whether any of a project's sessions ended after `start` and before `end`."""
    query = f"SELECT 1 {_PROJECT_SESSIONS} AND ended > ? AND ended < ?"
    return history.db.execute(query, (project, start, end)).fetchone() is not None
