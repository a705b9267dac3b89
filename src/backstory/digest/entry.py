"""One session's day, as a heading and a few labelled lines."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, timedelta
from typing import NamedTuple

from backstory.base.calendar import Calendar
from backstory.base.text import shorten_line

TOPIC, SUMMARY, ASKED = "Topic", "Summary", "Asked"
CHANGED, CHECKS, COMMITS, OUTCOME, LAST = "Changed", "Checks", "Commits", "Outcome", "Last"
_LABELS = (TOPIC, SUMMARY, ASKED, CHANGED, CHECKS, COMMITS, OUTCOME, LAST)
ITEM_SEPARATOR = " | "
"""Parts the items of one line."""

DigestKey = tuple[str, str]
"""A day and a session."""

_DAY = r"(\d{4}-\d\d-\d\d)"
_HEADING = re.compile(rf"## {_DAY} (?:([^·]*?) · )?(.*) · ([a-z][\w-]*:[^\s·]+)")
_ROLLED = re.compile(rf"\s*[-*+] {_DAY} .*\([^()]{{0,200}}?\b([a-z][\w-]*:[^\s·]+)\)")
_CLOCK = re.compile(r"(\d\d?):(\d\d)(?: ([AP])M)?")


class DigestEntry(NamedTuple):
    day: str
    session: str
    """Its ref. Empty for notes that a person has added outside any entry."""
    heading: str
    lines: tuple[str, ...]

    @property
    def time_range(self) -> str:
        return (found[2] or "") if (found := _HEADING.match(self.heading)) else ""

    @property
    def agent_and_branch(self) -> list[str]:
        """The agent, and the branch if there is one."""
        return found[3].split(" · ") if (found := _HEADING.match(self.heading)) else []

    @property
    def minutes_of_day(self) -> list[int]:
        """When in its day it began and ended."""
        return [
            ((int(hour) % 12 + 12 * (half == "P") if half else int(hour)) * 60 + int(minute)) % 1440
            for hour, minute, half in _CLOCK.findall(self.time_range)
        ] or [0]

    def end_time(self, calendar: Calendar) -> int:
        return calendar.timestamp_at(self.day, *divmod(self.minutes_of_day[-1], 60))

    def get_field(self, label: str) -> str:
        return next(
            (
                one.partition(": ")[2].strip()
                for one in self.lines
                if parse_line_label(one) == label
            ),
            "",
        )

    @property
    def notes(self) -> list[str]:
        """The lines that have none of our labels."""
        return [one for one in self.lines if one.strip() and not parse_line_label(one)]

    @property
    def headline(self) -> str:
        fields = (
            self.get_field(one).partition(ITEM_SEPARATOR)[0]
            for one in (TOPIC, ASKED, SUMMARY, OUTCOME)
        )
        notes = (one.lstrip("-*# ") for one in (*self.notes, *self.lines))
        return shorten_line(next(filter(None, (*fields, *notes)), "Work"), 100)

    def format_one_line(self, max_chars: int) -> str:
        """For the older layers. `room` is for what follows the headline."""
        commits = [
            re.sub(r" \(\w{7,8}\)$", "", one)
            for one in self.get_field(COMMITS).split(ITEM_SEPARATOR)
        ]
        result = self.get_field(SUMMARY) or (
            f"Committed: {'; '.join(commits)}" if commits[0] else self.get_field(OUTCOME)
        )
        headline = self.headline
        is_repeated = result.startswith(headline.removesuffix("…"))
        said = (
            [shorten_line(result, max_chars)]
            if is_repeated
            else [headline, shorten_line(result, max_chars)]
        )
        where = ", ".join(
            [*(re.sub(r"[()]", "", one) for one in self.agent_and_branch), self.session]
        )
        return f"- {self.day} {' — '.join(filter(None, said))} ({where})"


def format_entry_heading(day: str, times: str, agent: str, branch: str, session: str) -> str:
    branch = shorten_line(branch.replace("·", "."), 80)
    return " · ".join(filter(None, [f"## {day} {times}", agent, branch, session]))


def format_labelled_lines(fields: Iterable[tuple[str, str]]) -> tuple[str, ...]:
    """Each is kept to one line, so no text can start a heading."""
    return tuple(f"- {label}: {' '.join(text.split())}" for label, text in fields if text.strip())


def parse_line_label(line: str) -> str:
    label = line[2:].partition(": ")[0]
    return label if line.startswith("- ") and label in _LABELS else ""


def parse_heading_key(line: str) -> DigestKey | None:
    found = _HEADING.match(line)
    return (found[1], found[4]) if found and is_iso_date(found[1]) else None


def parse_line_key(line: str) -> DigestKey | None:
    """For a line of the older layers."""
    found = _ROLLED.match(line)
    return (found[1], found[2]) if found and is_iso_date(found[1]) else None


def is_iso_date(text: str) -> bool:
    with suppress(ValueError):
        return date.fromisoformat(text).isoformat() == text and "1970" <= text < "9000"
    return False


def subtract_days(day: str, count: int) -> str:
    return (date.fromisoformat(day) - timedelta(days=count)).isoformat()


def start_of_week(day: str) -> str:
    return subtract_days(day, date.fromisoformat(day).weekday())
