"""The ordered steps of a plan."""

from collections.abc import Sequence

from backstory.core.errors import BadInput, join_names
from backstory.org.files import shift_to_level
from backstory.redaction import user_text
from backstory.redaction.user_text import clean_body_text, clean_title, require_text
from backstory.tasks import ids, lifecycle
from backstory.tasks.board import TaskGraph
from backstory.tasks.edit import BoardEdit
from backstory.tasks.entries import (
    BLOCKED,
    CANCELLED,
    DONE,
    NEXT,
    TODO,
    OrgEntry,
    OrgStep,
    OrgTask,
    make_step_id,
)


def first_open(task: OrgTask) -> OrgStep | None:
    """The first step that is not finished."""
    return next((step for step in task.steps if step.is_open), None)


def find(task: OrgTask, given: str) -> OrgStep:
    """By id, title or number; `next` is the step that is due."""
    name, steps = given.strip().lower(), task.steps
    if not steps:
        raise BadInput(f"{ids.format_label(task)} has no steps. `step add` adds one.")
    if name == "next":
        if not (step := first_open(task)):
            raise BadInput(f"Every step of {ids.format_label(task)} is finished.")
        return step
    numbered = {str(number): step for number, step in enumerate(steps, 1)}
    if name in numbered and not any(step.id == name for step in steps):
        return numbered[name]
    return ids.find_entry(given, steps, "step", ids.format_label(task))


def _new(draft: BoardEdit, task: OrgTask, title: str, taken: set[str]) -> OrgStep:
    level = task.children[0].heading.level if task.children else task.heading.level + 1
    id = make_step_id(title, taken)
    taken.add(id)
    return OrgStep(id, [draft.new_heading(level, title).with_keyword(TODO)])


def _put(draft: BoardEdit, task: OrgTask, children: Sequence[OrgEntry]) -> OrgTask:
    heading = task.heading if task.steps else task.heading.with_property("ORDERED", "t")
    if len({child.heading.level for child in children}) > 1:  # One could swallow the next.
        children = [
            type(one)(one.id, shift_to_level(one.subtree, heading.level + 1)) for one in children
        ]
    return draft.update_task(task, heading, children)


def add(
    draft: BoardEdit, task: OrgTask, title: str, after: str | None, before: str | None
) -> OrgStep:
    lifecycle.require_open(task)
    if after is not None and before is not None:
        raise BadInput("Say after which step, or before which, but not both.")
    children = list(task.children)
    step = _new(draft, task, clean_title(title, "step"), {child.id for child in children})
    at = len(children)
    if (beside := before if after is None else after) is not None:
        at = children.index(find(task, beside)) + (after is not None)
    children.insert(at, step)
    draft.log_event("step-added", task, step=step)
    _follow(draft, _put(draft, task, children))
    return step


def set_steps(draft: BoardEdit, task: OrgTask, titles: Sequence[str]) -> tuple[OrgTask, list[str]]:
    """Make these the steps, and return the titles that were dropped.

    A step that was begun, finished or written in is never dropped. Those come first.
    """
    spare: dict[str, list[OrgStep]] = {}
    for step in task.steps:
        spare.setdefault(ids.normalize_title(step.title), []).append(step)
    taken = {step.id for step in task.steps}
    wanted = [
        same.pop(0)
        if (same := spare.get(ids.normalize_title(title)))
        else _new(draft, task, title, taken)
        for title in titles
    ]
    if wanted == task.steps:
        return task, []
    dropped = [step for same in spare.values() for step in same if _is_untouched(step)]
    kept = [child for child in task.children if child not in wanted and child not in dropped]
    if [*kept, *wanted] == task.children:
        return task, []
    return _put(draft, task, [*kept, *wanted]), [step.title for step in dropped]


def _is_untouched(step: OrgStep) -> bool:
    lines = {line.strip().upper() for line in step.heading.section.split("\n")}
    bare = {"", ":PROPERTIES:", f":STEP_ID: {step.id}".upper(), ":END:"}
    return step.state == TODO and len(step.subtree) == 1 and lines <= bare and not step.heading.tags


def revise(draft: BoardEdit, task: OrgTask, titles: Sequence[str]) -> OrgTask:
    revised, dropped = set_steps(draft, task, titles)
    if revised is task:
        return task
    draft.log_event("plan-revised", task, "\n".join(f"Dropped: {title}" for title in dropped))
    return _follow(draft, revised)


def _require_open(task: OrgTask, step: OrgStep) -> None:
    lifecycle.require_open(task)
    if not step.is_open:
        raise BadInput(f"The step {step.id} is already {step.state.lower()}.")


def _take_up(draft: BoardEdit, task: OrgTask, step: OrgStep, graph: TaskGraph) -> OrgTask:
    """Work on a step is work on its task, so the task must be free to start."""
    _require_open(task, step)
    earlier = [one for one in task.steps[: task.steps.index(step)] if one.is_open]
    if earlier and task.is_ordered:
        raise BadInput(
            f"The steps are ordered, and {ids.format_labels(earlier)} must be finished before {step.id}."
        )
    if task.state == BLOCKED and task.blocked_step == step.id:
        task = lifecycle.unblock(draft, task, graph)
    return lifecycle.start(draft, task, graph)


def start(draft: BoardEdit, task: OrgTask, step: OrgStep, graph: TaskGraph) -> OrgTask:
    task = _take_up(draft, task, step, graph)
    if step.state == NEXT:
        return task
    draft.log_event("step-started", task, step=step)
    return lifecycle.set_step_state(draft, task, step, NEXT)


def complete(
    draft: BoardEdit, task: OrgTask, step: OrgStep, graph: TaskGraph, verification: str
) -> OrgTask:
    if below := [one for one in step.subtree[1:] if one.keyword and not one.keywords[one.keyword]]:
        titles = join_names([f'"{user_text.redact(one.title)}"' for one in below])
        raise BadInput(f"The step {step.id} has open headings below it in the file: {titles}.")
    task = _take_up(draft, task, step, graph)
    verification = clean_body_text(verification).strip()
    draft.log_event("step-completed", task, verification, step)
    task = lifecycle.set_step_state(draft, task, step, DONE, VERIFICATION=verification)
    return _follow(draft, task)


def block(draft: BoardEdit, task: OrgTask, step: OrgStep, reason: str) -> OrgTask:
    _require_open(task, step)
    reason = require_text(reason, "reason")
    draft.log_event("step-blocked", task, reason, step)
    task = lifecycle.set_step_state(draft, task, step, BLOCKED, BLOCKED_REASON=reason)
    return _follow(draft, task)


def cancel(draft: BoardEdit, task: OrgTask, step: OrgStep, reason: str) -> OrgTask:
    _require_open(task, step)
    draft.log_event("step-cancelled", task, clean_body_text(reason), step)
    return _follow(draft, lifecycle.set_step_state(draft, task, step, CANCELLED))


def reopen(draft: BoardEdit, task: OrgTask, step: OrgStep) -> OrgTask:
    lifecycle.require_open(task)
    if step.is_open:
        raise BadInput(f"The step {step.id} is not finished.")
    draft.log_event("step-reopened", task, step=step)
    return _follow(draft, lifecycle.set_step_state(draft, task, step, TODO, VERIFICATION=""))


def _follow(draft: BoardEdit, task: OrgTask) -> OrgTask:
    """An ordered task is blocked while the step that is due is. Its own block is left alone."""
    by_step = task.blocked_step
    if not task.is_open or (task.state == BLOCKED and not by_step):
        return task
    step = first_open(task)
    if step and step.state == BLOCKED and task.is_ordered:
        reason = user_text.redact(f"{step.title}: {step.blocked_reason}").strip()
        if (task.heading.keyword, task.blocked_reason) == (BLOCKED, reason):
            return task
        return lifecycle.block(draft, task, reason, step)
    if task.state != BLOCKED:
        return task
    draft.log_event("task-unblocked", task)
    return lifecycle.set_state(draft, task, TODO)
