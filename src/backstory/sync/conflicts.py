"""List and settle all that waits for `review` after a merge, wherever its file is kept.

Besides the conflicts that are noted in files, that is the later work on something that was purged.
"""

from collections.abc import Iterator
from pathlib import Path

from backstory.core.errors import BadInput, NoMatch, NotFound, join_names
from backstory.core.files import decode_lossy
from backstory.erase.purge import apply_purge
from backstory.facts.consolidate import apply_verdict
from backstory.facts.format import parse_fact, read_fact_conflicts, read_raw_keys
from backstory.facts.ids import new_fact_id, read_words, with_fact_ids
from backstory.facts.model import FACT_SUFFIX, parse_fact_path
from backstory.facts.remember import reactivate_fact
from backstory.facts.store import FactStore
from backstory.facts.tombstones import PURGED, Tombstone
from backstory.facts.writer import FactWriter
from backstory.merge.conflicts import (
    PURGE_CONFLICT,
    VERDICT_CONFLICT,
    MergeConflict,
    find_fact_by_id,
    iter_conflict_resolvers,
    make_conflict,
)
from backstory.merge.projects import project_name_in_path
from backstory.merge.values import MemoryFiles
from backstory.merge.verdicts import PAIR_KEY, VERDICT_KEY
from backstory.org.files import TODO_KEYWORDS
from backstory.org.heading import Heading
from backstory.projects.model import PROJECT_FILE
from backstory.records import keep, missing
from backstory.records.erase import iter_held_files
from backstory.records.places import Place, list_outside_places
from backstory.records.scrub import capture_wording, fact_wordings
from backstory.search.refresh import try_refresh_memory_index
from backstory.store.redo import Change, FileWrite, apply_change
from backstory.store.request import Request
from backstory.store.transaction import memory_lock
from backstory.tasks.board import section_for_capture
from backstory.tasks.entries import OrgCapture
from backstory.tasks.ids import new_id
from backstory.tasks.store import TaskStore

_MESSAGE = "Settle a conflict"


def list_sync_conflicts(store: TaskStore) -> list[MergeConflict]:
    """List the unsettled conflicts in all memory in use, including files outside `memory/`."""
    files, _ = _read_files_in_use(store)
    noted = [conflict for conflict, _ in iter_conflict_resolvers(files)]
    return noted + [conflict for conflict, _ in _iter_held(store)]


def resolve_sync_conflict(request: Request, id: str, keep_side: str) -> MergeConflict:
    """Settle and return the conflict whose id starts with `id`, keeping value `a` or `b`."""
    request.require_owner()
    with memory_lock(request):
        store = TaskStore(request)
        found = {c.id: c for c in list_sync_conflicts(store) if id and c.id.startswith(id)}
        if not found:
            raise NoMatch(f"No conflict has the id {id!r}. `backstory review` lists them.")
        if len(found) > 1:
            raise NotFound(f"{id!r} could be {join_names(list(found))}.")
        if keep_side not in ("a", "b"):
            raise BadInput("Of a conflict between machines, keep a or b.")
        (conflict,) = found.values()
        keep.commit_memory(store)
        if conflict.field == PURGE_CONFLICT:
            _settle_held(store, conflict, keeps_work=keep_side == "b")
        else:
            _settle_noted(store, conflict, takes_other=keep_side == "b")
        keep.commit_memory(store, _MESSAGE)
    try_refresh_memory_index(TaskStore(request))
    return conflict


def _read_files_in_use(store: TaskStore) -> tuple[dict[str, bytes], dict[str, Place]]:
    """Return the files that commands use, by their paths in `memory/`, and the place of each."""
    places = [
        place
        for place in list_outside_places(store)
        if not place.project or place.folder == store.resolver.trusted_folder(place.project)
    ]
    files: dict[str, bytes] = {}
    place_by_path: dict[str, Place] = {}
    for place in (Place(store.environment.memory_dir), *reversed(places)):
        files |= (contents := place.read())
        place_by_path |= dict.fromkeys(contents, place)
    return files, place_by_path


def _settle_noted(store: TaskStore, conflict: MergeConflict, *, takes_other: bool) -> None:
    """Take a conflict's note out of its file, and write the other value if that is kept."""
    files, places = _read_files_in_use(store)
    resolve = next(how for found, how in iter_conflict_resolvers(files) if found.id == conflict.id)
    changes = resolve(takes_other)
    if takes_other and conflict.field == VERDICT_CONFLICT:
        _apply_other_verdict(store, files, conflict, changes[conflict.path] or b"")
        return
    projects = {path: files[path] for path in files if path.endswith(PROJECT_FILE)}
    before = projects | {path: files[path] for path in changes if path in files}
    after = {path: content for path, content in (before | changes).items() if content is not None}
    memory = Place(store.environment.memory_dir)
    changes |= missing.make_tombstone_file(missing.find_absent_records(before, after), store.now)
    writes = [
        FileWrite(places.get(path, memory).locate(path), files.get(path), content)
        for path, content in changes.items()
    ]
    apply_change(store.environment, Change(writes))


def _apply_other_verdict(
    store: TaskStore, files: MemoryFiles, conflict: MergeConflict, without_note: bytes
) -> None:
    """Undo the verdict that is in use for a pair of facts, and apply the one that is noted."""
    still_noted = read_fact_conflicts(read_raw_keys(without_note))
    notes = read_fact_conflicts(read_raw_keys(files[conflict.path]))
    note = next(note for note in notes if note not in still_noted)
    other = find_fact_by_id(files, str(note[PAIR_KEY]))
    assert other, "the conflict is listed only while both facts are there"
    writer = FactWriter(FactStore(store))
    folder, name = writer.fact_store.find(conflict.ref)
    writer.stage(folder, name, files[conflict.path], without_note, mark_trusted=False)
    refs = (conflict.ref, other.ref)
    for ref in refs:
        stored = reactivate_fact(writer, writer.load_for_edit(ref))
        checksum = parse_fact(without_note, scope="", slug="").pair_checksum(other)
        writer.update(
            stored, {"kept_with": tuple(c for c in stored.fact.kept_with if c != checksum)}
        )
    apply_verdict(writer, [writer.load_for_edit(ref) for ref in refs], str(note[VERDICT_KEY]))
    writer.save(_MESSAGE)


def _iter_held(store: TaskStore) -> Iterator[tuple[MergeConflict, Path]]:
    """Yield the later work on purged records as conflicts, each with the file that holds it."""
    for file, path in iter_held_files(store.environment.memory_dir):
        content = file.read_bytes()
        if location := parse_fact_path(path):
            ref, text = "fact:{}/{}".format(*location), read_words(content)
        else:
            capture = _parse_held_capture(content)
            ref, text = f"capture:{capture.id}", f"{capture.title} {capture.text}".strip()
        yield make_conflict(ref, text, path, PURGE_CONFLICT, "(erase it)", text, seed=""), file


def _settle_held(store: TaskStore, conflict: MergeConflict, *, keeps_work: bool) -> None:
    """Purge a version that was held back, after saving it under a new id if it is to be kept."""
    content = next(file for held, file in _iter_held(store) if held.id == conflict.id).read_bytes()
    name = project_name_in_path(conflict.path)
    project = store.resolver.canonical_name(name) or name
    if location := parse_fact_path(conflict.path):
        wordings = fact_wordings(content)
        if keeps_work:
            scope, slug = location
            _save_as_new_fact(store, f"projects/{project}" if name else scope, slug, content)
    else:
        capture = _parse_held_capture(content)
        wordings = {capture_wording(capture)}
        if keeps_work:
            edit = store.begin_edit(store.get_board(project))
            heading = capture.heading.with_properties(CAPTURE_ID=new_id(), SESSION="", TURN="")
            edit.add_entry(section_for_capture(capture.type, is_archived=False), [heading])
            store.save(edit)
    apply_purge(store, Tombstone(PURGED, versions=frozenset(wordings)), store.request.speaker)


def _save_as_new_fact(store: TaskStore, scope: str, slug: str, content: bytes) -> None:
    """Save a fact's file under a new id, and under another slug if its own has been taken."""
    writer = FactWriter(FactStore(store))
    folder = writer.prepare_folder(writer.fact_store.folder_for(scope))
    while writer.find_file_name(folder, slug):
        slug += "_2"
    content = with_fact_ids(content, [new_fact_id()])
    writer.stage(folder, slug + FACT_SUFFIX, None, content, mark_trusted=False)
    writer.save("Keep a fact that was purged elsewhere")


def _parse_held_capture(content: bytes) -> OrgCapture:
    """Return the capture whose heading is all that a held file has."""
    heading = Heading(decode_lossy(content), TODO_KEYWORDS)
    type = heading.get_property("CAPTURE_TYPE").lower() or "note"
    return OrgCapture(heading.get_property("CAPTURE_ID"), [heading], type, False)
