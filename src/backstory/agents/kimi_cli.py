"""kimi-cli, which came before Kimi Code: its wire log, or else the model's context."""

import re
from collections.abc import Iterator
from hashlib import md5
from pathlib import Path
from typing import Any

from backstory.agents import calls, loose, messages
from backstory.agents.entries import Message
from backstory.agents.store import AgentStore, Conversation
from backstory.agents.streamed import StreamBuffer

_OWN_WORDS = re.compile(r"(?s)\s*<(system|notification|git-context)\b[^>]*>.*?</\1>")
_COMPACTED = "<system>Previous context has been compacted"
_EXIT_CODE = re.compile(r"Command failed with exit code: (-?\d{1,10})")


def read_kimi_cli_session(store: AgentStore) -> Iterator[Conversation]:
    path = store.path
    is_flat = path.name not in ("wire.jsonl", "context.jsonl")
    subagent = path.parent.name if path.parents[1].name == "subagents" else ""
    folder = path.with_suffix("") if is_flat else path.parents[2 if subagent else 0]
    cwd, state = _cwd_of(store, folder.parent), store.read_other_json(folder / "state.json")
    conversation = store.new_conversation(folder.name, cwd=cwd, subagent=subagent)
    conversation.set_title(
        loose.get_str(state, "custom_title"), by_user=not loose.get_value(state, "title_generated")
    )
    threads = {"": _Wire(conversation)}
    for line in store.read_jsonl():
        if path.name != "wire.jsonl":
            read_kimi_message(conversation, line)
            continue
        event, thread = loose.get_dict(line, "message"), ""
        if event.get("type") == "SubagentEvent":
            about = loose.get_dict(event, "payload")
            ids = ("agent_id", "parent_tool_call_id", "task_tool_call_id")
            thread = next(filter(None, (loose.get_id(about, one) for one in ids)), "subagent")
            if about.get("agent_id"):  # Then it has a log of its own.
                continue
            event = loose.get_dict(about, "event")
            if thread not in threads:
                threads[thread] = _Wire(
                    store.new_conversation(folder.name, cwd=cwd, subagent=thread)
                )
        if loose.get_str(event, "type"):
            threads[thread].read(event, line.get("timestamp"))
        else:
            conversation.count_unknown(line)
    if path.name != "wire.jsonl" and not conversation.state.strange_lines:
        store.allow_empty()
    for wire in threads.values():
        wire.flush()
        yield wire.conversation


def _cwd_of(store: AgentStore, group: Path) -> str:
    """The folder is named by a hash of one of the paths that `kimi.json` lists."""
    for known in loose.get_list(store.read_other_json(group.parents[1] / "kimi.json"), "work_dirs"):
        path = loose.get_str(known, "path")
        if group.name.endswith(
            md5(path.encode(errors="replace"), usedforsecurity=False).hexdigest()
        ):
            return path
    return ""


class _Wire:
    """A reply comes in parts, and so may a call's arguments."""

    def __init__(self, conversation: Conversation) -> None:
        self.conversation, self._reply = conversation, StreamBuffer(conversation)
        self._call: tuple[str, str, str] | None = None
        self._arguments = ""

    def read(self, event: dict[str, Any], time: object) -> None:
        kind, payload = event["type"], loose.get_dict(event, "payload")
        identity = repr(time) if isinstance(time, float) and time % 1 else ""
        if kind == "ContentPart":
            self._flush_call()
            self._reply.add("assistant", loose.content_text(payload), time, identity)
        elif kind == "ToolCallPart":
            self._arguments += loose.get_str(payload, "arguments_part")
        elif kind == "StepRetry":
            self._reply.discard()
        elif kind in ("TurnBegin", "SteerInput", "StepBegin", "ToolCall", "ToolResult"):
            self.flush()
            self.conversation.set_context(time)
            if kind == "ToolCall":
                name = loose.get_str(payload, "function", "name")
                self._call = (loose.get_id(payload, "id"), name, identity)
                self._arguments = loose.get_str(payload, "function", "arguments")
            elif kind == "ToolResult":
                self._finish(loose.get_id(payload, "tool_call_id"), payload.get("return_value"))
            else:
                self.conversation.add_user(typed(payload.get("user_input")), identity)

    def flush(self) -> None:
        self._flush_call()
        self._reply.flush()

    def _flush_call(self) -> None:
        if self._call:
            (id, name, identity), self._call = self._call, None
            self.conversation.add_call(id, parse_kimi_call(name, self._arguments), identity)

    def _finish(self, id: str, result: object) -> None:
        output, remark = (
            loose.content_text(loose.get_value(result, "output")),
            loose.get_str(result, "message"),
        )
        failed = loose.get_value(result, "is_error") is True
        finish_kimi_call(
            self.conversation, id, f"{output}\n{remark}" if failed else output, failed=failed
        )


def typed(content: object) -> str:
    """The client's own words open a part, where a person's mention of such tags does not."""
    parts = [loose.content_text([one]) for one in loose.get_list(content) or [content]]
    if parts[0].startswith(_COMPACTED):
        return ""
    parts = [messages.strip_reminders(one) for one in parts]
    said = (one[own.end() :] if (own := _OWN_WORDS.match(one)) else one for one in parts)
    return "\n".join(filter(None, said))


def parse_kimi_call(name: str, arguments: object) -> list[Message]:
    given = loose.maybe_json(arguments)
    if name != "StrReplaceFile" or not (path := loose.get_str(given, "path")):
        return calls.parse_tool_call(name, given)
    edits = loose.get_list(given, "edit") or [loose.get_value(given, "edit")]
    new, old = ("\n".join(loose.get_str(one, side) for one in edits) for side in ("new", "old"))
    return [Message("edit", path, tool=name, output=new, replaced=old)]


def finish_kimi_call(conversation: Conversation, id: str, output: str, *, failed: bool) -> None:
    """A command that is sent to the background answers with its task, and has no code yet."""
    codes = _EXIT_CODE.findall(output) if failed else []
    is_done = not (failed or output.startswith("task_id: "))
    code = int(codes[-1]) if codes else 0 if is_done else None
    conversation.add_result(id, output.strip("\n"), exit_code=code, failed=failed)


def read_kimi_message(
    conversation: Conversation, message: dict[str, Any], identity: str = ""
) -> None:
    """One message of the model's context, as either client spells it."""
    role, content = loose.get_str(message, "role"), message.get("content")
    if role == "user":
        conversation.add_user(typed(content), identity)
    elif role == "assistant":
        if not (text := loose.content_text(content)).startswith(_COMPACTED):
            conversation.add_assistant(text, identity)
        for call in loose.get_list(message, "tool_calls") or loose.get_list(message, "toolCalls"):
            function = loose.get_dict(call, "function") or call
            entries = parse_kimi_call(
                loose.get_str(function, "name"), loose.get_value(function, "arguments")
            )
            conversation.add_call(loose.get_id(call, "id"), entries, identity)
    elif role == "tool":
        output = loose.content_text(content)
        failed = output.startswith("<system>ERROR") or message.get("isError") is True
        output = re.sub(r"(?s)\A<system>(.*?)</system>", r"\1" if failed else "", output)
        id = loose.get_id(message, "tool_call_id") or loose.get_id(message, "toolCallId")
        finish_kimi_call(conversation, id, output, failed=failed)
    elif role != "system" and not role.startswith("_"):
        conversation.count_unknown(message)


def is_best_kimi_log(path: Path) -> bool:
    """The context is read only where the wire log has no more than its header."""
    wire = path.with_name("wire.jsonl")
    if path.name != "context.jsonl" or not wire.is_file():
        return True
    with wire.open("rb") as file:
        return b'"message"' not in file.read(500)
