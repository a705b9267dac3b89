"""Convert, parse and format times.

Times are stored as whole milliseconds since the epoch, and shown as aware datetimes. *Local* means
in the zone that the `timezone` setting names, or else in the system's.
"""

import re
from contextlib import suppress
from contextvars import ContextVar
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from functools import cached_property
from pathlib import Path

from backstory.core.errors import BadInput
from backstory.core.settings import Settings, load_settings

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_HOURS_PER_UNIT = {"h": 1, "d": 24, "w": 24 * 7, "mo": 24 * 30, "y": 24 * 365}
# The name of the zone of a time that was written without one, and so follows the local zone.
_FLOATING = "floating"


class _ZoneSetting:
    """The zone that a settings file names, which is read when it is first needed."""

    def __init__(self, config_file: Path) -> None:
        self._config_file = config_file

    @cached_property
    def zone(self) -> tzinfo | None:
        """The zone, or None for the system's."""
        with suppress(BadInput, OSError):  # Whatever needs the other settings reports this.
            return _load_zone(load_settings(self._config_file))
        return None


# Times are parsed and shown in many places that know nothing of a request, so this is ambient.
_zone_setting: ContextVar[_ZoneSetting | None] = ContextVar("zone_setting", default=None)


def use_time_zone_of(config_file: Path) -> None:
    """Have this thread or task go by the `timezone` in this file, until another is named."""
    _zone_setting.set(_ZoneSetting(config_file))


def configured_zone() -> tzinfo | None:
    """Return the zone that the `timezone` setting names, or None if it leaves it to the system."""
    setting = _zone_setting.get()
    return setting.zone if setting else None


def to_local(moment: datetime) -> datetime:
    """Return a moment in local time. A naive one is taken to be local already.

    The result has a fixed offset, so sums and comparisons are exact when the clocks change.
    """
    zone = configured_zone()
    if zone is None:
        return moment.astimezone()
    local = moment.astimezone(zone) if moment.tzinfo else moment.replace(tzinfo=zone)
    offset = timezone(local.utcoffset() or timedelta(), local.tzname() or "")
    return local.replace(tzinfo=offset)


def aware_or_now(moment: datetime | None) -> datetime:
    """Return an aware datetime, taking a naive one as local time and None as now."""
    if moment is None:
        return to_local(datetime.now(UTC))
    return moment if moment.tzinfo else to_local(moment)


def parse_iso_time(text: str) -> datetime:
    """Parse an ISO date or time, which is local if it has no offset. Raise ValueError if bad."""
    moment = datetime.fromisoformat(text)
    if moment.tzinfo:
        return moment
    local = to_local(moment)
    return local.replace(tzinfo=timezone(local.utcoffset() or timedelta(), _FLOATING))


def format_iso_time(moment: datetime) -> str:
    """Undo `parse_iso_time`: a time that had no offset gets none, so a cache suits every zone."""
    return (moment.replace(tzinfo=None) if moment.tzname() == _FLOATING else moment).isoformat()


def to_milliseconds(moment: datetime) -> int:
    """Return the milliseconds since the Unix epoch, taking a naive datetime as local time."""
    return (aware_or_now(moment) - _EPOCH) // _MILLISECOND


def from_milliseconds(milliseconds: int) -> datetime:
    """Return the aware datetime that is this many milliseconds after the Unix epoch."""
    return _EPOCH + milliseconds * _MILLISECOND


def time_sort_key(moment: datetime | None) -> str:
    """Return a text that sorts as the instant does, whatever its zone. It is empty for None."""
    return f"{moment.timestamp():016.3f}" if moment else ""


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
        self._zone = _load_zone(settings)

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
        return to_milliseconds(moment.astimezone(self._zone))


def _load_zone(settings: Settings) -> tzinfo | None:
    """Return the zone that the settings name, or None if they name none."""
    if not settings.timezone:
        return None
    from zoneinfo import ZoneInfo

    return ZoneInfo(settings.timezone)
