"""Build the messages for tool calls, and read fields of the loosely typed JSON that holds them.

Agents name the same few tools and arguments in different ways. The `get_*` functions follow a path
of keys and list indexes, and give an empty value for whatever is missing or of another type.
"""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from backstory.agents.message import Message
from backstory.core.patterns import lazy_regex

_OWN_TOOL = lazy_regex(r"(?i)(?:mcp[_-]{1,2})?(?:plugin_\w+_)?backstory(?:[_.:-]|$)|org_memory$")
# The commands of Backstory that print what it has stored.
_OWN_COMMAND = lazy_regex(
    r"""(?x) (?<![\w.-]) backstory (?:\.exe)? ["']? (?:\ +--[\w-]+(?:(?:=|\ (?!--))\S+)??)*
    \ + (?:search|show|sessions|why|forget|board|next|status|steps|projects|orient
        |profile|fact|review|consolidate|detect-contradictions|remember|observe
        |brief|digest|save|lessons|blame|fix|how|stats|handoff|restore-edit|backtest|inbox
        |project\ show|task\ start|cap(?:ture)?\ list) \b"""
)
_PATCHED_FILE = lazy_regex(r"(?m)^\*\*\* (?:Add|Update|Delete) File: (.+?)\r?$")
_PATH_ARGUMENTS = ("file_path", "path", "notebook_path")
_REASONING_BLOCKS = ("thinking", "reasoning", "think")
_MAX_COMMAND_CHARS_CHECKED = 4000


def command_message(text: str, tool: str, cwd: str = "") -> Message:
    """Build the message for a shell command, marking it if it runs Backstory itself."""
    is_own_call = "backstory" in text and _runs_backstory(text)
    return Message("command", text, tool=tool, is_own_call=is_own_call, cwd=cwd)


def file_read_message(arguments: object, tool: str) -> Message:
    """Build the message for a call that reads the file named in its arguments."""
    return Message("read", first_string(arguments, *_PATH_ARGUMENTS), tool=tool)


def file_edit_message(arguments: object, tool: str) -> Message:
    """Build the message for a write, a replacement or a list of replacements in one file."""
    edits = arguments.get("edits") if isinstance(arguments, Mapping) else None
    if not isinstance(edits, list):
        edits = [arguments]
    new = (first_string(edit, "new_string", "newText", "content", "new_source") for edit in edits)
    old = (first_string(edit, "old_string", "oldText") for edit in edits)
    path = first_string(arguments, *_PATH_ARGUMENTS)
    return Message("edit", path, tool=tool, output="\n".join(new), replaced="\n".join(old))


def diff_message(path: str, diff: str, tool: str) -> Message:
    """Build an edit message from the added and the removed lines of a unified diff."""
    lines = diff.split("\n")
    if len(lines) > 1 and lines[0].startswith("--- ") and lines[1].startswith("+++ "):
        lines = lines[2:]
    new = "\n".join(line[1:] for line in lines if line[:1] == "+")
    old = "\n".join(line[1:] for line in lines if line[:1] == "-")
    return Message("edit", path, tool=tool, output=new, replaced=old)


def patch_messages(patch: str, tool: str) -> list[Message]:
    """Build an edit message for each file of a `*** Begin Patch` text."""
    _, *parts = _PATCHED_FILE.split(patch)
    paths, diffs = parts[::2], parts[1::2]
    return [diff_message(path, diff, tool) for path, diff in zip(paths, diffs, strict=True)]


def tool_message(arguments: object, tool: str) -> Message:
    """Build the message for a call of any other tool, with the arguments as `name: value` lines."""
    text = "\n".join(_flatten_arguments(arguments, ""))
    return Message("tool", text, tool=tool, is_own_call=_OWN_TOOL.match(tool) is not None)


def first_string(arguments: object, *names: str) -> str:
    """Return the value of the first of these keys that holds a string, or "" if none does."""
    if isinstance(arguments, Mapping):
        for name in names:
            value = arguments.get(name)
            if isinstance(value, str):
                return value
    return ""


def get_value(value: object, *keys: str | int) -> Any:
    """Return the value at a path of dict keys and list indexes, or None if there is none."""
    for key in keys:
        if not isinstance(key, int):
            value = value.get(key) if isinstance(value, dict) else None
        elif isinstance(value, list) and -len(value) <= key < len(value):
            value = value[key]
        else:
            return None
    return value


def get_str(value: object, *keys: str | int) -> str:
    """Return the string at a path of keys, or ""."""
    field = get_value(value, *keys)
    return field if isinstance(field, str) else ""


def get_id(value: object, *keys: str | int) -> str:
    """Return the string or integer at a path of keys as a string, or ""."""
    field = get_value(value, *keys)
    return str(field) if type(field) in (str, int) else ""


def get_int(value: object, *keys: str | int) -> int | None:
    """Return the integer at a path of keys, or None if there is none or it is too big to store."""
    field = get_value(value, *keys)
    return field if type(field) is int and abs(field) < 2**62 else None


def get_dict(value: object, *keys: str | int) -> dict[str, Any]:
    """Return the dict at a path of keys, or an empty one."""
    field = get_value(value, *keys)
    return field if isinstance(field, dict) else {}


def get_list(value: object, *keys: str | int) -> list[Any]:
    """Return the list at a path of keys, or an empty one."""
    field = get_value(value, *keys)
    return field if isinstance(field, list) else []


def maybe_json(value: object) -> Any:
    """Parse text or bytes that hold a JSON object, array or string.

    Any other value is returned as it is, except that bytes are decoded.
    """
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if isinstance(value, str) and value.lstrip("\ufeff \t\r\n").startswith(("{", "[", '"')):
        with suppress(ValueError, RecursionError):
            return json.loads(value.removeprefix("\ufeff"), strict=False)
    return value


def content_blocks(content: object) -> list[Any]:
    """Return a message's content as a list of blocks. A bare string becomes one text block."""
    return [{"type": "text", "text": content}] if isinstance(content, str) else get_list(content)


def content_text(content: object) -> str:
    """Return the text of a string, a block or a list of them, without the model's reasoning."""
    blocks = [content] if isinstance(content, str | dict) else get_list(content)
    texts = []
    for block in blocks:
        if isinstance(block, str):
            texts.append(block)
        elif get_str(block, "type") not in _REASONING_BLOCKS and not get_value(block, "thought"):
            texts.append(get_str(block, "text"))
    return "\n".join(filter(None, texts))


def is_absolute_path(path: str) -> bool:
    """Return whether a path is absolute on POSIX or Windows, since either may have recorded it."""
    return re.match(r"/|[A-Za-z]:", path) is not None


def _runs_backstory(command: str) -> bool:
    """Return whether a shell command runs a Backstory command that prints stored data."""
    # A heredoc or a commit message that mentions such a command does not run it.
    code = command.partition("<<")[0][:_MAX_COMMAND_CHARS_CHECKED]
    code = re.sub(r""" -m (["']).*?\1""", "", code, flags=re.S)
    return _OWN_COMMAND.search(code) is not None


def _flatten_arguments(value: object, name: str) -> Iterator[str]:
    """Yield a `name: value` line for each non-empty leaf of nested JSON.

    Such lines read, search and redact better than JSON with its escapes.
    """
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _flatten_arguments(item, str(key))
    elif isinstance(value, list):
        for item in value:
            yield from _flatten_arguments(item, name)
    elif value is not None and value != "":
        yield f"{name}: {value}" if name else str(value)
