"""Gemini CLI: a log of changes to a session, or in older releases one document.

What a rewind or a compaction takes from the model's context was said all the same, so it stays.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

from backstory.agents import folders, gemini_parts, loose, tools
from backstory.agents.registry import StoreAgent
from backstory.agents.store import AgentStore, Conversation
from backstory.base.environment import Environment
from backstory.base.errors import BadInput
from backstory.base.files import decode_text

_NOTICES = ("info", "error", "warning")
_CANNED = ("Got it. Thanks for the additional context!", "Got it. Thanks for the context!")


class _Log:
    def __init__(self, records: Iterable[object]) -> None:
        self.header: dict[str, Any] = {}
        self.messages: dict[str, object] = {}
        self._copies: set[str] = set()
        summarised: set[str] = set()
        for record in records:
            if loose.get_value(record, "type") is not None:
                if gemini_parts.is_gemini_summary(_text(record)):
                    summarised = self._said()
                self._add(record, summarised, replaces=True)
                continue
            summarised = set()  # A compaction's copies follow its summary without a break.
            fields = loose.get_dict(record, "$set") or loose.get_dict(record)
            self.header |= fields
            if listed := loose.get_list(fields, "messages"):
                said = self._said()
                for message in listed:
                    self._add(message, said, replaces=False)

    def _said(self) -> set[str]:
        return {gemini_parts.strip_gemini_context(_text(one)) for one in self.messages.values()} - {
            ""
        }

    def _add(self, message: object, said: set[str], *, replaces: bool) -> None:
        id = loose.get_id(message, "id") or f"#{len(self.messages)}"
        if id in self.messages:
            if replaces:
                self.messages[id] = message
        elif said and gemini_parts.strip_gemini_context(_text(message)) in said:
            self._copies.add(id)
        elif id not in self._copies:
            self.messages[id] = message


def read_gemini_session(store: AgentStore) -> Iterator[Conversation]:
    log = _Log(store.read_jsonl() if store.path.suffix == ".jsonl" else [store.read_json()])
    messages, folder = list(log.messages.values()), store.path.parent
    parent = "" if folder.name == "chats" else folder.name
    is_subagent = parent or log.header.get("kind") == "subagent"
    conversation = store.new_conversation(
        loose.get_id(log.header, "sessionId") or store.path.stem,
        cwd=_cwd(store, log),
        started=log.header.get("startTime"),
        title=loose.get_str(log.header, "summary"),
        parent=parent,
        subagent=store.path.stem if is_subagent else "",
    )
    for message in messages:
        _read_message(conversation, message)
    if messages and all(_text(one) for one in messages):  # Understood, if only as noise.
        store.allow_empty()
    yield conversation


def _text(message: object) -> str:
    return loose.content_text(
        loose.get_value(message, "content") or loose.get_value(message, "parts")
    )


def _read_message(conversation: Conversation, message: object) -> None:
    kind, time = loose.get_str(message, "type"), loose.get_id(message, "timestamp")
    identity = time and f"{loose.get_id(message, 'id')}@{time}"
    conversation.set_context(time)
    if kind == "user":
        typed = loose.content_text(loose.get_value(message, "displayContent")) or _text(message)
        gemini_parts.read_gemini_prompt(conversation, typed, identity)
    elif kind in ("gemini", "model", "qwen"):
        if (text := _text(message)) not in _CANNED:
            conversation.add_assistant(text, identity)
        for call in loose.get_list(message, "toolCalls"):
            _read_call(conversation, call, identity)
    elif kind not in _NOTICES:
        conversation.count_unknown(message)


def _read_call(conversation: Conversation, call: object, identity: str) -> None:
    name, arguments = loose.get_str(call, "name"), loose.get_value(call, "args")
    if name == "complete_task":
        report = loose.get_str(arguments, "result", "response") or loose.get_str(
            arguments, "result"
        )
        conversation.add_assistant(report or tools.tool_message(arguments, name).text, identity)
        return
    # Older releases name an MCP tool without its server.
    if served := re.fullmatch(r"(\S+) \((\S+) MCP Server\)", loose.get_str(call, "displayName")):
        name = f"mcp_{served[2]}_{served[1]}"
    entries = gemini_parts.parse_gemini_call(name, arguments, conversation.state.cwd)
    conversation.add_call("call", entries, identity)
    results = loose.get_list(call, "result") or [loose.get_value(call, "result")]
    answers = [found for one in results if (found := loose.get_dict(one, "functionResponse"))]
    own = [one for one in answers if one.get("id") == loose.get_value(call, "id")]
    gemini_parts.read_gemini_result(
        conversation,
        "call",
        loose.get_value(own or answers, 0, "response"),
        loose.get_value(call, "resultDisplay"),
        loose.get_str(call, "status"),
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
    projects = loose.get_dict(
        store.read_other_json(folder.parent.parent / "projects.json"), "projects"
    )
    if named := [path for path, name in projects.items() if name == folder.name]:
        return named[0]
    known = [
        *projects,
        *loose.get_dict(store.read_other_json(folder.parent.parent / "trustedFolders.json")),
        *map(loose.get_str, loose.get_list(log.header, "directories")),
        *(
            tools.first_string(loose.get_value(call, "args"), "file_path", "absolute_path", "path")
            for message in log.messages.values()
            for call in loose.get_list(message, "toolCalls")
        ),
    ]
    wanted = loose.get_str(log.header, "projectHash") or folder.name
    for path in dict.fromkeys(known):
        for end in re.finditer(r"[/\\]|$", path[:1000]):
            if sha256(path[: end.start()].encode(errors="replace")).hexdigest() == wanted:
                return path[: end.start()]
    return ""


def _roots(environment: Environment) -> list[Path]:
    homes = [*folders.env_paths(environment, "GEMINI_CLI_HOME"), environment.home]
    return [one / ".gemini/tmp" for one in homes]


AGENT = StoreAgent(
    _roots,
    ("*/chats/session-*.json", "*/chats/session-*.jsonl", "*/chats/*/*.json", "*/chats/*/*.jsonl"),
    read_gemini_session,
    "gemini --resume {}",
    related_files=lambda path: [_project_folder(path) / ".project_root"],
    is_best_copy=lambda path: not Path(f"{path}l").exists(),
)
