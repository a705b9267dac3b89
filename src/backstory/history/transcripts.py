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
from backstory.agents.reader import LineReader, LogAgent, iter_log_lines
from backstory.agents.recorder import ReaderState
from backstory.agents.registry import load_agent
from backstory.agents.store_reader import AgentStore, StoreAgent, UnreadableStore
from backstory.history.blocks import PackedBlock, pack_blocks
from backstory.history.clean import clean_label, clean_message

_SLICE_BYTES = 8_000_000
_FINGERPRINT_BYTES = 16_000
_BUFFER_BYTES = 256 * 1024
_CONVERSATIONS_PER_CURSOR = 200
_MAX_STRANGE_LINES = 3

# The archive stores a problem as text alone, so these phrases also tell its kind.
NO_MESSAGES_PROBLEM = "grew but gave no messages; its format may be newer than this release"
_BAD_LINES_PHRASE = "lines could not be read"
_FILE_PROBLEM_PREFIX = "cannot be "


class TranscriptCursor(NamedTuple):
    """How far a transcript has been read. The fields are columns of the `sources` table."""

    offset: int = 0
    fingerprint: bytes | None = None
    state: bytes | None = None
    lines: int = 0
    bad_lines: int = 0
    first_bad_line: int = 0


class ReadJob(NamedTuple):
    """A transcript to read, and where to start."""

    agent: str
    path: bytes
    cursor: TranscriptCursor


class TranscriptSlice(NamedTuple):
    """A part of a transcript as packed blocks, with the cursor that follows it."""

    state: ReaderState
    cursor: TranscriptCursor
    blocks: list[PackedBlock]
    from_start: bool
    """Whether this is the first slice of a reading that began at the top of the file."""
    is_last: bool
    bytes_read: int
    title: str = ""
    has_user_title: bool = False
    problem: str = ""
    moves_cursor: bool = True

    @property
    def is_failure(self) -> bool:
        """Whether the transcript could not be read to its end. The cursor is then not used."""
        return self.cursor.offset < 0

    @property
    def ends_conversation(self) -> bool:
        """Whether no later slice continues this one. A store gives each conversation whole."""
        return self.is_last or not self.moves_cursor


class TranscriptProblem(NamedTuple):
    """What is wrong with a transcript or its folder, in words for the user."""

    agent: str
    path: str
    problem: str


def read_slices(job: ReadJob) -> Iterator[TranscriptSlice]:
    """Yield a transcript's slices from the job's cursor on. An error becomes a failure slice."""
    try:
        agent = load_agent(job.agent)
        if isinstance(agent, StoreAgent):
            yield from _read_store_slices(job, agent)
            return
        with ExitStack() as files:
            yield from _LogSlicer(job, agent, files).read_slices()
    except OSError as error:
        yield make_failure_slice(job, describe_file_problem("read", error.strerror or error))
    except zstandard.ZstdError as error:
        yield make_failure_slice(job, describe_file_problem("decompressed", error))
    except Exception as error:  # A bug in one reader must not stop the other files.
        problem = f"could not be read ({type(error).__name__}); please report this"
        yield make_failure_slice(job, problem)


def make_failure_slice(job: ReadJob, problem: str) -> TranscriptSlice:
    """Return the empty last slice of a transcript that could not be read to its end."""
    state = ReaderState(job.agent)
    cursor = TranscriptCursor(offset=-1)
    return TranscriptSlice(
        state, cursor, blocks=[], from_start=False, is_last=True, bytes_read=0, problem=problem
    )


def is_bad_lines_problem(problem: TranscriptProblem) -> bool:
    """Return whether the problem is only that some lines could not be parsed."""
    return _BAD_LINES_PHRASE in problem.problem


def is_file_problem(problem: TranscriptProblem) -> bool:
    """Return whether the file itself is unreadable, as opposed to being in an unknown format."""
    return problem.problem.startswith(_FILE_PROBLEM_PREFIX)


def describe_file_problem(action: str, cause: object = "") -> str:
    """Return a problem's text, such as "cannot be read: Permission denied"."""
    problem = _FILE_PROBLEM_PREFIX + action
    return f"{problem}: {cause}" if cause else problem


def _read_store_slices(job: ReadJob, agent: StoreAgent) -> Iterator[TranscriptSlice]:
    """Read a file of many conversations whole, yielding a slice for each that has changed.

    The cursor holds a checksum of each conversation. Slices without blocks move it.
    """
    saved = json.loads(job.cursor.state or b"{}")
    checksums: dict[str, int] = saved.get("sums", {})
    store = AgentStore(job.agent, Path(os.fsdecode(job.path)), saved.get("versions", {}))
    unreported_bytes = store.path.stat().st_size
    problem = ""
    has_messages = False

    def make_cursor_slice() -> TranscriptSlice:
        """Return an empty slice that moves the cursor past the conversations yielded so far."""
        state = json.dumps({"sums": checksums, "versions": store.versions}).encode()
        cursor = TranscriptCursor(state=state)
        return TranscriptSlice(
            ReaderState(job.agent), cursor, blocks=[], from_start=True, is_last=False, bytes_read=0
        )

    try:
        for number, conversation in enumerate(agent.read(store), 1):
            state = conversation.state
            messages = conversation.take_messages()
            has_messages |= bool(messages)
            problem = problem or _describe_unknown_format(state)
            if not (messages and state.session):
                continue
            name = f"{zlib.crc32(ascii((state.session, state.subagent)).encode()):x}"
            content = ascii((messages, conversation.title)).encode()
            checksum = zlib.crc32(content)
            if checksums.get(name) == checksum:
                continue
            checksums[name] = checksum
            size = min(len(content), unreported_bytes)
            unreported_bytes -= size
            yield TranscriptSlice(
                state=_clean_state_labels(state),
                cursor=TranscriptCursor(),
                blocks=list(pack_blocks(_clean_messages(messages))),
                from_start=True,
                is_last=False,
                bytes_read=size,
                title=clean_label(conversation.title),
                has_user_title=conversation.has_user_title,
                moves_cursor=False,
            )
            if number % _CONVERSATIONS_PER_CURSOR == 0:
                yield make_cursor_slice()
    except UnreadableStore as error:
        problem = str(error)
    except sqlite3.Error as error:
        yield make_failure_slice(job, describe_file_problem("read", error))
        return
    if not (has_messages or store.has_skipped_sessions) and store.has_message_data:
        problem = problem or NO_MESSAGES_PROBLEM
    problem = problem or _describe_bad_lines(*store.bad_line_stats)
    yield make_cursor_slice()._replace(is_last=True, bytes_read=unreported_bytes, problem=problem)


class _LogSlicer:
    """Reads a line-by-line transcript from its cursor, or from the top if it was rewritten."""

    def __init__(self, job: ReadJob, agent: LogAgent, files: ExitStack) -> None:
        path = Path(os.fsdecode(job.path))
        reader_type = agent.reader
        self._file = files.enter_context(io.BufferedReader(io.FileIO(path), _BUFFER_BYTES))
        self._mutable_head_bytes = reader_type.mutable_head_bytes
        self._is_compressed = path.suffix == ".zst"
        self._cursor = job.cursor
        if self._is_compressed or self._fingerprint(job.cursor.offset) != job.cursor.fingerprint:
            self._cursor = TranscriptCursor()
        self._file.seek(self._cursor.offset)
        self._stream: BinaryIO = self._file
        if self._is_compressed:
            decompressor = zstandard.ZstdDecompressor()
            raw: Any = decompressor.stream_reader(self._file, read_across_frames=True)
            self._stream = io.BufferedReader(raw)
        modified = os.fstat(self._file.fileno()).st_mtime_ns // 1_000_000
        self._reader: LineReader[Any, Any] = reader_type(
            job.agent, path, self._cursor.state, modified
        )
        self._reported_offset = self._cursor.offset
        self._from_start = self._cursor.offset == 0

    def read_slices(self) -> Iterator[TranscriptSlice]:
        """Feed each line to the agent's reader, yielding a slice every few megabytes and last."""
        reader = self._reader
        offset, _, _, lines, bad_lines, first_bad = self._cursor
        # The arguments of `_make_slice` as they were when the reader was last settled.
        settled = (offset, lines, bad_lines, first_bad, msgspec.structs.replace(reader.state))
        messages: list[Message] = []
        for line, size, has_newline in iter_log_lines(self._stream):
            if not has_newline:
                if line and _is_json(line):
                    reader.feed(line)
                elif self._is_compressed:  # It is written whole, so the rest will never come.
                    lines += 1
                    bad_lines += 1
                    first_bad = first_bad or lines
                break
            offset += size
            lines += 1
            if line is None or not (line.isspace() or reader.feed(line)):
                bad_lines += 1
                first_bad = first_bad or lines
            if reader.is_settled:
                if new_messages := reader.take_messages():
                    messages += _clean_messages(new_messages)
                state_copy = msgspec.structs.replace(reader.state)
                settled = (offset, lines, bad_lines, first_bad, state_copy)
                if offset - self._reported_offset > _SLICE_BYTES:
                    yield self._make_slice(list(pack_blocks(messages)), *settled)
                    messages = []
        blocks = list(pack_blocks(messages))
        blocks += pack_blocks(_clean_messages(reader.take_messages()), provisional=True)
        last = self._make_slice(blocks, *settled)
        problem = _describe_unknown_format(reader.state)
        problem = problem or _describe_bad_lines(bad_lines, first_bad, lines)
        yield last._replace(is_last=True, problem=problem)

    def _make_slice(
        self,
        blocks: list[PackedBlock],
        offset: int,
        lines: int,
        bad_lines: int,
        first_bad_line: int,
        state: ReaderState,
    ) -> TranscriptSlice:
        """Return the next slice: these blocks, with a cursor made of the other arguments."""
        cursor = TranscriptCursor(
            offset=offset,
            fingerprint=None if self._is_compressed else self._fingerprint(offset),
            state=msgspec.json.encode(_clean_state_labels(state)),
            lines=lines,
            bad_lines=bad_lines,
            first_bad_line=first_bad_line,
        )
        piece = TranscriptSlice(
            state=_clean_state_labels(self._reader.state),
            cursor=cursor,
            blocks=blocks,
            from_start=self._from_start,
            is_last=False,
            bytes_read=offset - self._reported_offset,
            title=clean_label(self._reader.title),
            has_user_title=self._reader.has_user_title,
        )
        self._reported_offset = offset
        self._from_start = False
        return piece

    def _fingerprint(self, offset: int) -> bytes:
        """Hash the first and the last bytes before `offset`, to detect a rewritten file."""
        file = self._file.raw  # Moving the buffered file would discard what it has read.
        position = file.tell()
        digest = blake2b(digest_size=12)
        head = min(self._mutable_head_bytes, max(0, offset - self._mutable_head_bytes))
        for start in (head, max(head, offset - _FINGERPRINT_BYTES)):
            file.seek(start)
            digest.update(file.read(min(_FINGERPRINT_BYTES, offset - start)))
        file.seek(position)
        return digest.digest()


def _clean_messages(messages: list[Message]) -> list[Message]:
    """Redact and shorten messages, dropping those that are left empty."""
    return list(filter(None, map(clean_message, messages)))


def _clean_state_labels(state: ReaderState) -> ReaderState:
    """Return a copy of a reader's state with every text field redacted."""
    fields = msgspec.structs.asdict(state).items()
    labels = {name: clean_label(value) for name, value in fields if isinstance(value, str)}
    return msgspec.structs.replace(state, **labels)


def _describe_unknown_format(state: ReaderState) -> str:
    """Return a problem's text if the reader met too many unknown records, or else ""."""
    limit = _MAX_STRANGE_LINES if state.has_entries else 0
    return NO_MESSAGES_PROBLEM if state.strange_lines > limit else ""


def _describe_bad_lines(bad_lines: int, first_bad_line: int, lines: int) -> str:
    """Return a problem's text that counts the unreadable lines, or "" if there are none."""
    if not bad_lines:
        return ""
    return f"{bad_lines} of {lines} {_BAD_LINES_PHRASE}; the first is line {first_bad_line}"


def _is_json(line: bytes) -> bool:
    """Return whether a line is one complete, well-formed JSON value."""
    try:
        msgspec.json.decode(line, type=msgspec.Raw)
    except (ValueError, RecursionError):
        return False
    return True
