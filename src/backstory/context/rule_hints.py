"""The person's rules that a prompt or a file is about, and that the session has not been told."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from backstory.context.sources import Candidate, Event
from backstory.lessons.rules.scopes import may_name_path

if TYPE_CHECKING:
    from backstory.lessons.model import Lesson

_MAX_FILES_CHECKED = 5


def offer_rules_for_prompt(event: Event) -> Iterator[Candidate]:
    """Yield the rules that the prompt is about."""
    from backstory.lessons.rules.relevance import match_prompt

    if matches := match_prompt(_load_lessons(event), event.prompt):
        yield from _offer(event, matches, event.prompt)


def offer_rules_for_files(event: Event) -> Iterator[Candidate]:
    """Yield the rules that name a file which the call read or edited."""
    if not may_name_path(event.environment, event.paths) or event.is_folder_excluded:
        return
    from backstory.lessons.rules.relevance import match_path
    from backstory.projects.checkout import inspect_checkout

    lessons = _load_lessons(event)
    root = Path(inspect_checkout(event.cwd, event.environment.home).root or event.cwd).resolve()
    for name in event.paths[:_MAX_FILES_CHECKED]:
        file = Path(event.cwd, name).resolve()
        path = file.relative_to(root).as_posix() if file.is_relative_to(root) else ""
        if matches := match_path(lessons, path):
            yield from _offer(event, matches, path)


def _load_lessons(event: Event) -> list[Lesson]:
    """Return the active lessons of the project that the working folder is in."""
    from backstory.lessons.lookup import find_lessons

    project = event.history.projects.find_by_folder(event.cwd)
    return find_lessons(event.environment, event.settings, [project]) if project else []


def _offer(
    event: Event, matches: Sequence[tuple[Lesson, list[str]]], text: str
) -> Iterator[Candidate]:
    """Yield the matching rules, but for those that the session has said, been told or loaded."""
    from backstory.lessons.model import LESSON_REF_PREFIX
    from backstory.lessons.rules.loaded import drop_loaded_rules
    from backstory.search.topic import restore_spelling

    own_refs = {f"{event.agent}:{session}" for session in event.fork_chain}
    briefed = event.injections.list_briefed_lessons(event.fork_chain)
    for lesson, terms in matches:
        key = f"rule{lesson.ref.removeprefix(LESSON_REF_PREFIX)}-"
        if (
            any(occasion.session in own_refs for occasion in lesson.evidence)
            or lesson.ref in briefed
            or event.injections.was_key_offered(key, event.fork_chain)
            or not drop_loaded_rules([lesson], event.agent, event.cwd, event.environment.home)
        ):
            continue
        quoted = next(item for item in lesson.evidence if item.session == lesson.detail["quoted"])
        yield Candidate(
            lesson.fact or quoted.session,
            lesson.text,
            matched=restore_spelling(text, terms),
            turn=quoted.turn,
            key=key,
            is_repeat_from_any_ref=True,
            may_be_forgotten=partial(_is_forgotten, event, quoted.session),
        )


def _is_forgotten(event: Event, ref: str) -> bool:
    """Return whether a session has left the archive, which it does before its lessons go."""
    agent, _, session = ref.partition(":")
    return event.history.load_fork_chain(agent, session)[session] is None
