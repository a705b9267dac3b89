"""Replace credentials with `[redacted:KIND]` and leave everything else as it was.

One Aho-Corasick pass finds the few places where a rule could apply; only there does a regular
expression run. Redacting twice gives the same text as redacting once.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial

from backstory.redaction.assignments import ASSIGNMENT_RULES
from backstory.redaction.rules import SHAPE_RULES

# Find every occurrence of many short words, those that overlap included.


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


RULES = SHAPE_RULES + ASSIGNMENT_RULES
# The most that stands between a name and its value.
_ADJACENT = 100


@cache
def _finder() -> tuple[TriggerFinder, list[list[int]]]:
    """With the numbers of the rules that each trigger sets off."""
    rules: dict[bytes, list[int]] = {}
    for number, rule in enumerate(RULES):
        for trigger in rule.triggers.split("|"):
            rules.setdefault(trigger.lower().encode(), []).append(number)
    return build_trigger_finder(list(rules)), list(rules.values())


@cache
def _pattern(number: int) -> re.Pattern[bytes]:
    return re.compile(RULES[number].pattern.encode())


def redact_secrets(text: str) -> str:
    find, rules = _finder()
    data = text.encode(errors="replace")
    found = []
    judged_until: dict[tuple[int, int], int] = {}
    for trigger, start, _ in find(data.lower()):
        for number in rules[trigger]:
            if judged_until and start < judged_until.get((trigger, number), 0):
                continue  # Looking again inside a long token would take quadratic time.
            if not (match := _pattern(number).match(data, start)):
                continue
            if (rule := RULES[number]).lookbehind:
                match = re.compile(rule.lookbehind.encode()).search(
                    data, max(0, start - 200), start
                )
            if not match:
                continue
            is_token = "secret" not in match.re.groupindex
            begin, end = match.span(0 if is_token else "secret")
            is_secret = rule.confirm is None or rule.confirm(match)
            if is_token or (is_secret and begin - start < _ADJACENT):
                judged_until[trigger, number] = end - (0 if is_token else _ADJACENT)
            if is_secret and not data.startswith(b"[redacted:", begin):
                found.append((begin, end, rule.name))
    return _replace(data, found) if found else text


def _replace(data: bytes, found: list[tuple[int, int, str]]) -> str:
    order = {rule.name: number for number, rule in enumerate(RULES)}
    pieces, done = [], 0
    for begin, end, name in sorted(found, key=lambda span: (span[0], order[span[2]])):
        if begin >= done:
            pieces += [data[done:begin], f"[redacted:{name}]".encode()]
        done = max(done, end)
    pieces.append(data[done:])
    return b"".join(pieces).decode(errors="replace")
