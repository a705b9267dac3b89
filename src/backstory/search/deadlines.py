"""Find in the memory index the tasks that are due, so that the brief need not read an Org file.

A task's row has in `starts` when Org begins to warn of its deadline, and in `ends` the deadline.
Both are ISO times with no zone, as Org's are, so they hold when the time zone changes.
"""

from datetime import datetime

from backstory.core.time import to_local
from backstory.store.memory_index import IndexRow, MemoryIndex


def find_due_tasks(index: MemoryIndex, project: str, now: datetime) -> list[IndexRow]:
    """Return the project's open tasks whose deadline is near or past, the earliest first."""
    query = (
        f"SELECT {', '.join(IndexRow._fields)} FROM entries WHERE source = ?"
        " AND type IN ('TODO', 'NEXT', 'BLOCKED') AND starts != '' AND starts <= ?"
        " ORDER BY ends, id"
    )
    local_now = to_local(now).replace(tzinfo=None).isoformat()
    return list(map(IndexRow._make, index.db.execute(query, (project, local_now))))
