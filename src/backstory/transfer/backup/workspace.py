"""The folder in the cache where a backup is put together, or taken apart."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from backstory.base.environment import Environment
from backstory.base.errors import LockBusy
from backstory.base.files import make_private_folder
from backstory.base.locks import file_lock

_FOLDER = "backup"


@contextmanager
def backup_workspace(environment: Environment, *, timeout: float) -> Iterator[Path]:
    """Empty, private, and for one process at a time."""
    folder = environment.cache_dir / _FOLDER
    with file_lock(folder.with_suffix(".lock"), timeout=timeout):
        shutil.rmtree(folder, ignore_errors=True)
        try:
            yield make_private_folder(folder)
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def clean_backup_workspace(environment: Environment) -> None:
    """A killed run leaves a copy of everything, which forgetting must not miss."""
    if (environment.cache_dir / _FOLDER).exists():
        with suppress(LockBusy), backup_workspace(environment, timeout=0):
            pass
