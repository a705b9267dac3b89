"""The errors that a person or an agent can act on, and the findings that `doctor` reports.

Each message is one line.
"""

import errno
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

DISK_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EIO)
OK, WARNING, FAULT = "ok", "warning", "fault"
_MAX_NAMES_SHOWN = 8


class Finding(NamedTuple):
    """The result of one of `doctor`'s checks. Its `level` is `OK`, `WARNING` or `FAULT`."""

    area: str
    level: str
    message: str
    remedy: str = ""
    """What to do about it. Empty only if the level is `OK`."""


class Damage(NamedTuple):
    """A stored file that is damaged, and how that shows."""

    path: Path
    cause: str

    def __str__(self) -> str:
        return f"{self.path} is damaged: {self.cause}."


class BackstoryError(Exception):
    """The base of every expected failure."""


class BadInput(BackstoryError):
    """An argument or a file that cannot be understood."""


class NotFound(BackstoryError):
    """A name or a ref that matches nothing, or more than one thing."""


class NoMatch(NotFound):
    """Nothing at all has that name."""


class LockBusy(BackstoryError):
    """Another process holds a lock for longer than the caller will wait."""


class StoreError(BackstoryError):
    """Stored data that is damaged, out of reach, or from a newer release."""


class ArchiveDamaged(StoreError):
    """A damaged `history.db`, which `doctor --repair` can rebuild."""


class AccessDenied(BackstoryError):
    """A read or a write that the speaker is not allowed."""


class ModelError(BackstoryError):
    """A model that is not set up, may not be called now, or gave no usable reply."""


def is_disk_failure(error: BaseException | None) -> bool:
    """Return whether an error was caused by a full, read-only or failing disk."""
    return _find_disk_errno(error) is not None


def is_transient_failure(error: BaseException) -> bool:
    """Return whether a full or failing disk caused an error, so that a later retry may succeed.

    A read-only disk does not count, since a sandbox may keep a folder read-only for good.
    """
    return _find_disk_errno(error) not in (None, errno.EROFS)


def join_names(names: Sequence[str]) -> str:
    """Join the first few names with commas, and count the rest, as in "a, b and 3 more"."""
    shown = ", ".join(names[:_MAX_NAMES_SHOWN])
    omitted = len(names) - _MAX_NAMES_SHOWN
    return f"{shown} and {omitted} more" if omitted > 0 else shown


def iter_causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield an error, and then each error that led to it."""
    while error:
        yield error
        error = error.__cause__ or error.__context__


def _find_disk_errno(error: BaseException | None) -> int | None:
    """Return the errno of the first disk failure in an error's chain of causes, if any."""
    codes = (cause.errno for cause in iter_causes(error) if isinstance(cause, OSError))
    return next((code for code in codes if code in DISK_ERRNOS), None)
