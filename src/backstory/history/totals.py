"""Keep a session's row in step with its blocks: its times, its counts and its title."""

import sqlite3
from collections.abc import Iterable

from backstory.agents.message import Message
from backstory.core.text import shorten_line
from backstory.history.blocks import MAX_TITLE_CHARS, unpack_block
from backstory.store.history_db import TITLE_FROM_PROMPT, TITLE_WITHHELD


def update_session_totals(db: sqlite3.Connection, session: int) -> None:
    """Recompute a session's times, counts and fallback title from its blocks.

    A session with no blocks gets a NULL `started`.
    """
    blocks = "FROM blocks JOIN threads ON threads.id = thread WHERE session = :id"
    db.execute(
        "UPDATE sessions SET (started, ended, prompts, length) = (SELECT min(started), max(ended),"
        f" ifnull(sum(opens_turn), 0), ifnull(sum(length), 0) {blocks}) WHERE id = :id",
        {"id": session},
    )
    db.execute("UPDATE sessions SET branch = '' WHERE id = ? AND started IS NULL", (session,))
    (rank,) = db.execute("SELECT title_rank FROM sessions WHERE id = ?", (session,)).fetchone()
    if rank in (TITLE_FROM_PROMPT, TITLE_WITHHELD):
        first_blocks = db.execute(
            f"SELECT body FROM blocks WHERE id IN (SELECT blocks.id {blocks}"
            " ORDER BY NOT opens_turn, blocks.id LIMIT 3) ORDER BY NOT opens_turn, id",
            {"id": session},
        ).fetchall()
        title = _choose_title(unpack_block(body)[0] for (body,) in first_blocks)
        db.execute("UPDATE sessions SET title = ? WHERE id = ?", (title, session))


def _choose_title(messages: Iterable[Message]) -> str:
    """Return the first prompt that says more than "hi" or "continue", or else the first text."""
    fallback = ""
    for message in messages:
        title = shorten_line(message.text, MAX_TITLE_CHARS)
        if message.role == "user" and len(title) > len("please continue"):
            return title
        fallback = fallback or title
    return fallback
