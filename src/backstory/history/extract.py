"""Cut a scratch copy of the archive down to one project, for a backup of that project alone."""

import json
import sqlite3

from backstory.core.paths import Environment
from backstory.core.settings import Settings
from backstory.history.forget import LIFTED_PREFIX
from backstory.history.merge import merge_history
from backstory.history.reader import History
from backstory.projects.groups import Joins, load_joins
from backstory.store.history_db import set_meta


def extract_project(
    copy: sqlite3.Connection,
    target: sqlite3.Connection,
    project: str,
    environment: Environment,
    settings: Settings,
) -> None:
    """Fill the empty archive `target` with a project's visible sessions. `copy` is used up.

    No tombstone goes along, since restoring one would erase the sessions of whoever gets the file.
    """
    rows = History(copy, environment, settings).list_session_rows(
        project=project, with_programs=True
    )
    copy.execute(
        "DELETE FROM sessions WHERE id NOT IN (SELECT value FROM json_each(?))", (json.dumps(rows),)
    )
    copy.execute("DELETE FROM places WHERE id NOT IN (SELECT place FROM sessions)")
    copy.execute("DELETE FROM tombstones")
    copy.execute("DELETE FROM meta WHERE key GLOB ?", (f"{LIFTED_PREFIX}*",))
    copy.execute("DELETE FROM seen WHERE tombstone IS NOT NULL")
    places = {id for (id,) in copy.execute("SELECT id FROM places")}
    links = [link for link in load_joins(copy).links if places.issuperset(link)]
    set_meta(copy, "joins", json.dumps(Joins(links=links)._asdict()))
    set_meta(copy, "off", "")
    # Merging reads only what the sessions lead to, and leaves out the calls that are excluded.
    merge_history(target, copy, environment, settings)
    target.execute("DELETE FROM meta WHERE key = 'aliases'")
    set_meta(target, "grouped", "")
