"""What all readers of line-by-line transcripts share.

A reader turns lines into entries. It pairs each call with its result and decides whether a reply
ended its turn, so for a while some entries are open. Whenever none is, the reader is *settled*:
its small `State` is then all that is needed to carry on from that line in another process.
"""

import json
import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from hashlib import blake2b
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

import msgspec

from backstory.agents.entries import Entry, Role
from backstory.base.text import valid_unicode
from backstory.base.times import to_milliseconds

# A call with no result this many entries later is taken as abandoned, which bounds memory.
_OPEN_ENTRIES_AT_MOST = 400
_LATEST_TIME = to_milliseconds(datetime(9000, 1, 1, tzinfo=UTC))
_CONVERSATION = re.compile(rb'"(?:role|content|text|message)"\s*:')


class State(msgspec.Struct, omit_defaults=True):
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


StateT = TypeVar("StateT", bound=State)
RecordT = TypeVar("RecordT")
PartT = TypeVar("PartT")


class Reader(Generic[StateT, RecordT]):
    """Subclasses set `state_type` and `decoder`, and implement `read`."""

    version: ClassVar[int] = 1
    """Raise it when the reader improves, and its transcripts are read again."""
    mutable_head: ClassVar[int] = 0
    """How many bytes at the start of a transcript the client may overwrite in place."""

    state_type: type[StateT]
    decoder: "msgspec.json.Decoder[RecordT]"

    def __init__(self, agent: str, path: Path, saved: bytes | None, modified: int) -> None:
        self.path = path
        self.title = ""
        self.title_is_chosen = False
        self._modified = modified
        self._entries: list[Entry] = []
        self._open: dict[str, range] = {}
        self._undecided: int | None = None
        self._line = b""
        if saved:
            self.state = msgspec.json.decode(saved, type=self.state_type)
        else:
            self.state = self.state_type(agent=agent)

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

    @property
    def settled(self) -> bool:
        return not self._open and self._undecided is None

    def take(self) -> list[Entry]:
        """Hand over the entries read so far, closing any that are open."""
        if not self.settled:
            self.end_turn()
        entries, self._entries = self._entries, []
        return entries

    def _salvage(self, line: bytes) -> tuple[list[RecordT], bool]:
        """Take what a strict decoder refuses: a BOM, bad UTF-8, lone surrogates, joined lines."""
        rest = line.decode(errors="replace").strip("\ufeff\0 \t\r\n")
        records = []
        try:
            while rest:
                value, end = json.JSONDecoder(strict=False).raw_decode(rest)
                records.append(self.decoder.decode(_mended(value)))
                rest = rest[end:].lstrip()
        except (ValueError, RecursionError):
            return records, False
        return records, True

    def decode_part(self, decoder: "msgspec.json.Decoder[PartT]", part: msgspec.Raw) -> PartT:
        """Decode a field that the record's decoder passed over, and so never checked."""
        try:
            return decoder.decode(part)
        except ValueError:
            return decoder.decode(_mended(json.loads(bytes(part).decode(errors="replace"))))

    # What subclasses report.

    def at(self, timestamp: object, cwd: str | None = None, branch: str | None = None) -> None:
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

    def say(
        self,
        role: Role,
        text: str,
        identity: str,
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
        self._add(Entry(role, text, final=bool(final), subagent=subagent), identity)

    def call(self, call_id: str | None, entries: Sequence[Entry], identity: str) -> None:
        """Add a tool call. It stays open for `result`, unless `call_id` is None."""
        self._decide(final=False)
        start = len(self._entries)
        for number, entry in enumerate(entries):
            self._add(entry, f"{identity}/{number}")
        if call_id is not None and entries:
            self._open[call_id] = range(start, len(self._entries))

    def waiting(self, call_id: str) -> Entry | None:
        """The call that this result would answer."""
        return self._entries[self._open[call_id][-1]] if call_id in self._open else None

    def amend(self, call_id: str, **changes: Any) -> None:
        for index in self._open.get(call_id, range(0))[-1:]:
            self._entries[index] = self._entries[index]._replace(**changes)

    def result(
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

    def name(self, title: str | None, *, chosen: bool = False) -> None:
        """Take the client's title for the session. One that a person chose wins."""
        if title and (chosen or not self.title_is_chosen):
            self.title, self.title_is_chosen = title, chosen

    def strange(self) -> None:
        """Note a record of an unknown type: a run of them means that the format has changed."""
        if _CONVERSATION.search(self._line):
            self.state.strange_lines += 1

    def _decide(self, *, final: bool) -> None:
        if self._undecided is not None:
            self._entries[self._undecided] = self._entries[self._undecided]._replace(final=final)
            self._undecided = None

    def _add(self, entry: Entry, identity: str) -> None:
        state = self.state
        state.has_entries, state.strange_lines = True, 0
        self._entries.append(
            entry._replace(
                time=state.time or self._modified,
                key=digest(identity, entry.text[:200]),
                cwd=entry.cwd or state.cwd,
                branch=state.branch,
                subagent=entry.subagent or state.subagent,
            )
        )


def _mended(value: object) -> str:
    return valid_unicode(json.dumps(value, ensure_ascii=False))


def digest(*parts: str) -> int:
    """A 64-bit hash that fits a SQLite integer."""
    data = "\0".join(parts).encode(errors="replace")
    return int.from_bytes(blake2b(data, digest_size=8).digest(), signed=True)


def parse_timestamp(value: object) -> int:
    """Milliseconds from an ISO time (UTC unless it says) or an epoch in any unit; else 0."""
    if isinstance(value, str):
        try:
            moment = datetime.fromisoformat(value)
        except ValueError:
            return 0
        time = to_milliseconds(moment if moment.tzinfo else moment.replace(tzinfo=UTC))
    elif isinstance(value, int | float):
        time = int(value * 1000 if value < 1e11 else value)
    else:
        return 0
    return time if 0 < time < _LATEST_TIME else 0


def text_blocks(content: object) -> Iterable[str]:
    """The texts of a message's content, which is a string or a list of typed blocks."""
    if isinstance(content, str):
        yield content
    elif isinstance(content, list):
        for block in content:
            if isinstance(block, dict) and isinstance(text := block.get("text"), str):
                yield text


def without_tags(text: str, names: str) -> str:
    """Drop the elements that a client wraps around its own words. `names` is `a|b|c`."""
    if "</" not in text:
        return text
    return re.sub(rf"(?s)<({names})(?: [^>\n]*)?>(?:(?!<\1[ >]).)*?</\1>", "", text)


def inside_tag(text: str, name: str) -> str:
    return text.partition(f"<{name}>")[2].partition(f"</{name}>")[0].strip()
