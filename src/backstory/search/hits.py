"""Search the history: at most one hit a session, each with the passage that matched."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import islice

from backstory.agents.entries import SPEECH, Entry
from backstory.base.text import one_line, valid_unicode
from backstory.base.times import from_milliseconds
from backstory.history.sessions import Block, History
from backstory.search.periods import named_period
from backstory.search.postings import ANSWER, Match, Postings, Scope, idf
from backstory.search.query import Phrase, parse_phrases, parse_words
from backstory.search.ranking import Leanings, Ranked, Ranking
from backstory.search.snippets import Found, Snippet, excerpt, flattened, occurrences

ROLES = {
    "user": ("user",),
    "assistant": ("assistant", ANSWER, "task"),
    "tool": ("command", "read", "edit", "tool"),
    "command": ("command",),
    "edit": ("edit",),
}
_QUERY_AT_MOST = 20_000
_SNIPPET_WIDTH = 240
_PASSAGES_COMPARED = 3
# What a person or an agent said explains more than the same words in a command or a log.
_READABILITY = {"speech": 1.0, "call": 0.85, "output": 0.7}


@dataclass(frozen=True)
class Hit:
    ref: str
    kind: str
    id: str
    agent: str
    project: str
    time: datetime
    title: str
    snippet: str
    highlights: list[tuple[int, int]]
    """Where the query's words are in `snippet`, as character offsets."""
    role: str
    turn: int | None
    """None where the passage is a subagent's."""
    score: float


@dataclass(frozen=True)
class _Passage:
    snippet: Snippet
    entry: Entry
    turn: int
    merit: float


class Search:
    def __init__(
        self, postings: Postings, history: History, text: str, *, now: datetime, project: str | None
    ) -> None:
        """`project` is the one to favour."""
        text = valid_unicode(text[:_QUERY_AT_MOST])
        self._postings = postings
        self._history = history
        self._phrases = parse_phrases(text)
        self._words = parse_words(text, postings, loosely=True)
        leanings = Leanings(now, named_period(text, now), project)
        self._ranking = Ranking(postings, history, self._words, leanings)
        self._wanted = {
            form: (term.text, term.weight * self._rarity(term.text))
            for form, term in self._words.forms.items()
        }

    def _rarity(self, term: str) -> float:
        frequency = sum(self._postings.frequency(field, term) for field in ("say", "cmd"))
        return idf(frequency, self._postings.documents)

    def hits(self, scope: Scope) -> Iterator[Hit]:
        scope = scope._replace(not_places=tuple(self._history.hidden_places))
        for phrase in self._phrases:
            holders = self._postings.count_by_session(phrase.candidates(self._postings), scope)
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
                    role=entry.role,
                    turn=None if entry.subagent else passage.turn,
                    score=round(ranked.score, 4),
                )

    def _ranked(self, scope: Scope) -> Iterator[Ranked]:
        """Sessions that have the words; then, newest first, those with only the phrases."""
        remaining = set(scope.sessions or ())
        if self._words.terms:
            for ranked in self._ranking.sessions(scope):
                remaining.discard(ranked.row)
                yield ranked
        if remaining:
            rows = [row for row in self._history.rows() if row in remaining]
            for row, session in self._history.describe(rows).items():
                yield Ranked(0.0, row, session, [])

    def _passage(self, ranked: Ranked, scope: Scope) -> _Passage | None:
        """The passage to show; None if, on reading, the session does not match after all."""
        if self._phrases:
            passages = [self._phrase_passage(phrase, scope) for phrase in self._phrases]
            return passages[0] if all(passages) else None
        best = self._best(self._entries(ranked.matches[:_PASSAGES_COMPARED], scope))
        if best and best.merit:
            return best
        # The words were in the message before, which a filter has ruled out.
        others = self._entries(self._postings.top(self._ranking.query, scope, 200), scope)
        shown = (passage for place in others if (passage := self._best([place])) and passage.merit)
        is_filtered = scope.kinds or scope.since or scope.until
        return next(shown, None if is_filtered else best)

    def _phrase_passage(self, phrase: Phrase, scope: Scope) -> _Passage | None:
        matches = self._postings.top(phrase.candidates(self._postings), scope, 50_000)
        places = self._entries(sorted(matches, key=lambda match: match[2:]), scope)
        holding = (
            (block, entry)
            for block, entry in places
            if any(phrase.find(flattened(text, prose=False)) for text in (entry.text, entry.output))
        )
        return self._best(islice(holding, _PASSAGES_COMPARED), phrase)

    def _entries(self, matches: Iterable[Match], scope: Scope) -> Iterator[tuple[Block, Entry]]:
        """The entries whose text is in these documents."""
        for match in matches:
            block = self._history.block(match.block)
            if block and match.position < len(block.entries):
                entry = block.entries[match.position]
                if entry.own:
                    continue
                yield block, entry
                if entry.role in SPEECH and not scope.kinds:
                    leading = self._history.leading_up_to(block, match.position)
                    if leading and leading.time >= (scope.since or 0):
                        # A prompt follows the answer of the turn before its own.
                        yield block._replace(turn=block.turn - (entry.role == "user")), leading

    def _best(
        self, places: Iterable[tuple[Block, Entry]], phrase: Phrase | None = None
    ) -> _Passage | None:
        passages = [
            passage
            for block, entry in {entry.key: (block, entry) for block, entry in places}.values()
            for passage in self._passages_of(entry, block.turn, phrase)
        ]
        return max(passages, key=lambda passage: passage.merit, default=None)

    def _passages_of(self, entry: Entry, turn: int, phrase: Phrase | None) -> Iterator[_Passage]:
        is_speech = entry.role in SPEECH
        for sort, raw in (
            ("speech" if is_speech else "call", entry.text),
            ("output", entry.output),
        ):
            text = flattened(raw, prose=is_speech and phrase is None)
            found = occurrences(text, self._wanted)
            if phrase:
                if not (quoted := phrase.find(text)):
                    continue
                found = sorted([*found, Found(*quoted.span(), "", 1000.0)])
            if not text:
                continue
            if sort == "output":
                lead = f"{one_line(entry.text, _SNIPPET_WIDTH // 4)} → "
                part = excerpt(text, found, _SNIPPET_WIDTH - len(lead))
                moved = [(start + len(lead), end + len(lead)) for start, end in part.highlights]
                snippet = Snippet(lead + part.text, moved, part.weight)
            else:
                snippet = excerpt(text, found, _SNIPPET_WIDTH)
            yield _Passage(snippet, entry, turn, snippet.weight * _READABILITY[sort])
