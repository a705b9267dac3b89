"""Add to and remove from JSON that may have comments, and leave every other byte alone.

No maintained Python library edits JSON with comments in place, hence this small one.
"""

import json
import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

_WHITESPACE = " \t\r\n"
_SPACE_AND_COMMENTS = re.compile(r"(?>(?:[ \t\r\n]+|//[^\r\n]*|/\*.*?\*/)*)", re.DOTALL)
_SCALAR = re.compile(r'"(?>(?:[^"\\\n]++|\\.)*)"|[\w.+-]+')
_CLOSING_BRACKETS = {"{": "}", "[": "]"}
_MAX_DEPTH = 200


class JsonError(ValueError):
    """A syntax error, whose message gives the line number."""

    def __init__(self, text: str, offset: int, problem: str) -> None:
        line = text.count("\n", 0, offset) + 1
        super().__init__(f"{problem} on line {line}")


@dataclass
class JsonNode:
    """A parsed JSON value with its offsets in the text, and its key if it is in an object."""

    start: int
    end: int = 0
    value: Any = None
    children: list["JsonNode"] = field(default_factory=list)
    key: str | None = None
    key_start: int | None = None
    comma: int | None = None
    """The offset of the comma that follows the value."""

    @property
    def item_start(self) -> int:
        """The offset of the key, or of the value if there is no key."""
        return self.start if self.key_start is None else self.key_start

    def get(self, key: str) -> "JsonNode | None":
        """Return the child with this key. As in every JSON parser, the last duplicate counts."""
        return next((child for child in reversed(self.children) if child.key == key), None)


@lru_cache(maxsize=2)  # One edit parses many times, and Claude Code's file can have megabytes.
def parse_jsonc(text: str) -> JsonNode | None:
    """Parse JSON with comments and trailing commas. Return None if the text has no value.

    The nodes are cached and shared, so never change one.
    """
    start = _skip_space_and_comments(text, 0)
    if start == len(text):
        return None
    root = _parse_value(text, start, depth=0)
    end = _skip_space_and_comments(text, root.end)
    if end < len(text):
        raise JsonError(text, end, "text after the end")
    return root


def append_node(text: str, container: JsonNode, value: object, key: str | None = None) -> str:
    """Return the text with a last item added to an object or list, laid out like its neighbours."""
    close = container.end - 1
    offset = _find_content_end(text, container)
    prefix = "" if key is None else f"{json.dumps(key)}: "
    last = container.children[-1] if container.children else None
    if not is_empty_container(text, container) and "\n" not in text[container.start : close]:
        item = f" {prefix}{json.dumps(value, ensure_ascii=False)}"
    else:
        newline = "\r\n" if "\r\n" in text else "\n"
        first_indent = re.search(r'\n([ \t]+)"', text)
        indent_step = first_indent[1] if first_indent else "  "
        outer_indent = _get_line_indent(text, container.start)
        last_indent = _get_line_indent(text, last.item_start) if last else ""
        indent = max(last_indent, outer_indent + indent_step, key=len)
        item = f"\n{prefix}{json.dumps(value, ensure_ascii=False, indent=indent_step)}"
        item = item.replace("\n", newline + indent)
        if is_empty_container(text, container) and "\n" not in text[offset:close]:
            item += newline + outer_indent
    if last and last.comma is None:
        return f"{text[: last.end]},{text[last.end : offset]}{item}{text[offset:]}"
    trailing_comma = "," if last else ""
    return f"{text[:offset]}{item}{trailing_comma}{text[offset:]}"


def remove_node(text: str, container: JsonNode, child: JsonNode) -> str:
    """Return the text without an item and its comma, undoing `append_node`. Comments stay."""
    # Also remove the whitespace before the item, as far back as the nearest line break.
    previous_end = len(text[: child.item_start].rstrip(_WHITESPACE))
    start = max(previous_end, text.rfind("\n", 0, child.item_start))
    if text[start - 1 : start + 1] == "\r\n":
        start -= 1
    if child.comma is not None:
        text = text[: child.comma] + text[child.comma + 1 :]
    line_before = text[text.rfind("\n", 0, start) + 1 : start]
    if "//" in line_before and text[child.end] not in "\r\n":
        start = child.item_start  # Keep the line break, which may be what ends a comment.
    text = text[:start] + text[child.end :]
    if child.comma is None and len(container.children) > 1:
        previous_comma = container.children[-2].comma or 0
        text = text[:previous_comma] + text[previous_comma + 1 :]
    return text


def replace_node(text: str, node: JsonNode, source: str) -> str:
    """Return the text with a node's value replaced by `source`, which is JSON already."""
    return text[: node.start] + source + text[node.end :]


def is_empty_container(text: str, node: JsonNode) -> bool:
    """Return whether the node is an object or list that holds nothing, not even a comment."""
    return isinstance(node.value, dict | list) and not text[node.start + 1 : node.end - 1].strip()


def _skip_space_and_comments(text: str, offset: int) -> int:
    """Return the offset of the next character that is neither whitespace nor in a comment."""
    match = _SPACE_AND_COMMENTS.match(text, offset)
    return match.end() if match else offset


def _parse_value(text: str, start: int, depth: int) -> JsonNode:
    """Parse the scalar, object or list that begins at `start`, inside `depth` containers."""
    closing = _CLOSING_BRACKETS.get(text[start : start + 1])
    if not closing:
        match = _SCALAR.match(text, start)
        source = match[0] if match else ""
        try:
            return JsonNode(start, start + len(source), json.loads(source))
        except ValueError:
            raise JsonError(text, start, "expected a value") from None
    if depth >= _MAX_DEPTH:
        raise JsonError(text, start, f"nested more than {_MAX_DEPTH} deep")
    is_object = closing == "}"
    node = JsonNode(start)
    offset = _skip_space_and_comments(text, start + 1)
    while not text.startswith(closing, offset):
        if node.children and node.children[-1].comma is None:
            raise JsonError(text, offset, f"expected ',' or '{closing}'")
        child = _parse_value(text, offset, depth + 1)
        if is_object:
            key = child
            colon = _skip_space_and_comments(text, key.end)
            if not (isinstance(key.value, str) and text.startswith(":", colon)):
                raise JsonError(text, offset, 'expected "name": value')
            child = _parse_value(text, _skip_space_and_comments(text, colon + 1), depth + 1)
            child.key, child.key_start = key.value, key.start
        node.children.append(child)
        offset = _skip_space_and_comments(text, child.end)
        if text.startswith(",", offset):
            child.comma = offset
            offset = _skip_space_and_comments(text, offset + 1)
    node.end = offset + 1
    if is_object:
        node.value = {child.key: child.value for child in node.children}
    else:
        node.value = [child.value for child in node.children]
    return node


def _find_content_end(text: str, container: JsonNode) -> int:
    """Return the offset after a container's last item, comma or comment.

    Spaces that end that line are included, since they may belong to a comment.
    """
    close = container.end - 1
    offset = len(text[:close].rstrip(_WHITESPACE))
    trailing_spaces = re.match(r"[ \t]*(?=[\r\n])", text[offset:close])
    return offset + len(trailing_spaces[0]) if trailing_spaces else offset


def _get_line_indent(text: str, offset: int) -> str:
    """Return the spaces and tabs that begin the line containing `offset`."""
    line = text[text.rfind("\n", 0, offset) + 1 : offset]
    return line[: len(line) - len(line.lstrip(" \t"))]
