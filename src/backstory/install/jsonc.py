"""Add to and remove from JSON that may have comments, and leave every other byte alone.

No maintained Python library edits JSON with comments in place, hence this small one.
"""

import json
import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

_BLANK = r"[ \t\r\n]+"
_SKIPPED = re.compile(rf"(?>(?:{_BLANK}|//[^\r\n]*|/\*.*?\*/)*)", re.DOTALL)
_SCALAR = re.compile(r'"(?>(?:[^"\\\n]++|\\.)*)"|[\w.+-]+')
_DEPTH_AT_MOST = 200


class JsonError(ValueError):
    def __init__(self, text: str, at: int, problem: str) -> None:
        line = text.count("\n", 0, at) + 1
        super().__init__(f"{problem} on line {line}")


@dataclass
class JsonNode:
    start: int
    end: int = 0
    value: Any = None
    children: list["JsonNode"] = field(default_factory=list)
    key: str | None = None
    key_start: int | None = None
    comma: int | None = None
    """Where the comma after it is."""

    def get(self, key: str) -> "JsonNode | None":
        """As in every JSON parser, the last of two equal keys counts."""
        return next((child for child in reversed(self.children) if child.key == key), None)


@lru_cache(maxsize=2)  # One edit asks many times, and Claude Code's file can have megabytes.
def parse_jsonc(text: str) -> JsonNode | None:
    """None for a text with no value in it. The nodes are shared, so never change one."""
    start = _skip(text, 0)
    if start == len(text):
        return None
    root = _value(text, start, 0)
    if (after := _skip(text, root.end)) < len(text):
        raise JsonError(text, after, "text after the end")
    return root


def _skip(text: str, at: int) -> int:
    skipped = _SKIPPED.match(text, at)
    return skipped.end() if skipped else at


def _value(text: str, start: int, depth: int) -> JsonNode:
    closing = {"{": "}", "[": "]"}.get(text[start : start + 1])
    if not closing:
        scalar = _SCALAR.match(text, start)
        try:
            return JsonNode(
                start, scalar.end() if scalar else 0, json.loads(scalar[0] if scalar else "")
            )
        except ValueError:
            raise JsonError(text, start, "expected a value") from None
    if depth >= _DEPTH_AT_MOST:
        raise JsonError(text, start, f"nested more than {_DEPTH_AT_MOST} deep")
    node, at = JsonNode(start), _skip(text, start + 1)
    while not text.startswith(closing, at):
        if node.children and node.children[-1].comma is None:
            raise JsonError(text, at, f"expected ',' or '{closing}'")
        child = _value(text, at, depth + 1)
        if closing == "}":
            key, colon = child, _skip(text, child.end)
            if not (isinstance(key.value, str) and text.startswith(":", colon)):
                raise JsonError(text, at, 'expected "name": value')
            child = _value(text, _skip(text, colon + 1), depth + 1)
            child.key, child.key_start = key.value, key.start
        node.children.append(child)
        at = _skip(text, child.end)
        if text.startswith(",", at):
            child.comma, at = at, _skip(text, at + 1)
    node.end = at + 1
    values = [child.value for child in node.children]
    keys = [child.key for child in node.children]
    node.value = dict(zip(keys, values, strict=True)) if closing == "}" else values
    return node


def append_node(text: str, container: JsonNode, value: object, key: str | None = None) -> str:
    """Add a last item, laid out like its neighbours."""
    newline = "\r\n" if "\r\n" in text else "\n"
    step = found[1] if (found := re.search(r'\n([ \t]+)"', text)) else "  "
    close = container.end - 1
    at = _end_of_content(text, container)
    name = "" if key is None else f"{json.dumps(key)}: "
    last = container.children[-1] if container.children else None
    if not is_empty_container(text, container) and "\n" not in text[container.start : close]:
        item = f" {name}{json.dumps(value, ensure_ascii=False)}"
    else:
        outer = _indent_at(text, container.start)
        indent = max(_indent_at(text, _start_of(last)) if last else "", outer + step, key=len)
        item = f"\n{name}{json.dumps(value, ensure_ascii=False, indent=step)}"
        item = item.replace("\n", newline + indent)
        if not last and "\n" not in text[at:close]:
            item += newline + outer
    if last and last.comma is None:
        return f"{text[: last.end]},{text[last.end : at]}{item}{text[at:]}"
    return f"{text[:at]}{item}{',' if last else ''}{text[at:]}"


def remove_node(text: str, container: JsonNode, child: JsonNode) -> str:
    """The inverse of `append`. Comments around the item stay."""
    start = len(text[: _start_of(child)].rstrip(" \t\r\n"))
    start = max(start, text.rfind("\n", 0, _start_of(child)))
    start -= text[start - 1 : start + 1] == "\r\n"
    end = child.end
    if child.comma is not None:
        text = text[: child.comma] + text[child.comma + 1 :]
    if "//" in text[text.rfind("\n", 0, start) + 1 : start] and text[end] not in "\r\n":
        start = _start_of(child)  # The line break before it may be what ends a comment.
    text = text[:start] + text[end:]
    if child.comma is None and len(container.children) > 1:
        comma = container.children[-2].comma or 0
        text = text[:comma] + text[comma + 1 :]
    return text


def replace_node(text: str, node: JsonNode, source: str) -> str:
    return text[: node.start] + source + text[node.end :]


def is_empty_container(text: str, node: JsonNode) -> bool:
    """Whether a container holds nothing, not even a comment."""
    return isinstance(node.value, dict | list) and not text[node.start + 1 : node.end - 1].strip()


def _start_of(child: JsonNode) -> int:
    return child.start if child.key_start is None else child.key_start


def _end_of_content(text: str, container: JsonNode) -> int:
    """After the last item, comma or comment, and any spaces that end a comment's line."""
    close = container.end - 1
    at = len(text[:close].rstrip(" \t\r\n"))
    line_end = re.match(r"[ \t]*(?=[\r\n])", text[at:close])
    return at + len(line_end[0]) if line_end else at


def _indent_at(text: str, at: int) -> str:
    line = text[text.rfind("\n", 0, at) + 1 : at]
    return line[: len(line) - len(line.lstrip(" \t"))]
