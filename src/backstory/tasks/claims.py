"""Which session holds which task. A claim is a lease.

It counts while its task is NEXT in the file that it was made in. That file may go back and forth
with a branch, so only our own change of state ends a claim for good.
"""

from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from backstory.core.time import to_milliseconds
from backstory.store.request import Caller
from backstory.store.state import read_record_table, write_record_table
from backstory.tasks import log
from backstory.tasks.board import Board
from backstory.tasks.entries import NEXT, TODO, OrgTask

# For a claim whose task a person has since finished or deleted.
_KEPT = timedelta(days=90)


class Claim(NamedTuple):
    session: str
    copy: str
    """The `.backstory/` that it was made in, for a project that is kept in its repository."""
    began: int
    renewed: int
    commit: str
    """Where the repository stood when the work began."""
    ref: str = ""
    """Its session's, if that may have a transcript."""
    files: Sequence[str] = ()
    """The task's, for the hooks."""


class ClaimTable:
    """All claims, by the project's id and the task's. Whoever saves it holds the memory lock."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.claims = read_record_table(path, Claim)
        self._saved = list(self.claims.items())

    def save(self) -> None:
        if list(self.claims.items()) != self._saved:
            write_record_table(self._path, self.claims)
            self._saved = list(self.claims.items())


class ProjectClaims:
    """The claims on one project's tasks, as they bear on one copy of its file."""

    def __init__(
        self,
        table: ClaimTable,
        project: str,
        copy: str,
        now: datetime,
        lease: timedelta,
        was_active: Callable[[str, int], bool],
    ) -> None:
        """`was_active` tells whether a session's transcript has anything from after a time."""
        self._was_active = was_active
        self._claims = table.claims
        self._prefix = f"{project}/"
        self._copy = copy
        self._now = to_milliseconds(now)
        self._lapses_before = to_milliseconds(now - lease)
        self._kept_after = to_milliseconds(now - _KEPT)

    def _is_live(self, claim: Claim) -> bool:
        since = self._lapses_before
        return claim.renewed > since or (bool(claim.ref) and self._was_active(claim.ref, since))

    def _own(self) -> dict[str, Claim]:
        keys = (key for key in self._claims if key.startswith(self._prefix))
        return {key.removeprefix(self._prefix): self._claims[key] for key in keys}

    def get_claim(self, task: OrgTask) -> Claim | None:
        """Live or lapsed. One that was made in another clone holds here too."""
        claim = self._claims.get(self._prefix + task.id)
        is_elsewhere = claim and claim.copy != self._copy and self._is_live(claim)
        return claim if task.state == NEXT or (task.state == TODO and is_elsewhere) else None

    def get_holder(self, task: OrgTask) -> str | None:
        claim = self.get_claim(task)
        return claim.session if claim and self._is_live(claim) else None

    def expired_task_ids(self, board: Board) -> set[str]:
        begun = ((id, one) for id, one in self._own().items() if id in board.tasks)
        return {id for id, one in begun if board.tasks[id].state == NEXT and not self._is_live(one)}

    def claimed_files(self, board: Board) -> set[str]:
        tasks = (board.tasks[id] for id in self._own() if id in board.tasks)
        return {path.rstrip("/") for task in tasks if self.get_holder(task) for path in task.files}

    def tasks_claimed_by(self, session: str, board: Board) -> list[OrgTask]:
        """The latest first. A lapsed claim is still its holder's until another takes it."""
        ids = [id for id, claim in self._own().items() if claim.session == session]
        return [
            task for id in reversed(ids) if (task := board.tasks.get(id)) and self.get_claim(task)
        ]

    def acquire(self, task: OrgTask, session: str, ref: str, commit: str) -> None:
        """Work that is taken over keeps its beginning, so that `done` sees all of its commits."""
        fresh = Claim(session, self._copy, self._now, self._now, commit, ref, task.files)
        earlier = self.get_claim(task) or fresh
        self._claims.pop(self._prefix + task.id, None)
        self._claims[self._prefix + task.id] = fresh._replace(
            began=earlier.began, commit=earlier.commit
        )

    def copy_claim(self, task: OrgTask, source: "ProjectClaims") -> None:
        """For a task that is moving here."""
        if claim := source.get_claim(task):
            self._claims[self._prefix + task.id] = claim._replace(copy=self._copy)

    def renew_and_release(self, session: str, board: Board, moved_on: Container[str]) -> None:
        """Renew the session's claims, and end those on tasks whose state has just been changed."""
        for id, claim in self._own().items():
            key, task = self._prefix + id, board.tasks.get(id)
            if task and task.state == NEXT:
                renewed = self._now if claim.session == session else claim.renewed
                self._claims[key] = claim._replace(renewed=renewed, files=task.files)
            elif id in moved_on and task and task.state == TODO and claim.copy != self._copy:
                # The other clone still says NEXT, and offers that only if a claim has lapsed.
                self._claims[key] = claim._replace(session="", ref="", renewed=self._lapses_before)
            elif id in moved_on or claim.renewed < self._kept_after:
                del self._claims[key]


# Which sessions have held a task, and when. The Log tells.


_TAKING = ("task-started", "task-resumed", "step-started", "step-completed")
_LEAVING = ("task-released", "task-blocked", "task-completed", "task-cancelled")
CREATION_EVENTS = ("task-added", "plan-created")
TIMED_EVENTS = (*_TAKING, *_LEAVING)
"""These are logged to the millisecond, so that they can be set beside a transcript."""


class ClaimPeriod(NamedTuple):
    session: str
    conversation: str
    """A ref, or an id alone."""
    since: int
    until: int | None
    """None while nothing has ended it."""
    previous_task_end: int
    """When the session last left a task. What it did until then was for that one."""
    task_created: int
    """When the task was, if a session made it."""


class _Event(NamedTuple):
    time: int
    task: str
    kind: str
    session: str
    conversation: str


def list_claim_periods(
    board: Board, task: str, finisher: Caller | None = None, now: int = 0
) -> list[ClaimPeriod]:
    """The oldest first. A `finisher` counts as holding it now, even if it never took it."""
    events = _events(board)
    if finisher and finisher.ref:
        events.append(_Event(now, task, _TAKING[0], finisher.ref, finisher.conversation_ref))
    made = next((one.time for one in events if one.task == task and one.kind in CREATION_EVENTS), 0)
    found: list[ClaimPeriod] = []
    left, holders = dict[str, int](), dict[str, str]()
    for time, about, kind, session, conversation in (
        one for one in events if one.kind in TIMED_EVENTS
    ):
        last, is_taking = found[-1] if found and found[-1].until is None else None, kind in _TAKING
        is_holder = last is not None and last.session == session
        if last and (is_taking and is_holder if about != task else not (is_taking and is_holder)):
            found[-1], last = last._replace(until=time), None
        if about == task and is_taking and session and not last:
            found.append(ClaimPeriod(session, conversation, time, None, left.get(session, 0), made))
        if not is_taking or about != task:
            left[session] = time
        if is_taking:
            holders[about] = session
        elif holder := holders.pop(about, ""):  # Somebody else may have ended it.
            left[holder] = time
    return found


def _events(board: Board) -> list[_Event]:
    found = []
    for heading in (
        one.heading for one in log.iter_newest_first(board) if ":TIME:" in one.heading.text
    ):
        with suppress(ValueError, OverflowError):
            time = to_milliseconds(datetime.fromisoformat(heading.get_property("TIME")))
            kind, session = "".join(heading.title.split()[1:2]), heading.get_property("SESSION")
            conversation = heading.get_property("CONVERSATION") or session
            found.append(_Event(time, heading.get_property("WORK_ID"), kind, session, conversation))
    found.reverse()  # Events of one instant stay in the order in which they were logged.
    return sorted(found, key=lambda one: one.time)
