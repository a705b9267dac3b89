"""pi: `~/.pi/agent/sessions/<folder>/<time>_<id>.jsonl`. omp writes the same format.

Entries form a tree. Abandoned branches were said all the same, so the file is read in order.
"""

import re
from pathlib import Path, PurePosixPath
from typing import Any

import msgspec

from backstory.agents import tools
from backstory.agents.message import Message
from backstory.agents.reader import LineReader, ReaderState, strip_tags, text_blocks
from backstory.agents.registry import LogAgent
from backstory.core.paths import Environment

_EXIT_CODE = re.compile(r"\s*Command exited with code (\d+)\s*$")
_WALL_TIME = re.compile(r"\n+Wall time: [\d.]+ seconds\s*$")
_BOOKKEEPING = ("custom", "custom_message", "compaction", "branch_summary", "context_edit")


class _Message(msgspec.Struct, rename="camel"):
    role: str = ""
    content: Any = None
    attribution: str | None = None
    synthetic: bool | None = None
    stop_reason: str | None = None
    tool_call_id: str = ""
    is_error: bool | None = None
    details: Any = None
    command: str = ""
    output: str = ""
    exit_code: int | None = None


class _Record(msgspec.Struct, rename="camel"):
    type: str = ""
    id: str | None = None
    timestamp: str | float | None = None
    cwd: str | None = None
    parent_session: str | None = None
    name: str | None = None
    title: str | None = None
    message: _Message | None = None


class PiReader(LineReader[ReaderState, _Record]):
    # omp keeps its title in a padded first line. Both clients can be sent to one folder, so
    # this reader must take either's files.
    mutable_head_bytes = 256
    state_type = ReaderState
    decoder = msgspec.json.Decoder(_Record)

    def read(self, record: _Record) -> None:
        if record.type == "session" and not self.state.session:
            self._read_header(record)
        elif record.type == "message" and record.message:
            self.state.session = self.state.session or _id_of(self.path.name)
            self.set_context(record.timestamp)
            self._read_message(record.message, f"{record.id}/{record.timestamp}")
        elif record.type in ("title", "title_change"):
            self.state.agent = "omp"
            self.set_title(record.title)
        elif record.type == "session_info":
            self.set_title(record.name)
        elif record.type not in _BOOKKEEPING:
            self.count_unknown()

    def _read_header(self, header: _Record) -> None:
        state = self.state
        state.session = header.id or _id_of(self.path.name)
        self.set_context(header.timestamp, header.cwd)
        self.set_title(header.title)
        if header.parent_session:
            origin = _id_of(header.parent_session)
            # A subagent's file lies in a folder that is named after its parent's file.
            folder = PurePosixPath(header.parent_session.replace("\\", "/")).stem
            if folder == self.path.parent.name:
                state.parent, state.subagent = _id_of(self._top_folder()), state.session
            else:
                state.forked_from = origin

    def _top_folder(self) -> str:
        """Subagents of subagents nest deeper, in folders whose names hold no id."""
        names = [folder.name for folder in self.path.parents]
        return next((name for name in names if re.match(r"\d{4}-.*_", name)), names[0])

    def _read_message(self, message: _Message, identity: str) -> None:
        if message.role == "user":
            self.end_turn()
            text = strip_tags("\n".join(text_blocks(message.content)), "skill|system-reminder")
            if not message.synthetic:
                self.add_text("task" if message.attribution == "agent" else "user", text, identity)
        elif message.role == "assistant":
            self._read_assistant(message, identity)
        elif message.role == "toolResult":
            self._read_result(message)
        elif message.role == "bashExecution":
            self.add_call("user", [tools.command_message(message.command, "user")], identity)
            self.add_result("user", message.output, exit_code=message.exit_code)

    def _read_assistant(self, message: _Message, identity: str) -> None:
        blocks = message.content if isinstance(message.content, list) else []
        calls = [block for block in blocks if tools.first_string(block, "type") == "toolCall"]
        final = not calls and message.stop_reason not in ("aborted", "error")
        self.add_text("assistant", "\n\n".join(text_blocks(message.content)), identity, final=final)
        for number, block in enumerate(calls):
            name, arguments = tools.first_string(block, "name"), block.get("arguments")
            call = _call(name, arguments)
            if name == "yield":  # How a subagent answers.
                self.add_text("assistant", call.text.removeprefix("data: "), f"{identity}/{number}")
            else:
                self.add_call(tools.first_string(block, "id"), [call], f"{identity}/{number}")

    def _read_result(self, message: _Message) -> None:
        call_id, failed = message.tool_call_id, bool(message.is_error)
        if not (call := self.pending_call(call_id)):
            return
        texts = list(text_blocks(message.content))
        output, exit_code = "\n".join(texts), None if failed else 0
        if call.role == "command":
            output = texts[0] if texts else ""  # Extensions add their words as further blocks.
            if failed and (code := _EXIT_CODE.search(output, max(0, len(output) - 60))):
                output, exit_code = output[: code.start()], int(code[1])
            if footer := _WALL_TIME.search(output, max(0, len(output) - 60)):
                output = output[: footer.start()]
        elif call.role == "edit" and not call.text:  # omp's edits name the file in the result.
            details = message.details
            path = tools.first_string(details, "path")
            new, old = _changed_lines(tools.first_string(details, "diff"))
            self.update_call(call_id, text=path, output=new, replaced=old)
        self.add_result(call_id, output, exit_code=exit_code, failed=failed)


def _id_of(path_or_id: str) -> str:
    name = PurePosixPath(path_or_id.replace("\\", "/")).name
    # Only the time goes: a secret that is cut at its underscore would no longer be recognised.
    return re.sub(r"^\d[\dTZ:.-]*_", "", name.removesuffix(".jsonl"))


def _changed_lines(diff: str) -> list[str]:
    """The added and the removed lines of a diff whose lines are `+12|text`."""
    return ["\n".join(re.findall(rf"(?m)^[{sign}] *\d+[| ](.*)$", diff)) for sign in "+-"]


def _call(name: str, arguments: object) -> Message:
    path = tools.first_string(arguments, "path")
    if path.startswith("xd://"):  # omp calls a tool by writing to its address.
        return tools.tool_message(tools.first_string(arguments, "content"), path[len("xd://") :])
    if name == "bash":
        return tools.command_message(tools.first_string(arguments, "command"), name)
    if name == "read":
        return tools.file_read_message(arguments, name)
    if name in ("edit", "write"):
        return tools.file_edit_message(arguments, name)
    return tools.tool_message(arguments, name)


def _roots(environment: Environment) -> list[Path]:
    roots = [environment.home / ".pi" / "agent" / "sessions"]
    if folder := environment.path_from_variable("PI_CODING_AGENT_DIR"):
        roots.append(folder / "sessions")
    if folder := environment.path_from_variable("PI_CODING_AGENT_SESSION_DIR"):
        roots.append(folder)
    return roots


AGENT = LogAgent(_roots, lambda name: name.endswith(".jsonl"), PiReader, "pi --session {}")
