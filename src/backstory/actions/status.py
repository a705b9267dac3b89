"""The dashboard."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import islice, takewhile

from backstory.actions import boards
from backstory.actions.desk import TaskStore
from backstory.actions.digests.state import DigestStatus, get_digest_status
from backstory.actions.directory import pending_operation_path
from backstory.actions.facts.health import FactCounts, check_fact_health
from backstory.actions.facts.shelves import FactStore
from backstory.actions.projects import ProjectSummary, describe_project
from backstory.actions.repositories import list_project_warnings
from backstory.actions.syncing import settling
from backstory.base import switch
from backstory.base.errors import BackstoryError
from backstory.base.times import from_milliseconds
from backstory.llm.ledger import CallLedger, ModelUsage
from backstory.work import health, log, views
from backstory.work.board import Board
from backstory.work.graph import TaskGraph
from backstory.work.org import files
from backstory.work.views import Capture, Task, TaskEvent
from backstory.work.vocabulary import BLOCKED, NEXT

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
    counts, suggested = boards.count_by_status(graph), boards.pick_next_task(desk, graph)
    quiet = timedelta(days=desk.load_project_settings(board.project)[0].work_stalled_days)
    recent = [views.make_event_view(one) for one in islice(log.iter_newest_first(board), _RECENT)]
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
        return [views.make_task_view(task, graph, claims) for task in tasks]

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
        next=views.make_task_view(suggested, graph, claims) if suggested else None,
        reason="" if suggested else boards.explain_no_ready_task(desk, graph),
        recent=recent,
        decisions=[views.make_capture_view(one, board.project) for one in decisions[:-4:-1]],
        health=_health(desk, graph, others),
        other_projects=others,
        digest=get_digest_status(desk, board.project),
        on=switch.is_switched_on(desk.environment),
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
        stalled.append(StalledTask(views.make_task_view(task, graph, claims), since, reason))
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
    problems = [*health.find_board_problems(graph), *list_project_warnings(desk, board.project)]
    if obstacle := directory.repo_folder_problem(board.project):
        problems.append(obstacle)
    if (project := directory.get_config(board.project)) and project.load_error:
        problems.append(project.load_error)
    problems += [other.problem for other in others if other.problem]
    try:
        problems += health.find_org_file_problems(files.load_org_file(directory.locations.journal))
    except BackstoryError as error:
        problems.append(str(error))
    if pending_operation_path(desk.environment).exists():
        problems.append("A move, a rename or a purge was interrupted. The next change finishes it.")
    active = [one.type for one in board.captures.values() if one.is_active]
    decisions, notes, inbox = map(active.count, ("decision", "note", "inbox"))
    facts, faults = check_fact_health(FactStore(desk))
    spent = CallLedger(desk.environment.state_dir).usage_on(desk.now)
    archived = len(board.captures) - len(active)
    conflicts = len(settling.list_sync_conflicts(desk))
    return MemoryHealth(
        decisions, notes, inbox, archived, problems + faults, facts, spent, conflicts
    )
