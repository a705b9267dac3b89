"""The brief's section of lessons."""

from collections.abc import Sequence
from itertools import chain, zip_longest

from backstory.context.brief_parts import BriefItem, BriefSection
from backstory.lessons.lookup import find_lessons
from backstory.lessons.model import MISTAKE, RULE, Lesson
from backstory.lessons.rules.loaded import drop_loaded_rules
from backstory.projects.request_context import RequestContext

MAX_LESSON_CHARS = 1_200
_HEADING = "# Lessons"


def build_lessons_section(
    ctx: RequestContext, project_names: Sequence[str]
) -> tuple[BriefSection, set[str]]:
    """Return the section, and the refs of the facts that the agent gets by it or from its client.

    Only the session's task goes in before the lessons.
    """
    active = find_lessons(ctx.environment, ctx.settings, project_names)
    unknown = drop_loaded_rules(active, ctx.caller.agent, str(ctx.cwd), ctx.environment.home)
    chosen = choose_brief_lessons(unknown)
    items = [
        BriefItem(
            f"- {lesson.text}", is_essential=True, refs=(lesson.ref, lesson.fact or lesson.ref)
        )
        for lesson in chosen
    ]
    told = {lesson.fact for lesson in active if lesson in chosen or lesson not in unknown}
    return BriefSection(_HEADING, items, 0.3, "`backstory lessons`"), told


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
