"""Read the transcripts that any other agent writes in Backstory's own format (docs/agents.md)."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from backstory.agents import tools
from backstory.agents.message import Message
from backstory.agents.store_reader import (
    AgentStore,
    Conversation,
    StoreAgent,
    env_paths,
    xdg_data_paths,
)
from backstory.agents.tools import get_id, get_int, get_str
from backstory.core.paths import Environment

# A reference starts with one of these or with an agent's name, so no agent may take them.
_RESERVED_NAMES = ("session", "digest", "task", "capture", "fact")


def _read_sessions(store: AgentStore) -> Iterator[Conversation]:
    """Yield each session of a file. A line with no agent or session has those of the one before."""
    conversations: dict[tuple[str, str], Conversation] = {}
    agent = store.agent
    session_id = store.path.stem
    for record in store.read_jsonl():
        name = get_str(record, "agent").lower()
        if re.fullmatch(r"[a-z][a-z0-9-]{0,30}", name) and name not in _RESERVED_NAMES:
            agent = name
        session_id = "-".join(get_id(record, "session").split()) or session_id
        conversation = conversations.get((agent, session_id))
        if conversation is None:
            conversation = conversations[agent, session_id] = store.new_conversation(session_id)
            conversation.state.agent = agent
        conversation.set_context(
            record.get("time"), get_str(record, "cwd"), get_str(record, "branch")
        )
        conversation.state.remote = get_str(record, "remote") or conversation.state.remote
        conversation.set_title(get_str(record, "title"))
        _read_message(conversation, record)
    yield from conversations.values()


def _read_message(conversation: Conversation, record: dict[str, Any]) -> None:
    """Add the prompt, the reply, or the call with its result that one line holds."""
    role = get_str(record, "role")
    if role == "user":
        conversation.add_user(get_str(record, "text"))
    elif role == "assistant":
        conversation.add_assistant(get_str(record, "text"))
    elif role in ("command", "read", "edit", "tool"):
        conversation.add_call("", [_parse_call(role, record)])
        exit_code = get_int(record, "exit_code")
        failed = record.get("failed") is True
        conversation.add_result("", get_str(record, "output"), exit_code=exit_code, failed=failed)
    else:
        conversation.count_unknown(record)


def _parse_call(role: str, record: dict[str, Any]) -> Message:
    """Build the message for a line whose role is `command`, `read`, `edit` or `tool`."""
    tool = get_str(record, "tool")
    if role == "command":
        return tools.command_message(get_str(record, "text"), tool or "shell")
    if role == "read":
        return Message("read", get_str(record, "path"), tool=tool or "read")
    if role == "edit":
        path, old, new = (get_str(record, key) for key in ("path", "old", "new"))
        return Message("edit", path, tool=tool or "edit", output=new, replaced=old)
    return tools.tool_message(get_str(record, "text"), tool or "tool")


def _list_transcript_folders(environment: Environment) -> list[Path]:
    """Return the folder in `BACKSTORY_TRANSCRIPTS`, and the default `backstory-transcripts`."""
    configured = env_paths(environment, "BACKSTORY_TRANSCRIPTS")
    return [*configured, *xdg_data_paths(environment, "backstory-transcripts")]


AGENT = StoreAgent(_list_transcript_folders, ("*.jsonl", "*/*.jsonl"), _read_sessions)
