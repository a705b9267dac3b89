"""Forget here what was forgotten on another machine. The caller holds the writer's lock."""

import json
import sqlite3
from typing import NamedTuple

from backstory.base.environment import Environment
from backstory.base.settings import Settings
from backstory.history import edits, forgetting
from backstory.history.blocks import unpack_block
from backstory.history.database import set_meta, start_generation, transaction
from backstory.history.known_projects import load_checkouts
from backstory.history.sessions import History
from backstory.history.tombstones import Tombstone, load_tombstones

_LOSS = "loss "


class PendingErasure(NamedTuple):
    """A forgotten session, from which something in `memory/` may have been derived."""

    agent: str
    id: str
    before: int | None


def add_pending_erasure(db: sqlite3.Connection, loss: PendingErasure) -> None:
    """It stays noted until `clear_losses`, so that a kill cannot leave what was derived."""
    set_meta(db, _LOSS + json.dumps(loss), "")


def list_pending_erasures(db: sqlite3.Connection) -> list[PendingErasure]:
    rows = db.execute("SELECT key FROM meta WHERE key GLOB ?", (f"{_LOSS}*",))
    return [PendingErasure(*json.loads(key.removeprefix(_LOSS))) for (key,) in rows]


def clear_pending_erasures(db: sqlite3.Connection) -> None:
    db.execute("DELETE FROM meta WHERE key GLOB ?", (f"{_LOSS}*",))


def merge_tombstones(
    db: sqlite3.Connection,
    other: sqlite3.Connection,
    places: dict[int, int],
    environment: Environment,
) -> tuple[int, list[str]]:
    """How many were new, and the refs of our sessions that lost something."""
    projects = {id: name for id, (_, name) in load_checkouts(db).items()}

    def meaning(one: Tombstone) -> tuple[object, ...]:
        return one.agent, one.session, one.checkout_id and projects[one.checkout_id], one.before

    ids, erased = {meaning(one): one.id for one in load_tombstones(db)}, list[str]()
    known = len(ids)
    for theirs in load_tombstones(other):
        ours = theirs._replace(checkout_id=theirs.checkout_id and places[theirs.checkout_id])
        if meaning(ours) not in ids:
            sessions = History(db, environment, Settings()).load_sessions(
                forgetting.find_covered_sessions(db, ours)
            )
            for session in sessions.values():
                add_pending_erasure(db, PendingErasure(session.agent, session.id, ours.before))
            ids[meaning(ours)] = forgetting.erase_from_history(db, ours, sessions)
            erased += [session.ref for session in sessions.values()]
        buried = other.execute("SELECT key FROM seen WHERE tombstone = ?", (theirs.id,))
        erased += _bury(db, {key for (key,) in buried}, ids[meaning(ours)])
    return len(ids) - known, list(dict.fromkeys(erased))


def _bury(db: sqlite3.Connection, keys: set[int], tombstone: int) -> list[str]:
    """Here they may belong to a fork, if we never had the session that it copied them from."""
    refs = []
    with transaction(db):
        for session in set(edits.find_key_owners(db, list(keys)).values()):
            if session is not None:
                refs.append(_erase_from(db, session, keys))
        edits.tombstone_keys(db, keys, tombstone)
        if refs:
            start_generation(db)
            set_meta(db, "scrub", json.dumps([*forgetting.list_pending_scrubs(db), *refs]))
    return refs


def _erase_from(db: sqlite3.Connection, session: int, keys: set[int]) -> str:
    query = (
        "SELECT blocks.id, source FROM blocks JOIN threads ON threads.id = thread WHERE session = ?"
    )
    for block, source in db.execute(query, (session,)).fetchall():
        entries = unpack_block(
            db.execute("SELECT body FROM blocks WHERE id = ?", (block,)).fetchone()[0]
        )
        if gone := [(one.key,) for one in entries if one.key in keys]:
            db.executemany("DELETE FROM seen WHERE key = ?", gone)
            edits.rewrite_block(db, block, [one for one in entries if one.key not in keys])
            edits.strip_cursor_branches(db, "id = ?", source)
    edits.withhold_title(db, session)
    edits.update_session_totals(db, session)
    query = "SELECT agent || ':' || native_id FROM sessions WHERE id = ?"
    return str(db.execute(query, (session,)).fetchone()[0])
