"""Search the history: at most one hit a session, each with the passage that matched.

A question that asks why gets the passage with the reason. A turn that was overruled gives way to
its correction, or is marked with it.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import datetime
from functools import partial
from itertools import chain, islice
from typing import TYPE_CHECKING

from tantivy import Query

from backstory.core.terms import split_terms
from backstory.core.time import from_milliseconds
from backstory.history.reader import History, HistoryBlock
from backstory.history.titles import describe_prompt
from backstory.search.conclusions import ConclusionFinder
from backstory.search.history_index import UNBOUNDED, HistoryFilter, HistoryIndex
from backstory.search.model import Hit
from backstory.search.passages import Passage, PassageChooser
from backstory.search.periods import parse_question
from backstory.search.query import parse_phrases, parse_query_words
from backstory.search.ranking import RankedSession, SessionBoosts, SessionRanker

if TYPE_CHECKING:
    from backstory.search.semantic.vectors import SemanticQuery


_MAX_TURNS_BACK = 4
# Where work stopped is in the latest of the sessions that match about as well as the best.
_ENDINGS_COMPARED = 10
_MIN_SHARE_FOR_ENDING = 0.7


class SessionSearch:
    """One query against the history."""

    def __init__(
        self,
        index: HistoryIndex,
        history: History,
        text: str,
        *,
        now: datetime,
        project: str | None,
        make_semantic_query: "Callable[[str], SemanticQuery | None] | None" = None,
    ) -> None:
        """Parse the query. Sessions of `project` get a bonus.

        `make_semantic_query` loads a model, so it is called only where meaning can help.
        """
        question = parse_question(text, now)
        text, period, self._wants_ending = question
        self._index = index
        self._history = history
        self._make_semantic_query = (
            partial(make_semantic_query, text) if make_semantic_query and text.strip() else None
        )
        self._phrases = parse_phrases(text)
        self._words = parse_query_words(text, index, expand=True)
        # "What did I do yesterday?" has no words to look for, so it lists that period's sessions.
        self._listed_period: tuple[int, int] | None = None
        if question.wants_list:
            self._listed_period = period.to_millisecond_range(now) if period else (0, UNBOUNDED)
        boosts = SessionBoosts(now, period, project)
        self._ranker = SessionRanker(index, history, self._words, boosts)
        rarities = self._words.idf_weights(index)
        forms = {
            form: (term.text, rarities[term.text])
            for form, term in self._words.terms_by_form.items()
        }
        self._passages = PassageChooser(
            index,
            history,
            self._ranker.query,
            forms,
            phrases=self._phrases,
            wants_ending=self._wants_ending,
            is_listing=question.wants_list,
        )
        self._conclusions = ConclusionFinder(index, history, self._passages, rarities, text)

    def find_hits(self, scope: HistoryFilter) -> Iterator[Hit]:
        """Yield a hit for each matching session, the best first, leaving out excluded checkouts."""
        index = self._index
        hidden = tuple(self._history.projects.hidden_checkout_ids)
        scope = scope._replace(excluded_checkout_ids=hidden)
        if self._listed_period:
            scope = scope.limit_to_period(*self._listed_period)
            scope = scope._replace(sessions=list(index.count_by_session(Query.all_query(), scope)))
        for phrase in self._phrases:
            candidates = index.count_by_session(phrase.build_candidate_query(index), scope)
            if not candidates:
                return
            scope = scope._replace(sessions=list(candidates))
        shown: set[int] = set()
        ranking = self._rank_sessions(scope)
        for ranked in _put_latest_first(ranking) if self._wants_ending else ranking:
            if ranked.row not in shown:
                yield from self._build_hits(ranked, scope, shown)

    def _build_hits(
        self, ranked: RankedSession, scope: HistoryFilter, shown: set[int]
    ) -> Iterator[Hit]:
        """Yield a session's hit, after that of another session which overruled it.

        The sessions are added to `shown`.
        """
        own_scope = scope._replace(sessions=[ranked.row])
        if not (passage := self._passages.choose_passage(ranked, own_scope)):
            return
        # These ask for a particular passage, which no other may replace.
        is_fixed = self._phrases or scope.kinds or self._wants_ending or self._listed_period
        if not is_fixed:
            passage = self._conclusions.answer_question(passage, own_scope)
        hit = self._build_hit(ranked, passage)
        if hit.overruled and not is_fixed:
            correction = self._conclusions.find_correction(hit.overruled, passage, scope)
            if correction and (row := correction.block.session) not in shown:
                shown.add(row)
                session = self._history.load_sessions([row])[row]
                correcting = self._build_hit(ranked._replace(row=row, session=session), correction)
                yield replace(correcting, overrules=hit.snippet)
        if ranked.row not in shown:
            shown.add(ranked.row)
            yield hit

    def _build_hit(self, ranked: RankedSession, passage: Passage) -> Hit:
        """Return the hit that shows a passage of a session."""
        session, message = ranked.session, passage.message
        title = self._choose_heading(passage, session.title)
        wants_reason = not (self._wants_ending or self._listed_period)
        reason = self._conclusions.find_other_reason(passage, title) if wants_reason else ""
        return Hit(
            ref=session.ref,
            kind="session",
            id=session.id,
            agent=session.agent,
            project=session.project,
            time=from_milliseconds(message.time),
            title=title,
            session_title=session.title,
            origin=message.resolve_origin(),
            snippet=passage.snippet.text,
            highlights=passage.snippet.highlights,
            conclusion=reason or self._conclusions.read_answer(passage),
            is_conclusion_reason=bool(reason),
            role=message.role,
            turn=None if message.subagent else passage.block.turn,
            score=round(ranked.score, 4),
            overruled=self._conclusions.find_overruling(passage),
        )

    def _choose_heading(self, passage: Passage, session_title: str) -> str:
        """Return what a passage's turn was about, or the session's title if that says more.

        It does in a listing, and where the prompt has none of the query and less of the passage.
        """
        if self._listed_period or not (heading := self._describe_turn(passage.block)):
            return session_title
        if self._conclusions.weigh_words(heading):
            return heading
        shown = set(split_terms(passage.snippet.text))
        return max(
            (heading, session_title),
            key=lambda text: len(shown.intersection(split_terms(text))),
        )

    def _describe_turn(self, block: HistoryBlock) -> str:
        """Return what a block's turn was about, or "" if the session's title says that.

        A prompt such as "yes, do it" goes on with the subject of an earlier turn.
        """
        for turn, prompt in self._history.read_prompts_back_from(block, _MAX_TURNS_BACK):
            if 1 < turn <= block.turn and (heading := describe_prompt(prompt)):
                return heading
        return ""

    def _rank_sessions(self, scope: HistoryFilter) -> Iterator[RankedSession]:
        """Yield the matching sessions by score, then the rest of `scope.sessions`, newest first.

        The rest have only the quoted phrases, or lie in the period that is being listed.
        """
        remaining = set(scope.sessions or ())
        semantic_query = None
        if self._make_semantic_query and not (self._phrases or scope.kinds):
            semantic_query = self._make_semantic_query()
        if semantic_query:
            yield from semantic_query.rank_sessions(
                self._ranker, self._index, scope, self._passages.read_for_reranker
            )
        elif self._words.terms:
            for ranked in chain.from_iterable(self._ranker.rank_pages(scope)):
                remaining.discard(ranked.row)
                yield ranked
        if remaining:
            rows = [
                row
                for row in self._history.list_session_rows(with_programs=True)
                if row in remaining
            ]
            for row, session in self._history.load_sessions(rows).items():
                yield RankedSession(score=0.0, row=row, session=session, matches=[])


def _put_latest_first(ranking: Iterator[RankedSession]) -> Iterator[RankedSession]:
    """Yield the sessions that match nearly as well as the best by their end, then the others."""
    best = list(islice(ranking, _ENDINGS_COMPARED))
    close = [ranked for ranked in best if ranked.score >= _MIN_SHARE_FOR_ENDING * best[0].score]
    yield from sorted(close, key=lambda ranked: ranked.session.ended, reverse=True)
    yield from (ranked for ranked in best if ranked not in close)
    yield from ranking
