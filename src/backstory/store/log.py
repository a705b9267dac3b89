"""Small rotated logs, one JSON object a line. Writing to them never fails the caller."""

import json
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from backstory.core import files
from backstory.core.errors import BackstoryError

_ROTATE_AT_BYTES = 256_000
_ERRORS = "errors"


def append(logs: Path, name: str, record: dict[str, Any]) -> None:
    """Add a record, which must hold no text from a conversation."""
    path = logs / f"{name}.jsonl"
    line = json.dumps({"time": datetime.now(UTC).isoformat(), **record}) + "\n"
    with suppress(OSError):
        if files.append_to_file(path, line.encode()) > _ROTATE_AT_BYTES:
            path.replace(logs / f"{name}.old.jsonl")


def read(logs: Path, name: str) -> list[dict[str, Any]]:
    """The records that are still kept, oldest first."""
    return [*read_records(logs / f"{name}.old.jsonl"), *read_records(logs / f"{name}.jsonl")]


def read_records(path: Path) -> list[dict[str, Any]]:
    """Less any that a full disk has cut short."""
    records = []
    with suppress(FileNotFoundError):
        for line in path.read_bytes().splitlines():
            with suppress(ValueError, LookupError, TypeError):
                records.append(parse_record(line))
    return records


def parse_record(line: bytes) -> dict[str, Any]:
    record: dict[str, Any] = json.loads(line)
    return record | {"time": datetime.fromisoformat(record["time"])}


def report_error(logs: Path, where: str, cause: BaseException | str) -> None:
    """Record a failure that nobody was watching."""
    from backstory.redaction.redact import redact_secrets

    is_worded = isinstance(cause, str | BackstoryError) and str(cause)
    message = str(cause) if is_worded else f"{type(cause).__name__}: {cause}"
    append(
        logs, _ERRORS, {"where": redact_secrets(where), "message": redact_secrets(message)[:500]}
    )


def read_errors(logs: Path) -> list[dict[str, Any]]:
    return read(logs, _ERRORS)


def erase(logs: Path, containing: str = "") -> None:
    """All, or only the records that have this word."""
    word = json.dumps(containing)[1:-1].encode()
    for path in logs.glob("*.jsonl"):
        with suppress(FileNotFoundError):
            if kept := [one for one in path.read_bytes().splitlines(True) if word not in one]:
                path.write_bytes(b"".join(kept))
            else:
                path.unlink()
