"""Continue, in the editor and as `cn`: one JSON document a session. Messages have no times."""

import re
from collections.abc import Iterator
from pathlib import Path

from backstory.agents import calls, folders, loose, messages
from backstory.agents.registry import StoreAgent
from backstory.agents.store import AgentStore, Conversation
from backstory.base.environment import Environment

_LIST = "sessions.json"
_SELECTIONS = re.compile(r"(?s)\A(?:\s*(`{3,}+)[^\n]* \(\d+-\d+\)\n.*?\n\1(?=\n|\Z))+")
_EXIT_CODE = re.compile(r"(?:failed with|Error \() ?exit code (-?\d{1,10})\b")
_UNIQUE_LENGTH = 20  # Some providers only number their calls.


def _read(store: AgentStore) -> Iterator[Conversation]:
    session = store.read_json()
    id, title = (
        loose.get_id(session, "sessionId") or store.path.stem,
        loose.get_str(session, "title"),
    )
    listed = loose.get_list(store.read_other_json(store.path.with_name(_LIST)))
    about = next((one for one in listed if loose.get_id(one, "sessionId") == id), None)
    conversation = store.new_conversation(
        id,
        cwd=loose.get_str(session, "workspaceDirectory"),
        started=loose.get_value(about, "dateCreated"),
        title="" if title in ("New Session", "Untitled Session") else title,
    )
    history = loose.get_list(session, "history")
    if history and all(loose.get_str(item, "message", "role") == "system" for item in history):
        store.allow_empty()
    # A fork does not name its original. They share call ids, which so identify what follows.
    last_call = ""
    for number, item in enumerate(history):
        ids = (loose.get_id(state, "toolCall", "id") for state in _calls(item))
        last_call = next((one for one in ids if len(one) >= _UNIQUE_LENGTH), last_call)
        _read_item(conversation, item, last_call and f"{last_call}+{number}")
    yield conversation


def _calls(item: object) -> list[object]:
    """Older sessions have one state for an item, or only the message's own list."""
    states = loose.get_list(item, "toolCallStates") or [loose.get_value(item, "toolCallState")]
    repeated = loose.get_list(item, "message", "toolCalls")
    return list(filter(None, states)) or [{"toolCall": one} for one in repeated]


def _read_item(conversation: Conversation, item: object, identity: str) -> None:
    message = loose.get_dict(item, "message")
    role, text = loose.get_str(message, "role"), loose.content_text(message.get("content"))
    if (summary := loose.get_str(item, "conversationSummary")) and summary in text:
        return
    if role == "user":
        conversation.add_user(messages.strip_reminders(_SELECTIONS.sub("", text)), identity)
    elif role == "assistant":
        conversation.add_assistant(re.sub(r"(?s)\A\s*<think>.*?</think>", "", text), identity)
        for state in _calls(item):
            _read_call(conversation, state, identity)
    elif role == "tool":
        conversation.add_result(loose.get_id(message, "toolCallId"), text)
    elif role not in ("system", "thinking"):
        conversation.count_unknown(item)


def _read_call(conversation: Conversation, state: object, identity: str) -> None:
    id, function = (
        loose.get_id(state, "toolCall", "id"),
        loose.get_dict(state, "toolCall", "function"),
    )
    tool = loose.get_str(function, "name").removeprefix("builtin_")
    arguments = loose.get_dict(state, "parsedArgs") or function.get("arguments")
    conversation.add_call(id, calls.parse_tool_call(tool, arguments), identity)
    parts = loose.get_list(state, "output")
    failed = loose.get_str(state, "status") in ("errored", "canceled")
    if not (parts or failed):
        return
    output = "\n".join(loose.get_str(part, "content") for part in parts)
    # `cn` calls a command done if it wrote no errors, whatever its code. The editor says more.
    status = loose.get_str(parts, 0, "status")
    found = _EXIT_CODE.search(status or (output[:200] if failed else ""))
    code = int(found[1]) if found else 0 if status == "Command completed" else None
    failed = failed or status.startswith("Command failed")
    conversation.add_result(id, output, exit_code=code, failed=failed)


def _roots(environment: Environment) -> list[Path]:
    return [
        *folders.env_paths(environment, "CONTINUE_GLOBAL_DIR", subpath="sessions"),
        environment.home / ".continue/sessions",
    ]


AGENT = StoreAgent(
    _roots, ("*.json",), _read, "cn --fork {}", is_best_copy=lambda path: path.name != _LIST
)
