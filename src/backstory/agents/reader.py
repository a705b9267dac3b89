"""The base of the readers of logs that only grow, and are read a line at a time."""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, Generic, NamedTuple, TypeVar

import msgspec

from backstory.agents.recorder import MessageRecorder, StateT
from backstory.core.paths import Environment
from backstory.core.text import replace_surrogates

MAX_LINE_BYTES = 64_000_000
# A call with no result this many messages later is taken as abandoned, which bounds memory.
_MAX_UNSETTLED_MESSAGES = 400
_CONVERSATION_FIELD = re.compile(rb'"(?:role|content|text|message)"\s*:')
RecordT = TypeVar("RecordT")
PartT = TypeVar("PartT")


class LineReader(MessageRecorder[StateT], Generic[StateT, RecordT]):
    """A reader of a JSON Lines log. Subclasses set `state_type` and `decoder`, and add `read`."""

    version: ClassVar[int] = 1
    """Raise this when the reader improves, so that the transcripts are read again."""
    mutable_head_bytes: ClassVar[int] = 0
    """How many bytes at the start of a transcript the client may overwrite in place."""

    state_type: type[StateT]
    decoder: "msgspec.json.Decoder[RecordT]"

    def __init__(self, agent: str, path: Path, saved_state: bytes | None, modified: int) -> None:
        if saved_state:
            state = msgspec.json.decode(saved_state, type=self.state_type)
        else:
            state = self.state_type(agent=agent)
        super().__init__(state, modified)
        self.path = path
        self._current_line = b""
        if state.private_parts:
            self._recall_private_parts()

    def read(self, record: RecordT) -> None:
        """Add the messages and the session details that one decoded record holds."""
        raise NotImplementedError

    def feed(self, line: bytes) -> bool:
        """Decode and read one line, and return whether all of it was valid."""
        self._current_line = line
        try:
            records = [self.decoder.decode(line)]
            is_valid = True
        except (ValueError, RecursionError):
            records, is_valid = self._decode_leniently(line)
        try:
            for record in records:
                self.read(record)
        except (ValueError, RecursionError):
            is_valid = False
        if len(self._messages) > _MAX_UNSETTLED_MESSAGES:
            self.settle()
        return is_valid

    def decode_part(self, decoder: "msgspec.json.Decoder[PartT]", part: msgspec.Raw) -> PartT:
        """Decode a field that the record's decoder left raw, repairing any invalid Unicode."""
        try:
            return decoder.decode(part)
        except ValueError:
            value = json.loads(bytes(part).decode(errors="replace"))
            return decoder.decode(_dump_valid_json(value))

    def count_unknown(self) -> None:
        """Count the current line, which is of an unknown type, if it looks like conversation.

        A run of such lines means that the format has changed.
        """
        if _CONVERSATION_FIELD.search(self._current_line):
            self.state.strange_lines += 1

    def _recall_private_parts(self) -> None:
        """Find the private parts in the lines read so far, which the saved state may not hold."""
        state = msgspec.structs.replace(self.state, private_parts=0)
        reader = type(self)(state.agent, self.path, msgspec.json.encode(state), 0)
        with self.path.open("rb") as file:
            for line, _, _ in iter_log_lines(file):
                if line:
                    reader.feed(line)
                if reader.state.private_parts >= self.state.private_parts:
                    break
                if reader.is_settled:
                    reader._messages.clear()
        self._private = reader._private

    def _decode_leniently(self, line: bytes) -> tuple[list[RecordT], bool]:
        """Return the records of a line that strict decoding refused, and whether none was lost.

        This accepts a BOM, bad UTF-8, lone surrogates and several records on one line.
        """
        rest = line.decode(errors="replace").strip("\ufeff\0 \t\r\n")
        records = []
        try:
            while rest:
                value, end = json.JSONDecoder(strict=False).raw_decode(rest)
                records.append(self.decoder.decode(_dump_valid_json(value)))
                rest = rest[end:].lstrip()
        except (ValueError, RecursionError):
            return records, False
        return records, True


def iter_log_lines(stream: BinaryIO) -> Iterator[tuple[bytes | None, int, bool]]:
    """Yield each line, its size, and whether it ends in a newline. An overlong line is None."""
    while line := stream.readline(MAX_LINE_BYTES):
        size = len(line)
        if size < MAX_LINE_BYTES or line.endswith(b"\n"):
            yield line, size, line.endswith(b"\n")
            continue
        # Skip the rest of the line in pieces, so that it is never held in memory.
        piece = stream.readline(1_000_000)
        while piece and not piece.endswith(b"\n"):
            size += len(piece)
            piece = stream.readline(1_000_000)
        yield None, size + len(piece), bool(piece)


def _dump_valid_json(value: object) -> str:
    """Serialise a value as JSON with lone surrogates replaced, since msgspec refuses them."""
    return replace_surrogates(json.dumps(value, ensure_ascii=False))


class LogAgent(NamedTuple):
    """An agent whose logs only grow, and so are read from where the last reading stopped."""

    roots: Callable[[Environment], list[Path]]
    """Returns the folders that may hold the transcripts, at any depth."""
    is_transcript: Callable[[str], bool]
    """Returns whether a file with this name is a transcript."""
    reader: type[LineReader[Any, Any]]
    resume_template: str = ""
    """The command that resumes a session, run in the session's folder. `{}` is the session id."""
    find_title: Callable[[str], str] = lambda _: ""
    """Returns the title that the client keeps outside the transcript with this path."""

    @property
    def version(self) -> int:
        """The version of the agent's reader. When it rises, the transcripts are read again."""
        return self.reader.version
