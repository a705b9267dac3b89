"""A command as something that worked or failed, leaving out the steps that only look around."""

import re
from typing import NamedTuple

from backstory.agents.entries import Message
from backstory.history.checks import (
    FAILED,
    PASSED,
    UNKNOWN,
    find_checks,
    has_finished,
    infer_exit_code,
)
from backstory.history.errors import find_errors
from backstory.history.shell import ShellStep, parse_shell_steps

_PROBE = re.compile(
    r"(?:cd|ls|cat|head|tail|less|bat|grep|rg|ag|find|fd|echo|printf|pwd|which|type|wc|sort|diff|nl"
    r"|awk|cut|sleep|tree|stat|file|jq|test|\[\[?|true|false|for|while|done|fi|else|set|date|ps|du"
    r"|command|printenv|lsof|xxd|od|backstory"
    r"|sed(?! -\w*i)|go (?:doc|list|env|version)|gofmt(?! -\w*w)"
    r"|git(?: -[Cc] \S+| --no-pager)* (?:status|log|diff|show|blame|grep|ls-\w+|rev-\w+|cat-file"
    r"|check-\w+"
    r"|describe|merge-base|reflog|for-each-ref|branch(?: -[arv]+| --show-current| --list|$)"
    r"|remote(?: -v|$)|stash list|config (?:--get|--list|-l)\S*)|gh \w+ (?:view|list|diff|checks)"
    r"|gh api|\})(?: |$)|$"
)
TEST_FILTER_OPTION = re.compile(
    r"-(?:run|skip|k|t|m|-grep|-testNamePattern|-ignore|-deselect)(?:=|$)"
)


class CommandRun(NamedTuple):
    step: ShellStep
    name: str
    """The tool, or the program with its verb: `pytest`, `git commit`."""
    outcome: str
    kind: str
    """A check's; otherwise empty."""
    cd_command: str
    """The last `cd` before it, as it was typed."""

    @property
    def folder(self) -> str:
        return _unquoted(self.cd_command.removeprefix("cd "))


def is_read_only_step(step: ShellStep) -> bool:
    return _PROBE.match(step.program) is not None


def command_name(step: ShellStep) -> str:
    first, *rest = re.sub(r" -[Cc] \S+", "", step.program).split() or [""]
    verbs = [one for one in rest if not one.startswith("-")][:1]
    return " ".join([first, *(one for one in verbs if re.fullmatch(r"[\w./:-]{1,40}", one))])


def run_targets(run: CommandRun) -> set[str]:
    """What it was run on. For a check, nothing means everything."""
    words = run.step.program.removeprefix(run.name).split()
    found = {
        one.rstrip("/") for one in words if not one.startswith("-") or TEST_FILTER_OPTION.match(one)
    }
    return found - {"./...", ".", "tests", "test"}


def find_runs(entry: Message, *, include_read_only: bool = False) -> list[CommandRun]:
    if entry.role != "command" or entry.is_own_call or not has_finished(entry):
        return []
    ran, checks = parse_shell_steps(entry.text), {one.command: one for one in find_checks(entry)}
    own = [
        at
        for at, step in enumerate(ran)
        if step.program and (include_read_only or not is_read_only_step(step))
    ]
    found, is_stopped = [], False
    for at in own:
        step = ran[at]
        moves = [one.text for one in ran[:at] if one.text.startswith("cd ")]
        if check := checks.get(step.text):
            name, outcome, kind = check.tool, check.outcome, check.kind
        elif is_stopped:
            continue
        else:
            name, outcome, kind = command_name(step), _outcome(entry, ran, at, own), ""
        is_stopped |= outcome == FAILED and step.next_operator == "&&" and not step.is_piped
        found.append(CommandRun(step, name, outcome, kind, "".join(moves[-1:])))
    return found


def _unquoted(word: str) -> str:
    return re.sub(r"""'([^']*)'|"([^"]*)"|\\( )""", r"\1\2\3", word)


def _outcome(entry: Message, ran: list[ShellStep], at: int, own: list[int]) -> str:
    if (code := infer_exit_code(entry, ran, at)) is not None:
        return FAILED if code else PASSED
    # What a probe beside it printed may be anything, such as a log that is full of errors.
    is_alone = own == [at] and all(
        re.match(r"(?:cd|echo|set) ", one.text) for one in ran if one is not ran[at]
    )
    if is_alone and not ran[at].is_conditional and (errors := find_errors(entry.output)):
        return FAILED if errors[0].is_explicit or "npm error" in entry.output else UNKNOWN
    return UNKNOWN


def has_failed(entry: Message, runs: list[CommandRun]) -> bool:
    """A `grep` that finds nothing is no failure."""
    if any(one.outcome == FAILED for one in runs):
        return True
    return entry.failed and any(one.outcome == UNKNOWN for one in runs)
