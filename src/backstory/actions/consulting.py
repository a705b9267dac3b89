"""The history, for the other stores' actions. They must work without it."""

import sqlite3
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from backstory.actions import archive
from backstory.actions.standpoint import RequestContext
from backstory.base.errors import BackstoryError
from backstory.base.times import to_milliseconds

if TYPE_CHECKING:
    from backstory.history.live import LiveSession
    from backstory.history.sessions import History


T = TypeVar("T")
_WAIT_SECONDS = 2
_CLOCK_SLACK = 60_000


def query_history(at: RequestContext, ask: "Callable[[History], T]", default: T) -> T:
    try:
        with archive.open_history(at.environment, at.settings, timeout=_WAIT_SECONDS) as history:
            return ask(history)
    except (BackstoryError, sqlite3.Error, OSError) as error:
        at.request.notify(f"The history was not consulted: {error}")
        return default


def query_live_session(
    at: RequestContext, name: str, ask: "Callable[[LiveSession], T]", default: T
) -> T:
    from backstory.history.live import LiveSession

    return query_history(at, lambda one: ask(LiveSession(one, at.environment, name)), default)


def get_last_active_time(at: RequestContext, name: str, since: int) -> int:
    until = to_milliseconds(at.now) + _CLOCK_SLACK
    return query_live_session(at, name, lambda one: one.find_activity_time(since, until), 0)


def get_current_turn(at: RequestContext, name: str) -> int:
    now = to_milliseconds(at.now)
    return query_live_session(at, name, lambda one: one.find_turn_number(now), 0) if name else 0
