"""A task's changes of state: which are allowed, and what each one records.

A change goes into a `BoardEdit` and returns the changed task. One that is not allowed raises
BadInput, with a message that says what to do instead.
"""

from collections.abc import Sequence
from typing import NamedTuple

from backstory.core.errors import BadInput
from backstory.org.heading import HeadingBody
from backstory.redaction.user_text import clean_body_text, clean_items, redact, require_text
from backstory.tasks import captures
from backstory.tasks.board import TaskGraph
from backstory.tasks.edit import BoardEdit
from backstory.tasks.entries import (
    BLOCKED,
    CANCELLED,
    DONE,
    NEXT,
    OUTCOME_LABEL,
    TODO,
    OrgStep,
    OrgTask,
)
from backstory.tasks.ids import format_label, format_labels

# `complete` sets these, and `reopen` clears them.
_EVIDENCE_PROPERTIES = ("VERIFIED", "VERIFICATION", "OBSERVED", "NOT_OBSERVED", "OBSERVED_IN")


class Completion(NamedTuple):
    """What is recorded about a task when it is done."""

    decisions: Sequence[str] = ()
    notes: str = ""
    verified: bool = False
    verification: str = ""
    files: Sequence[str] = ()
    commits: Sequence[str] = ()
    observed: str = ""
    """The check that the history shows to have passed. Without one, `not_observed` may say why."""
    not_observed: str = ""
    observed_in: str = ""


def set_state(edit: BoardEdit, task: OrgTask, state: str, **properties: str) -> OrgTask:
    """Set a task's state and properties and clear any old block, without checking or logging."""
    edit.state_changed_ids.add(task.id)
    properties = {"BLOCKED_REASON": "", "BLOCKED_STEP": "", **properties}
    return edit.update_task(task, task.heading.with_keyword(state).with_properties(**properties))


def set_step_state(
    edit: BoardEdit, task: OrgTask, step: OrgStep, state: str, **properties: str
) -> OrgTask:
    """Set a step's state and properties and clear any old block, without checking or logging."""
    properties = {"BLOCKED_REASON": "", **properties}
    heading = step.heading.with_keyword(state).with_properties(**properties)
    changed = OrgStep(step.id, [heading, *step.subtree[1:]])
    children = [changed if child.id == step.id else child for child in task.children]
    return edit.update_task(task, children=children)


def require_open(task: OrgTask) -> None:
    """Raise BadInput if the task is done, cancelled or archived."""
    task.require_not_archived()
    if not task.is_open:
        raise BadInput(
            f"{format_label(task)} is already {task.state.lower()}. `task reopen` opens it again."
        )


def require_not_waiting(task: OrgTask, graph: TaskGraph, extra_advice: str = "") -> None:
    """Raise BadInput if the task has an open dependency."""
    if dependencies := graph.open_dependencies(task):
        raise BadInput(
            f"{format_label(task)} is waiting for {format_labels(dependencies)}. "
            f"Finish that first, or remove the dependency{extra_advice}."
        )


def require_not_blocked(task: OrgTask) -> None:
    """Raise BadInput, giving the reason, if the task is blocked."""
    if task.state == BLOCKED:
        reason = redact(task.blocked_reason) or "no reason given"
        raise BadInput(f"{format_label(task)} is blocked ({reason}). `task unblock` lifts that.")


def require_completable(task: OrgTask, graph: TaskGraph, *, suggest_force: bool) -> None:
    """Raise BadInput if the task is finished, repeats, or has open dependencies or steps."""
    require_open(task)
    force_advice = ", or pass --force" if suggest_force else ""
    require_not_waiting(task, graph, force_advice)
    if task.planning.repeater:
        advice = f"{force_advice} to end it for good" if suggest_force else ""
        raise BadInput(
            f"{format_label(task)} repeats. Mark it done in Emacs, which moves its date on{advice}."
        )
    if unfinished := [step for step in task.steps if step.is_open]:
        raise BadInput(
            f"{format_label(task)} has unfinished steps: {format_labels(unfinished)}. "
            f"Complete or cancel them{force_advice}."
        )


def start(
    edit: BoardEdit, task: OrgTask, graph: TaskGraph, *, is_new_holder: bool = False
) -> OrgTask:
    """Move a ready task to NEXT. If it is NEXT already, only log that a new holder resumed it."""
    require_open(task)
    require_not_blocked(task)
    if task.state == NEXT:
        if is_new_holder:
            edit.persist_id(task)
            edit.log_event("task-resumed", task)
        return edit.get_task(task.id)
    require_not_waiting(task, graph)
    edit.log_event("task-started", task)
    return set_state(edit, task, NEXT)


def release(edit: BoardEdit, task: OrgTask) -> OrgTask:
    """Put a task and its started steps back to TODO, which ends any claim on it."""
    if task.state == TODO:
        edit.state_changed_ids.add(task.id)  # It may be claimed in another clone.
        return task
    if task.state != NEXT:
        raise BadInput(
            f"{format_label(task)} is {task.state.lower()}, so there is nothing to release."
        )
    edit.log_event("task-released", task)
    for step in task.steps:
        if step.state == NEXT:
            task = set_step_state(edit, task, step, TODO)
    return set_state(edit, task, TODO)


def block(edit: BoardEdit, task: OrgTask, reason: str, step: OrgStep | None = None) -> OrgTask:
    """Mark an open task BLOCKED, recording the reason and the step that causes it, if any."""
    require_open(task)
    reason = require_text(reason, "reason")
    edit.log_event("task-blocked", task, reason)
    step_id = step.id if step else ""
    return set_state(edit, task, BLOCKED, BLOCKED_REASON=reason, BLOCKED_STEP=step_id)


def unblock(edit: BoardEdit, task: OrgTask, graph: TaskGraph) -> OrgTask:
    """Put a blocked task back to TODO, together with the step that blocked it, if any."""
    if task.state != BLOCKED:
        if dependencies := graph.open_dependencies(task):
            raise BadInput(
                f"{format_label(task)} is not blocked, but waiting for "
                f"{format_labels(dependencies)}. `task edit --remove-dependency` ends that."
            )
        raise BadInput(f"{format_label(task)} is not blocked. It is {task.state}.")
    for step in task.steps:
        if step.id == task.blocked_step and step.state == BLOCKED:
            task = set_step_state(edit, task, step, TODO)
    edit.log_event("task-unblocked", task)
    return set_state(edit, task, TODO)


def cancel(edit: BoardEdit, task: OrgTask, reason: str) -> OrgTask:
    """Mark an open task CANCELLED, and log the reason."""
    require_open(task)
    edit.log_event("task-cancelled", task, clean_body_text(reason))
    return set_state(edit, task, CANCELLED)


def reopen(edit: BoardEdit, task: OrgTask, reason: str) -> OrgTask:
    """Put a finished task back to TODO, and clear the record of how it was verified."""
    if task.is_open:
        raise BadInput(f"{format_label(task)} is not finished. It is {task.state}.")
    edit.log_event("task-reopened", task, clean_body_text(reason))
    return set_state(edit, task, TODO, **dict.fromkeys(_EVIDENCE_PROPERTIES, ""))


def complete(edit: BoardEdit, task: OrgTask, completion: Completion) -> OrgTask:
    """Mark an open task DONE, and record its outcome, changes, evidence and decisions.

    `verified` is stored as the caller states it; nothing is run to find out.
    """
    require_open(task)
    notes = clean_body_text(completion.notes).strip()
    verification = clean_body_text(completion.verification).strip()
    heading = task.heading
    for name, added in (("CHANGED_FILES", completion.files), ("COMMITS", completion.commits)):
        values = [*heading.get_values(name), *clean_items(added, "path or commit")]
        heading = heading.with_values(name, list(dict.fromkeys(values)))
    if notes:
        outcome = [*task.body.list_items(OUTCOME_LABEL), notes]
        heading = HeadingBody(heading).with_items(OUTCOME_LABEL, outcome)
    evidence = {
        "VERIFIED": "yes" if completion.verified else "no",
        "VERIFICATION": redact(verification),
        "OBSERVED": redact(completion.observed),
        "NOT_OBSERVED": redact(completion.not_observed),
        "OBSERVED_IN": redact(completion.observed_in),
    }
    task = set_state(edit, edit.update_task(task, heading), DONE, **evidence)
    for decision in clean_items(completion.decisions, "decision"):
        captures.add(edit, "decision", decision, task=task.id)
    if completion.observed:
        verdict = "A check was seen to pass."
    else:
        verdict = "Said to be verified." if completion.verified else "Not verified."
    edit.log_event("task-completed", task, "\n".join(filter(None, [verdict, verification, notes])))
    return task
