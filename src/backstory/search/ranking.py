"""Rank sessions: by their best document, by how much of the query they hold in all, and by date."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from tantivy import Query

from backstory.core.terms import prepare_for_index, split_terms
from backstory.core.time import to_milliseconds
from backstory.history.reader import History, Session
from backstory.search.history_index import (
    HistoryFilter,
    HistoryIndex,
    HistoryMatch,
    build_or_query,
    idf,
)
from backstory.search.query import FIELD_WEIGHTS, DateRange, QueryWords

_BEST_DOCUMENT_WEIGHT = 0.65
_WHOLE_SESSION_WEIGHT = 0.25
# Each message is in two documents, so a third shows that the session came back to the subject.
_THIRD_DOCUMENT_WEIGHT = 0.1
_IN_PERIOD, _NEAR_PERIOD = 1.0, 0.7
# People tell of a thing some days after it happened.
_NEAR_DAYS_BEFORE, _NEAR_DAYS_AFTER = 1, 7
# Enough to win between near equals, too little to beat a better match elsewhere.
_CURRENT_PROJECT_BONUS = 0.1
_TITLE_BONUS = 0.2
_PAGE = 100
_FAVOURED_PAGE = 30
_K1, _B = 1.2, 0.75


class RankedSession(NamedTuple):
    score: float
    row: int
    session: Session
    matches: list[HistoryMatch]
    """Its best documents, best first."""


class SessionBoosts(NamedTuple):
    """What favours some sessions over others, besides the words."""

    now: datetime
    period: DateRange | None
    project: str | None


class SessionRanker:
    def __init__(
        self, postings: HistoryIndex, history: History, words: QueryWords, boosts: SessionBoosts
    ) -> None:
        self._postings = postings
        self._history = history
        self._words = words
        self._leanings = boosts
        self.query: Query = words.build_query(postings, FIELD_WEIGHTS)
        self._periods: list[tuple[float, int, int]] = []
        if period := boosts.period:
            near = period.widen(_NEAR_DAYS_BEFORE, _NEAR_DAYS_AFTER)
            self._periods = [
                (_IN_PERIOD, *period.to_millisecond_range(boosts.now)),
                (_NEAR_PERIOD, *near.to_millisecond_range(boosts.now)),
            ]

    def rank_pages(
        self, scope: HistoryFilter, extra_sessions: Sequence[int] = ()
    ) -> Iterator[list[RankedSession]]:
        """Every session that matches, a page of documents at a time, the best first.

        Those in `also` are on the first page, even if they have none of the words.
        """
        highest_document = highest_session = 0.0
        while (matches := self._page(scope, extra_sessions)) or extra_sessions:
            by_session: dict[int, list[HistoryMatch]] = {row: [] for row in extra_sessions}
            for match in matches:
                by_session.setdefault(match.session, []).append(match)
            whole = self._session_scores(list(by_session))
            highest_document = highest_document or (matches and matches[0].score) or 1.0
            highest_session = highest_session or max(whole.values()) or 1.0
            page = [
                RankedSession(
                    _documents_score(by_session[row]) / highest_document
                    + _WHOLE_SESSION_WEIGHT * whole[row] / highest_session
                    + self._bonus(session),
                    row,
                    session,
                    by_session[row],
                )
                for row, session in self._history.load_sessions(by_session).items()
            ]
            page.sort(key=lambda one: (round(one.score, 5), one.session.ended, one.session.id))
            yield page[::-1]
            scope, extra_sessions = (
                scope._replace(excluded_sessions=(*scope.excluded_sessions, *by_session)),
                (),
            )

    def _page(self, scope: HistoryFilter, also: Sequence[int]) -> list[HistoryMatch]:
        """The best documents, and the best of those that a bonus could lift above them."""
        matches = self._postings.search_best(self.query, scope, _PAGE)
        if len(matches) < _PAGE:
            return matches
        favoured = [scope.limit_to_period(start, end) for _, start, end in self._periods]
        if self._leanings.project and scope.checkout_ids is None:
            favoured.append(
                scope._replace(
                    checkout_ids=self._history.projects.checkout_ids_of(self._leanings.project)
                )
            )
        if also:
            matches += self._postings.search_best(
                self.query, scope._replace(sessions=list(also)), _PAGE
            )
        for narrower in favoured:
            matches += self._postings.search_best(self.query, narrower, _FAVOURED_PAGE)
        return sorted(set(matches), reverse=True)

    def _session_scores(self, rows: list[int]) -> dict[int, float]:
        """BM25 of whole sessions, from how many of their documents hold each term."""
        postings = self._postings
        lengths, mean = self._history.load_session_lengths(rows)
        scores = dict.fromkeys(rows, 0.0)
        for term in self._words.terms:
            exact = [form for form, weight in term.forms.items() if weight == 1]
            holders = build_or_query(
                postings.term_query(field, form) for field in ("say", "cmd") for form in exact
            )
            frequency = max(postings.doc_frequency("say", form) for form in exact)
            rarity = term.weight * idf(frequency, postings.document_count)
            for row, count in postings.count_by_session(
                holders, HistoryFilter(sessions=rows)
            ).items():
                times = count / 2  # Each message is in two documents: its own and the next one's.
                length = 1 - _B + _B * lengths.get(row, mean) / mean
                scores[row] += rarity * times * (_K1 + 1) / (times + _K1 * length)
        return scores

    def _bonus(self, session: Session) -> float:
        started, ended = to_milliseconds(session.started), to_milliseconds(session.ended)
        dated = (bonus for bonus, start, end in self._periods if started < end and ended >= start)
        is_current = session.project == self._leanings.project
        return (
            next(dated, 0.0)
            + (_CURRENT_PROJECT_BONUS if is_current else 0.0)
            + self._titled(session)
        )

    def _titled(self, session: Session) -> float:
        """A title says what the whole session was about, which no one passage does."""
        title, rarities = (
            set(split_terms(prepare_for_index(session.title))),
            self._words.idf_weights(self._postings),
        )
        named = sum(rarities[term.text] for term in self._words.terms if title & term.forms.keys())
        return _TITLE_BONUS * (named / (sum(rarities.values()) or 1)) ** 2


def _documents_score(matches: list[HistoryMatch]) -> float:
    best, _, third = [*(one.score for one in matches[:3]), 0.0, 0.0, 0.0][:3]
    return _BEST_DOCUMENT_WEIGHT * best + _THIRD_DOCUMENT_WEIGHT * third
