"""Find the turn from which a search is made, so that its question is not given as the answer."""

from backstory.core.terms import split_terms
from backstory.history.reader import History
from backstory.store.request import Caller

_MAX_WAITING_BLOCKS = 8


def find_open_turns(history: History, caller: Caller | None, query: str) -> dict[int, int]:
    """Map the row of each session that is making this search to the time when its turn began."""
    rows = _find_sessions_waiting_for(history, query)
    if caller:
        native_id = caller.conversation_ref.rpartition(":")[2]
        named = history.db.execute("SELECT id FROM sessions WHERE native_id = ?", (native_id,))
        rows.update(row for (row,) in named.fetchall() if _is_mid_turn(history, row))
    turn_start = (
        "SELECT ifnull(max(started), 0) FROM blocks JOIN threads ON threads.id = thread"
        " WHERE session = ? AND opens_turn"
    )
    return {row: history.db.execute(turn_start, (row,)).fetchone()[0] for row in rows}


def _find_sessions_waiting_for(history: History, query: str) -> set[int]:
    """Return the sessions in which a call to Backstory with these words has no result yet.

    That finds the caller even if its client does not name the session.
    """
    terms = set(split_terms(query))
    waiting = history.db.execute(
        "SELECT id FROM blocks INDEXED BY provisional_blocks WHERE provisional"
        " ORDER BY ended DESC LIMIT ?",
        (_MAX_WAITING_BLOCKS,),
    )
    blocks = filter(None, (history.load_block(id) for (id,) in waiting.fetchall()))
    return {
        block.session
        for block in blocks
        for message in block.messages
        if message.is_own_call and message.text and terms <= set(split_terms(message.text))
    }


def _is_mid_turn(history: History, session: int) -> bool:
    """Return whether a session's latest turn has yet to be answered for good."""
    last = history.db.execute(
        "SELECT blocks.id, provisional FROM blocks JOIN threads ON threads.id = thread"
        " WHERE session = ? AND subagent = '' ORDER BY 1 DESC LIMIT 1",
        (session,),
    ).fetchone()
    block = history.load_block(last[0]) if last else None
    return block is not None and (bool(last[1]) or not block.messages[-1].final)
