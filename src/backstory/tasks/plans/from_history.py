"""Take a plan from a session, and find the approved plans that were not finished."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import islice

from backstory.agents.message import Message
from backstory.core.errors import BadInput, NotFound, join_names
from backstory.core.files import path_exists
from backstory.core.text import shorten_line
from backstory.core.time import from_milliseconds
from backstory.history.access import query_history
from backstory.history.analysis.plans import SessionPlan, find_session_plans, list_touched_paths
from backstory.history.reader import History, Session
from backstory.tasks.plans.background import PlanOrigin, get_origin
from backstory.tasks.plans.load import read_session_plan
from backstory.tasks.plans.model import Plan, PlannedTask
from backstory.tasks.store import TaskStore

_MAX_SESSIONS = 10  # After this many more, a plan that was left lying is no longer wanted.
_MAX_OFFERS = 3


@dataclass(frozen=True)
class UnfinishedPlan:
    """A plan that was approved in a session, and neither finished there nor put on the board."""

    ref: str
    title: str
    time: datetime
    reason: str


def load_session_plan(history: History, ref: str, turn: int | None) -> tuple[Session, Plan]:
    """Return a session and the last plan that was approved in it, or else the last proposed.

    `turn` chooses among its plans. Raise NotFound if there is none.
    """
    row, _ = history.resolve_ref(ref)
    session = history.load_sessions([row])[row]
    found = find_session_plans(_read_in_order(history, row))
    turns = join_names([str(number) for number in dict.fromkeys(plan.turn for plan in found)])
    candidates = [plan for plan in found if turn in (None, plan.turn)]
    if not found:
        raise NotFound(f"{session.ref} has no plan that was written in plan mode.")
    if not candidates:
        raise NotFound(f"{session.ref} has no plan in turn {turn}. The turns with one: {turns}.")
    approved = [plan for plan in candidates if plan.is_approved]
    chosen = (approved or candidates)[-1]
    plan = read_session_plan(chosen.text, session.ref)
    if turn is None and len({other.turn for other in found}) > 1:
        plan.warnings.append(
            f"This is the plan of turn {chosen.turn}. `--turn` picks one of {turns}."
        )
    if not chosen.is_approved:
        plan.warnings.append("The session does not show that this plan was approved.")
    if chosen.is_cut:
        plan.warnings.append("The history lacks the middle of this long plan. Ingest its file.")
    if chosen.is_begun and not _explain_unfinished(chosen, plan, set()):
        plan.warnings.append("The session seems to have carried this plan out already.")
    elif begun := [
        repr(task.title) for task in plan.tasks if _is_touched(task, chosen.touched_paths)
    ]:
        plan.warnings.append(f"The session has already edited the files of {join_names(begun)}.")
    return session, plan


def find_unfinished_plans(store: TaskStore) -> list[UnfinishedPlan]:
    """Return the unfinished plans of the project's last sessions, the latest first."""
    if not path_exists(store.environment.history_file):
        return []
    board = store.get_board(store.project)
    origins = {get_origin(task) for task in store.build_graph(board).all_tasks}

    def search(history: History) -> list[UnfinishedPlan]:
        return list(islice(_iter_unfinished_plans(history, board.project, origins), _MAX_OFFERS))

    return query_history(store, search, [])


def _iter_unfinished_plans(
    history: History, project: str, on_board: set[PlanOrigin]
) -> Iterator[UnfinishedPlan]:
    """Yield each session's last plan that is unfinished, unless a later session took it over."""
    rows = history.list_session_rows(project=project)[:_MAX_SESSIONS]
    settled_titles = {title for _, title in on_board}
    touched_later: set[str] = set()
    for row, session in history.load_sessions(rows).items():
        messages = _read_in_order(history, row)
        # A later plan, approved or not, has taken the place of an earlier one.
        for found in find_session_plans(messages)[-1:]:
            try:
                plan = read_session_plan(found.text, session.ref)
            except BadInput:  # `ingest` would refuse it too.
                continue
            is_settled = (session.ref, plan.title) in on_board or (
                plan.title and plan.title in settled_titles
            )
            reason = _explain_unfinished(found, plan, touched_later)
            if found.is_approved and reason and not is_settled:
                title = shorten_line(plan.title or plan.tasks[0].title, 100)
                yield UnfinishedPlan(session.ref, title, from_milliseconds(found.time), reason)
            settled_titles.add(plan.title)
        touched_later.update(
            path for _, message in messages for path in list_touched_paths(message)
        )


def _read_in_order(history: History, session: int) -> list[tuple[int, Message]]:
    """Return a session's messages with their turns, its subagents' among them by their time."""
    blocks = history.read_blocks(session)
    messages = [(block.turn, message) for block in blocks for message in block.messages]
    return sorted(messages, key=lambda pair: pair[1].time)


def _explain_unfinished(found: SessionPlan, plan: Plan, touched_later: set[str]) -> str:
    """Say why a plan is not finished, or return "". When in doubt, it is finished.

    `touched_later` are the files that later sessions changed.
    """
    required = [task for task in plan.tasks if "optional" not in task.title.lower()]
    with_files = [task for task in required if task.details.files]
    left = [task for task in with_files if not _is_touched(task, found.touched_paths)]
    to_take_up = left or with_files
    if to_take_up and all(_is_touched(task, touched_later) for task in to_take_up):
        return ""
    if not found.is_begun:
        return "not begun"
    # An agent that stops early leaves the end of its plan, whereas one that deviates skips a step.
    is_end_left = 2 <= len(left) < len(with_files) and left == with_files[-len(left) :]
    has_stopped = not found.has_reported or found.has_open_todos or found.is_said_unfinished
    return "stopped part way" if has_stopped or is_end_left else ""


def _is_touched(task: PlannedTask, touched_paths: Iterable[str]) -> bool:
    """Return whether one of the files that a task names was edited."""
    endings = tuple(f"/{path.removeprefix('./')}" for path in task.details.files)
    return any(f"/{path}".endswith(endings) for path in touched_paths)
