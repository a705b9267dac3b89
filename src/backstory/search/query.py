"""From what a person typed to tantivy queries."""

import re
import unicodedata
from itertools import pairwise
from typing import NamedTuple

from tantivy import Query

from backstory.search.postings import HistoryIndex, build_or_query, idf
from backstory.search.terms import (
    irregular_forms,
    is_unspaced_script,
    split_camel_case,
    split_positioned_terms,
    split_terms,
)

FIELD_WEIGHTS = {"say": 1.0, "cmd": 1.0, "out": 0.3}
_PAIR_WEIGHT = 0.3
_PART_WEIGHT = 0.3
_COMPLETION_WEIGHT = 0.5
_COMPLETIONS = 6
MIN_PREFIX_CHARS = 4
MAX_QUERY_CHARS = 20_000
# A long query costs ten times as much with all of its terms, and ranks no better.
_TERMS_AT_MOST = 16
_NUMBERS_AT_MOST = 4
_NUMBER = re.compile(r"\bv?[0-9]{1,8}(?:[.-][0-9]{1,8}){1,5}\b")
_QUOTED = re.compile(r'["“]([^"“”]*)["”]')
# `authenti` is longer than the stem of the word it starts. These endings lead back to the stem.
_ENDINGS = ("n", "on", "ion", "tion", "ation", "cation", "g", "ng", "t", "nt", "y", "ty", "e", "ce")


class QueryTerm(NamedTuple):
    text: str
    weight: float
    forms: dict[str, float]
    """The terms that count as this one, itself included, each with its weight."""


class QueryWords(NamedTuple):
    """The searchable words of a query, less those that the history lacks."""

    terms: list[QueryTerm]
    pairs: list[list[tuple[int, str]]]
    numbers: list[list[tuple[int, str]]]
    """Versions, addresses and dates, whose parts say little unless they stand in that order."""

    @property
    def terms_by_form(self) -> dict[str, QueryTerm]:
        return {form: term for term in reversed(self.terms) for form in term.forms}

    def idf_weights(self, postings: HistoryIndex) -> dict[str, float]:
        """How much each term tells."""
        return {
            term.text: term.weight
            * idf(
                sum(postings.doc_frequency(field, term.text) for field in ("say", "cmd")),
                postings.document_count,
            )
            for term in self.terms
        }

    def build_query(self, postings: HistoryIndex, fields: dict[str, float]) -> Query:
        clauses = []
        for field, weight in fields.items():
            for term in self.terms:
                if forms := _forms_in(postings, field, term):
                    either = forms[0] if len(forms) == 1 else Query.disjunction_max_query(forms)
                    clauses.append(_boosted(either, weight * term.weight))
            clauses += [
                _boosted(postings.phrase_query(field, run), weight * share)
                for runs, share in ((self.pairs, _PAIR_WEIGHT), (self.numbers, 1.0))
                for run in runs
                if all(postings.doc_frequency(field, term) for _, term in run)
            ]
        return build_or_query(clauses)


def _boosted(query: Query, weight: float) -> Query:
    return query if weight == 1 else Query.boost_query(query, weight)


def _forms_in(postings: HistoryIndex, field: str, term: QueryTerm) -> list[Query]:
    """A rare form must not count for more than the word that was typed."""
    typed = idf(postings.doc_frequency(field, term.text), postings.document_count)
    return [
        _boosted(
            postings.term_query(field, form),
            weight * min(1, typed / idf(found, postings.document_count)),
        )
        for form, weight in term.forms.items()
        if (found := postings.doc_frequency(field, form))
    ]


def parse_query_words(text: str, postings: HistoryIndex, *, expand: bool) -> QueryWords:
    """`loosely` also matches every field, prefixes, and the parts of names."""
    fields = list(FIELD_WEIGHTS) if expand else ["say"]
    sequence = split_positioned_terms(text)
    weights = dict.fromkeys(
        split_terms(" ".join(split_camel_case(text))) if expand else (), _PART_WEIGHT
    )
    typed = dict.fromkeys((term for _, term in sequence), 1.0)
    weights = typed | {term: weight for term, weight in weights.items() if term not in typed}

    def frequency(term: QueryTerm) -> int:
        return sum(postings.doc_frequency(field, form) for field in fields for form in term.forms)

    found = []
    for word, weight in weights.items():
        term = QueryTerm(word, weight, dict.fromkeys((word, *irregular_forms(word)), 1.0))
        if expand and weight == 1 and (len(weights) <= _TERMS_AT_MOST or not frequency(term)):
            longer = _completions(postings, word, is_known=frequency(term) > 0)
            term = term._replace(forms=dict.fromkeys(longer, _COMPLETION_WEIGHT) | term.forms)
        if frequency(term):
            found.append(term)
    found.sort(key=lambda term: (-term.weight, frequency(term)))
    kept = {term.text: term for term in found[:_TERMS_AT_MOST]}
    pairs = {
        (first, end - start, second): [(start, first), (end, second)]
        for (start, first), (end, second) in pairwise(sequence)
        if first in kept and second in kept
    }
    numbers = list(dict.fromkeys(_NUMBER.findall(text) if expand else ()))[:_NUMBERS_AT_MOST]
    return QueryWords(
        list(kept.values()),
        list(pairs.values())[: 2 * _TERMS_AT_MOST],
        [run for run in map(split_positioned_terms, numbers) if len(run) > 1],
    )


def _completions(postings: HistoryIndex, word: str, *, is_known: bool) -> list[str]:
    if len(word) == 1 and is_unspaced_script(word):
        limit = 200  # One character is found by the bigrams that it starts.
    elif len(word) >= MIN_PREFIX_CHARS and not word.isdigit():
        limit = _COMPLETIONS + 1
    else:
        return []
    longer: dict[str, None] = {}
    for field in FIELD_WEIGHTS:
        if len(longer) < limit:
            longer |= dict.fromkeys(postings.complete_prefix(field, word, limit))
    if not (is_known or longer) and word.isalpha():
        stems = split_terms(" ".join(word + ending for ending in _ENDINGS))
        return [stem for stem in stems if len(stem) < len(word)]
    return list(longer)[:limit]


class Phrase:
    """Words that must occur as written, apart from letter case and white space."""

    def __init__(self, text: str) -> None:
        self._text = text
        words = unicodedata.normalize("NFC", text).split()
        edges = [
            char.isalnum() and not is_unspaced_script(char) for char in (words[0][0], words[-1][-1])
        ]
        letter = "[A-Za-z0-9À-ɏΆ-ӿ]"
        self._pattern = re.compile(
            (f"(?<!{letter})" if edges[0] else "")
            + r"\s+".join(map(re.escape, words))
            + (f"(?!{letter})" if edges[1] else ""),
            re.IGNORECASE,
        )

    def find(self, text: str) -> re.Match[str] | None:
        return self._pattern.search(text)

    def build_candidate_query(self, postings: HistoryIndex) -> Query:
        """Matches every document that has the phrase, and some that only have its terms."""
        sequence = split_positioned_terms(self._text)
        # A lone character of an unspaced script may be half of a bigram in the document.
        if lone := [term for _, term in sequence if len(term) == 1 and is_unspaced_script(term)]:
            return build_or_query(
                postings.first_char_query(field, lone[0]) for field in FIELD_WEIGHTS
            )
        if not sequence:
            return Query.all_query()
        return build_or_query(postings.phrase_query(field, sequence) for field in FIELD_WEIGHTS)


def parse_phrases(text: str) -> list[Phrase]:
    """The quoted parts. A query of nothing but stop words or signs is a phrase as it stands."""
    quoted = [phrase for phrase in _QUOTED.findall(text) if phrase.strip()]
    if not quoted and not split_terms(text) and text.strip(' \t\n"“”').strip():
        quoted = [text]
    return [Phrase(phrase) for phrase in quoted]
