"""What the library hands out. The text is redacted, since a person may have typed a secret in."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from backstory.base.redaction.texts import safe
from backstory.work import entries, fields, log
from backstory.work.claims import Claims
from backstory.work.entries import OUTCOME
from backstory.work.graph import Graph
from backstory.work.org.body import prose_of
from backstory.work.vocabulary import DONE, NEXT, TODO

# Where a task stands, in the order that a board shows them.
STATUSES = ("in_progress", "ready", "waiting", "blocked", "done", "cancelled")
EVIDENCE = {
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
class Event:
    time: datetime | None
    event: str
    subject: str
    detail: str
    task: str
    step: str
    session: str


def _all_safe(texts: Iterable[str]) -> list[str]:
    return [safe(text) for text in texts]


def status_of(task: entries.Task, graph: Graph) -> str:
    if task.state == TODO:
        return "waiting" if graph.waiting_on(task) else "ready"
    return "in_progress" if task.state == NEXT else task.state.lower()


def task_view(task: entries.Task, graph: Graph, claims: Claims) -> Task:
    heading, steps = task.heading, task.steps
    verified = heading.get("VERIFIED").lower() in ("yes", "t") if task.state == DONE else None
    evidence = "observed" if heading.get("OBSERVED") else "claimed" if verified else "unverified"
    return Task(
        ref=f"task:{task.id}",
        id=task.id,
        project=task.project,
        title=safe(task.title),
        state=task.state,
        status=status_of(task, graph),
        priority=task.priority,
        type=safe(task.type),
        tags=_all_safe(heading.tags),
        depends_on=[one.id if (one := graph.lookup(id)) else safe(id) for id in task.depends_on],
        waiting_on=[one.id for one in graph.waiting_on(task)],
        notes=safe(task.notes),
        steps=[step_view(step) for step in steps],
        progress=f"{sum(not step.is_open for step in steps)}/{len(steps)}" if steps else "",
        blocked_reason=safe(task.blocked_reason),
        claimed_by=claims.holder(task),
        created=task.created,
        plan=safe(heading.get("PLAN")),
        phase=safe(heading.get("PHASE")),
        verified=verified,
        verification=safe(heading.get("VERIFICATION")),
        outcome=_all_safe(task.body.items(OUTCOME)),
        changed_files=_all_safe(heading.values("CHANGED_FILES")),
        commits=_all_safe(heading.values("COMMITS")),
        evidence=evidence * (task.state == DONE),
        observed=safe(heading.get("OBSERVED")),
        observed_in=safe(heading.get("OBSERVED_IN")),
        not_observed=safe(heading.get("NOT_OBSERVED")),
        **_labelled_values(task),
    )


def _labelled_values(task: entries.Task) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for field in fields.labelled():
        value = field.storage.read(task)
        values[field.name] = safe(value) if isinstance(value, str) else _all_safe(value)
    return values


def labelled_items(task: Task, *kinds: fields.Kind) -> dict[str, list[str]]:
    """Return the items of the task's labelled fields of the given kinds, by label."""
    return {
        field.label: fields.as_items(getattr(task, field.name)) for field in fields.labelled(*kinds)
    }


def step_view(step: entries.Step) -> Step:
    verification = step.heading.get("VERIFICATION")
    texts = [step.id, step.title, step.state, verification, step.blocked_reason, step.text]
    return Step(*_all_safe(texts))


def capture_view(capture: entries.Capture, project: str, time: datetime | None = None) -> Capture:
    heading = capture.heading
    return Capture(
        ref=f"capture:{capture.id}",
        id=capture.id,
        project=safe(project),
        type=safe(capture.type),
        title=safe(capture.title),
        body=safe(capture.text),
        tags=_all_safe(heading.tags),
        author=safe(heading.get("AUTHOR")),
        created=time or capture.created,
        task=safe(capture.task),
        archived=not capture.is_active,
        superseded_by=safe(heading.get("SUPERSEDED_BY")),
        origin_session=safe(heading.get("SESSION")),
        origin_turn=turn_of(capture),
        cites=safe(heading.get("CITES")),
    )


def turn_of(capture: entries.Capture) -> int:
    given = capture.heading.get("TURN")
    return int(given) if given.isascii() and given.isdigit() and len(given) < 9 else 0


def event_view(record: log.Record) -> Event:
    time, event, subject = record.parts()
    heading = record.heading
    return Event(
        time,
        *_all_safe([event, subject, prose_of(heading)]),
        *_all_safe(map(heading.get, ("WORK_ID", "STEP_ID", "SESSION"))),
    )
