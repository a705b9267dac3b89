"""Read a transcript from its cursor on, in slices that are ready to store.

The cursor only passes a line once the reader is settled. What lies beyond it (a call that awaits
its result, a last line with no newline) is handed over as provisional and read again next time,
so reading a file in any number of steps gives what one pass gives.
"""

import io
import json
import os
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from hashlib import blake2b
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import msgspec
import zstandard

from backstory.agents.message import Message
from backstory.agents.reader import LineReader, ReaderState, iter_log_lines
from backstory.agents.registry import LogAgent, StoreAgent, load_agent
from backstory.agents.store_reader import AgentStore, UnreadableStore
from backstory.history.blocks import PackedBlock, pack_blocks
from backstory.history.clean import clean_label, clean_message

# What is read from a transcript, on its way to the archive.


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


# What can be wrong with a transcript. The archive keeps the words, so they tell the kind too.


_STRANGE_LINES_TOLERATED = 3
NO_MESSAGES_PROBLEM = "grew but gave no messages; its format may be newer than this release"
_SOME_LINES = "lines could not be read"
_CANNOT_BE = "cannot be "


class TranscriptProblem(NamedTuple):
    agent: str
    path: str
    problem: str


def is_bad_lines_problem(one: TranscriptProblem) -> bool:
    return _SOME_LINES in one.problem


def is_file_problem(one: TranscriptProblem) -> bool:
    """As opposed to its format, which a later release may know."""
    return one.problem.startswith(_CANNOT_BE)


def describe_file_problem(action: str, cause: object = "") -> str:
    return f"{_CANNOT_BE}{action}: {cause}" if cause else f"{_CANNOT_BE}{action}"


def describe_unknown_format(state: ReaderState) -> str:
    tolerated = _STRANGE_LINES_TOLERATED if state.has_entries else 0
    return NO_MESSAGES_PROBLEM if state.strange_lines > tolerated else ""


def describe_bad_lines(bad: int, first: int, lines: int) -> str:
    return f"{bad} of {lines} {_SOME_LINES}; the first is line {first}" if bad else ""


# Read a store whole. Its cursor has a checksum of each conversation, so most are passed over.


_BETWEEN_CURSORS = 200


def read_store_slices(job: ReadJob, agent: StoreAgent) -> Iterator[TranscriptSlice]:
    saved = json.loads(job.cursor.state or b"{}")
    sums: dict[str, int] = saved.get("sums", {})
    store = AgentStore(job.agent, Path(os.fsdecode(job.path)), saved.get("versions", {}))
    unreported, problem, has_entries = store.path.stat().st_size, "", False

    def progress() -> TranscriptSlice:
        """It has no entries, and moves the cursor past those that have been handed over."""
        cursor = TranscriptCursor(
            state=json.dumps({"sums": sums, "versions": store.versions}).encode()
        )
        return TranscriptSlice(
            ReaderState(job.agent), cursor, [], from_start=True, is_last=False, bytes_read=0
        )

    try:
        for number, one in enumerate(agent.read(store), 1):
            state, entries = one.state, one.take_messages()
            has_entries |= bool(entries)
            problem = problem or describe_unknown_format(state)
            name = f"{zlib.crc32(ascii((state.session, state.subagent)).encode()):x}"
            size = len(content := ascii((entries, one.title)).encode())
            if not (entries and state.session) or sums.get(name) == (sum := zlib.crc32(content)):
                continue
            sums[name], size = sum, min(size, unreported)
            unreported -= size
            yield TranscriptSlice(
                state=clean_state_labels(state),
                cursor=TranscriptCursor(),
                blocks=list(pack_blocks(clean_messages(entries))),
                from_start=True,
                is_last=False,
                bytes_read=size,
                title=clean_label(one.title),
                title_is_chosen=one.has_user_title,
                moves_cursor=False,
            )
            if number % _BETWEEN_CURSORS == 0:
                yield progress()
    except UnreadableStore as error:
        problem = str(error)
    except sqlite3.Error as error:
        yield make_failure_slice(job, describe_file_problem("read", error))
        return
    if not (has_entries or store.has_skipped_sessions) and store.has_message_data:
        problem = problem or NO_MESSAGES_PROBLEM
    problem = problem or describe_bad_lines(*store.bad_line_stats)
    yield progress()._replace(is_last=True, bytes_read=unreported, problem=problem)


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
