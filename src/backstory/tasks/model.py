"""What the library hands out. The text is redacted, since a person may have typed a secret in."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from backstory.org.heading import read_prose
from backstory.redaction.user_text import redact
from backstory.tasks import entries, fields, log
from backstory.tasks.board import TaskGraph
from backstory.tasks.claims import ProjectClaims
from backstory.tasks.entries import DONE, NEXT, OUTCOME_LABEL, TODO

# Where a task stands, in the order that a board shows them.
TASK_STATUSES = ("in_progress", "ready", "waiting", "blocked", "done", "cancelled")
EVIDENCE_LABELS = {
    "observed": "a check was seen to pass",
    "claimed": "said to be verified",
    "unverified": "not verified",
}


@dataclass(frozen=True)
class Step:
    id: str
    title: str
    state: str
    verification: str
    blocked_reason: str
    notes: str


@dataclass(frozen=True)
class Task:
    ref: str
    id: str
    project: str
    title: str
    state: str
    """TODO, NEXT, BLOCKED, DONE or CANCELLED."""
    status: str
    """One of `STATUSES`. A TODO is `ready`, or `waiting` for its dependencies."""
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
    """What `done` was told. None until then."""
    verification: str
    outcome: list[str]
    changed_files: list[str]
    commits: list[str]
    check: str = ""
    """The command that is to show it done. Backstory never runs it."""
    evidence: str = ""
    """Once it is done: `observed`, `claimed` or `unverified`."""
    observed: str = ""
    """The check that passed after the last edit."""
    observed_in: str = ""
    """The session and the turn, as `show` takes them."""
    not_observed: str = ""
    """What the record shows in place of a pass."""


@dataclass(frozen=True)
class Capture:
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
    time: datetime | None
    event: str
    subject: str
    detail: str
    task: str
    step: str
    session: str


def _all_safe(texts: Iterable[str]) -> list[str]:
    return [redact(text) for text in texts]


def task_status(task: entries.OrgTask, graph: TaskGraph) -> str:
    if task.state == TODO:
        return "waiting" if graph.open_dependencies(task) else "ready"
    return "in_progress" if task.state == NEXT else task.state.lower()


def make_task_view(task: entries.OrgTask, graph: TaskGraph, claims: ProjectClaims) -> Task:
    heading, steps = task.heading, task.steps
    verified = (
        heading.get_property("VERIFIED").lower() in ("yes", "t") if task.state == DONE else None
    )
    evidence = (
        "observed" if heading.get_property("OBSERVED") else "claimed" if verified else "unverified"
    )
    return Task(
        ref=f"task:{task.id}",
        id=task.id,
        project=task.project,
        title=redact(task.title),
        state=task.state,
        status=task_status(task, graph),
        priority=task.priority,
        type=redact(task.type),
        tags=_all_safe(heading.tags),
        depends_on=[
            one.id if (one := graph.get_task(id)) else redact(id) for id in task.depends_on
        ],
        waiting_on=[one.id for one in graph.open_dependencies(task)],
        notes=redact(task.notes),
        steps=[make_step_view(step) for step in steps],
        progress=f"{sum(not step.is_open for step in steps)}/{len(steps)}" if steps else "",
        blocked_reason=redact(task.blocked_reason),
        claimed_by=claims.get_holder(task),
        created=task.created,
        plan=redact(heading.get_property("PLAN")),
        phase=redact(heading.get_property("PHASE")),
        verified=verified,
        verification=redact(heading.get_property("VERIFICATION")),
        outcome=_all_safe(task.body.list_items(OUTCOME_LABEL)),
        changed_files=_all_safe(heading.get_values("CHANGED_FILES")),
        commits=_all_safe(heading.get_values("COMMITS")),
        evidence=evidence * (task.state == DONE),
        observed=redact(heading.get_property("OBSERVED")),
        observed_in=redact(heading.get_property("OBSERVED_IN")),
        not_observed=redact(heading.get_property("NOT_OBSERVED")),
        **_labelled_values(task),
    )


def _labelled_values(task: entries.OrgTask) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for field in fields.labelled():
        value = field.storage.read(task)
        values[field.name] = redact(value) if isinstance(value, str) else _all_safe(value)
    return values


def labelled_items(task: Task, *kinds: fields.Kind) -> dict[str, list[str]]:
    """Return the items of the task's labelled fields of the given kinds, by label."""
    return {
        field.label: fields.as_items(getattr(task, field.name)) for field in fields.labelled(*kinds)
    }


def make_step_view(step: entries.OrgStep) -> Step:
    verification = step.heading.get_property("VERIFICATION")
    texts = [step.id, step.title, step.state, verification, step.blocked_reason, step.text]
    return Step(*_all_safe(texts))


def make_capture_view(
    capture: entries.OrgCapture, project: str, time: datetime | None = None
) -> Capture:
    heading = capture.heading
    return Capture(
        ref=f"capture:{capture.id}",
        id=capture.id,
        project=redact(project),
        type=redact(capture.type),
        title=redact(capture.title),
        body=redact(capture.text),
        tags=_all_safe(heading.tags),
        author=redact(heading.get_property("AUTHOR")),
        created=time or capture.created,
        task=redact(capture.task_id),
        archived=not capture.is_active,
        superseded_by=redact(heading.get_property("SUPERSEDED_BY")),
        origin_session=redact(heading.get_property("SESSION")),
        origin_turn=capture_turn(capture),
        cites=redact(heading.get_property("CITES")),
    )


def capture_turn(capture: entries.OrgCapture) -> int:
    given = capture.heading.get_property("TURN")
    return int(given) if given.isascii() and given.isdigit() and len(given) < 9 else 0


def make_event_view(record: log.LogRecord) -> TaskEvent:
    time, event, subject = record.parse_title()
    heading = record.heading
    return TaskEvent(
        time,
        *_all_safe([event, subject, read_prose(heading)]),
        *_all_safe(map(heading.get_property, ("WORK_ID", "STEP_ID", "SESSION"))),
    )


@dataclass(frozen=True)
class AttemptFailure:
    command: str
    error: str
    is_mended: bool
    """Whether the same tool passed later in the attempt."""


@dataclass(frozen=True)
class Attempt:
    ref: str
    turn: int
    """Its last."""
    agent: str
    ended: datetime
    files: list[str]
    failures: list[AttemptFailure]
    """The latest first."""
    passed: list[str]
    commits: list[str]
    stopped: str
    """The last thing that it said."""
