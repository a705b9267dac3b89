"""DeepSeek Harness: a header, then events. A newer format's log is written beside the older."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from backstory.agents import calls
from backstory.agents.message import Message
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
from backstory.core.paths import Environment

_LOG = re.compile(r"session(?:\.v(\d+))?\.jsonl(\.zstd)?")
_EXIT_CODE = re.compile(r"\n?\[exit code: (-?\d{1,10})\]\s*\Z")
_UNFINISHED = re.compile(r"(?m)^\[(?:timed out|killed by)")
_OF_TALK = ("user/message", "assistant/message", "tool/call", "tool/result", "tool/code-dispatch")
_NOISE = re.compile(
    r"(?:request|agent|assistant|session|compaction|turn|step|llm|hook|approval|command|todo|goal"
    r"|subagent|system|tool|tool-workflow)/.*|.*-chunks"
)


def _read(store: AgentStore) -> Iterator[Conversation]:
    events = store.read_jsonl()
    header = next(events, {})
    if header.get("type") != "session":
        events, header = store.read_jsonl(), {}
    origin = get_id(header, "parentSession")
    is_subagent = header.get("origin") == "subagent" or get_int(header, "delegationDepth")
    conversation = store.new_conversation(
        get_id(header, "id") or store.path.parent.name,
        cwd=get_str(header, "cwd"),
        started=header.get("createdAt"),
        parent=origin if is_subagent else "",
    )
    conversation.state.forked_from = "" if is_subagent else origin
    inherited = (is_subagent and get_int(header, "seedLength")) or 0
    reply = StreamBuffer(conversation)
    for event in events:
        place = get_int(event, "seq" if "seq" in event else "seq0")
        if place is None or place >= inherited:
            _read_event(conversation, reply, event)
    reply.flush()
    if header and not conversation.state.strange_lines:
        store.allow_empty()
    yield conversation


def _read_event(conversation: Conversation, reply: StreamBuffer, event: dict[str, Any]) -> None:
    kind, data = get_str(event, "type"), get_dict(event, "data")
    time = get_id(event, "time") or get_id(event, "time0")
    step = (data.get("turn"), data.get("step"))
    if kind == "text-chunks":
        pieces = (one for one in get_list(data, "texts") if isinstance(one, str))
        reply.add("assistant", "".join(pieces), time, time, step)
    elif kind == "assistant/chunk" and get_str(data, "chunk", "type") == "text-delta":
        reply.add("assistant", get_str(data, "chunk", "text"), time, time, step)
    elif kind == "llm/retry":
        reply.discard()
    elif kind in ("step/end", "turn/end"):
        reply.flush()
    elif kind == "session/title":
        by = get_str(data, "source", "kind")
        if by != "fallback":  # That is the first prompt, cut short.
            conversation.set_title(get_str(data, "title"), by_user=by == "user")
    elif kind in _OF_TALK:
        if get_str(event, "surfaceOp", "op") == "replace":  # A summary, or a pruned copy.
            return
        if kind == "assistant/message":
            reply.discard()
        reply.flush()
        conversation.set_context(time)
        _read_talk(conversation, kind, data, time)
    elif not _NOISE.fullmatch(kind):
        conversation.count_unknown(event)


def _read_talk(conversation: Conversation, kind: str, data: dict[str, Any], identity: str) -> None:
    message = get_dict(data, "message") or data
    content = message.get("content")
    if kind == "user/message":
        source = get_str(message, "source", "kind")
        if source == "user" or (source == "coordinator" and conversation.state.subagent):
            conversation.add_user(content_text(content), identity)
    elif kind == "assistant/message":
        conversation.add_assistant(content_text(content), identity)
    elif kind == "tool/call":
        conversation.add_call(get_id(data, "callId"), _entries(data), identity)
    elif kind == "tool/code-dispatch":  # A call from the model's script, with its result.
        conversation.add_call(id := get_id(data, "subCallId"), _entries(data), identity)
        _finish(conversation, id, data)
    else:
        id = get_id(message, "source", "callId") or get_id(data, "callId")
        nested = [one for one in get_list(content) if get_str(one, "type") == "tool-result"]
        for result in nested or [message]:
            _finish(conversation, get_id(result, "toolCallId") or id, result)


def _entries(call: dict[str, Any]) -> list[Message]:
    name, given = get_str(call, "name"), maybe_json(call.get("arguments"))
    if name == "str_replace_editor" and get_str(given, "command") == "view":
        return [Message("read", get_str(given, "path"), tool=name)]
    like = "bash" if name == "pwsh" else name
    return [one._replace(tool=name) for one in calls.parse_tool_call(like, given)]


def _finish(conversation: Conversation, id: str, result: object) -> None:
    output = content_text(get_value(result, "content"))
    failed, code = get_value(result, "isError") is True, None
    if (call := conversation.pending_call(id)) and call.role == "command":
        if found := _EXIT_CODE.search(output):
            output, code = output[: found.start()], int(found[1])
        elif not (failed := failed or _UNFINISHED.search(output[-300:]) is not None):
            code = None if output.startswith("started background") else 0
    conversation.add_result(id, output, exit_code=code, failed=failed)


def _is_wanted(path: Path) -> bool:
    found = filter(None, (_LOG.fullmatch(one.name) for one in path.parent.iterdir()))
    newest = max(found, key=lambda one: (int(one[1] or 0), bool(one[2])), default=None)
    return newest is not None and newest[0] == path.name


def _roots(environment: Environment) -> list[Path]:
    moved = env_paths(environment, "DSH_HOME", subpath="sessions")
    return [*moved, environment.home / ".dsh/sessions"]


AGENT = StoreAgent(_roots, ("*/*/session*.jsonl*",), _read, is_best_copy=_is_wanted)
