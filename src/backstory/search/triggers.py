"""Find the facts whose trigger phrases a text has."""

import re
from itertools import takewhile

from backstory.core.terms import STOP_WORDS, split_terms
from backstory.store.memory_index import MemoryIndex

_CLAUSE_END = r"[,;.?!]\s"
_ARTICLES = {"a", "an", "the"}


def find_triggered_facts(index: MemoryIndex, text: str) -> dict[int, str]:
    """Return the first trigger of each fact that the text has, by the fact's row."""
    triggers = {}
    for row in index.find_triggered_rows(split_terms(text)):
        entry = index.load_row(row)
        if entry and (trigger := _find_trigger(text, entry.detail.splitlines())):
            triggers[row] = trigger
    return triggers


def _find_trigger(text: str, triggers: list[str]) -> str:
    """Return the first of these triggers that a text has as a phrase, or "".

    The index knows a trigger only by its terms, and there "too many parts" is just "part".
    """
    clauses = re.split(_CLAUSE_END, text)
    for trigger in filter(split_terms, triggers):
        parts = filter(split_terms, re.split(_CLAUSE_END, trigger))
        if all(_has_phrase(clauses, part) for part in parts):
            return trigger
    return ""


def _has_phrase(clauses: list[str], phrase: str) -> bool:
    """Return whether a clause has a phrase's terms in order, and the stop words at its two ends.

    Articles and the stop words inside it are free, so "deploy this to prod" has "deploy to prod".
    """
    terms = f" {' '.join(split_terms(phrase))} "
    words = _split_words(phrase)
    ends = {
        word for end in (words, words[::-1]) for word in takewhile(STOP_WORDS.__contains__, end)
    }
    return any(
        terms in f" {' '.join(split_terms(clause))} "
        and (ends - _ARTICLES).issubset(_split_words(clause))
        for clause in clauses
    )


def _split_words(text: str) -> list[str]:
    """Return a text's words in lower case, with its stop words."""
    return re.findall(r"[^\W_]+", text.lower())
