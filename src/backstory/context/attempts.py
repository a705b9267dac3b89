"""What the sessions that claimed a task did for it, and whether they were seen to check it."""

import time
from dataclasses import replace
from itertools import takewhile

from backstory.agents.message import Message
from backstory.agents.registry import AGENT_TITLES
from backstory.context.later_changes import LaterChanges
from backstory.core.errors import BadInput
from backstory.core.text import format_turn_ref, shorten_line
from backstory.core.time import from_milliseconds, to_local, to_milliseconds
from backstory.history.access import query_live_session
from backstory.history.analysis.activity import SessionActivity
from backstory.history.analysis.check_verdict import find_check_verdict, is_inside_roots
from backstory.history.analysis.checks import FAILED, PASSED
from backstory.history.analysis.errors import (
    CommandRun,
    find_errors,
    find_runs,
    has_failed,
    is_rerun_of,
)
from backstory.history.analysis.paths import ProjectRoots, to_absolute_path
from backstory.history.live import TurnMessage
from backstory.tasks import ids
from backstory.tasks.board import Board
from backstory.tasks.claims import ClaimPeriod, list_claim_periods
from backstory.tasks.entries import OrgTask
from backstory.tasks.lifecycle import Completion
from backstory.tasks.model import Attempt, AttemptFailure
from backstory.tasks.store import TaskStore

_MAX_CLAIMS_READ = 5
_MAX_FILES_LISTED = 8
# Claude Code writes its transcript in batches, so the very last call may not be there yet.
_FLUSH_SECONDS = 0.3


def observe_check(store: TaskStore, board: Board, task: OrgTask) -> Completion:
    """Return the passing check that the transcripts show for a task, or why they show none.

    The caller's work counts from when it last left a task, even if it never claimed this one.
    """
    if store.caller.agent or store.caller.parent_ref:
        time.sleep(_FLUSH_SECONDS)
    now = to_milliseconds(store.now)
    created = to_milliseconds(task.created) if task.created else 0
    periods = list_claim_periods(board, task.id, store.caller, now)[-_MAX_CLAIMS_READ:]
    by_key: dict[int, TurnMessage] = {}
    for period in periods:
        since = period.since
        if period is periods[-1]:
            since = min(since, max(period.previous_task_end, period.task_created, created))
        during, after = _read_claim_messages(store, period, since)
        # What the session has changed since it let the task go is in the same files.
        later_edits = [item for item in after if item.message.role == "edit"]
        by_key |= {item.message.key: item for item in during + later_edits}
    messages = sorted(by_key.values(), key=lambda item: item.message.time)
    began = min((period.since for period in periods if period.since != now), default=created)
    roots = ProjectRoots(_find_work_folders(store, board, messages), with_siblings=True)
    changes = LaterChanges(store, board, [item.message for item in messages])
    task_check = task.heading.get_property("CHECK")
    verdict = find_check_verdict(messages, roots, task_check, began, changes.describe)
    turn_ref = format_turn_ref(verdict.ref, verdict.turn) if verdict.ref else ""
    return Completion(observed=verdict.command, not_observed=verdict.reason, observed_in=turn_ref)


def enforce_required_check(store: TaskStore, task: OrgTask, completion: Completion) -> None:
    """Raise `BadInput` if `work.require_check` is set and no passing check was observed."""
    if completion.observed:
        return
    settings, _ = store.load_project_settings(task.project)
    if settings.work_require_check:
        cause = completion.not_observed or "No agent's transcript was found for it."
        raise BadInput(
            f"{ids.format_label(task)} needs a check that passes after the last edit, because "
            f"work.require_check is set. {cause}"
        )


def find_attempts(store: TaskStore, board: Board, id: str, *, skip_current: bool) -> list[Attempt]:
    """Return what each of the last sessions that claimed a task did, the latest first.

    A session that did nothing, or has no transcript, is left out.
    """
    periods = list_claim_periods(board, id)
    if skip_current and periods:
        latest = periods[-1]
        if latest.session == store.caller.ref and latest.until is None:
            periods.pop()
    attempts = []
    for period in reversed(periods[-_MAX_CLAIMS_READ:]):
        messages, _ = _read_claim_messages(store, period, period.since)
        if attempt := _summarize_attempt(messages, _find_work_folders(store, board, messages)):
            attempts.append(attempt)
    return attempts


def format_attempt(attempt: Attempt) -> str:
    """Return an attempt as a bullet. What matters most comes first, since the end may be cut."""
    agent = AGENT_TITLES.get(attempt.agent, attempt.agent)
    turn_ref = format_turn_ref(attempt.ref, attempt.turn)
    head = f"- {agent}, until {to_local(attempt.ended):%Y-%m-%d %H:%M} ({turn_ref})"
    files = ", ".join(attempt.files[:_MAX_FILES_LISTED])
    if len(attempt.files) > _MAX_FILES_LISTED:
        files += f" and {len(attempt.files) - _MAX_FILES_LISTED} more"
    details = [("Changed", files)]
    for failure in sorted(attempt.failures, key=lambda failure: failure.is_mended)[:3]:
        label = "Failed, then passed" if failure.is_mended else "Failed"
        details.append((label, f"`{failure.command}` {failure.error}".strip()))
    details += [
        ("Stopped at", attempt.stopped),
        ("Passed", ", ".join(f"`{command}`" for command in attempt.passed[:3])),
        ("Commits", "; ".join(attempt.commits[-3:])),
    ]
    return "\n".join([head, *(f"  {label}: {text}" for label, text in details if text)])


def _read_claim_messages(
    store: TaskStore, period: ClaimPeriod, since: int
) -> tuple[list[TurnMessage], list[TurnMessage]]:
    """Return a session's messages up to the end of its claim, and those after it.

    The first list also has the answer that closed the turn in which the claim ended.
    """
    messages = query_live_session(
        store, period.conversation, lambda live: live.read_messages(since), list[TurnMessage]()
    )
    messages = [item for item in messages if item.message.time >= period.previous_task_end]
    end = sum(period.until is None or item.message.time <= period.until for item in messages)
    during, after = messages[:end], messages[end:]
    rest_of_turn = takewhile(
        lambda item: item.message.role == "assistant" or item.message.is_own_call, after
    )
    answers = [item for item in rest_of_turn if item.message.final]
    return during + answers[:1], after


def _find_work_folders(store: TaskStore, board: Board, messages: list[TurnMessage]) -> list[str]:
    """Return the project's checkouts, or the session's first folder if it was never in one."""
    resolver = store.resolver
    checkouts = [resolver.find_checkout(board.project)]
    checkouts += [
        past for past, name in resolver.history_checkouts.items() if name == board.project
    ]
    project_folders = [checkout.root or checkout.cwd for checkout in checkouts if checkout]
    roots = ProjectRoots(project_folders, with_siblings=True)
    session_folders = [item.message.cwd for item in messages]
    for folder in set(session_folders):
        if folder and roots.relative_path(to_absolute_path(folder, "") + "/") is not None:
            return project_folders
    return session_folders[:1]


def _summarize_attempt(messages: list[TurnMessage], folders: list[str]) -> Attempt | None:
    """Return what the messages did within these folders, or None if they did nothing there."""
    activity = SessionActivity(folders[0] if folders else "")
    roots = ProjectRoots(folders, with_siblings=True)
    # By command, in the order of their last runs: the run that failed, and the failure.
    failures: dict[str, tuple[CommandRun, AttemptFailure]] = {}
    last_said = ""
    for _, _, message in messages:
        runs = find_runs(message)
        paths = [message.text] if message.role == "edit" else [run.folder for run in runs]
        if not any(is_inside_roots(roots, message, path) for path in paths or ["."]):
            continue
        activity.add(message)
        if message.role == "assistant" and not message.subagent:
            last_said = message.text
        if passes := [run for run in runs if run.outcome == PASSED]:
            for command, (failed_run, failure) in failures.items():
                if any(is_rerun_of(run, failed_run) for run in passes):
                    failures[command] = (failed_run, replace(failure, is_mended=True))
        if has_failed(message, runs):
            failed_run, failure = _describe_failure(message, runs)
            failures.pop(failure.command, None)
            failures[failure.command] = (failed_run, failure)
    if not (activity.edit_counts or failures or last_said):
        return None
    ref, turn, last_message = messages[-1]
    outdated = activity.outdated_passes
    passed = [
        check.command
        for check in activity.last_checks
        if check.outcome == PASSED and check not in outdated
    ]
    return Attempt(
        ref=ref,
        turn=turn,
        agent=ref.partition(":")[0],
        ended=from_milliseconds(last_message.time),
        files=list(activity.edit_counts),
        failures=[failure for _, failure in reversed(failures.values())],
        passed=[shorten_line(command, 160) for command in passed],
        commits=[f"{commit.subject} {commit.id}".strip() for commit in activity.commits],
        stopped=shorten_line(last_said, 500),
    )


def _describe_failure(
    message: Message, runs: list[CommandRun]
) -> tuple[CommandRun, AttemptFailure]:
    """Return the run that failed in a command, and its step with the first error."""
    failed_run = next((run for run in runs if run.outcome == FAILED), runs[-1])
    last_lines = message.output.splitlines()[-1:]
    lines = [error.line for error in find_errors(message.output)] or last_lines
    error_line = shorten_line(lines[0], 200) if lines else ""
    command = shorten_line(failed_run.step.text, 160)
    return failed_run, AttemptFailure(command, error_line, is_mended=False)
