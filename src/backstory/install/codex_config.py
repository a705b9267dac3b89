"""Edit our part of Codex's config.toml, and read from it whether Codex trusts our hooks.

tomlkit takes a comment to belong to the table above it, so whole tables and keys are added and
removed as lines. Each result is parsed to check it, and tomlkit is the fallback for other layouts.
"""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

import tomlkit

from backstory.core.settings import parse_toml
from backstory.install.json_file import InstalledHook
from backstory.install.outline import (
    CODEX_GRACE,
    CODEX_ROOTS,
    CODEX_SANDBOX,
    CODEX_SERVERS,
    LINE_LAYOUT,
    NONBLANK_LINE,
)
from backstory.install.site import is_our_server

# Codex starts a turn without the servers that are not up in a second, and the MCP SDK takes longer
# than that to load.
_GRACE_MILLISECONDS = 5_000
_GRACE_LINE = f"{CODEX_GRACE} = {_GRACE_MILLISECONDS}\n"

_Change = Callable[[Any], object]
"""A function that edits a config in place, whether that is a plain dict or a tomlkit document."""


class CodexConfigPart(NamedTuple):
    """Our MCP server in Codex's config, and the sandbox's permission to write to our folders."""

    path: Path
    entry: dict[str, Any]
    roots: Sequence[str]
    label: str = "the MCP server and writable roots"

    def is_installed(self, text: str) -> bool:
        """Return whether the config has a `backstory` server that Backstory would have written."""
        return is_our_server(get_toml_table(parse_toml(text), CODEX_SERVERS, "backstory"))

    def add_to(self, text: str) -> str:
        """Add our server and writable folders to the config, keeping its line endings."""
        return _edit_keeping_line_ends(text, self._add_entries)

    def remove_from(self, text: str, original: str) -> str:
        """Remove our entries. If the other lines seem unchanged, put the blank ones back too."""
        original_config = parse_toml(original)
        remove = partial(self._remove_entries, original=original_config)
        edited = _edit_keeping_line_ends(text, remove)
        layout = original_config.get(LINE_LAYOUT)
        return edited if layout is None else _restore_blank_lines(edited, layout)

    def find_programs(self, text: str) -> list[str]:
        """Return the command of the `backstory` server, in a list that is empty if it has none."""
        command = get_toml_table(parse_toml(text), CODEX_SERVERS, "backstory").get("command")
        return [str(command)] if command else []

    def _add_entries(self, text: str) -> str:
        """Add or update our server and add any missing writable roots, in text with LF endings."""
        config = parse_toml(text)
        for name in (CODEX_SERVERS, CODEX_SANDBOX):
            if not isinstance(config.get(name, {}), dict):
                raise ValueError(f"{name} is not a table")
        roots = get_toml_table(config, CODEX_SANDBOX).get(CODEX_ROOTS, [])
        if not isinstance(roots, list):
            raise ValueError(f"{CODEX_ROOTS} is not a list")
        if "backstory" not in get_toml_table(config, CODEX_SERVERS):
            if CODEX_GRACE not in config:
                text = _GRACE_LINE + text
            entry = _to_inline_tables(self.entry)
            attempt = text + _format_table(f"{CODEX_SERVERS}.backstory", self.entry)
            text = _apply_change(
                text,
                lambda document: _set_key(document, CODEX_SERVERS, "backstory", entry),
                attempt,
            )
        elif self.is_installed(text):
            text = _apply_change(text, self._update_server, attempt=text)
        if missing := [root for root in self.roots if root not in roots]:
            attempt = text + _format_table(CODEX_SANDBOX, {CODEX_ROOTS: missing})
            text = _apply_change(text, lambda document: _add_roots(document, missing), attempt)
        return text

    def _update_server(self, document: Any) -> None:
        """Set the command and variables of our existing server entry, where they differ."""
        server = document[CODEX_SERVERS]["backstory"]
        if server["command"] != self.entry["command"]:
            server["command"] = self.entry["command"]
        for name, value in self.entry.get("env", {}).items():
            if get_toml_table(server, "env").get(name) != value:
                server["env"] = _to_inline_tables({**get_toml_table(server, "env"), name: value})

    def _remove_entries(self, text: str, original: dict[str, Any]) -> str:
        """Remove our server, and the roots that `original` lacks, from text with LF endings."""
        if self.is_installed(text):
            text = _remove_server(text, original)
        original_roots = get_toml_table(original, CODEX_SANDBOX).get(CODEX_ROOTS)
        roots = get_toml_table(parse_toml(text), CODEX_SANDBOX).get(CODEX_ROOTS)
        added = []
        if isinstance(roots, list):
            present = [root for root in self.roots if root in roots]
            added = [root for root in present if root not in (original_roots or ())]
        if added and original_roots is None and roots == added:
            attempt = _remove_table_lines(text, CODEX_SANDBOX)
            return _apply_change(
                text,
                lambda document: _delete_key(document, CODEX_SANDBOX, CODEX_ROOTS, original),
                attempt,
            )
        return _apply_change(text, lambda document: _remove_roots(document, added), attempt=text)


def is_codex_hook_trusted(config: dict[str, Any], path: Path, hook: InstalledHook) -> bool:
    """Return whether Codex will run a hook from the hooks file at `path`.

    Codex silently skips a hook that is disabled, or whose hash its config has not recorded.
    """
    event = re.sub(r"(?<=.)(?=[A-Z])", "_", hook.event).lower()
    for hooks_file in (path, path.resolve()):
        key = f"{hooks_file}:{event}:{hook.group_index}:{hook.entry_index}"
        state = get_toml_table(config, "hooks", "state", key)
        is_recorded = state.get("trusted_hash") == _compute_hook_hash(hook, event)
        if is_recorded and state.get("enabled") is not False:
            return True
    return False


def get_toml_table(table: object, *keys: str) -> dict[str, Any]:
    """Return the nested table at `keys`, or an empty one if it is missing or is not a table."""
    for key in keys:
        table = table.get(key) if isinstance(table, dict) else None
    return table if isinstance(table, dict) else {}


def _compute_hook_hash(hook: InstalledHook, snake_case_event: str) -> str:
    """Return the hash that Codex records when the user trusts this hook."""
    handler = {"type": "command", "command": hook.command, "timeout": hook.timeout, "async": False}
    identity: dict[str, object] = {"event_name": snake_case_event, "hooks": [handler]}
    if hook.matcher:
        identity["matcher"] = hook.matcher
    text = json.dumps(identity, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return f"sha256:{sha256(text.encode(errors='replace')).hexdigest()}"


def _edit_keeping_line_ends(text: str, edit: Callable[[str], str]) -> str:
    """Apply an edit that expects LF line ends. Text that has only CRLF is converted and back."""
    newline = "\r\n" if "\r\n" in text and "\n" not in text.replace("\r\n", "") else "\n"
    return edit(text.replace(newline, "\n")).replace("\n", newline)


def _apply_change(text: str, change: _Change, attempt: str) -> str:
    """Return TOML text with `change` made and its comments kept, or raise `ValueError`.

    `attempt` is the text as edited by lines, or unedited if there may be nothing to change. It is
    returned if it parses to the changed config. Otherwise tomlkit makes the change.
    """
    expected = parse_toml(text)
    change(expected)
    with suppress(ValueError):
        if _parses_to(attempt, expected):
            return attempt
    with suppress(ValueError, tomlkit.exceptions.TOMLKitError):
        document = tomlkit.parse(text)
        change(document)
        edited = tomlkit.dumps(document)
        comments = set(re.findall(r"(?m)^[ \t]*(#.*)", text))
        if _parses_to(edited, expected) and all(comment in edited for comment in comments):
            return edited
    raise ValueError("its layout could not be kept")


def _parses_to(text: str, config: dict[str, Any]) -> bool:
    """Return whether TOML text holds this config. They are compared as JSON, since nan != nan."""
    serialize = partial(json.dumps, sort_keys=True, default=repr)
    return serialize(parse_toml(text)) == serialize(config)


def _remove_server(text: str, original: dict[str, Any]) -> str:
    """Remove our server's table, and the startup grace period if the install added it."""
    attempt = _remove_table_lines(text, rf"""{CODEX_SERVERS}\.["']?backstory["']?(?:\..*)?""")
    text = _apply_change(
        text, lambda document: _delete_key(document, CODEX_SERVERS, "backstory", original), attempt
    )
    if parse_toml(text).get(CODEX_GRACE) == _GRACE_MILLISECONDS and CODEX_GRACE not in original:
        attempt = text.replace(_GRACE_LINE, "", 1)
        text = _apply_change(text, lambda document: document.pop(CODEX_GRACE), attempt)
    return text


def _set_key(document: Any, table: str, key: str, value: object) -> None:
    """Set a key in a top-level table, creating the table if needed."""
    document.setdefault(table, {})
    document[table][key] = value


def _delete_key(document: Any, table: str, key: str, original: dict[str, Any]) -> None:
    """Delete a key from a top-level table, and then the table if it is empty and not original."""
    del document[table][key]
    if table in document and not document[table] and table not in original:
        del document[table]


def _add_roots(document: Any, roots: list[str]) -> None:
    """Append folders to the sandbox's writable roots, creating the list if needed."""
    if CODEX_ROOTS not in get_toml_table(document, CODEX_SANDBOX):
        _set_key(document, CODEX_SANDBOX, CODEX_ROOTS, [])
    document[CODEX_SANDBOX][CODEX_ROOTS].extend(roots)


def _remove_roots(document: Any, roots: list[str]) -> None:
    """Remove folders from the sandbox's `writable_roots` in a parsed config."""
    for root in roots:
        document[CODEX_SANDBOX][CODEX_ROOTS].remove(root)


def _to_inline_tables(value: Any) -> Any:
    """Convert a dict and the dicts in it to tomlkit inline tables. Other values pass through."""
    if not isinstance(value, dict):
        return value
    table = tomlkit.inline_table()
    table.update({key: _to_inline_tables(item) for key, item in value.items()})
    return table


def _format_table(name: str, values: dict[str, Any]) -> str:
    """Return the TOML for a `[name]` table, starting with a line break, to append to a file."""
    body = tomlkit.dumps({key: _to_inline_tables(value) for key, value in values.items()})
    return f"\n[{name}]\n{body}"


def _remove_table_lines(text: str, name_pattern: str) -> str:
    """Remove the header and keys of each table whose name matches a regular expression.

    A blank line before the header goes too. The table's comments and blank lines stay.
    """
    lines: list[str] = []
    is_inside = False
    for line in text.splitlines(keepends=True):
        if header := re.fullmatch(r"\s*\[++\s*+(.*?[^\s\]])\s*\]+\s*(?:#.*+)?", line.rstrip()):
            is_inside = re.fullmatch(name_pattern, header[1]) is not None
            if is_inside and lines and not lines[-1].strip():
                lines.pop()
        if not is_inside or not line.strip() or line.lstrip().startswith("#"):
            lines.append(line)
    return "".join(lines)


def _restore_blank_lines(text: str, layout: str) -> str:
    """Return the text with the blank lines of `layout`, if its other lines have those lengths."""
    lines = NONBLANK_LINE.findall(text)
    if [str(len(line)) for line in lines] != layout.split():
        return text
    remaining = iter(lines)
    restored = NONBLANK_LINE.sub(lambda _: next(remaining), layout)
    return restored if _parses_to(restored, parse_toml(text)) else text
