"""Looking at a board."""

import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import chain
from pathlib import Path

from backstory.core.errors import NoMatch, NotFound, join_names
from backstory.core.text import shorten_line
from backstory.core.time import from_milliseconds
from backstory.history.access import query_history
from backstory.history.analysis.activity import find_todos
from backstory.history.reader import History
from backstory.org.files import OrgFile
from backstory.org.heading import Heading
from backstory.redaction.redact import redact_secrets
from backstory.redaction.user_text import redact
from backstory.store.request import check_limit
from backstory.store.state import read_json_state, write_json_state
from backstory.tasks import entries, ids, log
from backstory.tasks.board import Board, TaskGraph, describe_cycle
from backstory.tasks.captures import has_tool_call_markup
from backstory.tasks.entries import NEXT, TODO, parse_priority, parse_state, parse_task_type
from backstory.tasks.model import (
    TASK_STATUSES,
    Attempt,
    Capture,
    Task,
    TaskEvent,
    make_capture_view,
    make_event_view,
    make_task_view,
    task_status,
)
from backstory.tasks.store import TaskStore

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
    wanted = {parse_state(word, _OTHER_STATES) for word in states}
    rank = priority and parse_priority(priority)
    if type and not any(task.type == type.lower() for task in board.tasks.values()):
        parse_task_type(type)

    def matches(task: entries.OrgTask) -> bool:
        own = {tag.casefold() for tag in task.heading.tags} if tags or "review" in wanted else set()
        names = {task.state, task_status(task, graph), *(own & {"review"})}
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
        [make_task_view(task, graph, claims) for task in sorted(kept, key=place.__getitem__)],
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
        return TASK_STATUSES.index(task_status(task, graph)), *within

    return sorted(tasks, key=urgency)


def most_urgent_tasks(desk: TaskStore, board: Board, limit: int) -> list[Task]:
    graph, claims = desk.build_graph(board), desk.get_claims(board.project)
    tasks = sort_by_urgency(graph, [task for task in board.tasks.values() if task.is_open])
    return [make_task_view(task, graph, claims) for task in tasks[:limit]]


def get_task_details(desk: TaskStore, board: Board, task: entries.OrgTask) -> TaskDetails:
    return TaskDetails(
        desk.task_view(board, task.id),
        [make_capture_view(one, board.project) for one in board.active_decisions(task)],
        [make_event_view(record) for record in log.task_history(board, task.id)],
    )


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


# What is wrong in a project's file, each with how to mend it.


# The headings of each file that were last found to hold no secret.
_clean: dict[Path, set[Heading]] = {}


def find_board_problems(graph: TaskGraph) -> Iterator[str]:
    board = graph.board
    path, tasks = board.file.path, board.tasks.values()
    yield from find_org_file_problems(board.file)
    if cycle := graph.find_deadlock():
        yield (
            f"These tasks wait for each other, so none can start: {describe_cycle(cycle)}. "
            "`task edit --remove-dependency` breaks the cycle."
        )
    if orphans := graph.missing_dependencies():
        names = [
            f"{ids.format_label(task)} on {redact(', '.join(gone))}"
            for task, gone in orphans.items()
        ]
        yield f"Some dependencies are on no board, and hold nothing up: {join_names(names)}."
    if copies := [
        task for task in board.tasks_with_derived_ids if task.heading.get_property("WORK_ID")
    ]:
        yield f"{path} has copies of a WORK_ID. The copies go by new ids: {ids.format_labels(copies)}."
    drawn = (task for task in board.tasks_with_derived_ids if ":PROPERTIES:" in task.heading.text)
    if unread := [task for task in drawn if ":END:" not in task.heading.text]:
        yield f"{path}: the properties of {ids.format_labels(unread)} lack their :END: line."
    if stateless := [
        *board.stateless_headings,
        *(t.heading for t in tasks if not t.heading.keyword),
    ]:
        titles = [f'"{shorten_line(redact(heading.title), 60)}"' for heading in stateless]
        yield f"{path}: these headings need a state, such as TODO: {join_names(titles)}."
    captures = (one for one in board.captures.values() if one.is_active)
    if damaged := [one for one in captures if has_tool_call_markup(one)]:
        yield f"`consolidate` takes the pieces of a tool call out of {ids.format_labels(damaged)}."


def find_org_file_problems(file: OrgFile) -> Iterator[str]:
    if file.conflict_line:
        yield f"{file.path} has a merge conflict at line {file.conflict_line}. Resolve it."
    if line := _line_of_secret(file):
        yield (
            f"{file.path} seems to hold a secret, at line {line}. "
            "It is never shown or indexed; take it out of the file."
        )


def _line_of_secret(file: OrgFile) -> int:
    headings = set(file.outline.headings)
    unseen = headings - _clean.get(file.path, set())
    text = "".join(
        [file.outline.preamble, *(one.text for one in file.outline.headings if one in unseen)]
    )
    if redact_secrets(text) == text:
        _clean[file.path] = headings
        return 0
    text = file.outline.to_bytes().decode()
    pairs = zip(text.split("\n"), redact_secrets(text).split("\n"), strict=False)
    return next((number for number, (old, new) in enumerate(pairs, 1) if old != new), 0)


# What agents left unfinished in their own lists, offered as tasks.


_SESSIONS_READ = 100
_ORIGIN = "Left unfinished in "


@dataclass(frozen=True)
class TaskSuggestion:
    id: str
    title: str
    ref: str
    time: datetime


def _id(project: str, title: str) -> str:
    words = " ".join(title.casefold().rstrip(". ").split())
    return f"{zlib.crc32(f'{project} {words}'.encode(errors='replace')):08x}"


def find_task_suggestions(desk: TaskStore) -> list[TaskSuggestion]:
    """The latest session's first. Not what is a task, was dealt with, or a later one finished."""
    board = desk.get_board(desk.project)
    known = {_id(board.project, one.title) for one in board.tasks.values()}
    known |= read_json_state(desk.environment.state_dir / "suggested.json").keys()

    def ask(history: History) -> list[TaskSuggestion]:
        found, rows = [], history.list_session_rows(project=board.project)[:_SESSIONS_READ]
        for row, session in history.load_sessions(rows).items():
            for one in find_todos(history.read_messages(row)):
                id = _id(board.project, title := shorten_line(one.title, 300))
                if id not in known and not one.is_finished:
                    found.append(
                        TaskSuggestion(id, title, session.ref, from_milliseconds(one.time))
                    )
                known.add(id)
        return found

    return query_history(desk, ask, [])


def select_suggestions(offered: list[TaskSuggestion], ids: Sequence[str]) -> list[TaskSuggestion]:
    """By a unique start of each id, or `all`."""
    found: list[TaskSuggestion] = []
    for id in ids:
        some = [one for one in offered if id == "all" or (id and one.id.startswith(id))]
        if not some:
            raise NoMatch(
                f"Nothing is suggested as {id!r}. `backstory inbox --suggest` lists them."
            )
        if len(some) > 1 and id != "all":
            raise NotFound(f"{id!r} could be {join_names([one.id for one in some])}.")
        found += some
    return list(dict.fromkeys(found))


def make_origin_note(suggestion: TaskSuggestion) -> str:
    """An adopted task's notes begin with this, by which `forget` finds it."""
    return f"{_ORIGIN}{suggestion.ref}."


def parse_origin_note(notes: str) -> str:
    return notes.removeprefix(_ORIGIN).partition("\n")[0][:-1]


def dismiss_suggestions(desk: TaskStore, some: list[TaskSuggestion]) -> None:
    """The caller holds the lock."""
    path = desk.environment.state_dir / "suggested.json"
    write_json_state(path, read_json_state(path) | dict.fromkeys((one.id for one in some), True))
