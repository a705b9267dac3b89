"""Failures that a person or an agent can act on. Each message is one line."""

import errno
from collections.abc import Sequence
from typing import NamedTuple

_NAMED_AT_MOST = 8
DISK_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EIO)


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
    """An archive that `doctor --repair` can make anew."""


class AccessDenied(BackstoryError):
    """What the speaker may not read or write."""


class ModelError(BackstoryError):
    """A model that is not set up, may not be called now, or gave no usable reply."""


def _disk_failure(error: BaseException | None) -> int | None:
    while error:
        if isinstance(error, OSError) and error.errno in DISK_ERRNOS:
            return error.errno
        error = error.__cause__ or error.__context__
    return None


def is_disk_failure(error: BaseException | None) -> bool:
    """Whether it comes from a full, read-only or failing disk."""
    return _disk_failure(error) is not None


def is_transient_failure(error: BaseException) -> bool:
    """Whether the next writer should try again. A sandbox may keep a folder read-only."""
    return _disk_failure(error) not in (None, errno.EROFS)


def join_names(names: Sequence[str]) -> str:
    """Join candidates for a message, keeping it short."""
    rest = len(names) - _NAMED_AT_MOST
    return ", ".join(names[:_NAMED_AT_MOST]) + (f" and {rest} more" if rest > 0 else "")


# What `doctor` reports.


OK, WARNING, FAULT = "ok", "warning", "fault"


class Finding(NamedTuple):
    area: str
    level: str
    message: str
    remedy: str = ""
    """Empty only for what is `ok`."""
