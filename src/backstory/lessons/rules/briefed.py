"""Which rules a session has had in its brief, so that no hint repeats them."""

from collections.abc import Iterable
from contextlib import suppress

from backstory.core.paths import Environment
from backstory.lessons.model import RULE, Lesson
from backstory.store.markers import is_event_seen, mark_event_seen


def mark_briefed_rules(
    environment: Environment, session: str, lessons: Iterable[Lesson], brief: str
) -> None:
    """Record each of these rules that stands in a session's brief. The record has no text."""
    for lesson in lessons:
        if session and lesson.kind == RULE and lesson.text in brief:
            with suppress(OSError):  # At worst, a hint says it again.
                mark_event_seen(environment, session, lesson.ref)


def was_briefed(environment: Environment, sessions: Iterable[str], lesson: Lesson) -> bool:
    """Return whether any of these sessions had the rule in its brief."""
    return any(is_event_seen(environment, session, lesson.ref) for session in sessions)
