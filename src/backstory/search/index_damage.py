"""Check the history index against the checksums in its files, which tantivy does not do to read."""

import json
import struct
import zlib
from pathlib import Path

from backstory.core.errors import Damage

_SEGMENT_SUFFIXES = ("fast", "fieldnorm", "idx", "pos", "store", "term")
# A file is its content, JSON with that content's CRC-32, and then this: the JSON's size and a mark.
_ENDING = struct.Struct("<II")
_CHUNK_BYTES = 1 << 20


def find_index_damage(folder: Path) -> Damage | None:
    """Return the first damaged file of the index in a folder, if there is one.

    A missing file is no damage here: opening the index finds that, and a merge may have removed it.
    """
    meta = folder / "meta.json"
    try:
        segments = json.loads(meta.read_bytes())["segments"]
        ids = [segment["segment_id"].replace("-", "") for segment in segments]
    except FileNotFoundError:
        return None
    except (ValueError, LookupError, TypeError):
        return Damage(meta, "it is not a list of the search index's parts")
    for path in [folder / f"{id}.{suffix}" for id in ids for suffix in _SEGMENT_SUFFIXES]:
        if not _has_checksum(path):
            return Damage(path, "it fails its checksum. It is part of the search index")
    return None


def _has_checksum(path: Path) -> bool:
    """Return whether one of tantivy's files has the checksum that it ends in, or is missing."""
    try:
        file = path.open("rb")
    except FileNotFoundError:
        return True
    with file:
        try:
            end = file.seek(-_ENDING.size, 2)
            footer_size, _ = _ENDING.unpack(file.read())
            remaining = file.seek(end - footer_size)
            expected = json.loads(file.read(footer_size))["crc"]
        except (OSError, ValueError, LookupError, TypeError):
            return False
        file.seek(0)
        checksum = 0
        while chunk := file.read(min(remaining, _CHUNK_BYTES)):
            checksum = zlib.crc32(chunk, checksum)
            remaining -= len(chunk)
    return bool(checksum == expected)
