"""The public records of tasks, steps, captures and events, and the names of capture types.

The records' text is redacted, since a person may have typed a secret into the file.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from backstory.core.errors import BadInput
from backstory.core.text import shorten_line
from backstory.org.heading import read_prose
from backstory.org.planning import LONG_AGO
from backstory.redaction.user_text import redact
from backstory.tasks import dates, fields, ids
from backstory.tasks.board import TaskGraph
from backstory.tasks.claims import ProjectClaims
from backstory.tasks.entries import (
    DONE,
    NEXT,
    OUTCOME_LABEL,
    TODO,
    OrgCapture,
    OrgStep,
    OrgTask,
    StatefulEntry,
)
from backstory.tasks.log import LogRecord

# Where a task stands, in the order that a board shows them.
TASK_STATUSES = ("in_progress", "ready", "waiting", "blocked", "done", "cancelled")
EVIDENCE_LABELS = {
    "observed": "a check was seen to pass",
    "claimed": "said to be verified",
    "unverified": "not verified",
}
CAPTURE_TYPES = {
    "j": "journal",
    "J": "journal-todo",
    "i": "inbox",
    "t": "task",
    "n": "note",
    "p": "plan",
    "d": "decision",
}
_TYPE_ALIASES = {"journal-task": "journal-todo", "human-note": "note"}
_MAX_TURN_DIGITS = 8


@dataclass(frozen=True)
class Step:
    """One step of a task."""

    id: str
    title: str
    state: str
    verification: str
    blocked_reason: str
    notes: str
    scheduled: str = ""
    deadline: str = ""
    repeats: str = ""
    due: str = ""
    """These four are as in `Task`."""


@dataclass(frozen=True)
class Task:
    """A task with its steps, its claim and, once it is done, its outcome."""

    ref: str
    id: str
    project: str
    title: str
    state: str
    """TODO, NEXT, BLOCKED, DONE or CANCELLED."""
    status: str
    """One of `TASK_STATUSES`. A TODO is `ready`, or `waiting` for dependencies or a date."""
    priority: str
    type: str
    tags: list[str]
    depends_on: list[str]
    waiting_on: list[str]
    files: list[str]
    criteria: list[str]
    constraints: list[str]
    notes: str
    steps: list[Step]
    progress: str
    """Such as `2/5`; empty without steps."""
    blocked_reason: str
    claimed_by: str | None
    created: datetime | None
    plan: str
    phase: str
    verified: bool | None
    """Whether the task was said to be verified. None until it is done."""
    verification: str
    outcome: list[str]
    changed_files: list[str]
    commits: list[str]
    check: str = ""
    """The command whose success shows that the task is done. Backstory never runs it."""
    evidence: str = ""
    """Once it is done: `observed`, `claimed` or `unverified`."""
    observed: str = ""
    """The check that passed after the last edit."""
    observed_in: str = ""
    """The session and turn of that check, in the form that `show` takes."""
    not_observed: str = ""
    """What the history shows instead, if no check passed."""
    scheduled: str = ""
    """Org's SCHEDULED, in local time: `2026-07-28` or `2026-07-28 16:40`."""
    deadline: str = ""
    """Org's DEADLINE, in the same form."""
    repeats: str = ""
    """The repeater of either date, such as `+1w`."""
    due: str = ""
    """`soon`, `today` or `overdue`, while the task is open and Org warns of its deadline."""
    waiting_until: str = ""
    """The date before which `next` passes it over: its own or a step's, after any delay."""
    archived: bool = False
    """Whether it was archived in Emacs. It is then finished, and cannot be changed."""


@dataclass(frozen=True)
class Capture:
    """An inbox item, note, decision or journal entry."""

    ref: str
    id: str
    project: str
    type: str
    title: str
    body: str
    tags: list[str]
    author: str
    created: datetime | None
    task: str
    archived: bool
    superseded_by: str
    origin_session: str = ""
    origin_turn: int = 0
    cites: str = ""


@dataclass(frozen=True)
class TaskEvent:
    """One change in a project's Log. `task` and `step` are ids."""

    time: datetime | None
    event: str
    subject: str
    detail: str
    task: str
    step: str
    session: str


@dataclass(frozen=True)
class AttemptFailure:
    """A command that failed during an attempt."""

    command: str
    error: str
    is_mended: bool
    """Whether the same tool passed later in the attempt."""


@dataclass(frozen=True)
class Attempt:
    """What one session did while it held a task."""

    ref: str
    turn: int
    """The attempt's last turn."""
    agent: str
    ended: datetime
    files: list[str]
    failures: list[AttemptFailure]
    """The latest first."""
    passed: list[str]
    commits: list[str]
    stopped: str
    """The last thing that the agent said."""


def parse_capture_type(text: str) -> str:
    """Return the capture type that a letter, name or plural means, or raise BadInput.

    Letter case matters only for the single letters.
    """
    word = text.strip()
    name = CAPTURE_TYPES.get(word) or CAPTURE_TYPES.get(word.lower())
    if not name:
        name = word.lower().replace("_", "-")
    name = _TYPE_ALIASES.get(name, name.removesuffix("s"))
    if name not in CAPTURE_TYPES.values():
        choices = ", ".join(f"{type} ({letter})" for letter, type in CAPTURE_TYPES.items())
        raise BadInput(f"Unknown capture type {text!r}. Choose from {choices}.")
    return name


def short_task_id(task: Task) -> str:
    """Return the task's id in the short form that commands take."""
    return shorten_line(ids.shorten_id(task.id), 40)


def task_status(task: OrgTask, graph: TaskGraph) -> str:
    """Return which of `TASK_STATUSES` the task is in, by its state, dependencies and date."""
    if task.state == TODO:
        return "waiting" if graph.is_waiting(task) else "ready"
    return "in_progress" if task.state == NEXT else task.state.lower()


def make_task_view(task: OrgTask, graph: TaskGraph, claims: ProjectClaims) -> Task:
    """Build the public, redacted record of a task."""
    heading = task.heading
    steps = task.steps
    start = graph.future_start(task)
    verified = None
    evidence = ""
    if task.state == DONE:
        verified = heading.get_property("VERIFIED").lower() in ("yes", "t")
        if heading.get_property("OBSERVED"):
            evidence = "observed"
        else:
            evidence = "claimed" if verified else "unverified"
    return Task(
        ref=f"task:{task.id}",
        id=task.id,
        project=task.project,
        title=redact(task.title),
        state=task.state,
        status=task_status(task, graph),
        priority=task.priority,
        type=redact(task.type),
        tags=_redact_all(heading.tags),
        depends_on=[_expand_dependency_id(id, graph) for id in task.depends_on],
        waiting_on=[dependency.id for dependency in graph.open_dependencies(task)],
        notes=redact(task.notes),
        steps=[make_step_view(step, graph.now if task.is_open else LONG_AGO) for step in steps],
        progress=f"{sum(not step.is_open for step in steps)}/{len(steps)}" if steps else "",
        blocked_reason=redact(task.blocked_reason),
        claimed_by=claims.get_holder(task),
        created=task.created,
        plan=redact(heading.get_property("PLAN")),
        phase=redact(heading.get_property("PHASE")),
        verified=verified,
        verification=redact(heading.get_property("VERIFICATION")),
        outcome=_redact_all(task.body.list_items(OUTCOME_LABEL)),
        changed_files=_redact_all(heading.get_values("CHANGED_FILES")),
        commits=_redact_all(heading.get_values("COMMITS")),
        evidence=evidence,
        observed=redact(heading.get_property("OBSERVED")),
        # Release 0.1.0 stored a pair of quotes where there was no session.
        observed_in=redact(heading.get_property("OBSERVED_IN")).removeprefix("''"),
        not_observed=redact(heading.get_property("NOT_OBSERVED")),
        waiting_until=start.text if start else "",
        archived=task.archive is not None,
        **_read_dates(task, graph.now),
        **_read_labelled_fields(task),
    )


def describe_dates(entry: Task | Step) -> list[str]:
    """Put the dates of a task or a step into words, such as "due 2026-07-28 (overdue)".

    An open task also tells of a step's date that holds it back or is pressing.
    """
    phrases = [f"scheduled {entry.scheduled}"] if entry.scheduled else []
    if entry.deadline:
        phrases.append(_describe_deadline(entry))
    if entry.repeats:
        phrases.append(f"repeats {entry.repeats}")
    if isinstance(entry, Task):
        if entry.waiting_until not in ("", entry.scheduled):
            phrases.append(f"not before {entry.waiting_until}")
        if pressing := [step for step in entry.steps if step.due]:
            first = min(pressing, key=lambda step: step.deadline)
            phrases.append(f"a step is {_describe_deadline(first)}")
    return phrases


def labelled_items(task: Task, *kinds: fields.Kind) -> dict[str, list[str]]:
    """Return the items of the task's labelled fields of the given kinds, by label."""
    return {
        field.label: fields.as_items(getattr(task, field.name)) for field in fields.labelled(*kinds)
    }


def make_step_view(step: OrgStep, now: datetime) -> Step:
    """Build the public, redacted record of a step, with its deadline judged at this local time."""
    return Step(
        id=redact(step.id),
        title=redact(step.title),
        state=redact(step.state),
        verification=redact(step.heading.get_property("VERIFICATION")),
        blocked_reason=redact(step.blocked_reason),
        notes=redact(step.text),
        **_read_dates(step, now),
    )


def make_capture_view(capture: OrgCapture, project: str, time: datetime | None = None) -> Capture:
    """Build the public, redacted record of a capture. A `time` overrides its CREATED property."""
    heading = capture.heading
    return Capture(
        ref=f"capture:{capture.id}",
        id=capture.id,
        project=redact(project),
        type=redact(capture.type),
        title=redact(capture.title),
        body=redact(capture.text),
        tags=_redact_all(heading.tags),
        author=redact(heading.get_property("AUTHOR")),
        created=time or capture.created,
        task=redact(capture.task_id),
        archived=not capture.is_active,
        superseded_by=redact(heading.get_property("SUPERSEDED_BY")),
        origin_session=redact(heading.get_property("SESSION")),
        origin_turn=capture_turn(capture),
        cites=redact(heading.get_property("CITES")),
    )


def capture_turn(capture: OrgCapture) -> int:
    """Return the turn of its session in which a capture was made, or 0 if that is not known."""
    text = capture.heading.get_property("TURN")
    return int(text) if text.isascii() and text.isdigit() and len(text) <= _MAX_TURN_DIGITS else 0


def make_event_view(record: LogRecord) -> TaskEvent:
    """Build the public, redacted form of a record of the Log."""
    time, event, subject = record.parse_title()
    heading = record.heading
    return TaskEvent(
        time=time,
        event=redact(event),
        subject=redact(subject),
        detail=redact(read_prose(heading)),
        task=redact(heading.get_property("WORK_ID")),
        step=redact(heading.get_property("STEP_ID")),
        session=redact(heading.get_property("SESSION")),
    )


def _expand_dependency_id(id: str, graph: TaskGraph) -> str:
    """Return the full id of the task that a dependency names, or else the typed text, redacted."""
    dependency = graph.get_task(id)
    return dependency.id if dependency else redact(id)


def _describe_deadline(entry: Task | Step) -> str:
    """Return "due" and the date, with how near that is."""
    return f"due {entry.deadline} ({entry.due})" if entry.due else f"due {entry.deadline}"


def _read_dates(entry: StatefulEntry, now: datetime) -> dict[str, Any]:
    """Return the values of the date fields that tasks and steps share."""
    planning = entry.planning
    return {
        "scheduled": planning.scheduled.text if planning.scheduled else "",
        "deadline": planning.deadline.text if planning.deadline else "",
        "repeats": planning.repeater,
        "due": dates.judge_deadline(entry, now),
    }


def _read_labelled_fields(task: OrgTask) -> dict[str, Any]:
    """Return the redacted value of each field that has a label, by the field's name."""
    values: dict[str, Any] = {}
    for field in fields.labelled():
        value = field.storage.read(task)
        values[field.name] = redact(value) if isinstance(value, str) else _redact_all(value)
    return values


def _redact_all(texts: Iterable[str]) -> list[str]:
    """Return the texts with any credentials in them replaced by `[redacted:KIND]`."""
    return [redact(text) for text in texts]
