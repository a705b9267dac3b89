"""What is left of a purged fact: when it went, and digests by which it is known if it comes again.

Each is a file of its own in `memory/`, so that clones can join theirs with no conflict.
"""

import hashlib
import json
import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from backstory.core.errors import BadInput
from backstory.core.files import list_files
from backstory.core.time import aware_or_now
from backstory.facts import statements
from backstory.facts.evidence import ObservationStore, ReviewQueue
from backstory.facts.format import (
    decode_for_display,
    parse_fact,
    read_fact_conflicts,
    read_raw_keys,
)
from backstory.facts.statements import normalize_statement
from backstory.store.state import read_json_state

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
    listed = read_json_state(path).get("marks")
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


# One record for each time that something was erased, by which other machines erase it too.
#
# A record never changes, and acts once on each copy of `memory/` that it reaches. So a fact that is
# said again afterwards stays. It holds digests and random ids, and no text.


PURGES_FOLDER = "purges"


class PurgeRecord(NamedTuple):
    time: datetime
    marks: frozenset[str] = frozenset()
    captures: frozenset[str] = frozenset()
    checks: frozenset[str] = frozenset()
    """The sessions in which `done` observed something, which their tasks lose."""

    def to_file(self) -> tuple[str, bytes]:
        """Its path in `memory/`, and its content."""
        record: dict[str, object] = {"purged": self.time.isoformat("T", "seconds")}
        record |= {name: sorted(getattr(self, name)) for name in self._fields[1:]}
        return (
            f"{PURGES_FOLDER}/{os.urandom(8).hex()}.json",
            f"{json.dumps(record, indent=1)}\n".encode(),
        )


def is_purge_path(path: str) -> bool:
    return path.startswith(f"{PURGES_FOLDER}/")


def parse_purge_records(contents: Iterable[bytes]) -> list[PurgeRecord]:
    """Less those that are damaged."""
    found = []
    for content in contents:
        with suppress(ValueError, TypeError, LookupError, OverflowError, RecursionError):
            record = json.loads(content)
            lists = (frozenset(map(str, record[name])) for name in PurgeRecord._fields[1:])
            found.append(
                PurgeRecord(aware_or_now(datetime.fromisoformat(record["purged"])), *lists)
            )
    return found


def load_purge_records(memory: Path) -> list[PurgeRecord]:
    contents = []
    for path in list_files(memory / PURGES_FOLDER, ".json"):
        with suppress(OSError):
            contents.append(path.read_bytes())
    return parse_purge_records(contents)


def _signs(slug: str, content: bytes) -> Iterator[tuple[str, datetime | None]]:
    """A fact is known by any two of its slug, its time of creation and its words.

    With the slug and the words comes that time, since a person may have said it anew.
    """
    try:
        fact, keys = parse_fact(content, "", ""), read_raw_keys(content)
    except BadInput:
        yield f"{slug}\0", None
        yield f"\0\0{content.hex()}", None
        return
    is_said = fact.source != "observation" and not keys.get("imported")
    for other in ({}, *read_fact_conflicts(keys)):
        created = str(other.get("created") or keys.get("created", ""))
        gist = statements.normalize_statement(str(other.get("description") or fact.description))
        yield f"{slug}\0{created}", None
        yield f"\0{created}\0{gist}", None
        yield f"{slug}\0\0{gist}", fact.created if is_said else None


def _whole(slug: str, content: bytes) -> str:
    """Git and editors change line ends and the encoding."""
    return f"{slug}\0\0\0{' '.join(decode_for_display(content).split())}"


def fact_purge_hashes(key: str, slug: str, content: bytes) -> set[str]:
    """For one version of a fact, in the scope with this key."""
    signs = (_whole(slug, content), *(sign for sign, _ in _signs(slug, content)))
    return {tombstone_hash(key, sign) for sign in signs}


def is_purged_fact(
    purges: Collection[PurgeRecord], keys: Collection[str], slug: str, content: bytes
) -> bool:
    """Whether this is a version of a purged fact. `keys` are all that its scope has had."""
    return any(one.marks for one in purges) and any(
        marked in one.marks and not (said and said > one.time)
        for sign, said in _signs(slug, content)
        for marked in (tombstone_hash(key, sign) for key in keys)
        for one in purges
    )


def is_purged_version(
    purges: Collection[PurgeRecord], keys: Collection[str], slug: str, content: bytes
) -> bool:
    """Whether this very version was purged. Any other may have words that were said since."""
    return _is_marked(purges, keys, _whole(slug, content))


def is_like_purged_fact(
    purges: Collection[PurgeRecord], keys: Collection[str], slug: str, content: bytes
) -> bool:
    """Whether a fact of this name and description was purged after this one was last said."""
    with suppress(BadInput):
        if said := (fact := parse_fact(content, "", "")).time:
            later = [one for one in purges if one.time > said]
            return _is_marked(
                later, keys, f"{slug}\0\0{statements.normalize_statement(fact.description)}"
            )
    return False


def _is_marked(purges: Collection[PurgeRecord], keys: Collection[str], sign: str) -> bool:
    marks = {tombstone_hash(key, sign) for key in keys}
    return any(not marks.isdisjoint(one.marks) for one in purges)
