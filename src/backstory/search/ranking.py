"""Rank sessions by their best documents, by their words as a whole, and by date and project."""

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
from backstory.search.periods import DateRange
from backstory.search.query import FIELD_WEIGHTS, QueryWords

_BEST_DOCUMENT_WEIGHT = 0.65
_WHOLE_SESSION_WEIGHT = 0.25
# Each message is in two documents, so a third shows that the session came back to the subject.
_THIRD_DOCUMENT_WEIGHT = 0.1
_IN_PERIOD_BONUS = 1.0
_NEAR_PERIOD_BONUS = 0.7
_NEAR_DAYS_BEFORE = 1
_NEAR_DAYS_AFTER = 7  # People often mention an event some days after it happened.
# Enough to win between near equals, too little to beat a better match elsewhere.
_CURRENT_PROJECT_BONUS = 0.1
_TITLE_BONUS = 0.2
_PAGE_DOCUMENTS = 100
_DOCUMENTS_PER_BONUS = 30
_BM25_K1 = 1.2
_BM25_B = 0.75


class RankedSession(NamedTuple):
    """A session that matches a search, with its score and its matching documents."""

    score: float
    row: int
    session: Session
    matches: list[HistoryMatch]
    """Its best documents, best first."""


class SessionBoosts(NamedTuple):
    """The period and the project whose sessions get a bonus."""

    now: datetime
    period: DateRange | None
    project: str | None


class SessionRanker:
    """Scores sessions for the words of one query."""

    def __init__(
        self, index: HistoryIndex, history: History, words: QueryWords, boosts: SessionBoosts
    ) -> None:
        self._index = index
        self._history = history
        self._words = words
        self._current_project = boosts.project
        self.query: Query = build_or_query(
            [words.build_query(index, FIELD_WEIGHTS), words.build_rest_query(index)]
        )
        self._period_bonuses: list[tuple[float, int, int]] = []
        if period := boosts.period:
            near = period.widen(_NEAR_DAYS_BEFORE, _NEAR_DAYS_AFTER)
            self._period_bonuses = [
                (_IN_PERIOD_BONUS, *period.to_millisecond_range(boosts.now)),
                (_NEAR_PERIOD_BONUS, *near.to_millisecond_range(boosts.now)),
            ]

    def rank_pages(
        self, scope: HistoryFilter, extra_sessions: Sequence[int] = ()
    ) -> Iterator[list[RankedSession]]:
        """Yield every matching session, the best first, in a list for each page of documents.

        `extra_sessions` are on the first page, even if they have none of the words.
        """
        # Every page is scaled by the best scores of the first.
        top_document = top_session = 0.0
        while True:
            matches = self._search_page(scope, extra_sessions)
            if not matches and not extra_sessions:
                return
            by_session: dict[int, list[HistoryMatch]] = {row: [] for row in extra_sessions}
            for match in matches:
                by_session.setdefault(match.session, []).append(match)
            session_scores = self._score_whole_sessions(list(by_session))
            if not top_document:
                top_document = matches[0].score if matches and matches[0].score else 1.0
                top_session = max(session_scores.values()) or 1.0
            page = []
            for row, session in self._history.load_sessions(by_session).items():
                score = (
                    _score_documents(by_session[row]) / top_document
                    + _WHOLE_SESSION_WEIGHT * session_scores[row] / top_session
                    + self._compute_bonus(session)
                )
                page.append(RankedSession(score, row, session, by_session[row]))
            page.sort(key=lambda hit: (round(hit.score, 5), hit.session.ended, hit.session.id))
            yield page[::-1]
            scope = scope._replace(excluded_sessions=(*scope.excluded_sessions, *by_session))
            extra_sessions = ()

    def _search_page(
        self, scope: HistoryFilter, extra_sessions: Sequence[int]
    ) -> list[HistoryMatch]:
        """Return the best documents, and those of sessions that a bonus could lift above them."""
        matches = self._index.search_best(self.query, scope, _PAGE_DOCUMENTS)
        if len(matches) < _PAGE_DOCUMENTS:
            return matches
        bonus_scopes = [scope.limit_to_period(start, end) for _, start, end in self._period_bonuses]
        if self._current_project and scope.checkout_ids is None:
            checkout_ids = self._history.projects.checkout_ids_for_project(self._current_project)
            bonus_scopes.append(scope._replace(checkout_ids=checkout_ids))
        if extra_sessions:
            extra_scope = scope._replace(sessions=list(extra_sessions))
            matches += self._index.search_best(self.query, extra_scope, _PAGE_DOCUMENTS)
        for bonus_scope in bonus_scopes:
            matches += self._index.search_best(self.query, bonus_scope, _DOCUMENTS_PER_BONUS)
        return sorted(set(matches), reverse=True)

    def _score_whole_sessions(self, rows: list[int]) -> dict[int, float]:
        """Return each session's BM25 score, from how many of its documents hold each term."""
        index = self._index
        lengths, mean_length = self._history.load_session_lengths(rows)
        scores = dict.fromkeys(rows, 0.0)
        for term in self._words.terms:
            exact_forms = [form for form, weight in term.forms.items() if weight == 1]
            query = build_or_query(
                index.term_query(field, form) for field in ("say", "cmd") for form in exact_forms
            )
            frequency = max(index.doc_frequency("say", form) for form in exact_forms)
            rarity = term.weight * idf(frequency, index.document_count)
            for row, count in index.count_by_session(query, HistoryFilter(sessions=rows)).items():
                times = count / 2  # Each message is in two documents: its own and the next one's.
                length = 1 - _BM25_B + _BM25_B * lengths.get(row, mean_length) / mean_length
                scores[row] += rarity * times * (_BM25_K1 + 1) / (times + _BM25_K1 * length)
        return scores

    def _compute_bonus(self, session: Session) -> float:
        """Add up a session's bonuses for its date, its project and its title."""
        started = to_milliseconds(session.started)
        ended = to_milliseconds(session.ended)
        period_bonuses = (
            bonus for bonus, start, end in self._period_bonuses if started < end and ended >= start
        )
        project_bonus = _CURRENT_PROJECT_BONUS if session.project == self._current_project else 0.0
        return next(period_bonuses, 0.0) + project_bonus + self._compute_title_bonus(session)

    def _compute_title_bonus(self, session: Session) -> float:
        """Reward the query's words in the title, which says what the whole session was about."""
        title_terms = set(split_terms(prepare_for_index(session.title)))
        rarities = self._words.idf_weights(self._index)
        in_title = sum(
            rarities[term.text] for term in self._words.terms if title_terms & term.forms.keys()
        )
        return _TITLE_BONUS * (in_title / (sum(rarities.values()) or 1)) ** 2


def _score_documents(matches: list[HistoryMatch]) -> float:
    """Return the weighted sum of the scores of a session's best and third best documents."""
    best = matches[0].score if matches else 0.0
    third = matches[2].score if len(matches) > 2 else 0.0
    return _BEST_DOCUMENT_WEIGHT * best + _THIRD_DOCUMENT_WEIGHT * third
