"""Erase from the archive, and keep out what was erased. The caller holds the writer's lock."""

import json
import re
import sqlite3
from collections.abc import Iterator

from backstory.core.errors import LockBusy, NotFound
from backstory.history.blocks import (
    rewrite_block,
    strip_cursor_branches,
    tombstone_keys,
    unpack_block,
    update_session_totals,
    withhold_title,
)
from backstory.history.ingest import mark_withheld_for_reread
from backstory.history.reader import Session
from backstory.projects.groups import load_checkouts
from backstory.store.history_db import (
    TITLE_FROM_PROMPT,
    TITLE_WITHHELD,
    Tombstone,
    get_meta,
    load_tombstones,
    set_meta,
    start_generation,
    transaction,
)


def find_covered_sessions(db: sqlite3.Connection, tombstone: Tombstone) -> list[int]:
    """The sessions that would lose something, the latest first."""
    places = load_checkouts(db)
    rows = db.execute(
        "SELECT id, agent, native_id, place FROM sessions WHERE started < ifnull(?, started + 1)"
        " ORDER BY ended DESC",
        (tombstone.before,),
    )
    return [
        row
        for row, agent, native_id, place in rows
        if tombstone.covers(agent, native_id, places[place][1], places)
    ]


def find_forgotten_sessions(
    db: sqlite3.Connection, agent: str | None, id_prefix: str
) -> list[tuple[str, int]]:
    """The refs of the forgotten sessions whose ids start so, each with its tombstone."""
    places, held = load_checkouts(db), load_tombstones(db)
    rows = db.execute(
        "SELECT agent, native_id, place FROM sessions WHERE started IS NULL"
        " AND agent = ifnull(?1, agent) AND substr(native_id, 1, length(?2)) = ?2 AND ?2 != ''",
        (agent, id_prefix),
    ).fetchall()
    found = {
        f"{agent}:{id}": one.id
        for agent, id, place in [one for one in rows if one[1] == id_prefix] or rows
        for one in held
        if one.covers(agent, id, places[place][1], places)
    }
    return [*found.items()]


def find_visiting_sessions(db: sqlite3.Connection, project: str) -> list[int]:
    """Sessions that began elsewhere, and worked in or named a folder of this project."""
    places = load_checkouts(db)
    inside = [id for id, (_, name) in places.items() if name == project]
    folders = {places[id][0].root or places[id][0].cwd for id in inside} - {""}
    mention = re.compile("|".join(rf"{re.escape(folder)}(?![\w.-])" for folder in folders) or "$^")
    rows = db.execute(
        "SELECT session, body FROM blocks JOIN threads ON threads.id = thread"
        " JOIN sessions ON sessions.id = session"
        " WHERE place NOT IN (SELECT value FROM json_each(?))",
        (json.dumps(inside),),
    )
    found: list[int] = []
    for session, body in rows:
        if session not in found and any(
            mention.search(f"{entry.cwd}\n{entry.text}") for entry in unpack_block(body)
        ):
            found.append(session)
    return found


def erase_from_history(
    db: sqlite3.Connection, tombstone: Tombstone, sessions: dict[int, Session]
) -> int:
    """Return the new tombstone's id. Until `scrub` has run, bytes may linger in the file."""
    with transaction(db):
        id = db.execute(
            "INSERT INTO tombstones VALUES (NULL, ?, ?, ?, ?, ?)", tombstone[1:]
        ).lastrowid
        assert id
        for session in sessions:
            keys = list(_erase_entries(db, session, tombstone.before))
            db.executemany("DELETE FROM seen WHERE key = ?", [(key,) for key in keys])
            tombstone_keys(db, keys, id)
            # A fork copies its original's title. The row stays, to tie subagents and forks to it.
            for related in _with_forks(db, session):
                withhold_title(db, related)
                update_session_totals(db, related)
        of_session = (
            "json_extract(CAST(state AS TEXT), '$.session') IN (SELECT value FROM json_each(?))"
        )
        strip_cursor_branches(db, of_session, json.dumps([one.id for one in sessions.values()]))
        start_generation(db)
        refs = [*list_pending_scrubs(db), *(session.ref for session in sessions.values())]
        set_meta(db, "scrub", json.dumps(refs))
    return id


def _erase_entries(db: sqlite3.Connection, session: int, before: int | None) -> Iterator[int]:
    blocks = db.execute(
        "SELECT blocks.id, source FROM blocks JOIN threads ON threads.id = thread"
        " WHERE session = ? AND started < ifnull(?, started + 1)",
        (session, before),
    ).fetchall()
    for block, source in blocks:
        entries = unpack_block(
            db.execute("SELECT body FROM blocks WHERE id = ?", (block,)).fetchone()[0]
        )
        kept = [entry for entry in entries if before is not None and entry.time >= before]
        yield from {entry.key for entry in entries} - {entry.key for entry in kept}
        rewrite_block(db, block, kept)
        strip_cursor_branches(db, "id = ?", source)


def _with_forks(db: sqlite3.Connection, session: int) -> list[int]:
    line = db.execute(
        "WITH RECURSIVE line (id, agent, native_id) AS ("
        " SELECT id, agent, native_id FROM sessions WHERE id = ?1 UNION"
        " SELECT fork.id, fork.agent, fork.native_id FROM sessions AS fork JOIN line"
        " ON fork.forked_from = line.native_id AND fork.agent = line.agent)"
        " SELECT id FROM line",
        (session,),
    )
    return [row for (row,) in line]


def list_pending_scrubs(db: sqlite3.Connection) -> list[str]:
    """The refs of sessions that are erased from the tables, but perhaps not yet from the disk."""
    refs: list[str] = json.loads(get_meta(db, "scrub") or "[]")
    return refs


def scrub_history(db: sqlite3.Connection) -> None:
    """Rewrite the file and empty its write-ahead log, so that no erased byte is left in either."""
    db.execute("VACUUM")
    if db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
        raise LockBusy(
            "The text is forgotten, but a program that is reading history.db keeps its bytes on "
            "disk. Close it and run `backstory index`."
        )
    set_meta(db, "scrub", "")


def remove_tombstone(db: sqlite3.Connection, tombstone: int) -> None:
    with transaction(db):
        if not db.execute("DELETE FROM tombstones WHERE id = ?", (tombstone,)).rowcount:
            raise NotFound(
                f"There is no tombstone {tombstone}. `backstory forget --list` shows them."
            )
        db.execute("DELETE FROM seen WHERE tombstone = ?", (tombstone,))
        query = "UPDATE sessions SET title_rank = ? WHERE title_rank = ?"
        if not load_tombstones(db):
            db.execute(query, (TITLE_FROM_PROMPT, TITLE_WITHHELD))
        mark_withheld_for_reread(db)
