"""Replace credentials with `[redacted:KIND]` and leave everything else as it was.

One Aho-Corasick pass finds the few places where a rule could apply; only there does a regular
expression run. Redacting twice gives the same text as redacting once.
"""

import re
from functools import cache

from ahocorasick_rs import BytesAhoCorasick

from backstory.base.redaction.assignments import ASSIGNMENT_RULES
from backstory.base.redaction.rules import SHAPE_RULES, Rule

RULES = SHAPE_RULES + ASSIGNMENT_RULES


@cache
def _finder() -> tuple[BytesAhoCorasick, list[tuple[Rule, re.Pattern[bytes]]]]:
    triggers, rules = [], []
    for rule in RULES:
        pattern = re.compile(rule.pattern.encode())
        for trigger in rule.triggers.split("|"):
            triggers.append(trigger.lower().encode())
            rules.append((rule, pattern))
    return BytesAhoCorasick(triggers), rules


def redact(text: str) -> str:
    finder, rules = _finder()
    data = text.encode(errors="replace")
    found = []
    long_secret_ends = 0
    for number, start, _ in finder.find_matches_as_indexes(data.lower(), overlapping=True):
        if start < long_secret_ends:
            continue  # Looking again inside a long secret would take quadratic time.
        rule, pattern = rules[number]
        match = pattern.match(data, start)
        if match and (rule.confirm is None or rule.confirm(match)):
            begin, end = match.span("secret" if "secret" in pattern.groupindex else 0)
            if not data.startswith(b"[redacted:", begin):
                found.append((begin, end, rule.name))
                if end - begin > 2_000 and begin - start < 100:
                    long_secret_ends = end - 100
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
