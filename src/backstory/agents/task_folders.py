"""A folder for each task, as older Cline keeps them, and its forks Roo Code and Kilo Code.

A root is the extension's storage folder. A task has the log that the model saw and the one that
the editor showed, and only the fuller one is read.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from backstory.agents import calls, tools
from backstory.agents.calls import PairPattern
from backstory.agents.message import Message
from backstory.agents.reader import outermost_tag_text, strip_tags
from backstory.agents.store_reader import AgentStore, Conversation, vscode_user_paths
from backstory.agents.tools import (
    content_blocks,
    content_text,
    get_dict,
    get_id,
    get_int,
    get_list,
    get_str,
    get_value,
    maybe_json,
)
from backstory.core.paths import Environment

# The tools of older Cline, Roo Code and Kilo Code. Calls come as JSON, or as XML in a reply.


REPLY_TOOLS = {
    "attempt_completion": "result",
    "ask_followup_question": "question",
    "plan_mode_respond": "response",
    "plan_mode_response": "response",
    "act_mode_respond": "response",
}
"""The tools that address the person, and the argument that holds the words."""

_DROPPED = ("thinking", "think", "summarize_task", "condense", "task_progress")
_EDITS = ("replace_in_file", "apply_diff", "search_and_replace", "insert_content", "append_to_file")
_OTHERS = (
    "execute_command|read_file|write_to_file|edit_file|apply_patch|delete_file|search_files"
    "|list_files|list_code_definition_names|codebase_search|browser_action|inspect_site|web_fetch"
    "|web_search|use_mcp_tool|access_mcp_resource|load_mcp_documentation|fetch_instructions"
    "|new_task|new_rule|switch_mode|update_todo_list|run_slash_command|report_bug|generate_image"
    "|use_skill"
)
_NAMES = "|".join((*REPLY_TOOLS, *_DROPPED, *_EDITS, _OTHERS))
# A call is followed by its first argument, which tells it from a mention of the tool.
_CALL = re.compile(rf"(?s)<({_NAMES})>(?=\s*<|(?<=thinking>)|(?<=think>)|\s*- \[)(.*?)(?:</\1>|\Z)")
_OPENING, _CLOSING = re.compile(r"<(\w+)>"), re.compile(r"</(\w+)>")
_MAY_HOLD_CODE = ("content", "diff", "args", "result")
_FILE = PairPattern(r"<file>\s*<path>", "</path>", "</file>")
_REPLACEMENT = PairPattern(
    r"(?<![-<])[-<]{3,} SEARCH>?\n(?::\w+_line: ?\d+\n)*(?:-{7}\n)?",
    r"^={3,}\n",
    r"^[+>]{3,} REPLACE",
)


def split_xml_calls(reply: str) -> Iterator[str | tuple[str, dict[str, Any]]]:
    """Its prose and its calls, in order."""
    start, *rest = _CALL.split(reply)
    yield start
    for name, body, after in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
        if name not in _DROPPED:
            yield name, _arguments(body)
        yield after


def _arguments(body: str) -> dict[str, Any]:
    """Values are not escaped, so one that may hold code runs to the last tag that closes it."""
    found: dict[str, str] = {}
    last, end = {tag[1]: tag.start() for tag in _CLOSING.finditer(body)}, 0
    for tag in _OPENING.finditer(body):
        name, start = tag[1], tag.end()
        if end < start <= last.get(name, 0):
            end = last[name] if name in _MAY_HOLD_CODE else body.index(f"</{name}>", start)
            found[name] = body[start:end].removeprefix("\n").removesuffix("\n")
    if files := _FILE.find_all(found.get("args", "")):
        return {"files": [{"path": path, "diff": diff} for path, diff in files]}
    return found


def parse_cline_call(name: str, given: object) -> list[Message]:
    arguments = {key: one for key, one in get_dict(given).items() if key != "task_progress"}
    if name in _DROPPED:
        return []
    if name == "use_mcp_tool":
        tool = f"{get_str(arguments, 'server_name')}__{get_str(arguments, 'tool_name')}"
        return [tools.tool_message(maybe_json(arguments.get("arguments")), tool)]
    if name.startswith("mcp"):
        return [tools.tool_message(arguments, re.sub(r"^mcp[-_]+", "", name))]
    if name in ("read_file", *_EDITS) and (files := get_list(arguments, "files")):
        return [entry for file in files for entry in parse_cline_call(name, file)]
    if path := tools.first_string(arguments, "path", "absolutePath").strip():
        arguments["path"] = path
        if name in _EDITS:
            return [_edit(path, arguments, name)]
    return calls.parse_tool_call(name, arguments)


def _edit(path: str, arguments: dict[str, Any], tool: str) -> Message:
    if diff := get_str(arguments, "diff"):
        return parse_cline_diff(path, diff, tool)
    several = get_list(maybe_json(arguments.get("operations"))) or [arguments]
    new = "\n".join(tools.first_string(one, "replace", "content") for one in several)
    old = "\n".join(get_str(one, "search") for one in several)
    return Message("edit", path, tool=tool, output=new, replaced=old)


def parse_cline_diff(path: str, diff: str, tool: str) -> Message:
    """From SEARCH and REPLACE blocks, or else a unified diff."""
    if not (pairs := _REPLACEMENT.find_all(diff.replace("\r\n", "\n"))):
        return tools.diff_message(path, diff, tool)
    old, new = ("".join(side).removesuffix("\n") for side in zip(*pairs, strict=True))
    return Message("edit", path, tool=tool, output=new, replaced=old)


# A task's log as the editor showed it. It has no exit codes.


_REPLIES = ("text", "completion_result", "followup", "plan_mode_respond", "plan_mode_response")
_CHANGES = ("editedExistingFile", "appliedDiff", "searchAndReplace", "insertContent")
_COMMAND = "command"


def read_display_log(conversation: Conversation, rows: list[Any]) -> None:
    for number, row in enumerate(rows):
        kind, text = get_str(row, get_str(row, "type")), get_str(row, "text")
        conversation.set_context(get_value(row, "ts"))
        if kind in ("task", "user_feedback") or (kind == "text" and number == 0):
            conversation.add_user(text)
        elif kind in _REPLIES:
            text = tools.first_string(maybe_json(text), "question", "response") or text
            conversation.add_assistant(strip_tags(text, "thinking").removesuffix("HAS_CHANGES"))
        elif kind == "command" and text:
            command = tools.command_message(text.removesuffix("REQ_APP"), "execute_command")
            conversation.add_call(_COMMAND, [command])
        elif kind == "command_output" and text and (call := conversation.pending_call(_COMMAND)):
            conversation.update_call(_COMMAND, output="\n".join(filter(None, (call.output, text))))
        elif kind in ("tool", "use_mcp_server"):
            conversation.add_call(None, _entries(get_dict(maybe_json(text))))
        elif not kind:
            conversation.count_unknown(row)


def _entries(shown: dict[str, Any]) -> list[Message]:
    tool, path = get_str(shown, "tool"), get_str(shown, "path")
    if server := get_str(shown, "serverName"):
        called = {"server_name": server, "tool_name": shown.get("toolName")}
        return parse_cline_call("use_mcp_tool", called | {"arguments": shown.get("arguments")})
    if path and tool == "readFile":
        return [Message("read", path, tool=tool)]
    if path and tool == "newFileCreated":
        return [Message("edit", path, tool=tool, output=get_str(shown, "content"))]
    if path and tool in _CHANGES:
        diff, content = get_str(shown, "diff"), get_str(shown, "content")
        edit = parse_cline_diff(path, diff or content, tool)
        is_diff = diff or edit.replaced or " SEARCH\n" in content
        return [edit if is_diff else edit._replace(output=content)]
    arguments = {key: value for key, value in shown.items() if key not in ("tool", "content")}
    return [tools.tool_message(arguments, tool)] if tool else []


# A task's log as the model saw it. What a person typed is in tags, and often inside a result.


_ATTACHED = (
    "environment_details|file_content|folder_content|url_content|workspace_diagnostics"
    "|terminal_output|git_working_state|git_commit|explicit_instructions|hook_context"
)
_TYPED = "task|feedback|answer|user_message"
_FEEDBACK = re.compile(r"(?m)^The user [^\n]*:\s*(?=<(?:feedback|user_message)>)")
_APPROVAL = re.compile(
    r"(?s)The user (?:approved|provided)(?>[^\n]*?:\s*<feedback>).*</feedback>\s*"
)
_HEADER = re.compile(r"(?s)\[(\w+)(?:(?: .*?)?\] Result:\s*| for '[^\n]*\]\n)")
_FAILURE = re.compile(
    r"The user denied|The tool execution failed|Skipping tool|Unable to apply|<error_details>"
    r'|Tool \[\w+\] was not executed|Task was interrupted|\{"status": ?"(?:error|denied)"'
)
_INTERRUPTION = re.compile(r"\[Response interrupted by [^\]]*\]|^Failure: I did not provide a .*")


class TaskApiLogReader:
    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation
        self._asked: dict[str, str] = {}
        """The tool of each call that has no result yet, by id."""
        self._calls = 0

    def read(self, message: object) -> None:
        role, blocks = (
            get_str(message, "role"),
            content_blocks(get_value(message, "content")),
        )
        if get_value(message, "isSummary") or get_value(message, "isTruncationMarker"):
            return
        if role == "assistant":
            self._read_reply(blocks)
        elif role == "user":
            self._read_request(blocks)
        elif get_str(message, "type") != "reasoning":
            self._conversation.count_unknown(message)

    def _read_reply(self, blocks: list[object]) -> None:
        self._asked.clear()
        for block in blocks:
            kind = get_str(block, "type")
            if kind == "tool_use":
                id = get_id(block, "id")
                self._call(get_str(block, "name"), get_value(block, "input"), id)
            elif kind == "text":
                for part in split_xml_calls(_INTERRUPTION.sub("", get_str(block, "text"))):
                    if isinstance(part, str):
                        self._conversation.add_assistant(part)
                    else:
                        self._call(*part)

    def _call(self, tool: str, arguments: object, id: str = "") -> None:
        self._calls += 1
        self._asked[id := id or f"#{self._calls}"] = tool
        if tool in REPLY_TOOLS:
            self._conversation.add_assistant(get_str(arguments, REPLY_TOOLS[tool]))
        elif entries := parse_cline_call(tool, arguments):
            self._conversation.add_call(id, entries)

    def _read_request(self, blocks: list[object]) -> None:
        typed: list[str] = []
        headed: str | None = None  # The call whose result is the next block.
        for block in blocks:
            text = get_str(block, "text")
            if get_str(block, "type") == "tool_result":
                text = content_text(get_value(block, "content"))
                text = text[header.end() :] if (header := _HEADER.match(text)) else text
                failed = get_value(block, "is_error") is True
                typed.append(self._finish(get_id(block, "tool_use_id"), text, failed=failed))
            elif headed is not None:
                typed.append(self._finish(headed, text))
                headed = None
            elif header := _HEADER.match(text):
                headed = next((id for id, tool in self._asked.items() if tool == header[1]), "")
                if not headed:  # It is a mentioned file, or its call was cut from the log.
                    self._asked[""] = header[1]
                if rest := text[header.end() :]:
                    typed.append(self._finish(headed, rest))
                    headed = None
            else:
                typed.append(_typed(text))
        self._conversation.add_user("\n".join(filter(None, typed)))

    def _finish(self, id: str, text: str, *, failed: bool = False) -> str:
        """Returns what a person added. A file or an output that has such tags is not that."""
        if _APPROVAL.fullmatch(text) and self._conversation.pending_call(id):
            return _typed(text)  # The result itself follows, under the same heading.
        tool, typed, code = self._asked.pop(id, ""), "", None
        failed = failed or _FAILURE.match(text) is not None
        if tool in REPLY_TOOLS:
            typed = _typed(text)
        elif text.startswith('{"status"'):
            typed = get_str(maybe_json(text.partition("\n")[0]), "feedback")
        elif feedback := (_FEEDBACK.search if tool == "execute_command" else _FEEDBACK.match)(text):
            typed = _typed(text[feedback.end() :])
        if tool == "execute_command" and text.startswith("Command "):
            status, has_output, output = text.partition("\nOutput:\n")
            found = re.search(r"[Ee]xit code:? (-?\d{1,10})\b", status.partition("\n\n")[0])
            code, text = int(found[1]) if found else None, output if has_output else text
            failed = failed or "Process terminated by signal" in status
        output = strip_tags(text, "environment_details")
        self._conversation.add_result(id, output, exit_code=code, failed=failed)
        return typed


def _typed(text: str) -> str:
    found = outermost_tag_text(strip_tags(text, _ATTACHED), _TYPED)
    return re.sub(r" \(see below for [\w ]+\)", "", found or "").strip()


_DISPLAY_LOG = "ui_messages.json"
_BEST_FIRST = ("api_conversation_history.json", "claude_messages.json", _DISPLAY_LOG)
_CWD = re.compile(r"(?m)^# Current Work(?:ing|space) Directory \(((?:/|[A-Za-z]:).*)\) Files")

TASK_LOG_PATTERNS = tuple(f"tasks/*/{name}" for name in _BEST_FIRST)


def task_folder_roots(environment: Environment, extension: str, setting: str = "") -> list[Path]:
    """The extension's storage in every editor, and wherever the editor's `setting` moves it."""
    found = vscode_user_paths(environment, f"globalStorage/{extension}")
    # A pattern, because these files have comments and trailing commas.
    given = re.compile(rf'(?m)^(?:(?!//).)*?"{re.escape(setting)}"\s*:\s*("(?:[^"\\\n]|\\.)+")')
    for path in vscode_user_paths(environment, "settings.json") if setting else ():
        with suppress(OSError):
            values = given.findall(path.read_text("utf-8", errors="replace"))
            found += [environment.expand_user(maybe_json(value)) for value in values]
    return [one for one in found if one.is_absolute()]


def is_best_task_log(path: Path) -> bool:
    for name in _BEST_FIRST[: _BEST_FIRST.index(path.name)] if path.name in _BEST_FIRST else ():
        with suppress(OSError):
            if path.with_name(name).stat().st_size > len("[]\r\n"):
                return False
    return True


def task_related_files(path: Path) -> list[Path]:
    """Not the list of all tasks, which changes whenever any of them does."""
    return [path.with_name("history_item.json"), path.with_name(_DISPLAY_LOG)]


def read_task_folder(store: AgentStore) -> Iterator[Conversation]:
    rows, id = get_list(store.read_json()), store.path.parent.name
    item = store.read_other_json(store.path.with_name("history_item.json"))
    conversation = store.new_conversation(
        id,
        cwd=get_str(item, "workspace") or _cwd_told(rows) or _cwd_listed(store, id),
        started=id if id.isdigit() else get_value(item, "ts"),
        parent=get_id(item, "rootTaskId") or get_id(item, "parentTaskId"),
    )
    # Cline's `claude_messages.json` is a display log, and Roo's is the model's.
    if any(get_str(row, "type") in ("say", "ask") for row in rows):
        read_display_log(conversation, rows)
    else:
        log = TaskApiLogReader(conversation)
        times = {} if all(get_value(row, "ts") for row in rows) else _times_shown(store)
        for number, row in enumerate(rows):
            conversation.set_context(get_value(row, "ts") or times.get(number))
            log.read(row)
    yield conversation


def _cwd_told(rows: list[Any]) -> str:
    """From the first request, which the display log repeats."""
    for row in rows[:5]:
        request = get_str(maybe_json(get_value(row, "text")), "request")
        text = request or content_text(get_value(row, "content"))
        if found := _CWD.search(text.rpartition("<environment_details>")[2]):
            return found[1]
    return ""


def _cwd_listed(store: AgentStore, id: str) -> str:
    for task in get_list(store.read_other_json(store.path.parent / "../../state/taskHistory.json")):
        if get_id(task, "id") == id:
            return get_str(task, "cwdOnTaskInitialization") or get_str(task, "workspace")
    return ""


def _times_shown(store: AgentStore) -> dict[int, object]:
    """A shown row names the last message that the model's log had, and so dates the next."""
    return {
        last + 1: get_value(row, "ts")
        for row in get_list(store.read_other_json(store.path.with_name(_DISPLAY_LOG)))
        if (last := get_int(row, "conversationHistoryIndex")) is not None
    }
