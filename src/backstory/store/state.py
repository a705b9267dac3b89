"""The small files in `state/` that are not in `state.db`: the switch, and counts of uses."""

import json
import zlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from backstory.core.files import (
    append_to_file,
    path_exists,
    remove_temp_files,
    write_atomically,
)
from backstory.core.paths import Environment

DAY_MILLISECONDS = 86_400_000
# Each line of `state/uses` is a checksum of a ref, and the day of the use counted from the epoch.
_USE_LINE_BYTES = len("00000000 00000\n")
_DAY_DIGITS = 5
_KEPT_USES_BYTES = 10_000 * _USE_LINE_BYTES  # The file is cut back to this when it has doubled.


def read_json_state(path: Path) -> dict[str, Any]:
    """Return the JSON object in a file, or an empty one if the file is missing or damaged."""
    with suppress(FileNotFoundError, NotADirectoryError, ValueError):
        table = json.loads(path.read_bytes())
        if isinstance(table, dict):
            return table
    return {}


def write_json_state(path: Path, table: Mapping[str, Any]) -> None:
    """Replace a file atomically with a JSON object. The caller holds the lock that guards it."""
    remove_temp_files(path)
    write_atomically(path, json.dumps(table).encode())


def is_switched_on(environment: Environment) -> bool:
    """Return whether the switch that controls all of Backstory's integrations is on."""
    return not path_exists(environment.state_dir / "off")


def last_switched_on_at(environment: Environment) -> int:
    """Return when the switch was last turned back on, in milliseconds, or 0 if it never was."""
    try:
        return (environment.state_dir / "on").stat().st_mtime_ns // 1_000_000
    except OSError:
        return 0


def record_uses(state_dir: Path, refs: Iterable[str], now: int) -> None:
    """Record that these entries were read or went into a work package. Write errors are ignored.

    What a hook injects must not be recorded, or memory would rank itself.
    """
    path = state_dir / "uses"
    day = now // DAY_MILLISECONDS
    if lines := b"".join(_make_use_key(ref) + b"%05d\n" % day for ref in refs):
        with suppress(OSError):
            if append_to_file(path, lines) > 2 * _KEPT_USES_BYTES:
                write_atomically(path, path.read_bytes()[-_KEPT_USES_BYTES:], durable=False)


class UseCounts:
    """How often and how recently each entry was used, as `record_uses` recorded it."""

    def __init__(self, state_dir: Path) -> None:
        self._lines = b""
        with suppress(OSError):
            self._lines = (state_dir / "uses").read_bytes()

    def count_and_last_use(self, ref: str) -> tuple[int, int]:
        """Return how often an entry was used, and on which day last, in milliseconds; or zeros."""
        key = _make_use_key(ref)
        position = self._lines.rfind(key)
        if position < 0:
            return 0, 0
        day_start = position + len(key)
        day = self._lines[day_start : day_start + _DAY_DIGITS]
        return (self._lines.count(key), int(day) * DAY_MILLISECONDS) if day.isdigit() else (0, 0)


def _make_use_key(ref: str) -> bytes:
    """Return how a ref's lines in `state/uses` begin: with its checksum and a space."""
    return b"%08x " % zlib.crc32(ref.encode(errors="replace"))
