"""`fix`: what made an error go away."""

import re
from dataclasses import dataclass
from datetime import datetime
from itertools import islice

from backstory.agents.message import Message
from backstory.answers.describe import describe_file_changes
from backstory.core.errors import BadInput
from backstory.core.text import shorten_line
from backstory.core.time import from_milliseconds
from backstory.history.analysis.errors import build_error_queries, mask_config_values
from backstory.history.analysis.shell import ProjectRoots, to_absolute_path
from backstory.history.reader import History
from backstory.projects.request_context import RequestContext
from backstory.redaction.user_text import redact
from backstory.search.history_index import HistoryFilter, HistoryIndex, KnownFix, find_known_fixes

_READ_AT_MOST = 30


@dataclass(frozen=True)
class FixEdit:
    path: str
    old: str
    new: str


@dataclass(frozen=True)
class Fix:
    ref: str
    turn: int
    agent: str
    project: str
    time: datetime
    error: str
    failed: str
    """The command."""
    edits: list[FixEdit]
    """Those that bear most on the error first, since one run may have shown several."""
    commands: list[str]
    passed: str
    """The command that then worked, which may have a setting that the first lacked."""
    explanation: str
    """What the agent said on seeing the error."""
    times: int
    """How often the same was done for it."""
    stale: str
    """Which of the edited files have changed or gone since."""


def find_fixes(
    at: RequestContext,
    index: HistoryIndex,
    history: History,
    text: str,
    scope: HistoryFilter,
    limit: int,
) -> list[Fix]:
    """Those of the current project first, then the commonest, then the newest."""
    if not text.strip():
        raise BadInput("Give the error: its line, or the output that has it.")
    same: dict[object, list[KnownFix]] = {}
    for one in islice(
        find_known_fixes(index, history, build_error_queries(redact(text)), scope), _READ_AT_MOST
    ):
        done = one.fix_steps
        how = (
            *done.commands,
            done.is_command_changed and done.passing_command,
            *(edit.output for edit in done.edits),
        )
        same.setdefault(how, []).append(one)
    here = history.projects.checkout_ids_of(at.project)
    best = sorted(
        same.values(), key=lambda group: (group[0].block.checkout_id not in here, -len(group))
    )
    return [_described(at, history, group[0], len(group)) for group in best[:limit]]


def _described(at: RequestContext, history: History, found: KnownFix, times: int) -> Fix:
    block, done = found.block, found.fix_steps
    session = history.load_sessions([block.session])[block.session]
    roots = ProjectRoots([history.projects.checkouts[block.checkout_id][0].root or session.cwd])
    edits = sorted(done.edits, key=lambda one: -_bearing(one, found.error_line))
    paths = (to_absolute_path(one.text, one.cwd) for one in edits)
    return Fix(
        session.ref,
        block.turn,
        session.agent,
        session.project,
        from_milliseconds(done.time),
        shorten_line(found.error_line, 300),
        shorten_line(done.failed_command, 300),
        [
            FixEdit(
                roots.relative_path(path) or path,
                mask_config_values(path, one.replaced),
                mask_config_values(path, one.output),
            )
            for path, one in zip(paths, edits, strict=True)
        ],
        done.commands,
        done.passing_command,
        _explanation(history, found),
        times,
        describe_file_changes(at.environment, history, block.checkout_id, str(at.cwd), edits[::-1]),
    )


def _bearing(edit: Message, line: str) -> int:
    changed = set(edit.replaced.splitlines()) ^ set(edit.output.splitlines())
    shared = set(re.findall(r"\w{4,}", line)) & set(re.findall(r"\w{4,}", "\n".join(changed)))
    return len(shared) + 2 * (re.split(r"[/\\]", edit.text)[-1] in line)


def _explanation(history: History, found: KnownFix) -> str:
    later = history.read_messages_after(found.block, found.block.messages.index(found.failure))
    said = (
        one.text for one in later if one.role == "assistant" and one.time <= found.fix_steps.time
    )
    return shorten_line(next(said, ""), 300)
