"""Read DeepSeek Harness: a JSONL log for each session, with a header and then events."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from backstory.agents import calls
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
from backstory.core.paths import Environment
from backstory.core.patterns import lazy_regex

_LOG_NAME = lazy_regex(r"session(?:\.v(?P<version>\d+))?\.jsonl(?P<zstd>\.zstd)?")
_EXIT_CODE = lazy_regex(r"\n?\[exit code: (-?\d{1,10})\]\s*\Z")
_UNFINISHED = lazy_regex(r"(?m)^\[(?:timed out|killed by)")
_MESSAGE_EVENTS = (
    "user/message",
    "assistant/message",
    "tool/call",
    "tool/result",
    "tool/code-dispatch",
)
_IGNORED_EVENTS = lazy_regex(
    r"(?:request|agent|assistant|session|compaction|turn|step|llm|hook|approval|command|todo|goal"
    r"|subagent|system|tool|tool-workflow)/.*|.*-chunks"
)


def _read_store(store: AgentStore) -> Iterator[Conversation]:
    """Yield the conversation of a session log, without the events that a subagent inherited."""
    events = store.read_jsonl()
    header = next(events, {})
    if header.get("type") != "session":  # The header is missing, and this is the first event.
        events = chain([header], events)
        header = {}
    origin = get_id(header, "parentSession")
    is_subagent = header.get("origin") == "subagent" or get_int(header, "delegationDepth")
    conversation = store.new_conversation(
        get_id(header, "id") or store.path.parent.name,
        cwd=get_str(header, "cwd"),
        started=header.get("createdAt"),
        parent=origin if is_subagent else "",
    )
    conversation.state.forked_from = "" if is_subagent else origin
    inherited_count = (get_int(header, "seedLength") or 0) if is_subagent else 0
    reply = StreamBuffer(conversation)
    for event in events:
        position = get_int(event, "seq" if "seq" in event else "seq0")
        if position is None or position >= inherited_count:
            _read_event(conversation, reply, event)
    reply.flush()
    if header and not conversation.state.strange_lines:
        store.allow_empty()
    yield conversation


def _read_event(conversation: Conversation, reply: StreamBuffer, event: dict[str, Any]) -> None:
    """Apply an event to the conversation, collecting streamed text in `reply`."""
    kind = get_str(event, "type")
    data = get_dict(event, "data")
    time = get_id(event, "time") or get_id(event, "time0")
    step = (data.get("turn"), data.get("step"))
    if kind == "text-chunks":
        text = "".join(piece for piece in get_list(data, "texts") if isinstance(piece, str))
        reply.add("assistant", text, time, identity=time, group_key=step)
    elif kind == "assistant/chunk" and get_str(data, "chunk", "type") == "text-delta":
        reply.add("assistant", get_str(data, "chunk", "text"), time, identity=time, group_key=step)
    elif kind == "llm/retry":
        reply.discard()
    elif kind in ("step/end", "turn/end"):
        reply.flush()
    elif kind == "session/title":
        source = get_str(data, "source", "kind")
        if source != "fallback":  # A fallback title is only the first prompt, cut short.
            conversation.set_title(get_str(data, "title"), by_user=source == "user")
    elif kind in _MESSAGE_EVENTS:
        if get_str(event, "surfaceOp", "op") == "replace":  # A summary, or a pruned copy.
            return
        if kind == "assistant/message":  # It repeats the streamed text.
            reply.discard()
        reply.flush()
        conversation.set_context(time)
        _read_message(conversation, kind, data, identity=time)
    elif not _IGNORED_EVENTS.fullmatch(kind):
        conversation.count_unknown(event)


def _read_message(
    conversation: Conversation, kind: str, data: dict[str, Any], identity: str
) -> None:
    """Add the prompt, reply, tool call or tool result that an event's data holds."""
    message = get_dict(data, "message") or data
    content = message.get("content")
    if kind == "user/message":
        source = get_str(message, "source", "kind")
        if source == "user" or (source == "coordinator" and conversation.state.subagent):
            conversation.add_user(content_text(content), identity)
    elif kind == "assistant/message":
        conversation.add_assistant(content_text(content), identity)
    elif kind == "tool/call":
        conversation.add_call(get_id(data, "callId"), _parse_call(data), identity)
    elif kind == "tool/code-dispatch":  # A call from the model's script, with its result.
        call_id = get_id(data, "subCallId")
        conversation.add_call(call_id, _parse_call(data), identity)
        _read_result(conversation, call_id, data)
    else:
        call_id = get_id(message, "source", "callId") or get_id(data, "callId")
        nested = [block for block in get_list(content) if get_str(block, "type") == "tool-result"]
        for result in nested or [message]:
            _read_result(conversation, get_id(result, "toolCallId") or call_id, result)


def _parse_call(call: dict[str, Any]) -> list[Message]:
    """Convert a DeepSeek tool call to messages, treating `pwsh` as a shell and `view` as a read."""
    tool = get_str(call, "name")
    arguments = maybe_json(call.get("arguments"))
    if tool == "str_replace_editor" and get_str(arguments, "command") == "view":
        return [Message("read", get_str(arguments, "path"), tool=tool)]
    messages = calls.parse_tool_call("bash" if tool == "pwsh" else tool, arguments)
    return [message._replace(tool=tool) for message in messages]


def _read_result(conversation: Conversation, call_id: str, result: object) -> None:
    """Close a call with its result, taking the exit code off the end of a command's output."""
    output = content_text(get_value(result, "content"))
    failed = get_value(result, "isError") is True
    exit_code = None
    call = conversation.pending_call(call_id)
    if call and call.role == "command":
        if match := _EXIT_CODE.search(output):
            output = output[: match.start()]
            exit_code = int(match[1])
        elif failed or _UNFINISHED.search(output[-300:]):
            failed = True
        elif not output.startswith("started background"):
            exit_code = 0
    conversation.add_result(call_id, output, exit_code=exit_code, failed=failed)


def _is_newest_log(path: Path) -> bool:
    """Return whether this log is in the newest format. Upgrades leave the older log beside it."""
    logs = filter(None, (_LOG_NAME.fullmatch(file.name) for file in path.parent.iterdir()))
    newest = max(logs, key=lambda log: (int(log["version"] or 0), bool(log["zstd"])), default=None)
    return newest is not None and newest[0] == path.name


def _find_roots(environment: Environment) -> list[Path]:
    """Return DeepSeek Harness's `sessions` folders, under `DSH_HOME` and `~/.dsh`."""
    configured = env_paths(environment, "DSH_HOME", subpath="sessions")
    return [*configured, environment.home / ".dsh/sessions"]


AGENT = StoreAgent(_find_roots, ("*/*/session*.jsonl*",), _read_store, is_best_copy=_is_newest_log)
