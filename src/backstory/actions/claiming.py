"""Taking a task for a session, and what has happened in git since."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING

from backstory.actions.desk import TaskStore
from backstory.base.errors import BadInput
from backstory.base.times import to_milliseconds
from backstory.projects import activity
from backstory.search.uses import record_uses
from backstory.work import entries, ids, lifecycle
from backstory.work.board import Board
from backstory.work.claims import ProjectClaims
from backstory.work.views import Task
from backstory.work.vocabulary import NEXT

if TYPE_CHECKING:
    from backstory.context.package import GatherItems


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


def prepare_claim(desk: TaskStore, task: entries.OrgTask) -> Callable[[ProjectClaims], None]:
    """The claim to save with a draft."""
    claims, session = desk.get_claims(task.project), desk.caller.session
    if (holder := claims.get_holder(task)) not in (None, session):
        raise BadInput(
            f"{ids.format_label(task)} is held by the session {holder}. `task release` ends that."
        )
    place = None if claims.get_claim(task) else desk.resolver.find_checkout(task.project)
    commit = activity.head_commit(place.root) if place and place.root else ""
    return lambda claims: claims.acquire(task, session, desk.caller.conversation_ref, commit)


def claim_and_start(desk: TaskStore, board: Board, task: entries.OrgTask) -> Board:
    earlier, claim = desk.get_claims(board.project).get_claim(task), prepare_claim(desk, task)
    draft = desk.begin_edit(board)
    is_new_holder = not earlier or earlier.session != desk.caller.session
    lifecycle.start(draft, task, desk.build_graph(board), is_new_holder=is_new_holder)
    return desk.save(draft, claim=claim)


def build_assignment(
    desk: TaskStore,
    board: Board,
    id: str,
    claimed: bool,
    sources: "Mapping[str, GatherItems | None] | None",
    closing: "GatherItems | None",
) -> Assignment:
    from backstory.actions.packages import build_task_package

    task = desk.task_view(board, id)
    package = build_task_package(desk, task, sources or {}, closing)
    if claimed:
        carried = re.findall(r"(?m)\b(fact:\S+|capture:\w+)\)$", package.text)
        record_uses(desk.environment.state_dir, dict.fromkeys(carried), to_milliseconds(desk.now))
    return Assignment(
        task, package.text, claimed, "", package.complexity, package.budget, package.skipped
    )


def get_named_or_claimed_task(desk: TaskStore, given: str | None) -> tuple[Board, entries.OrgTask]:
    if given is not None:
        return desk.resolve_task(given)
    board = desk.get_board(desk.project)
    held = desk.get_claims(board.project).tasks_claimed_by(desk.caller.session, board)
    if not held and desk.project_choice.source != "explicit":  # As after `next OTHER-PROJECT`.
        for other in desk.iter_boards(board.project):
            held += desk.get_claims(other.project).tasks_claimed_by(desk.caller.session, other)
    if len(held) != 1:
        begun = held or [task for task in board.tasks.values() if task.state == NEXT]
        holds = "holds several" if held else "holds none"
        raise BadInput(
            f"Say which task: this session {holds}. In progress: {ids.format_labels(begun) or 'none'}."
        )
    return desk.get_board(held[0].project), held[0]


def get_git_activity(desk: TaskStore, board: Board, task: entries.OrgTask) -> activity.GitActivity:
    place = desk.resolver.find_checkout(board.project)
    if not (place and place.root):
        return activity.GitActivity([], [])
    if claim := desk.get_claims(board.project).get_claim(task):
        began = timedelta(milliseconds=claim.began).total_seconds()
        return activity.git_activity_since(place.root, claim.commit, began, was_claimed=True)
    created = task.created.timestamp() if task.created else None
    return activity.git_activity_since(place.root, "", created, was_claimed=False)
