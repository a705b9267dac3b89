"""Hermes: a database for each profile. Older builds also wrote a JSON or JSONL file a session."""

import sqlite3
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from backstory.agents import folders, loose
from backstory.agents.databases import AgentDatabase, open_agent_database
from backstory.agents.hermes_messages import (
    hermes_message_text,
    is_hermes_summary,
    read_hermes_message,
)
from backstory.agents.local_time import parse_local_time
from backstory.agents.recorder import parse_timestamp
from backstory.agents.registry import StoreAgent
from backstory.agents.session_rows import Row, iter_changed_sessions, rows_by_id
from backstory.agents.store import AgentStore, Conversation
from backstory.base.environment import Environment

_SESSION = (
    "id source cwd git_repo_root git_branch title started_at ended_at parent_session_id "
    "model_config"
)
_MESSAGE = "role content tool_calls tool_call_id timestamp active compacted"
_BATCH_MILLISECONDS = 2000  # Copies are written together, but stamped one by one.


def _read(store: AgentStore) -> Iterator[Conversation]:
    if store.path.suffix != ".db":
        yield from _read_file(store)
        return
    with store.open_database("messages") as db:
        sessions = rows_by_id(db.rows("sessions", _SESSION, "ORDER BY rowid"))
        for id, session in iter_changed_sessions(
            store, db, "messages", sessions, id="max({})", active="total({})"
        ):
            origin, rows = loose.get_id(session, "parent_session_id"), _rows(db, id)
            marks = loose.get_dict(loose.maybe_json(session.get("model_config")))
            origin = "" if marks.get("_reset_from") else origin
            is_subagent = session.get("source") == "subagent" or bool(marks.get("_delegate_from"))
            earlier = _rows(db, origin) if origin else []
            if origin in sessions and not (is_subagent or marks.get("_branched_from")):
                is_subagent = _seems_delegated(session, rows, sessions[origin], earlier)
            conversation = store.new_conversation(
                id,
                cwd=loose.get_str(session, "cwd") or loose.get_str(session, "git_repo_root"),
                started=session.get("started_at"),
                title=loose.get_str(session, "title"),
                parent=origin if is_subagent else "",
                subagent=id if is_subagent else "",
            )
            conversation.set_context(None, branch=loose.get_str(session, "git_branch"))
            conversation.state.forked_from = "" if is_subagent else origin
            for row in _without_copies(rows, earlier, conversation.state.started):
                conversation.set_context(row["timestamp"])
                read_hermes_message(
                    store, conversation, row, is_job=session.get("source") == "cron"
                )
            yield conversation


def _rows(db: AgentDatabase, id: str) -> list[Row]:
    """Less those that were rewound."""
    rows = db.rows("messages", _MESSAGE, "WHERE session_id = ? ORDER BY rowid", (id,))
    return [row for row in rows if row["active"] != 0 or row["compacted"]]


def _seems_delegated(session: Row, rows: list[Row], parent: Row, earlier: list[Row]) -> bool:
    """Older builds mark no subagent. It starts while its parent runs, and copies nothing of it."""
    ended = parse_timestamp(parent["ended_at"])
    if (ended and ended <= parse_timestamp(session["started_at"])) or any(
        map(is_hermes_summary, rows)
    ):
        return False
    return not set(map(_sign, rows[:1])) & set(map(_sign, earlier))


def _sign(row: Row) -> tuple[str, ...]:
    """Compaction shortens a call's arguments and its result, so only their ids are compared."""
    if row["role"] == "tool":
        return "tool", loose.get_id(row, "tool_call_id")
    ids = (loose.get_id(call, "id") for call in loose.get_list(loose.maybe_json(row["tool_calls"])))
    return loose.get_str(row, "role"), hermes_message_text(row), *ids


def _without_copies(rows: list[Row], earlier: list[Row], started: int) -> Iterator[Row]:
    """Compaction and branching write again the turns they keep, at the old time or their own."""
    batches = [parse_timestamp(row["timestamp"]) for row in rows if is_hermes_summary(row)]
    batches += [started] if earlier else []
    times: dict[tuple[str, ...], set[int]] = {}
    for row in earlier:
        times.setdefault(_sign(row), set()).add(parse_timestamp(row["timestamp"]))
    for row in rows:
        sign, time = _sign(row), parse_timestamp(row["timestamp"])
        is_copy = sign in times and (
            time in times[sign] or any(abs(time - one) < _BATCH_MILLISECONDS for one in batches)
        )
        if row["compacted"]:
            times.setdefault(sign, set()).add(time)
        if not is_copy or row["role"] == "tool":  # A result that no call waits for is passed over.
            yield row


def _read_file(store: AgentStore) -> Iterator[Conversation]:
    id = store.path.stem.removeprefix("session_")
    if _is_in_database(store.path.parent.parent / "state.db", id):
        return
    is_log = store.path.suffix == ".jsonl"
    document = {"messages": list(store.read_jsonl())} if is_log else store.read_json()
    conversation = store.new_conversation(
        loose.get_id(document, "session_id") or id,
        cwd=loose.get_str(document, "cwd"),
        started=parse_local_time(loose.get_value(document, "session_start")),
    )
    is_job = loose.get_str(document, "platform") == "cron"
    for message in loose.get_list(document, "messages"):
        conversation.set_context(parse_local_time(loose.get_value(message, "timestamp")))
        read_hermes_message(store, conversation, loose.get_dict(message), is_job=is_job)
    yield conversation


def _is_in_database(path: Path, id: str) -> bool:
    """Only the database tells what was rewound, copied or delegated."""
    with suppress(OSError, sqlite3.Error), open_agent_database(path) as db:
        return any(db.rows("messages", "session_id", "WHERE session_id = ? LIMIT 1", (id,)))
    return False


def _roots(environment: Environment) -> list[Path]:
    return [
        *folders.env_paths(environment, "HERMES_HOME"),
        environment.home / ".hermes",
        *folders.local_appdata_paths(environment, "hermes"),
    ]


_STORES = ("state.db", "sessions/session_*.json", "sessions/*.jsonl")
AGENT = StoreAgent(
    _roots, (*_STORES, *(f"profiles/*/{one}" for one in _STORES)), _read, "hermes --resume {}"
)
