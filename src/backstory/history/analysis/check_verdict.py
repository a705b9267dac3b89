"""Decide whether the sessions that worked on a task were seen to check its final state."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from backstory.agents.message import Message
from backstory.core.patterns import lazy_regex
from backstory.core.text import shorten_line
from backstory.history.analysis.check_tools import TEST, covers_kind, identify_tool
from backstory.history.analysis.checks import (
    EMPTY,
    FAILED,
    PASSED,
    UNKNOWN,
    UNPROVEN,
    has_finished,
)
from backstory.history.analysis.errors import CommandRun, find_runs, is_read_only_step, is_rerun_of
from backstory.history.analysis.paths import ProjectRoots, to_absolute_path
from backstory.history.analysis.shell import (
    ShellStep,
    is_editing_command,
    is_editing_step,
    parse_shell_steps,
)
from backstory.history.live import TurnMessage

ChangeFinder = Callable[[str, int], str]
"""Takes a folder and a time. Says what has changed in that checkout since then, or returns ""."""

# Options and quotes that do not change which check a command is.
_COSMETIC = lazy_regex(
    r""" (?:-[qvxs]+|--quiet|--verbose|--tb=\w+|--no-header|-count=1)(?= |$)|["']"""
)
_NEVER_RAN = lazy_regex(
    r"(?m)(?:command )?not found$|^ERROR: (?:file or directory )?not found|no tests ran"
    r"|[Mm]issing script|No rule to make target|^No test(?:s| files) found"
    r"|^error: (?:Script not found|regex .* matched 0 tests)|^[= ]*\d+ deselected in "
)
_RECORDS_WORK = lazy_regex(r"git (?:add|commit|push|tag)\b|gh ")


class CheckVerdict(NamedTuple):
    """Whether a check was seen to pass after the last edit, and the turn that shows it."""

    command: str = ""
    """The check that passed, or empty if none was seen to."""
    ref: str = ""
    turn: int = 0
    reason: str = ""
    """Why no check counts as passed."""


class _CheckRun(NamedTuple):
    """A run of a check, with the position of its message."""

    position: int
    run: CommandRun


def is_inside_roots(roots: ProjectRoots, message: Message, path: str) -> bool:
    """Return whether a path, taken from the message's working folder, is inside the project."""
    return _project_folder(roots, message, path) is not None


def find_check_verdict(
    messages: Sequence[TurnMessage],
    roots: ProjectRoots,
    task_check: str,
    started_at: int,
    find_change: ChangeFinder,
) -> CheckVerdict:
    """Return the check that passed after the last change, or the reason why none counts.

    If the task has its own check command, only that counts. `started_at` is when the task was
    first claimed. `find_change` knows of the changes that no transcript shows.
    """
    checks, last_edit = _collect_checks(messages, roots, task_check)
    if last_edit < 0:  # With no edit, a check from before the task was claimed says nothing of it.
        checks = [check for check in checks if messages[check.position].message.time >= started_at]
    after_edit = [check for check in checks if _is_after_edit(check, last_edit, messages)]
    changes = {}
    for check in after_edit:
        if check.run.outcome in (PASSED, FAILED):
            folder = to_absolute_path(check.run.folder or ".", messages[check.position].message.cwd)
            changes[check] = find_change(folder, _find_end_time(check, messages))
    current = [check for check in after_edit if not changes.get(check)]

    def reject(check: _CheckRun, reason: str) -> CheckVerdict:
        """Return a verdict that names a check and says why it does not count."""
        ref, turn, _ = messages[check.position]
        command = shorten_line(check.run.step.text, 120)
        return CheckVerdict(ref=ref, turn=turn, reason=f"`{command}` {reason}.")

    failures = (check for check in checks if check.run.outcome == FAILED)
    if unfixed := [failure for failure in failures if not _is_fixed(failure, checks, current)]:
        failure = unfixed[-1]
        later = checks[checks.index(failure) + 1 :]
        if any(check.run.name == failure.run.name for check in later):
            return reject(failure, "failed, and no later run shows that it passes")
        note = "" if failure in current else ", and was not run after the last edit"
        return reject(failure, f"failed when it last ran{note}")
    passed = [check for check in current if check.run.outcome == PASSED]
    if passed and len({check.run.name for check in passed}) >= len(_split_check(task_check)):
        best = max(passed, key=lambda check: (check.run.kind == TEST, check.position))
        ref, turn, _ = messages[best.position]
        command = task_check or _name_with_neighbours(best, passed)
        return CheckVerdict(shorten_line(command, 200), ref, turn)
    if others := [check for check in after_edit if check not in passed]:
        last = others[-1]
        change = changes.get(last)
        return reject(last, f"{last.run.outcome}, but {change}" if change else _explain(last.run))
    if checks and not after_edit:
        return reject(checks[-1], "ran before the last edit")
    if not messages:
        return CheckVerdict()
    if task_check:
        return CheckVerdict(reason=f"`{shorten_line(task_check, 120)}` was not run.")
    return CheckVerdict(reason="No check was run.")


def _name_with_neighbours(best: _CheckRun, passed: list[_CheckRun]) -> str:
    """Return a check's command, with any other runs of tests in the same call.

    They share one output, which does not say whose tests it was that passed.
    """
    if best.run.kind != TEST:
        return best.run.step.text
    runs = (check.run for check in passed if check.position == best.position)
    return " && ".join(dict.fromkeys(run.step.text for run in runs if run.kind == TEST))


def _explain(run: CommandRun) -> str:
    """Say why a run of the present code is no pass, in words that follow its command."""
    if run.outcome == FAILED:
        return "failed"
    if run.outcome == EMPTY:
        return "ran no tests" if run.kind == TEST else "checked nothing"
    if run.outcome == UNPROVEN:
        work = "any test ran" if run.kind == TEST else "it checked anything"
        reason = f"ended well, but its output does not show that {work}"
    else:
        reason = "ran, and its output does not show how it ended"
    is_hidden = run.step.is_piped or run.step.is_redirected
    return f"{reason}. Run it with no pipe or redirection" if is_hidden else reason


def _find_end_time(check: _CheckRun, messages: Sequence[TurnMessage]) -> int:
    """Return the time after which a change to a file is not the check's own, nor before it."""
    ref, _, message = messages[check.position]
    if any(map(_may_write, _list_later_steps(message, check.run.step))):
        return message.time  # Nothing says when the check ended and that step began.
    if message.duration:
        return message.time + message.duration
    later_times = (
        item.message.time
        for item in messages[check.position + 1 :]
        if (item.ref, item.message.subagent) == (ref, message.subagent)
        and item.message.role != "user"
    )
    return next(later_times, message.time)


def _list_later_steps(message: Message, step: ShellStep) -> list[ShellStep]:
    """Return the steps of a command that follow the last occurrence of this one."""
    return list(takewhile(lambda other: other != step, reversed(parse_shell_steps(message.text))))


def _may_write(step: ShellStep) -> bool:
    """Return whether a step may change the work: it is no check, and does not only look or save."""
    is_check = identify_tool(step.program, step.text) is not None
    return not (is_check or is_read_only_step(step) or _RECORDS_WORK.match(step.program))


def _project_folder(roots: ProjectRoots, message: Message, path: str) -> str | None:
    """Return a folder that a message names, relative to the project, or None if it is outside."""
    return roots.relative_path(to_absolute_path(path or ".", message.cwd) + "/")


def _collect_checks(
    messages: Sequence[TurnMessage], roots: ProjectRoots, task_check: str
) -> tuple[list[_CheckRun], int]:
    """Return the checks that ran in the project, and the position of its last edit, or -1."""
    checks: list[_CheckRun] = []
    last_edit = -1
    for position, (_, _, message) in enumerate(messages):
        if _edits_project(message, roots):
            last_edit = position
        if task_check:
            runs = _find_task_check_runs(message, roots, task_check)
        else:
            runs = _find_check_runs(message, roots)
        checks += [_CheckRun(position, run) for run in runs]
    return checks, last_edit


def _edits_project(message: Message, roots: ProjectRoots) -> bool:
    """Return whether a message changed the project's files, by an edit or by a command."""
    if message.role == "edit":
        return not message.failed and is_inside_roots(roots, message, message.text)
    is_project_command = message.role == "command" and is_inside_roots(roots, message, ".")
    return is_project_command and has_finished(message) and is_editing_command(message.text)


def _find_check_runs(message: Message, roots: ProjectRoots) -> Iterator[CommandRun]:
    """Yield the checks that a command ran inside the project, less any that could not start."""
    for run in find_runs(message):
        never_ran = run.outcome == FAILED and _NEVER_RAN.search(message.output[-400:])
        if run.kind and not never_ran and is_inside_roots(roots, message, run.folder):
            yield run


def _find_task_check_runs(
    message: Message, roots: ProjectRoots, task_check: str
) -> Iterator[CommandRun]:
    """Yield a command's runs that are parts of the task's check, each named by its part's index."""
    for run in find_runs(message, include_read_only=True):
        folder = _project_folder(roots, message, run.folder)
        if folder is None:
            continue
        for index, part in enumerate(_split_check(task_check)):
            if not _matches_part(run, folder, part):
                continue
            # If the check has a pipeline, the end of that pipeline decides.
            if run.outcome == EMPTY:
                outcome = EMPTY
            elif not part.step.pipe_commands:
                # Whoever chose this command has said that its success is enough.
                outcome = PASSED if run.outcome == UNPROVEN else run.outcome
            elif run.step.pipe_commands == part.step.pipe_commands and not run.step.next_operator:
                outcome = FAILED if message.failed else PASSED
            else:
                outcome = UNKNOWN
            yield run._replace(name=str(index), outcome=outcome, kind="")


def _split_check(task_check: str) -> list[CommandRun]:
    """Split a task's check command into its parts, other than `cd`, as if they had been run."""
    runs = find_runs(Message("command", task_check, exit_code=0), include_read_only=True)
    return [run for run in runs if not run.step.text.startswith("cd ")]


def _matches_part(run: CommandRun, folder: str, part: CommandRun) -> bool:
    """Return whether a run in `folder` has the program, variables and folder of a check's part."""
    if _normalize_command(run.step.program) != _normalize_command(part.step.program):
        return False
    variables = re.findall(r"(?:^| )(\w+=\S*)", _normalize_command(part.step.text))
    if not set(variables) <= set(_normalize_command(run.step.text).split()):
        return False
    if not part.folder:
        return True
    return to_absolute_path(folder or ".", cwd="") == to_absolute_path(part.folder, cwd="")


def _normalize_command(text: str) -> str:
    """Remove quotes, extra spaces and cosmetic options such as `-q` from a command."""
    return " ".join(_COSMETIC.sub("", text).split())


def _is_after_edit(check: _CheckRun, last_edit: int, messages: Sequence[TurnMessage]) -> bool:
    """Return whether a check ran after the last edit, which may be a step of the same command."""
    if check.position != last_edit:
        return check.position > last_edit
    later_steps = _list_later_steps(messages[last_edit].message, check.run.step)
    return not any(map(is_editing_step, later_steps))


def _is_fixed(failure: _CheckRun, checks: list[_CheckRun], current: list[_CheckRun]) -> bool:
    """Return whether a later pass cancels a failed check.

    If an edit followed the failure, any check of its kind will do. On the same code, only a rerun
    or the whole suite does. A part of the task's own check is cancelled only by itself.
    """
    later = checks[checks.index(failure) + 1 :]
    passes = (check.run for check in later if check.run.outcome == PASSED)
    if not failure.run.kind:
        return any(run.name == failure.run.name for run in passes)
    if failure in current:
        return any(is_rerun_of(run, failure.run) for run in passes)
    return any(covers_kind(run.name, run.kind, failure.run.kind) for run in passes)
