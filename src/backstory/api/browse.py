"""`Backstory.browse`: the long lists, a page at a time. Only a page's items are read in full."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from itertools import chain
from typing import Generic, TypeVar

from backstory.answers.stats import ActivityCount, compute_stats
from backstory.api.base import OwnerAPI
from backstory.api.digest import ShownDigestEntry, to_shown_entry
from backstory.core.errors import BadInput
from backstory.core.time import Calendar
from backstory.digest.entries import DigestEntry, is_iso_date
from backstory.digest.locations import (
    AFTER_ANY_DAY,
    DigestLocation,
    list_days_worked,
    read_entries_between,
)
from backstory.history.access import guard_history_access, open_history_as_owner
from backstory.history.reader import Session
from backstory.jobs.index import open_digests
from backstory.store.request import to_millisecond_range
from backstory.tasks.board import TaskGraph
from backstory.tasks.entries import OrgTask, parse_priority
from backstory.tasks.model import TASK_STATUSES, Task, make_task_view, task_status
from backstory.tasks.queries import cluster_tasks, list_dependents, sort_by_urgency
from backstory.tasks.store import TaskStore

T = TypeVar("T")
U = TypeVar("U")

_MAX_DIGEST_DAYS = 7
_CHART_DAYS = 12 * 7


@dataclass(frozen=True)
class ResultPage(Generic[T]):
    """One page of a long list."""

    items: Sequence[T]
    number: int
    """Counted from 1."""
    size: int
    total: int

    @property
    def start(self) -> int:
        """How many items the earlier pages have."""
        return (self.number - 1) * self.size

    @property
    def has_more(self) -> bool:
        """Whether another page follows this one."""
        return self.number * self.size < self.total

    def with_items(self, items: Sequence[U]) -> "ResultPage[U]":
        """Return a page with the same number, size and total, but with other items."""
        return ResultPage(items, self.number, self.size, self.total)

    def map(self, view: Callable[[T], U]) -> "ResultPage[U]":
        """Return the same page with `view` applied to each item."""
        return self.with_items([view(item) for item in self.items])


@dataclass(frozen=True)
class BrowseNames:
    """The names by which lists can be filtered."""

    boards: list[str]
    """The projects that can have tasks and facts."""
    projects: list[str]
    """The projects in `boards`, and those that have only history."""
    agents: list[str]


@dataclass(frozen=True)
class TaskNode:
    """A task in the dependency graph."""

    task: Task
    needed_by: list[str]
    """The ids of the tasks on its board that depend on it."""


@dataclass(frozen=True)
class TaskNeighbours:
    """The tasks that a task depends on, and those that depend on it."""

    needs: list[Task]
    needed_by: ResultPage[Task]


@dataclass(frozen=True)
class DigestDays:
    """A page of the digest, from up to seven days on which work was done."""

    entries: ResultPage[ShownDigestEntry]
    """The latest first."""
    earlier: str
    """The last day with work before these days. Empty if there is none."""
    sessions: set[str]
    """The refs of the entries' sessions that are in the history. An imported entry's is not."""


class BrowseAPI(OwnerAPI):
    """Long lists, a page at a time. `number` is the page, from 1, and `size` its length.

    Sessions, the digest and activity cover every project, unless `Backstory.open` was given one.
    """

    def names(self) -> BrowseNames:
        """Return the names of the projects and of the agents that have sessions."""
        boards = list(self._open_store().resolver.project_names)
        with open_history_as_owner(self._request) as history:
            checkouts = history.projects.checkouts
            hidden_ids = set(history.projects.hidden_checkout_ids)
            in_history = {name for id, (_, name) in checkouts.items() if id not in hidden_ids}
            agents = history.agents()
        return BrowseNames(boards, sorted({*boards, *in_history}, key=str.casefold), sorted(agents))

    def sessions(
        self,
        number: int,
        size: int,
        *,
        agent: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> ResultPage[Session]:
        """Return a page of sessions, the latest first."""
        start, end = to_millisecond_range(since, until)
        with open_history_as_owner(self._request) as history:
            agent = history.resolve_agent(agent) if agent else None
            project = self._get_project_filter()
            rows = history.list_session_rows(
                agent=agent, project=project, since=start, until=end, with_programs=True
            )
            page = paginate(rows, number, size)
            return page.with_items(list(history.load_sessions(page.items).values()))

    def columns(
        self, number: int, size: int, *, tag: str = "", priority: str = ""
    ) -> dict[str, ResultPage[Task]]:
        """Return a page of the project's tasks for each status, the most urgent first."""
        store = self._open_store()
        graph = store.build_graph(store.get_board(store.project))
        priority = parse_priority(priority) if priority else ""
        tag = tag.casefold()
        tasks = graph.all_tasks
        if priority:
            tasks = [task for task in tasks if task.priority == priority]
        if tag:
            tasks = [task for task in tasks if tag in map(str.casefold, task.heading.tags)]
        columns: dict[str, list[OrgTask]] = {status: [] for status in TASK_STATUSES}
        for task in sort_by_urgency(graph, tasks):
            columns[task_status(task, graph)].append(task)
        view = _make_task_viewer(store, graph)
        return {name: paginate(column, number, size).map(view) for name, column in columns.items()}

    def graph(
        self, number: int, size: int, *, around: str = "", finished: bool = False
    ) -> ResultPage[TaskNode]:
        """Return a page of the dependency graph, keeping linked tasks on the same page.

        The graph starts from the task `around`, or from the most urgent. Unless `finished` is
        set, a finished task is included only if an open one depends on it.
        """
        store = self._open_store()
        graph = store.build_graph(store.get_board(store.project))
        tasks = list(graph.board.tasks.values())
        links = graph.board.dependency_index

        def linked_to(task: OrgTask) -> Iterable[OrgTask]:
            position = links.position_by_id[task.id]
            others = chain(links.dependencies[position], links.dependents[position])
            return (tasks[other] for other in others)

        def has_open_dependent(position: int) -> bool:
            return any(tasks[other].is_open for other in links.dependents[position])

        first = []
        if around:
            center = graph.board.find_task(around)
            first = [center, *linked_to(center)]
        included = [
            task
            for position, task in enumerate(tasks)
            if finished or task.is_open or has_open_dependent(position)
        ]
        ordered = list(cluster_tasks([*first, *sort_by_urgency(graph, included)], linked_to, size))
        view = _make_task_viewer(store, graph)
        return paginate(ordered, number, size).map(
            lambda task: TaskNode(view(task), [other.id for other in list_dependents(graph, task)])
        )

    def neighbours(self, task: str, size: int) -> TaskNeighbours:
        """Return the tasks that `task` depends on, and the first `size` that depend on it."""
        store = self._open_store()
        board, org_task = store.resolve_task(task)
        graph = store.build_graph(board)
        # Following a dependency into another project loads that board, if it is readable.
        needs = [
            store.task_view(store.get_board(dependency.project), dependency.id)
            for dependency in graph.dependencies(org_task)
            if dependency.project == board.project or dependency.project in store.loaded_boards
        ]
        needed_by = paginate(list_dependents(graph, org_task), 1, size)
        return TaskNeighbours(needs, needed_by.map(_make_task_viewer(store, graph)))

    def digest(self, number: int, size: int, *, until: str = "") -> DigestDays:
        """Return a page of digest entries from the last seven days with work, up to `until`."""
        last_day = _validate_day(until) or AFTER_ANY_DAY
        project = self._get_project_filter()
        with guard_history_access(self._request), open_digests(self._request) as (locator, history):
            visible_sessions, _ = history.load_outlines()
            names = [name for name in locator.projects if project is None or name == project]
            locations = [locator.locate(name) for name in names]
            worked = {day for location in locations for day in list_days_worked(locator, location)}
            days = sorted((day for day in worked if day <= last_day), reverse=True)
            earlier = days[_MAX_DIGEST_DAYS] if len(days) > _MAX_DIGEST_DAYS else ""
            first_day = _add_days(earlier, 1) if earlier else ""
            rows = []
            for location in locations:
                for entry, filename in read_entries_between(locator, location, first_day, last_day):
                    if entry.day or not until:
                        rows.append((location, entry, filename))

        def time_of(row: tuple[DigestLocation, DigestEntry, str]) -> tuple[str, list[int]]:
            _, entry, _ = row
            return entry.day or AFTER_ANY_DAY, entry.minutes_of_day

        rows.sort(key=time_of)
        rows.reverse()  # Unlike reverse=True, this also puts the later of a tie first.
        page = paginate(rows, number, size).map(lambda row: to_shown_entry(*row))
        refs = {session.ref for session in visible_sessions}
        return DigestDays(page, earlier, refs & {entry.session for entry in page.items})

    def activity(self, *, day: str = "") -> list[ActivityCount]:
        """Return the numbers of sessions and prompts for every day of twelve weeks.

        The period ends with the latest session. If `day` is before that period, it moves back by
        twelve weeks at a time until it includes `day`.
        """
        calendar = Calendar(self._open_store().settings)
        _validate_day(day)
        with open_history_as_owner(self._request) as history:
            project = self._get_project_filter()
            latest = history.load_sessions(history.list_session_rows(project=project)[:1])
            if not latest:
                return []
            last_day = calendar.format_day(next(iter(latest.values())).ended)
            if day:
                days_back = max((date.fromisoformat(last_day) - date.fromisoformat(day)).days, 0)
                last_day = _add_days(last_day, -(days_back // _CHART_DAYS) * _CHART_DAYS)
            days = [_add_days(last_day, offset) for offset in range(1 - _CHART_DAYS, 1)]
            since = calendar.timestamp_at(days[0])
            until = calendar.timestamp_at(_add_days(last_day, 1))
            rows = history.list_session_rows(project=project, since=since, until=until)
            stats = compute_stats(history, rows, since, until, calendar, with_errors=False)
        counts = {count.name: count for count in stats.days}
        return [counts.get(name, ActivityCount(name, sessions=0, prompts=0)) for name in days]

    def _get_project_filter(self) -> str | None:
        """Return the project that the request names, or None for every project."""
        return self._open_store().project if self._request.project else None


def paginate(items: Sequence[T], number: int, size: int) -> ResultPage[T]:
    """Return page `number` of `items`, counted from 1.

    A list may shrink while it is being read, so a number past the end gives the last page.
    """
    page_count = (len(items) + size - 1) // size
    number = max(1, min(number, page_count))
    return ResultPage(items[(number - 1) * size : number * size], number, size, len(items))


def _make_task_viewer(store: TaskStore, graph: TaskGraph) -> Callable[[OrgTask], Task]:
    """Return a function that turns this board's Org tasks into `Task` records."""
    claims = store.get_claims(graph.board.project)
    return lambda task: make_task_view(task, graph, claims)


def _validate_day(day: str) -> str:
    """Return `day` if it is empty or a plausible ISO date, or else raise `BadInput`."""
    if day and not (is_iso_date(day) and "1971" < day < "9000"):
        raise BadInput(f"{day!r} is not a day. Write it as 2026-03-31.")
    return day


def _add_days(day: str, days: int) -> str:
    """Return the ISO date that is `days` days after `day`."""
    return (date.fromisoformat(day) + timedelta(days=days)).isoformat()
