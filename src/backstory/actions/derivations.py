"""What was derived from sessions, for when they are forgotten."""

import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from backstory.actions import knowledge
from backstory.actions.desk import Desk
from backstory.actions.facts.purging import purge_fact
from backstory.actions.facts.shelves import Shelves
from backstory.actions.locking import memory_lock
from backstory.actions.request import Request
from backstory.actions.stores_in_use import has_memory
from backstory.actions.suggesting import session_noted
from backstory.base.errors import BackstoryError, BadInput, NoMatch
from backstory.base.files import is_blank, write_atomically
from backstory.base.redaction.texts import safe
from backstory.base.text import one_line
from backstory.base.versions import erasing
from backstory.base.versions.repository import Repository
from backstory.context.injections import Injections
from backstory.facts import document
from backstory.facts.evidence import Evidence
from backstory.facts.fact import Fact
from backstory.facts.purges import Purge
from backstory.facts.queue import Queue
from backstory.facts.shelf import fact_at, slug_of
from backstory.search.knowledge import wipe_freed_space
from backstory.work import journal, log
from backstory.work.board import Board
from backstory.work.erasing import erased, observed_in
from backstory.work.org import files
from backstory.work.org.heading import read_time


@dataclass(frozen=True)
class Derived:
    ref: str
    kind: str
    """`fact`, `capture`, `observation`, `check` for what `done` observed, `task` or `journal`."""
    text: str
    is_automatic: bool
    """False for what somebody chose to save."""

    @property
    def name(self) -> str:
        """Its ref, or what tells a check from its task and an observation from a fact."""
        is_part = self.kind in ("check", "observation")
        return f"{self.kind}:{self.ref.removeprefix('task:')}" if is_part else self.ref

    def goes(self, with_saved: bool) -> bool:
        """A task or an entry of the journal is only ever deleted by hand."""
        return self.is_automatic or (with_saved and self.kind in ("fact", "capture"))


def _names(refs: Sequence[str]) -> set[str]:
    return {name for ref in refs for name in (ref, ref.partition(":")[2])}


SyncedFiles = Callable[[Desk], dict[str, bytes]]
"""Reads the files that the last sync had and `memory/` has not, which the next may bring back."""


def derived(
    request: Request, sessions: Sequence[str], before: datetime | None, read_synced: SyncedFiles
) -> list[Derived]:
    """Here and below, `sessions` are refs."""
    if not (sessions and has_memory(request)):
        return []
    desk = Desk(request._replace(project=None))
    for name in desk.directory.names:
        with _unless_unreadable(desk):
            desk.board(name)
    found = _derived(desk, _names(sessions), read_synced(desk))
    due = (one for one, time in found if not (before and time and time >= before))
    return list({(one.ref, one.kind): one for one in due}.values())


@contextmanager
def _unless_unreadable(desk: Desk) -> Iterator[None]:
    try:
        yield
    except BackstoryError as error:
        desk.request.notify(safe(f"Not searched for what came from these sessions: {error}"))


def _derived(
    desk: Desk, names: set[str], synced: dict[str, bytes]
) -> Iterator[tuple[Derived, datetime | None]]:
    shelves = Shelves(desk)
    for fact in (
        *_facts_among(synced, shelves),
        *shelves.facts(shelves.readable()),
        *_unused_facts(shelves),
    ):
        if fact.origin_session in names:
            is_touched = fact.updated or fact.pinned or fact.locked
            is_automatic = fact.source == "observation" and not is_touched
            yield Derived(fact.ref, "fact", fact.description, is_automatic), fact.time
    for seen in Evidence(desk.environment.state).observations:
        if seen.session in names:
            yield Derived(seen.id, "observation", seen.description, True), None
    for board in (*_boards_among(synced), *desk.boards_and_copies()):
        for one in board.captures.values():
            if one.heading.get("SESSION") in names:
                yield Derived(f"capture:{one.id}", "capture", safe(one.title), False), one.created
        for record in log.latest_first(board):  # One that was deleted by hand has its title here.
            if (id := record.heading.get("CAPTURE_ID")) and id not in board.captures:
                time, event, title = record.parts()
                if event.endswith("-captured") and record.heading.get("SESSION") in names:
                    yield Derived(f"capture:{id}", "capture", safe(title), False), time
        for task in board.tasks.values():
            heading = task.heading
            if session_noted(task.notes) in names:
                yield Derived(f"task:{task.id}", "task", safe(task.title), False), task.created
            if observed_in(task) in names:
                said = safe(heading.get("OBSERVED") or heading.get("NOT_OBSERVED"))
                yield Derived(f"task:{task.id}", "check", said, True), None
    with _unless_unreadable(desk):
        for one, day in journal.entries(files.load(desk.directory.locations.journal).outline):
            if (
                one.heading.get("AGENT_RESUME").rpartition(" ")[2] in names
                or one.heading.get("PI_RESUME").rpartition(" ")[2] in names
            ):
                text = one_line(safe(one.text or one.title), 200)
                yield Derived(f"capture:{one.id}", "journal", text, False), read_time(day)


def files_only_in_last_sync(desk: Desk) -> dict[str, bytes]:
    """The files that the last sync had and `memory/` has not, which the next may bring back."""
    from backstory.actions.syncing import bases, screening
    from backstory.transfer.merging import projects

    if not (synced := bases.last_synced(Repository(desk.environment.memory))):
        return {}
    renamed = projects.renames(synced, here := screening.on_disk(desk))
    moved = {projects.path_after(path, renamed): text for path, text in synced.items()}
    return {path: text for path, text in moved.items() if here.get(path) != text}


def _boards_among(synced: dict[str, bytes]) -> Iterator[Board]:
    for path in (Path(one) for one in synced if one.endswith(".org")):
        with suppress(BadInput):
            yield Board(path.stem, files.parsed(path, synced[path.as_posix()]))


def _facts_among(synced: dict[str, bytes], shelves: Shelves) -> Iterator[Fact]:
    """Those that no fact in use has the name of."""
    for path, content in synced.items():
        if at := fact_at(path):
            with suppress(BadInput):
                if is_blank(shelves.of(at[0]).content(Path(path).name) or b""):
                    yield document.read(content, *at)


def _unused_facts(shelves: Shelves) -> Iterator[Fact]:
    """Those that no fact in use has the name of."""
    for shelf in shelves.readable():
        for private in shelves.unused(shelf):
            for name in sorted({*private.names()} - {*shelf.names()}):
                with suppress(BadInput):
                    yield document.read(private.content(name) or b"", shelf.scope, slug_of(name))


def drop_evidence(request: Request, sessions: Sequence[str]) -> None:
    """What was only observed in these sessions goes with them."""
    state, names = request.environment.state, _names(sessions)
    if Evidence(state).path.exists():
        with memory_lock(request):
            Evidence(state).remove(lambda one: one.session in names)
            queue = Queue(state)
            queue.remove(lambda one: (one.observed or {}).get("origin_session") in names)
            queue.save()


def erase(request: Request, sessions: Sequence[str], items: Sequence[Derived]) -> None:
    """From the files, the index and the git history of `memory/`. Safe to run again."""
    request = request._replace(project=None)
    if sessions and has_memory(request):
        captures = {one.ref.partition(":")[2] for one in items if one.kind == "capture"}
        _erase_from_boards(request, captures, _names(sessions))
        Injections(request.environment).erase({one.ref for one in items})
    for one in (one for one in items if one.kind == "fact"):
        with suppress(NoMatch):  # An interrupted purge of it has just been finished.
            purge_fact(request, one.ref, None)


def _erase_from_boards(request: Request, captures: set[str], sessions: set[str]) -> None:
    with memory_lock(request):
        desk = Desk(request)
        purge = Purge(desk.now, captures=frozenset(captures), checks=frozenset(sessions))
        erase_from_boards(desk, captures, sessions, purge)


def erase_from_boards(
    desk: Desk,
    captures: set[str],
    sessions: set[str],
    purge: Purge | None = None,
    tasks: set[str] | None = None,
) -> None:
    """The caller holds the lock. By the record of the `purge`, other machines erase them too."""
    environment, repository = desk.environment, Repository(desk.environment.memory)
    swaps = dict(_earlier_versions(repository, captures, sessions, tasks))
    outlines = [
        (board, erased(board, captures, sessions, tasks)) for board in desk.boards_and_copies()
    ]
    outlines = [(board, outline) for board, outline in outlines if outline is not board.outline]
    # The earlier versions go first, since only the present ones lead to them.
    if swaps:
        erasing.erase(repository, (), swaps, ())
    if purge and (swaps or outlines):
        path, content = purge.file()
        write_atomically(environment.memory / path, content)
    for board, outline in outlines:
        files.save(board.file, outline)
        desk.changed[board.project] = None
    desk.look_again()
    shutil.rmtree(environment.sync_scratch, ignore_errors=True)
    Injections(environment).erase({f"capture:{id}" for id in captures})
    knowledge.write_through(desk)
    wipe_freed_space(environment.cache)


def _earlier_versions(
    repository: Repository, captures: set[str], sessions: set[str], tasks: set[str] | None
) -> Iterator[tuple[erasing.Version, bytes]]:
    changes = (one for commit in repository.log(["--all"], []) for one in commit.changes)
    marks = [one.encode() for one in (*captures, *(f"OBSERVED_IN: {name}" for name in sessions))]
    for path, id in {
        (one.path, one.after) for one in changes if one.after and one.path.endswith(".org")
    }:
        content = repository.contents([id]).get(id, b"")
        with suppress(BackstoryError):
            file = files.parsed(repository.folder / path, content)
            text = re.sub(rb"(?<=OBSERVED_IN:) +", b" ", file.outline.utf8())
            if any(mark in text for mark in marks):
                outline = erased(Board("", file, None), captures, sessions, tasks)
                if (new := files.encoded(file, outline)) != content:
                    yield (path, id), new
