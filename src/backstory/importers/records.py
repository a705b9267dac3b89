"""What a reader gives, whatever the tool. The text is as it was found, and not yet redacted.

A `key` names an item within its tool for good: it stays when the store is copied or moved.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from backstory.core.errors import BackstoryError
from backstory.core.paths import Environment
from backstory.tasks import entries, log


class SourceProject(NamedTuple):
    name: str
    folder: str = ""
    """Its checkout, if the store says."""
    slug: str = ""
    """Its checkout's path with dashes for separators, where that is all that the store says."""
    file: Path | None = None
    """Its Org file, which may already be the one in use."""


class Description(NamedTuple):
    key: str
    project: SourceProject
    text: str


class Identity(NamedTuple):
    key: str
    project: SourceProject
    text: str


class Task(NamedTuple):
    key: str
    project: SourceProject
    former_id: str
    state: str
    fields: Mapping[str, Any]
    """By the names in `work.fields`. `depends_on` has former ids."""
    time: datetime | None = None
    blocked_reason: str = ""
    verified: bool = False
    outcome: str = ""


class Progress(NamedTuple):
    key: str
    project: SourceProject
    task_key: str
    """Its key."""
    text: str
    author: str = ""
    time: datetime | None = None


class Capture(NamedTuple):
    key: str
    project: SourceProject
    type: str
    title: str
    body: str = ""
    author: str = ""
    task_key: str = ""
    """Its key."""
    time: datetime | None = None


class OrgEntry(NamedTuple):
    """A task or a capture that is Org already, and comes over word for word."""

    key: str
    project: SourceProject
    entry: entries.OrgTask | entries.OrgCapture


class OrgRecord(NamedTuple):
    key: str
    project: SourceProject
    record: log.LogRecord


class JournalEntry(NamedTuple):
    key: str
    file: Path
    day: str
    entry: entries.OrgCapture


class Fact(NamedTuple):
    key: str
    scope: SourceProject | str
    values: Mapping[str, Any]
    """By the keys of a fact's file. Others are kept in the file as they are."""
    slug: str = ""
    time: datetime | None = None
    supersedes: Sequence[str] = ()
    superseded_by: str = ""
    """These two hold keys."""
    project: SourceProject | None = None
    """Where a fact of a wider scope was learnt, since that project may be excluded."""


class Observation(NamedTuple):
    key: str
    scope: str
    slug: str
    session: str
    values: Mapping[str, Any]
    time: datetime | None = None


class DigestEntry(NamedTuple):
    key: str
    project: SourceProject
    day: str
    text: str
    times: str = ""
    branch: str = ""
    topic: str = ""


class Position(NamedTuple):
    """The tool's digest already tells of this session up to that time."""

    key: str
    session: str
    time: datetime


class ModelCall(NamedTuple):
    key: str
    time: datetime
    input_tokens: int
    output_tokens: int
    cost: float


class Setting(NamedTuple):
    key: str
    value: Any


class Leftover(NamedTuple):
    """What has no counterpart."""

    key: str
    project: SourceProject | None
    title: str
    text: str
    time: datetime | None = None


# These classes' names are hashed into the stored record of what was imported. Never rename one.
ImportItem = (
    Description
    | Identity
    | Task
    | Progress
    | Capture
    | OrgEntry
    | OrgRecord
    | JournalEntry
    | Fact
    | Observation
    | DigestEntry
    | Position
    | ModelCall
    | Setting
    | Leftover
)


@dataclass
class StoreContents:
    items: list[ImportItem] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    name_keyed_types: tuple[type, ...] = (Identity, JournalEntry, Leftover)
    """The kinds whose keys are only names, which another machine's store may give to others."""

    @contextmanager
    def collect_errors(self, source: Path | str) -> Iterator[None]:
        """A file or a line that cannot be read is named, and stops nothing else."""
        try:
            yield
        except (BackstoryError, OSError) as error:
            cause = str(getattr(error, "strerror", None) or error).rstrip(".")
            self.problems.append(f"{cause}." if str(source) in cause else f"{source}: {cause}.")


class Importer(NamedTuple):
    read: Callable[[Path, Environment], StoreContents]
    default_paths: Callable[[Environment, Sequence[Path]], list[Path]]
    """Where a store may be, given the folders of the projects that are near."""
    path_hint: str
    """What its path names."""
