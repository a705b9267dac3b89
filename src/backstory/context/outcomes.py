"""Follow a past turn to how it came out: it may have been approved next, or overruled."""

import re
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from backstory.agents.message import Message
from backstory.history.analysis.prose import score_substance
from backstory.history.reader import History, Session
from backstory.history.turns import TurnId
from backstory.search.history_index import HistoryIndex
from backstory.search.past_turns import PastTurn, TopicMatcher, find_answer

_MAX_CORRECTIONS = 12
_MAX_TURNS_TO_FOLLOW_UP = 3
_FOLLOW_UP_SHARE = 0.6
_MAX_GO_AHEAD_CHARS = 40
_MAX_GO_AHEAD_SUBSTANCE = 2
_YES = r"(?i)(?:yes|yeah|yep|sure|go ahead|do it|fix it|please do)\b"


class Correction(NamedTuple):
    """What overruled a turn."""

    kind: str
    """`UNDONE`, `REFUTED` or `CORRECTED`, from `objections`."""
    words: str
    """What the person typed, if anything."""


class Outcome(NamedTuple):
    """A turn that matched, and the turn whose result stands."""

    turn: PastTurn
    session: Session
    """This and the next two are those of the turn which stands."""
    number: int
    messages: list[Message]
    corrections: Sequence[Correction] = ()
    """The one that overruled the turn that matched, then any that overruled the correction."""

    @property
    def answer(self) -> Message | None:
        """The answer that stands."""
        return find_answer(self.messages)

    @property
    def is_follow_up(self) -> bool:
        """Whether the turn that stands carried out what the one that matched only discussed."""
        return self.number != self.turn.block.turn and not self.corrections


class OutcomeFinder:
    """Follows turns to how they came out, by the same verdicts as `search` and `blame` show."""

    def __init__(
        self, history: History, index: HistoryIndex, matcher: TopicMatcher, until: int | None
    ) -> None:
        """A replay must not see what happened from `until` on."""
        from backstory.search.overruled import OverrulingLookup  # Most lookups end before this.

        self._history = history
        self._lookup = OverrulingLookup(history, index)
        self._matcher = matcher
        self._until = until
        self._outcomes: dict[TurnId, Outcome] = {}

    def find(self, turn: PastTurn) -> Outcome:
        """Return how a turn came out, which is worked out only once."""
        start = TurnId(turn.block.session, turn.block.turn)
        if start not in self._outcomes:
            self._outcomes[start] = self._follow(start, turn)
        return self._outcomes[start]._replace(turn=turn)

    def _follow(self, start: TurnId, turn: PastTurn) -> Outcome:
        """Go from a turn to any that carried it out, and on through each that overruled that."""
        steps = range(1, 1 + _MAX_TURNS_TO_FOLLOW_UP)
        later = (self._read(start._replace(turn=start.turn + step)) for step in steps)
        distance = _find_follow_up([turn.messages, *takewhile(bool, later)], turn, self._matcher)
        standing = start._replace(turn=start.turn + distance)
        corrections: list[Correction] = []
        verdict = self._judge(standing) or (self._judge(start) if distance else None)
        while verdict and len(corrections) < _MAX_CORRECTIONS:
            kind, standing = verdict
            prompt = self._read(standing)[0]
            corrections.append(Correction(kind, prompt.text if prompt.role == "user" else ""))
            verdict = self._judge(standing)
        session = self._history.load_sessions([standing.session])[standing.session]
        return Outcome(turn, session, standing.turn, self._read(standing), corrections)

    def _judge(self, turn: TurnId) -> tuple[str, TurnId] | None:
        """Return the kind of the verdict on a turn and which turn gave it, if that has begun."""
        verdict = self._lookup.judge(turn)
        return verdict if verdict and self._read(verdict[1]) else None

    def _read(self, turn: TurnId) -> list[Message]:
        """Return those of a turn's messages that may be seen."""
        messages = self._lookup.read_turn(turn)
        return [message for message in messages if not self._until or message.time < self._until]


def _find_follow_up(turns: list[list[Message]], turn: PastTurn, matcher: TopicMatcher) -> int:
    """Return how many turns later a mere discussion was acted on, or 0 if it was not."""
    if _has_edits(turn.messages):
        return 0
    if turns[1:] and _is_go_ahead(turns[1], turn):
        return 1
    for later, messages in enumerate(turns[1:], start=1):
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
