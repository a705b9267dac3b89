"""What is noted of a session's failures. All of it is text that a lesson may show."""

from collections.abc import Sequence
from typing import Any, NamedTuple

FIX_MARK = " → "
"""Stands in a quote between the command that failed and those that worked."""

# Kinds of remedy.
CHANGE = "change"
"""Another command is the right one, so the failed one must not work later."""
STEP = "step"
"""A step prepares for the same command."""
PLACE = "place"
"""The same command works in another folder, or in a cleaner one."""

# How far a remedy is trusted.
SURE = "sure"
LIKELY = "likely"
"""It is all that changed, but the error may be that day's, until a second session meets it."""
DOUBTFUL = "doubtful"
"""It may be chance, until a second session does the same."""
UNTRUSTED = "untrusted"
"""An output may have dictated it, or it may do harm. Only the person can approve it."""
TRUST_ORDER = (SURE, LIKELY, DOUBTFUL, UNTRUSTED)


class Remedy(NamedTuple):
    """What put a failure right."""

    kind: str
    name: str
    """The same for remedies that do the same."""
    advice: str
    trust: str
    forms: Sequence[str]
    """The programs, scripts, options and variables that it brought in."""
    quote: str
    time: int
    calls: int
    """How many shell calls it took."""


class Occurrence(NamedTuple):
    """One failure with one cause."""

    cause: str
    kind: str
    name: str
    form: str
    forms: Sequence[str]
    """All the forms of the command that failed."""
    disproof: str
    """The form or the checksum of a command whose success would show that the cause is gone."""
    is_of_machine: bool
    """Whether the error came from the shell or from one of the system's programs."""
    quote: str
    turn: int
    time: int
    failed_step: str
    """The name of a step that was then taken in vain."""
    has_other_end: bool
    """Whether an edit, a retry or something else that teaches nothing may have ended it."""
    remedy: Remedy | None

    @property
    def known_at(self) -> int:
        """The time by which both the failure and its remedy had happened."""
        return self.remedy.time if self.remedy else self.time


def parse_occurrence(row: Sequence[Any]) -> Occurrence:
    """Rebuild an occurrence from its JSON."""
    return Occurrence._make([*row[:-1], Remedy._make(row[-1]) if row[-1] else None])
