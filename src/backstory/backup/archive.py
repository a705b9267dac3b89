"""Write and unpack the backup file, which is a ZIP file with a manifest.

The whole file is checked before any part of it is used.
"""

import errno
import json
import os
import re
import shutil
import stat
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO
from urllib.parse import unquote

import msgspec

from backstory.core.errors import BadInput
from backstory.core.files import make_private_folder, private_opener
from backstory.records.places import JOURNAL_PATH

BACKUP_FORMAT = 2
MANIFEST_FILE = "backstory-backup.json"
MEMORY_MEMBER = "memory"
DIGEST_MEMBER = "digest"
STATE_MEMBER = "state"
ORG_MEMBER = "org"
REPOSITORIES_MEMBER = "repositories"
HISTORY_MEMBER = "history.db"
BUNDLE_MEMBER = "memory.bundle"
SETTINGS_MEMBER = "config.toml"

_TOP_LEVEL_FILES = (HISTORY_MEMBER, BUNDLE_MEMBER, SETTINGS_MEMBER, JOURNAL_PATH)
_TOP_LEVEL_FOLDERS = (MEMORY_MEMBER, DIGEST_MEMBER, STATE_MEMBER, ORG_MEMBER, REPOSITORIES_MEMBER)
_MAX_MANIFEST_BYTES = 64_000_000
_MTIME_NS_LIMIT = 2**63
_COPY_CHUNK_BYTES = 1 << 20
_COMPRESSION_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
# ZIP names are UTF-8, and some tools read a backslash as a slash.
_NEEDS_ESCAPING = re.compile("[%\\\\\udc80-\udcff]")
# Every spelling that Windows or macOS would also take for `.git`.
_GIT_FOLDER = re.compile(r"(?i)(?:\.git|git~1)[. ]*")
_IGNORED_BY_MACOS = re.compile("[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]")


class BackupManifest(msgspec.Struct, frozen=True):
    """A backup's table of contents, with when and where the backup was made."""

    format: int
    id: str
    created: int
    home: str
    ancestry: list[str] = []
    """The states of `memory/` that it includes, by name. The last is its own `id`."""
    project: str = ""
    """The one project that it holds. Empty if it holds everything."""
    branch: str = ""
    """The ref that `memory/` had checked out."""
    digests: dict[str, str] = {}
    """The project of each folder under `digest/`."""
    files: dict[str, int] = {}
    """The size of each member except the manifest."""
    times: dict[str, int] = {}
    """Each member's mtime in nanoseconds, since an undated entry is dated by its file's mtime."""


def write_backup_zip(file: IO[bytes], folder: Path, manifest: BackupManifest) -> None:
    """Zip every file in `folder`, after a manifest completed with their sizes and mtimes."""
    paths = {
        _escape_member_name(path.relative_to(folder).as_posix()): path
        for path in sorted(folder.rglob("*"))
        if path.is_file()
    }
    sizes = {name: path.stat().st_size for name, path in paths.items()}
    mtimes = {name: path.stat().st_mtime_ns for name, path in paths.items()}
    manifest = msgspec.structs.replace(manifest, files=sizes, times=mtimes)
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        archive.writestr(MANIFEST_FILE, json.dumps(msgspec.to_builtins(manifest), indent=1))
        for name, path in paths.items():
            is_compressed = name in (HISTORY_MEMBER, BUNDLE_MEMBER)
            archive.write(path, name, zipfile.ZIP_STORED if is_compressed else zipfile.ZIP_DEFLATED)


def unpack_backup_zip(path: Path, folder: Path) -> BackupManifest:
    """Check a backup, unpack it into an empty folder, and return its manifest.

    Every member becomes a private, regular file.
    """
    with path.open("rb") as file:
        if not zipfile.is_zipfile(file):
            if _starts_like_backup(file):
                raise damaged_backup_error(path, "it is cut short")
            raise _not_a_backup_error(path)
        with _translate_zip_errors(path), zipfile.ZipFile(file) as archive:
            manifest = _read_manifest(archive, path)
            members = [member for member in archive.infolist() if member.filename != MANIFEST_FILE]
            targets = [folder.joinpath(*_split_member_path(member, path)) for member in members]
            sizes = sorted((member.filename, member.file_size) for member in members)
            if sizes != sorted(manifest.files.items()):
                raise damaged_backup_error(path, "its files are not those that it lists")
            needed = sum(manifest.files.values())
            if needed > shutil.disk_usage(folder).free:
                raise BadInput(f"{path} needs {needed:,} bytes in {folder}, which has less room.")
            for member, target in zip(members, targets, strict=True):
                _extract_member(archive, member, target, manifest.times.get(member.filename, 0))
    return manifest


def damaged_backup_error(path: Path, cause: object) -> BadInput:
    """Build the error which says that a backup is damaged, and that nothing was restored."""
    return BadInput(f"{path} is damaged ({cause}). Nothing was restored.")


def is_safe_filename(name: str) -> bool:
    """Return whether `name` is a valid file name that neither leaves its folder nor is `.git`."""
    forbidden = "/\0\\:" if os.name == "nt" else "/\0"
    is_git = _GIT_FOLDER.fullmatch(_IGNORED_BY_MACOS.sub("", name))
    return bool(name.strip(". ")) and not is_git and set(name).isdisjoint(forbidden)


def copy_mtime(source: str | Path, target: str | Path) -> None:
    """Set the target's modification and access times to the source's modification time."""
    mtime = Path(source).stat().st_mtime_ns
    os.utime(target, ns=(mtime, mtime))


def _escape_member_name(name: str) -> str:
    """Write percent signs, backslashes and bytes that are not UTF-8 as `%XX`."""
    return _NEEDS_ESCAPING.sub(lambda match: f"%{ord(match[0]) & 0xFF:02X}", name)


def _starts_like_backup(file: IO[bytes]) -> bool:
    """Return whether the file begins with a ZIP header that names the manifest."""
    file.seek(0)
    header = file.read(100)
    return header.startswith(b"PK") and MANIFEST_FILE.encode() in header


def _not_a_backup_error(path: Path) -> BadInput:
    """Build the error which says that a file is not a backup, and how to make one."""
    return BadInput(f"{path} is not a Backstory backup. `backstory export backup` makes one.")


@contextmanager
def _translate_zip_errors(path: Path) -> Iterator[None]:
    """Turn the errors of unpacking a damaged backup into a `BadInput` that names the cause."""
    try:
        yield
    except (FileExistsError, NotADirectoryError):
        raise BadInput(f"{path} has two files that would have one name here.") from None
    except (
        zipfile.BadZipFile,
        zlib.error,
        msgspec.ValidationError,
        EOFError,
        ValueError,
        RuntimeError,  # A flipped bit can make zipfile ask for a password.
    ) as error:
        raise damaged_backup_error(path, error) from None
    except OSError as error:
        if error.errno != errno.EINVAL:  # Seeking to a wrong offset raises EINVAL.
            raise
        raise damaged_backup_error(path, "an offset is wrong") from None


def _read_manifest(archive: zipfile.ZipFile, path: Path) -> BackupManifest:
    """Parse the manifest, refusing other ZIP files, unknown compression and newer formats."""
    if MANIFEST_FILE not in archive.namelist():
        raise _not_a_backup_error(path)
    if any(member.compress_type not in _COMPRESSION_METHODS for member in archive.infolist()):
        raise damaged_backup_error(path, "it has an unknown compression")
    with archive.open(MANIFEST_FILE) as file:
        fields = json.loads(file.read(_MAX_MANIFEST_BYTES))
    version = fields.get("format") if isinstance(fields, dict) else None
    if isinstance(version, int) and version > BACKUP_FORMAT:
        raise BadInput(
            f"{path} has backup format {version}, and this release reads up to {BACKUP_FORMAT}. "
            "Upgrade backstory."
        )
    return msgspec.convert(fields, BackupManifest)


def _split_member_path(member: zipfile.ZipInfo, backup_path: Path) -> list[str]:
    """Return the parts of a member's unescaped path.

    Raises `BadInput` unless the member is a regular file with a safe name in a known location.
    """
    name = unquote(member.filename, errors="surrogateescape")
    parts = name.split("/")
    is_known = name in _TOP_LEVEL_FILES or (len(parts) > 1 and parts[0] in _TOP_LEVEL_FOLDERS)
    is_regular_file = stat.S_IFMT(member.external_attr >> 16) in (0, stat.S_IFREG)
    is_safe = "\\" not in member.filename and all(map(is_safe_filename, parts))
    if not (is_known and is_regular_file and is_safe):
        raise BadInput(
            f"{backup_path} is refused: {member.filename!r} is not a file within a backup's "
            "folders. Nothing was restored."
        )
    return parts


def _extract_member(
    archive: zipfile.ZipFile, member: zipfile.ZipInfo, target: Path, mtime_ns: int
) -> None:
    """Write a member to a new private file, and set its mtime if that is in range."""
    make_private_folder(target.parent)
    with archive.open(member) as source, open(target, "xb", opener=private_opener) as output:
        shutil.copyfileobj(source, output, _COPY_CHUNK_BYTES)
    if 0 < mtime_ns < _MTIME_NS_LIMIT:
        os.utime(target, ns=(mtime_ns, mtime_ns))
