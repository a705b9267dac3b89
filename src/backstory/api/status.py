"""The reports behind `status` (the dashboard), `costs` (the model) and `why` (the hooks)."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from backstory.context.injections import Injection, InjectionLog, Silence
from backstory.core.errors import BackstoryError
from backstory.core.time import Calendar
from backstory.llm.ledger import CallLedger, LedgerCall, ModelUsage, total_usage
from backstory.org import files
from backstory.projects.request_context import RequestContext
from backstory.store.log import read_errors
from backstory.store.request import Request, check_limit
from backstory.store.state import is_switched_on
from backstory.store.transaction import list_unapplied_purges
from backstory.tasks import log
from backstory.tasks.board import TaskGraph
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
    MAX_STATUS_TASKS,
    StalledTask,
    count_by_status,
    explain_no_ready_task,
    find_board_problems,
    find_org_file_problems,
    find_stalled_tasks,
    list_due_tasks,
    pick_next_task,
)
from backstory.tasks.store import TaskStore

# `why` and `costs` need none of these, so the functions of `status` import what they use.
if TYPE_CHECKING:
    from backstory.api.projects import ProjectSummary
    from backstory.digest.locations import DigestStatus
    from backstory.facts.consolidate import FactCounts
    from backstory.records.missing import MissingItem
    from backstory.tasks.plans.from_history import UnfinishedPlan


_MAX_RECENT_EVENTS = 5
_MAX_RECENT_DECISIONS = 3


@dataclass(frozen=True)
class MemoryHealth:
    """How much the memory holds, and what is wrong in it."""

    decisions: int
    notes: int
    inbox: int
    archived: int
    problems: list[str]
    """Each says how to fix it."""
    facts: FactCounts
    model: ModelUsage
    """Today's use of the model."""
    conflicts: int
    """Conflicts between machines, in any project or scope. They wait for `review`."""
    missing: list[MissingItem]
    """What has gone from the files of any project or scope, though nobody deleted it."""


@dataclass(frozen=True)
class Status:
    """An overview of a project. Each list of tasks has at most ten; `counts` has the totals."""

    project: str
    source: str
    confirmed: bool
    counts: dict[str, int]
    total: int
    percent_done: int
    """Of the tasks that are not cancelled."""
    in_progress: list[Task]
    blocked: list[Task]
    due: list[Task]
    """Open tasks with a deadline that is near or past, the earliest first."""
    stalled: list[StalledTask]
    idle_since: datetime | None
    """Set when there is open work and the Log has had no entry for `work.stalled_days`."""
    next: Task | None
    reason: str
    """Why no task is suggested."""
    recent: list[TaskEvent]
    decisions: list[Capture]
    health: MemoryHealth
    other_projects: list[ProjectSummary]
    digest: DigestStatus
    on: bool
    unfinished_plans: list[UnfinishedPlan]
    """Plans that were approved in recent sessions, and that `ingest` would put on the board."""


class DayCosts(NamedTuple):
    """One day's use of the model."""

    day: str
    calls: int
    failed: int
    input_tokens: int
    output_tokens: int
    cost: float
    """In US dollars, as far as the engine reports it."""


@dataclass(frozen=True)
class HookFailure:
    """An error that a hook or the background job has logged."""

    time: datetime
    where: str
    message: str


@dataclass(frozen=True)
class WhyReport:
    """What the hooks injected, when they stayed silent, and what failed; each the latest first."""

    injections: list[Injection]
    silences: list[Silence]
    failures: list[HookFailure]


def build_status(store: TaskStore) -> Status:
    """Gather the overview of the current project: its work, its memory and its digest."""
    from backstory.api.projects import describe_project
    from backstory.digest.locations import get_digest_status
    from backstory.tasks.plans.from_history import find_unfinished_plans

    board = store.get_board(store.project)
    graph = store.build_graph(board)
    claims = store.get_claims(board.project)
    counts = count_by_status(graph)
    next_task = pick_next_task(store, graph)
    due_tasks = list_due_tasks(graph)[:MAX_STATUS_TASKS]
    settings, _ = store.load_project_settings(board.project)
    cutoff = store.now - timedelta(days=settings.work_stalled_days)
    records = islice(log.iter_newest_first(board), _MAX_RECENT_EVENTS)
    recent = [make_event_view(record) for record in records]
    last_change = recent[0].time if recent else None
    not_cancelled = len(graph.all_tasks) - counts["cancelled"]
    is_idle = last_change and last_change < cutoff and counts["done"] < not_cancelled
    captures = reversed(board.captures.values())
    decisions = [entry for entry in captures if entry.type == "decision" and entry.is_active]
    other_projects = [
        describe_project(store, name, with_tasks=False)
        for name in store.resolver.project_names
        if name != board.project
    ]

    def list_in_state(state: str) -> list[Task]:
        tasks = (task for task in board.tasks.values() if task.state == state)
        return [make_task_view(task, graph, claims) for task in islice(tasks, MAX_STATUS_TASKS)]

    return Status(
        project=board.project,
        source=store.project_choice.source,
        confirmed=store.project_choice.is_confirmed,
        counts=counts,
        total=len(graph.all_tasks),
        percent_done=100 * counts["done"] // max(not_cancelled, 1),
        in_progress=list_in_state(NEXT),
        blocked=list_in_state(BLOCKED),
        due=[make_task_view(task, graph, claims) for task in due_tasks],
        stalled=find_stalled_tasks(store, graph, cutoff),
        idle_since=last_change if is_idle else None,
        next=make_task_view(next_task, graph, claims) if next_task else None,
        reason="" if next_task else explain_no_ready_task(store, graph),
        recent=recent,
        decisions=[
            make_capture_view(entry, board.project) for entry in decisions[:_MAX_RECENT_DECISIONS]
        ],
        health=_check_memory_health(store, graph, other_projects),
        other_projects=other_projects,
        digest=get_digest_status(store, board.project),
        on=is_switched_on(store.environment),
        unfinished_plans=find_unfinished_plans(store),
    )


def get_daily_costs(ctx: RequestContext) -> list[DayCosts]:
    """Total the calls in the model's ledger by day, the latest day first."""
    calendar = Calendar(ctx.settings)
    by_day: dict[str, list[LedgerCall]] = {}
    for call in CallLedger(ctx.environment.state_dir).read_calls():
        by_day.setdefault(calendar.format_day(call.time), []).append(call)
    return [DayCosts(day, *total_usage(by_day[day])) for day in sorted(by_day, reverse=True)]


def build_why_report(request: Request, session: str | None, limit: int) -> WhyReport:
    """Gather the latest injections and silences, of one session or all, and the latest failures."""
    request.require_owner()
    check_limit(limit)
    id_prefix = (session or "").rpartition(":")[2]
    records = InjectionLog(request.environment)
    with suppress(BackstoryError, OSError):  # This report is also how broken settings are found.
        records.apply_exclusions(RequestContext(request).settings)
    injections = [item for item in records.list_injections() if item.session.startswith(id_prefix)]
    silences = [item for item in records.list_silences() if item.session.startswith(id_prefix)]
    errors = read_errors(request.environment.logs_dir)
    failures = [HookFailure(**error) for error in reversed(errors)]
    return WhyReport(injections[:limit], silences[:limit], failures[:limit])


def _check_memory_health(
    store: TaskStore, graph: TaskGraph, other_projects: list[ProjectSummary]
) -> MemoryHealth:
    """Count captures, facts, model calls and conflicts, and collect the problems in the files."""
    from backstory.api.in_repo import list_project_warnings
    from backstory.facts.consolidate import check_fact_health
    from backstory.facts.store import FactStore
    from backstory.records.keep import list_missing
    from backstory.sync.conflicts import list_sync_conflicts

    board = graph.board
    resolver = store.resolver
    problems = [*find_board_problems(graph), *list_project_warnings(store, board.project)]
    if folder_problem := resolver.repo_folder_problem(board.project):
        problems.append(folder_problem)
    project = resolver.get_config(board.project)
    if project and project.load_error:
        problems.append(project.load_error)
    problems += [other.problem for other in other_projects if other.problem]
    try:
        problems += find_org_file_problems(files.load_org_file(resolver.locations.journal))
    except BackstoryError as error:
        problems.append(str(error))
    if store.environment.redo_log.exists() or list_unapplied_purges(store.environment):
        problems.append("A change or a purge was interrupted. The next change finishes it.")
    active_types = [entry.type for entry in board.captures.values() if entry.is_active]
    fact_counts, fact_problems = check_fact_health(FactStore(store))
    return MemoryHealth(
        decisions=active_types.count("decision"),
        notes=active_types.count("note"),
        inbox=active_types.count("inbox"),
        archived=len(board.captures) - len(active_types),
        problems=problems + fact_problems,
        facts=fact_counts,
        model=CallLedger(store.environment.state_dir).usage_on(store.now),
        conflicts=len(list_sync_conflicts(store)),
        missing=list_missing(store),
    )
