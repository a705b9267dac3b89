"""Kimi Code: a wire log for each agent of a session. kimi-cli's sessions are read as its own."""

import html
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from hashlib import md5
from pathlib import Path
from typing import Any

from backstory.agents import calls, tools
from backstory.agents.calls import strip_reminders
from backstory.agents.message import Message
from backstory.agents.reader import first_tag_text
from backstory.agents.registry import StoreAgent
from backstory.agents.store_reader import AgentStore, Conversation, StreamBuffer, env_paths
from backstory.agents.tools import (
    content_text,
    get_dict,
    get_id,
    get_list,
    get_str,
    get_value,
    maybe_json,
)
from backstory.core.paths import Environment

# kimi-cli, which came before Kimi Code: its wire log, or else the model's context.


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
        get_str(state, "custom_title"), by_user=not get_value(state, "title_generated")
    )
    threads = {"": _Wire(conversation)}
    for line in store.read_jsonl():
        if path.name != "wire.jsonl":
            read_kimi_message(conversation, line)
            continue
        event, thread = get_dict(line, "message"), ""
        if event.get("type") == "SubagentEvent":
            about = get_dict(event, "payload")
            ids = ("agent_id", "parent_tool_call_id", "task_tool_call_id")
            thread = next(filter(None, (get_id(about, one) for one in ids)), "subagent")
            if about.get("agent_id"):  # Then it has a log of its own.
                continue
            event = get_dict(about, "event")
            if thread not in threads:
                threads[thread] = _Wire(
                    store.new_conversation(folder.name, cwd=cwd, subagent=thread)
                )
        if get_str(event, "type"):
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
    for known in get_list(store.read_other_json(group.parents[1] / "kimi.json"), "work_dirs"):
        path = get_str(known, "path")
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
        kind, payload = event["type"], get_dict(event, "payload")
        identity = repr(time) if isinstance(time, float) and time % 1 else ""
        if kind == "ContentPart":
            self._flush_call()
            self._reply.add("assistant", content_text(payload), time, identity)
        elif kind == "ToolCallPart":
            self._arguments += get_str(payload, "arguments_part")
        elif kind == "StepRetry":
            self._reply.discard()
        elif kind in ("TurnBegin", "SteerInput", "StepBegin", "ToolCall", "ToolResult"):
            self.flush()
            self.conversation.set_context(time)
            if kind == "ToolCall":
                name = get_str(payload, "function", "name")
                self._call = (get_id(payload, "id"), name, identity)
                self._arguments = get_str(payload, "function", "arguments")
            elif kind == "ToolResult":
                self._finish(get_id(payload, "tool_call_id"), payload.get("return_value"))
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
            content_text(get_value(result, "output")),
            get_str(result, "message"),
        )
        failed = get_value(result, "is_error") is True
        finish_kimi_call(
            self.conversation, id, f"{output}\n{remark}" if failed else output, failed=failed
        )


def typed(content: object) -> str:
    """The client's own words open a part, where a person's mention of such tags does not."""
    parts = [content_text([one]) for one in get_list(content) or [content]]
    if parts[0].startswith(_COMPACTED):
        return ""
    parts = [strip_reminders(one) for one in parts]
    said = (one[own.end() :] if (own := _OWN_WORDS.match(one)) else one for one in parts)
    return "\n".join(filter(None, said))


def parse_kimi_call(name: str, arguments: object) -> list[Message]:
    given = maybe_json(arguments)
    if name != "StrReplaceFile" or not (path := get_str(given, "path")):
        return calls.parse_tool_call(name, given)
    edits = get_list(given, "edit") or [get_value(given, "edit")]
    new, old = ("\n".join(get_str(one, side) for one in edits) for side in ("new", "old"))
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
    role, content = get_str(message, "role"), message.get("content")
    if role == "user":
        conversation.add_user(typed(content), identity)
    elif role == "assistant":
        if not (text := content_text(content)).startswith(_COMPACTED):
            conversation.add_assistant(text, identity)
        for call in get_list(message, "tool_calls") or get_list(message, "toolCalls"):
            function = get_dict(call, "function") or call
            entries = parse_kimi_call(get_str(function, "name"), get_value(function, "arguments"))
            conversation.add_call(get_id(call, "id"), entries, identity)
    elif role == "tool":
        output = content_text(content)
        failed = output.startswith("<system>ERROR") or message.get("isError") is True
        output = re.sub(r"(?s)\A<system>(.*?)</system>", r"\1" if failed else "", output)
        id = get_id(message, "tool_call_id") or get_id(message, "toolCallId")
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


_NOISE = re.compile(
    r"(?:config|tools|mcp|llm|usage|permission|turn|goal|task|plan_mode|\w+_compaction)\..*"
    r"|context\.(?:undo|clear|apply_compaction)"
)


def _is_new(path: Path) -> bool:
    return path.parents[1].name == "agents"


def _read(store: AgentStore) -> Iterator[Conversation]:
    if not _is_new(store.path):
        yield from read_kimi_cli_session(store)
        return
    agent, folder = store.path.parent.name, store.path.parents[2]
    state = get_dict(store.read_other_json(folder / "state.json"))
    conversation = store.new_conversation(
        folder.name,
        cwd=tools.first_string(state, "workDir", "cwd") or _indexed_cwd(folder),
        started=state.get("createdAt"),
        subagent="" if agent == "main" else agent,
    )
    is_chosen = state.get("isCustomTitle") is True or state.get("titleKind") == "custom"
    conversation.set_title(get_str(state, "title"), by_user=is_chosen)
    original = _imported_from(folder, get_dict(state, "custom"))
    if agent == "main":
        conversation.state.forked_from = get_id(state, "forkedFrom") or original
    reply = StreamBuffer(conversation)
    for line in store.read_jsonl():
        kind, time = get_str(line, "type"), get_id(line, "time")
        if kind == "context.append_loop_event":
            _read_event(conversation, reply, get_dict(line, "event"), time)
        elif kind == "context.append_message":
            reply.flush()
            conversation.set_context(time)
            if time or not original:  # Only imported messages have no time.
                _read_message(conversation, get_dict(line, "message"), time)
        elif not _NOISE.fullmatch(kind):
            conversation.count_unknown(line)
    reply.flush()
    if not conversation.state.strange_lines:
        store.allow_empty()
    yield conversation


def _indexed_cwd(folder: Path) -> str:
    with suppress(OSError):
        for line in AgentStore("", folder.parents[2] / "session_index.jsonl", {}).read_jsonl():
            if line.get("sessionId") == folder.name:
                return get_str(line, "workDir")
    return ""


def _imported_from(folder: Path, custom: object) -> str:
    """The kimi-cli session that this one copies, if it is still there to be read."""
    id = get_str(custom, "kimi_cli_session_id")
    if not re.fullmatch(r"[\w-]{1,100}", id):
        return ""
    usual = (folder.parents[2].parent / ".kimi/sessions").glob(f"*/{id}")
    is_there = os.path.exists(get_str(custom, "kimi_cli_source_path")) or any(usual)  # noqa: PTH110 (Path's raises where it may not look)
    return id if is_there else ""


def _read_event(
    conversation: Conversation, reply: StreamBuffer, event: dict[str, Any], time: str
) -> None:
    kind, id = get_str(event, "type"), get_id(event, "toolCallId")
    if kind == "content.part":
        reply.add("assistant", content_text(event.get("part")), time, time, event.get("stepUuid"))
        return
    reply.flush()
    conversation.set_context(time)
    if kind == "tool.call":
        entries = parse_kimi_call(get_str(event, "name"), event.get("args"))
        conversation.add_call(id, entries, time)
    elif kind == "tool.result":
        result = get_dict(event, "result")
        output = content_text(result.get("output"))
        last = output.rstrip().rpartition("\n")[2]
        failed = result.get("isError", last.startswith("Command failed with exit code")) is True
        finish_kimi_call(conversation, id, output, failed=failed)


def _read_message(conversation: Conversation, message: dict[str, Any], identity: str) -> None:
    origin = get_dict(message, "origin")
    kind = get_str(origin, "kind")
    if kind in ("", "user") or (kind == "system_trigger" and origin.get("name") == "subagent"):
        read_kimi_message(conversation, message, identity)
    elif origin.get("trigger") == "user-slash":
        name = tools.first_string(origin, "skillName", "commandName")
        given = tools.first_string(origin, "skillArgs", "commandArgs")
        conversation.add_user(f"/{name} {given}", identity)
    elif kind == "shell_command":
        text = content_text(message.get("content"))
        command, *streams = (
            html.unescape(first_tag_text(text, f"bash-{one}"))
            for one in ("input", "stdout", "stderr")
        )
        if command:
            conversation.end_turn()
            conversation.add_call("user", [tools.command_message(command, "user")], identity)
        else:
            output = "\n".join(filter(None, streams))
            conversation.add_result("user", output, failed=origin.get("isError") is True)


def _roots(environment: Environment) -> list[Path]:
    moved = env_paths(environment, "KIMI_CODE_HOME", "KIMI_SHARE_DIR", subpath="sessions")
    return [*moved, *(environment.home / one / "sessions" for one in (".kimi-code", ".kimi"))]


AGENT = StoreAgent(
    _roots,
    (
        "*/*/agents/*/wire.jsonl",
        "*/*/wire.jsonl",
        "*/*/context.jsonl",
        "*/*/subagents/*/wire.jsonl",
        "*/*-*.jsonl",
    ),
    _read,
    "kimi --session {}",
    related_files=lambda path: [path.parents[2 if _is_new(path) else 0] / "state.json"],
    is_best_copy=is_best_kimi_log,
)
