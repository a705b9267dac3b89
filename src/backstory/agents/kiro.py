"""Read Kiro: the CLI's logs, the IDE's logs, and the classic CLI's database.

All three spell tool calls and results nearly alike. The database has a row of JSON for each
conversation. It also holds logins, which are never read.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from backstory.agents import calls, tools
from backstory.agents.fields import parse_timestamp
from backstory.agents.message import Message
from backstory.agents.store_reader import (
    AgentStore,
    Conversation,
    Row,
    StoreAgent,
    StreamBuffer,
    app_config_paths,
    env_paths,
    local_appdata_paths,
    xdg_data_paths,
)
from backstory.agents.tools import (
    content_text,
    get_dict,
    get_id,
    get_list,
    get_str,
    get_value,
    maybe_json,
)
from backstory.core.paths import Environment

_TABLE = "conversations_v2"
_IDE_LOG = "messages.jsonl"
_IGNORED_IDE_PREFIXES = (
    "system",
    "session_",
    "turn_",
    "agent_note",
    "sub_agent_",
    "steering",
    "usage_",
)
# Kiro's names for arguments and tools, and the names that `calls.parse_tool_call` knows them by.
_ARGUMENT_ALIASES = {"oldStr": "old_str", "newStr": "new_str", "working_dir": "cwd"}
_TOOL_ALIASES = {
    "execute_pwsh": "bash",
    "executePwsh": "bash",
    "fs_append": "write",
    "fsAppend": "write",
}
_EXIT_STATUS = re.compile(r"(?:exit (?:status|code): )?(-?\d{1,10})")


def _read_store(store: AgentStore) -> Iterator[Conversation]:
    """Yield the conversation of a CLI or IDE log, or the changed conversations of the database."""
    if store.path.suffix != ".jsonl":
        yield from _read_database(store)
        return
    header = store.read_other_json(_header_path(store.path))
    read_log = _read_ide_log if store.path.name == _IDE_LOG else _read_cli_log
    conversation = read_log(store, header)
    if not conversation.state.strange_lines:
        store.allow_empty()
    yield conversation


def _header_path(log: Path) -> Path:
    """Return the path of the JSON file that describes this log's session."""
    return log.with_name("session.json") if log.name == _IDE_LOG else log.with_suffix(".json")


def _read_cli_log(store: AgentStore, header: object) -> Conversation:
    """Build a conversation from the Kiro CLI's JSONL log and the session's metadata, `header`."""
    # Ordinary sessions also give "subagent" as their reason, so it takes a parent id as well.
    may_be_subagent = get_str(header, "session_created_reason") in ("", "subagent")
    conversation = store.new_conversation(
        get_id(header, "session_id") or store.path.stem,
        cwd=get_str(header, "cwd"),
        started=get_value(header, "created_at"),
        title=get_str(header, "title"),
        parent=get_id(header, "parent_session_id") if may_be_subagent else "",
    )
    reply = StreamBuffer(conversation)
    for line in store.read_jsonl():
        kind = get_str(line, "kind")
        message_id = get_id(line, "data", "message_id")
        blocks = get_list(line, "data", "content")
        texts = [get_str(block, "data") for block in blocks if get_str(block, "kind") == "text"]
        if kind == "Prompt":
            reply.flush()
            conversation.set_context(get_value(line, "data", "meta", "timestamp"))
            conversation.add_user("\n".join(texts), message_id)
        elif kind == "AssistantMessage":
            reply.add("assistant", "".join(texts), identity=message_id, group_key=message_id)
        elif kind not in ("ToolResults", "Compaction", "Clear"):
            conversation.count_unknown(line)
            continue
        for block in blocks:
            if get_str(block, "kind") in ("toolUse", "toolResult"):
                reply.flush()
                _read_tool_block(conversation, block, message_id)
    reply.flush()
    return conversation


def _read_tool_block(conversation: Conversation, block: object, identity: str) -> None:
    """Add a `toolUse` or `toolResult` block of the CLI's log to the conversation."""
    data = get_dict(block, "data")
    call_id = get_id(data, "toolUseId")
    if get_str(block, "kind") == "toolUse":
        messages = _parse_call(get_str(data, "name"), data.get("input"))
        conversation.add_call(call_id, messages, identity)
    else:
        content = get_list(data, "content")
        parts = [get_value(item, "data") for item in content if get_str(item, "kind") != "image"]
        _add_result(conversation, call_id, parts, failed=data.get("status") == "error")


def _read_ide_log(store: AgentStore, header: object) -> Conversation:
    """Build a conversation from the Kiro IDE's JSONL log and the session's metadata, `header`."""
    conversation = store.new_conversation(
        get_id(header, "id") or store.path.parent.name,
        cwd=get_str(header, "workspacePaths", 0),
        started=get_value(header, "createdAt"),
        title=get_str(header, "title"),
    )
    for line in store.read_jsonl():
        payload = get_dict(line, "payload") or line
        kind = get_str(payload, "type") or get_str(payload, "role")
        content = payload.get("content")
        call_id = get_id(payload, "toolCallId")
        line_id = get_id(line, "id")
        identity = line_id + get_id(line, "timestamp") if line_id else ""
        conversation.set_context(line.get("timestamp"))
        if kind == "user":
            conversation.add_user(content_text(content), identity)
        elif kind == "assistant":
            if get_str(payload, "operationType") in ("", "Say"):  # Else reasoning or a summary.
                conversation.add_assistant(content_text(content), identity)
        elif kind == "tool_call":
            messages = _parse_call(get_str(payload, "toolName"), payload.get("args"))
            conversation.add_call(call_id, messages, identity)
        elif kind == "tool_result":
            failed = payload.get("success") is False
            _add_result(conversation, call_id, [content_text(content) or content], failed=failed)
        elif not kind.startswith(_IGNORED_IDE_PREFIXES):
            conversation.count_unknown(line)
    return conversation


def _read_database(store: AgentStore) -> Iterator[Conversation]:
    """Yield the database's changed conversations, except those that also have a CLI log."""
    homes = store.path.parents[:4]  # How far up the home folder is depends on the system.
    logged_ids = {log.stem for home in homes for log in home.glob(".kiro/sessions/cli/*.jsonl")}
    with store.open_database(_TABLE, "conversations") as db:
        rows = list(db.rows(_TABLE, "key conversation_id created_at updated_at"))
        # A conversation that goes on in another folder gets another row. The latest is read.
        rows.sort(key=lambda row: parse_timestamp(row["updated_at"]))
        latest_rows = {get_id(row, "conversation_id"): row for row in rows}
        for session_id, row in latest_rows.items():
            if session_id in logged_ids:  # The log is the better copy.
                store.allow_empty()
            elif session_id and store.has_changed(session_id, (row["key"], row["updated_at"])):
                clause = "WHERE key = ? AND conversation_id = ?"
                for stored in db.rows(_TABLE, "value", clause, (row["key"], session_id)):
                    yield _read_document(store, session_id, row, maybe_json(stored["value"]))


def _read_document(store: AgentStore, session_id: str, row: Row, document: object) -> Conversation:
    """Build a conversation from the JSON document in a row of the database."""
    cwd = get_str(row, "key")
    conversation = store.new_conversation(session_id, cwd=cwd, started=row["created_at"])
    identity = ""
    for exchange in get_list(document, "history"):
        time = get_str(exchange, "user", "timestamp")
        conversation.set_context(time)
        if time:  # Compaction drops the first exchanges, so a repeated prompt is known by its time.
            identity = f"{session_id}@{time}"
        for content in get_dict(exchange, "user", "content").values():
            for result in get_list(content, "tool_use_results"):
                items = get_list(result, "content")
                parts = [part for item in items for part in get_dict(item).values()]
                failed = get_str(result, "status") == "Error"
                _add_result(conversation, get_id(result, "tool_use_id"), parts, failed=failed)
            conversation.add_user(get_str(content, "prompt"), identity)
        assistant = get_dict(exchange, "assistant")
        conversation.set_context(assistant.get("timestamp"))
        reply = get_dict(assistant, "Response") or get_dict(assistant, "ToolUse")
        conversation.add_assistant(get_str(reply, "content"), identity)
        for call in get_list(reply, "tool_uses"):
            messages = _parse_call(get_str(call, "name"), get_value(call, "args"))
            conversation.add_call(get_id(call, "id"), messages, identity)
    return conversation


def _parse_call(tool: str, tool_input: object) -> list[Message]:
    """Convert a tool call to messages. A read of several files gives a message for each."""
    arguments = {
        _ARGUMENT_ALIASES.get(key, key): value
        for key, value in get_dict(maybe_json(tool_input)).items()
        if key != "__tool_use_purpose"
    }
    paths = [get_str(operation, "path") for operation in get_list(arguments, "operations")]
    if tool in ("read", "fs_read") and any(paths):
        return [Message("read", path, tool=tool) for path in paths if path]
    if alias := _TOOL_ALIASES.get(tool):
        return [message._replace(tool=tool) for message in calls.parse_tool_call(alias, arguments)]
    return calls.parse_tool_call(re.sub(r"^(?:@|mcp_+)", "", tool).replace("/", "_"), arguments)


def _add_result(
    conversation: Conversation, call_id: str, parts: list[object], *, failed: bool
) -> None:
    """Close a call with a result made of texts and JSON values, which may hold an exit status."""
    texts = []
    exit_code = None
    for part in parts:
        if isinstance(part, dict) and "exit_status" in part:
            status = get_id(part, "exit_status")
            match = _EXIT_STATUS.fullmatch(status)
            exit_code = int(match[1]) if match else None
            failed = failed or status.startswith("signal")
            texts += [get_str(part, "stdout"), get_str(part, "stderr")]
        else:
            texts.append(part if isinstance(part, str) else tools.tool_message(part, "").text)
    output = "\n".join(filter(None, texts))
    call = conversation.pending_call(call_id)
    if exit_code is None and call and call.role == "command":
        exit_code = calls.find_exit_code(output)
    conversation.add_result(call_id, output, exit_code=exit_code, failed=failed)


def _find_roots(environment: Environment) -> list[Path]:
    """Return the folders that may hold Kiro's logs, and the possible paths of its database."""
    database = "kiro-cli/data.sqlite3"
    return [
        *env_paths(environment, "KIRO_HOME", subpath="sessions"),
        environment.home / ".kiro/sessions",
        *xdg_data_paths(environment, database),
        *app_config_paths(environment, database),
        *local_appdata_paths(environment, database),
    ]


AGENT = StoreAgent(
    roots=_find_roots,
    patterns=("cli/*.jsonl", f"*/*/{_IDE_LOG}"),
    read=_read_store,
    resume_template="kiro-cli chat --resume-id {}",
    related_files=lambda path: [_header_path(path)],
)
