"""Kilo Code: a database in opencode's schema, and before that Roo Code's task folders."""

import sqlite3
from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha1
from pathlib import Path

from backstory.agents import task_folders
from backstory.agents.opencode import opencode_roots, read_opencode_database
from backstory.agents.registry import StoreAgent
from backstory.agents.store_reader import AgentStore, Conversation, open_agent_database
from backstory.core.paths import Environment

_DATABASES = "kilo*.db"


def _roots(environment: Environment) -> list[Path]:
    """Kilo keeps a task's files after copying it into the database, and those are left out."""
    current = opencode_roots(environment, "kilo", "KILO_DB")
    older = task_folders.task_folder_roots(
        environment, "kilocode.kilo-code", "kilo-code.customStoragePath"
    )
    logs = [
        log for root in older for one in task_folders.TASK_LOG_PATTERNS for log in root.glob(one)
    ]
    copied = set(_session_ids(current)) if logs else set()
    left = [one for one in logs if _copy_id(one) not in copied]
    return [*current, *(older if left == logs else left)]


def _copy_id(log: Path) -> str:
    task = log.parent.name.encode(errors="replace")
    return f"ses_migrated_{sha1(task, usedforsecurity=False).hexdigest()[:26]}"


def _session_ids(roots: list[Path]) -> Iterator[object]:
    for root in roots:
        for path in [root] if root.is_file() else root.glob(_DATABASES):
            with suppress(sqlite3.Error, OSError), open_agent_database(path) as db:
                yield from (row["id"] for row in db.rows("session", "id"))


def _is_task(path: Path) -> bool:
    return path.suffix == ".json"


def _read(store: AgentStore) -> Iterator[Conversation]:
    return (task_folders.read_task_folder if _is_task(store.path) else read_opencode_database)(
        store
    )


AGENT = StoreAgent(
    _roots,
    (_DATABASES, *task_folders.TASK_LOG_PATTERNS),
    _read,
    "kilo -s {}",
    related_files=lambda path: task_folders.task_related_files(path) if _is_task(path) else (),
    is_best_copy=task_folders.is_best_task_log,
)
