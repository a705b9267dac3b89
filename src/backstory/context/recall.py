"""The lead: a short account of the one past turn that a prompt is about. Most prompts get none."""

import re
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from backstory.agents.message import Message
from backstory.agents.registry import AGENT_TITLES
from backstory.context.sources import Candidate, Declined, Event
from backstory.core.settings import Settings
from backstory.core.terms import split_terms
from backstory.core.text import format_turn_ref, shorten_line, truncate_bytes
from backstory.core.time import from_milliseconds, to_milliseconds
from backstory.history.reader import History, Session
from backstory.search.gate import (
    PromptTopic,
    RecallCandidate,
    RecallChoice,
    RecallGate,
    extract_topic,
    restore_spelling,
)
from backstory.search.history_index import HistoryFilter, HistoryIndexUnusable, open_history_index
from backstory.store import log
from backstory.store.history_db import HOOK_DB_TIMEOUT

_MIN_QUOTATION_BYTES = 60
_MAX_FILES_LISTED = 5
_MAX_GO_AHEAD_CHARS = 40
_GAP = "[…]"
_YES = re.compile(r"(?i)(?:yes|yeah|yep|sure|go ahead|do it|fix it|please do)\b")


def offer_lead(event: Event) -> Iterator[Candidate]:
    """Yield the past turn that best matches the prompt, or raise `Declined` with the reason.

    The runner-up is never offered instead: it would say the same thing, less well.
    """
    if not (topic := extract_topic(event.prompt)):
        raise Declined("the prompt has too few distinctive words")
    history = event.history
    may_be_forgotten = event.watch_for_forget()
    try:
        best, threshold = _choose_turn(event, topic)
    except HistoryIndexUnusable as error:  # A prompt never waits for the index.
        from backstory.store.transaction import launch_job

        launch_job(event.environment)
        log.report_error(event.environment.logs_dir, f"hook {event.agent}", error)
        return
    for time, terms in event.fact_corrections:
        is_same_subject = 2 * len(terms.intersection(best.matched_terms)) >= len(best.matched_terms)
        if is_same_subject and time > best.answer.time:
            raise Declined("a fact on the same subject has been corrected since the best match")
    session = history.load_sessions([best.block.session])[best.block.session]
    yield Candidate(
        session.ref,
        lambda room: format_recalled_turn(history, session, best, room, event=event),
        matched=restore_spelling(topic.text, best.matched_terms),
        turn=best.block.turn,
        score=best.score,
        threshold=threshold,
        key=f"turn{best.block.turn}-",
        time=event.now,
        may_be_forgotten=may_be_forgotten,
    )


def build_recall_filter(
    history: History,
    settings: Settings,
    fork_chain: Mapping[str, int | None],
    checkout_ids: list[int],
) -> HistoryFilter:
    """Return the filter for the history that a prompt may recall, which omits its own sessions.

    `checkout_ids` are those of the prompt's project: none, if the history does not know that.
    """
    is_project_only = settings.recall_scope == "project"
    return HistoryFilter(
        checkout_ids=checkout_ids if is_project_only else None,
        excluded_sessions=tuple(row for row in fork_chain.values() if row),
        excluded_checkout_ids=tuple(history.projects.hidden_checkout_ids),
    )


def format_recalled_turn(
    history: History,
    session: Session,
    match: RecallCandidate,
    room: int,
    *,
    event: Event | None = None,
    until: int | None = None,
) -> str:
    """Write up a past turn in at most `room` bytes, or return "" if that is too few.

    For a live `event`, it also says what has changed since. A replay passes `until` instead, and
    sees no later turn from that time on.
    """
    from backstory.history.titles import find_plan_heading

    number, answer = match.block.turn, match.answer
    day = from_milliseconds(answer.time).astimezone().date()
    agent = AGENT_TITLES.get(session.agent, session.agent)
    branch = f", branch {answer.branch}" if answer.branch else ""
    head = [_shorten(f"{day}, {agent}, project {session.project}{branch}", 140, 200)]
    if match.prompt:
        heading = find_plan_heading(match.prompt)
        label = "Asked" if match.prompt.role == "user" else "Plan" if heading else "Sent"
        head.append(f"{label}: {_shorten(heading or match.prompt.text, 220, 260)}")
    turn = history.read_turn(match.block.thread, number)
    next_turn = history.read_turn(match.block.thread, number + 1)
    visible = [message for message in next_turn if not until or message.time < until]
    if _is_go_ahead(visible, turn, answer):
        head.append(f"First answer: {_shorten(answer.text, 200, 200)}")
        head.append(f"Then: {_shorten(next_turn[0].text, 60, 60)}")
        number += 1
        answer = next_turn[-1]
        turn = [*turn, *next_turn]

    tail = []
    # An answer is often just "Done"; the files that it changed say where to look.
    if edited_files := _list_edited_files(turn):
        tail.append(f"Changed: {edited_files}")
    if event and edited_files:
        from backstory.answers.describe import describe_file_changes

        checkout_id = match.block.checkout_id
        if change := describe_file_changes(
            event.environment, history, checkout_id, event.cwd, turn
        ):
            tail.append(f"Take care: {shorten_line(change, 150)}.")
    if event and (decision := _find_newer_decision(event, session, number, answer)):
        tail.append(f"Superseded since by: {truncate_bytes(decision, 320)}")
    turn_ref = format_turn_ref(truncate_bytes(session.ref, 120), number)
    tail.append(f"The whole turn: backstory show {turn_ref}")

    room -= _count_bytes([*head, "Answer: ", *tail])
    if room < _MIN_QUOTATION_BYTES:
        return ""
    quotation = _quote_answer(answer.text, set(match.matched_terms), room)
    return "\n".join([*head, f"Answer: {quotation}", *tail])


def _choose_turn(event: Event, topic: PromptTopic) -> RecallChoice:
    """Search the history for the turn to offer. Raise `Declined` if none is good enough."""
    history = event.history
    if event.fork_chain.get(event.session) is None and event.injections.is_fork(event.session):
        raise Declined("this is a new fork, and what it copied is not known yet")
    scope = build_recall_filter(history, event.settings, event.fork_chain, event.checkout_ids)
    with open_history_index(history.db, event.environment.cache_dir) as index:
        gate = RecallGate(index, history, topic, scope, to_milliseconds(event.now))
        choice = gate.choose_turn(event.settings.recall_threshold, lambda: event.checkout_ids)
    if isinstance(choice, str):
        raise Declined(choice)
    return choice


def _find_newer_decision(event: Event, session: Session, turn: int, answer: Message) -> str:
    """Describe what in memory has replaced a past answer's conclusion, or return ""."""
    if not event.has_memory:
        return ""
    from backstory.search.superseded import SupersededLookup
    from backstory.store.memory_index import open_memory_index_read_only

    with (
        suppress(sqlite3.Error),
        open_memory_index_read_only(event.environment.cache_dir, timeout=HOOK_DB_TIMEOUT) as index,
    ):
        if index:
            return SupersededLookup(index).find_for_passage(
                session.ref, turn, session.project, answer.text, answer.time
            )
    return ""


def _is_go_ahead(next_turn: Sequence[Message], turn: Sequence[Message], answer: Message) -> bool:
    """Return whether the next turn only approves a proposal, and so has the real outcome."""
    if not (next_turn and next_turn[-1].final):
        return False
    reply = next_turn[0].text
    if len(reply) > _MAX_GO_AHEAD_CHARS or extract_topic(reply):
        return False
    if any(message.role == "edit" for message in turn):
        return False
    did_something = any(message.role in ("edit", "command") for message in next_turn)
    signs = (did_something, answer.text.endswith("?"), bool(_YES.match(reply)))
    return sum(signs) >= 2


def _list_edited_files(turn: Sequence[Message]) -> str:
    """Return the first few files that a turn edited, separated by commas."""
    edits = [edit for edit in turn if edit.role == "edit" and not edit.failed and edit.text]
    paths = list(dict.fromkeys(_make_relative(edit.text, edit.cwd) for edit in edits))
    listed = _shorten(", ".join(paths[:_MAX_FILES_LISTED]), 200, 200)
    omitted = len(paths) - _MAX_FILES_LISTED
    return f"{listed} and {omitted} more" if omitted > 0 else listed


def _make_relative(path: str, cwd: str) -> str:
    """Return the path relative to `cwd` if it is below it, or else unchanged."""
    return path[len(cwd) + 1 :] if cwd and path.startswith((f"{cwd}/", f"{cwd}\\")) else path


def _quote_answer(answer: str, terms: set[str], room: int) -> str:
    """Return the whole answer if it fits; else its opening, and the lines around its best match."""

    def count_terms(text: str) -> int:
        return len(terms.intersection(split_terms(text)))

    answer = re.sub(r"(?<=\])\((?:/|file:)[^)\s]*\)", "", answer)  # Links repeat long local paths.
    lines = [line.rstrip() for line in answer.splitlines() if line.strip()]
    best = max(range(len(lines)), key=lambda number: count_terms(lines[number]))
    if _count_bytes(lines[: best + 1]) <= room and (best <= 1 or _count_bytes(lines) <= room):
        return truncate_bytes("\n".join(lines), room)

    best_line = lines[best]
    if len(best_line.encode()) > room // 2:  # One long paragraph: start at its best sentence.
        best_sentence = max(re.split(r"(?<=[.!?。]) ?", best_line), key=count_terms)
        best_line = best_line[best_line.find(best_sentence) :]
    is_line_whole = best_line == lines[best]
    opening = [truncate_bytes(lines[0], room // 4)] if best or not is_line_whole else []
    passage = [best_line, *lines[best + 1 :]]
    # What comes just before a line says what it is about, and takes any room that is left.
    room_before = max(room // 5, room - _count_bytes([*opening, _GAP, *passage]) - 1)
    start = best
    while start > 1 and is_line_whole and _count_bytes(lines[start - 1 : best]) <= room_before:
        start -= 1
    is_unbroken = start == 1 and opening == lines[:1] and is_line_whole
    gap = [_GAP] if opening and not is_unbroken else []
    return truncate_bytes("\n".join([*opening, *gap, *lines[start:best], *passage]), room)


def _shorten(text: str, max_chars: int, max_bytes: int) -> str:
    """Return the text as one line, within both limits."""
    return truncate_bytes(shorten_line(text, max_chars), max_bytes)


def _count_bytes(lines: Sequence[str]) -> int:
    """Return the size in UTF-8 of the lines, joined by newlines."""
    return len("\n".join(lines).encode())
