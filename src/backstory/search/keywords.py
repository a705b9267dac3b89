"""Find tasks, captures, facts and digest entries by their words.

An entry scores by how much of the query it has, with each word weighted by its rarity.
"""

import json
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import chain
from typing import NamedTuple

from backstory.core.terms import (
    CHORE_WORDS,
    filler_terms,
    irregular_forms,
    is_unspaced_script,
    prepare_for_index,
    split_camel_case,
    split_terms,
)
from backstory.core.text import replace_surrogates
from backstory.search.history_index import idf
from backstory.search.query import MAX_QUERY_CHARS, MIN_PREFIX_CHARS, parse_phrases
from backstory.search.snippets import PHRASE_WEIGHT, Occurrence, find_occurrences, flatten_text
from backstory.search.triggers import find_triggered_facts
from backstory.store.memory_index import (
    IndexRow,
    MemoryIndex,
    build_fts_or_query,
    quote_fts_term,
)

_MAX_TERMS = 48
_CHORE_WEIGHT = 0.3
_NAME_PART_WEIGHT = 0.3
_PREFIX_CREDIT = 0.6
# The best session scores about 1. An entry with the whole query in it stands above that.
_COVERAGE_WEIGHT = 1.25
_TITLE_WEIGHT = 0.25
_CURRENT_PROJECT_BONUS = 0.1
# A fact that has less than this part of what the best fact has is left out.
_MIN_SHARE_OF_BEST_FACT = 0.4
# A fact needs this share of the query's words, unless its title has `_ENOUGH_WORDS` of them.
_MIN_FACT_WORD_SHARE = 1 / 4
_ENOUGH_WORDS = 3


class MemoryMatch(NamedTuple):
    """A task, capture, fact or digest entry that matches a query, and how well it does."""

    row: int
    entry: IndexRow
    score: float
    matched_count: int = 0
    """How many of the query's words it has, not counting chore words and parts of names."""
    query_share: float = 0.0
    """How much of the query it has, from 0 to 1, with each word weighted by its rarity."""


class _Coverage(NamedTuple):
    """Which rows of the index have which terms of the query."""

    weight_by_row: dict[int, float]
    title_weight_by_row: dict[int, float]
    credits_by_term: dict[str, dict[int, float]]
    """The rows that have each term: 1 for the whole word, less for the start of a longer one."""
    title_rows_by_term: dict[str, set[int]]


class KeywordSearch:
    """One query against the words of the memory index."""

    def __init__(
        self, index: MemoryIndex, text: str, *, kind: str | None, match_prefixes: bool = True
    ) -> None:
        self.text = text = replace_surrogates(text[:MAX_QUERY_CHARS])
        self.phrases = parse_phrases(text)
        self._index = index
        self._kind = kind
        self._match_prefixes = match_prefixes
        chores = set(split_terms(" ".join(CHORE_WORDS)))
        typed = {term: _CHORE_WEIGHT if term in chores else 1.0 for term in split_terms(text)}
        weights = dict(typed)
        for part in split_terms(" ".join(split_camel_case(text))):
            weights.setdefault(part, _NAME_PART_WEIGHT)
        self._weights = dict(list(weights.items())[:_MAX_TERMS])
        typed_terms = [term for term in self._weights if term in typed]
        non_fillers = [term for term in typed_terms if term not in filler_terms()]
        self._key_terms = non_fillers or typed_terms
        self._name_parts = [term for term in self._weights if term not in typed]
        # These two are filled in when `find_matches` starts.
        self._forms: dict[str, tuple[str, float]] = {}
        self._total_weight = 1.0

    def find_matches(
        self,
        keep: Callable[[IndexRow], bool],
        current_project: str = "",
        *,
        drop_weak_facts: bool = True,
    ) -> Iterator[MemoryMatch]:
        """Yield the matching entries that `keep` accepts, the best first.

        A task or a capture may be just the nearest there is, but a fact is taken for an answer.
        So `drop_weak_facts` leaves out the facts that have too little of the query.
        """
        coverage = self._look_up_terms()
        named_rows = self._find_facts_by_slug()
        weights = coverage.weight_by_row | dict.fromkeys(named_rows, self._total_weight)
        sure_rows = named_rows | find_triggered_facts(self._index, self.text).keys()
        if drop_weak_facts and self._kind == "fact" and not (self.phrases or self._name_parts):
            # Most rows share just one common word with the query, and are not worth loading.
            rows_by_term = (coverage.credits_by_term[term] for term in self._key_terms)
            counts = Counter(chain.from_iterable(rows_by_term))
            min_count = min(_ENOUGH_WORDS, len(self._key_terms) * _MIN_FACT_WORD_SHARE)
            weights = {
                row: weight
                for row, weight in weights.items()
                if counts[row] >= min_count or row in sure_rows
            }
        full_terms = [term for term, weight in self._weights.items() if weight == 1]
        best_fact_share = 0.0
        ranked = self._rank_rows(weights, coverage.title_weight_by_row, current_project)
        for score, _, ref, row in ranked:
            share = weights[row] / self._total_weight
            is_fact = ref.startswith("fact:")
            if is_fact and drop_weak_facts and not (row in sure_rows or self.phrases):
                is_far_behind = share < best_fact_share * _MIN_SHARE_OF_BEST_FACT
                if is_far_behind or not self._has_enough_words(coverage, row):
                    continue
            entry = self._index.load_row(row)
            if entry and keep(entry) and self.has_kind_and_phrases(entry):
                if is_fact:
                    best_fact_share = max(best_fact_share, share)
                count = sum(row in coverage.credits_by_term[term] for term in full_terms)
                yield MemoryMatch(row, entry, score, matched_count=count, query_share=share)

    def has_kind_and_phrases(self, entry: IndexRow) -> bool:
        """Return whether an entry is of the requested kind and has every quoted phrase."""
        texts = (entry.title, entry.text)
        return self._kind in (None, entry.kind) and all(
            any(phrase.find(flatten_text(text, strip_markup=False)) for text in texts)
            for phrase in self.phrases
        )

    def measure_coverage(self, text: str) -> tuple[int, float]:
        """Return the `matched_count` and `query_share` of any text. Start `find_matches` first."""
        forms = split_terms(prepare_for_index(text))
        shared = {self._forms[form] for form in forms if form in self._forms}
        count = sum(self._weights[term] == 1 for term, _ in shared)
        return count, sum(rarity for _, rarity in shared) / self._total_weight

    def find_occurrences(self, text: str) -> list[Occurrence]:
        """Find the query's words, prefixes and phrases in `text`. Start `find_matches` first."""
        forms = dict(self._forms)
        prefixes = tuple(term for term in self._weights if len(term) >= MIN_PREFIX_CHARS)
        for term in set(split_terms(text)) - forms.keys():
            if term.startswith(prefixes):
                forms[term] = self._forms[next(filter(term.startswith, prefixes))]
        occurrences = find_occurrences(text, forms)
        for phrase in self.phrases:
            if match := phrase.find(text):
                occurrences.append(Occurrence(*match.span(), "", PHRASE_WEIGHT))
        return sorted(occurrences)

    def _look_up_terms(self) -> _Coverage:
        """Find the rows that have each term, and record the terms' rarities and their total."""
        (entry_count,) = self._index.db.execute("SELECT count(*) FROM entries").fetchone()
        coverage = _Coverage({}, {}, {}, {})
        weights, title_weights = coverage.weight_by_row, coverage.title_weight_by_row
        total = 0.0
        for term, weight in self._weights.items():
            forms = [term, *irregular_forms(term)]
            expression = build_fts_or_query(forms)
            credits = dict.fromkeys(
                self._index.match_rows(self._kind, "title text", expression), 1.0
            )
            is_long_word = len(term) >= MIN_PREFIX_CHARS and not term.isdigit()
            if self._match_prefixes and (is_long_word or is_unspaced_script(term[0])):
                expression += f" OR {quote_fts_term(term)}*"
                prefix_rows = self._index.match_rows(self._kind, "title text", expression)
                credits = dict.fromkeys(prefix_rows, _PREFIX_CREDIT) | credits
            rarity = weight * idf(len(credits), entry_count)
            total += rarity
            self._forms |= dict.fromkeys(forms, (term, rarity))
            for row, credit in credits.items():
                weights[row] = weights.get(row, 0) + credit * rarity
            title_rows = set(
                self._index.match_rows(self._kind, "title", expression) if credits else ()
            )
            for row in title_rows:
                title_weights[row] = title_weights.get(row, 0) + credits.get(row, 0) * rarity
            coverage.credits_by_term[term] = credits
            coverage.title_rows_by_term[term] = title_rows
        if self.phrases and not self._weights:  # Only stop words and signs: any entry may match.
            weights.update((row, 1) for (row,) in self._index.db.execute("SELECT id FROM entries"))
        self._total_weight = total or 1.0
        return coverage

    def _find_facts_by_slug(self) -> set[int]:
        """Return the rows of the facts whose slug is the whole query.

        Their words may not find them, since a slug can date from an old value.
        """
        if self._kind not in (None, "fact") or len(self.text.split()) != 1:
            return set()
        query = "SELECT entry FROM fact_files WHERE name = ? AND entry"
        return {row for (row,) in self._index.db.execute(query, (f"{self.text.strip()}.md",))}

    def _rank_rows(
        self, weights: dict[int, float], title_weights: dict[int, float], current_project: str
    ) -> list[tuple[float, int, str, int]]:
        """Return (score, time, ref, row) for each row in `weights`, the best and newest first."""
        cursor = self._index.db.execute(
            "SELECT entries.id, project, time, ref FROM json_each(?)"
            " JOIN entries ON entries.id = value",
            (json.dumps(list(weights)),),
        )
        ranked = []
        for row, project, time, ref in cursor:
            weight = _COVERAGE_WEIGHT * weights[row] + _TITLE_WEIGHT * title_weights.get(row, 0)
            bonus = _CURRENT_PROJECT_BONUS if project and project == current_project else 0.0
            ranked.append((weight / self._total_weight + bonus, time, ref, row))
        return sorted(ranked, reverse=True)

    def _has_enough_words(self, coverage: _Coverage, row: int) -> bool:
        """Return whether a fact has enough of the query's words to be shown as an answer."""
        matched = [term for term in self._key_terms if row in coverage.credits_by_term[term]]
        whole_words = [term for term in matched if coverage.credits_by_term[term][row] == 1]
        title_count = sum(row in coverage.title_rows_by_term[term] for term in whole_words)
        count = len(matched)
        if sum(row in coverage.credits_by_term[part] for part in self._name_parts) >= 2:
            count += 1  # Two parts of a camelCase name count as one word.
        query_count = len(self._key_terms)
        if count >= 3 or title_count >= 2:
            return count >= _MIN_FACT_WORD_SHARE * query_count or title_count >= _ENOUGH_WORDS
        if count == 2 or title_count:
            return 3 * count >= query_count
        # A single word must be the whole query, or half of it if it is matched in full.
        return count >= query_count or (query_count == 2 and bool(whole_words))
