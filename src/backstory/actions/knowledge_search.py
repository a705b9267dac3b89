"""The part of a search that covers tasks, captures, facts and the digest."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from backstory.actions.facts.shelves import Shelves
from backstory.actions.request import Request
from backstory.actions.standpoint import Standpoint
from backstory.base.times import to_milliseconds
from backstory.facts import scopes
from backstory.projects.checkout import Place
from backstory.projects.exclusions import Exclusions
from backstory.search import digest_index, models, vectors
from backstory.search.fact_index import FactIndex, source_of
from backstory.search.keywords import Keywords
from backstory.search.knowledge import DRAWN, Entry, Knowledge, consult
from backstory.search.knowledge_hits import KnowledgeHits, Leanings, Nearest
from backstory.search.uses import Uses

if TYPE_CHECKING:
    from backstory.actions.searching import Question

_EMBEDDING_SECONDS = 3


class Known(NamedTuple):
    hits: KnowledgeHits | None
    project: str | None
    """The one that was asked for, by its present name."""
    current: str


def search_knowledge(
    request: Request, question: "Question", refresh_digest: Callable[[Knowledge], None]
) -> Known:
    """An excluded project is searched only when it is asked for by name."""
    at, scope = Standpoint(request), question.scope
    shelves = Shelves(at)
    project = question.project and shelves.named(scopes.of_project(question.project)).project
    # Finding the project may take git, and with none declared it can favour only sessions.
    may_favour = shelves.is_owner and (question.kind != "fact" or at.directory.names)
    current = at.choice.name if may_favour else ""
    kind = question.kind if shelves.is_owner else question.kind or "fact"
    kinds = (None, "task", "capture", "fact", "digest") if shelves.is_owner else ("fact",)
    if kind not in kinds or (scope.agent and kind != "digest") or scope.kinds:
        return Known(None, project, current)
    hidden = excluded_projects(at) if shelves.is_owner and not project else set()
    wanted = [
        shelf
        for shelf in (shelves.readable() if kind in (None, "fact") else ())
        if shelf.project not in hidden
        and (project in (None, shelf.project) or shelf.scope == scopes.GLOBAL)
    ]
    sources, now = set(map(source_of, wanted)), to_milliseconds(question.now)

    says_more = kind is None and digest_index.says_more_than_history(at.environment.cache)
    has_digest = kind == "digest" or says_more

    def keep(entry: Entry) -> bool:
        if entry.time < (scope.since or entry.time) or entry.time >= (
            scope.until or entry.time + 1
        ):
            return False
        if entry.kind == "fact":
            return entry.source in sources and entry.holds_at(now)
        if entry.kind == "digest":
            if (
                not has_digest
                or digest_index.is_draft(entry)
                or scope.agent not in (None, entry.author)
            ):
                return False
            return project in (None, entry.project) and (kind == "digest" or entry.type != DRAWN)
        owner = entry.project  # A journal entry has the name that its project had then.
        if shelves.is_owner and owner not in at.directory.names:
            owner = at.directory.known_as(owner) or owner
        return shelves.is_owner and project in (None, owner) and owner not in hidden

    def ask(index: Knowledge) -> KnowledgeHits:
        facts = FactIndex(index)
        facts.refresh(wanted)
        shelves.name_skipped(facts, wanted)
        if has_digest:
            refresh_digest(index)
        if kind not in ("fact", "digest"):
            from backstory.actions import knowledge
            from backstory.actions.desk import Desk

            knowledge.refresh(Desk(request), index)
        keywords = Keywords(index, question.text, kind=kind)
        leanings = Leanings(now, current, Uses(at.environment.state))
        nearest = None if keywords.phrases else _nearest(at, index)
        return KnowledgeHits(index, keywords, keep, leanings, limit=question.limit, nearest=nearest)

    return Known(consult(at.environment.cache, ask), project, current)


def _nearest(at: Standpoint, index: Knowledge) -> Nearest | None:
    if not (models.is_wanted(at.settings) and index.has_entries()):
        return None
    notify = at.request.for_upkeep().notify
    if not (embedder := models.Models(at.environment, at.settings, notify).embedder()):
        return None
    model = vectors.Vectors(embedder, at.settings)
    if left := model.catch_up(index, _EMBEDDING_SECONDS):
        notify(f"{left:,} entries are not searched by meaning yet. `backstory index` adds them.")
    return model.nearest


def excluded_projects(at: Standpoint) -> set[str]:
    if not (exclusions := Exclusions(at.settings, at.environment)):
        return set()
    hidden = set()
    for name in at.directory.names:
        project = at.directory.declared(name)
        places = [Place(""), *(project.clues() if project else ())]
        if any(exclusions.cover_place(name, place) for place in places):
            hidden.add(name)
    return hidden
