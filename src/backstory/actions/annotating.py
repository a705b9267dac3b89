"""Mark what is found or shown with what has happened since."""

import sqlite3
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from backstory.actions.request import Request
from backstory.actions.staleness import describe_staleness
from backstory.actions.standpoint import RequestContext
from backstory.base.access import path_exists
from backstory.base.times import to_milliseconds
from backstory.search.hit import Hit
from backstory.search.knowledge import open_without_refresh
from backstory.search.overruled import SupersededLookup

if TYPE_CHECKING:
    from backstory.actions.reading import ShownConversation


_WAIT_SECONDS = 2


def _refresh(request: Request) -> None:
    """Facts and decisions may have been edited by hand, and the cache may have been deleted."""
    if path_exists(request.environment.memory_dir):
        from backstory.actions import knowledge
        from backstory.actions.desk import TaskStore

        knowledge.try_refresh_memory_index(
            TaskStore(request._replace(project=None, notify=lambda _: None))
        )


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
