"""Find where an error stands in a prompt, a plan, a log or the agent's words, exactly or nearly."""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate, chain, pairwise
from typing import NamedTuple

from tantivy import Occur, Query

from backstory.agents.message import PLAN, SPEECH_ROLES, Message
from backstory.core.patterns import lazy_regex
from backstory.core.terms import split_terms
from backstory.history.analysis.errors import ErrorQuery, find_error_line, list_indexed_words
from backstory.history.reader import History, HistoryBlock
from backstory.search.history_index import (
    MESSAGE_KINDS,
    REST_FIELD,
    HistoryFilter,
    HistoryIndex,
    build_or_query,
    find_newest_blocks,
    idf,
)

PROMPT, LOG, AGENT = "prompt", "log", "agent"
SOURCES = (PROMPT, PLAN, LOG, AGENT)
"""Where an error may stand. The earlier the source, the surer it is that the turn was about it."""

_MAX_DOCUMENTS = 100
_MAX_TERMS = 24
_MAX_LINE_CHARS = 2_000
_MIN_TERMS = 3
_MIN_SHARE_OF_WEIGHT = 0.8
# Words that stand together as they do in the error tell a quotation from shared vocabulary.
_MIN_SHARE_OF_PAIRS = 0.5
_NAME = lazy_regex(
    r"(?<=['\"`‘“])[\w@./-]+(?=['\"`’”])|\b\w*(?:_|[a-z][A-Z]|[A-Za-z]\d)\w*|\b[A-Z]{5,}\b|\b\d+\b"
)


class ErrorMention(NamedTuple):
    """A line of a message that has an error, or nearly all of its words."""

    block: HistoryBlock
    message: Message
    line: str
    source: str
    """One of `SOURCES`."""
    is_exact: bool


class _ErrorMatcher:
    """Recognises one error, whose words count by their rarity."""

    def __init__(self, index: HistoryIndex, query: ErrorQuery, text: str) -> None:
        self._index = index
        self._query = query
        terms = split_terms(list_indexed_words(query.signature))[:_MAX_TERMS]
        self._pairs = set(pairwise(terms))
        self._weights = {
            term: idf(
                index.doc_frequency("say", term) + index.doc_frequency("out", term),
                index.document_count,
            )
            for term in terms
        }
        self._spare_weight = (1 - _MIN_SHARE_OF_WEIGHT) * sum(self._weights.values())
        # With another name or status, it is another error. The signature has 0 for other numbers.
        names = re.findall(r"\w+", " ".join(_NAME.findall(text)).lower())
        self._names = set(names).intersection(query.signature.split()) - {"0"}

    def build_query(self, fields: Sequence[str]) -> Query:
        """Build a query for the documents that have enough of the words in these fields."""
        clauses = [
            (Occur.Should, build_or_query(self._index.term_query(field, term) for field in fields))
            for term in self._weights
        ]
        totals = accumulate(sorted(self._weights.values()))
        required = sum(total > self._spare_weight for total in totals)
        return Query.boolean_query(clauses, minimum_number_should_match=required)

    def find_line(self, message: Message, source: str) -> tuple[str, bool]:
        """Return the message's line that has the error, or else "", and whether it is exact."""
        text = message.output if source == LOG else message.text
        signature, others = self._query
        if not all(find_error_line(text, other) for other in others):
            return "", False
        if line := find_error_line(text, signature):
            return line, True
        if len(self._weights) < _MIN_TERMS:
            return "", False
        # Less a word such as "failed", the agent's sentence is about the subject, not the error.
        spare_weight = 0.0 if source == AGENT else self._spare_weight
        lines = [line for line in map(str.strip, text.splitlines()) if line]
        wrapped = map(" ".join, pairwise(lines))  # An error may run on into the next line.
        near = (line for line in chain(lines, wrapped) if self._is_near(line, spare_weight))
        return next(near, ""), False

    def _is_near(self, line: str, spare_weight: float) -> bool:
        """Return whether a line has the error's names and nearly all its words, mostly in order."""
        lowered = line[:_MAX_LINE_CHARS].lower()
        # Stemming is slow, and most lines lack even how the words begin.
        unseen = (weight for term, weight in self._weights.items() if term[:2] not in lowered)
        if sum(unseen) > spare_weight:
            return False
        terms = split_terms(lowered)
        missing = sum(self._weights[term] for term in self._weights.keys() - terms)
        if missing > spare_weight or not self._names <= set(re.findall(r"\w+", lowered)):
            return False
        return len(self._pairs & set(pairwise(terms))) > _MIN_SHARE_OF_PAIRS * len(self._pairs)


def find_error_mentions(
    index: HistoryIndex,
    history: History,
    text: str,
    queries: Sequence[ErrorQuery],
    scope: HistoryFilter,
) -> list[ErrorMention]:
    """Return the mentions of the errors in `text`: the exact first, by source, the newest first.

    The output of a failed command is left out: `find_known_fixes` judges what followed it.
    """
    mentions = []
    for query in queries:
        matcher = _ErrorMatcher(index, query, text)
        for fields, kinds in (
            (("say",), MESSAGE_KINDS),
            (("out", REST_FIELD), ("command", "read", "tool")),
        ):
            words, within = matcher.build_query(fields), scope._replace(kinds=kinds)
            for block, message in _read_newest(index, history, words, within):
                if not (source := _name_source(message)):
                    continue
                line, is_exact = matcher.find_line(message, source)
                if line:
                    mentions.append(ErrorMention(block, message, line, source, is_exact))
    return sorted(mentions, key=lambda item: (not item.is_exact, SOURCES.index(item.source)))


def _read_newest(
    index: HistoryIndex, history: History, query: Query, scope: HistoryFilter
) -> Iterator[tuple[HistoryBlock, Message]]:
    """Yield the newest messages that match a query."""
    for block, positions in find_newest_blocks(index, history, query, scope, _MAX_DOCUMENTS):
        yield from ((block, block.messages[position]) for position in positions)


def _name_source(message: Message) -> str:
    """Return which of `SOURCES` a message is, or "" if it is none."""
    if message.role not in SPEECH_ROLES:
        return "" if message.failed or message.is_own_call else LOG
    if message.origin == PLAN:
        return PLAN
    return {"user": PROMPT, "assistant": AGENT}.get(message.role, "")
