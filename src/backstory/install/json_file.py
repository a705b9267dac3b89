"""Add and remove our entries in a client's JSON settings, which may have comments."""

import json
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from backstory.install import jsonc
from backstory.install.jsonc import JsonNode
from backstory.install.outline import outline_json
from backstory.install.site import is_our_server

# Well above the hook's own deadline, which is the one that counts.
HOOK_TIMEOUT_SECONDS = 10

_ENV_KEYS = ("env", "environment")
# A command that merely mentions ours, such as a wrapper, is the user's own. Group 1 is the
# program as a POSIX shell or cmd takes it, with any quotes; group 2 is its path in PowerShell.
_OUR_HOOK_COMMAND = re.compile(
    r"""(?x) (?: ( "(?:[^"]*[/\\])?backstory-hook(?:\.exe)?"
    | '(?:(?:[^']|'"'"')*/)?backstory-hook' | (?:\S*[/\\])?backstory-hook(?:\.exe)? )
    | &\ '((?:(?:[^']|'')*/)?backstory-hook(?i:\.exe)?)' ) \ [\w-]+ (?:;\ exit\ 0)?"""
)


class InstalledHook(NamedTuple):
    """One of our hooks as a client's file has it, with its position under its event."""

    event: str
    command: str
    group_index: int = 0
    entry_index: int = 0
    timeout: object = None
    matcher: object = None


class _HookNodes(NamedTuple):
    """The JSON nodes of one of our hooks, from its event's list of groups down to its command."""

    groups: JsonNode
    group: JsonNode
    entries: JsonNode
    entry: JsonNode
    command: JsonNode

    @property
    def event(self) -> str:
        """The name of the client's event that the hook is listed under."""
        return self.groups.key or ""

    def to_installed_hook(self) -> InstalledHook:
        """Read the hook's event, command, position, timeout and matcher out of its nodes."""
        timeout = self.entry.get("timeout")
        matcher = self.group.get("matcher")
        return InstalledHook(
            event=self.event,
            command=str(self.command.value),
            group_index=self.groups.children.index(self.group),
            entry_index=self.entries.children.index(self.entry),
            timeout=timeout.value if timeout else None,
            matcher=matcher.value if matcher else None,
        )


class McpServerPart(NamedTuple):
    """The `backstory` entry in a client's table of MCP servers.

    An entry of that name which we would not have written is the user's, and is left alone.
    """

    path: Path
    table: str
    entry: dict[str, Any]
    label: str = "the MCP server"

    def find_entry(self, text: str) -> JsonNode | None:
        """Return the server entry named `backstory`, whoever wrote it."""
        return find_node(jsonc.parse_jsonc(text), [self.table, "backstory"])

    def is_installed(self, text: str) -> bool:
        """Return whether the text has a `backstory` server that Backstory would have written."""
        node = self.find_entry(text)
        return node is not None and is_our_server(node.value)

    def add_to(self, text: str) -> str:
        """Add our entry, or update its command and variables. What the user added to it stays."""
        if not self.find_entry(text):
            return add_json_value(text, [self.table], self.entry, name="backstory")
        if not self.is_installed(text):
            return text
        entry_keys = [self.table, "backstory"]
        for key, value in self.entry.items():
            old = find_node(_parse_root_object(text), [*entry_keys, key])
            if not old:
                text = add_json_value(text, entry_keys, value, name=key)
                continue
            if key in _ENV_KEYS and isinstance(old.value, dict):
                value = old.value | value
            if key in ("command", *_ENV_KEYS) and old.value != value:
                text = jsonc.replace_node(text, old, json.dumps(value, ensure_ascii=False))
        return text

    def remove_from(self, text: str, original: str) -> str:
        """Return the text without the `backstory` server, unless that entry is the user's own."""
        node = self.find_entry(text)
        if node and is_our_server(node.value):
            return remove_json_value(text, [self.table], node, original)
        return text

    def find_programs(self, text: str) -> list[str]:
        """Return the program of the `backstory` server, in a list that is empty if it has none."""
        node = self.find_entry(text)
        command = node.value.get("command") if node and isinstance(node.value, dict) else None
        if command and isinstance(command, list):
            command = command[0]
        return [str(command)] if command else []


class ListItemPart(NamedTuple):
    """One string in the JSON list at `keys`. It is not removed if it was there before."""

    path: Path
    keys: Sequence[str]
    value: str
    label: str

    def is_installed(self, text: str) -> bool:
        """Return False always, so that this string alone never counts as an installation."""
        return False  # The string does not show who added it.

    def add_to(self, text: str) -> str:
        """Return the text with the string added to the list, unless it is there already."""
        return text if self._find_item(text) else add_json_value(text, self.keys, self.value)

    def remove_from(self, text: str, original: str) -> str:
        """Return the text without the string, unless `original` had it before the install."""
        if self._find_item(original):
            return text
        node = self._find_item(text)
        return remove_json_value(text, self.keys, node, original) if node else text

    def find_programs(self, text: str) -> list[str]:
        """Return an empty list, since this part runs no program."""
        return []

    def _find_item(self, text: str) -> JsonNode | None:
        """Return the JSON node of the string in the list, or None if it is not there."""
        items = list_children(jsonc.parse_jsonc(text), self.keys)
        return next((item for item in items if item.value == self.value), None)


class HooksPart(NamedTuple):
    """Our hooks, in a file of the shape that Claude Code, Codex, Gemini and Qwen share:

    {"hooks": {EVENT: [{"hooks": [{"type": "command", "command": ...}]}]}}
    """

    path: Path
    command: str
    timeouts: dict[str, int]
    """The events to hook, each with its timeout in the client's unit."""
    matchers: dict[str, str]
    """For some events, a pattern of the tools to run the hook for."""
    label: str = "hooks"
    shell: str = ""
    override_files: tuple[Path, ...] = ()
    """Other files that can turn hooks off."""

    def find_hooks(self, text: str) -> list[InstalledHook]:
        """Return the hooks in the text that run `backstory-hook`."""
        return [nodes.to_installed_hook() for nodes in _find_our_hooks(jsonc.parse_jsonc(text))]

    def is_installed(self, text: str) -> bool:
        """Return whether the text has any hook that runs `backstory-hook`."""
        return bool(self.find_hooks(text))

    def add_to(self, text: str) -> str:
        """Add our hook to each event that lacks it, and update the command of the others.

        New hooks go last and existing ones do not move, since Codex trusts a hook by its position.
        """
        text = _ensure_root(text)
        for event, timeout in self.timeouts.items():
            hooks = _find_our_hooks(_parse_root_object(text))
            hook = next((hook for hook in hooks if hook.event == event), None)
            if not hook:
                text = add_json_value(text, ["hooks", event], self._make_group(event, timeout))
            elif hook.command.value != self.command:
                source = json.dumps(self.command, ensure_ascii=False)
                text = jsonc.replace_node(text, hook.command, source)
        return text

    def remove_from(self, text: str, original: str) -> str:
        """Remove each of our hooks, and its group if no other hook is in that."""
        while hook := next(_find_our_hooks(jsonc.parse_jsonc(text)), None):
            if len(hook.entries.children) > 1:
                text = jsonc.remove_node(text, hook.entries, hook.entry)
            else:
                text = remove_json_value(text, ["hooks", hook.event], hook.group, original)
        return text

    def find_programs(self, text: str) -> list[str]:
        """Return the path of the program that each of our hooks runs."""
        return [parse_hook_program(hook.command) for hook in self.find_hooks(text)]

    def _make_group(self, event: str, timeout: int) -> dict[str, object]:
        """Build the item for an event's list: its matcher, if it has one, and our command."""
        entry = {"type": "command", "command": self.command, "timeout": timeout}
        if self.shell:
            entry["shell"] = self.shell
        if matcher := self.matchers.get(event):
            return {"matcher": matcher, "hooks": [entry]}
        return {"hooks": [entry]}


def add_json_value(text: str, keys: Sequence[str], value: object, name: str | None = None) -> str:
    """Append a value to the list at `keys`, or with a `name` to the object there.

    Containers that are missing are created. One of the wrong type raises `ValueError`.
    """
    text = _ensure_root(text)
    node = _parse_root_object(text)
    for depth, key in enumerate(keys, 1):
        child = node.get(key)
        if not child:
            nested: object = {name: value} if name else [value]
            for missing_key in reversed(keys[depth:]):
                nested = {missing_key: nested}
            return jsonc.append_node(text, node, nested, key)
        needs_object = name or depth < len(keys)
        if not isinstance(child.value, dict if needs_object else list):
            raise ValueError(f'"{key}" is not {"an object" if needs_object else "a list"}')
        node = child
    return jsonc.append_node(text, node, value, name)


def remove_json_value(text: str, keys: Sequence[str], child: JsonNode, original: str) -> str:
    """Remove a child of the container at `keys`, and the containers that only existed to hold it.

    `original` is the outline from before the install. It tells which empty ones are the user's.
    """
    parent = find_node(_parse_root_object(text), keys)
    original_with_root = _ensure_root(original)
    if parent:
        node = next(node for node in parent.children if node.start == child.start)
        text = jsonc.remove_node(text, parent, node)
        text = _remove_empty_containers(text, keys, original_with_root)
    without_root = text.removesuffix(original_with_root[len(original) :])
    if without_root != text and not jsonc.parse_jsonc(without_root):
        return without_root if outline_json(without_root) == original else text
    return text


def find_node(node: JsonNode | None, keys: Sequence[str]) -> JsonNode | None:
    """Follow `keys` down through nested objects. Return None if any is missing."""
    for key in keys:
        node = node.get(key) if node else None
    return node


def list_children(root: JsonNode | None, keys: Sequence[str]) -> list[JsonNode]:
    """Return the children of the container at `keys`, or none if it is missing."""
    node = find_node(root, keys)
    return node.children if node else []


def parse_hook_program(command: str) -> str:
    """Return the unquoted program of one of our hook commands, or "" for any other command."""
    match = _OUR_HOOK_COMMAND.fullmatch(command)
    if not match:
        return ""
    program, powershell_program = match.groups()
    if powershell_program:
        return powershell_program.replace("''", "'")
    return shlex.split(program)[0] if program.startswith("'") else program.strip('"')


def find_disabling_setting(text: str) -> str:
    """Return the setting that keeps our hooks from running, worded for a message, or ""."""
    root = _parse_root_object(_ensure_root(text))
    disable_all = root.get("disableAllHooks")
    if disable_all and disable_all.value is True:
        return "disableAllHooks"
    enabled = find_node(root, ["hooksConfig", "enabled"])
    if enabled and enabled.value is False:
        return "hooksConfig.enabled to false"
    disabled = list_children(root, ["hooksConfig", "disabled"])
    if any(parse_hook_program(str(command.value)) for command in disabled):
        return "hooksConfig.disabled"
    return ""


def _ensure_root(text: str) -> str:
    """Return the text, with an empty object appended if it has no JSON value."""
    if jsonc.parse_jsonc(text):
        return text
    if text and not text.endswith("\n"):
        text += "\n"
    return text + "{}\n"


def _parse_root_object(text: str) -> JsonNode:
    """Parse the text, raising `JsonError` unless its value is an object."""
    root = jsonc.parse_jsonc(text)
    if not (root and isinstance(root.value, dict)):
        raise jsonc.JsonError(text, root.start if root else 0, "expected an object")
    return root


def _remove_empty_containers(text: str, keys: Sequence[str], original: str) -> str:
    """Remove the empty containers along `keys`, innermost first.

    One that was already empty in `original` stays, and gets its original spacing back.
    """
    for depth in range(len(keys), -1, -1):
        node = find_node(_parse_root_object(text), keys[:depth])
        old = find_node(_parse_root_object(original), keys[:depth])
        if not (node and jsonc.is_empty_container(text, node)):
            break
        if old and jsonc.is_empty_container(original, old):
            return jsonc.replace_node(text, node, original[old.start : old.end])
        parent = find_node(_parse_root_object(text), keys[: depth - 1]) if depth else None
        if parent:
            text = jsonc.remove_node(text, parent, node)
    return text


def _find_our_hooks(root: JsonNode | None) -> Iterator[_HookNodes]:
    """Yield the nodes of each hook whose command runs `backstory-hook`."""
    for groups in list_children(root, ["hooks"]):
        for group in groups.children:
            entries = group.get("hooks")
            if not entries:
                continue
            for entry in entries.children:
                command = entry.get("command")
                if command and _OUR_HOOK_COMMAND.fullmatch(str(command.value)):
                    yield _HookNodes(groups, group, entries, entry, command)
