"""A command as something that worked or failed, leaving out the steps that only look around."""

import re
from typing import NamedTuple

from backstory.agents.entries import Entry
from backstory.history.checks import FAILED, PASSED, UNKNOWN, checks_in, code_of, has_finished
from backstory.history.errors import errors_in
from backstory.history.shell import Step, steps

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
NARROWING = re.compile(r"-(?:run|skip|k|t|m|-grep|-testNamePattern|-ignore|-deselect)(?:=|$)")


class Run(NamedTuple):
    step: Step
    name: str
    """The tool, or the program with its verb: `pytest`, `git commit`."""
    outcome: str
    kind: str
    """A check's; otherwise empty."""
    cd: str
    """The last `cd` before it, as it was typed."""

    @property
    def folder(self) -> str:
        return _unquoted(self.cd.removeprefix("cd "))


def is_probe(step: Step) -> bool:
    return _PROBE.match(step.program) is not None


def name_of(step: Step) -> str:
    first, *rest = re.sub(r" -[Cc] \S+", "", step.program).split() or [""]
    verbs = [one for one in rest if not one.startswith("-")][:1]
    return " ".join([first, *(one for one in verbs if re.fullmatch(r"[\w./:-]{1,40}", one))])


def subjects_of(run: Run) -> set[str]:
    """What it was run on. For a check, nothing means everything."""
    words = run.step.program.removeprefix(run.name).split()
    found = {one.rstrip("/") for one in words if not one.startswith("-") or NARROWING.match(one)}
    return found - {"./...", ".", "tests", "test"}


def runs_in(entry: Entry, *, with_probes: bool = False) -> list[Run]:
    if entry.role != "command" or entry.own or not has_finished(entry):
        return []
    ran, checks = steps(entry.text), {one.text: one for one in checks_in(entry)}
    own = [
        at for at, step in enumerate(ran) if step.program and (with_probes or not is_probe(step))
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
            name, outcome, kind = name_of(step), _outcome(entry, ran, at, own), ""
        is_stopped |= outcome == FAILED and step.then == "&&" and not step.is_piped
        found.append(Run(step, name, outcome, kind, "".join(moves[-1:])))
    return found


def _unquoted(word: str) -> str:
    return re.sub(r"""'([^']*)'|"([^"]*)"|\\( )""", r"\1\2\3", word)


def _outcome(entry: Entry, ran: list[Step], at: int, own: list[int]) -> str:
    if (code := code_of(entry, ran, at)) is not None:
        return FAILED if code else PASSED
    # What a probe beside it printed may be anything, such as a log that is full of errors.
    is_alone = own == [at] and all(
        re.match(r"(?:cd|echo|set) ", one.text) for one in ran if one is not ran[at]
    )
    if is_alone and not ran[at].is_optional and (errors := errors_in(entry.output)):
        return FAILED if errors[0].is_stated or "npm error" in entry.output else UNKNOWN
    return UNKNOWN


def has_failed(entry: Entry, runs: list[Run]) -> bool:
    """A `grep` that finds nothing is no failure."""
    if any(one.outcome == FAILED for one in runs):
        return True
    return entry.failed and any(one.outcome == UNKNOWN for one in runs)
