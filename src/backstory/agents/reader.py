"""What every reader reports to. It pairs calls with results, and finds each turn's answer."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from hashlib import blake2b
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, Generic, TypeVar

import msgspec

from backstory.agents.message import Message, Role
from backstory.core.text import replace_surrogates
from backstory.core.time import to_milliseconds

_LATEST_TIME = to_milliseconds(datetime(9000, 1, 1, tzinfo=UTC))
_EPOCH_TIME = re.compile(r"[0-9]{9,19}(?:\.[0-9]+)?")


class ReaderState(msgspec.Struct, omit_defaults=True):
    """What a reader knows of its transcript. It is stored, so it holds nothing that was said."""

    agent: str = ""
    session: str = ""
    parent: str = ""
    """The session that started this one as a subagent."""
    subagent: str = ""
    forked_from: str = ""
    first_cwd: str = ""
    cwd: str = ""
    remote: str = ""
    branch: str = ""
    started: int = 0
    time: int = 0
    has_entries: bool = False
    strange_lines: int = 0
    """Records of an unknown type that look like conversation, since the last known one."""


StateT = TypeVar("StateT", bound=ReaderState)


class MessageRecorder(Generic[StateT]):
    def __init__(self, state: StateT, modified: int) -> None:
        """`modified` is the time of entries that have no other."""
        self.state = state
        self.title = ""
        self.has_user_title = False
        self._modified = modified
        self._entries: list[Message] = []
        self._open: dict[str, range] = {}
        self._undecided: int | None = None

    @property
    def is_settled(self) -> bool:
        return not self._open and self._undecided is None

    def take_messages(self) -> list[Message]:
        """Hand over the entries read so far, closing any that are open."""
        if not self.is_settled:
            self.end_turn()
        entries, self._entries = self._entries, []
        return entries

    def set_context(
        self, timestamp: object, cwd: str | None = None, branch: str | None = None
    ) -> None:
        """Note when and where the following entries happen."""
        state = self.state
        if time := parse_timestamp(timestamp):
            state.time = time
            state.started = state.started or time
        if cwd:
            state.cwd = cwd
            state.first_cwd = state.first_cwd or cwd
        if branch:
            state.branch = branch

    def add_text(
        self,
        role: Role,
        text: str,
        identity: str = "",
        *,
        final: bool | None = False,
        subagent: str = "",
    ) -> None:
        """Add speech. With `final=None`, what comes next decides whether it ended the turn."""
        if not (text := text.strip()):
            return
        if subagent or self.state.subagent:
            role, final = "task" if role == "user" else role, False
        elif role == "user":
            self._decide(final=True)
        elif role == "assistant":
            self._decide(final=False)
        if final is None:
            self._undecided = len(self._entries)
        self._add(Message(role, text, final=bool(final), subagent=subagent), identity)

    def add_call(self, call_id: str | None, entries: Sequence[Message], identity: str = "") -> None:
        """Add a tool call. It stays open for `result`, unless `call_id` is None."""
        self._decide(final=False)
        start = len(self._entries)
        for number, entry in enumerate(entries):
            self._add(entry, identity and f"{identity}/{number}")
        if call_id is not None and entries:
            self._open[call_id] = range(start, len(self._entries))

    def pending_call(self, call_id: str) -> Message | None:
        """The call that this result would answer."""
        return self._entries[self._open[call_id][-1]] if call_id in self._open else None

    def update_call(self, call_id: str, **changes: Any) -> None:
        for index in self._open.get(call_id, range(0))[-1:]:
            self._entries[index] = self._entries[index]._replace(**changes)

    def add_result(
        self, call_id: str, output: str, *, exit_code: int | None = None, failed: bool = False
    ) -> None:
        """Close a call. What a read returned and what an edit confirmed are not kept."""
        failed = failed or bool(exit_code)
        indexes = self._open.pop(call_id, range(0))
        for index in indexes:
            entry = self._entries[index]
            if entry.role == "command":
                entry = entry._replace(output=output, exit_code=exit_code, failed=failed)
            elif entry.role == "tool":
                entry = entry._replace(output=output, failed=failed)
            elif failed and self._entries[indexes[-1]].role != "command":  # Else it may be that.
                entry = entry._replace(failed=True)
            self._entries[index] = entry

    def end_turn(self, *, answered: bool = True) -> None:
        """Give up on results that never came."""
        self._decide(final=answered)
        self._open.clear()

    def set_title(self, title: str | None, *, by_user: bool = False) -> None:
        """Take the client's title for the session. One that a person chose wins."""
        if title and (by_user or not self.has_user_title):
            self.title, self.has_user_title = title, by_user

    def _decide(self, *, final: bool) -> None:
        if self._undecided is not None:
            self._entries[self._undecided] = self._entries[self._undecided]._replace(final=final)
            self._undecided = None

    def _add(self, entry: Message, identity: str) -> None:
        state = self.state
        state.has_entries, state.strange_lines = True, 0
        time, key = state.time or self._modified, self._key(entry, identity)
        self._entries.append(
            entry.with_context(
                time, key, entry.cwd or state.cwd, state.branch, entry.subagent or state.subagent
            )
        )

    def _key(self, entry: Message, identity: str) -> int:
        return hash64(identity, entry.text[:200])


def hash64(*parts: str) -> int:
    """A 64-bit hash that fits a SQLite integer."""
    data = "\0".join(parts).encode(errors="replace")
    return int.from_bytes(blake2b(data, digest_size=8).digest(), signed=True)


def parse_timestamp(value: object) -> int:
    """Milliseconds from an ISO time (UTC unless it says) or an epoch in any unit; else 0."""
    if isinstance(value, str) and "-" not in value and _EPOCH_TIME.fullmatch(value):
        value = float(value)
    if isinstance(value, str):
        try:
            moment = datetime.fromisoformat(value)
        except ValueError:
            return 0
        time = to_milliseconds(moment if moment.tzinfo else moment.replace(tzinfo=UTC))
    elif isinstance(value, int | float) and 0 < value < 1e20:
        scale = 1000 if value < 1e11 else 1 if value < 1e15 else 1e-3 if value < 1e17 else 1e-6
        time = int(value * scale)
    else:
        return 0
    return time if 0 < time < _LATEST_TIME else 0


# What all readers of line-by-line transcripts share.
#
# A reader turns lines into entries. It pairs each call with its result and decides whether a reply
# ended its turn, so for a while some entries are open. Whenever none is, the reader is *settled*:
# its small `State` is then all that is needed to carry on from that line in another process.


# A call with no result this many entries later is taken as abandoned, which bounds memory.
_OPEN_ENTRIES_AT_MOST = 400
CONVERSATION_PATTERN = re.compile(rb'"(?:role|content|text|message)"\s*:')


RecordT = TypeVar("RecordT")
PartT = TypeVar("PartT")


class LineReader(MessageRecorder[StateT], Generic[StateT, RecordT]):
    """Subclasses set `state_type` and `decoder`, and implement `read`."""

    version: ClassVar[int] = 1
    """Raise it when the reader improves, and its transcripts are read again."""
    mutable_head_bytes: ClassVar[int] = 0
    """How many bytes at the start of a transcript the client may overwrite in place."""

    state_type: type[StateT]
    decoder: "msgspec.json.Decoder[RecordT]"

    def __init__(self, agent: str, path: Path, saved_state: bytes | None, modified: int) -> None:
        kind = self.state_type
        super().__init__(
            msgspec.json.decode(saved_state, type=kind) if saved_state else kind(agent=agent),
            modified,
        )
        self.path = path
        self._line = b""

    def read(self, record: RecordT) -> None:
        raise NotImplementedError

    def feed(self, line: bytes) -> bool:
        """Read one line, and say whether it was sound."""
        self._line = line
        try:
            records, sound = [self.decoder.decode(line)], True
        except (ValueError, RecursionError):
            records, sound = self._salvage(line)
        try:
            for record in records:
                self.read(record)
        except (ValueError, RecursionError):
            sound = False
        if len(self._entries) > _OPEN_ENTRIES_AT_MOST:
            self.end_turn()
        return sound

    def _salvage(self, line: bytes) -> tuple[list[RecordT], bool]:
        """Take what a strict decoder refuses: a BOM, bad UTF-8, lone surrogates, joined lines."""
        rest = line.decode(errors="replace").strip("\ufeff\0 \t\r\n")
        records = []
        try:
            while rest:
                value, end = json.JSONDecoder(strict=False).raw_decode(rest)
                records.append(self.decoder.decode(dump_valid_json(value)))
                rest = rest[end:].lstrip()
        except (ValueError, RecursionError):
            return records, False
        return records, True

    def decode_part(self, decoder: "msgspec.json.Decoder[PartT]", part: msgspec.Raw) -> PartT:
        """Decode a field that the record's decoder passed over, and so never checked."""
        try:
            return decoder.decode(part)
        except ValueError:
            return decoder.decode(dump_valid_json(json.loads(bytes(part).decode(errors="replace"))))

    def count_unknown(self) -> None:
        """Note a record of an unknown type: a run of them means that the format has changed."""
        if CONVERSATION_PATTERN.search(self._line):
            self.state.strange_lines += 1


def dump_valid_json(value: object) -> str:
    return replace_surrogates(json.dumps(value, ensure_ascii=False))


def text_blocks(content: object) -> Iterable[str]:
    """The texts of a message's content, which is a string or a list of typed blocks."""
    if isinstance(content, str):
        yield content
    elif isinstance(content, list):
        for block in content:
            if isinstance(block, dict) and isinstance(text := block.get("text"), str):
                yield text


def strip_tags(text: str, names: str) -> str:
    """Drop the elements that a client wraps around its own words. `names` is `a|b|c`."""
    if "</" not in text:
        return text
    return re.sub(rf"(?s)<({names})(?: (?:(?!<\1 )[^>\n])*)?>(?:(?!<\1[ >]).)*?</\1>", "", text)


def outermost_tag_text(text: str, names: str) -> str | None:
    """From the first opening tag to the last that closes it, since typed text is not escaped."""
    ends = {name: text.rfind(f"</{name}>") for name in names.split("|")}
    for opening in re.finditer(f"<({names})>", text):
        if ends[opening[1]] >= opening.end():
            return text[opening.end() : ends[opening[1]]]
    return None


def first_tag_text(text: str, name: str) -> str:
    return text.partition(f"<{name}>")[2].partition(f"</{name}>")[0].strip()


# Lines of a log, which may be huge or half written.


MAX_LINE_BYTES = 64_000_000


def iter_log_lines(stream: BinaryIO) -> Iterator[tuple[bytes | None, int, bool]]:
    """Each line (None if it is too long to hold), its size, and whether it has its newline."""
    while line := stream.readline(MAX_LINE_BYTES):
        size = len(line)
        if size < MAX_LINE_BYTES or line.endswith(b"\n"):
            yield line, size, line.endswith(b"\n")
            continue
        while (line := stream.readline(1_000_000)) and not line.endswith(b"\n"):
            size += len(line)
        yield None, size + len(line), bool(line)
