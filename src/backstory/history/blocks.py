"""Entries are stored in blocks: a turn, or part of a long one, as zstd-compressed JSON."""

import json
import sqlite3
import sys
from _thread import _local
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from backstory.agents.message import SPEECH_ROLES, Message
from backstory.core.text import shorten_line
from backstory.store.history_db import TITLE_FROM_PROMPT, TITLE_WITHHELD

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


# Every change to the blocks of the archive. Callers hold the writer's lock and a transaction.


# A title gives way only to one of at least its own rank.
MAX_TITLE_CHARS = 100


def append_block(
    db: sqlite3.Connection, block: PackedBlock, *, session: int, thread: int, source: int
) -> None:
    last = db.execute(
        "SELECT turn FROM blocks WHERE thread = ? ORDER BY id DESC LIMIT 1", (thread,)
    ).fetchone()
    turn = (last[0] if last else 0) + block.opens_turn
    db.execute(
        "INSERT INTO blocks VALUES (NULL, :thread, :source, :turn, :opens_turn, :provisional,"
        " :started, :ended, :length, :body)",
        block._asdict() | {"thread": thread, "source": source, "turn": turn},
    )
    db.executemany("INSERT INTO seen VALUES (?, ?, NULL)", [(key, session) for key in block.keys])


def rewrite_block(db: sqlite3.Connection, block: int, entries: Sequence[Message]) -> None:
    """Shrink a block in place, or remove it if nothing is left."""
    if not entries:
        db.execute("DELETE FROM blocks WHERE id = ?", (block,))
        return
    db.execute(
        "UPDATE blocks SET opens_turn = :opens_turn, started = :started, ended = :ended,"
        " length = :length, body = :body WHERE id = :id",
        pack_block(entries)._asdict() | {"id": block},
    )


def truncate_block(db: sqlite3.Connection, block: int, start: int = 0) -> None:
    """Withdraw a block's entries from `start` on, so that a newer version can take their place."""
    entries = unpack_block(
        db.execute("SELECT body FROM blocks WHERE id = ?", (block,)).fetchone()[0]
    )
    db.executemany("DELETE FROM seen WHERE key = ?", [(entry.key,) for entry in entries[start:]])
    db.execute("INSERT INTO retired VALUES (?, ?)", (block, start))
    rewrite_block(db, block, entries[:start])


def find_key_owners(db: sqlite3.Connection, keys: Sequence[int]) -> dict[int, int | None]:
    """Those of `keys` that were seen before, each with its session, or None if forgotten."""
    query = "SELECT key, session FROM seen WHERE key IN (SELECT value FROM json_each(?))"
    return dict(db.execute(query, (json.dumps(keys),)))


def tombstone_keys(db: sqlite3.Connection, keys: Iterable[int], tombstone: int) -> None:
    """Keep these entries out, also where a fork has copied them."""
    db.executemany("INSERT OR IGNORE INTO seen VALUES (?, NULL, ?)", ((k, tombstone) for k in keys))


def withhold_title(db: sqlite3.Connection, session: int) -> None:
    """Use a prompt from now on: the client's title may sum up words that were forgotten."""
    db.execute("UPDATE sessions SET title_rank = ? WHERE id = ?", (TITLE_WITHHELD, session))


def strip_cursor_branches(db: sqlite3.Connection, condition: str, value: int | str) -> None:
    """A reader's saved state names the branch, and a branch's name can tell what it was about."""
    stripped = "CAST(json_remove(CAST(state AS TEXT), '$.branch') AS BLOB)"
    db.execute(f"UPDATE sources SET state = {stripped}, withheld = 1 WHERE {condition}", (value,))


def update_session_totals(db: sqlite3.Connection, session: int) -> None:
    """Bring a session's totals in step with its blocks. With none, it has no `started`."""
    blocks = "FROM blocks JOIN threads ON threads.id = thread WHERE session = :id"
    db.execute(
        "UPDATE sessions SET (started, ended, prompts, length) = (SELECT min(started), max(ended),"
        f" ifnull(sum(opens_turn), 0), ifnull(sum(length), 0) {blocks}) WHERE id = :id",
        {"id": session},
    )
    db.execute("UPDATE sessions SET branch = '' WHERE id = ? AND started IS NULL", (session,))
    (rank,) = db.execute("SELECT title_rank FROM sessions WHERE id = ?", (session,)).fetchone()
    if rank in (TITLE_FROM_PROMPT, TITLE_WITHHELD):
        openings = db.execute(
            f"SELECT body FROM blocks WHERE id IN (SELECT blocks.id {blocks}"
            " ORDER BY NOT opens_turn, blocks.id LIMIT 3) ORDER BY NOT opens_turn, id",
            {"id": session},
        ).fetchall()
        title = _title(unpack_block(body)[0] for (body,) in openings)
        db.execute("UPDATE sessions SET title = ? WHERE id = ?", (title, session))


def _title(openings: Iterable[Message]) -> str:
    """The first prompt that says something: many sessions open with "hi" or "continue"."""
    first = ""
    for entry in openings:
        title = shorten_line(entry.text, MAX_TITLE_CHARS)
        if entry.role == "user" and len(title) > len("please continue"):
            return title
        first = first or title
    return first
