"""Read Gemini CLI's sessions: a log of changes to a session, or in older releases one document.

Messages that a rewind or a compaction drops from the model's context are still history, so they
are kept. Qwen Code, a fork, words its prompts and tool results alike, and shares their readers.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

from backstory.agents import calls, tools
from backstory.agents.fields import outermost_tag_text, strip_tags
from backstory.agents.message import MID_TURN, Message
from backstory.agents.responses import Answers, RefusalForm
from backstory.agents.store_reader import AgentStore, Conversation, StoreAgent, env_paths
from backstory.agents.tools import (
    content_text,
    get_dict,
    get_id,
    get_int,
    get_list,
    get_str,
    get_value,
    is_absolute_path,
    maybe_json,
)
from backstory.core.errors import BadInput
from backstory.core.files import decode_text
from backstory.core.paths import Environment

# The elements and the openings that mark text as written by the client, not typed by a person.
_CLIENT_TAGS = (
    "hook_context|session_context|loaded_context|system-reminder|qwen:user-prompt-submit-context"
)
_CLIENT_PREFIXES = (
    "System: ",
    "This is the Gemini CLI. We are setting up",
    "This is the Qwen Code. We are setting up",
    "Here is the user's editor context",
    "Here is a summary of changes in the user's editor context",
)
_ATTACHMENTS_HEADER = "--- Content from referenced files ---"
_USER_COMMAND = re.compile(
    r"(?s)I ran the following shell command:\n```sh\n(?>(.*?)\n```\s+"
    r"This produced the following result:\n```\n)(.*)\n```"
)
_FOOTER_LINE = re.compile(r"(Error|Exit Code|Signal|Background PIDs|Process Group PGID): (.*)")
_NOTICE_TYPES = ("info", "error", "warning")
_STEERING_PREFIXES = ("User steering update:\n<user_input>", "User hints:\n<user_input>")
# Only for a call whose status is `cancelled`, which no tool can bring about.
_REFUSAL_FORM = RefusalForm(
    r"\[Operation Cancelled\] Reason: User (?:denied execution|did not allow tool call)",
    own_tools=".*",
)
_PLAN_REFUSAL_FORM = RefusalForm(
    r"Plan rejected\.", "User feedback:", "The plan is stored at:", own_tools="exit_plan_mode"
)
_CANNED_REPLIES = ("Got it. Thanks for the additional context!", "Got it. Thanks for the context!")
_MAX_PATH_CHARS = 1000  # Bounds the hashing of a path's ancestors.


class _SessionLog:
    """A session's header and messages, after all the records of its file have been applied.

    A compaction or a rewrite of the message list repeats earlier messages under new ids. These
    copies are known by their text, and left out.
    """

    def __init__(self, records: Iterable[object]) -> None:
        self.header: dict[str, Any] = {}
        self.messages: dict[str, object] = {}
        self._copy_ids: set[str] = set()
        summarised_texts: set[str] = set()
        for record in records:
            if get_value(record, "type") is not None:
                if _is_summary(_get_text(record)):
                    summarised_texts = self._collect_texts()
                self._add_message(record, summarised_texts, overwrite=True)
                continue
            summarised_texts = set()  # A compaction's copies follow its summary without a break.
            fields = get_dict(record, "$set") or get_dict(record)
            self.header |= fields
            if messages := get_list(fields, "messages"):
                known_texts = self._collect_texts()
                for message in messages:
                    self._add_message(message, known_texts, overwrite=False)

    def _collect_texts(self) -> set[str]:
        """Return the non-empty texts of the messages so far, without the client's additions."""
        return {_strip_context(_get_text(message)) for message in self.messages.values()} - {""}

    def _add_message(self, message: object, known_texts: set[str], *, overwrite: bool) -> None:
        """Store a message under its id, unless the id is new and the text is in `known_texts`."""
        message_id = get_id(message, "id") or f"#{len(self.messages)}"
        if message_id in self.messages:
            if overwrite:
                self.messages[message_id] = message
        elif known_texts and _strip_context(_get_text(message)) in known_texts:
            self._copy_ids.add(message_id)
        elif message_id not in self._copy_ids:
            self.messages[message_id] = message


def read_gemini_session(store: AgentStore) -> Iterator[Conversation]:
    """Yield the session or the subagent's thread that a `.jsonl` or `.json` file holds."""
    path = store.path
    log = _SessionLog(store.read_jsonl() if path.suffix == ".jsonl" else [store.read_json()])
    parent = "" if path.parent.name == "chats" else path.parent.name
    is_subagent = parent or log.header.get("kind") == "subagent"
    conversation = store.new_conversation(
        get_id(log.header, "sessionId") or path.stem,
        cwd=_find_cwd(store, log),
        started=log.header.get("startTime"),
        title=get_str(log.header, "summary"),
        parent=parent,
        subagent=path.stem if is_subagent else "",
    )
    messages = log.messages.values()
    for message in messages:
        _read_message(conversation, message)
    # If every message has text, the format is understood, even if the client wrote them all.
    if messages and all(_get_text(message) for message in messages):
        store.allow_empty()
    yield conversation


def read_gemini_prompt(
    conversation: Conversation, content: object, identity: str, occasion: str = ""
) -> None:
    """Add a prompt, or a shell command that the person ran. The client's own text is skipped."""
    text = _strip_context(content)
    if match := _USER_COMMAND.fullmatch(text):
        command, output = match.groups()
        conversation.add_user_command(command, output, identity)
    elif text.startswith(_STEERING_PREFIXES):
        words = outermost_tag_text(text, "user_input") or ""
        conversation.add_prompt(text, identity, occasion=MID_TURN, words=words)
    elif not (_is_summary(text) or text.startswith(_CLIENT_PREFIXES)):
        # Not `add_user`: a prompt may come while a call is running, which must stay open.
        conversation.add_prompt(text, identity, occasion=occasion)


def parse_gemini_call(name: str, arguments: object, cwd: str) -> list[Message]:
    """Turn a tool call into messages, resolving a command's folder argument against `cwd`."""
    messages = calls.parse_tool_call(name, arguments)
    folder = tools.first_string(arguments, "dir_path", "directory")
    if folder and messages[0].role == "command":
        if is_absolute_path(folder):
            return [messages[0]._replace(cwd=folder)]
        if cwd and folder != ".":
            return [messages[0]._replace(cwd=f"{cwd}/{folder}")]
    return messages


def read_gemini_result(
    conversation: Conversation, call_id: str, response: object, display: object, status: str
) -> None:
    """Close a call, given the `response` sent to the model and the `display` the person saw."""
    output = strip_tags(tools.first_string(response, "output", "error"), "hook_context")
    output = re.sub(r"</?untrusted_context>", "", output).strip()
    display_text = get_str(display)
    exit_code = None
    call = conversation.pending_call(call_id)
    if status == "cancelled" and conversation.add_if_refusal(call_id, output, _REFUSAL_FORM):
        return
    is_plan = call and call.tool == "exit_plan_mode"
    if is_plan and conversation.add_if_refusal(call_id, output, _PLAN_REFUSAL_FORM):
        return
    if call and call.role == "command":
        if get_str(display, "type") == "shell_result":
            output = get_str(display, "output")
            exit_code = get_int(display, "exitCode")
        elif label := re.search(r"(?m)^Output: ", output):
            output, exit_code = _parse_shell_report(output[label.end() :])
        elif codes := re.findall(r"Exit Code: (-?\d{1,10})\b", output):
            output = display_text or output
            exit_code = int(codes[-1])
    failed = status in ("error", "cancelled")
    if failed and exit_code == 0:
        exit_code = None
    conversation.add_result(call_id, output or display_text, exit_code=exit_code, failed=failed)


def _get_text(message: object) -> str:
    """Return the text of a message's `content` or `parts`."""
    return content_text(get_value(message, "content") or get_value(message, "parts"))


def _is_summary(text: str) -> bool:
    """Return whether the text is the summary that a compaction wrote."""
    return text.lstrip().startswith(("<state_snapshot>", "<scratchpad>"))


def _strip_context(content: object) -> str:
    """Return a message's text without what hooks and attached files added."""
    text = strip_tags(content_text(content), _CLIENT_TAGS)
    return text.partition(_ATTACHMENTS_HEADER)[0].strip()


def _parse_shell_report(report: str) -> tuple[str, int | None]:
    """Return the output and exit code of a report that ends in lines such as `Exit Code: 1`."""
    if group_lines := list(re.finditer(r"(?m)^Process Group PGID: .*", report)):
        # Qwen Code appends what hooks print, with no wrapper.
        report = report[: group_lines[-1].end()]
    lines = report.split("\n")
    footer: dict[str, str] = {}
    while len(lines) > 1:
        match = _FOOTER_LINE.fullmatch(lines[-1])
        if not match:
            break
        label, value = match.groups()
        if label in footer or (label == "Error" and value != "(none)"):
            break
        footer[label] = value
        lines.pop()
    # Newer releases leave out an exit code of 0.
    code = footer.get("Exit Code", "" if "Signal" in footer else "0")
    output = "" if lines == ["(empty)"] else "\n".join(lines)
    return output, int(code) if re.fullmatch(r"-?[0-9]{1,10}", code) else None


def _read_message(conversation: Conversation, message: object) -> None:
    """Add a prompt, or a reply with its tool calls."""
    kind = get_str(message, "type")
    time = get_id(message, "timestamp")
    identity = f"{get_id(message, 'id')}@{time}" if time else ""
    conversation.set_context(time)
    if kind == "user":
        prompt = content_text(get_value(message, "displayContent")) or _get_text(message)
        read_gemini_prompt(conversation, prompt, identity)
    elif kind in ("gemini", "model", "qwen"):
        text = _get_text(message)
        if text not in _CANNED_REPLIES:
            conversation.add_assistant(text, identity)
        for call in get_list(message, "toolCalls"):
            _read_call(conversation, call, identity)
    elif kind == "info" and _get_text(message) == "Request cancelled.":
        conversation.add_interruption(identity)
    elif kind not in _NOTICE_TYPES:
        conversation.count_unknown(message)


def _read_call(conversation: Conversation, call: object, identity: str) -> None:
    """Add a tool call with its result. A subagent's `complete_task` call is added as its reply."""
    name = get_str(call, "name")
    arguments = get_value(call, "args")
    if name == "complete_task":
        report = get_str(arguments, "result", "response") or get_str(arguments, "result")
        conversation.add_assistant(report or tools.tool_message(arguments, name).text, identity)
        return
    # Older releases name an MCP tool without its server.
    if match := re.fullmatch(r"(\S+) \((\S+) MCP Server\)", get_str(call, "displayName")):
        tool, server = match.groups()
        name = f"mcp_{server}_{tool}"
    messages = parse_gemini_call(name, arguments, conversation.state.cwd)
    conversation.add_call("call", messages, identity)
    if name == "ask_user" and (answers := _parse_answers(arguments, _find_response(call))):
        conversation.add_answers("call", answers)
        return
    read_gemini_result(
        conversation,
        call_id="call",
        response=_find_response(call),
        display=get_value(call, "resultDisplay"),
        status=get_str(call, "status"),
    )


def _parse_answers(arguments: object, response: object) -> Answers:
    """Return the answers to `ask_user`, which its result gives by the questions' numbers."""
    answers = get_dict(maybe_json(get_str(response, "output")), "answers")
    return [
        (get_str(question, "question"), get_str(answers, str(number)))
        for number, question in enumerate(get_list(arguments, "questions"))
        if str(number) in answers
    ]


def _find_response(call: object) -> object:
    """Return the response that has the call's id, or else the first that its `result` holds."""
    parts = get_list(call, "result") or [get_value(call, "result")]
    results = [get_dict(part, "functionResponse") for part in parts]
    results = [result for result in results if result]
    matching = [result for result in results if result.get("id") == get_value(call, "id")]
    return get_value(matching or results, 0, "response")


def _get_project_data_folder(path: Path) -> Path:
    """Return the folder `~/.gemini/tmp/<project>` that a session file lies in."""
    return path.parents[1 if path.parent.name == "chats" else 2]


def _find_cwd(store: AgentStore, log: _SessionLog) -> str:
    """Return the folder that the session ran in, or "" if it cannot be worked out.

    A session holds only the SHA-256 of its folder, and is filed under that or a short name.
    """
    data_folder = _get_project_data_folder(store.path)
    root_file = data_folder / ".project_root"
    with suppress(OSError, BadInput):
        if recorded := decode_text(root_file.read_bytes(), root_file).strip():
            return recorded
    gemini_home = data_folder.parent.parent
    projects = get_dict(store.read_other_json(gemini_home / "projects.json"), "projects")
    for path, short_name in projects.items():
        if short_name == data_folder.name:
            return path
    paths = [*projects, *get_dict(store.read_other_json(gemini_home / "trustedFolders.json"))]
    paths += map(get_str, get_list(log.header, "directories"))
    for message in log.messages.values():
        for call in get_list(message, "toolCalls"):
            arguments = get_value(call, "args")
            paths.append(tools.first_string(arguments, "file_path", "absolute_path", "path"))
    return _find_folder_by_hash(paths, get_str(log.header, "projectHash") or data_folder.name)


def _find_folder_by_hash(paths: list[str], folder_hash: str) -> str:
    """Return the first of the paths or their ancestors that has this SHA-256, or ""."""
    for path in dict.fromkeys(paths):
        for separator in re.finditer(r"[/\\]|$", path[:_MAX_PATH_CHARS]):
            folder = path[: separator.start()]
            if sha256(folder.encode(errors="replace")).hexdigest() == folder_hash:
                return folder
    return ""


def _list_data_folders(environment: Environment) -> list[Path]:
    """Return the `.gemini/tmp` folders that hold sessions, under `GEMINI_CLI_HOME` and home."""
    homes = [*env_paths(environment, "GEMINI_CLI_HOME"), environment.home]
    return [home / ".gemini/tmp" for home in homes]


AGENT = StoreAgent(
    roots=_list_data_folders,
    patterns=(
        "*/chats/session-*.json",
        "*/chats/session-*.jsonl",
        "*/chats/*/*.json",
        "*/chats/*/*.jsonl",
    ),
    read=read_gemini_session,
    resume_template="gemini --resume {}",
    related_files=lambda path: [_get_project_data_folder(path) / ".project_root"],
    is_best_copy=lambda path: not Path(f"{path}l").exists(),  # A `.jsonl` replaces a `.json`.
)
