"""Keep the lessons in step with the archive. The caller holds the history's lock.

Each kind of lesson has a learner: a module with two functions. `observe` takes a few notes on one
session, and runs again only when that session changes. `derive` turns the notes on a project's
sessions into its lessons, and runs again only when those notes change.
"""

import sqlite3
import time
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from backstory.agents.message import PROGRAM
from backstory.core.paths import Environment
from backstory.core.settings import Settings
from backstory.core.time import to_milliseconds
from backstory.history.reader import History, Session
from backstory.lessons import contested
from backstory.lessons.model import MISTAKE, RULE, Lesson, ObservedSession, SessionMessage
from backstory.lessons.rules.scopes import save_scopes
from backstory.lessons.store import LessonCache, erase_lesson_cache, open_cache_for_writing
from backstory.store.history_db import get_meta, is_corruption_error, transaction
from backstory.store.request import OWNER, read_speakers

# Lessons come from this many of a project's latest sessions that gave a learner anything to note.
MAX_SESSIONS = 500
_SESSIONS_PER_COMMIT = 50


class Learner(Protocol):
    """A module that learns one kind of lesson."""

    def observe(self, session: Session, messages: Sequence[SessionMessage]) -> Any:
        """Return notes on a session that JSON can hold, or an empty value if there are none."""

    def derive(self, sessions: Sequence[ObservedSession]) -> list[Lesson]:
        """Return the lessons of one project, whose sessions come oldest first."""


def load_learners() -> Mapping[str, Learner]:
    """Import the learners, which a run with nothing new does without, and return them by kind."""
    from backstory.lessons.mistakes import learner as mistakes
    from backstory.lessons.rules import learner as rules

    return {MISTAKE: mistakes, RULE: rules}


def update_lessons(
    db: sqlite3.Connection,
    environment: Environment,
    settings: Settings,
    deadline: float | None = None,
) -> None:
    """Learn from the sessions that have changed, until `deadline` on the monotonic clock."""
    history = History(db, environment, settings)
    generation = get_meta(db, "generation")
    try:
        with open_cache_for_writing(environment, settings, generation) as cache:
            _update_cache(history, environment, cache, deadline)
    except sqlite3.DatabaseError as error:
        if not is_corruption_error(error):
            raise
        erase_lesson_cache(environment)
        with open_cache_for_writing(environment, settings, generation) as cache:
            _update_cache(history, environment, cache, deadline)


def read_session_messages(history: History, row: int) -> list[SessionMessage]:
    """Return what learners may read of a session: the main thread first, and no program's turns."""
    return [
        SessionMessage(block.thread, block.turn, message)
        for block in history.read_blocks(row)
        for message in block.messages
        if not (message.is_own_call or message.origin == PROGRAM)
    ]


def _update_cache(
    history: History, environment: Environment, cache: LessonCache, deadline: float | None
) -> None:
    """Take notes on the changed sessions, the latest first, and derive what those notes change."""
    outlines, _ = history.load_outlines()
    last_blocks = history.find_last_block_ids()
    known = cache.load_stamps()
    changed = []
    for outline in outlines:
        stamp = f"{last_blocks.get(outline.row)} {outline.length}"
        if known.pop(outline.ref, None) != (outline.project, stamp):
            changed.append((outline.row, stamp))
    if known:
        with transaction(cache.db):
            for ref, (project, _) in known.items():
                cache.remove_session(ref, project)
    for start in range(0, len(changed), _SESSIONS_PER_COMMIT):
        if deadline and time.monotonic() > deadline:
            break
        stamps = dict(changed[start : start + _SESSIONS_PER_COMMIT])
        with transaction(cache.db):
            for row, session in history.load_sessions(stamps).items():
                observed = _observe(history, environment, row, session)
                cache.save_session(observed, session.project, stamps[row])
    for project, kind in cache.list_due():
        sessions = cache.load_notes(project, kind, MAX_SESSIONS)
        if kind == contested.CONTESTED:
            with transaction(cache.db):
                cache.replace_contested(project, kind, contested.collect_subjects(sessions))
            continue
        lessons = load_learners()[kind].derive(sessions)
        if kind == RULE:
            save_scopes(environment, project, lessons)
        with transaction(cache.db):
            cache.replace_lessons(project, kind, lessons)
            if kind == MISTAKE:
                from backstory.lessons.mistakes.learner import find_system_successes

                cache.replace_successes(project, find_system_successes(sessions))


def _observe(
    history: History, environment: Environment, row: int, session: Session
) -> ObservedSession:
    """Return every learner's notes on a session, by kind."""
    messages = read_session_messages(history, row)
    notes = {contested.CONTESTED: contested.observe(messages)}
    if _has_guest(environment, session):
        messages = [entry for entry in messages if entry.message.role != "user"]
    notes |= {kind: learner.observe(session, messages) for kind, learner in load_learners().items()}
    started, ended = to_milliseconds(session.started), to_milliseconds(session.ended)
    return ObservedSession(session.ref, started, ended, notes)


def _has_guest(environment: Environment, session: Session) -> bool:
    """Return whether anyone but the owner spoke in a session, or in the one that it copies.

    The record does not say who typed which prompt, so then none counts as the owner's.
    """
    ids = [session.id, session.forked_from] if session.forked_from else [session.id]
    return any(speaker != OWNER for id in ids for speaker in read_speakers(environment, id))
