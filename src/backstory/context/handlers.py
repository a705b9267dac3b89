"""What happens on a client's events. Each imports only what it needs: a person is waiting."""

from pathlib import Path
from typing import TYPE_CHECKING

from backstory.agents.message import Message
from backstory.core.errors import BackstoryError, BadInput
from backstory.core.paths import Environment
from backstory.core.settings import load_settings
from backstory.core.text import replace_surrogates, strip_frames
from backstory.store.markers import (
    is_event_seen,
    mark_event_seen,
    pop_brief_gap,
    record_brief,
    record_turn_end,
    unmark_event_seen,
)
from backstory.store.request import OWNER, record_speaker, resolve_speaker

if TYPE_CHECKING:
    from datetime import datetime


_WAIT_SECONDS = 0.3
_OPENING, _COMPACTION = "opening", "compaction"


def handle_prompt(
    environment: Environment,
    agent: str,
    session: str,
    cwd: str,
    text: str,
    now: "datetime | None" = None,
) -> str:
    """What this prompt is about, or nothing. It never waits for the index."""
    from backstory.context.sources import PROMPT, Event, run_sources

    if not session:
        raise BadInput("The event names no session, so a recall could not be kept from repeating.")
    speaker = record_speaker(environment, session)
    event = Event(
        PROMPT,
        environment,
        load_settings(environment.config_file),
        agent=agent,
        session=session,
        cwd=cwd,
        speaker=speaker,
        now=now,
        prompt=strip_frames(replace_surrogates(text)),
    )
    return run_sources(event) or _late_brief(environment, agent, session, cwd)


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


def handle_prompt_with_brief(
    environment: Environment, agent: str, session: str, cwd: str, text: str, *, starts_session: bool
) -> str:
    """The recall, after any brief that the client could not be given sooner.

    That is the first, if a prompt `opens` its sessions, or the one after a compaction.
    """
    is_first = starts_session and session and not is_event_seen(environment, session, _OPENING)
    if not (is_first or is_event_seen(environment, session, _COMPACTION)):
        return handle_prompt(environment, agent, session, cwd, text)
    source = "startup" if is_first else "compact"
    parts = [handle_session_start(environment, agent, session, cwd, source, "")]
    try:
        parts.append(handle_prompt(environment, agent, session, cwd, text))
    except (BackstoryError, OSError) as error:  # The brief is still worth having.
        from backstory.store import log

        log.report_error(environment.logs_dir, f"hook {agent}", error)
    # Noted last, so that a hook that runs out of time leaves the brief to the next prompt.
    if is_first and not mark_event_seen(environment, session, _OPENING):
        del parts[0]
    return "\n".join(filter(None, parts))


def handle_compaction_start(environment: Environment, session: str) -> None:
    """For a client that says nothing once it is over."""
    mark_event_seen(environment, session, _COMPACTION)


def handle_session_start(
    environment: Environment, agent: str, session: str, cwd: str, source: str, transcript: str
) -> str:
    """The brief, unless the conversation already has it."""
    record_speaker(environment, session)
    unmark_event_seen(environment, session, _COMPACTION)
    if source in ("fork", "compact"):
        from backstory.context.injections import InjectionLog

        injections = InjectionLog(environment)
        (injections.record_fork if source == "fork" else injections.offer_facts_again)(session)
    try:
        if source in ("resume", "fork"):
            return ""
        occasion = "compaction" if source == "compact" else "start"
        return _brief(environment, f"{agent}:{session}" * bool(session), cwd, occasion, transcript)
    finally:
        try:
            start_catch_up_job(environment)
        except OSError as error:  # A store that cannot be written can still be read.
            from backstory.store import log

            log.report_error(environment.logs_dir, f"hook {agent}", error)


def handle_subagent_start(environment: Environment, agent: str, session: str, cwd: str) -> str:
    return _brief(environment, f"{agent}:{session}" * bool(session), cwd, "subagent", "")


def _brief(environment: Environment, session: str, cwd: str, occasion: str, transcript: str) -> str:
    import sqlite3

    from backstory.context.brief import BriefBuilder
    from backstory.context.sources import make_hook_context
    from backstory.store.memory_index import open_without_refresh

    at = make_hook_context(environment, session, cwd)
    briefing = BriefBuilder(at, occasion, Path(transcript) if transcript else None)
    try:
        with open_without_refresh(environment.cache_dir, timeout=_WAIT_SECONDS) as knowledge:
            text, covered = briefing.build(knowledge), briefing.newest_indexed_time(knowledge)
    except sqlite3.Error:  # The job makes it anew.
        text, covered = briefing.build(None), 0
    if occasion == "start":
        record_brief(environment, at.caller.session, covered)
    return text


def _late_brief(environment: Environment, agent: str, session: str, cwd: str) -> str:
    """Once the job that the session's start set off has ended, and only if it found more."""
    if not (span := pop_brief_gap(environment, session)):
        return ""
    import sqlite3
    from contextlib import suppress

    from backstory.store.memory_index import open_without_refresh

    with (
        suppress(sqlite3.Error),
        open_without_refresh(environment.cache_dir, timeout=_WAIT_SECONDS) as knowledge,
    ):
        if knowledge and knowledge.has_digest_between(*span):
            from backstory.context.brief import BRIEF_START, BriefBuilder
            from backstory.context.sources import make_hook_context

            at = make_hook_context(environment, f"{agent}:{session}", cwd)
            return BriefBuilder(at, BRIEF_START).build_late(knowledge, *span)
    return ""


def handle_turn_end(environment: Environment, session: str, *, is_last: bool) -> None:
    if session:
        record_turn_end(environment, session, is_last=is_last)
    start_catch_up_job(environment)


def start_catch_up_job(environment: Environment) -> None:
    from backstory.store.transaction import launch_job

    launch_job(environment)
