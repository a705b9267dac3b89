"""Read Codex's `~/.codex/{sessions,archived_sessions}/**/rollout-*.jsonl`, perhaps compressed.

The format has three generations. The newest (`history_mode: paginated`) logs finished items. The
one before logs each message twice, as an event and as a model item. The oldest has only bare model
items, with no envelope and no times.
"""

import shlex
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

import msgspec

from backstory.agents import codex_responses, tools
from backstory.agents.codex_titles import THREAD_ID, find_thread_name
from backstory.agents.fields import first_tag_text, text_blocks
from backstory.agents.message import CLIENT, MID_TURN, Message, Role
from backstory.agents.prompts import ATTENDED, HEADLESS
from backstory.agents.reader import LineReader, LogAgent
from backstory.agents.recorder import KEY_TEXT_CHARS, ReaderState, hash64
from backstory.agents.tools import get_str, get_value
from backstory.core.paths import Environment, strip_slash_before_drive
from backstory.core.patterns import lazy_regex

_RESULT_HEADER = lazy_regex(
    r"(?s)(?:Command: .*?\n(?=Chunk ID))?"
    r"(?:(?:Chunk ID|Wall time|Original token count|Total output lines): [^\n]*\n"
    r"|(?:Exit code:|Process exited with code) (?P<exit>-?\d+)\n"
    r"|Process running with session ID (?P<running>\d+)\n)+Output:\n?"
)
_SHELL_TOOLS = ("shell", "shell_command", "exec_command", "container.exec", "local_shell")
_IGNORED_TYPES = ("compacted", "world_state", "token_usage_record", "reasoning", "agent_reasoning")
# By the header's `source`. Editors and launchers all give `vscode`, which therefore tells nothing.
_ATTENDANCE = {"cli": ATTENDED, "exec": HEADLESS, "mcp": HEADLESS}
_ACCEPT_PLAN_BUTTON = "Implement the plan."
# A block or a message that matches one of these was written by the client, not typed by a person.
_CLIENT_BLOCK = lazy_regex(
    r"(?s)\s*(?:# AGENTS\.md instructions|</?image\b[^>]*>\s*$|<([\w-]+)[ >].*</\1>\s*$)"
)
_CLIENT_PREFIXES = ("<environment_context>", "<user_instructions>", "<turn_aborted>", "<skill>",
                    "<subagent_notification>", "<goal_context>", "<hook_prompt")  # fmt: skip


class _Payload(msgspec.Struct):
    """The body of a record of any type. A field is `Any` if its shape depends on the type."""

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
    reason: Any = None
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
    """One line. The oldest generation has no `payload`, and puts its fields here."""

    ordinal: int | None = None
    payload: _Payload | None = None
    metadata: Any = None


class _State(ReaderState):
    """What the reader must remember about a Codex log to resume where it stopped."""

    paginated: bool = False
    own_from_ordinal: int = 0
    """Records before this ordinal are a subagent's copy of its parent's history."""
    lineage: str = ""
    """The oldest thread whose history this one replays, so that copies get the same keys."""
    chain: int = 0
    """A hash of the turn so far. A replay has new times, so position stands in for them."""
    has_user_events: bool = False
    twin: int = 0
    """The hash that the second copy of the last message will have."""
    is_turn_open: bool = False
    """Whether a turn has started and not ended. The oldest logs do not say."""
    has_turn_prompt: bool = False


class CodexReader(LineReader[_State, _Record]):
    """Turns the lines of a Codex rollout log into a session's messages."""

    version = 2
    state_type = _State
    decoder = msgspec.json.Decoder(_Record)

    def __init__(self, agent: str, path: Path, saved_state: bytes | None, modified: int) -> None:
        super().__init__(agent, path, saved_state, modified)
        self._running: dict[str, str] = {}  # A slow command's process -> the call that began it.
        self._polls: dict[str, str] = {}  # A `write_stdin` call -> the process that it polls.
        self._latest_name = find_thread_name(str(path))
        self.set_title(self._latest_name)

    def read(self, record: _Record) -> None:
        """Read a header, a turn's context, an event or a model item."""
        state = self.state
        payload = record.payload or record
        if record.type == "session_meta" or (not record.type and record.id and not state.session):
            self._read_header(payload, record.timestamp)
            return
        if not state.session:
            match = THREAD_ID.search(self.path.name)
            state.session = state.lineage = match[0] if match else self.path.name.split(".")[0]
        if (record.ordinal or 0) < state.own_from_ordinal:
            return
        self.set_context(record.timestamp)
        if record.type == "turn_context":
            self.set_context(None, cwd=_parse_cwd(payload.cwd))
        elif record.type == "event_msg":
            self._read_event(payload)
        elif record.type == "response_item" or record.payload is None:
            if isinstance(record.metadata, dict) and "compaction_output" in record.metadata:
                return  # A summary of earlier messages.
            if state.paginated:
                self._read_paginated_model_item(payload)
            else:
                self._read_model_item(payload)
        elif record.type not in _IGNORED_TYPES:
            self.count_unknown()

    def _read_header(self, header: _Payload, timestamp: object) -> None:
        """Set the session's id, origin and context. A later header only changes the lineage."""
        state = self.state
        thread = header.id if isinstance(header.id, str) else ""
        if state.session:  # A parent's header, at the start of a replay.
            if thread != state.session:
                state.lineage = header.forked_from_id or thread
            return
        state.session = thread
        state.lineage = header.forked_from_id or thread
        state.paginated = header.history_mode == "paginated"
        state.attendance = _ATTENDANCE.get(get_str(header.source), "")
        state.own_from_ordinal = header.subagent_history_start_ordinal or 0
        state.remote = get_str(header.git, "repository_url")
        subagent_source = get_value(header.source, "subagent")
        spawned_by = get_str(subagent_source, "thread_spawn", "parent_thread_id")
        state.parent = header.parent_thread_id or spawned_by
        if state.parent or subagent_source:
            state.subagent = thread
        else:
            state.forked_from = header.forked_from_id or ""
        branch = get_str(header.git, "branch")
        self.set_context(header.timestamp or timestamp, _parse_cwd(header.cwd), branch)

    def _next_identity(self, content: str) -> str:
        """Add `content` to the hash of the turn so far, and return an identity made from that."""
        self.state.chain = hash64(str(self.state.chain), content)
        return f"{self.state.lineage}/{self.state.chain}"

    def _make_side_identity(self, name: str) -> str:
        """Return an identity that leaves the hash of the turn, and so all later keys, as it is.

        Tombstones hold those keys. Use this for a kind of message that was not read before.
        """
        return f"{self.state.lineage}/{self.state.chain}/{name}"

    def _read_event(self, event: _Payload) -> None:
        """Read an `event_msg`: a turn's start or end, a title, a message or a finished item."""
        if event.type == "item_completed" and self.state.paginated:
            self._read_finished_item(event.item or {})
        elif event.type == "task_started":
            self.end_turn()
            self.state.is_turn_open, self.state.has_turn_prompt = True, False
            if event.turn_id:
                self.state.chain = hash64(event.turn_id)
        elif event.type in ("task_complete", "turn_aborted"):
            self.end_turn(answered=event.type == "task_complete")
            self.state.is_turn_open = False
            if event.reason == "interrupted":
                self.add_interruption(self._make_side_identity("interruption"))
        elif event.type == "thread_name_updated":
            self.set_title(self._latest_name or event.thread_name)
        elif self.state.paginated:
            return
        elif event.type == "user_message" and isinstance(event.message, str):
            self.state.has_user_events = True
            self._add_speech_once("user", _extract_typed_text(event.message), "event")
        elif event.type == "agent_message" and isinstance(event.message, str):
            self._add_speech_once("assistant", event.message, "event", event.phase)
        elif event.type == "exec_command_end" and event.call_id in self._running.values():
            output = event.aggregated_output or ""
            self.add_result(event.call_id or "", output, exit_code=event.exit_code)

    def _add_speech(self, role: Role, text: str, phase: object = None) -> None:
        """Add a prompt or a reply. A reply's `phase`, if any, says whether it ends the turn."""
        if not text.strip():
            return
        identity = self._next_identity(text[:KEY_TEXT_CHARS])
        if role == "user":
            self._add_prompt(text, identity)
        else:
            self.add_text(role, text, identity, final=(phase == "final_answer") if phase else None)

    def _add_prompt(self, text: str, identity: str) -> None:
        """Add a prompt that starts a turn, steers the running one, or answers questions."""
        state = self.state
        is_steering = state.is_turn_open and state.has_turn_prompt
        state.has_turn_prompt = True
        if answers := codex_responses.parse_reply(text):
            self.add_answering_prompt(text, answers, identity)
        elif is_steering:
            self.add_prompt(text, identity, occasion=MID_TURN)
        else:
            self.end_turn()
            self.add_prompt(text, identity, origin=CLIENT if text == _ACCEPT_PLAN_BUTTON else "")

    def _add_speech_once(self, role: Role, text: str, channel: str, phase: object = None) -> None:
        """Add a prompt or a reply, unless the other `channel` ("event" or "item") just gave it."""
        text = text.strip()
        if not text:
            return
        if self.state.twin == hash64(role, channel, text):
            self.state.twin = 0
        else:
            other_channel = "item" if channel == "event" else "event"
            self.state.twin = hash64(role, other_channel, text)
            self._add_speech(role, text, phase)

    def _add_finished_call(
        self,
        messages: list[Message],
        output: str = "",
        *,
        exit_code: int | None = None,
        failed: bool = False,
        denial: str = "",
    ) -> None:
        """Add a call together with its result. `denial` says why it was not allowed to run."""
        self.add_call("", messages, self._next_identity("call"))
        if not self.add_if_refusal("", denial, codex_responses.REFUSAL_FORM):
            self.add_result("", output, exit_code=exit_code, failed=failed)

    def _read_finished_item(self, item: dict[str, Any]) -> None:
        """Add a prompt, a reply or a finished call, as the newest generation logs them."""
        kind = item.get("type")
        failed = item.get("status") in ("failed", "declined")
        is_declined = item.get("status") == "declined"  # By the person, or by a rule.
        denial = (
            (get_str(item, "aggregated_output") or get_str(item, "stderr")) if is_declined else ""
        )
        if kind == "UserMessage":
            self._add_speech("user", _extract_typed_text(_join_texts(item.get("content"))))
        elif kind == "AgentMessage":
            self._add_speech("assistant", _join_texts(item.get("content")), item.get("phase"))
        elif kind == "Plan":
            self._add_speech("assistant", get_str(item, "text"))
        elif kind == "CommandExecution":
            tool = "user" if item.get("source") == "user_shell" else "exec_command"
            command = _unwrap_command(item.get("command"))
            call = tools.command_message(command, tool, _parse_cwd(item.get("cwd")))
            output = get_str(item, "aggregated_output")
            self._add_finished_call(
                [call], output, exit_code=_get_exit_code(item), failed=failed, denial=denial
            )
        elif kind == "FileChange" and isinstance(item.get("changes"), dict):
            edits = [_parse_file_change(path, change) for path, change in item["changes"].items()]
            self._add_finished_call(edits, failed=failed, denial=denial)
        elif kind == "McpToolCall":
            name = f"mcp__{item.get('server')}__{item.get('tool')}"
            call = tools.tool_message(item.get("arguments"), name)
            output = _join_texts(get_value(item, "result", "content"))
            self._add_finished_call([call], output, failed=failed)
        elif kind == "WebSearch":
            call = tools.tool_message(item.get("query"), "web_search")
            self._add_finished_call([call], failed=failed)
        elif kind not in ("Reasoning", "HookPrompt"):
            self.count_unknown()

    def _read_paginated_model_item(self, item: _Payload) -> None:
        """Add those calls of the newest generation whose arguments no finished item holds."""
        if item.type == "function_call" and item.name in ("spawn_agent", "update_plan"):
            call = tools.tool_message(_decode_if_json(item.arguments), item.name)
            self.add_call(None, [call], self._next_identity(item.call_id or ""))
        elif item.type == "function_call" and item.name == codex_responses.QUESTION_TOOL:
            call_id, arguments = item.call_id or "", _decode_if_json(item.arguments)
            call = tools.tool_message(arguments, item.name)
            self.add_call(call_id, [call], self._make_side_identity(call_id))
            self.expect_answers(call_id, arguments)
        elif item.type == "function_call_output" and self.pending_call(item.call_id or ""):
            self._read_result(item.call_id or "", item.output)
        elif item.type == "message" and item.role == "assistant":
            self.count_unknown()  # The reply's finished item resets the count, if it comes.

    def _read_model_item(self, item: _Payload) -> None:
        """Add a message, a call or a result, as the two older generations log them."""
        call_id = item.call_id or ""
        if item.type == "message":
            self._read_message(item)
        elif item.type in ("function_call", "custom_tool_call", "local_shell_call"):
            self._read_call(item, call_id)
        elif item.type in ("function_call_output", "custom_tool_call_output"):
            self._read_result(call_id, item.output)
        elif item.type == "web_search_call" and get_str(item.action, "query"):
            self._add_finished_call([tools.tool_message(item.action["query"], "web_search")])
        elif item.type not in _IGNORED_TYPES:
            self.count_unknown()

    def _read_message(self, message: _Payload) -> None:
        """Add a model item's reply, or its prompt if the log has no events for prompts."""
        texts = list(text_blocks(message.content))
        if message.role == "assistant":
            self._add_speech_once("assistant", "\n".join(texts), "item", message.phase)
        elif message.role == "user" and not self.state.has_user_events:
            if not self.state.cwd:
                self.set_context(None, cwd=first_tag_text("".join(texts), "cwd"))
            prompt = "\n".join(text for text in texts if not _CLIENT_BLOCK.match(text))
            self._add_speech_once("user", _extract_typed_text(prompt), "item")

    def _read_call(self, item: _Payload, call_id: str) -> None:
        """Open a tool call. A `write_stdin` call is only noted, as a poll of a running command."""
        name = item.name if isinstance(item.name, str) else "local_shell"
        arguments = _decode_if_json(item.arguments) or item.input or item.action
        fields = arguments if isinstance(arguments, dict) else {}
        if name == "write_stdin":
            self._polls[call_id] = str(fields.get("session_id"))
            return
        if name == "apply_patch":
            patch = arguments if isinstance(arguments, str) else get_str(fields, "input")
            messages = tools.patch_messages(patch, name)
        elif name in _SHELL_TOOLS:
            messages = _parse_shell_call(fields, name)
        else:
            full_name = "__".join(filter(None, (item.namespace, name)))
            messages = [tools.tool_message(arguments, full_name)]
        self.add_call(call_id, messages, self._next_identity(call_id))
        if name == codex_responses.QUESTION_TOOL:
            self.expect_answers(call_id, arguments)

    def _read_result(self, call_id: str, result: object) -> None:
        """Close a call with its result, or gather its output while its process is still running.

        The result of a poll goes to the call that began the process.
        """
        output, exit_code, running_process = _parse_result(result)
        polled_process = self._polls.pop(call_id, None)
        if polled_process:
            call_id = self._running.get(polled_process, "")
        call = self.pending_call(call_id)
        if not call:
            return
        if polled_process:
            output = call.output + output
        has_run = exit_code is not None or running_process or polled_process
        if not has_run and self.add_if_refusal(call_id, output, codex_responses.REFUSAL_FORM):
            return
        if answers := codex_responses.parse_answers(self.take_questions(call_id), output):
            self.add_answers(call_id, answers)
        elif running_process:
            self._running[running_process] = call_id
            self.update_call(call_id, output=output)
        else:
            failed = call.role == "edit" and exit_code is None and "Success" not in output[:200]
            self.add_result(call_id, output, exit_code=exit_code, failed=failed)


def codex_config_folder(environment: Environment) -> Path:
    """Return `$CODEX_HOME`, or else `~/.codex`."""
    return environment.path_from_variable("CODEX_HOME") or environment.home / ".codex"


def _decode_if_json(value: object) -> object:
    """Decode a string that holds JSON. Any other value is returned as it is."""
    try:
        return msgspec.json.decode(value) if isinstance(value, str) else value
    except ValueError:
        return value


def _join_texts(content: object) -> str:
    """Return the text blocks of a message's content, joined by newlines."""
    return "\n".join(text_blocks(content))


def _get_exit_code(fields: object) -> int | None:
    """Return the `exit_code` of a JSON object, or None if it is missing or not an integer."""
    exit_code = get_value(fields, "exit_code")
    return exit_code if isinstance(exit_code, int) else None


def _unwrap_command(command: object) -> str:
    """Return a string or a list of words as a command line, without any `bash -lc` around it."""
    if not isinstance(command, list):
        return command if isinstance(command, str) else ""
    words = [str(word) for word in command]
    if len(words) >= 3 and words[-2].lower() in ("-c", "-lc", "-command", "/c"):
        program = PurePosixPath(words[0].replace("\\", "/")).stem.lower()
        if program.endswith("sh") or program in ("powershell", "cmd"):
            return words[-1]
    return shlex.join(words)


def _parse_shell_call(arguments: dict[str, Any], name: str) -> list[Message]:
    """Turn a shell call into a command or, if it applies a patch, edits and any later command."""
    command = arguments.get("cmd") or arguments.get("command")
    line = _unwrap_command(command)
    if "apply_patch" in line and "*** Begin Patch" in line:
        script = str(command[-1]) if isinstance(command, list) else line
        patch, _, after_patch = script.rpartition("*** End Patch")
        if edits := tools.patch_messages(patch, "apply_patch"):
            after_heredoc = after_patch.lstrip("\r\n").partition("\n")[2].strip()
            return [*edits, tools.command_message(after_heredoc, name)] if after_heredoc else edits
    return [tools.command_message(line, name, get_str(arguments, "workdir"))]


def _parse_file_change(path: str, change: object) -> Message:
    """Build the edit message for a file that was updated, deleted or added."""
    if diff := get_str(change, "unified_diff"):
        return tools.diff_message(path, diff, "apply_patch")
    content = get_str(change, "content")
    if get_str(change, "type") == "delete":
        return Message("edit", path, tool="apply_patch", replaced=content)
    return Message("edit", path, tool="apply_patch", output=content)


def _parse_result(result: object) -> tuple[str, int | None, str | None]:
    """Return a result's output, its exit code, and the id of its process if that still runs."""
    output = _join_texts(result.get("content") if isinstance(result, dict) else result)
    if output.startswith('{"output"'):
        wrapper = _decode_if_json(output)
        if isinstance(wrapper, dict):
            return get_str(wrapper, "output"), _get_exit_code(wrapper.get("metadata")), None
    exit_code = process = None
    while header := _RESULT_HEADER.match(output):  # A patch run by the shell has two headers.
        output = output[header.end() :]
        process = header["running"]
        if header["exit"]:
            exit_code = int(header["exit"])
    return output, exit_code, process


def _extract_typed_text(text: str) -> str:
    """Return a prompt without an editor's preamble about files, or "" if the client wrote it."""
    text = text.strip()
    if text.startswith("# "):
        text = text.split("## My request for Codex:", 1)[-1]
    return "" if text.startswith(_CLIENT_PREFIXES) else text


def _parse_cwd(value: object) -> str:
    """Return the folder that a path or a `file://` URI names, or "" for any other value."""
    if not isinstance(value, str):
        return ""
    if not value.startswith("file://"):
        return value
    return strip_slash_before_drive(unquote(value.removeprefix("file://")))


def _list_session_folders(environment: Environment) -> list[Path]:
    """Return the folders of live and archived sessions, in the configured and the default home."""
    homes = (codex_config_folder(environment), environment.home / ".codex")
    return [home / name for home in homes for name in ("sessions", "archived_sessions")]


AGENT = LogAgent(
    roots=_list_session_folders,
    is_transcript=lambda name: name.endswith((".jsonl", ".jsonl.zst")),
    reader=CodexReader,
    resume_template="codex resume {}",
    find_title=find_thread_name,
)
