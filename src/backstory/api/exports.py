"""`Backstory.exports`: the board and sessions as files, and backups."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from backstory.api.base import OwnerAPI
from backstory.api.search import annotate_conversation
from backstory.backup.export import (
    check_output_path,
    render_task_pages,
    session_to_html,
    session_to_markdown,
    write_export_files,
)
from backstory.core.errors import BadInput, StoreError
from backstory.core.files import atomic_writer
from backstory.history.access import open_history_as_owner
from backstory.history.conversation import load_conversation

if TYPE_CHECKING:
    from backstory.backup.create import BackupResult
    from backstory.backup.restore import RestoreResult
    from backstory.importers.run import ImportResult


EXPORT_FORMATS = ("markdown", "html")


@dataclass(frozen=True)
class ExportedBoard:
    """The Markdown files that a project's tasks were exported to."""

    project: str
    folder: Path
    files: list[Path]


@dataclass(frozen=True)
class ExportedSession:
    """A session as a document, with the path that it was written to, if any."""

    ref: str
    format: str
    path: Path | None
    text: str


@dataclass(frozen=True)
class StreamedSession:
    """An `ExportedSession` whose text `render` yields in pieces."""

    ref: str
    format: str
    path: Path | None
    render: Callable[[], Iterator[str]]


class ExportsAPI(OwnerAPI):
    """Exports and backups. `force` allows a method to overwrite a file that is in the way."""

    def board(self, folder: str | os.PathLike[str], *, force: bool = False) -> ExportedBoard:
        """Write a Markdown file for each of the project's tasks. Other files are left alone."""
        store = self._open_store()
        target = self._resolve_path(folder)
        if target.exists() and not target.is_dir():
            raise BadInput(f"{target} is not a folder.")
        board = store.get_board(store.project)
        texts = render_task_pages(store.build_graph(board), store.get_claims(board.project))
        pages = {target / name: text for name, text in texts.items()}
        write_export_files(pages, store.environment, force=force)
        return ExportedBoard(board.project, target, list(pages))

    def session(
        self,
        ref: str,
        *,
        format: str | None = None,
        output: str | os.PathLike[str] | None = None,
        force: bool = False,
    ) -> ExportedSession:
        """Render a session as `markdown` or `html`, and write it to `output` if that is given.

        The default format is HTML if `output` has that extension, and otherwise Markdown.
        """
        export = self.stream_session(ref, format=format, output=output, force=force)
        return ExportedSession(export.ref, export.format, export.path, "".join(export.render()))

    def stream_session(
        self,
        ref: str,
        *,
        format: str | None = None,
        output: str | os.PathLike[str] | None = None,
        force: bool = False,
    ) -> StreamedSession:
        """Do what `session` does, without ever holding the whole text in memory."""
        path = None if output is None else self._resolve_path(output)
        if not format:
            format = "html" if path and path.suffix.lower() in (".html", ".htm") else "markdown"
        if format not in EXPORT_FORMATS:
            raise BadInput(f"Unknown format {format!r}. Choose from {', '.join(EXPORT_FORMATS)}.")
        with open_history_as_owner(self._request) as history:
            shown = annotate_conversation(self._request, load_conversation(history, ref, None))
        to_pieces = session_to_html if format == "html" else session_to_markdown
        render = partial(to_pieces, shown.session, shown.messages, shown.superseded_by)
        if path and not _holds_text(path, render()):
            check_output_path(path, self._request.environment, force=force)
            with atomic_writer(path, durable=path.exists()) as file:
                file.writelines(piece.encode(errors="replace") for piece in render())
        return StreamedSession(shown.session.ref, format, path, render)

    def backup(
        self, file: str | os.PathLike[str], *, force: bool = False, project: str | None = None
    ) -> BackupResult:
        """Write all the data that cannot be rebuilt to one file, which only the user can read.

        With `project`, the file has that project's sessions, tasks, facts and digest alone.
        """
        from backstory.backup.create import create_backup

        with _wrap_sqlite_errors("The backup was not made"):
            return create_backup(
                self._request, self._resolve_path(file), force=force, project=project
            )

    def restore(self, file: str | os.PathLike[str], *, dry_run: bool = False) -> RestoreResult:
        """Merge a backup into the data here. What the backup had forgotten is erased here too."""
        from backstory.backup.restore import restore_backup

        with _wrap_sqlite_errors("The restore stopped, and can be run again"):
            return restore_backup(self._request, self._resolve_path(file), dry_run=dry_run)

    def _resolve_path(self, typed_path: str | os.PathLike[str]) -> Path:
        """Make a path absolute, expanding `~`, without following a symlink at its end."""
        text = os.fspath(typed_path)
        if not text:
            raise BadInput("The path is empty.")
        path = Path(self._request.cwd or ".", self._request.environment.expand_user(text))
        return path.parent.resolve() / path.name


def import_backup(
    exports: ExportsAPI, file: str | os.PathLike[str], *, dry_run: bool
) -> ImportResult:
    """Restore a backup, and report the result in the form of an import."""
    from backstory.backup.memory import MEMORY_MERGED, MEMORY_RESTORED
    from backstory.importers.registry import BACKUP_TOOL
    from backstory.importers.run import ADDED, UPDATED, ImportedItem, ImportResult

    result = exports.restore(file, dry_run=dry_run)
    sessions = result.sessions
    make_item = partial(ImportedItem, place="")
    items = [make_item("session", title=ref, ref=ref) for ref in sessions.added]
    items += [make_item("session", title=ref, ref=ref, change=UPDATED) for ref in sessions.extended]
    if change := {MEMORY_RESTORED: ADDED, MEMORY_MERGED: UPDATED}.get(result.memory):
        items.append(make_item("memory", title="Tasks, captures and facts", change=change))
    items += [make_item("setting", title=key) for key in result.settings]
    verb = "would be" if dry_run else "was"
    warnings = [f"{ref} {verb} erased here." for ref in (*sessions.erased, *result.erased)]
    warnings += [f"{key} is not set, since {why}." for key, why in result.settings_left.items()]
    return ImportResult(
        BACKUP_TOOL, result.path, dry_run, items, known=sessions.unchanged, remarks=warnings
    )


@contextmanager
def _wrap_sqlite_errors(message: str) -> Iterator[None]:
    """Turn an SQLite error into a `StoreError` that begins with `message`."""
    try:
        yield
    except sqlite3.Error as error:
        raise StoreError(f"{message}: {error}.") from error


def _holds_text(path: Path, pieces: Iterator[str]) -> bool:
    """Return whether a file exists, and holds exactly the text that these pieces make."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        encoded = (piece.encode(errors="replace") for piece in pieces)
        return all(file.read(len(piece)) == piece for piece in encoded) and not file.read(1)
