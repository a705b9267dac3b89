"""Choose the passage of a session that shows best why it matched a query."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

from tantivy import Query

from backstory.agents.message import SPEECH_ROLES, Message
from backstory.core.text import shorten_line
from backstory.history.reader import History, HistoryBlock
from backstory.search.history_index import (
    ANSWER_KIND,
    MESSAGE_KINDS,
    HistoryFilter,
    HistoryIndex,
    HistoryMatch,
)
from backstory.search.model import SNIPPET_WIDTH
from backstory.search.query import Phrase
from backstory.search.ranking import RankedSession
from backstory.search.snippets import (
    PHRASE_WEIGHT,
    Occurrence,
    Snippet,
    find_occurrences,
    flatten_text,
    make_snippet,
)

_PASSAGES_COMPARED = 3
_MAX_FALLBACK_DOCUMENTS = 200
_MAX_PHRASE_DOCUMENTS = 50_000
_RERANK_WIDTH = 560
_MAX_RERANK_SOURCE_CHARS = 20_000
# An answer explains more than the same words in narration, a command or a log.
_SPEECH_READABILITY = {"answer": 1.0, "user": 0.95, "assistant": 0.85, "task": 0.8}
_CALL_READABILITY = 0.65
_OUTPUT_READABILITY = 0.6


@dataclass(frozen=True)
class Passage:
    """A snippet that could be shown for a session, and the message that it is from."""

    snippet: Snippet
    message: Message
    block: HistoryBlock
    score: float
    """The snippet's weight times its readability; 0 if it has none of the query."""
    is_reason: bool = False


class PassageChooser:
    """Reads the passages that match one query."""

    def __init__(
        self,
        index: HistoryIndex,
        history: History,
        query: Query,
        forms: Mapping[str, tuple[str, float]],
        *,
        phrases: Sequence[Phrase],
        wants_ending: bool,
        is_listing: bool,
    ) -> None:
        """Keep the query. `forms` is as for `find_occurrences`."""
        self._index = index
        self._history = history
        self.query = query
        self._forms = forms
        self._phrases = phrases
        self._wants_ending = wants_ending
        self._is_listing = is_listing

    def quote(self, text: str, message: Message, block: HistoryBlock) -> Passage:
        """Return a passage that is all of `text`, with the query's words highlighted."""
        text = flatten_text(text, strip_markup=True)
        snippet = make_snippet(text, find_occurrences(text, self._forms), len(text))
        return Passage(snippet, message, block, snippet.weight)

    def read_for_reranker(self, match: HistoryMatch) -> str:
        """Return the part of a document with most of the query, short enough for the reranker."""
        messages = [message for _, message in self.load_messages([match], HistoryFilter())]
        whole = " ".join(
            f"{message.text[:_MAX_RERANK_SOURCE_CHARS]} {message.output[:_MAX_RERANK_SOURCE_CHARS]}"
            for message in reversed(messages)
        )
        text = flatten_text(whole, strip_markup=True)
        return make_snippet(text, find_occurrences(text, self._forms), _RERANK_WIDTH).text

    def choose_passage(self, ranked: RankedSession, scope: HistoryFilter) -> Passage | None:
        """Choose the passage to show for a session, or None if its text turns out not to match."""
        index, query = self._index, self.query
        if self._phrases:
            passages = [self._find_phrase_passage(phrase, scope) for phrase in self._phrases]
            return passages[0] if all(passages) else None
        if self._wants_ending:
            return self._find_last_passage(scope._replace(kinds=scope.kinds or MESSAGE_KINDS))
        if self._is_listing:
            shown_scope = scope._replace(kinds=scope.kinds or ("user", "task"))
            matches = index.search_best(Query.all_query(), shown_scope, 1)
            return self.pick_best_passage(self.load_messages(matches, scope))
        matches = ranked.matches[:_PASSAGES_COMPARED]
        if not matches[0].score:  # The session was found by meaning alone.
            return self.pick_best_passage(self.load_messages(matches, scope))
        if not scope.kinds:
            speech_scope = scope._replace(kinds=("user", "task", ANSWER_KIND))
            matches += index.search_best(query, speech_scope, _PASSAGES_COMPARED)
        best = self.pick_best_passage(self.load_messages(matches, scope))
        if best and best.score:
            return best
        # The words were in the preceding message, which a filter has ruled out. Look further.
        matches = index.search_best(query, scope, _MAX_FALLBACK_DOCUMENTS)
        for block, message in self.load_messages(matches, scope):
            passage = self.pick_best_passage([(block, message)])
            if passage and passage.score:
                return passage
        is_filtered = scope.kinds or scope.since or scope.until
        return None if is_filtered else best

    def _find_last_passage(self, scope: HistoryFilter) -> Passage | None:
        """Return the last thing in `scope` that was said in a session's main thread."""
        matches = self._index.search_newest(Query.all_query(), scope, _MAX_FALLBACK_DOCUMENTS)
        matches.sort(reverse=True)  # Messages of the same time are in their order in the archive.
        messages = self.load_messages(matches, scope)
        main_thread = ((block, message) for block, message in messages if not message.subagent)
        return self.pick_best_passage(islice(main_thread, 1))

    def _find_phrase_passage(self, phrase: Phrase, scope: HistoryFilter) -> Passage | None:
        """Return the best passage among the earliest few messages that really have the phrase."""

        def has_phrase(message: Message) -> bool:
            texts = (message.text, message.output, message.replaced)
            return any(phrase.find(flatten_text(text, strip_markup=False)) for text in texts)

        query = phrase.build_candidate_query(self._index)
        matches = self._index.search_best(query, scope, _MAX_PHRASE_DOCUMENTS)
        matches.sort(key=lambda match: (match.block, match.position))
        messages = self.load_messages(matches, scope)
        with_phrase = ((block, message) for block, message in messages if has_phrase(message))
        return self.pick_best_passage(islice(with_phrase, _PASSAGES_COMPARED), phrase)

    def load_messages(
        self, matches: Iterable[HistoryMatch], scope: HistoryFilter
    ) -> Iterator[tuple[HistoryBlock, Message]]:
        """Yield each document's message, then the message indexed with it if `scope` allows."""
        for match in matches:
            block = self._history.load_block(match.block)
            if not block or match.position >= len(block.messages):
                continue
            message = block.messages[match.position]
            if message.is_own_call:
                continue
            yield block, message
            if message.role in SPEECH_ROLES and not scope.kinds:
                preceding = self._history.find_preceding_message(block, match.position)
                if preceding and preceding.time >= (scope.since or 0):
                    # A prompt follows the answer of the turn before its own.
                    turn = block.turn - 1 if message.opens_turn else block.turn
                    yield block._replace(turn=turn), preceding

    def pick_best_passage(
        self, messages: Iterable[tuple[HistoryBlock, Message]], phrase: Phrase | None = None
    ) -> Passage | None:
        """Return the highest scoring passage of these messages, which must show any `phrase`."""
        distinct = {message.key: (block, message) for block, message in messages}
        passages: list[Passage] = []
        for block, message in distinct.values():
            passages += self._build_passages(message, block, phrase)
        return max(passages, key=lambda passage: passage.score, default=None)

    def _build_passages(
        self, message: Message, block: HistoryBlock, phrase: Phrase | None
    ) -> Iterator[Passage]:
        """Yield a passage each from a message's text, its output and the code that it replaced.

        Empty parts are skipped, and so are those that lack `phrase`, if one is given.
        """
        is_speech = message.role in SPEECH_ROLES
        subject = message.text if is_speech else _strip_cwd(message.text, message.cwd)
        if phrase and not phrase.find(subject):
            subject = message.text
        role = "answer" if message.final else message.role
        label = shorten_line(subject, SNIPPET_WIDTH // 4)
        for part, prefix, readability in (
            (subject, "", _SPEECH_READABILITY.get(role, _CALL_READABILITY)),
            (message.output, "" if is_speech else f"{label} → ", _OUTPUT_READABILITY),
            (message.replaced, f"{label}, removed: ", _OUTPUT_READABILITY),
        ):
            if not (text := flatten_text(part, strip_markup=is_speech and phrase is None)):
                continue
            occurrences = find_occurrences(text, self._forms)
            if phrase:
                if not (match := phrase.find(text)):
                    continue
                occurrences = sorted([*occurrences, Occurrence(*match.span(), "", PHRASE_WEIGHT)])
            shift = len(prefix)
            excerpt = make_snippet(text, occurrences, SNIPPET_WIDTH - shift)
            highlights = [(start + shift, end + shift) for start, end in excerpt.highlights]
            snippet = Snippet(prefix + excerpt.text, highlights, excerpt.weight)
            yield Passage(snippet, message, block, excerpt.weight * readability)


def _strip_cwd(text: str, cwd: str) -> str:
    """Remove the working folder, which agents spell out in most paths and commands."""
    if len(cwd) < 2:
        return text
    return text.removeprefix(f"cd {cwd} && ").removeprefix(f"cd {cwd}\n").replace(f"{cwd}/", "")
