"""A tool call, as Claude Code and Codex report it after it has run."""

import re
from typing import Any

from backstory.agents import tools
from backstory.agents.entries import Message

_NO_COMMAND, _AN_EDIT = Message("command", ""), Message("edit", "")


def parse_tool_event(agent: str, event: dict[str, Any], cwd: str) -> tuple[Message, list[str]]:
    """The command, if it is one; and the files that it names, if it is a file's tool."""
    tool, given = event.get("tool_name"), event.get("tool_input")
    text = tools.first_string(given, "command")
    if tool == "apply_patch":
        return _AN_EDIT, [one.text for one in tools.patch_messages(text, "")]
    if tool != "Bash":
        paths = list(filter(None, [tools.file_read_message(given, "").text]))
        return _NO_COMMAND if tool == "Read" else _AN_EDIT, paths
    call, response = tools.command_message(text, "Bash", cwd), event.get("tool_response")
    if call.is_own_call or event.get("is_interrupt"):
        return _NO_COMMAND, []
    if error := tools.first_string(event, "error"):
        code = re.match(r"Exit code (\d{1,4})\n?", error)
        output = error[code.end() :] if code else error
        return call._replace(
            output=output, exit_code=int(code[1]) if code else None, failed=True
        ), []
    streams = [tools.first_string(response, one) for one in ("stdout", "stderr")]
    output = response if isinstance(response, str) else "\n".join(filter(None, streams))
    # Codex gives no exit code, and reports a failure as it does a success.
    return call._replace(output=output, exit_code=None if agent == "codex" else 0), []
