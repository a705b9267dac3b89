"""Open `history.db` for a request, and list its sessions.

Commands about history are for the store's owner only, and report SQLite's errors as `StoreError`.
Other features must work without history, so they use `query_history`, which has a fallback.
"""

from __future__ import annotations

import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, TypeVar

from backstory.agents.message import ANSWER, CLIENT, MID_TURN, PLAN, PROGRAM, REFUSAL
from backstory.core.errors import BackstoryError, StoreError
from backstory.core.files import path_exists
from backstory.core.paths import Environment
from backstory.core.settings import Settings, load_settings
from backstory.core.time import to_milliseconds
from backstory.history.reader import History, Session
from backstory.store.history_db import REPAIR_HINT, is_corruption_error, open_history_for_reading
from backstory.store.request import Request, check_limit, to_millisecond_range

if TYPE_CHECKING:
    from backstory.history.live import LiveSession
    from backstory.projects.request_context import RequestContext


T = TypeVar("T")

HISTORY_READ_TIMEOUT = 10
HISTORY_WRITE_TIMEOUT = 480
"""In seconds. Longer than a background job can hold the lock."""
_OPTIONAL_READ_TIMEOUT = 2
_CLOCK_SLACK_MS = 60_000
_OCCASION_LABELS = {MID_TURN: "You, mid-turn", REFUSAL: "You, refusing", ANSWER: "You, answering"}
_PROMPT_LABELS = {PLAN: "Plan", CLIENT: "Client", PROGRAM: "Another program"}


@dataclass(frozen=True)
class ShownMessage:
    """A message as `show` presents it, with the number of its turn."""

    role: str
    """`user` (typed by a person), `task` (any other prompt), `assistant`, `command`, `read`,
    `edit`, `tool` or `notice`."""
    text: str
    time: datetime
    turn: int
    final: bool
    tool: str
    output: str
    replaced: str
    exit_code: int | None
    failed: bool
    branch: str
    subagent: str
    origin: str
    """`typed`, `agent`, `plan`, `client` or `program`."""
    occasion: str
    """`mid-turn`, `refusal`, `answer` or `interruption`, or else empty."""

    def speaker_label(self) -> str:
        """Return who said this, and on what occasion, as a heading for it."""
        if self.role == "user":
            return _OCCASION_LABELS.get(self.occasion, "You")
        return "Agent" if self.role == "assistant" else _PROMPT_LABELS.get(self.origin, "Task")

    def failure_label(self) -> str:
        """Return how a call failed, in a word or two, or "" if it did not."""
        if self.occasion == REFUSAL:
            return "refused by you"
        if not self.failed:
            return ""
        return f"exit {self.exit_code}" if self.exit_code else "failed"


@dataclass(frozen=True)
class Overruling:
    """The later turn that rejected, corrected or undid a turn's result."""

    overruled_turn: int
    kind: str
    """`undone`, `refuted` or `corrected`."""
    ref: str
    """The session of the later turn, which may be another."""
    turn: int
    time: datetime
    words: str
    """What the person typed to open the later turn, if anything."""
    outcome: str
    """The agent's reason or answer in that turn."""


@dataclass(frozen=True)
class ShownConversation:
    """A session with its messages in reading order."""

    session: Session
    messages: Sequence[ShownMessage]
    superseded_by: Sequence[str] = ()
    """The decisions and facts that have since replaced what it concluded."""
    overruled: Sequence[Overruling] = ()
    """What overruled each of the shown turns whose result does not stand."""


@contextmanager
def open_history(
    environment: Environment, settings: Settings, *, timeout: float = HISTORY_READ_TIMEOUT
) -> Iterator[History]:
    """Open the archive for reading.

    SQLite's errors pass through, for a caller that handles them or has another database open.
    """
    with closing(open_history_for_reading(environment.history_file, timeout=timeout)) as db:
        yield History(db, environment, settings)


@contextmanager
def open_history_as_owner(request: Request) -> Iterator[History]:
    """Open the archive for reading, for the owner only, raising SQLite's errors as `StoreError`."""
    settings = load_settings(request.environment.config_file)
    with guard_history_access(request), open_history(request.environment, settings) as history:
        yield history


@contextmanager
def guard_history_access(request: Request) -> Iterator[None]:
    """Refuse anyone but the store's owner, and raise SQLite's errors as `StoreError`."""
    request.require_owner()
    with wrap_history_errors(request.environment):
        yield


@contextmanager
def wrap_history_errors(environment: Environment) -> Iterator[None]:
    """Turn a SQLite error into a `StoreError` that names the file, and the repair if damaged."""
    try:
        yield
    except sqlite3.Error as error:
        from backstory.store.databases import find_damaged_databases

        # SQLite does not say which file it means, and the block may have had another open.
        if is_corruption_error(error):
            for damage in find_damaged_databases(environment):
                raise StoreError(f"{damage} {REPAIR_HINT}") from error
        hint = f" {REPAIR_HINT}" if is_corruption_error(error) else ""
        raise StoreError(f"Cannot use {environment.history_file}: {error}.{hint}") from error


def warn_if_not_indexed(request: Request, history: History) -> None:
    """Warn if there are transcripts but no archive yet, as an empty answer would mislead."""
    environment = request.environment
    if not path_exists(environment.history_file):
        from backstory.history.sources import summarize_sources

        settings = load_settings(environment.config_file)
        sources = summarize_sources(history.db, environment, settings, request.cwd, {})
        if any(source.files for source in sources):
            request.notify("No transcript has been read yet. Run `backstory index`.")


def query_history(ctx: RequestContext, query: Callable[[History], T], default: T) -> T:
    """Return `query(history)`, or warn and return `default` if the archive cannot be used."""
    try:
        with open_history(ctx.environment, ctx.settings, timeout=_OPTIONAL_READ_TIMEOUT) as history:
            return query(history)
    except (BackstoryError, sqlite3.Error, OSError) as error:
        ctx.request.notify(f"The history was not consulted: {error}")
        return default


def query_live_session(
    ctx: RequestContext, name: str, query: Callable[[LiveSession], T], default: T
) -> T:
    """Return `query` applied to the named session, or `default` if the archive cannot be used."""
    from backstory.history.live import LiveSession

    return query_history(
        ctx, lambda history: query(LiveSession(history, ctx.environment, name)), default
    )


def get_last_active_time(ctx: RequestContext, name: str, since: int) -> int:
    """Return when the named session was last seen active after `since`, in milliseconds, or 0."""
    until = to_milliseconds(ctx.now) + _CLOCK_SLACK_MS
    return query_live_session(ctx, name, lambda live: live.find_activity_time(since, until), 0)


def get_current_turn(ctx: RequestContext, name: str) -> int:
    """Return the number of the turn that the named session is in, or 0 if it is unknown."""
    now = to_milliseconds(ctx.now)
    return query_live_session(ctx, name, lambda live: live.find_turn_number(now), 0) if name else 0


def resolve_history_project(request: Request, history: History, name_or_path: str) -> str:
    """Return the name of the project meant, which may have tasks but no sessions."""
    if name := history.projects.find_by_name_or_path(name_or_path):
        return name
    from backstory.projects.request_context import RequestContext  # A search rarely needs it.

    resolver = RequestContext(request).resolver
    return resolver.require(resolver.resolve(name_or_path))


def list_sessions(
    request: Request,
    limit: int | None,
    agent: str | None,
    project: str | None,
    since: datetime | None,
    until: datetime | None,
) -> list[Session]:
    """Return the sessions that match the filters, the latest first."""
    check_limit(limit)
    start, end = to_millisecond_range(since, until)
    with open_history_as_owner(request) as history:
        rows = history.list_session_rows(
            agent=history.resolve_agent(agent) if agent else None,
            project=resolve_history_project(request, history, project) if project else None,
            since=start,
            until=end,
            with_programs=True,
        )
        return list(history.load_sessions(rows[:limit]).values())
