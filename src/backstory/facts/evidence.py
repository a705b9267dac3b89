"""Two tables of `state.db`: the observations that are not facts yet, and the review queue.

Whoever changes either holds the memory lock. An observation that has been dealt with is removed,
so nothing is ever replayed.
"""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from backstory.store.state_db import StateTable

BY_PERSON, BY_MODEL = "person", "model"
_MAX_OBSERVATIONS = 5_000
_MAX_RESOLVED_ITEMS = 50_000


class Observation(NamedTuple):
    """A statement from one session, which may become a fact when other sessions repeat it."""

    id: str
    scope: str
    """The folder's key."""
    slug: str
    """Empty unless a slug was given."""
    session: str
    time: str
    values: dict[str, Any]
    """The fields that the fact would have."""

    @property
    def description(self) -> str:
        """The statement that was observed."""
        return str(self.values["description"])


class ReviewItem(NamedTuple):
    """A possible conflict for a person to settle: of two facts, or a fact and an observation."""

    scope: str
    """The folder's key."""
    facts: dict[str, str]
    """The `Fact.value` of each slug, the older first. The item lapses when a value changes."""
    reason: str
    observed: dict[str, Any] | None = None
    """The fields of an observation that conflicts with the single fact."""

    @property
    def is_valid(self) -> bool:
        """Whether an item that was read from JSON has exactly two sides, and text in each field."""
        sides = list(self.facts.values())
        if self.observed:
            sides.append(self.observed["description"])
        texts = (self.scope, self.reason, *sides)
        return len(sides) == 2 and all(isinstance(text, str) for text in texts)

    @property
    def observed_text(self) -> str:
        """The observation's description, or "" if the item is about two facts."""
        return str((self.observed or {}).get("description", ""))

    @property
    def id(self) -> str:
        """A short hash of the scope and the two sides, whatever their order and the reason."""
        sides = (self.scope, sorted(self.facts.items()), (self.observed or {}).get("description"))
        return hashlib.sha256(ascii(sides).encode()).hexdigest()[:8]


class ObservationStore:
    """The pending observations."""

    def __init__(self, state_dir: Path) -> None:
        self._table = StateTable(state_dir, "evidence")
        stored = self._table.read().get("observations", ())
        self.observations = list(filter(None, map(_parse_observation, stored)))
        """The oldest first."""

    def remove_where(self, is_unwanted: Callable[[Observation], bool]) -> int:
        """Remove the matching observations, save any change, and return how many were removed."""
        remaining = [seen for seen in self.observations if not is_unwanted(seen)]
        removed = len(self.observations) - len(remaining)
        self.observations = remaining
        if removed:
            self.save()
        return removed

    def save(self) -> None:
        """Write the latest observations, up to the limit."""
        latest = self.observations[-_MAX_OBSERVATIONS:]
        self._table.write({"observations": [observation._asdict() for observation in latest]})


class ReviewQueue:
    """The items that wait for review, and the ids of settled ones."""

    def __init__(self, state_dir: Path) -> None:
        self._table = StateTable(state_dir, "review")
        self._stored = stored = self._table.read()
        self.pending: dict[str, ReviewItem] = {}
        self.resolved: dict[str, str] = {}
        """Who settled each item, by id: `BY_PERSON` or `BY_MODEL`."""
        with suppress(TypeError, ValueError):
            self.resolved = dict(stored.get("settled", {}))
        if isinstance(stored.get("open"), list):
            for fields in stored["open"]:
                with suppress(TypeError, ValueError, AttributeError, LookupError):
                    item = ReviewItem(**fields)
                    if item.is_valid:
                        self.pending[item.id] = item

    def add(self, item: ReviewItem) -> None:
        """Queue an item, unless it is already queued or has been settled."""
        if item.id not in self.resolved:
            self.pending.setdefault(item.id, item)

    def resolve(self, item_id: str, resolved_by: str) -> None:
        """Mark an item as settled, so that it is not queued again."""
        self.pending.pop(item_id, None)
        self.resolved[item_id] = resolved_by

    def remove_where(self, is_unwanted: Callable[[ReviewItem], bool]) -> None:
        """Drop the matching pending items, without settling them or saving."""
        self.pending = {id: item for id, item in self.pending.items() if not is_unwanted(item)}

    def save(self) -> None:
        """Write the queue, with only the latest settled ids, if it has changed."""
        state = {
            "open": [item._asdict() for item in self.pending.values()],
            "settled": dict(list(self.resolved.items())[-_MAX_RESOLVED_ITEMS:]),
        }
        if state != (self._stored or {"open": [], "settled": {}}):
            self._table.write(state)
            self._stored = state


def _parse_observation(fields: dict[str, Any]) -> Observation | None:
    """Build an observation from its stored fields, or return None if it is damaged."""
    with suppress(ValueError, TypeError, LookupError):
        seen = Observation(**fields)
        texts = (seen.id, seen.scope, seen.slug, seen.session, seen.time)
        if all(isinstance(text, str) for text in (*texts, seen.values["description"])):
            return seen
    return None
