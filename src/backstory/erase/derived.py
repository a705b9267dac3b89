"""Find and erase what was derived from forgotten sessions.

A "check" here is what `done` observed in a session and recorded on a task.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import chain
from pathlib import Path

from backstory.context.injections import InjectionLog
from backstory.core.errors import BackstoryError, BadInput
from backstory.core.files import decode_lossy
from backstory.core.text import shorten_line
from backstory.erase.purge import FactTracer, Version, apply_purge
from backstory.facts.evidence import ObservationStore, ReviewQueue
from backstory.facts.format import parse_fact
from backstory.facts.model import Fact, parse_fact_path
from backstory.facts.tombstones import PURGED, Tombstone, combine_tombstones
from backstory.org import files
from backstory.org.heading import parse_org_time
from backstory.projects.model import has_memory
from backstory.records.keep import take_snapshots
from backstory.records.places import JOURNAL_PATH, OwnOrgFiles
from backstory.records.rewrite import iter_file_versions
from backstory.records.scrub import iter_capture_wordings, iter_checks
from backstory.records.snapshot import Snapshot
from backstory.redaction.user_text import redact
from backstory.store.git import GitRepository
from backstory.store.request import Request
from backstory.store.transaction import memory_lock
from backstory.tasks import journal, log
from backstory.tasks.board import Board
from backstory.tasks.entries import OrgTask
from backstory.tasks.queries import parse_origin_note
from backstory.tasks.store import TaskStore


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


def observed_session(task: OrgTask) -> str:
    """Return the session in which `done` looked for a task's check, or "" if none is recorded."""
    return task.heading.get_property("OBSERVED_IN").partition(" ")[0]


def find_derived_items(
    request: Request, session_refs: Sequence[str], before: datetime | None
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
    for item, time in _iter_derived_items(task_store, sessions):
        if not (before and time and time >= before):
            items[item.ref, item.kind] = item
    return list(items.values())


def erase_observations(request: Request, session_refs: Sequence[str]) -> None:
    """Remove the observations made in these sessions, from their store and the review queue."""
    state_dir = request.environment.state_dir
    sessions = _expand_session_refs(session_refs)
    if ObservationStore(state_dir).observations or ReviewQueue(state_dir).pending:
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
    if not (session_refs and has_memory(request)):
        return
    sessions, refs = _expand_session_refs(session_refs), {item.ref for item in items}
    captures = {item.ref.partition(":")[2] for item in items if item.kind == "capture"}
    with memory_lock(request):
        store = TaskStore(request)
        repository, snapshots = GitRepository(store.environment.memory_dir), take_snapshots(store)
        tombstones = []
        if facts := [v for v, fact in _iter_facts(snapshots, sessions) if fact.ref in refs]:
            tracer = FactTracer(repository, snapshots)
            tombstones.append(tracer.make_tombstone(tracer.trace(facts)))
        history = iter_file_versions(repository, lambda path: ".org" in path)
        committed = ((path, content) for (path, _), content in history)
        for path, content in chain(_iter_org_files(store, snapshots), committed):
            tombstones.append(_trace_in_org_file(path, content, captures, sessions))
        if (tombstone := combine_tombstones(PURGED, tombstones)).ids:
            apply_purge(store, tombstone, request.speaker)
    InjectionLog(request.environment).erase(refs)


def _trace_in_org_file(
    path: str, content: bytes, captures: set[str], sessions: set[str]
) -> Tombstone:
    """Return the tombstone for these captures, and these sessions' checks, in one Org file."""
    wordings = dict(iter_capture_wordings(path, content, captures))
    ids = {id for session, id in iter_checks(decode_lossy(content)) if session in sessions}
    ids |= {f"capture:{id}" for id in wordings}
    return Tombstone(PURGED, frozenset(ids), frozenset(wordings.values()))


def _iter_facts(
    snapshots: Sequence[Snapshot], sessions: set[str]
) -> Iterator[tuple[Version, Fact]]:
    """Yield the file and the fact of each that came from these sessions, even if it is missing."""
    for snapshot in snapshots:
        for path, content in snapshot.whole.items():
            if (location := parse_fact_path(path)) and "origin_session" in decode_lossy(
                content
            ).lower().replace("-", "_"):
                with suppress(BadInput):
                    fact = parse_fact(content, *location)
                    if fact.origin_session in sessions:
                        yield Version(path, content), fact


def _iter_org_files(store: TaskStore, snapshots: Sequence[Snapshot]) -> Iterator[tuple[str, bytes]]:
    """Yield the path and the content of each place's Org files, and of their unused copies."""
    copies = snapshots[0].place.read(with_copies=True)
    for contents in (copies, OwnOrgFiles(store).read(), *(s.whole for s in snapshots)):
        yield from ((path, contents[path]) for path in contents if ".org" in Path(path).name)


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


def _iter_derived_items(task_store: TaskStore, sessions: set[str]) -> Iterator[_DatedItem]:
    """Yield each item that came from these sessions, with its time if it has one. Some repeat."""
    snapshots = take_snapshots(task_store)
    for _, fact in _iter_facts(snapshots, sessions):
        is_touched = fact.updated or fact.pinned or fact.locked
        is_automatic = fact.source == "observation" and not is_touched
        yield DerivedItem(fact.ref, "fact", fact.description, is_automatic), fact.time
    for seen in ObservationStore(task_store.environment.state_dir).observations:
        if seen.session in sessions:
            yield DerivedItem(seen.id, "observation", seen.description, is_automatic=True), None
    for path, content in dict.fromkeys(_iter_org_files(task_store, snapshots)):
        with suppress(BadInput):
            if not path.startswith(JOURNAL_PATH):
                board = Board(Path(path).stem, files.parse_org_file(Path(path), content))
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
