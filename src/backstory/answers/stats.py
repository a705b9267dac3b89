"""The `stats` command: how much was done, and the errors that keep coming back."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from backstory.core.text import shorten_line
from backstory.core.time import Calendar, from_milliseconds
from backstory.history.analysis.errors import find_errors, find_runs, has_failed
from backstory.history.reader import History, Session

_MAX_SESSIONS_READ = 300
_MAX_ERRORS_SHOWN = 10


@dataclass(frozen=True)
class ActivityCount:
    """The number of sessions and prompts of one day, agent or project."""

    name: str
    """The day, the agent or the project."""
    sessions: int
    prompts: int


@dataclass(frozen=True)
class RecurringError:
    """An error, the number of sessions that met it, and when and where it was last met."""

    error: str
    sessions: int
    last: datetime
    ref: str


@dataclass(frozen=True)
class Stats:
    """The sessions and prompts of a period, in all and by day, agent and project."""

    sessions: int
    prompts: int
    days: list[ActivityCount]
    """The latest first."""
    agents: list[ActivityCount]
    projects: list[ActivityCount]
    errors: list[RecurringError]
    """The errors that two or more of the latest 300 sessions met."""


def compute_stats(
    history: History,
    rows: list[int],
    since: int,
    until: int | None,
    calendar: Calendar,
    *,
    with_errors: bool = True,
) -> Stats:
    """Count the activity in a period of the sessions in `rows`, which lists the latest first."""
    sessions = history.load_sessions(rows)
    blocks = history.block_starts(rows, since, until)
    days = _count_activity((calendar.format_day(time), row, count) for row, time, count in blocks)
    agents = _count_activity((sessions[row].agent, row, count) for row, _, count in blocks)
    projects = _count_activity((sessions[row].project, row, count) for row, _, count in blocks)
    latest = dict(list(sessions.items())[:_MAX_SESSIONS_READ])
    return Stats(
        sessions=sum(agent.sessions for agent in agents),
        prompts=sum(agent.prompts for agent in agents),
        days=sorted(days, key=lambda day: day.name, reverse=True),
        agents=sorted(agents, key=lambda agent: -agent.prompts),
        projects=sorted(projects, key=lambda project: -project.prompts),
        errors=_find_recurring_errors(history, latest, since, until) if with_errors else [],
    )


def _count_activity(blocks: Iterable[tuple[str, int, int]]) -> list[ActivityCount]:
    """Count each name's sessions and prompts, from each block's (name, session row, prompts)."""
    by_name: dict[str, Counter[int]] = defaultdict(Counter)
    for name, row, prompts in blocks:
        by_name[name][row] += prompts
    return [ActivityCount(name, len(counts), counts.total()) for name, counts in by_name.items()]


def _find_recurring_errors(
    history: History, sessions: dict[int, Session], since: int, until: int | None
) -> list[RecurringError]:
    """Return the errors that the most sessions met. Only a failure's first error counts."""
    by_signature: dict[str, dict[str, tuple[int, str]]] = defaultdict(dict)
    for row, session in sessions.items():
        for message in history.read_messages(row, since, until):
            if not message.output or not has_failed(message, find_runs(message)):
                continue
            if errors := find_errors(message.output):
                by_signature[errors[0].signature][session.ref] = (message.time, errors[0].line)
    recurring = []
    for by_session in by_signature.values():
        if len(by_session) > 1:
            ref = max(by_session, key=by_session.__getitem__)
            time, line = by_session[ref]
            last = from_milliseconds(time)
            recurring.append(RecurringError(shorten_line(line, 200), len(by_session), last, ref))
    recurring.sort(key=lambda error: (error.sessions, error.last), reverse=True)
    return recurring[:_MAX_ERRORS_SHOWN]
