"""Find the short clauses of a sentence that ask for something."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from backstory.lessons.rules import cues, languages
from backstory.lessons.rules.safety import is_unsafe
from backstory.lessons.rules.sentences import mask_quotes
from backstory.lessons.rules.words import (
    extract_terms,
    is_negative,
    select_subjects,
)

_MAX_REQUEST_CHARS = 100
_MAX_REQUEST_TERMS = 10

_REQUEST_BREAK = (
    rf"(?i)[,;:()，、；+&]|\s-\s|\b(?:and|then|but|{languages.AND})(?= )|然后|并且?"
    r"|(?<= )(?=please |feel free to |make sure )"
)
_LEAD_IN = (
    r"(?i)(?:\W*\b(?:ok(?:ay)?|yes|y|yeah|great|nice|good|now|also|so|please|pls|just|first|finally"
    r"|afterwards|actually|(?:can|could|would|will|did) (?:you|we)|let'?s|feel free to|remember to"
    r"|(?:make sure|ensure)(?: to| you)|(?:don'?t|do not) forget to|you forgot to"
    r"|(?:i want|i need|i'd like) you to|you (?:need to|should|must))\b)*[\s.!]*"
)
# A clause that opens like this, or has such a verb, tells or asks something and requests nothing.
_NO_REQUEST = (
    r"(?i)(?:i|you|we|it|he|she|they|the|an?|this|that|these|those|there|here|my|our|if|when|once"
    r"|what|why|how|where|which|who|in|on|at|for|with|from|to|as|of|by|or|like|because|since|before"
    r"|after|still|all|some|e\.g|i\.e|looks?|seems?|sounds?|thanks?|works|same|maybe|does|let me)\b"
    r"|(?:\S+ ){0,4}(?:is|are|was|were|has|should|fail(?:s|ed|ing)|isn'?t|doesn'?t)\b|\w+ed\b|[@\d]"
    # These name the task itself, or answer a fault. Nobody wants them done unasked.
    r"|(?:fix|implement|address|investigate|debug|explain|continue|resolve|try|retry|read|look)\b"
)


class Request(NamedTuple):
    """A short clause that asks for something."""

    turn: int
    time: int
    quote: str
    terms: list[str]
    """The first is its verb, in most languages."""


def find_requests(sentence: str, turn: int, time: int) -> Iterator[Request]:
    """Yield the short clauses of a sentence that ask for more than a chore."""
    masked = mask_quotes(sentence)
    if sentence.endswith(("?", "？")) and not re.search(r"(?i)\b(?:can|could|did) you\b", masked):
        return
    if cues.is_for_now(masked.lower()):
        return
    breaks = list(re.finditer(_REQUEST_BREAK, masked))
    starts = [0, *(match.end() for match in breaks)]
    ends = [*(match.start() for match in breaks), len(sentence)]
    for start, end in zip(starts, ends, strict=True):
        lead_in = re.match(_LEAD_IN, masked[start:end])
        clause = sentence[start + (lead_in.end() if lead_in else 0) : end].strip(" .!?。！")
        if not 0 < len(clause) <= _MAX_REQUEST_CHARS or re.match(_NO_REQUEST, clause):
            continue
        terms = extract_terms(clause)
        # "Use" is no term, so "use pnpm" has only one.
        min_terms = 1 if clause.lower().startswith("use ") else 2
        is_small = min_terms <= len(terms) <= _MAX_REQUEST_TERMS and select_subjects(terms)
        is_complaint = is_negative(clause) or re.search(languages.COMPLAINT, clause.lower())
        if is_small and not (is_complaint or is_unsafe(sentence)):
            yield Request(turn, time, clause, terms)
