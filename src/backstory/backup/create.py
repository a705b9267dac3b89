"""Copy each store under its lock, and then pack the copies, so that writers wait only briefly."""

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
from backstory.jobs.index import finish_forgetting, run_pending_catch_ups
from backstory.projects.model import list_org_files
from backstory.projects.request_context import RequestContext
from backstory.redaction.user_text import redact
from backstory.store.git import HEAD, GitRepository
from backstory.store.history_db import write_snapshot
from backstory.store.locks import backup_workspace
from backstory.store.request import Request
from backstory.store.transaction import memory_lock, open_history_for_write
from backstory.sync import bases
from backstory.sync.filter import (
    BUNDLE_MEMBER,
    HISTORY_MEMBER,
    JOURNAL_MEMBER,
    SETTINGS_MEMBER,
    list_moved_paths,
)

_SCANNED_AT_MOST = 200_000_000


@dataclass(frozen=True)
class BackupResult:
    path: Path
    bytes: int
    format: int
    sessions: int
    """As `index` counts them."""
    secrets: list[str]
    """The files in it that seem to hold a secret that was typed by hand."""
    left_out: list[str]
    """Each with the reason."""


def create_backup(request: Request, path: Path, *, force: bool) -> BackupResult:
    environment = request.environment
    check_output_path(path, environment, force=force)
    require_readable(environment)
    with backup_workspace(environment, timeout=HISTORY_WRITE_TIMEOUT) as folder:
        copies = _Copies(request, folder)
        copies.history()
        run_pending_catch_ups(environment)
        copies.memory()
        manifest = archive.BackupManifest(
            archive.BACKUP_FORMAT,
            os.urandom(8).hex(),
            to_milliseconds(request.clock()),
            os.path.realpath(environment.home),
            apart=sorted(copies.apart),
            branch=copies.branch,
            digests=copies.digests,
        )
        remove_temp_files(path)
        if force and path.exists():
            path.chmod(PRIVATE_FILE_MODE)  # Its successor is given its mode.
        with atomic_writer(
            path, before_replace=lambda: check_output_path(path, environment, force=force)
        ) as file:
            archive.write_backup_zip(file, folder, manifest)
        secrets = copies.secrets()
    size = path.stat().st_size
    return BackupResult(
        path, size, archive.BACKUP_FORMAT, copies.sessions, secrets, copies.left_out
    )


class _Copies:
    def __init__(self, request: Request, folder: Path) -> None:
        self._request, self._environment, self._folder = request, request.environment, folder
        self._editable: dict[Path, Path] = {}
        self.sessions, self.branch = 0, ""
        self.digests: dict[str, str] = {}
        self.left_out: list[str] = []
        self.apart: set[str] = set()

    def history(self) -> None:
        """With the digest, which is written under the same lock."""
        environment, at = self._environment, RequestContext(self._request)
        with open_history_for_write(environment, timeout=HISTORY_WRITE_TIMEOUT) as db:
            finish_forgetting(db, environment)
            write_snapshot(db, self._folder / HISTORY_MEMBER)
            history = History(db, environment, at.settings)
            self.sessions, homes = (
                sum(history.count_by_agent().values()),
                DigestLocator(at, history),
            )
            folders = {one: one.name for one in default_digest_root(environment).glob("*")}
            folders |= {homes.locate(project).folder: project for project in homes.projects}
            for folder, project in folders.items():
                name = folder.name if folder.parent == default_digest_root(environment) else ""
                if not archive.is_safe_filename(name) or name in self.digests:
                    name = f"moved-{len(self.digests)}"
                for page in DigestFolder(folder).file_stamps():
                    self._copy(folder / page, archive.DIGEST_MEMBER, name, page)
                    self.digests[name] = project
            if (positions := environment.state_dir / "digest.db").exists():
                with closing(sqlite3.connect(positions, timeout=30)) as table:
                    write_snapshot(table, self._folder / archive.STATE_MEMBER / positions.name)

    def memory(self) -> None:
        environment = self._environment
        with memory_lock(self._request):
            self._commit()
            at, repository = RequestContext(self._request), GitRepository(environment.memory_dir)
            directory = at.resolver
            self.apart |= {*list_moved_paths(at), *directory.gaps.folders()}
            self.apart |= set(filter(None, repository.ignored_files()))
            for path in self._files_in(environment.memory_dir, ()):
                self._copy(
                    path, archive.MEMORY_MEMBER, *path.relative_to(environment.memory_dir).parts
                )
            if repository.exists and repository.git("for-each-ref", "--count=1"):
                repository.git("bundle", "create", str(self._folder / BUNDLE_MEMBER), "--all")
                branch = repository.git("symbolic-ref", "-q", HEAD, may_fail=True)
                self.branch = os.fsdecode(branch).strip()
            journal, moved = directory.locations.journal, directory.locations.folder
            if journal != environment.memory_dir / JOURNAL_MEMBER and journal.is_file():
                self._copy(journal, JOURNAL_MEMBER)
            for path in list_org_files(moved) if moved else ():
                if path.is_file() and path.resolve() != journal.resolve():
                    self._copy(path, archive.ORG_MEMBER, path.name)
            for name in directory.project_names:
                if kept := directory.trusted_folder(name):
                    self.left_out.append(redact(f"{kept}: it is kept in its repository"))
            for path in portable_state_files(environment.state_dir):
                target = (
                    self._folder / archive.STATE_MEMBER / path.relative_to(environment.state_dir)
                )
                _copy(path, target)
        if environment.config_file.is_file():
            self._copy(environment.config_file, SETTINGS_MEMBER)

    def _commit(self) -> None:
        """So that a later backup descends from this one, and merges with it cleanly."""
        quiet = self._request.for_maintenance()._replace(notify=lambda _: None)
        with suppress(StoreError):  # The files are copied all the same.
            commit_memory_changes(FactWriter(FactStore(RequestContext(quiet))))
            bases.save_head_as_base(GitRepository(self._environment.memory_dir))

    def secrets(self) -> list[str]:
        return [
            redact(str(path))
            for path, copy in self._editable.items()
            if copy.stat().st_size < _SCANNED_AT_MOST
            and fact_secret_warning(path, copy.read_bytes())
        ]

    def _files_in(self, folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
        """Links are followed, since their targets are not on the other machine."""
        for path in sorted(folder.iterdir()) if folder.is_dir() else ():
            is_draft = path.name.startswith(".#") or path.match(".*.tmp")
            if path.name == ".git" or is_draft:
                continue
            if archive.is_safe_filename(path.name) and path.is_file():
                yield path
            elif (
                archive.is_safe_filename(path.name)
                and path.is_dir()
                and path.resolve() not in above
            ):
                yield from self._files_in(path, (*above, folder.resolve()))
            else:
                self.left_out.append(redact(f"{path}: it cannot be copied as a file"))
                self.apart.add(path.relative_to(self._environment.memory_dir).as_posix())

    def _copy(self, path: Path, *name: str) -> None:
        self._editable[path] = self._folder.joinpath(*name)
        _copy(path, self._editable[path])


def _copy(path: Path, target: Path) -> None:
    make_private_folder(target.parent)
    target.touch(PRIVATE_FILE_MODE)
    shutil.copyfile(path, target)
    archive.copy_mtime(path, target)
