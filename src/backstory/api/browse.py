"""`Backstory.browse`: the long lists, a page at a time. Only a page's items are read in full."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from itertools import chain
from typing import Generic, TypeVar

from backstory.answers.stats import ActivityCount, compute_stats
from backstory.api.base import OwnerAPI
from backstory.api.digest import (
    ShownDigestEntry,
    list_days_worked,
    read_entries_between,
    to_shown_entry,
)
from backstory.core.errors import BadInput
from backstory.core.time import Calendar
from backstory.digest.entries import is_iso_date
from backstory.history.access import guard_history_access, open_history_as_owner
from backstory.history.reader import Session
from backstory.jobs.index import open_digests
from backstory.store.request import to_millisecond_range
from backstory.tasks import entries
from backstory.tasks.board import TaskGraph
from backstory.tasks.entries import parse_priority
from backstory.tasks.model import TASK_STATUSES, Task, make_task_view, task_status
from backstory.tasks.queries import sort_by_urgency
from backstory.tasks.store import TaskStore

# One page of a long list.


T = TypeVar("T")
U = TypeVar("U")


@dataclass(frozen=True)
class ResultPage(Generic[T]):
    items: Sequence[T]
    number: int
    """From 1."""
    size: int
    total: int

    @property
    def start(self) -> int:
        """How many items the earlier pages have."""
        return (self.number - 1) * self.size

    @property
    def has_more(self) -> bool:
        return self.number * self.size < self.total

    def with_items(self, items: Sequence[U]) -> "ResultPage[U]":
        return ResultPage(items, self.number, self.size, self.total)

    def map(self, view: Callable[[T], U]) -> "ResultPage[U]":
        return self.with_items([view(one) for one in self.items])


def paginate(items: Sequence[T], number: int, size: int) -> ResultPage[T]:
    """A list may shrink under its reader, so a number past the end gives the last page."""
    number = max(1, min(number, -(-len(items) // size)))
    return ResultPage(items[(number - 1) * size : number * size], number, size, len(items))


_DAYS_READ, _DAYS_CHARTED = 7, 84


@dataclass(frozen=True)
class BrowseNames:
    boards: list[str]
    """The projects that can have tasks and facts."""
    projects: list[str]
    """Those, and the ones that have only history."""
    agents: list[str]


@dataclass(frozen=True)
class TaskNode:
    task: Task
    needed_by: list[str]
    """The ids of the tasks on its board that depend on it."""


@dataclass(frozen=True)
class TaskNeighbours:
    needs: list[Task]
    needed_by: ResultPage[Task]


@dataclass(frozen=True)
class DigestDays:
    entries: ResultPage[ShownDigestEntry]
    """The latest first, of up to seven days on which work was done."""
    earlier: str
    """The last such day before them. Empty if there is none."""
    sessions: set[str]
    """The refs of those that can be opened. An imported entry has no session here."""


class BrowseAPI(OwnerAPI):
    def names(self) -> BrowseNames:
        declared = list(self._reading().resolver.project_names)
        with open_history_as_owner(self._request) as history:
            known, hidden = history.projects.checkouts, set(history.projects.hidden_checkout_ids)
            seen = {name for id, (_, name) in known.items() if id not in hidden}
            agents = history.agents()
        return BrowseNames(declared, sorted({*declared, *seen}, key=str.casefold), sorted(agents))

    def sessions(
        self,
        number: int,
        size: int,
        *,
        agent: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> ResultPage[Session]:
        """The latest first. Of every project, unless one is named."""
        start, end = to_millisecond_range(since, until)
        with open_history_as_owner(self._request) as history:
            named = history.resolve_agent(agent) if agent else None
            rows = history.list_session_rows(
                agent=named, project=self._named(), since=start, until=end
            )
            page = paginate(rows, number, size)
            return page.with_items(list(history.load_sessions(page.items).values()))

    def _named(self) -> str | None:
        return self._reading().project if self._request.project else None

    # Work.

    def columns(
        self, number: int, size: int, *, tag: str = "", priority: str = ""
    ) -> dict[str, ResultPage[Task]]:
        """By status, the most urgent first."""
        desk, graph = self._graph()
        rank, tag = priority and parse_priority(priority), tag.casefold()
        found = [
            one
            for one in graph.board.tasks.values()
            if (not rank or one.priority == rank)
            and (not tag or tag in map(str.casefold, one.heading.tags))
        ]
        columns: dict[str, list[entries.OrgTask]] = {status: [] for status in TASK_STATUSES}
        for one in sort_by_urgency(graph, found):
            columns[task_status(one, graph)].append(one)
        view = _viewer(desk, graph)
        return {name: paginate(held, number, size).map(view) for name, held in columns.items()}

    def graph(
        self, number: int, size: int, *, around: str = "", finished: bool = False
    ) -> ResultPage[TaskNode]:
        """Tasks that are linked share a page, starting from `around` or from the most urgent.

        Unless `finished` is set, a finished task is there only if an open one depends on it.
        """
        desk, graph = self._graph()
        board = graph.board
        tasks, links = list(board.tasks.values()), board.dependency_index
        first = [board.find_task(around)] if around else []
        wanted = [
            one
            for at, one in enumerate(tasks)
            if finished or one.is_open or any(tasks[by].is_open for by in links.dependents[at])
        ]

        def beside(task: entries.OrgTask) -> Iterable[entries.OrgTask]:
            at = links.position_by_id[task.id]
            return (tasks[other] for other in chain(links.dependencies[at], links.dependents[at]))

        near = [one for task in first for one in beside(task)]
        order = list(_clusters([*first, *near, *sort_by_urgency(graph, wanted)], beside, size))
        view = _viewer(desk, graph)
        return paginate(order, number, size).map(
            lambda one: TaskNode(view(one), [by.id for by in _dependants(graph, one)])
        )

    def neighbours(self, task: str, size: int) -> TaskNeighbours:
        desk = self._reading()
        board, found = desk.resolve_task(task)
        graph = desk.build_graph(board)
        needs = [
            desk.task_view(desk.get_board(one.project), one.id)
            for one in graph.dependencies(found)
            if one.project == board.project or _is_readable(desk, one.project)
        ]
        return TaskNeighbours(
            needs, paginate(_dependants(graph, found), 1, size).map(_viewer(desk, graph))
        )

    def _graph(self) -> tuple[TaskStore, TaskGraph]:
        desk = self._reading()
        return desk, desk.build_graph(desk.get_board(desk.project))

    # Days.

    def digest(self, number: int, size: int, *, until: str = "") -> DigestDays:
        """From the day `until` backwards. Of every project, unless one is named."""
        last, named = _checked_day(until) or "~", self._named()
        with (
            guard_history_access(self._request),
            open_digests(self._request) as (homes, history),
        ):
            held = {one.ref for one in history.load_outlines()[0]}
            wanted = [homes.locate(name) for name in homes.projects if named in (None, name)]
            worked = {day for home in wanted for day in list_days_worked(homes, home)}
            days = sorted((day for day in worked if day <= last), reverse=True)
            earlier = days[_DAYS_READ] if len(days) > _DAYS_READ else ""
            first = _shifted(earlier, 1) if earlier else ""
            found = [
                (home, one, page)
                for home in wanted
                for one, page in read_entries_between(homes, home, first, last)
                if one.day or not until
            ]
        found.sort(key=lambda one: (one[1].day or "~", one[1].minutes_of_day))
        found.reverse()  # Within a minute too, the later in its file comes first.
        page = paginate(found, number, size).map(lambda one: to_shown_entry(*one))
        return DigestDays(page, earlier, held & {one.session for one in page.items})

    def activity(self, *, day: str = "") -> list[ActivityCount]:
        """Every day of twelve weeks: up to the latest session, or earlier ones that have `day`."""
        calendar, day = Calendar(self._reading().settings), _checked_day(day)
        with open_history_as_owner(self._request) as history:
            project = self._named()
            if not (
                latest := history.load_sessions(history.list_session_rows(project=project)[:1])
            ):
                return []
            last = calendar.format_day(next(iter(latest.values())).ended)
            behind = (date.fromisoformat(last) - date.fromisoformat(day or last)).days
            last = _shifted(last, -(max(behind, 0) // _DAYS_CHARTED) * _DAYS_CHARTED)
            days = [_shifted(last, back) for back in range(1 - _DAYS_CHARTED, 1)]
            since, until = calendar.timestamp_at(days[0]), calendar.timestamp_at(_shifted(last, 1))
            rows = history.list_session_rows(project=project, since=since, until=until)
            counted = compute_stats(history, rows, since, until, calendar, with_errors=False)
        active = {one.name: one for one in counted.days}
        return [active.get(one, ActivityCount(one, 0, 0)) for one in days]


def _viewer(desk: TaskStore, graph: TaskGraph) -> Callable[[entries.OrgTask], Task]:
    claims = desk.get_claims(graph.board.project)
    return lambda task: make_task_view(task, graph, claims)


def _is_readable(desk: TaskStore, project: str) -> bool:
    """Following a dependency has read its board, if that can be done."""
    return project in desk.loaded_boards


def _dependants(graph: TaskGraph, task: entries.OrgTask) -> list[entries.OrgTask]:
    tasks, links = list(graph.board.tasks.values()), graph.board.dependency_index
    return [tasks[at] for at in dict.fromkeys(links.dependents[links.position_by_id[task.id]])]


def _clusters(
    tasks: Sequence[entries.OrgTask],
    beside: Callable[[entries.OrgTask], Iterable[entries.OrgTask]],
    size: int,
) -> Iterator[entries.OrgTask]:
    """Each task once, breadth first, with a fresh start at the top of every page."""
    left, given = set(tasks), 0
    for seed in tasks:
        queue = deque([seed])
        while queue:
            if (task := queue.popleft()) in left:
                left.remove(task)
                yield task
                queue.extend(beside(task))
                if (given := given + 1) % size == 0:
                    break


def _checked_day(day: str) -> str:
    if day and not (is_iso_date(day) and "1971" < day < "9000"):
        raise BadInput(f"{day!r} is not a day. Write it as 2026-03-31.")
    return day


def _shifted(day: str, days: int) -> str:
    return (date.fromisoformat(day) + timedelta(days=days)).isoformat()
