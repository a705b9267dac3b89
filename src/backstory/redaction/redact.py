"""Replace credentials with `[redacted:KIND]` and leave everything else as it was.

One Aho-Corasick pass finds the few places where a rule could apply; only there does a regular
expression run. Redacting twice gives the same text as redacting once.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from typing import NamedTuple

from backstory.redaction.assignments import ASSIGNMENT_RULES
from backstory.redaction.codes import CODE_RULES
from backstory.redaction.layouts import LAYOUT_RULES
from backstory.redaction.logins import LOGIN_RULES
from backstory.redaction.names import NAME_TRIGGERS, NamedRule, read_name
from backstory.redaction.rules import SHAPE_RULES, RedactionRule

_TRIGGERED_RULES = SHAPE_RULES + LOGIN_RULES + CODE_RULES
_NAMED_RULES = ASSIGNMENT_RULES + LAYOUT_RULES
RULES: tuple[RedactionRule | NamedRule, ...] = (*_TRIGGERED_RULES, *_NAMED_RULES)
_KINDS = [
    rule.name
    for rule in (*SHAPE_RULES, *ASSIGNMENT_RULES, *LOGIN_RULES, *LAYOUT_RULES, *CODE_RULES)
]
_NAME = -1  # In place of a rule's number: the trigger may be part of a secret's name.
_MAX_GAP_BYTES = 100  # Between a secret's name and its value.
_MAX_LOOKBEHIND_BYTES = 200
# Of a value that is no secret, this much of the end is searched for names, as a URL's query is.
_LONG_VALUE_BYTES = 400

TriggerFinder = Callable[[bytes], Iterable[tuple[int, int, int]]]
"""Gives the word's number, start and end for each occurrence. Those of one word come in order."""


class Secret(NamedTuple):
    """Where a credential stands in a text's UTF-8, and the name of the rule that found it."""

    start: int
    end: int
    kind: str


def redact_secrets(text: str, keep: Callable[[bytes], bool] | None = None) -> str:
    """Return the text with each credential replaced by `[redacted:KIND]`, but those to `keep`."""
    data = text.encode(errors="replace")
    secrets = find_secrets(data)
    if keep:
        secrets = [secret for secret in secrets if not keep(data[secret.start : secret.end])]
    return _replace_secrets(data, secrets) if secrets else text


def find_secrets(data: bytes) -> list[Secret]:
    """Return the credentials in a text's UTF-8, in order, with those that overlap made one."""
    find_triggers, rules_by_trigger = _index_triggers()
    if not (triggers := find_triggers(data.lower())):
        return []
    secrets: list[Secret] = []
    # For each trigger, an offset by rule. Looking again inside a long value would be quadratic.
    checked: dict[int, dict[int, int]] = defaultdict(dict)
    for trigger, start, _ in triggers:
        checked_until = checked[trigger]
        for number in rules_by_trigger[trigger]:
            if number == _NAME:
                secrets += _apply_named_rules(data, start, checked_until)
            elif start >= checked_until.get(number, 0) and (
                match := _compile_rule(number).match(data, start)
            ):
                secrets += _apply_triggered_rule(number, match, checked_until)
    return _merge_overlaps(data, secrets) if secrets else secrets


def _apply_triggered_rule(
    number: int, match: re.Match[bytes], checked_until: dict[int, int]
) -> list[Secret]:
    """Return the credentials in a match of one rule, and note how far it has looked."""
    rule = _TRIGGERED_RULES[number]
    if rule.locate:
        return [Secret(*span, rule.name) for span in rule.locate(match)]
    trigger_start = match.start()
    if rule.lookbehind:
        earliest = max(0, trigger_start - _MAX_LOOKBEHIND_BYTES)
        behind = re.compile(rule.lookbehind.encode()).search(match.string, earliest, trigger_start)
        if not behind:
            return []
        match = behind
    is_secret = rule.confirm is None or rule.confirm(match)
    if "secret" in match.re.groupindex:
        start, end = match.span("secret")
        checked_until[number] = _skip_until(trigger_start, start, end, is_secret=is_secret)
    else:  # The whole match is the secret.
        start, end = match.span()
        checked_until[number] = end
    return [Secret(start, end, rule.name)] if is_secret else []


def _apply_named_rules(data: bytes, start: int, checked_until: dict[int, int]) -> list[Secret]:
    """Return the credentials that go with the name at `start`, and note how far rules looked."""
    if not (name := read_name(data, start)):
        return []
    secrets = []
    name_end = name.end
    for number, rule, pattern in _compile_named_rules():
        if start < checked_until.get(number, 0) or not (match := pattern.match(data, name_end)):
            continue
        if rule.locate:
            secrets += [Secret(*span, rule.name) for span in rule.locate(name, match)]
        elif rule.confirm:
            is_secret = rule.confirm(name, match)
            checked_until[number] = _skip_until(start, *match.span("secret"), is_secret=is_secret)
            if is_secret:
                secrets.append(Secret(*match.span("secret"), rule.name))
    return secrets


def _skip_until(trigger_start: int, start: int, end: int, *, is_secret: bool) -> int:
    """Return the offset before which a rule need not run again, having judged this value."""
    if start - trigger_start >= _MAX_GAP_BYTES:
        return 0
    return end - (_MAX_GAP_BYTES if is_secret else _LONG_VALUE_BYTES)


@cache
def _index_triggers() -> tuple[TriggerFinder, list[list[int]]]:
    """Return a finder for all rules' trigger words, and the numbers of each word's rules."""
    triggers = {number: rule.triggers for number, rule in enumerate(_TRIGGERED_RULES)}
    rules_by_word: dict[bytes, list[int]] = {}
    for number, words in (triggers | {_NAME: NAME_TRIGGERS}).items():
        for word in words.split("|"):
            rules_by_word.setdefault(word.encode().lower(), []).append(number)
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


@cache
def _compile_named_rules() -> list[tuple[int, NamedRule, re.Pattern[bytes]]]:
    """Return each named rule with its number and its regex. All are tried after every name."""
    numbered = enumerate(_NAMED_RULES, len(_TRIGGERED_RULES))
    return [(number, rule, _compile_rule(number)) for number, rule in numbered]


def _merge_overlaps(data: bytes, secrets: list[Secret]) -> list[Secret]:
    """Sort the secrets and join those that overlap, leaving out what is redacted already.

    A joined one is named after the first to start, or on a tie the earlier kind.
    """
    merged: list[Secret] = []
    for secret in sorted(secrets, key=lambda secret: (secret.start, _KINDS.index(secret.kind))):
        if data.startswith(b"[redacted:", secret.start):
            continue
        if not merged or secret.start >= merged[-1].end:
            merged.append(secret)
        elif secret.end > merged[-1].end:
            merged[-1] = merged[-1]._replace(end=secret.end)
    return merged


def _replace_secrets(data: bytes, secrets: list[Secret]) -> str:
    """Replace each secret with `[redacted:KIND]`, and decode the result."""
    pieces = []
    position = 0
    for start, end, kind in secrets:
        pieces += [data[position:start], f"[redacted:{kind}]".encode()]
        position = end
    pieces.append(data[position:])
    return b"".join(pieces).decode(errors="replace")
