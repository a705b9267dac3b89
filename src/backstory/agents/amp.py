"""Amp: one JSON document a thread. Builds since spring 2026 keep threads on the server instead."""

from collections.abc import Iterator
from pathlib import Path

from backstory.agents import calls, folders, loose, messages, tools
from backstory.agents.registry import StoreAgent
from backstory.agents.store import AgentStore, Conversation
from backstory.base.environment import Environment


def _read(store: AgentStore) -> Iterator[Conversation]:
    thread = store.read_json()
    conversation = store.new_conversation(
        loose.get_id(thread, "id") or store.path.stem,
        cwd=loose.get_str(thread, "env", "initial", "trees", 0, "uri"),
        started=loose.get_value(thread, "created"),
        title=loose.get_str(thread, "title"),
    )
    for message in loose.get_list(thread, "messages"):
        conversation.set_context(
            loose.get_value(message, "meta", "sentAt")
            or loose.get_value(message, "usage", "timestamp")
        )
        for block in loose.get_list(message, "content"):
            if loose.get_str(block, "type") == "tool_result":
                _read_result(conversation, block)
        messages.read_anthropic_message(
            conversation, loose.get_str(message, "role"), loose.get_value(message, "content")
        )
    yield conversation


def _read_result(conversation: Conversation, block: object) -> None:
    run = loose.get_dict(block, "run")
    result = run.get("result")
    output = tools.first_string(result, "output", "content", "diff") or loose.content_text(result)
    calls.finish_tool_call(
        conversation,
        loose.get_id(block, "toolUseID"),
        output or loose.get_str(run, "error", "message"),
        exit_code=loose.get_int(result, "exitCode"),
        failed=run.get("status") != "done",
    )


def _roots(environment: Environment) -> list[Path]:
    return [
        *folders.env_paths(environment, "AMP_DATA_HOME", subpath="threads"),
        *folders.xdg_data_paths(environment, "amp/threads"),
    ]


AGENT = StoreAgent(_roots, ("T-*.json",), _read, "amp threads continue {}")
