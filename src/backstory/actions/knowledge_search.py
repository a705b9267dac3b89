"""The part of a search that covers tasks, captures, facts and the digest."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from backstory.actions.facts.shelves import FactStore
from backstory.actions.request import Request
from backstory.actions.standpoint import RequestContext
from backstory.base.times import to_milliseconds
from backstory.facts import scopes
from backstory.projects.checkout import Checkout
from backstory.projects.exclusions import Exclusions
from backstory.search import digest_index, models, vectors
from backstory.search.fact_index import FactIndex, fact_source_key
from backstory.search.keywords import KeywordSearch
from backstory.search.knowledge import EXTRACTED_TYPE, IndexRow, MemoryIndex, query_memory_index
from backstory.search.knowledge_hits import MemoryBoosts, MemoryHits, NearestSearch
from backstory.search.uses import UseCounts

if TYPE_CHECKING:
    from backstory.actions.searching import SearchRequest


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

    says_more = kind is None and digest_index.has_authored_digest_text(at.environment.cache_dir)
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
                or digest_index.is_unsaved_digest_row(entry)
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
            from backstory.actions import knowledge
            from backstory.actions.desk import TaskStore

            knowledge.refresh_board_index(TaskStore(request), index)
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


def find_excluded_projects(at: RequestContext) -> set[str]:
    if not (exclusions := Exclusions(at.settings, at.environment)):
        return set()
    hidden = set()
    for name in at.resolver.project_names:
        project = at.resolver.get_config(name)
        places = [Checkout(""), *(project.clues() if project else ())]
        if any(exclusions.excludes_checkout(name, place) for place in places):
            hidden.add(name)
    return hidden
