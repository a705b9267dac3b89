"""A heading's SCHEDULED and DEADLINE, with their repeaters, delays and warning periods.

Times are naive and local, as in Org. A date that repeats counts as it is written: it is Emacs that
moves it on, when the heading is marked done.
"""
# ruff: noqa: DTZ001, DTZ901

import re
from datetime import datetime, timedelta
from typing import NamedTuple

from backstory.core.time import to_local as to_aware_local
from backstory.org.heading import Heading, format_org_date

LONG_AGO = datetime.min
NEVER = datetime.max

_DEFAULT_WARNING_DAYS = 14  # Org's `org-deadline-warning-days`.
_DAYS_PER_UNIT = {"h": 0.041667, "d": 1, "w": 7, "m": 30.4, "y": 365.25}  # As in `org-get-wdays`.

_KEYWORD = r"(?:scheduled|deadline|closed):"
_HAS_PLANNING = re.compile(rf"(?i)\n[ \t]*{_KEYWORD}")
_PLANNING_LINE = re.compile(rf"(?i)[ \t]*{_KEYWORD}")
_BEFORE_KEYWORD = re.compile(rf"(?i)\b(?={_KEYWORD})")
_DRAWER_EDGE = re.compile(r"[ \t]*:([\w-]+):\s*$")
_DATE = re.compile(r"[<\[]? ?(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?!\d)([^>\]]*)")
_TIME_OF_DAY = re.compile(r"(?i)[ T](\d\d?):(\d\d)(?: ?([ap])m\b)?")
_REPEATER = re.compile(r" ([.+]?\+\d+[hdwmy])")
_LEAD = re.compile(r" --?(\d{1,4})([hdwmy])\b")


class PlannedDate(NamedTuple):
    """The timestamp after SCHEDULED or DEADLINE."""

    time: datetime
    has_time_of_day: bool
    repeater: str = ""
    """Such as `+1w`, `++1w` or `.+1w`."""
    lead_days: int | None = None
    """From a cookie such as `-3d`: the delay of a SCHEDULED, or a DEADLINE's warning period."""

    @property
    def text(self) -> str:
        """The date in ISO form: `2026-07-28`, or `2026-07-28 16:40`."""
        return self.time.isoformat(" ", "minutes")[: None if self.has_time_of_day else 10]

    @property
    def after_delay(self) -> "PlannedDate":
        """For a SCHEDULED: the date from which the work is to be done."""
        return self._replace(time=_add_days(self.time, self.lead_days or 0), lead_days=None)

    @property
    def warning_start(self) -> datetime:
        """For a DEADLINE: the midnight from which Org's agenda warns of it."""
        days = _DEFAULT_WARNING_DAYS if self.lead_days is None else self.lead_days
        return _add_days(self.time.replace(hour=0, minute=0), -days)

    @property
    def end(self) -> datetime:
        """For a DEADLINE: when it has passed. One without a time of day lasts its whole day."""
        return self.time if self.has_time_of_day else _add_days(self.time, 1)


class Planning(NamedTuple):
    """What a heading's planning line says."""

    scheduled: PlannedDate | None = None
    deadline: PlannedDate | None = None
    unreadable: str = ""
    """A keyword, with what follows it, that gives no date for certain."""

    @property
    def repeater(self) -> str:
        """The repeater of either date, or an empty string."""
        dates = filter(None, [self.scheduled, self.deadline])
        return next((date.repeater for date in dates if date.repeater), "")


def has_planning(heading: Heading) -> bool:
    """Return whether a heading has a line that may be its planning. This is quick."""
    return bool(_HAS_PLANNING.search(heading.text))


def read_planning(heading: Heading) -> Planning:
    """Parse a heading's SCHEDULED and DEADLINE.

    Emacs writes both on the line below the headline. People also type them on two lines, below the
    properties, in lower case or without brackets, so all lines above the heading's prose are read.
    """
    if not has_planning(heading):
        return Planning()
    dates: dict[str, PlannedDate] = {}
    unreadable = ""
    for line in _list_planning_lines(heading):
        for part in _BEFORE_KEYWORD.split(line):
            keyword, _, value = part.partition(":")
            if keyword.upper() not in ("SCHEDULED", "DEADLINE"):
                continue
            if date := _parse_date(value.strip()):
                dates.setdefault(keyword.upper(), date)
            elif keyword.isupper() or "<" in value:  # "Deadline: when it is ready" is prose.
                unreadable = part.strip()
    return Planning(dates.get("SCHEDULED"), dates.get("DEADLINE"), unreadable)


def with_planning(
    heading: Heading, *, scheduled: datetime | None = None, deadline: datetime | None = None
) -> Heading:
    """Add a planning line to a heading that has none. Midnight is written as a plain date."""
    parts = []
    for keyword, moment in (("DEADLINE", deadline), ("SCHEDULED", scheduled)):
        if moment:
            time = to_local(moment)
            time_of_day = f" {time:%H:%M}" if time.hour or time.minute else ""
            parts.append(f"{keyword}: <{format_org_date(time)}{time_of_day}>")
    return heading.with_section(f"{' '.join(parts)}\n{heading.section}") if parts else heading


def to_local(moment: datetime) -> datetime:
    """Return a moment as a naive local time, which compares with Org's times."""
    return to_aware_local(moment).replace(tzinfo=None)


def _list_planning_lines(heading: Heading) -> list[str]:
    """Return the planning lines above the heading's prose, passing over drawers and blank lines."""
    lines = []
    in_drawer = False
    for line in heading.section.split("\n"):
        if edge := _DRAWER_EDGE.match(line):
            in_drawer = edge[1].upper() != "END"
        elif _PLANNING_LINE.match(line):
            lines.append(line)
        elif line.strip() and not in_drawer:
            break
    return lines


def _parse_date(text: str) -> PlannedDate | None:
    """Parse a timestamp such as `<2026-07-28 Tue 16:40 +1w -2d>`. None unless the year is first."""
    if not (date := _DATE.match(text)):
        return None
    year, month, day, rest = date.groups()
    hours = minutes = 0
    if clock := _TIME_OF_DAY.search(rest):
        hours, minutes = int(clock[1]), int(clock[2])
        if clock[3]:
            hours = hours % 12 + (12 if clock[3].lower() == "p" else 0)
    try:
        time = datetime(int(year), int(month), int(day)) + timedelta(hours=hours, minutes=minutes)
    except (ValueError, OverflowError):
        return None
    repeater = _REPEATER.search(rest)
    lead = _LEAD.search(rest)
    return PlannedDate(
        time,
        has_time_of_day=bool(clock),
        repeater=repeater[1] if repeater else "",
        lead_days=int(int(lead[1]) * _DAYS_PER_UNIT[lead[2]]) if lead else None,
    )


def _add_days(time: datetime, days: int) -> datetime:
    """Add days to a time, stopping at the ends of the calendar."""
    try:
        return time + timedelta(days=days)
    except OverflowError:
        return NEVER if days > 0 else LONG_AGO
