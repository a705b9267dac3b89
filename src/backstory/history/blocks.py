"""Pack messages into blocks, and change the blocks of the archive.

A block is a turn, or part of a long one, as zstd-compressed JSON. Whoever calls a function that
changes the database holds the writer's lock and a transaction.
"""

import json
import sqlite3
import sys
from _thread import _local
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from backstory.agents.message import PROGRAM, SPEECH_ROLES, Message
from backstory.store.history_db import HANDED_TURN, PROGRAM_TURN, TITLE_WITHHELD, TYPED_TURN

MAX_BLOCK_MESSAGES = 256
MAX_INDEXED_CALL_CHARS = 2_000
MAX_TITLE_CHARS = 100
_TARGET_BLOCK_CHARS = 48_000
_COMPRESSION_LEVEL = 1
_FIELD_COUNT = len(Message._fields)  # A block of an earlier release may have fewer.

# Stands in for a block that fails its checksum, which must not stop the rest from being used.
DAMAGED_MESSAGE = Message(
    "tool", "This part of the session is damaged in history.db.", tool="!", is_own_call=True
)


class PackedBlock(NamedTuple):
    """A block that is ready to store."""

    body: bytes
    keys: list[int]
    opens_turn: int
    """0 if the block continues a turn, and else `TYPED_TURN`, `HANDED_TURN` or `PROGRAM_TURN`."""
    provisional: bool
    """Read past the source's cursor, and so replaced when the source grows."""
    started: int
    ended: int
    length: int
    """How many characters of it count when sessions are ranked."""


class _Codecs(_local):
    """A zstd compressor and decompressor for each thread, since threads cannot share them."""

    def __init__(self) -> None:
        import zstandard

        self.compressor = zstandard.ZstdCompressor(_COMPRESSION_LEVEL, write_checksum=True)
        self.decompressor = zstandard.ZstdDecompressor()


_get_codecs = cache(_Codecs)  # Making them costs as much as packing a small block.


def pack_blocks(messages: Sequence[Message], *, provisional: bool = False) -> Iterator[PackedBlock]:
    """Pack messages into blocks, starting a new one at each prompt and when a block is full."""
    start = size = 0
    for end, message in enumerate(messages):
        is_full = size > _TARGET_BLOCK_CHARS or end - start == MAX_BLOCK_MESSAGES
        if end > start and (is_full or message.opens_turn):
            yield pack_block(messages[start:end], provisional=provisional)
            start, size = end, 0
        size += len(message.text) + len(message.output) + len(message.replaced)
    if messages:
        yield pack_block(messages[start:], provisional=provisional)


def pack_block(messages: Sequence[Message], *, provisional: bool = False) -> PackedBlock:
    """Compress one or more messages into a single block."""
    import msgspec  # Only writers pay for it.

    times = [message.time for message in messages]
    length = sum(
        len(message.text)
        if message.role in SPEECH_ROLES
        else min(len(message.text), MAX_INDEXED_CALL_CHARS)
        for message in messages
        if not message.is_own_call
    )
    return PackedBlock(
        body=_get_codecs().compressor.compress(msgspec.json.encode(messages)),
        keys=[message.key for message in messages],
        opens_turn=_classify_opening(messages[0]),
        provisional=provisional,
        started=min(times),
        ended=max(times),
        length=length,
    )


def unpack_block(body: bytes) -> list[Message]:
    """Return the messages in a block's body, or `[DAMAGED_MESSAGE]` if it cannot be decoded."""
    import zstandard  # A hook that stays silent often reads no block.

    try:
        data = _get_codecs().decompressor.decompress(body)
        # msgspec is three times as fast, but for a few blocks not worth its import.
        loads = getattr(sys.modules.get("msgspec.json"), "decode", json.loads)
        # Every pass over the archive comes here, and `Message(...)` takes twice as long.
        return [
            tuple.__new__(Message, fields) if len(fields) == _FIELD_COUNT else Message(*fields)
            for fields in loads(data)
        ]
    except (zstandard.ZstdError, ValueError):
        return [DAMAGED_MESSAGE]


def load_block_messages(db: sqlite3.Connection, block_id: int) -> list[Message]:
    """Return all the messages of a stored block, even those that are now excluded."""
    (body,) = db.execute("SELECT body FROM blocks WHERE id = ?", (block_id,)).fetchone()
    return unpack_block(body)


def append_block(
    db: sqlite3.Connection,
    block: PackedBlock,
    *,
    session: int,
    thread: int,
    source: int | None,
    previous_turn: int | None = None,
) -> None:
    """Store a block at the end of a thread, and record its messages' keys as seen.

    Its turn follows `previous_turn`, which by default is the thread's last.
    """
    if previous_turn is None:
        query = "SELECT turn FROM blocks WHERE thread = ? ORDER BY id DESC LIMIT 1"
        (previous_turn,) = db.execute(query, (thread,)).fetchone() or (0,)
    turn = previous_turn + bool(block.opens_turn)
    db.execute(
        "INSERT INTO blocks VALUES (NULL, :thread, :source, :turn, :opens_turn, :provisional,"
        " :started, :ended, :length, :body)",
        block._asdict() | {"thread": thread, "source": source, "turn": turn},
    )
    db.executemany("INSERT INTO seen VALUES (?, ?, NULL)", [(key, session) for key in block.keys])


def rewrite_block(db: sqlite3.Connection, block_id: int, messages: Sequence[Message]) -> None:
    """Shrink a stored block to these messages, or delete it if there are none."""
    if not messages:
        db.execute("DELETE FROM blocks WHERE id = ?", (block_id,))
        return
    db.execute(
        "UPDATE blocks SET opens_turn = :opens_turn, started = :started, ended = :ended,"
        " length = :length, body = :body WHERE id = :id",
        pack_block(messages)._asdict() | {"id": block_id},
    )


def retire_block(db: sqlite3.Connection, block_id: int) -> None:
    """Remove a block and its keys, so that a newer version can take their place."""
    delete_seen_keys(db, [message.key for message in load_block_messages(db, block_id)])
    db.execute("INSERT INTO retired VALUES (?, 0)", (block_id,))
    db.execute("DELETE FROM blocks WHERE id = ?", (block_id,))


def find_key_owners(db: sqlite3.Connection, keys: Sequence[int]) -> dict[int, int | None]:
    """Map each message key that was seen before to its session, or to None if it is forgotten."""
    query = "SELECT key, session FROM seen WHERE key IN (SELECT value FROM json_each(?))"
    return dict(db.execute(query, (json.dumps(keys),)))


def delete_seen_keys(db: sqlite3.Connection, keys: Iterable[int]) -> None:
    """Remove message keys from the `seen` table, which keeps a message from being stored twice."""
    db.executemany("DELETE FROM seen WHERE key = ?", [(key,) for key in keys])


def tombstone_keys(db: sqlite3.Connection, keys: Iterable[int], tombstone_id: int) -> None:
    """Mark message keys as forgotten, so that they stay out even where a fork has copied them."""
    rows = ((key, tombstone_id) for key in keys)
    db.executemany("INSERT OR IGNORE INTO seen VALUES (?, NULL, ?)", rows)


def withhold_title(db: sqlite3.Connection, session: int) -> None:
    """Title a session by a prompt from now on, as its own title may sum up forgotten words."""
    db.execute("UPDATE sessions SET title_rank = ? WHERE id = ?", (TITLE_WITHHELD, session))


def strip_cursor_branches(db: sqlite3.Connection, condition: str, value: int | str) -> None:
    """Remove the git branch from the saved reader state of the sources that meet a SQL condition.

    A branch's name can reveal what a session was about. The sources are also marked as withheld.
    """
    stripped = "CAST(json_remove(CAST(state AS TEXT), '$.branch') AS BLOB)"
    db.execute(f"UPDATE sources SET state = {stripped}, withheld = 1 WHERE {condition}", (value,))


def _classify_opening(message: Message) -> int:
    """Return the value of `opens_turn` for a block that starts with this message."""
    if not message.opens_turn:
        return 0
    if message.role == "user":
        return TYPED_TURN
    return PROGRAM_TURN if message.origin == PROGRAM else HANDED_TURN
