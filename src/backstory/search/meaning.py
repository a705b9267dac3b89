"""Reorder the best sessions by meaning, and add those that say it in other words."""

from collections.abc import Callable, Iterator
from itertools import islice
from statistics import median
from typing import TYPE_CHECKING, Any, NamedTuple

from tantivy import Query

from backstory.search.history_vectors import HistoryVectors, NearestTurn
from backstory.search.postings import HistoryFilter, HistoryIndex, HistoryMatch
from backstory.search.ranking import RankedSession, SessionRanker

if TYPE_CHECKING:
    from backstory.search.cross_encoder import CrossEncoder


_ADDED_AT_MOST = 20
_LOGIT_WEIGHT = 0.1
# Reading a passage takes about 40 ms, so only sessions that could still come first are read.
_READ_AT_MOST, _READ_WITHIN = 10, 0.5


class SemanticQuery(NamedTuple):
    """One query, as the models of the `semantic` extra see it."""

    text: str
    vector: Any
    vectors: HistoryVectors
    min_similarity: float
    load_reranker: "Callable[[], CrossEncoder | None]"

    def rank_sessions(
        self,
        ranking: SessionRanker,
        postings: HistoryIndex,
        scope: HistoryFilter,
        passage: Callable[[HistoryMatch], str],
    ) -> Iterator[RankedSession]:
        """The first page is reordered, and the others follow as they are."""
        near = self._nearest(postings, scope)
        best = islice(near.items(), _ADDED_AT_MOST)
        pages = ranking.rank_pages(
            scope, [row for row, one in best if one.cosine >= self.min_similarity]
        )
        page = [_placed(one, near.get(one.row)) for one in next(pages, [])]
        cosines = {one.row: near[one.row].cosine for one in page if one.row in near}
        # A session that has no vector yet is neither lifted nor sunk.
        usual = median(cosines.values()) if cosines else 0.0
        merits = {one.row: one.score + cosines.get(one.row, usual) for one in page}
        page.sort(key=lambda one: -merits[one.row])
        close = [
            one
            for one in page[:_READ_AT_MOST]
            if merits[one.row] > merits[page[0].row] - _READ_WITHIN
        ]
        if len(close) > 1 and (model := self.load_reranker()):
            for one in close:
                merits[one.row] += _LOGIT_WEIGHT * model.logit(self.text, passage(one.matches[0]))
            page[: len(close)] = sorted(close, key=lambda one: -merits[one.row])
        # The models give the order. The scores stay on the scale that facts are set beside.
        scores = sorted((max(one.score, cosines.get(one.row, 0)) for one in page), reverse=True)
        for one, score in zip(page, scores, strict=True):
            yield one._replace(score=score)
        for later in pages:
            yield from later

    def _nearest(self, postings: HistoryIndex, scope: HistoryFilter) -> dict[int, NearestTurn]:
        near = self.vectors.find_nearest_turns(self.vector, scope.since, scope.until)
        if scope.agent is None and scope.checkout_ids is None and not scope.excluded_checkout_ids:
            return near
        allowed = postings.count_by_session(Query.all_query(), scope)
        return {row: one for row, one in near.items() if row in allowed}


def _placed(ranked: RankedSession, near: NearestTurn | None) -> RankedSession:
    """A session that has none of the words is shown by its nearest turn."""
    if ranked.matches or not near:
        return ranked
    return ranked._replace(matches=[HistoryMatch(0.0, ranked.row, near.block, near.position)])
