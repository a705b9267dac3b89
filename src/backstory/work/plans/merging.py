"""Put a plan's tasks on a board, or bring those that came from it up to date.

Each task remembers a hash of what the plan said for each field. A field is set again only when the
plan has changed it, so an edit made on the board since then stays.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from backstory.base.text import one_line
from backstory.work import fields, lifecycle
from backstory.work.draft import Draft
from backstory.work.entries import Task
from backstory.work.plans.planned import Plan, Planned
from backstory.work.plans.recognising import recognise, remembering, said, seen, values_of
from backstory.work.plans.references import resolved
from backstory.work.vocabulary import CANCELLED, DEFAULT_PRIORITY, DEFAULT_TYPE, PRIORITIES, TODO

_INSTEAD = {
    "status": "`next` hands out any task that is not blocked, cancelled or done on the board.",
    "priority": f"The priorities are {', '.join(PRIORITIES)}.",
}


class Merged(NamedTuple):
    changes: dict[str, str]
    """For each of the plan's tasks, by id: `added`, `updated` or `unchanged`."""
    dropped: list[Task]
    """Open tasks that came from this plan and are no longer in it."""
    skipped: list[str]
    warnings: list[str]


def merge(
    draft: Draft,
    plan: Plan,
    source: str,
    *,
    on_board: Callable[[str], str | None],
    is_gone: Callable[[str], bool],
    prune: bool,
) -> Merged:
    """`is_gone` tells whether the file of an earlier plan no longer exists."""
    plan, targets = resolved(plan, on_board)
    earlier, matched = recognise(plan, source, draft.board, is_gone)
    tasks = {one: matched.get(one) or draft.new_task(one.title) for one in plan.tasks}
    changes = {}
    for planned, task in tasks.items():
        after = [one if isinstance(one, str) else tasks[one].id for one in targets[planned]]
        task = before = draft.task(task.id)
        if planned not in matched:
            draft.log("task-added", task, f"From {source}")
        task = _update(draft, task, plan, planned, after, is_new=planned not in matched)
        change = "unchanged" if task is before else "updated"
        changes[task.id] = change if planned in matched else "added"
        origin = {"PLAN": source, "PLAN_TITLE": plan.title, "PHASE": planned.phase}
        heading = remembering(task.heading.with_properties(**origin), said(planned, after))
        if heading is not task.heading:
            draft.put(task, heading)
    dropped = [task for task in earlier if task.id not in changes and task.is_open]
    for task in dropped if prune else ():
        task = lifecycle.cancel(draft, draft.task(task.id), f"No longer in {source}")
        draft.put(task, remembering(task.heading, seen(task) | {"pruned": "t"}))
    return Merged(changes, dropped, plan.skipped, [*plan.warnings, *_unread(draft, tasks)])


def _unread(draft: Draft, tasks: dict[Planned, Task]) -> Iterator[str]:
    """A plan's word is no warning once the board has an answer of its own."""
    alike: dict[tuple[str, str], list[Planned]] = {}
    for planned in tasks:
        for name, word in planned.unread.items():
            task = draft.task(tasks[planned].id)
            if task.state == TODO and (name == "status" or task.priority == DEFAULT_PRIORITY):
                alike.setdefault((name, word), []).append(planned)
    for (name, word), (first, *others) in alike.items():
        whose = repr(first.title) + (f" and {len(others):,} more" if others else "")
        yield (
            f"line {first.line}: the {name} {one_line(word, 60)!r} of {whose} was not taken over. "
            + _INSTEAD[name]
        )


def _update(
    draft: Draft, task: Task, plan: Plan, planned: Planned, after: list[str], *, is_new: bool
) -> Task:
    then, now = seen(task), said(planned, after)
    given = values_of(planned, plan.tracked)
    values = {name: v for name, v in given.items() if now.get(name) != then.get(name)}
    if now.get("after") != then.get("after"):  # Those that were added on the board stay.
        planned_then = set(then.get("after", "").split("+"))
        values["depends_on"] = [*after, *(id for id in task.depends_on if id not in planned_then)]
    defaults = {"priority": DEFAULT_PRIORITY, "type": DEFAULT_TYPE}
    values = fields.checked({name: v or defaults.get(name, v) for name, v in values.items()})
    task = (fields.fill if is_new else fields.edit)(draft, task, values)
    if "pruned" in then and task.state == CANCELLED:
        task = lifecycle.reopen(draft, task, "Back in the plan")
    if planned.is_done and "checked" not in then and task.is_open:
        task = lifecycle.complete(draft, task, lifecycle.Completion())
    return task
