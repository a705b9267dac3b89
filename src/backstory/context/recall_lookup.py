"""Look up a live prompt that has given a reason, and add what is known only now to its lead."""

import sqlite3
from collections.abc import Iterator
from contextlib import suppress
from zlib import crc32

from backstory.agents.message import Message
from backstory.context import lead_scores
from backstory.context.conversation import Conversation
from backstory.context.leads import Lead, LeadFinder, NothingKnown, build_recall_filter
from backstory.context.purpose import Purpose
from backstory.context.sources import Candidate, Declined, Event
from backstory.core.text import shorten_line, truncate_bytes
from backstory.core.time import Calendar, from_milliseconds, to_local, to_milliseconds
from backstory.history.reader import Session
from backstory.projects.checkout import current_branch, inspect_checkout
from backstory.search.history_index import HistoryIndexUnusable, open_history_index
from backstory.search.topic import restore_spelling
from backstory.store import log
from backstory.store.history_db import HOOK_DB_TIMEOUT
from backstory.store.memory_index import open_memory_index_read_only

_MAX_DIGEST_ENTRIES = 80


def look_up(event: Event, purpose: Purpose) -> Iterator[Candidate]:
    """Yield a captured decision or a lead, or else raise `Declined` with the reason.

    The runner-up is never offered instead: it would say the same thing, less well.
    """
    history = event.history
    conversation = Conversation(
        event.prompt,
        history.read_last_messages(event.agent, event.session),
        event.injections.list_briefs(event.fork_chain),
    )
    if decision := _find_decision(event, purpose, conversation):
        yield decision
        return
    may_be_forgotten = event.watch_for_forget()
    try:
        with open_history_index(history.db, event.environment.cache_dir) as index:
            finder = LeadFinder(
                index,
                history,
                event.prompt,
                purpose,
                conversation=conversation,
                scope=build_recall_filter(
                    history, event.settings, event.fork_chain, event.checkout_ids
                ),
                project=history.projects.find_by_folder(event.cwd),
                branch=current_branch(inspect_checkout(event.cwd, event.environment.home)),
                now=to_milliseconds(event.now),
            )
            lead = finder.find(event.settings.recall_threshold)
    except HistoryIndexUnusable as error:  # A prompt never waits for the index.
        from backstory.store.transaction import launch_job

        launch_job(event.environment)
        log.report_error(event.environment.logs_dir, f"hook {event.agent}", error)
        return
    except NothingKnown:
        # A fact or a rule may be what is meant. The line has a score of 1.
        if event.has_offers or event.settings.recall_threshold > 1:
            raise
        yield _say_nothing_is_known(event, purpose)
        return
    from backstory.context.lead_text import format_lead

    turn = lead.outcome.turn
    for time, terms in event.fact_corrections:
        shared = terms.intersection(turn.overlap.terms)
        if shared and 2 * len(shared) >= len(turn.overlap.terms) and time > turn.time:
            raise Declined("a fact on the same subject has been corrected since the best match")
    notes = list(_list_notes(event, lead))
    if lead.reason == lead_scores.CONTINUES and (
        standing := _describe_standing(event, turn.session)
    ):
        if turn.session.ref in conversation.briefed_refs:
            raise Declined("the brief has told where that work stands")
        notes = [truncate_bytes(line.strip(), 300) for line in standing[1:]] + notes
    yield Candidate(
        lead.outcome.session.ref,
        lambda room: format_lead(lead, finder.matcher.passage_weights, room, notes),
        matched=restore_spelling(event.prompt, turn.overlap.terms),
        turn=lead.outcome.number,
        score=lead.score,
        threshold=event.settings.recall_threshold,
        reason=lead.reason,
        key=f"turn{lead.outcome.number}-",
        also_quotes=[
            session.ref
            for outcome in (lead.outcome, *lead.pointers)
            for session in (outcome.turn.session, outcome.session)
        ],
        time=event.now,
        may_be_forgotten=may_be_forgotten,
    )


def _say_nothing_is_known(event: Event, purpose: Purpose) -> Candidate:
    """Return the line that keeps an agent from inventing what the person points at."""
    return Candidate(
        f"{event.agent}:{event.session}",
        "No earlier session here matches what this refers to. Do not guess at it: ask, or try "
        "`backstory search` with other words.",
        matched=[],
        reason=lead_scores.POINTS_BACK if purpose.past else lead_scores.CONTINUES,
        key=f"nothing{crc32(event.prompt.encode()):x}-",
        time=event.now,
    )


def _find_decision(event: Event, purpose: Purpose, conversation: Conversation) -> Candidate | None:
    """Return the captured decision that the prompt asks about or goes against, if there is one."""
    cue = purpose.past or purpose.question or purpose.proposal
    if not (cue and event.has_memory) or purpose.problem:
        return None
    matcher = lead_scores.build_matcher(event.prompt, purpose, None)
    for row in event.decisions:
        overlap = matcher.measure(row.title, row.text)
        score = lead_scores.score(overlap, lead_scores.DECIDED)
        if (
            lead_scores.has_most_of_subject(matcher, overlap)
            and score >= event.settings.recall_threshold
        ):
            if row.ref in conversation.briefed_refs or row.origin.endswith(event.session):
                return None
            day = to_local(from_milliseconds(row.time)).date()
            words = shorten_line(
                row.text if row.title in row.text else f"{row.title} {row.text}", 400
            )
            return Candidate(
                row.ref,
                f"Decided on {day}: {truncate_bytes(words, 600)} (backstory show {row.ref})",
                matched=restore_spelling(event.prompt, overlap.terms),
                score=score,
                threshold=event.settings.recall_threshold,
                reason=lead_scores.POINTS_BACK if purpose.past else lead_scores.DECIDED,
                time=event.now,
            )
    return None


def _list_notes(event: Event, lead: Lead) -> Iterator[str]:
    """Yield the lines on what a turn left open, and on what has changed since."""
    outcome = lead.outcome
    turn = outcome.turn
    if any(message.role == "edit" for message in outcome.messages):
        from backstory.answers.describe import describe_file_changes

        if change := describe_file_changes(
            event.environment, event.history, turn.block.checkout_id, event.cwd, outcome.messages
        ):
            yield f"Take care: {shorten_line(change, 150)}."
    answer = outcome.answer
    if answer and (
        decision := _find_newer_decision(event, outcome.session, outcome.number, answer)
    ):
        yield f"Superseded since by: {truncate_bytes(decision, 320)}"


def _describe_standing(event: Event, session: Session) -> list[str]:
    """Return the brief's lines on where a session's work stands: a heading, and what is unfinished.

    There are none if the brief would not tell of it at length.
    """
    from backstory.context.brief_work import RecentWork
    from backstory.digest.index import has_applied_exclusions, load_latest_digest_entries

    entries = []
    with (
        suppress(sqlite3.Error),
        open_memory_index_read_only(event.environment.cache_dir, timeout=HOOK_DB_TIMEOUT) as index,
    ):
        if index and has_applied_exclusions(event.environment.cache_dir, event.settings):
            entries = load_latest_digest_entries(index, [session.project], _MAX_DIGEST_ENTRIES)
    checkout = inspect_checkout(event.cwd, event.environment.home)
    items = RecentWork(entries, checkout, Calendar(event.settings)).build_standing_section("").items
    return next((item.text.splitlines() for item in items if session.ref in item.refs), [])


def _find_newer_decision(event: Event, session: Session, turn: int, answer: Message) -> str:
    """Describe what in memory has replaced a past answer's conclusion, or return ""."""
    if not event.has_memory:
        return ""
    from backstory.search.superseded import SupersededLookup

    with (
        suppress(sqlite3.Error),
        open_memory_index_read_only(event.environment.cache_dir, timeout=HOOK_DB_TIMEOUT) as index,
    ):
        if index:
            return SupersededLookup(index).find_for_passage(
                session.ref, turn, session.project, answer.text, answer.time
            )
    return ""
