"""Read Goose: one database, and the JSONL file that each session had before 1.10.

The upgrade to the database leaves those files in place.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path

from backstory.agents import calls, tools
from backstory.agents.fields import strip_tags
from backstory.agents.message import Message
from backstory.agents.store_reader import (
    AgentDatabase,
    AgentStore,
    Conversation,
    Row,
    StoreAgent,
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

_SESSION_COLUMNS = (
    "id name description user_set_name working_dir session_type created_at parent_session_id"
    " updated_at"
)

_REFUSAL = "The user has declined to run this tool. DO NOT attempt to call this tool again."


def _read_store(store: AgentStore) -> Iterator[Conversation]:
    """Yield the conversation of a JSONL file, or the changed sessions of the database."""
    if store.path.suffix == ".jsonl":
        lines = list(store.read_jsonl())
        header = lines.pop(0) if lines and "role" not in lines[0] else {}
        yield _read_session(store, store.path.stem, header, lines)
        return
    with store.open_database("messages") as db:
        sessions = rows_by_id(db.rows("sessions", _SESSION_COLUMNS, "ORDER BY rowid"))
        changed = iter_changed_sessions(store, db, "messages", sessions, id="max({})")
        for session_id, session in changed:
            if session.get("session_type") != "hidden":  # As with `goose run --no-session`.
                yield _read_session(store, session_id, session, _iter_messages(db, session_id))


def _iter_messages(db: AgentDatabase, session_id: str) -> Iterator[Row]:
    """Yield a session's messages from the database, in the shape that the JSONL files have."""
    columns = "role content_json created_timestamp metadata_json"
    for row in db.rows("messages", columns, "WHERE session_id = ? ORDER BY rowid", (session_id,)):
        yield {
            "role": row["role"],
            "created": row["created_timestamp"],
            "content": maybe_json(row["content_json"]),
            "metadata": maybe_json(row["metadata_json"]),
        }


def _read_session(
    store: AgentStore, session_id: str, session: Row, messages: Iterable[Row]
) -> Conversation:
    """Build a session's conversation from its metadata and the messages that the user saw."""
    cwd = get_str(session, "working_dir")
    is_subagent = session.get("session_type") == "sub_agent"
    is_scheduled = session.get("session_type") == "scheduled"
    conversation = store.new_conversation(
        session_id,
        cwd=cwd,
        started=session.get("created_at"),
        parent=get_id(session, "parent_session_id") if is_subagent else "",
        subagent=session_id if is_subagent else "",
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
            created = get_id(message, "created")
            identity = f"{cwd}/{created}" if created and not is_subagent else ""
            _read_message(conversation, message, identity, is_scheduled=is_scheduled)
    return conversation


def _read_message(
    conversation: Conversation, message: Row, identity: str, *, is_scheduled: bool
) -> None:
    """Add a message's text, calls and results. A scheduled session's prompt is added as a task."""
    blocks = get_list(message, "content")
    text = _join_text_for("user", blocks)
    if message["role"] == "user" and is_scheduled:
        conversation.add_text("task", text, identity)
    elif message["role"] == "assistant":
        conversation.add_assistant(strip_tags(text, "think"), identity)
    for block in blocks:
        kind = get_str(block, "type")
        if kind in ("toolRequest", "frontendToolRequest"):
            call = get_dict(block, "toolCall", "value") or get_dict(block, "toolCall")
            if tool := get_str(call, "name"):
                call_id = get_id(block, "id") or get_id(call, "id")
                conversation.add_call(call_id, _parse_call(tool, call.get("arguments")), identity)
        elif kind == "toolResponse":
            call_id = get_id(block, "id") or get_id(block, "toolCallId")
            _read_result(conversation, call_id, get_dict(block, "toolResult"))
    if message["role"] == "user" and not is_scheduled:  # Last, since it closes pending calls.
        conversation.add_user(strip_tags(text, "info-msg"), identity)


def _join_text_for(audience: str, blocks: list[object]) -> str:
    """Join the text blocks that are meant for `audience`, or for everyone.

    A tool may give its output twice, once for the model and once for the user.
    """
    texts = []
    for block in blocks:
        audiences = get_list(block, "annotations", "audience")
        if get_str(block, "type") == "text" and (not audiences or audience in audiences):
            texts.append(get_str(block, "text"))
    return "\n".join(texts)


def _parse_call(tool: str, arguments: object) -> list[Message]:
    """Convert a Goose tool call to messages, turning its editor tools into reads and edits."""
    tool = tool.removeprefix("developer__")
    path = get_str(arguments, "path")
    if not path or tool not in ("text_editor", "edit"):
        return calls.parse_tool_call(tool, arguments)
    if tool == "text_editor":
        if get_str(arguments, "command") == "view":
            return [Message("read", path, tool=tool)]
        if diff := get_str(arguments, "diff"):
            return [tools.diff_message(path, diff, tool)]
    new = tools.first_string(arguments, "after", "new_str", "file_text")
    old = tools.first_string(arguments, "before", "old_str")
    return [Message("edit", path, tool=tool, output=new, replaced=old)]


def _read_result(conversation: Conversation, call_id: str, result: Row) -> None:
    """Close a call with its result. Older builds do not record how a command ended."""
    value = result.get("value", result)
    blocks = get_list(value, "content") or get_list(value)
    output = _join_text_for("assistant", blocks)
    # What a command printed comes with annotations or with structured content.
    has_run = get_value(value, "structuredContent") or get_value(blocks, 0, "annotations")
    if output.startswith(_REFUSAL) and not has_run:
        conversation.add_refusal(call_id)
        return
    error = get_str(result, "error") or get_str(result, "error", "message")
    failed = result.get("status") == "error" or get_value(value, "isError") is True
    exit_code = get_int(value, "structuredContent", "exit_code")
    if exit_code is None and failed:
        exit_code = calls.find_exit_code(output)
    conversation.add_result(call_id, output or error, exit_code=exit_code, failed=failed)


def _find_roots(environment: Environment) -> list[Path]:
    """Return the folders where Goose may keep sessions, on any platform."""
    return [
        *env_paths(environment, "GOOSE_PATH_ROOT", subpath="data/sessions"),
        *xdg_data_paths(environment, "goose/sessions"),
        *app_config_paths(environment, "Block/goose/data/sessions"),
    ]


AGENT = StoreAgent(
    _find_roots, ("sessions.db", "*.jsonl"), _read_store, "goose session --resume --session-id {}"
)
