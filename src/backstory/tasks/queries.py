"""Questions about a board: listing tasks, choosing the next, and finding stalled ones and problems.

Also the journal's entries, and task suggestions: the items that agents left unfinished in their own
to-do lists.
"""

import zlib
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import chain
from pathlib import Path

from backstory.core.errors import NoMatch, NotFound, join_names
from backstory.core.text import shorten_line
from backstory.core.time import from_milliseconds
from backstory.history.access import query_history
from backstory.history.reader import History
from backstory.org.files import OrgFile, load_org_file
from backstory.org.heading import Heading, parse_org_time
from backstory.org.planning import NEVER
from backstory.redaction.user_text import redact, redact_unless_kept
from backstory.store.request import check_limit
from backstory.store.state_db import StateTable
from backstory.tasks import dates, journal, log
from backstory.tasks.board import Board, TaskGraph, describe_cycle
from backstory.tasks.captures import has_tool_call_markup
from backstory.tasks.entries import (
    NEXT,
    TODO,
    OrgTask,
    parse_priority,
    parse_state,
    parse_task_type,
)
from backstory.tasks.ids import format_label, format_labels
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

# A listing can be filtered by these as well as by a state. agendum's `review` is a tag here.
_EXTRA_STATE_FILTERS = ("ready", "waiting", "open", "review", "due", "archived")
_OPEN_STATUSES = TASK_STATUSES[:4]
MAX_STATUS_TASKS = 10  # In each of the lists that `status` shows.

_MAX_SUGGESTION_SESSIONS = 100
_MAX_SUGGESTION_LENGTH = 300
_DISMISSED_TABLE = "suggested"
_ORIGIN_NOTE_PREFIX = "Left unfinished in "

# By file, the headings that held no secret at the last scan, and need not be scanned again.
_secret_free_headings: dict[Path, set[Heading]] = {}


@dataclass(frozen=True)
class TaskListing:
    """The tasks of a project that match a filter, in the order of the file."""

    project: str
    confirmed: bool
    """False when the project is only a guess from the folder's name."""
    tasks: list[Task]
    total: int
    """How many match, whatever the limit."""
    levels: dict[str, int | None]
    """By id: the longest chain of dependencies below the task. None in or behind a cycle."""
    order: list[str]
    """The ids by urgency: in progress, ready as `next` would give them, and so on."""


@dataclass(frozen=True)
class TaskDetails:
    """A task with its active decisions, its records in the Log, and earlier attempts at it."""

    task: Task
    decisions: list[Capture]
    history: list[TaskEvent]
    attempts: list[Attempt] = field(default_factory=list)
    related: dict[str, list[str]] = field(default_factory=dict)
    """Lines from the history, by heading."""


@dataclass(frozen=True)
class StalledTask:
    """A task that is marked as in progress, though nobody seems to be working on it."""

    task: Task
    since: datetime | None
    reason: str


@dataclass(frozen=True)
class TaskSuggestion:
    """An item that an agent left unfinished in its own to-do list, in the session `ref`."""

    id: str
    title: str
    ref: str
    time: datetime


def list_tasks(
    store: TaskStore,
    states: Sequence[str],
    tags: Sequence[str],
    type: str | None,
    priority: str | None,
    limit: int | None,
) -> TaskListing:
    """List the current project's most urgent tasks that have any of `states` and all of `tags`.

    An empty filter matches every task.
    """
    check_limit(limit)
    board = store.get_board(store.project)
    graph = store.build_graph(board)
    claims = store.get_claims(board.project)
    states = [states] if isinstance(states, str) else states
    tags = [tags] if isinstance(tags, str) else tags
    state_filters = {parse_state(word, _EXTRA_STATE_FILTERS) for word in states}
    priority = parse_priority(priority) if priority else None
    if type and not any(task.type == type.lower() for task in graph.all_tasks):
        parse_task_type(type)  # Refuses an unknown type, but one that a person has used is fine.
    needs_tags = bool(tags) or "review" in state_filters

    def passes_filters(task: OrgTask) -> bool:
        task_tags = {tag.casefold() for tag in task.heading.tags} if needs_tags else set()
        task_states = {task.state, task_status(task, graph)}
        if task.is_open:
            task_states.add("open")
        if "review" in task_tags:
            task_states.add("review")
        if task.archive:
            task_states.add("archived")
        if "due" in state_filters and dates.find_pressing_deadline(task, graph.now) < NEVER:
            task_states.add("due")
        return (
            (not state_filters or bool(state_filters & task_states))
            and all(tag.casefold() in task_tags for tag in tags)
            and (not type or task.type == type.lower())
            and (not priority or task.priority == priority)
        )

    matches = list(filter(passes_filters, graph.all_tasks))
    most_urgent = sort_by_urgency(graph, matches)[:limit]
    levels = graph.dependency_levels()
    in_file_order = filter(set(most_urgent).__contains__, matches)
    return TaskListing(
        project=board.project,
        confirmed=store.project_choice.is_confirmed,
        tasks=[make_task_view(task, graph, claims) for task in in_file_order],
        total=len(matches),
        levels={task.id: 0 if task.archive else levels.get(task) for task in most_urgent},
        order=[task.id for task in most_urgent],
    )


def sort_by_urgency(graph: TaskGraph, tasks: list[OrgTask]) -> list[OrgTask]:
    """Sort tasks by status, in the order of `TASK_STATUSES`.

    Ready tasks come as `next` would give them, other open ones by priority, and finished ones from
    the end of the file backwards, the archived last.
    """
    ready_ranks = {task: rank for rank, task in enumerate(graph.ready_tasks())}
    positions = graph.board.positions

    def sort_key(task: OrgTask) -> tuple[int, int, int]:
        status_rank = TASK_STATUSES.index(task_status(task, graph))
        if task.is_open:
            return status_rank, ready_ranks.get(task, task.priority_rank), positions[task]
        return status_rank, 0, -positions.get(task, -1)

    return sorted(tasks, key=sort_key)


def most_urgent_tasks(store: TaskStore, board: Board, limit: int) -> list[Task]:
    """Return up to `limit` open tasks, most urgent first."""
    graph = store.build_graph(board)
    claims = store.get_claims(board.project)
    tasks = sort_by_urgency(graph, [task for task in board.tasks.values() if task.is_open])
    return [make_task_view(task, graph, claims) for task in tasks[:limit]]


def get_task_details(store: TaskStore, board: Board, task: OrgTask) -> TaskDetails:
    """Return a task with its active decisions and its Log, leaving attempts and `related` empty."""
    return TaskDetails(
        store.task_view(board, task.id),
        [make_capture_view(decision, board.project) for decision in board.active_decisions(task)],
        [make_event_view(record) for record in log.task_history(board, task.id)],
    )


def pick_next_task(store: TaskStore, graph: TaskGraph) -> OrgTask | None:
    """Return the task that the caller holds, or else the best ready task that nobody holds.

    Tasks that share files with a claimed task come last. Nothing is claimed here.
    """
    board = graph.board
    claims = store.get_claims(board.project)
    if claimed := claims.tasks_claimed_by(store.caller.session, board):
        return claimed[0]
    ready = graph.ready_tasks(claims.expired_task_ids(board))
    busy_paths = claims.claimed_files(board)
    preferred = (task for task in ready if not (busy_paths and _overlaps(task.files, busy_paths)))
    return next((task for task in chain(preferred, ready) if not claims.get_holder(task)), None)


def count_by_status(graph: TaskGraph) -> dict[str, int]:
    """Count the board's tasks, the archived too, in each of `TASK_STATUSES`."""
    states = Counter([task.state for task in graph.all_tasks])
    waiting = graph.count_waiting()
    counts = {"in_progress": states[NEXT], "ready": states[TODO] - waiting, "waiting": waiting}
    for status in TASK_STATUSES:
        counts.setdefault(status, states[status.upper()])
    return counts


def explain_no_ready_task(store: TaskStore, graph: TaskGraph) -> str:
    """Return the message that tells the user why `next` has no task to give."""
    project = graph.board.project
    counts = count_by_status(graph)
    if not graph.all_tasks:
        problem = store.resolver.repo_folder_problem(project)
        advice = problem or "`backstory add` or `backstory ingest` makes some."
        return f"{project} has no tasks. {advice}"
    open_counts = [
        f"{counts[status]} {status.replace('_', ' ')}"
        for status in _OPEN_STATUSES
        if counts[status]
    ]
    if not open_counts:
        return f"Every task in {project} is finished."
    if counts["ready"]:
        return f"The tasks that are ready in {project} are held by sessions in another clone."
    explanation = f"No task in {project} is ready: {', '.join(open_counts)}."
    starts = {task: graph.future_start(task) for task in graph.board.tasks.values()}
    if later := {task: start.text for task, start in starts.items() if start}:
        first = min(later, key=later.__getitem__)
        explanation += f" The first that is scheduled is {format_label(first)}, for {later[first]}."
    if cycle := graph.find_deadlock():
        explanation += f" These wait for each other: {describe_cycle(cycle)}."
    return explanation


def list_due_tasks(graph: TaskGraph) -> list[OrgTask]:
    """Return the open tasks that have a deadline of which Org warns by now, the earliest first."""
    tasks = graph.board.tasks.values()
    deadlines = {task: dates.find_pressing_deadline(task, graph.now) for task in tasks}
    due = [task for task, deadline in deadlines.items() if deadline < NEVER]
    return sorted(due, key=deadlines.__getitem__)


def describe_unreadable_dates(tasks: Iterable[OrgTask]) -> str:
    """Return a message that names the dates of these tasks that cannot be read, or "" if none."""
    names = [
        f"{format_label(task)} has {shorten_line(redact(text), 60)}"
        for task in tasks
        if (text := dates.find_unreadable_date(task))
    ]
    advice = "Only a date with the year first counts, such as <2026-07-28>."
    return f"{join_names(names)}. {advice}" if names else ""


def find_stalled_tasks(store: TaskStore, graph: TaskGraph, cutoff: datetime) -> list[StalledTask]:
    """Return tasks in progress with an expired claim, or no claim and no change since `cutoff`."""
    board = graph.board
    claims = store.get_claims(board.project)
    unheld = [
        task for task in board.tasks.values() if task.state == NEXT and not claims.get_holder(task)
    ]
    changed_ids = _find_task_ids_changed_since(board, cutoff) if unheld else set()
    stalled = []
    since: datetime | None
    for task in unheld:
        if claim := claims.get_claim(task):
            since = from_milliseconds(claim.renewed)
            start = graph.future_start(task)
            when = f" from {start.text}" if start else ""
            reason = f"its claim has lapsed, so `next` offers it{when}"
        elif task.id in changed_ids or (task.created and task.created > cutoff):
            continue
        else:
            history = log.task_history(board, task.id)
            since = history[-1].parse_title()[0] if history else task.created
            reason = "no session holds it; `task start` takes it and `task release` frees it"
        stalled.append(StalledTask(make_task_view(task, graph, claims), since, reason))
        if len(stalled) == MAX_STATUS_TASKS:
            break
    return stalled


def list_dependents(graph: TaskGraph, task: OrgTask) -> list[OrgTask]:
    """Return the tasks on the same board that depend directly on `task`, each once."""
    tasks = list(graph.board.tasks.values())
    if task.archive:
        return [other for other in tasks if task in graph.dependencies(other)]
    index = graph.board.dependency_index
    positions = index.dependents[index.position_by_id[task.id]]
    return [tasks[position] for position in dict.fromkeys(positions)]


def cluster_tasks(
    tasks: Sequence[OrgTask], linked_to: Callable[[OrgTask], Iterable[OrgTask]], page_size: int
) -> Iterator[OrgTask]:
    """Yield each task once, breadth first along its links, starting afresh on every page."""
    remaining = set(tasks)
    count = 0
    for seed in tasks:
        queue = deque([seed])
        while queue:
            task = queue.popleft()
            if task in remaining:
                remaining.remove(task)
                yield task
                queue.extend(linked_to(task))
                count += 1
                if count % page_size == 0:
                    break


def list_journal_captures(store: TaskStore) -> list[Capture]:
    """Return every entry of the journal as a `Capture`, whatever its project."""
    outline = load_org_file(store.resolver.locations.journal).outline
    return [
        make_capture_view(entry, journal.entry_project(entry), parse_org_time(time))
        for entry, time in journal.iter_entries(outline)
    ]


def find_board_problems(graph: TaskGraph) -> Iterator[str]:
    """Yield a message for each kind of problem in a project's file, with how to fix it."""
    board = graph.board
    path = board.file.path
    yield from find_org_file_problems(board.file)
    for archive in dict.fromkeys(task.archive for task in graph.all_tasks):
        if archive and archive != path:
            yield from find_org_file_problems(load_org_file(archive))
    if cycle := graph.find_deadlock():
        yield (
            f"These tasks wait for each other, so none can start: {describe_cycle(cycle)}. "
            "`task edit --remove-dependency` breaks the cycle."
        )
    if missing := graph.missing_dependencies():
        names = [
            f"{format_label(task)} on {redact(', '.join(ids))}" for task, ids in missing.items()
        ]
        yield f"Some dependencies are on no board, and hold nothing up: {join_names(names)}."
    if unreadable := describe_unreadable_dates(board.tasks.values()):
        yield f"{path}: {unreadable}"
    without_id = board.tasks_with_derived_ids
    if copies := [task for task in without_id if task.heading.get_property("WORK_ID")]:
        yield f"{path} has copies of a WORK_ID. The copies go by new ids: {format_labels(copies)}."
    with_drawer = (task for task in without_id if ":PROPERTIES:" in task.heading.text)
    if unclosed := [task for task in with_drawer if ":END:" not in task.heading.text]:
        yield f"{path}: the properties of {format_labels(unclosed)} lack their :END: line."
    stateless_tasks = [task.heading for task in board.tasks.values() if not task.heading.keyword]
    if stateless := board.stateless_headings + stateless_tasks:
        titles = [f'"{shorten_line(redact(heading.title), 60)}"' for heading in stateless]
        yield f"{path}: these headings need a state, such as TODO: {join_names(titles)}."
    active = (capture for capture in board.captures.values() if capture.is_active)
    if damaged := [capture for capture in active if has_tool_call_markup(capture)]:
        yield f"`consolidate` takes the pieces of a tool call out of {format_labels(damaged)}."


def find_org_file_problems(file: OrgFile) -> Iterator[str]:
    """Yield a message if the file has a merge conflict, and one if it seems to hold a secret."""
    if file.conflict_line:
        yield f"{file.path} has a merge conflict at line {file.conflict_line}. Resolve it."
    if line := _find_secret_line(file):
        yield (
            f"{file.path} seems to hold a secret, at line {line}. "
            "It is never shown or indexed; take it out of the file."
        )


def find_task_suggestions(store: TaskStore) -> list[TaskSuggestion]:
    """Return the unfinished to-do items of the project's recent sessions, latest session first.

    An item is left out if it is a task already, was dismissed, or a later session finished it.
    """
    from backstory.history.analysis.activity import find_todos  # No other query needs it.

    board = store.get_board(store.project)
    tasks = store.build_graph(board).all_tasks
    seen_ids = {_make_suggestion_id(board.project, task.title) for task in tasks}
    seen_ids.update(StateTable(store.environment.state_dir, _DISMISSED_TABLE).read())

    def read_suggestions(history: History) -> list[TaskSuggestion]:
        suggestions = []
        rows = history.list_session_rows(project=board.project)[:_MAX_SUGGESTION_SESSIONS]
        for row, session in history.load_sessions(rows).items():
            for todo in find_todos(history.read_messages(row)):
                title = shorten_line(todo.title, _MAX_SUGGESTION_LENGTH)
                id = _make_suggestion_id(board.project, title)
                if id not in seen_ids and not todo.is_finished:
                    time = from_milliseconds(todo.time)
                    suggestions.append(TaskSuggestion(id, title, session.ref, time))
                seen_ids.add(id)
        return suggestions

    return query_history(store, read_suggestions, [])


def select_suggestions(offered: list[TaskSuggestion], ids: Sequence[str]) -> list[TaskSuggestion]:
    """Pick suggestions by the start of each id, or `all`. Raise if an id fits none or several."""
    selected: list[TaskSuggestion] = []
    for id in ids:
        if id == "all":
            matches = offered
        else:
            matches = [suggestion for suggestion in offered if id and suggestion.id.startswith(id)]
        if not matches:
            raise NoMatch(
                f"Nothing is suggested as {id!r}. `backstory inbox --suggest` lists them."
            )
        if len(matches) > 1 and id != "all":
            raise NotFound(f"{id!r} could be {join_names([match.id for match in matches])}.")
        selected += matches
    return list(dict.fromkeys(selected))


def dismiss_suggestions(store: TaskStore, suggestions: list[TaskSuggestion]) -> None:
    """Record that these suggestions are not to be offered again. The caller holds the lock."""
    dismissed = {suggestion.id: True for suggestion in suggestions}
    StateTable(store.environment.state_dir, _DISMISSED_TABLE).update(dismissed)


def make_origin_note(suggestion: TaskSuggestion) -> str:
    """Return the first line of an adopted task's notes, which names the session for `forget`."""
    return f"{_ORIGIN_NOTE_PREFIX}{suggestion.ref}."


def parse_origin_note(notes: str) -> str:
    """Return the session's ref from notes that begin with a `make_origin_note` line."""
    return notes.removeprefix(_ORIGIN_NOTE_PREFIX).partition("\n")[0][:-1]


def _overlaps(paths: Sequence[str], others: set[str]) -> bool:
    """Return whether any path is the same as, inside, or a parent folder of any of `others`."""
    pairs = ((f"{path.rstrip('/')}/", f"{other}/") for path in paths for other in others)
    return any(path.startswith(other) or other.startswith(path) for path, other in pairs)


def _find_task_ids_changed_since(board: Board, moment: datetime) -> set[str]:
    """Return the ids of the tasks that have a record in the board's Log at or after `moment`."""
    return {record.heading.get_property("WORK_ID") for record in log.iter_since(board, moment)}


def _find_secret_line(file: OrgFile) -> int:
    """Return the number of the first line that seems to hold a secret, or 0."""
    outline = file.outline
    already_scanned = _secret_free_headings.get(file.path, set())
    new_texts = [heading.text for heading in outline.headings if heading not in already_scanned]
    text = outline.preamble + "".join(new_texts)
    if redact_unless_kept(text) == text:
        _secret_free_headings[file.path] = set(outline.headings)
        return 0
    text = outline.to_bytes().decode()
    pairs = zip(text.split("\n"), redact_unless_kept(text).split("\n"), strict=False)
    return next((number for number, (old, new) in enumerate(pairs, 1) if old != new), 0)


def _make_suggestion_id(project: str, title: str) -> str:
    """Hash a project and a title into an id, ignoring case, spacing and a final full stop."""
    words = " ".join(title.casefold().rstrip(". ").split())
    checksum = zlib.crc32(f"{project} {words}".encode(errors="replace"))
    return f"{checksum:08x}"
