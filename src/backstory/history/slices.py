"""What is read from a transcript, on its way to the archive."""

from typing import NamedTuple

import msgspec

from backstory.agents.entries import Message
from backstory.agents.recorder import ReaderState
from backstory.history.blocks import PackedBlock
from backstory.history.cleaning import clean_label, clean_message


class TranscriptCursor(NamedTuple):
    offset: int = 0
    fingerprint: bytes | None = None
    state: bytes | None = None
    lines: int = 0
    bad_lines: int = 0
    first_bad_line: int = 0


class ReadJob(NamedTuple):
    agent: str
    path: bytes
    cursor: TranscriptCursor


class TranscriptSlice(NamedTuple):
    state: ReaderState
    cursor: TranscriptCursor
    blocks: list[PackedBlock]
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


def make_failure_slice(job: ReadJob, problem: str) -> TranscriptSlice:
    """The last slice of a transcript that could not be read to its end. Its cursor is not used."""
    state, cursor = ReaderState(job.agent), TranscriptCursor(offset=-1)
    return TranscriptSlice(
        state, cursor, [], from_start=False, is_last=True, bytes_read=0, problem=problem
    )


def clean_messages(entries: list[Message]) -> list[Message]:
    return [one for entry in entries if (one := clean_message(entry))]


def clean_state_labels(state: ReaderState) -> ReaderState:
    fields = msgspec.structs.asdict(state).items()
    labels = {name: clean_label(value) for name, value in fields if isinstance(value, str)}
    return msgspec.structs.replace(state, **labels)
