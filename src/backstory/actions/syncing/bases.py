"""What this machine last had in common with each remote, which is the base of the next merge.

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

from backstory.actions.syncing.absences import without_away
from backstory.actions.syncing.screening import may_travel
from backstory.base.versions.repository import HEAD, Repository
from backstory.transfer.merging.values import Files

_PREFIX = "refs/sync/"
MERGED_IN = "merged"
"""Stands for the remote where another repository has only been merged in."""
PARTLY_MERGED_IN = f"partly-{MERGED_IN}"
"""A file that it lacks has stayed here. So it is no state that both sides descend from."""
_PUSHES = ".pushes"
_BACKUPS_AT_MOST = 10


class Shared(NamedTuple):
    """A state that two copies of `memory/` both descend from."""

    time: int
    files: dict[str, bytes]


class Chosen(NamedTuple):
    files: dict[str, bytes]
    unlisted: Sequence[str] = ()
    """The refs of newer backups, which the other side has not heard of."""


def line_of(url: str) -> str:
    return hashlib.sha256(url.encode(errors="replace")).hexdigest()[:12]


def ref_for(line: str, push: str) -> str:
    return f"{_PREFIX}{line}-{push}"


def name_of(ref: str) -> str:
    return ref.rpartition("-")[2]


def refs(repository: Repository) -> list[str]:
    """The newest first."""
    if not repository.exists:
        return []
    asked = ("for-each-ref", "--sort=-committerdate", "--format=%(refname)", _PREFIX)
    return repository.git(*asked).decode().split()


def _latest(repository: Repository, pushes: Sequence[str], commits: Sequence[str] = ()) -> str:
    """For the last of `pushes` that has a base, or is among our own `commits`. Else empty."""
    known = {id: id for id in commits} | {name_of(ref): ref for ref in refs(repository)}
    return next((known[one] for one in reversed(pushes) if one in known), "")


def backups(repository: Repository) -> list[str]:
    """The refs of those that were made or restored here, the newest first."""
    return [ref for ref in refs(repository) if ref.startswith(ref_for(MERGED_IN, ""))]


def last_synced(repository: Repository, *, but: str = "") -> dict[str, bytes]:
    """What was last exchanged with a remote. Empty if that was the line `but`."""
    ref = next((one for one in refs(repository) if f"{MERGED_IN}-" not in one), "")
    return {} if ref.startswith(ref_for(but, "")) else read(repository, ref)


def for_copy(
    line: Sequence[str],
    own_commits: Sequence[str],
    shared: Shared | None,
    apart: Sequence[str],
    repository: Repository,
    arrived: Files,
) -> Chosen:
    """`line` has the pushes and the commits of another copy of `memory/`.

    What it lacks only because that is `apart` there is left out of the base, and so is no deletion.
    """
    latest = _latest(repository, line, own_commits)
    if shared and shared.time > _time_of(repository, latest):
        files = shared.files
    else:
        files = read(repository, latest)
    return Chosen(without_away(files, arrived, apart))


def for_remote(pushes: Sequence[str], repository: Repository, _: Files) -> Chosen:
    held = backups(repository)
    names = {name_of(ref) for ref in refs(repository) if f"{MERGED_IN}-" in ref}
    pushed = _latest(repository, [one for one in pushes if one not in names])
    earlier = _listed(repository, pushed) if pushed else set()
    newer = [ref for ref in held if name_of(ref) not in earlier]
    usable = (
        ref
        for ref in newer
        if name_of(ref) in pushes and (not pushed or _is_after(repository, ref, pushed))
    )
    unlisted = [ref for ref in newer[:_BACKUPS_AT_MOST] if name_of(ref) not in pushes]
    return Chosen(read(repository, next(usable, pushed)), unlisted)


def _is_after(repository: Repository, backup: str, pushed: str) -> bool:
    """One that is among our own commits is. Another machine's may have been restored late."""
    is_ours = repository.descends(HEAD, repository.resolve(backup))
    return is_ours or name_of(pushed) in _listed(repository, backup)


def read(repository: Repository, revision: str) -> dict[str, bytes]:
    ids = repository.files(revision)
    contents = repository.contents(ids.values())
    return {path: contents[id] for path, id in ids.items() if id in contents and may_travel(path)}


def keep(repository: Repository, ref: str, files: Files, now: datetime) -> None:
    gone = dict.fromkeys(repository.files(repository.resolve(ref)))
    repository.commit({**gone, **files}, "Note what was synced", now, ref)


def with_pushes(files: Files, pushes: Iterable[str]) -> dict[str, bytes]:
    """A base that also says which pushes and backups it has in it. That file never travels."""
    return {**files, _PUSHES: "\n".join(pushes).encode()}


def keep_head(repository: Repository) -> None:
    """Name the latest commit after itself, since a purge changes its id and keeps the name."""
    if tip := repository.resolve(HEAD):
        repository.git("update-ref", ref_for(MERGED_IN, tip), tip)


def shared(ours: Repository, theirs: Repository) -> Shared | None:
    """The latest base of either that the other is known to have taken in.

    Machines that sync have no commit in common, and nor do those of which one has purged.
    """
    found = [
        (_time_of(holder, ref), holder, ref)
        for holder, other in ((ours, theirs), (theirs, ours))
        for ref in _among(holder, taken_in(other))
    ]
    if not found:
        return None
    time, holder, ref = max(found, key=lambda one: one[0])
    return Shared(time, read(holder, ref))


def taken_in(repository: Repository) -> set[str]:
    """The names of the pushes and backups that it descends from."""
    held = backups(repository)
    pushed = (_listed(repository, ref) for ref in refs(repository) if ref not in held)
    return set(map(name_of, held)).union(*pushed)


def has_met_another(repository: Repository) -> bool:
    """Whether anything has been synced or merged in. Its own backups are among its commits."""
    asked = ("for-each-ref", "--count=1", f"--no-merged={HEAD}", _PREFIX)
    return bool(repository.resolve(HEAD) and repository.git(*asked))


def _listed(repository: Repository, ref: str) -> set[str]:
    text = repository.git("cat-file", "blob", f"{ref}:{_PUSHES}", may_fail=True)
    return set(text.decode(errors="replace").split())


def _among(repository: Repository, names: set[str]) -> list[str]:
    """The newest of them, if there is any."""
    whole = (ref for ref in refs(repository) if PARTLY_MERGED_IN not in ref)
    return [ref for ref in whole if name_of(ref) in names][:1]


def _time_of(repository: Repository, revision: str) -> int:
    return int(repository.git("log", "-1", "--format=%ct", revision, "--")) if revision else -1


def drop(repository: Repository, unwanted: Sequence[str]) -> None:
    if unwanted:
        commands = "".join(f"delete {ref}\n" for ref in unwanted)
        repository.git("update-ref", "--stdin", stdin=commands.encode())
