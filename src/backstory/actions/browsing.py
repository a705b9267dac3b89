"""`Backstory.browse`: the long lists, a page at a time. Only a page's items are read in full."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from itertools import chain

from backstory.actions import archive, boards
from backstory.actions.answers.stats import Activity, stats
from backstory.actions.desk import Desk
from backstory.actions.digests import face as digests
from backstory.actions.digests.face import DigestEntry
from backstory.actions.face import Face
from backstory.actions.paging import Page, page_of
from backstory.actions.request import period
from backstory.base.calendar import Calendar
from backstory.base.errors import BadInput
from backstory.digest.entry import is_day
from backstory.history.sessions import Session
from backstory.work import entries, views, vocabulary
from backstory.work.graph import Graph
from backstory.work.views import STATUSES, Task

_DAYS_READ, _DAYS_CHARTED = 7, 84


@dataclass(frozen=True)
class Names:
    boards: list[str]
    """The projects that can have tasks and facts."""
    projects: list[str]
    """Those, and the ones that have only history."""
    agents: list[str]


@dataclass(frozen=True)
class Node:
    task: Task
    needed_by: list[str]
    """The ids of the tasks on its board that depend on it."""


@dataclass(frozen=True)
class Neighbours:
    needs: list[Task]
    needed_by: Page[Task]


@dataclass(frozen=True)
class Days:
    entries: Page[DigestEntry]
    """The latest first, of up to seven days on which work was done."""
    earlier: str
    """The last such day before them. Empty if there is none."""
    sessions: set[str]
    """The refs of those that can be opened. An imported entry has no session here."""


class Browsing(Face):
    def names(self) -> Names:
        declared = list(self._reading().directory.names)
        with archive.opened(self._request) as history:
            known, hidden = history.projects.places, set(history.projects.hidden_places)
            seen = {name for id, (_, name) in known.items() if id not in hidden}
            agents = history.agents()
        return Names(declared, sorted({*declared, *seen}, key=str.casefold), sorted(agents))

    def sessions(
        self,
        number: int,
        size: int,
        *,
        agent: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> Page[Session]:
        """The latest first. Of every project, unless one is named."""
        start, end = period(since, until)
        with archive.opened(self._request) as history:
            named = history.agent_named(agent) if agent else None
            rows = history.rows(agent=named, project=self._named(), since=start, until=end)
            page = page_of(rows, number, size)
            return page.of(list(history.describe(page.items).values()))

    def _named(self) -> str | None:
        return self._reading().project if self._request.project else None

    # Work.

    def columns(
        self, number: int, size: int, *, tag: str = "", priority: str = ""
    ) -> dict[str, Page[Task]]:
        """By status, the most urgent first."""
        desk, graph = self._graph()
        rank, tag = priority and vocabulary.check_priority(priority), tag.casefold()
        found = [
            one
            for one in graph.board.tasks.values()
            if (not rank or one.priority == rank)
            and (not tag or tag in map(str.casefold, one.heading.tags))
        ]
        columns: dict[str, list[entries.Task]] = {status: [] for status in STATUSES}
        for one in boards.by_urgency(graph, found):
            columns[views.status_of(one, graph)].append(one)
        view = _viewer(desk, graph)
        return {name: page_of(held, number, size).map(view) for name, held in columns.items()}

    def graph(
        self, number: int, size: int, *, around: str = "", finished: bool = False
    ) -> Page[Node]:
        """Tasks that are linked share a page, starting from `around` or from the most urgent.

        Unless `finished` is set, a finished task is there only if an open one depends on it.
        """
        desk, graph = self._graph()
        board = graph.board
        tasks, links = list(board.tasks.values()), board.links
        first = [board.task(around)] if around else []
        wanted = [
            one
            for at, one in enumerate(tasks)
            if finished or one.is_open or any(tasks[by].is_open for by in links.needed_by[at])
        ]

        def beside(task: entries.Task) -> Iterable[entries.Task]:
            at = links.place[task.id]
            return (tasks[other] for other in chain(links.needs[at], links.needed_by[at]))

        near = [one for task in first for one in beside(task)]
        order = list(_clusters([*first, *near, *boards.by_urgency(graph, wanted)], beside, size))
        view = _viewer(desk, graph)
        return page_of(order, number, size).map(
            lambda one: Node(view(one), [by.id for by in _dependants(graph, one)])
        )

    def neighbours(self, task: str, size: int) -> Neighbours:
        desk = self._reading()
        board, found = desk.task(task)
        graph = desk.graph(board)
        needs = [
            desk.view(desk.board(one.project), one.id)
            for one in graph.dependencies(found)
            if one.project == board.project or _is_readable(desk, one.project)
        ]
        return Neighbours(
            needs, page_of(_dependants(graph, found), 1, size).map(_viewer(desk, graph))
        )

    def _graph(self) -> tuple[Desk, Graph]:
        desk = self._reading()
        return desk, desk.graph(desk.board(desk.project))

    # Days.

    def digest(self, number: int, size: int, *, until: str = "") -> Days:
        """From the day `until` backwards. Of every project, unless one is named."""
        last, named = _checked_day(until) or "~", self._named()
        with (
            archive.guarded(self._request),
            digests.opened_homes(self._request) as (homes, history),
        ):
            held = {one.ref for one in history.outlines()[0]}
            wanted = [homes.of(name) for name in homes.projects if named in (None, name)]
            worked = {day for home in wanted for day in digests.days_worked(homes, home)}
            days = sorted((day for day in worked if day <= last), reverse=True)
            earlier = days[_DAYS_READ] if len(days) > _DAYS_READ else ""
            first = _shifted(earlier, 1) if earlier else ""
            found = [
                (home, one, page)
                for home in wanted
                for one, page in digests.entries_between(homes, home, first, last)
                if one.day or not until
            ]
        found.sort(key=lambda one: (one[1].day or "~", one[1].minutes))
        found.reverse()  # Within a minute too, the later in its file comes first.
        page = page_of(found, number, size).map(lambda one: digests.view(*one))
        return Days(page, earlier, held & {one.session for one in page.items})

    def activity(self, *, day: str = "") -> list[Activity]:
        """Every day of twelve weeks: up to the latest session, or earlier ones that have `day`."""
        calendar, day = Calendar(self._reading().settings), _checked_day(day)
        with archive.opened(self._request) as history:
            project = self._named()
            if not (latest := history.describe(history.rows(project=project)[:1])):
                return []
            last = calendar.day(next(iter(latest.values())).ended)
            behind = (date.fromisoformat(last) - date.fromisoformat(day or last)).days
            last = _shifted(last, -(max(behind, 0) // _DAYS_CHARTED) * _DAYS_CHARTED)
            days = [_shifted(last, back) for back in range(1 - _DAYS_CHARTED, 1)]
            since, until = calendar.moment(days[0]), calendar.moment(_shifted(last, 1))
            rows = history.rows(project=project, since=since, until=until)
            counted = stats(history, rows, since, until, calendar, with_errors=False)
        active = {one.name: one for one in counted.days}
        return [active.get(one, Activity(one, 0, 0)) for one in days]


def _viewer(desk: Desk, graph: Graph) -> Callable[[entries.Task], Task]:
    claims = desk.claims(graph.board.project)
    return lambda task: views.task_view(task, graph, claims)


def _is_readable(desk: Desk, project: str) -> bool:
    """Following a dependency has read its board, if that can be done."""
    return project in desk.boards


def _dependants(graph: Graph, task: entries.Task) -> list[entries.Task]:
    tasks, links = list(graph.board.tasks.values()), graph.board.links
    return [tasks[at] for at in dict.fromkeys(links.needed_by[links.place[task.id]])]


def _clusters(
    tasks: Sequence[entries.Task],
    beside: Callable[[entries.Task], Iterable[entries.Task]],
    size: int,
) -> Iterator[entries.Task]:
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
    if day and not (is_day(day) and "1971" < day < "9000"):
        raise BadInput(f"{day!r} is not a day. Write it as 2026-03-31.")
    return day


def _shifted(day: str, days: int) -> str:
    return (date.fromisoformat(day) + timedelta(days=days)).isoformat()
