"""The ways into `history.db`: how long to wait for it, who may use it, and naming its failures."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

from backstory.actions.request import Request
from backstory.base.access import path_exists
from backstory.base.environment import Environment
from backstory.base.errors import StoreError
from backstory.base.settings import Settings, load_settings
from backstory.base.sqlite import is_corruption_error
from backstory.history.database import REPAIR_HINT, open_history_for_reading

if TYPE_CHECKING:
    from backstory.history.sessions import History


HISTORY_READ_TIMEOUT = 10
HISTORY_WRITE_TIMEOUT = 480
"""Longer than a background job can hold the lock."""


@contextmanager
def open_history(
    environment: Environment, settings: Settings, *, timeout: float = HISTORY_READ_TIMEOUT
) -> "Iterator[History]":
    """SQLite's errors pass through, for a caller that handles them or has another database open."""
    from backstory.history.sessions import History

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
