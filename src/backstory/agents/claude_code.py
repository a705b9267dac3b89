"""Read Claude Code's `~/.claude/projects/<folder>/<session>.jsonl`, and subagents below that."""

import re
from pathlib import Path
from typing import Any

import msgspec

from backstory.agents import claude_responses, tools
from backstory.agents.claude_queue import PromptQueue
from backstory.agents.fields import first_tag_text, strip_tags, text_blocks
from backstory.agents.message import CLIENT, MID_TURN, PLAN, Message
from backstory.agents.prompts import (
    ATTENDED,
    HEADLESS,
    is_interruption,
    parse_prompt,
    unwrap_command,
)
from backstory.agents.reader import LineReader, LogAgent
from backstory.agents.recorder import KEY_TEXT_CHARS, ReaderState, hash64
from backstory.core.paths import Environment

_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
# The elements that hold text of the client's own.
_CLIENT_TAGS = (
    r"system-reminder|local-command-\w+|task-notification|ide_\w+|user-prompt-submit-hook"
    r"|session-start-hook|teammate-message"
)
_EXIT_CODE = re.compile(r"(?:Error: )?Exit code (\d+)\n?")
# Prefixes of the record types that repeat the conversation or hold only the client's own state.
_IGNORED_TYPES = ("api-request", "system", "progress", "file-history", "summary")


class _Block(msgspec.Struct):
    """One part of a message's content, such as text, a tool call or a tool's result."""

    type: str = ""
    text: str = ""
    id: str = ""
    name: str = ""
    input: Any = None
    tool_use_id: str = ""
    content: Any = None
    is_error: bool | None = None


class _Message(msgspec.Struct):
    """The `message` of a user or assistant record: its content, model and reason for stopping."""

    content: str | list[_Block] = ""
    model: str | None = None
    stop_reason: str | None = None


class _Attachment(msgspec.Struct, rename="camel"):
    """The `attachment` of a record, with the fields needed to read a queued prompt."""

    type: str = ""
    prompt: Any = None
    command_mode: str | None = None
    is_meta: bool | None = None
    origin: Any = None


class _Record(msgspec.Struct, rename="camel"):
    """One line of a Claude Code transcript, with only the fields that Backstory reads."""

    type: str = ""
    uuid: str | None = None
    session_id: str | None = None
    agent_id: str | None = None
    timestamp: str | float | None = None
    cwd: str | None = None
    git_branch: str | None = None
    is_sidechain: bool | None = None
    is_meta: bool | None = None
    is_compact_summary: bool | None = None
    origin: Any = None
    entrypoint: Any = None
    prompt_source: Any = None
    operation: Any = None
    reason: Any = None
    tool_denial_kind: Any = None
    ai_title: str | None = None
    custom_title: str | None = None
    # Decoded only for the types that we read, since others give these names other shapes.
    message: msgspec.Raw = msgspec.Raw(b"null")
    attachment: msgspec.Raw = msgspec.Raw(b"{}")
    content: msgspec.Raw = msgspec.Raw(b"null")
    plan_content: msgspec.Raw = msgspec.Raw(b"null")
    tool_use_result: msgspec.Raw = msgspec.Raw(b"null")


class ClaudeCodeReader(LineReader[ReaderState, _Record]):
    """Turns the lines of a Claude Code transcript into a session's messages and title."""

    version = 3
    state_type = ReaderState
    decoder = msgspec.json.Decoder(_Record)
    _message_decoder = msgspec.json.Decoder(_Message)
    _attachment_decoder = msgspec.json.Decoder(_Attachment)
    _any_decoder = msgspec.json.Decoder()

    def __init__(self, agent: str, path: Path, saved_state: bytes | None, modified: int) -> None:
        super().__init__(agent, path, saved_state, modified)
        self._queue = PromptQueue()
        # Each prompt that the turn has just taken from the queue, and may log again, by its index.
        self._taken_prompts: dict[int, str] = {}

    @property
    def is_settled(self) -> bool:
        """Whether nothing is open, and no prompt is queued or has only just left the queue."""
        return super().is_settled and not (self._queue.waiting or self._taken_prompts)

    def settle(self) -> None:
        """Also drop the queue."""
        super().settle()
        self._queue.waiting.clear()
        self._taken_prompts.clear()

    def read(self, record: _Record) -> None:
        """Read a user or assistant message, a queued prompt or a title."""
        if record.type in ("user", "assistant"):
            message = self.decode_part(self._message_decoder, record.message)
            self._update_context(record)
            content = message.content
            blocks = [_Block("text", content)] if isinstance(content, str) else content
            if record.type == "user":
                self._read_user(record, blocks)
            elif message.model != "<synthetic>":  # API errors and "No response requested."
                self._read_assistant(record, blocks, message.stop_reason)
        elif record.type == "attachment":
            if b'"queued_command"' in bytes(record.attachment):
                self._read_queued_prompt(record)
        elif record.type == "queue-operation":
            self._read_queue_operation(record)
        elif record.type in ("ai-title", "custom-title"):
            title = record.custom_title or record.ai_title
            self.set_title(title, by_user=bool(record.custom_title))
        elif not record.type.startswith(_IGNORED_TYPES):
            self.count_unknown()

    def _update_context(self, record: _Record) -> None:
        """Take the record's time, folder and branch, and on the first call set the session id."""
        self.set_context(record.timestamp, record.cwd, record.git_branch)
        if not self.state.session:
            stem = self.path.stem
            # A resumed copy may keep the earlier session's id on the lines that it copied.
            self.state.session = stem if _UUID.fullmatch(stem) else (record.session_id or stem)
            if stem.startswith("agent-"):
                self.state.subagent = record.agent_id or stem.removeprefix("agent-")

    def _make_identity(self, record: _Record, block_number: int = 0) -> str:
        """Return a string that identifies a block of the record in every copy of the session."""
        return f"{record.uuid or self.state.session}/{record.timestamp}/{block_number}"

    def _get_subagent(self, record: _Record) -> str:
        """Return the id of the subagent that the record belongs to, or "" for the main thread."""
        if not record.is_sidechain:
            return ""
        # Version 1.0 kept subagents' turns in the main file.
        return self.state.subagent or record.agent_id or "inline"

    def _read_user(self, record: _Record, blocks: list[_Block]) -> None:
        """Read a user-role record: tool results, a prompt, a `!` command or an interruption."""
        results = [block for block in blocks if block.type == "tool_result"]
        for block in results:
            self._read_result(record, block)
        if record.is_meta or record.is_compact_summary:
            return
        texts = [block.text for block in blocks if block.type == "text"]
        text = "\n".join(text for text in texts if not text.startswith("<task-notification>"))
        if text.startswith("<bash-input>"):
            call = tools.command_message(first_tag_text(text, "bash-input"), "user")
            self.end_turn()
            self.add_call("user", [call], self._make_identity(record))
        elif text.startswith(("<bash-stdout>", "<bash-stderr>")):
            streams = (first_tag_text(text, name) for name in ("bash-stdout", "bash-stderr"))
            self.add_result("user", "\n".join(streams).strip())
        elif is_interruption(text):
            if record.is_sidechain:
                self.end_turn(answered=False)
            else:
                self.add_interruption(self._make_identity(record))
        elif subagent := self._get_subagent(record):
            prompt = _extract_typed_text(text)
            if _is_from_person(record.origin) and parse_prompt(prompt).text:
                self.add_text("user", prompt, self._make_identity(record), subagent=subagent)
        elif texts:
            if not results:
                self.end_turn()
                self._taken_prompts.clear()
            if _is_from_person(record.origin):
                # Text beside a result is what the person typed as they allowed the call.
                self._read_prompt(record, _extract_typed_text(text), MID_TURN if results else "")

    def _read_prompt(self, record: _Record, text: str, occasion: str) -> None:
        """Add a prompt of the main thread, with what the record says about who wrote it."""
        state = self.state
        entrypoint = str(record.entrypoint or "")
        if record.prompt_source == "typed" or record.origin:
            state.attendance = ATTENDED
        elif entrypoint:
            state.attendance = HEADLESS if entrypoint.startswith("sdk") else ATTENDED
        origin = ""
        if bytes(record.plan_content) != b"null":
            origin = PLAN
        elif record.prompt_source == "system":
            origin = CLIENT
        self.add_prompt(text, self._make_identity(record), origin=origin, occasion=occasion)

    def _read_queue_operation(self, record: _Record) -> None:
        """Follow the queue of prompts, and add those that the running turn takes in."""
        text = "\n".join(text_blocks(self.decode_part(self._any_decoder, record.content)))
        for prompt in self._queue.apply(str(record.operation), text, str(record.reason or "")):
            self._update_context(record)
            index = len(self._messages)
            identity = f"queued/{record.timestamp}"
            self.add_prompt(_extract_typed_text(prompt), identity, occasion=MID_TURN)
            if len(self._messages) > index:
                self._taken_prompts[index] = prompt

    def _read_queued_prompt(self, record: _Record) -> None:
        """Add a prompt that was typed while the agent was working, unless the queue gave it."""
        attachment = self.decode_part(self._attachment_decoder, record.attachment)
        logged = "\n".join(text_blocks(attachment.prompt)).strip()
        text = _extract_typed_text(logged)
        identity = self._make_identity(record)
        is_prompt = attachment.command_mode in (None, "prompt") and not attachment.is_meta
        is_typed = is_prompt and _is_from_person(attachment.origin)
        taken = (index for index, prompt in self._taken_prompts.items() if prompt == logged)
        if (index := next(taken, None)) is not None:
            del self._taken_prompts[index]
            # A fork copies the attachment and not the queue, so this key is the one to keep.
            message = self._messages[index]._replace(key=hash64(identity, text[:KEY_TEXT_CHARS]))
            self._messages[index] = (
                message if is_typed else message._replace(role="task", origin=CLIENT)
            )
            return
        self._queue.discard(logged)
        if is_typed and not logged.startswith("<task-notification>"):
            self._update_context(record)
            if subagent := self._get_subagent(record):
                self.add_text("user", text, identity, subagent=subagent)
            else:
                self.add_prompt(text, identity, occasion=MID_TURN)

    def _read_assistant(
        self, record: _Record, blocks: list[_Block], stop_reason: str | None
    ) -> None:
        """Add the replies and the tool calls of an assistant record."""
        subagent = self._get_subagent(record)
        # Attachments come before the next reply. The queue's lines may be written ahead of both.
        if self._taken_prompts and self._messages[max(self._taken_prompts)].time < self.state.time:
            self._taken_prompts.clear()
        for number, block in enumerate(blocks):
            identity = self._make_identity(record, number)
            if block.type == "text":
                final = None if stop_reason is None else stop_reason != "tool_use"
                self.add_text("assistant", block.text, identity, final=final, subagent=subagent)
            elif block.type == "tool_use":
                call = _parse_call(block.name, block.input)
                if subagent:
                    call = call._replace(subagent=subagent)
                self.add_call(block.id, [call], identity)
                if block.name == claude_responses.QUESTION_TOOL:
                    self.expect_answers(block.id, block.input)
                if isinstance(block.input, dict) and block.input.get("run_in_background"):
                    self.add_result(block.id, "")  # Its result never says how the command ended.

    def _read_result(self, record: _Record, block: _Block) -> None:
        """Close the call that a `tool_result` block answers: with its output, or their words."""
        call_id = block.tool_use_id
        call = self.pending_call(call_id)
        failed = bool(block.is_error)
        exit_code = None if failed else 0
        output = ""
        if failed or (call and call.role in ("command", "tool")):
            output = strip_tags("\n".join(text_blocks(block.content)), "system-reminder")
        if self._read_response(record, block, output):
            return
        exit_line = _EXIT_CODE.match(output) if failed else None
        if exit_line:
            exit_code = int(exit_line[1])
            output = output[exit_line.end() :]
        elif output.startswith("[Subagent hand-back]"):
            output = output.partition("\n")[2]
        self.add_result(call_id, output, exit_code=exit_code, failed=failed)

    def _read_response(self, record: _Record, block: _Block, output: str) -> bool:
        """Add the person's refusal or answers if a result holds any, and return whether it does."""
        call_id = block.tool_use_id
        questions = self.take_questions(call_id)
        answers = None
        if block.is_error:
            form = claude_responses.REFUSAL_FORM
            is_rejected = bytes(record.tool_use_result) == b'"User rejected tool use"'
            if is_rejected or record.tool_denial_kind == "user-rejected":  # No tool writes these.
                form = form._replace(own_tools=".*")
            words = form.parse(self.pending_call(call_id), output)
            if words is None:
                return False
            answers = claude_responses.parse_answers_so_far(questions, words)
            if not answers:
                self.add_refusal(call_id, words if answers is None else "")
                return True
        elif questions:
            result = self.decode_part(self._any_decoder, record.tool_use_result)
            answers = claude_responses.parse_answers(result)
            if not isinstance(result, dict) and (call := self.pending_call(call_id)):
                answers = claude_responses.parse_answer_text(call, output)
        if answers:
            self.add_answers(call_id, answers)
        return bool(answers)


def claude_config_folder(environment: Environment) -> Path:
    """Return `$CLAUDE_CONFIG_DIR`, or else `~/.claude`."""
    return environment.path_from_variable("CLAUDE_CONFIG_DIR") or environment.home / ".claude"


def _is_from_person(origin: object) -> bool:
    """Return whether a prompt's `origin` names a human, or nothing at all."""
    return tools.first_string(origin, "kind") in ("", "human")


def _extract_typed_text(text: str) -> str:
    """Return a user-role text without the client's additions.

    A slash command is kept only if it has arguments.
    """
    return unwrap_command(strip_tags(text, _CLIENT_TAGS).strip())


def _parse_call(name: str, arguments: object) -> Message:
    """Convert a Claude Code tool call to a command, file read, edit or other tool message."""
    if name in ("Bash", "PowerShell"):
        return tools.command_message(tools.first_string(arguments, "command"), name)
    if name in ("Read", "NotebookRead"):
        return tools.file_read_message(arguments, name)
    if name in ("Edit", "MultiEdit", "Write", "NotebookEdit"):
        return tools.file_edit_message(arguments, name)
    return tools.tool_message(arguments, name)


AGENT = LogAgent(
    roots=lambda env: [claude_config_folder(env) / "projects", env.home / ".claude" / "projects"],
    is_transcript=lambda name: name.endswith(".jsonl"),
    reader=ClaudeCodeReader,
    resume_template="claude --resume {}",
)
