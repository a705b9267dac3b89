"""Cursor's tool calls, which its database and its transcripts name in different ways."""

import re

from backstory.agents import calls, loose, tools
from backstory.agents.entries import Message

_USUAL_NAMES = {
    "relativeWorkspacePath": "path",
    "targetFile": "path",
    "streamingContent": "content",
    "working_directory": "cwd",
}


def parse_cursor_call(tool: str, given: object) -> list[Message]:
    if not isinstance(given := loose.maybe_json(given), dict):
        return calls.parse_tool_call(tool, given)
    arguments = {_USUAL_NAMES.get(name, name): value for name, value in given.items()}
    if tool == "CallMcpTool":
        tool = f"mcp_{loose.get_str(given, 'server')}_{loose.get_str(given, 'toolName')}"
    if prefix := re.match(r"mcp[-_]+(?:user-)?", tool):
        return [tools.tool_message(given.get("arguments", given), tool[prefix.end() :])]
    return calls.parse_tool_call(tool, arguments)
