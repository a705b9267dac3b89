"""Which lessons hold in a project: its own, and what other projects have shown of the machine.

Hooks use this, so it only reads.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from backstory.core.files import path_exists
from backstory.core.paths import Environment
from backstory.core.settings import Settings
from backstory.lessons.model import ACTIVE, CANDIDATE, DISMISSED, RETIRED, Lesson
from backstory.lessons.store import read_cached_lessons

if TYPE_CHECKING:
    from backstory.facts.model import Fact

EVERY_STATUS = (ACTIVE, CANDIDATE, RETIRED, DISMISSED)


def find_lessons(
    environment: Environment,
    settings: Settings,
    project_names: Sequence[str],
    statuses: Sequence[str] = (ACTIVE,),
) -> list[Lesson]:
    """Return the lessons with these statuses, the weightiest first, of a project by its names."""
    if not settings.features_lessons:
        return []
    facts = _load_settled_facts(environment, settings, project_names)
    if facts is None:  # A dismissed lesson must not come back while an index is rebuilt.
        return []
    by_ref: dict[str, list[Lesson]] = {}
    needed = EVERY_STATUS if facts else statuses
    for lesson in read_cached_lessons(environment, settings, project_names, needed):
        by_ref.setdefault(lesson.ref, []).append(lesson)
    lessons = [_combine(versions, project_names) for versions in by_ref.values()]
    if facts:
        from backstory.lessons.settled import apply_settled_facts

        lessons = apply_settled_facts(lessons, facts)
    wanted = [lesson for lesson in lessons if lesson.status in statuses]
    return sorted(wanted, key=lambda lesson: (-lesson.weight, -lesson.sessions, lesson.key))


def _load_settled_facts(
    environment: Environment, settings: Settings, project_names: Sequence[str]
) -> "dict[str, Fact] | None":
    """Return the facts that settle lessons, importing nothing for a store that has no facts."""
    if not path_exists(environment.memory_dir):
        return {}
    from backstory.lessons.settled import load_settled_facts

    return load_settled_facts(environment, settings, project_names)


def _combine(versions: Sequence[Lesson], project_names: Sequence[str]) -> Lesson:
    """Make one lesson of those that several projects have about the machine.

    The latest decides whether it holds, unless the form has worked in any project since. No text
    or evidence of another project comes along.
    """
    own = next((lesson for lesson in versions if lesson.project in project_names), None)
    if own and len(versions) == 1 and not own.worked_elsewhere:
        return own
    latest = max(versions, key=_find_latest_time)
    status = latest.status
    if latest.worked_elsewhere > _find_latest_time(latest):
        # One project may have a `python` of its own, which is of no use to another.
        status = own.status if own and own.detail["is_toolchain"] else RETIRED
    sessions = sum(lesson.sessions for lesson in versions)
    weight = max(lesson.weight for lesson in versions) or float(sessions > 1)
    lesson = own or latest._replace(text=latest.machine_text, evidence=[], project="")
    return lesson._replace(status=status, sessions=sessions, weight=weight)


def _find_latest_time(lesson: Lesson) -> int:
    """Return when a lesson last came up."""
    return max(item.time for item in lesson.evidence)
