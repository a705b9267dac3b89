"""Tell which rules a prompt or a file is about. Most are about none.

Each function returns the rules that match, the closest first, with the terms that matched.
"""

from collections.abc import Iterable, Sequence

from backstory.lessons.model import RULE, Lesson
from backstory.lessons.rules.scopes import may_have_term

# More than this is mostly pasted, and shares a word with any rule.
_MAX_PROMPT_CHARS = 1_500


def match_prompt(lessons: Sequence[Lesson], prompt: str) -> list[tuple[Lesson, list[str]]]:
    """Return the rules whose scope a prompt names, or at least half of whose subjects."""
    prompt = prompt[:_MAX_PROMPT_CHARS]
    matches = []
    for lesson, shared in _find_shared_terms(lessons, prompt):
        subjects = lesson.detail["subjects"]
        is_enough = len(shared) >= max(2, len(subjects) / 2) or len(subjects) == 1
        if is_enough or _names_scope(lesson, shared):
            matches.append((lesson, shared))
    return matches


def match_path(lessons: Sequence[Lesson], path: str) -> list[tuple[Lesson, list[str]]]:
    """Return the rules that name a file or one of its folders, given its path in the project."""
    return [
        (lesson, shared)
        for lesson, shared in _find_shared_terms(lessons, path)
        if _names_scope(lesson, shared)
    ]


def _names_scope(lesson: Lesson, shared: Iterable[str]) -> bool:
    """Return whether the terms include half of those for what a rule is limited to."""
    scope = set(lesson.detail["scope"])
    return bool(scope) and 2 * len(scope.intersection(shared)) >= len(scope)


def _find_shared_terms(lessons: Sequence[Lesson], text: str) -> list[tuple[Lesson, list[str]]]:
    """Return each rule that has a subject in the text, with those subjects."""
    lowered = text.lower()
    rules = [lesson for lesson in lessons if lesson.kind == RULE and lesson.detail]
    rules = [rule for rule in rules if may_have_term(lowered, rule.detail["subjects"])]
    if not rules:
        return []
    from backstory.core.terms import prepare_for_index, split_terms

    terms = set(split_terms(prepare_for_index(text)))
    found = [(rule, [term for term in rule.detail["subjects"] if term in terms]) for rule in rules]
    return sorted((match for match in found if match[1]), key=lambda match: -len(match[1]))
