"""Search tasks, captures, facts and the digest, and merge their hits with those of sessions.

Entries are ranked by words, by meaning and by shared labels, and the rankings are fused by rank.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from math import log
from pathlib import Path
from typing import NamedTuple

from backstory.core.time import from_milliseconds, to_milliseconds
from backstory.digest.index import has_authored_digest_text, is_unsaved_digest_row
from backstory.facts import scopes
from backstory.facts.index import FactIndex, fact_source_key
from backstory.facts.store import FactStore
from backstory.projects.request_context import RequestContext, find_excluded_projects
from backstory.search.keywords import KeywordSearch, MemoryMatch
from backstory.search.model import SNIPPET_WIDTH, Hit, SearchRequest
from backstory.search.semantic.models import SemanticModels, is_semantic_enabled
from backstory.search.snippets import Snippet, flatten_text, make_snippet
from backstory.search.spelling import Vocabulary
from backstory.store.memory_index import (
    EXTRACTED_TYPE,
    IndexRow,
    MemoryIndex,
    build_fts_or_query,
    query_memory_index,
)
from backstory.store.request import Request
from backstory.store.state import DAY_MILLISECONDS, UseCounts

# With the usual 60, ranks differ so little that recency and use would decide everything.
_RANK_OFFSET = 10
# Scores closer than these share a rank.
_WORDS_TIE_MARGIN = 0.05
_COSINE_TIE_MARGIN = 0.02
# The best matches are seeds, and the entries that share labels with them are their neighbours.
_NEIGHBOUR_WEIGHT = 0.4
_MAX_SEEDS = 3
_MIN_SEED_SHARE = 0.5
_MAX_NEIGHBOURS = 5
# Together, a little less than the step from the first rank to the second.
_RECENCY_WEIGHT = 0.04
_USE_WEIGHT = 0.04
_HALF_LIFE_DAYS = 90
_MAX_USES_COUNTED = 10
# Each further entry counts for less, so that fifty tasks do not push out every session.
_CROWDING_FACTOR = 0.93
# The first few entries are lifted above a session if they match nearly as much of the query.
_MAX_LIFTED = 3
_MIN_LIFT_SHARE = 0.75
_MAX_EMBEDDING_SECONDS = 3
_MAX_SPELLING_TEXTS = 100

NearestSearch = Callable[[MemoryIndex, str], Iterable[tuple[int, float]]]


class MemoryBoosts(NamedTuple):
    """What favours an entry besides the query: recency, the current project and past use."""

    now: int
    project: str
    uses: UseCounts


class MemorySearchResult(NamedTuple):
    """The hits of a search of memory, with the requested project and the current one."""

    hits: "MemoryHits | None"
    """None if the filters rule out everything in memory."""
    project: str | None
    """The project that was asked for, by its present name."""
    current_project: str
    vocabulary: Vocabulary | None = None


class _EntryFilter(NamedTuple):
    """The conditions, besides its words, that a search sets for an entry."""

    ctx: RequestContext
    search: SearchRequest
    now: int
    is_owner: bool
    with_digest: bool
    fact_sources: set[str]
    excluded_projects: set[str]

    def allows(self, entry: IndexRow) -> bool:
        """Return whether the speaker may see an entry, and it passes the search's filters."""
        scope, project = self.search.scope, self.search.project
        if scope.since and entry.time < scope.since:
            return False
        if scope.until and entry.time >= scope.until:
            return False
        if entry.kind == "fact":
            return entry.source in self.fact_sources and entry.is_valid_at(self.now)
        if entry.kind == "digest":
            return (
                self.with_digest
                and not is_unsaved_digest_row(entry)
                and (scope.agent is None or entry.author == scope.agent)
                and (project is None or entry.project == project)
                # An extracted entry only repeats its session, so it must be asked for by kind.
                and (self.search.kind == "digest" or entry.type != EXTRACTED_TYPE)
            )
        if not self.is_owner:
            return False
        name = entry.project  # A journal entry has the name that its project had then.
        if name not in self.ctx.resolver.project_names:
            name = self.ctx.resolver.canonical_name(name) or name
        return (project is None or name == project) and name not in self.excluded_projects


class MemoryHits:
    """The entries that best match one query, among those that `keep` accepts."""

    def __init__(
        self,
        index: MemoryIndex,
        keywords: KeywordSearch,
        keep: Callable[[IndexRow], bool],
        boosts: MemoryBoosts,
        *,
        limit: int,
        nearest: NearestSearch | None = None,
    ) -> None:
        self._keywords = keywords
        self._boosts = boosts

        def load_allowed(scored_rows: Iterable[tuple[int, float]]) -> Iterator[MemoryMatch]:
            for row, score in scored_rows:
                entry = index.load_row(row)
                if entry and keep(entry) and keywords.has_kind_and_phrases(entry):
                    yield MemoryMatch(row, entry, score)

        depth = max(30, 2 * limit)
        by_words = list(islice(keywords.find_matches(keep, boosts.project), depth))
        by_meaning, by_labels = [], []
        if not keywords.phrases:
            if nearest:
                by_meaning = list(islice(load_allowed(nearest(index, keywords.text)), depth))
            seeds = [
                match
                for match in by_words[:_MAX_SEEDS]
                if match.query_share >= _MIN_SEED_SHARE or match.matched_count > 1
            ]
            matched_rows = {match.row for match in (*by_words, *by_meaning)}
            neighbours = _find_neighbours(index, [*seeds, *by_meaning[:1]])
            unmatched = ((row, score) for row, score in neighbours if row not in matched_rows)
            by_labels = list(islice(load_allowed(unmatched), _MAX_NEIGHBOURS))
        rankings = (
            (by_words, _WORDS_TIE_MARGIN, 1),
            (by_meaning, _COSINE_TIE_MARGIN, 1),
            (by_labels, 0, _NEIGHBOUR_WEIGHT),
        )
        self.matches = self._fuse_rankings(rankings)[:limit]

    def merge_with_sessions(self, sessions: Sequence[Hit]) -> list[Hit]:
        """Return these entries' hits and the sessions' in one list, the best first.

        What a person chose to save stands above the session in which it was said. A digest entry
        is dropped if its session is a hit already.
        """
        session_refs = {session.ref for session in sessions}
        self.matches = [
            match
            for match in self.matches
            if match.entry.kind != "digest" or match.entry.origin not in session_refs
        ]
        hits = [self._build_hit(match) for match in self.matches]
        for rank in reversed(range(len(hits))):
            scores = [hits[rank].score]
            if rank + 1 < len(hits):  # Stay above the next entry, which may have been lifted.
                scores.append(hits[rank + 1].score)
            scores += [session.score for session in sessions if self._outranks(rank, session)]
            hits[rank] = replace(hits[rank], score=max(scores))
        return sorted([*hits, *sessions], key=lambda hit: -hit.score)

    def _fuse_rankings(
        self, rankings: Sequence[tuple[list[MemoryMatch], float, float]]
    ) -> list[MemoryMatch]:
        """Merge rankings, each given as (matches, tie margin, weight), by reciprocal rank.

        Fusion decides only the order. The original scores are then handed out again from the
        highest down, so that they stay comparable with those of sessions.
        """
        fused: dict[int, float] = {}
        by_row: dict[int, MemoryMatch] = {}
        for matches, tie_margin, weight in rankings:
            rank = 0
            rank_score = float("inf")
            for match in matches:
                if match.score < rank_score - tie_margin:
                    rank += 1
                    rank_score = match.score
                fused[match.row] = fused.get(match.row, 0) + weight / (_RANK_OFFSET + rank)
                first = by_row.setdefault(match.row, match)
                by_row[match.row] = first._replace(score=max(first.score, match.score))
        ordered = sorted(
            by_row.values(), key=lambda match: -fused[match.row] * self._compute_boost(match.entry)
        )
        scores = sorted((match.score for match in ordered), reverse=True)
        return [
            match._replace(score=scores[rank] * _CROWDING_FACTOR**rank)
            for rank, match in enumerate(ordered)
        ]

    def _compute_boost(self, entry: IndexRow) -> float:
        """Return a factor, a little above 1, for how recent an entry is and how often used."""
        uses, last_used = self._boosts.uses.count_and_last_use(entry.ref)
        days = max(0, self._boosts.now - max(entry.time, last_used)) // DAY_MILLISECONDS
        usage = log(1 + min(uses, _MAX_USES_COUNTED)) / log(1 + _MAX_USES_COUNTED)
        return float(1 + _RECENCY_WEIGHT * 0.5 ** (days / _HALF_LIFE_DAYS) + _USE_WEIGHT * usage)

    def _outranks(self, rank: int, session: Hit) -> bool:
        """Return whether the entry at `rank` belongs above a session, whatever their scores.

        It does if it came from that session, or is a leading entry with about as much of the query.
        """
        match = self.matches[rank]
        if match.entry.origin in (session.ref, session.id):
            return bool(match.query_share)
        if match.entry.kind == "task" or rank >= _MAX_LIFTED or not match.query_share:
            return False
        # Among few entries, a word that none has outweighs the rest, so words are counted too.
        word_count, share = self._keywords.measure_coverage(session.snippet)
        return bool(share) and (
            match.query_share >= _MIN_LIFT_SHARE * share
            or match.matched_count >= max(3, _MIN_LIFT_SHARE * word_count)
        )

    def _build_hit(self, match: MemoryMatch) -> Hit:
        """Build an entry's hit. Its snippet is from the text, unless only the title matches."""
        entry = match.entry
        passages = [flatten_text(text, strip_markup=False) for text in (entry.text, entry.title)]
        snippets = [
            make_snippet(text, self._keywords.find_occurrences(text), SNIPPET_WIDTH)
            for text in passages
            if text
        ]
        best = max(snippets, key=lambda snippet: snippet.weight > 0, default=Snippet("", [], 0.0))
        id = entry.ref.partition(":")[2]
        return Hit(
            ref=entry.ref,
            kind=entry.kind,
            id=id.rpartition("/")[2] if entry.kind == "fact" else id,
            agent=entry.author,
            project=entry.project,
            time=from_milliseconds(entry.time),
            title=entry.title,
            snippet=best.text,
            highlights=best.highlights,
            conclusion="",
            role=entry.type,
            turn=None,
            score=round(match.score, 4),
        )


def search_memory(
    request: Request, search: SearchRequest, refresh_digest: Callable[[MemoryIndex], None]
) -> MemorySearchResult:
    """Bring the memory index up to date, and search the entries that the speaker may read.

    Only the owner sees more than facts. An excluded project is searched only if asked for by name.
    """
    ctx = RequestContext(request)
    fact_store = FactStore(ctx)
    is_owner, scope, project = fact_store.is_owner, search.scope, search.project
    if project:
        project = fact_store.resolve_scope(scopes.project_scope(project)).project
    # Finding the current project may run git, and with none declared it can favour only sessions.
    may_favour = is_owner and (search.kind != "fact" or ctx.resolver.project_names)
    current_project = ctx.project_choice.name if may_favour else ""
    kind = search.kind if is_owner else search.kind or "fact"
    allowed_kinds = (None, "task", "capture", "fact", "digest") if is_owner else ("fact",)
    if kind not in allowed_kinds or (scope.agent and kind != "digest") or scope.kinds:
        return MemorySearchResult(None, project, current_project)
    excluded = find_excluded_projects(ctx) if is_owner and not project else set()
    readable_folders = fact_store.readable_folders() if kind in (None, "fact") else []
    folders = [
        folder
        for folder in readable_folders
        if folder.project not in excluded
        and (project is None or folder.project == project or folder.scope == scopes.GLOBAL)
    ]
    now = to_milliseconds(search.now)
    cache_dir = ctx.environment.cache_dir
    with_digest = kind == "digest" or (kind is None and has_authored_digest_text(cache_dir))
    keep = _EntryFilter(
        ctx=ctx,
        search=search._replace(kind=kind, project=project),
        now=now,
        is_owner=is_owner,
        with_digest=with_digest,
        fact_sources=set(map(fact_source_key, folders)),
        excluded_projects=excluded,
    ).allows

    def refresh_and_search(index: MemoryIndex) -> MemoryHits:
        fact_index = FactIndex(index)
        fact_index.refresh(folders)
        fact_store.warn_about_skipped(fact_index, folders)
        if with_digest:
            refresh_digest(index)
        if kind not in ("fact", "digest"):
            from backstory.search.refresh import refresh_board_index
            from backstory.tasks.store import TaskStore

            refresh_board_index(TaskStore(request), index)
        keywords = KeywordSearch(index, search.text, kind=kind)
        boosts = MemoryBoosts(now, current_project, UseCounts(ctx.environment.state_dir))
        nearest = None if keywords.phrases else _prepare_semantic_search(ctx, index)
        return MemoryHits(index, keywords, keep, boosts, limit=search.limit, nearest=nearest)

    hits = query_memory_index(cache_dir, refresh_and_search)
    vocabulary = _open_vocabulary(cache_dir, kind, keep)
    return MemorySearchResult(hits, project, current_project, vocabulary)


def _open_vocabulary(
    cache_dir: Path, kind: str | None, keep: Callable[[IndexRow], bool]
) -> Vocabulary:
    """Return the words of the entries of this kind that `keep` accepts."""

    def has_word(word: str) -> bool:
        def look_up(index: MemoryIndex) -> bool:
            matches = KeywordSearch(index, word, kind=kind).find_matches(
                keep, drop_weak_facts=False
            )
            return next(matches, None) is not None

        return query_memory_index(cache_dir, look_up)

    def read_texts(terms: Sequence[str]) -> list[str]:
        def look_up(index: MemoryIndex) -> list[str]:
            rows = index.match_rows(kind, "title text", build_fts_or_query(terms))
            entries = (entry for entry in map(index.load_row, rows) if entry and keep(entry))
            return [
                f"{entry.title}\n{entry.text}" for entry in islice(entries, _MAX_SPELLING_TEXTS)
            ]

        return query_memory_index(cache_dir, look_up)

    return Vocabulary(has_word, read_texts)


def _find_neighbours(index: MemoryIndex, seeds: Sequence[MemoryMatch]) -> list[tuple[int, float]]:
    """Return (row, score) for each entry that shares two tags or topics with a seed, best first."""
    scores: dict[int, float] = {}
    for seed in seeds:
        for row, shared in index.db.execute(
            "SELECT other.id, count(*) FROM entities AS own JOIN entities AS other USING (name)"
            " WHERE own.id = ?1 AND other.id != ?1 GROUP BY other.id HAVING count(*) >= 2",
            (seed.row,),
        ):
            score = _NEIGHBOUR_WEIGHT * seed.score * (1 - 1 / (1 + shared))
            scores[row] = max(scores.get(row, 0), score)
    return [(row, scores[row]) for row in sorted(scores, key=lambda row: (-scores[row], -row))]


def _prepare_semantic_search(ctx: RequestContext, index: MemoryIndex) -> NearestSearch | None:
    """Embed new entries for a few seconds, and return a search by meaning if one is available."""
    if not (is_semantic_enabled(ctx.settings) and index.has_entries()):
        return None
    from backstory.search.semantic.vectors import MemoryVectors

    notify = ctx.request.for_maintenance().notify
    if not (embedder := SemanticModels(ctx.environment, ctx.settings, notify).get_embedder()):
        return None
    vectors = MemoryVectors(embedder, ctx.settings)
    if left := vectors.catch_up(index, _MAX_EMBEDDING_SECONDS):
        notify(f"{left:,} entries are not searched by meaning yet. `backstory index` adds them.")
    return vectors.find_nearest_rows
