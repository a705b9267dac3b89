"""Small tables of state in JSON. One that is missing or damaged reads as empty."""

import json
import zlib
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from backstory.core.files import (
    PRIVATE_FILE_MODE,
    append_to_file,
    make_private_folder,
    path_exists,
    remove_temp_files,
    write_atomically,
)
from backstory.core.paths import Environment

R = TypeVar("R")


def read_json_state(path: Path) -> dict[str, Any]:
    with suppress(FileNotFoundError, NotADirectoryError, ValueError):
        if isinstance(table := json.loads(path.read_bytes()), dict):
            return table
    return {}


def write_json_state(path: Path, table: Mapping[str, Any]) -> None:
    """The caller holds the lock that guards this file."""
    remove_temp_files(path)
    write_atomically(path, json.dumps(table).encode())


def read_record_table(path: Path, record_type: Callable[..., R]) -> dict[str, R]:
    """Each value is the fields of one named tuple."""
    table = {}
    for key, values in read_json_state(path).items():
        with suppress(TypeError):
            table[key] = record_type(**values)
    return table


def write_record_table(path: Path, table: Mapping[str, Any]) -> None:
    write_json_state(path, {key: record._asdict() for key, record in table.items()})


# The one switch for every integration. It is a file, so it works even if the settings do not.


def is_switched_on(environment: Environment) -> bool:
    return not path_exists(environment.state_dir / "off")


def set_switch(environment: Environment, *, on: bool) -> None:
    if not on:
        (make_private_folder(environment.state_dir) / "off").touch(PRIVATE_FILE_MODE)
    elif not is_switched_on(environment):
        (environment.state_dir / "off").replace(environment.state_dir / "on")
        (environment.state_dir / "on").touch()


def last_switched_on_at(environment: Environment) -> int:
    """In milliseconds; 0 if it has never been off."""
    try:
        return (environment.state_dir / "on").stat().st_mtime_ns // 1_000_000
    except OSError:
        return 0


# How often, and how lately, an entry was read or went into a work package.
#
# What a hook injects is not counted, or memory would rank itself. A line is a checksum and a day.


DAY_MILLISECONDS = 86_400_000
_LINE = len("00000000 00000\n")
_KEPT_LINES = 10_000


def _key(ref: str) -> bytes:
    return b"%08x " % zlib.crc32(ref.encode(errors="replace"))


def record_uses(state: Path, refs: Iterable[str], now: int) -> None:
    """Never fails the caller, who is only reading."""
    path = state / "uses"
    if lines := b"".join(_key(ref) + b"%05d\n" % (now // DAY_MILLISECONDS) for ref in refs):
        with suppress(OSError):
            if append_to_file(path, lines) > 2 * _KEPT_LINES * _LINE:
                write_atomically(path, path.read_bytes()[-_KEPT_LINES * _LINE :], durable=False)


class UseCounts:
    def __init__(self, state: Path) -> None:
        self._lines = b""
        with suppress(OSError):
            self._lines = (state / "uses").read_bytes()

    def count_and_last_use(self, ref: str) -> tuple[int, int]:
        """How many times, and when last."""
        key = _key(ref)
        at = self._lines.rfind(key) + len(key)
        day = self._lines[at : at + 5] if at >= len(key) else b""
        return (self._lines.count(key), int(day) * DAY_MILLISECONDS) if day.isdigit() else (0, 0)
