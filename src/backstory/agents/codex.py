"""Codex: `~/.codex/{sessions,archived_sessions}/**/rollout-*.jsonl`, perhaps compressed.

There are three generations. The newest (`history_mode: paginated`) logs finished items. The one
before logs each message twice, as an event and as a model item. The oldest has only bare model
items, with no envelope and no times.
"""

import re
import shlex
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

import msgspec

from backstory.agents import tools
from backstory.agents.message import Message, Role
from backstory.agents.reader import LineReader, ReaderState, first_tag_text, hash64, text_blocks
from backstory.agents.registry import LogAgent
from backstory.core.paths import Environment

# The arguments and the results of Codex's tools, in each shape that they have had.


_RESULT_HEADER = re.compile(
    r"(?s)(?:Command: .*?\n(?=Chunk ID))?"
    r"(?:(?:Chunk ID|Wall time|Original token count|Total output lines): [^\n]*\n"
    r"|(?:Exit code:|Process exited with code) (?P<exit>-?\d+)\n"
    r"|Process running with session ID (?P<running>\d+)\n)+Output:\n?"
)


def parse_codex_arguments(arguments: object) -> object:
    try:
        return msgspec.json.decode(arguments) if isinstance(arguments, str) else arguments
    except ValueError:
        return arguments


def codex_command_line(command: object) -> str:
    """The text that was given to the shell, without the `bash -lc` around it."""
    if not isinstance(command, list):
        return command if isinstance(command, str) else ""
    words = [str(word) for word in command]
    if len(words) >= 3 and words[-2].lower() in ("-c", "-lc", "-command", "/c"):
        program = PurePosixPath(words[0].replace("\\", "/")).stem.lower()
        if program.endswith("sh") or program in ("powershell", "cmd"):
            return words[-1]
    return shlex.join(words)


def parse_codex_shell_call(arguments: dict[str, Any], name: str) -> list[Message]:
    command = arguments.get("cmd") or arguments.get("command")
    line = codex_command_line(command)
    if "apply_patch" in line and "*** Begin Patch" in line:
        patch = str(command[-1]) if isinstance(command, list) else line
        patch, _, after = patch.rpartition("*** End Patch")
        if edits := tools.patch_messages(patch, "apply_patch"):
            rest = after.lstrip("\r\n").partition("\n")[2].strip()  # What follows the heredoc.
            return edits + ([tools.command_message(rest, name)] if rest else [])
    return [tools.command_message(line, name, tools.first_string(arguments, "workdir"))]


def parse_codex_file_change(path: str, change: object) -> Message:
    if diff := tools.first_string(change, "unified_diff"):
        return tools.diff_message(path, diff, "apply_patch")
    content = tools.first_string(change, "content")
    if tools.first_string(change, "type") == "delete":
        return Message("edit", path, tool="apply_patch", replaced=content)
    return Message("edit", path, tool="apply_patch", output=content)


def parse_codex_result(raw: object) -> tuple[str, int | None, str | None]:
    """A result's output, its exit code, and its process if that is still running."""
    output = "\n".join(text_blocks(raw.get("content") if isinstance(raw, dict) else raw))
    if output.startswith('{"output"') and isinstance(
        wrapped := parse_codex_arguments(output), dict
    ):
        metadata = wrapped.get("metadata")
        code = metadata.get("exit_code") if isinstance(metadata, dict) else None
        return tools.first_string(wrapped, "output"), code if isinstance(code, int) else None, None
    code = process = None
    while header := _RESULT_HEADER.match(output):  # A patch run by the shell has two.
        output, process = output[header.end() :], header["running"]
        code = int(header["exit"]) if header["exit"] else code
    return output, code, process


_SHELL_TOOLS = ("shell", "shell_command", "exec_command", "container.exec", "local_shell")
_BOOKKEEPING = ("compacted", "world_state", "token_usage_record", "reasoning", "agent_reasoning")
_ID_IN_NAME = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_CLIENT_TEXT = re.compile(
    r"(?s)\s*(?:# AGENTS\.md instructions|</?image\b[^>]*>\s*$|<([\w-]+)[ >].*</\1>\s*$)"
)
_CLIENT_EVENT = ("<environment_context>", "<user_instructions>", "<turn_aborted>", "<skill>",
                 "<subagent_notification>", "<goal_context>", "<hook_prompt")  # fmt: skip


class _Payload(msgspec.Struct):
    """Fields are `Any` where payloads of different types give one name different shapes."""

    type: str = ""
    id: Any = None
    timestamp: Any = None
    cwd: Any = None
    git: Any = None
    source: Any = None
    history_mode: Any = None
    forked_from_id: str | None = None
    parent_thread_id: str | None = None
    subagent_history_start_ordinal: int | None = None
    turn_id: str | None = None
    thread_name: str | None = None
    item: dict[str, Any] | None = None
    role: Any = None
    content: Any = None
    message: Any = None
    phase: Any = None
    name: Any = None
    namespace: str | None = None
    call_id: str | None = None
    arguments: Any = None
    input: Any = None
    action: Any = None
    output: Any = None
    exit_code: int | None = None
    aggregated_output: str | None = None


class _Record(_Payload):
    ordinal: int | None = None
    payload: _Payload | None = None
    metadata: Any = None


class _State(ReaderState):
    paginated: bool = False
    own_from_ordinal: int = 0
    lineage: str = ""
    """The oldest thread whose history this one replays, so that copies get the same keys."""
    chain: int = 0
    """A hash of the turn so far. A replay has new times, so position stands in for them."""
    has_user_events: bool = False
    twin: int = 0
    """The hash that the second copy of the last message will have."""


class CodexReader(LineReader[_State, _Record]):
    state_type = _State
    decoder = msgspec.json.Decoder(_Record)

    def __init__(self, agent: str, path: Path, saved: bytes | None, modified: int) -> None:
        super().__init__(agent, path, saved, modified)
        self._running: dict[str, str] = {}  # A slow command's process, and the call that began it.
        self._polls: dict[str, str] = {}  # A `write_stdin` call, and the process it asks about.

    def read(self, record: _Record) -> None:
        state, payload = self.state, record.payload or record
        if record.type == "session_meta" or (not record.type and record.id and not state.session):
            self._read_header(payload, record.timestamp)
            return
        if not state.session:
            found = _ID_IN_NAME.search(self.path.name)
            state.session = state.lineage = found[0] if found else self.path.name.split(".")[0]
        if (record.ordinal or 0) < state.own_from_ordinal:
            return
        self.set_context(record.timestamp)
        if record.type == "turn_context":
            self.set_context(None, _folder(payload.cwd))
        elif record.type == "event_msg":
            self._read_event(payload)
        elif record.type == "response_item" or record.payload is None:
            is_summary = (
                isinstance(record.metadata, dict) and "compaction_output" in record.metadata
            )
            if not is_summary:
                self._read_model_item(payload)
        elif record.type not in _BOOKKEEPING:
            self.count_unknown()

    def _read_header(self, header: _Payload, timestamp: object) -> None:
        state = self.state
        thread = header.id if isinstance(header.id, str) else ""
        if state.session:  # A parent's header, at the start of a replay.
            if thread != state.session:
                state.lineage = header.forked_from_id or thread
            return
        state.session = thread
        state.lineage = header.forked_from_id or thread
        state.paginated = header.history_mode == "paginated"
        state.own_from_ordinal = header.subagent_history_start_ordinal or 0
        state.remote = tools.first_string(header.git, "repository_url")
        spawn = header.source.get("subagent") if isinstance(header.source, dict) else None
        spawned_by = spawn.get("thread_spawn") if isinstance(spawn, dict) else None
        state.parent = header.parent_thread_id or tools.first_string(spawned_by, "parent_thread_id")
        if state.parent or spawn:
            state.subagent = thread
        else:
            state.forked_from = header.forked_from_id or ""
        branch = tools.first_string(header.git, "branch")
        self.set_context(header.timestamp or timestamp, _folder(header.cwd), branch)

    def _identity(self, what: str) -> str:
        self.state.chain = hash64(str(self.state.chain), what)
        return f"{self.state.lineage}/{self.state.chain}"

    def _read_event(self, event: _Payload) -> None:
        if event.type == "item_completed" and self.state.paginated:
            self._read_finished_item(event.item or {})
        elif event.type == "task_started":
            self.end_turn()
            if event.turn_id:
                self.state.chain = hash64(event.turn_id)
        elif event.type in ("task_complete", "turn_aborted"):
            self.end_turn(answered=event.type == "task_complete")
        elif event.type == "thread_name_updated":
            self.set_title(event.thread_name)
        elif self.state.paginated:
            return
        elif event.type == "user_message" and isinstance(event.message, str):
            self.state.has_user_events = True
            self._say_once("user", _typed(event.message), "event", None)
        elif event.type == "agent_message" and isinstance(event.message, str):
            self._say_once("assistant", event.message, "event", event.phase)
        elif event.type == "exec_command_end" and event.call_id in self._running.values():
            output = event.aggregated_output or ""
            self.add_result(event.call_id or "", output, exit_code=event.exit_code)

    def _say(self, role: Role, text: str, phase: object) -> None:
        if text.strip():
            if role == "user":
                self.end_turn()
            final = phase == "final_answer" if phase or role == "user" else None
            self.add_text(role, text, self._identity(text[:200]), final=final)

    def _say_once(self, role: Role, text: str, channel: str, phase: object) -> None:
        if not (text := text.strip()):
            return
        if self.state.twin == hash64(role, channel, text):
            self.state.twin = 0
        else:
            self.state.twin = hash64(role, "item" if channel == "event" else "event", text)
            self._say(role, text, phase)

    # The newest generation.

    def _read_finished_item(self, item: dict[str, Any]) -> None:
        kind, failed = item.get("type"), item.get("status") in ("failed", "declined")
        if kind == "UserMessage":
            self._say("user", _typed("\n".join(text_blocks(item.get("content")))), None)
        elif kind == "AgentMessage":
            self._say("assistant", "\n".join(text_blocks(item.get("content"))), item.get("phase"))
        elif kind == "Plan":
            self._say("assistant", tools.first_string(item, "text"), None)
        elif kind == "CommandExecution":
            tool = "user" if item.get("source") == "user_shell" else "exec_command"
            call = tools.command_message(
                codex_command_line(item.get("command")), tool, _folder(item.get("cwd"))
            )
            code = item.get("exit_code")
            output = tools.first_string(item, "aggregated_output")
            self._finished([call], output, code if isinstance(code, int) else None, failed)
        elif kind == "FileChange" and isinstance(changes := item.get("changes"), dict):
            self._finished(
                [parse_codex_file_change(*change) for change in changes.items()],
                "",
                None,
                failed,
            )
        elif kind == "McpToolCall":
            name = f"mcp__{item.get('server')}__{item.get('tool')}"
            result = item.get("result")
            output = "\n".join(
                text_blocks(result.get("content") if isinstance(result, dict) else "")
            )
            self._finished([tools.tool_message(item.get("arguments"), name)], output, None, failed)
        elif kind == "WebSearch":
            self._finished([tools.tool_message(item.get("query"), "web_search")], "", None, failed)
        elif kind not in ("Reasoning", "HookPrompt"):
            self.count_unknown()

    def _finished(self, calls: list[Message], output: str, code: int | None, failed: bool) -> None:
        self.add_call("", calls, self._identity("call"))
        self.add_result("", output, exit_code=code, failed=failed)

    # The two older ones.

    def _read_model_item(self, item: _Payload) -> None:
        call_id = item.call_id or ""
        if self.state.paginated:
            # These calls have no finished item that holds their arguments.
            if item.type == "function_call" and item.name in ("spawn_agent", "update_plan"):
                call = tools.tool_message(parse_codex_arguments(item.arguments), item.name)
                self.add_call(None, [call], self._identity(call_id))
            elif item.type == "message" and item.role == "assistant":
                self.count_unknown()  # Harmless while its finished item keeps coming.
        elif item.type == "message":
            self._read_message(item)
        elif item.type in ("function_call", "custom_tool_call", "local_shell_call"):
            self._read_call(item, call_id)
        elif item.type in ("function_call_output", "custom_tool_call_output"):
            self._read_result(call_id, item.output)
        elif item.type == "web_search_call" and tools.first_string(item.action, "query"):
            self._finished(
                [tools.tool_message(item.action["query"], "web_search")], "", None, False
            )
        elif item.type not in _BOOKKEEPING:
            self.count_unknown()

    def _read_message(self, message: _Payload) -> None:
        texts = list(text_blocks(message.content))
        if message.role == "assistant":
            self._say_once("assistant", "\n".join(texts), "item", message.phase)
        elif message.role == "user" and not self.state.has_user_events:
            if not self.state.cwd:
                self.set_context(None, first_tag_text("".join(texts), "cwd"))
            typed = "\n".join(text for text in texts if not _CLIENT_TEXT.match(text))
            self._say_once("user", _typed(typed), "item", None)

    def _read_call(self, item: _Payload, call_id: str) -> None:
        name = item.name if isinstance(item.name, str) else "local_shell"
        arguments = parse_codex_arguments(item.arguments) or item.input or item.action
        fields = arguments if isinstance(arguments, dict) else {}
        if name == "write_stdin":
            self._polls[call_id] = str(fields.get("session_id"))
            return
        if name == "apply_patch":
            patch = arguments if isinstance(arguments, str) else tools.first_string(fields, "input")
            calls = tools.patch_messages(patch, name)
        elif name in _SHELL_TOOLS:
            calls = parse_codex_shell_call(fields, name)
        else:
            calls = [tools.tool_message(arguments, "__".join(filter(None, (item.namespace, name))))]
        self.add_call(call_id, calls, self._identity(call_id))

    def _read_result(self, call_id: str, raw: object) -> None:
        output, exit_code, process = parse_codex_result(raw)
        polled = self._polls.pop(call_id, None)
        call_id = self._running.get(polled, "") if polled else call_id
        if not (call := self.pending_call(call_id)):
            return
        if polled:
            output = call.output + output
        if process:
            self._running[process] = call_id
            self.update_call(call_id, output=output)
        else:
            refused = call.role == "edit" and exit_code is None and "Success" not in output[:200]
            self.add_result(call_id, output, exit_code=exit_code, failed=refused)


def _typed(text: str) -> str:
    """Editors put a preamble about open and mentioned files before the request."""
    text = text.strip()
    if text.startswith("# "):
        text = text.split("## My request for Codex:", 1)[-1]
    return "" if text.startswith(_CLIENT_EVENT) else text


def _folder(value: object) -> str:
    if not isinstance(value, str):
        return ""
    if not value.startswith("file://"):
        return value
    return re.sub(r"^/(?=[A-Za-z]:)", "", unquote(value.removeprefix("file://")))


def codex_config_folder(environment: Environment) -> Path:
    return environment.path_from_variable("CODEX_HOME") or environment.home / ".codex"


AGENT = LogAgent(
    roots=lambda env: [
        folder / name
        for folder in (codex_config_folder(env), env.home / ".codex")
        for name in ("sessions", "archived_sessions")
    ],
    is_transcript=lambda name: name.endswith((".jsonl", ".jsonl.zst")),
    reader=CodexReader,
    resume_template="codex resume {}",
)
