"""Whether a prompt is about something that an earlier turn answered. Mostly it is not.

A search's scores are relative, so they cannot say that nothing matched. The gate's is absolute:
how much of the prompt's rare vocabulary stands close together in one prompt and its answer.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property
from math import sqrt
from typing import NamedTuple

from backstory.agents.entries import Message
from backstory.history.sessions import History, HistoryBlock
from backstory.search.postings import ANSWER_KIND, HistoryFilter, HistoryIndex, idf
from backstory.search.query import parse_query_words
from backstory.search.snippets import Occurrence, find_densest_span
from backstory.search.terms import map_forms_to_terms, split_terms
from backstory.search.topics import MAX_PROMPT_CHARS, PromptTopic, count_term_words

_SPAN_TERMS = 40
_CANDIDATES = 10
_OWN_CANDIDATES = 3
# A session that is on the subject already gains only from a turn that matches much better.
_OWN_SHARE = 0.65
_CURRENT_PROJECT_FAVOUR = 1.15
# A looser match is seldom chance if the error is the same, or if a session opens on recent work.
_LOWER_SHARE = 0.65
_RECENT_MILLISECONDS = 24 * 3600 * 1000
_RECENT_WORDS = 5
_CAUSE_SHARE = 0.75
_TELLING_CAUSE = 3
# A sentence. Whoever copies that much has chosen what the agent needs of an answer.
_PASTED_TRIPLES = 10
_LINK_TARGET = re.compile(r"(?<=\])\([^)\s]*\)")
# In a history of a few messages every word is "common", and no match could ever pass.
_MESSAGES_AT_LEAST = 200


class RecallCandidate(NamedTuple):
    score: float
    matched_terms: list[str]
    """The terms that the prompt and the passage share."""
    block: HistoryBlock
    prompt: Message | None
    answer: Message
    is_same_error: bool


class RecallChoice(NamedTuple):
    candidate: RecallCandidate
    threshold: float
    """The one that it had to reach."""


class RecallGate:
    """For one prompt. The sessions that `scope` leaves out are its own and those it forked from."""

    def __init__(
        self,
        postings: HistoryIndex,
        history: History,
        topic: PromptTopic,
        scope: HistoryFilter,
        now: int,
    ) -> None:
        self._postings, self._history, self._topic = postings, history, topic
        self._scope, self._now = scope, now
        self._words = parse_query_words(topic.text, postings, expand=False)

    def choose_turn(
        self, threshold: float, get_checkout_ids: Callable[[], list[int]]
    ) -> RecallChoice | str:
        """The turn to offer, or the reason for silence."""
        if not self._candidates:
            return "no earlier answer shares enough words with the prompt"
        here = cache(get_checkout_ids)

        def needed(one: RecallCandidate) -> float:
            lower = threshold * _LOWER_SHARE
            if one.score < lower:
                return threshold
            is_met_again = one.is_same_error and one.block.checkout_id in here()
            return lower if is_met_again or self._is_taken_up(one) else threshold

        def rank(one: RecallCandidate) -> tuple[bool, float, int]:
            favour = _CURRENT_PROJECT_FAVOUR if one.block.checkout_id in here() else 1
            return one.is_same_error, round(one.score * favour, 3), one.answer.time

        if not (passed := [one for one in self._candidates if one.score >= needed(one)]):
            closest = max(self._candidates, key=lambda one: one.score)
            return (
                f"the best match scored {closest.score:.2f}, below the threshold of {threshold:.2f}"
            )
        best = max(passed, key=rank)
        if any(one.score >= _OWN_SHARE * best.score for one in self._own):
            return "no earlier answer matches much better than one in this session"
        if self._quotes_any(passed):
            return "the prompt quotes an earlier answer that matches it"
        return RecallChoice(best, needed(best))

    def _quotes_any(self, found: Sequence[RecallCandidate]) -> bool:
        typed = _triples(self._topic.prose)
        answers = (_LINK_TARGET.sub("", one.answer.text) for one in found)
        return len(typed) >= _PASTED_TRIPLES and any(
            len(typed & _triples(answer)) >= _PASTED_TRIPLES for answer in answers
        )

    def _is_taken_up(self, one: RecallCandidate) -> bool:
        """Whether the session opens on what another has just left, maybe in another checkout."""
        return (
            self._now - one.answer.time < _RECENT_MILLISECONDS
            and self._topic.count_words(one.matched_terms) >= _RECENT_WORDS
            and not self._own
        )

    @cached_property
    def _candidates(self) -> list[RecallCandidate]:
        needed = self._topic.min_shared_words
        if len(self._words.terms) < needed:
            return []
        found = self._scored(self._scope, _CANDIDATES)
        return [one for one in found if self._topic.count_words(one.matched_terms) >= needed]

    @cached_property
    def _own(self) -> list[RecallCandidate]:
        """The session's own answers that match best. Few prompts come this far."""
        if not (rows := list(self._scope.excluded_sessions)):
            return []
        return list(
            self._scored(HistoryFilter(sessions=rows, until=self._scope.until), _OWN_CANDIDATES)
        )

    def _scored(self, scope: HistoryFilter, limit: int) -> Iterator[RecallCandidate]:
        postings, history, topic = self._postings, self._history, self._topic
        asked = set(split_terms(topic.text))
        messages = max(postings.message_count, _MESSAGES_AT_LEAST)
        forms = map_forms_to_terms(asked)
        rarity = {term: idf(postings.doc_frequency("say", term), messages) for term in asked}
        scale = sqrt(sum(rarity.values()) * idf(0, messages))

        query = self._words.build_query(postings, {"say": 1.0})
        for match in postings.search_best(query, scope._replace(kinds=(ANSWER_KIND,)), limit):
            block, position = history.load_block(match.block), match.position
            if not block or position >= len(block.messages) or block.messages[position].is_own_call:
                continue
            answer, prompt = (
                block.messages[position],
                history.find_preceding_message(block, position),
            )
            opening = split_terms(prompt.text[:MAX_PROMPT_CHARS]) if prompt else []
            shared = [
                Occurrence(at, at + 1, forms[term], rarity[forms[term]])
                for at, term in enumerate(opening + split_terms(answer.text))
                if term in forms
            ]
            is_same_error = any(_has_cause(shared, cause) for cause in topic.error_causes)
            if not any(_has_most_of(shared, cause) for cause in topic.error_causes):
                # The words around a cause are those of the program's other errors too.
                shared = [
                    one
                    for one in shared
                    if one.start >= len(opening) or one.term not in topic.error_terms
                ]
            weight, span = find_densest_span(shared, _SPAN_TERMS)
            matched = list(dict.fromkeys(item.term for item in span))
            yield RecallCandidate(weight / scale, matched, block, prompt, answer, is_same_error)


def _has_most_of(shared: Sequence[Occurrence], cause: list[str]) -> bool:
    return len({one.term for one in shared}.intersection(cause)) >= _CAUSE_SHARE * len(set(cause))


def _has_cause(shared: Sequence[Occurrence], cause: list[str]) -> bool:
    """In order, and with little between its words: a topic lacks chore words and numbers."""
    runs = (shared[at : at + len(cause)] for at, one in enumerate(shared) if one.term == cause[0])
    return count_term_words(set(cause)) >= _TELLING_CAUSE and any(
        [one.term for one in run] == cause and run[-1].end - run[0].start < 2 * len(cause)
        for run in runs
    )


def _triples(text: str) -> set[tuple[str, ...]]:
    """A paste from a terminal has other marks and line breaks, but the same runs of terms."""
    sequence = split_terms(text)
    return set(zip(sequence, sequence[1:], sequence[2:], strict=False))
