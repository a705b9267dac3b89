"""What the sessions that held a task did for it, and whether they were seen to check it."""

import time
from itertools import takewhile

from backstory.agents.registry import AGENT_TITLES
from backstory.core.text import format_turn_ref, shorten_line
from backstory.core.time import from_milliseconds, to_milliseconds
from backstory.history.access import query_live_session
from backstory.history.analysis.activity import (
    CheckVerdict,
    SessionActivity,
    find_check_verdict,
    is_inside_roots,
)
from backstory.history.analysis.checks import FAILED, PASSED
from backstory.history.analysis.errors import find_errors, find_runs, has_failed
from backstory.history.analysis.shell import ProjectRoots, to_absolute_path
from backstory.history.live import TurnMessage
from backstory.tasks import entries
from backstory.tasks.board import Board
from backstory.tasks.claims import ClaimPeriod, list_claim_periods
from backstory.tasks.model import Attempt, AttemptFailure
from backstory.tasks.store import TaskStore

_HOLDS_READ = 5
# Claude Code writes its transcript in batches, so the very last call may not be there yet.
_FLUSH_SECONDS = 0.3


def _record(
    desk: TaskStore, hold: ClaimPeriod, since: int
) -> tuple[list[TurnMessage], list[TurnMessage]]:
    """While it held the task, with the answer that closed that turn; and afterwards."""
    record = query_live_session(
        desk, hold.conversation, lambda one: one.read_messages(since), list[TurnMessage]()
    )
    record = [one for one in record if one.message.time >= hold.previous_task_end]
    end = sum(hold.until is None or one.message.time <= hold.until for one in record)
    closing = takewhile(
        lambda one: one.message.role == "assistant" or one.message.is_own_call, record[end:]
    )
    return record[:end] + [one for one in closing if one.message.final][:1], record[end:]


def _roots(desk: TaskStore, board: Board, record: list[TurnMessage]) -> list[str]:
    """The project's checkouts. A session that was never in one has done the work where it was."""
    place = desk.resolver.find_checkout(board.project)
    places = [one for one, name in desk.resolver.history_checkouts.items() if name == board.project]
    known = [one.root or one.cwd for one in (place, *places) if one]
    folders, roots = [one.message.cwd for one in record], ProjectRoots(known, with_siblings=True)
    is_among = any(
        roots.relative_path(to_absolute_path(one, "") + "/") is not None
        for one in set(folders)
        if one
    )
    return known if is_among else folders[:1]


def find_observed_check(desk: TaskStore, board: Board, task: entries.OrgTask) -> CheckVerdict:
    """The caller's work counts from when it last left a task, even if it never took this one."""
    if desk.caller.agent or desk.caller.parent_ref:
        time.sleep(_FLUSH_SECONDS)
    now, created = to_milliseconds(desk.now), to_milliseconds(task.created) if task.created else 0
    holds, moments = (
        list_claim_periods(board, task.id, desk.caller, now)[-_HOLDS_READ:],
        dict[int, TurnMessage](),
    )
    for hold in holds:
        since = (
            max(hold.previous_task_end, hold.task_created, created)
            if hold is holds[-1]
            else hold.since
        )
        within, later = _record(desk, hold, min(since, hold.since))
        # What it has changed since it let go is in the same files.
        edits = (one for one in later if one.message.role == "edit")
        moments |= {one.message.key: one for one in (*within, *edits)}
    record = sorted(moments.values(), key=lambda one: one.message.time)
    began = min((one.since for one in holds if one.since != now), default=created)
    roots = ProjectRoots(_roots(desk, board, record), with_siblings=True)
    return find_check_verdict(record, roots, task.heading.get_property("CHECK"), began)


def find_attempts(desk: TaskStore, board: Board, id: str, *, skip_current: bool) -> list[Attempt]:
    """The latest first. A session that did nothing, or has no transcript, is left out."""
    holds = list_claim_periods(board, id)
    if skip_current and holds and (holds[-1].session, holds[-1].until) == (desk.caller.ref, None):
        holds.pop()
    records = (_record(desk, one, one.since)[0] for one in holds[: -_HOLDS_READ - 1 : -1])
    return [found for one in records if (found := _attempt(one, _roots(desk, board, one)))]


def _attempt(record: list[TurnMessage], folders: list[str]) -> Attempt | None:
    doings, failures, said = (
        SessionActivity("".join(folders[:1])),
        dict[str, tuple[str, AttemptFailure]](),
        "",
    )
    roots = ProjectRoots(folders, with_siblings=True)
    for _, _, entry in record:
        runs = find_runs(entry)
        places = [entry.text] if entry.role == "edit" else [one.folder for one in runs] or ["."]
        if not any(is_inside_roots(roots, entry, one) for one in places):
            continue
        doings.add(entry)
        said = entry.text if entry.role == "assistant" and not entry.subagent else said
        for name in (one.name for one in runs if one.outcome == PASSED):
            for text, (tool, old) in failures.items():
                failures[text] = (
                    tool,
                    AttemptFailure(old.command, old.error, old.is_mended or tool == name),
                )
        if has_failed(entry, runs):
            run = next((one for one in runs if one.outcome == FAILED), runs[-1])
            lines = [one.line for one in find_errors(entry.output)] or entry.output.splitlines()[
                -1:
            ]
            failures.pop(text := shorten_line(run.step.text, 160), None)
            failures[text] = (
                run.name,
                AttemptFailure(text, shorten_line("".join(lines[:1]), 200), False),
            )
    if not (doings.edit_counts or failures or said):
        return None
    ref, turn, last = record[-1]
    return Attempt(
        ref,
        turn,
        ref.partition(":")[0],
        from_milliseconds(last.time),
        list(doings.edit_counts),
        [one for _, one in reversed(failures.values())],
        [shorten_line(one.command, 160) for one in doings.last_checks if one.outcome == PASSED],
        [f"{one.subject} {one.id}".strip() for one in doings.commits],
        shorten_line(said, 500),
    )


# What one session did for a task, and how that is told.


def format_attempt(attempt: Attempt) -> str:
    """What matters most comes first, since the end may be cut."""
    agent = AGENT_TITLES.get(attempt.agent, attempt.agent)
    head = f"- {agent}, until {attempt.ended.astimezone():%Y-%m-%d %H:%M} ({format_turn_ref(attempt.ref, attempt.turn)})"
    failures = sorted(attempt.failures, key=lambda failure: failure.is_mended)[:3]
    rest = f" and {len(attempt.files) - 8} more" * (len(attempt.files) > 8)
    told = [
        ("Changed", ", ".join(attempt.files[:8]) + rest),
        *(
            ("Failed, then passed" if f.is_mended else "Failed", f"`{f.command}` {f.error}".strip())
            for f in failures
        ),
        ("Stopped at", attempt.stopped),
        ("Passed", ", ".join(f"`{text}`" for text in attempt.passed[:3])),
        ("Commits", "; ".join(attempt.commits[-3:])),
    ]
    return "\n".join([head, *(f"  {label}: {text}" for label, text in told if text)])
