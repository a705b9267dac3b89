"""One lock covers all of `memory/` and the state that goes with it. A write takes milliseconds."""

import errno
import sqlite3
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path

from backstory.core.detach import start_detached
from backstory.core.errors import StoreError, is_transient_failure
from backstory.core.files import PRIVATE_FILE_MODE, make_private_folder
from backstory.core.paths import Environment
from backstory.store.history_db import open_history_for_writing
from backstory.store.locks import file_lock
from backstory.store.markers import JOB_MARKER, last_run_at
from backstory.store.request import Request
from backstory.store.state import write_json_state


def pending_operation_path(environment: Environment) -> Path:
    """What a change that spans files writes down before it starts."""
    return environment.state_dir / "relocating.json"


_WAIT_SECONDS = 120


@contextmanager
def memory_lock(request: Request, *, timeout: float = _WAIT_SECONDS) -> Iterator[None]:
    """What a killed writer left half done is finished first."""
    environment = request.environment
    try:
        with file_lock(environment.state_dir / "memory.lock", timeout=timeout):
            if pending_operation_path(environment).exists():
                request.recover(request)
            yield
    except OSError as error:
        cause = f"Cannot write {error.filename or environment.data_dir}: {error.strerror}."
        if error.errno in (errno.EROFS, errno.EACCES, errno.EPERM):
            failed = Path(error.filename or environment.data_dir)
            folder = (
                environment.data_dir
                if failed.is_relative_to(environment.data_dir)
                else failed.parent
            )
            cause += f" In an agent's sandbox, allow writes to {folder}."
        raise StoreError(cause) from error


@contextmanager
def recoverable(environment: Environment, action: str, *arguments: str) -> Iterator[None]:
    """Record a change that spans files, so that the next writer finishes it if this one dies.

    The caller holds the memory lock, and the change must be safe to run again.
    """
    record = pending_operation_path(environment)
    write_json_state(record, {action: arguments})
    try:
        yield
    except Exception as error:
        if not is_transient_failure(error):  # It would fail the same way for every later writer.
            record.unlink()
        raise
    record.unlink()


# There is one writer of the history at a time, and no request to catch up is ever lost.
#
# Whoever wants a catch-up leaves a mark, then tries the lock. Whoever lets go of the lock looks for
# the mark afterwards. So either the asker gets the lock, or the holder sees the mark.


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


_REST_SECONDS = 60


def launch_job(environment: Environment) -> None:
    """Returns at once. `environment` must be this process's own, which the job inherits."""
    request_catch_up(environment)
    variables = dict(environment.variables)
    if root := environment.path_from_variable("BACKSTORY_HOME"):
        variables["BACKSTORY_HOME"] = str(root)  # The job starts in another folder.
    start_detached("backstory.api.job", variables)


def launch_job_if_due(environment: Environment) -> None:
    if last_run_at(environment, JOB_MARKER) < (time.time() - _REST_SECONDS) * 1000:
        with suppress(OSError):
            launch_job(environment)
