"""The conflicts that merges have noted in the files, and what settling each would change."""

import hashlib
import json
from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from backstory.base.errors import BadInput, NoMatch
from backstory.base.files import decode_lossy
from backstory.base.redaction.texts import redact
from backstory.facts import document
from backstory.facts.conflicts import CONFLICTS_KEY, DELETED_KEY, read_fact_conflicts, set_raw_keys
from backstory.facts.fact import make_fact_ref
from backstory.facts.shelf import parse_fact_path
from backstory.transfer.merging import headings, memory, trees
from backstory.transfer.merging.facts import PROVENANCE_KEYS
from backstory.transfer.merging.values import MemoryFiles
from backstory.work import conflicts
from backstory.work.board import Board
from backstory.work.entries import OrgTask
from backstory.work.org import files
from backstory.work.org.files import encode_org_file, parse_org_file
from backstory.work.org.outline import Outline, Splice, shift_to_level

# The files that change if a conflict is settled, given whether the other value is the one kept.
ConflictResolver = Callable[[bool], dict[str, bytes | None]]

_KEPT, _DELETED = "(keep it)", "(delete it)"
_WHOLE_ENTRY = {
    conflicts.DELETE_CONFLICT: "deleted on one side, changed on the other",
    conflicts.MOVE_CONFLICT: "moved on both sides",
}


@dataclass(frozen=True)
class MergeConflict:
    id: str
    """The same on every machine."""
    ref: str
    """Of the task, the capture or the fact. Empty for anything else."""
    title: str
    path: str
    """In `memory/`, or as it would be there."""
    field: str
    """`deleted` if one side deleted what the other changed, and `place` if both moved it."""
    a: str
    """What is in use."""
    b: str

    @property
    def about(self) -> str:
        return _WHOLE_ENTRY.get(self.field, self.field)


def _conflict(
    ref: str, title: str, path: str, field: str, a: str, b: str, seed: str
) -> MergeConflict:
    id = hashlib.sha256(ascii((ref or path, field, b, seed)).encode()).hexdigest()[:8]
    return MergeConflict(id, *map(redact, (ref, title, path, field, a, b)))


def list_merge_conflicts(files: MemoryFiles) -> list[MergeConflict]:
    return [one for one, _ in iter_conflict_resolvers(files)]


def iter_conflict_resolvers(files: MemoryFiles) -> Iterator[tuple[MergeConflict, ConflictResolver]]:
    """Each with the way to settle it."""
    for path, content in sorted(files.items()):
        with suppress(BadInput):
            if memory.CONFLICT_COPY_PATTERN.search(path):
                yield _of_rival(files, path)
            elif path.endswith(".org") and conflicts.CONFLICT_PREFIX in decode_lossy(content):
                yield from _in_org(files, path)
            elif (fact := parse_fact_path(path)) and CONFLICTS_KEY in decode_lossy(content):
                yield from _in_fact(path, content, *fact)


def _of_rival(files: MemoryFiles, rival: str) -> tuple[MergeConflict, ConflictResolver]:
    path, is_deleted = memory.CONFLICT_COPY_PATTERN.sub("", rival), ".conflict-deleted." in rival
    a, b = (document.decode_for_display(files.get(one, b"")) for one in (path, rival))
    shown = (conflicts.DELETE_CONFLICT, _KEPT, _DELETED) if is_deleted else ("text", a, b)

    def settle(takes_other: bool) -> dict[str, bytes | None]:
        other = None if is_deleted else files[rival]
        return {path: other, rival: None} if takes_other else {rival: None}

    return _conflict("", path, path, *shown, rival), settle


def _in_fact(
    path: str, content: bytes, scope: str, slug: str
) -> Iterator[tuple[MergeConflict, ConflictResolver]]:
    fact, keys = document.parse_fact(content, scope, slug), document.read_raw_keys(content)
    notes = read_fact_conflicts(keys)

    def settle(at: int, takes_other: bool) -> dict[str, bytes | None]:
        if takes_other and DELETED_KEY in notes[at]:
            return {path: None}
        wanted = notes[at] if takes_other else {}
        rest = {CONFLICTS_KEY: notes[:at] + notes[at + 1 :]}
        document.parse_fact(changed := set_raw_keys(content, {**wanted, **rest}), scope, slug)
        return {path: changed}

    for at, note in enumerate(notes):
        fields = [key for key in note if key not in PROVENANCE_KEYS]
        a, b = ("\n".join(str(side.get(key, "")) for key in fields) for side in (keys, note))
        a, b = (_KEPT, _DELETED) if DELETED_KEY in note else (a.strip(), b.strip())
        about = (make_fact_ref(scope, slug), fact.description, path, ", ".join(fields), a, b)
        yield _conflict(*about, str(note.get("updated", ""))), partial(settle, at)


def _above(outline: Outline, at: int) -> list[int]:
    """The places of a heading's ancestors, the top one first."""
    found, level = list[int](), outline.headings[at].level
    for one in range(at - 1, -1, -1):
        if outline.headings[one].level < level:
            found, level = [one, *found], outline.headings[one].level
    return found


def _in_org(files: MemoryFiles, path: str) -> Iterator[tuple[MergeConflict, ConflictResolver]]:
    file = parse_org_file(Path(path), files[path])
    outline, ids = file.outline, trees.index_org_file(file, Path(path).stem).ids
    for at, heading in enumerate(outline.headings):
        for note in conflicts.read_conflict_notes(heading):
            above = _above(outline, at)
            titles = [outline.headings[one].title for one in above]
            owners = (ids[one] for one in [*above, at] if one in ids)
            ref = next((f"{kind}:{id}" for kind, id in owners if kind != trees.STEP_NODE), "")
            a, b = headings.get_heading_field(heading, note.field), note.value
            if note.field == conflicts.DELETE_CONFLICT:
                a, b = _KEPT, _DELETED
            elif note.field == conflicts.MOVE_CONFLICT:
                there, *under = _place(note.value)
                a = " / ".join([Path(path).stem, *titles])
                b = " / ".join([Path(there or path).stem, *under])
            seed = str(ids.get(at) or (titles, heading.title))
            conflict = _conflict(ref, heading.title, path, note.field, a, b, seed)
            yield conflict, partial(_settled_in_org, files, path, at, note)


def _place(value: str) -> list[str]:
    with suppress(ValueError, RecursionError):
        if isinstance(place := json.loads(value), list) and place:
            return [*map(str, place)]
    return ["", value]


def _settled_in_org(
    files: MemoryFiles, path: str, at: int, note: conflicts.ConflictNote, takes_other: bool
) -> dict[str, bytes | None]:
    file = parse_org_file(Path(path), files[path])
    outline, end = file.outline, file.outline.subtree_end(at)
    heading = outline.headings[at].with_property(note.property_name, "")
    heading = type(heading)(heading.text.replace(":PROPERTIES:\n:END:\n", "", 1), heading.keywords)
    leaves = takes_other and note.field in (conflicts.DELETE_CONFLICT, conflicts.MOVE_CONFLICT)
    if takes_other and not leaves:
        heading = headings.with_heading_field(heading, note.field, note.value)
    left = outline.with_splices([Splice(at, end, []) if leaves else Splice(at, at + 1, [heading])])
    changed = {path: encode_org_file(file, _recounted(file, left, _above(outline, at)[-1:]))}
    if leaves and note.field == conflicts.MOVE_CONFLICT:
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
    """With the progress of the tasks at these places, whose steps may have changed."""
    splices = []
    for task, at in Board("", file._replace(outline=outline)).positions.items():
        if at in places and isinstance(task, OrgTask):
            finished = sum(not step.is_open for step in task.steps)
            heading = outline.headings[at].with_progress(finished, len(task.steps))
            splices.append(Splice(at, at + 1, [heading]))
    return outline.with_splices(splices)
