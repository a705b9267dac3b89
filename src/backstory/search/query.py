"""Parse a typed query into its words and its quoted phrases, and build index queries of them."""

import re
import unicodedata
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

from tantivy import Query

from backstory.core.terms import (
    ALEFS,
    INDIC,
    OPTIONAL_MARKS,
    drop_optional_marks,
    irregular_forms,
    is_unspaced_script,
    split_camel_case,
    split_positioned_terms,
    split_terms,
)
from backstory.search.history_index import (
    REST_FIELD,
    HistoryIndex,
    build_and_query,
    build_or_query,
    idf,
)

FIELD_WEIGHTS = {"say": 1.0, "cmd": 1.0, "out": 0.3}
ALL_FIELDS = (*FIELD_WEIGHTS, REST_FIELD)
MIN_PREFIX_CHARS = 4
MAX_QUERY_CHARS = 20_000
# A long file or log has most common words somewhere, so a word there counts for little, unless
# no other field has it.
_REST_WEIGHT = 0.05
_ONLY_IN_REST_WEIGHT = 0.6
_ALL_IN_REST_WEIGHT = 0.3
_PAIR_WEIGHT = 0.3
_NAME_PART_WEIGHT = 0.3
_COMPLETION_WEIGHT = 0.5
_MAX_COMPLETIONS = 6
# A long query costs ten times as much with all of its terms, and ranks no better.
_MAX_TERMS = 16
_MAX_DOTTED_NUMBERS = 4
_DOTTED_NUMBER = re.compile(r"\bv?[0-9]{1,8}(?:[.-][0-9]{1,8}){1,5}\b")
QUOTED = re.compile(r'["“]([^"“”]*)["”]')
# `authenti` is longer than the stem of the word it starts. These endings lead back to the stem.
_ENDINGS = ("n", "on", "ion", "tion", "ation", "cation", "g", "ng", "t", "nt", "y", "ty", "e", "ce")


class QueryTerm(NamedTuple):
    """One search term of a query, with its weight and the other forms that match it."""

    text: str
    weight: float
    forms: dict[str, float]
    """The terms that count as this one, itself included, each with its weight."""


class QueryWords(NamedTuple):
    """The searchable words of a query, without those that the history lacks."""

    terms: list[QueryTerm]
    pairs: list[list[tuple[int, str]]]
    """Neighbouring terms with their positions, which score more where they stand together."""
    numbers: list[list[tuple[int, str]]]
    """Versions, addresses and dates, whose parts say little unless they stand in that order."""

    @property
    def terms_by_form(self) -> dict[str, QueryTerm]:
        """Each form with the first term that has it."""
        return {form: term for term in reversed(self.terms) for form in term.forms}

    def idf_weights(self, index: HistoryIndex) -> dict[str, float]:
        """Return each term's weight multiplied by its rarity in speech and tool calls."""
        weights = {}
        for term in self.terms:
            frequency = sum(index.doc_frequency(field, term.text) for field in ("say", "cmd"))
            weights[term.text] = term.weight * idf(frequency, index.document_count)
        return weights

    def build_query(self, index: HistoryIndex, field_weights: dict[str, float]) -> Query:
        """Build a weighted query for any of the terms, pairs and numbers in any of the fields."""
        clauses = []
        for field, field_weight in field_weights.items():
            for term in self.terms:
                if forms := _build_form_queries(index, field, term):
                    any_form = forms[0] if len(forms) == 1 else Query.disjunction_max_query(forms)
                    clauses.append(_boost(any_form, field_weight * term.weight))
            for phrases, weight in ((self.pairs, _PAIR_WEIGHT), (self.numbers, 1.0)):
                clauses += [
                    _boost(index.phrase_query(field, phrase), field_weight * weight)
                    for phrase in phrases
                    if all(index.doc_frequency(field, term) for _, term in phrase)
                ]
        return build_or_query(clauses)

    def build_rest_query(self, index: HistoryIndex) -> Query:
        """Build a query for the terms in the middle of long calls and output, scored by rarity.

        A document that has all of them there scores more.
        """
        queries, clauses = [], []
        total_rarity = 0.0
        for term in self.terms:
            if not (forms := _build_form_queries(index, REST_FIELD, term)):
                continue
            elsewhere = _count_documents(index, term, FIELD_WEIGHTS)
            frequency = elsewhere + _count_documents(index, term, [REST_FIELD])
            rarity = term.weight * idf(frequency, index.document_count)
            weight = _REST_WEIGHT if elsewhere else _ONLY_IN_REST_WEIGHT
            queries.append(build_or_query(forms))
            clauses.append(Query.const_score_query(queries[-1], weight * rarity))
            total_rarity += rarity
        if len(queries) == len(self.terms) > 1:
            score = _ALL_IN_REST_WEIGHT * total_rarity
            clauses.append(Query.const_score_query(build_and_query(queries), score))
        return build_or_query(clauses)


class Phrase:
    """Words that must occur as written, apart from case, white space and optional marks."""

    def __init__(self, text: str) -> None:
        self._text = text
        words = unicodedata.normalize("NFC", text).split()
        pattern = r"\s+".join(map(_build_word_pattern, words))
        letter = f"[A-Za-z0-9À-ɏΆ-ӿ{INDIC}]"
        first_char, last_char = words[0][0], words[-1][-1]
        # In a script with spaces, the phrase may not start or end inside a word.
        if first_char.isalnum() and not is_unspaced_script(first_char):
            pattern = f"(?<!{letter}){pattern}"
        is_letter = last_char.isalnum() or unicodedata.category(last_char).startswith("M")
        if is_letter and not is_unspaced_script(last_char):
            pattern = f"{pattern}(?!{letter})"
        self._pattern = re.compile(pattern, re.IGNORECASE)

    def find(self, text: str) -> re.Match[str] | None:
        """Return the first occurrence of the phrase in `text`, or None."""
        return self._pattern.search(text)

    def build_candidate_query(self, index: HistoryIndex) -> Query:
        """Build a query for every document that has the phrase, and some with only its terms."""
        terms = split_positioned_terms(self._text)
        # A lone character of an unspaced script may be half of a bigram in the document.
        if lone := [term for _, term in terms if len(term) == 1 and is_unspaced_script(term)]:
            return build_or_query(index.first_char_query(field, lone[0]) for field in ALL_FIELDS)
        if not terms:
            return Query.all_query()
        in_order = [index.phrase_query(field, terms) for field in FIELD_WEIGHTS]
        # `rest` has no positions, and a phrase may begin or end in another field.
        distinct = {term for _, term in terms}
        any_in_rest = build_or_query(index.term_query(REST_FIELD, term) for term in distinct)
        each_anywhere = [
            build_or_query(index.term_query(field, term) for field in ("cmd", "out", REST_FIELD))
            for term in distinct
        ]
        return build_or_query([*in_order, build_and_query([any_in_rest, *each_anywhere])])


def parse_query_words(text: str, index: HistoryIndex, *, expand: bool) -> QueryWords:
    """Pick the rarest terms of `text` that the history has, and the pairs of them that adjoin.

    Without `expand`, only speech counts. With it, so do tool calls and their output, and the query
    gains completions of prefixes, the parts of camelCase names and dotted numbers.
    """
    fields = list(FIELD_WEIGHTS) if expand else ["say"]
    sequence = split_positioned_terms(text)
    weights = dict.fromkeys((term for _, term in sequence), 1.0)
    if expand:
        for part in split_terms(" ".join(split_camel_case(text))):
            weights.setdefault(part, _NAME_PART_WEIGHT)

    def frequency(term: QueryTerm) -> int:
        count = _count_documents(index, term, fields)
        return count or (_count_documents(index, term, [REST_FIELD]) if expand else 0)

    terms = []
    for word, weight in weights.items():
        term = QueryTerm(word, weight, dict.fromkeys((word, *irregular_forms(word)), 1.0))
        if expand and weight == 1 and (len(weights) <= _MAX_TERMS or not frequency(term)):
            completions = _find_completions(index, word, is_indexed=frequency(term) > 0)
            term = term._replace(forms=dict.fromkeys(completions, _COMPLETION_WEIGHT) | term.forms)
        if frequency(term):
            terms.append(term)
    terms.sort(key=lambda term: (-term.weight, frequency(term)))
    chosen = {term.text: term for term in terms[:_MAX_TERMS]}
    pairs = {
        (first, end - start, second): [(start, first), (end, second)]
        for (start, first), (end, second) in pairwise(sequence)
        if first in chosen and second in chosen
    }
    numbers = list(dict.fromkeys(_DOTTED_NUMBER.findall(text))) if expand else []
    number_parts = map(split_positioned_terms, numbers[:_MAX_DOTTED_NUMBERS])
    return QueryWords(
        terms=list(chosen.values()),
        pairs=list(pairs.values())[: 2 * _MAX_TERMS],
        numbers=[parts for parts in number_parts if len(parts) > 1],
    )


def parse_phrases(text: str) -> list[Phrase]:
    """Return the quoted parts of a query. A query of only stop words or signs is one phrase."""
    quoted = [phrase for phrase in QUOTED.findall(text) if phrase.strip()]
    if not quoted and not split_terms(text) and text.strip(' \t\n"“”').strip():
        quoted = [text]
    return [Phrase(phrase) for phrase in quoted]


def _build_word_pattern(word: str) -> str:
    """Return a pattern for a word as it is written, with or without Hebrew and Arabic marks."""
    if word.isascii():
        return re.escape(word)
    pattern = ""
    for letter in drop_optional_marks(word) or word:
        pattern += f"[{ALEFS}]" if letter in ALEFS else re.escape(letter)
        if unicodedata.bidirectional(letter) in ("R", "AL"):  # A letter that runs right to left.
            pattern += f"[{OPTIONAL_MARKS}]*"
    return pattern


def _count_documents(index: HistoryIndex, term: QueryTerm, fields: Iterable[str]) -> int:
    """Add up how many documents have each form of `term` in each of `fields`."""
    return sum(index.doc_frequency(field, form) for field in fields for form in term.forms)


def _boost(query: Query, weight: float) -> Query:
    """Return the query with its scores multiplied by `weight`."""
    return query if weight == 1 else Query.boost_query(query, weight)


def _build_form_queries(index: HistoryIndex, field: str, term: QueryTerm) -> list[Query]:
    """Build a weighted query for each form of `term` that occurs in `field`."""
    typed_rarity = idf(index.doc_frequency(field, term.text), index.document_count)
    queries = []
    for form, weight in term.forms.items():
        if frequency := index.doc_frequency(field, form):
            # A rare form must not count for more than the word that was typed.
            discount = min(1, typed_rarity / idf(frequency, index.document_count))
            queries.append(_boost(index.term_query(field, form), weight * discount))
    return queries


def _find_completions(index: HistoryIndex, word: str, *, is_indexed: bool) -> list[str]:
    """Return the indexed terms that start with `word`, or else the stems that it may run past."""
    if len(word) == 1 and is_unspaced_script(word):
        limit = 200  # One character is found by the bigrams that it starts.
    elif len(word) >= MIN_PREFIX_CHARS and not word.isdigit():
        limit = _MAX_COMPLETIONS + 1  # The word itself may be among them.
    else:
        return []
    completions: dict[str, None] = {}
    for field in ALL_FIELDS:
        if len(completions) < limit:
            completions |= dict.fromkeys(index.complete_prefix(field, word, limit))
    if not is_indexed and not completions and word.isalpha():
        stems = split_terms(" ".join(word + ending for ending in _ENDINGS))
        return [stem for stem in stems if len(stem) < len(word)]
    return list(completions)[:limit]
