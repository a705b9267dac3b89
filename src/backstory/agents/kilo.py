"""Read Kilo Code: a database in opencode's schema, and before that Roo Code's task folders."""

import sqlite3
from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha1
from pathlib import Path

from backstory.agents import task_folders
from backstory.agents.opencode import opencode_roots, read_opencode_database
from backstory.agents.store_reader import AgentStore, Conversation, StoreAgent, open_agent_database
from backstory.core.paths import Environment

_DATABASE_PATTERN = "kilo*.db"


def _read_store(store: AgentStore) -> Iterator[Conversation]:
    """Return the conversations in an older task folder's log, or in Kilo Code's database."""
    if _is_task_log(store.path):
        return task_folders.read_task_folder(store)
    return read_opencode_database(store)


def _is_task_log(path: Path) -> bool:
    """Return whether a path is a task folder's JSON log rather than the database."""
    return path.suffix == ".json"


def _find_roots(environment: Environment) -> list[Path]:
    """Return the locations of Kilo's databases, and of the tasks that it has not migrated.

    Kilo keeps a task's files after copying the task into the database.
    """
    database_roots = opencode_roots(environment, "kilo", "KILO_DB")
    task_roots = task_folders.task_folder_roots(
        environment, "kilocode.kilo-code", setting="kilo-code.customStoragePath"
    )
    logs: list[Path] = []
    for root in task_roots:
        for pattern in task_folders.TASK_LOG_PATTERNS:
            logs += root.glob(pattern)
    session_ids = set(_iter_session_ids(database_roots)) if logs else set()
    unmigrated = [log for log in logs if _migrated_session_id(log) not in session_ids]
    return database_roots + (task_roots if unmigrated == logs else unmigrated)


def _migrated_session_id(log: Path) -> str:
    """Return the id that Kilo gives this log's task when it copies the task into the database."""
    task_id = log.parent.name.encode(errors="replace")
    return f"ses_migrated_{sha1(task_id, usedforsecurity=False).hexdigest()[:26]}"


def _iter_session_ids(roots: list[Path]) -> Iterator[object]:
    """Yield the session ids of every readable database at or in these roots."""
    for root in roots:
        paths = [root] if root.is_file() else root.glob(_DATABASE_PATTERN)
        for path in paths:
            with suppress(sqlite3.Error, OSError), open_agent_database(path) as db:
                yield from (row["id"] for row in db.rows("session", "id"))


AGENT = StoreAgent(
    roots=_find_roots,
    patterns=(_DATABASE_PATTERN, *task_folders.TASK_LOG_PATTERNS),
    read=_read_store,
    resume_template="kilo -s {}",
    related_files=lambda path: task_folders.task_related_files(path) if _is_task_log(path) else (),
    is_best_copy=task_folders.is_best_task_log,
)
