"""Make a backup.

Each store is copied under its lock and the copies are zipped afterwards, so that writers wait only
briefly.
"""

import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from backstory.backup import archive
from backstory.backup.export import check_output_path
from backstory.backup.merge import portable_state_files
from backstory.core.errors import StoreError
from backstory.core.files import (
    PRIVATE_FILE_MODE,
    atomic_writer,
    make_private_folder,
    remove_temp_files,
    require_readable,
)
from backstory.core.time import to_milliseconds
from backstory.digest.entries import DigestFolder
from backstory.digest.locations import DigestLocator, default_digest_root
from backstory.facts.format import fact_secret_warning
from backstory.facts.store import FactStore
from backstory.facts.writer import FactWriter, commit_memory_changes
from backstory.history.access import HISTORY_WRITE_TIMEOUT
from backstory.history.reader import History
from backstory.history.withheld import save_off_periods
from backstory.jobs.index import finish_forgetting, run_pending_catch_ups
from backstory.projects.model import list_org_files
from backstory.projects.request_context import RequestContext
from backstory.redaction.user_text import redact
from backstory.store.git import HEAD, GitRepository
from backstory.store.history_db import write_snapshot
from backstory.store.locks import backup_workspace
from backstory.store.request import Request
from backstory.store.switch import list_off_periods
from backstory.store.transaction import memory_lock, open_locked_history
from backstory.sync import bases
from backstory.sync.filter import (
    BUNDLE_MEMBER,
    HISTORY_MEMBER,
    JOURNAL_MEMBER,
    SETTINGS_MEMBER,
    list_moved_paths,
)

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


def create_backup(request: Request, path: Path, *, force: bool) -> BackupResult:
    """Write everything that cannot be rebuilt to a private ZIP file at `path`."""
    environment = request.environment
    check_output_path(path, environment, force=force)
    require_readable(environment)
    with backup_workspace(environment, timeout=HISTORY_WRITE_TIMEOUT) as workspace:
        copier = _StoreCopier(request, workspace)
        copier.copy_history_and_digests()
        run_pending_catch_ups(environment)
        copier.copy_memory_and_settings()
        manifest = archive.BackupManifest(
            format=archive.BACKUP_FORMAT,
            id=os.urandom(8).hex(),
            created=to_milliseconds(request.clock()),
            home=os.path.realpath(environment.home),
            apart=sorted(copier.stored_elsewhere),
            branch=copier.branch,
            digests=copier.digest_projects,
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
    )


class _StoreCopier:
    """Copies the stores into a workspace laid out like the backup, and notes what it copied."""

    def __init__(self, request: Request, workspace: Path) -> None:
        self._request = request
        self._environment = request.environment
        self._workspace = workspace
        self._editable_copies: dict[Path, Path] = {}  # By the path of the original.
        self.session_count = 0
        self.branch = ""
        self.digest_projects: dict[str, str] = {}  # By the name of the folder under `digest/`.
        self.left_out: list[str] = []
        self.stored_elsewhere: set[str] = set()

    def copy_history_and_digests(self) -> None:
        """Snapshot the history and copy the digests, which are written under the same lock."""
        environment = self._environment
        ctx = RequestContext(self._request)
        with open_locked_history(environment, timeout=HISTORY_WRITE_TIMEOUT) as db:
            finish_forgetting(db, environment)
            save_off_periods(db, list_off_periods(environment))
            write_snapshot(db, self._workspace / HISTORY_MEMBER)
            history = History(db, environment, ctx.settings)
            self.session_count = sum(history.count_by_agent().values())
            self._copy_digests(DigestLocator(ctx, history))

    def copy_memory_and_settings(self) -> None:
        """Copy `memory/`, the moved Org files, the portable parts of `state/` and the settings."""
        environment = self._environment
        with memory_lock(self._request):
            self._commit_memory()
            ctx = RequestContext(self._request)
            self._copy_memory_folder(ctx)
            self._copy_moved_org_files(ctx)
            for project in ctx.resolver.project_names:
                if folder := ctx.resolver.trusted_folder(project):
                    self.left_out.append(redact(f"{folder}: it is kept in its repository"))
            for path in portable_state_files(environment.state_dir):
                name = path.relative_to(environment.state_dir)
                _copy_privately(path, self._workspace / archive.STATE_MEMBER / name)
        if environment.config_file.is_file():
            self._copy_editable(environment.config_file, SETTINGS_MEMBER)

    def find_files_with_secrets(self) -> list[str]:
        """Return the original paths of the hand-editable files that seem to hold a secret."""
        return [
            redact(str(path))
            for path, copy in self._editable_copies.items()
            if copy.stat().st_size < _MAX_SECRET_SCAN_BYTES
            and fact_secret_warning(path, copy.read_bytes())
        ]

    def _copy_digests(self, locator: DigestLocator) -> None:
        """Copy each project's digest, wherever it is stored, and snapshot `digest.db`."""
        root = default_digest_root(self._environment)
        projects = {folder: folder.name for folder in root.glob("*")}
        projects |= {locator.locate(project).folder: project for project in locator.projects}
        for folder, project in projects.items():
            name = folder.name if folder.parent == root else ""
            if not archive.is_safe_filename(name) or name in self.digest_projects:
                name = f"moved-{len(self.digest_projects)}"
            for filename in DigestFolder(folder).file_stamps():
                self._copy_editable(folder / filename, archive.DIGEST_MEMBER, name, filename)
                self.digest_projects[name] = project
        positions_file = self._environment.state_dir / "digest.db"
        if positions_file.exists():
            with closing(sqlite3.connect(positions_file, timeout=30)) as db:
                write_snapshot(db, self._workspace / archive.STATE_MEMBER / positions_file.name)

    def _commit_memory(self) -> None:
        """Commit `memory/`, so that a later backup descends from this one and merges cleanly."""
        quiet_request = self._request.for_maintenance()._replace(notify=lambda _: None)
        with suppress(StoreError):  # The files are copied all the same.
            commit_memory_changes(FactWriter(FactStore(RequestContext(quiet_request))))
            bases.save_head_as_base(GitRepository(self._environment.memory_dir))

    def _copy_memory_folder(self, ctx: RequestContext) -> None:
        """Copy the files of `memory/`, bundle its git history, and note what is kept elsewhere."""
        memory_dir = self._environment.memory_dir
        repository = GitRepository(memory_dir)
        self.stored_elsewhere |= {*list_moved_paths(ctx), *ctx.resolver.gaps.folders()}
        self.stored_elsewhere |= set(filter(None, repository.ignored_files()))
        for path in self._walk_memory(memory_dir, ancestors=()):
            self._copy_editable(path, archive.MEMORY_MEMBER, *path.relative_to(memory_dir).parts)
        if repository.exists and repository.git("for-each-ref", "--count=1"):
            repository.git("bundle", "create", str(self._workspace / BUNDLE_MEMBER), "--all")
            branch = repository.git("symbolic-ref", "-q", HEAD, may_fail=True)
            self.branch = os.fsdecode(branch).strip()

    def _copy_moved_org_files(self, ctx: RequestContext) -> None:
        """Copy the journal and the Org folder, if the settings have moved them from `memory/`."""
        journal = ctx.resolver.locations.journal
        if journal != self._environment.memory_dir / JOURNAL_MEMBER and journal.is_file():
            self._copy_editable(journal, JOURNAL_MEMBER)
        if org_folder := ctx.resolver.locations.folder:
            for path in list_org_files(org_folder):
                if path.is_file() and path.resolve() != journal.resolve():
                    self._copy_editable(path, archive.ORG_MEMBER, path.name)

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
                self.stored_elsewhere.add(path.relative_to(self._environment.memory_dir).as_posix())

    def _copy_editable(self, path: Path, *member_parts: str) -> None:
        """Copy a file that people edit into the workspace, and list it for the secret scan."""
        target = self._workspace.joinpath(*member_parts)
        self._editable_copies[path] = target
        _copy_privately(path, target)


def _copy_privately(source: Path, target: Path) -> None:
    """Copy a file and its mtime to a path that only the owner can read."""
    make_private_folder(target.parent)
    target.touch(PRIVATE_FILE_MODE)
    shutil.copyfile(source, target)
    archive.copy_mtime(source, target)
