"""Find the past turns that a topic is about, and measure how well each matches it.

Search ranks the sessions. Its scores are relative, so they cannot say that nothing matched. A
turn's own score is absolute: how much of the topic's rare vocabulary stands close together in it.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, takewhile
from math import sqrt
from typing import NamedTuple

from tantivy import Query

from backstory.agents.message import PROGRAM, SPEECH_ROLES, Message
from backstory.core.terms import map_forms_to_terms, split_terms
from backstory.core.time import from_milliseconds
from backstory.history.analysis.prose import score_substance
from backstory.history.reader import History, HistoryBlock, Session
from backstory.search.history_index import (
    MESSAGE_KINDS,
    HistoryFilter,
    HistoryIndex,
    HistoryMatch,
    idf,
)
from backstory.search.query import QueryWords, parse_query_words
from backstory.search.ranking import SessionBoosts, SessionRanker
from backstory.search.snippets import Occurrence, find_densest_span
from backstory.search.topic import PromptTopic, count_words

_MAX_TEXT_CHARS = 20_000
_SPAN_TERMS = 40
_OUT_OF_FOCUS_WEIGHT = 0.4
_MAX_LINES_COMPARED = 20
_BEST_DOCUMENT_SHARE = 0.8
_MAX_SESSIONS = 5
_MAX_TURNS_PER_SESSION = 5
_MAX_TYPED_MATCHES = 5
_MAX_MESSAGES_READ = 40
_FAILURE_WORD = r"(?i)(?:error|exception|fail(?:ed|ure)?|fatal|panic)\b"
_MIN_SUBSTANCE = 2
_CAUSE_SPAN_FACTOR = 3
_MIN_CAUSE_SHARE = 0.75
_MIN_SAME_ERROR_WORDS = 3
# In a history of a few messages every word is "common", and no match could ever pass.
_MIN_MESSAGE_COUNT = 200


class Overlap(NamedTuple):
    """What a text shares with a topic."""

    score: float
    """About 1 for a short topic that is all there, or for four rare words of a long one."""
    share: float
    """The part of the topic's weight that is there, from 0 to 1."""
    terms: list[str]
    words: float
    has_cause: bool
    """Whether most of the cause of one of the topic's errors is there."""
    is_same_error: bool
    """Whether all of a distinctive cause is there, in order."""


class PastTurn(NamedTuple):
    """A turn of an earlier session's main thread."""

    session: Session
    block: HistoryBlock
    messages: list[Message]
    overlap: Overlap
    answer_score: float
    """The score of its answer alone. Two prompts may share a pasted log and nothing else."""
    relevance: float = 1.0
    """Its session's score in the search, as a share of the best."""

    @property
    def answer(self) -> Message | None:
        """The agent's answer that ended the turn, if it got that far."""
        return find_answer(self.messages)

    @property
    def is_chore(self) -> bool:
        """Whether it edited nothing, for a prompt that says next to nothing, such as "commit"."""
        has_edits = any(message.role == "edit" for message in self.messages)
        return not has_edits and score_substance(self.messages[0].text[:500]) < _MIN_SUBSTANCE

    @property
    def time(self) -> int:
        """When the turn ended."""
        return self.messages[-1].time


class TopicMatcher:
    """Measures texts against one topic, by the rarity of its words in the history."""

    def __init__(self, topic: PromptTopic, index: HistoryIndex | None, focus: str = "") -> None:
        """Without an `index`, all words are equally rare. With a `focus`, others count for less."""
        self.topic = topic
        self.focus = focus
        count = max(index.message_count if index else 0, _MIN_MESSAGE_COUNT)
        self.weights = {
            term: idf(index.doc_frequency("say", term) if index else 0, count)
            for term in split_terms(topic.text)
        }
        if focus_terms := set(split_terms(focus)):
            for term in self.weights.keys() - focus_terms:
                self.weights[term] *= _OUT_OF_FOCUS_WEIGHT
        self.word_count = topic.count_words(self.weights)
        self._forms = map_forms_to_terms(self.weights)
        self._total = sum(self.weights.values()) or 1.0
        self._scale = sqrt(self._total * idf(0, count))

    @property
    def passage_weights(self) -> dict[str, float]:
        """The weights for choosing what to quote, in which an error's cause counts most."""
        causes = {term for cause in self.topic.error_causes for term in cause}
        return {
            term: weight * (_OUT_OF_FOCUS_WEIGHT if causes and term not in causes else 1.0)
            for term, weight in self.weights.items()
        }

    def measure(self, *texts: str) -> Overlap:
        """Return the overlap of the topic with the densest stretch of some texts, read in order."""
        topic, forms = self.topic, self._forms
        terms = (term for text in texts for term in split_terms(text[:_MAX_TEXT_CHARS]))
        shared = [
            Occurrence(position, position + 1, forms[form], self.weights[forms[form]])
            for position, form in enumerate(terms)
            if form in forms
        ]
        is_same_error = any(_has_cause_in_order(shared, cause) for cause in topic.error_causes)
        has_cause = any(_has_most_of_cause(shared, cause) for cause in topic.error_causes)
        if not has_cause:
            # The words around a cause are those of the program's other errors too.
            shared = [word for word in shared if word.term not in topic.error_terms]
        weight, span = find_densest_span(shared, _SPAN_TERMS)
        matched = list(dict.fromkeys(word.term for word in span))
        words = topic.count_words(matched)
        return Overlap(
            weight / self._scale, weight / self._total, matched, words, has_cause, is_same_error
        )

    def measure_turn(self, messages: Sequence[Message]) -> Overlap:
        """Return the best overlap with a turn: its prompt and answer, or a step between."""
        speech = [message.text for message in messages[1:] if message.role in SPEECH_ROLES]
        prompt = messages[0].text
        answer = find_answer(messages)
        overlaps = [self.measure(prompt, answer.text if answer else "".join(speech[-1:]))]
        overlaps += map(self.measure, speech[-_MAX_MESSAGES_READ:-1])
        if failure := self.find_failure(messages):
            overlaps.append(self.measure(failure[1]))
        return max(overlaps, key=lambda overlap: (overlap.is_same_error, overlap.score))

    def find_failure(self, messages: Sequence[Message]) -> tuple[int, str] | None:
        """Return where a turn first has one of the topic's errors, and the line with it.

        That is in its prompt, or in what a command printed.
        """
        if not (causes := self.topic.error_causes):
            return None
        # A stem is spelled as its word begins, but for its last letter.
        marks = [max(cause, key=self._weigh_term)[:-1] for cause in causes]
        for position, message in enumerate(messages):
            text = message.output if message.role == "command" else "" if position else message.text
            if any(mark in text.lower() for mark in marks):
                lines = (line for line in text.splitlines() if any(map(line.lower().count, marks)))
                failures = (line for line in lines if re.search(_FAILURE_WORD, line))
                for line in islice(failures, _MAX_LINES_COMPARED):
                    if self.measure(line).is_same_error:
                        return position, line.strip()
        return None

    def _weigh_term(self, term: str) -> float:
        """Return a term's weight, or 0 if it is not the topic's."""
        return self.weights.get(term, 0.0)


class TurnSearch:
    """Searches a part of the history for the turns that match a topic."""

    def __init__(
        self, index: HistoryIndex, history: History, matcher: TopicMatcher, now: int
    ) -> None:
        self._index = index
        self._history = history
        self._matcher = matcher
        self._now = now
        self._words = _build_query_words(matcher, index)

    def find_turns(self, scope: HistoryFilter, project: str | None) -> list[PastTurn]:
        """Return the best turns of the sessions that search ranks first. `project` is favoured."""
        boosts = SessionBoosts(from_milliseconds(self._now), None, project)
        ranker = SessionRanker(self._index, self._history, self._words, boosts)
        page = next(ranker.rank_pages(scope), [])
        best_document = max((hit.matches[0].score for hit in page), default=0.0)
        # A long session ranks low as a whole, though one of its turns may be the best of all.
        ranked = page[:_MAX_SESSIONS] + [
            hit
            for hit in page[_MAX_SESSIONS : 2 * _MAX_SESSIONS]
            if hit.matches[0].score >= _BEST_DOCUMENT_SHARE * best_document
        ]
        return [
            turn._replace(relevance=hit.score / ranked[0].score)
            for hit in ranked
            for turn in islice(
                self._load_turns(self._load_blocks(hit.matches), scope), _MAX_TURNS_PER_SESSION
            )
        ]

    def find_typed_turns(self, scope: HistoryFilter, min_share: float) -> list[PastTurn]:
        """Return the turns in which the person's words match best, and those that they reply to.

        The words and what they reply to must have `min_share` of the topic.
        """
        query = self._words.build_query(self._index, {"say": 1.0})
        typed = scope._replace(kinds=("user",))
        best = self._index.search_best(query, typed, _MAX_TYPED_MATCHES)
        matches = (match for match in best if self._measure_document(match).share >= min_share)
        blocks = list(self._load_blocks(matches))
        before = [block._replace(turn=block.turn - 1) for block in blocks if block.turn > 1]
        return list(self._load_turns([*blocks, *before], scope))

    def list_sessions(self, scope: HistoryFilter) -> list[int]:
        """Return the rows of the sessions in `scope`, the latest first."""
        in_scope = self._index.count_by_session(Query.all_query(), scope)
        return [row for row in self._history.list_session_rows() if row in in_scope]

    def load_last_work(self, session: int, scope: HistoryFilter) -> PastTurn | None:
        """Return a session's last turn that was more than a chore, such as a commit."""
        speech = scope._replace(sessions=[session], kinds=MESSAGE_KINDS)
        matches = self._index.search_newest(Query.all_query(), speech, _MAX_MESSAGES_READ)
        turns = self._load_turns(self._load_blocks(sorted(matches, reverse=True)), scope)
        return next((turn for turn in turns if not turn.is_chore), None)

    def _measure_document(self, match: HistoryMatch) -> Overlap:
        """Return the topic's overlap with a document: a message, and the one before it."""
        block = self._history.load_block(match.block)
        if not block or match.position >= len(block.messages):
            return self._matcher.measure()
        before = self._history.find_preceding_message(block, match.position)
        return self._matcher.measure(
            before.text if before else "", block.messages[match.position].text
        )

    def _load_blocks(self, matches: Iterable[HistoryMatch]) -> Iterator[HistoryBlock]:
        """Yield the blocks of main threads that these documents are in."""
        blocks = (self._history.load_block(match.block) for match in matches)
        return (block for block in blocks if block and not block.messages[0].subagent)

    def _load_turns(
        self, blocks: Iterable[HistoryBlock], scope: HistoryFilter
    ) -> Iterator[PastTurn]:
        """Yield each turn that these blocks are of, once. Programs' turns are left out."""
        seen = set()
        for block in blocks:
            if (block.thread, block.turn) in seen:
                continue
            seen.add((block.thread, block.turn))
            messages = read_turn_before(self._history, block.thread, block.turn, scope.until)
            if messages and messages[0].origin != PROGRAM:
                session = self._history.load_sessions([block.session])[block.session]
                answer = find_answer(messages)
                overlap = self._matcher.measure_turn(messages)
                answer_score = self._matcher.measure(answer.text).score if answer else 0.0
                yield PastTurn(session, block, messages, overlap, answer_score)


def _build_query_words(matcher: TopicMatcher, index: HistoryIndex) -> QueryWords:
    """Return a topic's rarest words for a search, and before them all those of its focus."""
    words = parse_query_words(matcher.topic.text, index, expand=False)
    if not matcher.focus:
        return words
    focus = parse_query_words(matcher.focus, index, expand=False)
    others = [
        term._replace(weight=_OUT_OF_FOCUS_WEIGHT)
        for term in words.terms
        if term not in focus.terms
    ]
    return focus._replace(terms=focus.terms + others)


def find_answer(turn: Sequence[Message]) -> Message | None:
    """Return the answer that ended a turn, passing over brief replies to late notifications."""
    finals = [position for position, message in enumerate(turn) if message.final]
    if not finals:
        return None
    closing = takewhile(lambda message: message.role == "assistant", turn[finals[-1] :: -1])
    answers = [*closing, *(turn[position] for position in reversed(finals))]
    return max(answers, key=lambda answer: len(answer.text))


def read_turn_before(history: History, thread: int, turn: int, until: int | None) -> list[Message]:
    """Return the messages of a turn, without those from `until` on, which a replay must not see."""
    messages = history.read_turn(thread, turn)
    return [message for message in messages if not until or message.time < until]


def _has_most_of_cause(shared: Sequence[Occurrence], cause: list[str]) -> bool:
    """Return whether most of an error's cause stands together in `shared`, in any order."""
    words = [word._replace(weight=1.0) for word in shared if word.term in cause]
    count, _ = find_densest_span(words, _CAUSE_SPAN_FACTOR * len(cause))
    return count >= _MIN_CAUSE_SHARE * len(set(cause))


def _has_cause_in_order(shared: Sequence[Occurrence], cause: list[str]) -> bool:
    """Return whether `shared` has all of a distinctive cause, in order and close together.

    Small gaps are allowed, because a topic lacks the error's chore words and numbers.
    """
    if count_words(set(cause)) < _MIN_SAME_ERROR_WORDS:
        return False
    starts = (start for start, word in enumerate(shared) if word.term == cause[0])
    return any(
        [word.term for word in run] == cause and run[-1].end - run[0].start < 2 * len(cause)
        for run in (shared[start : start + len(cause)] for start in starts)
    )
