"""Looking at a board."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

from backstory.actions.desk import TaskStore
from backstory.actions.request import check_limit
from backstory.context.attempt import Attempt
from backstory.work import entries, log, views, vocabulary
from backstory.work.board import Board
from backstory.work.graph import TaskGraph, describe_cycle
from backstory.work.views import TASK_STATUSES, Capture, Task, TaskEvent
from backstory.work.vocabulary import NEXT, TODO

# agendum's `review` is a tag here.
_OTHER_STATES = ("ready", "waiting", "open", "review")


@dataclass(frozen=True)
class TaskListing:
    project: str
    confirmed: bool
    """False when the project is only a guess from the folder's name."""
    tasks: list[Task]
    total: int
    """How many match, whatever the limit."""
    levels: dict[str, int | None]
    """By id: the longest chain of dependencies below it. None in or behind a cycle."""
    order: list[str]
    """The ids by urgency: in progress, ready as `next` would give them, and so on."""


@dataclass(frozen=True)
class TaskDetails:
    task: Task
    decisions: list[Capture]
    history: list[TaskEvent]
    attempts: list[Attempt] = field(default_factory=list)
    related: dict[str, list[str]] = field(default_factory=dict)
    """Lines from the history, by heading."""


def list_tasks(
    desk: TaskStore,
    states: Sequence[str],
    tags: Sequence[str],
    type: str | None,
    priority: str | None,
    limit: int | None,
) -> TaskListing:
    check_limit(limit)
    board = desk.get_board(desk.project)
    graph, claims = desk.build_graph(board), desk.get_claims(board.project)
    states, tags = ([given] if isinstance(given, str) else given for given in (states, tags))
    wanted = {vocabulary.parse_state(word, _OTHER_STATES) for word in states}
    rank = priority and vocabulary.parse_priority(priority)
    if type and not any(task.type == type.lower() for task in board.tasks.values()):
        vocabulary.parse_task_type(type)

    def matches(task: entries.OrgTask) -> bool:
        own = {tag.casefold() for tag in task.heading.tags} if tags or "review" in wanted else set()
        names = {task.state, views.task_status(task, graph), *(own & {"review"})}
        names |= {"open"} if task.is_open else set()
        return (
            (not wanted or bool(wanted & names))
            and own >= {tag.casefold() for tag in tags}
            and (not type or task.type == type.lower())
            and (not rank or task.priority == rank)
        )

    found = list(filter(matches, board.tasks.values()))
    kept, levels, place = (
        sort_by_urgency(graph, found)[:limit],
        graph.dependency_levels(),
        board.positions,
    )
    return TaskListing(
        board.project,
        desk.project_choice.is_confirmed,
        [views.make_task_view(task, graph, claims) for task in sorted(kept, key=place.__getitem__)],
        len(found),
        {task.id: levels.get(task) for task in kept},
        [task.id for task in kept],
    )


def sort_by_urgency(graph: TaskGraph, tasks: list[entries.OrgTask]) -> list[entries.OrgTask]:
    turn, place = (
        {task: number for number, task in enumerate(graph.ready_tasks())},
        graph.board.positions,
    )

    def urgency(task: entries.OrgTask) -> tuple[int, int, int]:
        within = (
            (turn.get(task, task.priority_rank), place[task]) if task.is_open else (0, -place[task])
        )
        return TASK_STATUSES.index(views.task_status(task, graph)), *within

    return sorted(tasks, key=urgency)


def most_urgent_tasks(desk: TaskStore, board: Board, limit: int) -> list[Task]:
    graph, claims = desk.build_graph(board), desk.get_claims(board.project)
    tasks = sort_by_urgency(graph, [task for task in board.tasks.values() if task.is_open])
    return [views.make_task_view(task, graph, claims) for task in tasks[:limit]]


def get_task_details(desk: TaskStore, board: Board, task: entries.OrgTask) -> TaskDetails:
    return TaskDetails(
        desk.task_view(board, task.id),
        [views.make_capture_view(one, board.project) for one in board.active_decisions(task)],
        [views.make_event_view(record) for record in log.task_history(board, task.id)],
    )


def add_task_history(desk: TaskStore, board: Board, found: TaskDetails) -> TaskDetails:
    from backstory.actions.attempts import find_attempts
    from backstory.actions.related import find_related_history

    tried = find_attempts(desk, board, found.task.id, skip_current=False)
    more = {
        heading: some
        for heading, some in find_related_history(desk, found.task, tried).items()
        if some
    }
    return replace(found, attempts=tried, related=more)


def pick_next_task(desk: TaskStore, graph: TaskGraph) -> entries.OrgTask | None:
    claims = desk.get_claims(graph.board.project)
    if held := claims.tasks_claimed_by(desk.caller.session, graph.board):
        return held[0]
    ready, busy = (
        graph.ready_tasks(claims.expired_task_ids(graph.board)),
        claims.claimed_files(graph.board),
    )
    apart = (one for one in ready if not (busy and _overlaps(one.files, busy)))
    return next((one for one in chain(apart, ready) if not claims.get_holder(one)), None)


def _overlaps(paths: Sequence[str], others: set[str]) -> bool:
    """Either may be a folder."""
    pairs = ((f"{one.rstrip('/')}/", f"{other}/") for one in paths for other in others)
    return any(one.startswith(other) or other.startswith(one) for one, other in pairs)


def count_by_status(graph: TaskGraph) -> dict[str, int]:
    states, waiting = (
        Counter([task.state for task in graph.board.tasks.values()]),
        graph.count_waiting(),
    )
    found = {"in_progress": states[NEXT], "ready": states[TODO] - waiting, "waiting": waiting}
    return found | {
        status: states[status.upper()] for status in TASK_STATUSES if status not in found
    }


def explain_no_ready_task(desk: TaskStore, graph: TaskGraph) -> str:
    project, found = graph.board.project, count_by_status(graph)
    if not graph.board.tasks:
        advice = (
            desk.resolver.repo_folder_problem(project)
            or "`backstory add` or `backstory ingest` makes some."
        )
        return f"{project} has no tasks. {advice}"
    open_ones = [f"{found[one]} {one.replace('_', ' ')}" for one in TASK_STATUSES[:4] if found[one]]
    if not open_ones:
        return f"Every task in {project} is finished."
    if found["ready"]:
        return f"The tasks that are ready in {project} are held by sessions in another clone."
    cycle = graph.find_deadlock()
    knot = f" These wait for each other: {describe_cycle(cycle)}." if cycle else ""
    return f"No task in {project} is ready: {', '.join(open_ones)}.{knot}"
