"""The write locks of `memory/` and of the history, and starting the background job.

One lock covers all of `memory/` and the state that goes with it. A write takes milliseconds.

The history has one writer at a time, and no request to catch up is ever lost. Whoever wants a
catch-up leaves a marker file, then tries the lock. Whoever releases the lock looks for the marker
afterwards. So either the requester gets the lock, or the holder sees the marker.
"""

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
from backstory.store.state import pending_operation_path, write_json_state

_MEMORY_LOCK_TIMEOUT = 120  # In seconds.
_MIN_SECONDS_BETWEEN_JOBS = 60
_CATCH_UP_MARKER = "catch-up.wanted"


@contextmanager
def memory_lock(request: Request, *, timeout: float = _MEMORY_LOCK_TIMEOUT) -> Iterator[None]:
    """Hold the lock on `memory/`, first finishing any change that a killed writer left half done.

    An `OSError` in the block is raised as a `StoreError` that names the file.
    """
    environment = request.environment
    try:
        with file_lock(environment.state_dir / "memory.lock", timeout=timeout):
            if pending_operation_path(environment).exists():
                request.recover(request)
            yield
    except OSError as error:
        data_dir = environment.data_dir
        message = f"Cannot write {error.filename or data_dir}: {error.strerror}."
        if error.errno in (errno.EROFS, errno.EACCES, errno.EPERM):
            path = Path(error.filename or data_dir)
            folder = data_dir if path.is_relative_to(data_dir) else path.parent
            message += f" In an agent's sandbox, allow writes to {folder}."
        raise StoreError(message) from error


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


def request_catch_up(environment: Environment) -> None:
    """Leave a marker file that asks the history's writer to read new transcripts."""
    (make_private_folder(environment.state_dir) / _CATCH_UP_MARKER).touch(PRIVATE_FILE_MODE)


def is_catch_up_requested(environment: Environment) -> bool:
    """Return whether a marker file asks the history's writer to read new transcripts."""
    return (environment.state_dir / _CATCH_UP_MARKER).exists()


def clear_catch_up_request(environment: Environment) -> None:
    """Delete the marker file that asks for new transcripts to be read, if it exists."""
    (environment.state_dir / _CATCH_UP_MARKER).unlink(missing_ok=True)


def history_write_lock(environment: Environment, *, timeout: float) -> AbstractContextManager[None]:
    """Return the lock that the history's one writer holds, for use in a `with` block."""
    return file_lock(environment.state_dir / "history.lock", timeout=timeout)


@contextmanager
def open_locked_history(
    environment: Environment, *, timeout: float
) -> Iterator[sqlite3.Connection]:
    """Take the history's write lock and open `history.db`, both until the block ends."""
    with (
        history_write_lock(environment, timeout=timeout),
        closing(open_history_for_writing(environment.history_file)) as db,
    ):
        yield db


def launch_job(environment: Environment) -> None:
    """Request a catch-up and start the background job, without waiting for it.

    `environment` must be this process's own, which the job inherits.
    """
    request_catch_up(environment)
    variables = dict(environment.variables)
    if root := environment.path_from_variable("BACKSTORY_HOME"):
        variables["BACKSTORY_HOME"] = str(root)  # The job starts in another folder.
    start_detached("backstory.api.job", variables)


def launch_job_if_due(environment: Environment) -> None:
    """Start the background job unless one finished in the last minute. Failure is ignored."""
    if last_run_at(environment, JOB_MARKER) < (time.time() - _MIN_SECONDS_BETWEEN_JOBS) * 1000:
        with suppress(OSError):
            launch_job(environment)
