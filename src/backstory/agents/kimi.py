"""Read Kimi Code, and kimi-cli, which came before it.

Kimi Code keeps a wire log, which is a stream of events, for each agent of a session. Of kimi-cli's
sessions, the wire log is read, or else the messages of the model's context.
"""

import html
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from hashlib import md5
from pathlib import Path
from typing import Any

from backstory.agents import calls, tools
from backstory.agents.fields import first_tag_text
from backstory.agents.message import MID_TURN, Message
from backstory.agents.responses import RefusalForm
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
    get_list,
    get_str,
    get_value,
    maybe_json,
)
from backstory.core.paths import Environment
from backstory.core.patterns import lazy_regex

_CLIENT_NOTE = lazy_regex(r"(?s)\s*<(system|notification|git-context)\b[^>]*>.*?</\1>")
_SUMMARY_PREFIX = "<system>Previous context has been compacted"
_EXIT_CODE = lazy_regex(r"Command failed with exit code: (-?\d{1,10})")
_CLI_REFUSAL_FORM = RefusalForm(
    r"The tool call is rejected by the user\.", "User feedback:", own_tools="ExitPlanMode"
)
_IGNORED_TYPES = lazy_regex(
    r"(?:config|tools|mcp|llm|usage|permission|turn|goal|task|plan_mode|\w+_compaction)\..*"
    r"|context\.(?:undo|clear|apply_compaction)"
)


def _read_store(store: AgentStore) -> Iterator[Conversation]:
    """Yield the conversation of a Kimi Code wire log, or the conversations of a kimi-cli log."""
    if not _is_kimi_code_log(store.path):
        yield from _read_cli_log(store)
        return
    agent = store.path.parent.name
    folder = store.path.parents[2]
    state = get_dict(store.read_other_json(folder / "state.json"))
    conversation = store.new_conversation(
        folder.name,
        cwd=tools.first_string(state, "workDir", "cwd") or _look_up_cwd(folder),
        started=state.get("createdAt"),
        subagent="" if agent == "main" else agent,
    )
    is_custom_title = state.get("isCustomTitle") is True or state.get("titleKind") == "custom"
    conversation.set_title(get_str(state, "title"), by_user=is_custom_title)
    imported_from = _find_import_source(folder, get_dict(state, "custom"))
    if agent == "main":
        conversation.state.forked_from = get_id(state, "forkedFrom") or imported_from
    reply = StreamBuffer(conversation)
    refusals: dict[str, str] = {}  # By call id, what the person typed. The call may come later.
    for line in store.read_jsonl():
        kind = get_str(line, "type")
        time = get_id(line, "time")
        if kind == "context.append_loop_event":
            event = get_dict(line, "event")
            call_id = get_id(event, "toolCallId")
            if event.get("type") == "tool.result" and call_id in refusals:
                conversation.add_refusal(call_id, refusals.pop(call_id))
            _read_loop_event(conversation, reply, event, time)
        elif kind == "context.append_message":
            reply.flush()
            conversation.set_context(time)
            if time or not imported_from:  # Only imported messages have no time.
                _read_appended_message(conversation, get_dict(line, "message"), identity=time)
        elif kind == "permission.record_approval_result":
            if get_str(line, "result", "decision") == "rejected":
                refusals[get_id(line, "toolCallId")] = get_str(line, "result", "feedback")
        elif not _IGNORED_TYPES.fullmatch(kind):
            conversation.count_unknown(line)
    reply.flush()
    if not conversation.state.strange_lines:
        store.allow_empty()
    yield conversation


def _is_kimi_code_log(path: Path) -> bool:
    """Return whether a log is Kimi Code's, which lies under `agents/`, rather than kimi-cli's."""
    return path.parents[1].name == "agents"


def _look_up_cwd(session_folder: Path) -> str:
    """Return a session's working directory from Kimi Code's index of sessions, or ""."""
    with suppress(OSError):
        index = AgentStore("", session_folder.parents[2] / "session_index.jsonl", {})
        for line in index.read_jsonl():
            if line.get("sessionId") == session_folder.name:
                return get_str(line, "workDir")
    return ""


def _find_import_source(session_folder: Path, custom_state: object) -> str:
    """Return the id of the kimi-cli session that this session copies, if it still exists, or ""."""
    session_id = get_str(custom_state, "kimi_cli_session_id")
    if not re.fullmatch(r"[\w-]{1,100}", session_id):
        return ""
    # `Path.exists` would raise for a folder that we may not look in.
    if os.path.exists(get_str(custom_state, "kimi_cli_source_path")):  # noqa: PTH110
        return session_id
    default_root = session_folder.parents[2].parent / ".kimi/sessions"
    return session_id if any(default_root.glob(f"*/{session_id}")) else ""


def _read_loop_event(
    conversation: Conversation, reply: StreamBuffer, event: dict[str, Any], time: str
) -> None:
    """Add a tool call or result of Kimi Code's agent loop, or collect streamed text in `reply`."""
    kind = get_str(event, "type")
    if kind == "content.part":
        text = content_text(event.get("part"))
        reply.add("assistant", text, time, identity=time, group_key=event.get("stepUuid"))
        return
    reply.flush()
    conversation.set_context(time)
    call_id = get_id(event, "toolCallId")
    if kind == "tool.call":
        conversation.add_call(call_id, _parse_call(get_str(event, "name"), event.get("args")), time)
    elif kind == "tool.result":
        result = get_dict(event, "result")
        output = content_text(result.get("output"))
        last_line = output.rstrip().rpartition("\n")[2]
        is_error = result.get("isError", last_line.startswith("Command failed with exit code"))
        _add_result(conversation, call_id, output, failed=is_error is True)


def _read_appended_message(
    conversation: Conversation, message: dict[str, Any], identity: str
) -> None:
    """Add a Kimi Code message if it is conversation, a slash command or a shell command."""
    origin = get_dict(message, "origin")
    kind = get_str(origin, "kind")
    if kind in ("", "user") or (kind == "system_trigger" and origin.get("name") == "subagent"):
        _read_context_message(conversation, message, identity)
    elif origin.get("trigger") == "user-slash":
        name = tools.first_string(origin, "skillName", "commandName")
        arguments = tools.first_string(origin, "skillArgs", "commandArgs")
        conversation.add_user(f"/{name} {arguments}", identity)
    elif kind == "shell_command":  # The command and its output come in separate messages.
        text = content_text(message.get("content"))
        if command := html.unescape(first_tag_text(text, "bash-input")):
            conversation.end_turn()
            conversation.add_call("user", [tools.command_message(command, "user")], identity)
        else:
            stdout = html.unescape(first_tag_text(text, "bash-stdout"))
            stderr = html.unescape(first_tag_text(text, "bash-stderr"))
            output = "\n".join(filter(None, (stdout, stderr)))
            conversation.add_result("user", output, failed=origin.get("isError") is True)


def _read_cli_log(store: AgentStore) -> Iterator[Conversation]:
    """Yield the conversation of a kimi-cli log, then those of the subagents logged inside it."""
    path = store.path
    is_wire_log = path.name == "wire.jsonl"
    subagent = path.parent.name if path.parents[1].name == "subagents" else ""
    if is_wire_log or path.name == "context.jsonl":
        folder = path.parents[2] if subagent else path.parent
    else:  # The session is a single file, named by its id.
        folder = path.with_suffix("")
    cwd = _look_up_cli_cwd(store, folder.parent)
    state = store.read_other_json(folder / "state.json")
    conversation = store.new_conversation(folder.name, cwd=cwd, subagent=subagent)
    is_generated_title = get_value(state, "title_generated")
    conversation.set_title(get_str(state, "custom_title"), by_user=not is_generated_title)
    readers = {"": _CliWireReader(conversation)}  # By subagent; "" is the log's own agent.
    for line in store.read_jsonl():
        if not is_wire_log:
            _read_context_message(conversation, line)
            continue
        event = get_dict(line, "message")
        thread = ""
        if event.get("type") == "SubagentEvent":
            payload = get_dict(event, "payload")
            if payload.get("agent_id"):  # Then the subagent has a log of its own.
                continue
            keys = ("agent_id", "parent_tool_call_id", "task_tool_call_id")
            thread = next(filter(None, (get_id(payload, key) for key in keys)), "subagent")
            event = get_dict(payload, "event")
            if thread not in readers:
                child = store.new_conversation(folder.name, cwd=cwd, subagent=thread)
                readers[thread] = _CliWireReader(child)
        if get_str(event, "type"):
            readers[thread].read(event, line.get("timestamp"))
        else:
            conversation.count_unknown(line)
    if not (is_wire_log or conversation.state.strange_lines):
        store.allow_empty()
    for reader in readers.values():
        reader.flush()
        yield reader.conversation


def _look_up_cli_cwd(store: AgentStore, group: Path) -> str:
    """Return the working directory in `kimi.json` whose hash names the `group` folder, or ""."""
    for entry in get_list(store.read_other_json(group.parents[1] / "kimi.json"), "work_dirs"):
        path = get_str(entry, "path")
        path_hash = md5(path.encode(errors="replace"), usedforsecurity=False).hexdigest()
        if group.name.endswith(path_hash):
            return path
    return ""


class _CliWireReader:
    """Adds kimi-cli's wire events to a conversation, joining streamed replies and arguments."""

    def __init__(self, conversation: Conversation) -> None:
        self.conversation = conversation
        self._reply = StreamBuffer(conversation)
        self._call: tuple[str, str, str] | None = None  # The buffered call's id, tool, identity.
        self._arguments = ""

    def read(self, event: dict[str, Any], time: object) -> None:
        """Add the next event to the conversation, or buffer it if more parts may follow."""
        kind = event["type"]
        payload = get_dict(event, "payload")
        # A time in whole seconds is too coarse to identify a message.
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
                self._call = (get_id(payload, "id"), get_str(payload, "function", "name"), identity)
                self._arguments = get_str(payload, "function", "arguments")
            elif kind == "ToolResult":
                self._read_result(get_id(payload, "tool_call_id"), payload.get("return_value"))
            else:
                prompt = _extract_prompt(payload.get("user_input"))
                occasion = MID_TURN if kind == "SteerInput" else ""
                self.conversation.add_user(prompt, identity, occasion=occasion)

    def flush(self) -> None:
        """Add the buffered tool call and reply to the conversation."""
        self._flush_call()
        self._reply.flush()

    def _flush_call(self) -> None:
        """Add the pending tool call, if any, with the arguments streamed so far."""
        if self._call:
            call_id, tool, identity = self._call
            self._call = None
            self.conversation.add_call(call_id, _parse_call(tool, self._arguments), identity)

    def _read_result(self, call_id: str, result: object) -> None:
        """Close a call with its output, followed by the error message if it failed."""
        output = content_text(get_value(result, "output"))
        failed = get_value(result, "is_error") is True
        if failed:
            error = get_str(result, "message")  # The client's own, never a command's output.
            if self.conversation.add_if_refusal(call_id, error, _CLI_REFUSAL_FORM):
                return
            output += f"\n{error}"
        _add_result(self.conversation, call_id, output, failed=failed)


def _read_context_message(
    conversation: Conversation, message: dict[str, Any], identity: str = ""
) -> None:
    """Add a message of the model's context, as either client spells it, to the conversation."""
    role = get_str(message, "role")
    content = message.get("content")
    if role == "user":
        conversation.add_user(_extract_prompt(content), identity)
    elif role == "assistant":
        text = content_text(content)
        if not text.startswith(_SUMMARY_PREFIX):
            conversation.add_assistant(text, identity)
        for call in get_list(message, "tool_calls") or get_list(message, "toolCalls"):
            function = get_dict(call, "function") or call
            messages = _parse_call(get_str(function, "name"), get_value(function, "arguments"))
            conversation.add_call(get_id(call, "id"), messages, identity)
    elif role == "tool":
        output = content_text(content)
        failed = output.startswith("<system>ERROR") or message.get("isError") is True
        output = re.sub(r"(?s)\A<system>(.*?)</system>", r"\1" if failed else "", output)
        call_id = get_id(message, "tool_call_id") or get_id(message, "toolCallId")
        _add_result(conversation, call_id, output, failed=failed)
    elif role != "system" and not role.startswith("_"):
        conversation.count_unknown(message)


def _extract_prompt(content: object) -> str:
    """Return the text that the user typed, without Kimi's notes, or "" for a summary."""
    parts = [content_text([part]) for part in get_list(content) or [content]]
    if parts[0].startswith(_SUMMARY_PREFIX):
        return ""
    texts = []
    for part in map(calls.strip_reminders, parts):
        # Kimi's note opens a part, whereas a user's mention of such a tag does not.
        note = _CLIENT_NOTE.match(part)
        texts.append(part[note.end() :] if note else part)
    return "\n".join(filter(None, texts))


def _parse_call(tool: str, arguments: object) -> list[Message]:
    """Convert a Kimi tool call to messages, joining `StrReplaceFile`'s edits into one."""
    arguments = maybe_json(arguments)
    path = get_str(arguments, "path")
    if tool != "StrReplaceFile" or not path:
        return calls.parse_tool_call(tool, arguments)
    edits = get_list(arguments, "edit") or [get_value(arguments, "edit")]
    new = "\n".join(get_str(edit, "new") for edit in edits)
    old = "\n".join(get_str(edit, "old") for edit in edits)
    return [Message("edit", path, tool=tool, output=new, replaced=old)]


def _add_result(conversation: Conversation, call_id: str, output: str, *, failed: bool) -> None:
    """Close a call with the person's answers, or with its output and the exit code it implies."""
    call = conversation.pending_call(call_id)
    is_question = call and call.tool == "AskUserQuestion"
    if is_question and (answers := get_dict(maybe_json(output), "answers")):
        conversation.add_answers(call_id, [(text, get_str(answers, text)) for text in answers])
        return
    if failed:
        codes = _EXIT_CODE.findall(output)
        exit_code = int(codes[-1]) if codes else None
    else:  # A command that is sent to the background answers with its task, and has no code yet.
        exit_code = None if output.startswith("task_id: ") else 0
    conversation.add_result(call_id, output.strip("\n"), exit_code=exit_code, failed=failed)


def _is_best_copy(path: Path) -> bool:
    """Return False for a context file if the wire log beside it has more than a header."""
    wire_log = path.with_name("wire.jsonl")
    if path.name != "context.jsonl" or not wire_log.is_file():
        return True
    with wire_log.open("rb") as file:
        return b'"message"' not in file.read(500)


def _list_session_folders(environment: Environment) -> list[Path]:
    """Return the `sessions` folders of Kimi Code and kimi-cli, configured and default."""
    configured = env_paths(environment, "KIMI_CODE_HOME", "KIMI_SHARE_DIR", subpath="sessions")
    home = environment.home
    return [*configured, home / ".kimi-code/sessions", home / ".kimi/sessions"]


AGENT = StoreAgent(
    roots=_list_session_folders,
    patterns=(
        "*/*/agents/*/wire.jsonl",
        "*/*/wire.jsonl",
        "*/*/context.jsonl",
        "*/*/subagents/*/wire.jsonl",
        "*/*-*.jsonl",
    ),
    read=_read_store,
    resume_template="kimi --session {}",
    related_files=lambda path: [path.parents[2 if _is_kimi_code_log(path) else 0] / "state.json"],
    is_best_copy=_is_best_copy,
)
