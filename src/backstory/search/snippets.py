"""Choose and highlight the part of a text that shows why it matched."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from backstory.core.patterns import lazy_regex
from backstory.core.terms import (
    get_word_pattern,
    is_unspaced_script,
    prepare_for_index,
    split_terms,
)

PHRASE_WEIGHT = 1000.0  # Outweighs all single words, so that a snippet shows a quoted phrase.
# Markdown that only gets in the way on one line: link targets, bold, headings, fences, rules.
_MARKUP = lazy_regex(
    r"(?m)\[([^\]\n]{1,200})\]\((?:/|file:|https?:)(?:(?!\]\()[^)\s])*\)"
    r"|\*\*|^#{1,6} |^```\w*|[-=─━|]{4,}"
)


class Occurrence(NamedTuple):
    """Where a term of the query stands in a text, and how much that term counts."""

    start: int
    end: int
    term: str
    weight: float


class Snippet(NamedTuple):
    """An excerpt, with the character offsets of the query's words in it."""

    text: str
    highlights: list[tuple[int, int]]
    weight: float
    """The total weight of the distinct query terms in its densest part."""


def flatten_text(text: str, *, strip_markup: bool) -> str:
    """Put a text on one line in Unicode NFC form, optionally without its Markdown."""
    text = unicodedata.normalize("NFC", text)
    return " ".join((_MARKUP.sub(r"\1", text) if strip_markup else text).split())


def find_occurrences(text: str, forms: Mapping[str, tuple[str, float]]) -> list[Occurrence]:
    """Find where the query's terms occur in `text`, in order.

    `forms` maps each form to look for to the query term that it counts as, and that term's weight.
    """
    word_pattern = get_word_pattern()
    occurrences = []
    # Most words do not match, so check each distinct word only once. Stemming is slow, and keeps
    # the first letter.
    initials = {form[0] for form in forms}
    unmatched_words = {
        word
        for word in set(word_pattern.findall(text))
        if word.isascii()
        and (
            (word.isalpha() and word[1:].islower() and word[0].lower() not in initials)
            or forms.keys().isdisjoint(_split_word(word))
        )
    }
    for match in word_pattern.finditer(text):
        word = match[0]
        if word in unmatched_words:
            continue
        start = match.start()
        runs: Iterable[tuple[bool, Iterable[str]]]
        runs = [(False, word)] if word.isascii() else groupby(word, is_unspaced_script)
        for is_unspaced, letters in runs:
            run = "".join(letters)
            if is_unspaced:  # Scripts such as Chinese are matched by character and by bigram.
                for offset in range(len(run)):
                    for form in {run[offset], run[offset : offset + 2]} & forms.keys():
                        term, weight = forms[form]
                        end = start + offset + min(len(form), len(term))
                        occurrences.append(Occurrence(start + offset, end, term, weight))
            else:
                for form in _split_word(run):
                    if form in forms:
                        occurrences.append(Occurrence(start, start + len(run), *forms[form]))
            start += len(run)
    return sorted(occurrences)


def find_densest_span(
    occurrences: Sequence[Occurrence], width: int
) -> tuple[float, Sequence[Occurrence]]:
    """Return the weight and the occurrences of the heaviest run that fits in `width`.

    A run's weight counts each distinct term once.
    """
    best_weight = weight = 0.0
    best_first = best_end = first = 0
    counts: Counter[str] = Counter()
    for last, added in enumerate(occurrences):
        if not counts[added.term]:
            weight += added.weight
        counts[added.term] += 1
        while first < last:
            oldest = occurrences[first]
            if added.end - oldest.start <= width and counts[oldest.term] == 1:
                break
            counts[oldest.term] -= 1
            if not counts[oldest.term]:
                weight -= oldest.weight
            first += 1
        if weight > best_weight + 1e-9:
            best_weight, best_first, best_end = weight, first, last + 1
    return best_weight, occurrences[best_first:best_end]


def make_snippet(text: str, occurrences: Sequence[Occurrence], width: int) -> Snippet:
    """Cut about `width` characters around the densest run of occurrences, and highlight them."""
    weight, run = find_densest_span(occurrences, width * 3 // 4)
    start = _choose_snippet_start(text, run, width)
    end = min(len(text), start + width)
    if end < len(text):
        space = text.rfind(" ", start + width * 7 // 8, end)
        if space > 0:
            end = space
    prefix = "…" if start else ""
    suffix = "…" if end < len(text) else ""
    shift = len(prefix) - start
    highlights: list[tuple[int, int]] = []
    for occurrence in occurrences:
        if start <= occurrence.start < end:
            left = occurrence.start + shift
            right = min(occurrence.end, end) + shift
            if highlights and left <= highlights[-1][1]:  # Merge highlights that touch.
                left, previous_right = highlights.pop()
                right = max(right, previous_right)
            highlights.append((left, right))
    return Snippet(prefix + text[start:end] + suffix, highlights, weight)


def _choose_snippet_start(text: str, run: Sequence[Occurrence], width: int) -> int:
    """Return the offset from which `width` characters show `run`: a sentence's start, if near."""
    if not run or run[-1].end <= width:
        return 0
    run_start = run[0].start
    room = max(0, width - (run[-1].end - run_start))
    earliest = max(0, min(run_start - room // 2, len(text) - width))
    sentence_end = max(text.rfind(stop, earliest, run_start) for stop in (". ", "? ", "! "))
    if sentence_end >= 0:
        return sentence_end + 2
    if not earliest:
        return 0
    return text.find(" ", earliest, run_start) + 1 or earliest


@lru_cache(maxsize=20_000)
def _split_word(word: str) -> list[str]:
    """Return the terms under which a word is indexed."""
    return split_terms(prepare_for_index(word))
