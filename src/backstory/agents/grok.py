"""Read Grok Build: the log of updates sent to its screen, or else the model's chat history.

Each session has a folder, inside a group folder that is named after the working directory.
"""

import glob
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from backstory.agents import calls, tools
from backstory.agents.fields import first_tag_text, strip_tags
from backstory.agents.message import Message
from backstory.agents.store_reader import (
    AgentStore,
    Conversation,
    StoreAgent,
    StreamBuffer,
    env_paths,
)
from backstory.agents.tools import (
    content_text,
    get_dict,
    get_id,
    get_int,
    get_list,
    get_str,
    get_value,
    maybe_json,
)
from backstory.core.files import decode_lossy
from backstory.core.paths import Environment

_UPDATES_LOG = "updates.jsonl"
_CHAT_LOG = "chat_history.jsonl"
_CHUNK_ROLES = {"user_message_chunk": "user", "agent_message_chunk": "assistant"}
_IGNORED_UPDATES = re.compile(r"agent_thought_chunk|plan|\w+_update")
_EXIT_LINE = re.compile(r"exit: (?:(-?\d{1,10})|killed).*\n?")


def _read_store(store: AgentStore) -> Iterator[Conversation]:
    """Yield a session's conversation, from either its updates or its chat history."""
    folder = store.path.parent
    summary = store.read_other_json(folder / "summary.json")
    session_id = get_id(summary, "info", "id") or folder.name
    origin = get_id(summary, "parent_session_id")
    is_subagent = get_str(summary, "session_kind").startswith("subagent")
    conversation = store.new_conversation(
        session_id,
        cwd=get_str(summary, "info", "cwd") or _find_group_cwd(folder.parent),
        started=get_value(summary, "created_at"),
        parent=(origin or _find_parent_id(folder)) if is_subagent else "",
        subagent=session_id if is_subagent else "",
    )
    conversation.set_title(
        get_str(summary, "generated_title") or get_str(summary, "session_summary"),
        by_user=get_value(summary, "title_is_manual") is True,
    )
    state = conversation.state
    state.branch = get_str(summary, "head_branch")
    state.remote = get_str(summary, "git_remotes", 0)
    state.forked_from = "" if is_subagent else origin
    if store.path.name == _UPDATES_LOG:
        _read_updates(conversation, store)
    else:
        inherited_count = (get_int(summary, "inherited_prefix_len") or 0) if is_subagent else 0
        for item in islice(store.read_jsonl(), max(inherited_count, 0), None):
            _read_chat_item(conversation, item)
    if not state.strange_lines:
        store.allow_empty()
    yield conversation


def _find_group_cwd(group: Path) -> str:
    """Return a group's working directory, from its `.cwd` file or its URL-encoded name, or ""."""
    with suppress(OSError):
        return decode_lossy((group / ".cwd").read_bytes()).strip()
    return unquote(group.name) if "%" in group.name else ""


def _find_parent_id(folder: Path) -> str:
    """Return the id of the session that lists this session's folder as a subagent, or ""."""
    pattern = f"*/subagents/{glob.escape(folder.name)}"
    # A subagent that ran in a worktree is in another group than its parent.
    listings = chain(folder.parent.glob(pattern), folder.parents[1].glob(f"*/{pattern}"))
    return next((path.parents[1].name for path in listings), "")


def _clean_prompt(text: str) -> str:
    """Return the text that the user typed, without the context that Grok adds."""
    text = strip_tags(text, "system-reminder|system_reminder|user_info|git_status")
    return first_tag_text(text, "user_query") or text


def _parse_call(tool: str, arguments: object) -> list[Message]:
    """Convert a tool call to messages, unwrapping `use_tool`, by which Grok calls MCP tools."""
    arguments = maybe_json(arguments)
    if tool == "use_tool" and get_str(arguments, "tool_name"):
        tool = get_str(arguments, "tool_name")
        arguments = get_value(arguments, "tool_input")
    return calls.parse_tool_call(tool, arguments)


def _read_updates(conversation: Conversation, store: AgentStore) -> None:
    """Add the prompts, replies and tool calls of the updates log to the conversation."""
    stream = StreamBuffer(conversation)
    parent = conversation.state.parent
    for line in _load_merged_updates(store):
        update = get_dict(line, "params", "update")
        meta = get_dict(line, "params", "_meta")
        kind = get_str(update, "sessionUpdate")
        event_id = get_id(meta, "eventId")
        time = meta.get("agentTimestampMs") or line.get("timestamp")
        identity = event_id + get_id(meta, "agentTimestampMs")
        if parent and event_id.startswith(f"{parent}-"):  # A forked subagent starts with a copy.
            continue
        if role := _CHUNK_ROLES.get(kind):
            turn = (get_value(update, "_meta", "promptIndex"), meta.get("promptId"))
            stream.add(role, _chunk_text(update, role), time, identity, group_key=turn)
        elif kind == "tool_call":
            stream.flush()
            conversation.set_context(time)
            _read_call(conversation, update, identity)
        elif kind in ("turn_completed", "rewind_marker"):
            stream.flush()
            if update.get("stop_reason") == "cancelled":
                conversation.add_interruption(identity)
            else:
                conversation.end_turn()
        elif not (_IGNORED_UPDATES.fullmatch(kind) or get_str(line, "method").startswith("_x.ai/")):
            conversation.count_unknown(line)
    stream.flush()


def _load_merged_updates(store: AgentStore) -> list[dict[str, Any]]:
    """Return the log's lines, with each tool call's later updates merged into the call."""
    lines = []
    calls_by_id: dict[str, dict[str, Any]] = {}
    for line in store.read_jsonl():
        update = get_dict(line, "params", "update") or get_dict(line, "update")
        kind = get_str(update, "sessionUpdate")
        call_id = get_id(update, "toolCallId")
        if kind == "tool_call":
            name = get_str(update, "_meta", "x.ai/tool", "name")
            update["name"] = name or get_str(update, "title")
            calls_by_id[call_id] = update
        if kind != "tool_call_update":
            lines.append(line if "params" in line else {"params": line})
        elif call_id in calls_by_id:
            fields = ("rawInput", "rawOutput", "content", "status")
            calls_by_id[call_id].update({key: update[key] for key in fields if update.get(key)})
    return lines


def _chunk_text(update: dict[str, Any], role: str) -> str:
    """Return a streamed chunk's text, or "" if it is hidden, generated or a shell command."""
    flags = get_dict(update, "_meta")
    content_meta = get_dict(update, "content", "_meta")
    if flags.get("hideFromScrollback") or flags.get("hostTurn") or content_meta.get("bash_command"):
        return ""
    text = content_text(update.get("content"))
    if role == "user":
        return get_str(content_meta, "displayText") or _clean_prompt(text)
    return text


def _read_call(conversation: Conversation, call: dict[str, Any], identity: str) -> None:
    """Add a merged tool call of the updates log together with its result."""
    content = get_list(call, "content")
    tool = "user" if get_id(call, "toolCallId").startswith("bash-mode-") else call["name"]
    command = get_str(call, "rawInput", "command")
    if command and (tool == "user" or get_str(call, "rawOutput", "type") == "Bash"):
        messages = [tools.command_message(command, tool)]
    elif diffs := [block for block in content if get_str(block, "type") == "diff"]:
        messages = [_parse_diff_block(diff, call["name"]) for diff in diffs]
    else:
        messages = _parse_call(tool, call.get("rawInput"))
    conversation.add_call("", messages, identity)
    status = call.get("status")
    if status in ("completed", "failed"):
        output = content_text([get_value(block, "content") for block in content])
        exit_code = get_int(call, "rawOutput", "exit_code")
        conversation.add_result("", output, exit_code=exit_code, failed=status == "failed")
    else:  # Until the call ends, its content only describes it.
        conversation.add_result("", "")


def _parse_diff_block(diff: object, tool: str) -> Message:
    """Convert a tool call's diff block to an edit message with the old and new text."""
    new = get_str(diff, "newText")
    old = get_str(diff, "oldText")
    return Message("edit", get_str(diff, "path"), tool=tool, output=new, replaced=old)


def _read_chat_item(conversation: Conversation, item: dict[str, Any]) -> None:
    """Add an item of the model's chat history to the conversation, unless Grok generated it."""
    # The first format has `role`, and calls in OpenAI's shape.
    kind = get_str(item, "type") or get_str(item, "role")
    if kind in ("user", "assistant"):
        if item.get("synthetic_reason"):
            return
        tool_calls = [
            {"id": get_value(call, "id"), "function": get_dict(call, "function") or call}
            for call in get_list(item, "tool_calls")
        ]
        message = item | {"role": kind, "tool_calls": tool_calls}
        calls.read_openai_message(
            conversation, message, clean_prompt=_clean_prompt, parse_call=_parse_call
        )
    elif kind in ("tool_result", "tool"):
        output = content_text(item.get("content"))
        exit_code = None
        if exit_line := _EXIT_LINE.match(output):
            output = output[exit_line.end() :]
            exit_code = int(exit_line[1]) if exit_line[1] else None
        failed = exit_line is not None and exit_code != 0
        call_id = get_id(item, "tool_call_id")
        conversation.add_result(call_id, output, exit_code=exit_code, failed=failed)
    elif kind not in ("system", "reasoning", "backend_tool_call"):
        conversation.count_unknown(item)


def _is_best_copy(path: Path) -> bool:
    """Return False for a chat history if the updates log beside it has content."""
    updates = path.with_name(_UPDATES_LOG)
    return path == updates or not (updates.is_file() and updates.stat().st_size)


def _list_session_folders(environment: Environment) -> list[Path]:
    """Return Grok Build's `sessions` folders, under `GROK_HOME` and `~/.grok`."""
    configured = env_paths(environment, "GROK_HOME", subpath="sessions")
    return [*configured, environment.home / ".grok/sessions"]


AGENT = StoreAgent(
    roots=_list_session_folders,
    patterns=(f"*/*/{_UPDATES_LOG}", f"*/*/{_CHAT_LOG}"),
    read=_read_store,
    resume_template="grok --resume {}",
    related_files=lambda path: [path.with_name("summary.json")],
    is_best_copy=_is_best_copy,
)
