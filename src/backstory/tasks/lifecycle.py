"""A task's changes of state: which are allowed, what each records, and how a refusal is put."""

from collections.abc import Sequence
from typing import NamedTuple

from backstory.core.errors import BadInput
from backstory.org.heading import HeadingBody
from backstory.redaction import user_text
from backstory.redaction.user_text import clean_body_text, clean_items, require_text
from backstory.tasks import captures, ids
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

_OF_ITS_END = ("VERIFIED", "VERIFICATION", "OBSERVED", "NOT_OBSERVED", "OBSERVED_IN")


class Completion(NamedTuple):
    decisions: Sequence[str] = ()
    notes: str = ""
    verified: bool = False
    verification: str = ""
    files: Sequence[str] = ()
    commits: Sequence[str] = ()
    observed: str = ""
    """The check that the record shows to have passed; or else `not_observed` may say why."""
    not_observed: str = ""
    observed_in: str = ""


def set_state(draft: BoardEdit, task: OrgTask, state: str, **properties: str) -> OrgTask:
    draft.state_changed_ids.add(task.id)
    cleared = {"BLOCKED_REASON": "", "BLOCKED_STEP": ""}
    return draft.update_task(
        task, task.heading.with_keyword(state).with_properties(**cleared | properties)
    )


def require_open(task: OrgTask) -> None:
    if not task.is_open:
        raise BadInput(
            f"{ids.format_label(task)} is already {task.state.lower()}. `task reopen` opens it again."
        )


def require_not_waiting(task: OrgTask, graph: TaskGraph, way_out: str = "") -> None:
    if waiting := graph.open_dependencies(task):
        raise BadInput(
            f"{ids.format_label(task)} is waiting for {ids.format_labels(waiting)}. "
            f"Finish that first, or remove the dependency{way_out}."
        )


def require_not_blocked(task: OrgTask) -> None:
    if task.state == BLOCKED:
        reason = user_text.redact(task.blocked_reason) or "no reason given"
        raise BadInput(
            f"{ids.format_label(task)} is blocked ({reason}). `task unblock` lifts that."
        )


def start(
    draft: BoardEdit, task: OrgTask, graph: TaskGraph, *, is_new_holder: bool = False
) -> OrgTask:
    require_open(task)
    require_not_blocked(task)
    if task.state == NEXT:
        if is_new_holder:
            draft.persist_id(task)
            draft.log_event("task-resumed", task)
        return draft.get_task(task.id)
    require_not_waiting(task, graph)
    draft.log_event("task-started", task)
    return set_state(draft, task, NEXT)


def release(draft: BoardEdit, task: OrgTask) -> OrgTask:
    if task.state == TODO:
        draft.state_changed_ids.add(task.id)  # It may be held in another clone.
        return task
    if task.state != NEXT:
        raise BadInput(
            f"{ids.format_label(task)} is {task.state.lower()}, so there is nothing to release."
        )
    draft.log_event("task-released", task)
    for step in [step for step in task.steps if step.state == NEXT]:
        task = set_step_state(draft, task, step, TODO)
    return set_state(draft, task, TODO)


def block(draft: BoardEdit, task: OrgTask, reason: str, step: OrgStep | None = None) -> OrgTask:
    require_open(task)
    reason = require_text(reason, "reason")
    draft.log_event("task-blocked", task, reason)
    step_id = step.id if step else ""
    return set_state(draft, task, BLOCKED, BLOCKED_REASON=reason, BLOCKED_STEP=step_id)


def unblock(draft: BoardEdit, task: OrgTask, graph: TaskGraph) -> OrgTask:
    if task.state != BLOCKED:
        if waiting := graph.open_dependencies(task):
            raise BadInput(
                f"{ids.format_label(task)} is not blocked, but waiting for {ids.format_labels(waiting)}. "
                "`task edit --remove-dependency` ends that."
            )
        raise BadInput(f"{ids.format_label(task)} is not blocked. It is {task.state}.")
    for step in task.steps:
        if step.id == task.blocked_step and step.state == BLOCKED:
            task = set_step_state(draft, task, step, TODO)
    draft.log_event("task-unblocked", task)
    return set_state(draft, task, TODO)


def set_step_state(
    draft: BoardEdit, task: OrgTask, step: OrgStep, state: str, **properties: str
) -> OrgTask:
    heading = step.heading.with_keyword(state).with_properties(
        **{"BLOCKED_REASON": ""} | properties
    )
    changed = OrgStep(step.id, [heading, *step.subtree[1:]])
    return draft.update_task(
        task, children=[changed if one.id == step.id else one for one in task.children]
    )


def cancel(draft: BoardEdit, task: OrgTask, reason: str) -> OrgTask:
    require_open(task)
    draft.log_event("task-cancelled", task, clean_body_text(reason))
    return set_state(draft, task, CANCELLED)


def reopen(draft: BoardEdit, task: OrgTask, reason: str) -> OrgTask:
    if task.is_open:
        raise BadInput(f"{ids.format_label(task)} is not finished. It is {task.state}.")
    draft.log_event("task-reopened", task, clean_body_text(reason))
    return set_state(draft, task, TODO, **dict.fromkeys(_OF_ITS_END, ""))


def require_completable(task: OrgTask, graph: TaskGraph, *, suggest_force: bool) -> None:
    require_open(task)
    way_out = ", or pass --force" * suggest_force
    require_not_waiting(task, graph, way_out)
    if task.heading.has_repeater:
        raise BadInput(
            f"{ids.format_label(task)} repeats. Mark it done in Emacs, which moves its date on"
            f"{way_out}{' to end it for good' * suggest_force}."
        )
    if unfinished := [step for step in task.steps if step.is_open]:
        raise BadInput(
            f"{ids.format_label(task)} has unfinished steps: {ids.format_labels(unfinished)}. "
            f"Complete or cancel them{way_out}."
        )


def complete(draft: BoardEdit, task: OrgTask, given: Completion) -> OrgTask:
    """`verified` is recorded as said; nothing is run to find out."""
    require_open(task)
    notes, verification = (
        clean_body_text(given.notes).strip(),
        clean_body_text(given.verification).strip(),
    )
    heading = task.heading
    for name, values in (("CHANGED_FILES", given.files), ("COMMITS", given.commits)):
        together = dict.fromkeys(
            [*heading.get_values(name), *clean_items(values, "path or commit")]
        )
        heading = heading.with_values(name, list(together))
    if notes:
        heading = HeadingBody(heading).with_items(
            OUTCOME_LABEL, [*task.body.list_items(OUTCOME_LABEL), notes]
        )
    verified = "yes" if given.verified else "no"
    ending = (verified, verification, given.observed, given.not_observed, given.observed_in)
    properties = dict(zip(_OF_ITS_END, map(user_text.redact, ending), strict=True))
    task = set_state(draft, draft.update_task(task, heading), DONE, **properties)
    for decision in clean_items(given.decisions, "decision"):
        captures.add(draft, "decision", decision, task=task.id)
    said = "Said to be verified." if given.verified else "Not verified."
    lines = ["A check was seen to pass." if given.observed else said, verification, notes]
    draft.log_event("task-completed", task, "\n".join(filter(None, lines)))
    return task
