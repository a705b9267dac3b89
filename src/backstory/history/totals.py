"""Keep a session's row in step with its blocks: its times, its counts and its title."""

import sqlite3

from backstory.history.blocks import load_block_messages
from backstory.history.titles import choose_title
from backstory.store.history_db import TITLE_FROM_PROMPT, TITLE_WITHHELD, TYPED_TURN

# A title is chosen again whenever a session grows, so only its start is read.
_MAX_BLOCKS_READ = 40


def update_session_totals(db: sqlite3.Connection, session: int) -> None:
    """Recompute a session's times, counts and fallback title from its blocks.

    A session with no blocks gets a NULL `started`.
    """
    blocks = "FROM blocks JOIN threads ON threads.id = thread WHERE session = :id"
    db.execute(
        "UPDATE sessions SET (started, ended, prompts, length) = (SELECT min(started), max(ended),"
        f" ifnull(sum(opens_turn = {TYPED_TURN}), 0),"
        f" ifnull(sum(length), 0) {blocks}) WHERE id = :id",
        {"id": session},
    )
    db.execute("UPDATE sessions SET branch = '' WHERE id = ? AND started IS NULL", (session,))
    (rank,) = db.execute("SELECT title_rank FROM sessions WHERE id = ?", (session,)).fetchone()
    if rank in (TITLE_FROM_PROMPT, TITLE_WITHHELD):
        query = f"SELECT blocks.id {blocks} ORDER BY subagent != '', blocks.id LIMIT :limit"
        rows = db.execute(query, {"id": session, "limit": _MAX_BLOCKS_READ}).fetchall()
        title = choose_title(
            message for (block_id,) in rows for message in load_block_messages(db, block_id)
        )
        db.execute("UPDATE sessions SET title = ? WHERE id = ?", (title if rows else "", session))
