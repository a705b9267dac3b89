"""Any other agent, which hands its transcripts in as the manual describes."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from backstory.agents import tools
from backstory.agents.message import Message
from backstory.agents.registry import StoreAgent
from backstory.agents.store_reader import AgentStore, Conversation, env_paths, xdg_data_paths
from backstory.agents.tools import get_id, get_int, get_str
from backstory.core.paths import Environment

_KINDS_OF_REF = ("session", "digest", "task", "capture", "fact")


def _read(store: AgentStore) -> Iterator[Conversation]:
    found: dict[tuple[str, str], Conversation] = {}
    agent, id = store.agent, store.path.stem
    for record in store.read_jsonl():
        name = get_str(record, "agent").lower()
        if re.fullmatch(r"[a-z][a-z0-9-]{0,30}", name) and name not in _KINDS_OF_REF:
            agent = name
        id = "-".join(get_id(record, "session").split()) or id
        if (agent, id) not in found:
            found[agent, id] = store.new_conversation(id)
            found[agent, id].state.agent = agent
        conversation = found[agent, id]
        conversation.set_context(
            record.get("time"), get_str(record, "cwd"), get_str(record, "branch")
        )
        conversation.state.remote = get_str(record, "remote") or conversation.state.remote
        conversation.set_title(get_str(record, "title"))
        _read_record(conversation, record)
    yield from found.values()


def _read_record(conversation: Conversation, record: dict[str, Any]) -> None:
    role, text, tool = (get_str(record, key) for key in ("role", "text", "tool"))
    if role == "user":
        conversation.add_user(text)
    elif role == "assistant":
        conversation.add_assistant(text)
    elif role in ("command", "read", "edit", "tool"):
        path, old, new = (get_str(record, key) for key in ("path", "old", "new"))
        entry = {
            "command": tools.command_message(text, tool or "shell"),
            "read": Message("read", path, tool=tool or "read"),
            "edit": Message("edit", path, tool=tool or "edit", output=new, replaced=old),
            "tool": tools.tool_message(text, tool or "tool"),
        }[role]
        conversation.add_call("", [entry])
        code, failed = get_int(record, "exit_code"), record.get("failed") is True
        conversation.add_result("", get_str(record, "output"), exit_code=code, failed=failed)
    else:
        conversation.count_unknown(record)


def _roots(environment: Environment) -> list[Path]:
    moved = env_paths(environment, "BACKSTORY_TRANSCRIPTS")
    return [*moved, *xdg_data_paths(environment, "backstory-transcripts")]


AGENT = StoreAgent(_roots, ("*.jsonl", "*/*.jsonl"), _read)
