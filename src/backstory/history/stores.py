"""Read a store whole. Its cursor has a checksum of each conversation, so most are passed over."""

import json
import os
import sqlite3
import zlib
from collections.abc import Iterator
from pathlib import Path

from backstory.agents.recorder import State
from backstory.agents.registry import StoreAgent
from backstory.agents.store import Store, Unreadable
from backstory.history.blocks import pack
from backstory.history.cleaning import clean_label
from backstory.history.problems import NO_MESSAGES, cannot_be, format_problem, lines_problem
from backstory.history.slices import (
    Cursor,
    Job,
    Slice,
    cleaned,
    failure,
    labels_cleaned,
)

_BETWEEN_CURSORS = 200


def read_store(job: Job, agent: StoreAgent) -> Iterator[Slice]:
    saved = json.loads(job.cursor.state or b"{}")
    sums: dict[str, int] = saved.get("sums", {})
    store = Store(job.agent, Path(os.fsdecode(job.path)), saved.get("versions", {}))
    unreported, problem, has_entries = store.path.stat().st_size, "", False

    def progress() -> Slice:
        """It has no entries, and moves the cursor past those that have been handed over."""
        cursor = Cursor(state=json.dumps({"sums": sums, "versions": store.versions}).encode())
        return Slice(State(job.agent), cursor, [], from_start=True, is_last=False, bytes_read=0)

    try:
        for number, one in enumerate(agent.read(store), 1):
            state, entries = one.state, one.take()
            has_entries |= bool(entries)
            problem = problem or format_problem(state)
            name = f"{zlib.crc32(ascii((state.session, state.subagent)).encode()):x}"
            size = len(content := ascii((entries, one.title)).encode())
            if not (entries and state.session) or sums.get(name) == (sum := zlib.crc32(content)):
                continue
            sums[name], size = sum, min(size, unreported)
            unreported -= size
            yield Slice(
                state=labels_cleaned(state),
                cursor=Cursor(),
                blocks=list(pack(cleaned(entries))),
                from_start=True,
                is_last=False,
                bytes_read=size,
                title=clean_label(one.title),
                title_is_chosen=one.title_is_chosen,
                moves_cursor=False,
            )
            if number % _BETWEEN_CURSORS == 0:
                yield progress()
    except Unreadable as error:
        problem = str(error)
    except sqlite3.Error as error:
        yield failure(job, cannot_be("read", error))
        return
    if not (has_entries or store.has_passed_over) and store.seems_to_have_talk:
        problem = problem or NO_MESSAGES
    problem = problem or lines_problem(*store.bad_lines)
    yield progress()._replace(is_last=True, bytes_read=unreported, problem=problem)
