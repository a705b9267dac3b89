"""What the dates of a task and its steps mean for the work: when it may start, and when it is due.

`now` is a naive local time here, as Org's are.
"""

from datetime import datetime

from backstory.org.planning import NEVER, PlannedDate
from backstory.tasks.entries import OrgTask, StatefulEntry


def find_future_start(task: OrgTask, now: datetime) -> PlannedDate | None:
    """Return the date before which nothing of an open task is to be done, if that is still ahead.

    A step's date holds the task back when no other step could be done first.
    """
    if not (task.is_open and task.has_dates):
        return None
    starts = [task.planning.scheduled.after_delay] if task.planning.scheduled else []
    open_steps = _list_open_steps(task)
    available = open_steps[:1] if task.is_ordered else open_steps
    step_dates = [step.planning.scheduled for step in available]
    if step_dates and all(step_dates):
        starts.append(min((date.after_delay for date in step_dates if date), key=_get_time))
    return max((date for date in starts if date.time > now), key=_get_time, default=None)


def list_deadlines(task: OrgTask) -> list[PlannedDate]:
    """Return the deadlines of an open task and of its open steps."""
    entries = [task, *_list_open_steps(task)] if task.is_open and task.has_dates else []
    return [entry.planning.deadline for entry in entries if entry.planning.deadline]


def find_pressing_deadline(task: OrgTask, now: datetime) -> datetime:
    """Return the earliest of the task's deadlines that Org warns of by now, or `NEVER`."""
    ends = (date.end for date in list_deadlines(task) if date.warning_start <= now)
    return min(ends, default=NEVER)


def judge_deadline(entry: StatefulEntry, now: datetime) -> str:
    """Return `overdue`, `today` or `soon` for an open entry within its warning period, else ""."""
    deadline = entry.planning.deadline
    if not (deadline and entry.is_open) or now < deadline.warning_start:
        return ""
    if now >= deadline.end:
        return "overdue"
    return "today" if now.date() == deadline.time.date() else "soon"


def find_unreadable_date(task: OrgTask) -> str:
    """Return a SCHEDULED or DEADLINE of an open task or step that gives no date, or ""."""
    entries = [task, *_list_open_steps(task)] if task.is_open and task.has_dates else []
    return next(filter(None, (entry.planning.unreadable for entry in entries)), "")


def _list_open_steps(task: OrgTask) -> list[StatefulEntry]:
    """Return the steps that are not finished."""
    return [step for step in task.steps if step.is_open]


def _get_time(date: PlannedDate) -> datetime:
    """Return a date's time, to sort by."""
    return date.time
