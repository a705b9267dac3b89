"""After a command fails with a known error: its lesson, or else what fixed it before.

Most output that mentions an error is no failure, so each step imports only what it needs.
"""

import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from backstory.agents.message import Message
from backstory.agents.registry import AGENT_TITLES
from backstory.answers.describe import describe_file_changes, describe_fix
from backstory.context.sources import Candidate, Event
from backstory.core.text import format_turn_ref, shorten_line, strip_control_chars, truncate_bytes
from backstory.core.time import from_milliseconds, to_local
from backstory.history.analysis.errors import (
    ErrorQuery,
    build_error_queries,
    find_errors,
    find_runs,
    has_failed,
)
from backstory.history.analysis.shell import split_words
from backstory.lessons.mistakes.causes import MODULE, find_signs
from backstory.lessons.mistakes.commands import normalize_folder, parse_commands
from backstory.lessons.mistakes.failures import Failure, find_failures
from backstory.lessons.mistakes.matching import find_lesson_for_failures, find_teaching_evidence
from backstory.lessons.model import ACTIVE, DISMISSED, LESSON_REF_PREFIX, RETIRED, Lesson

if TYPE_CHECKING:
    from backstory.history.reader import History, Session
    from backstory.search.known_fixes import KnownFix


_MAX_FAILURES_READ = 40
_MAX_FIXES_CHECKED = 3
_MAX_STEPS_BYTES = 450
_REDACTED = r"\[redacted[^]]*\]"


def offer_fix(event: Event) -> Iterator[Candidate]:
    """Yield the lesson about a command's failure, or else what fixed the same error before."""
    call = event.call._replace(output=strip_control_chars(event.call.output[-200_000:]))
    failures = find_failures(call, normalize_folder(event.cwd))
    runs = find_runs(call)
    if not (failures or has_failed(call, runs) or (runs and call.exit_code is None)):
        return
    may_be_forgotten = event.watch_for_forget() if failures else None
    if may_be_forgotten and (lesson := _find_lesson(event, call, failures)):
        # What was dismissed or has stopped working is not offered in other words either.
        if lesson.status == ACTIVE:
            yield from _offer_lesson(event, lesson, failures[0], may_be_forgotten)
    else:
        yield from _offer_known_fix(event, call)


def _find_lesson(event: Event, call: Message, failures: Sequence[Failure]) -> Lesson | None:
    """Return the lesson about a failure, preferring one that is in use."""
    from backstory.lessons.lookup import find_lessons

    projects = event.history.projects
    if event.is_folder_excluded or projects.is_message_excluded(call):
        return None
    names = [projects.find_by_folder(event.cwd) or ""]
    statuses = (ACTIVE, DISMISSED, RETIRED)
    lessons = find_lessons(event.environment, event.settings, names, statuses)
    active = [lesson for lesson in lessons if lesson.status == ACTIVE]
    return find_lesson_for_failures(active, failures) or find_lesson_for_failures(lessons, failures)


def _offer_lesson(
    event: Event, lesson: Lesson, failure: Failure, may_be_forgotten: Callable[[], bool]
) -> Iterator[Candidate]:
    """Yield a lesson's line, on record as a quotation of the session that taught it."""
    from backstory.lessons.store import read_cached_lessons

    evidence = find_teaching_evidence(lesson)
    if not evidence:  # It is the machine's, and another project taught it.
        versions = read_cached_lessons(event.environment, event.settings, [], [])
        sources = (version for version in versions if version.ref == lesson.ref)
        evidence = next(map(find_teaching_evidence, sources), None)
    if not evidence:
        return
    if lesson.sessions == 1 and evidence.session.partition(":")[2] in event.fork_chain:
        return  # This conversation found it out itself.
    yield Candidate(
        evidence.session,
        lesson.text,
        matched=[lesson.ref, failure.kind],
        turn=evidence.turn,
        key=lesson.ref.removeprefix(LESSON_REF_PREFIX),
        is_repeat_from_any_ref=True,
        may_be_forgotten=may_be_forgotten,
    )


def _offer_known_fix(event: Event, call: Message) -> Iterator[Candidate]:
    """Yield what fixed the command's error in an earlier session. A session gets one per error."""
    from backstory.history.clean import clean_text

    output = clean_text(call.output, 6_000)
    errors = find_errors(output)
    if not errors or errors[0].is_code_error:
        return
    queries = build_error_queries(output)
    may_be_forgotten = event.watch_for_forget()
    if not (fix := _find_best_fix(event, call, queries)):
        return
    session = event.history.load_sessions([fix.block.session])[fix.block.session]
    signature = queries[0].signature
    yield Candidate(
        session.ref,
        _format_hint(event, session, fix),
        matched=signature.split(),
        turn=fix.block.turn,
        key=f"{zlib.crc32(signature.encode()):08x}",
        is_repeat_from_any_ref=True,
        may_be_forgotten=may_be_forgotten,
    )


def _find_best_fix(event: Event, failure: Message, queries: list[ErrorQuery]) -> "KnownFix | None":
    """Return the newest short fix for an error, preferring those of the current project.

    An old edit of code is no help, so only a fix that left the code alone counts.
    """
    from backstory.search.history_index import (
        HistoryFilter,
        HistoryIndexUnusable,
        open_history_index,
    )
    from backstory.search.known_fixes import find_known_fixes

    history = event.history
    projects = history.projects
    if not projects.checkouts or event.is_folder_excluded or projects.is_message_excluded(failure):
        return None
    checkout_ids = event.checkout_ids
    scope = HistoryFilter(
        checkout_ids=checkout_ids if event.settings.recall_scope == "project" else None,
        excluded_sessions=tuple(row for row in event.fork_chain.values() if row),
    )
    try:
        with open_history_index(history.db, event.environment.cache_dir) as index:
            fixes = list(find_known_fixes(index, history, queries, scope, _MAX_FAILURES_READ))
    except HistoryIndexUnusable:  # The job at the end of the turn rebuilds it.
        return None
    fixes = [fix for fix in fixes if fix.fix_steps.is_setup_only and fix.fix_steps.is_short]
    fixes.sort(key=lambda fix: (fix.block.checkout_id not in checkout_ids, -fix.fix_steps.time))
    return next((fix for fix in fixes[:_MAX_FIXES_CHECKED] if _is_safe(history, fix)), None)


def _is_safe(history: "History", fix: "KnownFix") -> bool:
    """Return whether a fix destroys nothing, and has no command that an output asked for."""
    from backstory.lessons.mistakes.safety import is_destructive, is_dictated

    steps = fix.fix_steps
    earlier = list(history.read_messages(fix.block.session, 0, steps.time))
    missing = next((sign.name for sign in find_signs(fix.error_line) if sign.kind == MODULE), "")
    old_words = set(split_words(steps.failed_command))
    for line in (*steps.commands, steps.passing_command):
        for command in parse_commands(Message("command", line)):
            words = [word for word in (*command.variables, *command.words) if word not in old_words]
            if words and (is_destructive(command) or is_dictated(command, words, earlier, missing)):
                return False
    return True


def _format_hint(event: Event, session: "Session", fix: "KnownFix") -> str:
    """Say when the error came up, what fixed it, and which edited files have changed since."""
    day = to_local(from_milliseconds(fix.fix_steps.time)).date()
    agent = AGENT_TITLES.get(session.agent, session.agent)
    lines = [
        f"This error came up on {day}, in {agent}, project {session.project}:",
        shorten_line(fix.error_line, 160),
        truncate_bytes(re.sub(_REDACTED, "…", describe_fix(fix.fix_steps)), _MAX_STEPS_BYTES),
    ]
    change = describe_file_changes(
        event.environment, event.history, fix.block.checkout_id, event.cwd, fix.fix_steps.edits
    )
    if change:
        lines.append(f"Take care: {change}.")
    lines.append(f"The whole turn: backstory show {format_turn_ref(session.ref, fix.block.turn)}")
    return "\n".join(lines)
