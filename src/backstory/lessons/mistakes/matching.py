"""Which lesson is about a failure, an error's text, or a command."""

import re
from collections.abc import Iterable, Sequence

from backstory.lessons.mistakes import causes
from backstory.lessons.mistakes.failures import Failure
from backstory.lessons.model import MISTAKE, Evidence, Lesson


def find_lesson_for_failures(
    lessons: Sequence[Lesson], failures: Iterable[Failure]
) -> Lesson | None:
    """Return the first lesson about the first of a call's failures that has one."""
    for failure in failures:
        for lesson in lessons:
            if lesson.kind == MISTAKE and failure.cause in lesson.detail.get("causes", ()):
                return lesson
    return None


def find_lessons_for_error(lessons: Sequence[Lesson], text: str) -> list[Lesson]:
    """Return the lessons about the causes that an error's text names, whatever the command was."""
    signs = [[sign.kind, sign.name] for sign in causes.find_signs(text)]
    # Without the command, a missing program may as well be one that a script called.
    signs += [[causes.TOOL, name] for kind, name in signs if kind == causes.PROGRAM]
    return [
        lesson
        for lesson in lessons
        if lesson.kind == MISTAKE
        and any(
            [kind, name] in signs or (kind == causes.LEFTOVER and f"{name}/" in text)
            for kind, name in lesson.detail.get("signs", ())
        )
    ]


def has_failing_form(lesson: Lesson, command_line: str) -> bool:
    """Return whether a command line runs the form that a lesson says can fail."""
    if lesson.kind != MISTAKE or not (form := lesson.detail.get("form")):
        return False
    words = r"\s+".join(map(re.escape, form.split()))
    return re.search(rf"(?:^|[|&;])\s*{words}(?![\w:./-])", command_line) is not None


def find_teaching_evidence(lesson: Lesson) -> Evidence | None:
    """Return the occasion that a lesson's line was made from, if it has any of this project."""
    taught = (item for item in lesson.evidence if item.time == lesson.detail.get("taught_at"))
    return next(taught, lesson.evidence[0] if lesson.evidence else None)
