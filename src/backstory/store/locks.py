"""Locks between processes, and the locked folder in which a backup is packed or unpacked.

The operating system releases a lock when its holder dies.
"""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from backstory.core.errors import LockBusy
from backstory.core.files import PRIVATE_FILE_MODE, make_private_folder
from backstory.core.paths import Environment

_POLL_SECONDS = 0.02
_BACKUP_FOLDER = "backup"


@contextmanager
def file_lock(path: Path, *, timeout: float) -> Iterator[None]:
    """Hold the lock at `path` during the block, or raise `LockBusy` after `timeout` seconds."""
    make_private_folder(path.parent)
    with _try_lock(path, timeout) as is_held:
        if not is_held:
            raise LockBusy(f"Another backstory process holds {path}. Try again when it ends.")
        yield


@contextmanager
def backup_workspace(environment: Environment, *, timeout: float) -> Iterator[Path]:
    """Lock and yield an empty, private folder in the cache for a backup, and remove it after."""
    import shutil  # Hooks use this module too.

    folder = environment.cache_dir / _BACKUP_FOLDER
    with file_lock(folder.with_suffix(".lock"), timeout=timeout):
        shutil.rmtree(folder, ignore_errors=True)
        try:
            yield make_private_folder(folder)
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def clean_backup_workspace(environment: Environment) -> None:
    """Remove the backup's working folder, unless another process is using it.

    A killed run leaves a copy of everything there, which forgetting must not miss.
    """
    if (environment.cache_dir / _BACKUP_FOLDER).exists():
        with suppress(LockBusy), backup_workspace(environment, timeout=0):
            pass


@contextmanager
def _try_lock(path: Path, timeout: float) -> Iterator[bool]:
    """Wait up to `timeout` seconds for a lock, and yield whether it is held during the block."""
    if sys.platform == "win32":
        import filelock

        lock = filelock.FileLock(path)
        try:
            lock.acquire(timeout=timeout)
        except filelock.Timeout:
            yield False
            return
        try:
            yield True
        finally:
            lock.release()
    else:  # filelock makes the same call, after an import that costs a third of a hook.
        import fcntl

        deadline = time.monotonic() + timeout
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
