"""Copy each store under its lock, and then pack the copies, so that writers wait only briefly."""

import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from backstory.actions import writer
from backstory.actions.archive import WRITE_WAIT_SECONDS
from backstory.actions.digests.homes import Homes, default_root
from backstory.actions.exports.outputs import require_free
from backstory.actions.facts.committing import commit_folder
from backstory.actions.facts.shelves import Shelves
from backstory.actions.facts.writing import Writer
from backstory.actions.indexing import serve_requests
from backstory.actions.locking import memory_lock
from backstory.actions.rebuilding import finish_forgetting
from backstory.actions.request import Request
from backstory.actions.standpoint import Standpoint
from backstory.actions.syncing import bases, screening
from backstory.base.access import require_readable
from backstory.base.errors import StoreError
from backstory.base.files import PRIVATE_FILE, make_private_folder, remove_drafts, replacing
from backstory.base.redaction.texts import safe
from backstory.base.times import to_milliseconds
from backstory.base.versions.repository import HEAD, Repository
from backstory.digest.folder import Folder
from backstory.facts.files import secret_in
from backstory.history.database import write_snapshot
from backstory.history.sessions import History
from backstory.transfer.backup import archive, state
from backstory.transfer.backup.workspace import workspace
from backstory.work.locations import org_files

_SCANNED_AT_MOST = 200_000_000


@dataclass(frozen=True)
class Backup:
    path: Path
    bytes: int
    format: int
    sessions: int
    """As `index` counts them."""
    secrets: list[str]
    """The files in it that seem to hold a secret that was typed by hand."""
    left_out: list[str]
    """Each with the reason."""


def back_up(request: Request, path: Path, *, force: bool) -> Backup:
    environment = request.environment
    require_free(path, environment, force=force)
    require_readable(environment)
    with workspace(environment, wait=WRITE_WAIT_SECONDS) as folder:
        copies = _Copies(request, folder)
        copies.history()
        serve_requests(environment)
        copies.memory()
        manifest = archive.Manifest(
            archive.FORMAT,
            os.urandom(8).hex(),
            to_milliseconds(request.clock()),
            os.path.realpath(environment.home),
            apart=sorted(copies.apart),
            branch=copies.branch,
            digests=copies.digests,
        )
        remove_drafts(path)
        if force and path.exists():
            path.chmod(PRIVATE_FILE)  # Its successor is given its mode.
        with replacing(
            path, last_check=lambda: require_free(path, environment, force=force)
        ) as file:
            archive.write(file, folder, manifest)
        secrets = copies.secrets()
    size = path.stat().st_size
    return Backup(path, size, archive.FORMAT, copies.sessions, secrets, copies.left_out)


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
        environment, at = self._environment, Standpoint(self._request)
        with writer.writing(environment, wait=WRITE_WAIT_SECONDS) as db:
            finish_forgetting(db, environment)
            write_snapshot(db, self._folder / archive.HISTORY)
            history = History(db, environment, at.settings)
            self.sessions, homes = sum(history.count_by_agent().values()), Homes(at, history)
            folders = {one: one.name for one in default_root(environment).glob("*")}
            folders |= {homes.of(project).folder: project for project in homes.projects}
            for folder, project in folders.items():
                name = folder.name if folder.parent == default_root(environment) else ""
                if not archive.is_name(name) or name in self.digests:
                    name = f"moved-{len(self.digests)}"
                for page in Folder(folder).stamps():
                    self._copy(folder / page, archive.DIGEST, name, page)
                    self.digests[name] = project
            if (positions := environment.state / "digest.db").exists():
                with closing(sqlite3.connect(positions, timeout=30)) as table:
                    write_snapshot(table, self._folder / archive.STATE / positions.name)

    def memory(self) -> None:
        environment = self._environment
        with memory_lock(self._request):
            self._commit()
            at, repository = Standpoint(self._request), Repository(environment.memory)
            directory = at.directory
            self.apart |= {*screening.moved_out(at), *directory.gaps.folders()}
            self.apart |= set(filter(None, repository.ignored()))
            for path in self._files_in(environment.memory, ()):
                self._copy(path, archive.MEMORY, *path.relative_to(environment.memory).parts)
            if repository.exists and repository.git("for-each-ref", "--count=1"):
                repository.git("bundle", "create", str(self._folder / archive.BUNDLE), "--all")
                branch = repository.git("symbolic-ref", "-q", HEAD, may_fail=True)
                self.branch = os.fsdecode(branch).strip()
            journal, moved = directory.locations.journal, directory.locations.folder
            if journal != environment.memory / archive.JOURNAL and journal.is_file():
                self._copy(journal, archive.JOURNAL)
            for path in org_files(moved) if moved else ():
                if path.is_file() and path.resolve() != journal.resolve():
                    self._copy(path, archive.ORG, path.name)
            for name in directory.names:
                if kept := directory.repository_folder(name):
                    self.left_out.append(safe(f"{kept}: it is kept in its repository"))
            for path in state.carried(environment.state):
                target = self._folder / archive.STATE / path.relative_to(environment.state)
                _copy(path, target)
        if environment.config_file.is_file():
            self._copy(environment.config_file, archive.SETTINGS)

    def _commit(self) -> None:
        """So that a later backup descends from this one, and merges with it cleanly."""
        quiet = self._request.for_upkeep()._replace(notify=lambda _: None)
        with suppress(StoreError):  # The files are copied all the same.
            commit_folder(Writer(Shelves(Standpoint(quiet))))
            bases.keep_head(Repository(self._environment.memory))

    def secrets(self) -> list[str]:
        return [
            safe(str(path))
            for path, copy in self._editable.items()
            if copy.stat().st_size < _SCANNED_AT_MOST and secret_in(path, copy.read_bytes())
        ]

    def _files_in(self, folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
        """Links are followed, since their targets are not on the other machine."""
        for path in sorted(folder.iterdir()) if folder.is_dir() else ():
            is_draft = path.name.startswith(".#") or path.match(".*.tmp")
            if path.name == ".git" or is_draft:
                continue
            if archive.is_name(path.name) and path.is_file():
                yield path
            elif archive.is_name(path.name) and path.is_dir() and path.resolve() not in above:
                yield from self._files_in(path, (*above, folder.resolve()))
            else:
                self.left_out.append(safe(f"{path}: it cannot be copied as a file"))
                self.apart.add(path.relative_to(self._environment.memory).as_posix())

    def _copy(self, path: Path, *name: str) -> None:
        self._editable[path] = self._folder.joinpath(*name)
        _copy(path, self._editable[path])


def _copy(path: Path, target: Path) -> None:
    make_private_folder(target.parent)
    target.touch(PRIVATE_FILE)
    shutil.copyfile(path, target)
    archive.copy_time(path, target)
