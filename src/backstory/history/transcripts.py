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
from typing import Any, BinaryIO, NamedTuple

import msgspec
import zstandard

from backstory.agents.entries import Entry
from backstory.agents.reader import Reader, State
from backstory.agents.registry import load_agent
from backstory.history.blocks import Packed, pack
from backstory.history.cleaning import clean, clean_label, clean_text

LINE_AT_MOST = 64_000_000
_SLICE_BYTES = 8_000_000
_FINGERPRINT_BYTES = 16_000
_STRANGE_LINES_TOLERATED = 3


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


def failure(job: Job, problem: str) -> Slice:
    """The last slice of a transcript that could not be read to its end. Its cursor is not used."""
    return Slice(State(job.agent), Cursor(offset=-1), [], False, True, 0, problem=problem)


def read_slices(job: Job) -> Iterator[Slice]:
    try:
        with ExitStack() as files:
            yield from _Reading(job, files).slices()
    except OSError as error:
        yield failure(job, f"cannot be read: {error.strerror or error}")
    except zstandard.ZstdError as error:
        yield failure(job, f"cannot be decompressed: {error}")
    except Exception as error:  # A reader's own fault must not stop the other files.
        yield failure(job, f"could not be read ({type(error).__name__}); please report this")


class _Reading:
    def __init__(self, job: Job, files: ExitStack) -> None:
        path = Path(os.fsdecode(job.path))
        reader_type = load_agent(job.agent).reader
        self._file = files.enter_context(path.open("rb"))
        self._mutable_head = reader_type.mutable_head
        self._is_compressed = path.suffix == ".zst"
        self._cursor = job.cursor
        if self._is_compressed or self._fingerprint(job.cursor.offset) != job.cursor.fingerprint:
            self._cursor = Cursor()
        self._file.seek(self._cursor.offset)
        self._stream: BinaryIO = self._file
        if self._is_compressed:
            raw: Any = zstandard.ZstdDecompressor().stream_reader(
                self._file, read_across_frames=True
            )
            self._stream = io.BufferedReader(raw)
        modified = os.fstat(self._file.fileno()).st_mtime_ns // 1_000_000
        self._reader: Reader[Any, Any] = reader_type(job.agent, path, self._cursor.state, modified)
        self._reported = self._cursor.offset
        self._from_start = self._cursor.offset == 0

    def slices(self) -> Iterator[Slice]:
        reader = self._reader
        offset, _, _, lines, bad_lines, first_bad = self._cursor
        settled_at = (offset, lines, bad_lines, first_bad, msgspec.structs.replace(reader.state))
        entries: list[Entry] = []
        for line, size, is_whole in _lines(self._stream):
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
            if reader.settled:
                entries += _cleaned(reader.take())
                state = msgspec.structs.replace(reader.state)
                settled_at = (offset, lines, bad_lines, first_bad, state)
                if offset - self._reported > _SLICE_BYTES:
                    yield self._slice(list(pack(entries)), *settled_at)
                    entries = []
        blocks = [*pack(entries), *pack(_cleaned(reader.take()), provisional=True)]
        last = self._slice(blocks, *settled_at)
        yield last._replace(
            is_last=True, problem=_problem(reader.state, bad_lines, first_bad, lines)
        )

    def _slice(
        self, blocks: list[Packed], offset: int, lines: int, bad: int, first_bad: int, state: State
    ) -> Slice:
        fingerprint = None if self._is_compressed else self._fingerprint(offset)
        saved = msgspec.json.encode(_labels_cleaned(state))
        piece = Slice(
            state=_labels_cleaned(self._reader.state),
            cursor=Cursor(offset, fingerprint, saved, lines, bad, first_bad),
            blocks=blocks,
            from_start=self._from_start,
            is_last=False,
            bytes_read=offset - self._reported,
            title=clean_text(self._reader.title, 1_000),
            title_is_chosen=self._reader.title_is_chosen,
        )
        self._reported, self._from_start = offset, False
        return piece

    def _fingerprint(self, offset: int) -> bytes:
        """A hash of the first and the last bytes before `offset`, which shows a rewritten file."""
        position = self._file.tell()
        digest = blake2b(digest_size=12)
        head = min(self._mutable_head, max(0, offset - self._mutable_head))
        for start in (head, max(head, offset - _FINGERPRINT_BYTES)):
            self._file.seek(start)
            digest.update(self._file.read(min(_FINGERPRINT_BYTES, offset - start)))
        self._file.seek(position)
        return digest.digest()


def _lines(stream: BinaryIO) -> Iterator[tuple[bytes | None, int, bool]]:
    """Each line (None if it is too long to hold), its size, and whether it has its newline."""
    while line := stream.readline(LINE_AT_MOST):
        size = len(line)
        if size < LINE_AT_MOST or line.endswith(b"\n"):
            yield line, size, line.endswith(b"\n")
            continue
        while (line := stream.readline(1_000_000)) and not line.endswith(b"\n"):
            size += len(line)
        yield None, size + len(line), bool(line)


def _is_json(line: bytes) -> bool:
    try:
        msgspec.json.decode(line, type=msgspec.Raw)
    except (ValueError, RecursionError):
        return False
    return True


def _cleaned(entries: list[Entry]) -> list[Entry]:
    return [cleaned for entry in entries if (cleaned := clean(entry))]


def _labels_cleaned(state: State) -> State:
    fields = msgspec.structs.asdict(state).items()
    labels = {name: clean_label(value) for name, value in fields if isinstance(value, str)}
    return msgspec.structs.replace(state, **labels)


def _problem(state: State, bad_lines: int, first_bad: int, lines: int) -> str:
    if state.strange_lines > (_STRANGE_LINES_TOLERATED if state.has_entries else 0):
        return "grew but gave no messages; its format may be newer than this release"
    if bad_lines:
        return f"{bad_lines} of {lines} lines could not be read; the first is line {first_bad}"
    return ""
