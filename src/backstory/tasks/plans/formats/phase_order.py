"""Read which phases wait for which from the prose of a section such as "Dependencies"."""

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise

from backstory.tasks.plans.order import list_numbers

STORY_WORD = r"(?i:\bUS ?|(?:user )?stor(?:y|ies) |用户故事 ?|使用者故事 ?|ユーザーストーリー ?)"
WAIT_WORDS = r"(?i:\b(?:depends?|after|requires?|needs?|builds? on|extends?)\b|依[赖賴存])"
DOES_NOT_WAIT = re.compile(
    r"(?i)independent|parallel|alongside|\b(?:no|not|may)\b|[独獨]立|[并並][行列]|[无無不]\w{0,2}依"
)
_NUMBERS = r"(\d{1,3}(?:\.\d+)?(?:(?:,? and |, ?| & |/|\+|[–-])\d{1,3}\b)*)"
_MENTION = re.compile(rf"{STORY_WORD}{_NUMBERS}|(?i:phases?|fases?|阶段) ?{_NUMBERS}")
_CLAUSE_END = re.compile(r" [—–-]+ |[;；。]|\. |,? but (?!depend)|, (?=can|may|while)")
_DENIAL = re.compile(r"(?i)\b(?:no|not|may)\b|n't|[无無不]$")
_NODE_TEXT = re.compile(r"(?<=\w)\[[^\[\]]*\]")  # As in Mermaid's `US1[Sign in] --> US2`.
_ARROW = re.compile(r"→|(?<![─-])-+>")

ALL_EARLIER = "*"


def read_phase_order(lines: Iterable[str]) -> dict[str, set[str]]:
    """Return what the lines say that each phase waits for, which may be nothing.

    A phase is named like `3`, a user story like `US2`, and all that are above as `ALL_EARLIER`.
    """
    order: dict[str, set[str]] = {}
    for line in lines:
        for later, earlier in _iter_statements(line):
            for name in later:
                order.setdefault(name, set()).update(earlier)
    return order


def _iter_statements(line: str) -> Iterator[tuple[list[str], list[str]]]:
    """Yield the later and the earlier phases of each clause in a line."""
    *label, text = re.split("[:：]", _NODE_TEXT.sub("", line), maxsplit=1)
    subjects = _find_names("".join(label))
    for clause in _CLAUSE_END.split(text):
        if _ARROW.search(clause):
            # "Or in order of priority: US1 → US2" is advice.
            if not (re.search(r"(?i)\bor\b|priority", line) or DOES_NOT_WAIT.search(line)):
                for earlier, later in pairwise(map(_find_names, _ARROW.split(clause))):
                    yield (later if earlier else []), earlier
        elif verb := re.search(WAIT_WORDS, clause):
            subject, awaited = clause[: verb.start()], clause[verb.end() :]
            awaited = awaited.partition(" if ")[0]
            awaited = "" if _DENIAL.search(subject) else DOES_NOT_WAIT.split(awaited)[0]
            is_all = re.search(r"(?i)\b(?:all|every|stories)\b|所有|全部", awaited)
            earlier = _find_names(awaited) + ([ALL_EARLIER] if is_all else [])
            yield subjects or _find_names(subject), earlier
        elif re.search(r"(?i)\b(?:is|are) independent of (?:each |the |all )?other", clause):
            yield subjects or _find_names(clause), []
        elif (names := _find_names(clause)) and not DOES_NOT_WAIT.search(clause):
            yield subjects, names  # As in "Uses the form of US1".


def _find_names(text: str) -> list[str]:
    """Return the names of the phases and the user stories that a text mentions by number."""
    names = []
    for stories, phases in _MENTION.findall(text):
        names += [f"US{number}" for number in list_numbers(stories)] + list_numbers(phases)
    return names
