"""Changes that span files: moving a task, renaming a project, purging a fact, and a sync.

Each is written down before it starts, and is safe to run again. If the process dies on the way,
or the disk fails it, the next writer finishes it.
"""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from backstory.actions.desk import Desk
from backstory.actions.directory import note_of_unfinished
from backstory.actions.locking import recoverable
from backstory.actions.request import Request
from backstory.base import records
from backstory.base.errors import BackstoryError, may_pass
from backstory.work import moving


def finish_move(desk: Desk, id: str, source: str, target: str) -> None:
    arrival, departure = desk.draft(desk.board(target)), desk.draft(desk.board(source))
    moving.arrive(arrival, departure.board, id)
    task, earlier = departure.board.tasks.get(id), desk.claims(source)
    arrived = desk.save(
        arrival, claim=(lambda claims: claims.adopt(task, earlier)) if task else None
    )
    moving.leave(departure, arrived, id)
    departure.touched.add(id)
    desk.save(departure)


def finish_rename(_: Desk, *paths: str) -> None:
    for old, new in zip(map(Path, paths[::2]), map(Path, paths[1::2]), strict=True):
        if old.exists() and (not new.exists() or old.samefile(new)):
            old.rename(new)


def _purge(desk: Desk, speaker: str, scope: str, *names: str) -> None:
    from backstory.actions.facts.purging import erase

    erase(desk, speaker, scope, names)


def _arrive(desk: Desk) -> None:
    from backstory.actions.syncing import arriving

    arriving.finish(desk)


def _erase_overdue(desk: Desk) -> None:
    from backstory.actions import overdue

    overdue.finish(desk)


_ACTIONS: dict[str, Callable[..., None]] = {
    "move": finish_move,
    "rename": finish_rename,
    "purge": _purge,
    "late purge": _erase_overdue,
    "sync": _arrive,
}


def move(desk: Desk, id: str, source: str, target: str) -> None:
    with recoverable(desk.environment, "move", id, source, target):
        finish_move(desk, id, source, target)


def rename(desk: Desk, pairs: list[tuple[Path, Path]]) -> None:
    paths = [str(path) for pair in pairs for path in pair]
    with recoverable(desk.environment, "rename", *paths):
        finish_rename(desk, *paths)


def purge(request: Request, scope: str, names: list[str]) -> None:
    from backstory.actions.facts.purging import erase

    desk = Desk(request.for_upkeep())
    with recoverable(desk.environment, "purge", request.speaker, scope, *names):
        erase(desk, request.speaker, scope, names)


def erase_overdue(desk: Desk) -> None:
    from backstory.actions import overdue

    with recoverable(desk.environment, "late purge"):
        overdue.finish(desk)


def arrive(desk: Desk) -> None:
    from backstory.actions.syncing import arriving

    with recoverable(desk.environment, "sync"):
        arriving.finish(desk)


def finish(request: Request) -> None:
    """The caller holds the lock."""
    desk = Desk(request.for_upkeep())
    for action, arguments in records.read(note_of_unfinished(request.environment)).items():
        try:
            _ACTIONS[action](desk, *arguments)
        except (BackstoryError, OSError) as error:
            if may_pass(error):
                raise
            request.notify(f"An interrupted {action} could not be finished: {error}")
    with suppress(FileNotFoundError):
        note_of_unfinished(request.environment).unlink()
