"""What happens on a client's events. Each imports only what it needs: a person is waiting."""

from pathlib import Path
from typing import TYPE_CHECKING

from backstory.agents import signs
from backstory.base.environment import Environment
from backstory.base.errors import BackstoryError, BadInput

if TYPE_CHECKING:
    from datetime import datetime

    from backstory.actions.standpoint import Standpoint

_WAIT_SECONDS = 0.3
_OPENING, _COMPACTION = "opening", "compaction"


def prompt_typed(
    environment: Environment,
    agent: str,
    session: str,
    cwd: str,
    text: str,
    now: "datetime | None" = None,
) -> str:
    """What this prompt is about, or nothing. It never waits for the index."""
    from backstory.agents.speaker import note_speaker
    from backstory.base import log
    from backstory.base.settings import load_settings
    from backstory.base.times import aware
    from backstory.context.prompt import Here, Prompt
    from backstory.context.recall import Recall
    from backstory.search.postings import PostingsUnusable

    if not session:
        raise BadInput("The event names no session, so a recall could not be kept from repeating.")
    prompt = Prompt(text, agent, session, cwd, note_speaker(environment, session))
    recall = Recall(environment, load_settings(environment.config_file), prompt, aware(now))
    try:
        where = (environment, f"{agent}:{session}", cwd)
        recall.gather(
            Here(lambda: _facts_of_project(*where), lambda one: change_since(*where, one))
        )
    except PostingsUnusable as error:
        catch_up(environment)
        log.report(environment.logs, f"hook {agent}", error)
    return recall.text or _late_brief(environment, agent, session, cwd)


def prompt_with_brief(
    environment: Environment, agent: str, session: str, cwd: str, text: str, *, opens: bool
) -> str:
    """The recall, after any brief that the client could not be given sooner.

    That is the first, if a prompt `opens` its sessions, or the one after a compaction.
    """
    is_first = opens and session and not signs.was_heard(environment, session, _OPENING)
    if not (is_first or signs.was_heard(environment, session, _COMPACTION)):
        return prompt_typed(environment, agent, session, cwd, text)
    source = "startup" if is_first else "compact"
    parts = [session_started(environment, agent, session, cwd, source, "")]
    try:
        parts.append(prompt_typed(environment, agent, session, cwd, text))
    except (BackstoryError, OSError) as error:  # The brief is still worth having.
        from backstory.base import log

        log.report(environment.logs, f"hook {agent}", error)
    # Noted last, so that a hook that runs out of time leaves the brief to the next prompt.
    if is_first and not signs.is_first_to_hear(environment, session, _OPENING):
        del parts[0]
    return "\n".join(filter(None, parts))


def compaction_began(environment: Environment, session: str) -> None:
    """For a client that says nothing once it is over."""
    signs.is_first_to_hear(environment, session, _COMPACTION)


def standpoint_of(environment: Environment, session: str, cwd: str) -> "Standpoint":
    from backstory.actions.request import Request
    from backstory.actions.standpoint import Standpoint
    from backstory.base.times import aware

    request = Request(
        environment, Path(cwd), lambda: aware(None), str, lambda _: None, None, session
    )
    return Standpoint(request, in_haste=True)


def change_since(environment: Environment, session: str, cwd: str, cites: str) -> str:
    from backstory.actions import staleness

    return staleness.change_since(standpoint_of(environment, session, cwd), cites)


def _facts_of_project(environment: Environment, session: str, cwd: str) -> str:
    from backstory.actions.facts.shelves import Shelves
    from backstory.facts import scopes
    from backstory.search.fact_index import source_of

    at = standpoint_of(environment, session, cwd)
    return source_of(Shelves(at).of(scopes.of_project(at.choice.name)))


def session_started(
    environment: Environment, agent: str, session: str, cwd: str, source: str, transcript: str
) -> str:
    """The brief, unless the conversation already has it."""
    from backstory.agents.speaker import note_speaker

    note_speaker(environment, session)
    signs.unhear(environment, session, _COMPACTION)
    if source in ("fork", "compact"):
        from backstory.context.injections import Injections

        injections = Injections(environment)
        (injections.note_fork if source == "fork" else injections.offer_facts_again)(session)
    try:
        if source in ("resume", "fork"):
            return ""
        occasion = "compaction" if source == "compact" else "start"
        return _brief(environment, f"{agent}:{session}" * bool(session), cwd, occasion, transcript)
    finally:
        try:
            catch_up(environment)
        except OSError as error:  # A store that cannot be written can still be read.
            from backstory.base import log

            log.report(environment.logs, f"hook {agent}", error)


def subagent_started(environment: Environment, agent: str, session: str, cwd: str) -> str:
    return _brief(environment, f"{agent}:{session}" * bool(session), cwd, "subagent", "")


def _brief(environment: Environment, session: str, cwd: str, occasion: str, transcript: str) -> str:
    import sqlite3

    from backstory.actions.briefing import Briefing
    from backstory.search.knowledge import as_it_is

    at = standpoint_of(environment, session, cwd)
    briefing = Briefing(at, occasion, Path(transcript) if transcript else None)
    try:
        with as_it_is(environment.cache, wait=_WAIT_SECONDS) as knowledge:
            text, covered = briefing.text(knowledge), briefing.covered_until(knowledge)
    except sqlite3.Error:  # The job makes it anew.
        text, covered = briefing.text(None), 0
    if occasion == "start":
        signs.note_brief(environment, at.caller.session, covered)
    return text


def _late_brief(environment: Environment, agent: str, session: str, cwd: str) -> str:
    """Once the job that the session's start set off has ended, and only if it found more."""
    if not (span := signs.take_gap(environment, session)):
        return ""
    import sqlite3
    from contextlib import suppress

    from backstory.search.knowledge import as_it_is

    with suppress(sqlite3.Error), as_it_is(environment.cache, wait=_WAIT_SECONDS) as knowledge:
        if knowledge and knowledge.has_digest_between(*span):
            from backstory.actions.briefing import START, Briefing

            at = standpoint_of(environment, f"{agent}:{session}", cwd)
            return Briefing(at, START).late(knowledge, *span)
    return ""


def turn_ended(environment: Environment, session: str, *, is_last: bool) -> None:
    if session:
        signs.note_turn(environment, session, is_last=is_last)
    catch_up(environment)


def catch_up(environment: Environment) -> None:
    from backstory.actions.job import launch

    launch(environment)
