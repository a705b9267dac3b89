"""The one way to write a file, and to read one that a person may have saved."""

import codecs
import os
import re
import stat
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from io import BufferedWriter
from pathlib import Path

from backstory.base.errors import BadInput

PRIVATE_FILE = 0o600
PRIVATE_FOLDER = 0o700
_DRAFT_SECONDS = 3_600


def make_private_folder(folder: Path) -> Path:
    """Create a folder, and any missing parents, for the user's eyes only."""
    if not folder.is_dir():
        if folder.parent != folder:
            make_private_folder(folder.parent)
        folder.mkdir(PRIVATE_FOLDER, exist_ok=True)
    return folder


def is_device(name: str) -> bool:
    """Whether Windows keeps this name for itself, so that no file there can have it."""
    return re.match(r"(?i)(?:con|prn|aux|nul|com\d|lpt\d)(?:\.|$)", name) is not None


def private_opener(path: str, flags: int) -> int:
    """An `opener` for `open` under which a new file is private from its first byte."""
    return os.open(path, flags, PRIVATE_FILE)


def append(path: Path, content: bytes) -> int:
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
    last_check: Callable[[], None] | None = None,
) -> None:
    """Leave the old content or the new, never a mixture.

    A symlink is followed and stays a symlink. An existing file keeps its mode and owner; a new
    one is private. `last_check` can still call it off, by raising.
    """
    with replacing(path, durable=durable, last_check=last_check) as file:
        file.write(content)


@contextmanager
def replacing(
    path: Path, *, durable: bool = True, last_check: Callable[[], None] | None = None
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
        if last_check:
            last_check()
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


def is_draft(name: str) -> bool:
    return name[0] == "." and re.fullmatch(r"\..+\.[0-9a-f]{8}\.tmp", name) is not None


def remove_drafts(path: Path) -> None:
    """Clear away what killed writers left. Only for a caller who holds the file's lock."""
    target = path.resolve()
    with suppress(OSError):
        for other in target.parent.iterdir():
            if re.fullmatch(rf"\.{re.escape(target.name)}\.[0-9a-f]{{8}}\.tmp", other.name):
                other.unlink()


def remove_all_drafts(folder: Path) -> None:
    """Only for a caller who holds the lock of every file in the folder."""
    with suppress(OSError):
        for name in os.listdir(folder):  # noqa: PTH208 (there may be thousands)
            if is_draft(name):
                (folder / name).unlink()


def remove_old_drafts(root: Path) -> None:
    """In a folder and those directly in it. It needs no lock: no write takes this long."""
    with suppress(OSError):
        for folder in (root, *filter(Path.is_dir, root.iterdir())):
            for name in filter(is_draft, os.listdir(folder)):  # noqa: PTH208
                if (folder / name).stat().st_mtime < time.time() - _DRAFT_SECONDS:
                    (folder / name).unlink()


def _copy_permissions(original: os.stat_result, draft: Path) -> None:
    if sys.platform != "win32" and os.geteuid() == 0:
        os.chown(draft, original.st_uid, original.st_gid)
    draft.chmod(stat.S_IMODE(original.st_mode))


def is_blank(content: bytes) -> bool:
    """In any encoding. A crash can also leave a file full of zeros."""
    return not content.strip(b"\0\t\n\r \xef\xbb\xbf\xfe\xff")


def encoding_of(content: bytes) -> str:
    marks = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
    return marks.get(content[:2], "utf-8")


def newline_of(text: str) -> str:
    """Its first line end."""
    return ending[0] if (ending := re.search(r"\r\n?|\n", text)) else "\n"


def decode(content: bytes, path: Path) -> tuple[str, str]:
    """Return the text and its encoding. A byte order mark stays in the text, as U+FEFF."""
    encoding = encoding_of(content)
    try:
        return content.decode(encoding), encoding
    except UnicodeDecodeError as error:
        raise BadInput(
            f"{path} is not valid {encoding.upper()} at byte {error.start}. Save it as UTF-8."
        ) from None


def plain_text(content: bytes, path: Path) -> str:
    """With no byte order mark, and LF for line ends."""
    text = decode(content, path)[0].removeprefix("\ufeff")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def saved_like(content: bytes, text: str) -> bytes:
    """An edited `plain_text`, with the encoding, mark and first line end that `content` had."""
    before, encoding = decode(content, Path())
    mark = "\ufeff" * before.startswith("\ufeff")
    return (mark + text.replace("\n", newline_of(before))).encode(encoding)
