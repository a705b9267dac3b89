"""The write locks of `memory/` and of the history, and starting the background job.

One lock covers all of `memory/` and the state that goes with it. A write takes milliseconds.

The history has one writer at a time, and no request to catch up is ever lost. Whoever wants a
catch-up leaves a marker file, then tries the lock. Whoever releases the lock looks for the marker
afterwards. So either the requester gets the lock, or the holder sees the marker.
"""

import errno
import re
import sqlite3
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path

from backstory.core.detach import start_detached
from backstory.core.errors import StoreError
from backstory.core.files import PRIVATE_FILE_MODE, make_private_folder
from backstory.core.paths import Environment
from backstory.store.history_db import open_history_for_writing
from backstory.store.locks import file_lock
from backstory.store.markers import JOB_MARKER, last_run_at
from backstory.store.request import Request
from backstory.store.state_db import StateTable

TOMBSTONES_FOLDER = "tombstones"
_MEMORY_LOCK_TIMEOUT = 120  # In seconds.
_MIN_SECONDS_BETWEEN_JOBS = 60
_CATCH_UP_MARKER = "catch-up.wanted"


@contextmanager
def memory_lock(request: Request, *, timeout: float = _MEMORY_LOCK_TIMEOUT) -> Iterator[None]:
    """Hold the lock on `memory/`, once the store is ready for a change.

    It is made ready by finishing what a killed writer left half done, by bringing an older format
    up to date, and by erasing whatever a new tombstone has purged.

    An `OSError` in the block is raised as a `StoreError` that names the file.
    """
    environment = request.environment
    try:
        with file_lock(environment.state_dir / "memory.lock", timeout=timeout):
            if environment.redo_log.exists():
                from backstory.store.redo import finish_interrupted_change

                finish_interrupted_change(environment, request.notify)
            if is_format_1(environment.memory_dir) or list_unapplied_purges(environment):
                request.prepare(request)
            yield
    except OSError as error:
        data_dir = environment.data_dir
        message = f"Cannot write {error.filename or data_dir}: {error.strerror}."
        if error.errno in (errno.EROFS, errno.EACCES, errno.EPERM):
            path = Path(error.filename or data_dir)
            folder = data_dir if path.is_relative_to(data_dir) else path.parent
            message += f" In an agent's sandbox, allow writes to {folder}."
        raise StoreError(message) from error


def is_format_1(memory_dir: Path) -> bool:
    """Return whether a `memory/` folder is still as release 0.1.0 stored it."""
    with suppress(OSError):
        return states_format_1((memory_dir / "format.toml").read_bytes())
    return False


def states_format_1(content: bytes) -> bool:
    """Return whether the content of a `format.toml` says format 1."""
    return re.search(rb"format\s*=\s*1\b", content.replace(b"\0", b"")) is not None


def list_unapplied_purges(environment: Environment) -> set[str]:
    """Return the names of the tombstones that purge something which may not be erased yet."""
    names = {path.name for path in (environment.memory_dir / TOMBSTONES_FOLDER).glob("purged-*")}
    return names - applied_purges(environment).read().keys() if names else names


def applied_purges(environment: Environment) -> StateTable:
    """Return the table whose keys are the tombstones that `memory/` was last scrubbed with."""
    return StateTable(environment.state_dir, "applied-purges")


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
