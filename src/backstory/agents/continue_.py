"""Continue, in the editor and as `cn`: one JSON document a session. Messages have no times."""

import re
from collections.abc import Iterator
from pathlib import Path

from backstory.agents import calls
from backstory.agents.calls import strip_reminders
from backstory.agents.registry import StoreAgent
from backstory.agents.store_reader import AgentStore, Conversation, env_paths
from backstory.agents.tools import content_text, get_dict, get_id, get_list, get_str, get_value
from backstory.core.paths import Environment

_LIST = "sessions.json"
_SELECTIONS = re.compile(r"(?s)\A(?:\s*(`{3,}+)[^\n]* \(\d+-\d+\)\n.*?\n\1(?=\n|\Z))+")
_EXIT_CODE = re.compile(r"(?:failed with|Error \() ?exit code (-?\d{1,10})\b")
_UNIQUE_LENGTH = 20  # Some providers only number their calls.


def _read(store: AgentStore) -> Iterator[Conversation]:
    session = store.read_json()
    id, title = (
        get_id(session, "sessionId") or store.path.stem,
        get_str(session, "title"),
    )
    listed = get_list(store.read_other_json(store.path.with_name(_LIST)))
    about = next((one for one in listed if get_id(one, "sessionId") == id), None)
    conversation = store.new_conversation(
        id,
        cwd=get_str(session, "workspaceDirectory"),
        started=get_value(about, "dateCreated"),
        title="" if title in ("New Session", "Untitled Session") else title,
    )
    history = get_list(session, "history")
    if history and all(get_str(item, "message", "role") == "system" for item in history):
        store.allow_empty()
    # A fork does not name its original. They share call ids, which so identify what follows.
    last_call = ""
    for number, item in enumerate(history):
        ids = (get_id(state, "toolCall", "id") for state in _calls(item))
        last_call = next((one for one in ids if len(one) >= _UNIQUE_LENGTH), last_call)
        _read_item(conversation, item, last_call and f"{last_call}+{number}")
    yield conversation


def _calls(item: object) -> list[object]:
    """Older sessions have one state for an item, or only the message's own list."""
    states = get_list(item, "toolCallStates") or [get_value(item, "toolCallState")]
    repeated = get_list(item, "message", "toolCalls")
    return list(filter(None, states)) or [{"toolCall": one} for one in repeated]


def _read_item(conversation: Conversation, item: object, identity: str) -> None:
    message = get_dict(item, "message")
    role, text = get_str(message, "role"), content_text(message.get("content"))
    if (summary := get_str(item, "conversationSummary")) and summary in text:
        return
    if role == "user":
        conversation.add_user(strip_reminders(_SELECTIONS.sub("", text)), identity)
    elif role == "assistant":
        conversation.add_assistant(re.sub(r"(?s)\A\s*<think>.*?</think>", "", text), identity)
        for state in _calls(item):
            _read_call(conversation, state, identity)
    elif role == "tool":
        conversation.add_result(get_id(message, "toolCallId"), text)
    elif role not in ("system", "thinking"):
        conversation.count_unknown(item)


def _read_call(conversation: Conversation, state: object, identity: str) -> None:
    id, function = (
        get_id(state, "toolCall", "id"),
        get_dict(state, "toolCall", "function"),
    )
    tool = get_str(function, "name").removeprefix("builtin_")
    arguments = get_dict(state, "parsedArgs") or function.get("arguments")
    conversation.add_call(id, calls.parse_tool_call(tool, arguments), identity)
    parts = get_list(state, "output")
    failed = get_str(state, "status") in ("errored", "canceled")
    if not (parts or failed):
        return
    output = "\n".join(get_str(part, "content") for part in parts)
    # `cn` calls a command done if it wrote no errors, whatever its code. The editor says more.
    status = get_str(parts, 0, "status")
    found = _EXIT_CODE.search(status or (output[:200] if failed else ""))
    code = int(found[1]) if found else 0 if status == "Command completed" else None
    failed = failed or status.startswith("Command failed")
    conversation.add_result(id, output, exit_code=code, failed=failed)


def _roots(environment: Environment) -> list[Path]:
    return [
        *env_paths(environment, "CONTINUE_GLOBAL_DIR", subpath="sessions"),
        environment.home / ".continue/sessions",
    ]


AGENT = StoreAgent(
    _roots, ("*.json",), _read, "cn --fork {}", is_best_copy=lambda path: path.name != _LIST
)
