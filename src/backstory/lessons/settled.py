"""What the person has settled about lessons, as hooks read it from the memory index.

A confirmed lesson is a fact whose slug is made from the lesson's ref. A dismissed one is such a
fact that is archived. So both are versioned, backed up and synced, and outlast the cache.
"""

import sqlite3
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from backstory.core.files import file_stamp, path_exists
from backstory.core.paths import Environment
from backstory.core.settings import Settings
from backstory.core.time import aware_or_now, to_milliseconds
from backstory.facts import scopes
from backstory.facts.model import Fact, deserialize_fact
from backstory.lessons.model import (
    ACTIVE,
    DISMISSED,
    LESSON_REF_PREFIX,
    LESSON_SLUG_PREFIX,
    MISTAKE,
    RULE,
    Evidence,
    Lesson,
)
from backstory.store.fact_rows import FactRows
from backstory.store.history_db import HOOK_DB_TIMEOUT
from backstory.store.memory_index import open_memory_index_read_only
from backstory.store.request import OWNER

MACHINE_TAG = "machine"
# Above any weight that a learner gives.
_CONFIRMED_WEIGHT = 1e9


def load_settled_facts(
    environment: Environment, settings: Settings, project_names: Sequence[str]
) -> dict[str, Fact] | None:
    """Return the project's and the owner's facts about lessons, by the lesson's ref.

    Return None if they cannot be known, since the memory index has yet to be built.
    """
    wanted = [scopes.speaker_scope(OWNER), *map(scopes.project_scope, project_names)]
    with (
        suppress(sqlite3.Error),
        open_memory_index_read_only(environment.cache_dir, timeout=HOOK_DB_TIMEOUT) as index,
    ):
        if not index:
            return None
        facts: dict[str, Fact] = {}
        for scope in wanted:
            for source, name, stamp, record in FactRows(index.db).find_named(
                scope, LESSON_SLUG_PREFIX
            ):
                path = Path(source.partition("\n")[2], name)
                fact = deserialize_fact(record)
                if path_exists(path) and _is_trusted(environment, settings, scope, path):
                    ref = LESSON_REF_PREFIX + fact.slug.removeprefix(LESSON_SLUG_PREFIX)
                    is_current = file_stamp(path.stat()) == abs(stamp)
                    # A file that was edited since is held back until it has been read again.
                    facts[ref] = fact if is_current else fact._replace(description="")
        return facts
    return None


def apply_settled_facts(lessons: Sequence[Lesson], facts: dict[str, Fact]) -> list[Lesson]:
    """Return the lessons as the person has settled them, with confirmed ones that history lacks."""
    by_ref = {lesson.ref: lesson for lesson in lessons}
    now = aware_or_now(None)
    for ref, fact in facts.items():
        derived = by_ref.get(ref)
        if fact.is_in_effect(now) and fact.description:
            by_ref[ref] = (derived or _make_lesson(ref, fact))._replace(
                status=ACTIVE,
                text=fact.description,
                weight=_CONFIRMED_WEIGHT if fact.pinned else 0.0,
                fact=fact.ref,
                derived_status=derived.status if derived else "",
            )
        elif derived:
            by_ref[ref] = derived._replace(status=DISMISSED, weight=0.0)
    return list(by_ref.values())


def _make_lesson(ref: str, fact: Fact) -> Lesson:
    """Return the lesson for a confirmed fact whose evidence is forgotten, or on another machine."""
    time = to_milliseconds(fact.time) if fact.time else 0
    evidence = [Evidence(fact.origin_session, fact.origin_turn, time, "")]
    return Lesson(
        kind=MISTAKE if MISTAKE in fact.tags else RULE,
        key="",
        status=ACTIVE,
        text=fact.description,
        evidence=evidence if fact.origin_session else [],
        sessions=0,
        machine_text=fact.description if MACHINE_TAG in fact.tags else "",
        fixed_ref=ref,
    )


def _is_trusted(environment: Environment, settings: Settings, scope: str, path: Path) -> bool:
    """Return whether a fact's file is in `memory/`, or in a repository that is still trusted."""
    if path.is_relative_to(environment.memory_dir):
        return True
    from backstory.projects.resolve import ProjectResolver

    resolver = ProjectResolver(environment, settings, path.parent, skip_root_commit=True)
    return resolver.trusted_folder(scopes.project_name(scope)) == path.parent.parent
