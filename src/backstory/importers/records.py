"""The records that every importer reads a store into. Their text is not yet redacted.

A `key` names an item within its tool for good: it stays when the store is copied or moved.

The record of past imports holds hashes of each item's class name, key, and field values in order.
So never rename one of these classes or reorder its fields, and never change how a key is made.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

from backstory.core.errors import BackstoryError
from backstory.core.paths import Environment
from backstory.tasks import entries, log


class SourceProject(NamedTuple):
    """A project as the other tool knows it."""

    name: str
    folder: str = ""
    """Its checkout, if the store says."""
    slug: str = ""
    """Its checkout's path with dashes for separators, where that is all that the store says."""
    file: Path | None = None
    """Its Org file, which may already be the one in use."""


CURRENT_PROJECT = SourceProject("")
"""The project of a file that says nothing of where it belongs."""


class Description(NamedTuple):
    """A project's description."""

    key: str
    project: SourceProject
    text: str


class Identity(NamedTuple):
    """The text of a project's `identity.md`."""

    key: str
    project: SourceProject
    text: str


class Step(NamedTuple):
    """A step of a task."""

    title: str
    state: str
    notes: str = ""
    blocked_reason: str = ""


class Task(NamedTuple):
    """A task, with the id that it had in the other tool."""

    key: str
    project: SourceProject
    former_id: str
    state: str
    fields: Mapping[str, Any]
    """By the names in `tasks.fields`. `depends_on` has former ids."""
    time: datetime | None = None
    blocked_reason: str = ""
    verified: bool = False
    outcome: str = ""
    steps: Sequence[Step] = ()
    dates: Mapping[str, datetime | None] = MappingProxyType({})
    """Its `scheduled` and its `deadline`."""
    properties: Mapping[str, str] = MappingProxyType({})
    """Further Org properties."""


class Progress(NamedTuple):
    """A progress note on a task, which becomes an entry in the Log."""

    key: str
    project: SourceProject
    task_key: str
    text: str
    author: str = ""
    time: datetime | None = None


class Capture(NamedTuple):
    """A decision or a note, which may belong to a task."""

    key: str
    project: SourceProject
    type: str
    title: str
    body: str = ""
    author: str = ""
    task_key: str = ""
    time: datetime | None = None


class OrgEntry(NamedTuple):
    """A task or a capture that is Org already, and is imported word for word."""

    key: str
    project: SourceProject
    entry: entries.OrgTask | entries.OrgCapture


class OrgRecord(NamedTuple):
    """An entry of a project's Log that is Org already."""

    key: str
    project: SourceProject
    record: log.LogRecord


class JournalEntry(NamedTuple):
    """An entry under one day of an Org journal."""

    key: str
    file: Path
    day: str
    entry: entries.OrgCapture


class Fact(NamedTuple):
    """A fact of a project, or of a named scope such as `global`."""

    key: str
    scope: SourceProject | str
    values: Mapping[str, Any]
    """By the keys of a fact's file. Unknown keys are kept in the file as they are."""
    slug: str = ""
    time: datetime | None = None
    supersedes: Sequence[str] = ()
    """The keys of the facts that it replaces."""
    superseded_by: str = ""
    """The key of the fact that replaces it."""
    project: SourceProject | None = None
    """Where a fact of a wider scope was learnt, since that project may be excluded."""


class Observation(NamedTuple):
    """Evidence that has not become a fact yet."""

    key: str
    scope: str
    slug: str
    session: str
    values: Mapping[str, Any]
    time: datetime | None = None


class DigestEntry(NamedTuple):
    """A summary of some of a day's work."""

    key: str
    project: SourceProject
    day: str
    text: str
    times: str = ""
    branch: str = ""
    topic: str = ""


class Position(NamedTuple):
    """The time up to which the other tool's digest already covers a session."""

    key: str
    session: str
    time: datetime


class ModelCall(NamedTuple):
    """The tokens and cost of one call that the other tool made to a model."""

    key: str
    time: datetime
    input_tokens: int
    output_tokens: int
    cost: float


class Setting(NamedTuple):
    """A setting, by its dotted name in Backstory's config."""

    key: str
    value: Any


class Leftover(NamedTuple):
    """Text with no counterpart here. It becomes a note or, with no project, an archived fact."""

    key: str
    project: SourceProject | None
    title: str
    text: str
    time: datetime | None = None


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
    """The items read from one store, and what could not be read."""

    items: list[ImportItem] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    name_keyed_types: tuple[type, ...] = (Identity, JournalEntry, Leftover)
    """The types whose keys are only names, which another machine may use for other items."""
    tracker: str = ""
    """Set for a store whose keys hold only within its one project: its name within that project."""
    has_titles_as_keys: bool = False
    """Whether a tracker's task gets another key when it is reworded or moved."""

    @contextmanager
    def collect_errors(self, source: Path | str) -> Iterator[None]:
        """Turn a failure to read `source`, a file or a line, into a problem, and carry on."""
        try:
            yield
        except (BackstoryError, OSError) as error:
            cause = str(getattr(error, "strerror", None) or error).rstrip(".")
            self.problems.append(f"{cause}." if str(source) in cause else f"{source}: {cause}.")


class Importer(NamedTuple):
    """How to find and read one tool's stores."""

    read: Callable[[Path, Environment], StoreContents]
    default_paths: Callable[[Environment, Sequence[Path]], list[Path]]
    """Returns where a store may be, given the folders of the known projects."""
    path_hint: str
    """Tells the user what kind of path to give."""
