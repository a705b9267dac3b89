"""Fetch, merge, push, and only then change anything here.

The remote's branch is a line of merged states. Our own commits never travel, so nothing in them can
leak, and a purge can rewrite them freely. The memory lock is not held while git is on the network.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial

from backstory.actions import knowledge, overdue
from backstory.actions.desk import Desk
from backstory.actions.locking import memory_lock
from backstory.actions.regrouping import regroup_history
from backstory.actions.request import Request
from backstory.actions.syncing import absences, arriving, bases, remotes, screening
from backstory.actions.syncing.remotes import Overtaken, Remote, Unreachable
from backstory.base import records
from backstory.base.access import require_readable
from backstory.base.errors import BackstoryError, BadInput, Busy, Refused, StoreError
from backstory.base.locks import locked
from backstory.base.redaction.texts import safe
from backstory.base.versions import erasing
from backstory.base.versions.repository import HEAD, Repository
from backstory.projects.declared import FORMAT_FILE, PROJECT_FILE
from backstory.transfer.merging import memory, projects, purged
from backstory.transfer.merging.conflicts import Conflict, conflicts_in
from backstory.transfer.merging.values import Files
from backstory.work.graph import describe_cycle

SECONDS = 120
_TRIES = 5


@dataclass(frozen=True)
class FileChange:
    path: str
    change: str
    """`added`, `modified` or `removed`."""


@dataclass(frozen=True)
class Synced:
    remote: str
    sent: list[FileChange]
    received: list[FileChange]
    conflicts: list[Conflict]
    """All that wait for `review`."""
    erased: list[str] = field(default_factory=list)
    """What goes from here because another machine erased it: refs, and `check:` with the id of a
    task that loses what `done` observed."""
    cycles: list[str] = field(default_factory=list)
    not_synced: list[str] = field(default_factory=list)
    """The projects whose Org files are outside `memory/`."""
    rewrote_remote: bool = False
    """Whether the remote's earlier commits were dropped, for a purge."""
    dry_run: bool = False


@dataclass(frozen=True)
class _Merge:
    local: screening.Local
    theirs: Files
    merged: Files
    preview: Synced
    backups: Sequence[str] = ()
    """The names of those that were made or restored here."""
    refilled: Sequence[str] = ()
    """The folders whose missing files come back with it."""
    news: Sequence[str] = ()
    """Those of them that a push should add to the remote's list."""


def sync(
    request: Request,
    remote: str | os.PathLike[str] | None = None,
    *,
    approve: Callable[[Synced], bool],
    dry_run: bool,
    seconds: float,
) -> Synced:
    """`approve` is shown what would leave, before the first push to a remote."""
    request.require_owner()
    path = request.environment.state / "sync.json"
    stored = records.read(path)
    if remote is None and not isinstance(remote := stored.get("remote"), str):
        raise BadInput("No remote is known yet. Give one: `backstory sync URL`.")
    url = remotes.address(request, remote)
    approved = listed if isinstance(listed := stored.get("approved"), list) else []

    def require_approval(preview: Synced) -> None:
        if url not in approved:
            if not approve(preview):
                raise Refused("Nothing was changed. Pass --yes to go ahead without being asked.")
            approved.append(url)

    for _ in range(_TRIES):
        with suppress(Overtaken), _connected(request, url, seconds) as there:
            synced = _exchange(request, there, require_approval, dry_run=dry_run)
            if not dry_run:
                records.write(path, {"remote": url, "approved": approved})
            return synced
    raise Overtaken


def merge_from(
    request: Request,
    git_url_or_path: str | os.PathLike[str],
    *,
    shared: bases.Shared | None = None,
    pushes: Iterable[str] = (),
    apart: Sequence[str] = (),
    dry_run: bool = False,
) -> Synced:
    """Merge what is committed in another memory repository, or a bundle of one. Nothing is pushed.

    Its earlier commits serve to find the base, and are not kept. `shared` serves if it is later.
    `pushes` are those that it is known to have taken in. `apart` is as in a backup's manifest.
    """
    request.require_owner()
    url, repository = remotes.address(request, git_url_or_path), _repository(request)
    with _connected(request, url, SECONDS) as there:
        if not (tip := there.fetch(whole=True)):
            return Synced(url, [], [], [], dry_run=dry_run)
        ours = repository.git("rev-list", HEAD) if repository.resolve(HEAD) else b""
        line = there.pushes(tip) + there.commits(tip)
        choose = partial(bases.for_copy, line, ours.decode().split(), shared, apart)
        merge = _merge(request, there, tip, choose)
        if FORMAT_FILE not in merge.theirs:
            raise BadInput(f"{url} has no {FORMAT_FILE}, so it is not a repository of memory.")
        merge = replace(merge, preview=replace(merge.preview, sent=[], rewrote_remote=False))
        if dry_run:
            return _rehearse(request, merge)
        lacked = shared.files.keys() - merge.theirs.keys() if shared else set()
        if any(path in merge.merged or path.endswith(PROJECT_FILE) for path in lacked):
            return _arrive(request, merge, bases.ref_for(bases.PARTLY_MERGED_IN, tip), merge.theirs)
        base = bases.with_pushes(merge.theirs, sorted(pushes))
        return _arrive(request, merge, bases.ref_for(bases.MERGED_IN, tip), base)


def _repository(request: Request) -> Repository:
    return Repository(request.environment.memory)


@contextmanager
def _connected(request: Request, url: str, seconds: float) -> Iterator[Remote]:
    require_readable(request.environment)
    with (
        locked(request.environment.state / "sync.lock", wait=seconds),
        remotes.opened(request.environment, url, seconds) as there,
    ):
        yield there


def _exchange(
    request: Request, there: Remote, require_approval: Callable[[Synced], None], *, dry_run: bool
) -> Synced:
    line, tip = bases.line_of(there.url), there.fetch()
    for _ in range(_TRIES):
        pushes = there.pushes(tip)
        merge = _merge(request, there, tip, partial(bases.for_remote, pushes))
        if dry_run:
            return _rehearse(request, merge)
        if merge.preview.sent:
            require_approval(merge.preview)
            pushes += [*merge.news, os.urandom(6).hex()]
            try:
                _push(request, there, tip, merge, pushes)
            except Unreachable as error:
                earlier, tip = tip, there.fetch()
                if tip != earlier:
                    continue
                with memory_lock(request):
                    bases.drop(_repository(request), [bases.ref_for(line, pushes[-1])])
                needs = " After a purge, the remote must allow a forced push."
                raise Unreachable(f"{error}{needs * merge.preview.rewrote_remote}") from None
        ref = bases.ref_for(line, pushes[-1]) if pushes else ""
        base = bases.with_pushes(merge.merged, dict.fromkeys([*merge.backups, *pushes]))
        synced = _arrive(request, merge, ref, base)
        _close_gaps(request, merge)
        return synced
    raise Busy(f"{there.url} keeps changing. Nothing has changed here; try again.")


def _close_gaps(request: Request, merge: _Merge) -> None:
    """What was missing has come back, unless it is still kept elsewhere."""
    with memory_lock(request):
        directory = Desk(request.for_upkeep()).directory
        left = set(directory.gaps.folders()) - set(merge.refilled)
        directory.gaps.replace([*left, *directory.moved_into_repositories()])


def _merge(
    request: Request,
    there: Remote,
    tip: str,
    choose_base: Callable[[Repository, Files], bases.Chosen],
) -> _Merge:
    repository, arrived = _repository(request), there.files(tip, request.notify)
    screening.check_format(arrived, there.url)
    with memory_lock(request):
        desk = Desk(request.for_upkeep())
        repository.require_idle()
        base, unlisted = choose_base(repository, arrived)
        local = screening.local(desk, base, request.notify)
        backups = [*map(bases.name_of, bases.backups(repository))]
        news = [bases.name_of(ref) for ref in unlisted if _follows(desk, local, ref)]
        elsewhere, directory = screening.kept_elsewhere(desk), desk.directory
        gaps = sorted({*directory.gaps.folders()} - {*directory.moved_into_repositories()})
        synced = bases.last_synced(repository, but=bases.line_of(there.url))
        apart = [*gaps, *screening.moved_out(desk)]
    theirs = screening.without_secrets(arrived, base, there.url, request.notify)
    sides = [absences.mended(base, side, request.notify) for side in (local.outgoing, theirs)]
    common = absences.without_away(base, sides[0], gaps)
    for side in sides:
        common = absences.without_lost(common, side, request.notify)
    merged = memory.merged(common, *sides)
    if synced:
        merged = absences.refilled(merged, base, synced, local, apart)
    screening.check_layout(merged, repository.folder)
    if purged.unheard(local.files, merged):
        erasing.require_erasable(repository)
    preview = Synced(
        there.url,
        _changes(theirs, merged),
        _changes(local.outgoing, merged),
        conflicts_in(merged),
        not_synced=elsewhere,
        rewrote_remote=bool(tip and purged.unheard(theirs, merged)),
    )
    return _Merge(local, theirs, merged, preview, backups, gaps, news)


def _follows(desk: Desk, local: screening.Local, backup: str) -> bool:
    """Not so if a file is lost, or held back at another version. It would pass for an edit."""
    files = bases.read(_repository(desk.request), backup)
    return (
        screening.local(desk, files, lambda _: None).outgoing == local.outgoing
        and absences.without_lost(files, local.outgoing, lambda _: None) == files
    )


def _changes(before: Files, after: Files) -> list[FileChange]:
    return [
        FileChange(p, "removed" if p not in after else "modified" if p in before else "added")
        for p in sorted({*before, *after})
        if before.get(p) != after.get(p)
    ]


def _push(request: Request, there: Remote, tip: str, merge: _Merge, pushes: list[str]) -> None:
    changes = {one.path: merge.merged.get(one.path) for one in merge.preview.sent}
    for path, content in changes.items():
        if content and screening.has_secret(path, content):
            raise StoreError(safe(f"Once merged, {path} seems to hold a secret. Nothing changed."))
    with memory_lock(request):
        desk = Desk(request.for_upkeep())
        if purged.unheard(merge.local.files, screening.on_disk(desk)):
            raise Overtaken
        # If the push lands and we never hear of it, this is what both sides then descend from.
        ref = bases.ref_for(bases.line_of(there.url), pushes[-1])
        base = bases.with_pushes(merge.local.outgoing, merge.backups)
        bases.keep(_repository(request), ref, base, desk.now)
    there.push(tip, changes, pushes, request.clock(), afresh=merge.preview.rewrote_remote)


def _rehearse(request: Request, merge: _Merge) -> Synced:
    desk, before = Desk(request.for_upkeep()._replace(notify=lambda _: None)), merge.local.files
    plan = arriving.planned(desk, merge.local.absent | before, merge.merged, "", {})
    erased = [*arriving.erased_by(desk, plan), *overdue.find(desk).refs]
    return replace(merge.preview, erased=[*dict.fromkeys(erased)], dry_run=True)


def _arrive(request: Request, merge: _Merge, ref: str, base: Files) -> Synced:
    """What was written here meanwhile stays, and leaves with the next sync."""
    with memory_lock(request):
        desk = Desk(request.for_upkeep()._replace(notify=lambda _: None))
        before = merge.local.absent | screening.on_disk(desk)
        after = memory.merged(merge.local.outgoing, before, merge.merged)
        plan = arriving.planned(desk, before, after, ref, base)
        for path in merge.local.absent.keys() & plan.changes.keys():
            plan.changes[path] = (None, plan.changes[path][1])
        erased = arriving.erased_by(desk, plan)
        arriving.carry_out(desk, plan)
        erased += overdue.erase(Desk(desk.request), request.notify)
    desk = Desk(request.for_upkeep())
    touched = {projects.project_at(path) for path in plan.changes}
    desk.changed = dict.fromkeys(name for name in desk.directory.names if name in touched)
    if plan.changes:
        knowledge.refresh_all(desk)
    if any(path.endswith(PROJECT_FILE) for path in plan.changes):
        regroup_history(desk)
    for old, new in plan.names.items():
        if old in merge.preview.not_synced and old in desk.directory.names:
            request.notify(f"{old} is now {new}. Rename {desk.directory.file(old)} to match.")
    return replace(
        merge.preview,
        conflicts=conflicts_in(after),
        erased=erased,
        cycles=list(_cycles(desk)),
    )


def _cycles(desk: Desk) -> Iterator[str]:
    """Each once, though it may run through several projects."""
    seen = set()
    for name in desk.changed:
        with suppress(BackstoryError):
            cycle = desk.graph(desk.board(name)).deadlock()
            if cycle and (ids := frozenset(task.id for task in cycle)) not in seen:
                seen.add(ids)
                yield describe_cycle(cycle)
