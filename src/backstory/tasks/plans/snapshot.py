"""What a plan last said of a task, which is kept on the task as a hash for each field.

A field is set again only when the plan has changed it, so an edit made on the board stays.
"""

import zlib
from collections.abc import Container, Mapping

from backstory.org.heading import Heading
from backstory.tasks.entries import OrgTask
from backstory.tasks.fields import Value
from backstory.tasks.plans.details import TaskMention
from backstory.tasks.plans.model import PlannedTask

_SNAPSHOT_PROPERTY = "PLAN_SEEN"


def get_field_values(
    planned: PlannedTask, resolved: Container[TaskMention] = ()
) -> dict[str, Value]:
    """Return the task's fields by their board names. The notes omit `resolved` mentions."""
    details = planned.details
    return {
        "title": planned.title,
        "priority": details.priority or planned.name.priority,
        "type": details.type,
        "tags": details.tags,
        "files": list(dict.fromkeys(details.files)),
        "notes": details.build_notes(resolved),
        "criteria": [text for text in details.criteria if text],
        "constraints": [text for text in details.constraints if text],
    }


def hash_value(value: Value) -> str:
    """Return the CRC-32 of a field's string or list of strings, as eight hex digits."""
    text = value if isinstance(value, str) else "\0".join(value)
    return f"{zlib.crc32(text.encode()):08x}"


def make_snapshot(planned: PlannedTask, dependency_ids: list[str]) -> dict[str, str]:
    """Summarize what the plan says of a task: hashes of its fields, dependencies, tick and label.

    The notes are hashed as they were written, whichever mentions resolve.
    """
    values = get_field_values(planned)
    snapshot = {name: hash_value(value) for name, value in values.items() if value}
    if after := "+".join(dependency_ids):
        snapshot["after"] = after
    if planned.is_done:
        snapshot["checked"] = "t"
    if planned.name.number:
        snapshot["label"] = planned.name.prefix_word + planned.name.number
    return snapshot


def read_snapshot(task: OrgTask) -> dict[str, str]:
    """Return the snapshot that was stored on the task when its plan was last ingested."""
    pairs = (pair.partition("=") for pair in task.heading.get_values(_SNAPSHOT_PROPERTY))
    return {name: value for name, _, value in pairs}


def with_snapshot(heading: Heading, snapshot: Mapping[str, str]) -> Heading:
    """Return a copy of a task's heading that records, in `PLAN_SEEN`, what the plan said of it."""
    pairs = [f"{name}={value}" for name, value in snapshot.items()]
    return heading.with_values(_SNAPSHOT_PROPERTY, pairs)
