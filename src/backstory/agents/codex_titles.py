"""Look up the name of a Codex thread, which newer releases keep only in `session_index.jsonl`."""

import re
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from backstory.agents.tools import get_str, maybe_json

THREAD_ID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_SESSIONS_FOLDER = re.compile(r"(?s)(.*)[/\\](?:archived_)?sessions[/\\]")


def find_thread_name(rollout: str) -> str:
    """Return the latest name of the thread whose log has this path, or "" if it has none."""
    if home := _SESSIONS_FOLDER.match(rollout):
        index = Path(home[1], "session_index.jsonl")
        with suppress(OSError):
            status = index.stat()
            names = _load_names(index, status.st_size, status.st_mtime_ns)
            if thread := THREAD_ID.search(rollout, home.end()):
                return names.get(thread[0], "")
    return ""


@lru_cache(maxsize=2)
def _load_names(index: Path, _size: int, _modified: int) -> dict[str, str]:
    """Return names by thread id. The index only grows, and a later line replaces an earlier one."""
    entries = map(maybe_json, index.read_bytes().split(b"\n"))
    return {get_str(entry, "id"): get_str(entry, "thread_name") for entry in entries}
