"""Find tasks, captures and facts by their words. Each scores by how much of the query it has."""

import json
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import chain
from typing import NamedTuple

from backstory.core.terms import (
    CHORE_WORDS,
    FILLER_WORDS,
    irregular_forms,
    is_unspaced_script,
    prepare_for_index,
    split_camel_case,
    split_terms,
)
from backstory.core.text import replace_surrogates
from backstory.search.history_index import idf
from backstory.search.query import MAX_QUERY_CHARS, MIN_PREFIX_CHARS, parse_phrases
from backstory.search.snippets import Occurrence, find_occurrences, flatten_text
from backstory.store.memory_index import (
    IndexRow,
    MemoryIndex,
    build_fts_or_query,
    fts_tables_for,
    quote_fts_term,
)

_TERMS_AT_MOST = 48
_CHORE_WEIGHT = 0.3
_PART_WEIGHT = 0.3
_PREFIX_WORTH = 0.6
# The best session scores about 1. An entry with the whole query in it stands above that.
_COVERAGE_WEIGHT = 1.25
_TITLE_WEIGHT = 0.25
_CURRENT_PROJECT_BONUS = 0.1
# A fact that has less than this part of what the best fact has is left out.
_BESIDE_THE_BEST = 0.4
_LOWEST_FLOOR, _SURE_WORDS = 1 / 4, 3


class MemoryMatch(NamedTuple):
    row: int
    entry: IndexRow
    score: float
    matched_count: int = 0
    """How many of the query's telling words it has."""
    query_share: float = 0.0
    """Of the query, with each word weighted by its rarity."""


class _Tally:
    """What each entry has of the query."""

    def __init__(self) -> None:
        self.covered: dict[int, float] = {}
        self.titled: dict[int, float] = {}
        self.having: dict[str, dict[int, float]] = {}
        self.in_title: dict[str, set[int]] = {}


class KeywordSearch:
    def __init__(
        self, knowledge: MemoryIndex, text: str, *, kind: str | None, match_prefixes: bool = True
    ) -> None:
        """`loosely` also matches the longer words that a word starts."""
        self._loosely = match_prefixes
        self.text = text = replace_surrogates(text[:MAX_QUERY_CHARS])
        self._knowledge = knowledge
        self._kind = kind
        self.phrases = parse_phrases(text)
        chores, fillers = (
            set(split_terms(" ".join(words))) for words in (CHORE_WORDS, FILLER_WORDS)
        )
        typed = {term: _CHORE_WEIGHT if term in chores else 1.0 for term in split_terms(text)}
        parts = [
            term for term in split_terms(" ".join(split_camel_case(text))) if term not in typed
        ]
        weights = [*typed.items(), *((part, _PART_WEIGHT) for part in dict.fromkeys(parts))]
        self._terms = dict(weights[:_TERMS_AT_MOST])
        asked = [term for term in self._terms if term in typed]
        self._asked = [term for term in asked if term not in fillers] or asked
        self._parts = [term for term in self._terms if term not in typed]
        self._wanted: dict[str, tuple[str, float]] = {}
        self._total = 1.0

    def _rows(self, columns: str, expression: str) -> list[int]:
        tables = fts_tables_for(self._kind)
        query = " UNION ALL ".join(f"SELECT rowid FROM {table}(?1)" for table in tables)
        found = self._knowledge.db.execute(query, (f"{{{columns}}}: ({expression})",))
        return [row for (row,) in found]

    def _tally(self) -> _Tally:
        (count,) = self._knowledge.db.execute("SELECT count(*) FROM entries").fetchone()
        tally, total = _Tally(), 0.0
        covered, titled = tally.covered, tally.titled
        for term, weight in self._terms.items():
            forms = [term, *irregular_forms(term)]
            exact = loose = build_fts_or_query(forms)
            if (len(term) >= MIN_PREFIX_CHARS and not term.isdigit()) or is_unspaced_script(
                term[0]
            ):
                loose = f"{exact} OR {quote_fts_term(term)}*"
            worths = dict.fromkeys(self._rows("title text", exact), 1.0)
            if self._loosely and loose != exact:
                worths = dict.fromkeys(self._rows("title text", loose), _PREFIX_WORTH) | worths
            else:
                loose = exact
            rarity = weight * idf(len(worths), count)
            total += rarity
            self._wanted |= dict.fromkeys(forms, (term, rarity))
            for row, worth in worths.items():
                covered[row] = covered.get(row, 0) + worth * rarity
            tally.having[term] = worths
            tally.in_title[term] = set(self._rows("title", loose) if worths else ())
            for row in tally.in_title[term]:
                titled[row] = titled.get(row, 0) + worths.get(row, 0) * rarity
        if self.phrases and not self._terms:  # Nothing but stop words and signs.
            every = self._knowledge.db.execute("SELECT id FROM entries")
            tally.covered = dict.fromkeys((row for (row,) in every), 1)
        self._total = total or 1.0
        return tally

    def find_matches(
        self,
        keep: Callable[[IndexRow], bool],
        current_project: str = "",
        *,
        drop_weak_facts: bool = True,
    ) -> Iterator[MemoryMatch]:
        """The best first. Without the `floor`, a fact needs no more than a task does."""
        tally = self._tally()
        covered, total, best_fact = tally.covered, self._total, 0.0
        named = self._named()
        covered |= dict.fromkeys(named, total)
        sure = named | self._knowledge.find_triggered_rows(split_terms(self.text)).keys()
        if drop_weak_facts and self._kind == "fact" and not (self.phrases or self._parts):
            # Most share one common word, and are not worth looking up.
            counts = Counter(chain.from_iterable(tally.having[term] for term in self._asked))
            least = min(_SURE_WORDS, len(self._asked) * _LOWEST_FLOOR)
            covered = {
                row: one for row, one in covered.items() if counts[row] >= least or row in sure
            }
        described = self._knowledge.db.execute(
            "SELECT entries.id, project, time, ref FROM json_each(?)"
            " JOIN entries ON entries.id = value",
            (json.dumps(list(covered)),),
        )
        ranked = [
            (
                (_COVERAGE_WEIGHT * covered[row] + _TITLE_WEIGHT * tally.titled.get(row, 0)) / total
                + _CURRENT_PROJECT_BONUS * (bool(project) and project == current_project),
                time,
                ref,
                row,
            )
            for row, project, time, ref in described
        ]
        for score, _, ref, row in sorted(ranked, reverse=True):
            share, is_fact = covered[row] / total, ref.startswith("fact:")
            is_doubted = is_fact and drop_weak_facts and not (row in sure or self.phrases)
            if is_doubted and (
                share < best_fact * _BESIDE_THE_BEST or not self._clears_floor(tally, row)
            ):
                continue
            if (
                (entry := self._knowledge.load_row(row))
                and keep(entry)
                and self.has_kind_and_phrases(entry)
            ):
                best_fact = max(best_fact, share * is_fact)
                telling = (term for term, weight in self._terms.items() if weight == 1)
                matched = sum(row in tally.having[term] for term in telling)
                yield MemoryMatch(row, entry, score, matched, share)

    def _named(self) -> set[int]:
        """The facts whose slug is the whole query. A slug's words may be those of an old value."""
        if self._kind not in (None, "fact") or len(self.text.split()) != 1:
            return set()
        query = "SELECT entry FROM fact_files WHERE name = ? AND entry"
        return {row for (row,) in self._knowledge.db.execute(query, (f"{self.text.strip()}.md",))}

    def _clears_floor(self, tally: _Tally, row: int) -> bool:
        """A task or a capture may be the nearest there is. A fact is taken for an answer."""
        found = [term for term in self._asked if row in tally.having[term]]
        titled = [
            term for term in found if row in tally.in_title[term] and tally.having[term][row] == 1
        ]
        has_parts = sum(row in tally.having[part] for part in self._parts) >= 2
        has, asked = len(found) + has_parts, len(self._asked)
        if has >= 3 or len(titled) >= 2:
            return has >= _LOWEST_FLOOR * asked or len(titled) >= _SURE_WORDS
        if has == 2 or titled:
            return 3 * has >= asked
        # One word, in the body or as the start of a longer one, must be all that was asked.
        return has >= asked or (asked == 2 and any(tally.having[one][row] == 1 for one in found))

    def has_kind_and_phrases(self, entry: IndexRow) -> bool:
        return self._kind in (None, entry.kind) and all(
            any(
                phrase.find(flatten_text(text, strip_markup=False))
                for text in (entry.title, entry.text)
            )
            for phrase in self.phrases
        )

    # These need `matches` to have begun.

    def measure_coverage(self, text: str) -> tuple[int, float]:
        """How many of the query's telling words any text has, and what share of the query."""
        found = {
            self._wanted[term]
            for term in split_terms(prepare_for_index(text))
            if term in self._wanted
        }
        words = sum(self._terms[term] == 1 for term, _ in found)
        return words, sum(rarity for _, rarity in found) / self._total

    def find_occurrences(self, text: str) -> list[Occurrence]:
        wanted = dict(self._wanted)
        starts = tuple(term for term in self._terms if len(term) >= MIN_PREFIX_CHARS)
        for term in set(split_terms(text)) - wanted.keys():
            if term.startswith(starts):
                wanted[term] = self._wanted[next(s for s in starts if term.startswith(s))]
        exact = (found for phrase in self.phrases if (found := phrase.find(text)))
        return sorted(
            [*find_occurrences(text, wanted), *(Occurrence(*q.span(), "", 1000.0) for q in exact)]
        )
