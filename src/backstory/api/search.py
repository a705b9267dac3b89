"""One search over history, tasks, captures and facts."""

import sqlite3
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, TypeVar

from backstory.agents.registry import AGENT_TITLES
from backstory.core.errors import BadInput, LockBusy, StoreError
from backstory.core.files import path_exists
from backstory.core.settings import load_settings
from backstory.core.time import to_milliseconds
from backstory.history.access import (
    HISTORY_WRITE_TIMEOUT,
    open_history_as_owner,
    resolve_history_project,
    warn_if_not_indexed,
    wrap_history_errors,
)
from backstory.projects.model import has_memory
from backstory.projects.request_context import RequestContext, describe_staleness
from backstory.search.history_index import (
    HistoryFilter,
    HistoryIndex,
    HistoryIndexUnusable,
    is_history_index_current,
    open_history_index,
)
from backstory.search.memory import SearchRequest
from backstory.search.model import ROLE_FILTERS, Hit
from backstory.search.semantic import models
from backstory.search.superseded import SupersededLookup
from backstory.store.memory_index import open_without_refresh
from backstory.store.request import OWNER, Request, check_limit, to_millisecond_range

if TYPE_CHECKING:
    from backstory.history.access import ShownConversation
    from backstory.history.reader import History
    from backstory.search.memory import MemorySearchResult
    from backstory.search.semantic.vectors import SemanticQuery
    from backstory.store.memory_index import MemoryIndex


# Mark what is found or shown with what has happened since.


_WAIT_SECONDS = 2


def _refresh(request: Request) -> None:
    """Facts and decisions may have been edited by hand, and the cache may have been deleted."""
    if path_exists(request.environment.memory_dir):
        from backstory.search.refresh import try_refresh_memory_index
        from backstory.tasks.store import TaskStore

        try_refresh_memory_index(TaskStore(request._replace(project=None, notify=lambda _: None)))


def annotate_hits(request: Request, hits: list[Hit], *, index_is_fresh: bool) -> list[Hit]:
    if hits and not index_is_fresh:
        _refresh(request)
    at = RequestContext(request)
    with (
        suppress(sqlite3.Error),
        open_without_refresh(request.environment.cache_dir, timeout=_WAIT_SECONDS) as index,
    ):
        if not index:
            return hits
        overruled = SupersededLookup(index)
        cites = index.citations()

        def mark(hit: Hit) -> Hit:
            if hit.kind != "session":
                return replace(hit, stale=describe_staleness(at, cites.get(hit.ref, "")))
            text, time = f"{hit.snippet}\n{hit.conclusion}", to_milliseconds(hit.time)
            newer = overruled.find_for_passage(hit.ref, hit.turn, hit.project, text, time)
            return replace(hit, superseded_by=newer)

        return list(map(mark, hits))
    return hits


def annotate_conversation(request: Request, found: "ShownConversation") -> "ShownConversation":
    _refresh(request)
    session = found.session
    with (
        suppress(sqlite3.Error),
        open_without_refresh(request.environment.cache_dir, timeout=_WAIT_SECONDS) as index,
    ):
        if index:
            overruled = SupersededLookup(index)
            by_words = (
                overruled.find_for_passage(
                    "", None, session.project, one.text, to_milliseconds(one.time)
                )
                for one in found.messages
                if one.final
            )
            newer = dict.fromkeys(
                filter(None, [*overruled.find_for_session(session.ref), *by_words])
            )
            return replace(found, superseded_by=list(newer))
    return found


T = TypeVar("T")
SEARCH_KINDS = ("session", "digest", "task", "capture", "fact")
_REBUILDS_AT_MOST = 3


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
) -> HistoryFilter:
    _check_choice("role", role, tuple(ROLE_FILTERS))
    if agent and agent not in AGENT_TITLES:
        with open_history_as_owner(request) as history:
            agent = history.resolve_agent(agent)
    start, end = to_millisecond_range(since, until)
    return HistoryFilter(
        agent=agent or None, kinds=ROLE_FILTERS[role] if role else None, since=start, until=end
    )


def _check_choice(name: str, value: str | None, choices: tuple[str, ...]) -> None:
    if value is not None and value not in choices:
        raise BadInput(f"Unknown {name} {value!r}. Choose from {', '.join(choices)}.")


def search_all(request: Request, question: SearchRequest) -> list[Hit]:
    _check_choice("kind", question.kind, SEARCH_KINDS)
    check_limit(question.limit)
    with wrap_history_errors(request.environment):
        return _hits(request, question)


def _hits(request: Request, question: SearchRequest) -> list[Hit]:
    load_settings(request.environment.config_file)  # A fault in these must stop the search.
    is_owner, kept = request.speaker == OWNER, None
    wants_sessions = is_owner and question.kind in (None, "session")
    try:
        if not is_owner or has_memory(request) or _wants_digest(request, question):
            from backstory.search.memory import search_memory

            kept = search_memory(request, question, partial(_refresh_digest, request))
    except (BadInput, StoreError) as error:
        if not wants_sessions:
            raise
        request.notify(f"Tasks, captures and facts were not searched: {error}")

    def attempt() -> list[Hit]:
        sessions = []
        if wants_sessions or not kept:
            with open_history_as_owner(request) as history:
                sessions = _sessions(request, question, history, kept)
                if kept and question.kind is None:
                    warn_if_not_indexed(request, history)
        hits = (kept.hits.merge_with_sessions(sessions) if kept and kept.hits else sessions)[
            : question.limit
        ]
        if not (kept and is_owner):
            return hits

        return annotate_hits(request, hits, index_is_fresh=kept.hits is not None)

    return retry_with_index_rebuild(request, attempt)


def _refresh_digest(request: Request, index: "MemoryIndex") -> None:
    from backstory.digest.update import reindex_digests
    from backstory.jobs.index import open_digests

    with open_digests(request) as (homes, _):
        reindex_digests(homes, index)


def _sessions(
    request: Request, question: SearchRequest, history: "History", kept: "MemorySearchResult | None"
) -> list[Hit]:
    from backstory.search.sessions import SessionSearch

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
    from backstory.search.semantic.vectors import build_semantic_query

    return build_semantic_query(request, history, settings, text)


def retry_with_index_rebuild(request: Request, attempt: Callable[[], T]) -> T:
    """If `attempt` finds the postings missing or damaged, they are made anew and it runs again."""
    for _ in range(_REBUILDS_AT_MOST):  # `forget` can take a new one away again.
        with suppress(HistoryIndexUnusable):
            return attempt()
        _refresh_postings(request, may_wait=True)
    return attempt()


def open_fresh_history_index(
    request: Request, history: "History"
) -> AbstractContextManager[HistoryIndex]:
    cache = request.environment.cache_dir
    if not is_history_index_current(history.db, cache):
        # Behind is good enough if another writer is at it, or we may not write.
        with suppress(LockBusy, OSError, sqlite3.OperationalError):
            _refresh_postings(request, may_wait=False)
    return open_history_index(history.db, cache)


def _refresh_postings(request: Request, *, may_wait: bool) -> None:
    from backstory.jobs.index import refresh_history_index, run_pending_catch_ups
    from backstory.store.transaction import open_history_for_write

    with open_history_for_write(
        request.environment, timeout=HISTORY_WRITE_TIMEOUT * may_wait
    ) as db:
        refresh_history_index(db, request.environment)
    run_pending_catch_ups(request.environment)
