"""Convert, parse and format times.

Times are stored as whole milliseconds since the epoch, and shown as aware datetimes.
"""

import re
from datetime import UTC, date, datetime, time, timedelta, tzinfo

from backstory.core.errors import BadInput
from backstory.core.settings import Settings

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_HOURS_PER_UNIT = {"h": 1, "d": 24, "w": 24 * 7, "mo": 24 * 30, "y": 24 * 365}


def aware_or_now(moment: datetime | None) -> datetime:
    """Return an aware datetime, taking a naive one as local time and None as now."""
    if moment is None:
        return datetime.now().astimezone()
    return moment if moment.tzinfo else moment.astimezone()


def to_milliseconds(moment: datetime) -> int:
    """Return the milliseconds since the Unix epoch, taking a naive datetime as local time."""
    return (aware_or_now(moment) - _EPOCH) // _MILLISECOND


def from_milliseconds(milliseconds: int) -> datetime:
    """Return the aware datetime that is this many milliseconds after the Unix epoch."""
    return _EPOCH + milliseconds * _MILLISECOND


def start_of_day(moment: datetime) -> datetime:
    """Return the midnight that begins a moment's day, in the moment's own time zone."""
    return moment.replace(hour=0, minute=0, second=0, microsecond=0)


def parse_time(text: str, now: datetime, *, end_of_day: bool = False) -> datetime:
    """Parse an ISO date or time, `today`, `yesterday`, or an age such as `7d`.

    A whole day means its start, or with `end_of_day` the start of the next.
    """
    word = text.strip().lower()
    day_offset = timedelta(days=1 if end_of_day else 0)
    try:
        if word == "today":
            return start_of_day(now) + day_offset
        if word == "yesterday":
            return start_of_day(now) - timedelta(days=1) + day_offset
        if age := re.fullmatch(r"(\d+) ?(h|d|w|mo|y)", word):
            count, unit = age.groups()
            return now - timedelta(hours=int(count) * _HOURS_PER_UNIT[unit])
        moment = datetime.fromisoformat(word.upper())
        is_whole_day = len(word) <= len("2026-01-31")
        return aware_or_now(moment + day_offset if is_whole_day else moment)
    except (ValueError, OverflowError, OSError):
        raise BadInput(
            f"{text!r} is not a time. Use 2026-03-31, 2026-03-31T14:00, today, yesterday, "
            "or an age such as 12h, 7d, 2w, 6mo or 1y."
        ) from None


class Calendar:
    """Days and clock times in the time zone and the format that the settings name."""

    def __init__(self, settings: Settings) -> None:
        self._has_twelve_hours = settings.time_format == "12h"
        self._zone: tzinfo | None = None
        if settings.timezone:
            from zoneinfo import ZoneInfo

            self._zone = ZoneInfo(settings.timezone)

    def to_local(self, moment: datetime | int) -> datetime:
        """Convert a datetime, or milliseconds since the epoch, to the configured time zone."""
        if isinstance(moment, int):
            moment = from_milliseconds(moment)
        return moment.astimezone(self._zone)

    def format_day(self, moment: datetime | int) -> str:
        """Format the local day, as in 2026-03-31."""
        return self.to_local(moment).date().isoformat()

    def format_time(self, moment: datetime | int) -> str:
        """Format the local time of day, as in 14:05 or 2:05 PM."""
        local = self.to_local(moment)
        if not self._has_twelve_hours:
            return f"{local:%H:%M}"
        return f"{(local.hour - 1) % 12 + 1}:{local:%M} {'PM' if local.hour >= 12 else 'AM'}"

    def timestamp_at(self, day: str, hour: int = 0, minute: int = 0) -> int:
        """Return a local time on a day such as 2026-03-31, in milliseconds since the epoch."""
        moment = datetime.combine(date.fromisoformat(day), time(hour, minute), self._zone)
        return to_milliseconds(moment)
