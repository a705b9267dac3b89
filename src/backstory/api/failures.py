"""Find the real cause of a failed call, where the error does not name it or names the wrong one."""

import errno
import os
import sqlite3
from contextlib import suppress
from pathlib import Path

from backstory.core.errors import ArchiveDamaged, BackstoryError, Damage, StoreError, iter_causes
from backstory.core.paths import Environment
from backstory.store.databases import find_damaged_databases
from backstory.store.full_disk import is_disk_full, says_disk_is_full
from backstory.store.git_damage import find_git_damage
from backstory.store.history_db import REPAIR_HINT, is_corruption_error


def explain_failure(environment: Environment, error: BaseException) -> str | None:
    """Return a message that names a full disk or a damaged file, if one is behind an error."""
    with suppress(BackstoryError, OSError):  # The error itself then has to do.
        return _find_explanation(environment, error)
    return None


def _find_explanation(environment: Environment, error: BaseException) -> str | None:
    """Look for a full disk or a damaged file, as far as the kind of error calls for it."""
    is_expected = isinstance(error, BackstoryError | OSError)
    if says_disk_is_full(error):
        return _describe_full_disk(_find_full_place(environment, error), error)
    if isinstance(error, ArchiveDamaged) or (is_expected and not isinstance(error, StoreError)):
        return None
    sqlite_errors = [cause for cause in iter_causes(error) if isinstance(cause, sqlite3.Error)]
    is_from_git = is_expected and str(error).startswith("git ")
    if is_expected and not (sqlite_errors or is_from_git):
        return None
    if folder := _find_full_place(environment, error):
        return _describe_full_disk(folder, error)
    damage: list[Damage] = []
    if not is_expected or any(map(is_corruption_error, sqlite_errors)):
        damage += find_damaged_databases(environment)
    if not is_expected or is_from_git:
        damage += find_git_damage(environment.memory_dir)
    return f"{damage[0]} {REPAIR_HINT}" if damage else None


def _find_full_place(environment: Environment, error: BaseException) -> Path | None:
    """Return the file that could not be written, or else the folder of ours that has no room."""
    for cause in iter_causes(error):
        if isinstance(cause, OSError) and cause.filename and says_disk_is_full(cause):
            return Path(str(cause.filename))
    return next(filter(is_disk_full, (environment.data_dir, environment.cache_dir)), None)


def _describe_full_disk(place: Path | None, error: BaseException) -> str:
    """Say that a disk is full, and which. If that is not known, the error may show it."""
    cause = error.strerror if isinstance(error, OSError) else str(error).rstrip(".")
    detail = f"{os.strerror(errno.ENOSPC)}: {place}" if place else cause
    return f"The disk is full ({detail}). Free some space, and run this again."
