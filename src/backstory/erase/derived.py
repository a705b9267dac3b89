"""Find and erase what was derived from forgotten sessions, and carry out overdue purges.

A "check" here is what `done` observed in a session and recorded on a task.

A purge is overdue in a place outside `memory/` that was out of reach when the purge came: a
`.backstory/` that was untrusted or on another branch, or an Org folder that was unplugged. Such a
place can go back to an older state at any time, so each search goes through all the purge records.
"""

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
from backstory.facts.model import Fact, FactFolder, parse_fact_path, slug_from_filename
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

SyncedFiles = Callable[[TaskStore], dict[str, bytes]]
"""Reads the files that the last sync had and `memory/` has not, which the next may bring back."""


@dataclass(frozen=True)
class DerivedItem:
    """Something in memory that came from a session."""

    ref: str
    kind: str
    """`fact`, `capture`, `observation`, `check` for what `done` observed, `task` or `journal`."""
    text: str
    is_automatic: bool
    """False for what somebody chose to save."""

    @property
    def name(self) -> str:
        """The ref to show. A check or an observation has its kind as the prefix."""
        if self.kind in ("check", "observation"):
            return f"{self.kind}:{self.ref.removeprefix('task:')}"
        return self.ref

    def should_erase(self, with_saved: bool) -> bool:
        """Return whether forgetting erases this. A task or a journal entry is deleted by hand."""
        return self.is_automatic or (with_saved and self.kind in ("fact", "capture"))


_DatedItem = tuple[DerivedItem, datetime | None]


class OverduePurges(NamedTuple):
    """What has been purged, but is still in files outside `memory/`."""

    records: list[PurgeRecord]
    facts: list[tuple[FactFolder, str]]
    """Each folder with the name of a file in it."""
    captures: set[str]
    checks: dict[str, str]
    """The session that each task was observed in, by the task's id."""
    warnings: list[str]
    """Messages about what has to stay."""

    @property
    def refs(self) -> list[str]:
        """The redacted refs of the facts, captures and checks to erase."""
        refs = [folder.ref_for(name) for folder, name in self.facts]
        refs += [f"capture:{id}" for id in sorted(self.captures)]
        refs += [f"check:{id}" for id in self.checks]
        return [redact(ref) for ref in dict.fromkeys(refs)]


def observed_session(task: OrgTask) -> str:
    """Return the session in which `done` looked for a task's check, or "" if none is recorded."""
    return task.heading.get_property("OBSERVED_IN").partition(" ")[0]


def find_derived_items(
    request: Request, session_refs: Sequence[str], before: datetime | None, read_synced: SyncedFiles
) -> list[DerivedItem]:
    """List what came from these sessions, except any item dated `before` or later."""
    if not (session_refs and has_memory(request)):
        return []
    task_store = TaskStore(request._replace(project=None))
    for project in task_store.resolver.project_names:
        with _warn_if_unreadable(task_store):
            task_store.get_board(project)
    sessions = _expand_session_refs(session_refs)
    items = {}
    for item, time in _iter_derived_items(task_store, sessions, read_synced(task_store)):
        if not (before and time and time >= before):
            items[item.ref, item.kind] = item
    return list(items.values())


def erase_observations(request: Request, session_refs: Sequence[str]) -> None:
    """Remove the observations made in these sessions, from their store and the review queue."""
    state_dir = request.environment.state_dir
    sessions = _expand_session_refs(session_refs)
    if ObservationStore(state_dir).path.exists():
        with memory_lock(request):
            ObservationStore(state_dir).remove_where(lambda seen: seen.session in sessions)
            queue = ReviewQueue(state_dir)
            queue.remove_where(lambda item: (item.observed or {}).get("origin_session") in sessions)
            queue.save()


def erase_derived_items(
    request: Request, session_refs: Sequence[str], items: Sequence[DerivedItem]
) -> None:
    """Erase these facts and captures, and these sessions' checks. Safe to run again.

    They go from the files, the index and the git history of `memory/`.
    """
    request = request._replace(project=None)
    if session_refs and has_memory(request):
        captures = {item.ref.partition(":")[2] for item in items if item.kind == "capture"}
        sessions = _expand_session_refs(session_refs)
        with memory_lock(request):
            store = TaskStore(request)
            purge = PurgeRecord(store.now, captures=frozenset(captures), checks=frozenset(sessions))
            erase_from_boards(store, captures, sessions, purge)
        InjectionLog(request.environment).erase({item.ref for item in items})
    for item in items:
        if item.kind == "fact":
            with suppress(NoMatch):  # An interrupted purge of this fact has just been finished.
                purge_fact(request, item.ref, None)


def erase_from_boards(
    task_store: TaskStore,
    captures: set[str],
    sessions: set[str],
    purge: PurgeRecord | None = None,
    tasks: set[str] | None = None,
) -> None:
    """Apply `erase_from_board` to every board, its versions in git and the index.

    The caller holds the memory lock. If anything is erased, `purge` is saved, so that other
    machines erase it too.
    """
    environment = task_store.environment
    repository = GitRepository(environment.memory_dir)
    replacements = dict(_iter_erased_versions(repository, captures, sessions, tasks))
    changed = []
    for board in task_store.iter_boards_and_copies():
        outline = erase_from_board(board, captures, sessions, tasks)
        if outline is not board.outline:
            changed.append((board, outline))
    # The earlier versions go first, because they can only be found through the present ones.
    if replacements:
        erase_file_versions(repository, (), replacements, ())
    if purge and (replacements or changed):
        path, content = purge.to_file()
        write_atomically(environment.memory_dir / path, content)
    for board, outline in changed:
        files.save_org_file(board.file, outline)
        task_store.changed_projects[board.project] = None
    task_store.reload_projects()
    shutil.rmtree(environment.sync_temp_dir, ignore_errors=True)
    InjectionLog(environment).erase({f"capture:{id}" for id in captures})
    index_changed_boards(task_store)
    scrub_memory_index(environment.cache_dir)


def erase_from_board(
    board: Board,
    captures: Collection[str],
    sessions: Collection[str],
    tasks: Collection[str] | None = None,
) -> Outline:
    """Return a board's outline without these captures, their Log lines and these sessions' checks.

    If the ids of `tasks` are given, all other tasks keep their checks. If there is nothing to
    erase, the result is `board.outline` itself.
    """
    splices = [_splice_out_capture(board, id) for id in captures if id in board.captures]
    splices += _splice_out_log_records(board, captures)
    for task in board.tasks.values():
        if (tasks is None or task.id in tasks) and observed_session(task) in sessions:
            position = board.positions[task]
            splices.append(Splice(position, position + 1, [_remove_check(task.heading)]))
    return board.outline.with_splices(splices) if splices else board.outline


def find_overdue_purges(task_store: TaskStore) -> OverduePurges:
    """Find what the purge records cover in repositories' facts and in boards outside `memory/`."""
    memory_dir = task_store.environment.memory_dir
    records = load_purge_records(memory_dir)
    overdue = OverduePurges(records, facts=[], captures=set(), checks={}, warnings=[])
    if any(record.marks for record in records):
        for folder in FactStore(task_store).all_folders():
            if folder.trusted_hashes is not None:
                _add_overdue_facts(overdue, folder)
    if any(record.captures or record.checks for record in records):
        for board in task_store.iter_boards_and_copies():
            if not board.file.path.is_relative_to(memory_dir):
                _add_overdue_entries(overdue, board)
    return overdue


def run_overdue_purges(task_store: TaskStore, notify: Callable[[str], None]) -> list[str]:
    """Carry out any overdue purges, and return the refs of what was erased.

    The caller holds the memory lock and has done its own work already, so only a disk failure is
    raised. Any other failure is a warning.
    """
    overdue = find_overdue_purges(task_store)
    for warning in overdue.warnings:
        notify(redact(warning))
    try:
        if overdue.refs:
            with recoverable(task_store.environment, "late purge"):
                finish_overdue_purges(task_store)
    except (BackstoryError, OSError) as error:
        if is_disk_failure(error):
            raise
        notify(redact(f"Purged, but not erased yet: {join_names(overdue.refs)}. {error}"))
        return []
    return overdue.refs


def finish_overdue_purges(task_store: TaskStore) -> None:
    """Erase what is overdue from git, the injection log, other facts' links, files and the index.

    Safe to run again: a file is deleted only after the versions and links that it leads to, and
    the index is cleaned even if no file is left.
    """
    overdue = find_overdue_purges(task_store)
    environment = task_store.environment
    folders = FactStore(task_store).all_folders()
    repository = GitRepository(environment.memory_dir)
    erase_file_versions(repository, set(_iter_purged_versions(repository, overdue)), {}, ())
    InjectionLog(environment).erase(set(overdue.refs))
    # If another folder, such as another clone's, still has a fact with the ref, its links stay.
    purged_paths = {folder.path / name for folder, name in overdue.facts}
    refs_to_unlink = set(overdue.refs)
    for folder in folders:
        for name in folder.list_filenames():
            if folder.path / name not in purged_paths:
                refs_to_unlink.discard(folder.ref_for(name))
    remove_fact_links(FactWriter(FactStore(task_store)), refs_to_unlink)
    for folder, name in overdue.facts:
        (folder.path / name).unlink(missing_ok=True)
        task_store.resolver.trust.forget_facts(folder.path.parent, [name])
    folders = FactStore(task_store).all_folders()  # Their trusted hashes have changed.
    query_memory_index(
        environment.cache_dir, lambda index: FactIndex(index).refresh(folders, drop_others=True)
    )
    task_store.changed_projects |= dict.fromkeys(task_store.resolver.project_names)
    sessions = set(overdue.checks.values())
    erase_from_boards(task_store, overdue.captures, sessions, tasks=set(overdue.checks))


def _expand_session_refs(refs: Sequence[str]) -> set[str]:
    """Return both names by which each session may be recorded: `agent:id` and the bare id."""
    return {name for ref in refs for name in (ref, ref.partition(":")[2])}


@contextmanager
def _warn_if_unreadable(task_store: TaskStore) -> Iterator[None]:
    """Turn a BackstoryError in the block into a warning that a file was not searched."""
    try:
        yield
    except BackstoryError as error:
        message = f"Not searched for what came from these sessions: {error}"
        task_store.request.notify(redact(message))


def _iter_derived_items(
    task_store: TaskStore, sessions: set[str], synced: dict[str, bytes]
) -> Iterator[_DatedItem]:
    """Yield each item that came from these sessions, with its time if it has one. Some repeat."""
    fact_store = FactStore(task_store)
    facts = list(_iter_synced_facts(synced, fact_store))
    facts += fact_store.list_facts(fact_store.readable_folders())
    facts += _iter_unused_facts(fact_store)
    for fact in facts:
        if fact.origin_session in sessions:
            is_touched = fact.updated or fact.pinned or fact.locked
            is_automatic = fact.source == "observation" and not is_touched
            yield DerivedItem(fact.ref, "fact", fact.description, is_automatic), fact.time
    for seen in ObservationStore(task_store.environment.state_dir).observations:
        if seen.session in sessions:
            yield DerivedItem(seen.id, "observation", seen.description, is_automatic=True), None
    for board in (*_iter_synced_boards(synced), *task_store.iter_boards_and_copies()):
        yield from _iter_board_items(board, sessions)
    with _warn_if_unreadable(task_store):
        outline = files.load_org_file(task_store.resolver.locations.journal).outline
        for entry, day in journal.iter_entries(outline):
            commands = map(entry.heading.get_property, ("AGENT_RESUME", "PI_RESUME"))
            if any(command.rpartition(" ")[2] in sessions for command in commands):
                text = shorten_line(redact(entry.text or entry.title), 200)
                item = DerivedItem(f"capture:{entry.id}", "journal", text, is_automatic=False)
                yield item, parse_org_time(day)


def _iter_board_items(board: Board, sessions: set[str]) -> Iterator[_DatedItem]:
    """Yield a board's captures, tasks and checks from these sessions, each with its time."""

    def make_saved_item(kind: str, id: str, title: str) -> DerivedItem:
        return DerivedItem(f"{kind}:{id}", kind, redact(title), is_automatic=False)

    for capture in board.captures.values():
        if capture.heading.get_property("SESSION") in sessions:
            yield make_saved_item("capture", capture.id, capture.title), capture.created
    # A capture that was deleted by hand still has its title in the Log.
    for record in log.iter_newest_first(board):
        capture_id = record.heading.get_property("CAPTURE_ID")
        if capture_id and capture_id not in board.captures:
            time, event, title = record.parse_title()
            if event.endswith("-captured") and record.heading.get_property("SESSION") in sessions:
                yield make_saved_item("capture", capture_id, title), time
    for task in board.tasks.values():
        if parse_origin_note(task.notes) in sessions:
            yield make_saved_item("task", task.id, task.title), task.created
        if observed_session(task) in sessions:
            heading = task.heading
            text = heading.get_property("OBSERVED") or heading.get_property("NOT_OBSERVED")
            yield DerivedItem(f"task:{task.id}", "check", redact(text), is_automatic=True), None


def _iter_synced_boards(synced: dict[str, bytes]) -> Iterator[Board]:
    """Yield each Org file among the synced files as a board, skipping invalid ones."""
    for name, content in synced.items():
        if name.endswith(".org"):
            with suppress(BadInput):
                yield Board(Path(name).stem, files.parse_org_file(Path(name), content))


def _iter_synced_facts(synced: dict[str, bytes], fact_store: FactStore) -> Iterator[Fact]:
    """Yield the facts among the synced files, except where a fact in use has the same name."""
    for path, content in synced.items():
        if location := parse_fact_path(path):
            scope, slug = location
            with suppress(BadInput):
                if is_blank(fact_store.folder_for(scope).read_file(Path(path).name) or b""):
                    yield parse_fact(content, scope, slug)


def _iter_unused_facts(fact_store: FactStore) -> Iterator[Fact]:
    """Yield the facts in projects' unused folders, except where a fact in use has the same name."""
    for folder in fact_store.readable_folders():
        for unused in fact_store.unused_folders(folder):
            for name in sorted(set(unused.list_filenames()) - set(folder.list_filenames())):
                with suppress(BadInput):
                    content = unused.read_file(name) or b""
                    yield parse_fact(content, folder.scope, slug_from_filename(name))


def _splice_out_capture(board: Board, capture_id: str) -> Splice:
    """Return the splice that removes a capture's heading, or leaves a stub if it has children."""
    capture = board.captures[capture_id]
    position = board.positions[capture]
    # The headings below a capture are a person's own, and need a parent.
    has_children = board.outline.subtree_end(position) > position + 1
    stub = Heading.new(capture.heading.level, "(forgotten)", board.outline.keywords)
    return Splice(position, position + 1, [stub] if has_children else [])


def _splice_out_log_records(board: Board, captures: Collection[str]) -> Iterator[Splice]:
    """Yield the splices that remove the Log records which hold these captures' titles."""
    short_ids = set(map(ids.shorten_id, captures))
    positions = {id(heading): position for position, heading in enumerate(board.outline.headings)}
    for record in log.iter_newest_first(board):
        heading = record.heading
        # The record of a superseded decision has the title of its successor too.
        successor = re.search(r"(?m)^By (\w+)", heading.text)
        if heading.get_property("CAPTURE_ID") in captures or (
            successor and "decision-superseded" in heading.title and successor[1] in short_ids
        ):
            position = positions[id(heading)]
            yield Splice(position, position + len(record.subtree), [])


def _remove_check(heading: Heading) -> Heading:
    """Return a task's heading without what `done` observed. It still says whether a check ran."""
    observed = "a check" if heading.get_property("OBSERVED") else ""
    heading = heading.with_properties(OBSERVED=observed, OBSERVED_IN="", NOT_OBSERVED="")
    for note in read_conflict_notes(heading):
        if "OBSERVED" in note.field:
            heading = heading.with_property(note.property_name, "")
    return heading


def _iter_erased_versions(
    repository: GitRepository, captures: set[str], sessions: set[str], tasks: set[str] | None
) -> Iterator[tuple[FileVersion, bytes]]:
    """Yield each version of an Org file in git that `erase_from_board` changes, with the result."""
    needles = [capture_id.encode() for capture_id in captures]
    needles += [f"OBSERVED_IN: {session}".encode() for session in sessions]
    for path, blob in _find_committed_versions(repository, paths=[]):
        if not path.endswith(".org"):
            continue
        content = repository.read_blobs([blob]).get(blob, b"")
        with suppress(BackstoryError):
            file = files.parse_org_file(repository.folder / path, content)
            text = re.sub(rb"(?<=OBSERVED_IN:) +", b" ", file.outline.to_bytes())
            if any(needle in text for needle in needles):
                outline = erase_from_board(Board("", file, None), captures, sessions, tasks)
                new_content = files.encode_org_file(file, outline)
                if new_content != content:
                    yield (path, blob), new_content


def _find_committed_versions(repository: GitRepository, paths: list[str]) -> set[FileVersion]:
    """Return the path and blob id of every version on any ref: of these paths, or else of all."""
    changes = (change for commit in repository.log(["--all"], paths) for change in commit.changes)
    return {(change.path, change.after) for change in changes if change.after}


def _add_overdue_facts(overdue: OverduePurges, folder: FactFolder) -> None:
    """Add a folder's purged facts to `overdue`, and a warning for each that only resembles one."""
    for name in folder.list_filenames():
        content = folder.try_read_file(name)
        if not content:
            continue
        path = folder.path / name
        slug = slug_from_filename(name)
        if is_purged_version(overdue.records, folder.all_keys, slug, content):
            if _check_writable(overdue, path):
                overdue.facts.append((folder, name))
        elif is_like_purged_fact(overdue.records, folder.all_keys, slug, content):
            overdue.warnings.append(
                f"{path} is like a fact that was purged, but not the same, so it stays. "
                "Purge it there, or keep it by changing its body with `backstory fact edit`."
            )


def _add_overdue_entries(overdue: OverduePurges, board: Board) -> None:
    """Add a board's purged captures and checks to `overdue`, if its file can be written."""
    purged = {id for record in overdue.records for id in record.captures}
    captures = {id for id in purged if id in board.captures}
    checks = _find_overdue_checks(overdue.records, board)
    if (captures or checks) and _check_writable(overdue, board.file.path):
        overdue.captures.update(captures)
        overdue.checks.update(checks)


def _check_writable(overdue: OverduePurges, path: Path) -> bool:
    """Return whether a file and its folder can be written. If not, add a warning to `overdue`."""
    if os.access(path, os.W_OK) and os.access(path.parent, os.W_OK):
        return True
    overdue.warnings.append(f"{path} has something that was purged, and cannot be written.")
    return False


def _find_overdue_checks(purges: list[PurgeRecord], board: Board) -> dict[str, str]:
    """Return the tasks whose check is from a purged session, each id with that session.

    A session may go on after its first part was forgotten, so a task completed later is left out.
    """
    purged_at: dict[str, datetime] = {}
    for purge in sorted(purges, key=lambda purge: purge.time):
        # The Log's times have no seconds.
        purged_at |= dict.fromkeys(purge.checks, purge.time.replace(second=0))
    sessions = {id: observed_session(task) for id, task in board.tasks.items()}
    checks = {id: session for id, session in sessions.items() if session in purged_at}
    if not checks:
        return {}
    for record in log.iter_newest_first(board):
        time, event, _ = record.parse_title()
        id = record.heading.get_property("WORK_ID")
        if id in checks and event == "task-completed" and time and time >= purged_at[checks[id]]:
            del checks[id]
    return checks


def _iter_purged_versions(
    repository: GitRepository, overdue: OverduePurges
) -> Iterator[FileVersion]:
    """Yield the versions in git of the overdue facts that were themselves purged.

    Other versions stay, because a later fact in `memory/` may have the same name.
    """
    for folder, name in overdue.facts:
        slug = slug_from_filename(name)
        paths = [f"{git_folder}/{name}" for git_folder in folder.git_folders]
        versions = _find_committed_versions(repository, paths)
        contents = repository.read_blobs(blob for _, blob in versions)
        for path, blob in versions:
            content = contents.get(blob)
            if content and is_purged_version(overdue.records, folder.all_keys, slug, content):
                yield path, blob
