"""The ways into `history.db`: how long to wait for it, who may use it, and naming its failures."""

import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, TypeVar

from backstory.agents.message import Message
from backstory.core.errors import BackstoryError, NotFound, StoreError
from backstory.core.files import path_exists
from backstory.core.paths import Environment
from backstory.core.settings import Settings, load_settings
from backstory.core.time import from_milliseconds, to_milliseconds
from backstory.history.reader import History, Session
from backstory.projects.request_context import RequestContext
from backstory.store.history_db import REPAIR_HINT, is_corruption_error, open_history_for_reading
from backstory.store.request import Request, check_limit, to_millisecond_range

if TYPE_CHECKING:
    from backstory.history.live import LiveSession


HISTORY_READ_TIMEOUT = 10
HISTORY_WRITE_TIMEOUT = 480
"""Longer than a background job can hold the lock."""


@contextmanager
def open_history(
    environment: Environment, settings: Settings, *, timeout: float = HISTORY_READ_TIMEOUT
) -> "Iterator[History]":
    """SQLite's errors pass through, for a caller that handles them or has another database open."""

    with closing(open_history_for_reading(environment.history_file, timeout=timeout)) as db:
        yield History(db, environment, settings)


@contextmanager
def open_history_as_owner(request: Request) -> "Iterator[History]":
    """For somebody who has asked to see it."""
    settings = load_settings(request.environment.config_file)
    with guard_history_access(request), open_history(request.environment, settings) as history:
        yield history


def warn_if_not_indexed(request: Request, history: "History") -> None:
    """An empty answer would otherwise pass for the truth."""
    if not path_exists((environment := request.environment).history_file):
        from backstory.history.sources import summarize_sources

        settings = load_settings(environment.config_file)
        if any(
            one.files
            for one in summarize_sources(history.db, environment, settings, request.cwd, {})
        ):
            request.notify("No transcript has been read yet. Run `backstory index`.")


@contextmanager
def guard_history_access(request: Request) -> Iterator[None]:
    """Around a call that uses the history, which is the owner's alone."""
    request.require_owner()
    with wrap_history_errors(request.environment):
        yield


@contextmanager
def wrap_history_errors(environment: Environment) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        mend = f" {REPAIR_HINT}" if is_corruption_error(error) else ""
        raise StoreError(f"Cannot use {environment.history_file}: {error}.{mend}") from error


# The history, for the other stores' actions. They must work without it.


T = TypeVar("T")
_WAIT_SECONDS = 2
_CLOCK_SLACK = 60_000


def query_history(at: RequestContext, ask: "Callable[[History], T]", default: T) -> T:
    try:
        with open_history(at.environment, at.settings, timeout=_WAIT_SECONDS) as history:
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


# The project that a question about history names. It may have work and no sessions.


def resolve_history_project(request: Request, history: "History", given: str) -> str:
    if name := history.projects.find_by_name_or_path(given):
        return name

    directory = RequestContext(request).resolver
    return directory.require(directory.resolve(given))


# Sessions as they are listed and shown.


@dataclass(frozen=True)
class ShownMessage:
    role: str
    """`user` (typed by a person), `assistant`, `task`, `command`, `read`, `edit` or `tool`."""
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


@dataclass(frozen=True)
class ShownConversation:
    session: Session
    messages: list[ShownMessage]
    superseded_by: Sequence[str] = ()
    """The decisions and facts that have since replaced what it concluded."""


def list_sessions(
    request: Request,
    limit: int | None,
    agent: str | None,
    project: str | None,
    since: datetime | None,
    until: datetime | None,
) -> list[Session]:
    check_limit(limit)
    start, end = to_millisecond_range(since, until)
    with open_history_as_owner(request) as history:
        rows = history.list_session_rows(
            agent=history.resolve_agent(agent) if agent else None,
            project=resolve_history_project(request, history, project) if project else None,
            since=start,
            until=end,
        )
        return list(history.load_sessions(rows[:limit]).values())


def load_conversation(history: History, ref: str, turn: int | None) -> ShownConversation:
    """Subagents' messages stand in the turn during which they happened."""
    row, only_thread = history.resolve_ref(ref)
    session = history.load_sessions([row])[row]
    main: list[tuple[int, Message]] = []
    delegated: list[tuple[int, Message]] = []
    for block in history.read_blocks(row):
        if only_thread in (None, block.thread):
            for entry in block.messages:
                if entry.text or entry.output or entry.tool:
                    is_apart = bool(entry.subagent) and block.turn == 0 and only_thread is None
                    (delegated if is_apart else main).append((block.turn, entry))
    openings = [(entry.time, number) for number, entry in main if entry.role == "user"]
    for _, entry in delegated:
        main.append((max((n for time, n in openings if time <= entry.time), default=0), entry))
    # Within a turn: the work, then its subagents, then the answer that rests on them.
    ends = {number: at for at, (number, entry) in enumerate(main) if not entry.subagent}
    closing = {at for at in ends.values() if main[at][1].final}
    order = sorted(range(len(main)), key=lambda at: (main[at][0], at in closing))
    messages = [
        ShownMessage(
            role=entry.role,
            text=entry.text,
            time=from_milliseconds(entry.time),
            turn=number,
            final=entry.final,
            tool=entry.tool,
            output=entry.output,
            replaced=entry.replaced,
            exit_code=entry.exit_code,
            failed=entry.failed,
            branch=entry.branch,
            subagent=entry.subagent,
        )
        for number, entry in (main[at] for at in order)
        if turn in (None, number)
    ]
    if turn is not None and not messages:
        last = max((number for number, _ in main), default=0)
        raise NotFound(f"{session.ref} has no turn {turn}. Its last is {last}.")
    return ShownConversation(session, messages)
