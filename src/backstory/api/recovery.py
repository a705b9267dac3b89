"""Finish an interrupted change that spans files: a task move, a rename, a purge or a sync.

Each is written down before it starts, and is safe to run again. If the process dies on the way,
or the disk fails it, the next writer finishes it.
"""

from collections.abc import Callable

from backstory.api.projects import finish_rename
from backstory.core.errors import BackstoryError, is_transient_failure
from backstory.store.request import Request
from backstory.store.state import pending_operation_path, read_json_state
from backstory.tasks.changes import finish_move
from backstory.tasks.store import TaskStore


def finish_pending_operation(request: Request) -> None:
    """Finish the change that an interrupted writer recorded. The caller holds the memory lock.

    A transient failure is raised, so that the next writer tries again. Any other gives a warning,
    and the record is dropped.
    """
    finishers: dict[str, Callable[..., None]] = {
        "move": finish_move,
        "rename": finish_rename,
        "purge": _finish_purge,
        "late purge": _finish_overdue_purges,
        "sync": _finish_sync,
    }
    store = TaskStore(request.for_maintenance())
    path = pending_operation_path(request.environment)
    for action, arguments in read_json_state(path).items():
        try:
            finishers[action](store, *arguments)
        except (BackstoryError, OSError) as error:
            if is_transient_failure(error):
                raise
            request.notify(f"An interrupted {action} could not be finished: {error}")
    path.unlink(missing_ok=True)


def _finish_purge(store: TaskStore, speaker: str, scope: str, *names: str) -> None:
    """Finish an interrupted purge by erasing the fact again."""
    from backstory.erase.purge import erase_fact

    erase_fact(store, speaker, scope, names)


def _finish_overdue_purges(store: TaskStore) -> None:
    """Finish applying earlier purges to files that they had not reached."""
    from backstory.erase.derived import finish_overdue_purges

    finish_overdue_purges(store)


def _finish_sync(store: TaskStore) -> None:
    """Finish writing the files that an interrupted sync had merged."""
    from backstory.sync.apply import finish_sync_plan

    finish_sync_plan(store)
