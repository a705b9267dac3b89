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
from backstory.facts.evidence import Evidence
from backstory.facts.queue import Queue
from backstory.facts.statements import gist

FOLDER = "tombstones"


def mark(key: str, text: str) -> str:
    """For a slug or a statement, in the scope with this key."""
    return hashlib.sha256(f"{key}\0{text.casefold()}".encode(errors="replace")).hexdigest()[:24]


class Buried:
    """The slugs and statements that must not come back by themselves."""

    def __init__(self, memory: Path) -> None:
        self._marks = {
            one for path in list_files(memory / FOLDER, ".json") for one in _marks_in(path)
        }

    def add(self, key: str, texts: Iterable[str]) -> None:
        """Slugs and gists that have no tombstone, for as long as this object lasts."""
        self._marks |= {mark(key, one) for one in texts}

    def has(self, keys: Collection[str], description: str, *slugs: str) -> bool:
        """`keys` are all that the scope has had."""
        texts = filter(None, (*slugs, gist(description))) if self._marks else ()
        return any(mark(key, one) in self._marks for one in texts for key in keys)

    def drop_observed(self, state: Path, keys: Mapping[str, Collection[str]]) -> None:
        """From the evidence and the queue. `keys` has the scopes to look in, by present key."""
        Evidence(state).remove(
            lambda one: self.has(keys.get(one.scope, ()), one.description, one.slug)
        )
        queue = Queue(state)
        queue.remove(lambda one: self.has(keys.get(one.scope, ()), one.observation))
        queue.save()


def _marks_in(path: Path) -> list[str]:
    listed = records.read(path).get("marks")
    return [one for one in listed if isinstance(one, str)] if isinstance(listed, list) else []


def tombstone(
    memory: Path, key: str, slug: str, statements: Iterable[str], now: datetime
) -> tuple[str, bytes]:
    """Its path in `memory/`, and its content."""
    path = f"{FOLDER}/{mark(key, slug)}.json"
    found = {
        *_marks_in(memory / path),
        *(mark(key, one) for one in (slug, *statements)),
    }
    record = {"purged": now.isoformat("T", "seconds"), "marks": sorted(found)}
    return path, f"{json.dumps(record, indent=1)}\n".encode()
