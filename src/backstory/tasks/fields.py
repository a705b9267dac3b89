"""The fields that a person can set on a task, each declared once, and how to change them.

The command line, the text, the work package, the index, the export, the web page and merging all
read the table here. CONTRIBUTING.md has the steps for adding a field. The Log keeps what a field
held before it was edited.
"""

from collections.abc import Callable, Mapping, Sequence
from enum import Enum, auto
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from backstory.org.heading import Heading, HeadingBody
from backstory.redaction.user_text import clean_body_text, clean_items, clean_title
from backstory.tasks.entries import PRIORITIES, TASK_TYPES, OrgTask, parse_priority, parse_task_type

if TYPE_CHECKING:
    from backstory.tasks.edit import BoardEdit


Value = str | Sequence[str]


class Kind(Enum):
    """Where in the task's Org heading a field is stored."""

    HEADLINE = auto()
    TAGS = auto()
    PROSE = auto()
    PROPERTY = auto()
    PROPERTY_LIST = auto()
    BODY_LIST = auto()


class Merge(Enum):
    """What sync does when two machines have both changed a field."""

    CONFLICT = auto()
    """Keep one value, and note the other as a conflict."""
    UNION = auto()
    """Keep what either added, and drop what either removed."""
    BY_LINE = auto()
    """Merge as text. Only a line that both rewrote is a conflict."""


class Storage(NamedTuple):
    """How a field is read from a task, and written to its heading."""

    kind: Kind
    read: Callable[[OrgTask], Value]
    write: Callable[[Heading, Any], Heading]
    key: str = ""
    """The name of the property, or the line above the list in the body."""


class Option(NamedTuple):
    """How `backstory add` and `backstory task edit` take a field."""

    flags: Sequence[str]
    metavar: str
    help: str
    remove_flag: str = ""
    """For a list: the flag that takes an item out."""


class Field(NamedTuple):
    """Everything that is declared about one field of a task."""

    name: str
    """The attribute of `backstory.Task`, and the key in JSON and in the export."""
    storage: Storage
    validate: Callable[[Any], Value]
    """Returns the value to store, redacted, or raises `BadInput`."""
    merge: Merge
    option: Option
    label: str = ""
    """The heading that the value is shown under. Without one, each view places the field itself."""
    package_label: str = ""
    """The heading in the work package, if that is not the label."""
    package_weight: int = 4
    """From 1 to 4: its share of a work package that is short of room."""
    is_searched: bool = True
    """For a field with a label: whether its text goes into the search index."""

    @property
    def is_list(self) -> bool:
        """Whether the field holds several values, as tags do, rather than one."""
        return self.storage.kind in (Kind.TAGS, Kind.PROPERTY_LIST, Kind.BODY_LIST)


def in_property(key: str) -> Storage:
    """Declare a field that is one value in the Org property `key`, which is in capitals."""
    return Storage(
        kind=Kind.PROPERTY,
        key=key,
        read=lambda task: task.heading.get_property(key),
        write=lambda heading, text: heading.with_property(key, text),
    )


def in_property_list(key: str) -> Storage:
    """Declare a field that is several short values in the Org property `key`, in capitals."""
    return Storage(
        kind=Kind.PROPERTY_LIST,
        key=key,
        read=lambda task: task.heading.get_values(key),
        write=lambda heading, items: heading.with_values(key, items),
    )


def in_body_list(key: str) -> Storage:
    """Declare a field that is a list below the notes. `LIST_LABEL_PATTERN` must match `key`."""
    return Storage(
        kind=Kind.BODY_LIST,
        key=key,
        read=lambda task: task.body.list_items(key),
        write=lambda heading, items: HeadingBody(heading).with_items(key, items),
    )


def optional_line(text: str, what: str) -> str:
    """Validate a short text, which errors call `what`. An empty one clears the field."""
    return clean_title(text, what) if text.strip() else ""


_TABLE = (
    Field(
        name="title",
        storage=Storage(Kind.HEADLINE, read=lambda task: task.title, write=Heading.with_title),
        validate=clean_title,
        merge=Merge.CONFLICT,
        option=Option(["--title"], "TEXT", "A new title."),
    ),
    Field(
        name="priority",
        storage=Storage(
            kind=Kind.HEADLINE,
            read=lambda task: task.priority,
            write=lambda heading, name: heading.with_priority(PRIORITIES[name]),
        ),
        validate=parse_priority,
        merge=Merge.CONFLICT,
        option=Option(["--priority", "-p"], "P", f"{', '.join(PRIORITIES)}; or A to D."),
    ),
    Field(
        name="type",
        storage=in_property("TYPE")._replace(read=lambda task: task.type),
        validate=parse_task_type,
        merge=Merge.CONFLICT,
        option=Option(["--type"], "TYPE", f"{', '.join(TASK_TYPES)}."),
    ),
    Field(
        name="notes",
        storage=Storage(
            kind=Kind.PROSE,
            read=lambda task: task.body.prose,
            write=lambda heading, text: HeadingBody(heading).with_prose(text),
        ),
        validate=clean_body_text,
        merge=Merge.BY_LINE,
        option=Option(
            ["--notes", "--note", "--body", "--description"], "TEXT", "What it is about."
        ),
    ),
    Field(
        name="tags",
        storage=Storage(Kind.TAGS, read=lambda task: task.heading.tags, write=Heading.with_tags),
        validate=partial(clean_items, label="tag"),
        merge=Merge.UNION,
        option=Option(["--tag"], "TAG", "A tag.", remove_flag="--remove-tag"),
    ),
    Field(
        name="depends_on",
        storage=Storage(
            kind=Kind.PROPERTY_LIST,
            key="DEPENDS_ON",
            read=lambda task: task.depends_on,
            write=lambda heading, ids: heading.with_property("DEPENDS_ON", " ".join(ids)),
        ),
        validate=lambda ids: list(dict.fromkeys(ids)),
        merge=Merge.UNION,
        option=Option(
            flags=["--depends-on", "-d"],
            metavar="TASK",
            help="A task that must be finished first.",
            remove_flag="--remove-dependency",
        ),
    ),
    Field(
        name="files",
        label="Files",
        storage=in_property_list("FILES"),
        validate=partial(clean_items, label="path"),
        merge=Merge.UNION,
        option=Option(
            ["--file"], "PATH", "A file that the work is about.", remove_flag="--remove-file"
        ),
        package_weight=2,
    ),
    Field(
        name="criteria",
        label="Acceptance criteria",
        storage=in_body_list("Acceptance criteria"),
        validate=partial(clean_items, label="criterion"),
        merge=Merge.UNION,
        option=Option(
            flags=["--criterion", "--criteria", "--acceptance", "--acceptance-criteria"],
            metavar="TEXT",
            help="An acceptance criterion.",
            remove_flag="--remove-criterion",
        ),
    ),
    Field(
        name="constraints",
        label="Constraints",
        storage=in_body_list("Constraints"),
        validate=partial(clean_items, label="constraint"),
        merge=Merge.UNION,
        option=Option(
            ["--constraint"], "TEXT", "Something to keep to.", remove_flag="--remove-constraint"
        ),
    ),
    Field(
        name="check",
        label="Check",
        storage=in_property("CHECK"),
        validate=partial(optional_line, what="check"),
        merge=Merge.CONFLICT,
        option=Option(["--check"], "COMMAND", "The command that is to show it done."),
        package_label="Run this after the last edit",
        is_searched=False,
    ),
)
FIELDS = {field.name: field for field in _TABLE}
LISTS = tuple(field.name for field in _TABLE if field.is_list)


def labelled(*kinds: Kind) -> list[Field]:
    """Return the fields that are shown under a label: all, or those of the given kinds."""
    return [field for field in _TABLE if field.label and (not kinds or field.storage.kind in kinds)]


def as_items(value: Value) -> list[str]:
    """Return a list's items, or a single value as a list of one. An empty value has none."""
    if isinstance(value, str):
        return [value] if value else []
    return list(value)


def searched_texts(task: OrgTask, *kinds: Kind) -> list[str]:
    """Return the texts to index for search, from the labelled fields of the given kinds."""
    searched = [field for field in labelled(*kinds) if field.is_searched]
    return [text for field in searched for text in as_items(field.storage.read(task))]


def validate_values(values: Mapping[str, Value | None]) -> dict[str, Value]:
    """Validate and redact the values, leaving out those that are None."""
    return {
        name: FIELDS[name].validate(value) for name, value in values.items() if value is not None
    }


def read_field(task: OrgTask, name: str) -> Value:
    """Return the stored value of the field with this name, not redacted."""
    return FIELDS[name].storage.read(task)


def set_values(board_edit: "BoardEdit", task: OrgTask, values: Mapping[str, Value]) -> OrgTask:
    """Set the task's fields to validated values without logging, and return the changed task."""
    heading = task.heading
    for name, value in values.items():
        if value != read_field(task, name):
            heading = FIELDS[name].storage.write(heading, value)
    for id in values.get("depends_on", ()):
        if id != task.id and id in board_edit.board.tasks:
            board_edit.persist_id(board_edit.board.tasks[id])
    return task if heading is task.heading else board_edit.update_task(task, heading)


def edit(board_edit: "BoardEdit", task: OrgTask, values: Mapping[str, Value]) -> OrgTask:
    """Set the task's fields to validated values, log what changed, and return the changed task."""
    changes = [
        _describe_change(name, read_field(task, name), value)
        for name, value in values.items()
        if value != read_field(task, name)
    ]
    task = set_values(board_edit, task, values)
    if changes:
        board_edit.log_event("task-edited", task, "\n".join(changes))
    return task


def _describe_change(name: str, old: Value, new: Value) -> str:
    """Describe a field's change for the Log, so that its old value is not lost."""
    if isinstance(old, str):
        if name != "notes":
            return f"{name}: {old} → {new}"
        return "notes: added" if str(new).startswith(old) else f"notes were:\n{old}"
    lines = [f"{name}: added {item}" for item in new if item not in old]
    lines += [f"{name}: removed {item}" for item in old if item not in new]
    return "\n".join(lines) or f"{name}: reordered"
