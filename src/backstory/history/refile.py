"""Move sessions between projects at the user's word, reviving and hiding nothing by it.

Whoever calls a function that changes the archive holds the history's lock and a transaction.
"""

import json
import sqlite3
from collections.abc import Collection

from backstory.core.errors import BadInput
from backstory.history.checkouts import insert_checkout
from backstory.history.reader import History
from backstory.projects.checkout import Checkout
from backstory.projects.groups import load_checkouts
from backstory.store.history_db import (
    Tombstone,
    insert_tombstone,
    load_tombstones,
    set_meta,
    start_generation,
)


def find_project_tombstone(history: History, project: str) -> Tombstone | None:
    """Return the tombstone that covers the most of a whole project, if it has any."""
    ids = history.projects.checkout_ids_for_project(project)
    own = [tombstone for tombstone in load_tombstones(history.db) if tombstone.checkout_id in ids]
    return max(own, key=lambda tombstone: tombstone.cutoff_time, default=None)


def list_sessions_at(db: sqlite3.Connection, checkout_ids: list[int]) -> list[int]:
    """Return the rows of the sessions that began in these checkouts."""
    query = "SELECT id FROM sessions WHERE place IN (SELECT value FROM json_each(?))"
    return [row for (row,) in db.execute(query, (json.dumps(checkout_ids),))]


def require_not_hidden(history: History, project: str) -> None:
    """Raise `BadInput` if a project is excluded, or was forgotten as a whole."""
    projects = history.projects
    is_hidden = (
        projects.checkout_ids_for_project(project) and project not in projects.visible_names()
    )
    if is_hidden or projects.exclusions.excludes_project(project, Checkout(cwd="")):
        raise BadInput(
            f"{project} is excluded or forgotten, and this would change what is kept out. "
            "See `backstory config` and `backstory forget --list`."
        )


def require_not_covered(history: History, rows: Collection[int], source: str, target: str) -> None:
    """Raise `BadInput` if the target's tombstone would cover more of these sessions of `source`."""
    ours, theirs = (find_project_tombstone(history, name) for name in (source, target))
    if not theirs or (ours and ours.cutoff_time >= theirs.cutoff_time):
        return
    covered = history.db.execute(
        "SELECT agent || ':' || native_id FROM sessions"
        " WHERE id IN (SELECT value FROM json_each(?)) AND started < ?",
        (json.dumps(list(rows)), theirs.before),
    ).fetchone()
    if covered:
        raise BadInput(
            f"The older history of {target} was forgotten, and {covered[0]} of {source} would be "
            f"too. Forget that first, or run `backstory forget --undo {theirs.id}`."
        )


def keep_tombstones_on_both_sides(history: History, project: str, leaving: Collection[int]) -> None:
    """Copy a project's tombstones, so that they cover both parts once these checkouts have left."""
    ids = set(history.projects.checkout_ids_for_project(project))
    tombstone = find_project_tombstone(history, project)
    existing = load_tombstones(history.db)
    for side in (ids & set(leaving), ids - set(leaving)):
        if tombstone and side:
            befores = {other.before for other in existing if other.checkout_id in side}
            if tombstone.before not in befores:
                insert_tombstone(history.db, tombstone._replace(checkout_id=min(side)))


def move_sessions(history: History, rows: Collection[int], target: str, target_id: str) -> None:
    """Put sessions in the project `target` for good. They keep their folders.

    The history index knows each message's checkout, so it has to be built again.
    """
    db = history.db
    ids = {checkout: id for id, (checkout, _) in history.projects.checkouts.items()}
    for row, session in history.load_sessions(rows).items():
        if tombstone := find_project_tombstone(history, session.project):
            own = tombstone._replace(agent=session.agent, session=session.id, checkout_id=None)
            insert_tombstone(db, own)
        (place,) = db.execute("SELECT place FROM sessions WHERE id = ?", (row,)).fetchone()
        moved = history.projects.checkouts[place][0].move_to(target_id)
        ids[moved] = ids.get(moved) or insert_checkout(db, moved, target)
        db.execute("UPDATE sessions SET place = ? WHERE id = ?", (ids[moved], row))
    start_generation(db)


def redirect_moved_sessions(db: sqlite3.Connection, source_id: str, target_id: str) -> None:
    """Pass the sessions that were moved to one project on to another."""
    for id, (checkout, _) in load_checkouts(db).items():
        if checkout.moved_to == source_id:
            marker = checkout.move_to(target_id).root_commit
            db.execute("UPDATE places SET root_commit = ? WHERE id = ?", (marker, id))
    set_meta(db, "grouped", "")
