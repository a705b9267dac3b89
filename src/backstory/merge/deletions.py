"""Decide what becomes of a record that one side of a merge has and the other lacks.

That a side lacks it says nothing: its file may be lost, cut short or kept elsewhere. The record
goes only if that side has a tombstone for it, of which the holder has not heard yet. So a record
that is put back after its deletion stays.
"""

from enum import Enum, auto

from backstory.facts.tombstones import DELETED, Tombstone, combine_tombstones, list_tombstones
from backstory.merge.values import MemoryFiles


class Fate(Enum):
    """What becomes of a record that only one side has."""

    STAYS = auto()
    GOES = auto()
    DISPUTED = auto()
    """One side deleted it and the other changed it. It stays, with a conflict."""


class Deletions:
    """Deletes what the tombstones of the two sides say. Side 0 is `a`, and side 1 is `b`."""

    NOTES_CONFLICTS = True

    def __init__(self, a: MemoryFiles, b: MemoryFiles) -> None:
        self._unheard_by = (_combine_unheard(a, b), _combine_unheard(b, a))

    def has_heard_all(self, side: int) -> bool:
        """Return whether a side has all the other's tombstones, so that none can take from it."""
        return not self._unheard_by[side].ids

    def judge(self, record: Tombstone, holder: int, *, is_in_base: bool, is_changed: bool) -> Fate:
        """Return the fate of a record, given as the tombstone that would delete it."""
        unheard = self._unheard_by[holder]
        if record.ids.isdisjoint(unheard.ids):
            return Fate.STAYS
        is_known = (is_in_base and not is_changed) or not record.versions.isdisjoint(
            unheard.versions
        )
        return Fate.GOES if is_known else Fate.DISPUTED


class DeletionsByAbsence(Deletions):
    """Takes what a side lacks for deleted, as git does between two commits."""

    def judge(self, record: Tombstone, holder: int, *, is_in_base: bool, is_changed: bool) -> Fate:
        """Delete a record of the base, or dispute that if its holder has changed it."""
        if not is_in_base:
            return Fate.STAYS
        return Fate.DISPUTED if is_changed else Fate.GOES


class AbsencesKept(DeletionsByAbsence):
    """Leaves out what a side lacks, but brings it back, with no conflict, once it has changed."""

    NOTES_CONFLICTS = False


def _combine_unheard(side: MemoryFiles, other: MemoryFiles) -> Tombstone:
    """Return, as one, the deletions of `other` that `side` has not heard of."""
    theirs = list_tombstones(other, DELETED)
    return combine_tombstones(DELETED, [theirs[path] for path in theirs if path not in side])
