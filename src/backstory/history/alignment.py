"""Tell which messages of a new reading of a transcript are ones that are already stored.

Keys alone cannot tell. Codex chains them through a turn, so one lost line changes those after it,
and most stores number a text's repeats, so a cut gives one "yes" the key of another. Messages are
therefore paired like the lines of a diff: by the strongest evidence first, and then by weaker
evidence within the gaps that this leaves.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

from backstory.agents.message import Message

# Less is the gap between two copies in one log, and more is a session that was begun again.
_MIN_REDATING_MS, _MAX_REDATING_MS = 100, 60_000

_Evidence = Callable[[Message], Hashable]
"""Gives a value that is equal for two copies of a message, or None if it has nothing to say."""


class Gap(NamedTuple):
    """The indexes of the stored and of the newly read messages that lie between two pairs."""

    stored: range
    read: range


class Alignment:
    """The pairs of a stored and a newly read message, as indexes that rise on both sides."""

    def __init__(self, stored: Sequence[Message], read: Sequence[Message]) -> None:
        self._stored = stored
        self._read = read
        self.pairs: list[tuple[int, int]] = []
        # An agent that records no times gives every message the session's, or the file's.
        has_times = len(read) == 1 or len({message.time for message in read}) > 1
        self.is_dated = has_times and not (stored and read and _is_redated(stored[0], read[0]))
        evidence = [_second_and_text, _key, _time] if self.is_dated else [_text, _key]
        if self.is_dated:
            self._pair_by(_time_and_text, self.list_gaps())
        for describe in evidence:
            self._pair_by(_for_prompts(describe), self.list_gaps())
        for describe in evidence:
            self._pair_by(describe, list(map(self._stop_at_different_turns, self.list_gaps())))
        self._pair_changed_messages()

    def list_gaps(self) -> list[Gap]:
        """Return the gap before each pair and the one after the last, even those that are empty."""
        gaps = []
        stored_start = read_start = 0
        for stored_end, read_end in [*self.pairs, (len(self._stored), len(self._read))]:
            gaps.append(Gap(range(stored_start, stored_end), range(read_start, read_end)))
            stored_start, read_start = stored_end + 1, read_end + 1
        return gaps

    def _pair_by(self, describe: _Evidence, gaps: list[Gap]) -> None:
        """Pair the messages in each gap that `describe` finds alike."""
        for gap in gaps:
            if gap.stored and gap.read:
                stored = [describe(self._stored[index]) for index in gap.stored]
                read = [describe(self._read[index]) for index in gap.read]
                self.pairs += [(gap.stored[i], gap.read[j]) for i, j in _pair_values(stored, read)]
        self.pairs.sort()

    def _stop_at_different_turns(self, gap: Gap) -> Gap:
        """End a gap where each side opens a turn that the other lacks: their "Done." are two."""
        stored_end = next((i for i in gap.stored if _is_prompt(self._stored[i])), None)
        read_end = next((i for i in gap.read if _is_prompt(self._read[i])), None)
        if stored_end is None or read_end is None:
            return gap
        return Gap(range(gap.stored.start, stored_end), range(gap.read.start, read_end))

    def _pair_changed_messages(self) -> None:
        """Pair the messages at the start of each gap for as long as one has become the other."""
        for gap in self.list_gaps():
            for stored_index, read_index in zip(gap.stored, gap.read, strict=False):
                if not self._has_become(stored_index, read_index, gap):
                    break
                self.pairs.append((stored_index, read_index))
        self.pairs.sort()

    def _has_become(self, stored_index: int, read_index: int, gap: Gap) -> bool:
        """Return whether a message has grown or, having no time to tell by, was rewritten."""
        old, new = self._stored[stored_index], self._read[read_index]
        is_last = stored_index == len(self._stored) - 1
        if old.role == new.role and new.text.startswith(old.text):
            return is_last or not old.opens_turn
        has_own_time = read_index == 0 or new.time != self._read[read_index - 1].time
        if (self.is_dated and has_own_time) or (new.opens_turn and not old.opens_turn):
            return False
        if is_last and (old.role == "edit" or not old.output):
            return True  # It may have been half written: a call can even pass for a reply.
        return not old.opens_turn and old.role == new.role and len(gap.stored) == len(gap.read)


def _is_redated(stored: Message, read: Message) -> bool:
    """Return whether two first messages show a session saved again with other times."""
    shift = abs(stored.time - read.time)
    return _text(stored) == _text(read) and _MIN_REDATING_MS <= shift < _MAX_REDATING_MS


def _time_and_text(message: Message) -> Hashable:
    """Identify a message by what was said, and when."""
    return message.time, message.role, message.text


def _second_and_text(message: Message) -> Hashable:
    """Identify a message that is logged twice, a moment apart, by either copy."""
    return message.time // 1000, message.role, message.text


def _text(message: Message) -> Hashable:
    """Identify a message by what was said."""
    return message.role, message.text


def _key(message: Message) -> Hashable:
    """Identify a message by its key, which better rules for its text leave as it is."""
    return message.key


def _time(message: Message) -> Hashable:
    """Identify a message whose text may have been edited."""
    return message.time, message.role, message.tool


def _is_prompt(message: Message) -> bool:
    """Return whether a message is a prompt between two turns."""
    return message.opens_turn and not message.occasion


def _for_prompts(describe: _Evidence) -> _Evidence:
    """Restrict a kind of evidence to the prompts."""
    return lambda message: describe(message) if _is_prompt(message) else None


def _pair_values(stored: list[Hashable], read: list[Hashable]) -> Iterator[tuple[int, int]]:
    """Yield the indexes of equal values in rising order, around those that each side has once.

    Unlike `difflib`, this takes n log n steps however often a value repeats.
    """
    stored_at, read_at = _locate_values(stored), _locate_values(read)
    anchors = _find_longest_rise(
        [
            (stored_at[value][0], indexes[0])
            for value, indexes in read_at.items()
            if len(indexes) == len(stored_at.get(value, ())) == 1
        ]
    )
    stored_start = read_start = 0
    for stored_end, read_end in [*anchors, (len(stored), len(read))]:
        # Before the first anchor, it is the start that a file has lost.
        if read_start == 0 and anchors:
            head = _pair_in_order(stored[:stored_end][::-1], read[:read_end][::-1])
            yield from reversed([(stored_end - 1 - i, read_end - 1 - j) for i, j in head])
        else:
            between = _pair_in_order(stored[stored_start:stored_end], read[read_start:read_end])
            yield from ((stored_start + i, read_start + j) for i, j in between)
        if read_end < len(read):
            yield stored_end, read_end
        stored_start, read_start = stored_end + 1, read_end + 1


def _pair_in_order(stored: list[Hashable], read: list[Hashable]) -> Iterator[tuple[int, int]]:
    """Pair each value that was read with the next stored one that equals it, if there is one."""
    stored_at = _locate_values(stored)
    start = 0
    for read_index, value in enumerate(read):
        indexes = stored_at.get(value, [])
        if (position := bisect_left(indexes, start)) < len(indexes):
            yield indexes[position], read_index
            start = indexes[position] + 1


def _locate_values(values: list[Hashable]) -> dict[Hashable, list[int]]:
    """Map each value but None to the indexes at which it occurs."""
    indexes = defaultdict(list)
    for index, value in enumerate(values):
        if value is not None:
            indexes[value].append(index)
    return indexes


def _find_longest_rise(pairs: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Return the longest subsequence of the pairs in which the first number rises."""
    ends: list[tuple[int, int]] = []  # The lowest last pair of a subsequence of each length.
    previous: dict[tuple[int, int], tuple[int, int] | None] = {}
    for pair in pairs:
        length = bisect_left(ends, pair)
        previous[pair] = ends[length - 1] if length else None
        ends[length : length + 1] = [pair]
    rise = []
    last = ends[-1] if ends else None
    while last:
        rise.append(last)
        last = previous[last]
    return rise[::-1]
