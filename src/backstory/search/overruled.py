"""Find out whether a turn was overruled later, in its own session or in another.

This is worked out for the few turns that are shown. The turns around one are read in order; those
further off that may undo it are found through the index.
"""

from collections.abc import Iterable, Iterator
from functools import cache, lru_cache, partial
from typing import TYPE_CHECKING

from tantivy import Query

from backstory.agents.message import Message
from backstory.core.terms import split_terms
from backstory.core.text import shorten_line
from backstory.core.time import from_milliseconds
from backstory.history.analysis.changes import FileLine, LineChanges
from backstory.history.analysis.objections import UNDO_WORDS, asks_to_undo
from backstory.history.analysis.prose import extract_prose
from backstory.history.analysis.reasons import CLEAR_REASON_SCORE, extract_result, find_reason
from backstory.history.analysis.verdicts import (
    MAX_CHORES_BETWEEN,
    VerdictFinder,
    judge_by_later_turn,
    list_commit_ids,
)
from backstory.history.reader import History, Session
from backstory.history.turns import (
    MainThread,
    TurnId,
    find_next_session,
    has_session_ended_between,
)
from backstory.search.history_index import (
    REST_FIELD,
    HistoryFilter,
    HistoryIndex,
    build_and_query,
    build_or_query,
)

if TYPE_CHECKING:
    from backstory.history.access import Overruling

_MAX_KEPT_TURNS = 64
_CANDIDATES = 3  # Of each kind of evidence.
_MAX_REVERTS = 20
_MAX_TERMS = 12
_MAX_LINES = 30
_MAX_FILES = 3
_MAX_WORDS_CHARS = 360
_MAX_OUTCOME_CHARS = 240


class OverrulingLookup:
    """Answers for any turn what overruled it. Without an index, only nearby turns are looked at."""

    def __init__(self, history: History, index: HistoryIndex | None) -> None:
        self._history = history
        self._index = index
        self._get_thread = cache(partial(MainThread, history))
        self._read_turn = lru_cache(_MAX_KEPT_TURNS)(MainThread.read_turn)
        self._undo_terms = split_terms(UNDO_WORDS)

    def read_turn(self, turn: TurnId) -> list[Message]:
        """Return a turn's messages. The turns that were read last are kept."""
        return self._read_turn(self._get_thread(turn.session), turn.turn)

    def find(self, turn: TurnId) -> "Overruling | None":
        """Return what overruled a turn, or None if its result stands."""
        found = self.judge(turn)
        return self._describe(turn, *found) if found else None

    def judge(self, turn: TurnId) -> tuple[str, TurnId] | None:
        """Return the kind of the verdict on a turn and which turn gave it, or None."""
        if not (self.read_turn(turn) and turn.turn):
            return None
        return self._judge_by_next_turns(turn) or self._judge_by_distant_turns(turn)

    def _find_turn_at(self, session: int, time: int) -> TurnId:
        """Return the turn that a session was in at a time."""
        return TurnId(session, self._get_thread(session).find_turn_at(time))

    def _replay(self, turn: TurnId, last: int) -> tuple[VerdictFinder, list[int]]:
        """Judge the turns from about `turn` to `last`, and list them as the finder counts."""
        finder = VerdictFinder()
        numbers = [0]
        # Only a chore shares the fate of the work before it.
        has_edits = any(message.role == "edit" for message in self.read_turn(turn))
        first = turn.turn if has_edits else max(1, turn.turn - MAX_CHORES_BETWEEN)
        for number in range(first, last + 1):
            for message in self.read_turn(turn._replace(turn=number)):
                finder.add(message)
                if message.opens_turn:
                    numbers.append(number)
        return finder, numbers

    def _judge_by_next_turns(self, turn: TurnId) -> tuple[str, TurnId] | None:
        """Return the kind of a verdict on a turn from those just after it, and which gave it."""
        finder, numbers = self._replay(turn, turn.turn + MAX_CHORES_BETWEEN + 1)
        for verdict in finder.verdicts:
            if turn.turn in (numbers[position] for position in verdict.turns):
                return verdict.kind, turn._replace(turn=numbers[verdict.by_turn])
        return None

    def _judge_by_distant_turns(self, turn: TurnId) -> tuple[str, TurnId] | None:
        """Return the kind of a verdict on a turn from further off, and which turn gave it."""
        work = self.read_turn(turn)
        project = self._load_session(turn).project
        opening = self._find_next_opening(turn, project)
        for later in dict.fromkeys([*filter(None, [opening]), *self._search_later(work, project)]):
            commit_ids = self._list_commit_ids(turn)
            messages = self.read_turn(later)
            if later != turn and (
                kind := judge_by_later_turn(
                    work, messages, commit_ids=commit_ids, is_next=later == opening
                )
            ):
                return kind, later
        return None

    def _find_next_opening(self, turn: TurnId, project: str) -> TurnId | None:
        """Return the first turn of the project's next session, if `turn` is the work before it."""
        history = self._history
        if not (found := find_next_session(history, project, self.read_turn(turn)[0].time)):
            return None
        row, started = found
        last = self._find_turn_at(turn.session, started)
        if not 0 <= last.turn - turn.turn <= MAX_CHORES_BETWEEN:
            return None
        if has_session_ended_between(history, project, self.read_turn(last)[-1].time, started):
            return None
        finder, numbers = self._replay(turn, last.turn)
        return TurnId(row, 1) if numbers[finder.find_latest_work()[0]] <= turn.turn else None

    def _list_commit_ids(self, turn: TurnId) -> Iterator[str]:
        """Yield the ids of the commits in a turn, or else in the next one that has any."""
        for number in range(turn.turn, turn.turn + MAX_CHORES_BETWEEN + 1):
            if ids := list_commit_ids(self.read_turn(turn._replace(turn=number))):
                yield from ids
                return

    def _search_later(self, work: list[Message], project: str) -> Iterator[TurnId]:
        """Yield the project's later turns in which an edit, a prompt or git may undo the work."""
        index, changes = self._index, LineChanges(work)
        if not (index and changes.edits):
            return
        projects = self._history.projects
        scope = HistoryFilter(
            checkout_ids=projects.checkout_ids_for_project(project),
            excluded_checkout_ids=tuple(projects.hidden_checkout_ids),
            since=work[-1].time + 1,
        )
        subject = " ".join([work[0].text[:300], work[-1].text[:300], *sorted(changes.file_names)])
        about = self._match_any(index, "say", split_terms(subject))
        undo_words = build_or_query(index.term_query("say", term) for term in self._undo_terms)
        for kind, query, limit in (
            ("edit", self._build_reversal_query(index, changes), _CANDIDATES),
            ("user", build_and_query([undo_words, about]), _CANDIDATES),
            ("command", index.phrase_query("cmd", [(0, "git"), (1, "revert")]), _MAX_REVERTS),
        ):
            for match in index.search_best(query, scope._replace(kinds=(kind,)), limit):
                block = self._history.load_block(match.block)
                for message in block.messages[match.position :][:1] if block else ():
                    if _may_undo(message, changes):
                        yield self._find_turn_at(match.session, message.time)

    def _build_reversal_query(self, index: HistoryIndex, changes: LineChanges) -> Query:
        """Build a query for edits of the same files that remove what was added, or restore it."""

        def list_terms(lines: set[FileLine]) -> set[str]:
            return set(split_terms("\n".join(text for _, text in sorted(lines)[:_MAX_LINES])))

        added, removed = list_terms(changes.added), list_terms(changes.removed)
        files = build_or_query(
            build_and_query(index.term_query("cmd", term) for term in split_terms(name))
            for name in changes.list_main_files(_MAX_FILES)
        )
        # The index has an edit's new text in `out`, and the text that it replaced in `rest`.
        reverses = [
            self._match_any(index, REST_FIELD, added - removed or added),
            self._match_any(index, "out", removed - added or removed),
        ]
        return build_and_query([Query.const_score_query(files, 0.0), build_or_query(reverses)])

    @staticmethod
    def _match_any(index: HistoryIndex, field: str, terms: Iterable[str]) -> Query:
        """Build a query for any of the longest few terms, which tend to be the rarest."""
        longest = sorted(set(terms), key=lambda term: (-len(term), term))[:_MAX_TERMS]
        return build_or_query(index.term_query(field, term) for term in longest)

    def _load_session(self, turn: TurnId) -> Session:
        """Return the session that a turn is in."""
        return self._history.load_sessions([turn.session])[turn.session]

    def _describe(self, turn: TurnId, kind: str, by: TurnId) -> "Overruling":
        """Return the record that is shown: what the person said, and what came of it."""
        from backstory.history.access import Overruling  # The prompt hook does without it.

        messages = self.read_turn(by)
        prompt = messages[0]
        words = " ".join(extract_prose(prompt.text)) or prompt.text
        reason = find_reason(messages[1:], max_chars=_MAX_OUTCOME_CHARS)
        answer = next((message.text for message in reversed(messages) if message.final), "")
        is_clear = reason and reason.score >= CLEAR_REASON_SCORE
        outcome = reason.text if reason and is_clear else extract_result(answer, _MAX_OUTCOME_CHARS)
        return Overruling(
            overruled_turn=turn.turn,
            kind=kind,
            ref=self._load_session(by).ref,
            turn=by.turn,
            time=from_milliseconds(prompt.time),
            words=shorten_line(words, _MAX_WORDS_CHARS) if prompt.role == "user" else "",
            outcome=outcome,
        )


def _may_undo(message: Message, changes: LineChanges) -> bool:
    """Return whether a message that the index found makes its whole turn worth reading."""
    if message.role == "edit":
        return LineChanges([message]).measure_rework(changes) > 0
    return asks_to_undo(message.text) if message.role == "user" else "git revert" in message.text
