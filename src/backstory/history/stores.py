"""Read a store whole. Its cursor has a checksum of each conversation, so most are passed over."""

import json
import os
import sqlite3
import zlib
from collections.abc import Iterator
from pathlib import Path

from backstory.agents.recorder import ReaderState
from backstory.agents.registry import StoreAgent
from backstory.agents.store import AgentStore, UnreadableStore
from backstory.history.blocks import pack_blocks
from backstory.history.cleaning import clean_label
from backstory.history.problems import (
    NO_MESSAGES_PROBLEM,
    describe_bad_lines,
    describe_file_problem,
    describe_unknown_format,
)
from backstory.history.slices import (
    ReadJob,
    TranscriptCursor,
    TranscriptSlice,
    clean_messages,
    clean_state_labels,
    make_failure_slice,
)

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
