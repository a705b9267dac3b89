"""Read Amp's threads, one JSON document each. Builds since spring 2026 keep them on the server."""

from collections.abc import Iterator
from pathlib import Path

from backstory.agents import calls, tools
from backstory.agents.store_reader import (
    AgentStore,
    Conversation,
    StoreAgent,
    env_paths,
    xdg_data_paths,
)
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


def _read_thread(store: AgentStore) -> Iterator[Conversation]:
    """Yield the one conversation in an Amp thread's JSON file."""
    thread = store.read_json()
    conversation = store.new_conversation(
        get_id(thread, "id") or store.path.stem,
        cwd=get_str(thread, "env", "initial", "trees", 0, "uri"),
        started=get_value(thread, "created"),
        title=get_str(thread, "title"),
    )
    for message in get_list(thread, "messages"):
        time = get_value(message, "meta", "sentAt") or get_value(message, "usage", "timestamp")
        conversation.set_context(time)
        for block in get_list(message, "content"):
            if get_str(block, "type") == "tool_result":
                _read_result(conversation, block)
        role = get_str(message, "role")
        calls.read_anthropic_message(conversation, role, get_value(message, "content"))
    yield conversation


def _read_result(conversation: Conversation, block: object) -> None:
    """Close the call that a `tool_result` block answers, with the outcome in its `run` field."""
    run = get_dict(block, "run")
    if run.get("status") == "rejected-by-user":
        conversation.add_refusal(get_id(block, "toolUseID"))
        return
    result = run.get("result")
    output = tools.first_string(result, "output", "content", "diff") or content_text(result)
    calls.finish_tool_call(
        conversation,
        get_id(block, "toolUseID"),
        output or get_str(run, "error", "message"),
        exit_code=get_int(result, "exitCode"),
        failed=run.get("status") != "done",
    )


def _list_thread_folders(environment: Environment) -> list[Path]:
    """Return the folders where Amp may keep threads, under `AMP_DATA_HOME` or XDG's data folder."""
    configured = env_paths(environment, "AMP_DATA_HOME", subpath="threads")
    return [*configured, *xdg_data_paths(environment, "amp/threads")]


AGENT = StoreAgent(_list_thread_folders, ("T-*.json",), _read_thread, "amp threads continue {}")
