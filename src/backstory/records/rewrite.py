"""Rewrite a git history so that no byte of certain versions of files is left in the repository.

Versions can be removed or replaced, and commit messages blanked. A repository in which that would
lose other work, or leave a copy, is refused.
"""

import codecs
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from io import BytesIO

from backstory.core.errors import StoreError
from backstory.store.git import GitRepository, fast_import_data, fast_import_file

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
STATE_MESSAGE = "State "
"""Starts the message of a merge base's commit, which names it and says nothing else."""
_BOARDS_AT_ONCE = 40  # Their versions are many and large, so they are read in batches.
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


def iter_file_versions(
    repository: GitRepository, is_wanted: Callable[[str], object], refs: Sequence[str] = ("--all",)
) -> Iterator[tuple[FileVersion, bytes]]:
    """Yield each version in these refs' history of the wanted paths, with its content."""
    changes = (change for commit in repository.log(refs, []) for change in commit.changes)
    versions = sorted({(path, after) for path, _, after in changes if after and is_wanted(path)})
    boards = [version for version in versions if ".org" in version[0]]
    others = [version for version in versions if ".org" not in version[0]]
    starts = range(0, len(boards), _BOARDS_AT_ONCE)
    for batch in (others, *(boards[start : start + _BOARDS_AT_ONCE] for start in starts)):
        contents = repository.read_blobs(id for _, id in batch)
        yield from ((version, contents.get(version[1], b"")) for version in batch)


def erase_file_versions(
    repository: GitRepository, replacements: Mapping[FileVersion, bytes | None]
) -> None:
    """Replace these versions of files in every commit, and prune all that git still has of them.

    None removes a version, and the messages of the commits that touch it. Safe to run again.
    """
    if not repository.exists:
        return
    removed = {version for version, content in replacements.items() if content is None}
    commits_to_blank = {
        commit.id
        for commit in repository.log(["--all"], [])
        for path, before, after in commit.changes
        if {(path, before), (path, after)} & removed
        and not commit.message.startswith(STATE_MESSAGE)
    }
    refs = repository.git("for-each-ref", "--format=%(if)%(symref)%(then)%(else)%(refname)%(end)")
    names = os.fsdecode(refs).split()
    if repository.resolve("HEAD") and not repository.git(
        "symbolic-ref", "-q", "HEAD", may_fail=True
    ):
        names.append("HEAD")
    if names and replacements:
        options = ("--no-data", "--signed-tags=strip", "--reencode=no", "--show-original-ids")
        stream = repository.git("fast-export", *options, *names)
        repository.fast_import(_filtered(stream, replacements, commits_to_blank), "--force")
    repository.remove_stale_locks()
    for pattern in _LEFTOVERS:
        for path in repository.git_dir.glob(pattern):
            with suppress(FileNotFoundError):
                path.unlink()
    repository.git("read-tree", "--reset", "HEAD", may_fail=True)
    repository.git("reflog", "expire", "--expire=now", "--all")
    repository.git("gc", "--quiet", "--force", "--prune=now")


def _filtered(
    stream: bytes,
    replacements: Mapping[FileVersion, bytes | None],
    commits_to_blank: Collection[str],
) -> bytes:
    """Return a `git fast-export` stream with versions deleted or swapped, and messages blanked."""
    source, commit = BytesIO(stream), ""
    kept: list[bytes] = []
    for line in source:
        if line.startswith(b"original-oid "):
            commit = line.split()[1].decode()
        elif line.startswith(b"data "):
            message = source.read(int(line[5:]))
            kept.append(fast_import_data(_BLANK_MESSAGE if commit in commits_to_blank else message))
        elif not (file := _FILE.fullmatch(line)):
            kept.append(line)
        elif (version := (_unquoted(file[3]), file[2].decode())) in replacements:
            kept.append(fast_import_file(version[0], replacements[version]))
        else:
            kept.append(line)
    return b"".join(kept).rstrip(b"\n") + b"\n"


def _unquoted(path: bytes) -> str:
    """Decode a path from a `git fast-export` stream, undoing git's quoting."""
    if path.startswith(b'"'):
        path = codecs.decode(path[1:-1], "unicode_escape").encode("latin-1")
    return os.fsdecode(path)
