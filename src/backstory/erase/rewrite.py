"""Rewrite a git history so that no byte of certain versions of files is left in the repository.

Versions can be removed or replaced, and commit messages blanked. A repository in which that would
lose other work, or leave a copy, is refused.
"""

import codecs
import os
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from io import BytesIO

from backstory.core.errors import StoreError
from backstory.store.git import GitRepository, fast_import_data

FileVersion = tuple[str, str]
"""A path, and the id of its content."""

_FILE = re.compile(rb"M (\d+) (\w+) (.+)\n")
_LEFTOVERS: tuple[str, ...] = (
    "ORIG_HEAD",
    "FETCH_HEAD",
    "COMMIT_EDITMSG",
    "fast_import_crash_*",
    "index*",
)
# A killed git leaves these, and `gc` would keep what is in them.
_LEFTOVERS += ("objects/pack/*.keep", "objects/pack/.tmp-*")
_BLANK_MESSAGE = b"Change facts"


def require_erasable(repository: GitRepository) -> None:
    """Raise `StoreError` if a merge, a rebase, a stash or another worktree prevents a rewrite."""
    if not repository.exists:
        return
    repository.require_no_merge()
    if repository.resolve("refs/stash"):
        raise StoreError(
            f"{repository.folder} has a git stash, which would be lost. Apply or drop it."
        )
    if any(repository.git_dir.glob("worktrees/*")):
        raise StoreError(f"{repository.folder} has other git worktrees. Remove them first.")


def erase_file_versions(
    repository: GitRepository,
    versions: Collection[FileVersion],
    replacements: Mapping[FileVersion, bytes],
    commits_to_blank: Collection[str],
) -> None:
    """Remove these versions of files from every commit, and prune all that git still has of them.

    `replacements` gives new contents for other versions. The commits in `commits_to_blank` lose
    their messages. Safe to run again.
    """
    if not repository.exists:
        return
    require_erasable(repository)  # Days may have passed since an interrupted purge was allowed.
    refs = repository.git("for-each-ref", "--format=%(if)%(symref)%(then)%(else)%(refname)%(end)")
    names = os.fsdecode(refs).split()
    if repository.resolve("HEAD") and not repository.git(
        "symbolic-ref", "-q", "HEAD", may_fail=True
    ):
        names.append("HEAD")
    if names:
        options = ("--no-data", "--signed-tags=strip", "--reencode=no", "--show-original-ids")
        stream = repository.git("fast-export", *options, *names)
        repository.fast_import(
            _filtered(stream, versions, replacements, commits_to_blank), "--force"
        )
    for pattern in _LEFTOVERS:
        for path in repository.git_dir.glob(pattern):
            with suppress(FileNotFoundError):
                path.unlink()
    repository.git("read-tree", "--reset", "HEAD", may_fail=True)
    repository.git("reflog", "expire", "--expire=now", "--all")
    repository.git("gc", "--quiet", "--force", "--prune=now")


def _filtered(
    stream: bytes,
    versions: Collection[FileVersion],
    swaps: Mapping[FileVersion, bytes],
    telling: Collection[str],
) -> bytes:
    """Return a `git fast-export` stream with versions deleted or swapped, and messages blanked."""
    source, commit = BytesIO(stream), ""
    kept: list[bytes] = []
    for line in source:
        if line.startswith(b"original-oid "):
            commit = line.split()[1].decode()
        elif line.startswith(b"data "):
            message = source.read(int(line[5:]))
            kept.append(fast_import_data(_BLANK_MESSAGE if commit in telling else message))
        elif not (file := _FILE.fullmatch(line)):
            kept.append(line)
        elif (version := (_unquoted(file[3]), file[2].decode())) in versions:
            kept.append(b"D %b\n" % file[3])
        elif version in swaps:
            kept.append(
                b"M %b inline %b\n%b" % (file[1], file[3], fast_import_data(swaps[version]))
            )
        else:
            kept.append(line)
    return b"".join(kept).rstrip(b"\n") + b"\n"


def _unquoted(path: bytes) -> str:
    """Decode a path from a `git fast-export` stream, undoing git's quoting."""
    if path.startswith(b'"'):
        path = codecs.decode(path[1:-1], "unicode_escape").encode("latin-1")
    return os.fsdecode(path)
