"""What all readers of line-by-line transcripts share.

A reader turns lines into entries. It pairs each call with its result and decides whether a reply
ended its turn, so for a while some entries are open. Whenever none is, the reader is *settled*:
its small `State` is then all that is needed to carry on from that line in another process.
"""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import ClassVar, Generic, TypeVar

import msgspec

from backstory.agents.recorder import MessageRecorder, StateT
from backstory.base.text import replace_surrogates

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
