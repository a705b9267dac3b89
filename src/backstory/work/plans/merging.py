"""Put a plan's tasks on a board, or bring those that came from it up to date.

Each task remembers a hash of what the plan said for each field. A field is set again only when the
plan has changed it, so an edit made on the board since then stays.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from backstory.base.text import shorten_line
from backstory.work import fields, lifecycle
from backstory.work.draft import BoardEdit
from backstory.work.entries import OrgTask
from backstory.work.plans.planned import Plan, PlannedTask
from backstory.work.plans.recognising import (
    make_plan_snapshot,
    match_plan_to_board,
    planned_field_values,
    read_plan_snapshot,
    with_plan_snapshot,
)
from backstory.work.plans.references import resolve_plan_dependencies
from backstory.work.vocabulary import (
    CANCELLED,
    DEFAULT_PRIORITY,
    DEFAULT_TASK_TYPE,
    PRIORITIES,
    TODO,
)

_INSTEAD = {
    "status": "`next` hands out any task that is not blocked, cancelled or done on the board.",
    "priority": f"The priorities are {', '.join(PRIORITIES)}.",
}


class PlanMergeResult(NamedTuple):
    changes: dict[str, str]
    """For each of the plan's tasks, by id: `added`, `updated` or `unchanged`."""
    dropped: list[OrgTask]
    """Open tasks that came from this plan and are no longer in it."""
    skipped: list[str]
    warnings: list[str]


def merge_plan(
    draft: BoardEdit,
    plan: Plan,
    source: str,
    *,
    find_task_id: Callable[[str], str | None],
    is_plan_deleted: Callable[[str], bool],
    prune: bool,
) -> PlanMergeResult:
    """`is_gone` tells whether the file of an earlier plan no longer exists."""
    plan, targets = resolve_plan_dependencies(plan, find_task_id)
    earlier, matched = match_plan_to_board(plan, source, draft.board, is_plan_deleted)
    tasks = {one: matched.get(one) or draft.new_task(one.title) for one in plan.tasks}
    changes = {}
    for planned, task in tasks.items():
        after = [one if isinstance(one, str) else tasks[one].id for one in targets[planned]]
        task = before = draft.get_task(task.id)
        if planned not in matched:
            draft.log_event("task-added", task, f"From {source}")
        task = _update(draft, task, plan, planned, after, is_new=planned not in matched)
        change = "unchanged" if task is before else "updated"
        changes[task.id] = change if planned in matched else "added"
        origin = {"PLAN": source, "PLAN_TITLE": plan.title, "PHASE": planned.phase}
        heading = with_plan_snapshot(
            task.heading.with_properties(**origin), make_plan_snapshot(planned, after)
        )
        if heading is not task.heading:
            draft.update_task(task, heading)
    dropped = [task for task in earlier if task.id not in changes and task.is_open]
    for task in dropped if prune else ():
        task = lifecycle.cancel(draft, draft.get_task(task.id), f"No longer in {source}")
        draft.update_task(
            task, with_plan_snapshot(task.heading, read_plan_snapshot(task) | {"pruned": "t"})
        )
    return PlanMergeResult(changes, dropped, plan.skipped, [*plan.warnings, *_unread(draft, tasks)])


def _unread(draft: BoardEdit, tasks: dict[PlannedTask, OrgTask]) -> Iterator[str]:
    """A plan's word is no warning once the board has an answer of its own."""
    alike: dict[tuple[str, str], list[PlannedTask]] = {}
    for planned in tasks:
        for name, word in planned.unrecognized.items():
            task = draft.get_task(tasks[planned].id)
            if task.state == TODO and (name == "status" or task.priority == DEFAULT_PRIORITY):
                alike.setdefault((name, word), []).append(planned)
    for (name, word), (first, *others) in alike.items():
        whose = repr(first.title) + (f" and {len(others):,} more" if others else "")
        yield (
            f"line {first.line}: the {name} {shorten_line(word, 60)!r} of {whose} was not taken over. "
            + _INSTEAD[name]
        )


def _update(
    draft: BoardEdit,
    task: OrgTask,
    plan: Plan,
    planned: PlannedTask,
    after: list[str],
    *,
    is_new: bool,
) -> OrgTask:
    then, now = read_plan_snapshot(task), make_plan_snapshot(planned, after)
    given = planned_field_values(planned, plan.resolved_mentions)
    values = {name: v for name, v in given.items() if now.get(name) != then.get(name)}
    if now.get("after") != then.get("after"):  # Those that were added on the board stay.
        planned_then = set(then.get("after", "").split("+"))
        values["depends_on"] = [*after, *(id for id in task.depends_on if id not in planned_then)]
    defaults = {"priority": DEFAULT_PRIORITY, "type": DEFAULT_TASK_TYPE}
    values = fields.checked({name: v or defaults.get(name, v) for name, v in values.items()})
    task = (fields.fill if is_new else fields.edit)(draft, task, values)
    if "pruned" in then and task.state == CANCELLED:
        task = lifecycle.reopen(draft, task, "Back in the plan")
    if planned.is_done and "checked" not in then and task.is_open:
        task = lifecycle.complete(draft, task, lifecycle.Completion())
    return task
