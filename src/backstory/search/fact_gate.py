"""Which facts a prompt is about. A fact is a few words, so the bar is how many they share."""

from collections.abc import Iterator
from functools import cache, partial
from typing import NamedTuple

from backstory.search.knowledge import IndexRow, MemoryIndex, build_fts_or_query, quote_fts_term
from backstory.search.snippets import Occurrence, find_densest_span
from backstory.search.terms import map_forms_to_terms, split_terms
from backstory.search.topics import (
    MAX_PROMPT_CHARS,
    count_term_words,
    extract_subject,
    filler_terms,
)

_TERMS_AT_MOST = 64
_CANDIDATES = 100
_SPAN_TERMS = 12
_TRIGGERED = 2.0
_RARE_BAR = 2 * 2 / 12  # Two rare words among twelve, or three among twenty-seven.


class FactMatch(NamedTuple):
    score: float
    """1 or more."""
    row: int
    entry: IndexRow
    matched_terms: list[str]


def find_matching_facts(
    knowledge: MemoryIndex, prompt: str, source_prefixes: list[str]
) -> tuple[list[FactMatch], bool]:
    """The best first, from the sources that have one of these starts; and if there may be more."""
    scored = list(_by_words(knowledge, prompt, source_prefixes))
    is_cut = len(scored) == _CANDIDATES and len(scored[-1][2]) >= 2
    found = {row: (score, matched) for row, score, matched in scored if score >= 1}
    for row, phrase in knowledge.find_triggered_rows(
        split_terms(prompt[:MAX_PROMPT_CHARS])
    ).items():
        score, matched = found.get(row, (0, []))
        found[row] = (score + _TRIGGERED, [*dict.fromkeys([*phrase.split(), *matched])])
    matches = (
        FactMatch(score, row, entry, matched)
        for row, (score, matched) in found.items()
        if (entry := knowledge.load_row(row)) and entry.source.startswith(tuple(source_prefixes))
    )
    return sorted(matches, key=lambda one: (one.score, one.entry.time), reverse=True), is_cut


def _by_words(
    knowledge: MemoryIndex, prompt: str, starts: list[str]
) -> Iterator[tuple[int, float, list[str]]]:
    sequence = split_terms(extract_subject(prompt))
    asked = list(dict.fromkeys(sequence))
    if not (forms := map_forms_to_terms(asked)):
        return
    either = build_fts_or_query(list(dict.fromkeys([*asked, *forms]))[:_TERMS_AT_MOST])
    wanted = " OR ".join(["instr(source, ?) = 1"] * len(starts))
    rows = knowledge.db.execute(
        "SELECT id, entries.title, fact_words.title, fact_words.text FROM fact_words(?)"
        f" JOIN entries ON id = fact_words.rowid WHERE {wanted} ORDER BY bm25(fact_words, 4, 1) "
        "LIMIT ?",
        (either, *starts, _CANDIDATES),
    )
    is_rare = cache(partial(_is_rare, knowledge))
    for row, description, labels, body in rows.fetchall():
        in_head = {forms[term] for term in labels.split() if term in forms}
        in_all = in_head | {forms[term] for term in body.split() if term in forms}
        places = [
            Occurrence(at, at + 1, term, 1) for at, term in enumerate(sequence) if term in in_head
        ]
        close = {one.term for one in find_densest_span(places, _SPAN_TERMS)[1]}
        own = count_term_words(set(split_terms(description)) - filler_terms())
        score = _score(
            count_term_words(close), count_term_words(in_all), own, count_term_words(set(asked))
        )
        if (
            in_head
            and len(in_all) > 1
            and (rare := count_term_words(set(filter(is_rare, in_all)))) >= 2
        ):
            score = max(score, rare * rare / count_term_words(set(asked)) / _RARE_BAR)
        yield row, score, [term for term in asked if term in in_all]


def _is_rare(knowledge: MemoryIndex, term: str) -> bool:
    """Few facts have it: four, or one in a hundred."""
    query = (
        "SELECT 1 FROM fact_words(?) LIMIT 1 OFFSET max(4, (SELECT count(*) FROM fact_files) / 100)"
    )
    return not knowledge.db.execute(query, (quote_fts_term(term),)).fetchone()


def _score(close: float, anywhere: float, own: float, asked: float) -> float:
    """Each way to pass is 1 at its bar.

    `close` counts the words that the prompt has near each other and the fact has in its
    description or labels, `anywhere` those in the body too. `own` and `asked` are all of each.
    """
    ways = [close * close / (max(own, 2) * asked) / 0.25, close / 4]
    if close >= 2:
        ways += [close / max(own, close) / 0.5, close / asked / 0.5]
    if anywhere >= 3:
        ways.append(anywhere / asked / 0.6)
    return max(ways)
