"""Goose: one database. Before 1.10 each session was a JSONL file, which the upgrade leaves."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from backstory.agents import calls, tools
from backstory.agents.message import Message
from backstory.agents.reader import strip_tags
from backstory.agents.registry import StoreAgent
from backstory.agents.store_reader import (
    AgentStore,
    Conversation,
    Row,
    app_config_paths,
    env_paths,
    iter_changed_sessions,
    rows_by_id,
    xdg_data_paths,
)
from backstory.agents.tools import (
    get_dict,
    get_id,
    get_int,
    get_list,
    get_str,
    get_value,
    maybe_json,
)
from backstory.core.paths import Environment

_SESSION = "id name description user_set_name working_dir session_type created_at parent_session_id"


def _read(store: AgentStore) -> Iterator[Conversation]:
    if store.path.suffix == ".jsonl":
        lines = list(store.read_jsonl())
        header = lines.pop(0) if lines and "role" not in lines[0] else {}
        yield _conversation(store, store.path.stem, header, lines)
        return
    with store.open_database("messages") as db:
        sessions = rows_by_id(db.rows("sessions", f"{_SESSION} updated_at", "ORDER BY rowid"))
        for id, session in iter_changed_sessions(store, db, "messages", sessions, id="max({})"):
            if session.get("session_type") == "hidden":  # As with `goose run --no-session`.
                continue
            columns = "role content_json created_timestamp metadata_json"
            messages = (
                {
                    "role": row["role"],
                    "created": row["created_timestamp"],
                    "content": maybe_json(row["content_json"]),
                    "metadata": maybe_json(row["metadata_json"]),
                }
                for row in db.rows(
                    "messages", columns, "WHERE session_id = ? ORDER BY rowid", (id,)
                )
            )
            yield _conversation(store, id, session, messages)


def _conversation(
    store: AgentStore, id: str, session: Row, messages: Iterable[Row]
) -> Conversation:
    kind, cwd = session.get("session_type"), get_str(session, "working_dir")
    is_subagent = kind == "sub_agent"
    conversation = store.new_conversation(
        id,
        cwd=cwd,
        started=session.get("created_at"),
        parent=get_id(session, "parent_session_id") if is_subagent else "",
        subagent=id if is_subagent else "",
    )
    title = get_str(session, "name") or get_str(session, "description")
    conversation.set_title(title, by_user=session.get("user_set_name") == 1)
    for message in messages:
        if "role" not in message:
            conversation.count_unknown(message)
        elif get_value(message, "metadata", "userVisible") is False:
            store.allow_empty()
        else:
            conversation.set_context(message.get("created"))
            # A fork keeps the folder and the times, though not always the ids of messages.
            created = "" if is_subagent else get_id(message, "created")
            _read_message(
                conversation, message, created and f"{cwd}/{created}", kind == "scheduled"
            )
    return conversation


def _read_message(conversation: Conversation, message: Row, identity: str, is_job: bool) -> None:
    blocks = get_list(message, "content")
    text = _text_for("user", blocks)
    if message["role"] == "user" and is_job:
        conversation.add_text("task", text, identity)
    elif message["role"] == "assistant":
        conversation.add_assistant(strip_tags(text, "think"), identity)
    for block in blocks:
        kind = get_str(block, "type")
        if kind in ("toolRequest", "frontendToolRequest"):
            call = get_dict(block, "toolCall", "value") or get_dict(block, "toolCall")
            if name := get_str(call, "name"):
                id = get_id(block, "id") or get_id(call, "id")
                conversation.add_call(id, _entries(name, call.get("arguments")), identity)
        elif kind == "toolResponse":
            id = get_id(block, "id") or get_id(block, "toolCallId")
            _read_result(conversation, id, get_dict(block, "toolResult"))
    if message["role"] == "user" and not is_job:  # Last, since it closes the calls that wait.
        conversation.add_user(strip_tags(text, "info-msg"), identity)


def _text_for(audience: str, blocks: list[object]) -> str:
    """A tool may give its output twice, once for the model and once for the person."""
    return "\n".join(
        get_str(block, "text")
        for block in blocks
        if get_str(block, "type") == "text"
        and audience in (get_list(block, "annotations", "audience") or [audience])
    )


def _entries(name: str, arguments: object) -> list[Message]:
    plain, path = name.removeprefix("developer__"), get_str(arguments, "path")
    if path and plain == "text_editor":
        if get_str(arguments, "command") == "view":
            return [Message("read", path, tool=plain)]
        if diff := get_str(arguments, "diff"):
            return [tools.diff_message(path, diff, plain)]
    elif not (path and plain == "edit"):
        return calls.parse_tool_call(plain, arguments)
    new = tools.first_string(arguments, "after", "new_str", "file_text")
    old = tools.first_string(arguments, "before", "old_str")
    return [Message("edit", path, tool=plain, output=new, replaced=old)]


def _read_result(conversation: Conversation, id: str, result: Row) -> None:
    """Older builds tell only that a command ran, and not how it ended."""
    value = result.get("value", result)
    output = _text_for("assistant", get_list(value, "content") or get_list(value))
    error = get_str(result, "error") or get_str(result, "error", "message")
    failed = result.get("status") == "error" or get_value(value, "isError") is True
    code = get_int(value, "structuredContent", "exit_code")
    if code is None and failed:
        code = calls.find_exit_code(output)
    conversation.add_result(id, output or error, exit_code=code, failed=failed)


def _roots(environment: Environment) -> list[Path]:
    return [
        *env_paths(environment, "GOOSE_PATH_ROOT", subpath="data/sessions"),
        *xdg_data_paths(environment, "goose/sessions"),
        *app_config_paths(environment, "Block/goose/data/sessions"),
    ]


AGENT = StoreAgent(
    _roots, ("sessions.db", "*.jsonl"), _read, "goose session --resume --session-id {}"
)
