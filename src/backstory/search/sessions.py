"""Search the history: at most one hit a session, each with the passage that matched."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from itertools import chain, islice
from typing import TYPE_CHECKING

from tantivy import Query

from backstory.agents.message import SPEECH_ROLES, Message
from backstory.core.text import replace_surrogates, shorten_line
from backstory.core.time import from_milliseconds
from backstory.history.reader import History, HistoryBlock
from backstory.search.history_index import ANSWER_KIND, HistoryFilter, HistoryIndex, HistoryMatch
from backstory.search.model import SNIPPET_WIDTH, Hit
from backstory.search.query import (
    MAX_QUERY_CHARS,
    Phrase,
    is_only_about_time,
    parse_period,
    parse_phrases,
    parse_query_words,
)
from backstory.search.ranking import RankedSession, SessionBoosts, SessionRanker
from backstory.search.snippets import (
    Occurrence,
    Snippet,
    find_occurrences,
    flatten_text,
    make_snippet,
)

if TYPE_CHECKING:
    from backstory.search.semantic.vectors import SemanticQuery


_PASSAGES_COMPARED = 3
_PHRASE_WEIGHT = 1000.0
_CONCLUSION_WIDTH = 200
_READ_CHARACTERS, _READ_WIDTH = 20_000, 560
# An answer explains more than the same words in narration, a command or a log.
_READABILITY = {"answer": 1.0, "user": 0.95, "assistant": 0.85, "task": 0.8}
_CALL_READABILITY, _OUTPUT_READABILITY = 0.65, 0.6


@dataclass(frozen=True)
class _Passage:
    snippet: Snippet
    entry: Message
    block: HistoryBlock
    merit: float


class SessionSearch:
    def __init__(
        self,
        postings: HistoryIndex,
        history: History,
        text: str,
        *,
        now: datetime,
        project: str | None,
        make_semantic_query: "Callable[[str], SemanticQuery | None] | None" = None,
    ) -> None:
        """`project` is the one to favour. `meaning` is asked only where it can help."""
        text = replace_surrogates(text[:MAX_QUERY_CHARS])
        self._postings = postings
        self._history = history
        self._meaning = (
            partial(make_semantic_query, text) if make_semantic_query and text.strip() else None
        )
        self._phrases = parse_phrases(text)
        self._words = parse_query_words(text, postings, expand=True)
        period = parse_period(text, now)
        is_only_period = period and not self._phrases and is_only_about_time(text)
        # "What did I do yesterday?" has no words to look for, so it lists that time's sessions.
        self._lists_period = period.to_millisecond_range(now) if period and is_only_period else None
        leanings = SessionBoosts(now, period, project)
        self._ranking = SessionRanker(postings, history, self._words, leanings)
        rarities = self._words.idf_weights(postings)
        self._wanted = {
            form: (term.text, rarities[term.text])
            for form, term in self._words.terms_by_form.items()
        }

    def find_hits(self, scope: HistoryFilter) -> Iterator[Hit]:
        scope = scope._replace(
            excluded_checkout_ids=tuple(self._history.projects.hidden_checkout_ids)
        )
        if self._lists_period:
            since, until = self._lists_period
            scope = scope.limit_to_period(since, until)
            scope = scope._replace(
                sessions=list(self._postings.count_by_session(Query.all_query(), scope))
            )
        for phrase in self._phrases:
            holders = self._postings.count_by_session(
                phrase.build_candidate_query(self._postings), scope
            )
            if not holders:
                return
            scope = scope._replace(sessions=list(holders))
        for ranked in self._ranked(scope):
            if passage := self._passage(ranked, scope._replace(sessions=[ranked.row])):
                session, entry = ranked.session, passage.entry
                yield Hit(
                    ref=session.ref,
                    kind="session",
                    id=session.id,
                    agent=session.agent,
                    project=session.project,
                    time=from_milliseconds(entry.time),
                    title=session.title,
                    snippet=passage.snippet.text,
                    highlights=passage.snippet.highlights,
                    conclusion=self._conclusion(passage),
                    role=entry.role,
                    turn=None if entry.subagent else passage.block.turn,
                    score=round(ranked.score, 4),
                )

    def _conclusion(self, passage: _Passage) -> str:
        answer = None if passage.entry.final else self._history.find_turn_answer(passage.block)
        opening = answer.text[: _CONCLUSION_WIDTH * 8] if answer else ""
        return shorten_line(flatten_text(opening, strip_markup=True), _CONCLUSION_WIDTH)

    def _ranked(self, scope: HistoryFilter) -> Iterator[RankedSession]:
        """Sessions that have the words; then, newest first, those with only the phrases."""
        remaining = set(scope.sessions or ())
        is_plain = not (self._phrases or self._lists_period or scope.kinds)
        if is_plain and self._meaning and (meaning := self._meaning()):
            yield from meaning.rank_sessions(self._ranking, self._postings, scope, self._around)
        elif self._words.terms and not self._lists_period:
            for ranked in chain.from_iterable(self._ranking.rank_pages(scope)):
                remaining.discard(ranked.row)
                yield ranked
        if remaining:
            rows = [row for row in self._history.list_session_rows() if row in remaining]
            for row, session in self._history.load_sessions(rows).items():
                yield RankedSession(0.0, row, session, [])

    def _around(self, match: HistoryMatch) -> str:
        """As much of a document as a cross-encoder reads, where it has most of the query."""
        entries = [entry for _, entry in self._entries([match], HistoryFilter())]
        whole = " ".join(
            f"{one.text[:_READ_CHARACTERS]} {one.output[:_READ_CHARACTERS]}"
            for one in reversed(entries)
        )
        text = flatten_text(whole, strip_markup=True)
        return make_snippet(text, find_occurrences(text, self._wanted), _READ_WIDTH).text

    def _passage(self, ranked: RankedSession, scope: HistoryFilter) -> _Passage | None:
        """The passage to show; None if, on reading, the session does not match after all."""
        if self._phrases:
            passages = [self._phrase_passage(phrase, scope) for phrase in self._phrases]
            return passages[0] if all(passages) else None
        if self._lists_period:
            first = self._postings.search_best(
                Query.all_query(), scope._replace(kinds=scope.kinds or ("user",)), 1
            )
            return self._best(self._entries(first, scope))
        matches = ranked.matches[:_PASSAGES_COMPARED]
        if not matches[0].score:  # It was found by its meaning.
            return self._best(self._entries(matches, scope))
        if not scope.kinds:
            spoken = scope._replace(kinds=("user", ANSWER_KIND))
            matches += self._postings.search_best(self._ranking.query, spoken, _PASSAGES_COMPARED)
        best = self._best(self._entries(matches, scope))
        if best and best.merit:
            return best
        # The words were in the message before, which a filter has ruled out.
        others = self._entries(self._postings.search_best(self._ranking.query, scope, 200), scope)
        shown = (passage for place in others if (passage := self._best([place])) and passage.merit)
        is_filtered = scope.kinds or scope.since or scope.until
        return next(shown, None if is_filtered else best)

    def _phrase_passage(self, phrase: Phrase, scope: HistoryFilter) -> _Passage | None:
        matches = self._postings.search_best(
            phrase.build_candidate_query(self._postings), scope, 50_000
        )
        places = self._entries(sorted(matches, key=lambda match: match[2:]), scope)
        holding = (
            (block, entry)
            for block, entry in places
            if any(
                phrase.find(flatten_text(text, strip_markup=False))
                for text in (entry.text, entry.output, entry.replaced)
            )
        )
        return self._best(islice(holding, _PASSAGES_COMPARED), phrase)

    def _entries(
        self, matches: Iterable[HistoryMatch], scope: HistoryFilter
    ) -> Iterator[tuple[HistoryBlock, Message]]:
        """The entries whose text is in these documents."""
        for match in matches:
            block = self._history.load_block(match.block)
            if block and match.position < len(block.messages):
                entry = block.messages[match.position]
                if entry.is_own_call:
                    continue
                yield block, entry
                if entry.role in SPEECH_ROLES and not scope.kinds:
                    leading = self._history.find_preceding_message(block, match.position)
                    if leading and leading.time >= (scope.since or 0):
                        # A prompt follows the answer of the turn before its own.
                        yield block._replace(turn=block.turn - (entry.role == "user")), leading

    def _best(
        self, places: Iterable[tuple[HistoryBlock, Message]], phrase: Phrase | None = None
    ) -> _Passage | None:
        passages = [
            passage
            for block, entry in {entry.key: (block, entry) for block, entry in places}.values()
            for passage in self._passages_of(entry, block, phrase)
        ]
        return max(passages, key=lambda passage: passage.merit, default=None)

    def _passages_of(
        self, entry: Message, block: HistoryBlock, phrase: Phrase | None
    ) -> Iterator[_Passage]:
        is_speech = entry.role in SPEECH_ROLES
        subject = entry.text if is_speech else _without_folder(entry.text, entry.cwd)
        if phrase and not phrase.find(subject):
            subject = entry.text
        readability = _READABILITY.get("answer" if entry.final else entry.role, _CALL_READABILITY)
        for raw, lead, worth in (
            (subject, "", readability),
            (entry.output, f"{shorten_line(subject, SNIPPET_WIDTH // 4)} → ", _OUTPUT_READABILITY),
            (
                entry.replaced,
                f"{shorten_line(subject, SNIPPET_WIDTH // 4)}, removed: ",
                _OUTPUT_READABILITY,
            ),
        ):
            if not (text := flatten_text(raw, strip_markup=is_speech and phrase is None)):
                continue
            found = find_occurrences(text, self._wanted)
            if phrase:
                if not (quoted := phrase.find(text)):
                    continue
                found = sorted([*found, Occurrence(*quoted.span(), "", _PHRASE_WEIGHT)])
            part = make_snippet(text, found, SNIPPET_WIDTH - len(lead))
            moved = [(start + len(lead), end + len(lead)) for start, end in part.highlights]
            yield _Passage(
                Snippet(lead + part.text, moved, part.weight), entry, block, part.weight * worth
            )


def _without_folder(text: str, cwd: str) -> str:
    """Agents spell out the project's folder in most paths and commands."""
    if len(cwd) < 2:
        return text
    return text.removeprefix(f"cd {cwd} && ").removeprefix(f"cd {cwd}\n").replace(f"{cwd}/", "")
