"""Changes that span files: moving a task, renaming a project, purging a fact, and a sync.

Each is written down before it starts, and is safe to run again. If the process dies on the way,
or the disk fails it, the next writer finishes it.
"""

from collections.abc import Callable
from contextlib import suppress

from backstory.api.projects import finish_rename
from backstory.core.errors import BackstoryError, is_transient_failure
from backstory.store.request import Request
from backstory.store.state import read_json_state
from backstory.store.transaction import pending_operation_path
from backstory.tasks.changes import finish_move
from backstory.tasks.store import TaskStore


def _purge(desk: TaskStore, speaker: str, scope: str, *names: str) -> None:
    from backstory.erase.purge import erase_fact

    erase_fact(desk, speaker, scope, names)


def _arrive(desk: TaskStore) -> None:
    from backstory.sync.apply import finish_sync_plan

    finish_sync_plan(desk)


def _erase_overdue(desk: TaskStore) -> None:
    from backstory.erase.derived import finish_overdue_purges

    finish_overdue_purges(desk)


_ACTIONS: dict[str, Callable[..., None]] = {
    "move": finish_move,
    "rename": finish_rename,
    "purge": _purge,
    "late purge": _erase_overdue,
    "sync": _arrive,
}


def finish_pending_operation(request: Request) -> None:
    """The caller holds the lock."""
    desk = TaskStore(request.for_maintenance())
    for action, arguments in read_json_state(pending_operation_path(request.environment)).items():
        try:
            _ACTIONS[action](desk, *arguments)
        except (BackstoryError, OSError) as error:
            if is_transient_failure(error):
                raise
            request.notify(f"An interrupted {action} could not be finished: {error}")
    with suppress(FileNotFoundError):
        pending_operation_path(request.environment).unlink()
