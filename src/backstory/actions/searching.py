"""One search over history, tasks, captures and facts."""

import sqlite3
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from datetime import datetime
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from backstory.actions import archive
from backstory.actions.naming import resolve_history_project
from backstory.actions.request import Request, check_limit, to_millisecond_range
from backstory.actions.stores_in_use import has_memory
from backstory.agents.registry import AGENT_TITLES
from backstory.agents.speaker import OWNER
from backstory.base.errors import BadInput, LockBusy, StoreError
from backstory.base.settings import load_settings
from backstory.search import models, postings
from backstory.search.hit import ROLE_FILTERS, Hit

if TYPE_CHECKING:
    from backstory.actions.knowledge_search import MemorySearchResult
    from backstory.history.sessions import History
    from backstory.search.knowledge import MemoryIndex
    from backstory.search.meaning import SemanticQuery


T = TypeVar("T")
SEARCH_KINDS = ("session", "digest", "task", "capture", "fact")
_REBUILDS_AT_MOST = 3


class SearchRequest(NamedTuple):
    text: str
    kind: str | None
    project: str | None
    scope: postings.HistoryFilter
    limit: int
    now: datetime


def _wants_digest(request: Request, question: SearchRequest) -> bool:
    return (
        question.kind == "digest" or (request.environment.cache_dir / "digest-says-more").exists()
    )


def build_search_scope(
    request: Request,
    agent: str | None,
    role: str | None,
    since: datetime | None,
    until: datetime | None,
) -> postings.HistoryFilter:
    _check_choice("role", role, tuple(ROLE_FILTERS))
    if agent and agent not in AGENT_TITLES:
        with archive.open_history_as_owner(request) as history:
            agent = history.resolve_agent(agent)
    start, end = to_millisecond_range(since, until)
    return postings.HistoryFilter(
        agent=agent or None, kinds=ROLE_FILTERS[role] if role else None, since=start, until=end
    )


def _check_choice(name: str, value: str | None, choices: tuple[str, ...]) -> None:
    if value is not None and value not in choices:
        raise BadInput(f"Unknown {name} {value!r}. Choose from {', '.join(choices)}.")


def search_all(request: Request, question: SearchRequest) -> list[Hit]:
    _check_choice("kind", question.kind, SEARCH_KINDS)
    check_limit(question.limit)
    with archive.wrap_history_errors(request.environment):
        return _hits(request, question)


def _hits(request: Request, question: SearchRequest) -> list[Hit]:
    load_settings(request.environment.config_file)  # A fault in these must stop the search.
    is_owner, kept = request.speaker == OWNER, None
    wants_sessions = is_owner and question.kind in (None, "session")
    try:
        if not is_owner or has_memory(request) or _wants_digest(request, question):
            from backstory.actions.knowledge_search import search_memory

            kept = search_memory(request, question, partial(_refresh_digest, request))
    except (BadInput, StoreError) as error:
        if not wants_sessions:
            raise
        request.notify(f"Tasks, captures and facts were not searched: {error}")

    def attempt() -> list[Hit]:
        sessions = []
        if wants_sessions or not kept:
            with archive.open_history_as_owner(request) as history:
                sessions = _sessions(request, question, history, kept)
                if kept and question.kind is None:
                    archive.warn_if_not_indexed(request, history)
        hits = (kept.hits.merge_with_sessions(sessions) if kept and kept.hits else sessions)[
            : question.limit
        ]
        if not (kept and is_owner):
            return hits
        from backstory.actions.annotating import annotate_hits

        return annotate_hits(request, hits, index_is_fresh=kept.hits is not None)

    return retry_with_index_rebuild(request, attempt)


def _refresh_digest(request: Request, index: "MemoryIndex") -> None:
    from backstory.actions.digests import face, rounds

    with face.open_digests(request) as (homes, _):
        rounds.reindex_digests(homes, index)


def _sessions(
    request: Request, question: SearchRequest, history: "History", kept: "MemorySearchResult | None"
) -> list[Hit]:
    from backstory.search.session_hits import SessionSearch

    known = history.projects
    project = (
        kept.project
        if kept
        else question.project and resolve_history_project(request, history, question.project)
    )
    places = known.checkout_ids_of(project) if project else None
    if question.kind not in (None, "session") or not known.checkouts or places == []:
        return []
    here = (
        kept.current_project
        if kept
        else known.find_by_folder(str(request.cwd))
        if request.cwd
        else None
    )
    with open_fresh_history_index(request, history) as index:
        meaning = partial(_meaning, request, history)
        found = SessionSearch(
            index,
            history,
            question.text,
            now=question.now,
            project=here,
            make_semantic_query=meaning,
        )
        return list(
            islice(found.find_hits(question.scope._replace(checkout_ids=places)), question.limit)
        )


def _meaning(request: Request, history: "History", text: str) -> "SemanticQuery | None":
    settings = load_settings(request.environment.config_file)
    if not models.is_semantic_enabled(settings):
        return None
    from backstory.actions.embedding import build_semantic_query

    return build_semantic_query(request, history, settings, text)


def retry_with_index_rebuild(request: Request, attempt: Callable[[], T]) -> T:
    """If `attempt` finds the postings missing or damaged, they are made anew and it runs again."""
    for _ in range(_REBUILDS_AT_MOST):  # `forget` can take a new one away again.
        with suppress(postings.HistoryIndexUnusable):
            return attempt()
        _refresh_postings(request, may_wait=True)
    return attempt()


def open_fresh_history_index(
    request: Request, history: "History"
) -> AbstractContextManager[postings.HistoryIndex]:
    cache = request.environment.cache_dir
    if not postings.is_history_index_current(history.db, cache):
        # Behind is good enough if another writer is at it, or we may not write.
        with suppress(LockBusy, OSError, sqlite3.OperationalError):
            _refresh_postings(request, may_wait=False)
    return postings.open_history_index(history.db, cache)


def _refresh_postings(request: Request, *, may_wait: bool) -> None:
    from backstory.actions import rebuilding, writer
    from backstory.actions.indexing import run_pending_catch_ups

    with writer.open_history_for_write(
        request.environment, timeout=archive.HISTORY_WRITE_TIMEOUT * may_wait
    ) as db:
        rebuilding.refresh_history_index(db, request.environment)
    run_pending_catch_ups(request.environment)
