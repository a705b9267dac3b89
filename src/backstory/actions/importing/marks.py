"""Digests of what has been imported. They outlast it, so that what is deleted stays away.

Each import leaves a file of its own, so clones join theirs with no conflict.
"""

import hashlib
from collections.abc import Collection, Iterator, Mapping
from datetime import datetime
from pathlib import Path

from backstory.base import records
from backstory.base.redaction.texts import redact
from backstory.transfer.importers.form import ImportItem, SourceProject
from backstory.work.entries import OrgEntry

IMPORT_HASH_FOLDER = "imported"


def import_hash(*parts: str) -> str:
    """Of redacted text, or it could confirm a guess at a secret."""
    return hashlib.sha256(redact("\n".join(parts)).encode()).hexdigest()[:20]


def item_content(item: ImportItem) -> str:
    """All that it says. Its `time` may be only a file's, which a copy changes."""
    said = [value for name, value in zip(item._fields, item, strict=True) if name != "time"]
    return "\n".join(_texts(said))


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, OrgEntry):
        yield from (value.section, *(one.text.strip() for one in value.subtree))
    elif isinstance(value, Mapping):
        yield from (f"{key}: {' '.join(_texts(one))}" for key, one in value.items() if one)
    elif isinstance(value, SourceProject | Path):
        return
    elif isinstance(value, list | tuple):
        yield from (text for one in value for text in _texts(one))
    else:
        yield str(value.timestamp() if isinstance(value, datetime) else value)


def load_import_hashes(parent: Path) -> set[str]:
    lists = (
        records.read_json_state(path).get("marks")
        for path in (parent / IMPORT_HASH_FOLDER).glob("*.json")
    )
    return {str(one) for some in lists if isinstance(some, list) for one in some}


def save_import_hashes(parent: Path, tool: str, marks: Collection[str]) -> None:
    if listed := sorted(set(marks)):
        name = hashlib.sha256("".join(listed).encode()).hexdigest()[:12]
        records.write_json_state(
            parent / IMPORT_HASH_FOLDER / f"{tool}-{name}.json", {"marks": listed}
        )
