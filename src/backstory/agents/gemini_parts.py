"""Prompts and tool results as Gemini CLI words them. Qwen Code, its fork, words them alike."""

import re

from backstory.agents import calls, loose, tools
from backstory.agents.entries import Message
from backstory.agents.reader import strip_tags
from backstory.agents.store import Conversation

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
    return strip_tags(loose.content_text(content), _INJECTED).partition(_ATTACHED)[0].strip()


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
        is_absolute = loose.is_absolute_path(folder)
        if is_absolute or (cwd and folder != "."):
            return [entries[0]._replace(cwd=folder if is_absolute else f"{cwd}/{folder}")]
    return entries


def read_gemini_result(
    conversation: Conversation, call_id: str, response: object, display: object, status: str
) -> None:
    """`response` is what the model was given, and `display` what the person saw."""
    given = strip_tags(tools.first_string(response, "output", "error"), "hook_context")
    output = re.sub(r"</?untrusted_context>", "", given).strip()
    shown, code = loose.get_str(display), None
    if (call := conversation.pending_call(call_id)) and call.role == "command":
        if loose.get_str(display, "type") == "shell_result":
            output, code = loose.get_str(display, "output"), loose.get_int(display, "exitCode")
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
