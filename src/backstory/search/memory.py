"""The part of a search that covers tasks, captures, facts and the digest."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import islice
from math import log
from typing import NamedTuple

from backstory.core.time import from_milliseconds, to_milliseconds
from backstory.digest.index import has_authored_digest_text, is_unsaved_digest_row
from backstory.facts import scopes
from backstory.facts.index import FactIndex, fact_source_key
from backstory.facts.store import FactStore
from backstory.projects.request_context import RequestContext, find_excluded_projects
from backstory.search.history_index import HistoryFilter
from backstory.search.keywords import KeywordSearch, MemoryMatch
from backstory.search.model import SNIPPET_WIDTH, Hit
from backstory.search.semantic import models, vectors
from backstory.search.snippets import flatten_text, make_snippet
from backstory.store.memory_index import EXTRACTED_TYPE, IndexRow, MemoryIndex, query_memory_index
from backstory.store.request import Request
from backstory.store.state import DAY_MILLISECONDS, UseCounts


class SearchRequest(NamedTuple):
    text: str
    kind: str | None
    project: str | None
    scope: HistoryFilter
    limit: int
    now: datetime


# Rank tasks, captures and facts: by words, by meaning and by what they share, fused by rank.


# With the usual 60, ranks differ so little that recency and use would decide everything.
_RANK_OFFSET = 10
# Scores closer than these share a rank.
_WORDS_STEP, _COSINE_STEP = 0.05, 0.02
_GRAPH_WEIGHT = 0.4
_SEEDS, _NEIGHBOURS, _SEED_SHARE = 3, 5, 0.5
# Together, a little less than the step from the first rank to the second.
_RECENCY_WEIGHT = _USE_WEIGHT = 0.04
_HALF_LIFE_DAYS, _USES_AT_MOST = 90, 10
# Each further entry counts for less, so that fifty tasks do not push out every session.
_CROWDING = 0.93
_LIFTED_AT_MOST, _LIFTING_SHARE = 3, 0.75

NearestSearch = Callable[[MemoryIndex, str], Iterable[tuple[int, float]]]


class MemoryBoosts(NamedTuple):
    now: int
    project: str
    uses: UseCounts


class MemoryHits:
    def __init__(
        self,
        knowledge: MemoryIndex,
        keywords: KeywordSearch,
        keep: Callable[[IndexRow], bool],
        boosts: MemoryBoosts,
        *,
        limit: int,
        nearest: NearestSearch | None = None,
    ) -> None:
        self._keywords, self._leanings = keywords, boosts
        depth = max(30, 2 * limit)
        by_words = list(islice(keywords.find_matches(keep, boosts.project), depth))

        def admitted(scored: Iterable[tuple[int, float]]) -> Iterator[MemoryMatch]:
            for row, score in scored:
                if (
                    (entry := knowledge.load_row(row))
                    and keep(entry)
                    and keywords.has_kind_and_phrases(entry)
                ):
                    yield MemoryMatch(row, entry, score)

        by_meaning, linked = [], []
        if not keywords.phrases:
            by_meaning = list(
                islice(admitted(nearest(knowledge, keywords.text) if nearest else ()), depth)
            )
            seeds = [
                one
                for one in by_words[:_SEEDS]
                if one.query_share >= _SEED_SHARE or one.matched_count > 1
            ]
            found = {one.row for one in (*by_words, *by_meaning)}
            others = _neighbours(knowledge, [*seeds, *by_meaning[:1]])
            linked = list(
                islice(admitted(one for one in others if one[0] not in found), _NEIGHBOURS)
            )
        lists = (
            (by_words, _WORDS_STEP, 1),
            (by_meaning, _COSINE_STEP, 1),
            (linked, 0, _GRAPH_WEIGHT),
        )
        self.matches = self._fused(lists)[:limit]

    def _fused(self, lists: Sequence[tuple[list[MemoryMatch], float, float]]) -> list[MemoryMatch]:
        """Fusion gives the order. The scores stay on a scale that sessions can be set beside."""
        fused: dict[int, float] = {}
        found: dict[int, MemoryMatch] = {}
        for matches, step, weight in lists:
            rank, level = 0, float("inf")
            for one in matches:
                if one.score < level - step:
                    rank, level = rank + 1, one.score
                fused[one.row] = fused.get(one.row, 0) + weight / (_RANK_OFFSET + rank)
                first = found.setdefault(one.row, one)
                found[one.row] = first._replace(score=max(first.score, one.score))
        order = sorted(found.values(), key=lambda one: -fused[one.row] * self._favour(one.entry))
        scores = sorted((one.score for one in order), reverse=True)
        return [one._replace(score=scores[at] * _CROWDING**at) for at, one in enumerate(order)]

    def _favour(self, entry: IndexRow) -> float:
        uses, last_used = self._leanings.uses.count_and_last_use(entry.ref)
        days = max(0, self._leanings.now - max(entry.time, last_used)) // DAY_MILLISECONDS
        used = log(1 + min(uses, _USES_AT_MOST)) / log(1 + _USES_AT_MOST)
        return float(1 + _RECENCY_WEIGHT * 0.5 ** (days / _HALF_LIFE_DAYS) + _USE_WEIGHT * used)

    def merge_with_sessions(self, sessions: Sequence[Hit]) -> list[Hit]:
        """One list. What a person chose to keep stands above the session in which it was said."""
        found = {one.ref for one in sessions}  # A session gives one hit, and not its digest's too.
        self.matches = [
            one
            for one in self.matches
            if one.entry.kind != "digest" or one.entry.origin not in found
        ]
        hits = [self._hit(one) for one in self.matches]
        for at in reversed(range(len(hits))):
            above = [one.score for one in hits[at + 1 : at + 2]]
            above += [one.score for one in sessions if self._outranks(at, one)]
            hits[at] = replace(hits[at], score=max([hits[at].score, *above]))
        return sorted([*hits, *sessions], key=lambda hit: -hit.score)

    def _outranks(self, at: int, session: Hit) -> bool:
        """Where its origin is not known, it must show about as much of the query."""
        match = self.matches[at]
        if match.entry.origin in (session.ref, session.id):
            return bool(match.query_share)
        if match.entry.kind == "task" or at >= _LIFTED_AT_MOST or not match.query_share:
            return False
        # Among few entries, a word that none has outweighs the rest, so words are counted too.
        words, share = self._keywords.measure_coverage(session.snippet)
        return bool(share) and (
            match.query_share >= _LIFTING_SHARE * share
            or match.matched_count >= max(3, _LIFTING_SHARE * words)
        )

    def _hit(self, match: MemoryMatch) -> Hit:
        entry = match.entry
        passages = [flatten_text(text, strip_markup=False) for text in (entry.text, entry.title)]
        snippets = [
            make_snippet(text, self._keywords.find_occurrences(text), SNIPPET_WIDTH)
            for text in passages
            if text
        ]
        snippet = max(snippets, key=lambda one: one.weight > 0, default=make_snippet("", [], 0))
        id = entry.ref.partition(":")[2]
        return Hit(
            ref=entry.ref,
            kind=entry.kind,
            id=id.rpartition("/")[2] if entry.kind == "fact" else id,
            agent=entry.author,
            project=entry.project,
            time=from_milliseconds(entry.time),
            title=entry.title,
            snippet=snippet.text,
            highlights=snippet.highlights,
            conclusion="",
            role=entry.type,
            turn=None,
            score=round(match.score, 4),
        )


def _neighbours(knowledge: MemoryIndex, seeds: Sequence[MemoryMatch]) -> list[tuple[int, float]]:
    """The entries that share two or more tags or topics with a seed, the closest first."""
    found: dict[int, float] = {}
    for seed in seeds:
        for row, shared in knowledge.db.execute(
            "SELECT other.id, count(*) FROM entities AS own JOIN entities AS other USING (name)"
            " WHERE own.id = ?1 AND other.id != ?1 GROUP BY other.id HAVING count(*) >= 2",
            (seed.row,),
        ):
            found[row] = max(found.get(row, 0), _GRAPH_WEIGHT * seed.score * (1 - 1 / (1 + shared)))
    return sorted(found.items(), key=lambda one: (-one[1], -one[0]))


_EMBEDDING_SECONDS = 3


class MemorySearchResult(NamedTuple):
    hits: MemoryHits | None
    project: str | None
    """The one that was asked for, by its present name."""
    current_project: str


def search_memory(
    request: Request, question: "SearchRequest", refresh_digest: Callable[[MemoryIndex], None]
) -> MemorySearchResult:
    """An excluded project is searched only when it is asked for by name."""
    at, scope = RequestContext(request), question.scope
    shelves = FactStore(at)
    project = (
        question.project and shelves.resolve_scope(scopes.project_scope(question.project)).project
    )
    # Finding the project may take git, and with none declared it can favour only sessions.
    may_favour = shelves.is_owner and (question.kind != "fact" or at.resolver.project_names)
    current = at.project_choice.name if may_favour else ""
    kind = question.kind if shelves.is_owner else question.kind or "fact"
    kinds = (None, "task", "capture", "fact", "digest") if shelves.is_owner else ("fact",)
    if kind not in kinds or (scope.agent and kind != "digest") or scope.kinds:
        return MemorySearchResult(None, project, current)
    hidden = find_excluded_projects(at) if shelves.is_owner and not project else set()
    wanted = [
        shelf
        for shelf in (shelves.readable_folders() if kind in (None, "fact") else ())
        if shelf.project not in hidden
        and (project in (None, shelf.project) or shelf.scope == scopes.GLOBAL)
    ]
    sources, now = set(map(fact_source_key, wanted)), to_milliseconds(question.now)

    says_more = kind is None and has_authored_digest_text(at.environment.cache_dir)
    has_digest = kind == "digest" or says_more

    def keep(entry: IndexRow) -> bool:
        if entry.time < (scope.since or entry.time) or entry.time >= (
            scope.until or entry.time + 1
        ):
            return False
        if entry.kind == "fact":
            return entry.source in sources and entry.is_valid_at(now)
        if entry.kind == "digest":
            if (
                not has_digest
                or is_unsaved_digest_row(entry)
                or scope.agent not in (None, entry.author)
            ):
                return False
            return project in (None, entry.project) and (
                kind == "digest" or entry.type != EXTRACTED_TYPE
            )
        owner = entry.project  # A journal entry has the name that its project had then.
        if shelves.is_owner and owner not in at.resolver.project_names:
            owner = at.resolver.canonical_name(owner) or owner
        return shelves.is_owner and project in (None, owner) and owner not in hidden

    def ask(index: MemoryIndex) -> MemoryHits:
        facts = FactIndex(index)
        facts.refresh(wanted)
        shelves.warn_about_skipped(facts, wanted)
        if has_digest:
            refresh_digest(index)
        if kind not in ("fact", "digest"):
            from backstory.search.refresh import refresh_board_index
            from backstory.tasks.store import TaskStore

            refresh_board_index(TaskStore(request), index)
        keywords = KeywordSearch(index, question.text, kind=kind)
        leanings = MemoryBoosts(now, current, UseCounts(at.environment.state_dir))
        nearest = None if keywords.phrases else _nearest(at, index)
        return MemoryHits(index, keywords, keep, leanings, limit=question.limit, nearest=nearest)

    return MemorySearchResult(query_memory_index(at.environment.cache_dir, ask), project, current)


def _nearest(at: RequestContext, index: MemoryIndex) -> NearestSearch | None:
    if not (models.is_semantic_enabled(at.settings) and index.has_entries()):
        return None
    notify = at.request.for_maintenance().notify
    if not (embedder := models.SemanticModels(at.environment, at.settings, notify).get_embedder()):
        return None
    model = vectors.MemoryVectors(embedder, at.settings)
    if left := model.catch_up(index, _EMBEDDING_SECONDS):
        notify(f"{left:,} entries are not searched by meaning yet. `backstory index` adds them.")
    return model.find_nearest_rows
