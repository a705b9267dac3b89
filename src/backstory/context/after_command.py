"""After a command fails with a known error: the command or setting that mended it."""

import zlib
from contextlib import closing

from backstory.agents.entries import Message
from backstory.agents.registry import AGENT_TITLES
from backstory.base.environment import Environment
from backstory.base.settings import Settings
from backstory.base.sqlite import HOOK_DB_TIMEOUT
from backstory.base.text import format_turn_ref, shorten_line, truncate_bytes
from backstory.base.times import aware_or_now, from_milliseconds
from backstory.context.fix_lines import describe_fix
from backstory.context.injections import Injection, InjectionLog
from backstory.context.prompt import Prompt
from backstory.context.since_then import describe_file_changes
from backstory.history.database import open_history_for_reading
from backstory.history.errors import ErrorQuery
from backstory.history.sessions import History
from backstory.search import postings
from backstory.search.known_fixes import find_known_fixes

_CANDIDATES, _BYTES_AT_MOST = 40, 700


def build_fix_hint(
    environment: Environment,
    settings: Settings,
    prompt: Prompt,
    failure: Message,
    error_queries: list[ErrorQuery],
) -> str:
    """An old edit of code is no help, so only a fix that left the code alone is told."""
    injections, marks = InjectionLog(environment), [one.signature for one in error_queries]
    with closing(open_history_for_reading(environment.history_file, timeout=HOOK_DB_TIMEOUT)) as db:
        history = History(db, environment, settings)
        known, lineage = history.projects, history.load_fork_chain(prompt.agent, prompt.session)
        if (
            not known.checkouts
            or known.is_folder_excluded(prompt.cwd)
            or known.is_message_excluded(failure)
        ):
            return ""
        here = known.checkout_ids_for_folder(prompt.cwd)
        scope = postings.HistoryFilter(
            checkout_ids=here if settings.recall_scope == "project" else None,
            excluded_sessions=tuple(row for row in lineage.values() if row),
        )
        with postings.open_history_index(db, environment.cache_dir) as index:
            found = [
                one
                for one in find_known_fixes(index, history, error_queries, scope, _CANDIDATES)
                if one.fix_steps.is_setup_only and one.fix_steps.is_short
            ]
        if not found:
            return ""
        best = max(found, key=lambda one: (one.block.checkout_id in here, one.fix_steps.time))
        session = history.load_sessions([best.block.session])[best.block.session]
        change = describe_file_changes(
            environment, history, best.block.checkout_id, prompt.cwd, best.fix_steps.edits
        )
    value = f"{zlib.crc32(marks[0].encode()):08x}"
    if injections.was_value_offered(value, lineage):
        return ""
    day = from_milliseconds(best.fix_steps.time).astimezone().date()
    agent = AGENT_TITLES.get(session.agent, session.agent)
    head = f"This error came up on {day}, in {agent}, project {session.project}:"
    tail = f"Take care: {change}.\n" * bool(change)
    tail += f"The whole turn: backstory show {format_turn_ref(session.ref, best.block.turn)}"
    text = "\n".join(
        [
            head,
            shorten_line(best.error_line, 160),
            truncate_bytes(describe_fix(best.fix_steps), _BYTES_AT_MOST - 250),
            tail,
        ]
    )
    one = Injection(
        aware_or_now(None),
        prompt.agent,
        prompt.session,
        session.ref,
        best.block.turn,
        1.0,
        1.0,
        marks[0].split(),
        text,
    )
    return text if injections.claim(one, value, replaces=False) else ""
