"""Entries are stored in blocks: a turn, or part of a long one, as zstd-compressed JSON."""

import json
import sys
from _thread import _local
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from backstory.agents.entries import SPEECH_ROLES, Message

MAX_BLOCK_MESSAGES = 256
MAX_INDEXED_CALL_CHARS = 2_000
_CHARACTERS_ABOUT = 48_000
_LEVEL = 1

# Stands in for a block that fails its checksum, which must not stop the rest from being used.
DAMAGED_MESSAGE = Message(
    "tool", "This part of the session is damaged in history.db.", tool="!", is_own_call=True
)


class PackedBlock(NamedTuple):
    """A block that is ready to store."""

    body: bytes
    keys: list[int]
    opens_turn: bool
    provisional: bool
    """Read past the source's cursor, and so replaced when the source grows."""
    started: int
    ended: int
    length: int
    """How many characters of it count when sessions are ranked."""


class _Codecs(_local):
    """Making one costs as much as a small block, and two threads cannot share it."""

    def __init__(self) -> None:
        import zstandard

        self.compressor = zstandard.ZstdCompressor(_LEVEL, write_checksum=True)
        self.decompressor = zstandard.ZstdDecompressor()


_codecs = cache(_Codecs)


def pack_blocks(entries: Sequence[Message], *, provisional: bool = False) -> Iterator[PackedBlock]:
    start = size = 0
    for end, entry in enumerate(entries):
        is_full = size > _CHARACTERS_ABOUT or end - start == MAX_BLOCK_MESSAGES
        if end > start and (is_full or entry.role == "user"):
            yield pack_block(entries[start:end], provisional=provisional)
            start, size = end, 0
        size += len(entry.text) + len(entry.output) + len(entry.replaced)
    if entries:
        yield pack_block(entries[start:], provisional=provisional)


def pack_block(entries: Sequence[Message], *, provisional: bool = False) -> PackedBlock:
    import msgspec  # Only writers pay for it.

    times = [entry.time for entry in entries]
    length = sum(
        len(entry.text)
        if entry.role in SPEECH_ROLES
        else min(len(entry.text), MAX_INDEXED_CALL_CHARS)
        for entry in entries
        if not entry.is_own_call
    )
    body = _codecs().compressor.compress(msgspec.json.encode(entries))
    keys = [entry.key for entry in entries]
    opens_turn = entries[0].role == "user"
    return PackedBlock(body, keys, opens_turn, provisional, min(times), max(times), length)


def unpack_block(body: bytes) -> list[Message]:
    import zstandard  # A hook that stays silent often reads no block.

    try:
        data = _codecs().decompressor.decompress(body)
        # msgspec is three times as fast, but for a few blocks not worth its import.
        loads = getattr(sys.modules.get("msgspec.json"), "decode", json.loads)
        return [Message(*fields) for fields in loads(data)]
    except (zstandard.ZstdError, ValueError):
        return [DAMAGED_MESSAGE]
