"""Databases with a table of sessions, and a table of messages that has a `session_id`."""

from collections.abc import Iterator, Mapping
from typing import Any

from backstory.agents import loose
from backstory.agents.databases import AgentDatabase
from backstory.agents.store import AgentStore

Row = dict[str, Any]


def rows_by_id(rows: Iterator[Row], column: str = "id") -> dict[str, Row]:
    return {loose.get_id(row, column): row for row in rows}


def iter_changed_sessions(
    store: AgentStore, db: AgentDatabase, table: str, sessions: Mapping[str, Row], **measures: str
) -> Iterator[tuple[str, Row]]:
    """In the order of `sessions`, which must put parents first; then those that it lacks.

    Each measure is a column and an aggregate of it, such as `seq="max({})"`. Together with the
    number of messages, they must change whenever a session's messages do.
    """
    if table not in db.tables:
        return
    known = [how.format(name) for name, how in measures.items() if name in db.columns(table)]
    listed = ", ".join(["session_id", "count(*)", *known])
    marks = {
        loose.get_id(row[0]): row for row in db.query(f"SELECT {listed} FROM {table} GROUP BY 1")
    }
    for id in dict.fromkeys([*sessions, *marks]):
        session = sessions.get(id, {})
        if id and id in marks and store.has_changed(id, (marks[id], session)):
            yield id, session
