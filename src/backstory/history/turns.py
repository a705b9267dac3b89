"""Read single turns of a session's main thread, without reading the whole session."""

from typing import NamedTuple

from backstory.agents.message import Message
from backstory.history.reader import History

_MAIN_BLOCKS = "FROM blocks JOIN threads ON threads.id = thread WHERE session = ? AND subagent = ''"
_PROJECT_SESSIONS = "FROM sessions JOIN places ON places.id = place WHERE project = ? AND prompts"


class TurnId(NamedTuple):
    """A session's row, and the number of a turn of its main thread."""

    session: int
    turn: int


def read_main_turn(history: History, turn: TurnId) -> list[Message]:
    """Return a turn's messages, or none if the session has no such turn."""
    ids = history.db.execute(f"SELECT blocks.id {_MAIN_BLOCKS} AND turn = ? ORDER BY 1", turn)
    blocks = (history.load_block(id) for (id,) in ids.fetchall())
    return [message for block in blocks if block for message in block.messages]


def find_turn_at(history: History, session: int, time: int) -> TurnId:
    """Return the turn that a session was in at a time, such as that of a subagent's message."""
    query = f"SELECT ifnull(max(turn), 0) {_MAIN_BLOCKS} AND started <= ?"
    return TurnId(session, history.db.execute(query, (session, time)).fetchone()[0])


def find_next_session(history: History, project: str, time: int) -> tuple[int, int] | None:
    """Return the row and the start of the next session that a person began in a project."""
    query = f"SELECT sessions.id, started, place {_PROJECT_SESSIONS} AND started > ? ORDER BY 2"
    row = history.db.execute(f"{query} LIMIT 1", (project, time)).fetchone()
    return row[:2] if row and row[2] not in history.projects.hidden_checkout_ids else None


def has_session_ended_between(history: History, project: str, start: int, end: int) -> bool:
    """Return whether any of a project's sessions ended after `start` and before `end`."""
    query = f"SELECT 1 {_PROJECT_SESSIONS} AND ended > ? AND ended < ?"
    return history.db.execute(query, (project, start, end)).fetchone() is not None
