"""Where two machines gave one field different values, the heading has one and notes the other.

The note is a property, `:CONFLICT_3F9A2C: title = The other title`, so it travels with its entry.
"""

import hashlib
from typing import NamedTuple

from backstory.work.org.heading import Heading

CONFLICT_PREFIX = "CONFLICT_"
DELETE_CONFLICT, MOVE_CONFLICT = "deleted", "place"


class ConflictNote(NamedTuple):
    property_name: str
    """The property's."""
    field: str
    """In capitals if it is itself a property."""
    value: str


def read_conflict_notes(heading: Heading) -> list[ConflictNote]:
    found = []
    for name, text in heading.properties.items() if CONFLICT_PREFIX in heading.text else ():
        field, equals, value = text.partition(" =")
        if name.startswith(CONFLICT_PREFIX) and equals:
            found.append(ConflictNote(name, field, value.removeprefix(" ")))
    return found


def with_conflict_note(heading: Heading, field: str, value: str) -> Heading:
    text = f"{field} = {value}".rstrip()
    return heading.with_property(
        CONFLICT_PREFIX + hashlib.sha256(text.encode()).hexdigest()[:6].upper(), text
    )
