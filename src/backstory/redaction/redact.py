"""Replace credentials with `[redacted:KIND]` and leave everything else as it was.

One Aho-Corasick pass finds the few places where a rule could apply; only there does a regular
expression run. Redacting twice gives the same text as redacting once.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial

from backstory.redaction.assignments import ASSIGNMENT_RULES
from backstory.redaction.rules import SHAPE_RULES

RULES = SHAPE_RULES + ASSIGNMENT_RULES
_MAX_GAP_BYTES = 100  # Between a secret's name and its value.
_MAX_LOOKBEHIND_BYTES = 200

TriggerFinder = Callable[[bytes], Iterable[tuple[int, int, int]]]
"""Gives the word's number, start and end for each occurrence. Those of one word come in order."""


def redact_secrets(text: str) -> str:
    """Return the text with each credential replaced by `[redacted:KIND]`."""
    find_triggers, rules_by_trigger = _index_triggers()
    data = text.encode(errors="replace")
    secrets = []
    checked_until: dict[tuple[int, int], int] = {}  # An offset, by trigger and rule.
    for trigger, trigger_start, _ in find_triggers(data.lower()):
        for rule_number in rules_by_trigger[trigger]:
            if checked_until and trigger_start < checked_until.get((trigger, rule_number), 0):
                continue  # Looking again inside a long token would take quadratic time.
            if not (match := _compile_rule(rule_number).match(data, trigger_start)):
                continue
            rule = RULES[rule_number]
            if rule.lookbehind:
                earliest = max(0, trigger_start - _MAX_LOOKBEHIND_BYTES)
                match = re.compile(rule.lookbehind.encode()).search(data, earliest, trigger_start)
                if not match:
                    continue
            is_token = "secret" not in match.re.groupindex  # Then the whole match is the secret.
            start, end = match.span(0 if is_token else "secret")
            is_secret = rule.confirm is None or rule.confirm(match)
            if is_token:
                checked_until[trigger, rule_number] = end
            elif is_secret and start - trigger_start < _MAX_GAP_BYTES:
                checked_until[trigger, rule_number] = end - _MAX_GAP_BYTES
            if is_secret and not data.startswith(b"[redacted:", start):
                secrets.append((start, end, rule.name))
    return _replace_secrets(data, secrets) if secrets else text


@cache
def _index_triggers() -> tuple[TriggerFinder, list[list[int]]]:
    """Return a finder for all rules' trigger words, and the numbers of each word's rules."""
    rules_by_word: dict[bytes, list[int]] = {}
    for number, rule in enumerate(RULES):
        for trigger in rule.triggers.split("|"):
            rules_by_word.setdefault(trigger.lower().encode(), []).append(number)
    return _build_trigger_finder(list(rules_by_word)), list(rules_by_word.values())


def _build_trigger_finder(words: Sequence[bytes]) -> TriggerFinder:
    """Return a function that finds every occurrence of these words, even those that overlap."""
    try:
        from ahocorasick_rs import BytesAhoCorasick, Implementation
    except ImportError:  # It is not installed on a Python for which it has no wheel.
        return partial(_find_word_by_word, words)
    automaton = BytesAhoCorasick(words, implementation=Implementation.DFA)
    return partial(automaton.find_matches_as_indexes, overlapping=True)


def _find_word_by_word(words: Sequence[bytes], data: bytes) -> Iterator[tuple[int, int, int]]:
    """Yield the word's number, start and end for each occurrence, with one pass for each word."""
    for number, word in enumerate(words):
        start = data.find(word)
        while start >= 0:
            yield number, start, start + len(word)
            start = data.find(word, start + 1)


@cache
def _compile_rule(number: int) -> re.Pattern[bytes]:
    """Return the pattern of `RULES[number]` as a regex over bytes, compiled on first use."""
    return re.compile(RULES[number].pattern.encode())


def _replace_secrets(data: bytes, secrets: list[tuple[int, int, str]]) -> str:
    """Replace each `(start, end, kind)` span with `[redacted:KIND]`, and decode the result.

    Spans that overlap become one, named after the first to start, or on a tie the earlier kind.
    """
    rank = {rule.name: number for number, rule in enumerate(RULES)}
    pieces = []
    position = 0
    for start, end, kind in sorted(secrets, key=lambda span: (span[0], rank[span[2]])):
        if start >= position:
            pieces += [data[position:start], f"[redacted:{kind}]".encode()]
        position = max(position, end)
    pieces.append(data[position:])
    return b"".join(pieces).decode(errors="replace")
