"""The values that the owner has said are no secrets, which tasks, captures and facts then keep.

Each is an empty record in `memory/as-typed/`, named after the value's hash. So it is committed,
synced and backed up with the files that need it, and two machines' records never conflict. History
and the logs take no notice of them. Hooks load this module, so it imports nothing slow.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

RECORD_FOLDER = "as-typed"
RECORD_CONTENT = b"{}\n"

# Text is redacted in hundreds of places that know nothing of a request, so these are ambient.
_memory_dir: ContextVar[Path | None] = ContextVar("memory_dir", default=None)
_other_records: ContextVar[frozenset[str]] = ContextVar("other_records", default=frozenset())


def use_records_of(memory_dir: Path) -> None:
    """Have this thread or task go by the records in this `memory/`, until another is named."""
    _memory_dir.set(memory_dir)


@contextmanager
def with_records(paths: Iterable[str]) -> Iterator[None]:
    """Within the block, also go by the records among these paths, which are not on disk yet."""
    records = (path for path in paths if path.startswith(f"{RECORD_FOLDER}/"))
    token = _other_records.set(_other_records.get().union(records))
    try:
        yield
    finally:
        _other_records.reset(token)


def record_path(value: bytes) -> str:
    """Return the path in `memory/` of a value's record.

    Punctuation and spaces do not count, since a file quotes, escapes and indents a value.
    """
    from hashlib import sha256

    letters = re.sub(rb"\\[nrt]|[^A-Za-z0-9\x80-\xff]", b"", value)
    return f"{RECORD_FOLDER}/{sha256(letters or value).hexdigest()[:32]}.json"


def is_kept(value: bytes) -> bool:
    """Return whether the owner has had this value stored as typed."""
    path = record_path(value)
    if path in _other_records.get():
        return True
    with suppress(OSError):
        if memory_dir := _memory_dir.get():
            return (memory_dir / path).exists()
    return False
