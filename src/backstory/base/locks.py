"""The one way to take a lock. The system releases it when its holder dies."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from backstory.base.errors import LockBusy
from backstory.base.files import PRIVATE_FILE_MODE, make_private_folder

_POLL_SECONDS = 0.02


@contextmanager
def file_lock(path: Path, *, timeout: float) -> Iterator[None]:
    """Hold the lock at `path`, or raise `Busy` after `wait` seconds."""
    make_private_folder(path.parent)
    with _held(path, timeout) as is_held:
        if not is_held:
            raise LockBusy(f"Another backstory process holds {path}. Try again when it ends.")
        yield


@contextmanager
def _held(path: Path, wait: float) -> Iterator[bool]:
    if sys.platform == "win32":
        import filelock

        lock = filelock.FileLock(path)
        try:
            lock.acquire(timeout=wait)
        except filelock.Timeout:
            yield False
            return
        try:
            yield True
        finally:
            lock.release()
    else:  # filelock makes the same call, after an import that costs a third of a hook.
        import fcntl

        deadline = time.monotonic() + wait
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, PRIVATE_FILE_MODE)
        try:
            while True:
                try:
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    if time.monotonic() >= deadline:
                        yield False
                        return
                    time.sleep(_POLL_SECONDS)
                else:
                    yield True
                    return
        finally:
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # A forked child may share the descriptor.
            os.close(descriptor)
