"""Our part of Codex's config.toml: the MCP server, and leave to write to our folders.

tomlkit takes a comment to belong to the table above it, so whole tables and keys are added and
removed as lines. Each result is read back, and tomlkit is the way out for other layouts.
"""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

import tomlkit

from backstory.core.settings import parse_toml
from backstory.install.json_file import InstalledHook
from backstory.install.site import is_our_server

# Whether Codex will run a hook. It skips, in silence, one whose digest it has not recorded.


def codex_hook_key(path: Path, hook: InstalledHook) -> str:
    return f"{path}:{_event(hook)}:{hook.group_index}:{hook.entry_index}"


def codex_hook_hash(hook: InstalledHook) -> str:
    handler = {"type": "command", "command": hook.command, "timeout": hook.timeout, "async": False}
    identity: dict[str, object] = {"event_name": _event(hook), "hooks": [handler]}
    identity |= {"matcher": hook.matcher} if hook.matcher else {}
    text = json.dumps(identity, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return f"sha256:{sha256(text.encode(errors='replace')).hexdigest()}"


def _event(hook: InstalledHook) -> str:
    return re.sub(r"(?<=.)(?=[A-Z])", "_", hook.event).lower()


def is_codex_hook_trusted(config: dict[str, Any], path: Path, hook: InstalledHook) -> bool:
    states = get_toml_table(config, "hooks", "state")
    found = (get_toml_table(states, codex_hook_key(one, hook)) for one in (path, path.resolve()))
    return any(
        one.get("trusted_hash") == codex_hook_hash(hook) and one.get("enabled") is not False
        for one in found
    )


def get_toml_table(table: object, *keys: str) -> dict[str, Any]:
    """Empty if anything else is there."""
    for key in keys:
        table = table.get(key) if isinstance(table, dict) else None
    return table if isinstance(table, dict) else {}


_SERVERS, _SANDBOX, _ROOTS = "mcp_servers", "sandbox_workspace_write", "writable_roots"
# Codex starts a turn without the servers that are not up in a second, and the SDK loads in more.
_GRACE, _GRACE_MILLISECONDS = "mcp_optional_startup_grace_ms", 5_000
_GRACE_LINE = f"{_GRACE} = {_GRACE_MILLISECONDS}\n"

Change = Callable[[Any], object]
"""Made alike to a plain table and to tomlkit's."""


class CodexConfigPart(NamedTuple):
    path: Path
    entry: dict[str, Any]
    roots: Sequence[str]
    label: str = "the MCP server and writable roots"

    def is_installed(self, text: str) -> bool:
        return is_our_server(get_toml_table(parse_toml(text), _SERVERS, "backstory"))

    def add_to(self, text: str) -> str:
        return _as_saved(text, self._added)

    def _added(self, text: str) -> str:
        found = parse_toml(text)
        for name in (_SERVERS, _SANDBOX):
            if not isinstance(found.get(name, {}), dict):
                raise ValueError(f"{name} is not a table")
        if not isinstance(roots := get_toml_table(found, _SANDBOX).get(_ROOTS, []), list):
            raise ValueError(f"{_ROOTS} is not a list")
        if "backstory" not in get_toml_table(found, _SERVERS):
            text = _GRACE_LINE * (_GRACE not in found) + text
            entry, block = _inline(self.entry), _block(f"{_SERVERS}.backstory", self.entry)
            text = _changed(text, lambda top: _put(top, _SERVERS, "backstory", entry), text + block)
        elif self.is_installed(text):
            text = _changed(text, self._update)
        if missing := [one for one in self.roots if one not in roots]:
            block = _block(_SANDBOX, {_ROOTS: missing})
            text = _changed(text, lambda top: _extend_roots(top, missing), text + block)
        return text

    def _update(self, top: Any) -> None:
        ours = top[_SERVERS]["backstory"]
        if ours["command"] != self.entry["command"]:
            ours["command"] = self.entry["command"]
        for name, value in self.entry.get("env", {}).items():
            if get_toml_table(ours, "env").get(name) != value:
                ours["env"] = _inline({**get_toml_table(ours, "env"), name: value})

    def remove_from(self, text: str, original: str) -> str:
        edited = _as_saved(text, lambda plain: self._removed(plain, parse_toml(original)))
        is_as_before = _filled(edited) == _filled(original) and parse_toml(edited) == parse_toml(
            original
        )
        return original if is_as_before else edited

    def _removed(self, text: str, before: dict[str, Any]) -> str:
        if self.is_installed(text):
            lines = _without_table(text, rf"""{_SERVERS}\.["']?backstory["']?(?:\..*)?""")
            text = _changed(text, lambda top: _take(top, _SERVERS, "backstory", before), lines)
            if parse_toml(text).get(_GRACE) == _GRACE_MILLISECONDS and _GRACE not in before:
                text = _changed(text, lambda top: top.pop(_GRACE), text.replace(_GRACE_LINE, "", 1))
        theirs, roots = (
            get_toml_table(one, _SANDBOX).get(_ROOTS) for one in (before, parse_toml(text))
        )
        ours = [
            one
            for one in self.roots
            if isinstance(roots, list) and one in roots and one not in (theirs or ())
        ]
        if ours and theirs is None and roots == ours:
            lines = _without_table(text, _SANDBOX)
            return _changed(text, lambda top: _take(top, _SANDBOX, _ROOTS, before), lines)
        return _changed(text, lambda top: [top[_SANDBOX][_ROOTS].remove(one) for one in ours])

    def find_programs(self, text: str) -> list[str]:
        command = get_toml_table(parse_toml(text), _SERVERS, "backstory").get("command")
        return [str(command)] if command else []


def _as_saved(text: str, edit: Callable[[str], str]) -> str:
    """Apply an edit, keeping the text's line ends."""
    newline = "\r\n" if "\r\n" in text and "\n" not in text.replace("\r\n", "") else "\n"
    return edit(text.replace(newline, "\n")).replace("\n", newline)


def _changed(text: str, change: Change, as_lines: str | None = None) -> str:
    change(wanted := parse_toml(text))
    with suppress(ValueError):
        if parse_toml(text if as_lines is None else as_lines) == wanted:
            return text if as_lines is None else as_lines
    with suppress(ValueError, tomlkit.exceptions.TOMLKitError):
        change(document := tomlkit.parse(text))
        edited = tomlkit.dumps(document)
        comments = set(re.findall(r"(?m)^[ \t]*(#.*)", text))
        if parse_toml(edited) == wanted and all(one in edited for one in comments):
            return edited
    raise ValueError("its layout could not be kept")


def _put(top: Any, table: str, key: str, value: object) -> None:
    top.setdefault(table, {})
    top[table][key] = value


def _extend_roots(top: Any, roots: list[str]) -> None:
    if _ROOTS not in get_toml_table(top, _SANDBOX):
        _put(top, _SANDBOX, _ROOTS, [])
    top[_SANDBOX][_ROOTS].extend(roots)


def _take(top: Any, table: str, key: str, before: dict[str, Any]) -> None:
    del top[table][key]
    if not top.get(table, True) and table not in before:
        del top[table]


def _inline(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    (table := tomlkit.inline_table()).update({key: _inline(one) for key, one in value.items()})
    return table


def _block(name: str, values: dict[str, Any]) -> str:
    return f"\n[{name}]\n" + tomlkit.dumps({key: _inline(one) for key, one in values.items()})


def _without_table(text: str, name: str) -> str:
    """Comments stay, and so do the blank lines after it."""
    kept, is_inside = list[str](), False
    for line in text.splitlines(keepends=True):
        if header := re.fullmatch(r"\s*\[++\s*+(.*?[^\s\]])\s*\]+\s*(?:#.*+)?", line.rstrip()):
            is_inside = re.fullmatch(name, header[1]) is not None
            if is_inside and kept and not kept[-1].strip():
                kept.pop()
        if not is_inside or line.lstrip()[:1] in ("#", ""):
            kept.append(line)
    return "".join(kept)


def _filled(text: str) -> list[str]:
    return [line for line in text.splitlines() if line.strip(" \t")]
