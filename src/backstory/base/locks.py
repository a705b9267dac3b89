"""The one way to take a lock. The system releases it when its holder dies."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from backstory.base.errors import Busy
from backstory.base.files import PRIVATE_FILE, make_private_folder


@contextmanager
def locked(path: Path, *, wait: float) -> Iterator[None]:
    """Hold the lock at `path`, or raise `Busy` after `wait` seconds."""
    import filelock  # Costs as much as a whole hook, so only those who lock pay for it.

    make_private_folder(path.parent)
    lock = filelock.FileLock(path, mode=PRIVATE_FILE)
    try:
        lock.acquire(timeout=wait)
    except filelock.Timeout:
        raise Busy(f"Another backstory process holds {path}. Try again when it ends.") from None
    try:
        yield
    finally:
        lock.release()
