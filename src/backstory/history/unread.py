"""The end of one transcript, which the archive does not have yet. Nothing is written."""

import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from backstory.agents.entries import Message
from backstory.history.blocks import unpack_block
from backstory.history.sources import TranscriptFile, find_pending_reads, transcript_stamp
from backstory.history.transcripts import read_slices

_BYTES_AT_MOST = 40_000_000


def read_unarchived_messages(
    db: sqlite3.Connection, agent: str, transcript: Path
) -> Iterator[Message]:
    """Redacted. The first few may be in the archive too."""
    if not transcript.is_file():
        return
    status = transcript.stat()
    file = TranscriptFile(
        agent, os.fsencode(transcript.resolve()), status.st_size, transcript_stamp(status)
    )
    for work in find_pending_reads(db, [file]):
        for piece in read_slices(work.job) if work.unread_bytes <= _BYTES_AT_MOST else ():
            for block in piece.blocks:
                yield from unpack_block(block.body)
