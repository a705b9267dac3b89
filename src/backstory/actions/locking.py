"""One lock covers all of `memory/` and the state that goes with it. A write takes milliseconds."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from backstory.actions.directory import pending_operation_path
from backstory.actions.request import Request
from backstory.base import records
from backstory.base.environment import Environment
from backstory.base.errors import StoreError, is_transient_failure
from backstory.base.locks import file_lock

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
    records.write_json_state(record, {action: arguments})
    try:
        yield
    except Exception as error:
        if not is_transient_failure(error):  # It would fail the same way for every later writer.
            record.unlink()
        raise
    record.unlink()
