"""Read a transcript from its cursor on, in slices that are ready to store.

The cursor only passes a line once the reader is settled. What lies beyond it (a call that awaits
its result, a last line with no newline) is handed over as provisional and read again next time,
so reading a file in any number of steps gives what one pass gives.
"""

import io
import os
from collections.abc import Iterator
from contextlib import ExitStack
from hashlib import blake2b
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import zstandard

from backstory.agents.entries import Message
from backstory.agents.lines import iter_log_lines
from backstory.agents.reader import LineReader
from backstory.agents.recorder import ReaderState
from backstory.agents.registry import LogAgent, StoreAgent, load_agent
from backstory.history.blocks import PackedBlock, pack_blocks
from backstory.history.cleaning import clean_label
from backstory.history.problems import (
    describe_bad_lines,
    describe_file_problem,
    describe_unknown_format,
)
from backstory.history.slices import (
    ReadJob,
    TranscriptCursor,
    TranscriptSlice,
    clean_messages,
    clean_state_labels,
    make_failure_slice,
)
from backstory.history.stores import read_store_slices

_SLICE_BYTES = 8_000_000
_FINGERPRINT_BYTES = 16_000
_BUFFER_BYTES = 256 * 1024


def read_slices(job: ReadJob) -> Iterator[TranscriptSlice]:
    try:
        if isinstance(agent := load_agent(job.agent), StoreAgent):
            yield from read_store_slices(job, agent)
            return
        with ExitStack() as files:
            yield from _Reading(job, agent, files).slices()
    except OSError as error:
        yield make_failure_slice(job, describe_file_problem("read", error.strerror or error))
    except zstandard.ZstdError as error:
        yield make_failure_slice(job, describe_file_problem("decompressed", error))
    except Exception as error:  # A reader's own fault must not stop the other files.
        yield make_failure_slice(
            job, f"could not be read ({type(error).__name__}); please report this"
        )


class _Reading:
    def __init__(self, job: ReadJob, agent: LogAgent, files: ExitStack) -> None:
        path = Path(os.fsdecode(job.path))
        reader_type = agent.reader
        self._file = files.enter_context(io.BufferedReader(io.FileIO(path), _BUFFER_BYTES))
        self._mutable_head = reader_type.mutable_head_bytes
        self._is_compressed = path.suffix == ".zst"
        self._cursor = job.cursor
        if self._is_compressed or self._fingerprint(job.cursor.offset) != job.cursor.fingerprint:
            self._cursor = TranscriptCursor()
        self._file.seek(self._cursor.offset)
        self._stream: BinaryIO = self._file
        if self._is_compressed:
            raw: Any = zstandard.ZstdDecompressor().stream_reader(
                self._file, read_across_frames=True
            )
            self._stream = io.BufferedReader(raw)
        modified = os.fstat(self._file.fileno()).st_mtime_ns // 1_000_000
        self._reader: LineReader[Any, Any] = reader_type(
            job.agent, path, self._cursor.state, modified
        )
        self._reported = self._cursor.offset
        self._from_start = self._cursor.offset == 0

    def slices(self) -> Iterator[TranscriptSlice]:
        reader = self._reader
        offset, _, _, lines, bad_lines, first_bad = self._cursor
        settled_at = (offset, lines, bad_lines, first_bad, msgspec.structs.replace(reader.state))
        entries: list[Message] = []
        for line, size, is_whole in iter_log_lines(self._stream):
            if not is_whole:
                if line and _is_json(line):
                    reader.feed(line)
                elif self._is_compressed:  # It is written whole, so the rest will never come.
                    lines, bad_lines, first_bad = lines + 1, bad_lines + 1, first_bad or lines + 1
                break
            offset += size
            lines += 1
            if line is None or not (line.isspace() or reader.feed(line)):
                bad_lines += 1
                first_bad = first_bad or lines
            if reader.is_settled:
                if taken := reader.take_messages():
                    entries += clean_messages(taken)
                state = msgspec.structs.replace(reader.state)
                settled_at = (offset, lines, bad_lines, first_bad, state)
                if offset - self._reported > _SLICE_BYTES:
                    yield self._slice(list(pack_blocks(entries)), *settled_at)
                    entries = []
        blocks = [
            *pack_blocks(entries),
            *pack_blocks(clean_messages(reader.take_messages()), provisional=True),
        ]
        last = self._slice(blocks, *settled_at)
        problem = describe_unknown_format(reader.state) or describe_bad_lines(
            bad_lines, first_bad, lines
        )
        yield last._replace(is_last=True, problem=problem)

    def _slice(
        self,
        blocks: list[PackedBlock],
        offset: int,
        lines: int,
        bad: int,
        first_bad: int,
        state: ReaderState,
    ) -> TranscriptSlice:
        fingerprint = None if self._is_compressed else self._fingerprint(offset)
        saved = msgspec.json.encode(clean_state_labels(state))
        piece = TranscriptSlice(
            state=clean_state_labels(self._reader.state),
            cursor=TranscriptCursor(offset, fingerprint, saved, lines, bad, first_bad),
            blocks=blocks,
            from_start=self._from_start,
            is_last=False,
            bytes_read=offset - self._reported,
            title=clean_label(self._reader.title),
            title_is_chosen=self._reader.has_user_title,
        )
        self._reported, self._from_start = offset, False
        return piece

    def _fingerprint(self, offset: int) -> bytes:
        """A hash of the first and the last bytes before `offset`, which shows a rewritten file."""
        file = self._file.raw  # Moving the buffered file would discard what it has read.
        position = file.tell()
        digest = blake2b(digest_size=12)
        head = min(self._mutable_head, max(0, offset - self._mutable_head))
        for start in (head, max(head, offset - _FINGERPRINT_BYTES)):
            file.seek(start)
            digest.update(file.read(min(_FINGERPRINT_BYTES, offset - start)))
        file.seek(position)
        return digest.digest()


def _is_json(line: bytes) -> bool:
    try:
        msgspec.json.decode(line, type=msgspec.Raw)
    except (ValueError, RecursionError):
        return False
    return True
