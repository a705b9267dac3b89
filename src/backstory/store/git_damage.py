"""Find the damaged files in the git repository of `memory/`, as a power cut leaves them.

git refuses most commands at the first of these and often blames another, so they are read here.
"""

import hashlib
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

from backstory.core.errors import Damage, StoreError
from backstory.core.process import run_isolated_git
from backstory.store.history_db import REPAIR_HINT

OBJECT_ID = r"[0-9a-f]{40}(?:[0-9a-f]{24})?"
_REF = re.compile(rf"(?:{OBJECT_ID}|ref: refs/[^\0-\x20\ufffd]+)\s*")
PACKED_REF = re.compile(rf"# pack-refs .*|\^{OBJECT_ID}|{OBJECT_ID} refs/[^\0-\x20\ufffd]+")


def find_git_damage(memory_dir: Path) -> list[Damage]:
    """Return what is wrong with the repository, or nothing if it is sound or does not exist."""
    git_dir = memory_dir / ".git"
    if not (git_dir / "objects").is_dir():
        return []
    if damage := list(find_bad_files(git_dir)):
        return damage
    check = [f"--git-dir={git_dir}", "fsck", "--connectivity-only", "--no-dangling"]
    if run_isolated_git(memory_dir, check, b"").returncode:
        return [Damage(git_dir, "part of its history is missing")]
    return []


def require_sound_files(git_dir: Path) -> None:
    """Raise `StoreError` if one of a repository's files is damaged. It reads them all."""
    if (git_dir / "objects").is_dir():
        for damage in find_bad_files(git_dir):
            raise StoreError(f"{damage} {REPAIR_HINT}")


def find_bad_files(git_dir: Path) -> Iterator[Damage]:
    """Yield each of a repository's own files whose content is not what its name calls for."""
    if not _is_valid_config(git_dir):
        yield Damage(git_dir / "config", "git cannot read its settings from it")
    refs = (path for path in sorted(git_dir.glob("refs/**/*")) if path.suffix != ".lock")
    for path in (git_dir / "HEAD", *filter(Path.is_file, refs)):
        if not _REF.fullmatch(read_git_file(path)):
            yield Damage(path, "it names no commit or branch")
    if (path := git_dir / "packed-refs").exists():
        lines = read_git_file(path).removesuffix("\n").split("\n")
        if not all(map(PACKED_REF.fullmatch, lines)):
            yield Damage(path, "it is not a list of branches")
    checksummed = ("index", "objects/info/commit-graph", "objects/pack/pack-*.*")
    for path in [path for pattern in checksummed for path in sorted(git_dir.glob(pattern))]:
        if path.suffix in ("", ".pack", ".idx", ".rev", ".bitmap") and not _has_checksum(path):
            yield Damage(path, "it fails its checksum")
    for path in sorted(git_dir.glob("objects/??/*")):
        if re.fullmatch(OBJECT_ID, path.parent.name + path.name) and not _is_valid_object(path):
            yield Damage(path, "it does not hold the object that it is named for")


def read_git_file(path: Path) -> str:
    """Return the text of one of git's small files, or "" if it is missing."""
    try:
        return path.read_bytes().decode(errors="replace")
    except FileNotFoundError:
        return ""


def hash_like(data: bytes, sample_id: str) -> str:
    """Hash data with the function that made `sample_id`."""
    return hashlib.new("sha256" if len(sample_id) == 64 else "sha1", data).hexdigest()


def _is_valid_config(git_dir: Path) -> bool:
    """Return whether git can parse the repository's settings, and finds its format there."""
    # With no repository to open, git reads the file only as the one that is named.
    command = [f"--git-dir={git_dir / 'none'}", "config", "--file", str(git_dir / "config")]
    result = run_isolated_git(git_dir, [*command, "core.repositoryformatversion"], b"")
    return result.stdout.strip().isdigit()


def _has_checksum(path: Path) -> bool:
    """Return whether a file ends in the hash of the rest, or has been removed meanwhile."""
    try:
        data = path.read_bytes()
    except FileNotFoundError:
        return True
    if path.name == "index" and data.startswith(b"DIRC") and data.endswith(bytes(20)):
        return not data.endswith(bytes(64))  # `index.skipHash` leaves only the hash as zeros.
    hashes = ((hashlib.sha1, 20), (hashlib.sha256, 32))
    return any(function(data[:-size]).digest() == data[-size:] for function, size in hashes)


def _is_valid_object(path: Path) -> bool:
    """Return whether a loose object's content has its name as its hash, or it has been packed."""
    id = path.parent.name + path.name
    try:
        return hash_like(zlib.decompress(path.read_bytes()), id) == id
    except FileNotFoundError:
        return True
    except zlib.error:
        return False
