"""Small rotated logs, one JSON object a line. Writing to them never fails the caller."""

import json
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from backstory.core import files
from backstory.core.errors import BackstoryError

_ROTATE_AT_BYTES = 256_000
_ERROR_LOG = "errors"
_MAX_MESSAGE_CHARS = 500


def append(logs_dir: Path, name: str, record: dict[str, Any]) -> None:
    """Add a record to the named log, with the time. It must hold no text from a conversation."""
    path = logs_dir / f"{name}.jsonl"
    line = json.dumps({"time": datetime.now(UTC).isoformat(), **record}) + "\n"
    with suppress(OSError):
        if files.append_to_file(path, line.encode()) > _ROTATE_AT_BYTES:
            path.replace(logs_dir / f"{name}.old.jsonl")


def read(logs_dir: Path, name: str) -> list[dict[str, Any]]:
    """Return the records of the named log and of its rotated file, the oldest first."""
    return read_records(logs_dir / f"{name}.old.jsonl") + read_records(logs_dir / f"{name}.jsonl")


def read_records(path: Path) -> list[dict[str, Any]]:
    """Return the records in one log file, skipping damaged lines such as a full disk leaves."""
    records = []
    with suppress(FileNotFoundError):
        for line in path.read_bytes().splitlines():
            with suppress(ValueError, LookupError, TypeError):
                records.append(parse_record(line))
    return records


def parse_record(line: bytes) -> dict[str, Any]:
    """Parse a JSON object, turning its `time` into a datetime."""
    record: dict[str, Any] = json.loads(line)
    return record | {"time": datetime.fromisoformat(record["time"])}


def report_error(logs_dir: Path, where: str, cause: BaseException | str) -> None:
    """Write a failure that nobody was watching to the error log, redacted and shortened."""
    from backstory.redaction.redact import redact_secrets

    message = str(cause)
    if not message or not isinstance(cause, str | BackstoryError):
        message = f"{type(cause).__name__}: {message}"
    message = redact_secrets(message)[:_MAX_MESSAGE_CHARS]
    append(logs_dir, _ERROR_LOG, {"where": redact_secrets(where), "message": message})


def read_errors(logs_dir: Path) -> list[dict[str, Any]]:
    """Return the records that `report_error` wrote, the oldest first."""
    return read(logs_dir, _ERROR_LOG)


def erase(logs_dir: Path, containing: str = "") -> None:
    """Delete the records that contain this text from every log; by default, all records."""
    needle = json.dumps(containing)[1:-1].encode()  # As it is spelled inside a JSON string.
    for path in logs_dir.glob("*.jsonl"):
        with suppress(FileNotFoundError):
            lines = path.read_bytes().splitlines(keepends=True)
            if remaining := [line for line in lines if needle not in line]:
                path.write_bytes(b"".join(remaining))
            else:
                path.unlink()
