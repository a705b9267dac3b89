"""The dashboard."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import islice, takewhile

from backstory.actions import boards
from backstory.actions.desk import Desk
from backstory.actions.digests.state import DigestState, state_of
from backstory.actions.directory import note_of_unfinished
from backstory.actions.facts import health as fact_health
from backstory.actions.facts.health import FactCounts
from backstory.actions.facts.shelves import Shelves
from backstory.actions.projects import Project, describe
from backstory.actions.repositories import remarks_on
from backstory.actions.syncing import settling
from backstory.base import switch
from backstory.base.errors import BackstoryError
from backstory.base.times import from_milliseconds
from backstory.llm.ledger import Ledger, Spent
from backstory.work import health, log, views
from backstory.work.board import Board
from backstory.work.graph import Graph
from backstory.work.org import files
from backstory.work.views import Capture, Event, Task
from backstory.work.vocabulary import BLOCKED, NEXT

_LISTED, _RECENT = 10, 5


@dataclass(frozen=True)
class Stalled:
    task: Task
    since: datetime | None
    reason: str


@dataclass(frozen=True)
class Health:
    decisions: int
    notes: int
    inbox: int
    archived: int
    problems: list[str]
    """Each says how to mend it."""
    facts: FactCounts
    model: Spent
    """Today."""
    conflicts: int
    """Between machines, in any project or scope. They wait for `review`."""


@dataclass(frozen=True)
class Status:
    """The lists of tasks hold at most ten each; `counts` has how many there are."""

    project: str
    source: str
    confirmed: bool
    counts: dict[str, int]
    total: int
    percent_done: int
    """Of the tasks that are not cancelled."""
    in_progress: list[Task]
    blocked: list[Task]
    stalled: list[Stalled]
    idle_since: datetime | None
    """Set when there is open work and the Log has been still for `work.stalled_days`."""
    next: Task | None
    reason: str
    """Why no task is suggested."""
    recent: list[Event]
    decisions: list[Capture]
    health: Health
    other_projects: list[Project]
    digest: DigestState
    on: bool


def status(desk: Desk) -> Status:
    board = desk.board(desk.project)
    graph, claims = desk.graph(board), desk.claims(board.project)
    counts, suggested = boards.counts(graph), boards.suggestion(desk, graph)
    quiet = timedelta(days=desk.settings_of(board.project)[0].work_stalled_days)
    recent = [views.event_view(one) for one in islice(log.latest_first(board), _RECENT)]
    last = recent[0].time if recent else None
    wanted = len(board.tasks) - counts["cancelled"]
    decisions = [one for one in board.captures.values() if one.type == "decision" and one.is_active]
    others = [
        describe(desk, n, with_tasks=False) for n in desk.directory.names if n != board.project
    ]

    def some(state: str) -> list[Task]:
        tasks = islice((task for task in board.tasks.values() if task.state == state), _LISTED)
        return [views.task_view(task, graph, claims) for task in tasks]

    return Status(
        project=board.project,
        source=desk.choice.source,
        confirmed=desk.choice.is_confirmed,
        counts=counts,
        total=len(board.tasks),
        percent_done=100 * counts["done"] // max(wanted, 1),
        in_progress=some(NEXT),
        blocked=some(BLOCKED),
        stalled=_stalled(desk, graph, quiet),
        idle_since=last if last and last < desk.now - quiet and counts["done"] < wanted else None,
        next=views.task_view(suggested, graph, claims) if suggested else None,
        reason="" if suggested else boards.why_none_is_ready(desk, graph),
        recent=recent,
        decisions=[views.capture_view(one, board.project) for one in decisions[:-4:-1]],
        health=_health(desk, graph, others),
        other_projects=others,
        digest=state_of(desk, board.project),
        on=switch.is_on(desk.environment),
    )


def _stalled(desk: Desk, graph: Graph, quiet: timedelta) -> list[Stalled]:
    """In progress, and either its claim has lapsed or, with none, its Log has been still."""
    board, claims = graph.board, desk.claims(graph.board.project)
    begun = [one for one in board.tasks.values() if one.state == NEXT and not claims.holder(one)]
    touched = _touched_since(board, desk.now - quiet) if begun else set()
    stalled = []
    since: datetime | None
    for task in begun:
        if claim := claims.on(task):
            since, reason = (
                from_milliseconds(claim.renewed),
                "its claim has lapsed, so `next` offers it",
            )
        elif task.id in touched or (task.created and task.created > desk.now - quiet):
            continue
        else:
            history = log.history_of(board, task.id)
            since = history[-1].parts()[0] if history else task.created
            reason = "no session holds it; `task start` takes it and `task release` frees it"
        stalled.append(Stalled(views.task_view(task, graph, claims), since, reason))
        if len(stalled) == _LISTED:
            break
    return stalled


def _touched_since(board: Board, moment: datetime) -> set[str]:
    day = f"{moment:%Y-%m-%d}"
    records = takewhile(lambda record: record.day >= day, log.latest_first(board))
    return {
        record.heading.get("WORK_ID")
        for record in records
        if record.day > day or (record.parts()[0] or moment) >= moment
    }


def _health(desk: Desk, graph: Graph, others: list[Project]) -> Health:
    board, directory = graph.board, desk.directory
    problems = [*health.problems(graph), *remarks_on(desk, board.project)]
    if obstacle := directory.obstacle(board.project):
        problems.append(obstacle)
    if (project := directory.declared(board.project)) and project.problem:
        problems.append(project.problem)
    problems += [other.problem for other in others if other.problem]
    try:
        problems += health.file_problems(files.load(directory.locations.journal))
    except BackstoryError as error:
        problems.append(str(error))
    if note_of_unfinished(desk.environment).exists():
        problems.append("A move, a rename or a purge was interrupted. The next change finishes it.")
    active = [one.type for one in board.captures.values() if one.is_active]
    decisions, notes, inbox = map(active.count, ("decision", "note", "inbox"))
    facts, faults = fact_health.health(Shelves(desk))
    spent = Ledger(desk.environment.state).spent_on(desk.now)
    archived = len(board.captures) - len(active)
    conflicts = len(settling.waiting(desk))
    return Health(decisions, notes, inbox, archived, problems + faults, facts, spent, conflicts)
