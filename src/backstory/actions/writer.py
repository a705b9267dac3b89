"""There is one writer of the history at a time, and no request to catch up is ever lost.

Whoever wants a catch-up leaves a mark, then tries the lock. Whoever lets go of the lock looks for
the mark afterwards. So either the asker gets the lock, or the holder sees the mark.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path

from backstory.base.environment import Environment
from backstory.base.files import PRIVATE_FILE, make_private_folder
from backstory.base.locks import locked
from backstory.history.database import open_for_writing


def _mark(environment: Environment) -> Path:
    return environment.state / "catch-up.wanted"


def ask_for_catch_up(environment: Environment) -> None:
    make_private_folder(environment.state)
    _mark(environment).touch(PRIVATE_FILE)


def is_catch_up_wanted(environment: Environment) -> bool:
    return _mark(environment).exists()


def begin_catch_up(environment: Environment) -> None:
    _mark(environment).unlink(missing_ok=True)


def writers_lock(environment: Environment, *, wait: float) -> AbstractContextManager[None]:
    return locked(environment.state / "history.lock", wait=wait)


@contextmanager
def writing(environment: Environment, *, wait: float) -> Iterator[sqlite3.Connection]:
    with (
        writers_lock(environment, wait=wait),
        closing(open_for_writing(environment.history_file)) as db,
    ):
        yield db
