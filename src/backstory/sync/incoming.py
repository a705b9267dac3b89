"""Take another copy of `memory/` in: a remote's, or a backup's. The caller holds the memory lock.

Whatever comes in is first brought to the present format and scrubbed. Then it is merged with all
that is known here, missing records included. What was missing stays so, unless it has changed.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from backstory.core.errors import BadInput, StoreError
from backstory.facts.tombstones import PURGED, list_tombstones
from backstory.merge import projects
from backstory.merge.deletions import AbsencesKept
from backstory.merge.memory import complete_from, merge_memory
from backstory.merge.projects import ScopeKeys
from backstory.merge.values import MemoryFiles
from backstory.projects.model import MEMORY_FORMAT, MEMORY_FORMAT_FILE, PROJECT_FILE
from backstory.records import missing
from backstory.records.bases import Bases, State, is_push_name
from backstory.records.erase import drop_purged_observations, erase_purged
from backstory.records.format1 import find_unheard_purges, translate_purges
from backstory.records.keep import commit_memory, list_writes, write_tombstone
from backstory.records.places import Place
from backstory.records.rewrite import iter_file_versions
from backstory.records.scrub import Purges, scrub_files
from backstory.records.snapshot import Snapshot, interpret_files, take_snapshot
from backstory.redaction.user_text import redact
from backstory.search.refresh import try_refresh_memory_index
from backstory.store.git import GitRepository, can_sync
from backstory.store.redo import Change, apply_change
from backstory.store.transaction import states_format_1
from backstory.tasks.store import TaskStore


@dataclass(frozen=True)
class FileChange:
    """The path of a file that a sync sends or receives, and how the file changes."""

    path: str
    change: str
    """`added`, `modified` or `removed`."""


class Incoming(NamedTuple):
    """Another copy of `memory/`, ready to be merged with this one."""

    base: MemoryFiles
    files: MemoryFiles
    ancestry: Sequence[str]
    """The states that the files here include once they have taken it in."""
    wanted_ids: Collection[str] = ()
    """The missing records that are to come back even if they have not changed."""


def list_changes(before: MemoryFiles, after: MemoryFiles) -> list[FileChange]:
    """List the files that are added, modified or removed between two copies, in order of path."""
    changes = []
    for path in sorted({*before, *after}):
        if path not in after:
            changes.append(FileChange(path, "removed"))
        elif before.get(path) != after[path]:
            changes.append(FileChange(path, "modified" if path in before else "added"))
    return changes


def check_format(files: MemoryFiles, source: str) -> None:
    """Raise `StoreError` if the files' format version is unreadable or too new for this release."""
    try:
        table = projects.parse_toml_bytes(files.get(MEMORY_FORMAT_FILE))
    except BadInput:
        raise StoreError(
            f"The {MEMORY_FORMAT_FILE} of {source} cannot be read. Nothing changed."
        ) from None
    version = table.get("format", MEMORY_FORMAT)
    if type(version) is not int or version > MEMORY_FORMAT:
        raise StoreError(
            f"{source} has format {redact(repr(version))[:40]}, and this release reads up to "
            f"{MEMORY_FORMAT}. Upgrade backstory."
        )


def prepare_incoming(store: TaskStore, ours: MemoryFiles, theirs: State, base: State) -> Incoming:
    """Return another copy and its base in the present format, without anything that is purged."""
    base_files, _ = interpret_files(base.files, {})
    files, _ = interpret_files(theirs.files, base_files, may_be_cut=False)
    keys = ScopeKeys.of(ours, files)
    files |= translate_purges(find_unheard_purges(files, ours), theirs.files.items(), keys)
    if unheard := find_unheard_purges(ours, files):
        history = iter_file_versions(GitRepository(store.environment.memory_dir), can_sync)
        versions = [*((path, content) for (path, _), content in history), *ours.items()]
        files |= translate_purges(unheard, versions, keys)
    purges = Purges(ours, files)
    base_files, files = scrub_files(base_files, purges), scrub_files(files, purges)
    is_old_push = states_format_1(base.files.get(MEMORY_FORMAT_FILE, b"")) and all(
        is_push_name(state.ancestry[-1]) for state in (base, theirs)
    )
    if is_old_push:  # In format 1, a deletion reached a remote as no more than an absence.
        deleted = missing.find_absent_records(complete_from(files, base_files), files)
        files |= missing.make_tombstone_file(deleted, store.now)
    return Incoming(base_files, files, theirs.ancestry)


def plan_arrival(snapshot: Snapshot, incoming: Incoming) -> tuple[Snapshot, dict[str, bytes]]:
    """Return the snapshot without what is purged, and its files once `incoming` is merged in.

    Raises `BackstoryError` if those files could not be written.
    """
    purges = Purges(snapshot.whole, incoming.files)
    files, whole, base, theirs = (
        scrub_files(side, purges)
        for side in (snapshot.files, snapshot.whole, incoming.base, incoming.files)
    )
    merged = merge_memory(base, whole, theirs)
    after = merged if whole == files else merge_memory(whole, files, merged, AbsencesKept)
    after = missing.bring_back(after, merged, incoming.wanted_ids)
    snapshot = snapshot._replace(files=files, whole=whole)
    _check_path_clashes(after, snapshot.place.folder)
    list(list_writes(snapshot, after, mend=False))
    return snapshot, after


def take_in(
    store: TaskStore, incoming: Incoming, *, mend: bool
) -> tuple[list[FileChange], list[str]]:
    """Merge `incoming` into `memory/`. Return how the files changed, and what was erased.

    With `mend`, files that are empty or cut short are written even if no record in them changes.
    """
    environment = store.environment
    repository = GitRepository(environment.memory_dir)
    purged = list_tombstones(incoming.files, PURGED)
    new = {p: incoming.files[p] for p in purged if not (environment.memory_dir / p).exists()}
    write_tombstone(store, new)
    erased = erase_purged(store) if new else []
    snapshot, after = plan_arrival(take_snapshot(repository, Place(repository.folder)), incoming)
    writes = list(list_writes(snapshot, after, mend=mend))
    change = _follow_projects(snapshot, after)
    bases = Bases(repository)
    if not set(incoming.ancestry) <= set(bases.ancestry):
        writes.append(bases.extend_ancestry(incoming.ancestry))
    apply_change(environment, change._replace(writes=writes))
    store.reload_projects()
    changes = list_changes(snapshot.files, after)
    if new:
        drop_purged_observations(store)  # The project's id may have been another machine's.
    if changes:
        commit_memory(store, "Merge changes from another machine")
        try_refresh_memory_index(store)
    return [*(FileChange(path, "added") for path in new), *changes], erased


def _follow_projects(snapshot: Snapshot, after: MemoryFiles) -> Change:
    """Return the steps by which unsynced files and `state.db` follow the projects' changes."""
    old = projects.list_project_versions(snapshot.files)
    pairs = projects.pair_projects(old, projects.list_project_versions(after))
    root = snapshot.place.folder
    renames: list[tuple[Path, Path]] = []
    empty_folders: list[Path] = []
    for project in old:
        if f"projects/{project.name}/{PROJECT_FILE}" in after or (
            project.name in pairs and pairs[project.name].name == project.name
        ):
            continue
        folder = root / "projects" / project.name
        # An empty folder would still be a project.
        empty_folders += [*sorted(filter(Path.is_dir, folder.rglob("*")), reverse=True), folder]
        if project.name in pairs:
            target = folder.with_name(pairs[project.name].name)
            renames += [(file, target / file.relative_to(folder)) for file in _list_files(folder)]
    new_ids = {p.id: pairs[p.name].id for p in old if p.name in pairs and pairs[p.name].id != p.id}
    return Change(renames=renames, empty_folders=empty_folders, new_project_ids=new_ids)


def _list_files(folder: Path) -> Iterator[Path]:
    """Yield the files and symbolic links at any depth under a folder."""
    return (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())


def _check_path_clashes(files: MemoryFiles, memory_dir: Path) -> None:
    """Raise `StoreError` if one path would be both a file and a folder, in `files` or on disk."""
    folders = {folder.as_posix() for path in files for folder in Path(path).parents}
    clashes = [folder for folder in folders if folder in files or (memory_dir / folder).is_file()]
    clashes += [path for path in files if (memory_dir / path).is_dir()]
    if clashes:
        raise StoreError(
            f"{redact(min(clashes))} is a file on one side and a folder on the other. Rename one."
        )
