"""Qwen Code: a record a line. Its first releases kept Gemini CLI's documents."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from backstory.agents import gemini
from backstory.agents.gemini import parse_gemini_call, read_gemini_prompt, read_gemini_result
from backstory.agents.registry import StoreAgent
from backstory.agents.store_reader import AgentStore, Conversation, env_paths
from backstory.agents.tools import content_text, get_dict, get_id, get_list, get_str, get_value
from backstory.core.paths import Environment


def _read(store: AgentStore) -> Iterator[Conversation]:
    if store.path.suffix == ".json":
        yield from gemini.read_gemini_session(store)
        return
    records, path = store.read_jsonl(), store.path
    first = next(records, {})
    is_subagent = path.parent.parent.name == "subagents"
    conversation = store.new_conversation(
        get_id(first, "sessionId") or (path.parent.name if is_subagent else path.stem),
        subagent=path.stem.removeprefix("agent-") if is_subagent else "",
    )
    origin = conversation.state.forked_from = get_id(first, "forkedFrom", "sessionId")
    # The copies go to the original even if the fork is read first.
    has_original = bool(origin) and any(one.stem == origin for one in path.parent.glob("*.jsonl"))
    is_all_noise = True
    for record in chain([first], records):
        conversation.set_context(
            record.get("timestamp"),
            get_str(record, "cwd"),
            get_str(record, "gitBranch"),
        )
        if record.get("type") == "system":
            if record.get("subtype") == "custom_title":
                payload = get_dict(record, "systemPayload")
                is_chosen = payload.get("titleSource") != "auto"
                conversation.set_title(get_str(payload, "customTitle"), by_user=is_chosen)
        elif not (has_original and record.get("forkedFrom")):
            is_all_noise = False
            _read_record(conversation, record)
    if is_all_noise:
        store.allow_empty()
    yield conversation


def _read_record(conversation: Conversation, record: object) -> None:
    kind, identity = get_str(record, "type"), get_str(record, "uuid")
    parts = get_list(record, "message", "parts")
    if kind == "user":
        is_typed = get_str(record, "provenance") in ("", "real_user")
        if is_typed and get_str(record, "subtype") in ("", "mid_turn_user_message"):
            typed = get_str(record, "systemPayload", "displayText") or parts
            read_gemini_prompt(conversation, typed, identity)
        elif get_str(record, "subtype") in ("cron", "notification"):
            conversation.end_turn()
    elif kind == "assistant":
        conversation.add_assistant(content_text(parts), identity)
        for call in filter(None, (get_dict(part, "functionCall") for part in parts)):
            name, arguments = get_str(call, "name"), call.get("args")
            if name == "tool_call":
                name, arguments = (
                    get_str(arguments, "name"),
                    get_value(arguments, "arguments"),
                )
            entries = parse_gemini_call(name, arguments, conversation.state.cwd)
            # A search for tools returns their definitions.
            call_id = None if name == "tool_search" else get_id(call, "id")
            conversation.add_call(call_id, entries, identity)
    elif kind == "tool_result":
        shown = get_dict(record, "toolCallResult")
        for answer in filter(None, (get_dict(part, "functionResponse") for part in parts)):
            read_gemini_result(
                conversation,
                get_id(answer, "id") or get_id(shown, "callId"),
                answer.get("response"),
                shown.get("resultDisplay"),
                "error" if get_value(answer, "response", "error") else get_str(shown, "status"),
            )
    else:
        conversation.count_unknown(record)


def _roots(environment: Environment) -> list[Path]:
    moved = env_paths(environment, "QWEN_RUNTIME_DIR", "QWEN_HOME")
    return [*moved, environment.home / ".qwen"]


AGENT = StoreAgent(
    _roots,
    (
        "projects/*/chats/*.jsonl",
        "projects/*/chats/archive/*.jsonl",
        "projects/*/subagents/*/agent-*.jsonl",
        "tmp/*/chats/session-*.json",
    ),
    _read,
    "qwen --resume {}",
)
