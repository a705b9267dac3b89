"""A task's log as the editor showed it. It has no exit codes."""

from typing import Any

from backstory.agents import loose, tools
from backstory.agents.entries import Message
from backstory.agents.reader import strip_tags
from backstory.agents.store import Conversation
from backstory.agents.task_folders_tools import parse_cline_call, parse_cline_diff

_REPLIES = ("text", "completion_result", "followup", "plan_mode_respond", "plan_mode_response")
_CHANGES = ("editedExistingFile", "appliedDiff", "searchAndReplace", "insertContent")
_COMMAND = "command"


def read_display_log(conversation: Conversation, rows: list[Any]) -> None:
    for number, row in enumerate(rows):
        kind, text = loose.get_str(row, loose.get_str(row, "type")), loose.get_str(row, "text")
        conversation.set_context(loose.get_value(row, "ts"))
        if kind in ("task", "user_feedback") or (kind == "text" and number == 0):
            conversation.add_user(text)
        elif kind in _REPLIES:
            text = tools.first_string(loose.maybe_json(text), "question", "response") or text
            conversation.add_assistant(strip_tags(text, "thinking").removesuffix("HAS_CHANGES"))
        elif kind == "command" and text:
            command = tools.command_message(text.removesuffix("REQ_APP"), "execute_command")
            conversation.add_call(_COMMAND, [command])
        elif kind == "command_output" and text and (call := conversation.pending_call(_COMMAND)):
            conversation.update_call(_COMMAND, output="\n".join(filter(None, (call.output, text))))
        elif kind in ("tool", "use_mcp_server"):
            conversation.add_call(None, _entries(loose.get_dict(loose.maybe_json(text))))
        elif not kind:
            conversation.count_unknown(row)


def _entries(shown: dict[str, Any]) -> list[Message]:
    tool, path = loose.get_str(shown, "tool"), loose.get_str(shown, "path")
    if server := loose.get_str(shown, "serverName"):
        called = {"server_name": server, "tool_name": shown.get("toolName")}
        return parse_cline_call("use_mcp_tool", called | {"arguments": shown.get("arguments")})
    if path and tool == "readFile":
        return [Message("read", path, tool=tool)]
    if path and tool == "newFileCreated":
        return [Message("edit", path, tool=tool, output=loose.get_str(shown, "content"))]
    if path and tool in _CHANGES:
        diff, content = loose.get_str(shown, "diff"), loose.get_str(shown, "content")
        edit = parse_cline_diff(path, diff or content, tool)
        is_diff = diff or edit.replaced or " SEARCH\n" in content
        return [edit if is_diff else edit._replace(output=content)]
    arguments = {key: value for key, value in shown.items() if key not in ("tool", "content")}
    return [tools.tool_message(arguments, tool)] if tool else []
