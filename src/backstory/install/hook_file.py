"""Our entries in a hooks file of the shape that Claude Code, Codex, Gemini and Qwen share:

{"hooks": {EVENT: [{"hooks": [{"type": "command", "command": ...}]}]}}
"""

import json
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from backstory.install import jsonc
from backstory.install.json_file import (
    add_json_value,
    ensure_json_root,
    find_node,
    parse_json_root,
    remove_json_value,
)
from backstory.install.jsonc import JsonNode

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
