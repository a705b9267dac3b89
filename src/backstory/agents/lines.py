"""Lines of a log, which may be huge or half written."""

from collections.abc import Iterator
from typing import BinaryIO

MAX_LINE_BYTES = 64_000_000


def iter_log_lines(stream: BinaryIO) -> Iterator[tuple[bytes | None, int, bool]]:
    """Each line (None if it is too long to hold), its size, and whether it has its newline."""
    while line := stream.readline(MAX_LINE_BYTES):
        size = len(line)
        if size < MAX_LINE_BYTES or line.endswith(b"\n"):
            yield line, size, line.endswith(b"\n")
            continue
        while (line := stream.readline(1_000_000)) and not line.endswith(b"\n"):
            size += len(line)
        yield None, size + len(line), bool(line)
