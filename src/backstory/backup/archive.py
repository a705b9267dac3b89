"""A backup is a ZIP file with a manifest. All of it is checked before any is used."""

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
from backstory.sync.filter import BUNDLE_MEMBER, HISTORY_MEMBER, JOURNAL_MEMBER, SETTINGS_MEMBER

BACKUP_FORMAT = 1
MANIFEST_FILE = "backstory-backup.json"
MEMORY_MEMBER, DIGEST_MEMBER, STATE_MEMBER, ORG_MEMBER = "memory", "digest", "state", "org"

_MANIFEST_AT_MOST = 64_000_000
_PIECE = 1 << 20
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
# ZIP names are UTF-8, and some tools read a backslash as a slash.
_UNSPELLABLE = re.compile("[%\\\\\udc80-\udcff]")
# Also as Windows and macOS would take it.
_GIT_FOLDER = re.compile(r"(?i)(?:\.git|git~1)[. ]*")
_IGNORED_BY_MACOS = re.compile("[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]")


class BackupManifest(msgspec.Struct, frozen=True):
    format: int
    id: str
    created: int
    home: str
    apart: list[str]
    """The files and folders of `memory/` that are out of reach there, or kept elsewhere.

    Any other that the backup lacks was deleted.
    """
    branch: str = ""
    """The ref that `memory/` had checked out."""
    digests: dict[str, str] = {}
    """The project of each folder under `digest/`."""
    files: dict[str, int] = {}
    """The size of each other member."""
    times: dict[str, int] = {}
    """When each was last changed, in nanoseconds. An entry with no date goes by its file's."""


def write_backup_zip(file: IO[bytes], folder: Path, manifest: BackupManifest) -> None:
    """With everything in `folder`."""
    paths = {
        _spelled(path.relative_to(folder).as_posix()): path
        for path in sorted(folder.rglob("*"))
        if path.is_file()
    }
    sizes = {name: path.stat().st_size for name, path in paths.items()}
    times = {name: path.stat().st_mtime_ns for name, path in paths.items()}
    listed = msgspec.to_builtins(msgspec.structs.replace(manifest, files=sizes, times=times))
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        archive.writestr(MANIFEST_FILE, json.dumps(listed, indent=1))
        for name, path in paths.items():
            is_packed = name in (HISTORY_MEMBER, BUNDLE_MEMBER)
            archive.write(path, name, zipfile.ZIP_STORED if is_packed else zipfile.ZIP_DEFLATED)


def _spelled(name: str) -> str:
    return _UNSPELLABLE.sub(lambda found: f"%{ord(found[0]) & 0xFF:02X}", name)


def damaged_backup_error(path: Path, cause: object) -> BadInput:
    return BadInput(f"{path} is damaged ({cause}). Nothing was restored.")


def unpack_backup_zip(path: Path, folder: Path) -> BackupManifest:
    """Into an empty folder, as private, plain files."""
    with path.open("rb") as file:
        if not zipfile.is_zipfile(file):
            file.seek(0)
            raise (
                damaged_backup_error(path, "it is cut short")
                if _starts_as_ours(file)
                else _foreign(path)
            )
        with _naming_damage(path), zipfile.ZipFile(file) as archive:
            manifest = _manifest(archive, path)
            members = [one for one in archive.infolist() if one.filename != MANIFEST_FILE]
            targets = [folder.joinpath(*_parts(one, path)) for one in members]
            if sorted((one.filename, one.file_size) for one in members) != sorted(
                manifest.files.items()
            ):
                raise damaged_backup_error(path, "its files are not those that it lists")
            if (size := sum(manifest.files.values())) > shutil.disk_usage(folder).free:
                raise BadInput(f"{path} needs {size:,} bytes in {folder}, which has less room.")
            for member, target in zip(members, targets, strict=True):
                make_private_folder(target.parent)
                with (
                    archive.open(member) as source,
                    open(target, "xb", opener=private_opener) as to,
                ):
                    shutil.copyfileobj(source, to, _PIECE)
                if 0 < (time := manifest.times.get(member.filename, 0)) < 2**63:
                    os.utime(target, ns=(time, time))
    return manifest


def copy_mtime(source: str | Path, target: str | Path) -> None:
    time = Path(source).stat().st_mtime_ns
    os.utime(target, ns=(time, time))


def _starts_as_ours(file: IO[bytes]) -> bool:
    return (start := file.read(100)).startswith(b"PK") and MANIFEST_FILE.encode() in start


def _foreign(path: Path) -> BadInput:
    return BadInput(f"{path} is not a Backstory backup. `backstory export backup` makes one.")


@contextmanager
def _naming_damage(path: Path) -> Iterator[None]:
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
        RuntimeError,  # A flipped bit can ask for a password.
    ) as error:
        raise damaged_backup_error(path, error) from None
    except OSError as error:
        if error.errno != errno.EINVAL:  # That comes of a wrong offset.
            raise
        raise damaged_backup_error(path, "an offset is wrong") from None


def _manifest(archive: zipfile.ZipFile, path: Path) -> BackupManifest:
    if MANIFEST_FILE not in archive.namelist():
        raise _foreign(path)
    if any(one.compress_type not in _METHODS for one in archive.infolist()):
        raise damaged_backup_error(path, "it has an unknown compression")
    with archive.open(MANIFEST_FILE) as file:
        given = json.loads(file.read(_MANIFEST_AT_MOST))
    version = given.get("format") if isinstance(given, dict) else None
    if isinstance(version, int) and version > BACKUP_FORMAT:
        raise BadInput(
            f"{path} has backup format {version}, and this release reads up to {BACKUP_FORMAT}. "
            "Upgrade backstory."
        )
    return msgspec.convert(given, BackupManifest)


def _parts(member: zipfile.ZipInfo, path: Path) -> list[str]:
    name = unquote(member.filename, errors="surrogateescape")
    parts = name.split("/")
    is_known = name in (HISTORY_MEMBER, BUNDLE_MEMBER, SETTINGS_MEMBER, JOURNAL_MEMBER) or (
        len(parts) > 1 and parts[0] in (MEMORY_MEMBER, DIGEST_MEMBER, STATE_MEMBER, ORG_MEMBER)
    )
    is_plain = stat.S_IFMT(member.external_attr >> 16) in (0, stat.S_IFREG)
    if not (
        is_known and is_plain and "\\" not in member.filename and all(map(is_safe_filename, parts))
    ):
        raise BadInput(
            f"{path} is refused: {member.filename!r} is not a file within a backup's folders. "
            "Nothing was restored."
        )
    return parts


def is_safe_filename(part: str) -> bool:
    """Whether a file can have this name, and neither leave its folder nor be git's own."""
    forbidden = "/\0\\:" if os.name == "nt" else "/\0"
    is_git = _GIT_FOLDER.fullmatch(_IGNORED_BY_MACOS.sub("", part))
    return bool(part.strip(". ")) and not (is_git or set(part) & set(forbidden))
