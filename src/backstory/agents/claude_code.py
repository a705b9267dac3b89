"""Read Claude Code's `~/.claude/projects/<folder>/<session>.jsonl`, and subagents below that."""

import re
from pathlib import Path
from typing import Any

import msgspec

from backstory.agents import tools
from backstory.agents.message import Message
from backstory.agents.reader import (
    LineReader,
    LogAgent,
    ReaderState,
    first_tag_text,
    strip_tags,
    text_blocks,
)
from backstory.core.paths import Environment

_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
# The elements and the openings that mark text as written by the client, not typed by a person.
_CLIENT_TAGS = (
    r"system-reminder|local-command-\w+|task-notification|ide_\w+|user-prompt-submit-hook"
    r"|session-start-hook|teammate-message"
)
_CLIENT_PREFIXES = (
    "This session is being continued",
    "Stop hook feedback:",
    "Caveat: The messages",
)
_EXIT_CODE = re.compile(r"(?:Error: )?Exit code (\d+)\n?")
# Prefixes of the record types that repeat the conversation or hold only the client's own state.
_IGNORED_TYPES = ("api-request", "system", "queue-operation", "progress", "file-history", "summary")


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
    ai_title: str | None = None
    custom_title: str | None = None
    # Decoded only for the types that we read, since others give these names other shapes.
    message: msgspec.Raw = msgspec.Raw(b"null")
    attachment: msgspec.Raw = msgspec.Raw(b"{}")


class ClaudeCodeReader(LineReader[ReaderState, _Record]):
    """Turns the lines of a Claude Code transcript into a session's messages and title."""

    state_type = ReaderState
    decoder = msgspec.json.Decoder(_Record)
    _message_decoder = msgspec.json.Decoder(_Message)
    _attachment_decoder = msgspec.json.Decoder(_Attachment)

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
            self._read_result(block)
        if record.is_meta or record.is_compact_summary:
            return
        text = "\n".join(block.text for block in blocks if block.type == "text")
        if text.startswith("<bash-input>"):
            call = tools.command_message(first_tag_text(text, "bash-input"), "user")
            self.end_turn()
            self.add_call("user", [call], self._make_identity(record))
        elif text.startswith(("<bash-stdout>", "<bash-stderr>")):
            streams = (first_tag_text(text, name) for name in ("bash-stdout", "bash-stderr"))
            self.add_result("user", "\n".join(streams).strip())
        elif text.startswith("[Request interrupted"):
            self.end_turn(answered=False)
        elif text:
            subagent = self._get_subagent(record)
            if not (subagent or results):
                self.end_turn()
            if _is_from_person(record.origin):
                prompt = _extract_typed_text(text)
                self.add_text("user", prompt, self._make_identity(record), subagent=subagent)

    def _read_queued_prompt(self, record: _Record) -> None:
        """Add a prompt that was typed while the agent was working."""
        attachment = self.decode_part(self._attachment_decoder, record.attachment)
        is_prompt = attachment.command_mode is None or attachment.command_mode == "prompt"
        if is_prompt and _is_from_person(attachment.origin):
            self._update_context(record)
            prompt = _extract_typed_text("\n".join(text_blocks(attachment.prompt)))
            subagent = self._get_subagent(record)
            self.add_text("user", prompt, self._make_identity(record), subagent=subagent)

    def _read_assistant(
        self, record: _Record, blocks: list[_Block], stop_reason: str | None
    ) -> None:
        """Add the replies and the tool calls of an assistant record."""
        subagent = self._get_subagent(record)
        for number, block in enumerate(blocks):
            identity = self._make_identity(record, number)
            if block.type == "text":
                final = None if stop_reason is None else stop_reason != "tool_use"
                self.add_text("assistant", block.text, identity, final=final, subagent=subagent)
            elif block.type == "tool_use":
                call = _parse_call(block.name, block.input)._replace(subagent=subagent)
                self.add_call(block.id, [call], identity)
                if isinstance(block.input, dict) and block.input.get("run_in_background"):
                    self.add_result(block.id, "")  # Its result never says how the command ended.

    def _read_result(self, block: _Block) -> None:
        """Close the call that a `tool_result` block answers, with its output and exit code."""
        call = self.pending_call(block.tool_use_id)
        failed = bool(block.is_error)
        exit_code = None if failed else 0
        output = ""
        if call and call.role in ("command", "tool"):
            output = strip_tags("\n".join(text_blocks(block.content)), "system-reminder")
            exit_line = _EXIT_CODE.match(output) if failed else None
            if exit_line:
                exit_code = int(exit_line[1])
                output = output[exit_line.end() :]
            elif output.startswith("[Subagent hand-back]"):
                output = output.partition("\n")[2]
        self.add_result(block.tool_use_id, output, exit_code=exit_code, failed=failed)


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
    text = strip_tags(text, _CLIENT_TAGS).strip()
    if text.startswith(("<command-name>", "<command-message>")):
        arguments = first_tag_text(text, "command-args")
        return f"{first_tag_text(text, 'command-name')} {arguments}" if arguments else ""
    return "" if text.startswith(_CLIENT_PREFIXES) else text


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
