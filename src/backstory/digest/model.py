"""The outline of an entry, which is all that a hook reads of the digest."""

from collections.abc import Sequence
from typing import NamedTuple

CHOICE_MARK = " → "
"""Stands between a question and the person's answer, in an entry's choices."""


class EntryOutline(NamedTuple):
    """What the brief needs of an entry, redacted. Times are in milliseconds since the epoch."""

    day: str
    session: str = ""
    """Empty for notes."""
    branch: str = ""
    started: int = 0
    title: str = ""
    result: str = ""
    """The agent's last claim, unless the person has spoken since."""
    unfinished: Sequence[tuple[str, int]] = ()
    """Each in words, and with the time of the last edit if it is about uncommitted ones."""
    last_word: str = ""
    choices: Sequence[str] = ()
    notes: Sequence[str] = ()
    has_commits: bool = False
    disputes: bool = False
    """Whether it began by saying that earlier work had failed."""
    begun_plans: Sequence[str] = ()
    """Worded as the unfinished things of earlier entries that they settle."""
    passed_checks: Sequence[str] = ()
    """Worded as the start of the unfinished things that they settle."""
    time: int = 0
    """When it ended."""
