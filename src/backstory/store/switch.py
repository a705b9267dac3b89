"""The off switch, and the record of when it was off. As files, they work if all else fails.

Times are in milliseconds since the epoch, by the clock that dates files.
"""

import sys
import time
from pathlib import Path
from typing import NamedTuple

from backstory.core.files import PRIVATE_FILE_MODE, make_private_folder
from backstory.core.paths import Environment
from backstory.store.state import is_switched_on, read_json_state, write_json_state
from backstory.store.state_db import parse_records

_STILL_OFF = sys.maxsize


class OffPeriod(NamedTuple):
    """A time during which Backstory was off."""

    start: int
    end: int = _STILL_OFF
    is_swept: bool = False
    """Whether the agents' stores have been read since it ended."""

    def find_end_so_far(self) -> int:
        """Return when the period ended, or the present time if it has not."""
        return time.time_ns() // 1_000_000 if self.end == _STILL_OFF else self.end


def set_switch(environment: Environment, *, on: bool) -> None:
    """Turn all integrations on or off."""
    if on == is_switched_on(environment):
        return
    folder = make_private_folder(environment.state_dir)
    if on:
        *earlier, last = list_off_periods(environment)
        (folder / "on").touch(PRIVATE_FILE_MODE)
        _write_periods(environment, [*earlier, last._replace(end=_read_time(folder / "on"))])
        (folder / "off").unlink()
    else:
        (folder / "off").touch(PRIVATE_FILE_MODE)


def list_off_periods(environment: Environment) -> list[OffPeriod]:
    """Return the periods whose messages stay out of the archive, the current one last."""
    periods = _read_periods(environment)
    if not is_switched_on(environment):
        periods.append(OffPeriod(_read_time(environment.state_dir / "off")))
    return periods


def mark_swept(environment: Environment, swept: list[OffPeriod]) -> None:
    """Record that the stores have been read since those of these periods that had ended."""
    periods = _read_periods(environment)
    marked = [period._replace(is_swept=period.is_swept or period in swept) for period in periods]
    if marked != periods:
        _write_periods(environment, marked)


def clear_off_periods(environment: Environment) -> None:
    """Let in all that has been said so far. If Backstory is off, a new period starts now."""
    _locate_record(environment).unlink(missing_ok=True)
    if not is_switched_on(environment):
        (environment.state_dir / "off").touch()


def _locate_record(environment: Environment) -> Path:
    """Return the file that lists the periods that have ended."""
    return environment.state_dir / "off-periods.json"


def _read_periods(environment: Environment) -> list[OffPeriod]:
    """Return the periods that have ended."""
    return list(parse_records(read_json_state(_locate_record(environment)), OffPeriod).values())


def _write_periods(environment: Environment, periods: list[OffPeriod]) -> None:
    """Replace the record of the periods that have ended."""
    table = {str(period.start): period._asdict() for period in periods}
    write_json_state(_locate_record(environment), table)


def _read_time(path: Path) -> int:
    """Return when a file was last modified."""
    return path.stat().st_mtime_ns // 1_000_000
