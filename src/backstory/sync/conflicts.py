"""List and settle the conflicts that merges have noted, and act as git's merge driver.

A conflict is noted in a fact, in an Org heading or as a copy of a file, and is settled wherever
that file is kept. The merge driver gives a `.backstory/` the same merge when git merges it.
"""

import hashlib
import json
import os
import shlex
from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath

from backstory.core.errors import BackstoryError, BadInput, NoMatch, NotFound, join_names
from backstory.core.files import decode_lossy, write_atomically
from backstory.core.text import pluralize
from backstory.facts.format import (
    CONFLICTS_KEY,
    DELETED_KEY,
    decode_for_display,
    parse_fact,
    read_fact_conflicts,
    read_raw_keys,
    set_raw_keys,
)
from backstory.facts.model import FactFolder, make_fact_ref, parse_fact_path
from backstory.facts.store import FactStore
from backstory.facts.writer import FactWriter, commit_memory_changes, read_memory_files
from backstory.merge import memory
from backstory.merge.memory import PROVENANCE_KEYS
from backstory.merge.org import (
    STEP_NODE,
    get_heading_field,
    index_org_file,
    with_heading_field,
)
from backstory.merge.values import MemoryFiles
from backstory.org import files
from backstory.org.files import Outline, Splice, encode_org_file, parse_org_file, shift_to_level
from backstory.projects.request_context import RequestContext
from backstory.redaction.user_text import redact
from backstory.search.refresh import try_refresh_memory_index
from backstory.store.request import Request
from backstory.store.transaction import memory_lock
from backstory.tasks.board import Board, TaskGraph, describe_cycle
from backstory.tasks.entries import (
    CONFLICT_PREFIX,
    DELETE_CONFLICT,
    MOVE_CONFLICT,
    ConflictNote,
    OrgTask,
    read_conflict_notes,
)
from backstory.tasks.store import TaskStore

# The conflicts that merges have noted in the files, and what settling each would change.


# The files that change if a conflict is settled, given whether the other value is the one kept.
ConflictResolver = Callable[[bool], dict[str, bytes | None]]

_KEPT, _DELETED = "(keep it)", "(delete it)"
_WHOLE_ENTRY = {
    DELETE_CONFLICT: "deleted on one side, changed on the other",
    MOVE_CONFLICT: "moved on both sides",
}


@dataclass(frozen=True)
class MergeConflict:
    """Two values for one field or file that a merge could not reconcile, and where they are."""

    id: str
    """A short hash, which is the same on every machine."""
    ref: str
    """The ref of the task, the capture or the fact. Empty for anything else."""
    title: str
    path: str
    """The file's path in `memory/`, or the path that it would have there."""
    field: str
    """`deleted` if one side deleted what the other changed, and `place` if both moved it."""
    a: str
    """The value in use. `b` is the other side's."""
    b: str

    @property
    def about(self) -> str:
        """What the sides disagree on, to show: the field, or a phrase for a deletion or move."""
        return _WHOLE_ENTRY.get(self.field, self.field)


def _conflict(
    ref: str, title: str, path: str, field: str, a: str, b: str, seed: str
) -> MergeConflict:
    """Build a redacted `MergeConflict`, with an id that is the same on every machine."""
    id = hashlib.sha256(ascii((ref or path, field, b, seed)).encode()).hexdigest()[:8]
    return MergeConflict(id, *map(redact, (ref, title, path, field, a, b)))


def list_merge_conflicts(files: MemoryFiles) -> list[MergeConflict]:
    """List the unsettled conflicts that are noted in these files, in order of path."""
    return [one for one, _ in iter_conflict_resolvers(files)]


def iter_conflict_resolvers(files: MemoryFiles) -> Iterator[tuple[MergeConflict, ConflictResolver]]:
    """Yield each conflict that is noted in these files, with the function that settles it."""
    for path, content in sorted(files.items()):
        with suppress(BadInput):
            if memory.CONFLICT_COPY_PATTERN.search(path):
                yield _of_rival(files, path)
            elif path.endswith(".org") and CONFLICT_PREFIX in decode_lossy(content):
                yield from _in_org(files, path)
            elif (fact := parse_fact_path(path)) and CONFLICTS_KEY in decode_lossy(content):
                yield from _in_fact(path, content, *fact)


def _of_rival(files: MemoryFiles, rival: str) -> tuple[MergeConflict, ConflictResolver]:
    """Return the conflict between a file and its `.conflict-` copy `rival`, with its resolver."""
    path, is_deleted = memory.CONFLICT_COPY_PATTERN.sub("", rival), ".conflict-deleted." in rival
    a, b = (decode_for_display(files.get(one, b"")) for one in (path, rival))
    shown = (DELETE_CONFLICT, _KEPT, _DELETED) if is_deleted else ("text", a, b)

    def settle(takes_other: bool) -> dict[str, bytes | None]:
        other = None if is_deleted else files[rival]
        return {path: other, rival: None} if takes_other else {rival: None}

    return _conflict("", path, path, *shown, rival), settle


def _in_fact(
    path: str, content: bytes, scope: str, slug: str
) -> Iterator[tuple[MergeConflict, ConflictResolver]]:
    """Yield each conflict that is noted in a fact's front matter, with its resolver."""
    fact, keys = parse_fact(content, scope, slug), read_raw_keys(content)
    notes = read_fact_conflicts(keys)

    def settle(at: int, takes_other: bool) -> dict[str, bytes | None]:
        if takes_other and DELETED_KEY in notes[at]:
            return {path: None}
        wanted = notes[at] if takes_other else {}
        rest = {CONFLICTS_KEY: notes[:at] + notes[at + 1 :]}
        parse_fact(changed := set_raw_keys(content, {**wanted, **rest}), scope, slug)
        return {path: changed}

    for at, note in enumerate(notes):
        fields = [key for key in note if key not in PROVENANCE_KEYS]
        a, b = ("\n".join(str(side.get(key, "")) for key in fields) for side in (keys, note))
        a, b = (_KEPT, _DELETED) if DELETED_KEY in note else (a.strip(), b.strip())
        about = (make_fact_ref(scope, slug), fact.description, path, ", ".join(fields), a, b)
        yield _conflict(*about, str(note.get("updated", ""))), partial(settle, at)


def _above(outline: Outline, at: int) -> list[int]:
    """Return the positions of a heading's ancestors, the top one first."""
    found, level = list[int](), outline.headings[at].level
    for one in range(at - 1, -1, -1):
        if outline.headings[one].level < level:
            found, level = [one, *found], outline.headings[one].level
    return found


def _in_org(files: MemoryFiles, path: str) -> Iterator[tuple[MergeConflict, ConflictResolver]]:
    """Yield each conflict that is noted on the headings of an Org file, with its resolver."""
    file = parse_org_file(Path(path), files[path])
    outline, ids = file.outline, index_org_file(file, Path(path).stem).ids
    for at, heading in enumerate(outline.headings):
        for note in read_conflict_notes(heading):
            above = _above(outline, at)
            titles = [outline.headings[one].title for one in above]
            owners = (ids[one] for one in [*above, at] if one in ids)
            ref = next((f"{kind}:{id}" for kind, id in owners if kind != STEP_NODE), "")
            a, b = get_heading_field(heading, note.field), note.value
            if note.field == DELETE_CONFLICT:
                a, b = _KEPT, _DELETED
            elif note.field == MOVE_CONFLICT:
                there, *under = _place(note.value)
                a = " / ".join([Path(path).stem, *titles])
                b = " / ".join([Path(there or path).stem, *under])
            seed = str(ids.get(at) or (titles, heading.title))
            conflict = _conflict(ref, heading.title, path, note.field, a, b, seed)
            yield conflict, partial(_settled_in_org, files, path, at, note)


def _place(value: str) -> list[str]:
    """Parse a move conflict's note into a file path ("" for the same file) and parent titles."""
    with suppress(ValueError, RecursionError):
        if isinstance(place := json.loads(value), list) and place:
            return [*map(str, place)]
    return ["", value]


def _settled_in_org(
    files: MemoryFiles, path: str, at: int, note: ConflictNote, takes_other: bool
) -> dict[str, bytes | None]:
    """Return the Org files that change when a heading's conflict is settled, by path."""
    file = parse_org_file(Path(path), files[path])
    outline, end = file.outline, file.outline.subtree_end(at)
    heading = outline.headings[at].with_property(note.property_name, "")
    heading = type(heading)(heading.text.replace(":PROPERTIES:\n:END:\n", "", 1), heading.keywords)
    leaves = takes_other and note.field in (DELETE_CONFLICT, MOVE_CONFLICT)
    if takes_other and not leaves:
        heading = with_heading_field(heading, note.field, note.value)
    left = outline.with_splices([Splice(at, end, []) if leaves else Splice(at, at + 1, [heading])])
    changed = {path: encode_org_file(file, _recounted(file, left, _above(outline, at)[-1:]))}
    if leaves and note.field == MOVE_CONFLICT:
        there, *titles = _place(note.value)
        there = there or path
        file = parse_org_file(Path(there), {**files, **changed}.get(there, b""))
        parent, target = None, file.outline
        for title in titles:
            found = [one for one in target.children(parent) if target.headings[one].title == title]
            if not found:
                raise NoMatch(
                    redact(f"{there} no longer has {title!r}. Keep a, and move it by hand.")
                )
            parent = found[0]
        if there not in files:
            raise NoMatch(redact(f"{there} is no longer there. Keep a, and move it by hand."))
        level = 1 if parent is None else target.headings[parent].level + 1
        last = len(target.headings) if parent is None else target.subtree_end(parent)
        tree = shift_to_level([heading, *outline.headings[at + 1 : end]], level)
        grown = _recounted(file, target.with_splices([Splice(last, last, tree)]), [parent])
        # The target is written first, so a crash leaves two copies and never none.
        changed = {there: b"", **changed} | {there: encode_org_file(file, grown)}
    return {**changed}


def _recounted(file: files.OrgFile, outline: Outline, places: Container[int | None]) -> Outline:
    """Return the outline with the progress counts of the tasks at these positions recomputed.

    Their steps may have changed.
    """
    splices = []
    for task, at in Board("", file._replace(outline=outline)).positions.items():
        if at in places and isinstance(task, OrgTask):
            finished = sum(not step.is_open for step in task.steps)
            heading = outline.headings[at].with_progress(finished, len(task.steps))
            splices.append(Splice(at, at + 1, [heading]))
    return outline.with_splices(splices)


class _Everywhere:
    """The files in use, by their paths in `memory/`, wherever they are really kept."""

    def __init__(self, task_store: TaskStore) -> None:
        resolver = task_store.resolver
        self.files = dict(read_memory_files(task_store.environment.memory_dir))
        self.real: dict[str, Path] = {}
        self.facts: dict[str, tuple[FactFolder, str]] = {}
        for name in resolver.project_names:
            with suppress(BackstoryError):
                path, real = f"projects/{name}/{name}.org", resolver.board_path(name)
                if path not in self.files or real != task_store.environment.memory_dir / path:
                    self.files[path], self.real[path] = files.read_org_bytes(real) or b"", real
        for fact_folder in FactStore(task_store).readable_folders():
            for name in fact_folder.list_filenames():
                self.facts[fact_folder.git_path(name)] = (fact_folder, name)
                if fact_folder.trusted_hashes is not None:
                    self.files[fact_folder.git_path(name)] = fact_folder.try_read_file(name) or b""


def list_sync_conflicts(task_store: TaskStore) -> list[MergeConflict]:
    """List the unsettled conflicts in all memory in use, including files outside `memory/`."""
    return list_merge_conflicts(_Everywhere(task_store).files)


def resolve_sync_conflict(request: Request, id: str, keep: str) -> MergeConflict:
    """Settle and return the conflict whose id starts with `id`, keeping value `a` or `b`."""
    request.require_owner()
    with memory_lock(request):
        task_store = TaskStore(request)
        held, writer = _Everywhere(task_store), FactWriter(FactStore(task_store))
        found = {
            one.id: (one, how)
            for one, how in iter_conflict_resolvers(held.files)
            if one.id.startswith(id)
        }
        if not (id and found):
            raise NoMatch(f"No conflict has the id {id!r}. `backstory review` lists them.")
        if len(found) > 1:
            raise NotFound(f"{id!r} could be {join_names(list(found))}.")
        if keep not in ("a", "b"):
            raise BadInput("Of a conflict between machines, keep a or b.")
        ((conflict, how),) = found.values()
        changes = how(keep == "b")
        commit_memory_changes(writer)
        for path, content in changes.items():
            real = held.real.get(path, task_store.environment.memory_dir / path)
            if path in held.facts:
                writer.stage(*held.facts[path], held.files[path], content, mark_trusted=False)
            elif content is None:
                real.unlink(missing_ok=True)
            elif conflict.field == "text":
                write_atomically(real, content)
            else:
                before = files.parse_org_file(real, held.files[path])
                files.save_org_file(before, files.parse_org_file(real, content).outline)
        writer.save("Settle a conflict")
        commit_memory_changes(writer, "Settle a conflict")
    try_refresh_memory_index(TaskStore(request))
    return conflict


# The same merge for a `.backstory/` that git itself merges, as a merge driver.


def run_merge_driver(
    request: Request, base: Path, ours: Path, theirs: Path, name: str
) -> list[str]:
    """Merge three versions of a file for git into `ours`, and return warnings for the user."""
    project = PurePosixPath(name).stem
    with suppress(BackstoryError):  # The ids of headings without one follow from the name.
        project = RequestContext(request).resolver.current_project.name
    path = name.replace(os.sep, "/")
    was, a, b = (one.read_bytes() for one in (base, ours, theirs))
    merged = memory.merge_memory_file(path, was, a, b, project)
    if list(merged) != [path]:
        raise BadInput(f"{shlex.quote(name)} cannot be merged by its entries.")
    remarks = []
    if found := list_merge_conflicts(merged):
        remarks.append(f"{name} has {pluralize(len(found), 'conflict')} for `backstory review`.")
    if path.endswith(".org"):
        board = Board(project, files.parse_org_file(Path(name), merged[path]))
        if cycle := TaskGraph(board, lambda _: None).find_deadlock():
            remarks.append(f"These tasks now wait for each other: {describe_cycle(cycle)}.")
    write_atomically(ours, merged[path], durable=False)  # If it fails, git merges it by line.
    return remarks
