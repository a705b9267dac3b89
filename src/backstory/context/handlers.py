"""What happens on each of a client's events.

A person is waiting, so each handler imports only what it needs.
"""

from contextlib import suppress
from datetime import datetime
from pathlib import Path

from backstory.agents.message import TYPED, Message
from backstory.core.errors import BackstoryError, BadInput
from backstory.core.paths import Environment
from backstory.core.settings import load_settings
from backstory.core.text import replace_surrogates
from backstory.store import markers
from backstory.store.request import OWNER, record_speaker, resolve_speaker

# Keys of the markers for "has had its first brief" and "is owed a brief after a compaction".
_OPENING = "opening"
_COMPACTION = "compaction"


def handle_prompt(
    environment: Environment,
    agent: str,
    session: str,
    cwd: str,
    text: str,
    now: datetime | None = None,
) -> str:
    """Return what is recalled for a prompt, or "". This never waits for the index.

    Only what a person typed is looked up, without any wrapper or `<private>` part.
    """
    from backstory.agents.prompts import parse_prompt
    from backstory.context.sources import PROMPT, Event, run_sources

    if not session:
        raise BadInput("The event names no session, so a recall could not be kept from repeating.")
    speaker = record_speaker(environment, session)
    prompt = parse_prompt(replace_surrogates(text), cwd)
    if prompt.origin != TYPED:
        from backstory.context.injections import InjectionLog

        InjectionLog(environment).record_silence(agent, session, "nobody typed the prompt")
        return _build_late_brief(environment, agent, session, cwd)
    event = Event(
        PROMPT,
        environment,
        load_settings(environment.config_file),
        agent=agent,
        session=session,
        cwd=cwd,
        speaker=speaker,
        now=now,
        prompt=prompt.text,
    )
    return run_sources(event) or _build_late_brief(environment, agent, session, cwd)


def handle_prompt_with_brief(
    environment: Environment, agent: str, session: str, cwd: str, text: str, *, starts_session: bool
) -> str:
    """Return the recall for a prompt, after any brief that the client could not be given sooner.

    That is the first brief, for a client whose prompts start its sessions, or the one after a
    compaction.
    """
    is_first = (
        starts_session and session and not markers.is_event_seen(environment, session, _OPENING)
    )
    if not (is_first or markers.is_event_seen(environment, session, _COMPACTION)):
        return handle_prompt(environment, agent, session, cwd, text)
    cause = "startup" if is_first else "compact"
    brief = handle_session_start(environment, agent, session, cwd, cause=cause)
    try:
        recall = handle_prompt(environment, agent, session, cwd, text)
    except (BackstoryError, OSError) as error:  # The brief is still worth having.
        _log_error(environment, agent, error)
        recall = ""
    # Marked last, so that a hook that runs out of time leaves the brief to the next prompt.
    if is_first and not markers.mark_event_seen(environment, session, _OPENING):
        return recall
    return "\n".join(filter(None, [brief, recall]))


def handle_tool_use(
    environment: Environment, agent: str, session: str, cwd: str, call: Message, paths: list[str]
) -> str:
    """Return at most one hint about a finished tool call. Most get none, and must cost little.

    `call` has the command, if the tool ran one, and `paths` has the files that a file tool touched.
    """
    if not session or resolve_speaker(environment, None, session) != OWNER:
        return ""
    settings = load_settings(environment.config_file)
    if not settings.features_hints:
        return ""
    from backstory.context.sources import TOOL_CALL, Event, run_sources

    event = Event(
        TOOL_CALL,
        environment,
        settings,
        agent=agent,
        session=session,
        cwd=cwd,
        call=call,
        paths=paths,
    )
    return run_sources(event)


def handle_session_start(
    environment: Environment,
    agent: str,
    session: str,
    cwd: str,
    *,
    cause: str,
    transcript: str = "",
) -> str:
    """Start the background job, and return the brief unless the conversation already has it.

    `cause` is Claude Code's word for it, such as `startup`, `resume`, `fork` or `compact`.
    """
    record_speaker(environment, session)
    markers.unmark_event_seen(environment, session, _COMPACTION)
    if cause in ("fork", "compact"):
        from backstory.context.injections import InjectionLog

        if cause == "fork":
            InjectionLog(environment).record_fork(session)
        else:
            InjectionLog(environment).offer_facts_again(session)
    try:
        if cause in ("resume", "fork"):
            return ""
        trigger = "compaction" if cause == "compact" else "start"
        return _build_brief(
            environment, agent, session, cwd, trigger=trigger, transcript=transcript
        )
    finally:
        try:
            _start_job(environment)
        except OSError as error:  # A store that cannot be written can still be read.
            _log_error(environment, agent, error)


def handle_subagent_start(environment: Environment, agent: str, session: str, cwd: str) -> str:
    """Return the smaller brief that a subagent gets."""
    return _build_brief(environment, agent, session, cwd, trigger="subagent")


def handle_compaction_start(environment: Environment, session: str) -> None:
    """Have the next prompt bring the brief, for a client with no event after a compaction."""
    markers.mark_event_seen(environment, session, _COMPACTION)


def handle_turn_end(environment: Environment, session: str, *, is_last: bool) -> None:
    """Record that a turn has ended, and start the background job that indexes it."""
    if session:
        markers.record_turn_end(environment, session, is_last=is_last)
    _start_job(environment)


def _build_brief(
    environment: Environment,
    agent: str,
    session: str,
    cwd: str,
    *,
    trigger: str,
    transcript: str = "",
) -> str:
    """Return the brief from the index as it is. At a start, record what time it covers."""
    import sqlite3

    from backstory.context.brief import BRIEF_START, BriefBuilder
    from backstory.context.sources import make_hook_context
    from backstory.store.history_db import HOOK_DB_TIMEOUT
    from backstory.store.memory_index import open_memory_index_read_only

    ctx = make_hook_context(environment, f"{agent}:{session}" if session else "", cwd)
    builder = BriefBuilder(ctx, trigger, Path(transcript) if transcript else None)
    try:
        with open_memory_index_read_only(environment.cache_dir, timeout=HOOK_DB_TIMEOUT) as index:
            text = builder.send(index)
            covered_until = builder.newest_indexed_time(index)
    except sqlite3.Error:  # The job rebuilds the index.
        text = builder.send(None)
        covered_until = 0
    if trigger == BRIEF_START:
        markers.record_brief(environment, ctx.caller.session, covered_until)
    return text


def _build_late_brief(environment: Environment, agent: str, session: str, cwd: str) -> str:
    """Return the work that the session's brief missed, once, after the job has indexed it."""
    if not (gap := markers.pop_brief_gap(environment, session)):
        return ""
    import sqlite3

    from backstory.store.history_db import HOOK_DB_TIMEOUT
    from backstory.store.memory_index import open_memory_index_read_only

    with (
        suppress(sqlite3.Error),
        open_memory_index_read_only(environment.cache_dir, timeout=HOOK_DB_TIMEOUT) as index,
    ):
        if index and index.has_digest_between(*gap):
            from backstory.context.brief import BRIEF_START, BriefBuilder
            from backstory.context.sources import make_hook_context

            ctx = make_hook_context(environment, f"{agent}:{session}", cwd)
            return BriefBuilder(ctx, BRIEF_START).send_late(index, *gap)
    return ""


def _start_job(environment: Environment) -> None:
    """Start the background job that catches up on transcripts, without waiting for it."""
    from backstory.store.transaction import launch_job

    launch_job(environment)


def _log_error(environment: Environment, agent: str, error: Exception) -> None:
    """Write an error to Backstory's log, as a failure of this agent's hook."""
    from backstory.store import log

    log.report_error(environment.logs_dir, f"hook {agent}", error)
