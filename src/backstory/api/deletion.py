"""Delete tasks, captures and projects with a tombstone, and settle what is missing."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from backstory.core.errors import BadInput, join_names
from backstory.org.files import Splice, load_org_file, save_org_file
from backstory.records import keep, missing
from backstory.records.missing import MissingItem
from backstory.records.places import OwnOrgFiles
from backstory.records.snapshot import take_snapshot
from backstory.search.refresh import JOURNAL_SOURCE, try_refresh_memory_index
from backstory.store.git import GitRepository
from backstory.store.request import Request
from backstory.store.transaction import memory_lock
from backstory.tasks import fields, journal
from backstory.tasks.board import Board
from backstory.tasks.entries import OrgCapture, OrgTask
from backstory.tasks.ids import format_label
from backstory.tasks.store import TaskStore


@contextmanager
def leaving_tombstone(store: TaskStore, message: str) -> Iterator[None]:
    """Write a tombstone for the records that the block takes out of their files, and commit.

    They are committed first, so their last version stays in git. The caller holds the memory lock.
    """
    keep.commit_memory(store)
    before = _read_all_places(store)
    yield
    store.reload_projects()
    pairs = zip(before, _read_all_places(store), strict=True)
    records = [record for old, new in pairs for record in missing.find_absent_records(old, new)]
    keep.write_tombstone(store, missing.make_tombstone_file(records, store.now))
    keep.commit_memory(store, message)


def delete_task(store: TaskStore, board: Board, task: OrgTask) -> None:
    """Delete a task with its steps. The tasks that depended on it no longer do."""
    task.require_not_archived()
    holder = store.get_claims(board.project).get_holder(task)
    if holder is not None and holder != store.caller.session:
        raise BadInput(
            f"{format_label(task)} is held by the session {holder}. `task release` ends that."
        )
    others = [
        other.project
        for other in map(store.get_board, store.projects_mentioning(task.id, board.project))
        if any(task.id in dependent.depends_on for dependent in other.tasks.values())
    ]
    if others:
        raise BadInput(
            f"Tasks in {join_names(others)} depend on {format_label(task)}. Remove that, "
            "or use `task cancel`."
        )
    edit, graph = store.begin_edit(board), store.build_graph(board)
    edit.replace_entry(task, [])
    for other in board.tasks.values():
        rest = [id for id in other.depends_on if graph.get_task(id) is not task]
        if other is not task and len(rest) < len(other.depends_on):
            fields.set_values(edit, other, {"depends_on": rest})
    edit.state_changed_ids.add(task.id)
    edit.log_event("task-deleted", task)
    with leaving_tombstone(store, "Delete a task"):
        store.save(edit)


def delete_capture(store: TaskStore, board: Board, capture: OrgCapture) -> None:
    """Delete a capture of a board."""
    edit = store.begin_edit(board)
    edit.replace_entry(capture, [])
    edit.log_event("capture-deleted", capture)
    with leaving_tombstone(store, "Delete a capture"):
        store.save(edit)


def delete_journal_entry(store: TaskStore, id: str) -> None:
    """Delete an entry of the journal, with all that stands below it."""
    file = load_org_file(store.resolver.locations.journal)
    entry = next(entry for entry, _ in journal.iter_entries(file.outline) if entry.id == id)
    start = next(
        at for at, heading in enumerate(file.outline.headings) if heading is entry.subtree[0]
    )
    with leaving_tombstone(store, "Delete an entry of the journal"):
        save_org_file(
            file, file.outline.with_splices([Splice(start, file.outline.subtree_end(start), [])])
        )
    store.changed_projects[JOURNAL_SOURCE] = None


def settle_missing_items(
    request: Request, refs: Sequence[str], *, restore: bool
) -> list[MissingItem]:
    """Restore or delete what is missing, and update the index."""
    request.require_owner()
    with memory_lock(request):
        settled = keep.settle_missing(TaskStore(request), refs, restore=restore)
    try_refresh_memory_index(TaskStore(request))
    return settled


def _read_all_places(store: TaskStore) -> list[dict[str, bytes]]:
    """Return what the files of each place say."""
    memory, *others = keep.take_snapshots(store)
    own = take_snapshot(GitRepository(memory.place.folder), OwnOrgFiles(store), memory.files)
    return [snapshot.files for snapshot in (memory, *others, own)]
