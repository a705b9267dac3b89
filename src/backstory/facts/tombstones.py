"""Tombstones: the files in `memory/tombstones/` that say what was deleted or purged.

Only a tombstone deletes. Each holds a time, ids and hashes, but never text. It is written once and
never changes, so two machines' tombstones merge by union.
"""

import hashlib
import json
import os
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from backstory.core.errors import BadInput
from backstory.core.files import decode_lossy, list_files
from backstory.facts.evidence import ObservationStore, ReviewQueue
from backstory.facts.format import parse_fact
from backstory.facts.ids import list_fact_ids, without_fact_ids
from backstory.facts.statements import normalize_statement
from backstory.store.transaction import TOMBSTONES_FOLDER

DELETED, PURGED = "deleted", "purged"


class Tombstone(NamedTuple):
    """What was deleted or purged at one time."""

    how: str
    """`deleted` leaves earlier versions in git, and `purged` erases those too."""
    ids: frozenset[str] = frozenset()
    """Each is a kind and an id, as in `task:k3f9a2c1`."""
    versions: frozenset[str] = frozenset()
    """The hashes of the versions that were known. Any other version is somebody's later work."""
    marks: frozenset[str] = frozenset()
    """The hashes of facts' slugs and statements, which keep an observation from returning."""

    def to_file(self, now: datetime, name: str = "") -> dict[str, bytes]:
        """Return this tombstone's content by its path in `memory/`. The default name is random."""
        fields: dict[str, object] = {self.how: now.isoformat("T", "seconds")}
        fields |= {key: sorted(getattr(self, key)) for key in self._fields[1:]}
        path = f"{TOMBSTONES_FOLDER}/{self.how}-{name or os.urandom(8).hex()}.json"
        return {path: f"{json.dumps(fields, indent=1)}\n".encode()}


class Tombstones:
    """The tombstones in `memory/`, for asking whether something may come back automatically."""

    def __init__(self, memory_dir: Path) -> None:
        paths = list_files(memory_dir / TOMBSTONES_FOLDER, ".json")
        tombstones = [parse_tombstone(path.read_bytes()) for path in paths]
        self._marks = set(combine_tombstones(DELETED, tombstones).marks)
        self.purged = combine_tombstones(PURGED, [t for t in tombstones if t.how == PURGED])

    def add(self, key: str, texts: Iterable[str]) -> None:
        """Treat these slugs and normalized statements as removed too, without writing anything."""
        self._marks |= {tombstone_hash(key, text) for text in texts}

    def matches(self, keys: Collection[str], description: str, *slugs: str) -> bool:
        """Return whether the description or a slug was removed under any of a scope's keys."""
        if not self._marks:
            return False
        texts = filter(None, (*slugs, normalize_statement(description)))
        return any(tombstone_hash(key, text) in self._marks for text in texts for key in keys)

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


def is_tombstone_path(path: str) -> bool:
    """Return whether a path relative to `memory/` is in the folder of tombstones."""
    return path.startswith(f"{TOMBSTONES_FOLDER}/")


@lru_cache(maxsize=10_000)
def parse_tombstone(content: bytes) -> Tombstone:
    """Parse a tombstone's file. One that is damaged removes nothing."""
    with suppress(ValueError, TypeError, AttributeError, RecursionError):
        fields = json.loads(content)
        sets = [frozenset(map(str, fields.get(key, ()))) for key in Tombstone._fields[1:]]
        return Tombstone(PURGED if PURGED in fields else DELETED, *sets)
    return Tombstone(DELETED)


def list_tombstones(files: Mapping[str, bytes], how: str) -> dict[str, Tombstone]:
    """Return the tombstones of one kind among the files of a `memory/`, by path."""
    parsed = {path: parse_tombstone(files[path]) for path in files if is_tombstone_path(path)}
    return {path: tombstone for path, tombstone in parsed.items() if tombstone.how == how}


def combine_tombstones(how: str, tombstones: Collection[Tombstone]) -> Tombstone:
    """Return one tombstone that has the ids and hashes of all these."""
    return Tombstone(
        how,
        ids=frozenset(id for tombstone in tombstones for id in tombstone.ids),
        versions=frozenset(hash for tombstone in tombstones for hash in tombstone.versions),
        marks=frozenset(mark for tombstone in tombstones for mark in tombstone.marks),
    )


def fact_tombstone(keys: Collection[str], slug: str, content: bytes) -> Tombstone:
    """Return the tombstone that deletes this version of a fact. `keys` are all its scope's."""
    texts = [slug]
    with suppress(BadInput):
        texts.append(normalize_statement(parse_fact(content, scope="", slug="").description))
    return Tombstone(
        DELETED,
        ids=frozenset(f"fact:{id}" for id in list_fact_ids(keys, slug, content)),
        versions=frozenset([version_hash(without_fact_ids(decode_lossy(content)))]),
        marks=frozenset(tombstone_hash(key, text) for key in keys for text in texts),
    )


def version_hash(text: str) -> str:
    """Hash one version of a record, whatever its spacing."""
    return hashlib.sha256(" ".join(text.split()).encode(errors="replace")).hexdigest()[:24]


def tombstone_hash(key: str, text: str) -> str:
    """Hash a slug, a statement or a name, ignoring case, for the scope with this key."""
    return hashlib.sha256(f"{key}\0{text.casefold()}".encode(errors="replace")).hexdigest()[:24]
