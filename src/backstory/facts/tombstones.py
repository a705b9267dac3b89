"""What is left of a purged fact: when it went, and digests by which it is known if it comes again.

Each is a file of its own in `memory/`, so that clones can join theirs with no conflict.
"""

import hashlib
import json
from collections.abc import Collection, Iterable, Mapping
from datetime import datetime
from pathlib import Path

from backstory.base import records
from backstory.base.access import list_files
from backstory.facts.evidence import ObservationStore
from backstory.facts.queue import ReviewQueue
from backstory.facts.statements import normalize_statement

TOMBSTONES_FOLDER = "tombstones"


def tombstone_hash(key: str, text: str) -> str:
    """For a slug or a statement, in the scope with this key."""
    return hashlib.sha256(f"{key}\0{text.casefold()}".encode(errors="replace")).hexdigest()[:24]


class Tombstones:
    """The slugs and statements that must not come back by themselves."""

    def __init__(self, memory: Path) -> None:
        self._marks = {
            one
            for path in list_files(memory / TOMBSTONES_FOLDER, ".json")
            for one in _marks_in(path)
        }

    def add(self, key: str, texts: Iterable[str]) -> None:
        """Slugs and gists that have no tombstone, for as long as this object lasts."""
        self._marks |= {tombstone_hash(key, one) for one in texts}

    def matches(self, keys: Collection[str], description: str, *slugs: str) -> bool:
        """`keys` are all that the scope has had."""
        texts = filter(None, (*slugs, normalize_statement(description))) if self._marks else ()
        return any(tombstone_hash(key, one) in self._marks for one in texts for key in keys)

    def drop_observations(self, state: Path, keys: Mapping[str, Collection[str]]) -> None:
        """From the evidence and the queue. `keys` has the scopes to look in, by present key."""
        ObservationStore(state).remove_where(
            lambda one: self.matches(keys.get(one.scope, ()), one.description, one.slug)
        )
        queue = ReviewQueue(state)
        queue.remove_where(lambda one: self.matches(keys.get(one.scope, ()), one.observed_text))
        queue.save()


def _marks_in(path: Path) -> list[str]:
    listed = records.read_json_state(path).get("marks")
    return [one for one in listed if isinstance(one, str)] if isinstance(listed, list) else []


def build_tombstone_file(
    memory: Path, key: str, slug: str, statements: Iterable[str], now: datetime
) -> tuple[str, bytes]:
    """Its path in `memory/`, and its content."""
    path = f"{TOMBSTONES_FOLDER}/{tombstone_hash(key, slug)}.json"
    found = {
        *_marks_in(memory / path),
        *(tombstone_hash(key, one) for one in (slug, *statements)),
    }
    record = {"purged": now.isoformat("T", "seconds"), "marks": sorted(found)}
    return path, f"{json.dumps(record, indent=1)}\n".encode()
