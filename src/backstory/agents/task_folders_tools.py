"""The tools of older Cline, Roo Code and Kilo Code. Calls come as JSON, or as XML in a reply."""

import re
from collections.abc import Iterator
from typing import Any

from backstory.agents import calls, loose, tools
from backstory.agents.entries import Message
from backstory.agents.pairs import PairPattern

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
    arguments = {key: one for key, one in loose.get_dict(given).items() if key != "task_progress"}
    if name in _DROPPED:
        return []
    if name == "use_mcp_tool":
        tool = f"{loose.get_str(arguments, 'server_name')}__{loose.get_str(arguments, 'tool_name')}"
        return [tools.tool_message(loose.maybe_json(arguments.get("arguments")), tool)]
    if name.startswith("mcp"):
        return [tools.tool_message(arguments, re.sub(r"^mcp[-_]+", "", name))]
    if name in ("read_file", *_EDITS) and (files := loose.get_list(arguments, "files")):
        return [entry for file in files for entry in parse_cline_call(name, file)]
    if path := tools.first_string(arguments, "path", "absolutePath").strip():
        arguments["path"] = path
        if name in _EDITS:
            return [_edit(path, arguments, name)]
    return calls.parse_tool_call(name, arguments)


def _edit(path: str, arguments: dict[str, Any], tool: str) -> Message:
    if diff := loose.get_str(arguments, "diff"):
        return parse_cline_diff(path, diff, tool)
    several = loose.get_list(loose.maybe_json(arguments.get("operations"))) or [arguments]
    new = "\n".join(tools.first_string(one, "replace", "content") for one in several)
    old = "\n".join(loose.get_str(one, "search") for one in several)
    return Message("edit", path, tool=tool, output=new, replaced=old)


def parse_cline_diff(path: str, diff: str, tool: str) -> Message:
    """From SEARCH and REPLACE blocks, or else a unified diff."""
    if not (pairs := _REPLACEMENT.find_all(diff.replace("\r\n", "\n"))):
        return tools.diff_message(path, diff, tool)
    old, new = ("".join(side).removesuffix("\n") for side in zip(*pairs, strict=True))
    return Message("edit", path, tool=tool, output=new, replaced=old)
