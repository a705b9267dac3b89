"""Find the short clauses of a prompt that ask for something."""

import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain
from typing import NamedTuple

from backstory.core.terms import split_terms
from backstory.lessons.rules import cues, languages
from backstory.lessons.rules.safety import is_unsafe
from backstory.lessons.rules.sentences import mask_quotes, split_sentences
from backstory.lessons.rules.words import (
    extract_terms,
    is_english,
    is_negative,
    select_subjects,
)

_MAX_REQUEST_CHARS = 100
_MAX_REQUEST_TERMS = 10

_REQUEST_BREAK = (
    rf"(?i)[,;()，、；+&]|: |\.\.|\s-\s|\b(?:and|then|but|{languages.AND})(?= )|然后|并且?"
    r"|(?<= )(?=please |feel free to |make sure )"
)
_FILLER = r"ok(?:ay)?|yes|y|yeah|great|nice|good|now|also|so|just|first|finally|afterwards|actually"
_ASKING = (
    r"please|pls|(?:can|could|would|will|did) (?:you|we)|let'?s|you (?:need to|should|must)"
    r"|(?:feel free|remember|you forgot|(?:don'?t|do not) forget) to"
    r"|(?:make sure|ensure)(?: to| you)|(?:i want|i need|i'd like) you to"
)
_LEAD_IN = rf"(?i)(?:\W*\b(?:{_FILLER}|(?P<asking>{_ASKING}))\b)*[\s.!]*"
# Programs repeat themselves more than people do, so a clause must show that it is a request.
_VERB = (
    r"(?i)(?:add|amend|annotate|answer|ask|attach|benchmark|build|bump|check|clean|close|comment"
    r"|commit|create|delete|deploy|describe|do|document|draft|ensure|execute|format|generate|give"
    r"|include|keep|leave|link|lint|list|make|mark|mention|move|open|perform|publish|push|put"
    r"|re(?:base|build|cord|fresh|generate|lease|move|ply|run|start|view)|run|save|send|show|sign"
    r"|simplify|sort|split|squash|summari[sz]e|sync|tag|test|translate|typecheck|update|use"
    r"|validate|verify|write) "
)
# With no verb that we know, it must be all that a short prompt says, in plain words.
_PLAIN_WORDS = r"[^\W\d_]+(?:[ '-][^\W_]+)*"
_NO_REQUEST = (
    r"(?i)(?:i|you|we|it|he|she|they|the|an?|this|that|these|those|there|here|my|our|if|when|once"
    r"|what|why|how|where|which|who|in|on|at|for|with|from|to|as|of|by|or|like|because|since|before"
    r"|after|still|all|some|looks?|seems?|sounds?|thanks?|works|same|maybe|does|let me|\w+ed"
    r"|\w{3,}ing|do (?:you|we|i)|(?:\S+ ){0,4}(?:is|are|was|were|has|should|fails?|failed|failing)"
    # These name the task itself, or answer a fault. Nobody wants them done unasked.
    r"|fix|implement|address|investigate|debug|explain|continue|resolve|try|retry|read|help|start"
    r"|(?:take a |have a )?look)\b"
)
# These mean something only in their conversation: "update the plan", "go with option 2".
_OF_THE_MOMENT = "detail item option other phase plan point rest same step suggestion task todo"
_REFERRING_END = r"(?i) (?:accordingly|again|as well|too)$"
_MAX_SHORT_PROMPT_CHARS = 200


class Request(NamedTuple):
    """A short clause that asks for something."""

    turn: int
    time: int
    quote: str
    terms: list[str]
    """The first is its verb, in most languages."""


def find_requests(lines: Sequence[str], turn: int, time: int, *, prompt: str) -> Iterator[Request]:
    """Yield the short clauses of a prompt's typed lines that ask for more than a chore."""
    is_short = len(prompt) <= _MAX_SHORT_PROMPT_CHARS and not re.search(r"[\n:]", prompt.strip())
    for sentence in chain.from_iterable(map(split_sentences, lines)):
        for clause, is_asked in _split_clauses(sentence):
            is_request = (
                is_asked
                or re.match(_VERB, clause)
                or (is_short and re.fullmatch(_PLAIN_WORDS, clause))
            )
            if not is_request or re.match(_NO_REQUEST, clause) or is_negative(clause):
                continue
            terms = extract_terms(clause)
            if _is_small_job(clause, terms) and not _is_ruled_out(sentence):
                yield Request(turn, time, clause, terms)


def _split_clauses(sentence: str) -> Iterator[tuple[str, bool]]:
    """Yield each short clause without its lead-in, and whether that was such as "can you"."""
    masked = mask_quotes(sentence)
    if sentence.endswith(("?", "？")) and not re.search(r"(?i)\b(?:can|could|did) you\b", masked):
        return
    breaks = list(re.finditer(_REQUEST_BREAK, masked))
    starts = [0, *(match.end() for match in breaks)]
    ends = [*(match.start() for match in breaks), len(sentence)]
    for start, end in zip(starts, ends, strict=True):
        if lead_in := re.match(_LEAD_IN, masked[start:end]):
            clause = sentence[start + lead_in.end() : end].strip(" .!?。！")
            clause = re.sub(_REFERRING_END, "", clause)
            if len(clause) <= _MAX_REQUEST_CHARS:
                yield clause, bool(lead_in["asking"])


def _is_small_job(clause: str, terms: Sequence[str]) -> bool:
    """Return whether a clause has a verb and an object, little else, and is no bare chore."""
    min_terms = 1 if clause.lower().startswith("use ") else 2  # "Use" is no term.
    # Agents commit and push when they are told to, but need to know where to start their work.
    has_subject = select_subjects(terms) or terms[:2] == ["write", "branch"]
    objects = [term for term in terms[1:] if not term.isdigit()]
    is_passing = bool(objects) and _list_passing_terms().issuperset(objects)
    return bool(has_subject) and not is_passing and min_terms <= len(terms) <= _MAX_REQUEST_TERMS


@cache
def _list_passing_terms() -> frozenset[str]:
    """Return the terms of the things that only a conversation names."""
    return frozenset(split_terms(_OF_THE_MOMENT))


def _is_ruled_out(sentence: str) -> bool:
    """Return whether a sentence is for the moment, is unsafe, or is a complaint in any language."""
    text = sentence.lower()
    is_complaint = not is_english(text) and re.search(languages.COMPLAINT, text)
    return bool(is_complaint) or cues.is_for_now(text) or is_unsafe(sentence)
