"""One record for each time that something was erased, by which other machines erase it too.

A record never changes, and acts once on each copy of `memory/` that it reaches. So a fact that is
said again afterwards stays. It holds digests and random ids, and no text.
"""

import json
import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from backstory.base.access import list_files
from backstory.base.errors import BadInput
from backstory.base.times import aware_or_now
from backstory.facts import conflicts, document, statements
from backstory.facts.tombstones import tombstone_hash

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
        fact, keys = document.parse_fact(content, "", ""), document.read_raw_keys(content)
    except BadInput:
        yield f"{slug}\0", None
        yield f"\0\0{content.hex()}", None
        return
    is_said = fact.source != "observation" and not keys.get("imported")
    for other in ({}, *conflicts.read_fact_conflicts(keys)):
        created = str(other.get("created") or keys.get("created", ""))
        gist = statements.normalize_statement(str(other.get("description") or fact.description))
        yield f"{slug}\0{created}", None
        yield f"\0{created}\0{gist}", None
        yield f"{slug}\0\0{gist}", fact.created if is_said else None


def _whole(slug: str, content: bytes) -> str:
    """Git and editors change line ends and the encoding."""
    return f"{slug}\0\0\0{' '.join(document.decode_for_display(content).split())}"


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
        if said := (fact := document.parse_fact(content, "", "")).time:
            later = [one for one in purges if one.time > said]
            return _is_marked(
                later, keys, f"{slug}\0\0{statements.normalize_statement(fact.description)}"
            )
    return False


def _is_marked(purges: Collection[PurgeRecord], keys: Collection[str], sign: str) -> bool:
    marks = {tombstone_hash(key, sign) for key in keys}
    return any(not marks.isdisjoint(one.marks) for one in purges)
