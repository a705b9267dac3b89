"""Amp: one JSON document a thread. Builds since spring 2026 keep threads on the server instead."""

from collections.abc import Iterator
from pathlib import Path

from backstory.agents import calls, tools
from backstory.agents.calls import read_anthropic_message
from backstory.agents.registry import StoreAgent
from backstory.agents.store_reader import AgentStore, Conversation, env_paths, xdg_data_paths
from backstory.agents.tools import (
    content_text,
    get_dict,
    get_id,
    get_int,
    get_list,
    get_str,
    get_value,
)
from backstory.core.paths import Environment


def _read(store: AgentStore) -> Iterator[Conversation]:
    thread = store.read_json()
    conversation = store.new_conversation(
        get_id(thread, "id") or store.path.stem,
        cwd=get_str(thread, "env", "initial", "trees", 0, "uri"),
        started=get_value(thread, "created"),
        title=get_str(thread, "title"),
    )
    for message in get_list(thread, "messages"):
        conversation.set_context(
            get_value(message, "meta", "sentAt") or get_value(message, "usage", "timestamp")
        )
        for block in get_list(message, "content"):
            if get_str(block, "type") == "tool_result":
                _read_result(conversation, block)
        read_anthropic_message(
            conversation, get_str(message, "role"), get_value(message, "content")
        )
    yield conversation


def _read_result(conversation: Conversation, block: object) -> None:
    run = get_dict(block, "run")
    result = run.get("result")
    output = tools.first_string(result, "output", "content", "diff") or content_text(result)
    calls.finish_tool_call(
        conversation,
        get_id(block, "toolUseID"),
        output or get_str(run, "error", "message"),
        exit_code=get_int(result, "exitCode"),
        failed=run.get("status") != "done",
    )


def _roots(environment: Environment) -> list[Path]:
    return [
        *env_paths(environment, "AMP_DATA_HOME", subpath="threads"),
        *xdg_data_paths(environment, "amp/threads"),
    ]


AGENT = StoreAgent(_roots, ("T-*.json",), _read, "amp threads continue {}")
