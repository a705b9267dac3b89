"""Some agents write the time on the wall clock, with no zone."""

from contextlib import suppress
from datetime import datetime

from backstory.base.times import to_milliseconds


def parse_local_time(value: object) -> object:
    """For `Conversation.at`, which would take such a time as UTC."""
    if isinstance(value, str):
        with suppress(ValueError, OverflowError, OSError):
            return to_milliseconds(datetime.fromisoformat(value))
    return value
