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
from backstory.base.redaction.texts import safe
from backstory.facts import conflicts as fact_notes
from backstory.facts import document
from backstory.facts.fact import ref_of
from backstory.facts.shelf import fact_at
from backstory.transfer.merging import headings, memory, trees
from backstory.transfer.merging.facts import PROVENANCE
from backstory.transfer.merging.values import Files
from backstory.work import conflicts as org_notes
from backstory.work.board import Board
from backstory.work.entries import Task
from backstory.work.org import files as org_files
from backstory.work.org.outline import Outline, Splice, shifted

# The files that change if a conflict is settled, given whether the other value is the one kept.
Settle = Callable[[bool], dict[str, bytes | None]]

_KEPT, _DELETED = "(keep it)", "(delete it)"
_WHOLE_ENTRY = {
    org_notes.DELETED: "deleted on one side, changed on the other",
    org_notes.PLACE: "moved on both sides",
}


@dataclass(frozen=True)
class Conflict:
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


def _conflict(ref: str, title: str, path: str, field: str, a: str, b: str, seed: str) -> Conflict:
    id = hashlib.sha256(ascii((ref or path, field, b, seed)).encode()).hexdigest()[:8]
    return Conflict(id, *map(safe, (ref, title, path, field, a, b)))


def conflicts_in(files: Files) -> list[Conflict]:
    return [one for one, _ in settleable(files)]


def settleable(files: Files) -> Iterator[tuple[Conflict, Settle]]:
    """Each with the way to settle it."""
    for path, content in sorted(files.items()):
        with suppress(BadInput):
            if memory.RIVAL.search(path):
                yield _of_rival(files, path)
            elif path.endswith(".org") and org_notes.PREFIX in decode_lossy(content):
                yield from _in_org(files, path)
            elif (fact := fact_at(path)) and fact_notes.KEY in decode_lossy(content):
                yield from _in_fact(path, content, *fact)


def _of_rival(files: Files, rival: str) -> tuple[Conflict, Settle]:
    path, is_deleted = memory.RIVAL.sub("", rival), ".conflict-deleted." in rival
    a, b = (document.text_of(files.get(one, b"")) for one in (path, rival))
    shown = (org_notes.DELETED, _KEPT, _DELETED) if is_deleted else ("text", a, b)

    def settle(takes_other: bool) -> dict[str, bytes | None]:
        other = None if is_deleted else files[rival]
        return {path: other, rival: None} if takes_other else {rival: None}

    return _conflict("", path, path, *shown, rival), settle


def _in_fact(path: str, content: bytes, scope: str, slug: str) -> Iterator[tuple[Conflict, Settle]]:
    fact, keys = document.read(content, scope, slug), document.keys_of(content)
    notes = fact_notes.noted(keys)

    def settle(at: int, takes_other: bool) -> dict[str, bytes | None]:
        if takes_other and fact_notes.DELETED in notes[at]:
            return {path: None}
        wanted = notes[at] if takes_other else {}
        rest = {fact_notes.KEY: notes[:at] + notes[at + 1 :]}
        document.read(changed := fact_notes.with_keys(content, {**wanted, **rest}), scope, slug)
        return {path: changed}

    for at, note in enumerate(notes):
        fields = [key for key in note if key not in PROVENANCE]
        a, b = ("\n".join(str(side.get(key, "")) for key in fields) for side in (keys, note))
        a, b = (_KEPT, _DELETED) if fact_notes.DELETED in note else (a.strip(), b.strip())
        about = (ref_of(scope, slug), fact.description, path, ", ".join(fields), a, b)
        yield _conflict(*about, str(note.get("updated", ""))), partial(settle, at)


def _above(outline: Outline, at: int) -> list[int]:
    """The places of a heading's ancestors, the top one first."""
    found, level = list[int](), outline.headings[at].level
    for one in range(at - 1, -1, -1):
        if outline.headings[one].level < level:
            found, level = [one, *found], outline.headings[one].level
    return found


def _in_org(files: Files, path: str) -> Iterator[tuple[Conflict, Settle]]:
    file = org_files.parsed(Path(path), files[path])
    outline, ids = file.outline, trees.named(file, Path(path).stem).ids
    for at, heading in enumerate(outline.headings):
        for note in org_notes.noted(heading):
            above = _above(outline, at)
            titles = [outline.headings[one].title for one in above]
            owners = (ids[one] for one in [*above, at] if one in ids)
            ref = next((f"{kind}:{id}" for kind, id in owners if kind != trees.STEP), "")
            a, b = headings.value_of(heading, note.field), note.value
            if note.field == org_notes.DELETED:
                a, b = _KEPT, _DELETED
            elif note.field == org_notes.PLACE:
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
    files: Files, path: str, at: int, note: org_notes.Noted, takes_other: bool
) -> dict[str, bytes | None]:
    file = org_files.parsed(Path(path), files[path])
    outline, end = file.outline, file.outline.end_of(at)
    heading = outline.headings[at].with_property(note.name, "")
    heading = type(heading)(heading.text.replace(":PROPERTIES:\n:END:\n", "", 1), heading.keywords)
    leaves = takes_other and note.field in (org_notes.DELETED, org_notes.PLACE)
    if takes_other and not leaves:
        heading = headings.with_value(heading, note.field, note.value)
    left = outline.spliced([Splice(at, end, []) if leaves else Splice(at, at + 1, [heading])])
    changed = {path: org_files.encoded(file, _recounted(file, left, _above(outline, at)[-1:]))}
    if leaves and note.field == org_notes.PLACE:
        there, *titles = _place(note.value)
        there = there or path
        file = org_files.parsed(Path(there), {**files, **changed}.get(there, b""))
        parent, target = None, file.outline
        for title in titles:
            found = [one for one in target.children(parent) if target.headings[one].title == title]
            if not found:
                raise NoMatch(
                    safe(f"{there} no longer has {title!r}. Keep a, and move it by hand.")
                )
            parent = found[0]
        if there not in files:
            raise NoMatch(safe(f"{there} is no longer there. Keep a, and move it by hand."))
        level = 1 if parent is None else target.headings[parent].level + 1
        last = len(target.headings) if parent is None else target.end_of(parent)
        tree = shifted([heading, *outline.headings[at + 1 : end]], level)
        grown = _recounted(file, target.spliced([Splice(last, last, tree)]), [parent])
        # The target is written first, so a crash leaves two copies and never none.
        changed = {there: b"", **changed} | {there: org_files.encoded(file, grown)}
    return {**changed}


def _recounted(file: org_files.OrgFile, outline: Outline, places: Container[int | None]) -> Outline:
    """With the progress of the tasks at these places, whose steps may have changed."""
    splices = []
    for task, at in Board("", file._replace(outline=outline)).places.items():
        if at in places and isinstance(task, Task):
            finished = sum(not step.is_open for step in task.steps)
            heading = outline.headings[at].with_progress(finished, len(task.steps))
            splices.append(Splice(at, at + 1, [heading]))
    return outline.spliced(splices)
