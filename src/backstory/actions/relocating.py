"""Changes that span files: moving a task, renaming a project, purging a fact, and a sync.

Each is written down before it starts, and is safe to run again. If the process dies on the way,
or the disk fails it, the next writer finishes it.
"""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from backstory.actions.desk import TaskStore
from backstory.actions.directory import pending_operation_path
from backstory.actions.locking import recoverable
from backstory.actions.request import Request
from backstory.base import records
from backstory.base.errors import BackstoryError, is_transient_failure
from backstory.work import moving


def finish_move(desk: TaskStore, id: str, source: str, target: str) -> None:
    arrival, departure = (
        desk.begin_edit(desk.get_board(target)),
        desk.begin_edit(desk.get_board(source)),
    )
    moving.copy_task_to_board(arrival, departure.board, id)
    task, earlier = departure.board.tasks.get(id), desk.get_claims(source)
    arrived = desk.save(
        arrival, claim=(lambda claims: claims.copy_claim(task, earlier)) if task else None
    )
    moving.remove_moved_task(departure, arrived, id)
    departure.state_changed_ids.add(id)
    desk.save(departure)


def finish_rename(_: TaskStore, *paths: str) -> None:
    for old, new in zip(map(Path, paths[::2]), map(Path, paths[1::2]), strict=True):
        if old.exists() and (not new.exists() or old.samefile(new)):
            old.rename(new)


def _purge(desk: TaskStore, speaker: str, scope: str, *names: str) -> None:
    from backstory.actions.facts.purging import erase_fact

    erase_fact(desk, speaker, scope, names)


def _arrive(desk: TaskStore) -> None:
    from backstory.actions.syncing import arriving

    arriving.finish_sync_plan(desk)


def _erase_overdue(desk: TaskStore) -> None:
    from backstory.actions import overdue

    overdue.finish_overdue_purges(desk)


_ACTIONS: dict[str, Callable[..., None]] = {
    "move": finish_move,
    "rename": finish_rename,
    "purge": _purge,
    "late purge": _erase_overdue,
    "sync": _arrive,
}


def run_task_move(desk: TaskStore, id: str, source: str, target: str) -> None:
    with recoverable(desk.environment, "move", id, source, target):
        finish_move(desk, id, source, target)


def run_project_rename(desk: TaskStore, pairs: list[tuple[Path, Path]]) -> None:
    paths = [str(path) for pair in pairs for path in pair]
    with recoverable(desk.environment, "rename", *paths):
        finish_rename(desk, *paths)


def run_fact_purge(request: Request, scope: str, names: list[str]) -> None:
    from backstory.actions.facts.purging import erase_fact

    desk = TaskStore(request.for_maintenance())
    with recoverable(desk.environment, "purge", request.speaker, scope, *names):
        erase_fact(desk, request.speaker, scope, names)


def run_overdue_erase(desk: TaskStore) -> None:
    from backstory.actions import overdue

    with recoverable(desk.environment, "late purge"):
        overdue.finish_overdue_purges(desk)


def run_sync_apply(desk: TaskStore) -> None:
    from backstory.actions.syncing import arriving

    with recoverable(desk.environment, "sync"):
        arriving.finish_sync_plan(desk)


def finish_pending_operation(request: Request) -> None:
    """The caller holds the lock."""
    desk = TaskStore(request.for_maintenance())
    for action, arguments in records.read_json_state(
        pending_operation_path(request.environment)
    ).items():
        try:
            _ACTIONS[action](desk, *arguments)
        except (BackstoryError, OSError) as error:
            if is_transient_failure(error):
                raise
            request.notify(f"An interrupted {action} could not be finished: {error}")
    with suppress(FileNotFoundError):
        pending_operation_path(request.environment).unlink()
