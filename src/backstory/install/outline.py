"""Reduce a client's settings to an outline: the little that an uninstall must know of them.

Settings hold tokens in any shape, so an outline is built from what is known to be harmless, and
not by redacting. It is text in the file's own format, and stands in for the file as it was
before the install: it tells the user's empty tables and permissions from those that we added.
"""

import json
import re
from pathlib import Path

import tomlkit

from backstory.core.settings import parse_toml
from backstory.install import jsonc
from backstory.install.jsonc import JsonNode

TOOL_PERMISSION = "mcp__backstory"
"""The one string that an install adds to a JSON list, and that the user may have had already."""

CODEX_SERVERS = "mcp_servers"
CODEX_SANDBOX = "sandbox_workspace_write"
CODEX_ROOTS = "writable_roots"
CODEX_GRACE = "mcp_optional_startup_grace_ms"
LINE_LAYOUT = "line_layout"
"""In a TOML outline, the key of what `describe_lines` says of the file."""
NONBLANK_LINE = re.compile(r"(?m)^[ \t]*+[^\r\n]+")

# The top-level objects that an install adds to, in any client.
_JSON_TABLES = ("hooks", "permissions", "mcpServers", "mcp", "servers", "context_servers")
_OTHER_MEMBERS = '"...": 0'


def make_outline(path: Path, text: str) -> str:
    """Return the outline of a file's text. Raises `ValueError` if the text does not parse."""
    if path.suffix == ".toml" and text:
        return _outline_toml(text)
    return outline_json(text) if text.strip() else text


def outline_json(text: str) -> str:
    """Return JSON with only the tables that we add to. Empty containers keep their spacing."""
    root = jsonc.parse_jsonc(text)
    if not root:
        comment = "//\n" if text.endswith("\n") else "//"
        return comment if text.strip() else text
    tables = [child for child in root.children if child.key in _JSON_TABLES]
    return _outline_object(text, root, [(table, _outline_table(text, table)) for table in tables])


def describe_lines(text: str) -> str:
    """Return the text's blank lines and line breaks, with its length in place of any other line."""
    return NONBLANK_LINE.sub(lambda line: str(len(line[0])), text)


def _outline_table(text: str, table: JsonNode) -> str:
    """Return an object with only those of the table's lists that are empty or allow our tools."""
    lists = []
    for child in table.children:
        if child.value == []:
            lists.append((child, _get_source_if_empty(text, child) or "[0]"))
        elif isinstance(child.value, list) and TOOL_PERMISSION in child.value:
            lists.append((child, json.dumps([TOOL_PERMISSION])))
    return _outline_object(text, table, lists)


def _outline_object(text: str, node: JsonNode, members: list[tuple[JsonNode, str]]) -> str:
    """Return an empty object as it is written, and any other with these members and a filler."""
    pairs = [f"{json.dumps(child.key or '')}: {source}" for child, source in members]
    return _get_source_if_empty(text, node) or f"{{{', '.join([*pairs, _OTHER_MEMBERS])}}}"


def _get_source_if_empty(text: str, node: JsonNode) -> str:
    """Return a container's brackets and the spaces between them, or "" if it holds anything."""
    return text[node.start : node.end] if jsonc.is_empty_container(text, node) else ""


def _outline_toml(text: str) -> str:
    """Return TOML that says which of the tables, keys and folders that we add Codex has already."""
    config = parse_toml(text)
    outline: dict[str, object] = {LINE_LAYOUT: describe_lines(text)}
    if CODEX_GRACE in config:
        outline[CODEX_GRACE] = 0
    if CODEX_SERVERS in config:
        outline[CODEX_SERVERS] = {}
    if isinstance(sandbox := config.get(CODEX_SANDBOX), dict):
        outline[CODEX_SANDBOX] = {key: sandbox[key] for key in sandbox if key == CODEX_ROOTS}
    return tomlkit.dumps(outline)
