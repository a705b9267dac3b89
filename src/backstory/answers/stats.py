"""`stats`: how much was done, and the errors that keep coming back."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from backstory.core.text import shorten_line
from backstory.core.time import Calendar, from_milliseconds
from backstory.history.analysis.errors import find_errors, find_runs, has_failed
from backstory.history.reader import History, Session

_SESSIONS_READ, _ERRORS_SHOWN = 300, 10


@dataclass(frozen=True)
class ActivityCount:
    name: str
    """The day, the agent or the project."""
    sessions: int
    prompts: int


@dataclass(frozen=True)
class RecurringError:
    error: str
    sessions: int
    last: datetime
    ref: str


@dataclass(frozen=True)
class Stats:
    sessions: int
    prompts: int
    days: list[ActivityCount]
    """The latest first."""
    agents: list[ActivityCount]
    projects: list[ActivityCount]
    errors: list[RecurringError]
    """Those that two or more of the latest 300 sessions met."""


def compute_stats(
    history: History,
    rows: list[int],
    since: int,
    until: int | None,
    calendar: Calendar,
    *,
    with_errors: bool = True,
) -> Stats:
    sessions = history.load_sessions(rows)
    searched = dict(list(sessions.items())[:_SESSIONS_READ]) if with_errors else {}
    turns = history.block_starts(rows, since, until)
    prompts: list[dict[str, Counter[int]]] = [defaultdict(Counter) for _ in range(3)]
    for row, time, is_prompt in turns:
        names = (calendar.format_day(time), sessions[row].agent, sessions[row].project)
        for table, name in zip(prompts, names, strict=True):
            table[name][row] += is_prompt
    days, agents, projects = (
        [ActivityCount(name, len(counts), counts.total()) for name, counts in table.items()]
        for table in prompts
    )
    return Stats(
        sum(one.sessions for one in agents),
        sum(one.prompts for one in agents),
        sorted(days, key=lambda one: one.name, reverse=True),
        sorted(agents, key=lambda one: -one.prompts),
        sorted(projects, key=lambda one: -one.prompts),
        _recurring(history, searched, since, until),
    )


def _recurring(
    history: History, sessions: dict[int, Session], since: int, until: int | None
) -> list[RecurringError]:
    met: dict[str, dict[str, tuple[int, str]]] = defaultdict(dict)
    for row, session in sessions.items():
        for mark, time, line in _errors_of(history, row, since, until):
            met[mark][session.ref] = (time, line)
    found = []
    for by_session in (one for one in met.values() if len(one) > 1):
        ref, (time, line) = max(by_session.items(), key=lambda one: one[1])
        found.append(
            RecurringError(shorten_line(line, 200), len(by_session), from_milliseconds(time), ref)
        )
    return sorted(found, key=lambda one: (one.sessions, one.last), reverse=True)[:_ERRORS_SHOWN]


def _errors_of(
    history: History, row: int, since: int, until: int | None
) -> Iterator[tuple[str, int, str]]:
    for entry in history.read_messages(row, since, until):
        if entry.output and has_failed(entry, find_runs(entry)):
            yield from (
                (one.signature, entry.time, one.line) for one in find_errors(entry.output)[:1]
            )
