"""What a compaction's summary loses: the commands that worked, and the files being edited."""

import re
import shlex
from collections.abc import Iterable

from backstory.agents.entries import Message
from backstory.context.brief import BriefItem, BriefSection
from backstory.history.checks import PASSED, find_checks, has_finished, infer_exit_code
from backstory.history.doings import SessionActivity
from backstory.history.shell import parse_shell_steps

_COMMANDS, _FILES, _COMMAND_CHARACTERS = 8, 12, 200
# These only look around, or are the same in every project.
_ORDINARY = re.compile(
    r"(?:cd|ls|cat|head|tail|sed|awk|grep|rg|find|fd|echo|printf|pwd|which|wc|sort|diff|git|gh|nl"
    r"|sleep|mkdir|rm|mv|cp|touch|tree|stat|file|jq|test|\[|true|for|done|fi|else|while|set|export"
    r"|backstory|(?:python[\d.]*|node|perl|ruby)(?: -[ce]|(?: -\w*)?$))(?: |$)"
)
_ONCE = re.compile(r"\n|\b(?:rm|mv|sed -i|git (?:add|commit|checkout|stash|reset)) ")


def build_carry_over_sections(
    messages: Iterable[Message], cwd: str, ref: str, *, session_label: str = "this"
) -> list[BriefSection]:
    doings, worked, seen = SessionActivity(cwd), dict[str, bool](), set()
    for entry in messages:
        if entry.is_own_call or entry.key in seen:
            continue
        seen.add(entry.key)
        if entry.role == "edit":
            doings.add(entry)
        elif entry.role == "command" and (passes := _has_worked(entry)) is not None:
            line = f"`{entry.text.removeprefix(f'cd {entry.cwd} && ').strip()}`"
            if len(line) <= _COMMAND_CHARACTERS and not _ONCE.search(line):
                worked.pop(line, None)
                worked[line] = passes
    commands = sorted(worked, key=worked.__getitem__)[::-1]
    files = sorted(doings.last_edit_times, key=lambda path: -doings.last_edit_times[path])
    more = f"`backstory show {shlex.quote(ref)}`"
    return [
        BriefSection(
            heading, [BriefItem(f"- {one}") for one in some[:most]], share, more, len(some[most:])
        )
        for heading, some, most, share in (
            (f"# Commands that worked in {session_label} session", commands, _COMMANDS, 0.15),
            (f"# Files that {session_label} session edited, the latest first", files, _FILES, 0.1),
        )
    ]


def _has_worked(entry: Message) -> bool | None:
    """None unless all that is particular to this project is seen to work. True if it is a check."""
    ran, checks = (
        parse_shell_steps(entry.text),
        {one.command: one.outcome for one in find_checks(entry)},
    )
    own = [at for at, one in enumerate(ran) if one.program and not _ORDINARY.match(one.program)]
    is_seen = (
        checks.get(ran[at].text) == PASSED or infer_exit_code(entry, ran, at) == 0 for at in own
    )
    return (
        bool(checks) if own and has_finished(entry) and not entry.failed and all(is_seen) else None
    )
