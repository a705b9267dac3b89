"""The dashboard."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import islice, takewhile
from typing import NamedTuple

from backstory.api.in_repo import list_project_warnings
from backstory.api.projects import ProjectSummary, describe_project
from backstory.context.injections import Injection, InjectionLog, Silence
from backstory.core.errors import BackstoryError
from backstory.core.time import Calendar, from_milliseconds
from backstory.digest.locations import DigestStatus, get_digest_status
from backstory.facts.consolidate import FactCounts, check_fact_health
from backstory.facts.store import FactStore
from backstory.llm.ledger import CallLedger, LedgerCall, ModelUsage, total_usage
from backstory.org import files
from backstory.projects.request_context import RequestContext
from backstory.store.log import read_errors
from backstory.store.request import Request, check_limit
from backstory.store.state import is_switched_on
from backstory.store.transaction import pending_operation_path
from backstory.sync.conflicts import list_sync_conflicts
from backstory.tasks import log
from backstory.tasks.board import Board, TaskGraph
from backstory.tasks.entries import BLOCKED, NEXT
from backstory.tasks.model import (
    Capture,
    Task,
    TaskEvent,
    make_capture_view,
    make_event_view,
    make_task_view,
)
from backstory.tasks.queries import (
    count_by_status,
    explain_no_ready_task,
    find_board_problems,
    find_org_file_problems,
    pick_next_task,
)
from backstory.tasks.store import TaskStore

_LISTED, _RECENT = 10, 5


@dataclass(frozen=True)
class StalledTask:
    task: Task
    since: datetime | None
    reason: str


@dataclass(frozen=True)
class MemoryHealth:
    decisions: int
    notes: int
    inbox: int
    archived: int
    problems: list[str]
    """Each says how to mend it."""
    facts: FactCounts
    model: ModelUsage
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
    stalled: list[StalledTask]
    idle_since: datetime | None
    """Set when there is open work and the Log has been still for `work.stalled_days`."""
    next: Task | None
    reason: str
    """Why no task is suggested."""
    recent: list[TaskEvent]
    decisions: list[Capture]
    health: MemoryHealth
    other_projects: list[ProjectSummary]
    digest: DigestStatus
    on: bool


def build_status(desk: TaskStore) -> Status:
    board = desk.get_board(desk.project)
    graph, claims = desk.build_graph(board), desk.get_claims(board.project)
    counts, suggested = count_by_status(graph), pick_next_task(desk, graph)
    quiet = timedelta(days=desk.load_project_settings(board.project)[0].work_stalled_days)
    recent = [make_event_view(one) for one in islice(log.iter_newest_first(board), _RECENT)]
    last = recent[0].time if recent else None
    wanted = len(board.tasks) - counts["cancelled"]
    decisions = [one for one in board.captures.values() if one.type == "decision" and one.is_active]
    others = [
        describe_project(desk, n, with_tasks=False)
        for n in desk.resolver.project_names
        if n != board.project
    ]

    def some(state: str) -> list[Task]:
        tasks = islice((task for task in board.tasks.values() if task.state == state), _LISTED)
        return [make_task_view(task, graph, claims) for task in tasks]

    return Status(
        project=board.project,
        source=desk.project_choice.source,
        confirmed=desk.project_choice.is_confirmed,
        counts=counts,
        total=len(board.tasks),
        percent_done=100 * counts["done"] // max(wanted, 1),
        in_progress=some(NEXT),
        blocked=some(BLOCKED),
        stalled=_stalled(desk, graph, quiet),
        idle_since=last if last and last < desk.now - quiet and counts["done"] < wanted else None,
        next=make_task_view(suggested, graph, claims) if suggested else None,
        reason="" if suggested else explain_no_ready_task(desk, graph),
        recent=recent,
        decisions=[make_capture_view(one, board.project) for one in decisions[:-4:-1]],
        health=_health(desk, graph, others),
        other_projects=others,
        digest=get_digest_status(desk, board.project),
        on=is_switched_on(desk.environment),
    )


def _stalled(desk: TaskStore, graph: TaskGraph, quiet: timedelta) -> list[StalledTask]:
    """In progress, and either its claim has lapsed or, with none, its Log has been still."""
    board, claims = graph.board, desk.get_claims(graph.board.project)
    begun = [
        one for one in board.tasks.values() if one.state == NEXT and not claims.get_holder(one)
    ]
    touched = _touched_since(board, desk.now - quiet) if begun else set()
    stalled = []
    since: datetime | None
    for task in begun:
        if claim := claims.get_claim(task):
            since, reason = (
                from_milliseconds(claim.renewed),
                "its claim has lapsed, so `next` offers it",
            )
        elif task.id in touched or (task.created and task.created > desk.now - quiet):
            continue
        else:
            history = log.task_history(board, task.id)
            since = history[-1].parse_title()[0] if history else task.created
            reason = "no session holds it; `task start` takes it and `task release` frees it"
        stalled.append(StalledTask(make_task_view(task, graph, claims), since, reason))
        if len(stalled) == _LISTED:
            break
    return stalled


def _touched_since(board: Board, moment: datetime) -> set[str]:
    day = f"{moment:%Y-%m-%d}"
    records = takewhile(lambda record: record.day >= day, log.iter_newest_first(board))
    return {
        record.heading.get_property("WORK_ID")
        for record in records
        if record.day > day or (record.parse_title()[0] or moment) >= moment
    }


def _health(desk: TaskStore, graph: TaskGraph, others: list[ProjectSummary]) -> MemoryHealth:
    board, directory = graph.board, desk.resolver
    problems = [*find_board_problems(graph), *list_project_warnings(desk, board.project)]
    if obstacle := directory.repo_folder_problem(board.project):
        problems.append(obstacle)
    if (project := directory.get_config(board.project)) and project.load_error:
        problems.append(project.load_error)
    problems += [other.problem for other in others if other.problem]
    try:
        problems += find_org_file_problems(files.load_org_file(directory.locations.journal))
    except BackstoryError as error:
        problems.append(str(error))
    if pending_operation_path(desk.environment).exists():
        problems.append("A move, a rename or a purge was interrupted. The next change finishes it.")
    active = [one.type for one in board.captures.values() if one.is_active]
    decisions, notes, inbox = map(active.count, ("decision", "note", "inbox"))
    facts, faults = check_fact_health(FactStore(desk))
    spent = CallLedger(desk.environment.state_dir).usage_on(desk.now)
    archived = len(board.captures) - len(active)
    conflicts = len(list_sync_conflicts(desk))
    return MemoryHealth(
        decisions, notes, inbox, archived, problems + faults, facts, spent, conflicts
    )


# What the model has been asked for, day by day.


class DayCosts(NamedTuple):
    day: str
    calls: int
    failed: int
    input_tokens: int
    output_tokens: int
    cost: float
    """In US dollars, as far as the engine says."""


def get_daily_costs(at: RequestContext) -> list[DayCosts]:
    """The latest first."""
    calendar, by_day = Calendar(at.settings), dict[str, list[LedgerCall]]()
    for call in CallLedger(at.environment.state_dir).read_calls():
        by_day.setdefault(calendar.format_day(call.time), []).append(call)
    return [DayCosts(day, *total_usage(by_day[day])) for day in sorted(by_day, reverse=True)]


# `why`: what the hooks have injected lately, what they held back, and what went wrong.


@dataclass(frozen=True)
class HookFailure:
    time: datetime
    where: str
    message: str


@dataclass(frozen=True)
class WhyReport:
    """Each list has the latest first."""

    injections: list[Injection]
    silences: list[Silence]
    failures: list[HookFailure]


def build_why_report(request: Request, session: str | None, limit: int) -> WhyReport:
    request.require_owner()
    check_limit(limit)
    start, records = (session or "").rpartition(":")[2], InjectionLog(request.environment)
    return WhyReport(
        [one for one in records.list_injections() if one.session.startswith(start)][:limit],
        [one for one in records.list_silences() if one.session.startswith(start)][:limit],
        [HookFailure(**one) for one in reversed(read_errors(request.environment.logs_dir))][:limit],
    )
