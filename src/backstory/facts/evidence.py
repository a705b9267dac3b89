"""Observations that are not facts yet. Whoever changes these holds the memory lock.

One that has been dealt with is removed, so nothing is ever replayed.
"""

import hashlib
import json
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from backstory.core.files import remove_temp_files, write_atomically
from backstory.store.state import read_json_state, write_json_state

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


# Doubts for a person to settle, and those that are settled. The writer holds the memory lock.


BY_PERSON, BY_MODEL = "person", "model"
_SETTLED_AT_MOST = 50_000


class ReviewItem(NamedTuple):
    scope: str
    """The shelf's key."""
    facts: dict[str, str]
    """The value that each slug had, the older first. The doubt lapses when one changes."""
    reason: str
    observed: dict[str, Any] | None = None
    """The fields of an observation that is at odds with the one fact."""

    @property
    def is_valid(self) -> bool:
        observed = [self.observed["description"]] if self.observed else []
        texts = (self.scope, self.reason, *self.facts.values(), *observed)
        return len(texts) == 4 and all(isinstance(text, str) for text in texts)

    @property
    def observed_text(self) -> str:
        """What was observed; empty if the doubt is between two facts."""
        return str((self.observed or {}).get("description", ""))

    @property
    def id(self) -> str:
        about = (self.scope, sorted(self.facts.items()), (self.observed or {}).get("description"))
        return hashlib.sha256(ascii(about).encode()).hexdigest()[:8]


class ReviewQueue:
    def __init__(self, state: Path) -> None:
        self._path = state / "review.json"
        stored = read_json_state(self._path)
        self.pending: dict[str, ReviewItem] = {}
        self.resolved: dict[str, str] = {}
        """By id: whether a person or a model has had its say."""
        with suppress(TypeError, ValueError):
            self.resolved = dict(stored.get("settled", {}))
        for fields in listed if isinstance(listed := stored.get("open"), list) else ():
            with suppress(TypeError, ValueError, AttributeError, LookupError):
                if (one := ReviewItem(**fields)).is_valid:
                    self.pending[one.id] = one

    def add(self, doubt: ReviewItem) -> None:
        if doubt.id not in self.resolved:
            self.pending.setdefault(doubt.id, doubt)

    def resolve(self, id: str, by: str) -> None:
        self.pending.pop(id, None)
        self.resolved[id] = by

    def remove_where(self, is_unwanted: Callable[[ReviewItem], bool]) -> None:
        self.pending = {id: one for id, one in self.pending.items() if not is_unwanted(one)}

    def save(self) -> None:
        table = {
            "open": [one._asdict() for one in self.pending.values()],
            "settled": dict(list(self.resolved.items())[-_SETTLED_AT_MOST:]),
        }
        if any(table.values()) or self._path.exists():
            write_json_state(self._path, table)
