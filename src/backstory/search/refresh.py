"""Keep the index of tasks and captures in step with their files."""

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
from backstory.org import files
from backstory.org.files import OrgFile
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
from backstory.tasks import captures, journal, steps
from backstory.tasks.board import Board, load_board
from backstory.tasks.entries import NEXT, OUTCOME_LABEL, OrgCapture, OrgTask
from backstory.tasks.fields import Kind, searched_texts
from backstory.tasks.model import capture_turn
from backstory.tasks.store import TaskStore

JOURNAL_SOURCE = ""
"""Stands for the journal where a project's name is expected."""


def index_changed_boards(desk: TaskStore) -> None:
    """A failure costs nothing: whoever reads the index next brings it up to date."""
    if desk.changed_projects:
        with (
            suppress(sqlite3.Error, OSError),
            open_memory_index(desk.environment.cache_dir) as knowledge,
        ):
            for name, before in desk.changed_projects.items():
                if not (before and _patch(knowledge, before, desk.get_board(name))):
                    _refresh(desk, knowledge, [name])
            if (
                None in desk.changed_projects.values()
            ):  # A rename or a change of trust moves facts too.
                desk.reload_projects()
                with suppress(BackstoryError):
                    FactIndex(knowledge).refresh(FactStore(desk).all_folders(), drop_others=True)


def try_refresh_memory_index(desk: TaskStore) -> None:
    """After files of any kind have changed. As above, a failure costs nothing."""
    with (
        suppress(sqlite3.Error, OSError, BackstoryError),
        open_memory_index(desk.environment.cache_dir) as knowledge,
    ):
        FactIndex(knowledge).refresh(FactStore(desk).all_folders(), drop_others=True)
        refresh_board_index(desk, knowledge)


def _patch(knowledge: MemoryIndex, before: Board, after: Board) -> bool:
    old, new = before.positions.keys(), after.positions.keys()
    stale, fresh = (
        _searchable(old - new),
        _contents(after.project, after.file, new - old, board=after),
    )
    return knowledge.patch_source(
        replace_surrogates(after.project), before.file.checksum, stale, fresh
    )


def refresh_board_index(
    desk: TaskStore, knowledge: MemoryIndex, project: str | None = None
) -> None:
    """For one project or for all."""
    wanted = [project] if project else [*desk.resolver.project_names, JOURNAL_SOURCE]
    _refresh(desk, knowledge, wanted, is_all=not project)


def _refresh(
    desk: TaskStore, knowledge: MemoryIndex, names: Iterable[str], *, is_all: bool = False
) -> None:
    digests, wanted = (
        knowledge.load_source_hashes(),
        {replace_surrogates(name): name for name in names},
    )
    for source, name in wanted.items():
        try:
            path = desk.resolver.board_path(name) if name else desk.resolver.locations.journal
            board = desk.loaded_boards.get(name)  # Otherwise the file need not be parsed.
            digest = (
                board.file.checksum if board else files.org_checksum(files.read_org_bytes(path))
            )
            if digests.get(source) != digest:
                knowledge.update_source(source, partial(_read, name, path))
        except BackstoryError as error:
            desk.request.notify(f"Not searched: {error}")
            if source in digests:
                knowledge.drop_source(source)
    for source in digests.keys() - wanted.keys() if is_all else ():
        if not source.startswith(DIGEST_SOURCE_PREFIX):
            knowledge.drop_source(source)


def _searchable(entries: Iterable[OrgTask | OrgCapture]) -> dict[str, OrgTask | OrgCapture]:
    return {
        f"{'task' if isinstance(one, OrgTask) else 'capture'}:{one.id}": one
        for one in entries
        if isinstance(one, OrgTask) or one.is_active
    }


def _read(project: str, path: Path) -> SourceContents:
    if project:
        board = load_board(project, path)
        return _contents(project, board.file, board.positions, board=board)
    file = files.load_org_file(path)
    times = {one: parse_org_time(time) for one, time in journal.iter_entries(file.outline)}
    return _contents(project, file, times, times)


def _contents(
    project: str,
    file: OrgFile,
    entries: Iterable[OrgTask | OrgCapture],
    times: Mapping[OrgCapture, datetime | None] | None = None,
    board: Board | None = None,
) -> SourceContents:
    held, dated = _searchable(entries), times or {}
    saved = int(file.path.stat().st_mtime * 1000) if file.content else 0

    def entry(ref: str) -> IndexDocument:
        item = held[ref]
        title, author = item.title, item.heading.get_property("AUTHOR")
        if isinstance(item, OrgTask):
            type, text, time, owner = item.state, _task_text(item), item.created, project
        else:
            type, time = item.type, dated.get(item) or item.created
            text = "\n".join([item.text, *item.heading.tags]).strip()
            title = shorten_line(redact(item.text), 80) if type == "journal" else title
            owner = project or journal.entry_project(item)
        when = to_milliseconds(time) if time else saved
        source, about = replace_surrogates(project), (redact(title), redact(text), redact(author))
        found = IndexRow(source, ref, redact(type), replace_surrogates(owner), when, *about)
        if isinstance(item, OrgTask):
            found = found._replace(detail=redact(_standing(item)))
        else:
            earlier = [
                (
                    redact(one.heading.get_property("SESSION")),
                    capture_turn(one),
                    redact(one.title),
                )
                for one in (captures.list_superseded(board, item) if board else ())
            ]
            found = found._replace(
                detail=f"task:{redact(item.task_id)}" * bool(item.task_id),
                cites=redact(item.heading.get_property("CITES")),
                overrules=json.dumps(earlier) if earlier else "",
            )
        return IndexDocument(found, map(redact, item.heading.tags))

    return SourceContents(file.checksum, {ref: one.fingerprint for ref, one in held.items()}, entry)


def _standing(task: OrgTask) -> str:
    if task.state != NEXT or not (step := steps.first_open(task)):
        return task.blocked_reason
    return f"step {task.steps.index(step) + 1} of {len(task.steps)}: {step.title}"


def _task_text(task: OrgTask) -> str:
    heading = task.heading
    parts = [
        task.notes,
        heading.get_property("BLOCKED_REASON"),
        heading.get_property("VERIFICATION"),
    ]
    parts += [*task.body.list_items(OUTCOME_LABEL), *searched_texts(task, Kind.BODY_LIST)]
    for step in task.steps:
        parts += [step.title, step.text, step.heading.get_property("VERIFICATION")]
    properties = searched_texts(task, Kind.PROPERTY, Kind.PROPERTY_LIST)
    parts += dict.fromkeys([*properties, *heading.get_values("CHANGED_FILES"), *heading.tags])
    return "\n".join(filter(None, parts))
