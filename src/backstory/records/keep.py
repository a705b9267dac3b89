"""Commit `memory/`, and keep in git every record of each place until a tombstone deletes it.

The branch of `memory/` has the files as they are. A place's `kept_ref` has them with the records
that are missing from them, which is how those can be named, offered back and spared by a sync.
"""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from backstory.core.errors import BackstoryError, NoMatch, is_transient_failure
from backstory.core.files import require_readable, write_atomically
from backstory.facts.ids import read_fact_ids
from backstory.facts.store import FactStore
from backstory.facts.tombstones import is_tombstone_path
from backstory.facts.writer import FactWriter, commit_memory_changes
from backstory.merge.memory import complete_from, is_fact_path
from backstory.merge.values import MemoryFiles
from backstory.org.files import Splice, save_org_file
from backstory.projects.create import init_repo_folder
from backstory.projects.model import MEMORY_FORMAT_FILE, PROJECT_FILE
from backstory.records import missing
from backstory.records.bases import Bases, is_push_name
from backstory.records.cuts import find_cut_files
from backstory.records.erase import erase_purged
from backstory.records.missing import MissingItem, Record
from backstory.records.places import (
    OwnOrgFiles,
    Place,
    RepoPlace,
    list_moved_paths,
    list_repo_places,
)
from backstory.records.snapshot import Snapshot, screen_secrets, take_snapshot
from backstory.store.git import KEPT_MEMORY_REF, GitRepository
from backstory.store.redo import Change, FileWrite, apply_change, write_file
from backstory.tasks.entries import OrgTask
from backstory.tasks.store import TaskStore


class Committed(NamedTuple):
    """The paths that were committed, and the refs of what had to be erased first."""

    paths: list[str]
    erased: list[str]


def commit_memory(store: TaskStore, message: str | None = None) -> Committed:
    """Give new facts their ids, keep all records, and commit.

    Whatever was purged and has come back is erased first. The caller holds the memory lock.
    """
    repository = GitRepository(store.environment.memory_dir)
    snapshots = take_snapshots(store)
    # A copy of a purged fact's file may be meant to stay, so it gets its own id before the scrub.
    for snapshot in snapshots:
        write_fact_ids(snapshot)
    if erased := try_erase_purged(store):
        snapshots = take_snapshots(store)
    for snapshot in snapshots:
        _keep(store, repository, snapshot)
    # What a cut leaves of a record may lack its id, and a purge would never find it in git.
    cut = {path for s in snapshots for path in find_cut_files(s.on_disk, s.kept)}
    return Committed(commit_memory_changes(FactWriter(FactStore(store)), message, cut), erased)


def try_erase_purged(store: TaskStore) -> list[str]:
    """Call `erase_purged`, with a warning in place of an error that would block other work."""
    try:
        return erase_purged(store)
    except (BackstoryError, OSError) as error:
        if is_transient_failure(error):
            raise
        store.request.notify(f"Something purged is not erased yet: {error}")
        return []


def keep_repo_places(store: TaskStore, projects: Collection[str]) -> None:
    """Keep the records of those of these projects that are in repositories, after a change.

    A `git reset` or `git clean` there can take a change away before the background job has seen it.
    """
    if places := [place for place in list_repo_places(store) if place.project in projects]:
        repository = GitRepository(store.environment.memory_dir)
        memory = Place(store.environment.memory_dir)
        paths = (p for p in memory.list_paths() if is_tombstone_path(p) or p.endswith(PROJECT_FILE))
        try:
            shared = {path: memory.locate(path).read_bytes() for path in paths}
            for place in places:
                _keep(store, repository, take_snapshot(repository, place, shared))
        except (BackstoryError, OSError) as error:
            store.request.notify(f"Saved, but not versioned: {error}")


def keep_memory(store: TaskStore) -> None:
    """Keep the records of `memory/` after a change, for when no background job will follow it."""
    repository = GitRepository(store.environment.memory_dir)
    try:
        _keep(store, repository, take_snapshot(repository, Place(repository.folder)))
    except (BackstoryError, OSError) as error:
        store.request.notify(f"Saved, but not versioned: {error}")


def take_snapshots(store: TaskStore) -> list[Snapshot]:
    """Read `memory/`, and then each trusted `.backstory/`."""
    repository = GitRepository(store.environment.memory_dir)
    memory = take_snapshot(repository, Place(repository.folder))
    places = list_repo_places(store)
    return [memory, *(take_snapshot(repository, place, memory.files) for place in places)]


def find_missing(store: TaskStore, snapshots: Sequence[Snapshot]) -> list[list[Record]]:
    """List for each snapshot the records that its place lacks, and that have not just moved."""
    found = []
    for snapshot in snapshots:
        records = missing.find_absent_records(snapshot.whole, snapshot.files)
        if records and snapshot.place.kept_ref == KEPT_MEMORY_REF:
            moved_paths = list_moved_paths(store)
            records = [record for record in records if not record.item.path.startswith(moved_paths)]
        unmissed = missing.collect_ids(_list_unmissed(store, snapshot, records))
        records = [record for record in records if record.tombstone.ids.isdisjoint(unmissed)]
        elsewhere = _collect_ids_in_use(store, snapshots, snapshot) if records else set()
        found.append([record for record in records if record.tombstone.ids.isdisjoint(elsewhere)])
    return found


def list_missing(store: TaskStore) -> list[MissingItem]:
    """List what is missing from any place. This takes no lock."""
    found = find_missing(store, take_snapshots(store))
    return missing.summarize([record for records in found for record in records])


def settle_missing(store: TaskStore, refs: Sequence[str], *, restore: bool) -> list[MissingItem]:
    """Restore the missing records with these refs, or else delete them for good. No refs is all.

    Return what was settled. The caller holds the memory lock.
    """
    require_readable(store.environment)
    snapshots = take_snapshots(store)
    found = find_missing(store, snapshots)
    for ref in refs:
        if not any(_is_named_by(record, [ref]) for records in found for record in records):
            raise NoMatch(f"{ref} is not missing. `backstory missing` lists what is.")
    settled: list[Record] = []
    for snapshot, records in zip(snapshots, found, strict=True):
        if not (chosen := [record for record in records if not refs or _is_named_by(record, refs)]):
            continue
        if restore:
            after = missing.bring_back(snapshot.files, snapshot.whole, missing.collect_ids(chosen))
            write_place(store, snapshot, after, mend=True)
        else:
            write_place(store, snapshot, snapshot.files, mend=len(chosen) == len(records))
            write_tombstone(store, missing.make_tombstone_file(chosen, store.now))
        settled += chosen
    if settled:
        commit_memory(store, "Restore what was missing" if restore else "Delete what was missing")
    return missing.summarize(settled)


def write_fact_ids(snapshot: Snapshot) -> None:
    """Write the ids that facts have been given into their files, which keep their times.

    Files in a repository are others' too, so only a copy's id is replaced there. A fact whose file
    is a link, or cannot be written, goes on with its derived id.
    """
    for path in filter(is_fact_path, snapshot.on_disk.keys() & snapshot.files.keys()):
        before, after = snapshot.on_disk[path], snapshot.files[path]
        if before == after or path in snapshot.unreadable:
            continue
        file = snapshot.place.locate(path)
        is_ours = not (file.is_symlink() or snapshot.place.project) or read_fact_ids(before)
        with suppress(BackstoryError, PermissionError):
            if is_ours and os.access(file, os.W_OK):
                status = file.stat()
                write_file(FileWrite(file, before, after))
                os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))  # It dates the fact.


def write_entry_ids(store: TaskStore) -> None:
    """Write their ids into the tasks and captures that were typed by hand in `memory/`.

    Until then an id follows from the title, so a new title would pass for a new entry.
    """
    repository = GitRepository(store.environment.memory_dir)
    for board in store.iter_boards():
        splices = []
        for entry, position in board.positions.items():
            if not any(map(entry.heading.get_property, ("WORK_ID", "CAPTURE_ID"))):
                name = "WORK_ID" if isinstance(entry, OrgTask) else "CAPTURE_ID"
                heading = entry.heading.with_property(name, entry.id)
                splices.append(Splice(position, position + 1, [heading]))
        file = board.file
        if (
            splices
            and file.path.is_relative_to(repository.folder)
            and os.access(file.path, os.W_OK)
        ):
            snapshot = take_snapshot(repository, Place(repository.folder))
            path = file.path.relative_to(repository.folder).as_posix()
            if snapshot.files.get(path) == file.content:  # A cut entry's stump is not a new one.
                save_org_file(file, board.outline.with_splices(splices))
    store.reload_projects()


def write_tombstone(store: TaskStore, file: MemoryFiles) -> None:
    """Write a tombstone's file into `memory/`."""
    for path, content in file.items():
        write_atomically(store.environment.memory_dir / path, content)


def write_place(store: TaskStore, snapshot: Snapshot, after: MemoryFiles, *, mend: bool) -> None:
    """Change a place's files to `after`, as `list_writes` says."""
    place = snapshot.place
    if writes := list(list_writes(snapshot, after, mend=mend)):
        if isinstance(place, RepoPlace) and (project := store.resolver.get_config(place.project)):
            init_repo_folder(place.folder, project)
        apply_change(store.environment, Change(writes))
        store.reload_projects()


def list_writes(snapshot: Snapshot, after: MemoryFiles, *, mend: bool) -> Iterator[FileWrite]:
    """Yield the writes that turn a place's files into `after`, in an order that is safe to stop.

    An empty or cut file stays as it is unless its records change, or `mend` is set. Raises
    `BackstoryError` if a file that must change cannot be read.
    """
    place, on_disk, files = snapshot.place, snapshot.on_disk, snapshot.files

    def order(path: str) -> tuple[bool, bool, str]:
        # A tombstone comes last: with it here, a record that is still here would count as put back.
        return is_tombstone_path(path), path not in after, path

    for path in sorted({*on_disk, *files, *after}, key=order):
        is_changed = after.get(path) != files.get(path)
        if path in snapshot.unreadable:
            if is_changed:
                raise BackstoryError(
                    f"{place.locate(path)} cannot be read ({snapshot.unreadable[path]}), and has "
                    "changed elsewhere. Mend it, or delete it to get the other version."
                )
            continue
        # A place outside `memory/` only borrows the tombstones and the projects' files.
        is_borrowed = path in files and path not in on_disk and place.kept_ref != KEPT_MEMORY_REF
        # A fact that can be read lacks at most its id, which is `write_fact_ids`' to write.
        is_mended = mend and not (is_fact_path(path) and path in files)
        is_due = is_changed or is_mended or path == MEMORY_FORMAT_FILE
        if is_due and not is_borrowed and on_disk.get(path) != after.get(path):
            yield FileWrite(place.locate(path), on_disk.get(path), after.get(path))


def _collect_ids_in_use(
    store: TaskStore, snapshots: Sequence[Snapshot], besides: Snapshot
) -> set[str]:
    """Return the ids of the tasks, captures and facts that are in use outside one place.

    One may have moved to a project that is kept elsewhere, or to an archive of the user's own.
    """
    moved_paths = list_moved_paths(store)
    in_memory = {p: text for p, text in snapshots[0].files.items() if not p.startswith(moved_paths)}
    others = [OwnOrgFiles(store).read()]
    others += [] if besides is snapshots[0] else [in_memory]
    others += [s.files for s in snapshots[1:] if s.place.project != besides.place.project]
    records = [record for files in others for record in missing.list_records(files)]
    ids = missing.collect_ids([record for record in records if record.item.ref != record.item.path])
    return ids | {
        f"task:{id}" for board in store.iter_boards() for id in store.get_archived_tasks(board)
    }


def _is_named_by(record: Record, refs: Sequence[str]) -> bool:
    """Return whether one of these is a record's ref, its id, its slug or its title."""
    ref = record.item.ref
    names = {ref, ref.partition(":")[2], ref.rpartition("/")[2], record.item.title}
    return not names.isdisjoint(refs)


def _keep(store: TaskStore, repository: GitRepository, snapshot: Snapshot) -> None:
    """Commit a place's records to its `kept_ref`, without secrets and files that git ignores."""
    if snapshot.whole == snapshot.kept == snapshot.files:
        return
    ignored = repository.ignored_files()
    files = {path: content for path, content in snapshot.files.items() if path not in ignored}
    clean = screen_secrets(files, snapshot.kept, "", notify=lambda _: None)
    absent = missing.find_absent_records(snapshot.whole, snapshot.files)
    # This tombstone only steers the merge, and is taken out again.
    tombstone = missing.make_tombstone_file(_list_unmissed(store, snapshot, absent), store.now)
    whole = snapshot.whole
    if tombstone or clean != snapshot.files:
        whole = complete_from(clean | tombstone, snapshot.kept)
        whole = {path: content for path, content in whole.items() if path not in tombstone}
    if whole != snapshot.kept and whole.keys() - {MEMORY_FORMAT_FILE} | snapshot.kept.keys():
        repository.commit_trees(snapshot.place.kept_ref, [("Keep the records", whole)], store.now)


def _list_unmissed(store: TaskStore, snapshot: Snapshot, absent: list[Record]) -> list[Record]:
    """Return the absent records that nobody needs to be asked about.

    In a repository, those are the ones that its own git has. In a `memory/` that has never been
    synced, headings that were typed by hand are the user's to retitle and delete.
    """
    if isinstance(snapshot.place, RepoPlace):
        return missing.find_safe_in_repository(snapshot.place, absent)
    if not snapshot.place.kept_ref or any(record.is_named for record in absent):
        return []
    ancestry = Bases(GitRepository(store.environment.memory_dir)).ancestry if absent else []
    return [] if any(map(is_push_name, ancestry)) else absent
