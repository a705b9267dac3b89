"""What was done between an error and the same command's success."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from backstory.agents.entries import Message
from backstory.history.checks import FAILED, PASSED
from backstory.history.errors import find_error_line, find_errors
from backstory.history.runs import (
    TEST_FILTER_OPTION,
    CommandRun,
    find_runs,
    has_failed,
    run_targets,
)
from backstory.history.shell import parse_shell_steps
from backstory.history.shell_edits import FORMATTER_COMMAND, is_editing_step

_STEPS_AT_MOST = 20
_SETTINGS_FILE = re.compile(
    r"(?:^|[/\\])(?:\.env[\w.]*|\.\w+rc|requirements[\w-]*\.txt|go\.mod|Makefile|Dockerfile|pom\.xml"
    r"|[\w.-]+\.(?:toml|ya?ml|ini|cfg|conf|properties|gradle)|(?:package|tsconfig|\w*config|settings)\.json)$"
)
_PRIVATE_FILE = r"(?:^|[/\\])(?:\.env[\w.-]*|[\w.-]+\.env|[._](?:npm|net|pypi)rc)$"
# A line, and in it the name if there is one. Base64 ends in = too, but nothing else follows that.
_SETTING = r"(?m)^(?=.*\S)( *(?:export )?(?:(?://|@)[\w./:-]+|[\w.-]+) *=(?= *[^=\s]))?.*"
# These come between as a matter of course, and mend nothing.
_ROUTINE = re.compile(r"git (?:add|commit|push)|gh |(?:python[\d.]*|node|perl|ruby)(?: -\w*)?$")
_OF_THE_MACHINE = re.compile(r"operation not permitted|no such host|network is unreachable")
_GIVES_UP = re.compile(r" --(?:abort|quit|skip|help|version|dry-run)\b")


class FixSteps(NamedTuple):
    edits: list[Message]
    commands: list[str]
    """Those that were run in between."""
    failed_command: str
    passing_command: str
    """The command that then worked."""
    is_command_changed: bool
    """Whether that had a variable, an option or a folder that the failing one lacked."""
    time: int
    has_shell_edits: bool
    """Whether a command changed the files, or went to another version of them."""

    @property
    def is_setup_only(self) -> bool:
        return not self.has_shell_edits and all(
            _SETTINGS_FILE.search(one.text) for one in self.edits
        )

    @property
    def is_short(self) -> bool:
        """So little was done that all of it can be told, and is likely to have mattered."""
        return len(self.commands) + len(self.edits) <= 3


def mask_config_values(path: str, text: str) -> str:
    """Redaction misses a secret that has no telling name, and these files are full of those.

    Only names are kept, since an edit may hold a value alone, or one line of a long one.
    """
    return re.sub(_SETTING, r"\1…", text) if re.search(_PRIVATE_FILE, path) else text


def find_fix_steps(failure: Message, later: Sequence[Message], signature: str) -> FixSteps | None:
    """None unless the error is seen to go, after something that could have caused that."""
    runs = find_runs(failure)
    if not has_failed(failure, runs):
        return None
    failing = [one for one in runs if one.outcome == FAILED]
    failing = failing or [one for one in runs if one.outcome != PASSED]
    edits, between, is_gone = list[Message](), list[tuple[Message, CommandRun]](), False
    for entry in _steps_in(later):
        if entry.role == "edit":
            edits += [entry] * (not (is_gone or entry.failed))
        elif has_failed(entry, find_runs(entry)) and find_error_line(entry.output, signature):
            return None  # That one is nearer to the fix, and is a failure of its own.
        for run in find_runs(entry):
            if not (before := next((one for one in failing if is_rerun_of(run, one)), None)):
                between += [(entry, run)] * (not is_gone and _may_mend(entry, run))
            elif _GIVES_UP.search(run.step.text):
                return None
            elif run.outcome == PASSED or _is_quiet(entry, run, signature):
                is_changed = not is_gone and _is_changed(run, before)
                found = _told(edits, between, before, run, entry.time, is_changed=is_changed)
                # No edit of code lifts a sandbox or brings a network back.
                is_chance = _OF_THE_MACHINE.search(signature) and not (
                    is_changed or found.commands or found.is_setup_only
                )
                return found if (edits or found.commands or is_changed) and not is_chance else None
            elif run.outcome == FAILED and (edits or between):
                is_gone = True  # What follows is for another error.
    return None


def _steps_in(later: Sequence[Message]) -> Iterator[Message]:
    counts: Counter[str] = Counter()
    for entry in (one for one in later if one.role == "edit" or find_runs(one)):
        counts[entry.role] += 1
        if counts[entry.role] > _STEPS_AT_MOST:
            return
        yield entry


def _told(
    edits: list[Message],
    between: list[tuple[Message, CommandRun]],
    before: CommandRun,
    run: CommandRun,
    time: int,
    *,
    is_changed: bool,
) -> FixSteps:
    done = (
        one.step.text
        for _, one in between
        if not (edits and FORMATTER_COMMAND.match(one.step.program))
    )
    is_edited = not before.name.startswith("git ") and any(
        is_editing_step(step)
        for entry, _ in between
        for step in parse_shell_steps(entry.text)
        if not _SETTINGS_FILE.search(step.output_file)
    )
    commands, rerun = [*dict.fromkeys(done)], _typed(run, before)
    return FixSteps(edits, commands, before.step.text, rerun, is_changed, time, is_edited)


def _is_quiet(entry: Message, run: CommandRun, mark: str) -> bool:
    """Behind `tail`, a tool with no word for success has none for failure either."""
    if run.outcome == FAILED or entry.failed or run.step.is_redirected:
        return False
    is_all_seen = re.search(r"2>&1 *\| *(?:tail|tee|cat)\b[^|;&]*$", entry.text.strip())
    is_clean = not (find_errors(entry.output) or find_error_line(entry.output, mark))
    return bool(is_all_seen) and is_clean and not re.search(r"(?i)\bfail", entry.output)


def _may_mend(entry: Message, run: CommandRun) -> bool:
    is_done = run.outcome == PASSED or not (entry.failed or run.outcome == FAILED)
    return is_done and not run.kind and not _ROUTINE.match(run.step.program)


def is_rerun_of(run: CommandRun, before: CommandRun) -> bool:
    if run.name != before.name:
        return False
    if not run.kind:
        is_free = (
            run.name in ("git commit", "git push")
            or "--continue" in run.step.text
            or _GIVES_UP.search(run.step.text)
        )
        return bool(is_free) or run_targets(before) <= run_targets(run)
    own, earlier = run_targets(run), run_targets(before)
    is_wider = not own or (
        bool(earlier) and own >= earlier and not any(map(TEST_FILTER_OPTION.match, own - earlier))
    )
    return (
        is_wider
        or (own <= earlier and any(map(TEST_FILTER_OPTION.match, earlier - own)))
        or own == earlier
    )


def _is_changed(run: CommandRun, before: CommandRun) -> bool:
    def settings(one: CommandRun) -> set[str]:
        words = one.step.text.split()
        front = words[: max(0, len(words) - len(one.step.program.split()))]
        options = () if one.kind else (word for word in words if re.match(r"--?\w|\w[\w.]*=", word))
        return {*front, *options}

    has_moved = bool(run.folder) and run.folder != before.folder
    return has_moved or bool(settings(run) - settings(before) - {"-m", "-q", "-v", "-F"})


def _typed(run: CommandRun, before: CommandRun) -> str:
    has_moved = run.folder and run.folder != before.folder
    return f"{run.cd_command} && {run.step.text}" if has_moved else run.step.text
