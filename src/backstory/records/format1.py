"""Translate the purge records of format 1 into tombstones. They came before facts had ids.

Such a record knows a fact by any two of its slug, its creation time and its statement. It acts
once on each copy of `memory/` that it reaches, so it stays in `purges/` for those that it has not.
"""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from backstory.core.errors import BadInput
from backstory.core.files import decode_lossy
from backstory.core.time import aware_or_now
from backstory.facts.format import parse_fact, read_fact_conflicts, read_raw_keys
from backstory.facts.ids import list_fact_ids, read_fact_ids, without_fact_ids
from backstory.facts.model import parse_fact_path
from backstory.facts.statements import normalize_statement
from backstory.facts.tombstones import PURGED, Tombstone, tombstone_hash, version_hash
from backstory.merge.memory import FORMAT_1_PURGES_FOLDER
from backstory.merge.projects import ScopeKeys
from backstory.merge.values import MemoryFiles
from backstory.records.scrub import fact_wordings, iter_capture_wordings, iter_checks
from backstory.redaction.user_text import redact


class PurgeRecord(NamedTuple):
    """What was erased at one time."""

    time: datetime
    marks: frozenset[str]
    """The hashes of the erased facts' signatures."""
    captures: frozenset[str]
    checks: frozenset[str]
    """Sessions. What `done` observed in them is removed from their tasks."""


def find_unheard_purges(files: MemoryFiles, other: MemoryFiles) -> list[PurgeRecord]:
    """Return the valid purge records of `other` that have not reached `files`."""
    records = []
    for path in other:
        if path.startswith(f"{FORMAT_1_PURGES_FOLDER}/") and path not in files:
            with suppress(ValueError, TypeError, LookupError, OverflowError, RecursionError):
                fields = json.loads(other[path])
                sets = [frozenset(map(str, fields[name])) for name in PurgeRecord._fields[1:]]
                time = aware_or_now(datetime.fromisoformat(fields["purged"]))
                records.append(PurgeRecord(time, *sets))
    return records


def translate_purges(
    records: list[PurgeRecord],
    versions: Iterable[tuple[str, bytes]],
    keys: ScopeKeys,
    *,
    only_exact: bool = False,
) -> dict[str, bytes]:
    """Return the file of a tombstone for what these records cover among some versions of files.

    With `only_exact`, a fact is covered only word for word, and no check is. That is for files of
    which nobody knows whether the records have reached them before.
    """
    if not records:
        return {}
    marks = {mark for record in records for mark in record.marks}
    captures = {id for record in records for id in record.captures}
    sessions = {session for record in records for session in record.checks}
    ids, wordings = set(), set()
    for path, content in versions:
        if location := parse_fact_path(path):
            scope_keys, slug = keys.for_scope(location[0]), location[1]
            text = " ".join(redact(without_fact_ids(decode_lossy(content))).split())
            is_exact = any(
                tombstone_hash(key, f"{slug}\0\0\0{text}") in marks for key in scope_keys
            )
            if is_exact or (not only_exact and _is_any_version(records, scope_keys, slug, content)):
                ids |= {f"fact:{id}" for id in list_fact_ids(scope_keys, slug, content)}
                wordings |= fact_wordings(content) if is_exact else set()
        elif ".org" in path:
            for id, wording in iter_capture_wordings(path, content, captures):
                ids.add(f"capture:{id}")
                wordings.add(wording)
            checks = () if only_exact else iter_checks(decode_lossy(content))
            ids |= {id for session, id in checks if session in sessions}
    if not ids:
        return {}
    tombstone = Tombstone(PURGED, frozenset(ids), frozenset(wordings))
    name = version_hash(" ".join(sorted(ids | wordings)))  # Every machine writes the same file.
    return tombstone.to_file(max(record.time for record in records), name)


def translate_purges_of_copies(
    memory: MemoryFiles, copies: Iterable[MemoryFiles]
) -> dict[str, bytes]:
    """Return a tombstone for what `memory`'s records cover in folders that were out of reach."""
    records = find_unheard_purges({}, memory)
    # A fact that has an id was written since.
    versions = (
        (path, content)
        for files in copies
        for path, content in files.items()
        if not read_fact_ids(content)
    )
    return translate_purges(records, versions, ScopeKeys.of(memory), only_exact=True)


def _is_any_version(records: list[PurgeRecord], keys: list[str], slug: str, content: bytes) -> bool:
    """Return whether a file has any signature of a fact that these records purged."""
    return any(
        tombstone_hash(key, signature) in record.marks
        for signature, stated_at in _iter_signatures(slug, content)
        for record in records
        for key in keys
        if not stated_at or stated_at <= record.time
    )


def _iter_signatures(slug: str, content: bytes) -> Iterator[tuple[str, datetime | None]]:
    """Yield the texts that identify a fact: each two of its slug, creation time and statement.

    A person may have stated the same slug and words anew, so that signature comes with the creation
    time, and an earlier purge does not apply to it. The other signatures come with None.
    """
    try:
        fact, keys = parse_fact(content, scope="", slug=""), read_raw_keys(content)
    except BadInput:
        yield f"{slug}\0", None
        return
    was_stated = fact.source != "observation" and not keys.get("imported")
    for overrides in ({}, *read_fact_conflicts(keys)):
        created = str(overrides.get("created") or keys.get("created", ""))
        statement = normalize_statement(str(overrides.get("description") or fact.description))
        yield f"{slug}\0{created}", None
        yield f"\0{created}\0{statement}", None
        yield f"{slug}\0\0{statement}", fact.created if was_stated else None
