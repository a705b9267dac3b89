"""Whether Codex will run a hook. It skips, in silence, one whose digest it has not recorded."""

import json
import re
from hashlib import sha256
from pathlib import Path
from typing import Any

from backstory.install.hook_file import InstalledHook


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
