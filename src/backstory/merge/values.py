"""Three-way merging of one value, of a list's members and their order, and of lines of text."""

import hashlib
import heapq
import re
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from difflib import SequenceMatcher
from typing import TypeVar

T = TypeVar("T")
H = TypeVar("H", bound=Hashable)
MemoryFiles = Mapping[str, bytes]
"""A copy of `memory/`, by path."""
CONFLICT_COPY_PATTERN = re.compile(r"\.conflict-(?:[0-9a-f]{8}|(?P<deleted>deleted))(?=\.\w+$)")
"""Matches the name of a conflict copy: the other version of a file that cannot note a conflict."""


def keep_both_files(path: str, kept: bytes, other: bytes | None) -> dict[str, bytes]:
    """Return a file and, if `other` differs, a conflict copy of that. None is a deletion."""
    if kept == other:
        return {path: kept}
    stem, _, suffix = path.rpartition(".")
    tag = "deleted" if other is None else hashlib.sha256(other).hexdigest()[:8]
    return {path: kept, f"{stem}.conflict-{tag}.{suffix}": other or b""}


def has_conflict(base: object, a: object, b: object) -> bool:
    """Return whether both sides have changed the base's value, and to different values."""
    return base != a != b != base


def pick_changed(base: T, a: T, b: T) -> T:
    """Return the side that differs from `base`. Where both do, it is `a`."""
    return b if a == base else a


def merge_as_set(base: Collection[H], a: Sequence[H], b: Sequence[H]) -> list[H]:
    """Merge two lists, keeping what either has added and dropping what either has removed."""
    kept = (set(a) & set(b)) | ({*a, *b} - set(base))
    return merge_order(base, a, b, kept)


def merge_order(
    base: Iterable[H],
    a: Sequence[H],
    b: Sequence[H],
    kept: Collection[H],
    rank: Callable[[H], str] = lambda _: "",
) -> list[H]:
    """Return the items of `kept` in an order in which each stays behind what it followed.

    `rank` interleaves what both sides put in one gap.
    """
    a, b = ([item for item in dict.fromkeys(side) if item in kept] for side in (a, b))
    shared = set(a) & set(b)
    before = [item for item in dict.fromkeys(base) if item in shared]
    old = set(before)
    spine = b if [item for item in a if item in old] == before else a
    gaps: dict[H | None, tuple[list[H], list[H]]] = {None: ([], [])}
    gaps |= {item: ([], []) for item in spine if item in shared}
    for number, side in enumerate((a, b)):
        last = None
        for item in side:
            if item in shared:
                last = item
            else:
                gaps[last][number].append(item)
    merged: list[H] = []
    for anchor, runs in gaps.items():
        merged += [] if anchor is None else [anchor]
        merged += heapq.merge(*runs, key=rank)
    return merged


def merge_lines(base: str, a: str, b: str, *, keep_both: bool = False) -> tuple[str, str]:
    """Merge two texts by line, and return two results that differ only in a conflict.

    Where both sides rewrote a line, each result has its own side's. What both inserted at one place
    is all kept. With `keep_both`, so is what both rewrote.
    """
    if not has_conflict(base, a, b):
        return (pick_changed(base, a, b),) * 2
    old, left, right = (text.split("\n") if text else [] for text in (base, a, b))
    in_left, in_right = _places(old, left), _places(old, right)
    anchors = [(at, in_left[at], in_right[at]) for at in sorted(in_left.keys() & in_right.keys())]
    first: list[str] = []
    second: list[str] = []
    i = j = k = 0
    for x, y, z in [*anchors, (len(old), len(left), len(right))]:
        was, ours, theirs = old[i:x], left[j:y], right[k:z]
        if not has_conflict(was, ours, theirs):
            ours = theirs = pick_changed(was, ours, theirs)
        elif keep_both or not was:
            ours = theirs = _interleaved(ours, theirs)
        elif joined := _side_by_side(was, ours, theirs) or _side_by_side(was, theirs, ours):
            ours = theirs = joined
        first += ours + old[x : x + 1]
        second += theirs + old[x : x + 1]
        i, j, k = x + 1, y + 1, z + 1
    return "\n".join(first), "\n".join(second)


def _places(old: list[str], new: list[str]) -> dict[int, int]:
    """Map the index of each unchanged line in `old` to its index in `new`."""
    blocks = SequenceMatcher(None, old, new).get_matching_blocks()
    return {i + n: j + n for i, j, size in blocks for n in range(size)}


def _interleaved(a: list[str], b: list[str]) -> list[str]:
    """Combine two lists of lines in order, with the runs that they share only once."""
    lines: list[str] = []
    for tag, a_start, a_end, b_start, b_end in SequenceMatcher(None, a, b).get_opcodes():
        lines += a[a_start:a_end]
        if tag != "equal":
            lines += b[b_start:b_end]
    return lines


def _side_by_side(was: list[str], grown: list[str], changed: list[str]) -> list[str] | None:
    """Return `changed` plus the lines that `grown` only added before or after `was`, or else None.

    This merges the case where one side has added lines next to those that the other has rewritten.
    """
    if grown[: len(was)] == was:
        return changed + [line for line in grown[len(was) :] if line not in changed]
    if grown[-len(was) :] == was:
        return [line for line in grown[: -len(was)] if line not in changed] + changed
    return None
