"""Cursor's older transcripts in plain text, as the records that its JSONL would have."""

import re
from collections.abc import Iterator
from typing import Any

# A line in a prompt or in reasoning may look like the start of a turn.
_TURN = re.compile(
    r"(?ms)^(user|assistant):\n"
    r"((?>(?:^<(user_query|think)>$.*?^</\3>$|(?!^(?:user|assistant):$)[^\n]+|\n)*))"
)
_MARK = re.compile(r"(?m)^\[(Thinking|Tool call|Tool result)\] ?")
_ARGUMENT = re.compile(r"(?m)^  (\w+): ?")
# A value's further lines are not indented, so only some names can follow code.
_MAY_FOLLOW = {
    "contents": ("path",),
    "old_string": ("new_string",),
    "new_string": ("old_string", "replace_all", "path"),
    "command": (
        "description",
        "working_directory",
        "block_until_ms",
        "required_permissions",
        "is_background",
        "timeout",
    ),
}
# Nothing marks the end of reasoning. Its paragraphs have blank lines between them, and what is
# said follows on the very next line.
_END_OF_THOUGHT = re.compile(r"(?m)^(?![-\s]|\* |\d+\. ).*[.?!。]\n(?![-\s`]|\* |\d+\. )(?=.)")


def parse_cursor_text(text: str) -> Iterator[dict[str, Any]]:
    for role, body, _ in _TURN.findall(text):
        yield {"role": role, "message": {"content": body if role == "user" else _blocks(body)}}


def _blocks(reply: str) -> list[dict[str, Any]]:
    start, *rest = _MARK.split(re.sub(r"(?ms)^<think>.*?(?:</think>|\Z)", "", reply))
    blocks: list[dict[str, Any]] = [{"type": "text", "text": start.strip()}]
    for mark, body in zip(rest[::2], rest[1::2], strict=True):
        if mark == "Tool call":
            name, _, arguments = body.partition("\n")
            blocks.append({"type": "tool_use", "name": name.strip(), "input": _input(arguments)})
        elif mark == "Thinking":
            end = _END_OF_THOUGHT.search(body)
            may_hide_answer = "Tool call" not in rest[::2]
            unsure = body.partition("\n")[2] if may_hide_answer else ""
            blocks.append({"type": "text", "text": body[end.end() :] if end else unsure})
    return blocks


def _input(text: str) -> dict[str, str]:
    found: dict[str, str] = {}
    name, start = "", 0
    for one in _ARGUMENT.finditer(text):
        if one[1] not in found and one[1] in _MAY_FOLLOW.get(name, (one[1],)):
            if name:
                found[name] = text[start : one.start()].removesuffix("\n")
            name, start = one[1], one.end()
            found[name] = ""
    return found | ({name: text[start:].rstrip("\n")} if name else {})
