"""One search over history, tasks, captures and facts.

Hits and conversations are marked with what has changed since. A search rebuilds the history index
if that is missing or damaged.
"""

from __future__ import annotations

import sqlite3
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, TypeVar

from backstory.agents.registry import AGENT_TITLES
from backstory.core.errors import BadInput, LockBusy, StoreError
from backstory.core.files import path_exists
from backstory.core.settings import load_settings
from backstory.core.text import replace_surrogates
from backstory.core.time import to_milliseconds
from backstory.history.access import (
    HISTORY_WRITE_TIMEOUT,
    Overruling,
    ShownConversation,
    open_history_as_owner,
    resolve_history_project,
    wrap_history_errors,
)
from backstory.projects.model import has_memory
from backstory.projects.request_context import RequestContext, describe_staleness
from backstory.search import spelling
from backstory.search.history_index import (
    HistoryFilter,
    HistoryIndex,
    HistoryIndexUnusable,
    is_history_index_current,
    open_history_index,
)
from backstory.search.intent import translate_why
from backstory.search.model import ROLE_FILTERS, Hit, SearchRequest
from backstory.search.open_turns import find_open_turns
from backstory.search.periods import parse_question
from backstory.search.query import MAX_QUERY_CHARS
from backstory.search.semantic import models
from backstory.store.request import (
    OWNER,
    Request,
    check_limit,
    identify_caller,
    to_millisecond_range,
)

if TYPE_CHECKING:
    from backstory.history.reader import History
    from backstory.search.memory import MemorySearchResult
    from backstory.search.semantic.vectors import SemanticQuery
    from backstory.store.memory_index import MemoryIndex


T = TypeVar("T")

SEARCH_KINDS = ("session", "digest", "task", "capture", "fact")
_MAX_REBUILDS = 3  # More than one, because `forget` can discard an index that was just built.
_ANNOTATION_TIMEOUT_SECONDS = 2


def build_search_scope(
    request: Request,
    *,
    agent: str | None,
    role: str | None,
    since: datetime | None,
    until: datetime | None,
) -> HistoryFilter:
    """Validate a search's filters, and turn them into a filter for the history index."""
    _check_choice("role", role, tuple(ROLE_FILTERS))
    if agent and agent not in AGENT_TITLES:
        with open_history_as_owner(request) as history:
            agent = history.resolve_agent(agent)
    start, end = to_millisecond_range(since, until)
    kinds = ROLE_FILTERS[role] if role else None
    return HistoryFilter(agent=agent or None, kinds=kinds, since=start, until=end)


def search_all(request: Request, search: SearchRequest) -> list[Hit]:
    """Search the sessions and the memory (tasks, captures, facts, digest), and merge the hits.

    If a word has no hits and a near spelling has, the search is made again with that.
    """
    _check_choice("kind", search.kind, SEARCH_KINDS)
    check_limit(search.limit)
    with wrap_history_errors(request.environment):
        load_settings(request.environment.config_file)  # Invalid settings must stop the search.
        text = replace_surrogates(search.text[:MAX_QUERY_CHARS])
        search = search._replace(text=translate_why(text))
        if _wants_sessions(request, search):
            search = _leave_out_own_question(request, search)
        hits, memory = _search_as_typed(request, search)
        find = partial(_find_spellings, request, search, hits, memory)
        if spellings := retry_with_index_rebuild(request, find):
            respelled = search._replace(text=spelling.respell(search.text, spellings))
            if new_hits := _search_as_typed(request, respelled)[0]:
                return [replace(hit, spellings=spellings) for hit in new_hits]
        return hits


def annotate_hits(request: Request, hits: list[Hit], *, index_is_fresh: bool) -> list[Hit]:
    """Mark session hits with whatever supersedes them, and other hits whose files have changed.

    If the memory index cannot be read, the hits are returned as they are.
    """
    from backstory.search.superseded import SupersededLookup

    if hits and not index_is_fresh:
        _refresh_memory_index(request)
    ctx = RequestContext(request)
    with suppress(sqlite3.Error), _open_memory_index(request) as index:
        if not index:
            return hits
        superseded = SupersededLookup(index)
        citations = index.citations()

        def annotate(hit: Hit) -> Hit:
            if hit.kind != "session":
                return replace(hit, stale=describe_staleness(ctx, citations.get(hit.ref, "")))
            text = f"{hit.snippet}\n{hit.conclusion}"
            time = to_milliseconds(hit.time)
            newer = superseded.find_for_passage(hit.ref, hit.turn, hit.project, text, time)
            return replace(hit, superseded_by=newer)

        return [annotate(hit) for hit in hits]
    return hits


def annotate_conversation(request: Request, conversation: ShownConversation) -> ShownConversation:
    """Add the turns, facts and decisions that overrule or supersede what a conversation said."""
    from backstory.search.superseded import SupersededLookup

    conversation = replace(conversation, overruled=_find_overrulings(request, conversation))
    _refresh_memory_index(request)
    session = conversation.session
    with suppress(sqlite3.Error), _open_memory_index(request) as index:
        if index:
            superseded = SupersededLookup(index)
            newer = superseded.find_for_session(session.ref)
            for message in conversation.messages:
                if message.final:
                    text = message.text
                    time = to_milliseconds(message.time)
                    # With no ref and no turn, a passage is matched by its words alone.
                    newer.append(superseded.find_for_passage("", None, session.project, text, time))
            return replace(conversation, superseded_by=list(dict.fromkeys(filter(None, newer))))
    return conversation


def retry_with_index_rebuild(request: Request, attempt: Callable[[], T]) -> T:
    """Call `attempt`. If it finds the history index missing or damaged, rebuild that and retry."""
    for _ in range(_MAX_REBUILDS):
        with suppress(HistoryIndexUnusable):
            return attempt()
        _update_history_index(request, timeout=HISTORY_WRITE_TIMEOUT)
    return attempt()


def open_fresh_history_index(
    request: Request, history: History
) -> AbstractContextManager[HistoryIndex]:
    """Open the history index, first bringing it up to date if that needs no waiting."""
    cache = request.environment.cache_dir
    if not is_history_index_current(history.db, cache):
        # An index that is behind will do if another writer is busy, or we may not write.
        try:
            _update_history_index(request, timeout=0)
        except (LockBusy, OSError, sqlite3.OperationalError) as error:
            from backstory.store.full_disk import says_disk_is_full

            if says_disk_is_full(error):
                request.notify(
                    "The disk is full, so some sessions are not searched. "
                    "Free some space, and run `backstory index`."
                )
    return open_history_index(history.db, cache)


def _find_overrulings(request: Request, conversation: ShownConversation) -> list[Overruling]:
    """Return what overruled each turn of a conversation. A missing index is not waited for."""
    from backstory.history.turns import TurnId
    from backstory.search.overruled import OverrulingLookup

    numbers = sorted({message.turn for message in conversation.messages if not message.subagent})
    with open_history_as_owner(request) as history:
        row, _ = history.resolve_ref(conversation.session.ref)

        def find_all(index: HistoryIndex | None) -> list[Overruling]:
            lookup = OverrulingLookup(history, index)
            return [found for number in numbers if (found := lookup.find(TurnId(row, number)))]

        cache = request.environment.cache_dir
        with suppress(HistoryIndexUnusable), open_history_index(history.db, cache) as index:
            return find_all(index)
        return find_all(None)


def _check_choice(name: str, value: str | None, choices: tuple[str, ...]) -> None:
    """Raise `BadInput` if the option `name` has a value that is not one of `choices`."""
    if value is not None and value not in choices:
        raise BadInput(f"Unknown {name} {value!r}. Choose from {', '.join(choices)}.")


def _should_search_digest(request: Request, search: SearchRequest) -> bool:
    """Return whether the digest was asked for, or has text that a person or a model wrote."""
    return search.kind == "digest" or (request.environment.cache_dir / "digest-says-more").exists()


def _wants_sessions(request: Request, search: SearchRequest) -> bool:
    """Return whether the search takes in sessions, and the speaker may see them."""
    return request.speaker == OWNER and search.kind in (None, "session")


def _leave_out_own_question(request: Request, search: SearchRequest) -> SearchRequest:
    """Return the search without what was said in the turn from which it is being made."""
    caller = identify_caller(request.session, request.environment.variables)
    with open_history_as_owner(request) as history:
        open_turns = find_open_turns(history, caller, search.text)
    return search._replace(scope=search.scope._replace(open_turns=tuple(open_turns.items())))


def _search_as_typed(
    request: Request, search: SearchRequest
) -> tuple[list[Hit], MemorySearchResult | None]:
    """Return the merged hits, and the result of searching the memory if that was done."""
    is_owner = request.speaker == OWNER
    wants_sessions = _wants_sessions(request, search)
    memory = None
    try:
        if not is_owner or has_memory(request) or _should_search_digest(request, search):
            from backstory.search.memory import search_memory

            memory = search_memory(request, search, partial(_refresh_digest_index, request))
    except (BadInput, StoreError) as error:
        if not wants_sessions:
            raise
        request.notify(f"Tasks, captures and facts were not searched: {error}")
    # "Where did I stop" is not about a task that has the word "stop".
    wants_ending = wants_sessions and parse_question(search.text, search.now).wants_ending

    def attempt() -> list[Hit]:
        hits = []
        if wants_sessions or not memory:
            with open_history_as_owner(request) as history:
                hits = _search_sessions(request, search, history, memory)
        if memory and memory.hits and not wants_ending:
            hits = memory.hits.merge_with_sessions(hits)
        hits = hits[: search.limit]
        if memory and is_owner:
            return annotate_hits(request, hits, index_is_fresh=memory.hits is not None)
        return hits

    return retry_with_index_rebuild(request, attempt), memory


def _find_spellings(
    request: Request, search: SearchRequest, hits: list[Hit], memory: MemorySearchResult | None
) -> dict[str, str]:
    """Map each word of the query that has no hits to a near spelling that has."""
    subject = parse_question(search.text, search.now).subject
    if not (words := spelling.list_doubtful_words(subject, hits)):
        return {}
    vocabularies = [memory.vocabulary] if memory and memory.vocabulary else []
    with ExitStack() as stack:
        if _wants_sessions(request, search):
            history = stack.enter_context(open_history_as_owner(request))
            if scope := _resolve_session_scope(request, search, history, memory):
                cache = request.environment.cache_dir
                index = stack.enter_context(open_history_index(history.db, cache))
                vocabularies.append(spelling.open_history_vocabulary(index, history, scope))
        return spelling.find_spellings(words, vocabularies)


def _resolve_session_scope(
    request: Request, search: SearchRequest, history: History, memory: MemorySearchResult | None
) -> HistoryFilter | None:
    """Return the search's filter with its project's checkouts, or None if no session can match.

    If the memory was searched, the project that it resolved is reused.
    """
    projects = history.projects
    project = memory.project if memory else None
    if not memory and search.project:
        project = resolve_history_project(request, history, search.project)
    checkout_ids = projects.checkout_ids_for_project(project) if project else None
    if search.kind not in (None, "session") or not projects.checkouts or checkout_ids == []:
        return None
    return search.scope._replace(checkout_ids=checkout_ids)


def _search_sessions(
    request: Request, search: SearchRequest, history: History, memory: MemorySearchResult | None
) -> list[Hit]:
    """Return the best session hits, favouring those of the current project."""
    from backstory.search.sessions import SessionSearch

    if not (scope := _resolve_session_scope(request, search, history, memory)):
        return []
    current_project = memory.current_project if memory else None
    if not memory and request.cwd:
        current_project = history.projects.find_by_folder(str(request.cwd))
    with open_fresh_history_index(request, history) as index:
        session_search = SessionSearch(
            index,
            history,
            search.text,
            now=search.now,
            project=current_project,
            make_semantic_query=partial(_make_semantic_query, request, history),
        )
        return list(islice(session_search.find_hits(scope), search.limit))


def _make_semantic_query(request: Request, history: History, text: str) -> SemanticQuery | None:
    """Embed the query's text, or return None if semantic search is off or has no model."""
    settings = load_settings(request.environment.config_file)
    if not models.is_semantic_enabled(settings):
        return None
    from backstory.search.semantic.vectors import build_semantic_query

    return build_semantic_query(request, history, settings, text)


def _open_memory_index(request: Request) -> AbstractContextManager[MemoryIndex | None]:
    """Open the memory index as it is, without building it. It gives None if there is none."""
    from backstory.store.memory_index import open_memory_index_read_only

    return open_memory_index_read_only(
        request.environment.cache_dir, timeout=_ANNOTATION_TIMEOUT_SECONDS
    )


def _refresh_memory_index(request: Request) -> None:
    """Try to update the memory index: files may have been edited by hand, or the cache deleted."""
    if path_exists(request.environment.memory_dir):
        from backstory.search.refresh import try_refresh_memory_index
        from backstory.tasks.store import TaskStore

        try_refresh_memory_index(TaskStore(request.without_warnings()._replace(project=None)))


def _refresh_digest_index(request: Request, index: MemoryIndex) -> None:
    """Bring the memory index in step with the projects' digest pages, so a search finds them."""
    from backstory.digest.update import reindex_digests
    from backstory.jobs.index import open_digests

    with open_digests(request) as (locator, _):
        reindex_digests(locator, index)


def _update_history_index(request: Request, *, timeout: float) -> None:
    """Update the history index under the write lock, then do the indexing that hooks asked for."""
    from backstory.jobs.index import refresh_history_index, run_pending_catch_ups
    from backstory.store.transaction import open_locked_history

    with open_locked_history(request.environment, timeout=timeout) as db:
        refresh_history_index(db, request.environment)
    run_pending_catch_ups(request.environment)
