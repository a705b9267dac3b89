"""Leave out the rules that the client already loads from the repository."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from backstory.lessons.model import RULE, Lesson
from backstory.projects.checkout import inspect_checkout

_MIN_SHARE_OF_TERMS = 0.7
_MAX_LINE_CHARS = 600
_MAX_LINES_COMPARED = 20


def drop_loaded_rules(lessons: Sequence[Lesson], agent: str, cwd: str, home: Path) -> list[Lesson]:
    """Return the lessons without the rules that this client's instruction files already state."""
    if not any(lesson.kind == RULE or lesson.fact for lesson in lessons):
        return list(lessons)
    from backstory.lessons.rules.instruction_files import read_loaded_instructions

    folder = Path(cwd).resolve()
    root = Path(inspect_checkout(cwd, home).root or folder)
    text = "\n".join(read_loaded_instructions(agent, root, folder))
    passages = _split_passages(text.lower())
    unescaped = text.replace("\\", "")

    def is_loaded(lesson: Lesson) -> bool:
        if lesson.fact:  # The person's own wording, which `lessons export` writes as it is.
            return lesson.text.replace("\\", "") in unescaped
        return lesson.kind == RULE and _is_stated(lesson, passages)

    return [lesson for lesson in lessons if not is_loaded(lesson)]


def _split_passages(text: str) -> list[str]:
    """Return the items and lines of a Markdown text, with each wrapped sentence joined again."""
    passages = [""]
    for line in map(str.strip, text.splitlines()):
        last = passages[-1]
        is_unfinished = last and not last.endswith((".", "!", ":")) and not last.startswith("#")
        if is_unfinished and line[:1].isalpha() and len(last) < _MAX_LINE_CHARS:
            passages[-1] += f" {line}"
        else:
            passages.append(line[:_MAX_LINE_CHARS])
    return [passage for passage in passages if passage]


def _is_stated(lesson: Lesson, passages: Sequence[str]) -> bool:
    """Return whether one passage has most of a rule's terms, and for or against as the rule is."""
    stances = lesson.detail["stances"]
    # "Use pnpm" says all that "use pnpm, never npm" does.
    is_choice = [(len(terms), terms[0][0] == "-") for terms in stances] == [(1, False), (1, True)]
    needed = set(stances[0] if is_choice else chain.from_iterable(stances))
    stems = [term.lstrip("-")[:-1] for term in needed]
    # A verb may be a synonym, so one stem may be missing here. Only these passages are parsed.
    min_stems = max(1, _MIN_SHARE_OF_TERMS * len(stems) - 1)
    subjects = [term[:-1] for term in lesson.detail["subjects"]] or stems
    on_subject = dict.fromkeys(text for stem in subjects for text in passages if stem in text)
    likely = [text for text in on_subject if sum(stem in text for stem in stems) >= min_stems]
    if not likely:
        return False
    from backstory.lessons.rules.words import extract_stances, flip

    for passage in likely[:_MAX_LINES_COMPARED]:
        terms = set(chain.from_iterable(extract_stances(passage)))
        is_opposed = not terms.isdisjoint(flip(needed - terms))
        if len(needed & terms) >= _MIN_SHARE_OF_TERMS * len(needed) and not is_opposed:
            return True
    return False
