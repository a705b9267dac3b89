"""Format lessons and their evidence."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from backstory.core.text import format_turn_ref, pluralize, shorten_line
from backstory.render import style

if TYPE_CHECKING:
    from backstory.api.lessons import ShownEvidence, ShownLesson

_STATUS_HEADINGS = {
    "active": "In use",
    "candidate": "Candidates, which no agent is told",
    "retired": "Retired, since later history contradicts them",
    "dismissed": "Dismissed",
}
_MAX_QUOTE_CHARS = 240


def format_lesson_list(lessons: Sequence[ShownLesson], *, max_evidence: int = 1) -> Iterator[str]:
    """Yield the lessons under a heading for each status, each with its latest evidence."""
    for status, heading in _STATUS_HEADINGS.items():
        if group := [lesson for lesson in lessons if lesson.status == status]:
            yield style.bold(f"# {heading}\n")
            for lesson in group:
                yield from format_lesson_lines(lesson, max_evidence=max_evidence)
                yield ""


def format_lesson_lines(lesson: ShownLesson, *, max_evidence: int | None = None) -> Iterator[str]:
    """Yield a lesson's line, what kind it is, what to know about it, and its evidence."""
    yield lesson.text
    details = style.join_details(
        lesson.ref,
        lesson.kind,
        lesson.status if max_evidence is None else "",
        "confirmed" if lesson.fact else "",
        "holds on this machine" if lesson.scope == "machine" else "",
        pluralize(lesson.sessions, "session") if lesson.sessions else "",
    )
    yield style.dim(f"  {details}")
    yield from (style.wrap_and_indent(note, "  ") for note in lesson.notes)
    if lesson.suggestion:
        yield style.wrap_and_indent(f"The model words it: {lesson.suggestion}", "  ")
    for item in lesson.evidence[:max_evidence]:
        yield from _format_evidence(item)


def format_top_lessons(lessons: Sequence[ShownLesson]) -> Iterator[str]:
    """Yield lessons of any project, a line each, as the first thing that a new user is shown."""
    yield style.bold("\nLearned from your history, and told to your agents from now on:")
    for lesson in lessons:
        yield style.wrap_and_indent(f"{style.dim(lesson.project + ':')} {lesson.text}", "  ")
        yield from (style.wrap_and_indent(note, "    ") for note in lesson.notes)
    yield "In a project, `backstory lessons` has the evidence, and lets you dismiss any."


def _format_evidence(item: ShownEvidence) -> Iterator[str]:
    """Yield when and where one occasion was, and what was said or run."""
    yield style.dim(
        f"  {style.format_date(item.time)} · {format_turn_ref(item.session, item.turn)}"
    )
    yield from (f"    {shorten_line(line, _MAX_QUOTE_CHARS)}" for line in item.quote.splitlines())
