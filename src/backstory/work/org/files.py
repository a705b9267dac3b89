"""Org files on disk. Each is saved with the encoding, mark and line ends that it came with.

Every load reads the bytes, so a change by anyone shows at once. Only the parsing is remembered.
"""

import os
import re
import zlib
from pathlib import Path
from typing import NamedTuple

from backstory.base.errors import BadInput, LockBusy, StoreError
from backstory.base.files import Encoding, decode_with_encoding, remove_temp_files, write_atomically
from backstory.work.org.outline import Outline

_BYTES_AT_MOST = 200_000_000
_FILES_REMEMBERED = 64
_CONFLICT = re.compile(r"\n>>>>>>> ")


class OrgFile(NamedTuple):
    path: Path
    content: bytes | None
    """None if there is no such file yet."""
    outline: Outline
    encoding: Encoding = Encoding()
    newline: str = "\n"
    conflict_line: int = 0
    """Where a merge left its markers, if one did."""
    checksum: str = ""


_remembered: dict[Path, OrgFile] = {}


def read_org_bytes(path: Path) -> bytes | None:
    try:
        if path.stat().st_size > _BYTES_AT_MOST:
            raise BadInput(f"{path} is over {_BYTES_AT_MOST // 10**6} MB, which is too large.")
        if not path.is_file():
            raise BadInput(f"{path} is a folder or a device, where an Org file should be.")
        return path.read_bytes()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise StoreError(f"Cannot read {path}: {error.strerror}.") from error


def load_org_file(path: Path, *, template: str = "") -> OrgFile:
    """A file that is missing or empty reads as `template`."""
    content, earlier = read_org_bytes(path), _remembered.get(path)
    if not content:
        return OrgFile(path, content, Outline.parse(template))
    if earlier and earlier.content == content:
        return earlier
    return _remember(parse_org_file(path, content, earlier))


def parse_org_file(path: Path, content: bytes, earlier: OrgFile | None = None) -> OrgFile:
    text, encoding = decode_with_encoding(content, path)
    if "\0" in text:
        raise BadInput(f"{path} has NUL bytes, so it is not Org text. Save it as UTF-8.")
    newline = "\n"
    if "\r" in text:  # Mixed line ends stay as they are, which is also what Emacs does.
        breaks = text.count("\n")
        newline = "\r" if not breaks else "\r\n" if text.count("\r\n") == breaks else "\n"
    text = text.replace(newline, "\n")
    outline = Outline.parse(text, earlier.outline if earlier else None)
    return OrgFile(path, content, outline, encoding, newline, _conflict(text))


def _conflict(text: str) -> int:
    if not (end := _CONFLICT.search(text)):
        return 0
    start = f"\n{text}".rfind("\n<<<<<<< ", 0, end.start())
    return text.count("\n", 0, start) + 1 if start >= 0 else 0


def check_org_writable(file: OrgFile) -> None:
    if file.conflict_line:
        raise BadInput(
            f"{file.path} has a merge conflict at line {file.conflict_line}. Resolve it first."
        )
    if file.content is not None and not os.access(file.path, os.W_OK):
        raise StoreError(f"{file.path} is read-only.")


def encode_org_file(file: OrgFile, outline: Outline) -> bytes:
    content = outline.to_bytes()
    if (file.encoding, file.newline) == (Encoding(), "\n"):
        return content
    return file.encoding.encode(content.decode().replace("\n", file.newline))


def save_org_file(file: OrgFile, outline: Outline) -> OrgFile:
    """The caller holds the lock. An editor takes none, so the file is compared once more."""
    check_org_writable(file)
    if (content := encode_org_file(file, outline)) == file.content:
        return file

    def check_unchanged() -> None:
        if read_org_bytes(file.path) != file.content:
            raise LockBusy(f"Another program has just saved {file.path}, so nothing was written.")

    try:
        remove_temp_files(file.path)
        write_atomically(file.path, content, before_replace=check_unchanged)
    except OSError as error:
        raise StoreError(f"Cannot write {file.path}: {error.strerror}.") from error
    return _remember(file._replace(content=content, outline=outline))


def org_checksum(content: bytes | None) -> str:
    return f"{len(content)}-{zlib.crc32(content)}" if content else ""


def _remember(file: OrgFile) -> OrgFile:
    file = file._replace(checksum=org_checksum(file.content))
    if len(_remembered) >= _FILES_REMEMBERED and file.path not in _remembered:
        _remembered.clear()
    _remembered[file.path] = file
    return file
