"""Keep the index of tasks and captures in step with their files."""

import json
import sqlite3
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import Path

from backstory.actions.desk import Desk
from backstory.actions.facts.shelves import Shelves
from backstory.base.errors import BackstoryError
from backstory.base.redaction.texts import safe
from backstory.base.text import one_line, valid_unicode
from backstory.base.times import to_milliseconds
from backstory.search.fact_index import FactIndex
from backstory.search.knowledge import DIGEST_SOURCE, Contents, Entry, Knowledge, Labelled, on_disk
from backstory.work import captures, journal, steps, views
from backstory.work.board import Board, load_board
from backstory.work.entries import OUTCOME, Capture, Task
from backstory.work.fields import Kind, searched_texts
from backstory.work.org import files
from backstory.work.org.files import OrgFile
from backstory.work.org.heading import read_time
from backstory.work.vocabulary import NEXT

JOURNAL = ""
"""Stands for the journal where a project's name is expected."""


def write_through(desk: Desk) -> None:
    """A failure costs nothing: whoever reads the index next brings it up to date."""
    if desk.changed:
        with suppress(sqlite3.Error, OSError), on_disk(desk.environment.cache) as knowledge:
            for name, before in desk.changed.items():
                if not (before and _patch(knowledge, before, desk.board(name))):
                    _refresh(desk, knowledge, [name])
            if None in desk.changed.values():  # A rename or a change of trust moves facts too.
                desk.look_again()
                with suppress(BackstoryError):
                    FactIndex(knowledge).refresh(Shelves(desk).everywhere(), is_all=True)


def refresh_all(desk: Desk) -> None:
    """After files of any kind have changed. As above, a failure costs nothing."""
    with (
        suppress(sqlite3.Error, OSError, BackstoryError),
        on_disk(desk.environment.cache) as knowledge,
    ):
        FactIndex(knowledge).refresh(Shelves(desk).everywhere(), is_all=True)
        refresh(desk, knowledge)


def _patch(knowledge: Knowledge, before: Board, after: Board) -> bool:
    old, new = before.places.keys(), after.places.keys()
    stale, fresh = (
        _searchable(old - new),
        _contents(after.project, after.file, new - old, board=after),
    )
    return knowledge.patch(valid_unicode(after.project), before.file.digest, stale, fresh)


def refresh(desk: Desk, knowledge: Knowledge, project: str | None = None) -> None:
    """For one project or for all."""
    wanted = [project] if project else [*desk.directory.names, JOURNAL]
    _refresh(desk, knowledge, wanted, is_all=not project)


def _refresh(
    desk: Desk, knowledge: Knowledge, names: Iterable[str], *, is_all: bool = False
) -> None:
    digests, wanted = knowledge.digests(), {valid_unicode(name): name for name in names}
    for source, name in wanted.items():
        try:
            path = desk.directory.file(name) if name else desk.directory.locations.journal
            board = desk.boards.get(name)  # Otherwise the file need not be parsed.
            digest = board.file.digest if board else files.digest_of(files.read_bytes(path))
            if digests.get(source) != digest:
                knowledge.update(source, partial(_read, name, path))
        except BackstoryError as error:
            desk.request.notify(f"Not searched: {error}")
            if source in digests:
                knowledge.drop(source)
    for source in digests.keys() - wanted.keys() if is_all else ():
        if not source.startswith(DIGEST_SOURCE):
            knowledge.drop(source)


def _searchable(entries: Iterable[Task | Capture]) -> dict[str, Task | Capture]:
    return {
        f"{'task' if isinstance(one, Task) else 'capture'}:{one.id}": one
        for one in entries
        if isinstance(one, Task) or one.is_active
    }


def _read(project: str, path: Path) -> Contents:
    if project:
        board = load_board(project, path)
        return _contents(project, board.file, board.places, board=board)
    file = files.load(path)
    times = {one: read_time(time) for one, time in journal.entries(file.outline)}
    return _contents(project, file, times, times)


def _contents(
    project: str,
    file: OrgFile,
    entries: Iterable[Task | Capture],
    times: Mapping[Capture, datetime | None] | None = None,
    board: Board | None = None,
) -> Contents:
    held, dated = _searchable(entries), times or {}
    saved = int(file.path.stat().st_mtime * 1000) if file.content else 0

    def entry(ref: str) -> Labelled:
        item = held[ref]
        title, author = item.title, item.heading.get("AUTHOR")
        if isinstance(item, Task):
            type, text, time, owner = item.state, _task_text(item), item.created, project
        else:
            type, time = item.type, dated.get(item) or item.created
            text = "\n".join([item.text, *item.heading.tags]).strip()
            title = one_line(safe(item.text), 80) if type == "journal" else title
            owner = project or journal.project_of(item)
        when = to_milliseconds(time) if time else saved
        source, about = valid_unicode(project), (safe(title), safe(text), safe(author))
        found = Entry(source, ref, safe(type), valid_unicode(owner), when, *about)
        if isinstance(item, Task):
            found = found._replace(detail=safe(_standing(item)))
        else:
            earlier = [
                (safe(one.heading.get("SESSION")), views.turn_of(one), safe(one.title))
                for one in (captures.replaced_by(board, item) if board else ())
            ]
            found = found._replace(
                detail=f"task:{safe(item.task)}" * bool(item.task),
                cites=safe(item.heading.get("CITES")),
                overrules=json.dumps(earlier) if earlier else "",
            )
        return Labelled(found, map(safe, item.heading.tags))

    return Contents(file.digest, {ref: one.fingerprint for ref, one in held.items()}, entry)


def _standing(task: Task) -> str:
    if task.state != NEXT or not (step := steps.due(task)):
        return task.blocked_reason
    return f"step {task.steps.index(step) + 1} of {len(task.steps)}: {step.title}"


def _task_text(task: Task) -> str:
    heading = task.heading
    parts = [task.notes, heading.get("BLOCKED_REASON"), heading.get("VERIFICATION")]
    parts += [*task.body.items(OUTCOME), *searched_texts(task, Kind.BODY_LIST)]
    for step in task.steps:
        parts += [step.title, step.text, step.heading.get("VERIFICATION")]
    properties = searched_texts(task, Kind.PROPERTY, Kind.PROPERTY_LIST)
    parts += dict.fromkeys([*properties, *heading.values("CHANGED_FILES"), *heading.tags])
    return "\n".join(filter(None, parts))
