"""Our values in a client's JSON settings, which may have comments."""

import json
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from backstory.install import jsonc
from backstory.install.jsonc import JsonNode
from backstory.install.site import is_our_server


class McpServerPart(NamedTuple):
    """The MCP server's entry. One of that name which we would not have written is the user's."""

    path: Path
    table: str
    entry: dict[str, Any]
    label: str = "the MCP server"

    def find_entry(self, text: str) -> JsonNode | None:
        return find_node(jsonc.parse_jsonc(text), [self.table, "backstory"])

    def is_installed(self, text: str) -> bool:
        return (node := self.find_entry(text)) is not None and is_our_server(node.value)

    def add_to(self, text: str) -> str:
        if not self.find_entry(text):
            return add_json_value(text, [self.table], self.entry, "backstory")
        # What the user has added to our entry stays.
        for key in self.entry if self.is_installed(text) else ():
            keys, value = [self.table, "backstory"], self.entry[key]
            if not (old := find_node(parse_json_root(text), [*keys, key])):
                text = add_json_value(text, keys, value, key)
            elif key in ("env", "environment") and isinstance(old.value, dict):
                value = old.value | value
            if old and key in ("command", "env", "environment") and old.value != value:
                text = jsonc.replace_node(text, old, json.dumps(value, ensure_ascii=False))
        return text

    def remove_from(self, text: str, original: str) -> str:
        node = self.find_entry(text)
        return (
            remove_json_value(text, [self.table], node, original)
            if node and self.is_installed(text)
            else text
        )

    def find_programs(self, text: str) -> list[str]:
        node = self.find_entry(text)
        command = node.value.get("command") if node and isinstance(node.value, dict) else None
        return [
            str(one) for one in (command if isinstance(command, list) else [command])[:1] if one
        ]


class ListItemPart(NamedTuple):
    """One string in a list. It stays if it was there before."""

    path: Path
    keys: Sequence[str]
    value: str
    label: str

    def _found_in(self, text: str) -> JsonNode | None:
        items = find_node(jsonc.parse_jsonc(text), self.keys)
        return next(
            (one for one in (items.children if items else ()) if one.value == self.value), None
        )

    def is_installed(self, text: str) -> bool:
        return False  # It says nothing of who put it there.

    def add_to(self, text: str) -> str:
        return text if self._found_in(text) else add_json_value(text, self.keys, self.value)

    def remove_from(self, text: str, original: str) -> str:
        node = None if self._found_in(original) else self._found_in(text)
        return remove_json_value(text, self.keys, node, original) if node else text

    def find_programs(self, text: str) -> list[str]:
        return []


def add_json_value(text: str, keys: Sequence[str], value: object, name: str | None = None) -> str:
    """Add to the list at `keys`, or with a `name` to the object there, making it if need be."""
    node = parse_json_root(text := ensure_json_root(text))
    for depth, key in enumerate(keys, 1):
        if not (inner := container(node, key, dict if name or depth < len(keys) else list)):
            whole: object = {name: value} if name else [value]
            for missing in reversed(keys[depth:]):
                whole = {missing: whole}
            return jsonc.append_node(text, node, whole, key)
        node = inner
    return jsonc.append_node(text, node, value, name)


def remove_json_value(text: str, keys: Sequence[str], child: JsonNode, original: str) -> str:
    """Take out a child of the container at `keys`, and whatever was only there to hold it.

    `original` is the text from before it went in. It tells which empty containers are the user's.
    """
    parent, rooted = find_node(parse_json_root(text), keys), ensure_json_root(original)
    if parent:
        same = next(one for one in parent.children if one.start == child.start)
        text = _tidied(jsonc.remove_node(text, parent, same), keys, rooted)
    return original if text == rooted else text


def _tidied(text: str, keys: Sequence[str], original: str) -> str:
    for depth in range(len(keys), -1, -1):
        node, old = (
            find_node(parse_json_root(text), keys[:depth]),
            find_node(parse_json_root(original), keys[:depth]),
        )
        if not (node and jsonc.is_empty_container(text, node)):
            break
        if old and jsonc.is_empty_container(original, old):
            return jsonc.replace_node(text, node, original[old.start : old.end])
        if depth and (parent := find_node(parse_json_root(text), keys[: depth - 1])):
            text = jsonc.remove_node(text, parent, node)
    return text


def find_node(node: JsonNode | None, keys: Sequence[str]) -> JsonNode | None:
    for key in keys:
        node = node.get(key) if node else None
    return node


def ensure_json_root(text: str) -> str:
    if jsonc.parse_jsonc(text):
        return text
    return text + ("\n" if text and not text.endswith("\n") else "") + "{}\n"


def parse_json_root(text: str) -> JsonNode:
    root = jsonc.parse_jsonc(text)
    if not (root and isinstance(root.value, dict)):
        raise jsonc.JsonError(text, root.start if root else 0, "expected an object")
    return root


def container(parent: JsonNode, key: str, kind: type) -> JsonNode | None:
    node = parent.get(key)
    if node and not isinstance(node.value, kind):
        raise ValueError(f'"{key}" is not {"an object" if kind is dict else "a list"}')
    return node


# Our entries in a hooks file of the shape that Claude Code, Codex, Gemini and Qwen share:
#
# {"hooks": {EVENT: [{"hooks": [{"type": "command", "command": ...}]}]}}


# Well above the hook's own deadline, which is the one that counts.
HOOK_TIMEOUT_SECONDS = 10
# A command that merely mentions ours, such as a wrapper, is the user's own.
_OURS = re.compile(
    r"""(?x) (?: ( "(?:[^"]*[/\\])?backstory-hook(?:\.exe)?"
    | '(?:(?:[^']|'"'"')*/)?backstory-hook' | (?:\S*[/\\])?backstory-hook(?:\.exe)? )
    | &\ '((?:(?:[^']|'')*/)?backstory-hook(?i:\.exe)?)' ) \ [\w-]+ (?:;\ exit\ 0)?"""
)


class InstalledHook(NamedTuple):
    event: str
    group_index: int
    entry_index: int
    command: str
    timeout: object
    matcher: object


class _Entry(NamedTuple):
    """One of ours, with the nodes that lead to it."""

    groups: JsonNode
    group: JsonNode
    entries: JsonNode
    entry: JsonNode
    command: JsonNode

    @property
    def event(self) -> str:
        return self.groups.key or ""

    def hook(self) -> InstalledHook:
        timeout, matcher = self.entry.get("timeout"), self.group.get("matcher")
        return InstalledHook(
            self.event,
            self.groups.children.index(self.group),
            self.entries.children.index(self.entry),
            str(self.command.value),
            timeout.value if timeout else None,
            matcher.value if matcher else None,
        )


class HooksPart(NamedTuple):
    path: Path
    command: str
    timeouts: dict[str, int]
    matchers: dict[str, str]
    """The tools that an event is wanted for."""
    label: str = "hooks"
    shell: str = ""
    override_files: tuple[Path, ...] = ()
    """Other files that can turn hooks off."""

    def find_hooks(self, text: str) -> list[InstalledHook]:
        return our_hooks(text)

    def is_installed(self, text: str) -> bool:
        return bool(self.find_hooks(text))

    def add_to(self, text: str) -> str:
        """Ours go last, and change only if they must: Codex trusts a hook by its position."""
        text = ensure_json_root(text)
        for event, timeout in self.timeouts.items():
            matcher = self.matchers.get(event)
            group: dict[str, object] = {"matcher": matcher} if matcher else {}
            entry = {"type": "command", "command": self.command, "timeout": timeout}
            group["hooks"] = [entry | ({"shell": self.shell} if self.shell else {})]
            ours = next(
                (one for one in _our_entries(parse_json_root(text)) if one.event == event), None
            )
            if not ours:
                text = add_json_value(text, ["hooks", event], group)
            elif ours.command.value != self.command:
                source = json.dumps(self.command, ensure_ascii=False)
                text = jsonc.replace_node(text, ours.command, source)
        return text

    def remove_from(self, text: str, original: str) -> str:
        while ours := next(_our_entries(jsonc.parse_jsonc(text)), None):
            if len(ours.entries.children) > 1:
                text = jsonc.remove_node(text, ours.entries, ours.entry)
            else:
                text = remove_json_value(text, ["hooks", ours.event], ours.group, original)
        return text

    def find_programs(self, text: str) -> list[str]:
        return [parse_hook_program(hook.command) for hook in self.find_hooks(text)]


def parse_hook_program(command: str) -> str:
    """Empty unless the command is ours."""
    if not (found := _OURS.fullmatch(command)):
        return ""
    if found[2]:
        return found[2].replace("''", "'")
    return shlex.split(found[1])[0] if found[1].startswith("'") else found[1].strip('"')


def our_hooks(text: str) -> list[InstalledHook]:
    return [one.hook() for one in _our_entries(jsonc.parse_jsonc(text))]


def find_disabling_setting(text: str) -> str:
    """The one that keeps our hooks from running, if there is one."""
    root = parse_json_root(ensure_json_root(text))
    if (switch := root.get("disableAllHooks")) and switch.value is True:
        return "disableAllHooks"
    if (switch := find_node(root, ["hooksConfig", "enabled"])) and switch.value is False:
        return "hooksConfig.enabled to false"
    listed = find_node(root, ["hooksConfig", "disabled"])
    is_listed = listed and any(parse_hook_program(str(one.value)) for one in listed.children)
    return "hooksConfig.disabled" if is_listed else ""


def _our_entries(root: JsonNode | None) -> Iterator[_Entry]:
    events = find_node(root, ["hooks"])
    for groups in events.children if events else ():
        for group in groups.children:
            entries = group.get("hooks")
            for entry in entries.children if entries else ():
                command = entry.get("command")
                if entries and command and _OURS.fullmatch(str(command.value)):
                    yield _Entry(groups, group, entries, entry, command)
