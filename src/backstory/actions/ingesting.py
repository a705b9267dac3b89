"""`ingest`: a plan's file onto a board, in one write."""

from bisect import bisect_left
from dataclasses import dataclass
from pathlib import Path

from backstory.actions.desk import TaskStore
from backstory.actions.task_values import to_repo_relative
from backstory.base.errors import BadInput
from backstory.base.files import decode_text
from backstory.base.redaction.texts import redact
from backstory.base.text import shorten_line
from backstory.work import ids, views
from backstory.work.board import Board
from backstory.work.plans import merging
from backstory.work.plans.planned import Plan
from backstory.work.plans.reader import parse_plan
from backstory.work.views import Task

_BYTES_AT_MOST = 10_000_000
_LINE_AT_MOST = 20_000


@dataclass(frozen=True)
class PlanIngestResult:
    project: str
    tasks: list[Task]
    """The plan's, in its order. After a dry run, the ids of added ones are not kept."""
    changes: dict[str, str]
    """By id: `added`, `updated` or `unchanged`."""
    levels: int
    """How many tasks the longest chain of dependencies has."""
    dropped: list[Task]
    """Open tasks that are no longer in the plan. Only `prune` cancels them."""
    skipped: list[str]
    """The sections that were taken for prose."""
    warnings: list[str]
    dry_run: bool


def read_plan_file(path: Path) -> Plan:
    try:
        with path.open("rb") as file:
            content = file.read(_BYTES_AT_MOST + 1)
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from None
    if len(content) > _BYTES_AT_MOST:
        raise BadInput(
            f"{path} is over {_BYTES_AT_MOST // 10**6} MB, which is too large for a plan."
        )
    text = decode_text(content, path)
    if "\0" in text:
        raise BadInput(f"{path} has NUL bytes, so it is not Markdown. Save it as UTF-8.")
    text = redact(text).replace("\xa0", " ")
    for number, line in enumerate(text.split("\n"), 1):
        if len(line) > _LINE_AT_MOST:
            raise BadInput(f"{path}: line {number} has over {_LINE_AT_MOST:,} characters.")
    try:
        plan = parse_plan(text)
    except BadInput as error:
        raise BadInput(f"{path.name}: {error}") from None
    if not plan.tasks:
        prose = (
            f" These sections read as prose: {', '.join(plan.skipped[:8])}." if plan.skipped else ""
        )
        raise BadInput(
            f"{path} has no tasks. "
            f"Give each a heading, or an item in a numbered or checkbox list.{prose}"
        )
    return plan


def ingest_plan(
    desk: TaskStore, plan: Plan, path: Path, *, dry_run: bool, prune: bool
) -> PlanIngestResult:
    board = desk.get_board(desk.project_choice.name)
    draft, source = desk.begin_edit(board), to_repo_relative(desk, str(path.resolve()))
    if Path(source).is_relative_to(desk.environment.home):
        source = f"~/{Path(source).relative_to(desk.environment.home).as_posix()}"
    titles = {ids.normalize_title(task.title): id for id, task in board.tasks.items()}
    by_id = sorted(board.tasks.values(), key=lambda task: task.id.lower())

    def on_board(name: str) -> str | None:
        # A short start of an id could be one of the plan's own numbers.
        at = bisect_left(by_id, name.strip().lower(), key=lambda task: task.id.lower())
        begun = ids.match_id_prefix(name, by_id[at : at + 2]) if len(name) >= 6 else []
        return begun[0].id if len(begun) == 1 else titles.get(ids.normalize_title(name))

    def is_gone(earlier: str) -> bool:
        top = desk.resolver.current_checkout.root or desk.cwd
        return not Path(top, desk.environment.expand_user(earlier)).exists()

    try:
        merged = merging.merge_plan(
            draft, plan, redact(source), find_task_id=on_board, is_plan_deleted=is_gone, prune=prune
        )
    except BadInput as error:
        raise BadInput(f"{path.name}: {error}") from None
    if dry_run:
        board = Board(board.project, board.file._replace(outline=draft.build_outline()))
        desk.check_no_cycle(board, tuple(merged.changes))
    else:
        board = desk.save(draft, check_cycles=tuple(merged.changes))
    graph, claims = desk.build_graph(board), desk.get_claims(board.project)
    levels = graph.dependency_levels()
    return PlanIngestResult(
        board.project,
        [views.make_task_view(board.tasks[id], graph, claims) for id in merged.changes],
        merged.changes,
        1 + max(levels.get(board.tasks[id], 0) for id in merged.changes),
        [views.make_task_view(board.tasks[one.id], graph, claims) for one in merged.dropped],
        [shorten_line(title, 80) for title in merged.skipped],
        merged.warnings,
        dry_run,
    )
