"""Make a backup, of everything or of one project.

Each store is copied under its lock and the copies are zipped afterwards, so that writers wait only
briefly. A store that is read-only is copied as it stands.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from backstory.backup import archive
from backstory.backup.export import check_output_path
from backstory.backup.merge import copy_portable_state
from backstory.core.errors import BadInput, StoreError
from backstory.core.files import (
    PRIVATE_FILE_MODE,
    atomic_writer,
    make_private_folder,
    remove_temp_files,
    require_readable,
    write_atomically,
)
from backstory.core.paths import Environment
from backstory.core.time import to_milliseconds
from backstory.digest.entries import DigestFolder
from backstory.digest.locations import DigestLocator, default_digest_root
from backstory.facts.format import fact_secret_warning, parse_fact
from backstory.history.access import HISTORY_WRITE_TIMEOUT
from backstory.history.extract import extract_project
from backstory.history.reader import History
from backstory.history.withheld import save_off_periods
from backstory.jobs.index import finish_forgetting, run_pending_catch_ups
from backstory.merge.memory import complete_from, is_fact_path
from backstory.merge.projects import project_name_in_path
from backstory.projects import trust
from backstory.projects.model import MEMORY_FORMAT_FILE, PROJECT_FILE, list_org_files
from backstory.records import keep
from backstory.records.bases import Bases, State
from backstory.records.places import JOURNAL_PATH, list_lost_clones, list_moved_paths
from backstory.records.snapshot import Snapshot, screen_secrets, take_snapshot
from backstory.redaction.user_text import redact
from backstory.store.digest_positions import open_digest_positions
from backstory.store.git import HEAD, GitRepository
from backstory.store.history_db import open_history_for_writing, scratch_copy, write_snapshot
from backstory.store.locks import backup_workspace
from backstory.store.redo import write_file
from backstory.store.request import Request
from backstory.store.switch import list_off_periods
from backstory.store.transaction import memory_lock, open_locked_history
from backstory.tasks.archive import list_archive_files
from backstory.tasks.store import TaskStore

_MAX_SECRET_SCAN_BYTES = 200_000_000


@dataclass(frozen=True)
class BackupResult:
    """The backup file that was written, with warnings about its contents."""

    path: Path
    bytes: int
    format: int
    sessions: int
    """The number of sessions, as `index` counts them."""
    secrets: list[str]
    """The backed-up files that seem to hold a secret that was typed by hand."""
    left_out: list[str]
    """The paths that were not backed up, each with the reason."""
    project: str = ""
    """The one project that it holds. Empty if it holds everything."""


def create_backup(
    request: Request, path: Path, *, force: bool, project: str | None
) -> BackupResult:
    """Write everything that cannot be rebuilt, or one project's part of it, to a private file."""
    environment = request.environment
    check_output_path(path, environment, force=force)
    require_readable(environment)
    resolver = TaskStore(request).resolver
    name = resolver.require(resolver.resolve(project)) if project else ""
    with _open_workspace(environment, path) as workspace:
        copier = _StoreCopier(request.for_maintenance(), workspace, name)
        copier.copy_history_and_digests()
        copier.copy_memory_and_settings()
        manifest = archive.BackupManifest(
            format=archive.BACKUP_FORMAT,
            id=copier.id,
            created=to_milliseconds(request.clock()),
            home=os.path.realpath(environment.home),
            branch=copier.branch,
            digests=copier.digest_projects,
            ancestry=copier.ancestry,
            project=name,
        )
        remove_temp_files(path)
        if force and path.exists():
            path.chmod(PRIVATE_FILE_MODE)  # The new file inherits the mode of the one it replaces.
        with atomic_writer(
            path, before_replace=lambda: check_output_path(path, environment, force=force)
        ) as file:
            archive.write_backup_zip(file, workspace, manifest)
        secrets = copier.find_files_with_secrets()
    return BackupResult(
        path=path,
        bytes=path.stat().st_size,
        format=archive.BACKUP_FORMAT,
        sessions=copier.session_count,
        secrets=secrets,
        left_out=copier.left_out,
        project=name,
    )


@contextmanager
def _open_workspace(environment: Environment, target: Path) -> Iterator[Path]:
    """Yield an empty folder in the cache, or beside the backup if the cache is read-only."""
    if _is_writable(environment.cache_dir):
        with backup_workspace(environment, timeout=HISTORY_WRITE_TIMEOUT) as workspace:
            yield workspace
    else:
        with TemporaryDirectory(dir=make_private_folder(target.parent), prefix=".") as folder:
            yield Path(folder)


def _is_writable(path: Path) -> bool:
    """Return whether a file or folder may be written, or if it does not exist, created."""
    return os.access(next(filter(Path.exists, (path, *path.parents))), os.W_OK)


class _StoreCopier:
    """Copies the stores into a workspace laid out like the backup, and notes what it copied."""

    def __init__(self, request: Request, workspace: Path, project: str) -> None:
        self._request = request
        self._environment = environment = request.environment
        self._workspace = workspace
        self._project = project
        stores = (environment.data_dir, environment.state_dir, environment.history_file)
        self._may_write = all(map(_is_writable, stores))
        self._editable_copies: dict[Path, Path] = {}  # By the path of the original.
        self.id = os.urandom(8).hex()
        self.ancestry: list[str] = []
        self.session_count = 0
        self.branch = ""
        self.digest_projects: dict[str, str] = {}  # By the name of the folder under `digest/`.
        self.left_out: list[str] = []

    def copy_history_and_digests(self) -> None:
        """Snapshot the history and copy the digests, which are written under the same lock."""
        environment = self._environment
        store = TaskStore(self._request)
        target = self._workspace / archive.HISTORY_MEMBER
        scratch = self._workspace / "scratch.db"
        if self._may_write:
            opened = open_locked_history(environment, timeout=HISTORY_WRITE_TIMEOUT)
        else:
            opened = scratch_copy(environment.history_file, scratch, timeout=10)
        with opened as db:
            if self._may_write:
                finish_forgetting(db, environment)
            save_off_periods(db, list_off_periods(environment))
            write_snapshot(db, target)
            history = History(db, environment, store.settings)
            self.session_count = sum(history.count_by_agent().values())
            self._copy_digests(DigestLocator(store, history), history)
        if self._project:
            self._cut_history_to_project(store, target.replace(scratch), target)
        for leftover in self._workspace.glob("scratch.db*"):
            leftover.unlink()
        if self._may_write:
            run_pending_catch_ups(environment)

    def copy_memory_and_settings(self) -> None:
        """Copy `memory/`, what is kept outside it, and the portable state and settings."""
        environment = self._environment
        lock: AbstractContextManager[None] = nullcontext()
        with memory_lock(self._request) if self._may_write else lock:
            store = TaskStore(self._request.without_warnings())
            memory, *in_repos = self._commit_and_read(store)
            self._copy_memory_folder()
            if self._project:
                self._add_missing_records(store, memory)
            self._copy_own_org_files(store)
            repository = GitRepository(environment.memory_dir)
            lost = [take_snapshot(repository, p, memory.files) for p in list_lost_clones(store)]
            self._copy_repositories(store, [*in_repos, *lost])
            config = store.resolver.get_config(self._project) if self._project else None
            if config or not self._project:
                state = self._workspace / archive.STATE_MEMBER
                copy_portable_state(environment.state_dir, state, config.id if config else "")
        if environment.config_file.is_file() and not self._project:
            self._copy_editable(environment.config_file, archive.SETTINGS_MEMBER)

    def find_files_with_secrets(self) -> list[str]:
        """Return the original paths of the hand-editable files that seem to hold a secret."""
        return [
            redact(str(path))
            for path, copy in self._editable_copies.items()
            if copy.stat().st_size < _MAX_SECRET_SCAN_BYTES
            and fact_secret_warning(path, copy.read_bytes())
        ]

    def _cut_history_to_project(self, store: TaskStore, whole: Path, target: Path) -> None:
        """Write the project's part of a copy of the archive to `target`."""
        part = whole.with_name("scratch.db.part")
        with (
            closing(open_history_for_writing(whole)) as source,
            closing(open_history_for_writing(part)) as db,
        ):
            extract_project(source, db, self._project, self._environment, store.settings)
            history = History(db, self._environment, store.settings)
            self.session_count = sum(history.count_by_agent().values())
            write_snapshot(db, target)

    def _copy_digests(self, locator: DigestLocator, history: History) -> None:
        """Copy each project's digest, wherever it is stored, and how far each session was read."""
        root = default_digest_root(self._environment)
        projects = {folder: folder.name for folder in root.glob("*")}
        projects |= {locator.locate(project).folder: project for project in locator.projects}
        for folder, project in projects.items():
            name = folder.name if folder.parent == root else ""
            if not archive.is_safe_filename(name) or name in self.digest_projects:
                name = f"moved-{len(self.digest_projects)}"
            if self._project in ("", project):
                for filename in DigestFolder(folder).file_stamps():
                    self._copy_editable(folder / filename, archive.DIGEST_MEMBER, name, filename)
                    self.digest_projects[name] = project
        state_dir = self._environment.state_dir
        if not (state_dir / "digest.db").exists():
            return
        outlines, _ = history.load_outlines()
        sessions = [outline.ref for outline in outlines if outline.project == self._project]
        target = self._workspace / archive.STATE_MEMBER / "digest.db"
        with open_digest_positions(state_dir, as_copy=True) as positions:
            positions.copy_to(target, sessions if self._project else None)

    def _commit_and_read(self, store: TaskStore) -> list[Snapshot]:
        """Commit `memory/`, hold it as a base for restoring, and read all places."""
        bases = Bases(GitRepository(self._environment.memory_dir))
        with suppress(StoreError):  # The files are copied all the same.
            if self._may_write:
                keep.commit_memory(store)
        snapshots = keep.take_snapshots(store)
        self.ancestry = [] if self._project else [*bases.ancestry, self.id]
        with suppress(StoreError):
            if self._may_write and snapshots[0].kept:
                memory = snapshots[0]
                files = screen_secrets(memory.whole, memory.kept, "", notify=lambda _: None)
                ignored = GitRepository(memory.place.folder).ignored_files()
                files = {path: files[path] for path in files if path not in ignored}
                bases.hold([State([*bases.ancestry, self.id], files)], store.now)
                write_file(bases.extend_ancestry([self.id]))
        return snapshots

    def _copy_memory_folder(self) -> None:
        """Copy the files of `memory/`, and for a whole backup bundle its git history."""
        memory_dir = self._environment.memory_dir
        repository = GitRepository(memory_dir)
        if self._project:
            paths = [*self._walk_memory(memory_dir / "projects" / self._project, ancestors=())]
            paths += [memory_dir / MEMORY_FORMAT_FILE] if paths else []
        else:
            paths = [*self._walk_memory(memory_dir, ancestors=())]
        for path in filter(Path.is_file, paths):
            self._copy_editable(path, archive.MEMORY_MEMBER, *path.relative_to(memory_dir).parts)
        if not self._project and repository.exists and repository.git("for-each-ref", "--count=1"):
            repository.git(
                "bundle", "create", str(self._workspace / archive.BUNDLE_MEMBER), "--all"
            )
            self.branch = os.fsdecode(
                repository.git("symbolic-ref", "-q", HEAD, may_fail=True)
            ).strip()

    def _add_missing_records(self, store: TaskStore, memory: Snapshot) -> None:
        """Give the project's files what is missing from them, since no git history goes along."""
        moved_paths = list_moved_paths(store)
        for path, content in memory.whole.items():
            is_ours = project_name_in_path(path) == self._project and not path.startswith(
                moved_paths
            )
            if is_ours and content != memory.files.get(path):
                target = self._workspace / archive.MEMORY_MEMBER / path
                write_atomically(target, content, durable=False)

    def _copy_own_org_files(self, store: TaskStore) -> None:
        """Copy the journal and the Org folder, if the settings have moved them from `memory/`."""
        journal = store.resolver.locations.journal
        is_moved = journal != self._environment.memory_dir / JOURNAL_PATH
        if is_moved and journal.is_file() and not self._project:
            self._copy_editable(journal, JOURNAL_PATH)
        if org_folder := store.resolver.locations.folder:
            boards = list_org_files(org_folder)
            if self._project:
                boards = [
                    b for b in boards if b in store.resolver.private_board_paths(self._project)
                ]
            for board in boards:
                if board.is_file() and board.resolve() != journal.resolve():
                    archives = (p for p in list_archive_files(board) if p.stem == board.stem)
                    for path in (board, *archives):
                        self._copy_editable(path, archive.ORG_MEMBER, path.name)

    def _copy_repositories(self, store: TaskStore, snapshots: list[Snapshot]) -> None:
        """Copy the records of each trusted `.backstory/`, with those that are missing from it."""
        files: dict[str, bytes] = {}
        for snapshot in snapshots:
            if self._project in ("", snapshot.place.project):
                own = {
                    path: content
                    for path, content in snapshot.whole.items()
                    if project_name_in_path(path) and self._is_trusted(store, snapshot, path)
                }
                files = complete_from(files, own)
        for path, content in files.items():
            if not path.endswith(f"/{PROJECT_FILE}"):
                write_atomically(
                    self._workspace / archive.REPOSITORIES_MEMBER / path, content, durable=False
                )

    def _is_trusted(self, store: TaskStore, snapshot: Snapshot, path: str) -> bool:
        """Return whether a repository's file needs no `trust`. Restored, it gets none."""
        folder, name = snapshot.place.folder, path.rpartition("/")[2]
        content = snapshot.on_disk.get(path, snapshot.whole[path])
        is_trusted = True
        if name == trust.IDENTITY_FILE:
            is_trusted = store.resolver.trust.is_file_trusted(folder / name, folder)
        elif is_fact_path(path):
            with suppress(BadInput):
                trusted_hash = store.resolver.trust.fact_hashes(folder).get(name)
                is_pinned = parse_fact(content, scope="", slug="").pinned
                is_trusted = not is_pinned or trusted_hash == trust.content_sha256(content)
        if not is_trusted:
            self.left_out.append(
                redact(f"{snapshot.place.locate(path)}: it needs `backstory trust`")
            )
        return is_trusted

    def _walk_memory(self, folder: Path, ancestors: tuple[Path, ...]) -> Iterator[Path]:
        """Yield the files to copy under `folder`, and note those that cannot be copied.

        Links are followed, since their targets are not on the other machine. A link back to one
        of the `ancestors` is left out. `.git` and temporary files are skipped silently.
        """
        if not folder.is_dir():
            return
        for path in sorted(folder.iterdir()):
            is_temporary = path.name.startswith(".#") or path.match(".*.tmp")
            if path.name == ".git" or is_temporary:
                continue
            is_safe = archive.is_safe_filename(path.name)
            if is_safe and path.is_file():
                yield path
            elif is_safe and path.is_dir() and path.resolve() not in ancestors:
                yield from self._walk_memory(path, (*ancestors, folder.resolve()))
            else:
                self.left_out.append(redact(f"{path}: it cannot be copied as a file"))

    def _copy_editable(self, path: Path, *member_parts: str) -> None:
        """Copy a file that people edit into the workspace, and list it for the secret scan."""
        target = self._workspace.joinpath(*member_parts)
        self._editable_copies[path] = target
        make_private_folder(target.parent)
        target.touch(PRIVATE_FILE_MODE)
        shutil.copyfile(path, target)
        archive.copy_mtime(path, target)
