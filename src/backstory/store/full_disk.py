"""Tell whether a failure came from a full disk, which SQLite, tantivy and git often do not say."""

import errno
import os
import sqlite3
from pathlib import Path

from backstory.core.errors import iter_causes

_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT)
# A writer that has failed removes its unfinished files, so a full disk has a little room again.
_TRIAL_BYTES = 1_000_000


def says_disk_is_full(error: BaseException) -> bool:
    """Return whether an error, or one that led to it, reports a full disk."""
    for cause in iter_causes(error):
        if isinstance(cause, OSError):
            if cause.errno in _FULL_ERRNOS:
                return True
        elif getattr(cause, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL or any(
            os.strerror(code) in str(cause) for code in _FULL_ERRNOS
        ):
            return True
    return False


def is_disk_full(folder: Path) -> bool:
    """Return whether a small file finds no room in a folder, or where the folder would be made."""
    from tempfile import NamedTemporaryFile

    existing = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    try:
        with NamedTemporaryFile(dir=existing, prefix=".trial.", suffix=".tmp") as file:
            file.write(os.urandom(_TRIAL_BYTES))  # Zeros take no room on a disk that compresses.
            file.flush()
    except OSError as error:
        return error.errno in _FULL_ERRNOS
    return False
