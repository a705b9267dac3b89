"""Find in the memory index the tasks that are due, so that the brief need not read an Org file.

A task's row has in `starts` when Org begins to warn of its deadline, and in `ends` the deadline.
Both are times on the wall clock, as Org's are, so they hold when the time zone changes.
"""

from datetime import datetime, timedelta

from backstory.store.memory_index import IndexRow, MemoryIndex


def to_wall_clock(time: datetime) -> int:
    """Return a naive local time as the milliseconds since the calendar's first day."""
    return (time - datetime.min) // timedelta(milliseconds=1)  # noqa: DTZ901


def find_due_tasks(index: MemoryIndex, project: str, now: datetime) -> list[IndexRow]:
    """Return the project's open tasks whose deadline is near or past, the earliest first."""
    query = (
        f"SELECT {', '.join(IndexRow._fields)} FROM entries WHERE source = ?"
        " AND type IN ('TODO', 'NEXT', 'BLOCKED') AND starts <= ? ORDER BY ends, id"
    )
    local_now = now.astimezone().replace(tzinfo=None)
    return list(map(IndexRow._make, index.db.execute(query, (project, to_wall_clock(local_now)))))
