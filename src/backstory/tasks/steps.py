"""The ordered steps of a task: finding, adding and revising them, and changing their states."""

from collections.abc import Sequence

from backstory.core.errors import BadInput, join_names
from backstory.org.files import shift_to_level
from backstory.redaction.user_text import clean_body_text, clean_title, redact, require_text
from backstory.tasks import lifecycle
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
from backstory.tasks.ids import find_entry, format_label, format_labels, normalize_title


def first_open(task: OrgTask) -> OrgStep | None:
    """Return the step that is due, which is the first that is not finished."""
    return next((step for step in task.steps if step.is_open), None)


def find(task: OrgTask, query: str) -> OrgStep:
    """Find a step by id, title or number, or as `next` for the one that is due. Raise if none."""
    name = query.strip().lower()
    if not task.steps:
        raise BadInput(f"{format_label(task)} has no steps. `step add` adds one.")
    if name == "next":
        if not (step := first_open(task)):
            raise BadInput(f"Every step of {format_label(task)} is finished.")
        return step
    by_number = {str(number): step for number, step in enumerate(task.steps, 1)}
    if name in by_number and not any(step.id == name for step in task.steps):
        return by_number[name]
    return find_entry(query, task.steps, "step", format_label(task))


def add(
    edit: BoardEdit, task: OrgTask, title: str, after: str | None, before: str | None
) -> OrgStep:
    """Add a step after or before the named step, or else at the end, and return it."""
    lifecycle.require_open(task)
    if after is not None and before is not None:
        raise BadInput("Say after which step, or before which, but not both.")
    children = list(task.children)
    step = _make_step(edit, task, clean_title(title, "step"), {child.id for child in children})
    if after is not None:
        children.insert(children.index(find(task, after)) + 1, step)
    elif before is not None:
        children.insert(children.index(find(task, before)), step)
    else:
        children.append(step)
    edit.log_event("step-added", task, step=step)
    _update_task_block(edit, _set_children(edit, task, children))
    return step


def set_steps(edit: BoardEdit, task: OrgTask, titles: Sequence[str]) -> tuple[OrgTask, list[str]]:
    """Make these titles the task's steps, and return the task and the titles that were dropped.

    A step that was begun, finished or written in is never dropped: it stays ahead of the new list.
    """
    unmatched: dict[str, list[OrgStep]] = {}
    for step in task.steps:
        unmatched.setdefault(normalize_title(step.title), []).append(step)
    taken_ids = {step.id for step in task.steps}
    listed = []
    for title in titles:
        if same_title := unmatched.get(normalize_title(title)):
            listed.append(same_title.pop(0))
        else:
            listed.append(_make_step(edit, task, title, taken_ids))
    if listed == task.steps:
        return task, []
    dropped = [step for group in unmatched.values() for step in filter(_is_untouched, group)]
    others = [child for child in task.children if child not in listed and child not in dropped]
    children = [*others, *listed]
    if children == task.children:
        return task, []
    return _set_children(edit, task, children), [step.title for step in dropped]


def revise(edit: BoardEdit, task: OrgTask, titles: Sequence[str]) -> OrgTask:
    """Replace the task's steps as `set_steps` does, and log the revision if anything changed."""
    revised, dropped = set_steps(edit, task, titles)
    if revised is task:
        return task
    edit.log_event("plan-revised", task, "\n".join(f"Dropped: {title}" for title in dropped))
    return _update_task_block(edit, revised)


def start(edit: BoardEdit, task: OrgTask, step: OrgStep, graph: TaskGraph) -> OrgTask:
    """Move a step to NEXT, starting its task too, and return the changed task."""
    task = _start_task_for_step(edit, task, step, graph)
    if step.state == NEXT:
        return task
    edit.log_event("step-started", task, step=step)
    return lifecycle.set_step_state(edit, task, step, NEXT)


def complete(
    edit: BoardEdit, task: OrgTask, step: OrgStep, graph: TaskGraph, verification: str
) -> OrgTask:
    """Mark a step DONE, starting its task if need be. Refuse a step with open headings below it."""
    below = [heading for heading in step.subtree[1:] if heading.keyword]
    if unfinished := [heading for heading in below if not heading.keywords[heading.keyword]]:
        titles = join_names([f'"{redact(heading.title)}"' for heading in unfinished])
        raise BadInput(f"The step {step.id} has open headings below it in the file: {titles}.")
    task = _start_task_for_step(edit, task, step, graph)
    verification = clean_body_text(verification).strip()
    edit.log_event("step-completed", task, verification, step)
    task = lifecycle.set_step_state(edit, task, step, DONE, VERIFICATION=verification)
    return _update_task_block(edit, task)


def block(edit: BoardEdit, task: OrgTask, step: OrgStep, reason: str) -> OrgTask:
    """Mark a step BLOCKED, which also blocks an ordered task while the step is due."""
    _require_open(task, step)
    reason = require_text(reason, "reason")
    edit.log_event("step-blocked", task, reason, step)
    task = lifecycle.set_step_state(edit, task, step, BLOCKED, BLOCKED_REASON=reason)
    return _update_task_block(edit, task)


def cancel(edit: BoardEdit, task: OrgTask, step: OrgStep, reason: str) -> OrgTask:
    """Mark an open step CANCELLED, which counts as finished, and log the reason."""
    _require_open(task, step)
    edit.log_event("step-cancelled", task, clean_body_text(reason), step)
    return _update_task_block(edit, lifecycle.set_step_state(edit, task, step, CANCELLED))


def reopen(edit: BoardEdit, task: OrgTask, step: OrgStep) -> OrgTask:
    """Put a finished step of an open task back to TODO, and clear its verification."""
    lifecycle.require_open(task)
    if step.is_open:
        raise BadInput(f"The step {step.id} is not finished.")
    edit.log_event("step-reopened", task, step=step)
    task = lifecycle.set_step_state(edit, task, step, TODO, VERIFICATION="")
    return _update_task_block(edit, task)


def _make_step(edit: BoardEdit, task: OrgTask, title: str, taken_ids: set[str]) -> OrgStep:
    """Build a TODO step for the task, without attaching it, and add its new id to `taken_ids`."""
    level = task.children[0].heading.level if task.children else task.heading.level + 1
    id = make_step_id(title, taken_ids)
    taken_ids.add(id)
    return OrgStep(id, [edit.new_heading(level, title).with_keyword(TODO)])


def _set_children(edit: BoardEdit, task: OrgTask, children: Sequence[OrgEntry]) -> OrgTask:
    """Replace the task's children, and mark the task ORDERED if it had no steps before."""
    heading = task.heading if task.steps else task.heading.with_property("ORDERED", "t")
    # With mixed levels, a child could end up below the one before it.
    if len({child.heading.level for child in children}) > 1:
        level = heading.level + 1
        children = [
            type(child)(child.id, shift_to_level(child.subtree, level)) for child in children
        ]
    return edit.update_task(task, heading, children)


def _is_untouched(step: OrgStep) -> bool:
    """Return whether a step is still a bare TODO, with no tags, text or headings below it."""
    lines = {line.strip().upper() for line in step.heading.section.split("\n")}
    bare = {"", ":PROPERTIES:", f":STEP_ID: {step.id}".upper(), ":END:"}
    return step.state == TODO and len(step.subtree) == 1 and lines <= bare and not step.heading.tags


def _require_open(task: OrgTask, step: OrgStep) -> None:
    """Raise BadInput if the step or its task is finished."""
    lifecycle.require_open(task)
    if not step.is_open:
        raise BadInput(f"The step {step.id} is already {step.state.lower()}.")


def _start_task_for_step(
    edit: BoardEdit, task: OrgTask, step: OrgStep, graph: TaskGraph
) -> OrgTask:
    """Check that it is the step's turn, then start its task, lifting a block due to this step."""
    _require_open(task, step)
    unfinished = [earlier for earlier in task.steps[: task.steps.index(step)] if earlier.is_open]
    if unfinished and task.is_ordered:
        raise BadInput(
            f"The steps are ordered, and {format_labels(unfinished)} "
            f"must be finished before {step.id}."
        )
    if task.state == BLOCKED and task.blocked_step == step.id:
        task = lifecycle.unblock(edit, task, graph)
    return lifecycle.start(edit, task, graph)


def _update_task_block(edit: BoardEdit, task: OrgTask) -> OrgTask:
    """Block an ordered task if the step that is due is blocked, and unblock it if not.

    A block that was put on the task itself is left alone.
    """
    if not task.is_open or (task.state == BLOCKED and not task.blocked_step):
        return task
    step = first_open(task)
    if step and step.state == BLOCKED and task.is_ordered:
        reason = redact(f"{step.title}: {step.blocked_reason}").strip()
        if task.heading.keyword == BLOCKED and task.blocked_reason == reason:
            return task
        return lifecycle.block(edit, task, reason, step)
    if task.state != BLOCKED:
        return task
    edit.log_event("task-unblocked", task)
    return lifecycle.set_state(edit, task, TODO)
