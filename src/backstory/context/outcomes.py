"""Follow a past turn to how it came out: it may have been approved next, or overruled."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from backstory.agents.message import Message
from backstory.core.terms import filler_terms, split_terms
from backstory.history.analysis.objections import disputes_earlier_work, find_objection
from backstory.history.analysis.prose import score_substance
from backstory.history.reader import History, Session
from backstory.search.history_index import HistoryFilter
from backstory.search.past_turns import PastTurn, TopicMatcher, find_answer, read_turn_before

if TYPE_CHECKING:
    from backstory.history.analysis.verdicts import Verdict

_MAX_LATER_TURNS = 12
_MAX_TURNS_TO_FOLLOW_UP = 3
_FOLLOW_UP_SHARE = 0.6
_MIN_SHARED_WORDS = 2
_MAX_GO_AHEAD_CHARS = 40
_MAX_GO_AHEAD_SUBSTANCE = 2
_YES = r"(?i)(?:yes|yeah|yep|sure|go ahead|do it|fix it|please do)\b"


class Outcome(NamedTuple):
    """A turn that matched, and the turn whose result stands."""

    turn: PastTurn
    session: Session
    """This and the next two are those of the turn which stands."""
    number: int
    messages: list[Message]
    verdicts: Sequence["Verdict"] = ()
    """The one that overruled the turn that matched, then any that overruled the correction."""

    @property
    def answer(self) -> Message | None:
        """The answer that stands."""
        return find_answer(self.messages)

    @property
    def is_follow_up(self) -> bool:
        """Whether the turn that stands carried out what the one that matched only discussed."""
        return self.number != self.turn.block.turn and not self.verdicts


def find_outcome(
    history: History, turn: PastTurn, matcher: TopicMatcher, scope: HistoryFilter
) -> Outcome:
    """Return how a turn came out, by what followed in its session or began the next."""
    from backstory.history.analysis.verdicts import find_verdicts

    first = turn.block.turn
    turns = [turn.messages]
    for number in range(first + 1, first + 1 + _MAX_LATER_TURNS):
        if not (messages := read_turn_before(history, turn.block.thread, number, scope.until)):
            break
        turns.append(messages)
    standing = _find_follow_up(turns, turn, matcher) + 1  # Verdicts count turns from 1.
    chain: list[Verdict] = []
    for verdict in find_verdicts(message for messages in turns for message in messages):
        if standing in verdict.turns or (not chain and 1 in verdict.turns):
            chain.append(verdict)
            standing = min(verdict.by_turn, len(turns))
    outcome = Outcome(turn, turn.session, first + standing - 1, turns[standing - 1], chain)
    is_last_work = len(turns) <= _MAX_LATER_TURNS and not any(map(_has_edits, turns[standing:]))
    return (is_last_work and _find_dispute(history, outcome, scope)) or outcome


def _find_dispute(history: History, outcome: Outcome, scope: HistoryFilter) -> Outcome | None:
    """Return the outcome anew if the project's next session begins by objecting to this work."""
    from backstory.history.analysis.verdicts import Verdict

    work, session = outcome.messages, outcome.session
    rows = history.list_session_rows(
        project=session.project, since=work[-1].time, until=scope.until
    )
    later = history.load_sessions(row for row in rows if row not in scope.excluded_sessions)
    starts = {row: other.started for row, other in later.items() if other.started >= session.ended}
    if not starts:
        return None
    row = min(starts, key=starts.__getitem__)
    block = next(history.read_blocks(row))
    messages = read_turn_before(history, block.thread, block.turn, scope.until)
    if not (messages and messages[0].role == "user" and disputes_earlier_work(messages[0].text)):
        return None
    words = messages[0].text
    shared = set(split_terms(words[:500])) & set(split_terms(f"{work[0].text} {work[-1].text}"))
    if len(shared - filler_terms()) < _MIN_SHARED_WORDS:
        return None
    verdict = Verdict(range(0), find_objection(words), 0, words, messages[0].time)
    return Outcome(outcome.turn, later[row], block.turn, messages, [*outcome.verdicts, verdict])


def _find_follow_up(turns: list[list[Message]], turn: PastTurn, matcher: TopicMatcher) -> int:
    """Return how many turns later a mere discussion was acted on, or 0 if it was not."""
    if _has_edits(turn.messages):
        return 0
    if turns[1:] and _is_go_ahead(turns[1], turn):
        return 1
    for later, messages in enumerate(turns[1 : 1 + _MAX_TURNS_TO_FOLLOW_UP], start=1):
        if _has_edits(messages):
            is_same = matcher.measure_turn(messages).score >= _FOLLOW_UP_SHARE * turn.overlap.score
            return later if is_same and turn.overlap.score and messages[-1].final else 0
    return 0


def _has_edits(messages: Sequence[Message]) -> bool:
    """Return whether a turn changed a file."""
    return any(message.role == "edit" and not message.failed for message in messages)


def _is_go_ahead(next_turn: Sequence[Message], turn: PastTurn) -> bool:
    """Return whether the next turn only approves a proposal, and so has the real outcome."""
    reply = next_turn[0].text
    if len(reply) > _MAX_GO_AHEAD_CHARS or score_substance(reply) > _MAX_GO_AHEAD_SUBSTANCE:
        return False
    if not (turn.answer and next_turn[-1].final):
        return False
    did_something = any(message.role in ("edit", "command") for message in next_turn)
    signs = (did_something, turn.answer.text.endswith("?"), bool(re.match(_YES, reply)))
    return sum(signs) >= 2
