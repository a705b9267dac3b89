"""Kiro: the CLI's logs, the IDE's logs, and the classic CLI's database."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from backstory.agents import calls, tools
from backstory.agents.message import Message
from backstory.agents.reader import parse_timestamp
from backstory.agents.registry import StoreAgent
from backstory.agents.store_reader import (
    AgentStore,
    Conversation,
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

# Kiro's tool calls and results, which its three stores spell nearly alike.


_USUAL = {"oldStr": "old_str", "newStr": "new_str", "working_dir": "cwd"}
_LIKE = {"execute_pwsh": "bash", "executePwsh": "bash", "fs_append": "write", "fsAppend": "write"}
_STATUS = re.compile(r"(?:exit (?:status|code): )?(-?\d{1,10})")


def add_kiro_call(
    conversation: Conversation, id: str, name: str, arguments: object, identity: str
) -> None:
    given = {
        _USUAL.get(key, key): value
        for key, value in get_dict(maybe_json(arguments)).items()
        if key != "__tool_use_purpose"
    }
    paths = [get_str(one, "path") for one in get_list(given, "operations")]
    if name in ("read", "fs_read") and any(paths):
        entries = [Message("read", path, tool=name) for path in paths if path]
    elif name in _LIKE:
        entries = [one._replace(tool=name) for one in calls.parse_tool_call(_LIKE[name], given)]
    else:
        entries = calls.parse_tool_call(re.sub(r"^(?:@|mcp_+)", "", name).replace("/", "_"), given)
    conversation.add_call(id, entries, identity)


def finish_kiro_call(
    conversation: Conversation, id: str, parts: list[object], *, failed: bool
) -> None:
    """`parts` are texts and JSON values. A command's status is a string inside one of them."""
    texts, code = [], None
    for part in parts:
        if isinstance(part, dict) and "exit_status" in part:
            status = _STATUS.fullmatch(given := get_id(part, "exit_status"))
            code, failed = int(status[1]) if status else None, failed or given.startswith("signal")
            texts += [get_str(part, "stdout"), get_str(part, "stderr")]
        else:
            texts.append(part if isinstance(part, str) else tools.tool_message(part, "").text)
    output, waiting = "\n".join(filter(None, texts)), conversation.pending_call(id)
    if code is None and waiting and waiting.role == "command":
        code = calls.find_exit_code(output)
    conversation.add_result(id, output, exit_code=code, failed=failed)


# The database of Kiro's classic CLI: a row of JSON a conversation. Its logins are never read.


_TABLE = "conversations_v2"


def read_kiro_database(store: AgentStore) -> Iterator[Conversation]:
    homes = store.path.parents[:4]
    logged = {log.stem for one in homes for log in one.glob(".kiro/sessions/cli/*.jsonl")}
    with store.open_database(_TABLE, "conversations") as database:
        rows = database.rows(_TABLE, "key conversation_id created_at updated_at")
        # A conversation that goes on in another folder gets another row.
        in_order = sorted(rows, key=lambda row: parse_timestamp(row["updated_at"]))
        for id, row in {get_id(one, "conversation_id"): one for one in in_order}.items():
            if id in logged:  # The log is the better copy.
                store.allow_empty()
            elif id and store.has_changed(id, (row["key"], row["updated_at"])):
                where = ("WHERE key = ? AND conversation_id = ?", (row["key"], id))
                for whole in database.rows(_TABLE, "value", *where):
                    yield _conversation(store, id, row, maybe_json(whole["value"]))


def _conversation(store: AgentStore, id: str, row: dict[str, Any], value: object) -> Conversation:
    conversation = store.new_conversation(id, cwd=get_str(row, "key"), started=row["created_at"])
    identity = ""
    for exchange in get_list(value, "history"):
        user, reply = get_dict(exchange, "user"), get_dict(exchange, "assistant")
        conversation.set_context(time := get_str(user, "timestamp"))
        # Compaction drops the first exchanges, so a repeated prompt is known by its time.
        identity = f"{id}@{time}" if time else identity
        for content in get_dict(user, "content").values():
            for result in get_list(content, "tool_use_results"):
                parts = [
                    part for one in get_list(result, "content") for part in get_dict(one).values()
                ]
                failed = get_str(result, "status") == "Error"
                finish_kiro_call(conversation, get_id(result, "tool_use_id"), parts, failed=failed)
            conversation.add_user(get_str(content, "prompt"), identity)
        conversation.set_context(reply.get("timestamp"))
        said = get_dict(reply, "Response") or get_dict(reply, "ToolUse")
        conversation.add_assistant(get_str(said, "content"), identity)
        for use in get_list(said, "tool_uses"):
            name, given = get_str(use, "name"), get_value(use, "args")
            add_kiro_call(conversation, get_id(use, "id"), name, given, identity)
    return conversation


_IDE_LOG = "messages.jsonl"
_IDE_NOISE = ("system", "session_", "turn_", "agent_note", "sub_agent_", "steering", "usage_")


def _header_of(path: Path) -> Path:
    return path.with_name("session.json") if path.name == _IDE_LOG else path.with_suffix(".json")


def _read(store: AgentStore) -> Iterator[Conversation]:
    if store.path.suffix != ".jsonl":
        yield from read_kiro_database(store)
        return
    header = store.read_other_json(_header_of(store.path))
    conversation = (_read_ide if store.path.name == _IDE_LOG else _read_cli)(store, header)
    if not conversation.state.strange_lines:
        store.allow_empty()
    yield conversation


def _read_cli(store: AgentStore, header: object) -> Conversation:
    # `session_created_reason` says "subagent" of ordinary sessions too.
    conversation = store.new_conversation(
        get_id(header, "session_id") or store.path.stem,
        cwd=get_str(header, "cwd"),
        started=get_value(header, "created_at"),
        title=get_str(header, "title"),
        parent=get_id(header, "parent_session_id")
        if get_str(header, "session_created_reason") in ("", "subagent")
        else "",
    )
    reply = StreamBuffer(conversation)
    for line in store.read_jsonl():
        kind, id = get_str(line, "kind"), get_id(line, "data", "message_id")
        blocks = get_list(line, "data", "content")
        texts = [get_str(one, "data") for one in blocks if get_str(one, "kind") == "text"]
        if kind == "Prompt":
            reply.flush()
            conversation.set_context(get_value(line, "data", "meta", "timestamp"))
            conversation.add_user("\n".join(texts), id)
        elif kind == "AssistantMessage":
            reply.add("assistant", "".join(texts), identity=id, group_key=id)
        elif kind not in ("ToolResults", "Compaction", "Clear"):
            conversation.count_unknown(line)
            continue
        for block in blocks:
            if get_str(block, "kind") in ("toolUse", "toolResult"):
                reply.flush()
                _read_tool_block(conversation, block, id)
    reply.flush()
    return conversation


def _read_tool_block(conversation: Conversation, block: object, identity: str) -> None:
    data = get_dict(block, "data")
    id = get_id(data, "toolUseId")
    if get_str(block, "kind") == "toolUse":
        add_kiro_call(conversation, id, get_str(data, "name"), data.get("input"), identity)
    else:
        content = get_list(data, "content")
        parts = [get_value(one, "data") for one in content if get_str(one, "kind") != "image"]
        finish_kiro_call(conversation, id, parts, failed=data.get("status") == "error")


def _read_ide(store: AgentStore, header: object) -> Conversation:
    conversation = store.new_conversation(
        get_id(header, "id") or store.path.parent.name,
        cwd=get_str(header, "workspacePaths", 0),
        started=get_value(header, "createdAt"),
        title=get_str(header, "title"),
    )
    for line in store.read_jsonl():
        payload = get_dict(line, "payload") or line
        kind = get_str(payload, "type") or get_str(payload, "role")
        content, id = payload.get("content"), get_id(payload, "toolCallId")
        identity = get_id(line, "id") and get_id(line, "id") + get_id(line, "timestamp")
        conversation.set_context(line.get("timestamp"))
        if kind == "user":
            conversation.add_user(content_text(content), identity)
        elif kind == "assistant":
            if get_str(payload, "operationType") in (
                "",
                "Say",
            ):  # Else reasoning or a summary.
                conversation.add_assistant(content_text(content), identity)
        elif kind == "tool_call":
            name = get_str(payload, "toolName")
            add_kiro_call(conversation, id, name, payload.get("args"), identity)
        elif kind == "tool_result":
            parts: list[object] = [content_text(content) or content]
            finish_kiro_call(conversation, id, parts, failed=payload.get("success") is False)
        elif not kind.startswith(_IDE_NOISE):
            conversation.count_unknown(line)
    return conversation


def _roots(environment: Environment) -> list[Path]:
    database = "kiro-cli/data.sqlite3"
    return [
        *env_paths(environment, "KIRO_HOME", subpath="sessions"),
        environment.home / ".kiro/sessions",
        *xdg_data_paths(environment, database),
        *app_config_paths(environment, database),
        *local_appdata_paths(environment, database),
    ]


AGENT = StoreAgent(
    _roots,
    ("cli/*.jsonl", f"*/*/{_IDE_LOG}"),
    _read,
    "kiro-cli chat --resume-id {}",
    related_files=lambda path: [_header_of(path)],
)
