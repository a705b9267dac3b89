"""The learner of rules."""

from collections.abc import Sequence
from typing import Any

from backstory.history.reader import Session
from backstory.lessons.model import Lesson, ObservedSession, SessionMessage


def observe(session: Session, messages: Sequence[SessionMessage]) -> Any:
    """Return notes on one session."""
    return None


def derive(sessions: Sequence[ObservedSession]) -> list[Lesson]:
    """Return the lessons of one project."""
    return []
