"""The ways into `history.db`: how long to wait for it, who may use it, and naming its failures."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

from backstory.actions.request import Request
from backstory.base.access import is_there
from backstory.base.environment import Environment
from backstory.base.errors import StoreError
from backstory.base.settings import Settings, load_settings
from backstory.base.sqlite import is_damage
from backstory.history.database import MEND, open_for_reading

if TYPE_CHECKING:
    from backstory.history.sessions import History

READ_WAIT_SECONDS = 10
WRITE_WAIT_SECONDS = 480
"""Longer than a background job can hold the lock."""


@contextmanager
def reading(
    environment: Environment, settings: Settings, *, wait: float = READ_WAIT_SECONDS
) -> "Iterator[History]":
    """SQLite's errors pass through, for a caller that handles them or has another database open."""
    from backstory.history.sessions import History

    with closing(open_for_reading(environment.history_file, wait=wait)) as db:
        yield History(db, environment, settings)


@contextmanager
def opened(request: Request) -> "Iterator[History]":
    """For somebody who has asked to see it."""
    settings = load_settings(request.environment.config_file)
    with guarded(request), reading(request.environment, settings) as history:
        yield history


def remark_if_unread(request: Request, history: "History") -> None:
    """An empty answer would otherwise pass for the truth."""
    if not is_there((environment := request.environment).history_file):
        from backstory.history.sources import survey

        settings = load_settings(environment.config_file)
        if any(one.files for one in survey(history.db, environment, settings, request.cwd, {})):
            request.notify("No transcript has been read yet. Run `backstory index`.")


@contextmanager
def guarded(request: Request) -> Iterator[None]:
    """Around a call that uses the history, which is the owner's alone."""
    request.require_owner()
    with naming_failures(request.environment):
        yield


@contextmanager
def naming_failures(environment: Environment) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        mend = f" {MEND}" if is_damage(error) else ""
        raise StoreError(f"Cannot use {environment.history_file}: {error}.{mend}") from error
