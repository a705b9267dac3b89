"""Mark what is found or shown with what has happened since."""

import sqlite3
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from backstory.actions.request import Request
from backstory.actions.staleness import change_since
from backstory.actions.standpoint import Standpoint
from backstory.base.access import is_there
from backstory.base.times import to_milliseconds
from backstory.search.hit import Hit
from backstory.search.knowledge import as_it_is
from backstory.search.overruled import Overruled

if TYPE_CHECKING:
    from backstory.actions.reading import Conversation

_WAIT_SECONDS = 2


def _refresh(request: Request) -> None:
    """Facts and decisions may have been edited by hand, and the cache may have been deleted."""
    if is_there(request.environment.memory):
        from backstory.actions import knowledge
        from backstory.actions.desk import Desk

        knowledge.refresh_all(Desk(request._replace(project=None, notify=lambda _: None)))


def marked(request: Request, hits: list[Hit], *, is_refreshed: bool) -> list[Hit]:
    if hits and not is_refreshed:
        _refresh(request)
    at = Standpoint(request)
    with suppress(sqlite3.Error), as_it_is(request.environment.cache, wait=_WAIT_SECONDS) as index:
        if not index:
            return hits
        overruled = Overruled(index)
        cites = index.citations()

        def mark(hit: Hit) -> Hit:
            if hit.kind != "session":
                return replace(hit, stale=change_since(at, cites.get(hit.ref, "")))
            text, time = f"{hit.snippet}\n{hit.conclusion}", to_milliseconds(hit.time)
            newer = overruled.of_passage(hit.ref, hit.turn, hit.project, text, time)
            return replace(hit, superseded_by=newer)

        return list(map(mark, hits))
    return hits


def with_newer(request: Request, found: "Conversation") -> "Conversation":
    _refresh(request)
    session = found.session
    with suppress(sqlite3.Error), as_it_is(request.environment.cache, wait=_WAIT_SECONDS) as index:
        if index:
            overruled = Overruled(index)
            by_words = (
                overruled.of_passage("", None, session.project, one.text, to_milliseconds(one.time))
                for one in found.messages
                if one.final
            )
            newer = dict.fromkeys(filter(None, [*overruled.of_session(session.ref), *by_words]))
            return replace(found, superseded_by=list(newer))
    return found
