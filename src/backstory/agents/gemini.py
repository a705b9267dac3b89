"""Gemini CLI: a log of changes to a session, or in older releases one document.

What a rewind or a compaction takes from the model's context was said all the same, so it stays.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

from backstory.agents import calls, tools
from backstory.agents.message import Message
from backstory.agents.reader import strip_tags
from backstory.agents.registry import StoreAgent
from backstory.agents.store_reader import AgentStore, Conversation, env_paths
from backstory.agents.tools import (
    content_text,
    get_dict,
    get_id,
    get_int,
    get_list,
    get_str,
    get_value,
    is_absolute_path,
)
from backstory.core.errors import BadInput
from backstory.core.files import decode_text
from backstory.core.paths import Environment

# Prompts and tool results as Gemini CLI words them. Qwen Code, its fork, words them alike.


_INJECTED = (
    "hook_context|session_context|loaded_context|system-reminder|qwen:user-prompt-submit-context"
)
_CLIENT_SAYS = (
    "System: ",
    "This is the Gemini CLI. We are setting up",
    "This is the Qwen Code. We are setting up",
    "Here is the user's editor context",
    "Here is a summary of changes in the user's editor context",
)
_ATTACHED = "--- Content from referenced files ---"
_OWN_COMMAND = re.compile(
    r"(?s)I ran the following shell command:\n```sh\n(?>(.*?)\n```\s+"
    r"This produced the following result:\n```\n)(.*)\n```"
)
_FOOT = re.compile(r"(Error|Exit Code|Signal|Background PIDs|Process Group PGID): (.*)")


def is_gemini_summary(text: str) -> bool:
    return text.lstrip().startswith(("<state_snapshot>", "<scratchpad>"))


def strip_gemini_context(content: object) -> str:
    """Without what hooks and attached files added."""
    return strip_tags(content_text(content), _INJECTED).partition(_ATTACHED)[0].strip()


def read_gemini_prompt(conversation: Conversation, content: object, identity: str) -> None:
    """It may come while a call is running, so it leaves calls open."""
    text = strip_gemini_context(content)
    if ran := _OWN_COMMAND.fullmatch(text):
        conversation.add_user_command(ran[1], ran[2], identity)
    elif not (is_gemini_summary(text) or text.startswith(_CLIENT_SAYS)):
        conversation.add_text("user", text, identity)


def parse_gemini_call(name: str, arguments: object, cwd: str) -> list[Message]:
    entries = calls.parse_tool_call(name, arguments)
    folder = tools.first_string(arguments, "dir_path", "directory")
    if folder and entries[0].role == "command":
        is_absolute = is_absolute_path(folder)
        if is_absolute or (cwd and folder != "."):
            return [entries[0]._replace(cwd=folder if is_absolute else f"{cwd}/{folder}")]
    return entries


def read_gemini_result(
    conversation: Conversation, call_id: str, response: object, display: object, status: str
) -> None:
    """`response` is what the model was given, and `display` what the person saw."""
    given = strip_tags(tools.first_string(response, "output", "error"), "hook_context")
    output = re.sub(r"</?untrusted_context>", "", given).strip()
    shown, code = get_str(display), None
    if (call := conversation.pending_call(call_id)) and call.role == "command":
        if get_str(display, "type") == "shell_result":
            output, code = get_str(display, "output"), get_int(display, "exitCode")
        elif head := re.search(r"(?m)^Output: ", output):
            output, code = _shell_report(output[head.end() :])
        elif stated := re.findall(r"Exit Code: (-?\d{1,10})\b", output):
            output, code = shown or output, int(stated[-1])
    failed = status in ("error", "cancelled")
    code = None if failed and not code else code
    conversation.add_result(call_id, output or shown, exit_code=code, failed=failed)


def _shell_report(report: str) -> tuple[str, int | None]:
    """The output is followed by labelled lines. Newer ones leave out an exit code of 0."""
    if last := list(re.finditer(r"(?m)^Process Group PGID: .*", report)):
        report = report[: last[-1].end()]  # Qwen Code adds what hooks print, with no wrapper.
    lines, foot = report.split("\n"), dict[str, str]()
    while len(lines) > 1 and (found := _FOOT.fullmatch(lines[-1])) and found[1] not in foot:
        if found[1] == "Error" and found[2] != "(none)":
            break
        foot[found[1]] = found[2]
        lines.pop()
    code = foot.get("Exit Code", "" if "Signal" in foot else "0")
    output = "" if lines == ["(empty)"] else "\n".join(lines)
    return output, int(code) if re.fullmatch(r"-?[0-9]{1,10}", code) else None


_NOTICES = ("info", "error", "warning")
_CANNED = ("Got it. Thanks for the additional context!", "Got it. Thanks for the context!")


class _Log:
    def __init__(self, records: Iterable[object]) -> None:
        self.header: dict[str, Any] = {}
        self.messages: dict[str, object] = {}
        self._copies: set[str] = set()
        summarised: set[str] = set()
        for record in records:
            if get_value(record, "type") is not None:
                if is_gemini_summary(_text(record)):
                    summarised = self._said()
                self._add(record, summarised, replaces=True)
                continue
            summarised = set()  # A compaction's copies follow its summary without a break.
            fields = get_dict(record, "$set") or get_dict(record)
            self.header |= fields
            if listed := get_list(fields, "messages"):
                said = self._said()
                for message in listed:
                    self._add(message, said, replaces=False)

    def _said(self) -> set[str]:
        return {strip_gemini_context(_text(one)) for one in self.messages.values()} - {""}

    def _add(self, message: object, said: set[str], *, replaces: bool) -> None:
        id = get_id(message, "id") or f"#{len(self.messages)}"
        if id in self.messages:
            if replaces:
                self.messages[id] = message
        elif said and strip_gemini_context(_text(message)) in said:
            self._copies.add(id)
        elif id not in self._copies:
            self.messages[id] = message


def read_gemini_session(store: AgentStore) -> Iterator[Conversation]:
    log = _Log(store.read_jsonl() if store.path.suffix == ".jsonl" else [store.read_json()])
    messages, folder = list(log.messages.values()), store.path.parent
    parent = "" if folder.name == "chats" else folder.name
    is_subagent = parent or log.header.get("kind") == "subagent"
    conversation = store.new_conversation(
        get_id(log.header, "sessionId") or store.path.stem,
        cwd=_cwd(store, log),
        started=log.header.get("startTime"),
        title=get_str(log.header, "summary"),
        parent=parent,
        subagent=store.path.stem if is_subagent else "",
    )
    for message in messages:
        _read_message(conversation, message)
    if messages and all(_text(one) for one in messages):  # Understood, if only as noise.
        store.allow_empty()
    yield conversation


def _text(message: object) -> str:
    return content_text(get_value(message, "content") or get_value(message, "parts"))


def _read_message(conversation: Conversation, message: object) -> None:
    kind, time = get_str(message, "type"), get_id(message, "timestamp")
    identity = time and f"{get_id(message, 'id')}@{time}"
    conversation.set_context(time)
    if kind == "user":
        typed = content_text(get_value(message, "displayContent")) or _text(message)
        read_gemini_prompt(conversation, typed, identity)
    elif kind in ("gemini", "model", "qwen"):
        if (text := _text(message)) not in _CANNED:
            conversation.add_assistant(text, identity)
        for call in get_list(message, "toolCalls"):
            _read_call(conversation, call, identity)
    elif kind not in _NOTICES:
        conversation.count_unknown(message)


def _read_call(conversation: Conversation, call: object, identity: str) -> None:
    name, arguments = get_str(call, "name"), get_value(call, "args")
    if name == "complete_task":
        report = get_str(arguments, "result", "response") or get_str(arguments, "result")
        conversation.add_assistant(report or tools.tool_message(arguments, name).text, identity)
        return
    # Older releases name an MCP tool without its server.
    if served := re.fullmatch(r"(\S+) \((\S+) MCP Server\)", get_str(call, "displayName")):
        name = f"mcp_{served[2]}_{served[1]}"
    entries = parse_gemini_call(name, arguments, conversation.state.cwd)
    conversation.add_call("call", entries, identity)
    results = get_list(call, "result") or [get_value(call, "result")]
    answers = [found for one in results if (found := get_dict(one, "functionResponse"))]
    own = [one for one in answers if one.get("id") == get_value(call, "id")]
    read_gemini_result(
        conversation,
        "call",
        get_value(own or answers, 0, "response"),
        get_value(call, "resultDisplay"),
        get_str(call, "status"),
    )


def _project_folder(path: Path) -> Path:
    return path.parents[1 if path.parent.name == "chats" else 2]


def _cwd(store: AgentStore, log: _Log) -> str:
    """A session holds only the SHA-256 of its folder, and is filed under that or a short name."""
    folder = _project_folder(store.path)
    root_file = folder / ".project_root"
    with suppress(OSError, BadInput):
        if recorded := decode_text(root_file.read_bytes(), root_file).strip():
            return recorded
    projects = get_dict(store.read_other_json(folder.parent.parent / "projects.json"), "projects")
    if named := [path for path, name in projects.items() if name == folder.name]:
        return named[0]
    known = [
        *projects,
        *get_dict(store.read_other_json(folder.parent.parent / "trustedFolders.json")),
        *map(get_str, get_list(log.header, "directories")),
        *(
            tools.first_string(get_value(call, "args"), "file_path", "absolute_path", "path")
            for message in log.messages.values()
            for call in get_list(message, "toolCalls")
        ),
    ]
    wanted = get_str(log.header, "projectHash") or folder.name
    for path in dict.fromkeys(known):
        for end in re.finditer(r"[/\\]|$", path[:1000]):
            if sha256(path[: end.start()].encode(errors="replace")).hexdigest() == wanted:
                return path[: end.start()]
    return ""


def _roots(environment: Environment) -> list[Path]:
    homes = [*env_paths(environment, "GEMINI_CLI_HOME"), environment.home]
    return [one / ".gemini/tmp" for one in homes]


AGENT = StoreAgent(
    _roots,
    ("*/chats/session-*.json", "*/chats/session-*.jsonl", "*/chats/*/*.json", "*/chats/*/*.jsonl"),
    read_gemini_session,
    "gemini --resume {}",
    related_files=lambda path: [_project_folder(path) / ".project_root"],
    is_best_copy=lambda path: not Path(f"{path}l").exists(),
)
