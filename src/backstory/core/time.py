"""Times are stored as whole milliseconds since the epoch, and shown as aware datetimes."""

import re
from datetime import UTC, date, datetime, time, timedelta, tzinfo

from backstory.core.errors import BadInput
from backstory.core.settings import Settings

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_HOURS = {"h": 1, "d": 24, "w": 24 * 7, "mo": 24 * 30, "y": 24 * 365}


def aware_or_now(moment: datetime | None) -> datetime:
    """Take a naive time as local, and None as now."""
    if moment is None:
        return datetime.now().astimezone()
    return moment if moment.tzinfo else moment.astimezone()


def to_milliseconds(moment: datetime) -> int:
    return (aware_or_now(moment) - _EPOCH) // _MILLISECOND


def from_milliseconds(milliseconds: int) -> datetime:
    return _EPOCH + milliseconds * _MILLISECOND


def start_of_day(moment: datetime) -> datetime:
    return moment.replace(hour=0, minute=0, second=0, microsecond=0)


def parse_time(text: str, now: datetime, *, end_of_day: bool = False) -> datetime:
    """Read a time as a person gives it to an option. A whole day means its start, or its end."""
    word = text.strip().lower()
    day = timedelta(days=1 if end_of_day else 0)
    try:
        if word in ("today", "yesterday"):
            return start_of_day(now) - timedelta(days=word == "yesterday") + day
        if age := re.fullmatch(r"(\d+) ?(h|d|w|mo|y)", word):
            return now - timedelta(hours=int(age[1]) * _HOURS[age[2]])
        moment = datetime.fromisoformat(word.upper())
        return aware_or_now(moment + day if len(word) <= len("2026-01-31") else moment)
    except (ValueError, OverflowError, OSError):
        raise BadInput(
            f"{text!r} is not a time. Use 2026-03-31, 2026-03-31T14:00, today, yesterday, "
            "or an age such as 12h, 7d, 2w, 6mo or 1y."
        ) from None


# Days and clock times, in the zone and the style that the settings name.


class Calendar:
    """A day is written as 2026-03-31."""

    def __init__(self, settings: Settings) -> None:
        self._has_twelve_hours = settings.time_format == "12h"
        self._zone: tzinfo | None = None
        if settings.timezone:
            from zoneinfo import ZoneInfo

            self._zone = ZoneInfo(settings.timezone)

    def to_local(self, moment: datetime | int) -> datetime:
        return (from_milliseconds(moment) if isinstance(moment, int) else moment).astimezone(
            self._zone
        )

    def format_day(self, moment: datetime | int) -> str:
        return self.to_local(moment).date().isoformat()

    def format_time(self, moment: datetime | int) -> str:
        local = self.to_local(moment)
        if not self._has_twelve_hours:
            return f"{local:%H:%M}"
        return f"{(local.hour - 1) % 12 + 1}:{local:%M} {'PM' if local.hour >= 12 else 'AM'}"

    def timestamp_at(self, day: str, hour: int = 0, minute: int = 0) -> int:
        return to_milliseconds(
            datetime.combine(date.fromisoformat(day), time(hour, minute), self._zone)
        )
