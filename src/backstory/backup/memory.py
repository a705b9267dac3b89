"""Restore a backup's tasks, captures and facts: whole on an empty machine, and else by a merge.

"Ours" is this machine's side, and "theirs" is the backup's.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path

from backstory.backup import archive
from backstory.core.errors import join_names
from backstory.core.files import write_atomically
from backstory.core.text import pluralize
from backstory.core.time import from_milliseconds
from backstory.facts import scopes
from backstory.merge.conflicts import list_merge_conflicts
from backstory.merge.memory import complete_from, merge_memory
from backstory.merge.projects import find_project_renames, path_after_rename, project_name_in_path
from backstory.merge.values import MemoryFiles
from backstory.org.files import ORG_SUFFIXES
from backstory.projects.model import (
    MEMORY_FORMAT_CONTENT,
    MEMORY_FORMAT_FILE,
    PROJECT_FILE,
    check_memory_format,
    project_name_key,
)
from backstory.records import keep, missing
from backstory.records.bases import Bases, State, is_push_name
from backstory.records.erase import HELD_FOLDER, preview_purges
from backstory.records.places import (
    JOURNAL_PATH,
    OwnOrgFiles,
    Place,
    list_moved_paths,
)
from backstory.records.rewrite import require_erasable
from backstory.records.scrub import Purges, find_later_work, scrub, scrub_files
from backstory.records.snapshot import Snapshot, interpret_files, screen_secrets, take_snapshot
from backstory.records.upgrade import require_upgraded, upgrade_bases
from backstory.redaction.user_text import redact
from backstory.store.git import HEAD, GitRepository, can_sync
from backstory.store.redo import write_file
from backstory.store.request import Request
from backstory.store.transaction import memory_lock
from backstory.sync import incoming
from backstory.tasks.store import TaskStore

MEMORY_UNCHANGED = "unchanged"
MEMORY_RESTORED = "restored"
MEMORY_MERGED = "merged"
_UNUSED_SUFFIX = ".unused"  # Ends the name of an old copy that a restore has set aside.


def rebuild_repository(workspace: Path, manifest: archive.BackupManifest) -> GitRepository:
    """Make the unpacked `memory/` a git repository again, with none of its settings or hooks."""
    repository = GitRepository(workspace / archive.MEMORY_MEMBER)
    check_memory_format(repository.folder / MEMORY_FORMAT_FILE)
    bundle = workspace / archive.BUNDLE_MEMBER
    if bundle.exists():
        repository.create()
        fetch = ("fetch", "--quiet", "--update-head-ok", "--no-write-fetch-head", str(bundle))
        repository.git(*fetch, "+refs/*:refs/*")
        if manifest.branch.startswith("refs/heads/"):
            repository.git("symbolic-ref", HEAD, manifest.branch)
        else:
            repository.git(*fetch, "+HEAD:refs/heads/restored")
            repository.git("symbolic-ref", HEAD, "refs/heads/restored")
        repository.git("read-tree", "--reset", HEAD, may_fail=True)
        upgrade_bases(repository, from_milliseconds(manifest.created))
        write_file(Bases(repository).extend_ancestry(manifest.ancestry))
    return repository


def restore_memory(
    request: Request, theirs: GitRepository, manifest: archive.BackupManifest, *, dry_run: bool
) -> tuple[str, list[str]]:
    """Return the outcome, such as `MEMORY_MERGED`, and what the backup's purges erase here."""
    ours = request.environment.memory_dir
    moved = dict(_read_moved_files(theirs.folder.parent))
    if not (moved or _list_files(theirs.folder)):
        return MEMORY_UNCHANGED, []
    with nullcontext() if dry_run and _is_memory_empty(ours) else memory_lock(request):
        store = TaskStore(request.for_maintenance())
        if not _is_memory_empty(ours):
            return _Restore(store, theirs, manifest, dry_run=dry_run).merge(moved)
        if not dry_run:
            _fold_in(theirs, moved)
            _replace_folder(theirs.folder, ours.resolve())
    return MEMORY_RESTORED, []


class _Restore:
    """The merge of one backup into a `memory/` that is in use."""

    def __init__(
        self,
        store: TaskStore,
        theirs: GitRepository,
        manifest: archive.BackupManifest,
        *,
        dry_run: bool,
    ) -> None:
        require_upgraded(store)
        if not dry_run:
            keep.commit_memory(TaskStore(store.request.without_warnings()))
        self._store = store
        self._theirs = theirs
        self._manifest = manifest
        self._dry_run = dry_run
        self._repository = GitRepository(store.environment.memory_dir)
        self._bases = Bases(self._repository)
        self._ours = take_snapshot(self._repository, Place(self._repository.folder))
        self._renamed = find_project_renames(Place(theirs.folder).read(), self._ours.whole)
        self._outside_paths = list_moved_paths(store)
        # A backup of one project includes no state of the whole `memory/`.
        self._is_new_state = not manifest.project and manifest.id not in self._bases.ancestry

    def merge(self, moved: MemoryFiles) -> tuple[str, list[str]]:
        """Merge into `memory/`, and give the places outside it what they have lost.

        `moved` has the backup's files that were kept outside its `memory/`.
        """
        store = self._store
        moved_inside = self._select_inside(moved)
        _fold_in(self._theirs, moved_inside)
        backup = take_snapshot(self._theirs, Place(self._theirs.folder))
        arrival = self._prepare(backup)
        if erased := preview_purges(store, arrival.files):
            require_erasable(self._repository)
        before, after = incoming.plan_arrival(self._ours, arrival)
        if not self._dry_run:
            self._take_in(arrival)
        sources = {**backup.files, **moved}
        sources = {path_after_rename(path, self._renamed): sources[path] for path in sources}
        is_changed = bool(erased) or before.files != after
        for place, filled in _fill_outside_places(store, sources):
            is_changed = True
            if not self._dry_run:
                keep.write_place(store, place, filled, mend=True)
        if count := len(list_merge_conflicts(after)) - len(list_merge_conflicts(before.files)):
            message = f"Both values are kept in {pluralize(count, 'conflict')}."
            store.request.notify(f"{message} `backstory review` lists them.")
        unmerged = [path for path in moved if path not in moved_inside]
        if unmerged and self._is_new_state:
            message = f"Kept outside memory/ here, so only filled in: {join_names(unmerged)}."
            store.request.notify(redact(message))
        return MEMORY_MERGED if is_changed else MEMORY_UNCHANGED, erased

    def _select_inside(self, files: MemoryFiles) -> dict[str, bytes]:
        """Return those of the backup's files that this machine keeps inside `memory/`."""
        return {
            path: content
            for path, content in files.items()
            if not path_after_rename(path, self._renamed).startswith(self._outside_paths)
        }

    def _prepare(self, backup: Snapshot) -> incoming.Incoming:
        """Return the backup with its base. Each record that it has and we miss is wanted back."""
        their_bases, manifest = Bases(self._theirs), self._manifest
        ancestry = list(dict.fromkeys([*their_bases.ancestry, *manifest.ancestry, manifest.id]))
        base = self._bases.choose(set(ancestry).intersection(self._bases.ancestry), their_bases)
        ignored = _find_ignored(self._store, self._theirs)
        files = {path: content for path, content in backup.whole.items() if path not in ignored}
        state = State(ancestry, files)
        arrival = incoming.prepare_incoming(self._store, self._ours.whole, state, base)
        wanted = missing.list_records(self._select_inside(backup.files))
        return arrival._replace(
            ancestry=ancestry if self._is_new_state else (), wanted_ids=missing.collect_ids(wanted)
        )

    def _take_in(self, arrival: incoming.Incoming) -> None:
        """Hold the backup as a base for later ones, and write the merge."""
        if self._is_new_state:
            files = screen_secrets(arrival.files, self._ours.kept, "", notify=lambda _: None)
            self._bases.hold([State(arrival.ancestry, files)], self._store.now)
        incoming.take_in(self._store, arrival, mend=True)
        _copy_other_files(self._store, self._theirs.folder, Purges(self._ours.whole, arrival.files))


def _fill_outside_places(
    store: TaskStore, backup: MemoryFiles
) -> Iterator[tuple[Snapshot, dict[str, bytes]]]:
    """Yield each place outside `memory/` that lacks records of the backup, and its files with them.

    No base is known for these places, so the entries that they have stay as they are.
    """
    memory, *in_repos = keep.take_snapshots(store)
    repo_paths = tuple(f"projects/{snapshot.place.project}/" for snapshot in in_repos)
    own = take_snapshot(GitRepository(memory.place.folder), OwnOrgFiles(store), memory.files)
    own_paths = [
        path
        for path in own.place.list_paths()
        if not path.startswith(repo_paths) and own.place.locate(path).parent.is_dir()
    ]
    # These files have no versions of their own, so only the backup can show that one was cut.
    known = {path: backup[path] for path in own_paths if path in backup}
    files, unreadable = interpret_files(own.files, known)
    own = own._replace(files=files, whole=files, unreadable=unreadable)
    snapshots = [memory, *in_repos, own]
    for number, snapshot in enumerate(snapshots[1:], start=1):
        project = snapshot.place.project
        paths = [p for p in backup if project_name_in_path(p) == project] if project else known
        if not paths:
            continue
        source = scrub_files({path: backup[path] for path in paths}, Purges(memory.files))
        source |= {p: text for p, text in snapshot.files.items() if p.endswith(f"/{PROJECT_FILE}")}
        whole = complete_from(snapshot.whole, source)
        views = [other._replace(whole=whole) if other is snapshot else other for other in snapshots]
        absent = keep.find_missing(store, views)[number]
        wanted = missing.collect_ids(absent) & missing.collect_ids(missing.list_records(source))
        if (filled := missing.bring_back(snapshot.files, whole, wanted)) != snapshot.files:
            yield snapshot, filled


def _read_moved_files(workspace: Path) -> Iterator[tuple[str, bytes]]:
    """Yield the backup's files that were kept outside `memory/`, each by its path in there."""
    names = {
        project_name_key(f.name): f.name
        for f in workspace.glob(f"{archive.MEMORY_MEMBER}/projects/*")
    }
    if (workspace / JOURNAL_PATH).is_file():
        yield JOURNAL_PATH, (workspace / JOURNAL_PATH).read_bytes()
    for file in sorted(workspace.glob(f"{archive.ORG_MEMBER}/*")):
        name = names.get(project_name_key(file.stem), file.stem)
        if file.is_file() and file.suffix in ORG_SUFFIXES:
            yield f"projects/{name}/{name}{file.suffix}", file.read_bytes()
    yield from Place(workspace / archive.REPOSITORIES_MEMBER).read().items()


def _fold_in(theirs: GitRepository, moved: MemoryFiles) -> None:
    """Put files that were kept elsewhere at their usual paths in the backup's `memory/`.

    A backup may not choose where files are written. A file that is there already may hold what
    other machines have sent, so the two are merged. If nothing was ever synced, it is only an old
    copy, and is set aside.
    """
    folder = theirs.folder
    private = {path: (folder / path).read_bytes() for path in moved if (folder / path).is_file()}
    if not any(map(is_push_name, Bases(theirs).ancestry)):
        for path in private.keys() - {path for path in private if private[path] == moved[path]}:
            (folder / path).replace(folder / (path + _UNUSED_SUFFIX))
        private = {}
    for path, content in merge_memory({}, private, moved).items():
        write_atomically(folder / path, content, durable=False)
    if not (folder / MEMORY_FORMAT_FILE).exists():
        write_atomically(folder / MEMORY_FORMAT_FILE, MEMORY_FORMAT_CONTENT, durable=False)


def _find_ignored(store: TaskStore, theirs: GitRepository) -> set[str]:
    """Return the files that git ignores only in the backup, and name those that are not here.

    If a merge brought them in, they could be committed here, and then synced.
    """
    ours = store.environment.memory_dir
    ignored = set(filter(can_sync, theirs.ignored_files()))
    rules = [folder / ".gitignore" for folder in (ours, theirs.folder)]
    if not ignored or (rules[0].is_file() and rules[0].read_bytes() == rules[1].read_bytes()):
        return set()
    if left := [path for path in sorted(ignored) if not os.path.lexists(ours / path)]:
        message = f"Left in the backup, since git ignores them there: {join_names(left)}."
        store.request.notify(redact(message))
    return ignored


def _copy_other_files(store: TaskStore, theirs: Path, purges: Purges) -> None:
    """Copy in the files that hold no records, such as attachments, replacing none of ours."""
    ours = store.environment.memory_dir
    for path, file in _list_files(theirs).items():
        # An editor's copy of a fact may be of one that was purged here.
        is_editors_copy = file.parent.name == scopes.FACTS_SUBFOLDER and not path.startswith(
            HELD_FOLDER
        )
        if can_sync(path) or is_editors_copy or os.path.lexists(ours / path):
            continue
        content = file.read_bytes()
        if not path.startswith(HELD_FOLDER):
            write_atomically(ours / path, scrub(path, content, purges) or content)
        elif any(find_later_work(path.split("/", 2)[2], content, purges)):
            write_atomically(ours / path, content)


def _list_files(memory: Path) -> dict[str, Path]:
    """Return the files under `memory` by their relative POSIX paths, skipping `.git`."""
    files = {}
    for folder, subfolders, filenames in os.walk(memory):
        subfolders[:] = [name for name in subfolders if name != ".git"]
        for name in filenames:
            path = Path(folder, name)
            files[path.relative_to(memory).as_posix()] = path
    return files


def _is_memory_empty(memory: Path) -> bool:
    """Return whether `memory` has no repository, no link and no file but the format marker."""
    if GitRepository(memory).exists or _list_files(memory).keys() - {MEMORY_FORMAT_FILE}:
        return False
    return not any(map(Path.is_symlink, memory.glob("*")))


def _replace_folder(source: Path, target: Path) -> None:
    """Replace `target` with a copy of `source`, renamed into place so it is never half there."""
    temp_folder = target.with_name(f".{target.name}.restoring")
    shutil.rmtree(temp_folder, ignore_errors=True)
    shutil.copytree(source, temp_folder, copy_function=_copy_durably)
    if target.exists():
        shutil.rmtree(target)
    temp_folder.rename(target)


def _copy_durably(source: str, target: str) -> None:
    """Copy a file and its mtime, flushing the contents to disk."""
    write_atomically(Path(target), Path(source).read_bytes())
    archive.copy_mtime(source, target)
