"""Read Continue, in the editor and as `cn`: a JSON file for each session, with no times in it."""

import re
from collections.abc import Iterator
from pathlib import Path

from backstory.agents import calls
from backstory.agents.store_reader import AgentStore, Conversation, StoreAgent, env_paths
from backstory.agents.tools import content_text, get_dict, get_id, get_list, get_str, get_value
from backstory.core.paths import Environment

_SESSION_LIST = "sessions.json"
# The fenced blocks of selected code that the editor puts before a prompt.
_SELECTIONS = re.compile(r"(?s)\A(?:\s*(`{3,}+)[^\n]* \(\d+-\d+\)\n.*?\n\1(?=\n|\Z))+")
_EXIT_CODE = re.compile(r"(?:failed with|Error \() ?exit code (-?\d{1,10})\b")
_MIN_UNIQUE_ID_LENGTH = 20  # Some providers only number their calls.


def _read_session(store: AgentStore) -> Iterator[Conversation]:
    """Yield the one conversation in a session file, with its start time from the session list."""
    session = store.read_json()
    session_id = get_id(session, "sessionId") or store.path.stem
    title = get_str(session, "title")
    listing = get_list(store.read_other_json(store.path.with_name(_SESSION_LIST)))
    metadata = next((entry for entry in listing if get_id(entry, "sessionId") == session_id), None)
    conversation = store.new_conversation(
        session_id,
        cwd=get_str(session, "workspaceDirectory"),
        started=get_value(metadata, "dateCreated"),
        title="" if title in ("New Session", "Untitled Session") else title,
    )
    history = get_list(session, "history")
    if history and all(get_str(item, "message", "role") == "system" for item in history):
        store.allow_empty()
    # A fork does not name its original, but shares its call ids. So the latest unique call id
    # identifies the items that follow it.
    latest_id = ""
    for number, item in enumerate(history):
        ids = (get_id(state, "toolCall", "id") for state in _get_call_states(item))
        unique_ids = (call_id for call_id in ids if len(call_id) >= _MIN_UNIQUE_ID_LENGTH)
        latest_id = next(unique_ids, latest_id)
        _read_item(conversation, item, f"{latest_id}+{number}" if latest_id else "")
    yield conversation


def _get_call_states(item: object) -> list[object]:
    """Return a history item's call states, each with a `toolCall` and perhaps its result.

    Older sessions have a single state for an item, or only the message's list of calls.
    """
    states = get_list(item, "toolCallStates") or [get_value(item, "toolCallState")]
    message_calls = get_list(item, "message", "toolCalls")
    return list(filter(None, states)) or [{"toolCall": call} for call in message_calls]


def _read_item(conversation: Conversation, item: object, identity: str) -> None:
    """Add a history item to the conversation, unless it is a summary of earlier items."""
    message = get_dict(item, "message")
    role = get_str(message, "role")
    text = content_text(message.get("content"))
    summary = get_str(item, "conversationSummary")
    if summary and summary in text:
        return
    if role == "user":
        conversation.add_user(calls.strip_reminders(_SELECTIONS.sub("", text)), identity)
    elif role == "assistant":
        conversation.add_assistant(re.sub(r"(?s)\A\s*<think>.*?</think>", "", text), identity)
        for state in _get_call_states(item):
            _read_call(conversation, state, identity)
    elif role == "tool":
        conversation.add_result(get_id(message, "toolCallId"), text)
    elif role not in ("system", "thinking"):
        conversation.count_unknown(item)


def _read_call(conversation: Conversation, state: object, identity: str) -> None:
    """Add the tool call of a call state, and its result if the state has one."""
    call_id = get_id(state, "toolCall", "id")
    function = get_dict(state, "toolCall", "function")
    tool = get_str(function, "name").removeprefix("builtin_")
    arguments = get_dict(state, "parsedArgs") or function.get("arguments")
    conversation.add_call(call_id, calls.parse_tool_call(tool, arguments), identity)
    parts = get_list(state, "output")
    failed = get_str(state, "status") in ("errored", "canceled")
    if not (parts or failed):
        return
    output = "\n".join(get_str(part, "content") for part in parts)
    # `cn` calls a command done if it wrote no errors, whatever its code. The editor says more.
    status = get_str(parts, 0, "status")
    exit_code = 0 if status == "Command completed" else None
    if match := _EXIT_CODE.search(status or (output[:200] if failed else "")):
        exit_code = int(match[1])
    failed = failed or status.startswith("Command failed")
    conversation.add_result(call_id, output, exit_code=exit_code, failed=failed)


def _list_session_folders(environment: Environment) -> list[Path]:
    """Return Continue's `sessions` folders, under `CONTINUE_GLOBAL_DIR` and `~/.continue`."""
    configured = env_paths(environment, "CONTINUE_GLOBAL_DIR", subpath="sessions")
    return [*configured, environment.home / ".continue/sessions"]


AGENT = StoreAgent(
    roots=_list_session_folders,
    patterns=("*.json",),
    read=_read_session,
    resume_template="cn --fork {}",
    is_best_copy=lambda path: path.name != _SESSION_LIST,
)
