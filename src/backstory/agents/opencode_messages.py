"""opencode's messages, which are alike in its files and in both layouts of its database."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from backstory.agents import calls, loose, tools
from backstory.agents.reader import strip_tags
from backstory.agents.store import Conversation

_NOISE = ("synthetic", "system", "skill", "compaction", "agent-switched", "model-switched")
_BY_HAND = "The following tool was executed by the user"
_UNTITLED = re.compile(r"(?:New|Child) session - \d{4}-\d\d-\d\dT")
# `opencode run` puts an argument that has spaces in quotes.
_QUOTED = re.compile(r'"((?:\\"|[^"])*)"')


class OpencodeMessage(NamedTuple):
    kind: str
    time: int
    data: object
    parts: list[object]


def clean_opencode_title(given: str) -> str:
    return "" if _UNTITLED.match(given) else given


def read_opencode_messages(conversation: Conversation, messages: Iterable[OpencodeMessage]) -> None:
    is_by_hand = False
    for kind, time, data, parts in messages:
        # A fork's copies have new ids and their old times. Subagents may start at the same time.
        identity = "" if conversation.state.subagent or not time else str(time)
        conversation.set_context(time, loose.get_str(data, "path", "cwd"))
        if kind == "user":
            is_by_hand = any(loose.get_str(one, "text") == _BY_HAND for one in parts)
            conversation.end_turn()
            conversation.add_user("\n".join(filter(None, map(_typed, parts))), identity)
        elif kind == "assistant":
            if loose.get_value(data, "summary") is not True:
                for part in parts:
                    if loose.get_str(part, "type") == "tool":
                        _read_call(conversation, part, identity, is_by_hand=is_by_hand)
                    else:
                        conversation.add_assistant(_said(part), identity)
        elif kind == "shell":
            command, code = loose.get_str(data, "command"), loose.get_int(data, "exit")
            output = loose.get_str(data, "output", "output") or loose.get_str(data, "output")
            conversation.add_user_command(command, output, identity, exit_code=code)
        elif kind == "location-switched":
            conversation.set_context(time, loose.get_str(data, "location", "directory"))
        elif kind not in _NOISE:
            conversation.count_unknown(data)


def _said(part: object) -> str:
    is_own = loose.get_value(part, "synthetic") or loose.get_value(part, "ignored")
    return (
        loose.get_str(part, "text") if loose.get_str(part, "type") == "text" and not is_own else ""
    )


def _typed(part: object) -> str:
    text = strip_tags(_said(part), "system-reminder|environment_details").strip()
    quoted = _QUOTED.fullmatch(text)
    return quoted[1].replace('\\"', '"') if quoted and " " in text else text


def _read_call(
    conversation: Conversation, part: object, identity: str, *, is_by_hand: bool
) -> None:
    state = loose.get_dict(part, "state")
    details = loose.get_dict(state, "metadata") or loose.get_dict(state, "structured")
    entries = calls.parse_tool_call(tools.first_string(part, "tool", "name"), state.get("input"))
    output = loose.get_str(state, "output") or loose.content_text(state.get("content"))
    if entries[0].role == "command":
        # Plugins add to the output, but the copy in the details is cut short when it is long.
        bare = loose.get_str(details, "output")
        output = output if not bare or details.get("truncated") is True else bare
        entries = [entries[0]._replace(tool="user")] if is_by_hand else entries
    conversation.add_call("call", entries, identity)
    conversation.add_result(
        "call",
        output or loose.get_str(state, "error") or loose.get_str(state, "error", "message"),
        exit_code=loose.get_int(details, "exit"),
        failed=state.get("status") == "error",
    )
