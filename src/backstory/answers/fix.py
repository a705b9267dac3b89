"""`fix`: what made an error go away."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import chain, islice

from backstory.agents.message import Message
from backstory.answers.describe import describe_file_changes
from backstory.core.errors import BadInput, NoMatch
from backstory.core.terms import split_terms
from backstory.core.text import shorten_line
from backstory.core.time import from_milliseconds, to_milliseconds
from backstory.history.access import Overruling
from backstory.history.analysis.errors import (
    ErrorQuery,
    build_error_queries,
    find_error_line,
    list_indexed_words,
    mask_config_values,
)
from backstory.history.analysis.paths import ProjectRoots, to_absolute_path
from backstory.history.analysis.reasons import CLEAR_REASON_SCORE, find_reason
from backstory.history.reader import History, HistoryBlock, Session
from backstory.history.turns import find_turn_at
from backstory.lessons.lookup import find_lessons
from backstory.lessons.mistakes.causes import find_signs
from backstory.lessons.mistakes.matching import find_lessons_for_error, find_teaching_evidence
from backstory.lessons.mistakes.notes import FIX_MARK
from backstory.lessons.model import Lesson
from backstory.projects.request_context import RequestContext
from backstory.redaction.user_text import redact
from backstory.search.history_index import (
    HistoryFilter,
    HistoryIndex,
    build_all_words_query,
    find_newest_blocks,
)
from backstory.search.known_fixes import KnownFix, find_known_fixes
from backstory.search.overruled import OverrulingLookup

_MAX_FIXES_READ = 30
_MAX_PROMPTS_READ = 100
_MAX_CAUSE_CHARS = 400
_MIN_CAUSE_COVERAGE = 0.4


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
    """The cause that the agent gave, or else what it said on seeing the error."""
    times: int
    """How often the same was done for it."""
    stale: str
    """Which of the edited files have changed or gone since."""
    lesson: str = ""
    """The line of the lesson about this error, if there is one."""
    is_pasted: bool = False
    """Whether the error stood in a prompt."""
    overruled: Overruling | None = None
    """The later turn that rejected, corrected or undid the turn of this fix."""


def find_fixes(
    ctx: RequestContext,
    index: HistoryIndex,
    history: History,
    text: str,
    scope: HistoryFilter,
    limit: int,
) -> list[Fix]:
    """Return the distinct ways in which the error in `text` was fixed before.

    Lessons come first, then the current project's fixes, the commonest and the newest. If there
    is none, the turns in which a person pasted the error, or the agent explained it, are returned.
    A fix that was overruled comes last.
    """
    if not text.strip():
        raise BadInput("Give the error: its line, or the output that has it.")
    text = redact(text)
    queries = build_error_queries(text)
    known_fixes = find_known_fixes(index, history, queries, scope)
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
    lookup = OverrulingLookup(history, index)
    built = (_build_fix(ctx, history, group[0], times=len(group)) for group in groups)
    fixes = _put_overruled_last(history, lookup, built, limit)
    names = [ctx.project] if ctx.request.project else sorted(history.projects.visible_names())
    lessons = find_lessons_for_error(find_lessons(ctx.environment, ctx.settings, names), text)
    lessons.sort(key=lambda lesson: lesson.project != ctx.project)
    taught = [_take_lesson_fix(history, lesson, text, fixes) for lesson in lessons]
    fixes = [*filter(None, taught), *fixes]
    discussed = chain(
        _find_pasted(index, history, queries, scope),
        _find_diagnosed(index, history, queries, scope),
    )
    return fixes[:limit] or _put_overruled_last(history, lookup, discussed, limit)


def _put_overruled_last(
    history: History, lookup: OverrulingLookup, fixes: Iterable[Fix], limit: int
) -> list[Fix]:
    """Return `limit` fixes: those that stand, and then those that were overruled, each marked."""
    standing: list[Fix] = []
    overruled: list[Fix] = []
    for fix in fixes:
        row, _ = history.resolve_ref(fix.ref)
        overruling = lookup.find(find_turn_at(history, row, to_milliseconds(fix.time)))
        (overruled if overruling else standing).append(replace(fix, overruled=overruling))
        if len(standing) == limit:
            break
    return [*standing, *overruled][:limit]


def _take_lesson_fix(history: History, lesson: Lesson, text: str, fixes: list[Fix]) -> Fix | None:
    """Return a lesson as a fix: on one of `fixes` that taught it, which is taken out, or alone."""
    evidence = find_teaching_evidence(lesson)
    occasions = {(item.session, item.turn) for item in lesson.evidence}
    for fix in fixes:
        if (fix.ref, fix.turn) in occasions and not fix.edits:
            fixes.remove(fix)
            return replace(fix, lesson=lesson.text)
    if not evidence:
        return None
    try:
        row, _ = history.resolve_ref(evidence.session)
    except NoMatch:  # It has been forgotten since the lessons were derived.
        return None
    failed, _, passed = evidence.quote.partition(FIX_MARK)
    error = next((sign.line for sign in find_signs(text)), text)
    fix = _start_fix(history.load_sessions([row])[row], evidence.turn, evidence.time, error)
    return replace(fix, failed=failed, passed=passed, times=lesson.sessions, lesson=lesson.text)


def _find_pasted(
    index: HistoryIndex, history: History, queries: list[ErrorQuery], scope: HistoryFilter
) -> Iterator[Fix]:
    """Yield the answered turns whose prompt has the error, the newest first."""
    seen = set()
    for signature, _ in queries:
        query = build_all_words_query(index, "say", list_indexed_words(signature))
        for block, _ in find_newest_blocks(index, history, query, scope, _MAX_PROMPTS_READ):
            if (block.thread, block.turn) in seen:
                continue
            seen.add((block.thread, block.turn))
            turn = history.read_turn(block.thread, block.turn)
            prompts = "\n".join(message.text for message in turn if message.role == "user")
            line = find_error_line(prompts, signature)
            if line and (answer := history.find_turn_answer(block)):
                session = history.load_sessions([block.session])[block.session]
                edits = [item for item in turn if item.role == "edit" and not item.failed]
                yield replace(
                    _start_fix(session, block.turn, answer.time, line),
                    edits=_show_edits(history, block, session, _rank_edits(edits, line)),
                    explanation=_find_cause(turn[1:], line) or shorten_line(answer.text, 500),
                    is_pasted=True,
                )


def _find_diagnosed(
    index: HistoryIndex, history: History, queries: list[ErrorQuery], scope: HistoryFilter
) -> Iterator[Fix]:
    """Yield the turns in which the agent read the error in a log, gave its cause, and then edited.

    No command is seen to fail and then pass where the log is from elsewhere, as from CI.
    """
    seen = set()
    scope = scope._replace(kinds=("command", "read", "tool"))
    for signature, _ in queries:
        query = build_all_words_query(index, "out", list_indexed_words(signature))
        for block, positions in find_newest_blocks(index, history, query, scope, _MAX_FIXES_READ):
            call = block.messages[positions[0]]
            line = "" if call.failed else find_error_line(call.output, signature)
            if not line or (block.thread, block.turn) in seen:
                continue
            seen.add((block.thread, block.turn))
            turn = history.read_turn(block.thread, block.turn)
            later = [message for message in turn if message.time > call.time]
            edits = [message for message in later if message.role == "edit" and not message.failed]
            cause = find_reason(later, split_terms(signature), _MAX_CAUSE_CHARS)
            if edits and cause and cause.coverage >= _MIN_CAUSE_COVERAGE:
                session = history.load_sessions([block.session])[block.session]
                yield replace(
                    _start_fix(session, block.turn, call.time, line),
                    edits=_show_edits(history, block, session, _rank_edits(edits, line)),
                    explanation=cause.text,
                )


def _start_fix(session: Session, turn: int, time: int, error: str) -> Fix:
    """Return a fix that says only when and where an error was met."""
    return Fix(
        ref=session.ref,
        turn=turn,
        agent=session.agent,
        project=session.project,
        time=from_milliseconds(time),
        error=shorten_line(error, 300),
        failed="",
        edits=[],
        commands=[],
        passed="",
        explanation="",
        times=1,
        stale="",
    )


def _build_fix(ctx: RequestContext, history: History, fix: KnownFix, times: int) -> Fix:
    """Return the record that is shown for a fix."""
    block, steps = fix.block, fix.fix_steps
    session = history.load_sessions([block.session])[block.session]
    edits = _rank_edits(steps.edits, fix.error_line)
    return replace(
        _start_fix(session, block.turn, steps.time, fix.error_line),
        failed=shorten_line(steps.failed_command, 300),
        edits=_show_edits(history, block, session, edits),
        commands=steps.commands,
        passed=steps.passing_command,
        explanation=_find_explanation(history, fix),
        times=times,
        stale=describe_file_changes(
            ctx.environment, history, block.checkout_id, str(ctx.cwd), edits[::-1]
        ),
    )


def _show_edits(
    history: History, block: HistoryBlock, session: Session, edits: list[Message]
) -> list[FixEdit]:
    """Return edits with their paths in the project, and the values in private files masked."""
    checkout, _ = history.projects.checkouts[block.checkout_id]
    roots = ProjectRoots([checkout.root or session.cwd])
    shown = []
    for edit in edits:
        path = to_absolute_path(edit.text, edit.cwd)
        old = mask_config_values(path, edit.replaced)
        new = mask_config_values(path, edit.output)
        shown.append(FixEdit(roots.relative_path(path) or path, old, new))
    return shown


def _rank_edits(edits: list[Message], error_line: str) -> list[Message]:
    """Return the edits, those that bear most on an error first."""
    return sorted(edits, key=lambda edit: -_score_relevance(edit, error_line))


def _score_relevance(edit: Message, error_line: str) -> int:
    """Count the words that an edit's changes share with an error, plus 2 if it names the file."""
    changed_lines = set(edit.replaced.splitlines()) ^ set(edit.output.splitlines())
    changed_words = set(re.findall(r"\w{4,}", "\n".join(changed_lines)))
    score = len(changed_words.intersection(re.findall(r"\w{4,}", error_line)))
    file_name = re.split(r"[/\\]", edit.text)[-1]
    return score + 2 if file_name in error_line else score


def _find_explanation(history: History, fix: KnownFix) -> str:
    """Return the cause that the agent gave between the failure and the fix, or its first words."""
    later = history.read_messages_after(fix.block, fix.block.messages.index(fix.failure))
    said = [item for item in later if item.role == "assistant" and item.time <= fix.fix_steps.time]
    return _find_cause(said, fix.error_line) or (shorten_line(said[0].text, 300) if said else "")


def _find_cause(messages: list[Message], error_line: str) -> str:
    """Return the passage that says why an error came, or "" if none clearly does."""
    reason = find_reason(messages, split_terms(error_line), _MAX_CAUSE_CHARS)
    return reason.text if reason and reason.score >= CLEAR_REASON_SCORE else ""
