"""Which project a request is about, when the folder does not say."""

import re
from contextlib import suppress
from dataclasses import dataclass

from backstory.core.errors import BackstoryError
from backstory.core.terms import CHORE_WORDS, split_terms
from backstory.core.text import replace_surrogates, shorten_line
from backstory.projects.model import is_path_like
from backstory.redaction.user_text import redact
from backstory.tasks.store import TaskStore

MIN_CONFIDENT_SCORE = 0.7
MIN_RIVAL_SCORE = 0.5
"""Another candidate with this much makes the best one doubtful."""
_NAMED, _ALL_ITS_WORDS, _TASK, _HINT, _FOLDER = 1.0, 0.8, 0.8, 0.3, 0.15
_SHARE_OF_TITLE = 0.6
_TEXT_AT_MOST = 20_000
# Projects are called these, and so is a part of almost every other project.
_COMMON = """api app backend build cli client config core data demo doc frontend home infra lib main
    misc note project script server service site src test tmp tool ui util web website work
    write implement support"""


@dataclass(frozen=True)
class ProjectCandidate:
    project: str
    score: float
    reasons: list[str]


def rank_project_candidates(desk: TaskStore, text: str) -> list[ProjectCandidate]:
    """The best first. Having been used from this folder is never enough by itself."""
    directory, text = desk.resolver, replace_surrogates(text[:_TEXT_AT_MOST])
    vague = set(split_terms(f"{_COMMON} {' '.join(CHORE_WORDS)}"))
    said, words = set(split_terms(text)), f" {' '.join(_words(text))} "
    used = set(map(directory.name_for_id, desk.selections.recent_projects(str(desk.cwd))))
    spellings = {name: _spellings(desk, name) for name in directory.project_names}
    named = {one for own in spellings.values() for one in own if f" {one} " in words}
    found = []
    for name, own in spellings.items():
        clues = [_by_task(desk, name, said, vague)]
        for spelling in own:
            # "api-billing" does not also name "api" or "billing".
            longer = (one for one in named if one != spelling and f" {spelling} " in f" {one} ")
            rest = re.sub("|".join(f"(?<= ){one}(?= )" for one in longer) or "$", "", words)
            clues.append(_by_name(spelling, rest, vague))
        clues = sorted((clue for clue in clues if clue[0]), reverse=True)[:2]
        score = clues[0][0] if clues else 0.0
        if name in used:
            score += _FOLDER
            clues.append((_FOLDER, "it has been used from this folder"))
        if score:
            found.append(ProjectCandidate(name, round(score, 2), [reason for _, reason in clues]))
    return sorted(found, key=lambda one: -one.score)


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.casefold())


def _spellings(desk: TaskStore, name: str) -> set[str]:
    project = desk.resolver.get_config(name)
    aliases = [one for one in project.aliases if not is_path_like(one)] if project else []
    return {" ".join(_words(one)) for one in (name, *aliases)} - {""}


def _by_name(spelling: str, words: str, vague: set[str]) -> tuple[float, str]:
    own, said = set(split_terms(spelling)), set(split_terms(words))
    is_telling = bool(own - vague) or len(own) > 1
    if f" {spelling} " in words or (not spelling.isascii() and own and own <= said):
        is_pointed_at = f" project {spelling} " in words or f" {spelling} project " in words
        return (
            _NAMED if is_telling or is_pointed_at else MIN_RIVAL_SCORE,
            "the request has its name",
        )
    if len(own) > 1 and own <= said and own - vague:
        return _ALL_ITS_WORDS, "the request has all the words of its name"
    return (_HINT if (own - vague) & said else 0.0), "the request has a word of its name"


def _by_task(desk: TaskStore, project: str, said: set[str], vague: set[str]) -> tuple[float, str]:
    best = (0.0, "")
    with suppress(BackstoryError):
        for task in desk.get_board(project).tasks.values():
            own = set(split_terms(task.title)) if task.is_open else set()
            shared, telling = own & said, own - vague
            if shared & telling:
                share = len(shared & telling) / len(telling)
                is_close = len(shared) >= 2 and share >= _SHARE_OF_TITLE
                score = _TASK if is_close else _HINT * share
                if score > best[0]:
                    best = score, f'it has the task "{shorten_line(redact(task.title), 60)}"'
    return best
