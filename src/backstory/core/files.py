"""The one way to write a file, and to read one that a person may have saved."""

import os
import re
import stat
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from io import BufferedWriter
from pathlib import Path
from typing import NamedTuple

from backstory.core.errors import BadInput, StoreError, join_names
from backstory.core.paths import Environment

PRIVATE_FILE_MODE = 0o600
PRIVATE_FOLDER_MODE = 0o700


def make_private_folder(folder: Path) -> Path:
    """Create a folder, and any missing parents, for the user's eyes only."""
    if not folder.is_dir():
        if folder.parent != folder:
            make_private_folder(folder.parent)
        folder.mkdir(PRIVATE_FOLDER_MODE, exist_ok=True)
    return folder


def is_reserved_filename(name: str) -> bool:
    """Whether Windows keeps this name for itself, so that no file there can have it."""
    return re.match(r"(?i)(?:con|prn|aux|nul|com\d|lpt\d)(?:\.|$)", name) is not None


def private_opener(path: str, flags: int) -> int:
    """An `opener` for `open` under which a new file is private from its first byte."""
    return os.open(path, flags, PRIVATE_FILE_MODE)


def append_to_file(path: Path, content: bytes) -> int:
    """Add a short record, which those of other writers do not split. Returns the new size."""
    make_private_folder(path.parent)
    with open(path, "ab", opener=private_opener) as file:
        file.write(content)
        return file.tell()


def write_atomically(
    path: Path,
    content: bytes,
    *,
    durable: bool = True,
    before_replace: Callable[[], None] | None = None,
) -> None:
    """Leave the old content or the new, never a mixture.

    A symlink is followed and stays a symlink. An existing file keeps its mode and owner; a new
    one is private. `last_check` can still call it off, by raising.
    """
    with atomic_writer(path, durable=durable, before_replace=before_replace) as file:
        file.write(content)


@contextmanager
def atomic_writer(
    path: Path, *, durable: bool = True, before_replace: Callable[[], None] | None = None
) -> Iterator[BufferedWriter]:
    """`write_atomically`, for content that comes in pieces."""
    target = path.resolve()
    make_private_folder(target.parent)
    draft = target.with_name(f".{target.name}.{os.urandom(4).hex()}.tmp")
    try:
        with open(draft, "xb", opener=private_opener) as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        if target.exists():
            _copy_permissions(target.stat(), draft)
        if before_replace:
            before_replace()
        draft.replace(target)
    except OSError as error:
        if error.errno and error.filename in (None, draft, str(draft)):
            error.filename = str(target)  # Nobody knows the draft by its name.
        raise
    finally:
        with suppress(OSError):
            draft.unlink()
    if durable and os.name != "nt":
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def is_temp_file(name: str) -> bool:
    return name[0] == "." and re.fullmatch(r"\..+\.[0-9a-f]{8}\.tmp", name) is not None


def remove_temp_files(path: Path, *, older_than: float = 0) -> None:
    """Remove the temporary files that killed writers left, for one file or in a whole folder.

    The caller holds the lock of each file, or gives an age in seconds that no write reaches.
    """
    with suppress(OSError, RuntimeError):  # Before Python 3.13, a symlink loop is a RuntimeError.
        target = path.resolve()
        folder = target if target.is_dir() else target.parent
        for name in filter(is_temp_file, os.listdir(folder)):  # noqa: PTH208 (there may be thousands)
            draft = folder / name
            if folder != target and name.rsplit(".", 2)[0] != f".{target.name}":
                continue
            if not older_than or draft.stat().st_mtime < time.time() - older_than:
                draft.unlink()


def _copy_permissions(original: os.stat_result, draft: Path) -> None:
    if sys.platform != "win32" and os.geteuid() == 0:
        os.chown(draft, original.st_uid, original.st_gid)
    draft.chmod(stat.S_IMODE(original.st_mode))


def is_blank(content: bytes) -> bool:
    """In any encoding. A crash can also leave a file full of zeros."""
    return not content.strip(b"\0\t\n\r \xef\xbb\xbf\xfe\xff")


def detect_newline(text: str) -> str:
    """Its first line end."""
    return ending[0] if (ending := re.search(r"\r\n?|\n", text)) else "\n"


class Encoding(NamedTuple):
    """How a file's text was saved."""

    name: str = "utf-8"
    byte_order_mark: bytes = b""

    def encode(self, text: str, errors: str = "strict") -> bytes:
        """Return the text as that file would hold it."""
        return self.byte_order_mark + text.encode(self.name, errors)


def decode_with_encoding(
    content: bytes, path: Path, errors: str = "strict"
) -> tuple[str, Encoding]:
    """Decode UTF-8, or UTF-16 that has a byte order mark. The mark is no part of the text."""
    if not content:
        return "", Encoding()
    import webencodings  # A hook that reads no file does not pay for the import.

    try:
        text, encoding = webencodings.decode(content, "utf-8", errors)
    except UnicodeDecodeError as error:
        offset = error.start + len(content) - len(error.object)  # The error leaves out the mark.
        raise BadInput(
            f"{path} is not valid {error.encoding.upper()} at byte {offset}. Save it as UTF-8."
        ) from None
    mark = "\ufeff".encode(encoding.name)
    return text, Encoding(encoding.name, mark if content.startswith(mark) else b"")


def decode_lossy(content: bytes) -> str:
    """Decode text that is never written back, with U+FFFD in place of invalid bytes."""
    return decode_with_encoding(content, Path(), "replace")[0]


def decode_text(content: bytes, path: Path) -> str:
    """Decode a file, with LF for its line ends."""
    return decode_with_encoding(content, path)[0].replace("\r\n", "\n").replace("\r", "\n")


def encode_like(content: bytes, text: str) -> bytes:
    """Encode an edited `plain_text` with the encoding and first line end that `content` had."""
    before, encoding = decode_with_encoding(content, Path())
    return encoding.encode(text.replace("\n", detect_newline(before)))


# Tell what is not there from what may not be looked at, as after a run under `sudo`.
#
# `glob` and `os.walk` pass over such a folder in silence, and from Python 3.14 on so does `exists`.


_DEPTH = 4  # As far as `memory/projects/NAME/facts`. A link may lead to any tree.


def path_exists(path: Path, *, follow_links: bool = True) -> bool:
    """It raises if that cannot be known."""
    try:
        path.stat(follow_symlinks=follow_links)
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


def is_unreadable(folder: Path) -> bool:
    return not os.access(folder, os.R_OK | os.X_OK) and os.path.isdir(folder)  # noqa: PTH112


def has_unreadable_parent(path: Path) -> bool:
    """Whether a folder above it may not be entered, so that it cannot be told from absent."""
    try:
        path.stat()
    except OSError as error:
        return isinstance(error, PermissionError)
    return False


def find_unreadable_folders(environment: Environment) -> Iterator[Path]:
    """In the data folder. Git reports its own, and `lost+found` is the file system's."""
    yield from filter(is_unreadable, [top := environment.data_dir])
    for folder, names, _ in os.walk(top, followlinks=True):
        names[:] = sorted(one for one in names if one[0] != "." and one != "lost+found")
        yield from filter(is_unreadable, (Path(folder, one) for one in names))
        if len(Path(folder).relative_to(top).parts) + 1 == _DEPTH:
            names.clear()


def require_readable(environment: Environment) -> None:
    """For whatever must reach everything: erasing, copying and moving."""
    if shut := [*map(str, find_unreadable_folders(environment))]:
        raise StoreError(f"Cannot read {join_names(shut)}: Permission denied. Nothing has changed.")


def list_files(folder: Path, suffix: str) -> list[Path]:
    """It raises if they cannot be listed, or looked at."""
    found = folder.iterdir() if path_exists(folder) else ()
    return [path for path in found if path.suffix == suffix and path_exists(path)]


# Telling that a file has changed, without reading it.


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
