"""Search the history: at most one hit a session, each with the passage that matched."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from itertools import chain, islice
from typing import TYPE_CHECKING

from tantivy import Query

from backstory.agents.message import SPEECH_ROLES, Message
from backstory.core.text import shorten_line
from backstory.core.time import from_milliseconds
from backstory.history.reader import History, HistoryBlock
from backstory.history.titles import describe_prompt
from backstory.search.history_index import (
    ANSWER_KIND,
    MESSAGE_KINDS,
    UNBOUNDED,
    HistoryFilter,
    HistoryIndex,
    HistoryMatch,
)
from backstory.search.model import SNIPPET_WIDTH, Hit
from backstory.search.periods import parse_question
from backstory.search.query import Phrase, parse_phrases, parse_query_words
from backstory.search.ranking import RankedSession, SessionBoosts, SessionRanker
from backstory.search.snippets import (
    PHRASE_WEIGHT,
    Occurrence,
    Snippet,
    find_occurrences,
    flatten_text,
    make_snippet,
)

if TYPE_CHECKING:
    from backstory.search.semantic.vectors import SemanticQuery


_PASSAGES_COMPARED = 3
_MAX_TURNS_BACK = 4
_MAX_FALLBACK_DOCUMENTS = 200
_MAX_PHRASE_DOCUMENTS = 50_000
_CONCLUSION_WIDTH = 200
_RERANK_WIDTH = 560
_MAX_RERANK_SOURCE_CHARS = 20_000
# An answer explains more than the same words in narration, a command or a log.
_SPEECH_READABILITY = {"answer": 1.0, "user": 0.95, "assistant": 0.85, "task": 0.8}
_CALL_READABILITY = 0.65
_OUTPUT_READABILITY = 0.6


@dataclass(frozen=True)
class _Passage:
    """A snippet that could be shown for a session, and the message that it is from."""

    snippet: Snippet
    message: Message
    block: HistoryBlock
    score: float
    """The snippet's weight times its readability; 0 if it has none of the query."""


class SessionSearch:
    """One query against the history."""

    def __init__(
        self,
        index: HistoryIndex,
        history: History,
        text: str,
        *,
        now: datetime,
        project: str | None,
        make_semantic_query: "Callable[[str], SemanticQuery | None] | None" = None,
    ) -> None:
        """Parse the query. Sessions of `project` get a bonus.

        `make_semantic_query` loads a model, so it is called only where meaning can help.
        """
        question = parse_question(text, now)
        text, period, self._wants_ending = question
        self._index = index
        self._history = history
        self._make_semantic_query = (
            partial(make_semantic_query, text) if make_semantic_query and text.strip() else None
        )
        self._phrases = parse_phrases(text)
        self._words = parse_query_words(text, index, expand=True)
        # "What did I do yesterday?" has no words to look for, so it lists that period's sessions.
        self._listed_period: tuple[int, int] | None = None
        if question.wants_list:
            self._listed_period = period.to_millisecond_range(now) if period else (0, UNBOUNDED)
        boosts = SessionBoosts(now, period, project)
        self._ranker = SessionRanker(index, history, self._words, boosts)
        rarities = self._words.idf_weights(index)
        self._forms = {
            form: (term.text, rarities[term.text])
            for form, term in self._words.terms_by_form.items()
        }

    def find_hits(self, scope: HistoryFilter) -> Iterator[Hit]:
        """Yield a hit for each matching session, the best first, leaving out excluded checkouts."""
        index = self._index
        hidden = tuple(self._history.projects.hidden_checkout_ids)
        scope = scope._replace(excluded_checkout_ids=hidden)
        if self._listed_period:
            scope = scope.limit_to_period(*self._listed_period)
            scope = scope._replace(sessions=list(index.count_by_session(Query.all_query(), scope)))
        for phrase in self._phrases:
            candidates = index.count_by_session(phrase.build_candidate_query(index), scope)
            if not candidates:
                return
            scope = scope._replace(sessions=list(candidates))
        for ranked in self._rank_sessions(scope):
            if passage := self._choose_passage(ranked, scope._replace(sessions=[ranked.row])):
                session, message = ranked.session, passage.message
                yield Hit(
                    ref=session.ref,
                    kind="session",
                    id=session.id,
                    agent=session.agent,
                    project=session.project,
                    time=from_milliseconds(message.time),
                    title=self._describe_turn(passage.block) or session.title,
                    session_title=session.title,
                    origin=message.resolve_origin(),
                    snippet=passage.snippet.text,
                    highlights=passage.snippet.highlights,
                    conclusion=self._read_conclusion(passage),
                    role=message.role,
                    turn=None if message.subagent else passage.block.turn,
                    score=round(ranked.score, 4),
                )

    def _describe_turn(self, block: HistoryBlock) -> str:
        """Return what a block's turn was about, or "" if the session's title says that.

        A prompt such as "yes, do it" goes on with the subject of an earlier turn.
        """
        for turn, prompt in self._history.read_prompts_back_from(block, _MAX_TURNS_BACK):
            if turn > 1 and (heading := describe_prompt(prompt)):
                return heading
        return ""

    def _read_conclusion(self, passage: _Passage) -> str:
        """Return the start of the answer to the passage's turn, unless the passage is from it."""
        answer = None if passage.message.final else self._history.find_turn_answer(passage.block)
        opening = answer.text[: _CONCLUSION_WIDTH * 8] if answer else ""
        return shorten_line(flatten_text(opening, strip_markup=True), _CONCLUSION_WIDTH)

    def _rank_sessions(self, scope: HistoryFilter) -> Iterator[RankedSession]:
        """Yield the matching sessions by score, then the rest of `scope.sessions`, newest first.

        The rest have only the quoted phrases, or lie in the period that is being listed.
        """
        remaining = set(scope.sessions or ())
        semantic_query = None
        if self._make_semantic_query and not (self._phrases or scope.kinds):
            semantic_query = self._make_semantic_query()
        if semantic_query:
            yield from semantic_query.rank_sessions(
                self._ranker, self._index, scope, self._read_for_reranker
            )
        elif self._words.terms:
            for ranked in chain.from_iterable(self._ranker.rank_pages(scope)):
                remaining.discard(ranked.row)
                yield ranked
        if remaining:
            rows = [
                row
                for row in self._history.list_session_rows(with_programs=True)
                if row in remaining
            ]
            for row, session in self._history.load_sessions(rows).items():
                yield RankedSession(score=0.0, row=row, session=session, matches=[])

    def _read_for_reranker(self, match: HistoryMatch) -> str:
        """Return the part of a document with most of the query, short enough for the reranker."""
        messages = [message for _, message in self._load_messages([match], HistoryFilter())]
        whole = " ".join(
            f"{message.text[:_MAX_RERANK_SOURCE_CHARS]} {message.output[:_MAX_RERANK_SOURCE_CHARS]}"
            for message in reversed(messages)
        )
        text = flatten_text(whole, strip_markup=True)
        return make_snippet(text, find_occurrences(text, self._forms), _RERANK_WIDTH).text

    def _choose_passage(self, ranked: RankedSession, scope: HistoryFilter) -> _Passage | None:
        """Choose the passage to show for a session, or None if its text turns out not to match."""
        index, query = self._index, self._ranker.query
        if self._phrases:
            passages = [self._find_phrase_passage(phrase, scope) for phrase in self._phrases]
            return passages[0] if all(passages) else None
        if self._wants_ending:
            return self._find_last_passage(scope._replace(kinds=scope.kinds or MESSAGE_KINDS))
        if self._listed_period:
            shown_scope = scope._replace(kinds=scope.kinds or ("user", "task"))
            matches = index.search_best(Query.all_query(), shown_scope, 1)
            return self._pick_best_passage(self._load_messages(matches, scope))
        matches = ranked.matches[:_PASSAGES_COMPARED]
        if not matches[0].score:  # The session was found by meaning alone.
            return self._pick_best_passage(self._load_messages(matches, scope))
        if not scope.kinds:
            speech_scope = scope._replace(kinds=("user", "task", ANSWER_KIND))
            matches += index.search_best(query, speech_scope, _PASSAGES_COMPARED)
        best = self._pick_best_passage(self._load_messages(matches, scope))
        if best and best.score:
            return best
        # The words were in the preceding message, which a filter has ruled out. Look further.
        matches = index.search_best(query, scope, _MAX_FALLBACK_DOCUMENTS)
        for block, message in self._load_messages(matches, scope):
            passage = self._pick_best_passage([(block, message)])
            if passage and passage.score:
                return passage
        is_filtered = scope.kinds or scope.since or scope.until
        return None if is_filtered else best

    def _find_last_passage(self, scope: HistoryFilter) -> _Passage | None:
        """Return the last thing in `scope` that was said in a session's main thread."""
        matches = self._index.search_newest(Query.all_query(), scope, _MAX_FALLBACK_DOCUMENTS)
        matches.sort(reverse=True)  # Messages of the same time are in their order in the archive.
        messages = self._load_messages(matches, scope)
        main_thread = ((block, message) for block, message in messages if not message.subagent)
        return self._pick_best_passage(islice(main_thread, 1))

    def _find_phrase_passage(self, phrase: Phrase, scope: HistoryFilter) -> _Passage | None:
        """Return the best passage among the earliest few messages that really have the phrase."""

        def has_phrase(message: Message) -> bool:
            texts = (message.text, message.output, message.replaced)
            return any(phrase.find(flatten_text(text, strip_markup=False)) for text in texts)

        query = phrase.build_candidate_query(self._index)
        matches = self._index.search_best(query, scope, _MAX_PHRASE_DOCUMENTS)
        matches.sort(key=lambda match: (match.block, match.position))
        messages = self._load_messages(matches, scope)
        with_phrase = ((block, message) for block, message in messages if has_phrase(message))
        return self._pick_best_passage(islice(with_phrase, _PASSAGES_COMPARED), phrase)

    def _load_messages(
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

    def _pick_best_passage(
        self, messages: Iterable[tuple[HistoryBlock, Message]], phrase: Phrase | None = None
    ) -> _Passage | None:
        """Return the highest scoring passage of these messages, which must show any `phrase`."""
        distinct = {message.key: (block, message) for block, message in messages}
        passages: list[_Passage] = []
        for block, message in distinct.values():
            passages += self._build_passages(message, block, phrase)
        return max(passages, key=lambda passage: passage.score, default=None)

    def _build_passages(
        self, message: Message, block: HistoryBlock, phrase: Phrase | None
    ) -> Iterator[_Passage]:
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
            yield _Passage(snippet, message, block, excerpt.weight * readability)


def _strip_cwd(text: str, cwd: str) -> str:
    """Remove the working folder, which agents spell out in most paths and commands."""
    if len(cwd) < 2:
        return text
    return text.removeprefix(f"cd {cwd} && ").removeprefix(f"cd {cwd}\n").replace(f"{cwd}/", "")
