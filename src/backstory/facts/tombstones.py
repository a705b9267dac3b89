"""The traces that a purge leaves in `memory/`. They hold times, hashes and ids, but never text.

A tombstone says when a fact was purged, and has the hashes by which its slug and its statements are
recognised if they come again. Each is a file of its own, so that clones merge with no conflict.

A purge record is written each time that something is erased, so that other machines erase it too.
It never changes, and acts once on each copy of `memory/` that it reaches. So a fact that is said
again afterwards stays.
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
PURGES_FOLDER = "purges"


class PurgeRecord(NamedTuple):
    """What was erased at one time, for other machines to erase too."""

    time: datetime
    marks: frozenset[str] = frozenset()
    """The hashes of the erased versions of facts, from `fact_purge_hashes`."""
    captures: frozenset[str] = frozenset()
    checks: frozenset[str] = frozenset()
    """Sessions. What `done` observed in them is removed from their tasks."""

    def to_file(self) -> tuple[str, bytes]:
        """Return a new random path in `memory/` for this record, and the content to write."""
        record: dict[str, object] = {"purged": self.time.isoformat("T", "seconds")}
        record |= {name: sorted(getattr(self, name)) for name in self._fields[1:]}
        path = f"{PURGES_FOLDER}/{os.urandom(8).hex()}.json"
        return path, f"{json.dumps(record, indent=1)}\n".encode()


class Tombstones:
    """The slugs and statements that must not come back automatically."""

    def __init__(self, memory_dir: Path) -> None:
        paths = list_files(memory_dir / TOMBSTONES_FOLDER, ".json")
        self._hashes = {digest for path in paths for digest in _read_tombstone_hashes(path)}

    def add(self, key: str, texts: Iterable[str]) -> None:
        """Treat these slugs and normalized statements as purged too, without writing anything."""
        self._hashes |= {tombstone_hash(key, text) for text in texts}

    def matches(self, keys: Collection[str], description: str, *slugs: str) -> bool:
        """Return whether the description or a slug was purged under any of a scope's keys."""
        if not self._hashes:
            return False
        texts = filter(None, (*slugs, normalize_statement(description)))
        return any(tombstone_hash(key, text) in self._hashes for text in texts for key in keys)

    def drop_observations(self, state_dir: Path, keys: Mapping[str, Collection[str]]) -> None:
        """Remove the observations that match a tombstone, from their store and the review queue.

        `keys` maps the current key of each scope to look in to all the keys that it has had.
        """
        ObservationStore(state_dir).remove_where(
            lambda seen: self.matches(keys.get(seen.scope, ()), seen.description, seen.slug)
        )
        queue = ReviewQueue(state_dir)
        queue.remove_where(lambda item: self.matches(keys.get(item.scope, ()), item.observed_text))
        queue.save()


def tombstone_hash(key: str, text: str) -> str:
    """Hash a slug, a statement or a signature, ignoring case, for the scope with this key."""
    return hashlib.sha256(f"{key}\0{text.casefold()}".encode(errors="replace")).hexdigest()[:24]


def build_tombstone_file(
    memory_dir: Path, key: str, slug: str, statements: Iterable[str], now: datetime
) -> tuple[str, bytes]:
    """Return the path in `memory/` and the content of a slug's tombstone, keeping older hashes."""
    path = f"{TOMBSTONES_FOLDER}/{tombstone_hash(key, slug)}.json"
    hashes = set(_read_tombstone_hashes(memory_dir / path))
    hashes.update(tombstone_hash(key, text) for text in (slug, *statements))
    record = {"purged": now.isoformat("T", "seconds"), "marks": sorted(hashes)}
    return path, f"{json.dumps(record, indent=1)}\n".encode()


def is_purge_path(path: str) -> bool:
    """Return whether a path relative to `memory/` is in the folder of purge records."""
    return path.startswith(f"{PURGES_FOLDER}/")


def parse_purge_records(contents: Iterable[bytes]) -> list[PurgeRecord]:
    """Parse the purge records, skipping invalid ones."""
    records = []
    for content in contents:
        with suppress(ValueError, TypeError, LookupError, OverflowError, RecursionError):
            fields = json.loads(content)
            time = aware_or_now(datetime.fromisoformat(fields["purged"]))
            sets = [frozenset(map(str, fields[name])) for name in PurgeRecord._fields[1:]]
            records.append(PurgeRecord(time, *sets))
    return records


def load_purge_records(memory_dir: Path) -> list[PurgeRecord]:
    """Read the purge records in `memory/`, skipping unreadable and invalid ones."""
    contents = []
    for path in list_files(memory_dir / PURGES_FOLDER, ".json"):
        with suppress(OSError):
            contents.append(path.read_bytes())
    return parse_purge_records(contents)


def fact_purge_hashes(key: str, slug: str, content: bytes) -> set[str]:
    """Return the hashes that a purge records for one version of a fact, under a scope's key."""
    signatures = [_make_version_signature(slug, content)]
    signatures += [signature for signature, _ in _iter_fact_signatures(slug, content)]
    return {tombstone_hash(key, signature) for signature in signatures}


def is_purged_fact(
    purges: Collection[PurgeRecord], keys: Collection[str], slug: str, content: bytes
) -> bool:
    """Return whether this is any version of a purged fact. `keys` are all that its scope had."""
    if not any(purge.marks for purge in purges):
        return False
    for signature, stated_at in _iter_fact_signatures(slug, content):
        applicable = (purge for purge in purges if not stated_at or stated_at <= purge.time)
        if _has_signature(applicable, keys, signature):
            return True
    return False


def is_purged_version(
    purges: Collection[PurgeRecord], keys: Collection[str], slug: str, content: bytes
) -> bool:
    """Return whether this exact version was purged. Another may have words added since."""
    return _has_signature(purges, keys, _make_version_signature(slug, content))


def is_like_purged_fact(
    purges: Collection[PurgeRecord], keys: Collection[str], slug: str, content: bytes
) -> bool:
    """Return whether a fact of this slug and description was purged since this one last changed."""
    with suppress(BadInput):
        fact = parse_fact(content, scope="", slug="")
        if fact.time:
            later = [purge for purge in purges if purge.time > fact.time]
            return _has_signature(later, keys, f"{slug}\0\0{normalize_statement(fact.description)}")
    return False


def _read_tombstone_hashes(path: Path) -> list[str]:
    """Return the hashes in a tombstone's file, or none if it is missing or damaged."""
    marks = read_json_state(path).get("marks")
    return [mark for mark in marks if isinstance(mark, str)] if isinstance(marks, list) else []


def _iter_fact_signatures(slug: str, content: bytes) -> Iterator[tuple[str, datetime | None]]:
    """Yield the texts that identify a fact: each two of its slug, creation time and statement.

    A person may have stated the same slug and words anew, so that signature comes with the creation
    time, and an earlier purge does not apply to it. The other signatures come with None.
    """
    try:
        fact = parse_fact(content, scope="", slug="")
        keys = read_raw_keys(content)
    except BadInput:
        yield f"{slug}\0", None
        yield f"\0\0{content.hex()}", None
        return
    was_stated = fact.source != "observation" and not keys.get("imported")
    # The file's own values, then the other machine's values from each merge conflict.
    for overrides in ({}, *read_fact_conflicts(keys)):
        created = str(overrides.get("created") or keys.get("created", ""))
        statement = normalize_statement(str(overrides.get("description") or fact.description))
        yield f"{slug}\0{created}", None
        yield f"\0{created}\0{statement}", None
        yield f"{slug}\0\0{statement}", fact.created if was_stated else None


def _make_version_signature(slug: str, content: bytes) -> str:
    """Return a text that identifies one version of a file, whatever its spacing and encoding.

    Git and editors change line endings and the encoding.
    """
    return f"{slug}\0\0\0{' '.join(decode_for_display(content).split())}"


def _has_signature(purges: Iterable[PurgeRecord], keys: Collection[str], signature: str) -> bool:
    """Return whether any of these purges recorded the signature under any of the keys."""
    hashes = {tombstone_hash(key, signature) for key in keys}
    return any(not hashes.isdisjoint(purge.marks) for purge in purges)
