"""Observations that are not facts yet. Whoever changes these holds the memory lock.

One that has been dealt with is removed, so nothing is ever replayed.
"""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from backstory.base.files import remove_temp_files, write_atomically

_KEPT_AT_MOST = 5_000


class Observation(NamedTuple):
    id: str
    scope: str
    """The shelf's key."""
    slug: str
    """Empty unless one was given."""
    session: str
    time: str
    values: dict[str, Any]
    """The fields that the fact would have."""

    @property
    def description(self) -> str:
        return str(self.values["description"])


def new_observation_id() -> str:
    return os.urandom(4).hex()


class ObservationStore:
    def __init__(self, state: Path) -> None:
        self.path = state / "evidence.jsonl"
        self.observations: list[Observation] = []
        """The oldest first."""
        self.invalid_lines = 0
        """How many lines could not be read. They go at the next change."""
        with suppress(FileNotFoundError):
            for line in filter(None, self.path.read_bytes().splitlines()):
                try:
                    one = Observation(**json.loads(line))
                    if not all(
                        isinstance(text, str) for text in (*one[:5], one.values["description"])
                    ):
                        raise TypeError
                    self.observations.append(one)
                except (ValueError, TypeError, LookupError):
                    self.invalid_lines += 1

    def remove_where(self, is_unwanted: Callable[[Observation], bool]) -> int:
        kept = [one for one in self.observations if not is_unwanted(one)]
        removed, self.observations = len(self.observations) - len(kept), kept
        if removed or self.invalid_lines:
            self.save()
        return removed

    def save(self) -> None:
        lines = (json.dumps(one._asdict()) + "\n" for one in self.observations[-_KEPT_AT_MOST:])
        remove_temp_files(self.path)
        write_atomically(self.path, "".join(lines).encode())
