"""Keep the memory index in step with the Org files of tasks, captures and the journal."""

import json
import sqlite3
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import Path

from backstory.core.errors import BackstoryError
from backstory.core.text import replace_surrogates, shorten_line
from backstory.core.time import to_milliseconds
from backstory.facts.index import FactIndex
from backstory.facts.store import FactStore
from backstory.org.files import OrgFile, load_org_file, org_checksum, read_org_bytes
from backstory.org.heading import parse_org_time
from backstory.redaction.user_text import redact
from backstory.store.memory_index import (
    DIGEST_SOURCE_PREFIX,
    IndexDocument,
    IndexRow,
    MemoryIndex,
    SourceContents,
    open_memory_index,
)
from backstory.tasks import archive, captures, dates, journal, steps
from backstory.tasks.board import Board, load_board
from backstory.tasks.entries import NEXT, OUTCOME_LABEL, OrgCapture, OrgTask
from backstory.tasks.fields import Kind, searched_texts
from backstory.tasks.model import capture_turn
from backstory.tasks.store import TaskStore

JOURNAL_SOURCE = ""
"""Stands for the journal where a project's name is expected."""


def index_changed_boards(store: TaskStore) -> None:
    """Update the memory index for the boards that `store` has written.

    A database or disk error is ignored, since the next reader brings the index up to date.
    """
    if not store.changed_projects:
        return
    with suppress(sqlite3.Error, OSError), open_memory_index(store.environment.cache_dir) as index:
        for project, before in store.changed_projects.items():
            if not before or not _patch_board(store, index, before, store.get_board(project)):
                _refresh_sources(store, index, [project])
        if None in store.changed_projects.values():  # A rename or a change of trust moves facts.
            store.reload_projects()
            with suppress(BackstoryError):
                FactIndex(index).refresh(FactStore(store).all_folders(), drop_others=True)


def try_refresh_memory_index(store: TaskStore) -> None:
    """Reindex the facts, boards and journal that have changed on disk, ignoring any failure."""
    with (
        suppress(sqlite3.Error, OSError, BackstoryError),
        open_memory_index(store.environment.cache_dir) as index,
    ):
        FactIndex(index).refresh(FactStore(store).all_folders(), drop_others=True)
        refresh_board_index(store, index)


def refresh_board_index(store: TaskStore, index: MemoryIndex, project: str | None = None) -> None:
    """Reindex a project's board if it has changed, or by default every board and the journal."""
    projects = [project] if project else [*store.resolver.project_names, JOURNAL_SOURCE]
    _refresh_sources(store, index, projects, drop_others=not project)


def _patch_board(store: TaskStore, index: MemoryIndex, before: Board, after: Board) -> bool:
    """Index only the entries that an edit changed. Return False if the index is not at `before`."""
    old = before.positions.keys()
    new = after.positions.keys()
    removed = _searchable_by_ref(old - new)
    added = _build_contents(after.project, after.file, new - old, board=after)
    source = replace_surrogates(after.project)
    archives = archive.archive_checksum(store.list_archive_files(after.file.path))
    added = added._replace(content_hash=after.file.checksum + archives)
    return index.patch_source(source, before.file.checksum + archives, removed, added)


def _refresh_sources(
    store: TaskStore, index: MemoryIndex, projects: Iterable[str], *, drop_others: bool = False
) -> None:
    """Reindex each project's Org file whose checksum has changed. Report and drop unreadable ones.

    `drop_others` also drops the Org files of all other projects from the index.
    """
    indexed_checksums = index.load_source_hashes()
    projects_by_source = {replace_surrogates(project): project for project in projects}
    for source, project in projects_by_source.items():
        try:
            resolver = store.resolver
            path = resolver.board_path(project) if project else resolver.locations.journal
            board = store.loaded_boards.get(project)  # Without one, the file is only hashed.
            checksum = board.file.checksum if board else org_checksum(read_org_bytes(path))
            if project:
                checksum += archive.archive_checksum(store.list_archive_files(path))
            if indexed_checksums.get(source) != checksum:
                index.update_source(source, partial(_read_source, store, project, path))
        except BackstoryError as error:
            store.request.notify(f"Not searched: {error}")
            if source in indexed_checksums:
                index.drop_source(source)
    if drop_others:
        for source in indexed_checksums.keys() - projects_by_source.keys():
            if not source.startswith(DIGEST_SOURCE_PREFIX):
                index.drop_source(source)


def _searchable_by_ref(entries: Iterable[OrgTask | OrgCapture]) -> dict[str, OrgTask | OrgCapture]:
    """Return all the tasks and the active captures, keyed by `task:ID` or `capture:ID`."""
    return {
        f"{'task' if isinstance(entry, OrgTask) else 'capture'}:{entry.id}": entry
        for entry in entries
        if isinstance(entry, OrgTask) or entry.is_active
    }


def _read_source(store: TaskStore, project: str, path: Path) -> SourceContents:
    """Parse a project's board and archives, or the journal if `project` is empty, for indexing."""
    if project:
        from backstory.facts.tombstones import Tombstones

        board = load_board(project, path)
        paths = store.list_archive_files(path)
        checksum = board.file.checksum + archive.archive_checksum(paths)
        archived = archive.read_archived_tasks(board, paths, store.request.notify)
        # A checkout can put a purged capture back, and only the next job erases it again.
        purged_ids = Tombstones(store.environment.memory_dir).purged.ids
        entries = [entry for entry in board.positions if f"capture:{entry.id}" not in purged_ids]
        entries += archived.values()
        contents = _build_contents(project, board.file, entries, board=board)
        return contents._replace(content_hash=checksum)
    file = load_org_file(path)
    times = {entry: parse_org_time(time) for entry, time in journal.iter_entries(file.outline)}
    return _build_contents(project, file, times.keys(), journal_times=times)


def _build_contents(
    project: str,
    file: OrgFile,
    entries: Iterable[OrgTask | OrgCapture],
    *,
    journal_times: Mapping[OrgCapture, datetime | None] | None = None,
    board: Board | None = None,
) -> SourceContents:
    """Return the entries' fingerprints, with a function that builds an entry's redacted document.

    An entry that has no time of its own gets the file's.
    """
    searchable = _searchable_by_ref(entries)
    times = journal_times or {}
    file_time = int(file.path.stat().st_mtime * 1000) if file.content else 0

    def build_document(ref: str) -> IndexDocument:
        entry = searchable[ref]
        title, heading = entry.title, entry.heading
        cites = overrules = ""
        starts = ends = ""
        if isinstance(entry, OrgTask):
            entry_type, time, owner = entry.state, entry.created, project
            text = _join_task_text(entry)
            detail = redact(
                "; ".join(filter(None, [_describe_progress(entry), *_list_dates(entry)]))
            )
            if deadlines := dates.list_deadlines(entry):
                starts = min(date.warning_start for date in deadlines).isoformat()
                ends = min(date.end for date in deadlines).isoformat()
        else:
            entry_type = entry.type
            time = times.get(entry) or entry.created
            owner = project or journal.entry_project(entry)
            text = "\n".join([entry.text, *heading.tags]).strip()
            if entry_type == "journal":
                title = shorten_line(redact(entry.text), 80)
            detail = f"task:{redact(entry.task_id)}" if entry.task_id else ""
            cites = redact(heading.get_property("CITES"))
            overrules = _serialize_superseded(board, entry) if board else ""
        row = IndexRow(
            source=replace_surrogates(project),
            ref=ref,
            type=redact(entry_type),
            project=replace_surrogates(owner),
            time=to_milliseconds(time) if time else file_time,
            title=redact(title),
            text=redact(text),
            author=redact(heading.get_property("AUTHOR")),
            starts=starts,
            ends=ends,
            detail=detail,
            cites=cites,
            overrules=overrules,
        )
        return IndexDocument(row, map(redact, heading.tags))

    fingerprints = {ref: entry.fingerprint for ref, entry in searchable.items()}
    return SourceContents(file.checksum, fingerprints, build_document)


def _serialize_superseded(board: Board, capture: OrgCapture) -> str:
    """Return as JSON the session, turn and title of each capture that this one replaced, or ""."""
    superseded = [
        (redact(old.heading.get_property("SESSION")), capture_turn(old), redact(old.title))
        for old in captures.list_superseded(board, capture)
    ]
    return json.dumps(superseded) if superseded else ""


def _describe_progress(task: OrgTask) -> str:
    """Return the step that a started task has reached, or else why the task is blocked."""
    step = steps.first_open(task) if task.state == NEXT else None
    if not step:
        return task.blocked_reason
    return f"step {task.steps.index(step) + 1} of {len(task.steps)}: {step.title}"


def _list_dates(task: OrgTask) -> list[str]:
    """Return a task's dates for the brief, in words that hold on whatever day it is read."""
    scheduled, deadline, _ = task.planning
    phrases = [f"scheduled {scheduled.text}"] if scheduled else []
    if deadline:
        phrases.append(f"due {deadline.text}")
    first = min(dates.list_deadlines(task), key=lambda date: date.end, default=None)
    if first and first is not deadline:
        phrases.append(f"a step is due {first.text}")
    return phrases


def _join_task_text(task: OrgTask) -> str:
    """Join everything but the title by which a task can be found: notes, steps, fields and tags."""
    heading = task.heading
    parts = [task.notes, *map(heading.get_property, ("BLOCKED_REASON", "VERIFICATION"))]
    parts += [*task.body.list_items(OUTCOME_LABEL), *searched_texts(task, Kind.BODY_LIST)]
    for step in task.steps:
        parts += [step.title, step.text, step.heading.get_property("VERIFICATION")]
    properties = searched_texts(task, Kind.PROPERTY, Kind.PROPERTY_LIST)
    parts += dict.fromkeys([*properties, *heading.get_values("CHANGED_FILES"), *heading.tags])
    return "\n".join(filter(None, parts))
