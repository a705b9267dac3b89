"""Tool calls as entries. Agents name the same few tools and arguments in different ways."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit

from backstory.agents.message import Message

_OWN_TOOL = re.compile(r"(?i)(?:mcp[_-]{1,2})?(?:plugin_\w+_)?backstory(?:[_.:-]|$)|org_memory$")
# The verbs that print what is stored.
_OWN_COMMAND = re.compile(
    r"""(?x) (?<![\w.-]) backstory (?:\.exe)? ["']? (?:\ +--[\w-]+(?:(?:=|\ (?!--))\S+)??)*
    \ + (?:search|show|sessions|why|forget|board|next|status|steps|projects|orient
        |profile|fact|review|consolidate|detect-contradictions|remember|observe
        |brief|digest|save|blame|fix|how|stats|handoff|restore-edit|backtest|inbox
        |project\ show|task\ start|cap(?:ture)?\ list) \b"""
)
_PATCHED_FILE = re.compile(r"(?m)^\*\*\* (?:Add|Update|Delete) File: (.+?)\r?$")


def first_string(arguments: object, *names: str) -> str:
    """The first of these arguments that is a string."""
    if isinstance(arguments, Mapping):
        for name in names:
            if isinstance(value := arguments.get(name), str):
                return value
    return ""


def command_message(text: str, tool: str, cwd: str = "") -> Message:
    # A commit message or a heredoc that mentions such a command does not run it.
    code = text.partition("<<")[0][:4000] if "backstory" in text else ""
    own = _OWN_COMMAND.search(re.sub(r""" -m (["']).*?\1""", "", code, flags=re.S)) is not None
    return Message("command", text, tool=tool, is_own_call=own, cwd=cwd)


def file_read_message(arguments: object, tool: str) -> Message:
    return Message("read", first_string(arguments, "file_path", "path", "notebook_path"), tool=tool)


def file_edit_message(arguments: object, tool: str) -> Message:
    """A write, a replacement or a list of replacements in one file."""
    several = arguments.get("edits") if isinstance(arguments, Mapping) else None
    edits = several if isinstance(several, list) else [arguments]
    new = (first_string(edit, "new_string", "newText", "content", "new_source") for edit in edits)
    old = (first_string(edit, "old_string", "oldText") for edit in edits)
    path = first_string(arguments, "file_path", "path", "notebook_path")
    return Message("edit", path, tool=tool, output="\n".join(new), replaced="\n".join(old))


def diff_message(path: str, diff: str, tool: str) -> Message:
    lines = diff.split("\n")
    if len(lines) > 1 and lines[0].startswith("--- ") and lines[1].startswith("+++ "):
        lines = lines[2:]
    new, old = ("\n".join(line[1:] for line in lines if line[:1] == sign) for sign in "+-")
    return Message("edit", path, tool=tool, output=new, replaced=old)


def patch_messages(patch: str, tool: str) -> list[Message]:
    """One edit for each file of a `*** Begin Patch` text."""
    _, *parts = _PATCHED_FILE.split(patch)
    return [
        diff_message(path, diff, tool) for path, diff in zip(parts[::2], parts[1::2], strict=True)
    ]


def tool_message(arguments: object, tool: str) -> Message:
    own = _OWN_TOOL.match(tool) is not None
    return Message("tool", "\n".join(_described(arguments, "")), tool=tool, is_own_call=own)


def _described(value: object, name: str) -> Iterator[str]:
    """`name: value` lines, which read, search and redact better than JSON with its escapes."""
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _described(item, str(key))
    elif isinstance(value, list):
        for item in value:
            yield from _described(item, name)
    elif value not in (None, ""):
        yield f"{name}: {value}" if name else str(value)


# Fields of decoded JSON. Whatever is missing, or of another type, is empty.


def get_value(value: object, *keys: str | int) -> Any:
    for key in keys:
        if isinstance(key, int):
            value = (
                value[key] if isinstance(value, list) and -len(value) <= key < len(value) else None
            )
        else:
            value = value.get(key) if isinstance(value, dict) else None
    return value


def get_str(value: object, *keys: str | int) -> str:
    return found if isinstance(found := get_value(value, *keys), str) else ""


def get_id(value: object, *keys: str | int) -> str:
    """An id, which may be text or a number."""
    return str(found) if type(found := get_value(value, *keys)) in (str, int) else ""


def get_int(value: object, *keys: str | int) -> int | None:
    found = get_value(value, *keys)
    return found if type(found) is int and abs(found) < 2**62 else None


def get_dict(value: object, *keys: str | int) -> dict[str, Any]:
    return found if isinstance(found := get_value(value, *keys), dict) else {}


def get_list(value: object, *keys: str | int) -> list[Any]:
    return found if isinstance(found := get_value(value, *keys), list) else []


def maybe_json(value: object) -> Any:
    """JSON that is held in a string or a blob. Anything else comes back as it is."""
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if isinstance(value, str) and value.lstrip("\ufeff \t\r\n")[:1] in ("{", "[", '"'):
        with suppress(ValueError, RecursionError):
            return json.loads(value.removeprefix("\ufeff"), strict=False)
    return value


def content_blocks(content: object) -> list[Any]:
    """Of a message, whose content may be a bare string."""
    return [{"type": "text", "text": content}] if isinstance(content, str) else get_list(content)


def content_text(content: object) -> str:
    """A string, or the `text` of each block in a list, less the model's reasoning."""
    parts = [content] if isinstance(content, str | dict) else get_list(content)
    said = (
        block if isinstance(block, str) else get_str(block, "text")
        for block in parts
        if get_str(block, "type") not in ("thinking", "reasoning", "think")
        and not get_value(block, "thought")
    )
    return "\n".join(filter(None, said))


def is_absolute_path(path: str) -> bool:
    """On the system that recorded it, which may not be this one."""
    return re.match(r"/|[A-Za-z]:", path) is not None


def uri_to_path(given: str) -> str:
    """A path, from a URI such as an editor records."""
    if not re.match(r"(?:file|vscode-remote)://", given):
        return given
    with suppress(ValueError):
        return re.sub(r"^/(?=[A-Za-z]:)", "", unquote(urlsplit(given).path))
    return ""
