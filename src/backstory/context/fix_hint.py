"""After a command fails with a known error: the command or setting that fixed it before.

Most output that mentions an error is no failure, so each step imports only what it needs.
"""

import zlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

from backstory.agents.message import Message
from backstory.agents.registry import AGENT_TITLES
from backstory.answers.describe import describe_file_changes, describe_fix
from backstory.context.sources import Candidate, Event
from backstory.core.text import format_turn_ref, shorten_line, strip_control_chars, truncate_bytes
from backstory.core.time import from_milliseconds
from backstory.history.analysis.errors import (
    ErrorQuery,
    build_error_queries,
    find_errors,
    find_runs,
    has_failed,
)

if TYPE_CHECKING:
    from backstory.history.reader import Session
    from backstory.search.known_fixes import KnownFix


_MAX_FAILURES_READ = 40
_MAX_STEPS_BYTES = 450


def offer_known_fix(event: Event) -> Iterator[Candidate]:
    """Yield what fixed the command's error in an earlier session. A session gets one per error."""
    call = event.call._replace(output=strip_control_chars(event.call.output[-200_000:]))
    runs = find_runs(call)
    if not (has_failed(call, runs) or (runs and call.exit_code is None)):
        return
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
    checkout_ids = projects.checkout_ids_for_folder(event.cwd)
    scope = HistoryFilter(
        checkout_ids=checkout_ids if event.settings.recall_scope == "project" else None,
        excluded_sessions=tuple(row for row in event.fork_chain.values() if row),
    )
    try:
        with open_history_index(history.db, event.environment.cache_dir) as index:
            fixes = list(find_known_fixes(index, history, queries, scope, _MAX_FAILURES_READ))
    except HistoryIndexUnusable:  # The job at the end of the turn rebuilds it.
        return None
    return max(
        (fix for fix in fixes if fix.fix_steps.is_setup_only and fix.fix_steps.is_short),
        key=lambda fix: (fix.block.checkout_id in checkout_ids, fix.fix_steps.time),
        default=None,
    )


def _format_hint(event: Event, session: "Session", fix: "KnownFix") -> str:
    """Say when the error came up, what fixed it, and which edited files have changed since."""
    day = from_milliseconds(fix.fix_steps.time).astimezone().date()
    agent = AGENT_TITLES.get(session.agent, session.agent)
    lines = [
        f"This error came up on {day}, in {agent}, project {session.project}:",
        shorten_line(fix.error_line, 160),
        truncate_bytes(describe_fix(fix.fix_steps), _MAX_STEPS_BYTES),
    ]
    change = describe_file_changes(
        event.environment, event.history, fix.block.checkout_id, event.cwd, fix.fix_steps.edits
    )
    if change:
        lines.append(f"Take care: {change}.")
    lines.append(f"The whole turn: backstory show {format_turn_ref(session.ref, fix.block.turn)}")
    return "\n".join(lines)
