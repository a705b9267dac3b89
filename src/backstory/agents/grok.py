"""Grok Build: the updates that its screen was sent, or else the model's view of the chat."""

import glob
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from backstory.agents import calls, tools
from backstory.agents.calls import read_openai_message
from backstory.agents.message import Message
from backstory.agents.reader import first_tag_text, strip_tags
from backstory.agents.registry import StoreAgent
from backstory.agents.store_reader import AgentStore, Conversation, StreamBuffer, env_paths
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

_UPDATES, _CHAT = "updates.jsonl", "chat_history.jsonl"
_ROLES = {"user_message_chunk": "user", "agent_message_chunk": "assistant"}
_NOISE = re.compile(r"agent_thought_chunk|plan|\w+_update")
_EXIT = re.compile(r"exit: (?:(-?\d{1,10})|killed).*\n?")


def _read(store: AgentStore) -> Iterator[Conversation]:
    folder = store.path.parent
    summary = store.read_other_json(folder / "summary.json")
    id, origin = get_id(summary, "info", "id"), get_id(summary, "parent_session_id")
    is_subagent = get_str(summary, "session_kind").startswith("subagent")
    conversation = store.new_conversation(
        id or folder.name,
        cwd=get_str(summary, "info", "cwd") or _cwd_of(folder.parent),
        started=get_value(summary, "created_at"),
        parent=(origin or _parent_of(folder)) if is_subagent else "",
        subagent=(id or folder.name) if is_subagent else "",
    )
    conversation.set_title(
        get_str(summary, "generated_title") or get_str(summary, "session_summary"),
        by_user=get_value(summary, "title_is_manual") is True,
    )
    state = conversation.state
    state.branch = get_str(summary, "head_branch")
    state.remote = get_str(summary, "git_remotes", 0)
    state.forked_from = "" if is_subagent else origin
    if store.path.name == _UPDATES:
        _read_updates(conversation, store)
    else:
        inherited = (is_subagent and get_int(summary, "inherited_prefix_len")) or 0
        for item in islice(store.read_jsonl(), max(inherited, 0), None):
            _read_chat_item(conversation, item)
    if not state.strange_lines:
        store.allow_empty()
    yield conversation


def _cwd_of(group: Path) -> str:
    with suppress(OSError):
        return decode_lossy((group / ".cwd").read_bytes()).strip()
    return unquote(group.name) if "%" in group.name else ""


def _parent_of(folder: Path) -> str:
    """A session lists its subagents. One that ran in a worktree is in another group."""
    listed = f"*/subagents/{glob.escape(folder.name)}"
    found = chain(folder.parent.glob(listed), folder.parents[1].glob(f"*/{listed}"))
    return next((one.parents[1].name for one in found), "")


def _typed(text: str) -> str:
    text = strip_tags(text, "system-reminder|system_reminder|user_info|git_status")
    return first_tag_text(text, "user_query") or text


def _entries(name: str, given: object) -> list[Message]:
    given = maybe_json(given)
    if name == "use_tool" and get_str(given, "tool_name"):  # How it calls MCP tools.
        name, given = get_str(given, "tool_name"), get_value(given, "tool_input")
    return calls.parse_tool_call(name, given)


def _merged(store: AgentStore) -> list[dict[str, Any]]:
    """The log's lines, with each call's later updates folded into it."""
    lines, made = [], dict[str, dict[str, Any]]()
    for line in store.read_jsonl():
        update = get_dict(line, "params", "update") or get_dict(line, "update")
        kind, id = get_str(update, "sessionUpdate"), get_id(update, "toolCallId")
        if kind == "tool_call":
            name = get_str(update, "_meta", "x.ai/tool", "name") or get_str(update, "title")
            made[id], update["name"] = update, name
        if kind != "tool_call_update":
            lines.append(line if "params" in line else {"params": line})
        elif id in made:
            changes = ("rawInput", "rawOutput", "content", "status")
            made[id] |= {key: update[key] for key in changes if update.get(key)}
    return lines


def _read_updates(conversation: Conversation, store: AgentStore) -> None:
    speech, parent = StreamBuffer(conversation), conversation.state.parent
    for line in _merged(store):
        update, meta = (
            get_dict(line, "params", "update"),
            get_dict(line, "params", "_meta"),
        )
        kind, event = get_str(update, "sessionUpdate"), get_id(meta, "eventId")
        time = meta.get("agentTimestampMs") or line.get("timestamp")
        identity = event + get_id(meta, "agentTimestampMs")
        if parent and event.startswith(f"{parent}-"):  # A forked subagent starts with a copy.
            continue
        if kind in _ROLES:
            run = (get_value(update, "_meta", "promptIndex"), meta.get("promptId"))
            speech.add(_ROLES[kind], _said(update, _ROLES[kind]), time, identity, run)
        elif kind == "tool_call":
            speech.flush()
            conversation.set_context(time)
            _read_call(conversation, update, identity)
        elif kind in ("turn_completed", "rewind_marker"):
            speech.flush()
            conversation.end_turn(answered=update.get("stop_reason") != "cancelled")
        elif not (_NOISE.fullmatch(kind) or get_str(line, "method").startswith("_x.ai/")):
            conversation.count_unknown(line)
    speech.flush()


def _said(update: dict[str, Any], role: str) -> str:
    flags, about = get_dict(update, "_meta"), get_dict(update, "content", "_meta")
    if flags.get("hideFromScrollback") or flags.get("hostTurn") or about.get("bash_command"):
        return ""
    text = content_text(update.get("content"))
    return (get_str(about, "displayText") or _typed(text)) if role == "user" else text


def _read_call(conversation: Conversation, call: dict[str, Any], identity: str) -> None:
    name, content, status = call["name"], get_list(call, "content"), call.get("status")
    edits = [_edit(one, name) for one in content if get_str(one, "type") == "diff"]
    if get_id(call, "toolCallId").startswith("bash-mode-"):
        name = "user"
    is_shell = name == "user" or get_str(call, "rawOutput", "type") == "Bash"
    if is_shell and (command := get_str(call, "rawInput", "command")):
        entries = [tools.command_message(command, name)]
    else:
        entries = edits or _entries(name, call.get("rawInput"))
    conversation.add_call("", entries, identity)
    has_ended = status in ("completed", "failed")  # Until then, the content describes the call.
    conversation.add_result(
        "",
        content_text([get_value(one, "content") for one in content]) if has_ended else "",
        exit_code=get_int(call, "rawOutput", "exit_code") if has_ended else None,
        failed=status == "failed",
    )


def _edit(diff: object, tool: str) -> Message:
    path, new, old = (get_str(diff, one) for one in ("path", "newText", "oldText"))
    return Message("edit", path, tool=tool, output=new, replaced=old)


def _read_chat_item(conversation: Conversation, item: dict[str, Any]) -> None:
    """The first format has `role`, and calls in OpenAI's shape."""
    kind = get_str(item, "type") or get_str(item, "role")
    if kind in ("user", "assistant"):
        if not item.get("synthetic_reason"):
            made = [
                {
                    "id": get_value(one, "id"),
                    "function": get_dict(one, "function") or one,
                }
                for one in get_list(item, "tool_calls")
            ]
            message = item | {"role": kind, "tool_calls": made}
            read_openai_message(conversation, message, clean_prompt=_typed, parse_call=_entries)
    elif kind in ("tool_result", "tool"):
        output, code = content_text(item.get("content")), None
        if ending := _EXIT.match(output):
            output, code = output[ending.end() :], int(ending[1]) if ending[1] else None
        failed = ending is not None and code != 0
        conversation.add_result(get_id(item, "tool_call_id"), output, exit_code=code, failed=failed)
    elif kind not in ("system", "reasoning", "backend_tool_call"):
        conversation.count_unknown(item)


def _is_wanted(path: Path) -> bool:
    updates = path.with_name(_UPDATES)
    return path == updates or not (updates.is_file() and updates.stat().st_size)


def _roots(environment: Environment) -> list[Path]:
    moved = env_paths(environment, "GROK_HOME", subpath="sessions")
    return [*moved, environment.home / ".grok/sessions"]


AGENT = StoreAgent(
    _roots,
    (f"*/*/{_UPDATES}", f"*/*/{_CHAT}"),
    _read,
    "grok --resume {}",
    related_files=lambda path: [path.with_name("summary.json")],
    is_best_copy=_is_wanted,
)
