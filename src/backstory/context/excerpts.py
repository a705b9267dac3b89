"""Cut an answer down to the lines that bear on a prompt."""

import re
from collections.abc import Mapping

from backstory.core.terms import prepare_for_index, split_terms
from backstory.core.text import truncate_bytes

GAP = "[…]"
_MAX_ANSWER_CHARS = 40_000
_MAX_LINES_TRIED = 100
_MAX_LINE_BYTES = 260
_LOCAL_LINK = r"(?<=\])\((?:/|file:)[^)\s]*\)"  # Links repeat long local paths.
_DECORATION = r"\s*(?:```\w*|[-=|:\s]{3,})$"
# A line that matches is often explained by the next, and introduced by the one before.
_NEXT_LINE_SHARE = 0.5
_PREVIOUS_LINE_SHARE = 0.25
_OPENING_SHARE = 0.5
_VERDICT = r"(?i)\W*(?:the |root )*(?:cause|fix|solution|workaround|decision)\b"
_VERDICT_SHARE = 0.6
_NAME_SHARE = 0.35  # For a line with a name or a command in it, which an agent can act on.


def excerpt_answer(answer: str, weights: Mapping[str, float], room: int) -> str:
    """Return the whole answer if it fits in `room` bytes, and else its best lines, in order."""
    answer = re.sub(_LOCAL_LINK, "", answer[:_MAX_ANSWER_CHARS])
    lines = [line.rstrip() for line in answer.splitlines() if line.strip()]
    if len((whole := "\n".join(lines)).encode()) <= room:
        return whole
    lines = [truncate_bytes(line, min(room, 2 * _MAX_LINE_BYTES)) for line in _split_lines(answer)]
    scores = _score_lines(lines, weights)
    if lines and not lines[0].endswith(
        ":"
    ):  # Agents put the result first, unless they announce it.
        scores[0] += _OPENING_SHARE
    chosen: list[int] = []
    best_first = sorted(range(len(lines)), key=lambda number: -scores[number])[:_MAX_LINES_TRIED]
    if any(_weigh(lines[number], weights) for number in best_first):
        best_first = [number for number in best_first if scores[number]]
    for number in best_first:
        if len(_join_lines(lines, [*chosen, number]).encode()) <= room:
            chosen.append(number)
    # A heading or an introduction says nothing without what follows it.
    dangling = {n for n in chosen if re.search(r"^#|:$", lines[n]) and n + 1 not in chosen}
    return _join_lines(lines, list(set(chosen) - dangling or chosen))


def find_best_line(answer: str, weights: Mapping[str, float]) -> str:
    """Return, as one line, an answer from the place on that has most of the prompt."""
    lines = _split_lines(answer)
    scores = _score_lines(lines, weights)
    best = max(range(len(lines)), key=scores.__getitem__, default=0)
    return " ".join(line.lstrip("#-* ") for line in lines[best : best + 3])


def _split_lines(answer: str) -> list[str]:
    """Return an answer's short lines and the sentences of its long ones, without decoration."""
    text = re.sub(_LOCAL_LINK, "", answer[:_MAX_ANSWER_CHARS]).replace("**", "")
    lines = filter(None, map(str.strip, text.splitlines()))
    return [
        part for line in lines if not re.match(_DECORATION, line) for part in _split_long_line(line)
    ]


def _split_long_line(line: str) -> list[str]:
    """Return a paragraph as its sentences, and a short line as it is."""
    if len(line.encode()) <= _MAX_LINE_BYTES:
        return [line]
    return list(filter(None, re.split(r"(?<=\D[.!?]) +|(?<=[。！？])", line)))


def _weigh(line: str, weights: Mapping[str, float]) -> float:
    """Return the weight of the prompt's terms that a line has."""
    return sum(weights[term] for term in weights.keys() & split_terms(prepare_for_index(line)))


def _score_lines(lines: list[str], weights: Mapping[str, float]) -> list[float]:
    """Score each line by the prompt's terms in it and beside it. The best own match counts 1."""
    own = [_weigh(line, weights) for line in lines]
    best = max(own, default=0) or 1.0
    around = [0.0, *(weight / best for weight in own), 0.0]
    return [
        around[number + 1]
        + _NEXT_LINE_SHARE * around[number]
        + _PREVIOUS_LINE_SHARE * around[number + 2]
        + (_VERDICT_SHARE if re.match(_VERDICT, line) else 0.0)
        + (_NAME_SHARE if "`" in line else 0.0)
        for number, line in enumerate(lines)
    ]


def _join_lines(lines: list[str], chosen: list[int]) -> str:
    """Join the chosen lines in their order, with a mark where any are left out between them."""
    parts: list[str] = []
    for number in sorted(chosen):
        if parts and number - 1 not in chosen:
            parts.append(GAP)
        parts.append(lines[number])
    return "\n".join(parts)
