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
from backstory.history.analysis.paths import ProjectRoots, to_absolute_path
from backstory.history.reader import History
from backstory.projects.request_context import RequestContext
from backstory.redaction.user_text import redact
from backstory.search.history_index import HistoryFilter, HistoryIndex
from backstory.search.known_fixes import KnownFix, find_known_fixes

_MAX_FIXES_READ = 30


@dataclass(frozen=True)
class FixEdit:
    """One edit of a file that was part of a fix."""

    path: str
    old: str
    new: str


@dataclass(frozen=True)
class Fix:
    """What a past session did between a command's failure and its success."""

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
    ctx: RequestContext,
    index: HistoryIndex,
    history: History,
    text: str,
    scope: HistoryFilter,
    limit: int,
) -> list[Fix]:
    """Return the distinct ways in which the error in `text` was fixed before.

    Those of the current project come first, then the commonest, then the newest.
    """
    if not text.strip():
        raise BadInput("Give the error: its line, or the output that has it.")
    known_fixes = find_known_fixes(index, history, build_error_queries(redact(text)), scope)
    by_method: dict[object, list[KnownFix]] = {}
    for fix in islice(known_fixes, _MAX_FIXES_READ):
        steps = fix.fix_steps
        changed_command = steps.passing_command if steps.is_command_changed else None
        method = (*steps.commands, changed_command, *(edit.output for edit in steps.edits))
        by_method.setdefault(method, []).append(fix)
    checkout_ids = history.projects.checkout_ids_for_project(ctx.project)
    groups = sorted(
        by_method.values(),
        key=lambda group: (group[0].block.checkout_id not in checkout_ids, -len(group)),
    )
    return [_build_fix(ctx, history, group[0], times=len(group)) for group in groups[:limit]]


def _build_fix(ctx: RequestContext, history: History, fix: KnownFix, times: int) -> Fix:
    """Return the record that is shown for a fix, with the values in private files masked."""
    block, steps = fix.block, fix.fix_steps
    session = history.load_sessions([block.session])[block.session]
    checkout, _ = history.projects.checkouts[block.checkout_id]
    roots = ProjectRoots([checkout.root or session.cwd])
    edits = sorted(steps.edits, key=lambda edit: -_score_relevance(edit, fix.error_line))
    shown_edits = []
    for edit in edits:
        path = to_absolute_path(edit.text, edit.cwd)
        old = mask_config_values(path, edit.replaced)
        new = mask_config_values(path, edit.output)
        shown_edits.append(FixEdit(roots.relative_path(path) or path, old, new))
    return Fix(
        ref=session.ref,
        turn=block.turn,
        agent=session.agent,
        project=session.project,
        time=from_milliseconds(steps.time),
        error=shorten_line(fix.error_line, 300),
        failed=shorten_line(steps.failed_command, 300),
        edits=shown_edits,
        commands=steps.commands,
        passed=steps.passing_command,
        explanation=_find_explanation(history, fix),
        times=times,
        stale=describe_file_changes(
            ctx.environment, history, block.checkout_id, str(ctx.cwd), edits[::-1]
        ),
    )


def _score_relevance(edit: Message, error_line: str) -> int:
    """Count the words that an edit's changes share with an error, plus 2 if it names the file."""
    changed_lines = set(edit.replaced.splitlines()) ^ set(edit.output.splitlines())
    changed_words = set(re.findall(r"\w{4,}", "\n".join(changed_lines)))
    score = len(changed_words.intersection(re.findall(r"\w{4,}", error_line)))
    file_name = re.split(r"[/\\]", edit.text)[-1]
    return score + 2 if file_name in error_line else score


def _find_explanation(history: History, fix: KnownFix) -> str:
    """Return the first thing that the agent said between the failure and the fix, or ""."""
    for message in history.read_messages_after(fix.block, fix.block.messages.index(fix.failure)):
        if message.role == "assistant" and message.time <= fix.fix_steps.time:
            return shorten_line(message.text, 300)
    return ""
