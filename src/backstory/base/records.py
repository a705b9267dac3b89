"""Small tables of state in JSON. One that is missing or damaged reads as empty."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from backstory.base.files import remove_temp_files, write_atomically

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
