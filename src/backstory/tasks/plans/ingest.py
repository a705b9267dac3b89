"""Put the tasks of plans on a board in one write, or update those that came from them earlier."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from backstory.core.text import shorten_line
from backstory.redaction.user_text import redact
from backstory.tasks import fields, lifecycle
from backstory.tasks.board import Board
from backstory.tasks.changes import to_repo_relative
from backstory.tasks.edit import BoardEdit
from backstory.tasks.entries import (
    CANCELLED,
    DEFAULT_PRIORITY,
    DEFAULT_TASK_TYPE,
    PRIORITIES,
    TODO,
    OrgTask,
)
from backstory.tasks.ids import find_by_id_prefix, id_sort_key, normalize_title
from backstory.tasks.model import Task, make_task_view
from backstory.tasks.plans.background import (
    PlanOrigin,
    find_background,
    get_origin,
    save_background,
)
from backstory.tasks.plans.load import naming_errors
from backstory.tasks.plans.markdown import strip_markdown
from backstory.tasks.plans.matching import Matches, match_plan_to_board
from backstory.tasks.plans.model import Dependencies, Plan, PlannedTask
from backstory.tasks.plans.order import add_order
from backstory.tasks.plans.references import resolve_plan_dependencies
from backstory.tasks.plans.snapshot import (
    get_field_values,
    make_snapshot,
    read_snapshot,
    with_snapshot,
)
from backstory.tasks.store import TaskStore

_MIN_ID_PREFIX_LENGTH = 6  # A shorter one could be one of the plan's own numbers.
_SESSION_REF = re.compile(r"[\w-]{2,}:")  # One letter would be a drive.
_UNRECOGNIZED_ADVICE = {
    "status": "`next` hands out any task that is not blocked, cancelled or done on the board.",
    "priority": f"The priorities are {', '.join(PRIORITIES)}.",
}


@dataclass(frozen=True)
class IngestedPlan:
    """How one file, or one session's plan, was read."""

    source: str
    """The file's path, or the session's ref."""
    format: str
    """Such as `Spec Kit`. Empty if it follows no known template, so that the tasks are a guess."""
    taken: str
    """For a guess: what was taken for tasks."""
    count: int
    """How many tasks it has."""


@dataclass(frozen=True)
class PlanIngestResult:
    """What ingesting plans did to the board, or would do in a dry run."""

    project: str
    tasks: list[Task]
    """The plans' tasks, in their order. After a dry run, the ids of added tasks are not kept."""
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
    plans: list[IngestedPlan]


def ingest_plans(
    store: TaskStore, plans: Sequence[Plan], warnings: Sequence[str], *, dry_run: bool, prune: bool
) -> PlanIngestResult:
    """Add or update the plans' tasks on the current project's board, all or nothing.

    With `prune`, cancel the open tasks that have left a plan. `warnings` are passed on.
    """
    board = store.get_board(store.project_choice.name)
    edit = store.begin_edit(board)
    merge = _Merge(store, edit, plans)
    merge.stage(prune=prune)
    archived = store.get_archived_tasks(board)
    on_board = tuple(task_id for task_id in merge.changes if task_id not in archived)
    if dry_run:
        board = Board(board.project, board.file._replace(outline=edit.build_outline()))
        store.check_no_cycle(board, on_board)
    else:
        board = store.save(edit, check_cycles=on_board)
    graph = store.build_graph(board)
    claims = store.get_claims(board.project)
    levels = graph.dependency_levels()
    tasks = [archived.get(task_id) or board.tasks[task_id] for task_id in merge.changes]
    skipped = [section.title for part in merge.parts for section in part.plan.left_out]
    return PlanIngestResult(
        project=board.project,
        tasks=[make_task_view(task, graph, claims) for task in tasks],
        changes=merge.changes,
        levels=1 + max((levels.get(task, 0) for task in tasks), default=-1),
        dropped=[make_task_view(board.tasks[task.id], graph, claims) for task in merge.dropped],
        skipped=list(dict.fromkeys(shorten_line(strip_markdown(title), 80) for title in skipped)),
        warnings=[*warnings, *merge.warnings],
        dry_run=dry_run,
        plans=[
            IngestedPlan(part.source, part.plan.format, part.plan.taken, len(part.plan.tasks))
            for part in merge.parts
        ],
    )


@dataclass
class _Part:
    """One plan of a merge, with its place on the board."""

    plan: Plan
    source: str
    dependencies: Dependencies
    earlier_tasks: list[OrgTask]
    """The tasks that came from it before."""


class _Merge:
    """Stages the tasks of plans in one edit. A task may wait for a task of another plan."""

    def __init__(self, store: TaskStore, edit: BoardEdit, plans: Sequence[Plan]) -> None:
        """Resolve each plan's dependencies, and find or create a task for each planned one."""
        self._store = store
        self._edit = edit
        self._tasks: Matches = {}
        self._tasks_by_plan: dict[PlanOrigin, list[OrgTask]] = {}
        # Archived tasks are matched too, but never changed.
        known = store.build_graph(edit.board).all_tasks
        for task in known:
            self._tasks_by_plan.setdefault(get_origin(task), []).append(task)
        self.parts: list[_Part] = []
        self.changes: dict[str, str] = {}
        self.dropped: list[OrgTask] = []
        self.warnings: list[str] = []
        find_task_id = _make_task_finder(known)
        sources = [self._name_source(plan.path) if plan.path else plan.session for plan in plans]
        for plan, source in zip(plans, sources, strict=True):
            with naming_errors(plan.name):
                plan, stated = resolve_plan_dependencies(plan, find_task_id)
                dependencies = add_order(plan, stated)
            earlier_tasks = self._match_tasks(plan, source, set(sources) - {source})
            self.parts.append(_Part(plan, source, dependencies, earlier_tasks))

    def stage(self, *, prune: bool) -> None:
        """Stage the new, changed and pruned tasks of every plan, and its background."""
        for part in self.parts:
            plan = part.plan
            with naming_errors(plan.name):
                self._add_earlier_plans(part)
                for planned in plan.tasks:
                    self._stage_task(part, planned)
            self._stage_dropped(part, prune=prune)
            tasks = {planned: self._tasks[planned] for planned in plan.tasks}
            origin = (part.source, plan.title)
            notes = find_background(
                self._edit.board, {origin, *map(get_origin, part.earlier_tasks)}
            )
            if notes or not all(planned.is_done for planned in tasks):
                save_background(self._edit, origin, plan.background, notes)
            name = f"{plan.name}: " if len(self.parts) > 1 else ""
            warnings = [*plan.warnings, *_warn_of_unrecognized_values(self._edit, tasks)]
            self.warnings += [name + warning for warning in warnings]

    def _name_source(self, path: Path) -> str:
        """Return a plan's path as the board has it: from the top of the checkout, or from home."""
        home = self._store.environment.home
        source = to_repo_relative(self._store, str(path.resolve()))
        if Path(source).is_relative_to(home):
            source = f"~/{Path(source).relative_to(home).as_posix()}"
        return redact(source)

    def _is_replaced(self, plan: Plan, earlier: PlanOrigin) -> bool:
        """Return whether an earlier plan's file is gone, or it is a session's of the same title."""
        source, title = earlier
        if _SESSION_REF.match(source):
            return title == plan.title
        base = self._store.resolver.current_checkout.root or self._store.cwd
        return not Path(base, self._store.environment.expand_user(source)).exists()

    def _match_tasks(self, plan: Plan, source: str, other_sources: set[str]) -> list[OrgTask]:
        """Give each planned task a task on the board. Return those that the plan had before."""
        taken = set(self._tasks.values())
        candidates = {
            origin: [task for task in tasks if task not in taken]
            for origin, tasks in self._tasks_by_plan.items()
            if origin[0] not in other_sources
        }
        is_replaced = partial(self._is_replaced, plan)
        earlier_tasks, matches = match_plan_to_board(plan, source, candidates, is_replaced)
        for planned in plan.tasks:
            self._tasks[planned] = matches.get(planned) or self._edit.new_task(planned.title)
        return earlier_tasks

    def _add_earlier_plans(self, part: _Part) -> None:
        """Make a plan's first task wait for the last task of each plan that it depends on."""
        for path, is_finished in part.plan.earlier_plans.items():
            source = self._name_source(path)
            planned = [
                task for other in self.parts if other.source == source for task in other.plan.tasks
            ]
            on_board = [
                task.id
                for (other_source, _), tasks in self._tasks_by_plan.items()
                if other_source == source
                for task in tasks
            ]
            if (earlier := planned or on_board) and part.plan.tasks:
                part.dependencies[part.plan.tasks[0]].append(earlier[-1])
            elif not is_finished:
                part.plan.warnings.append(
                    f"It depends on {path.name}, which is not on the board. Ingest their folder."
                )

    def _stage_task(self, part: _Part, planned: PlannedTask) -> None:
        """Stage one task as the plan now has it, and note whether that changed it."""
        edit = self._edit
        if self._tasks[planned].archive:
            self.changes[self._tasks[planned].id] = "unchanged"
            return
        targets = [
            target
            for target in part.dependencies[planned]
            if isinstance(target, str) or target in self._tasks
        ]
        dependency_ids = list(
            dict.fromkeys(
                target if isinstance(target, str) else self._tasks[target].id for target in targets
            )
        )
        before = edit.get_task(self._tasks[planned].id)
        is_new = before.id not in edit.board.tasks
        if is_new:
            edit.log_event("task-added", before, f"From {part.source}")
        task = _update_task(edit, before, part.plan, planned, dependency_ids, is_new=is_new)
        if is_new:
            self.changes[task.id] = "added"
        else:
            self.changes[task.id] = "unchanged" if task is before else "updated"
        heading = task.heading.with_properties(
            PLAN=part.source, PLAN_TITLE=part.plan.title, PHASE=planned.phase
        )
        heading = with_snapshot(heading, make_snapshot(planned, dependency_ids))
        if heading is not task.heading:
            edit.update_task(task, heading)

    def _stage_dropped(self, part: _Part, *, prune: bool) -> None:
        """Note the open tasks that have left a plan, and with `prune` cancel them."""
        kept = {*self._tasks.values(), *self.dropped}
        dropped = [task for task in part.earlier_tasks if task.is_open and task not in kept]
        self.dropped += dropped
        for task in dropped if prune else ():
            reason = f"No longer in {part.source}"
            task = lifecycle.cancel(self._edit, self._edit.get_task(task.id), reason)
            snapshot = read_snapshot(task) | {"pruned": "t"}
            self._edit.update_task(task, with_snapshot(task.heading, snapshot))


def _make_task_finder(tasks: list[OrgTask]) -> Callable[[str], str | None]:
    """Return a function that gives the id of the board's task with an id prefix or a title."""
    ids_by_title = {normalize_title(task.title): task.id for task in tasks}
    sorted_tasks = sorted(tasks, key=id_sort_key)

    def find_task_id(name: str) -> str | None:
        task = find_by_id_prefix(name, sorted_tasks) if len(name) >= _MIN_ID_PREFIX_LENGTH else None
        return task.id if task else ids_by_title.get(normalize_title(name))

    return find_task_id


def _update_task(
    edit: BoardEdit,
    task: OrgTask,
    plan: Plan,
    planned: PlannedTask,
    dependency_ids: list[str],
    *,
    is_new: bool,
) -> OrgTask:
    """Apply to a task what the plan has changed since its snapshot, and return the result.

    A pruned task that is back in the plan is reopened, and a newly ticked task is completed.
    """
    old = read_snapshot(task)
    new = make_snapshot(planned, dependency_ids)
    values = get_field_values(planned, plan.resolved_mentions)
    changed = {name: value for name, value in values.items() if new.get(name) != old.get(name)}
    if new.get("after") != old.get("after"):
        from_old_plan = set(old.get("after", "").split("+"))
        added_on_board = [task_id for task_id in task.depends_on if task_id not in from_old_plan]
        changed["depends_on"] = [*dependency_ids, *added_on_board]
    defaults = {"priority": DEFAULT_PRIORITY, "type": DEFAULT_TASK_TYPE}
    changed = {name: value or defaults.get(name, value) for name, value in changed.items()}
    changed = fields.validate_values(changed)
    task = fields.set_values(edit, task, changed) if is_new else fields.edit(edit, task, changed)
    if "pruned" in old and task.state == CANCELLED:
        task = lifecycle.reopen(edit, task, "Back in the plan")
    if planned.is_done and "checked" not in old and task.is_open:
        task = lifecycle.complete(edit, task, lifecycle.Completion())
    return task


def _warn_of_unrecognized_values(edit: BoardEdit, tasks: Matches) -> Iterator[str]:
    """Yield a warning for each status or priority of the plan that the board cannot show.

    There is none once the task has been given a state or a priority on the board.
    """
    affected: dict[tuple[str, str], list[PlannedTask]] = {}
    for planned in tasks:
        if tasks[planned].archive:
            continue
        for name, word in planned.unrecognized.items():
            task = edit.get_task(tasks[planned].id)
            if task.state == TODO and (name == "status" or task.priority == DEFAULT_PRIORITY):
                affected.setdefault((name, word), []).append(planned)
    for (name, word), (first, *others) in affected.items():
        titles = repr(first.title) + (f" and {len(others):,} more" if others else "")
        yield (
            f"line {first.line}: the {name} {shorten_line(word, 60)!r} of {titles} "
            f"was not taken over. {_UNRECOGNIZED_ADVICE[name]}"
        )
