"""Replay past sessions, to see which repeated mistakes the lessons would have told beforehand."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from backstory.context.brief_lessons import choose_brief_lessons
from backstory.core.text import wrap_in_frame
from backstory.core.time import to_milliseconds
from backstory.history.reader import History
from backstory.lessons.learn import read_session_messages
from backstory.lessons.mistakes.learner import list_occurrences, observe
from backstory.lessons.mistakes.ledger import Ledger
from backstory.lessons.model import ACTIVE, Lesson, ObservedSession

_CHARS_PER_TOKEN = 4
# What happens at one instant is replayed in this order.
_START, _FAILURE, _LEARNED, _SUCCESS = range(4)


@dataclass(frozen=True)
class MistakeBacktest:
    """What lessons would have done for the mistakes that came back."""

    sessions: int = 0
    repeated: int = 0
    """How often a session made a mistake that an earlier session of its project had made."""
    in_brief: int = 0
    """Of those, how many the session's brief would have told of."""
    in_hint: int = 0
    """How many more would have had their lesson as a hint, just after the failure."""
    tokens: int = 0
    """Of these lessons in all briefs and hints, at four characters each."""


class _Repeat(NamedTuple):
    """A failure whose cause an earlier session had met, and how it would have been told."""

    session: str
    cause: str
    is_in_brief: bool
    hint: str


def backtest_mistakes(history: History, rows: Sequence[int]) -> MistakeBacktest:
    """Replay the sessions `rows`, each with what its project's sessions had taught until then."""
    counted = history.load_sessions(rows).values()
    starts: dict[str, dict[str, int]] = defaultdict(dict)
    for session in counted:
        starts[session.project][session.ref] = to_milliseconds(session.started)
    observed: dict[str, list[ObservedSession]] = defaultdict(list)
    for row, session in history.load_sessions(history.list_session_rows()).items():
        if session.project in starts and (
            notes := observe(session, read_session_messages(history, row))
        ):
            span = to_milliseconds(session.started), to_milliseconds(session.ended)
            stored = json.loads(json.dumps(notes))
            observed[session.project].append(ObservedSession(session.ref, *span, stored))
    replays = [_Replay(observed[project], starts[project]) for project in starts]
    repeats = [group for replay in replays for group in replay.group_repeats()]
    in_brief = sum(group[0].is_in_brief for group in repeats)
    hints = [next((repeat.hint for repeat in group if repeat.hint), "") for group in repeats]
    characters = sum(replay.brief_characters for replay in replays)
    characters += sum(len(wrap_in_frame(hint)) for hint in hints if hint)
    return MistakeBacktest(
        sessions=len(counted),
        repeated=len(repeats),
        in_brief=in_brief,
        in_hint=sum(
            bool(hint) and not group[0].is_in_brief
            for group, hint in zip(repeats, hints, strict=True)
        ),
        tokens=characters // _CHARS_PER_TOKEN,
    )


class _Replay:
    """One project's history, fed to one ledger in the order that it happened."""

    def __init__(self, sessions: Sequence[ObservedSession], starts: dict[str, int]) -> None:
        self.brief_characters = 0
        self._ledger = ledger = Ledger()
        self._repeats: list[_Repeat] = []
        occurrences = list_occurrences(sessions)
        successes = [pair for session in sessions for pair in session.notes["worked"].items()]
        refs = list(starts)
        events = [(starts[ref], _START, index) for index, ref in enumerate(refs)]
        events += [(time, _SUCCESS, index) for index, (_, time) in enumerate(successes)]
        for index, (_, occurrence) in enumerate(occurrences):
            events += [(occurrence.time, _FAILURE, index), (occurrence.known_at, _LEARNED, index)]
        briefed: dict[str, Collection[str]] = {}
        first_met: dict[str, int] = {}
        seen: set[tuple[str, str]] = set()
        for time, event, index in sorted(events):
            if event == _START:
                briefed[refs[index]] = self._write_brief()
            elif event == _SUCCESS:
                ledger.add_successes(dict([successes[index]]))
            elif event == _LEARNED:
                ledger.add_failure(*occurrences[index])
            else:
                ref, cause = occurrences[index][0], occurrences[index][1].cause
                is_repeat = first_met.setdefault(cause, time) < starts.get(ref, 0)
                if is_repeat and (ref, cause) not in seen:
                    seen.add((ref, cause))
                    is_in_brief = cause in briefed.get(ref, ())
                    self._repeats.append(_Repeat(ref, cause, is_in_brief, self._find_hint(cause)))

    def group_repeats(self) -> Iterator[list[_Repeat]]:
        """Yield each session's repeats of one mistake, which is what has a lesson by the end."""
        keys = {
            cause: lesson.key
            for lesson in self._ledger.list_lessons()
            for cause in lesson.detail["causes"]
        }
        groups: dict[tuple[str, str], list[_Repeat]] = defaultdict(list)
        for repeat in self._repeats:
            if repeat.cause in keys:
                groups[repeat.session, keys[repeat.cause]].append(repeat)
        yield from groups.values()

    def _list_active(self) -> list[Lesson]:
        """Return the lessons that are in use at this point, the weightiest first."""
        active = [lesson for lesson in self._ledger.list_lessons() if lesson.status == ACTIVE]
        return sorted(active, key=lambda lesson: -lesson.weight)

    def _find_hint(self, cause: str) -> str:
        """Return the line that a failure with this cause would get at this point, or ""."""
        lessons = (lesson for lesson in self._list_active() if cause in lesson.detail["causes"])
        return next((lesson.text for lesson in lessons), "")

    def _write_brief(self) -> set[str]:
        """Count the cost of the lessons in a brief, and return the causes that they are about."""
        lessons = choose_brief_lessons(self._list_active())
        self.brief_characters += sum(len(f"- {lesson.text}\n") for lesson in lessons)
        return {cause for lesson in lessons for cause in lesson.detail["causes"]}
