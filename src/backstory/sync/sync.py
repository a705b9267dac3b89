"""Sync `memory/` with a git remote.

A sync fetches, merges, pushes, and only then changes the files here. A dry run stops after the
merge. The remote's branch is a line of merged states. Our own commits never travel, so nothing in
them can leak, and a purge can rewrite them freely. The memory lock is not held while git is on the
network.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from backstory.core.errors import AccessDenied, BackstoryError, BadInput, LockBusy, StoreError
from backstory.core.files import require_readable
from backstory.facts.tombstones import PURGED, list_tombstones
from backstory.history.checkouts import regroup_history
from backstory.merge.conflicts import MergeConflict, list_merge_conflicts
from backstory.merge.memory import complete_from, merge_memory
from backstory.merge.projects import find_project_renames, project_name_in_path
from backstory.merge.values import MemoryFiles
from backstory.projects.model import PROJECT_FILE
from backstory.records import keep, missing
from backstory.records.bases import Bases, State, new_push_name
from backstory.records.erase import preview_purges
from backstory.records.missing import MissingItem, Record
from backstory.records.places import list_moved_paths
from backstory.records.rewrite import require_erasable
from backstory.records.scrub import Purges, scrub_files
from backstory.records.snapshot import has_secret, screen_secrets
from backstory.records.upgrade import require_upgraded
from backstory.redaction.as_typed import with_records
from backstory.redaction.user_text import redact
from backstory.store.git import GitRepository
from backstory.store.locks import file_lock
from backstory.store.redo import write_file
from backstory.store.request import Request
from backstory.store.state_db import StateTable
from backstory.store.transaction import memory_lock
from backstory.sync import incoming
from backstory.sync.conflicts import list_sync_conflicts
from backstory.sync.incoming import FileChange, Incoming
from backstory.sync.outgoing import list_unsent_projects, select_outgoing
from backstory.sync.owners import check_owner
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
RESTORE, DELETE = "restore", "delete"
_TRIES = 5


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
    missing: list[MissingItem] = field(default_factory=list)
    """What is still missing here, and was neither restored nor deleted."""
    excluded: list[str] = field(default_factory=list)
    """The projects of which nothing is sent, because the settings exclude them."""


class SyncOptions(NamedTuple):
    """How to go about a sync, and whom to ask."""

    approve: Callable[[SyncResult], bool]
    """Is shown what would leave before the first push to a remote, and may refuse."""
    decide_missing: Callable[[list[MissingItem]], str | None]
    """Is shown what is missing here, and returns `RESTORE`, `DELETE` or None for neither."""
    dry_run: bool
    same_owner: bool
    seconds: float


class _Merge(NamedTuple):
    """A merge that is computed, but not yet pushed or applied."""

    states: Sequence[State]
    """The states to hold. The last is what the remote has afterwards."""
    incoming: Incoming
    preview: SyncResult


def sync_memory(
    request: Request, remote: str | os.PathLike[str] | None, options: SyncOptions
) -> SyncResult:
    """Exchange `memory/` with a git remote, by default the last one used, and report."""
    request.require_owner()
    table = StateTable(request.environment.state_dir, "sync")
    stored = table.read()
    if remote is None and not isinstance(remote := stored.get("remote"), str):
        raise BadInput("No remote is known yet. Give one: `backstory sync URL`.")
    url = resolve_remote_url(request, remote)
    require_readable(request.environment)
    with memory_lock(request):
        store = TaskStore(request.for_maintenance())
        require_upgraded(store)
        GitRepository(request.environment.memory_dir).require_no_merge()
        erased = []
        if not options.dry_run:
            keep.write_entry_ids(TaskStore(store.request.without_warnings()))
            erased = keep.commit_memory(store).erased
    sync = _Sync(request.for_maintenance(), options, url in stored.get("approved", ()))
    for _ in range(_TRIES):
        with (
            suppress(InterruptedByPurge),
            file_lock(request.environment.state_dir / "sync.lock", timeout=options.seconds),
            open_remote(request.environment, url, options.seconds) as there,
        ):
            result = sync.exchange(there)
            approved = {*stored.get("approved", ()), *([url] if sync.is_approved else [])}
            if not options.dry_run and stored != (
                known := {"remote": url, "approved": sorted(approved)}
            ):
                table.write(known)
            return replace(result, erased=list(dict.fromkeys([*erased, *result.erased])))
    raise InterruptedByPurge


class _Sync:
    """One run of `sync`, with the answers that the user has given in it."""

    def __init__(self, request: Request, options: SyncOptions, is_approved: bool) -> None:
        self._request = request
        self._options = options
        self._repository = GitRepository(request.environment.memory_dir)
        self._bases = Bases(self._repository)
        self.is_approved = is_approved
        self._answer: str | None = None
        self._has_asked = False
        self._answered_ids: set[str] = set()
        """The records that the user was shown. The answer holds for no others."""

    def exchange(self, there: Remote) -> SyncResult:
        """Fetch, merge, push and apply the result here. Retry if another machine pushed first."""
        tip = there.fetch()
        for _ in range(_TRIES):
            merge = self._merge_and_ask(there, tip)
            if self._options.dry_run:
                return merge.preview
            if merge.preview.sent and not (
                self.is_approved or self._options.approve(merge.preview)
            ):
                raise AccessDenied(
                    "Nothing was changed. Pass --yes to go ahead without being asked."
                )
            self.is_approved |= bool(merge.preview.sent)
            self._hold(there, merge)
            try:
                if merge.preview.sent:
                    self._push(there, tip, merge)
            except RemoteUnreachable as error:
                earlier, tip = tip, there.fetch()
                if tip != earlier:
                    continue
                if merge.preview.rewrote_remote:
                    advice = "After a purge, the remote must allow a forced push."
                    raise RemoteUnreachable(f"{error} {advice}") from None
                raise
            return self._arrive(merge)
        raise LockBusy(f"{there.url} keeps changing. Nothing has changed here; try again.")

    def _merge_and_ask(self, there: Remote, tip: str) -> _Merge:
        """Merge with the remote's files at `tip`, and ask once about whatever is missing here."""
        theirs = there.read_state(tip, self._request.notify)
        incoming.check_format(theirs.files, there.url)
        merge, absent = self._merge(there, theirs)
        if absent and not self._has_asked:
            self._has_asked = True
            self._answer = self._options.decide_missing(missing.summarize(absent))
            if self._answer not in (RESTORE, DELETE, None):
                raise BadInput(f"What is missing is answered with {RESTORE!r}, {DELETE!r} or None.")
            if self._answer:
                self._answered_ids = missing.collect_ids(absent)
                merge, _ = self._merge(there, theirs)
        return merge

    def _merge(self, there: Remote, theirs: State) -> tuple[_Merge, list[Record]]:
        """Compute the merge, and return it with the records that are missing here."""
        with memory_lock(self._request):
            store = TaskStore(self._request)
            snapshots = keep.take_snapshots(store)
            snapshot, absent = snapshots[0], keep.find_missing(store, snapshots)[0]
            ancestry = self._bases.ancestry
            shared = set(ancestry).intersection(theirs.ancestry)
            base = self._bases.choose(shared)
            screened = screen_secrets(theirs.files, snapshot.files, there.url, self._request.notify)
            held_back = (theirs.files.keys() - screened) & base.files.keys()
            theirs = theirs._replace(files=screened | {p: base.files[p] for p in held_back})
            arrived = incoming.prepare_incoming(store, snapshot.whole, theirs, base)
            erased = preview_purges(store, arrived.files) if self._options.dry_run else []
        check_owner(there, is_known=bool(shared) or self._options.same_owner)
        for path, problem in snapshot.unreadable.items():
            self._request.notify(redact(f"{snapshot.place.locate(path)} is not sent: {problem}."))

        answered = [record for record in absent if record.tombstone.ids & self._answered_ids]
        unanswered = [record for record in absent if not record.tombstone.ids & self._answered_ids]
        wanted_ids = missing.collect_ids(answered) if self._answer == RESTORE else set()
        ours = missing.bring_back(snapshot.files, snapshot.whole, wanted_ids)
        offered = select_outgoing(store, ours, screened)
        # The push includes this machine's other states only if it leaves nothing of them out.
        is_whole = offered == snapshot.whole and not list_moved_paths(store)
        included = ancestry if is_whole else [name for name in theirs.ancestry if name in shared]
        deleted = answered if self._answer == DELETE else []
        merged, sent_files = _merge_offer(
            snapshot.whole, offered, arrived, missing.make_tombstone_file(deleted, store.now)
        )
        sent = incoming.list_changes(theirs.files, merged)
        is_news = arrived.base != arrived.files or len(shared) < len(set(theirs.ancestry))
        has_state = theirs.ancestry and (sent or is_news)
        states = [State(theirs.ancestry, arrived.files)] if has_state else []
        if sent:
            # If the push lands and we never hear of it, both sides descend from the first of these.
            ours_then = State([*included, new_push_name()], sent_files)
            pushed = State([*theirs.ancestry, *ours_then.ancestry, new_push_name()], merged)
            states += [ours_then, pushed]
        arrival = Incoming(sent_files, merged, states[-1].ancestry if states else [], wanted_ids)
        before, after = incoming.plan_arrival(snapshot, arrival)
        if _has_new_purges(snapshot.files, merged):
            require_erasable(self._repository)
        preview = SyncResult(
            there.url,
            sent,
            received=incoming.list_changes(before.files, after),
            conflicts=list_merge_conflicts(after),
            erased=erased,
            not_synced=list(_list_unsynced_projects(store)),
            rewrote_remote=bool(theirs.files) and _has_new_purges(theirs.files, merged),
            dry_run=self._options.dry_run,
            missing=missing.summarize(unanswered),
            excluded=sorted(list_unsent_projects(store) & {*store.resolver.project_names}),
        )
        return _Merge(states, arrival, preview), absent

    def _hold(self, there: Remote, merge: _Merge) -> None:
        """Hold the merge's states, unless something has been purged since they were made."""
        with memory_lock(self._request):
            there.require_no_purge_since()
            if merge.states:
                self._bases.hold(merge.states, TaskStore(self._request).now)
            if merge.preview.sent:
                write_file(self._bases.extend_ancestry(merge.states[-2].ancestry))

    def _push(self, there: Remote, tip: str, merge: _Merge) -> None:
        """Check the outgoing files for secrets once more, and push them."""
        ancestry, files = merge.states[-1]
        changes = {change.path: files.get(change.path) for change in merge.preview.sent}
        with with_records(files):
            for path, content in changes.items():
                if content and has_secret(path, content):
                    message = f"Once merged, {path} seems to hold a secret. Nothing changed."
                    raise StoreError(redact(message))
        drop_history = merge.preview.rewrote_remote
        there.push(tip, changes, ancestry, self._request.clock(), drop_history=drop_history)

    def _arrive(self, merge: _Merge) -> SyncResult:
        """Apply a merge here, and report. What was written meanwhile leaves with the next sync."""
        with memory_lock(self._request):
            store = TaskStore(self._request)
            names = find_project_renames(self._read_project_files(), merge.incoming.files)
            received, erased = incoming.take_in(store, merge.incoming, mend=bool(self._answer))
        changed_projects = {project_name_in_path(change.path) for change in received}
        if any(change.path.endswith(PROJECT_FILE) for change in received):
            regroup_history(store)
        for old, new in names.items():
            if (
                old != new
                and old in merge.preview.not_synced
                and old in store.resolver.project_names
            ):
                path = store.resolver.board_path(old)
                self._request.notify(f"{old} is now {new}. Rename {path} to match.")
        still_missing = merge.preview.missing
        if still_missing and received:
            still_missing = [item for item in keep.list_missing(store) if item in still_missing]
        return replace(
            merge.preview,
            received=received,
            conflicts=list_sync_conflicts(store),
            erased=erased,
            cycles=list(_find_cycles(store, changed_projects)),
            missing=still_missing,
        )

    def _read_project_files(self) -> dict[str, bytes]:
        """Return the content of each `project.toml` here, by path."""
        folder = self._repository.folder
        paths = filter(os.path.isfile, folder.glob(f"projects/*/{PROJECT_FILE}"))
        return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def _merge_offer(
    known: MemoryFiles, offered: MemoryFiles, arrived: Incoming, tombstone: MemoryFiles
) -> tuple[dict[str, bytes], dict[str, bytes]]:
    """Return the merge of what we offer with the remote's files, and our side of that merge.

    The `tombstone` is the user's answer. It is not here yet, and arrives with the merge.
    """
    offered = scrub_files(offered, Purges(known, arrived.files))
    merged = merge_memory(arrived.base, {**offered, **tombstone}, arrived.files)
    return merged, complete_from(offered, arrived.base)


def _has_new_purges(before: MemoryFiles, after: MemoryFiles) -> bool:
    """Return whether `after` has a tombstone that purges something, which `before` lacks."""
    return any(path not in before for path in list_tombstones(after, PURGED))


def _list_unsynced_projects(store: TaskStore) -> Iterator[str]:
    """Yield the names of the projects whose Org files are outside `memory/`, and so not synced."""
    for name in store.resolver.project_names:
        with suppress(BackstoryError):
            path = store.resolver.board_path(name)
            if path.exists() and not path.is_relative_to(store.environment.memory_dir):
                yield name


def _find_cycles(store: TaskStore, projects: set[str]) -> Iterator[str]:
    """Yield a description of a dependency cycle for each of these projects that has one.

    A cycle is reported once, though it may run through several projects.
    """
    seen = set()
    for name in sorted(projects.intersection(store.resolver.project_names)):
        with suppress(BackstoryError):
            cycle = store.build_graph(store.get_board(name)).find_deadlock()
            if cycle and (ids := frozenset(task.id for task in cycle)) not in seen:
                seen.add(ids)
                yield describe_cycle(cycle)
