"""Taking a task for a session, and what has happened in git since."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING

from backstory.actions.desk import Desk
from backstory.base.errors import BadInput
from backstory.base.times import to_milliseconds
from backstory.projects import activity
from backstory.search.uses import note_uses
from backstory.work import entries, ids, lifecycle
from backstory.work.board import Board
from backstory.work.claims import Claims
from backstory.work.views import Task
from backstory.work.vocabulary import NEXT

if TYPE_CHECKING:
    from backstory.context.package import Gather


@dataclass(frozen=True)
class Assignment:
    task: Task | None
    package: str
    """Empty without a task."""
    claimed: bool
    reason: str = ""
    """Why there is no task."""
    complexity: str = ""
    budget: int = 0
    skipped: Sequence[str] = ()
    """The sources of context that failed."""


def taking(desk: Desk, task: entries.Task) -> Callable[[Claims], None]:
    """The claim to save with a draft."""
    claims, session = desk.claims(task.project), desk.caller.session
    if (holder := claims.holder(task)) not in (None, session):
        raise BadInput(
            f"{ids.label(task)} is held by the session {holder}. `task release` ends that."
        )
    place = None if claims.on(task) else desk.directory.checkout(task.project)
    commit = activity.head(place.root) if place and place.root else ""
    return lambda claims: claims.take(task, session, desk.caller.conversation, commit)


def start_claimed(desk: Desk, board: Board, task: entries.Task) -> Board:
    earlier, claim = desk.claims(board.project).on(task), taking(desk, task)
    draft = desk.draft(board)
    is_new_holder = not earlier or earlier.session != desk.caller.session
    lifecycle.start(draft, task, desk.graph(board), is_new_holder=is_new_holder)
    return desk.save(draft, claim=claim)


def assignment_of(
    desk: Desk,
    board: Board,
    id: str,
    claimed: bool,
    sources: "Mapping[str, Gather | None] | None",
    closing: "Gather | None",
) -> Assignment:
    from backstory.actions.packages import package_for

    task = desk.view(board, id)
    package = package_for(desk, task, sources or {}, closing)
    if claimed:
        carried = re.findall(r"(?m)\b(fact:\S+|capture:\w+)\)$", package.text)
        note_uses(desk.environment.state, dict.fromkeys(carried), to_milliseconds(desk.now))
    return Assignment(
        task, package.text, claimed, "", package.complexity, package.budget, package.skipped
    )


def named_or_held(desk: Desk, given: str | None) -> tuple[Board, entries.Task]:
    if given is not None:
        return desk.task(given)
    board = desk.board(desk.project)
    held = desk.claims(board.project).held_by(desk.caller.session, board)
    if not held and desk.choice.source != "explicit":  # As after `next OTHER-PROJECT`.
        for other in desk.other_boards(board.project):
            held += desk.claims(other.project).held_by(desk.caller.session, other)
    if len(held) != 1:
        begun = held or [task for task in board.tasks.values() if task.state == NEXT]
        holds = "holds several" if held else "holds none"
        raise BadInput(
            f"Say which task: this session {holds}. In progress: {ids.labels(begun) or 'none'}."
        )
    return desk.board(held[0].project), held[0]


def activity_of(desk: Desk, board: Board, task: entries.Task) -> activity.Activity:
    place = desk.directory.checkout(board.project)
    if not (place and place.root):
        return activity.Activity([], [])
    if claim := desk.claims(board.project).on(task):
        began = timedelta(milliseconds=claim.began).total_seconds()
        return activity.since(place.root, claim.commit, began, was_claimed=True)
    created = task.created.timestamp() if task.created else None
    return activity.since(place.root, "", created, was_claimed=False)
