"""Whether a prompt is about something that an earlier turn answered. Mostly it is not.

A search's scores are relative, so they cannot say that nothing matched. The gate's is absolute:
how much of the prompt's rare vocabulary stands close together in one prompt and its answer.
"""

import re
from functools import cache
from math import sqrt
from typing import NamedTuple

from backstory.agents.entries import Entry
from backstory.history.sessions import Block, History
from backstory.search.postings import ANSWER, Postings, Scope, idf
from backstory.search.query import parse_words
from backstory.search.snippets import Found, densest
from backstory.search.terms import irregular_forms, terms
from backstory.search.words import CHORE_WORDS

_PROMPT_AT_MOST = 8_000
_TERMS_AT_LEAST = 3
_MATCHED_AT_LEAST = 4
_SPAN_TERMS = 40
_CANDIDATES = 10
# In a history of a few messages every word is "common", and no match could ever pass.
_MESSAGES_AT_LEAST = 200

_NOT_PROSE = re.compile(
    r"(?s)```.*?(?:```|\Z)|<([\w-]+)[ >].*?</\1>|https?://\S+|\[(?:Image|Pasted)[^\]]*\]"
)
_FOLDERS_AND_NUMBERS = re.compile(r"(?<!\S)\S*[/\\]|\b\d[\d.:]*\b")
_ERROR_LINE = re.compile(r"(?i)\W*(?:\w*(?:error|exception)|fatal|panic)\b")
_SHELL_OR_LOG = re.compile(
    r"(?:\[\S+\] )?[$❯%>] |[=-]{3} |exit (?:status|code) \d+$|\[?\d{2,4}[-/:]\d\d[-/:]\d\d"
)


class Candidate(NamedTuple):
    score: float
    matched: list[str]
    """The terms that the prompt and the passage share."""
    block: Block
    prompt: Entry | None
    answer: Entry


@cache
def _chores() -> frozenset[str]:
    return frozenset(terms(" ".join(CHORE_WORDS)))


def topic(prompt: str) -> str:
    """A prompt less its pastes and its chores; empty if too little is left to go on."""
    lines, continues = [], False
    for line in _NOT_PROSE.sub(" ", prompt[:_PROMPT_AT_MOST]).splitlines():
        is_log = continues or _SHELL_OR_LOG.match(line.strip()) is not None
        continues = line.rstrip().endswith(" \\")
        line = _FOLDERS_AND_NUMBERS.sub("", line.strip())
        letters = sum(character.isalpha() or character in " _'`" for character in line)
        is_prose = not (is_log or continues) and letters >= 0.8 * len(line)
        if is_prose or _ERROR_LINE.match(line):
            lines.append(line)

    def kept(word: re.Match[str]) -> str:
        # A stop word stands in for what is dropped, so that the others keep their distances.
        return word[0] if _chores().isdisjoint(terms(word[0])) else "a"

    text = re.sub(r"(?<![^\W_])[A-Za-z0-9]+(?![^\W_])", kept, "\n".join(lines))
    return text if len(set(terms(text))) >= _TERMS_AT_LEAST else ""


def candidates(postings: Postings, history: History, text: str, scope: Scope) -> list[Candidate]:
    """The answers that best match a `topic`, each with its score at the gate."""
    words = parse_words(text, postings, loosely=False)
    asked = set(terms(text))
    needed = min(_MATCHED_AT_LEAST, len(asked))
    if len(words.terms) < needed:
        return []
    messages = max(postings.messages, _MESSAGES_AT_LEAST)
    forms = {form: term for term in asked for form in irregular_forms(term)}
    forms |= {term: term for term in asked}
    rarity = {term: idf(postings.frequency("say", term), messages) for term in asked}
    scale = sqrt(sum(rarity.values()) * idf(0, messages))

    found = []
    query = words.query(postings, {"say": 1.0})
    for match in postings.top(query, scope._replace(kinds=(ANSWER,)), _CANDIDATES):
        block = history.block(match.block)
        if not block or match.position >= len(block.entries) or block.entries[match.position].own:
            continue
        answer, prompt = block.entries[match.position], history.leading_up_to(block, match.position)
        window = terms(f"{prompt.text[:_PROMPT_AT_MOST] if prompt else ''}\n{answer.text}")
        shared = [
            Found(at, at + 1, forms[term], rarity[forms[term]])
            for at, term in enumerate(window)
            if term in forms
        ]
        weight, span = densest(shared, _SPAN_TERMS)
        matched = list(dict.fromkeys(item.term for item in span))
        if len(matched) >= needed:
            found.append(Candidate(weight / scale, matched, block, prompt, answer))
    return found
