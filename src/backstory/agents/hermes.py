"""Read Hermes: a database for each profile, and the JSON or JSONL files of older builds.

Messages have OpenAI's shape. Results are JSON, and Hermes puts its own notes in the user role.
"""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from backstory.agents import calls, tools
from backstory.agents.fields import parse_timestamp, strip_tags
from backstory.agents.responses import join_answer
from backstory.agents.store_reader import (
    AgentDatabase,
    AgentStore,
    Conversation,
    Row,
    StoreAgent,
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
from backstory.core.patterns import lazy_regex

_PROFILE_PATTERNS = ("state.db", "sessions/session_*.json", "sessions/*.jsonl")
_SESSION_COLUMNS = (
    "id source cwd git_repo_root git_branch title started_at ended_at parent_session_id "
    "model_config"
)
_MESSAGE_COLUMNS = "role content tool_calls tool_call_id timestamp active compacted"
_BATCH_MILLISECONDS = 2000  # Copies are written together, but stamped one by one.

_SUMMARY = lazy_regex(
    r"(?s)(?:\A\s*\[CONTEXT (?:COMPACTION|SUMMARY\])|\[END OF PRIOR CONTEXT)"
    r".*?(?:--- END OF CONTEXT SUMMARY[^\n]*|\Z)"
)
_SYSTEM_NOTES = lazy_regex(
    r"(?s)\A\s*\[(?:PRIOR CONTEXT|System note:)[^\n]*\]"
    r"|\[Your active task list was preserved across context compression\].*"
)
_SKILL_PROMPT = lazy_regex(r"\[(?:IMPORTANT|SYSTEM): The user has invoked the ")
_SKILL_INSTRUCTION = lazy_regex(
    r"(?s)(?:alongside the skill invocation|\nUser instruction): "
    r"(.*?)(?:\n\n\[(?:Runtime note:|Loaded)|\Z)"
)
_GENERATED_PROMPT = lazy_regex(
    r"\[(?:IMPORTANT|SYSTEM|System): |\[STILL IN PROGRESS"
    r"|Review the conversation above and (?:update the skill library|consider saving)"
    r"|You've reached the maximum number of tool-calling iterations"
)
_CRON_NOTE = lazy_regex(r"\A\[(?:IMPORTANT|SYSTEM): [^\n]*\]")


def _read_store(store: AgentStore) -> Iterator[Conversation]:
    """Yield the conversation of a session file, or the changed sessions of a database."""
    if store.path.suffix != ".db":
        yield from _read_session_file(store)
        return
    with store.open_database("messages") as db:
        sessions = rows_by_id(db.rows("sessions", _SESSION_COLUMNS, "ORDER BY rowid"))
        for session_id, session in iter_changed_sessions(
            store, db, "messages", sessions, id="max({})", active="total({})"
        ):
            config = get_dict(maybe_json(session.get("model_config")))
            origin = "" if config.get("_reset_from") else get_id(session, "parent_session_id")
            rows = _load_messages(db, session_id)
            origin_rows = _load_messages(db, origin) if origin else []
            is_subagent = session.get("source") == "subagent" or bool(config.get("_delegate_from"))
            if origin in sessions and not (is_subagent or config.get("_branched_from")):
                is_subagent = _looks_like_subagent(session, rows, sessions[origin], origin_rows)
            conversation = store.new_conversation(
                session_id,
                cwd=get_str(session, "cwd") or get_str(session, "git_repo_root"),
                started=session.get("started_at"),
                title=get_str(session, "title"),
                parent=origin if is_subagent else "",
                subagent=session_id if is_subagent else "",
            )
            conversation.set_context(None, branch=get_str(session, "git_branch"))
            conversation.state.forked_from = "" if is_subagent else origin
            is_cron = session.get("source") == "cron"
            for row in _skip_copies(rows, origin_rows, conversation.state.started):
                conversation.set_context(row["timestamp"])
                _read_message(store, conversation, row, is_cron=is_cron)
            yield conversation


def _load_messages(db: AgentDatabase, session_id: str) -> list[Row]:
    """Return a session's message rows in order, without those that were rewound."""
    clause = "WHERE session_id = ? ORDER BY rowid"
    rows = db.rows("messages", _MESSAGE_COLUMNS, clause, (session_id,))
    return [row for row in rows if row["active"] != 0 or row["compacted"]]


def _looks_like_subagent(
    session: Row, rows: list[Row], parent: Row, parent_rows: list[Row]
) -> bool:
    """Return whether a session started while its parent ran, and copied nothing from it.

    Older builds do not mark their subagents.
    """
    parent_ended = parse_timestamp(parent["ended_at"])
    if parent_ended and parent_ended <= parse_timestamp(session["started_at"]):
        return False
    if any(map(_has_summary, rows)):
        return False
    return not rows or _fingerprint(rows[0]) not in map(_fingerprint, parent_rows)


def _fingerprint(row: Row) -> tuple[str, ...]:
    """Return a value that is equal for a message and its copies.

    Compaction shortens a call's arguments and its result, so only their ids are compared.
    """
    if row["role"] == "tool":
        return "tool", get_id(row, "tool_call_id")
    call_ids = (get_id(call, "id") for call in get_list(maybe_json(row["tool_calls"])))
    return get_str(row, "role"), _clean_text(row), *call_ids


def _skip_copies(rows: list[Row], origin_rows: list[Row], started: int) -> Iterator[Row]:
    """Yield the rows, except the earlier messages that compaction or branching wrote again.

    A copy has either its original's time, or the time of the compaction or branching.
    """
    batch_times = [parse_timestamp(row["timestamp"]) for row in rows if _has_summary(row)]
    if origin_rows:
        batch_times.append(started)
    original_times: dict[tuple[str, ...], set[int]] = {}
    for row in origin_rows:
        original_times.setdefault(_fingerprint(row), set()).add(parse_timestamp(row["timestamp"]))
    for row in rows:
        fingerprint = _fingerprint(row)
        time = parse_timestamp(row["timestamp"])
        is_copy = fingerprint in original_times and (
            time in original_times[fingerprint]
            or any(abs(time - batch_time) < _BATCH_MILLISECONDS for batch_time in batch_times)
        )
        if row["compacted"]:
            original_times.setdefault(fingerprint, set()).add(time)
        if not is_copy or row["role"] == "tool":  # A result with no pending call is ignored later.
            yield row


def _read_session_file(store: AgentStore) -> Iterator[Conversation]:
    """Yield the conversation of a JSON or JSONL file, unless the database has its session."""
    session_id = store.path.stem.removeprefix("session_")
    # Only the database tells what was rewound, copied or delegated.
    if _database_has_session(store.path.parent.parent / "state.db", session_id):
        return
    is_jsonl = store.path.suffix == ".jsonl"
    document = {"messages": list(store.read_jsonl())} if is_jsonl else store.read_json()
    conversation = store.new_conversation(
        get_id(document, "session_id") or session_id,
        cwd=get_str(document, "cwd"),
        started=parse_local_time(get_value(document, "session_start")),
    )
    is_cron = get_str(document, "platform") == "cron"
    for message in get_list(document, "messages"):
        conversation.set_context(parse_local_time(get_value(message, "timestamp")))
        _read_message(store, conversation, get_dict(message), is_cron=is_cron)
    yield conversation


def _database_has_session(path: Path, session_id: str) -> bool:
    """Return whether the database at `path` can be read and has messages of this session."""
    with suppress(OSError, sqlite3.Error), open_agent_database(path) as db:
        return any(db.rows("messages", "session_id", "WHERE session_id = ? LIMIT 1", (session_id,)))
    return False


def _read_message(
    store: AgentStore, conversation: Conversation, message: Row, *, is_cron: bool
) -> None:
    """Add a message to the conversation. A cron job's prompt is added as a task."""
    role = message.get("role")
    if role == "tool":
        _read_result(conversation, get_id(message, "tool_call_id"), _raw_text(message))
    elif role == "assistant":
        calls.read_openai_message(conversation, message | {"content": _clean_text(message)})
    elif role == "user":
        text = _clean_text(message)
        if _SKILL_PROMPT.match(text):
            instruction = _SKILL_INSTRUCTION.search(text)
            text = instruction[1] if instruction else ""
        if is_cron:
            conversation.add_text("task", _CRON_NOTE.sub("", text))
        elif text and not _GENERATED_PROMPT.match(text):
            conversation.add_user(text)
        else:
            store.allow_empty()
    elif role not in ("system", "session_meta"):
        serializable = {key: value for key, value in message.items() if type(value) is not bytes}
        conversation.count_unknown(serializable)


def _raw_text(message: Row) -> str:
    """Return all of a message's text, decoding content that was stored as JSON."""
    content = message.get("content")
    if isinstance(content, str) and content.startswith("\0json:"):
        content = maybe_json(content.removeprefix("\0json:"))
    return content_text(content)


def _has_summary(message: Row) -> bool:
    """Return whether a message holds the summary that a compaction wrote."""
    return message.get("role") != "tool" and _SUMMARY.search(_raw_text(message)) is not None


def _clean_text(message: Row) -> str:
    """Return a message's text without reasoning, notes, or a summary merged in at either end."""
    text = _SYSTEM_NOTES.sub("", _SUMMARY.sub("", _raw_text(message)))
    return strip_tags(text, "think|REASONING_SCRATCHPAD|memory-context").strip()


def _read_result(conversation: Conversation, call_id: str, text: str) -> None:
    """Close a call with its result, which is a JSON object or plain text."""
    result = None
    with suppress(ValueError, RecursionError):  # Hints for the model may follow the JSON.
        result, _ = json.JSONDecoder(strict=False).raw_decode(text)
    if not isinstance(result, dict):
        conversation.add_result(call_id, text)
        return
    exit_code = get_int(result, "exit_code")
    error = get_str(result, "error")
    failed = bool(error or exit_code) or result.get("success") is False
    call = conversation.pending_call(call_id)
    if call and call.tool == "clarify" and (response := result.get("user_response")):
        answer = join_answer(get_list(response) or [response])
        conversation.add_answers(call_id, [(get_str(result, "question"), answer)])
        return
    if call and call.role == "command":
        output = "\n".join(filter(None, (get_str(result, "output"), error)))
    else:
        output = tools.tool_message(result, "").text
    if exit_code == -1 or "pid" in result:  # It never ran, or runs in the background.
        exit_code = None
    conversation.add_result(call_id, output, exit_code=exit_code, failed=failed)


def _list_home_folders(environment: Environment) -> list[Path]:
    """Return the folders where Hermes may keep its data, starting with `HERMES_HOME`."""
    return [
        *env_paths(environment, "HERMES_HOME"),
        environment.home / ".hermes",
        *local_appdata_paths(environment, "hermes"),
    ]


AGENT = StoreAgent(
    roots=_list_home_folders,
    patterns=(*_PROFILE_PATTERNS, *(f"profiles/*/{pattern}" for pattern in _PROFILE_PATTERNS)),
    read=_read_store,
    resume_template="hermes --resume {}",
)
