"""Days and clock times, in the zone and the style that the settings name."""

from datetime import date, datetime, time, tzinfo

from backstory.base.settings import Settings
from backstory.base.times import from_milliseconds, to_milliseconds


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
