"""The part of a text that shows why it matched."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from backstory.core.terms import is_unspaced_script, prepare_for_index, split_terms

_WORD = re.compile(r"[^\W_]+")
# Markdown that only gets in the way on one line: link targets, bold, headings, fences, rules.
_MARKUP = re.compile(
    r"(?m)\[([^\]\n]{1,200})\]\((?:/|file:|https?:)(?:(?!\]\()[^)\s])*\)"
    r"|\*\*|^#{1,6} |^```\w*|[-=─━|]{4,}"
)


class Occurrence(NamedTuple):
    start: int
    end: int
    term: str
    weight: float


class Snippet(NamedTuple):
    text: str
    highlights: list[tuple[int, int]]
    weight: float
    """How much of the query it shows."""


def flatten_text(text: str, *, strip_markup: bool) -> str:
    text = unicodedata.normalize("NFC", text)
    return " ".join((_MARKUP.sub(r"\1", text) if strip_markup else text).split())


@lru_cache(maxsize=20_000)
def _terms_of(word: str) -> list[str]:
    return split_terms(prepare_for_index(word))


def find_occurrences(text: str, wanted: Mapping[str, tuple[str, float]]) -> list[Occurrence]:
    """Where the wanted terms occur. `wanted` gives each one's query term and weight."""
    found = []
    # Most words have nothing, and each is judged only once.
    plain = {
        one
        for one in set(_WORD.findall(text))
        if one.isascii() and wanted.keys().isdisjoint(_terms_of(one))
    }
    for word in _WORD.finditer(text):
        if word[0] in plain:
            continue
        start = word.start()
        runs: Iterable[tuple[bool, Iterable[str]]]
        runs = [(False, word[0])] if word[0].isascii() else groupby(word[0], is_unspaced_script)
        for unspaced, letters in runs:
            run = "".join(letters)
            if unspaced:
                for at in range(len(run)):
                    for term in {run[at], run[at : at + 2]} & wanted.keys():
                        end = start + at + min(len(term), len(wanted[term][0]))
                        found.append(Occurrence(start + at, end, *wanted[term]))
            else:
                matching = (term for term in _terms_of(run) if term in wanted)
                found += [Occurrence(start, start + len(run), *wanted[term]) for term in matching]
            start += len(run)
    return sorted(found)


def find_densest_span(
    found: Sequence[Occurrence], width: int
) -> tuple[float, Sequence[Occurrence]]:
    """The run of occurrences within `width` that has the most weight in distinct terms."""
    best, span = 0.0, (0, 0)
    counts: Counter[str] = Counter()
    weight, first = 0.0, 0
    for last, item in enumerate(found):
        weight += 0 if counts[item.term] else item.weight
        counts[item.term] += 1
        while first < last and (
            item.end - found[first].start > width or counts[found[first].term] > 1
        ):
            counts[found[first].term] -= 1
            weight -= 0 if counts[found[first].term] else found[first].weight
            first += 1
        if weight > best + 1e-9:
            best, span = weight, (first, last + 1)
    return best, found[span[0] : span[1]]


def make_snippet(text: str, found: Sequence[Occurrence], width: int) -> Snippet:
    """About `width` characters around the densest run, from the start of a sentence if near."""
    weight, run = find_densest_span(found, width * 3 // 4)
    start = 0
    if run and run[-1].end > width:
        room = max(0, width - (run[-1].end - run[0].start))
        earliest = max(0, min(run[0].start - room // 2, len(text) - width))
        sentences = [text.rfind(stop, earliest, run[0].start) for stop in (". ", "? ", "! ")]
        if max(sentences) >= 0:
            start = max(sentences) + 2
        elif earliest:
            start = text.find(" ", earliest, run[0].start) + 1 or earliest
    end = min(len(text), start + width)
    if end < len(text) and (space := text.rfind(" ", start + width * 7 // 8, end)) > 0:
        end = space
    opening = "…" if start else ""
    highlights: list[tuple[int, int]] = []
    for item in found:
        if start <= item.start < end:
            first, last = (at - start + len(opening) for at in (item.start, min(item.end, end)))
            if highlights and first <= highlights[-1][1]:
                first, last = highlights[-1][0], max(last, highlights.pop()[1])
            highlights.append((first, last))
    return Snippet(opening + text[start:end] + ("…" if end < len(text) else ""), highlights, weight)
