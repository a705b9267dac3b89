"""Read what a question says about time: the days that it names, and whether it asks for a list."""

import re
from datetime import date, datetime, time, timedelta
from typing import NamedTuple

from backstory.core.terms import split_terms
from backstory.core.time import to_milliseconds

# A longer text is probably a pasted log, whose dates say nothing about when the session was.
_MAX_DATED_QUESTION_CHARS = 400
_MONTHS = "january february march april may june july august september october november december"
_WEEKDAYS = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]
_NUMBER_WORDS = "zero one two three four five six seven eight nine ten eleven twelve"
_TIME_WORDS = (
    "last past ago day week weekend month yesterday today night morning earlier early late mid"
    " since couple few afternoon evening"
)
_ALL_TIME_WORDS = " ".join([_MONTHS, _NUMBER_WORDS, *_WEEKDAYS, _TIME_WORDS])
_MONTH = f"(?P<month>{_MONTHS.replace(' ', '|')})"
_DAY = r"(?P<day>[0-3]?\d)(?:st|nd|rd|th)?"
_YEAR = r"(?:,? (?P<year>(?:19|20)\d\d))?"
_DATE_PATTERNS = (
    rf"\b{_DAY}(?: of)? {_MONTH}{_YEAR}\b",
    rf"\b{_MONTH} {_DAY}{_YEAR}\b",
    rf"\b{_MONTH},? (?P<year>(?:19|20)\d\d)\b",
    rf"\b(?:in|of|during|last|since|early|late|mid)[ -]{_MONTH}\b",
)
# "may" before a word is the verb, unless that word usually follows a noun.
# So is an opening "May".
_MAY_AS_VERB = (
    r"(?:\bmay|^\s*[Mm]ay(?: \d\d?)?) (?=[a-z])"
    r"(?!(?:about|and|at|did|for|i|in|last|of|on|or(?! may)|that|the|this|to|was|we|when|with)\b)"
)
_ASKS_WHERE_WORK_ENDED = (
    r"(?i)\b(?:where (?:did |had |have |do )?(?:i|we|you) (?:last )?"
    r"(?:stop(?:ped)?|end(?:ed)?(?: up)?|finish(?:ed)?|(?:get|got)(?: up)? to"
    r"|(?:leave|left) (?:off|things|it)(?: off)?)"
    r"|where (?:was i|were we)|how far (?:did|had|have) (?:i|we|you) (?:get|got)"
    r"|what (?:was i|were we) (?:last )?(?:doing|working on|in the middle of)"
    r"|what was the last thing (?:i|we|you) (?:did|worked on))\b(?: work(?:ing)?\b)?(?: last time)?"
)


class DateRange(NamedTuple):
    """The days from `first` to `last`, both included."""

    first: date
    last: date

    def widen(self, days_before: int, days_after: int) -> "DateRange":
        """Move the first day back and the last day forward. A negative number does the reverse."""
        return DateRange(self.first - timedelta(days_before), self.last + timedelta(days_after))

    def to_millisecond_range(self, now: datetime) -> tuple[int, int]:
        """Return the midnights at which the range starts and ends, in the time zone of `now`."""
        start = datetime.combine(self.first, time(), now.tzinfo)
        end = datetime.combine(self.last + timedelta(1), time(), now.tzinfo)
        return to_milliseconds(start), to_milliseconds(end)


class Question(NamedTuple):
    """A query, taken apart into what it says about time and what is left to look for."""

    words: str
    """The text to search for. It is empty if the sessions are only to be listed."""
    period: DateRange | None
    wants_ending: bool
    """Whether it asks where the work stopped."""

    @property
    def subject(self) -> str:
        """The words, without those that name a time. They need not occur in any text."""
        names = "|".join(_ALL_TIME_WORDS.split())
        return re.sub(rf"(?i)\b(?:{names})s?\b", " ", self.words) if self.period else self.words

    @property
    def wants_list(self) -> bool:
        """Whether it asks for the sessions of a period, or the latest, whatever their words."""
        return not self.words and (self.wants_ending or self.period is not None)


def parse_question(text: str, now: datetime) -> Question:
    """Take a query apart. "What did I do in May" and "where did we leave off" leave no words."""
    period = _parse_period(text, now)
    if re.search('["“”]', text) or len(text) > _MAX_DATED_QUESTION_CHARS:
        return Question(text, period, wants_ending=False)
    if asks := re.search(_ASKS_WHERE_WORK_ENDED, text):
        rest = text[: asks.start()] + text[asks.end() :]
        if _is_only_about_time(rest):
            return Question("", _parse_period(rest, now), wants_ending=True)
        # As in "where did we stop with the parser", but not "where did we stop the server".
        if text.startswith((" on ", " with "), asks.end()):
            return Question(rest, period, wants_ending=True)
    return Question(
        "" if period and _is_only_about_time(text) else text, period, wants_ending=False
    )


def _parse_period(question: str, now: datetime) -> DateRange | None:
    """Return the days that a question names outside quotes, as in "yesterday" or "in March"."""
    if len(question) > _MAX_DATED_QUESTION_CHARS:
        return None
    text = re.sub(r'"[^"]*"|`[^`]*`', " ", re.sub(_MAY_AS_VERB, "", question).lower())
    try:
        return _parse_calendar_period(text, now.date()) or _parse_relative_period(text, now.date())
    except (ValueError, OverflowError):  # The 31st of February.
        return None


def _is_only_about_time(question: str) -> bool:
    """Return whether all of a question's words are about time, or about work in general."""
    words = _ALL_TIME_WORDS
    if re.match(r"(?i)\s*(?:what|which|list|show)\b", question):
        words += " work happen session list show"
    allowed = set(split_terms(words))
    return all(
        term in allowed or re.fullmatch(r"\d+(st|nd|rd|th)?", term)
        for term in split_terms(question)
    )


def _parse_calendar_period(text: str, today: date) -> DateRange | None:
    """Parse a named day, month or year. A date without a year is the latest that has begun."""
    if match := re.search(r"\b(?:on|from) (20\d\d-\d\d-\d\d)(?![\w:]| \d)", text):
        return DateRange(date.fromisoformat(match[1]), date.fromisoformat(match[1]))
    months = _MONTHS.split()
    if any(month in text for month in months):
        for pattern in _DATE_PATTERNS:
            if match := re.search(pattern, text):
                parts = match.groupdict()
                month = months.index(parts["month"]) + 1
                day = int(parts.get("day") or 1)
                is_ahead = (month, day) > (today.month, today.day)
                year = int(parts.get("year") or (today.year - 1 if is_ahead else today.year))
                first = date(year, month, day)
                next_month = date(year + month // 12, month % 12 + 1, 1)
                return DateRange(first, first if "day" in parts else next_month - timedelta(1))
    if match := re.search(r"\b(?:in|during) (20\d\d)\b", text):
        return DateRange(date(int(match[1]), 1, 1), date(int(match[1]), 12, 31))
    return None


def _parse_relative_period(text: str, today: date) -> DateRange | None:
    """Parse a period that is counted from today, such as "last Tuesday" or "3 weeks ago"."""
    only_today = DateRange(today, today)
    if match := re.search(r"\b(\w+|couple of) (day|week|month)s? ago\b", text):
        amount, unit = match.groups()
        amounts = {"a": 1, "couple of": 2, "couple": 2, "few": 3}
        amounts |= {word: number for number, word in enumerate(_NUMBER_WORDS.split())}
        count = int(amount) if amount.isdecimal() else amounts.get(amount)
        if count is None:
            return None
        unit_days, slack_days = {"day": (1, 1), "week": (7, 3), "month": (30, 7)}[unit]
        return only_today.widen(count * unit_days + slack_days, slack_days - count * unit_days)
    if re.search(r"\byesterday\b|\blast night\b", text):
        return only_today.widen(1, -1)
    # "It is slow today" describes the present; "what did I do today" asks about a period.
    asks_about_today = re.search(r"\btoday\b", text) and _is_only_about_time(text)
    if asks_about_today or re.search(r"\bearlier today\b|\bthis (?:morning|afternoon)\b", text):
        return only_today
    if match := re.search(r"\bthis (week|month)\b", text):
        return only_today.widen(today.weekday() if match[1] == "week" else today.day - 1, 0)
    if match := re.search(rf"\b(?:last|on|past) ({'|'.join(_WEEKDAYS)})\b", text):
        days_ago = (today.weekday() - _WEEKDAYS.index(match[1])) % 7 or 7
        return only_today.widen(days_ago, -days_ago)
    if match := re.search(r"\b(?:last|past) (week|month)(?:end)?\b", text):
        return only_today.widen(14 if match[1] == "week" else 60, 0)
    return None
