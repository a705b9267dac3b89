"""`Backstory.lessons`: what has been learned from the history."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from backstory.api.base import OwnerAPI
from backstory.core.time import from_milliseconds
from backstory.lessons.lookup import EVERY_STATUS, find_lessons
from backstory.lessons.model import ACTIVE, Lesson
from backstory.projects.request_context import RequestContext


@dataclass(frozen=True)
class ShownEvidence:
    """One occasion that a lesson was learned from."""

    session: str
    turn: int
    time: datetime
    quote: str


@dataclass(frozen=True)
class ShownLesson:
    """A lesson with its evidence."""

    ref: str
    kind: str
    """`mistake` or `rule`."""
    status: str
    """`active` if it may be injected, else `candidate`, `dismissed` or `retired`."""
    text: str
    scope: str
    """`project`, or `machine` if it holds in every project here."""
    sessions: int
    evidence: Sequence[ShownEvidence]


class LessonsAPI(OwnerAPI):
    """The current project's lessons."""

    def list(self, *, all: bool = False) -> Sequence[ShownLesson]:
        """Return the lessons that are in use, or with `all` every one."""
        ctx = RequestContext(self._request)
        statuses = EVERY_STATUS if all else (ACTIVE,)
        lessons = find_lessons(ctx.environment, ctx.settings, [ctx.project], statuses)
        return [_show_lesson(lesson) for lesson in lessons]


def _show_lesson(lesson: Lesson) -> ShownLesson:
    """Return a lesson as interfaces show it."""
    return ShownLesson(
        ref=lesson.ref,
        kind=lesson.kind,
        status=lesson.status,
        text=lesson.text,
        scope="machine" if lesson.machine_text else "project",
        sessions=lesson.sessions,
        evidence=[
            ShownEvidence(item.session, item.turn, from_milliseconds(item.time), item.quote)
            for item in lesson.evidence
        ],
    )
