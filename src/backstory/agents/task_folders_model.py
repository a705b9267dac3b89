"""A task's log as the model saw it. What a person typed is in tags, and often inside a result."""

import re

from backstory.agents import loose
from backstory.agents.reader import outermost_tag_text, strip_tags
from backstory.agents.store import Conversation
from backstory.agents.task_folders_tools import REPLY_TOOLS, parse_cline_call, split_xml_calls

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
            loose.get_str(message, "role"),
            loose.content_blocks(loose.get_value(message, "content")),
        )
        if loose.get_value(message, "isSummary") or loose.get_value(message, "isTruncationMarker"):
            return
        if role == "assistant":
            self._read_reply(blocks)
        elif role == "user":
            self._read_request(blocks)
        elif loose.get_str(message, "type") != "reasoning":
            self._conversation.count_unknown(message)

    def _read_reply(self, blocks: list[object]) -> None:
        self._asked.clear()
        for block in blocks:
            kind = loose.get_str(block, "type")
            if kind == "tool_use":
                id = loose.get_id(block, "id")
                self._call(loose.get_str(block, "name"), loose.get_value(block, "input"), id)
            elif kind == "text":
                for part in split_xml_calls(_INTERRUPTION.sub("", loose.get_str(block, "text"))):
                    if isinstance(part, str):
                        self._conversation.add_assistant(part)
                    else:
                        self._call(*part)

    def _call(self, tool: str, arguments: object, id: str = "") -> None:
        self._calls += 1
        self._asked[id := id or f"#{self._calls}"] = tool
        if tool in REPLY_TOOLS:
            self._conversation.add_assistant(loose.get_str(arguments, REPLY_TOOLS[tool]))
        elif entries := parse_cline_call(tool, arguments):
            self._conversation.add_call(id, entries)

    def _read_request(self, blocks: list[object]) -> None:
        typed: list[str] = []
        headed: str | None = None  # The call whose result is the next block.
        for block in blocks:
            text = loose.get_str(block, "text")
            if loose.get_str(block, "type") == "tool_result":
                text = loose.content_text(loose.get_value(block, "content"))
                text = text[header.end() :] if (header := _HEADER.match(text)) else text
                failed = loose.get_value(block, "is_error") is True
                typed.append(self._finish(loose.get_id(block, "tool_use_id"), text, failed=failed))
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
            typed = loose.get_str(loose.maybe_json(text.partition("\n")[0]), "feedback")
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
