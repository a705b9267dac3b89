"""The period that a question names: "yesterday", "last Tuesday", "in March", "3 weeks ago"."""

import re
from datetime import date, datetime, time, timedelta
from typing import NamedTuple

from backstory.base.times import to_milliseconds
from backstory.search.terms import split_terms

_MONTHS = "january february march april may june july august september october november december"
_DAYS = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]
_NUMBERS = "zero one two three four five six seven eight nine ten eleven twelve"
_MONTH = f"(?P<month>{_MONTHS.replace(' ', '|')})"
_DAY = r"(?P<day>[0-3]?\d)(?:st|nd|rd|th)?"
_YEAR = r"(?:,? (?P<year>(?:19|20)\d\d))?"
_CALENDAR = (
    rf"\b{_DAY}(?: of)? {_MONTH}{_YEAR}\b",
    rf"\b{_MONTH} {_DAY}{_YEAR}\b",
    rf"\b{_MONTH},? (?P<year>(?:19|20)\d\d)\b",
    rf"\b(?:in|of|during|last|since|early|late|mid)[ -]{_MONTH}\b",
)
# A date in a pasted log says nothing about when the session was.
_QUESTION_AT_MOST = 400


class DateRange(NamedTuple):
    first: date
    last: date

    def widen(self, before: int, after: int) -> "DateRange":
        return DateRange(self.first - timedelta(before), self.last + timedelta(after))

    def to_millisecond_range(self, now: datetime) -> tuple[int, int]:
        """Its start and its end, in the time zone of `now`."""
        start, end = (
            to_milliseconds(datetime.combine(day, time(), now.tzinfo))
            for day in (self.first, self.last + timedelta(1))
        )
        return start, end


def parse_period(question: str, now: datetime) -> DateRange | None:
    if len(question) > _QUESTION_AT_MOST:
        return None
    text = re.sub(r'"[^"]*"|`[^`]*`', " ", question.lower())
    try:
        return _on_calendar(text, now.date()) or _relative(text, now.date())
    except (ValueError, OverflowError):  # The 31st of February.
        return None


def is_only_about_time(question: str) -> bool:
    """Whether all of a question's words are about time, or about work in general."""
    general = (
        "last past ago day week weekend month yesterday today night morning earlier early late mid"
    )
    general += " since couple few"
    if re.match(r"(?i)\s*(?:what|which|list|show)\b", question):
        general += " work happen session list show"
    timely = set(split_terms(" ".join([_MONTHS, _NUMBERS, *_DAYS, general])))
    return all(
        term in timely or re.fullmatch(r"\d+(st|nd|rd|th)?", term) for term in split_terms(question)
    )


def _on_calendar(text: str, today: date) -> DateRange | None:
    if iso := re.search(r"\b(?:on|from) (20\d\d-\d\d-\d\d)(?![\w:]| \d)", text):
        return DateRange(date.fromisoformat(iso[1]), date.fromisoformat(iso[1]))
    if any(month in text for month in _MONTHS.split()):
        for pattern in _CALENDAR:
            if match := re.search(pattern, text):
                named = match.groupdict()
                month, day = _MONTHS.split().index(named["month"]) + 1, int(named.get("day") or 1)
                year = int(
                    named.get("year") or today.year - ((month, day) > (today.month, today.day))
                )
                first = date(year, month, day)
                next_month = date(year + month // 12, month % 12 + 1, 1)
                return DateRange(first, first if "day" in named else next_month - timedelta(1))
    if in_year := re.search(r"\b(?:in|during) (20\d\d)\b", text):
        return DateRange(date(int(in_year[1]), 1, 1), date(int(in_year[1]), 12, 31))
    return None


def _relative(text: str, today: date) -> DateRange | None:
    here = DateRange(today, today)
    if ago := re.search(r"\b(\w+|couple of) (day|week|month)s? ago\b", text):
        names = {"a": 1, "couple of": 2, "couple": 2, "few": 3}
        names |= {name: number for number, name in enumerate(_NUMBERS.split())}
        count = int(ago[1]) if ago[1].isdecimal() else names.get(ago[1])
        length, slack = {"day": (1, 1), "week": (7, 3), "month": (30, 7)}[ago[2]]
        return None if count is None else here.widen(count * length + slack, slack - count * length)
    if re.search(r"\byesterday\b|\blast night\b", text):
        return here.widen(1, -1)
    # "It is slow today" tells of the present; "what did I do today" asks about a period.
    is_today = re.search(r"\btoday\b", text) and is_only_about_time(text)
    if is_today or re.search(r"\bearlier today\b|\bthis morning\b", text):
        return here
    if this := re.search(r"\bthis (week|month)\b", text):
        return here.widen(today.weekday() if this[1] == "week" else today.day - 1, 0)
    if weekday := re.search(rf"\b(?:last|on|past) ({'|'.join(_DAYS)})\b", text):
        back = (today.weekday() - _DAYS.index(weekday[1])) % 7 or 7
        return here.widen(back, -back)
    if span := re.search(r"\b(?:last|past) (week|month)(?:end)?\b", text):
        return here.widen(14 if span[1] == "week" else 60, 0)
    return None
