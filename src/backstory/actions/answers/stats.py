"""`stats`: how much was done, and the errors that keep coming back."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from backstory.base.calendar import Calendar
from backstory.base.text import one_line
from backstory.base.times import from_milliseconds
from backstory.history.errors import errors_in
from backstory.history.runs import has_failed, runs_in
from backstory.history.sessions import History, Session

_SESSIONS_READ, _ERRORS_SHOWN = 300, 10


@dataclass(frozen=True)
class Activity:
    name: str
    """The day, the agent or the project."""
    sessions: int
    prompts: int


@dataclass(frozen=True)
class Recurring:
    error: str
    sessions: int
    last: datetime
    ref: str


@dataclass(frozen=True)
class Stats:
    sessions: int
    prompts: int
    days: list[Activity]
    """The latest first."""
    agents: list[Activity]
    projects: list[Activity]
    errors: list[Recurring]
    """Those that two or more of the latest 300 sessions met."""


def stats(
    history: History,
    rows: list[int],
    since: int,
    until: int | None,
    calendar: Calendar,
    *,
    with_errors: bool = True,
) -> Stats:
    sessions = history.describe(rows)
    searched = dict(list(sessions.items())[:_SESSIONS_READ]) if with_errors else {}
    turns = history.block_starts(rows, since, until)
    prompts: list[dict[str, Counter[int]]] = [defaultdict(Counter) for _ in range(3)]
    for row, time, is_prompt in turns:
        names = (calendar.day(time), sessions[row].agent, sessions[row].project)
        for table, name in zip(prompts, names, strict=True):
            table[name][row] += is_prompt
    days, agents, projects = (
        [Activity(name, len(counts), counts.total()) for name, counts in table.items()]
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
) -> list[Recurring]:
    met: dict[str, dict[str, tuple[int, str]]] = defaultdict(dict)
    for row, session in sessions.items():
        for mark, time, line in _errors_of(history, row, since, until):
            met[mark][session.ref] = (time, line)
    found = []
    for by_session in (one for one in met.values() if len(one) > 1):
        ref, (time, line) = max(by_session.items(), key=lambda one: one[1])
        found.append(Recurring(one_line(line, 200), len(by_session), from_milliseconds(time), ref))
    return sorted(found, key=lambda one: (one.sessions, one.last), reverse=True)[:_ERRORS_SHOWN]


def _errors_of(
    history: History, row: int, since: int, until: int | None
) -> Iterator[tuple[str, int, str]]:
    for entry in history.entries_of(row, since, until):
        if entry.output and has_failed(entry, runs_in(entry)):
            yield from (
                (one.signature, entry.time, one.line) for one in errors_in(entry.output)[:1]
            )
