"""Whether a prompt is about something that an earlier turn answered. Mostly it is not.

A search's scores are relative, so they cannot say that nothing matched. The gate's is absolute:
how much of the prompt's rare vocabulary stands close together in one prompt and its answer.
"""

from math import sqrt
from typing import NamedTuple

from backstory.agents.entries import Entry
from backstory.history.sessions import Block, History
from backstory.search.postings import ANSWER, Postings, Scope, idf
from backstory.search.query import parse_words
from backstory.search.snippets import Found, densest
from backstory.search.terms import irregular_forms, terms
from backstory.search.topics import PROMPT_AT_MOST, Topic, word_count

_SPAN_TERMS = 40
_CANDIDATES = 10
# In a history of a few messages every word is "common", and no match could ever pass.
_MESSAGES_AT_LEAST = 200


class Candidate(NamedTuple):
    score: float
    matched: list[str]
    """The terms that the prompt and the passage share."""
    block: Block
    prompt: Entry | None
    answer: Entry


def candidates(postings: Postings, history: History, topic: Topic, scope: Scope) -> list[Candidate]:
    """The answers that best match, each with its score at the gate."""
    words = parse_words(topic.text, postings, loosely=False)
    asked = set(terms(topic.text))
    if len(words.terms) < topic.needed:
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
        window = terms(f"{prompt.text[:PROMPT_AT_MOST] if prompt else ''}\n{answer.text}")
        shared = [
            Found(at, at + 1, forms[term], rarity[forms[term]])
            for at, term in enumerate(window)
            if term in forms
        ]
        weight, span = densest(shared, _SPAN_TERMS)
        matched = list(dict.fromkeys(item.term for item in span))
        if word_count(set(matched)) >= topic.needed:
            found.append(Candidate(weight / scale, matched, block, prompt, answer))
    return found
