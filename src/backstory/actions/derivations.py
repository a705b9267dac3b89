"""What was derived from sessions, for when they are forgotten."""

import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from backstory.actions import knowledge
from backstory.actions.desk import TaskStore
from backstory.actions.facts.purging import purge_fact
from backstory.actions.facts.shelves import FactStore
from backstory.actions.locking import memory_lock
from backstory.actions.request import Request
from backstory.actions.stores_in_use import has_memory
from backstory.actions.suggesting import parse_origin_note
from backstory.base.errors import BackstoryError, BadInput, NoMatch
from backstory.base.files import is_blank, write_atomically
from backstory.base.redaction.texts import redact
from backstory.base.text import shorten_line
from backstory.base.versions import erasing
from backstory.base.versions.repository import GitRepository
from backstory.context.injections import InjectionLog
from backstory.facts import document
from backstory.facts.evidence import ObservationStore
from backstory.facts.fact import Fact
from backstory.facts.purges import PurgeRecord
from backstory.facts.queue import ReviewQueue
from backstory.facts.shelf import parse_fact_path, slug_from_filename
from backstory.search.knowledge import scrub_memory_index
from backstory.work import journal, log
from backstory.work.board import Board
from backstory.work.erasing import erase_from_board, observed_session
from backstory.work.org import files
from backstory.work.org.heading import parse_org_time


@dataclass(frozen=True)
class DerivedItem:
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

    def should_erase(self, with_saved: bool) -> bool:
        """A task or an entry of the journal is only ever deleted by hand."""
        return self.is_automatic or (with_saved and self.kind in ("fact", "capture"))


def _names(refs: Sequence[str]) -> set[str]:
    return {name for ref in refs for name in (ref, ref.partition(":")[2])}


SyncedFiles = Callable[[TaskStore], dict[str, bytes]]
"""Reads the files that the last sync had and `memory/` has not, which the next may bring back."""


def find_derived_items(
    request: Request, sessions: Sequence[str], before: datetime | None, read_synced: SyncedFiles
) -> list[DerivedItem]:
    """Here and below, `sessions` are refs."""
    if not (sessions and has_memory(request)):
        return []
    desk = TaskStore(request._replace(project=None))
    for name in desk.resolver.project_names:
        with _unless_unreadable(desk):
            desk.get_board(name)
    found = _derived(desk, _names(sessions), read_synced(desk))
    due = (one for one, time in found if not (before and time and time >= before))
    return list({(one.ref, one.kind): one for one in due}.values())


@contextmanager
def _unless_unreadable(desk: TaskStore) -> Iterator[None]:
    try:
        yield
    except BackstoryError as error:
        desk.request.notify(redact(f"Not searched for what came from these sessions: {error}"))


def _derived(
    desk: TaskStore, names: set[str], synced: dict[str, bytes]
) -> Iterator[tuple[DerivedItem, datetime | None]]:
    shelves = FactStore(desk)
    for fact in (
        *_facts_among(synced, shelves),
        *shelves.list_facts(shelves.readable_folders()),
        *_unused_facts(shelves),
    ):
        if fact.origin_session in names:
            is_touched = fact.updated or fact.pinned or fact.locked
            is_automatic = fact.source == "observation" and not is_touched
            yield DerivedItem(fact.ref, "fact", fact.description, is_automatic), fact.time
    for seen in ObservationStore(desk.environment.state_dir).observations:
        if seen.session in names:
            yield DerivedItem(seen.id, "observation", seen.description, True), None
    for board in (*_boards_among(synced), *desk.iter_boards_and_copies()):
        for one in board.captures.values():
            if one.heading.get_property("SESSION") in names:
                yield (
                    DerivedItem(f"capture:{one.id}", "capture", redact(one.title), False),
                    one.created,
                )
        for record in log.iter_newest_first(
            board
        ):  # One that was deleted by hand has its title here.
            if (id := record.heading.get_property("CAPTURE_ID")) and id not in board.captures:
                time, event, title = record.parse_title()
                if event.endswith("-captured") and record.heading.get_property("SESSION") in names:
                    yield DerivedItem(f"capture:{id}", "capture", redact(title), False), time
        for task in board.tasks.values():
            heading = task.heading
            if parse_origin_note(task.notes) in names:
                yield (
                    DerivedItem(f"task:{task.id}", "task", redact(task.title), False),
                    task.created,
                )
            if observed_session(task) in names:
                said = redact(
                    heading.get_property("OBSERVED") or heading.get_property("NOT_OBSERVED")
                )
                yield DerivedItem(f"task:{task.id}", "check", said, True), None
    with _unless_unreadable(desk):
        for one, day in journal.iter_entries(
            files.load_org_file(desk.resolver.locations.journal).outline
        ):
            if (
                one.heading.get_property("AGENT_RESUME").rpartition(" ")[2] in names
                or one.heading.get_property("PI_RESUME").rpartition(" ")[2] in names
            ):
                text = shorten_line(redact(one.text or one.title), 200)
                yield DerivedItem(f"capture:{one.id}", "journal", text, False), parse_org_time(day)


def files_only_in_last_sync(desk: TaskStore) -> dict[str, bytes]:
    """The files that the last sync had and `memory/` has not, which the next may bring back."""
    from backstory.actions.syncing import bases, screening
    from backstory.transfer.merging import projects

    if not (synced := bases.read_last_synced(GitRepository(desk.environment.memory_dir))):
        return {}
    renamed = projects.find_project_renames(synced, here := screening.read_syncable_files(desk))
    moved = {projects.path_after_rename(path, renamed): text for path, text in synced.items()}
    return {path: text for path, text in moved.items() if here.get(path) != text}


def _boards_among(synced: dict[str, bytes]) -> Iterator[Board]:
    for path in (Path(one) for one in synced if one.endswith(".org")):
        with suppress(BadInput):
            yield Board(path.stem, files.parse_org_file(path, synced[path.as_posix()]))


def _facts_among(synced: dict[str, bytes], shelves: FactStore) -> Iterator[Fact]:
    """Those that no fact in use has the name of."""
    for path, content in synced.items():
        if at := parse_fact_path(path):
            with suppress(BadInput):
                if is_blank(shelves.folder_for(at[0]).read_file(Path(path).name) or b""):
                    yield document.parse_fact(content, *at)


def _unused_facts(shelves: FactStore) -> Iterator[Fact]:
    """Those that no fact in use has the name of."""
    for shelf in shelves.readable_folders():
        for private in shelves.unused_folders(shelf):
            for name in sorted({*private.list_filenames()} - {*shelf.list_filenames()}):
                with suppress(BadInput):
                    yield document.parse_fact(
                        private.read_file(name) or b"", shelf.scope, slug_from_filename(name)
                    )


def erase_observations(request: Request, sessions: Sequence[str]) -> None:
    """What was only observed in these sessions goes with them."""
    state, names = request.environment.state_dir, _names(sessions)
    if ObservationStore(state).path.exists():
        with memory_lock(request):
            ObservationStore(state).remove_where(lambda one: one.session in names)
            queue = ReviewQueue(state)
            queue.remove_where(lambda one: (one.observed or {}).get("origin_session") in names)
            queue.save()


def erase_derived_items(
    request: Request, sessions: Sequence[str], items: Sequence[DerivedItem]
) -> None:
    """From the files, the index and the git history of `memory/`. Safe to run again."""
    request = request._replace(project=None)
    if sessions and has_memory(request):
        captures = {one.ref.partition(":")[2] for one in items if one.kind == "capture"}
        _erase_from_boards(request, captures, _names(sessions))
        InjectionLog(request.environment).erase({one.ref for one in items})
    for one in (one for one in items if one.kind == "fact"):
        with suppress(NoMatch):  # An interrupted purge of it has just been finished.
            purge_fact(request, one.ref, None)


def _erase_from_boards(request: Request, captures: set[str], sessions: set[str]) -> None:
    with memory_lock(request):
        desk = TaskStore(request)
        purge = PurgeRecord(desk.now, captures=frozenset(captures), checks=frozenset(sessions))
        erase_from_boards(desk, captures, sessions, purge)


def erase_from_boards(
    desk: TaskStore,
    captures: set[str],
    sessions: set[str],
    purge: PurgeRecord | None = None,
    tasks: set[str] | None = None,
) -> None:
    """The caller holds the lock. By the record of the `purge`, other machines erase them too."""
    environment, repository = desk.environment, GitRepository(desk.environment.memory_dir)
    swaps = dict(_earlier_versions(repository, captures, sessions, tasks))
    outlines = [
        (board, erase_from_board(board, captures, sessions, tasks))
        for board in desk.iter_boards_and_copies()
    ]
    outlines = [(board, outline) for board, outline in outlines if outline is not board.outline]
    # The earlier versions go first, since only the present ones lead to them.
    if swaps:
        erasing.erase_file_versions(repository, (), swaps, ())
    if purge and (swaps or outlines):
        path, content = purge.to_file()
        write_atomically(environment.memory_dir / path, content)
    for board, outline in outlines:
        files.save_org_file(board.file, outline)
        desk.changed_projects[board.project] = None
    desk.reload_projects()
    shutil.rmtree(environment.sync_temp_dir, ignore_errors=True)
    InjectionLog(environment).erase({f"capture:{id}" for id in captures})
    knowledge.index_changed_boards(desk)
    scrub_memory_index(environment.cache_dir)


def _earlier_versions(
    repository: GitRepository, captures: set[str], sessions: set[str], tasks: set[str] | None
) -> Iterator[tuple[erasing.FileVersion, bytes]]:
    changes = (one for commit in repository.log(["--all"], []) for one in commit.changes)
    marks = [one.encode() for one in (*captures, *(f"OBSERVED_IN: {name}" for name in sessions))]
    for path, id in {
        (one.path, one.after) for one in changes if one.after and one.path.endswith(".org")
    }:
        content = repository.read_blobs([id]).get(id, b"")
        with suppress(BackstoryError):
            file = files.parse_org_file(repository.folder / path, content)
            text = re.sub(rb"(?<=OBSERVED_IN:) +", b" ", file.outline.to_bytes())
            if any(mark in text for mark in marks):
                outline = erase_from_board(Board("", file, None), captures, sessions, tasks)
                if (new := files.encode_org_file(file, outline)) != content:
                    yield (path, id), new
