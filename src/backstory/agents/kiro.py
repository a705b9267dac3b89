"""Kiro: the CLI's logs, the IDE's logs, and the classic CLI's database."""

from collections.abc import Iterator
from pathlib import Path

from backstory.agents import folders, kiro_calls, kiro_database, loose
from backstory.agents.registry import StoreAgent
from backstory.agents.store import AgentStore, Conversation
from backstory.agents.streamed import StreamBuffer
from backstory.base.environment import Environment

_IDE_LOG = "messages.jsonl"
_IDE_NOISE = ("system", "session_", "turn_", "agent_note", "sub_agent_", "steering", "usage_")


def _header_of(path: Path) -> Path:
    return path.with_name("session.json") if path.name == _IDE_LOG else path.with_suffix(".json")


def _read(store: AgentStore) -> Iterator[Conversation]:
    if store.path.suffix != ".jsonl":
        yield from kiro_database.read_kiro_database(store)
        return
    header = store.read_other_json(_header_of(store.path))
    conversation = (_read_ide if store.path.name == _IDE_LOG else _read_cli)(store, header)
    if not conversation.state.strange_lines:
        store.allow_empty()
    yield conversation


def _read_cli(store: AgentStore, header: object) -> Conversation:
    # `session_created_reason` says "subagent" of ordinary sessions too.
    conversation = store.new_conversation(
        loose.get_id(header, "session_id") or store.path.stem,
        cwd=loose.get_str(header, "cwd"),
        started=loose.get_value(header, "created_at"),
        title=loose.get_str(header, "title"),
        parent=loose.get_id(header, "parent_session_id")
        if loose.get_str(header, "session_created_reason") in ("", "subagent")
        else "",
    )
    reply = StreamBuffer(conversation)
    for line in store.read_jsonl():
        kind, id = loose.get_str(line, "kind"), loose.get_id(line, "data", "message_id")
        blocks = loose.get_list(line, "data", "content")
        texts = [
            loose.get_str(one, "data") for one in blocks if loose.get_str(one, "kind") == "text"
        ]
        if kind == "Prompt":
            reply.flush()
            conversation.set_context(loose.get_value(line, "data", "meta", "timestamp"))
            conversation.add_user("\n".join(texts), id)
        elif kind == "AssistantMessage":
            reply.add("assistant", "".join(texts), identity=id, group_key=id)
        elif kind not in ("ToolResults", "Compaction", "Clear"):
            conversation.count_unknown(line)
            continue
        for block in blocks:
            if loose.get_str(block, "kind") in ("toolUse", "toolResult"):
                reply.flush()
                _read_tool_block(conversation, block, id)
    reply.flush()
    return conversation


def _read_tool_block(conversation: Conversation, block: object, identity: str) -> None:
    data = loose.get_dict(block, "data")
    id = loose.get_id(data, "toolUseId")
    if loose.get_str(block, "kind") == "toolUse":
        kiro_calls.add_kiro_call(
            conversation, id, loose.get_str(data, "name"), data.get("input"), identity
        )
    else:
        content = loose.get_list(data, "content")
        parts = [
            loose.get_value(one, "data") for one in content if loose.get_str(one, "kind") != "image"
        ]
        kiro_calls.finish_kiro_call(conversation, id, parts, failed=data.get("status") == "error")


def _read_ide(store: AgentStore, header: object) -> Conversation:
    conversation = store.new_conversation(
        loose.get_id(header, "id") or store.path.parent.name,
        cwd=loose.get_str(header, "workspacePaths", 0),
        started=loose.get_value(header, "createdAt"),
        title=loose.get_str(header, "title"),
    )
    for line in store.read_jsonl():
        payload = loose.get_dict(line, "payload") or line
        kind = loose.get_str(payload, "type") or loose.get_str(payload, "role")
        content, id = payload.get("content"), loose.get_id(payload, "toolCallId")
        identity = loose.get_id(line, "id") and loose.get_id(line, "id") + loose.get_id(
            line, "timestamp"
        )
        conversation.set_context(line.get("timestamp"))
        if kind == "user":
            conversation.add_user(loose.content_text(content), identity)
        elif kind == "assistant":
            if loose.get_str(payload, "operationType") in (
                "",
                "Say",
            ):  # Else reasoning or a summary.
                conversation.add_assistant(loose.content_text(content), identity)
        elif kind == "tool_call":
            name = loose.get_str(payload, "toolName")
            kiro_calls.add_kiro_call(conversation, id, name, payload.get("args"), identity)
        elif kind == "tool_result":
            parts: list[object] = [loose.content_text(content) or content]
            kiro_calls.finish_kiro_call(
                conversation, id, parts, failed=payload.get("success") is False
            )
        elif not kind.startswith(_IDE_NOISE):
            conversation.count_unknown(line)
    return conversation


def _roots(environment: Environment) -> list[Path]:
    database = "kiro-cli/data.sqlite3"
    return [
        *folders.env_paths(environment, "KIRO_HOME", subpath="sessions"),
        environment.home / ".kiro/sessions",
        *folders.xdg_data_paths(environment, database),
        *folders.app_config_paths(environment, database),
        *folders.local_appdata_paths(environment, database),
    ]


AGENT = StoreAgent(
    _roots,
    ("cli/*.jsonl", f"*/*/{_IDE_LOG}"),
    _read,
    "kiro-cli chat --resume-id {}",
    related_files=lambda path: [_header_of(path)],
)
