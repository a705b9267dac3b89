"""Decide which saved facts a prompt is about. Most prompts are about none.

A fact is only a few words, so it scores by how many of them the prompt shares.
"""

from collections.abc import Iterator
from functools import cache, partial
from typing import NamedTuple

from backstory.core.terms import filler_terms, map_forms_to_terms, split_terms
from backstory.search.gate import MAX_PROMPT_CHARS, blank_out_words, count_words, extract_prose
from backstory.search.snippets import Occurrence, find_densest_span
from backstory.store.memory_index import IndexRow, MemoryIndex, build_fts_or_query, quote_fts_term

_MAX_FACT_QUERY_TERMS = 64
_MAX_FACT_CANDIDATES = 100
_FACT_SPAN_TERMS = 12
_TRIGGER_BONUS = 2.0
_RARE_WORDS_THRESHOLD = 2 * 2 / 12  # Two rare words among twelve, or three among twenty-seven.


class FactMatch(NamedTuple):
    """A saved fact that a prompt is about, with its score and the terms that matched."""

    score: float
    """1 or more."""
    row: int
    entry: IndexRow
    matched_terms: list[str]


def find_matching_facts(
    index: MemoryIndex, prompt: str, source_prefixes: list[str]
) -> tuple[list[FactMatch], bool]:
    """Return the facts that a prompt is about, the best first, and whether there may be more.

    A fact matches by its words or a trigger phrase, if its source starts with one of the prefixes.
    """
    scored = list(_score_facts(index, prompt, source_prefixes))
    may_have_more = False
    if len(scored) == _MAX_FACT_CANDIDATES:
        _, _, weakest_terms = scored[-1]
        may_have_more = len(weakest_terms) >= 2
    passed = {row: (score, terms) for row, score, terms in scored if score >= 1}
    for row, trigger in index.find_triggered_rows(split_terms(prompt[:MAX_PROMPT_CHARS])).items():
        score, terms = passed.get(row, (0, []))
        passed[row] = (score + _TRIGGER_BONUS, list(dict.fromkeys([*trigger.split(), *terms])))
    matches = []
    for row, (score, terms) in passed.items():
        entry = index.load_row(row)
        if entry and entry.source.startswith(tuple(source_prefixes)):
            matches.append(FactMatch(score, row, entry, terms))
    matches.sort(key=lambda match: (match.score, match.entry.time), reverse=True)
    return matches, may_have_more


def _score_facts(
    index: MemoryIndex, prompt: str, source_prefixes: list[str]
) -> Iterator[tuple[int, float, list[str]]]:
    """Yield (row, score, shared terms) for the facts with the prompt's words, in BM25 order."""
    # Unlike a topic, this keeps the words for routine work, and may be of any length.
    subject = blank_out_words(extract_prose(prompt[:MAX_PROMPT_CHARS]), filler_terms())
    sequence = split_terms(subject)
    terms = list(dict.fromkeys(sequence))
    if not (forms := map_forms_to_terms(terms)):
        return
    any_term = build_fts_or_query(list(dict.fromkeys([*terms, *forms]))[:_MAX_FACT_QUERY_TERMS])
    any_source = " OR ".join(["instr(source, ?) = 1"] * len(source_prefixes))
    cursor = index.db.execute(
        "SELECT id, entries.title, fact_words.title, fact_words.text FROM fact_words(?)"
        f" JOIN entries ON id = fact_words.rowid WHERE {any_source} "
        "ORDER BY bm25(fact_words, 4, 1) LIMIT ?",
        (any_term, *source_prefixes, _MAX_FACT_CANDIDATES),
    )
    is_rare = cache(partial(_is_rare_in_facts, index))
    prompt_words = count_words(set(terms))
    for row, description, head, body in cursor.fetchall():  # A head is description and labels.
        in_head = {forms[form] for form in head.split() if form in forms}
        in_fact = in_head | {forms[form] for form in body.split() if form in forms}
        occurrences = [
            Occurrence(position, position + 1, term, 1)
            for position, term in enumerate(sequence)
            if term in in_head
        ]
        _, span = find_densest_span(occurrences, _FACT_SPAN_TERMS)
        score = _score_word_overlap(
            close=count_words({word.term for word in span}),
            anywhere=count_words(in_fact),
            fact_words=count_words(set(split_terms(description)) - filler_terms()),
            prompt_words=prompt_words,
        )
        if in_head and len(in_fact) > 1:
            rare = count_words(set(filter(is_rare, in_fact)))
            if rare >= 2:
                score = max(score, rare * rare / prompt_words / _RARE_WORDS_THRESHOLD)
        yield row, score, [term for term in terms if term in in_fact]


def _is_rare_in_facts(index: MemoryIndex, term: str) -> bool:
    """Return whether at most four facts have the term, or at most one in a hundred."""
    query = (
        "SELECT 1 FROM fact_words(?) LIMIT 1 OFFSET max(4, (SELECT count(*) FROM fact_files) / 100)"
    )
    return not index.db.execute(query, (quote_fts_term(term),)).fetchone()


def _score_word_overlap(
    *, close: float, anywhere: float, fact_words: float, prompt_words: float
) -> float:
    """Score a fact by the best of several ratios, each scaled so that 1 is just enough to pass.

    `close` counts the words that the prompt has near each other and the fact has in its
    description or labels. `anywhere` counts all shared words, those in the fact's body too.
    """
    scores = [close * close / (max(fact_words, 2) * prompt_words) / 0.25, close / 4]
    if close >= 2:
        scores += [close / max(fact_words, close) / 0.5, close / prompt_words / 0.5]
    if anywhere >= 3:
        scores.append(anywhere / prompt_words / 0.6)
    return max(scores)
