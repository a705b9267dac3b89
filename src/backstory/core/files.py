"""Write files atomically and privately, decode files that people saved, and notice changes.

A folder that may not be read, as after a run under `sudo`, is never taken for a missing one. `glob`
and `os.walk` skip such a folder silently, and from Python 3.14 on so does `Path.exists`.
"""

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
BROKEN_LINK_STAMP = 1  # No real file has this stamp.
_MAX_WALK_DEPTH = 4  # As far as `memory/projects/NAME/facts`. A link may lead to any tree.
_SECOND_NS = 1_000_000_000
_CLOCK_TICK_NS = 20_000_000
_HAS_INODES = os.name != "nt"  # On Windows, a folder's listing leaves them out.


class Encoding(NamedTuple):
    """How a file's text was saved."""

    name: str = "utf-8"
    byte_order_mark: bytes = b""

    def encode(self, text: str, errors: str = "strict") -> bytes:
        """Encode text, starting with the byte order mark if the file had one."""
        return self.byte_order_mark + text.encode(self.name, errors)


def make_private_folder(folder: Path) -> Path:
    """Create a folder and any missing parents, readable only by the user, and return it."""
    if not folder.is_dir():
        if folder.parent != folder:
            make_private_folder(folder.parent)
        folder.mkdir(PRIVATE_FOLDER_MODE, exist_ok=True)
    return folder


def is_reserved_filename(name: str) -> bool:
    """Return whether Windows forbids this file name, as it does `con` and `nul.txt`."""
    return re.match(r"(?i)(?:con|prn|aux|nul|com\d|lpt\d)(?:\.|$)", name) is not None


def private_opener(path: str, flags: int) -> int:
    """Open a file so that, if new, it is private from the start. Pass it as `open`'s `opener`."""
    return os.open(path, flags, PRIVATE_FILE_MODE)


def append_to_file(path: Path, content: bytes) -> int:
    """Append a short record and return the file's new size. Other writers do not split it."""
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
    """Write a file so that it holds the old content or the new, never a mixture.

    A symlink is followed and stays a symlink. An existing file keeps its mode and owner; a new
    one is private. `durable` waits for the disk. `before_replace` can cancel the write by raising.
    """
    with atomic_writer(path, durable=durable, before_replace=before_replace) as file:
        file.write(content)


@contextmanager
def atomic_writer(
    path: Path, *, durable: bool = True, before_replace: Callable[[], None] | None = None
) -> Iterator[BufferedWriter]:
    """Yield a temporary file that replaces `path` when the block ends. See `write_atomically`."""
    target = path.resolve()
    make_private_folder(target.parent)
    temp_path = target.with_name(f".{target.name}.{os.urandom(4).hex()}.tmp")
    try:
        with open(temp_path, "xb", opener=private_opener) as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        if target.exists():
            _copy_permissions(target.stat(), temp_path)
        if before_replace:
            before_replace()
        temp_path.replace(target)
    except OSError as error:
        if error.errno and error.filename in (None, temp_path, str(temp_path)):
            error.filename = str(target)  # The temporary name would mean nothing to the user.
        raise
    finally:
        with suppress(OSError):
            temp_path.unlink()
    if durable and os.name != "nt":
        descriptor = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def is_temp_file(name: str) -> bool:
    """Return whether this is the name of one of `atomic_writer`'s temporary files."""
    return name[0] == "." and re.fullmatch(r"\..+\.[0-9a-f]{8}\.tmp", name) is not None


def remove_temp_files(path: Path, *, older_than: float = 0) -> None:
    """Remove the temporary files that killed writers left, for one file or in a whole folder.

    The caller holds the lock of each file, or gives an age in seconds that no write reaches.
    """
    with suppress(OSError, RuntimeError):  # Before Python 3.13, a symlink loop is a RuntimeError.
        target = path.resolve()
        folder = target if target.is_dir() else target.parent
        for name in filter(is_temp_file, os.listdir(folder)):  # noqa: PTH208 (there may be thousands)
            temp_path = folder / name
            if folder != target and name.rsplit(".", 2)[0] != f".{target.name}":
                continue
            if not older_than or temp_path.stat().st_mtime < time.time() - older_than:
                temp_path.unlink()


def is_blank(content: bytes) -> bool:
    """Return whether content is only white space, in any encoding, or the zeros a crash leaves."""
    return not content.strip(b"\0\t\n\r \xef\xbb\xbf\xfe\xff")


def detect_newline(text: str) -> str:
    """Return the first line ending in a text, or LF if it has none."""
    match = re.search(r"\r\n?|\n", text)
    return match[0] if match else "\n"


def decode_with_encoding(
    content: bytes, path: Path, errors: str = "strict"
) -> tuple[str, Encoding]:
    """Decode UTF-8, or UTF-16 that has a byte order mark, and return the text and its encoding.

    The mark is no part of the text. `path` only names the file in the error for invalid bytes.
    """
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
    """Decode a file's content, and turn its line endings into LF."""
    return decode_with_encoding(content, path)[0].replace("\r\n", "\n").replace("\r", "\n")


def encode_like(content: bytes, text: str) -> bytes:
    """Encode LF text with the encoding and line ending of `content`, undoing `decode_text`."""
    old_text, encoding = decode_with_encoding(content, Path())
    return encoding.encode(text.replace("\n", detect_newline(old_text)))


def path_exists(path: Path, *, follow_links: bool = True) -> bool:
    """Return whether a path exists, or raise `OSError` if that cannot be known."""
    try:
        path.stat(follow_symlinks=follow_links)
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


def is_unreadable(folder: Path) -> bool:
    """Return whether a folder exists but may not be listed or entered."""
    return not os.access(folder, os.R_OK | os.X_OK) and os.path.isdir(folder)  # noqa: PTH112


def has_unreadable_parent(path: Path) -> bool:
    """Return whether a folder above `path` may not be entered, which hides whether it exists."""
    try:
        path.stat()
    except OSError as error:
        return isinstance(error, PermissionError)
    return False


def find_unreadable_folders(environment: Environment) -> Iterator[Path]:
    """Yield the folders that may not be read, in and including the data folder.

    Hidden folders are skipped, since git reports its own, and so is the system's `lost+found`.
    """
    data_dir = environment.data_dir
    if is_unreadable(data_dir):
        yield data_dir
    for folder, names, _ in os.walk(data_dir, followlinks=True):
        names[:] = sorted(name for name in names if name[0] != "." and name != "lost+found")
        yield from filter(is_unreadable, (Path(folder, name) for name in names))
        if len(Path(folder).relative_to(data_dir).parts) + 1 == _MAX_WALK_DEPTH:
            names.clear()


def require_readable(environment: Environment) -> None:
    """Raise `StoreError` unless all of the data folder can be read, as erasing and copying need."""
    if folders := [str(folder) for folder in find_unreadable_folders(environment)]:
        names = join_names(folders)
        raise StoreError(f"Cannot read {names}: Permission denied. Nothing has changed.")


def list_files(folder: Path, suffix: str) -> list[Path]:
    """List a folder's files that have this suffix. A missing folder has none; errors are raised."""
    if not path_exists(folder):
        return []
    return [path for path in folder.iterdir() if path.suffix == suffix and path_exists(path)]


def file_stamp(status: os.stat_result) -> int:
    """Hash a file's inode, size and times to a number above 1, which changes when the file does."""
    inode = status.st_ino if _HAS_INODES else 0
    return hash((inode, status.st_size, status.st_mtime_ns, status.st_ctime_ns)) % 2**62 + 2


def scan_file_stamps(folder: Path, is_wanted: Callable[[str], bool]) -> dict[str, int]:
    """Return the stamp of each file in a folder whose name `is_wanted` accepts, by name."""
    stamps = {}
    # With a descriptor, the system does not walk the folder's path again for every file.
    descriptor = os.open(f"{folder}/.", os.O_RDONLY) if os.scandir in os.supports_fd else None
    try:
        with os.scandir(str(folder)) if descriptor is None else os.scandir(descriptor) as entries:
            for entry in entries:
                name = entry.name
                if is_wanted(name):
                    try:
                        stamps[name] = file_stamp(entry.stat())
                    except OSError:
                        stamps[name] = BROKEN_LINK_STAMP
    finally:
        if descriptor is not None:
            os.close(descriptor)
    return stamps


def is_stamp_reliable(status: os.stat_result) -> bool:
    """Return whether a file's last write is old enough that another would change its stamp.

    Two writes within one tick of the file system's clock leave the same stamp. A time in whole
    seconds suggests a file system whose tick is up to two seconds.
    """
    tick = _CLOCK_TICK_NS if status.st_mtime_ns % _SECOND_NS else 2 * _SECOND_NS
    return abs(time.time_ns() - status.st_mtime_ns) > tick


def _copy_permissions(original: os.stat_result, path: Path) -> None:
    """Give `path` the mode of the original file, and its owner too when running as root."""
    if sys.platform != "win32" and os.geteuid() == 0:
        os.chown(path, original.st_uid, original.st_gid)
    path.chmod(stat.S_IMODE(original.st_mode))
