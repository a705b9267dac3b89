"""The brief's section of lessons."""

from collections.abc import Sequence
from itertools import chain, zip_longest

from backstory.context.brief_parts import BriefItem, BriefSection
from backstory.lessons.model import MISTAKE, RULE, Lesson

MAX_LESSON_CHARS = 1_200
_HEADING = "# Lessons"


def choose_brief_lessons(lessons: Sequence[Lesson]) -> list[Lesson]:
    """Return the active lessons that the brief has room for, mistakes and rules taking turns."""
    by_kind = [
        [lesson for lesson in lessons if lesson.kind == kind and lesson.weight]
        for kind in (MISTAKE, RULE)
    ]
    chosen = []
    room = MAX_LESSON_CHARS - len(f"{_HEADING}\n")
    for lesson in chain(*zip_longest(*by_kind)):
        if lesson and len(f"- {lesson.text}\n") <= room:
            chosen.append(lesson)
            room -= len(f"- {lesson.text}\n")
    return chosen


def build_lessons_section(lessons: Sequence[Lesson]) -> BriefSection:
    """Return the section of these lessons. Only the session's task goes in before them."""
    items = [
        BriefItem(f"- {lesson.text}", is_essential=True, refs=(lesson.ref,)) for lesson in lessons
    ]
    return BriefSection(_HEADING, items, 0.3, "`backstory lessons`")
