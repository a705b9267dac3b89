"""One import: what is to be done with each item, and the report of what was."""

import hashlib
from collections.abc import Callable, Collection, Iterator, Mapping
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
)
from backstory.redaction.user_text import redact
from backstory.store.request import Request
from backstory.store.state import read_json_state, write_json_state
from backstory.tasks.entries import OrgEntry

# Digests of what has been imported. They outlast it, so that what is deleted stays away.
#
# Each import leaves a file of its own, so clones join theirs with no conflict.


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
        read_json_state(path).get("marks") for path in (parent / IMPORT_HASH_FOLDER).glob("*.json")
    )
    return {str(one) for some in lists if isinstance(some, list) for one in some}


def save_import_hashes(parent: Path, tool: str, marks: Collection[str]) -> None:
    if listed := sorted(set(marks)):
        name = hashlib.sha256("".join(listed).encode()).hexdigest()[:12]
        write_json_state(parent / IMPORT_HASH_FOLDER / f"{tool}-{name}.json", {"marks": listed})


T = TypeVar("T")
ADDED, UPDATED, LEFT_AS_IS = "added", "updated", "left"
_CLAIMED, _READ_HERE = "claimed", "read here"
# What these become stays on this machine, and so does the record of them.
_LOCAL = (Observation, DigestEntry, Position, ModelCall, Setting)


class ImportedItem(NamedTuple):
    kind: str
    place: str
    """The project, or a fact's scope."""
    title: str
    ref: str = ""
    change: str = ADDED
    """`added`; `updated`; or `left`, if it has changed both here and in the source."""


@dataclass(frozen=True)
class ImportResult:
    tool: str
    path: Path
    dry_run: bool
    items: list[ImportedItem] = field(default_factory=list)
    known: int = 0
    """How many were here already, or had been and were removed."""
    problems: list[str] = field(default_factory=list)
    """What could not be read or written. It is tried again next time."""
    remarks: list[str] = field(default_factory=list)

    @property
    def has_news(self) -> bool:
        return any(one.change != LEFT_AS_IS for one in self.items)


class ImportRun:
    def __init__(self, request: Request, tool: str, found: StoreContents, *, dry_run: bool) -> None:
        self.request, self.tool, self.dry_run = request, tool, dry_run
        self.items = list({(type(one), one.key): one for one in found.items}.values())
        self.imported_items: list[ImportedItem] = []
        self.problems, self.warnings, self.known_count = [*found.problems], [*found.warnings], 0
        self._failed_writes: list[str] = []
        self._held: set[str] = set()
        self._noted: list[tuple[bool, str]] = []
        self._keyed_by_name = found.name_keyed_types

    def items_of_type(self, kind: type[T]) -> list[T]:
        return [one for one in self.items if isinstance(one, kind)]

    @contextmanager
    def record_hashes(self) -> Iterator[None]:
        """The record follows the writes, and after a kill they are known by what they carry."""
        environment = self.request.environment
        self._held = load_import_hashes(environment.memory_dir) | load_import_hashes(
            environment.state_dir
        )
        yield
        # Without this machine's own marks, the shared ones would pass for another's.
        for is_local, parent in ((True, environment.state_dir), (False, environment.memory_dir)):
            new = [one for where, one in self._noted if where == is_local and one not in self._held]
            save_import_hashes(parent, self.tool, [] if self.dry_run else new)
        self._noted = []

    @contextmanager
    def collect_errors(self, what: str) -> Iterator[None]:
        """What fails is named and not recorded, and stops nothing else."""
        brought, noted = len(self.imported_items), len(self._noted)
        try:
            yield
        except (BackstoryError, OSError) as error:
            del self.imported_items[brought:], self._noted[noted:]
            self.problems.append(f"{shorten_line(redact(what), 80)}: {str(error).rstrip('.')}.")
            if isinstance(error, StoreError | LockBusy) or is_disk_failure(error):
                self._failed_writes.append(self.problems[-1])

    def item_hash(self, item: ImportItem) -> str:
        """A name that only another machine has imported, with other words, gets a number."""
        mark = import_hash(self.tool, type(item).__name__, item.key)
        if not isinstance(item, self._keyed_by_name):
            return mark
        taken, held = list[str](), self._held
        while import_hash(mark, _CLAIMED) in held:
            taken.append(mark)
            mark = import_hash(taken[0], str(len(taken) + 1))
        signs = (_READ_HERE, item_content(item))
        return next(
            (one for sign in signs for one in taken if import_hash(one, sign) in held), mark
        )

    def was_imported(self, item: ImportItem) -> bool:
        return self.item_hash(item) in self._held

    def record_if_new(self, item: ImportItem) -> bool:
        """For what never changes once it is written. It is recorded as having come."""
        if self.was_imported(item):
            self._note_known(item)
            return False
        if isinstance(item, self._keyed_by_name):
            self.record_imported(item)
        else:
            self._noted.append((isinstance(item, _LOCAL), self.item_hash(item)))
        return True

    def decide_change(self, item: ImportItem, here: Callable[[], str | None]) -> str | None:
        """`here` gives what it has become, if that is still there. A change made here wins."""
        mark = self.item_hash(item)
        if mark not in self._held:
            if here() is None:
                return ADDED
            self.record_imported(item)
        elif import_hash(mark, item_content(item)) not in self._held and (now := here()):
            return (
                UPDATED if import_hash(mark, "written", now.strip()) in self._held else LEFT_AS_IS
            )
        self._note_known(item)
        return None

    def _note_known(self, item: ImportItem) -> None:
        self.known_count += 1
        if isinstance(item, self._keyed_by_name):
            self._claim(self.item_hash(item))

    def _claim(self, mark: str) -> None:
        self._noted += [
            (False, import_hash(mark, _CLAIMED)),
            (True, import_hash(mark, _READ_HERE)),
        ]

    def record_imported(self, item: ImportItem, written: str = "") -> None:
        mark = self.item_hash(item)
        new = [mark, import_hash(mark, item_content(item))]
        new += [import_hash(mark, "written", written.strip())] if written else []
        if isinstance(item, self._keyed_by_name):
            self._claim(mark)
        self._noted += [(False, one) for one in new]

    def report_item(
        self, kind: str, place: str, title: str, ref: str = "", change: str = ADDED
    ) -> None:
        self.imported_items.append(
            ImportedItem(kind, place, shorten_line(redact(title), 100), ref, change)
        )

    def build_result(self, path: Path) -> ImportResult:
        """A store that could not take it all is a failure, or the source might be thrown away."""
        if self._failed_writes and not self.dry_run:
            cause = redact(self._failed_writes[0])
            raise StoreError(f"Not all was imported. {cause} Importing again brings the rest.")
        problems, remarks = (
            [*dict.fromkeys(map(redact, some))] for some in (self.problems, self.warnings)
        )
        return ImportResult(
            self.tool, path, self.dry_run, self.imported_items, self.known_count, problems, remarks
        )
