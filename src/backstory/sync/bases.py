"""Choose, save and delete merge bases: what this machine last had in common with each remote.

A base is a ref in the repository of `memory/`, so a purge erases from it as from any commit. It is
named after a push, and counts only while the remote descends from that push. So a remote that has
been emptied or set back deletes nothing here.

A backup is a base too, where it was made and where it was restored. The next push from either lists
its name among the pushes, which tells the other that the remote descends from it.
"""

import hashlib
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

from backstory.merge.values import MemoryFiles
from backstory.store.git import (
    BASE_REF_PREFIX,
    HEAD,
    MERGED_REMOTE_ID,
    GitRepository,
    list_base_refs,
    make_base_ref,
    read_base,
)
from backstory.sync.filter import drop_moved_files

PARTLY_MERGED_REMOTE_ID = f"partly-{MERGED_REMOTE_ID}"
"""The remote id for the base of a backup that lacks a file which has stayed here.

Such a base is not a state that both sides descend from.
"""
_PUSHES = ".pushes"
_BACKUPS_AT_MOST = 10


class CommonBase(NamedTuple):
    """A state that two copies of `memory/` both descend from."""

    time: int
    files: dict[str, bytes]


class MergeBase(NamedTuple):
    """The files chosen as the base of a merge, and the backups that the remote does not list."""

    files: dict[str, bytes]
    unlisted_backups: Sequence[str] = ()
    """The refs of newer backups, which the other side has not heard of."""


def remote_id_for(url: str) -> str:
    """Return the short hash of a remote's URL that stands for it in the names of base refs."""
    return hashlib.sha256(url.encode(errors="replace")).hexdigest()[:12]


def base_ref_name(ref: str) -> str:
    """Return the last part of a base's ref: the id of the push or backup that it is named after."""
    return ref.rpartition("-")[2]


def _latest(repository: GitRepository, pushes: Sequence[str], commits: Sequence[str] = ()) -> str:
    """Return the revision for the last of `pushes` that has a base or is in `commits`, or ""."""
    known = {id: id for id in commits} | {
        base_ref_name(ref): ref for ref in list_base_refs(repository)
    }
    return next((known[one] for one in reversed(pushes) if one in known), "")


def list_backup_refs(repository: GitRepository) -> list[str]:
    """List the base refs of the backups that were made or restored here, the newest first."""
    return [
        ref
        for ref in list_base_refs(repository)
        if ref.startswith(make_base_ref(MERGED_REMOTE_ID, ""))
    ]


def choose_base_for_copy(
    line: Sequence[str],
    own_commits: Sequence[str],
    shared: CommonBase | None,
    apart: Sequence[str],
    repository: GitRepository,
    arrived: MemoryFiles,
) -> MergeBase:
    """Choose the base for merging another copy of `memory/`, such as a backup.

    `line` has that copy's pushes and commits. The last one known here is used, unless `shared` is
    later. A file that `arrived` lacks only because it is stored elsewhere there, in one of the
    paths in `apart`, is left out of the base, so that it does not count as deleted.
    """
    latest = _latest(repository, line, own_commits)
    if shared and shared.time > _time_of(repository, latest):
        files = shared.files
    else:
        files = read_base(repository, latest)
    return MergeBase(drop_moved_files(files, arrived, apart))


def choose_base_for_remote(
    pushes: Sequence[str], repository: GitRepository, _: MemoryFiles
) -> MergeBase:
    """Choose the base for a sync: the last of the remote's pushes or backups that is held here."""
    held = list_backup_refs(repository)
    names = {
        base_ref_name(ref) for ref in list_base_refs(repository) if f"{MERGED_REMOTE_ID}-" in ref
    }
    pushed = _latest(repository, [one for one in pushes if one not in names])
    earlier = _listed(repository, pushed) if pushed else set()
    newer = [ref for ref in held if base_ref_name(ref) not in earlier]
    usable = (
        ref
        for ref in newer
        if base_ref_name(ref) in pushes and (not pushed or _is_after(repository, ref, pushed))
    )
    unlisted = [ref for ref in newer[:_BACKUPS_AT_MOST] if base_ref_name(ref) not in pushes]
    return MergeBase(read_base(repository, next(usable, pushed)), unlisted)


def _is_after(repository: GitRepository, backup: str, pushed: str) -> bool:
    """Return whether the backup's base comes after the base `pushed`.

    A backup that is among our own commits does. Another machine's may have been restored late, so
    it must list that push.
    """
    is_ours = repository.descends_from(HEAD, repository.resolve(backup))
    return is_ours or base_ref_name(pushed) in _listed(repository, backup)


def save_base(repository: GitRepository, ref: str, files: MemoryFiles, now: datetime) -> None:
    """Commit exactly these files to a base's ref, removing any others that it had."""
    gone = dict.fromkeys(repository.list_blobs(repository.resolve(ref)))
    repository.commit({**gone, **files}, "Note what was synced", now, ref)


def add_push_list(files: MemoryFiles, pushes: Iterable[str]) -> dict[str, bytes]:
    """Return a base's files plus `.pushes`, which lists the pushes and backups that it includes.

    That file is never synced.
    """
    return {**files, _PUSHES: "\n".join(pushes).encode()}


def save_head_as_base(repository: GitRepository) -> None:
    """Save the latest commit as a backup's base, under a ref named after the commit's id.

    A purge changes the id, but keeps the name.
    """
    if tip := repository.resolve(HEAD):
        repository.git("update-ref", make_base_ref(MERGED_REMOTE_ID, tip), tip)


def find_common_base(ours: GitRepository, theirs: GitRepository) -> CommonBase | None:
    """Return the latest base of either repository that the other is known to have merged, if any.

    Commits cannot tell this: machines that sync have none in common, and nor do those of which one
    has purged.
    """
    found = [
        (_time_of(holder, ref), holder, ref)
        for holder, other in ((ours, theirs), (theirs, ours))
        for ref in _among(holder, list_merged_pushes(other))
    ]
    if not found:
        return None
    time, holder, ref = max(found, key=lambda one: one[0])
    return CommonBase(time, read_base(holder, ref))


def list_merged_pushes(repository: GitRepository) -> set[str]:
    """Return the names of the pushes and backups that the repository descends from."""
    held = list_backup_refs(repository)
    pushed = (_listed(repository, ref) for ref in list_base_refs(repository) if ref not in held)
    return set(map(base_ref_name, held)).union(*pushed)


def has_ever_merged(repository: GitRepository) -> bool:
    """Return whether anything has been synced or merged into the repository.

    Its own backups do not count, since they are among its commits.
    """
    asked = ("for-each-ref", "--count=1", f"--no-merged={HEAD}", BASE_REF_PREFIX)
    return bool(repository.resolve(HEAD) and repository.git(*asked))


def _listed(repository: GitRepository, ref: str) -> set[str]:
    """Return the names of the pushes and backups in a base's `.pushes` file."""
    text = repository.git("cat-file", "blob", f"{ref}:{_PUSHES}", may_fail=True)
    return set(text.decode(errors="replace").split())


def _among(repository: GitRepository, names: set[str]) -> list[str]:
    """Return a list of the newest base ref with one of these names, or an empty list.

    The bases of partly merged backups are skipped.
    """
    whole = (ref for ref in list_base_refs(repository) if PARTLY_MERGED_REMOTE_ID not in ref)
    return [ref for ref in whole if base_ref_name(ref) in names][:1]


def _time_of(repository: GitRepository, revision: str) -> int:
    """Return a revision's commit time in Unix seconds, or -1 if `revision` is empty."""
    return int(repository.git("log", "-1", "--format=%ct", revision, "--")) if revision else -1


def delete_base_refs(repository: GitRepository, unwanted: Sequence[str]) -> None:
    """Delete these merge bases' refs from the repository, in one call to git."""
    if unwanted:
        commands = "".join(f"delete {ref}\n" for ref in unwanted)
        repository.git("update-ref", "--stdin", stdin=commands.encode())
