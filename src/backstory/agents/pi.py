"""Read pi's `~/.pi/agent/sessions/<folder>/<time>_<id>.jsonl`. omp writes the same format.

The records form a tree. Abandoned branches are history too, so the file is read in order.
"""

import re
from pathlib import Path, PurePosixPath
from typing import Any

import msgspec

from backstory.agents import tools
from backstory.agents.fields import parse_timestamp, strip_tags, text_blocks
from backstory.agents.message import MID_TURN, Message
from backstory.agents.reader import LineReader, LogAgent
from backstory.agents.recorder import ReaderState
from backstory.agents.responses import Answers, RefusalForm, join_answer
from backstory.agents.tools import get_list, get_str, get_value
from backstory.core.paths import Environment

_EXIT_CODE = re.compile(r"\s*Command exited with code (\d+)\s*$")
_WALL_TIME = re.compile(r"\n+Wall time: [\d.]+ seconds\s*$")
_FOOTER_CHARS = 60  # How far from the end of an output the exit code and wall time may be.
_IGNORED_TYPES = ("custom", "custom_message", "compaction", "branch_summary", "context_edit")
_REFUSAL_FORM = RefusalForm(r"Tool call denied by user: \S+\Z", own_tools=".*")
_SILENT_ABORT = "__omp.silent_abort__"  # omp stopped the reply for reasons of its own.


class _Message(msgspec.Struct, rename="camel"):
    """The `message` of a record: a prompt, a reply, a tool's result or a shell command."""

    role: str = ""
    content: Any = None
    attribution: str | None = None
    synthetic: bool | None = None
    timestamp: Any = None
    steering: bool | None = None
    stop_reason: str | None = None
    error_message: str | None = None
    tool_call_id: str = ""
    is_error: bool | None = None
    details: Any = None
    command: str = ""
    output: str = ""
    exit_code: int | None = None


class _Record(msgspec.Struct, rename="camel"):
    """One line of a pi session log, with only the fields that Backstory reads."""

    type: str = ""
    id: str | None = None
    timestamp: str | float | None = None
    cwd: str | None = None
    parent_session: str | None = None
    name: str | None = None
    title: str | None = None
    message: _Message | None = None


class PiReader(LineReader[ReaderState, _Record]):
    """Turns the lines of a pi or omp session log into a session's messages and title."""

    # omp keeps its title in a padded first line. Both clients can be sent to one folder, so
    # this reader must accept the files of both.
    mutable_head_bytes = 256
    version = 2
    state_type = ReaderState
    decoder = msgspec.json.Decoder(_Record)

    def read(self, record: _Record) -> None:
        """Read the session's header, a message or a title."""
        if record.type == "session" and not self.state.session:
            self._read_header(record)
        elif record.type == "message" and record.message:
            self.state.session = self.state.session or _extract_session_id(self.path.name)
            message = record.message
            if message.role == "system":  # It is logged just before a prompt that is older.
                return
            # A prompt keeps the time at which it was typed, and is logged when it is delivered.
            is_late = (
                self.state.has_entries and 0 < parse_timestamp(message.timestamp) < self.state.time
            )
            self.set_context(record.timestamp)
            identity = f"{record.id}/{record.timestamp}"
            self._read_message(message, identity, was_queued=is_late or bool(message.steering))
        elif record.type in ("title", "title_change"):
            self.state.agent = "omp"
            self.set_title(record.title)
        elif record.type == "session_info":
            self.set_title(record.name)
        elif record.type not in _IGNORED_TYPES:
            self.count_unknown()

    def _read_header(self, header: _Record) -> None:
        """Set the session's id, start, folder and title, and whether it is a fork or a subagent."""
        state = self.state
        state.session = header.id or _extract_session_id(self.path.name)
        self.set_context(header.timestamp, header.cwd)
        self.set_title(header.title)
        if header.parent_session:
            # A subagent's file lies in a folder that is named after its parent's file.
            parent_stem = PurePosixPath(header.parent_session.replace("\\", "/")).stem
            if parent_stem == self.path.parent.name:
                state.parent = self._find_top_session_id()
                state.subagent = state.session
            else:
                state.forked_from = _extract_session_id(header.parent_session)

    def _find_top_session_id(self) -> str:
        """Return the id of the top-level session above this subagent, from the folder names."""
        # Subagents of subagents nest deeper, in folders whose names hold no id.
        for folder in self.path.parents:
            if re.match(r"\d{4}-.*_", folder.name):
                return _extract_session_id(folder.name)
        return _extract_session_id(self.path.parent.name)

    def _read_message(self, message: _Message, identity: str, *, was_queued: bool) -> None:
        """Add a prompt, a reply, a tool result or a command that the person ran."""
        if message.role == "user":
            self.end_turn()
            text = strip_tags("\n".join(text_blocks(message.content)), "skill|system-reminder")
            if message.synthetic:
                return
            if message.attribution == "agent":
                self.add_text("task", text, identity)
            else:
                self.add_prompt(text, identity, occasion=MID_TURN if was_queued else "")
        elif message.role == "assistant":
            self._read_assistant(message, identity)
        elif message.role == "toolResult":
            self._read_result(message)
        elif message.role == "bashExecution":
            self.add_call("user", [tools.command_message(message.command, "user")], identity)
            self.add_result("user", message.output, exit_code=message.exit_code)

    def _read_assistant(self, message: _Message, identity: str) -> None:
        """Add a reply and then its tool calls. A complete reply with no calls ends the turn."""
        blocks = message.content if isinstance(message.content, list) else []
        calls = [block for block in blocks if tools.first_string(block, "type") == "toolCall"]
        final = not calls and message.stop_reason not in ("aborted", "error")
        self.add_text("assistant", "\n\n".join(text_blocks(message.content)), identity, final=final)
        for number, block in enumerate(calls):
            name = tools.first_string(block, "name")
            call = _parse_call(name, block.get("arguments"))
            if name == "yield":  # A subagent gives its answer through this tool.
                self.add_text("assistant", call.text.removeprefix("data: "), f"{identity}/{number}")
            else:
                self.add_call(tools.first_string(block, "id"), [call], f"{identity}/{number}")
        if message.stop_reason == "aborted" and message.error_message != _SILENT_ABORT:
            self.add_interruption(identity)

    def _read_result(self, message: _Message) -> None:
        """Close the call that a tool result answers, with its output and exit code."""
        call_id = message.tool_call_id
        call = self.pending_call(call_id)
        if not call:
            return
        failed = bool(message.is_error)
        exit_code = None if failed else 0
        texts = list(text_blocks(message.content))
        output = "\n".join(texts)
        if failed and self.add_if_refusal(call_id, output, _REFUSAL_FORM):
            return
        if call.tool == "ask" and (answers := _parse_answers(message.details)):
            self.add_answers(call_id, answers)
            return
        if call.role == "command":
            output = texts[0] if texts else ""  # Extensions add their text as further blocks.
            exit_line = _search_footer(_EXIT_CODE, output) if failed else None
            if exit_line:
                exit_code = int(exit_line[1])
                output = output[: exit_line.start()]
            if wall_time := _search_footer(_WALL_TIME, output):
                output = output[: wall_time.start()]
        elif call.role == "edit" and not call.text:  # omp's edits name the file in the result.
            path = tools.first_string(message.details, "path")
            new, old = _split_diff(tools.first_string(message.details, "diff"))
            self.update_call(call_id, text=path, output=new, replaced=old)
        self.add_result(call_id, output, exit_code=exit_code, failed=failed)


def _extract_session_id(path_or_id: str) -> str:
    """Return the id in a session file's path or name, `<time>_<id>.jsonl`. A bare id is kept."""
    name = PurePosixPath(path_or_id.replace("\\", "/")).name
    # Remove only a time: a secret that is cut at its underscore would no longer be recognised.
    return re.sub(r"^\d[\dTZ:.-]*_", "", name.removesuffix(".jsonl"))


def _parse_answers(details: object) -> Answers:
    """Return the answers to omp's `ask`, less those that it chose itself when time ran out."""
    answers = []
    for result in get_list(details, "results") or [details]:
        if get_str(result, "question") and not get_value(result, "timedOut"):
            typed = (get_value(result, "customInput"), get_value(result, "note"))
            answer = join_answer(get_list(result, "selectedOptions"), *typed)
            answers.append((get_str(result, "question"), answer))
    return answers


def _search_footer(pattern: re.Pattern[str], output: str) -> re.Match[str] | None:
    """Search only the last few characters of a command's output."""
    return pattern.search(output, max(0, len(output) - _FOOTER_CHARS))


def _split_diff(diff: str) -> tuple[str, str]:
    """Return the added and the removed text of a diff whose lines look like `+12|text`."""
    added = re.findall(r"(?m)^[+] *\d+[| ](.*)$", diff)
    removed = re.findall(r"(?m)^[-] *\d+[| ](.*)$", diff)
    return "\n".join(added), "\n".join(removed)


def _parse_call(name: str, arguments: object) -> Message:
    """Convert a pi or omp tool call to a command, file read, edit or other tool message."""
    path = tools.first_string(arguments, "path")
    if path.startswith("xd://"):  # omp calls a tool by writing to its address.
        tool = path.removeprefix("xd://")
        return tools.tool_message(tools.first_string(arguments, "content"), tool)
    if name == "bash":
        return tools.command_message(tools.first_string(arguments, "command"), name)
    if name == "read":
        return tools.file_read_message(arguments, name)
    if name in ("edit", "write"):
        return tools.file_edit_message(arguments, name)
    return tools.tool_message(arguments, name)


def _list_session_folders(environment: Environment) -> list[Path]:
    """Return pi's default folder of sessions, and the folders that its variables name."""
    roots = [environment.home / ".pi" / "agent" / "sessions"]
    if folder := environment.path_from_variable("PI_CODING_AGENT_DIR"):
        roots.append(folder / "sessions")
    if folder := environment.path_from_variable("PI_CODING_AGENT_SESSION_DIR"):
        roots.append(folder)
    return roots


AGENT = LogAgent(
    roots=_list_session_folders,
    is_transcript=lambda name: name.endswith(".jsonl"),
    reader=PiReader,
    resume_template="pi --session {}",
)
