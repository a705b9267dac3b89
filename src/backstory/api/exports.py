"""`Backstory.exports`: the board and sessions as files, and backups. All are the owner's alone."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from backstory.api.search import annotate_conversation
from backstory.backup.export import (
    render_task_pages,
    session_to_html,
    session_to_markdown,
    write_export_files,
)
from backstory.backup.restore import MEMORY_MERGED, MEMORY_RESTORED
from backstory.core.errors import BadInput, StoreError
from backstory.history.access import load_conversation, open_history_as_owner
from backstory.importers.registry import BACKUP_TOOL
from backstory.importers.run import ADDED, UPDATED, ImportedItem, ImportResult
from backstory.store.request import Request
from backstory.tasks.store import TaskStore

if TYPE_CHECKING:
    from backstory.backup.create import BackupResult
    from backstory.backup.restore import RestoreResult


EXPORT_FORMATS = ("markdown", "html")


@dataclass(frozen=True)
class ExportedBoard:
    project: str
    folder: Path
    files: list[Path]


@dataclass(frozen=True)
class ExportedSession:
    ref: str
    format: str
    path: Path | None
    text: str


class ExportsAPI:
    def __init__(self, request: Request) -> None:
        request.require_owner()
        self._request = request

    def board(self, folder: str | os.PathLike[str], *, force: bool = False) -> ExportedBoard:
        """One Markdown file for each of the project's tasks. Other files there are left alone."""
        desk, target = TaskStore(self._request), self._path(folder)
        if target.exists() and not target.is_dir():
            raise BadInput(f"{target} is not a folder.")
        board = desk.get_board(desk.project)
        texts = render_task_pages(desk.build_graph(board), desk.get_claims(board.project))
        pages = {target / name: text for name, text in texts.items()}
        write_export_files(pages, desk.environment, force=force)
        return ExportedBoard(board.project, target, list(pages))

    def session(
        self,
        ref: str,
        *,
        format: str | None = None,
        output: str | os.PathLike[str] | None = None,
        force: bool = False,
    ) -> ExportedSession:
        """Without a `format`, the ending of `output` decides, and else it is Markdown."""
        path = None if output is None else self._path(output)
        is_page = path and path.suffix.lower() in (".html", ".htm")
        if (format := format or ("html" if is_page else "markdown")) not in EXPORT_FORMATS:
            raise BadInput(f"Unknown format {format!r}. Choose from {', '.join(EXPORT_FORMATS)}.")
        with open_history_as_owner(self._request) as history:
            found = annotate_conversation(self._request, load_conversation(history, ref, None))
        render = session_to_html if format == "html" else session_to_markdown
        text = render(found.session, found.messages, found.superseded_by)
        if path:
            write_export_files({path: text}, self._request.environment, force=force)
        return ExportedSession(found.session.ref, format, path, text)

    def backup(self, file: str | os.PathLike[str], *, force: bool = False) -> BackupResult:
        """All that cannot be rebuilt, in one private file."""
        from backstory.backup.create import create_backup

        with _naming_failure("The backup was not made"):
            return create_backup(self._request, self._path(file), force=force)

    def restore(self, file: str | os.PathLike[str], *, dry_run: bool = False) -> RestoreResult:
        """Merges with what is here. The backup's tombstones erase here too."""
        from backstory.backup.restore import restore_backup

        with _naming_failure("The restore stopped, and can be run again"):
            return restore_backup(self._request, self._path(file), dry_run=dry_run)

    def _path(self, given: str | os.PathLike[str]) -> Path:
        if not (name := os.fspath(given)):
            raise BadInput("The path is empty.")
        path = Path(self._request.cwd or ".", self._request.environment.expand_user(name))
        return path.parent.resolve() / path.name


@contextmanager
def _naming_failure(what: str) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise StoreError(f"{what}: {error}.") from error


# A restore, reported as an import is.


def import_backup(
    exports: ExportsAPI, file: str | os.PathLike[str], *, dry_run: bool
) -> ImportResult:
    done = exports.restore(file, dry_run=dry_run)
    sessions = done.sessions
    items = [ImportedItem("session", "", ref, ref) for ref in sessions.added]
    items += [ImportedItem("session", "", ref, ref, UPDATED) for ref in sessions.extended]
    if change := {MEMORY_RESTORED: ADDED, MEMORY_MERGED: UPDATED}.get(done.memory):
        items.append(ImportedItem("memory", "", "Tasks, captures and facts", change=change))
    items += [ImportedItem("setting", "", key) for key in done.settings]
    verb = "would be" if dry_run else "was"
    remarks = [f"{ref} {verb} erased here." for ref in (*sessions.erased, *done.erased)]
    remarks += [f"{key} is not set, since {why}." for key, why in done.settings_left.items()]
    return ImportResult(BACKUP_TOOL, done.path, dry_run, items, sessions.unchanged, remarks=remarks)
