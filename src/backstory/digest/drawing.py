"""Draw a session's entries from its record, with no model."""

from collections.abc import Iterable

from backstory.agents import entries
from backstory.agents.registry import AGENT_TITLES
from backstory.base.calendar import Calendar
from backstory.base.text import shorten_line
from backstory.digest import entry, prose
from backstory.digest.entry import ITEM_SEPARATOR, DigestEntry
from backstory.history.checks import FAILED, UNKNOWN
from backstory.history.doings import SessionActivity
from backstory.history.sessions import Session

_FILES, _CHECKS, _COMMITS = 4, 3, 4


class SessionDay:
    """One session's day."""

    def __init__(self, session: Session, day: str, calendar: Calendar) -> None:
        self.day, self._session, self._calendar = day, session, calendar
        self.activity = SessionActivity(session.cwd)
        self.times: list[int] = []
        self._turns = [prose.DigestTurn(0, "")]
        self._narration = prose.DigestTurn(0, "")
        self._branch = ""

    @property
    def prompt_times(self) -> list[int]:
        """When each was typed."""
        return [turn.time for turn in self._turns[1:]]

    @property
    def is_empty(self) -> bool:
        has_talk = self._narration.answer or any(one.time or one.answer for one in self._turns)
        return not (has_talk or self.activity.edit_counts or self.activity.commits)

    def add(self, one: entries.Message) -> None:
        """The main thread's come first, and in order."""
        self.times.append(one.time)
        self.activity.add(one)
        prose.add_message_to_turns(self._turns, one)
        if not one.subagent:
            self._branch = one.branch or self._branch
            if one.role == "assistant" and not one.final:
                self._narration = prose.DigestTurn(one.time, "", True, one.text, one.time)

    def build_entry(self, summary: str = "", through: int = 0) -> DigestEntry:
        """A model's `summary` stands for what was said up to `through`."""
        session, clock = self._session, self._calendar.format_time
        times = "–".join(dict.fromkeys([clock(min(self.times)), clock(max(self.times))]))
        agent = AGENT_TITLES.get(session.agent, session.agent)
        heading = entry.format_entry_heading(self.day, times, agent, self._branch, session.ref)
        through = through if summary else 0
        asks = prose.pick_main_requests([one for one in self._turns if one.time > through])
        answered = [one for one in self._turns if one.answer] or [self._narration]
        outcome, last, *_ = (
            *prose.pick_conclusions([one for one in answered if one.answered_at > through]),
            "",
            "",
        )
        fields = {
            entry.TOPIC: self._topic(),
            entry.SUMMARY: summary,
            entry.ASKED: ITEM_SEPARATOR.join(one.replace(ITEM_SEPARATOR, " ") for one in asks),
            entry.CHANGED: self._changed(),
            entry.CHECKS: self._checks(),
            entry.COMMITS: self._commits(),
            entry.OUTCOME: outcome,
            entry.LAST: last,
        }
        return DigestEntry(
            self.day, session.ref, heading, entry.format_labelled_lines(fields.items())
        )

    def _topic(self) -> str:
        """The title that the agent gave the session, which tells of its start."""
        session = self._session
        is_start = self.day == self._calendar.format_day(session.started)
        return shorten_line(session.title, 100) if is_start or not self.prompt_times else ""

    def _changed(self) -> str:
        paths = [path for path, _ in self.activity.edit_counts.most_common()]
        shown = [
            one if len(one) <= 40 else shorten_line(one.rpartition("/")[2], 60) for one in paths
        ]
        rest = f" and {len(paths) - _FILES:,} more" if len(paths) > _FILES else ""
        return ", ".join(dict.fromkeys(shown[:_FILES])) + rest

    def _checks(self) -> str:
        """Failures first."""
        ran = self.activity.last_checks
        ran.sort(
            key=lambda one: (one.outcome != FAILED, one.outcome == UNKNOWN, "test" not in one.tool)
        )
        failed: dict[str, set[str]] = {}
        for one in (one for one in self.activity.checks if one.outcome == FAILED):
            failed.setdefault(one.tool, set()).add(one.command)
        by_outcome: dict[str, list[str]] = {}
        for one in ran[:_CHECKS]:
            # If one form failed and another passed, it matters which.
            is_named = len(one.command) <= 20 or bool(failed.get(one.tool, set()) - {one.command})
            is_named |= one.outcome == FAILED
            word = "ran" if one.outcome == UNKNOWN else one.outcome
            by_outcome.setdefault(word, []).append(
                f"`{shorten_line(one.command, 60) if is_named else one.tool}`"
            )
        return "; ".join(f"{', '.join(names)} {word}" for word, names in by_outcome.items())

    def _commits(self) -> str:
        commits, opened = self.activity.commits, list(dict.fromkeys(self.activity.pull_requests))
        shown = commits if len(commits) <= _COMMITS else [*commits[: _COMMITS - 1], commits[-1]]
        said = [shorten_line(one.subject, 80) + (f" ({one.id})" if one.id else "") for one in shown]
        said += [f"and {len(commits) - len(shown):,} more"] * (len(commits) > len(shown))
        if opened:
            numbers = f"PR #{opened[0]}" if len(opened) == 1 else f"{len(opened)} PRs"
            said.append(f"opened {numbers}")
        return ITEM_SEPARATOR.join(said)


def split_session_by_day(
    session: Session, messages: Iterable[entries.Message], calendar: Calendar
) -> dict[str, SessionDay]:
    """Each thing counts for the day on which it happened, so midnight parts a session in two."""
    days: dict[str, SessionDay] = {}
    for one in messages:
        if not one.is_own_call:
            if (day := calendar.format_day(one.time)) not in days:
                days[day] = SessionDay(session, day, calendar)
            days[day].add(one)
    return {name: day for name, day in sorted(days.items()) if not day.is_empty}
