"""What is read from a transcript, on its way to the archive."""

from typing import NamedTuple

import msgspec

from backstory.agents.entries import Entry
from backstory.agents.recorder import State
from backstory.history.blocks import Packed
from backstory.history.cleaning import clean, clean_label


class Cursor(NamedTuple):
    offset: int = 0
    fingerprint: bytes | None = None
    state: bytes | None = None
    lines: int = 0
    bad_lines: int = 0
    first_bad_line: int = 0


class Job(NamedTuple):
    agent: str
    path: bytes
    cursor: Cursor


class Slice(NamedTuple):
    state: State
    cursor: Cursor
    blocks: list[Packed]
    from_start: bool
    """Whether this is the first slice of a reading that began at the top of the file."""
    is_last: bool
    bytes_read: int
    title: str = ""
    title_is_chosen: bool = False
    problem: str = ""
    moves_cursor: bool = True

    @property
    def is_failure(self) -> bool:
        return self.cursor.offset < 0


def failure(job: Job, problem: str) -> Slice:
    """The last slice of a transcript that could not be read to its end. Its cursor is not used."""
    state, cursor = State(job.agent), Cursor(offset=-1)
    return Slice(state, cursor, [], from_start=False, is_last=True, bytes_read=0, problem=problem)


def cleaned(entries: list[Entry]) -> list[Entry]:
    return [one for entry in entries if (one := clean(entry))]


def labels_cleaned(state: State) -> State:
    fields = msgspec.structs.asdict(state).items()
    labels = {name: clean_label(value) for name, value in fields if isinstance(value, str)}
    return msgspec.structs.replace(state, **labels)
