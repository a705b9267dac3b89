"""Find the saved facts that a prompt needs: by a trigger, or for one of the `fact_reasons`."""

from typing import NamedTuple

from backstory.core.terms import split_terms
from backstory.search.fact_reasons import FactWords, Prompt, count_words, find_reasons
from backstory.search.triggers import find_triggered_facts
from backstory.store.memory_index import IndexRow, MemoryIndex, build_fts_or_query

_MAX_PROMPT_CHARS = 8_000
_MAX_QUERY_TERMS = 64
_MAX_CANDIDATES = 100
_SMALL_STORE_FACTS = 10
_TRIGGER_SCORE = 4.0


class FactMatch(NamedTuple):
    """A saved fact that a prompt needs, with its score and the terms that matched."""

    score: float
    """1 or more. It only puts the matches in order."""
    row: int
    entry: IndexRow
    matched_terms: list[str]


def find_matching_facts(
    index: MemoryIndex, text: str, source_prefixes: list[str]
) -> tuple[list[FactMatch], bool]:
    """Return the facts that a prompt needs, the best first, and whether there may be more.

    Only facts whose source starts with one of the prefixes are considered.
    """
    text = text[:_MAX_PROMPT_CHARS]
    prompt = Prompt(text)
    candidates = _load_candidates(index, prompt, source_prefixes)
    reasons_by_row = find_reasons(prompt, candidates, is_store_small=_is_store_small(index))
    triggered = find_triggered_facts(index, text)

    matches = []
    for row in dict.fromkeys([*reasons_by_row, *triggered]):
        entry = index.load_row(row)
        if not (entry and entry.source.startswith(tuple(source_prefixes))):
            continue
        reasons = reasons_by_row.get(row, [])
        shown = candidates[row].shared.union(*reasons) if reasons else set()
        score = len(reasons) + count_words(shown)
        if trigger := triggered.get(row):
            shown.update(split_terms(trigger))
            score += _TRIGGER_SCORE
        if score:
            terms = [term for term in dict.fromkeys(prompt.all_terms) if term in shown]
            matches.append(FactMatch(score, row, entry, terms))
    matches.sort(key=lambda match: (match.score, match.entry.time), reverse=True)

    if len(candidates) < _MAX_CANDIDATES:
        return matches, False
    weakest = next(reversed(candidates))
    return matches, weakest in reasons_by_row or len(candidates[weakest].shared) >= 2


def _load_candidates(
    index: MemoryIndex, prompt: Prompt, source_prefixes: list[str]
) -> dict[int, FactWords]:
    """Return the words of the facts that have any of a prompt's terms, by row, in BM25 order."""
    terms = list(dict.fromkeys([*prompt.terms, *prompt.forms, *prompt.specific_terms]))
    if not terms:
        return {}
    any_source = " OR ".join(["instr(source, ?) = 1"] * len(source_prefixes))
    cursor = index.db.execute(
        "SELECT id, entries.title, fact_words.title, fact_words.text FROM fact_words(?)"
        f" JOIN entries ON id = fact_words.rowid WHERE {any_source} "
        "ORDER BY bm25(fact_words, 4, 1) LIMIT ?",
        (build_fts_or_query(terms[:_MAX_QUERY_TERMS]), *source_prefixes, _MAX_CANDIDATES),
    )
    return {row: FactWords(prompt, title, head, body) for row, title, head, body in cursor}


def _is_store_small(index: MemoryIndex) -> bool:
    """Return whether there are only a few searchable facts, in all scopes together."""
    query = "SELECT 1 FROM fact_files WHERE entry IS NOT NULL LIMIT 1 OFFSET ?"
    return not index.db.execute(query, (_SMALL_STORE_FACTS,)).fetchone()
