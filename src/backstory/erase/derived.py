"""What was derived from sessions, for when they are forgotten."""

import os
import re
import shutil
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from backstory.context.injections import InjectionLog
from backstory.core.errors import BackstoryError, BadInput, NoMatch, is_disk_failure, join_names
from backstory.core.files import is_blank, write_atomically
from backstory.core.text import shorten_line
from backstory.erase.purge import purge_fact, remove_fact_links
from backstory.erase.rewrite import FileVersion, erase_file_versions
from backstory.facts.evidence import ObservationStore, ReviewQueue
from backstory.facts.format import parse_fact
from backstory.facts.index import FactIndex
from backstory.facts.model import (
    Fact,
    FactFolder,
    make_fact_ref,
    parse_fact_path,
    slug_from_filename,
)
from backstory.facts.store import FactStore
from backstory.facts.tombstones import (
    PurgeRecord,
    is_like_purged_fact,
    is_purged_version,
    load_purge_records,
)
from backstory.facts.writer import FactWriter
from backstory.org import files
from backstory.org.files import Outline, Splice
from backstory.org.heading import Heading, parse_org_time
from backstory.projects.model import has_memory
from backstory.redaction.user_text import redact
from backstory.search.refresh import index_changed_boards
from backstory.store.git import GitRepository
from backstory.store.memory_index import query_memory_index, scrub_memory_index
from backstory.store.request import Request
from backstory.store.transaction import memory_lock, recoverable
from backstory.tasks import ids, journal, log
from backstory.tasks.board import Board
from backstory.tasks.entries import OrgTask, read_conflict_notes
from backstory.tasks.queries import parse_origin_note
from backstory.tasks.store import TaskStore

# Take out of a project's file what came from a session that is being forgotten.


def observed_session(task: OrgTask) -> str:
    return task.heading.get_property("OBSERVED_IN").partition(" ")[0]


def erase_from_board(
    board: Board,
    captures: Collection[str],
    sessions: Collection[str],
    tasks: Collection[str] | None = None,
) -> Outline:
    """Less these captures, with their lines in the Log; and what was observed in these sessions.

    Given the ids of `tasks`, all others keep what was observed.
    """
    splices, short = [], set(map(ids.shorten_id, captures))
    for one in (board.captures[id] for id in captures if id in board.captures):
        # Headings below it are a person's own, and keep a place to hang from.
        stub = Heading.new(one.heading.level, "(forgotten)", board.outline.keywords)
        at = board.positions[one]
        splices.append(Splice(at, at + 1, [stub] * (board.outline.subtree_end(at) > at + 1)))
    places = {id(heading): at for at, heading in enumerate(board.outline.headings)}
    for record in log.iter_newest_first(board):
        at = places[id(record.heading)]
        named = re.search(r"(?m)^By (\w+)", record.heading.text)  # It has the successor's title.
        if record.heading.get_property("CAPTURE_ID") in captures or (
            named and "decision-superseded" in record.heading.title and named[1] in short
        ):
            splices.append(Splice(at, at + len(record.subtree), []))
    due = (one for one in board.tasks.values() if tasks is None or one.id in tasks)
    for task in (one for one in due if observed_session(one) in sessions):
        is_observed = bool(task.heading.get_property("OBSERVED"))
        heading = task.heading.with_properties(
            OBSERVED="a check" * is_observed, OBSERVED_IN="", NOT_OBSERVED=""
        )
        for note in read_conflict_notes(heading):
            heading = (
                heading.with_property(note.property_name, "")
                if "OBSERVED" in note.field
                else heading
            )
        splices.append(Splice(board.positions[task], board.positions[task] + 1, [heading]))
    return board.outline.with_splices(splices) if splices else board.outline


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
                    yield parse_fact(content, *at)


def _unused_facts(shelves: FactStore) -> Iterator[Fact]:
    """Those that no fact in use has the name of."""
    for shelf in shelves.readable_folders():
        for private in shelves.unused_folders(shelf):
            for name in sorted({*private.list_filenames()} - {*shelf.list_filenames()}):
                with suppress(BadInput):
                    yield parse_fact(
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
        erase_file_versions(repository, (), swaps, ())
    if purge and (swaps or outlines):
        path, content = purge.to_file()
        write_atomically(environment.memory_dir / path, content)
    for board, outline in outlines:
        files.save_org_file(board.file, outline)
        desk.changed_projects[board.project] = None
    desk.reload_projects()
    shutil.rmtree(environment.sync_temp_dir, ignore_errors=True)
    InjectionLog(environment).erase({f"capture:{id}" for id in captures})
    index_changed_boards(desk)
    scrub_memory_index(environment.cache_dir)


def _earlier_versions(
    repository: GitRepository, captures: set[str], sessions: set[str], tasks: set[str] | None
) -> Iterator[tuple[FileVersion, bytes]]:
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


def run_overdue_erase(desk: TaskStore) -> None:

    with recoverable(desk.environment, "late purge"):
        finish_overdue_purges(desk)


# Carry out purges in the places outside `memory/` that were out of reach when they came.
#
# A `.backstory/` may have been untrusted or on another branch, and an Org folder unplugged. Any of
# them can be set back at any time, so each look goes through all the records.


class OverduePurges(NamedTuple):
    records: list[PurgeRecord]
    facts: list[tuple[FactFolder, str]]
    """Each with its file's name."""
    captures: set[str]
    checks: dict[str, str]
    """By task, the session that it was observed in."""
    warnings: list[str]
    """On what has to stay."""

    @property
    def refs(self) -> list[str]:
        found = [make_fact_ref(shelf.scope, slug_from_filename(name)) for shelf, name in self.facts]
        found += [f"capture:{id}" for id in sorted(self.captures)]
        return [*map(redact, dict.fromkeys(found + [f"check:{id}" for id in self.checks]))]


def find_overdue_purges(desk: TaskStore) -> OverduePurges:
    found = OverduePurges(
        records := load_purge_records(desk.environment.memory_dir), [], set(), {}, []
    )
    if any(one.marks for one in records):
        for shelf in (
            one for one in FactStore(desk).all_folders() if one.trusted_hashes is not None
        ):
            _find_facts(found, shelf)
    for board in (
        desk.iter_boards_and_copies() if any(r.captures or r.checks for r in records) else ()
    ):
        if not board.file.path.is_relative_to(desk.environment.memory_dir):
            _find_entries(found, board)
    return found


def _find_facts(found: OverduePurges, shelf: FactFolder) -> None:
    for name in shelf.list_filenames():
        path, slug, content = shelf.path / name, slug_from_filename(name), shelf.try_read_file(name)
        if _is_due(found.records, shelf, name, content):
            found.facts.extend([(shelf, name)] if _is_in_reach(found, path) else [])
        elif content and is_like_purged_fact(found.records, shelf.all_keys, slug, content):
            found.warnings.append(
                f"{path} is like a fact that was purged, but not the same, so it stays. "
                "Purge it there, or keep it by changing its body with `backstory fact edit`."
            )


def _is_due(
    records: list[PurgeRecord], shelf: FactFolder, name: str, content: bytes | None
) -> bool:
    return bool(
        content and is_purged_version(records, shelf.all_keys, slug_from_filename(name), content)
    )


def _find_entries(found: OverduePurges, board: Board) -> None:
    captures = {id for one in found.records for id in one.captures if id in board.captures}
    checks = dict(_checks(found.records, board))
    if (captures or checks) and _is_in_reach(found, board.file.path):
        found.captures.update(captures)
        found.checks.update(checks)


def _is_in_reach(found: OverduePurges, path: Path) -> bool:
    if not (is_writable := all(os.access(one, os.W_OK) for one in (path, path.parent))):
        found.warnings.append(f"{path} has something that was purged, and cannot be written.")
    return is_writable


def _checks(records: list[PurgeRecord], board: Board) -> Iterator[tuple[str, str]]:
    """A session may go on after its first part has been forgotten. The Log has no seconds."""
    forgotten = {
        name: one.time.replace(second=0)
        for one in sorted(records, key=lambda r: r.time)
        for name in one.checks
    }
    if due := {
        id: name for id, t in board.tasks.items() if (name := observed_session(t)) in forgotten
    }:
        for record in log.iter_newest_first(board):
            (time, event, _), id = record.parse_title(), record.heading.get_property("WORK_ID")
            if id in due and event == "task-completed" and time and time >= forgotten[due[id]]:
                del due[id]
    yield from due.items()


def run_overdue_purges(desk: TaskStore, notify: Callable[[str], None]) -> list[str]:
    """Returns what went. The caller holds the lock, and what it came for is done already."""
    found = find_overdue_purges(desk)
    for remark in found.warnings:
        notify(redact(remark))
    try:
        if found.refs:
            run_overdue_erase(desk)
    except (BackstoryError, OSError) as error:
        if is_disk_failure(error):
            raise
        notify(redact(f"Purged, but not erased yet: {join_names(found.refs)}. {error}"))
        return []
    return found.refs


def finish_overdue_purges(desk: TaskStore) -> None:
    """Safe to run again: the files go after all that they lead to, and the sweeping is repeated."""
    found, environment, shelves = (
        find_overdue_purges(desk),
        desk.environment,
        FactStore(desk).all_folders(),
    )
    repository = GitRepository(environment.memory_dir)
    erase_file_versions(repository, set(_versions(repository, found)), {}, ())
    InjectionLog(environment).erase(set(found.refs))
    due = {shelf.path / name for shelf, name in found.facts}
    others = ((one, n) for one in shelves for n in one.list_filenames() if one.path / n not in due)
    staying = {make_fact_ref(shelf.scope, slug_from_filename(name)) for shelf, name in others}
    remove_fact_links(FactWriter(FactStore(desk)), set(found.refs) - staying)
    for shelf, name in found.facts:
        (shelf.path / name).unlink(missing_ok=True)
        desk.resolver.trust.forget_facts(shelf.path.parent, [name])
    shelves = FactStore(desk).all_folders()
    query_memory_index(
        environment.cache_dir, lambda index: FactIndex(index).refresh(shelves, drop_others=True)
    )
    desk.changed_projects |= dict.fromkeys(desk.resolver.project_names)
    erase_from_boards(desk, found.captures, {*found.checks.values()}, tasks={*found.checks})


def _versions(repository: GitRepository, found: OverduePurges) -> Iterator[FileVersion]:
    """Not all that have had the name, since a later fact may have it in `memory/`."""
    for shelf, name in found.facts:
        commits = repository.log(["--all"], [f"{one}/{name}" for one in shelf.git_folders])
        held = {(one.path, one.after) for commit in commits for one in commit.changes if one.after}
        texts = repository.read_blobs(id for _, id in held)
        yield from (one for one in held if _is_due(found.records, shelf, name, texts.get(one[1])))
