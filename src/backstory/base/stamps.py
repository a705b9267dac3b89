"""Telling that a file has changed, without reading it."""

import os
import time
from collections.abc import Callable
from pathlib import Path

BROKEN_LINK_STAMP = 1
"""The stamp of a link that leads nowhere."""
_SECOND = 1_000_000_000
_HAS_INODES = os.name != "nt"  # There, a listing leaves them out.
_TICK = 20_000_000


def file_stamp(status: os.stat_result) -> int:
    return (
        hash((status.st_ino * _HAS_INODES, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
        % 2**62
        + 2
    )


def scan_file_stamps(folder: Path, is_wanted: Callable[[str], bool]) -> dict[str, int]:
    """Through a descriptor where there is one, so that the path is not walked for every file."""
    found = {}
    opened = os.open(f"{folder}/.", os.O_RDONLY) if os.scandir in os.supports_fd else None
    try:
        with os.scandir(str(folder)) if opened is None else os.scandir(opened) as entries:
            for entry in entries:
                if is_wanted(name := entry.name):
                    try:
                        found[name] = file_stamp(entry.stat())
                    except OSError:
                        found[name] = BROKEN_LINK_STAMP
    finally:
        if opened is not None:
            os.close(opened)
    return found


def is_stamp_reliable(status: os.stat_result) -> bool:
    """A second write within one tick of the file system's clock would leave the same stamp."""
    tick = _TICK if status.st_mtime_ns % _SECOND else 2 * _SECOND
    return abs(time.time_ns() - status.st_mtime_ns) > tick
