"""Hermes: a database for each profile. Older builds also wrote a JSON or JSONL file a session."""

import json
import re
import sqlite3
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from backstory.agents import tools
from backstory.agents.calls import read_openai_message
from backstory.agents.reader import parse_timestamp, strip_tags
from backstory.agents.registry import StoreAgent
from backstory.agents.store_reader import (
    AgentDatabase,
    AgentStore,
    Conversation,
    Row,
    env_paths,
    iter_changed_sessions,
    local_appdata_paths,
    open_agent_database,
    parse_local_time,
    rows_by_id,
)
from backstory.agents.tools import (
    content_text,
    get_dict,
    get_id,
    get_int,
    get_list,
    get_str,
    get_value,
    maybe_json,
)
from backstory.core.paths import Environment

# A message of Hermes: OpenAI's shape, with results in JSON and its own words in the user role.


_SUMMARY = re.compile(
    r"(?s)(?:\A\s*\[CONTEXT (?:COMPACTION|SUMMARY\])|\[END OF PRIOR CONTEXT)"
    r".*?(?:--- END OF CONTEXT SUMMARY[^\n]*|\Z)"
)
_NOTES = re.compile(
    r"(?s)\A\s*\[(?:PRIOR CONTEXT|System note:)[^\n]*\]"
    r"|\[Your active task list was preserved across context compression\].*"
)
_SKILL = re.compile(r"\[(?:IMPORTANT|SYSTEM): The user has invoked the ")
_INSTRUCTION = re.compile(
    r"(?s)(?:alongside the skill invocation|\nUser instruction): "
    r"(.*?)(?:\n\n\[(?:Runtime note:|Loaded)|\Z)"
)
_OWN_PROMPT = re.compile(
    r"\[(?:IMPORTANT|SYSTEM|System): |\[STILL IN PROGRESS"
    r"|Review the conversation above and (?:update the skill library|consider saving)"
    r"|You've reached the maximum number of tool-calling iterations"
)
_JOB_NOTE = re.compile(r"\A\[(?:IMPORTANT|SYSTEM): [^\n]*\]")


def _text(message: Row) -> str:
    content = message.get("content")
    if isinstance(content, str) and content.startswith("\0json:"):
        content = maybe_json(content.removeprefix("\0json:"))
    return content_text(content)


def is_hermes_summary(message: Row) -> bool:
    return message.get("role") != "tool" and _SUMMARY.search(_text(message)) is not None


def hermes_message_text(message: Row) -> str:
    """A summary may be merged into a real message, at either end."""
    text = _NOTES.sub("", _SUMMARY.sub("", _text(message)))
    return strip_tags(text, "think|REASONING_SCRATCHPAD|memory-context").strip()


def read_hermes_message(
    store: AgentStore, conversation: Conversation, message: Row, *, is_job: bool
) -> None:
    role = message.get("role")
    if role == "tool":
        _read_result(conversation, get_id(message, "tool_call_id"), _text(message))
    elif role == "assistant":
        read_openai_message(conversation, message | {"content": hermes_message_text(message)})
    elif role == "user":
        text = hermes_message_text(message)
        if _SKILL.match(text):
            text = found[1] if (found := _INSTRUCTION.search(text)) else ""
        if is_job:
            conversation.add_text("task", _JOB_NOTE.sub("", text))
        elif text and not _OWN_PROMPT.match(text):
            conversation.add_user(text)
        else:
            store.allow_empty()
    elif role not in ("system", "session_meta"):
        conversation.count_unknown(
            {key: one for key, one in message.items() if type(one) is not bytes}
        )


def _read_result(conversation: Conversation, id: str, text: str) -> None:
    result = None
    with suppress(ValueError, RecursionError):  # Hints for the model may follow the JSON.
        result, _ = json.JSONDecoder(strict=False).raw_decode(text)
    if not isinstance(result, dict):
        conversation.add_result(id, text)
        return
    code, error = get_int(result, "exit_code"), get_str(result, "error")
    failed = bool(error or code) or result.get("success") is False
    if (call := conversation.pending_call(id)) and call.role == "command":
        output = "\n".join(filter(None, (get_str(result, "output"), error)))
    else:
        output = tools.tool_message(result, "").text
    is_unknown = code == -1 or "pid" in result  # It never ran, or runs in the background.
    conversation.add_result(id, output, exit_code=None if is_unknown else code, failed=failed)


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
            origin, rows = get_id(session, "parent_session_id"), _rows(db, id)
            marks = get_dict(maybe_json(session.get("model_config")))
            origin = "" if marks.get("_reset_from") else origin
            is_subagent = session.get("source") == "subagent" or bool(marks.get("_delegate_from"))
            earlier = _rows(db, origin) if origin else []
            if origin in sessions and not (is_subagent or marks.get("_branched_from")):
                is_subagent = _seems_delegated(session, rows, sessions[origin], earlier)
            conversation = store.new_conversation(
                id,
                cwd=get_str(session, "cwd") or get_str(session, "git_repo_root"),
                started=session.get("started_at"),
                title=get_str(session, "title"),
                parent=origin if is_subagent else "",
                subagent=id if is_subagent else "",
            )
            conversation.set_context(None, branch=get_str(session, "git_branch"))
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
        return "tool", get_id(row, "tool_call_id")
    ids = (get_id(call, "id") for call in get_list(maybe_json(row["tool_calls"])))
    return get_str(row, "role"), hermes_message_text(row), *ids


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
        get_id(document, "session_id") or id,
        cwd=get_str(document, "cwd"),
        started=parse_local_time(get_value(document, "session_start")),
    )
    is_job = get_str(document, "platform") == "cron"
    for message in get_list(document, "messages"):
        conversation.set_context(parse_local_time(get_value(message, "timestamp")))
        read_hermes_message(store, conversation, get_dict(message), is_job=is_job)
    yield conversation


def _is_in_database(path: Path, id: str) -> bool:
    """Only the database tells what was rewound, copied or delegated."""
    with suppress(OSError, sqlite3.Error), open_agent_database(path) as db:
        return any(db.rows("messages", "session_id", "WHERE session_id = ? LIMIT 1", (id,)))
    return False


def _roots(environment: Environment) -> list[Path]:
    return [
        *env_paths(environment, "HERMES_HOME"),
        environment.home / ".hermes",
        *local_appdata_paths(environment, "hermes"),
    ]


_STORES = ("state.db", "sessions/session_*.json", "sessions/*.jsonl")
AGENT = StoreAgent(
    _roots, (*_STORES, *(f"profiles/*/{one}" for one in _STORES)), _read, "hermes --resume {}"
)
