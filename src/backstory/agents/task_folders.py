"""Read the task folders of older Cline, and of its forks Roo Code and Kilo Code.

A root is the extension's storage folder. Each task has two logs, and only the fuller is read: the
API log, which the model saw, or else the display log, which the editor showed. Tool calls come as
JSON, or as XML inside a reply.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from backstory.agents import calls, tools
from backstory.agents.fields import outermost_tag_text, strip_tags
from backstory.agents.message import ANSWER, MID_TURN, REFUSAL, Message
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
from backstory.core.patterns import lazy_regex

_DISPLAY_LOG = "ui_messages.json"
_LOGS_BEST_FIRST = ("api_conversation_history.json", "claude_messages.json", _DISPLAY_LOG)
TASK_LOG_PATTERNS = tuple(f"tasks/*/{name}" for name in _LOGS_BEST_FIRST)
_CWD = lazy_regex(r"(?m)^# Current Work(?:ing|space) Directory \(((?:/|[A-Za-z]:).*)\) Files")

# The tools that address the user, each with the argument that holds its text.
_REPLY_TOOLS = {
    "attempt_completion": "result",
    "ask_followup_question": "question",
    "plan_mode_respond": "response",
    "plan_mode_response": "response",
    "act_mode_respond": "response",
}
_IGNORED_TOOLS = ("thinking", "think", "summarize_task", "condense", "task_progress")
_EDIT_TOOLS = (
    "replace_in_file",
    "apply_diff",
    "search_and_replace",
    "insert_content",
    "append_to_file",
)
_OTHER_TOOLS = (
    "execute_command|read_file|write_to_file|edit_file|apply_patch|delete_file|search_files"
    "|list_files|list_code_definition_names|codebase_search|browser_action|inspect_site|web_fetch"
    "|web_search|use_mcp_tool|access_mcp_resource|load_mcp_documentation|fetch_instructions"
    "|new_task|new_rule|switch_mode|update_todo_list|run_slash_command|report_bug|generate_image"
    "|use_skill"
)
_ANY_TOOL = "|".join((*_REPLY_TOOLS, *_IGNORED_TOOLS, *_EDIT_TOOLS, _OTHER_TOOLS))
# A call is followed by its first argument, which tells it from a mention of the tool.
_XML_CALL = lazy_regex(
    rf"(?s)<({_ANY_TOOL})>(?=\s*<|(?<=thinking>)|(?<=think>)|\s*- \[)(.*?)(?:</\1>|\Z)"
)
_OPENING_TAG = lazy_regex(r"<(\w+)>")
_CLOSING_TAG = lazy_regex(r"</(\w+)>")
_CODE_ARGUMENTS = ("content", "diff", "args", "result")
_FILE_ELEMENT = calls.PairPattern(r"<file>\s*<path>", "</path>", "</file>")
_SEARCH_REPLACE = calls.PairPattern(
    r"(?<![-<])[-<]{3,} SEARCH>?\n(?::\w+_line: ?\d+\n)*(?:-{7}\n)?",
    r"^={3,}\n",
    r"^[+>]{3,} REPLACE",
)

# In the display log.
_REPLY_KINDS = ("text", "completion_result", "followup", "plan_mode_respond", "plan_mode_response")
_DISPLAYED_EDITS = ("editedExistingFile", "appliedDiff", "searchAndReplace", "insertContent")
_LATEST_COMMAND = "command"  # Stands in for a call id, since the log has none.

# In the API log.
_ATTACHMENT_TAGS = (
    "environment_details|file_content|folder_content|url_content|workspace_diagnostics"
    "|terminal_output|git_working_state|git_commit|explicit_instructions|hook_context"
)
_PROMPT_TAGS = "task|feedback|answer|user_message"
_FEEDBACK = lazy_regex(r"(?m)^The user [^\n]*:\s*(?=<(?:feedback|user_message)>)")
_REFUSAL = lazy_regex(r'The user denied this operation|\{"status": ?"denied"')
_STOPPED_BY_USER = "[Response interrupted by user]"
_APPROVAL = lazy_regex(
    r"(?s)The user (?:approved|provided)(?>[^\n]*?:\s*<feedback>).*</feedback>\s*"
)
_RESULT_HEADER = lazy_regex(r"(?s)\[(\w+)(?:(?: .*?)?\] Result:\s*| for '[^\n]*\]\n)")
_FAILURE = lazy_regex(
    r"The user denied|The tool execution failed|Skipping tool|Unable to apply|<error_details>"
    r'|Tool \[\w+\] was not executed|Task was interrupted|\{"status": ?"(?:error|denied)"'
)
_INTERRUPTION = lazy_regex(r"\[Response interrupted by [^\]]*\]|^Failure: I did not provide a .*")


def task_folder_roots(environment: Environment, extension: str, setting: str = "") -> list[Path]:
    """Return the extension's storage folder in every editor, and any that `setting` names."""
    roots = vscode_user_paths(environment, f"globalStorage/{extension}")
    if setting:
        # Not parsed as JSON, because settings files have comments and trailing commas.
        entry = re.compile(rf'(?m)^(?:(?!//).)*?"{re.escape(setting)}"\s*:\s*("(?:[^"\\\n]|\\.)+")')
        for path in vscode_user_paths(environment, "settings.json"):
            with suppress(OSError):
                values = entry.findall(path.read_text("utf-8", errors="replace"))
                roots += [environment.expand_user(maybe_json(value)) for value in values]
    return [root for root in roots if root.is_absolute()]


def is_best_task_log(path: Path) -> bool:
    """Return False for a task's log if a fuller kind of log beside it has messages."""
    if path.name not in _LOGS_BEST_FIRST:
        return True
    for name in _LOGS_BEST_FIRST[: _LOGS_BEST_FIRST.index(path.name)]:
        with suppress(OSError):
            if path.with_name(name).stat().st_size > len("[]\r\n"):
                return False
    return True


def task_related_files(path: Path) -> list[Path]:
    """Return the files whose changes count as changes to this task's log.

    The list of all tasks is left out, since it changes whenever any task does.
    """
    return [path.with_name("history_item.json"), path.with_name(_DISPLAY_LOG)]


def read_task_folder(store: AgentStore) -> Iterator[Conversation]:
    """Yield a task's conversation, from either its API log or its display log."""
    rows = get_list(store.read_json())
    task_id = store.path.parent.name
    item = store.read_other_json(store.path.with_name("history_item.json"))
    conversation = store.new_conversation(
        task_id,
        cwd=get_str(item, "workspace") or _find_request_cwd(rows) or _look_up_cwd(store, task_id),
        started=task_id if task_id.isdigit() else get_value(item, "ts"),
        parent=get_id(item, "rootTaskId") or get_id(item, "parentTaskId"),
    )
    # Cline's `claude_messages.json` is a display log, and Roo's is an API log.
    if any(get_str(row, "type") in ("say", "ask") for row in rows):
        _read_display_log(conversation, rows)
    else:
        shown = get_list(store.read_other_json(store.path.with_name(_DISPLAY_LOG)))
        typed = [get_str(row, "text") for row in shown if get_str(row, "say") == "user_feedback"]
        reader = _ApiLogReader(conversation, typed)
        times = _find_message_times(shown)
        for number, row in enumerate(rows):
            conversation.set_context(get_value(row, "ts") or times.get(number))
            reader.read(row)
    yield conversation


def _find_request_cwd(rows: list[Any]) -> str:
    """Return the working directory named in the first request, which both logs hold, or ""."""
    for row in rows[:5]:
        request = get_str(maybe_json(get_value(row, "text")), "request")
        text = request or content_text(get_value(row, "content"))
        if match := _CWD.search(text.rpartition("<environment_details>")[2]):
            return match[1]
    return ""


def _look_up_cwd(store: AgentStore, task_id: str) -> str:
    """Return the task's working directory from the extension's list of all tasks, or ""."""
    for task in get_list(store.read_other_json(store.path.parent / "../../state/taskHistory.json")):
        if get_id(task, "id") == task_id:
            return get_str(task, "cwdOnTaskInitialization") or get_str(task, "workspace")
    return ""


def _find_message_times(shown: list[Any]) -> dict[int, object]:
    """Return the times of the API log's messages by index, taken from the display log."""
    times = {}
    for row in shown:
        # A row names the last message that the API log had then, and so dates the next.
        last_index = get_int(row, "conversationHistoryIndex")
        if last_index is not None:
            times[last_index + 1] = get_value(row, "ts")
    return times


def _read_display_log(conversation: Conversation, rows: list[Any]) -> None:
    """Add the rows that the editor showed to the conversation. They have no exit codes."""
    question = ""  # What the row before asked.
    for number, row in enumerate(rows):
        kind = get_str(row, get_str(row, "type"))  # "type" names a field: "say" or "ask".
        text = get_str(row, "text")
        conversation.set_context(get_value(row, "ts"))
        if kind in ("task", "user_feedback") or (kind == "text" and number == 0):
            if question:
                conversation.add_answering_prompt(text, [(question, text)])
            else:
                conversation.add_user(text)
        elif kind in _REPLY_KINDS:
            text = tools.first_string(maybe_json(text), "question", "response") or text
            conversation.add_assistant(strip_tags(text, "thinking").removesuffix("HAS_CHANGES"))
        elif kind == "command" and text:
            command = tools.command_message(text.removesuffix("REQ_APP"), "execute_command")
            conversation.add_call(_LATEST_COMMAND, [command])
        elif kind == "command_output" and text:
            if call := conversation.pending_call(_LATEST_COMMAND):
                output = f"{call.output}\n{text}" if call.output else text
                conversation.update_call(_LATEST_COMMAND, output=output)
        elif kind in ("tool", "use_mcp_server"):
            conversation.add_call(None, _parse_displayed_call(get_dict(maybe_json(text))))
        elif not kind:
            conversation.count_unknown(row)
        question = text if kind == "followup" else ""


def _parse_displayed_call(call: dict[str, Any]) -> list[Message]:
    """Convert a tool call of the display log to messages."""
    tool = get_str(call, "tool")
    path = get_str(call, "path")
    if server := get_str(call, "serverName"):
        mcp_call = {"server_name": server, "tool_name": call.get("toolName")}
        return _parse_call("use_mcp_tool", mcp_call | {"arguments": call.get("arguments")})
    if path and tool == "readFile":
        return [Message("read", path, tool=tool)]
    if path and tool == "newFileCreated":
        return [Message("edit", path, tool=tool, output=get_str(call, "content"))]
    if path and tool in _DISPLAYED_EDITS:
        diff = get_str(call, "diff")
        content = get_str(call, "content")
        edit = _parse_diff(path, diff or content, tool)
        is_diff = diff or edit.replaced or " SEARCH\n" in content
        return [edit if is_diff else edit._replace(output=content)]
    arguments = {key: value for key, value in call.items() if key not in ("tool", "content")}
    return [tools.tool_message(arguments, tool)] if tool else []


class _ApiLogReader:
    """Adds the messages of a task's API log to a conversation, pairing calls with results.

    The user's own text is in tags, and often inside a tool's result.
    """

    def __init__(self, conversation: Conversation, shown_feedback: list[str]) -> None:
        self._conversation = conversation
        self._shown_feedback = set(map(_keep_letters, shown_feedback))
        self._pending_tools: dict[str, str] = {}  # Call id -> tool, until the result comes.
        self._call_count = 0
        self._question = ""  # What the last reply asked.
        self._occasion = ""  # How the person spoke in the request that is being read.

    def read(self, message: object) -> None:
        """Add the log's next message, unless it is a summary or a truncation marker."""
        if get_value(message, "isSummary") or get_value(message, "isTruncationMarker"):
            return
        role = get_str(message, "role")
        blocks = content_blocks(get_value(message, "content"))
        if role == "assistant":
            self._read_reply(blocks)
        elif role == "user":
            self._read_request(blocks)
        elif get_str(message, "type") != "reasoning":
            self._conversation.count_unknown(message)

    def _read_reply(self, blocks: list[object]) -> None:
        """Add an assistant message's text and its tool calls, whether JSON or XML."""
        self._pending_tools.clear()
        self._question = ""
        for block in blocks:
            kind = get_str(block, "type")
            if kind == "tool_use":
                call_id = get_id(block, "id")
                self._add_call(get_str(block, "name"), get_value(block, "input"), call_id)
            elif kind == "text":
                for part in _split_xml_calls(_INTERRUPTION.sub("", get_str(block, "text"))):
                    if isinstance(part, str):
                        self._conversation.add_assistant(part)
                    else:
                        self._add_call(*part)
                if get_str(block, "text").rstrip().endswith(_STOPPED_BY_USER):
                    self._conversation.add_interruption()

    def _add_call(self, tool: str, arguments: object, call_id: str = "") -> None:
        """Add a tool call and await its result. A call that addresses the user becomes a reply."""
        self._call_count += 1
        call_id = call_id or f"#{self._call_count}"
        self._pending_tools[call_id] = tool
        if tool in _REPLY_TOOLS:
            self._conversation.add_assistant(get_str(arguments, _REPLY_TOOLS[tool]))
            self._question = get_str(arguments, "question")
        elif messages := _parse_call(tool, arguments):
            self._conversation.add_call(call_id, messages)

    def _read_request(self, blocks: list[object]) -> None:
        """Add the tool results of a user-role message, then the text that the user typed in it."""
        prompts: list[str] = []
        self._occasion = ""
        announced_id: str | None = None  # The call whose result is the next block.
        for block in blocks:
            text = get_str(block, "text")
            if get_str(block, "type") == "tool_result":
                text = content_text(get_value(block, "content"))
                if header := _RESULT_HEADER.match(text):
                    text = text[header.end() :]
                failed = get_value(block, "is_error") is True
                prompts.append(self._add_result(get_id(block, "tool_use_id"), text, failed=failed))
            elif announced_id is not None:
                prompts.append(self._add_result(announced_id, text))
                announced_id = None
            elif header := _RESULT_HEADER.match(text):
                pending = self._pending_tools
                call_id = next((key for key, tool in pending.items() if tool == header[1]), "")
                if not call_id:  # A mentioned file, or a result whose call was cut from the log.
                    pending[""] = header[1]
                if result := text[header.end() :]:
                    prompts.append(self._add_result(call_id, result))
                else:
                    announced_id = call_id
            else:
                prompts.append(_extract_prompt(text))
        typed = "\n".join(filter(None, prompts))
        if self._occasion == ANSWER:
            self._conversation.add_answering_prompt(typed, [(self._question, typed)])
        else:
            self._conversation.add_user(typed, occasion=self._occasion)

    def _add_result(self, call_id: str, text: str, *, failed: bool = False) -> str:
        """Close a call with its result, and return any feedback that the user typed in it."""
        call = self._conversation.pending_call(call_id)
        if _APPROVAL.fullmatch(text) and call and self._is_typed(call, _extract_prompt(text)):
            self._occasion = self._occasion or MID_TURN
            return _extract_prompt(text)  # The result itself follows, under the same header.
        tool = self._pending_tools.pop(call_id, "")
        feedback = _extract_feedback(tool, text)
        if call and not self._is_typed(call, feedback):
            feedback = ""
        elif call and _REFUSAL.match(text):
            self._conversation.add_refusal(call_id)
            self._occasion = REFUSAL
            return feedback
        if feedback and tool == "ask_followup_question" and self._question:
            self._occasion = ANSWER
        elif feedback and call:
            self._occasion = self._occasion or MID_TURN
        failed = failed or _FAILURE.match(text) is not None
        exit_code = None
        if tool == "execute_command" and text.startswith("Command "):
            status, separator, output = text.partition("\nOutput:\n")
            if separator:
                text = output
            if match := re.search(r"[Ee]xit code:? (-?\d{1,10})\b", status.partition("\n\n")[0]):
                exit_code = int(match[1])
            failed = failed or "Process terminated by signal" in status
        output = strip_tags(text, "environment_details")
        self._conversation.add_result(call_id, output, exit_code=exit_code, failed=failed)
        return feedback

    def _is_typed(self, call: Message, feedback: str) -> bool:
        """Return whether feedback in a call's result is the person's, and not a file's or a tool's.

        The client words the result of a command or an edit. For others the display log must agree.
        """
        if call.role in ("command", "edit") or not feedback:
            return True
        return _keep_letters(feedback) in self._shown_feedback


def _keep_letters(text: str) -> str:
    """Return a text's letters and digits. The two logs punctuate a mentioned file differently."""
    return re.sub(r"[\W_]+", "", text)


def _extract_feedback(tool: str, result: str) -> str:
    """Return the text that the user typed inside a tool's result, or "".

    Feedback tags that merely occur in a file or in a command's output do not count.
    """
    if tool in _REPLY_TOOLS:
        return _extract_prompt(result)
    if result.startswith('{"status"'):
        return get_str(maybe_json(result.partition("\n")[0]), "feedback")
    intro = _FEEDBACK.match(result)
    # Without feedback, the client ends the report of a running command with a line of its own.
    is_running = tool == "execute_command" and result.startswith("Command is still running")
    report = strip_tags(result, _ATTACHMENT_TAGS).rstrip() if is_running else ""
    if report.endswith(("</feedback>", "</user_message>")):
        intro = [None, *_FEEDBACK.finditer(result)][-1]
    return _extract_prompt(result[intro.end() :]) if intro else ""


def _extract_prompt(text: str) -> str:
    """Return the user's text from tags such as `<task>`, without attachments, or ""."""
    prompt = outermost_tag_text(strip_tags(text, _ATTACHMENT_TAGS), _PROMPT_TAGS)
    return re.sub(r" \(see below for [\w ]+\)", "", prompt or "").strip()


def _split_xml_calls(reply: str) -> Iterator[str | tuple[str, dict[str, Any]]]:
    """Yield a reply's prose and its XML tool calls in order, each call as (tool, arguments)."""
    opening_text, *rest = _XML_CALL.split(reply)
    yield opening_text
    for tool, body, text_after in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
        if tool not in _IGNORED_TOOLS:
            yield tool, _parse_xml_arguments(body)
        yield text_after


def _parse_xml_arguments(body: str) -> dict[str, Any]:
    """Parse the `<name>value</name>` elements of an XML tool call.

    Values are not escaped, so a value that may hold code runs to the last tag that closes it.
    """
    arguments: dict[str, str] = {}
    last_closing = {tag[1]: tag.start() for tag in _CLOSING_TAG.finditer(body)}
    end = 0
    for tag in _OPENING_TAG.finditer(body):
        name = tag[1]
        start = tag.end()
        if end < start <= last_closing.get(name, 0):  # Past the previous value, and closed.
            end = last_closing[name] if name in _CODE_ARGUMENTS else body.index(f"</{name}>", start)
            arguments[name] = body[start:end].removeprefix("\n").removesuffix("\n")
    if files := _FILE_ELEMENT.find_all(arguments.get("args", "")):
        return {"files": [{"path": path, "diff": diff} for path, diff in files]}
    return arguments


def _parse_call(tool: str, tool_input: object) -> list[Message]:
    """Convert a tool call to messages: one for each file, and none for an ignored tool."""
    if tool in _IGNORED_TOOLS:
        return []
    arguments = get_dict(tool_input).copy()
    arguments.pop("task_progress", None)
    if tool == "use_mcp_tool":
        mcp_tool = f"{get_str(arguments, 'server_name')}__{get_str(arguments, 'tool_name')}"
        return [tools.tool_message(maybe_json(arguments.get("arguments")), mcp_tool)]
    if tool.startswith("mcp"):
        return [tools.tool_message(arguments, re.sub(r"^mcp[-_]+", "", tool))]
    files = get_list(arguments, "files")
    if files and tool in ("read_file", *_EDIT_TOOLS):
        return [message for file in files for message in _parse_call(tool, file)]
    if path := tools.first_string(arguments, "path", "absolutePath").strip():
        arguments["path"] = path
        if tool in _EDIT_TOOLS:
            return [_parse_edit(path, arguments, tool)]
    return calls.parse_tool_call(tool, arguments)


def _parse_edit(path: str, arguments: dict[str, Any], tool: str) -> Message:
    """Build an edit message from a call's diff, or else from its search and replace arguments."""
    if diff := get_str(arguments, "diff"):
        return _parse_diff(path, diff, tool)
    changes = get_list(maybe_json(arguments.get("operations"))) or [arguments]
    new = "\n".join(tools.first_string(change, "replace", "content") for change in changes)
    old = "\n".join(get_str(change, "search") for change in changes)
    return Message("edit", path, tool=tool, output=new, replaced=old)


def _parse_diff(path: str, diff: str, tool: str) -> Message:
    """Build an edit message from SEARCH and REPLACE blocks, or else from a unified diff."""
    pairs = _SEARCH_REPLACE.find_all(diff.replace("\r\n", "\n"))
    if not pairs:
        return tools.diff_message(path, diff, tool)
    old = "".join(search for search, _ in pairs).removesuffix("\n")
    new = "".join(replacement for _, replacement in pairs).removesuffix("\n")
    return Message("edit", path, tool=tool, output=new, replaced=old)
