"""`fix`: what made an error go away."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import islice

from backstory.agents.message import PLAN, Message
from backstory.answers.describe import describe_file_changes
from backstory.core.errors import BadInput, NoMatch
from backstory.core.terms import split_terms
from backstory.core.text import shorten_line
from backstory.core.time import from_milliseconds, to_milliseconds
from backstory.history.access import Overruling
from backstory.history.analysis.errors import (
    build_error_queries,
    find_runs,
    mask_config_values,
)
from backstory.history.analysis.paths import ProjectRoots, to_absolute_path
from backstory.history.analysis.prose import score_substance
from backstory.history.analysis.reasons import CLEAR_REASON_SCORE, extract_result, find_reason
from backstory.history.reader import History, HistoryBlock, Session
from backstory.history.turns import find_turn_at
from backstory.lessons.lookup import find_lessons
from backstory.lessons.mistakes.causes import find_signs
from backstory.lessons.mistakes.matching import find_lessons_for_error, find_teaching_evidence
from backstory.lessons.mistakes.notes import FIX_MARK
from backstory.lessons.mistakes.safety import is_bypass
from backstory.lessons.model import Lesson
from backstory.projects.request_context import RequestContext
from backstory.redaction.user_text import redact
from backstory.search.error_mentions import LOG, PROMPT, ErrorMention, find_error_mentions
from backstory.search.history_index import HistoryFilter, HistoryIndex
from backstory.search.known_fixes import KnownFix, find_known_fixes
from backstory.search.overruled import OverrulingLookup

_MAX_FIXES_READ = 30
_MAX_COMMANDS = 3
_MAX_GO_AHEAD_SUBSTANCE = 1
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
    source: str = ""
    """If no command was seen to fail and then pass, where the error stood: one of `SOURCES`."""
    is_exact: bool = True
    """False if `error` only has nearly all the words of the one that was asked about."""
    outcome: str = ""
    """With a `source`: the start of the agent's last answer, unless `explanation` has it."""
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
    is none, the turns that dealt with the error, or with nearly the same words, are returned.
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
    if fixes:
        return fixes[:limit]
    mentions = find_error_mentions(index, history, text, queries, scope)
    return _put_overruled_last(history, lookup, _follow_mentions(history, mentions), limit)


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


def _follow_mentions(history: History, mentions: list[ErrorMention]) -> Iterator[Fix]:
    """Yield what came of each session's first mention that was dealt with.

    That is its newest, since an error that came again had not been fixed. Near matches count only
    if no exact one was dealt with.
    """
    answered: set[int] = set()
    has_exact = False
    for mention in mentions:
        if has_exact and not mention.is_exact:
            return
        if mention.block.session not in answered and (fix := _follow_mention(history, mention)):
            answered.add(mention.block.session)
            has_exact = mention.is_exact
            yield fix


def _follow_mention(history: History, mention: ErrorMention) -> Fix | None:
    """Return the cause of a mentioned error and what was done, or None if it was passed over."""
    block, message, line, source, is_exact = mention
    later = _read_sequel(history, block, message)
    edits = [item for item in later if item.role == "edit" and not item.failed]
    commands = _list_related_commands(later, line)
    answer = next((item.text for item in reversed(later) if item.final), "")
    # A prompt only complains, whereas a plan or the agent may give the cause with the error.
    speech = later if source == PROMPT else [message, *later]
    if source in (PROMPT, PLAN):
        is_dealt_with = bool(answer)
    elif source == LOG:  # A log has many lines that nobody cares about.
        reason = find_reason(later, split_terms(line), _MAX_CAUSE_CHARS)
        is_dealt_with = bool(edits and reason and reason.coverage >= _MIN_CAUSE_COVERAGE)
    else:
        is_dealt_with = bool(edits or commands)
    if not is_dealt_with:
        return None
    session = history.load_sessions([block.session])[block.session]
    outcome = extract_result(answer, _MAX_CAUSE_CHARS) if answer else ""
    explanation = _find_cause(speech, line) or outcome
    return replace(
        _start_fix(session, block.turn, message.time, line),
        edits=_show_edits(history, block, session, _rank_edits(edits, line)),
        commands=commands,
        explanation=explanation,
        source=source,
        is_exact=is_exact,
        outcome="" if outcome[:60] in explanation else outcome,
    )


def _read_sequel(history: History, block: HistoryBlock, message: Message) -> list[Message]:
    """Return the rest of a message's turn, and the next turn if only a go-ahead was awaited."""
    turn = history.read_turn(block.thread, block.turn)
    later = turn[turn.index(message) + 1 :] if message in turn else []
    if not any(item.role == "edit" for item in later):
        following = history.read_turn(block.thread, block.turn + 1)
        if following and score_substance(following[0].text) <= _MAX_GO_AHEAD_SUBSTANCE:
            later += following[1:]
    return later


def _list_related_commands(messages: list[Message], error_line: str) -> list[str]:
    """Return the first commands that worked and share a word with an error, other than git's."""
    terms = {term for term in split_terms(error_line) if len(term) > 3}
    related = (
        run.step.text
        for message in messages
        if message.role == "command" and not message.failed
        for run in find_runs(message)
        if not (run.step.text.startswith(("git ", "gh ")) or is_bypass(run.step.text))
        and terms.intersection(split_terms(run.step.text))
    )
    return list(dict.fromkeys(related))[:_MAX_COMMANDS]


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
