"""Kiro's tool calls and results, which its three stores spell nearly alike."""

import re

from backstory.agents import calls, loose, tools
from backstory.agents.entries import Message
from backstory.agents.store import Conversation

_USUAL = {"oldStr": "old_str", "newStr": "new_str", "working_dir": "cwd"}
_LIKE = {"execute_pwsh": "bash", "executePwsh": "bash", "fs_append": "write", "fsAppend": "write"}
_STATUS = re.compile(r"(?:exit (?:status|code): )?(-?\d{1,10})")


def add_kiro_call(
    conversation: Conversation, id: str, name: str, arguments: object, identity: str
) -> None:
    given = {
        _USUAL.get(key, key): value
        for key, value in loose.get_dict(loose.maybe_json(arguments)).items()
        if key != "__tool_use_purpose"
    }
    paths = [loose.get_str(one, "path") for one in loose.get_list(given, "operations")]
    if name in ("read", "fs_read") and any(paths):
        entries = [Message("read", path, tool=name) for path in paths if path]
    elif name in _LIKE:
        entries = [one._replace(tool=name) for one in calls.parse_tool_call(_LIKE[name], given)]
    else:
        entries = calls.parse_tool_call(re.sub(r"^(?:@|mcp_+)", "", name).replace("/", "_"), given)
    conversation.add_call(id, entries, identity)


def finish_kiro_call(
    conversation: Conversation, id: str, parts: list[object], *, failed: bool
) -> None:
    """`parts` are texts and JSON values. A command's status is a string inside one of them."""
    texts, code = [], None
    for part in parts:
        if isinstance(part, dict) and "exit_status" in part:
            status = _STATUS.fullmatch(given := loose.get_id(part, "exit_status"))
            code, failed = int(status[1]) if status else None, failed or given.startswith("signal")
            texts += [loose.get_str(part, "stdout"), loose.get_str(part, "stderr")]
        else:
            texts.append(part if isinstance(part, str) else tools.tool_message(part, "").text)
    output, waiting = "\n".join(filter(None, texts)), conversation.pending_call(id)
    if code is None and waiting and waiting.role == "command":
        code = calls.find_exit_code(output)
    conversation.add_result(id, output, exit_code=code, failed=failed)
