"""Whether a record shows a check that passed after the last edit. Nothing is run to find out."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from backstory.agents.entries import Message
from backstory.base.text import shorten_line
from backstory.history.check_tools import TEST
from backstory.history.checks import FAILED, PASSED, UNKNOWN, has_finished
from backstory.history.fixes import is_rerun_of
from backstory.history.live import TurnMessage
from backstory.history.paths import ProjectRoots, to_absolute_path
from backstory.history.runs import CommandRun, find_runs
from backstory.history.shell import parse_shell_steps
from backstory.history.shell_edits import is_editing_command, is_editing_step

_HARMLESS = re.compile(
    r""" (?:-[qvxs]+|--quiet|--verbose|--tb=\w+|--no-header|-count=1)(?= |$)|["']"""
)
_NEVER_RAN = re.compile(
    r"(?m)(?:command )?not found$|^ERROR: (?:file or directory )?not found|no tests ran"
    r"|[Mm]issing script|No rule to make target"
)


class CheckVerdict(NamedTuple):
    command: str = ""
    """The check that passed. Empty unless one was observed."""
    ref: str = ""
    turn: int = 0
    reason: str = ""
    """Why none was."""


class _Ran(NamedTuple):
    at: int
    run: CommandRun


def is_inside_roots(roots: ProjectRoots, entry: Message, path: str) -> bool:
    return roots.relative_path(to_absolute_path(path or ".", entry.cwd) + "/") is not None


def find_check_verdict(
    messages: Sequence[TurnMessage], roots: ProjectRoots, task_check: str, started_at: int
) -> CheckVerdict:
    """With a check of its own, only that counts. `began` is when the task was first taken."""
    ran, edited = list[_Ran](), -1
    for at, (_, _, entry) in enumerate(messages):
        if entry.role == "edit" and not entry.failed and is_inside_roots(roots, entry, entry.text):
            edited = at
        elif entry.role == "command" and is_inside_roots(roots, entry, "."):
            edited = at if has_finished(entry) and is_editing_command(entry.text) else edited
        runs = _own_runs(entry, roots, task_check) if task_check else _checks(entry, roots)
        ran += [_Ran(at, one) for one in runs]
    # With no edit in sight, a check from before the task was taken says nothing of it.
    ran = [one for one in ran if edited >= 0 or messages[one.at].message.time >= started_at]
    after = [one for one in ran if _is_after(one, edited, messages)]

    def unseen(one: _Ran, what: str) -> CheckVerdict:
        moment = messages[one.at]
        return CheckVerdict(
            "", moment.ref, moment.turn, f"`{shorten_line(one.run.step.text, 120)}` {what}."
        )

    failures = (one for one in ran if one.run.outcome == FAILED)
    if standing := [one for one in failures if not _is_mended(one, ran, after)]:
        again = ", and was not run after the last edit" * (standing[-1] not in after)
        return unseen(standing[-1], f"failed when it last ran{again}")
    passed = [one for one in after if one.run.outcome == PASSED]
    if passed and len({one.run.name for one in passed}) >= len(_parts(task_check)):
        best = max(passed, key=lambda one: (one.run.kind == TEST, one.at))
        moment = messages[best.at]
        return CheckVerdict(
            shorten_line(task_check or best.run.step.text, 200), moment.ref, moment.turn
        )
    if unknown := [one for one in after if one.run.outcome == UNKNOWN]:
        return unseen(unknown[-1], "ran, and its output does not show how it ended")
    if ran and not after:
        return unseen(ran[-1], "ran before the last edit")
    missing = (
        f"`{shorten_line(task_check, 120)}` was not run." if task_check else "No check was run."
    )
    return CheckVerdict(reason=missing if messages else "")


def _checks(entry: Message, roots: ProjectRoots) -> Iterator[CommandRun]:
    for one in find_runs(entry):
        is_void = one.outcome == FAILED and _NEVER_RAN.search(entry.output[-400:])
        if one.kind and not is_void and is_inside_roots(roots, entry, one.folder):
            yield one


def _plain(text: str) -> str:
    return " ".join(_HARMLESS.sub("", text).split())


def _parts(check: str) -> list[CommandRun]:
    as_if_run = Message("command", check, exit_code=0)
    return [
        one for one in find_runs(as_if_run, include_read_only=True) if one.step.text[:3] != "cd "
    ]


def _own_runs(entry: Message, roots: ProjectRoots, check: str) -> Iterator[CommandRun]:
    """Each is named after the part of the check that it is, folder and variables included."""
    for run in find_runs(entry, include_read_only=True):
        folder = roots.relative_path(to_absolute_path(run.folder or ".", entry.cwd) + "/")
        for number, part in enumerate(_parts(check)):
            variables = re.findall(r"(?:^| )(\w+=\S*)", _plain(part.step.text))
            if (
                _plain(run.step.program) == _plain(part.step.program)
                and set(variables) <= set(_plain(run.step.text).split())
                and folder is not None
                and (
                    not part.folder
                    or to_absolute_path(folder or ".", "") == to_absolute_path(part.folder, "")
                )
            ):
                outcome = run.outcome
                if part.step.pipe_commands:  # Then the end of the pipeline is what decides.
                    is_same = (
                        run.step.pipe_commands == part.step.pipe_commands
                        and not run.step.next_operator
                    )
                    outcome = {True: FAILED, False: PASSED}[entry.failed] if is_same else UNKNOWN
                yield run._replace(name=str(number), outcome=outcome, kind="")


def _is_after(ran: _Ran, edited: int, record: Sequence[TurnMessage]) -> bool:
    """One command may edit and then check."""
    if ran.at != edited:
        return ran.at > edited
    every = parse_shell_steps(record[edited].message.text)
    return not any(map(is_editing_step, every[len(every) - every[::-1].index(ran.run.step) :]))


def _is_mended(failure: _Ran, ran: list[_Ran], after: list[_Ran]) -> bool:
    """After an edit, by a pass of its kind. On the same code, only by itself or the whole suite."""
    later = (one.run for one in ran[ran.index(failure) + 1 :] if one.run.outcome == PASSED)
    if not failure.run.kind:
        return any(one.name == failure.run.name for one in later)
    if failure in after:
        return any(is_rerun_of(one, failure.run) for one in later)
    return any(one.kind == failure.run.kind for one in later)
