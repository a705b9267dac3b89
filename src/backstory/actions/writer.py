"""There is one writer of the history at a time, and no request to catch up is ever lost.

Whoever wants a catch-up leaves a mark, then tries the lock. Whoever lets go of the lock looks for
the mark afterwards. So either the asker gets the lock, or the holder sees the mark.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path

from backstory.base.environment import Environment
from backstory.base.files import PRIVATE_FILE_MODE, make_private_folder
from backstory.base.locks import file_lock
from backstory.history.database import open_history_for_writing


def _mark(environment: Environment) -> Path:
    return environment.state_dir / "catch-up.wanted"


def request_catch_up(environment: Environment) -> None:
    make_private_folder(environment.state_dir)
    _mark(environment).touch(PRIVATE_FILE_MODE)


def is_catch_up_requested(environment: Environment) -> bool:
    return _mark(environment).exists()


def clear_catch_up_request(environment: Environment) -> None:
    _mark(environment).unlink(missing_ok=True)


def history_write_lock(environment: Environment, *, timeout: float) -> AbstractContextManager[None]:
    return file_lock(environment.state_dir / "history.lock", timeout=timeout)


@contextmanager
def open_history_for_write(
    environment: Environment, *, timeout: float
) -> Iterator[sqlite3.Connection]:
    with (
        history_write_lock(environment, timeout=timeout),
        closing(open_history_for_writing(environment.history_file)) as db,
    ):
        yield db
