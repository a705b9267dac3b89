"""The `stats` command: how much was done, and the errors that keep coming back."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from backstory.core.text import shorten_line
from backstory.core.time import Calendar, from_milliseconds
from backstory.history.analysis.checks import is_passing_test
from backstory.history.analysis.errors import ErrorLine, find_errors, find_runs, has_failed
from backstory.history.reader import History, Session
from backstory.lessons.mistakes.commands import normalize_folder
from backstory.lessons.mistakes.failures import find_failures, has_run
from backstory.lessons.mistakes.matching import find_lesson_for_failures
from backstory.lessons.model import Lesson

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
    lesson: str = ""
    """The line of the lesson about it, if there is one."""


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


class _Meeting(NamedTuple):
    """A session's latest meeting with an error."""

    time: int
    line: str
    lesson: str


def compute_stats(
    history: History,
    rows: list[int],
    since: int,
    until: int | None,
    calendar: Calendar,
    *,
    with_errors: bool = True,
    get_lessons: Callable[[str], Sequence[Lesson]] = lambda project: (),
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
        errors=_find_recurring_errors(
            history, latest if with_errors else {}, (since, until), get_lessons
        ),
    )


def _count_activity(blocks: Iterable[tuple[str, int, int]]) -> list[ActivityCount]:
    """Count each name's sessions and prompts, from each block's (name, session row, prompts)."""
    by_name: dict[str, Counter[int]] = defaultdict(Counter)
    for name, row, prompts in blocks:
        by_name[name][row] += prompts
    return [ActivityCount(name, len(counts), counts.total()) for name, counts in by_name.items()]


def _find_recurring_errors(
    history: History,
    sessions: dict[int, Session],
    span: tuple[int, int | None],
    get_lessons: Callable[[str], Sequence[Lesson]],
) -> list[RecurringError]:
    """Return the errors that the most sessions met.

    A failure counts once: under its lesson, or else its first error that no passing test prints.
    """
    lessons = {project: get_lessons(project) for project in {s.project for s in sessions.values()}}
    by_error: dict[str, dict[str, _Meeting]] = defaultdict(dict)
    unexplained: list[tuple[Session, int, list[ErrorLine]]] = []
    printed_on_purpose: set[tuple[str, str]] = set()
    for row, session in sessions.items():
        for message in history.read_messages(row, *span):
            if not (message.output and has_run(message)):
                continue
            root = normalize_folder(session.cwd)
            failures = find_failures(message, root)
            if lesson := find_lesson_for_failures(lessons[session.project], failures):
                causes = lesson.detail["causes"]
                line = next(failure.line for failure in failures if failure.cause in causes)
                by_error[lesson.ref][session.ref] = _Meeting(message.time, line, lesson.text)
            elif is_passing_test(message):
                errors = find_errors(message.output)
                printed_on_purpose.update((session.project, error.signature) for error in errors)
            elif has_failed(message, find_runs(message)):
                unexplained.append((session, message.time, find_errors(message.output)))
    for session, time, errors in unexplained:
        for error in errors:
            if (session.project, error.signature) not in printed_on_purpose:
                by_error[error.signature][session.ref] = _Meeting(time, error.line, "")
                break
    recurring = []
    for by_session in by_error.values():
        if len(by_session) > 1:
            ref = max(by_session, key=by_session.__getitem__)
            time, line, text = by_session[ref]
            last = from_milliseconds(time)
            recurring.append(
                RecurringError(shorten_line(line, 200), len(by_session), last, ref, text)
            )
    recurring.sort(key=lambda error: (error.sessions, error.last), reverse=True)
    return recurring[:_MAX_ERRORS_SHOWN]
