"""Which session holds which task now, and, from the Log, which sessions have held it before.

A claim is a lease. It counts while its task is NEXT in the file that it was made in. That file may
go back and forth with a git branch, so only a change of state by Backstory ends a claim for good.
"""

from collections.abc import Callable, Container, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from backstory.core.time import to_milliseconds
from backstory.store.request import Caller
from backstory.store.state_db import StateTable
from backstory.tasks import log
from backstory.tasks.board import Board
from backstory.tasks.entries import NEXT, TODO, OrgTask

# How long a claim is stored after a person has finished or deleted its task by hand.
_MAX_CLAIM_AGE = timedelta(days=90)

_TAKING_EVENTS = ("task-started", "task-resumed", "step-started", "step-completed")
_LEAVING_EVENTS = ("task-released", "task-blocked", "task-completed", "task-cancelled")
CREATION_EVENTS = ("task-added", "plan-created")
TIMED_EVENTS = (*_TAKING_EVENTS, *_LEAVING_EVENTS)
"""The events that begin and end a claim, whose times are lined up with a transcript."""


class Claim(NamedTuple):
    """A session's lease on a task. Times are Unix milliseconds."""

    session: str
    copy: str
    """The `.backstory/` that it was made in, for a project that is kept in its repository."""
    began: int
    renewed: int
    commit: str
    """The repository's HEAD when the work began."""
    ref: str = ""
    """The session's ref, if the session may have a transcript."""
    files: Sequence[str] = ()
    """A copy of the task's files, for the hooks."""


class ClaimPeriod(NamedTuple):
    """A stretch of time in which one session held a task. Times are Unix milliseconds."""

    session: str
    conversation: str
    """A ref, or an id alone."""
    since: int
    until: int | None
    """None while nothing has ended the period."""
    previous_task_end: int
    """When the session last left a task. Its work until then was for that task."""
    task_created: int
    """When the task was created, if a session created it, or else 0."""


class _TimedEvent(NamedTuple):
    """A record of the Log that has an exact time, in Unix milliseconds."""

    time: int
    task_id: str
    kind: str
    session: str
    conversation: str


class ClaimTable:
    """The stored claims of all projects, keyed by `PROJECT-ID/TASK-ID`."""

    def __init__(self, state_dir: Path) -> None:
        self._table = StateTable(state_dir, "claims")
        self.claims = self._table.read_records(Claim)
        self._saved = list(self.claims.items())

    def save(self) -> None:
        """Write the claims if they or their order changed. The caller holds the memory lock."""
        if list(self.claims.items()) != self._saved:
            self._table.write_records(self.claims)
            self._saved = list(self.claims.items())


class ProjectClaims:
    """The claims on one project's tasks, as they apply to one copy of its file.

    `was_active(ref, time)` tells whether a session's transcript has anything after that time.
    """

    def __init__(
        self,
        table: ClaimTable,
        project_id: str,
        copy: str,
        now: datetime,
        lease: timedelta,
        was_active: Callable[[str, int], bool],
    ) -> None:
        self._was_active = was_active
        self._claims = table.claims
        self._prefix = f"{project_id}/"
        self._copy = copy
        self._now = to_milliseconds(now)
        self._lease_cutoff = to_milliseconds(now - lease)
        self._deletion_cutoff = to_milliseconds(now - _MAX_CLAIM_AGE)

    def get_claim(self, task: OrgTask) -> Claim | None:
        """Return the claim on a NEXT task, even an expired one.

        A task that is still TODO here has a claim only if a live one was made in another clone.
        """
        claim = self._claims.get(self._prefix + task.id)
        is_held_elsewhere = claim and claim.copy != self._copy and self._is_live(claim)
        return claim if task.state == NEXT or (task.state == TODO and is_held_elsewhere) else None

    def get_holder(self, task: OrgTask) -> str | None:
        """Return the session that has a live claim on the task, or None."""
        claim = self.get_claim(task)
        return claim.session if claim and self._is_live(claim) else None

    def expired_task_ids(self, board: Board) -> set[str]:
        """Return the ids of the NEXT tasks whose claims have expired."""
        return {
            id
            for id, claim in self._claims_by_task_id().items()
            if id in board.tasks and board.tasks[id].state == NEXT and not self._is_live(claim)
        }

    def claimed_files(self, board: Board) -> set[str]:
        """Return the files and folders of all tasks that have a live claim."""
        tasks = (board.tasks[id] for id in self._claims_by_task_id() if id in board.tasks)
        return {path.rstrip("/") for task in filter(self.get_holder, tasks) for path in task.files}

    def tasks_claimed_by(self, session: str, board: Board) -> list[OrgTask]:
        """Return the session's tasks, latest first. An expired claim counts until it is taken."""
        ids = [id for id, claim in self._claims_by_task_id().items() if claim.session == session]
        tasks = (board.tasks[id] for id in reversed(ids) if id in board.tasks)
        return [task for task in tasks if self.get_claim(task)]

    def acquire(self, task: OrgTask, session: str, ref: str, commit: str) -> None:
        """Give the task to a session.

        Work that is taken over keeps its start time and commit, so that `done` sees all of it.
        """
        earlier = self.get_claim(task)
        key = self._prefix + task.id
        self._claims.pop(key, None)  # The latest claim goes last in the table.
        self._claims[key] = Claim(
            session=session,
            copy=self._copy,
            began=earlier.began if earlier else self._now,
            renewed=self._now,
            commit=earlier.commit if earlier else commit,
            ref=ref,
            files=task.files,
        )

    def copy_claim(self, task: OrgTask, source: "ProjectClaims") -> None:
        """Take over the claim, if any, on a task that is moving here from another project."""
        if claim := source.get_claim(task):
            self._claims[self._prefix + task.id] = claim._replace(copy=self._copy)

    def renew_and_release(self, session: str, board: Board, changed_ids: Container[str]) -> None:
        """Renew the session's claims, and end those on tasks whose state has just been changed."""
        for id, claim in self._claims_by_task_id().items():
            key = self._prefix + id
            task = board.tasks.get(id)
            if task and task.state == NEXT:
                renewed = self._now if claim.session == session else claim.renewed
                self._claims[key] = claim._replace(renewed=renewed, files=task.files)
            elif id in changed_ids and task and task.state == TODO and claim.copy != self._copy:
                # The other clone still says NEXT, and offers such a task only if its claim expired.
                self._claims[key] = claim._replace(session="", ref="", renewed=self._lease_cutoff)
            elif id in changed_ids or claim.renewed < self._deletion_cutoff:
                del self._claims[key]

    def _is_live(self, claim: Claim) -> bool:
        """Return whether the claim was renewed, or its session was active, within the lease."""
        if claim.renewed > self._lease_cutoff:
            return True
        return bool(claim.ref) and self._was_active(claim.ref, self._lease_cutoff)

    def _claims_by_task_id(self) -> dict[str, Claim]:
        """Return a new dictionary of this project's claims, oldest first."""
        keys = (key for key in self._claims if key.startswith(self._prefix))
        return {key.removeprefix(self._prefix): self._claims[key] for key in keys}


def list_claim_periods(
    board: Board, task_id: str, finisher: Caller | None = None, now: int = 0
) -> list[ClaimPeriod]:
    """Work out from the Log which sessions have held a task and when, oldest first.

    A `finisher` counts as holding the task at `now`, even if it never claimed it.
    """
    events = _read_timed_events(board)
    if finisher and finisher.ref:
        conversation = finisher.conversation_ref
        events.append(_TimedEvent(now, task_id, "task-started", finisher.ref, conversation))
    creations = (event for event in events if event.kind in CREATION_EVENTS)
    created = next((event.time for event in creations if event.task_id == task_id), 0)
    periods: list[ClaimPeriod] = []
    last_left_by_session: dict[str, int] = {}
    holder_by_task: dict[str, str] = {}
    for event in events:
        if event.kind not in TIMED_EVENTS:
            continue
        is_taking = event.kind in _TAKING_EVENTS
        takes_this_task = is_taking and event.task_id == task_id
        is_held = bool(periods) and periods[-1].until is None
        if is_held and _ends_period(event, task_id, periods[-1].session):
            periods[-1] = periods[-1]._replace(until=event.time)
            is_held = False
        if takes_this_task and event.session and not is_held:
            period = ClaimPeriod(
                session=event.session,
                conversation=event.conversation,
                since=event.time,
                until=None,
                previous_task_end=last_left_by_session.get(event.session, 0),
                task_created=created,
            )
            periods.append(period)
        if not takes_this_task:
            last_left_by_session[event.session] = event.time
        if is_taking:
            holder_by_task[event.task_id] = event.session
        elif holder := holder_by_task.pop(event.task_id, ""):  # Another session may have ended it.
            last_left_by_session[holder] = event.time
    return periods


def _ends_period(event: _TimedEvent, task_id: str, holder: str) -> bool:
    """Return whether the event leaves the task, takes it over, or moves `holder` to another."""
    is_holder_working = event.kind in _TAKING_EVENTS and event.session == holder
    if event.task_id == task_id:
        return not is_holder_working
    return is_holder_working


def _read_timed_events(board: Board) -> list[_TimedEvent]:
    """Return the Log's records that have a valid TIME property, oldest first."""
    events = []
    for record in log.iter_newest_first(board):
        heading = record.heading
        if time := record.exact_time:
            _, kind, _ = record.parse_title()
            task_id = heading.get_property("WORK_ID")
            session = heading.get_property("SESSION")
            conversation = heading.get_property("CONVERSATION") or session
            events.append(_TimedEvent(to_milliseconds(time), task_id, kind, session, conversation))
    return events[::-1]
