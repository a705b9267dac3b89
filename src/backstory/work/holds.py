"""Which sessions have held a task, and when. The Log tells."""

from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from backstory.agents.caller import Caller
from backstory.base.times import to_milliseconds
from backstory.work import log
from backstory.work.board import Board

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
