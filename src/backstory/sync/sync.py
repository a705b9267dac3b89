"""Sync `memory/` with a git remote, or merge in another repository of memory without pushing.

A sync fetches, merges, pushes, and only then changes anything here. A dry run stops after the
merge.

The remote's branch is a line of merged states. Our own commits never travel, so nothing in them can
leak, and a purge can rewrite them freely. The memory lock is not held while git is on the network.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial

from backstory.core.errors import AccessDenied, BackstoryError, BadInput, LockBusy, StoreError
from backstory.core.files import require_readable
from backstory.erase.derived import find_overdue_purges, run_overdue_purges
from backstory.erase.rewrite import require_erasable
from backstory.history.checkouts import regroup_history
from backstory.merge import memory, projects
from backstory.merge.memory import find_unseen_purges
from backstory.merge.values import MemoryFiles
from backstory.projects.model import MEMORY_FORMAT_FILE, PROJECT_FILE
from backstory.redaction.as_typed import with_records
from backstory.redaction.user_text import redact
from backstory.search.refresh import try_refresh_memory_index
from backstory.store.git import (
    HEAD,
    MERGED_REMOTE_ID,
    GitRepository,
    make_base_ref,
    read_base,
    read_last_synced,
)
from backstory.store.locks import file_lock
from backstory.store.request import Request
from backstory.store.state import read_json_state, write_json_state
from backstory.store.transaction import memory_lock
from backstory.sync import bases
from backstory.sync.apply import apply_sync_plan, build_sync_plan, list_erased_refs
from backstory.sync.conflicts import MergeConflict, list_merge_conflicts
from backstory.sync.filter import (
    LocalSnapshot,
    check_path_clashes,
    check_remote_format,
    drop_lost_files,
    drop_moved_files,
    filter_secret_files,
    has_secret_in_file,
    list_moved_paths,
    list_unsynced_projects,
    read_syncable_files,
    refill_gaps,
    restore_emptied_files,
    take_local_snapshot,
)
from backstory.sync.remote import (
    InterruptedByPurge,
    Remote,
    RemoteUnreachable,
    open_remote,
    resolve_remote_url,
)
from backstory.tasks.board import describe_cycle
from backstory.tasks.store import TaskStore

SYNC_TIMEOUT = 120
_TRIES = 5


@dataclass(frozen=True)
class FileChange:
    """The path of a file that a sync sends or receives, and how the file changes."""

    path: str
    change: str
    """`added`, `modified` or `removed`."""


@dataclass(frozen=True)
class SyncResult:
    """What a sync sent, received, erased and left in conflict, or in a dry run would have."""

    remote: str
    sent: list[FileChange]
    received: list[FileChange]
    conflicts: list[MergeConflict]
    """All the conflicts that wait for `review`, including earlier ones."""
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
    """A merge that is computed but not yet pushed or applied: both sides, and the result."""

    local: LocalSnapshot
    theirs: MemoryFiles
    merged: MemoryFiles
    preview: SyncResult
    backups: Sequence[str] = ()
    """The names of the backups that were made or restored here."""
    refilled: Sequence[str] = ()
    """The folders whose missing files come back with this merge."""
    news: Sequence[str] = ()
    """The names of the backups that a push should add to the remote's list of pushes."""


def sync_memory(
    request: Request,
    remote: str | os.PathLike[str] | None = None,
    *,
    approve: Callable[[SyncResult], bool],
    dry_run: bool,
    seconds: float,
) -> SyncResult:
    """Exchange `memory/` with a git remote, by default the last one used, and report the changes.

    Before the first push to a remote, `approve` is shown what would leave, and may refuse.
    """
    request.require_owner()
    path = request.environment.state_dir / "sync.json"
    stored = read_json_state(path)
    if remote is None and not isinstance(remote := stored.get("remote"), str):
        raise BadInput("No remote is known yet. Give one: `backstory sync URL`.")
    url = resolve_remote_url(request, remote)
    approved = listed if isinstance(listed := stored.get("approved"), list) else []

    def require_approval(preview: SyncResult) -> None:
        if url not in approved:
            if not approve(preview):
                raise AccessDenied(
                    "Nothing was changed. Pass --yes to go ahead without being asked."
                )
            approved.append(url)

    for _ in range(_TRIES):
        with suppress(InterruptedByPurge), _connected(request, url, seconds) as there:
            synced = _exchange(request, there, require_approval, dry_run=dry_run)
            if not dry_run:
                write_json_state(path, {"remote": url, "approved": approved})
            return synced
    raise InterruptedByPurge


def merge_from_repository(
    request: Request,
    git_url_or_path: str | os.PathLike[str],
    *,
    common_base: bases.CommonBase | None = None,
    pushes: Iterable[str] = (),
    stored_elsewhere: Sequence[str] = (),
    dry_run: bool = False,
) -> SyncResult:
    """Merge what is committed in another memory repository, or a bundle of one. Nothing is pushed.

    Its earlier commits serve to find the base, and are not kept. `common_base` serves if it is
    later. `pushes` are those that it is known to have taken in. `stored_elsewhere` has the paths
    that it keeps outside `memory/`, which a backup's manifest calls `apart`.
    """
    request.require_owner()
    url, repository = resolve_remote_url(request, git_url_or_path), _repository(request)
    with _connected(request, url, SYNC_TIMEOUT) as there:
        if not (tip := there.fetch(full_history=True)):
            return SyncResult(url, [], [], [], dry_run=dry_run)
        ours = repository.git("rev-list", HEAD) if repository.resolve(HEAD) else b""
        line = there.list_pushes(tip) + there.list_commits(tip)
        choose = partial(
            bases.choose_base_for_copy, line, ours.decode().split(), common_base, stored_elsewhere
        )
        merge = _merge(request, there, tip, choose)
        if MEMORY_FORMAT_FILE not in merge.theirs:
            raise BadInput(
                f"{url} has no {MEMORY_FORMAT_FILE}, so it is not a repository of memory."
            )
        merge = replace(merge, preview=replace(merge.preview, sent=[], rewrote_remote=False))
        if dry_run:
            return _rehearse(request, merge)
        lacked = common_base.files.keys() - merge.theirs.keys() if common_base else set()
        if any(path in merge.merged or path.endswith(PROJECT_FILE) for path in lacked):
            return _arrive(
                request,
                merge,
                make_base_ref(bases.PARTLY_MERGED_REMOTE_ID, tip),
                merge.theirs,
            )
        base = bases.add_push_list(merge.theirs, sorted(pushes))
        return _arrive(request, merge, make_base_ref(MERGED_REMOTE_ID, tip), base)


def _repository(request: Request) -> GitRepository:
    """Return the git repository of `memory/`."""
    return GitRepository(request.environment.memory_dir)


@contextmanager
def _connected(request: Request, url: str, seconds: float) -> Iterator[Remote]:
    """Take the sync lock, and yield the `Remote` for a URL."""
    require_readable(request.environment)
    with (
        file_lock(request.environment.state_dir / "sync.lock", timeout=seconds),
        open_remote(request.environment, url, seconds) as there,
    ):
        yield there


def _exchange(
    request: Request,
    there: Remote,
    require_approval: Callable[[SyncResult], None],
    *,
    dry_run: bool,
) -> SyncResult:
    """Fetch, merge, push and apply the result here, retrying if another machine pushed first."""
    line, tip = bases.remote_id_for(there.url), there.fetch()
    for _ in range(_TRIES):
        pushes = there.list_pushes(tip)
        merge = _merge(request, there, tip, partial(bases.choose_base_for_remote, pushes))
        if dry_run:
            return _rehearse(request, merge)
        if merge.preview.sent:
            require_approval(merge.preview)
            pushes += [*merge.news, os.urandom(6).hex()]
            try:
                _push(request, there, tip, merge, pushes)
            except RemoteUnreachable as error:
                earlier, tip = tip, there.fetch()
                if tip != earlier:
                    continue
                with memory_lock(request):
                    bases.delete_base_refs(_repository(request), [make_base_ref(line, pushes[-1])])
                needs = " After a purge, the remote must allow a forced push."
                raise RemoteUnreachable(f"{error}{needs * merge.preview.rewrote_remote}") from None
        ref = make_base_ref(line, pushes[-1]) if pushes else ""
        base = bases.add_push_list(merge.merged, dict.fromkeys([*merge.backups, *pushes]))
        synced = _arrive(request, merge, ref, base)
        _close_gaps(request, merge)
        return synced
    raise LockBusy(f"{there.url} keeps changing. Nothing has changed here; try again.")


def _close_gaps(request: Request, merge: _Merge) -> None:
    """Take the folders that this merge has refilled off the record of folders with missing files.

    A folder whose files are still kept elsewhere stays on it.
    """
    with memory_lock(request):
        resolver = TaskStore(request.for_maintenance()).resolver
        left = set(resolver.gaps.folders()) - set(merge.refilled)
        resolver.gaps.replace([*left, *resolver.folders_moved_to_repos()])


def _merge(
    request: Request,
    there: Remote,
    tip: str,
    choose_base: Callable[[GitRepository, MemoryFiles], bases.MergeBase],
) -> _Merge:
    """Merge the remote's files at `tip` with the local ones, but write and push nothing."""
    repository, arrived = _repository(request), there.read_files(tip, request.notify)
    check_remote_format(arrived, there.url)
    with memory_lock(request):
        task_store = TaskStore(request.for_maintenance())
        repository.require_no_merge()
        base, unlisted = choose_base(repository, arrived)
        local = take_local_snapshot(task_store, base, request.notify)
        backups = [*map(bases.base_ref_name, bases.list_backup_refs(repository))]
        news = [bases.base_ref_name(ref) for ref in unlisted if _follows(task_store, local, ref)]
        elsewhere, resolver = list_unsynced_projects(task_store), task_store.resolver
        gaps = sorted({*resolver.gaps.folders()} - {*resolver.folders_moved_to_repos()})
        synced = read_last_synced(repository, exclude_remote=bases.remote_id_for(there.url))
        apart = [*gaps, *list_moved_paths(task_store)]
    theirs = filter_secret_files(arrived, base, there.url, request.notify)
    sides = [restore_emptied_files(base, side, request.notify) for side in (local.outgoing, theirs)]
    common = drop_moved_files(base, sides[0], gaps)
    for side in sides:
        common = drop_lost_files(common, side, request.notify)
    merged = memory.merge_memory(common, *sides)
    if synced:
        merged = refill_gaps(merged, base, synced, local, apart)
    check_path_clashes(merged, repository.folder)
    if find_unseen_purges(local.files, merged):
        require_erasable(repository)
    preview = SyncResult(
        there.url,
        _changes(theirs, merged),
        _changes(local.outgoing, merged),
        list_merge_conflicts(merged),
        not_synced=elsewhere,
        rewrote_remote=bool(tip and find_unseen_purges(theirs, merged)),
    )
    return _Merge(local, theirs, merged, preview, backups, gaps, news)


def _follows(task_store: TaskStore, local: LocalSnapshot, backup: str) -> bool:
    """Return whether the local files descend from this backup.

    They do not if a file is lost, or held back at another version, since the difference would pass
    for an edit.
    """
    files = read_base(_repository(task_store.request), backup)
    return (
        take_local_snapshot(task_store, files, lambda _: None).outgoing == local.outgoing
        and drop_lost_files(files, local.outgoing, lambda _: None) == files
    )


def _changes(before: MemoryFiles, after: MemoryFiles) -> list[FileChange]:
    """List the files that are added, modified or removed between two copies, in order of path."""
    return [
        FileChange(p, "removed" if p not in after else "modified" if p in before else "added")
        for p in sorted({*before, *after})
        if before.get(p) != after.get(p)
    ]


def _push(request: Request, there: Remote, tip: str, merge: _Merge, pushes: list[str]) -> None:
    """Check the outgoing files for secrets, save a provisional base, and push the merge."""
    changes = {one.path: merge.merged.get(one.path) for one in merge.preview.sent}
    with with_records(merge.merged):
        for path, content in changes.items():
            if content and has_secret_in_file(path, content):
                raise StoreError(
                    redact(f"Once merged, {path} seems to hold a secret. Nothing changed.")
                )
    with memory_lock(request):
        task_store = TaskStore(request.for_maintenance())
        if find_unseen_purges(merge.local.files, read_syncable_files(task_store)):
            raise InterruptedByPurge
        # If the push lands and we never hear of it, this is what both sides then descend from.
        ref = make_base_ref(bases.remote_id_for(there.url), pushes[-1])
        base = bases.add_push_list(merge.local.outgoing, merge.backups)
        bases.save_base(_repository(request), ref, base, task_store.now)
    there.push(tip, changes, pushes, request.clock(), drop_history=merge.preview.rewrote_remote)


def _rehearse(request: Request, merge: _Merge) -> SyncResult:
    """Return a dry run's result: the merge's preview, plus the refs that would be erased here."""
    task_store, before = (
        TaskStore(request.for_maintenance()._replace(notify=lambda _: None)),
        merge.local.files,
    )
    plan = build_sync_plan(task_store, merge.local.absent | before, merge.merged, "", {})
    erased = [*list_erased_refs(task_store, plan), *find_overdue_purges(task_store).refs]
    return replace(merge.preview, erased=[*dict.fromkeys(erased)], dry_run=True)


def _arrive(request: Request, merge: _Merge, ref: str, base: MemoryFiles) -> SyncResult:
    """Apply a merge to `memory/`, save `base` under `ref`, update the indexes, and report.

    What was written here meanwhile stays, and leaves with the next sync.
    """
    with memory_lock(request):
        task_store = TaskStore(request.for_maintenance()._replace(notify=lambda _: None))
        before = merge.local.absent | read_syncable_files(task_store)
        after = memory.merge_memory(merge.local.outgoing, before, merge.merged)
        plan = build_sync_plan(task_store, before, after, ref, base)
        for path in merge.local.absent.keys() & plan.changes.keys():
            plan.changes[path] = (None, plan.changes[path][1])
        erased = list_erased_refs(task_store, plan)
        apply_sync_plan(task_store, plan)
        erased += run_overdue_purges(TaskStore(task_store.request), request.notify)
    task_store = TaskStore(request.for_maintenance())
    touched = {projects.project_name_in_path(path) for path in plan.changes}
    task_store.changed_projects = dict.fromkeys(
        name for name in task_store.resolver.project_names if name in touched
    )
    if plan.changes:
        try_refresh_memory_index(task_store)
    if any(path.endswith(PROJECT_FILE) for path in plan.changes):
        regroup_history(task_store)
    for old, new in plan.names.items():
        if old in merge.preview.not_synced and old in task_store.resolver.project_names:
            request.notify(
                f"{old} is now {new}. Rename {task_store.resolver.board_path(old)} to match."
            )
    return replace(
        merge.preview,
        conflicts=list_merge_conflicts(after),
        erased=erased,
        cycles=list(_cycles(task_store)),
    )


def _cycles(task_store: TaskStore) -> Iterator[str]:
    """Yield a description of a dependency cycle for each changed project that has one.

    A cycle is reported once, though it may run through several projects.
    """
    seen = set()
    for name in task_store.changed_projects:
        with suppress(BackstoryError):
            cycle = task_store.build_graph(task_store.get_board(name)).find_deadlock()
            if cycle and (ids := frozenset(task.id for task in cycle)) not in seen:
                seen.add(ids)
                yield describe_cycle(cycle)
