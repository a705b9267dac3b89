"""Guess from its text which project a request is about, for when the folder does not say."""

import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

from backstory.core.errors import BackstoryError
from backstory.core.terms import CHORE_WORDS, split_terms
from backstory.core.text import replace_surrogates, shorten_line
from backstory.projects.model import is_path_like
from backstory.redaction.user_text import redact
from backstory.tasks.store import TaskStore

MIN_CONFIDENT_SCORE = 0.7
MIN_RIVAL_SCORE = 0.5
"""Another candidate with this score makes the best one doubtful."""

# The score of each kind of clue.
_NAME_SCORE = 1.0
_ALL_NAME_WORDS_SCORE = 0.8
_TASK_SCORE = 0.8
_HINT_SCORE = 0.3
_FOLDER_BONUS = 0.15

_MIN_TITLE_SHARE = 0.6  # Of a task's distinctive words, for the request to be about that task.
_MAX_TEXT_LENGTH = 20_000
_MAX_QUOTED_TITLE_LENGTH = 60
# Projects are called these, and so is a part of almost every other project.
_COMMON_WORDS = """api app backend build cli client config core data demo doc frontend home infra
    lib main misc note project script server service site src test tmp tool ui util web website
    work write implement support"""


@dataclass(frozen=True)
class ProjectCandidate:
    """A project that a request may be about, with the reasons to think so."""

    project: str
    score: float
    reasons: list[str]


class _Clue(NamedTuple):
    """One sign that a request is about a project. A score of 0 means that there is none."""

    score: float
    reason: str


def rank_project_candidates(store: TaskStore, text: str) -> list[ProjectCandidate]:
    """Score the projects by how well their names and open tasks match `text`, the best first.

    Having been used from this folder adds a little, but is never enough by itself.
    """
    resolver = store.resolver
    text = replace_surrogates(text[:_MAX_TEXT_LENGTH])
    common_terms = set(split_terms(f"{_COMMON_WORDS} {' '.join(CHORE_WORDS)}"))
    terms = set(split_terms(text))
    padded_text = f" {_normalize_words(text)} "
    used_here = set(map(resolver.name_for_id, store.selections.recent_projects(str(store.cwd))))
    spellings = {name: _list_spellings(store, name) for name in resolver.project_names}
    mentioned = {name for name in chain(*spellings.values()) if f" {name} " in padded_text}
    candidates = []
    for name in spellings:
        clues = [_match_tasks(store, name, terms, common_terms)]
        for spelling in spellings[name]:
            remainder = _remove_longer_names(padded_text, spelling, mentioned)
            clues.append(_match_name(spelling, remainder, common_terms))
        clues = sorted((clue for clue in clues if clue.score), reverse=True)[:2]
        score = clues[0].score if clues else 0.0
        reasons = [clue.reason for clue in clues]
        if name in used_here:
            score += _FOLDER_BONUS
            reasons.append("it has been used from this folder")
        if score:
            candidates.append(ProjectCandidate(name, round(score, 2), reasons))
    return sorted(candidates, key=lambda candidate: -candidate.score)


def _normalize_words(text: str) -> str:
    """Return the words of `text` in lower case, without punctuation, joined by single spaces."""
    return " ".join(re.findall(r"[^\W_]+", text.casefold()))


def _list_spellings(store: TaskStore, name: str) -> set[str]:
    """Return a project's name and its aliases, other than paths, as normalized words."""
    project = store.resolver.get_config(name)
    aliases = [alias for alias in project.aliases if not is_path_like(alias)] if project else []
    return {_normalize_words(spelling) for spelling in (name, *aliases)} - {""}


def _remove_longer_names(padded_text: str, spelling: str, names: set[str]) -> str:
    """Cut out the names that contain `spelling`, since "api billing" does not also name "api"."""
    longer = [name for name in names if name != spelling and f" {spelling} " in f" {name} "]
    if not longer:
        return padded_text
    longer.sort(key=len, reverse=True)  # The pattern takes the first alternative that matches.
    return re.sub("|".join(f"(?<= ){name}(?= )" for name in longer), "", padded_text)


def _match_name(spelling: str, padded_text: str, common_terms: set[str]) -> _Clue:
    """Score how clearly the text names a project: by its whole name, all of its words, or one.

    `padded_text` is normalized words, with a space at each end.
    """
    name_terms = set(split_terms(spelling))
    text_terms = set(split_terms(padded_text))
    distinctive = name_terms - common_terms
    has_all_terms = bool(name_terms) and name_terms <= text_terms
    if f" {spelling} " in padded_text or (has_all_terms and not spelling.isascii()):
        is_clear = (
            distinctive
            or len(name_terms) > 1
            or f" project {spelling} " in padded_text
            or f" {spelling} project " in padded_text
        )
        return _Clue(_NAME_SCORE if is_clear else MIN_RIVAL_SCORE, "the request has its name")
    if has_all_terms and len(name_terms) > 1 and distinctive:
        return _Clue(_ALL_NAME_WORDS_SCORE, "the request has all the words of its name")
    score = _HINT_SCORE if distinctive & text_terms else 0.0
    return _Clue(score, "the request has a word of its name")


def _match_tasks(store: TaskStore, project: str, terms: set[str], common_terms: set[str]) -> _Clue:
    """Score the project's open task whose title best matches `terms`. A broken board scores 0."""
    best = _Clue(0.0, "")
    with suppress(BackstoryError):
        for task in store.get_board(project).tasks.values():
            if not task.is_open:
                continue
            title_terms = set(split_terms(task.title))
            shared = title_terms & terms
            distinctive = title_terms - common_terms
            if not shared & distinctive:
                continue
            share = len(shared & distinctive) / len(distinctive)
            is_close = len(shared) >= 2 and share >= _MIN_TITLE_SHARE
            score = _TASK_SCORE if is_close else _HINT_SCORE * share
            if score > best.score:
                title = shorten_line(redact(task.title), _MAX_QUOTED_TITLE_LENGTH)
                best = _Clue(score, f'it has the task "{title}"')
    return best
