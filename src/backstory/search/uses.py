"""How often, and how lately, an entry was read or went into a work package.

What a hook injects is not counted, or memory would rank itself. A line is a checksum and a day.
"""

import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from backstory.base.files import append_to_file, write_atomically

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
