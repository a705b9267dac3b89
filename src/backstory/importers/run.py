"""The state of one import: what to do with each item, and the report of what was done.

Hashes of the imported items are stored, and outlast the items, so that what is deleted stays away.
Each import writes its hashes to a file of its own, so that clones merge them with no conflict.
"""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import NamedTuple, TypeVar

from backstory.core.errors import BackstoryError, LockBusy, StoreError, is_disk_failure
from backstory.core.text import shorten_line
from backstory.importers.records import (
    DigestEntry,
    ImportItem,
    ModelCall,
    Observation,
    Position,
    Setting,
    SourceProject,
    StoreContents,
    Task,
)
from backstory.redaction.user_text import redact
from backstory.store.request import Request
from backstory.store.state import read_json_state, write_json_state
from backstory.tasks.entries import OrgEntry

ADDED = "added"
UPDATED = "updated"
LEFT_AS_IS = "left"

_HASH_FOLDER = "imported"
# Each of these is hashed with an item's hash, to record one more thing about the item.
_CLAIMED = "claimed"  # Some machine has used the item's name.
_READ_HERE = "read here"  # This machine has used it.
_WRITTEN = "written"  # With the text that the import wrote, which shows whether it was edited.
_WRITTEN_HERE = (
    "written here"  # The same for this machine, and again with the content it came from.
)
# What these become stays on this machine, and so do their hashes.
_LOCAL_TYPES = (Observation, DigestEntry, Position, ModelCall, Setting)

T = TypeVar("T")


class ImportedItem(NamedTuple):
    """One line of an import's report."""

    kind: str
    place: str
    """The project, or a fact's scope."""
    title: str
    ref: str = ""
    change: str = ADDED
    """`added`; `updated`; or `left`, if it has changed both here and in the source."""


@dataclass(frozen=True)
class ImportResult:
    """What importing one store did, or would do in a dry run."""

    tool: str
    path: Path
    dry_run: bool
    items: list[ImportedItem] = field(default_factory=list)
    known: int = 0
    """How many items were here already, or had been and were removed."""
    problems: list[str] = field(default_factory=list)
    """What could not be read or written. It is tried again next time."""
    remarks: list[str] = field(default_factory=list)

    @property
    def has_news(self) -> bool:
        """Whether anything was added or updated."""
        return any(item.change != LEFT_AS_IS for item in self.items)


class _PendingHash(NamedTuple):
    """The hash of an imported item, waiting to be stored so that later imports skip the item."""

    value: str
    is_local: bool = False
    """Whether it is stored with this machine's state, rather than in the synced memory."""


class ImportRun:
    """The items of one import, the hashes of earlier imports, and the report so far."""

    def __init__(
        self, request: Request, tool: str, contents: StoreContents, *, dry_run: bool
    ) -> None:
        self.request = request
        self.tool = tool
        self.dry_run = dry_run
        # Of items with the same type and key, the last wins.
        self.items = list({(type(item), item.key): item for item in contents.items}.values())
        self.imported_items: list[ImportedItem] = []
        self.problems = list(contents.problems)
        self.warnings = list(contents.warnings)
        self.tracker = contents.tracker
        self.has_titles_as_keys = contents.has_titles_as_keys
        self.adopted_hashes: dict[str, str] = {}
        """By key, the hashes of tasks that came before under another key."""
        self.known_count = 0
        self._failed_writes: list[str] = []
        self._stored_hashes: set[str] = set()
        self._pending_hashes: list[_PendingHash] = []
        self._name_keyed_types = contents.name_keyed_types

    def items_of_type(self, item_type: type[T]) -> list[T]:
        """Return the items of this import that are instances of `item_type`."""
        return [item for item in self.items if isinstance(item, item_type)]

    @contextmanager
    def record_hashes(self) -> Iterator[None]:
        """Load the hashes of earlier imports before the block, and save the new ones after it.

        If the process is killed in between, the written items are recognized by their own ids.
        """
        memory_dir = self.request.environment.memory_dir
        state_dir = self.request.environment.state_dir
        self._stored_hashes = _load_hashes(memory_dir) | _load_hashes(state_dir)
        yield
        if not self.dry_run:
            local = {entry.value for entry in self._pending_hashes if entry.is_local}
            shared = {entry.value for entry in self._pending_hashes if not entry.is_local}
            # Local hashes go first: without them, the shared ones would pass for another machine's.
            _save_hashes(state_dir, self.tool, local - self._stored_hashes)
            _save_hashes(memory_dir, self.tool, shared - self._stored_hashes)
        self._pending_hashes = []

    @contextmanager
    def collect_errors(self, subject: str) -> Iterator[None]:
        """Turn a failure in the block into a problem, and forget what the block had recorded."""
        item_count = len(self.imported_items)
        hash_count = len(self._pending_hashes)
        try:
            yield
        except (BackstoryError, OSError) as error:
            del self.imported_items[item_count:]
            del self._pending_hashes[hash_count:]
            self.problems.append(f"{shorten_line(redact(subject), 80)}: {str(error).rstrip('.')}.")
            if isinstance(error, StoreError | LockBusy) or is_disk_failure(error):
                self._failed_writes.append(self.problems[-1])

    def item_hash(self, item: ImportItem) -> str:
        """Return the hash that identifies an item across imports, from its tool, type and key.

        If the key is only a name, and another machine has imported different content under that
        name, the hash is that of the next free numbered variant.
        """
        if item.key in self.adopted_hashes:
            return self.adopted_hashes[item.key]
        item_hash = _hash_parts(self.tool, type(item).__name__, item.key)
        if not isinstance(item, self._name_keyed_types):
            return item_hash
        claimed: list[str] = []
        while _hash_parts(item_hash, _CLAIMED) in self._stored_hashes:
            claimed.append(item_hash)
            item_hash = _hash_parts(claimed[0], str(len(claimed) + 1))
        for evidence in (_READ_HERE, item_content(item)):
            for candidate in claimed:
                if _hash_parts(candidate, evidence) in self._stored_hashes:
                    return candidate
        return item_hash

    def was_imported(self, item: ImportItem) -> bool:
        """Return whether an earlier import stored this item's hash."""
        return self.item_hash(item) in self._stored_hashes

    def record_if_new(self, item: ImportItem) -> bool:
        """Record a new item as imported and return True, or count it as known and return False.

        This is for items that are never updated once they are written.
        """
        if self.was_imported(item):
            self._count_as_known(item)
            return False
        if isinstance(item, self._name_keyed_types):
            self.record_imported(item)
        else:
            is_local = isinstance(item, _LOCAL_TYPES)
            self._pending_hashes.append(_PendingHash(self.item_hash(item), is_local))
        return True

    def decide_change(self, item: ImportItem, read_current: Callable[[], str | None]) -> str | None:
        """Return ADDED, UPDATED or LEFT_AS_IS for an item, or count it as known and return None.

        `read_current` returns the text that the item has here, or None if it is not here. An edit
        made here wins over a change in the source, and a deleted item stays away.
        """
        item_hash = self.item_hash(item)
        if item_hash not in self._stored_hashes:
            if read_current() is None:
                return ADDED
            self.record_imported(item)
        elif _hash_parts(item_hash, item_content(item)) not in self._stored_hashes:
            current = read_current()
            if current:
                current_hash = _hash_parts(item_hash, _WRITTEN, current.strip())
                return UPDATED if current_hash in self._stored_hashes else LEFT_AS_IS
        elif isinstance(item, Task) and self._has_gone_back(item, read_current() or ""):
            return UPDATED
        self._count_as_known(item)
        return None

    def record_imported(self, item: ImportItem, written_text: str = "") -> None:
        """Queue the hashes of the item, of its content, and of the text that was written for it."""
        item_hash = self.item_hash(item)
        hashes = [item_hash, _hash_parts(item_hash, item_content(item))]
        if written_text:
            hashes.append(_hash_parts(item_hash, _WRITTEN, written_text.strip()))
        if isinstance(item, self._name_keyed_types):
            self._claim_name(item_hash)
        self._pending_hashes += map(_PendingHash, hashes)
        if written_text and isinstance(item, Task):
            local_hashes = self._hash_local_write(item, written_text)
            self._pending_hashes += [_PendingHash(value, is_local=True) for value in local_hashes]

    def report_item(
        self, kind: str, place: str, title: str, ref: str = "", change: str = ADDED
    ) -> None:
        """Add a line to the report, with the title redacted and shortened."""
        title = shorten_line(redact(title), 100)
        self.imported_items.append(ImportedItem(kind, place, title, ref, change))

    def build_result(self, path: Path) -> ImportResult:
        """Return the report, or raise StoreError if a write failed.

        A partial import must not look like a success, or the user might throw the source away.
        """
        if self._failed_writes and not self.dry_run:
            cause = redact(self._failed_writes[0])
            raise StoreError(f"Not all was imported. {cause} Importing again brings the rest.")
        return ImportResult(
            tool=self.tool,
            path=path,
            dry_run=self.dry_run,
            items=self.imported_items,
            known=self.known_count,
            problems=list(dict.fromkeys(map(redact, self.problems))),
            remarks=list(dict.fromkeys(map(redact, self.warnings))),
        )

    def _has_gone_back(self, item: Task, current: str) -> bool:
        """Return whether a task's source is again as it once was, as when an issue is reopened.

        Only what this machine wrote can tell: a clone that is behind also has an earlier version.
        """
        written, written_for_this = self._hash_local_write(item, current)
        return written in self._stored_hashes and written_for_this not in self._stored_hashes

    def _hash_local_write(self, item: Task, text: str) -> tuple[str, str]:
        """Return the hashes that say that this machine wrote a text, and for this content."""
        written = _hash_parts(self.item_hash(item), _WRITTEN_HERE, text.strip())
        return written, _hash_parts(written, item_content(item))

    def _count_as_known(self, item: ImportItem) -> None:
        """Count an item that needs no import, and claim its name if its key is only a name."""
        self.known_count += 1
        if isinstance(item, self._name_keyed_types):
            self._claim_name(self.item_hash(item))

    def _claim_name(self, item_hash: str) -> None:
        """Record for all machines that a name is taken, and for this one that it took the name."""
        self._pending_hashes += [
            _PendingHash(_hash_parts(item_hash, _CLAIMED)),
            _PendingHash(_hash_parts(item_hash, _READ_HERE), is_local=True),
        ]


def item_content(item: ImportItem) -> str:
    """Return an item's field values as one text, to be hashed.

    Its `time` is left out, since that may be only a file's, which copying changes.
    """
    values = [value for name, value in zip(item._fields, item, strict=True) if name != "time"]
    return "\n".join(_flatten_to_text(values))


def _flatten_to_text(value: object) -> Iterator[str]:
    """Yield the strings in a nested value, skipping projects and paths, which vary by machine."""
    if isinstance(value, OrgEntry):
        yield value.section
        yield from (heading.text.strip() for heading in value.subtree)
    elif isinstance(value, Mapping):
        for key, member in value.items():
            if member:
                yield f"{key}: {' '.join(_flatten_to_text(member))}"
    elif isinstance(value, SourceProject | Path):
        return
    elif isinstance(value, list | tuple):
        for member in value:
            yield from _flatten_to_text(member)
    else:
        yield str(value.timestamp() if isinstance(value, datetime) else value)


def _hash_parts(*parts: str) -> str:
    """Hash the parts after redacting them, so that no hash can confirm a guess at a secret."""
    return hashlib.sha256(redact("\n".join(parts)).encode()).hexdigest()[:20]


def _load_hashes(parent: Path) -> set[str]:
    """Return the hashes that all earlier imports saved below `parent`."""
    hashes: set[str] = set()
    for path in (parent / _HASH_FOLDER).glob("*.json"):
        marks = read_json_state(path).get("marks")
        if isinstance(marks, list):
            hashes.update(map(str, marks))
    return hashes


def _save_hashes(parent: Path, tool: str, hashes: set[str]) -> None:
    """Write the hashes, if there are any, to a new file below `parent` that is named after them."""
    if marks := sorted(hashes):
        name = hashlib.sha256("".join(marks).encode()).hexdigest()[:12]
        write_json_state(parent / _HASH_FOLDER / f"{tool}-{name}.json", {"marks": marks})
