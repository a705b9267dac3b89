"""Erase from the archive, and keep out what was erased. The caller holds the writer's lock."""

import json
import re
import sqlite3
from collections.abc import Iterable

from backstory.core.errors import LockBusy, NotFound
from backstory.core.paths import Environment
from backstory.history.blocks import (
    delete_seen_keys,
    load_block_messages,
    rewrite_block,
    strip_cursor_branches,
    tombstone_keys,
    unpack_block,
    withhold_title,
)
from backstory.history.ingest import mark_withheld_for_reread
from backstory.history.reader import Session
from backstory.history.totals import update_session_totals
from backstory.history.withheld import SAID_WHILE_OFF
from backstory.projects.groups import load_checkouts
from backstory.store.history_db import (
    TITLE_FROM_PROMPT,
    TITLE_WITHHELD,
    Tombstone,
    get_meta,
    insert_tombstone,
    load_tombstones,
    set_meta,
    start_generation,
    transaction,
)
from backstory.store.switch import clear_off_periods

LIFTED_PREFIX = "lifted "


def find_covered_sessions(db: sqlite3.Connection, tombstone: Tombstone) -> list[int]:
    """Return the rows of the sessions that a tombstone would erase from, the latest first."""
    checkouts = load_checkouts(db)
    rows = db.execute(
        "SELECT id, agent, native_id, place FROM sessions WHERE started < ifnull(?, started + 1)"
        " ORDER BY ended DESC",
        (tombstone.before,),
    )
    covered = []
    for row, agent, native_id, checkout_id in rows:
        _, project = checkouts[checkout_id]
        if tombstone.covers(agent, native_id, project, checkouts):
            covered.append(row)
    return covered


def find_forgotten_sessions(
    db: sqlite3.Connection, agent: str | None, id_prefix: str
) -> list[tuple[str, int]]:
    """Return the ref and the tombstone's id of each forgotten session whose id has this prefix.

    A session whose whole id is the prefix is preferred to the others.
    """
    checkouts = load_checkouts(db)
    tombstones = load_tombstones(db)
    rows = db.execute(
        "SELECT agent, native_id, place FROM sessions WHERE started IS NULL"
        " AND agent = ifnull(?1, agent) AND substr(native_id, 1, length(?2)) = ?2 AND ?2 != ''",
        (agent, id_prefix),
    ).fetchall()
    exact_rows = [row for row in rows if row[1] == id_prefix]
    tombstone_ids = {}
    for session_agent, native_id, checkout_id in exact_rows or rows:
        for tombstone in tombstones:
            _, project = checkouts[checkout_id]
            if tombstone.covers(session_agent, native_id, project, checkouts):
                tombstone_ids[f"{session_agent}:{native_id}"] = tombstone.id
    return list(tombstone_ids.items())


def find_visiting_sessions(db: sqlite3.Connection, project: str) -> list[int]:
    """Return the rows of other projects' sessions that worked in or named this one's folders."""
    checkouts = {
        id: checkout for id, (checkout, name) in load_checkouts(db).items() if name == project
    }
    folders = {checkout.root or checkout.cwd for checkout in checkouts.values()} - {""}
    mention = re.compile("|".join(rf"{re.escape(folder)}(?![\w.-])" for folder in folders) or "$^")
    rows = db.execute(
        "SELECT session, body FROM blocks JOIN threads ON threads.id = thread"
        " JOIN sessions ON sessions.id = session"
        " WHERE place NOT IN (SELECT value FROM json_each(?))",
        (json.dumps(list(checkouts)),),
    )
    visitors: list[int] = []
    for session, body in rows:
        if session not in visitors and any(
            mention.search(f"{message.cwd}\n{message.text}") for message in unpack_block(body)
        ):
            visitors.append(session)
    return visitors


def erase_from_history(
    db: sqlite3.Connection, tombstone: Tombstone, sessions: dict[int, Session]
) -> int:
    """Store a tombstone, erase what it covers from these sessions, and return its id.

    Until `scrub_history` has run, the erased bytes may linger in the file.
    """
    with transaction(db):
        tombstone_id = insert_tombstone(db, tombstone)
        for row in sessions:
            keys = _erase_messages(db, row, tombstone.before)
            delete_seen_keys(db, keys)
            tombstone_keys(db, keys, tombstone_id)
            # A fork copies its original's title. The row stays, to tie subagents and forks to it.
            for related in _list_session_and_forks(db, row):
                withhold_title(db, related)
                update_session_totals(db, related)
        condition = (
            "json_extract(CAST(state AS TEXT), '$.session') IN (SELECT value FROM json_each(?))"
        )
        native_ids = [session.id for session in sessions.values()]
        strip_cursor_branches(db, condition, json.dumps(native_ids))
        record_erasure(db, [session.ref for session in sessions.values()])
    return tombstone_id


def record_erasure(db: sqlite3.Connection, refs: Iterable[str]) -> None:
    """Invalidate all that was derived from the archive, and queue these sessions for a scrub."""
    start_generation(db)
    set_meta(db, "scrub", json.dumps([*list_pending_scrubs(db), *refs]))


def list_pending_scrubs(db: sqlite3.Connection) -> list[str]:
    """Return the refs of sessions erased from the tables, but perhaps not yet from the disk."""
    refs: list[str] = json.loads(get_meta(db, "scrub") or "[]")
    return refs


def scrub_history(db: sqlite3.Connection) -> None:
    """Rewrite the file and empty its write-ahead log, so that no erased byte is left in either."""
    db.execute("VACUUM")
    is_blocked, _, _ = db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
    if is_blocked:
        raise LockBusy(
            "The text is forgotten, but a program that is reading history.db keeps its bytes on "
            "disk. Close it and run `backstory index`."
        )
    set_meta(db, "scrub", "")


def remove_tombstone(db: sqlite3.Connection, tombstone_id: int) -> None:
    """Delete a tombstone, so that the next indexing reads again what it kept out."""
    with transaction(db):
        tombstone = next((t for t in load_tombstones(db) if t.id == tombstone_id), None)
        if not tombstone:
            raise NotFound(
                f"There is no tombstone {tombstone_id}. `backstory forget --list` shows them."
            )
        db.execute("DELETE FROM tombstones WHERE id = ?", (tombstone_id,))
        set_meta(db, _lifted_key(tombstone), "")
        _release_keys(db, tombstone_id)


def list_standing_tombstones(db: sqlite3.Connection, other: sqlite3.Connection) -> list[Tombstone]:
    """List the tombstones of a backup's archive, `other`, that have not been lifted since.

    What was lifted there is noted here too, against a backup that is older still.
    """
    query = f"SELECT key FROM meta WHERE key GLOB '{LIFTED_PREFIX}*'"
    lifted = {key for (key,) in db.execute(query)}
    with transaction(db):
        for (key,) in other.execute(query):
            set_meta(db, key, "")
    return [t for t in load_tombstones(other) if _lifted_key(t) not in lifted]


def include_off_periods(db: sqlite3.Connection, environment: Environment) -> None:
    """Have the next indexing read all that has been said while Backstory was off."""
    with transaction(db):
        set_meta(db, "off", "")
        _release_keys(db, SAID_WHILE_OFF)
    clear_off_periods(environment)


def _lifted_key(tombstone: Tombstone) -> str:
    """Return the key in `meta` that says a tombstone was lifted. It is the same on any machine."""
    identity = [tombstone.created, tombstone.agent, tombstone.session, tombstone.before]
    return LIFTED_PREFIX + json.dumps(identity)


def _release_keys(db: sqlite3.Connection, tombstone_id: int) -> None:
    """Let the messages that a tombstone kept out be read again, and their sessions' titles."""
    db.execute("DELETE FROM seen WHERE tombstone = ?", (tombstone_id,))
    if not load_tombstones(db):
        query = "UPDATE sessions SET title_rank = ? WHERE title_rank = ?"
        db.execute(query, (TITLE_FROM_PROMPT, TITLE_WITHHELD))
    mark_withheld_for_reread(db)


def _erase_messages(db: sqlite3.Connection, session: int, before: int | None) -> list[int]:
    """Erase a session's messages from before a time, or all if None, and return their keys."""
    blocks = db.execute(
        "SELECT blocks.id, source FROM blocks JOIN threads ON threads.id = thread"
        " WHERE session = ? AND started < ifnull(?, started + 1)",
        (session, before),
    ).fetchall()
    keys: list[int] = []
    for block_id, source in blocks:
        messages = load_block_messages(db, block_id)
        later = [message for message in messages if before is not None and message.time >= before]
        keys += {message.key for message in messages} - {message.key for message in later}
        rewrite_block(db, block_id, later)
        strip_cursor_branches(db, "id = ?", source)
    return keys


def _list_session_and_forks(db: sqlite3.Connection, session: int) -> list[int]:
    """Return the rows of a session, its forks, their forks, and so on."""
    rows = db.execute(
        "WITH RECURSIVE line (id, agent, native_id) AS ("
        " SELECT id, agent, native_id FROM sessions WHERE id = ?1 UNION"
        " SELECT fork.id, fork.agent, fork.native_id FROM sessions AS fork JOIN line"
        " ON fork.forked_from = line.native_id AND fork.agent = line.agent)"
        " SELECT id FROM line",
        (session,),
    )
    return [row for (row,) in rows]
