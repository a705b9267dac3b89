"""Find every occurrence of many short words, those that overlap included."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

TriggerFinder = Callable[[bytes], Iterable[tuple[int, int, int]]]
"""Gives a word's number, its start and its end. Each word's occurrences come in order."""


def build_trigger_finder(words: Sequence[bytes]) -> TriggerFinder:
    try:
        from ahocorasick_rs import BytesAhoCorasick, Implementation
    except ImportError:  # It is not installed on a Python for which it has no wheel.
        return partial(_word_by_word, words)
    automaton = BytesAhoCorasick(words, implementation=Implementation.DFA)
    return partial(automaton.find_matches_as_indexes, overlapping=True)


def _word_by_word(words: Sequence[bytes], data: bytes) -> Iterator[tuple[int, int, int]]:
    for number, word in enumerate(words):
        start = data.find(word)
        while start >= 0:
            yield number, start, start + len(word)
            start = data.find(word, start + 1)
