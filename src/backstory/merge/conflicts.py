"""List the conflicts that merges have noted in the files, and say what settling each would change.

A conflict is noted in a fact, in an Org heading, or as a copy of a file beside it.
"""

import hashlib
import json
from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from backstory.core.errors import BadInput, NoMatch
from backstory.core.files import decode_lossy
from backstory.facts.format import (
    CONFLICTS_KEY,
    DELETED_KEY,
    decode_for_display,
    parse_fact,
    read_fact_conflicts,
    read_raw_keys,
    set_raw_keys,
)
from backstory.facts.ids import read_fact_ids
from backstory.facts.model import Fact, make_fact_ref, parse_fact_path
from backstory.merge.facts import PROVENANCE_KEYS
from backstory.merge.fields import get_heading_field, with_heading_field
from backstory.merge.headings import STEP_NODE, index_org_file, is_org_path
from backstory.merge.values import CONFLICT_COPY_PATTERN, MemoryFiles
from backstory.merge.verdicts import PAIR_KEY, VERDICT_KEY, read_verdict
from backstory.org import files
from backstory.org.files import Outline, Splice, encode_org_file, parse_org_file, shift_to_level
from backstory.redaction.user_text import redact
from backstory.tasks.board import Board
from backstory.tasks.entries import (
    CONFLICT_PREFIX,
    DELETE_CONFLICT,
    MOVE_CONFLICT,
    ConflictNote,
    OrgTask,
    read_conflict_notes,
)

PURGE_CONFLICT, VERDICT_CONFLICT = "purged", "verdict"

# The files that change if a conflict is settled, given whether the other value is the one kept.
ConflictResolver = Callable[[bool], dict[str, bytes | None]]

_KEPT, _DELETED = "(keep it)", "(delete it)"
_WHOLE_ENTRY = {
    DELETE_CONFLICT: "deleted on one side, changed on the other",
    MOVE_CONFLICT: "moved on both sides",
    PURGE_CONFLICT: "purged elsewhere, changed here",
    VERDICT_CONFLICT: "a contradiction was settled in two ways",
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


def make_conflict(
    ref: str, title: str, path: str, field: str, a: str, b: str, seed: str
) -> MergeConflict:
    """Build a redacted `MergeConflict`, with an id that is the same on every machine."""
    id = hashlib.sha256(ascii((ref or path, field, b, seed)).encode()).hexdigest()[:8]
    return MergeConflict(id, *map(redact, (ref, title, path, field, a, b)))


def list_merge_conflicts(files: MemoryFiles) -> list[MergeConflict]:
    """List the unsettled conflicts that are noted in these files, in order of path."""
    return [conflict for conflict, _ in iter_conflict_resolvers(files)]


def iter_conflict_resolvers(files: MemoryFiles) -> Iterator[tuple[MergeConflict, ConflictResolver]]:
    """Yield each conflict that is noted in these files, with the function that settles it."""
    for path, content in sorted(files.items()):
        with suppress(BadInput):
            if CONFLICT_COPY_PATTERN.search(path):
                yield _find_in_copy(files, path)
            elif is_org_path(path) and CONFLICT_PREFIX in decode_lossy(content):
                yield from _find_in_org(files, path)
            elif (fact := parse_fact_path(path)) and CONFLICTS_KEY in decode_lossy(content):
                yield from _find_in_fact(files, path, *fact)


def _find_in_copy(files: MemoryFiles, rival: str) -> tuple[MergeConflict, ConflictResolver]:
    """Return the conflict between a file and its `.conflict-` copy `rival`, with its resolver."""
    path, is_deleted = CONFLICT_COPY_PATTERN.sub("", rival), ".conflict-deleted." in rival
    a, b = (decode_for_display(files.get(name, b"")) for name in (path, rival))
    shown = (DELETE_CONFLICT, _KEPT, _DELETED) if is_deleted else ("text", a, b)

    def settle(takes_other: bool) -> dict[str, bytes | None]:
        other = None if is_deleted else files[rival]
        return {path: other, rival: None} if takes_other else {rival: None}

    return make_conflict("", path, path, *shown, rival), settle


def _find_in_fact(
    files: MemoryFiles, path: str, scope: str, slug: str
) -> Iterator[tuple[MergeConflict, ConflictResolver]]:
    """Yield each conflict that is noted in a fact's front matter, with its resolver."""
    content = files[path]
    fact, keys = parse_fact(content, scope, slug), read_raw_keys(content)
    notes = read_fact_conflicts(keys)

    def settle(at: int, takes_other: bool) -> dict[str, bytes | None]:
        if takes_other and DELETED_KEY in notes[at]:
            return {path: None}
        wanted = notes[at] if takes_other and PAIR_KEY not in notes[at] else {}
        rest = {CONFLICTS_KEY: notes[:at] + notes[at + 1 :]}
        parse_fact(changed := set_raw_keys(content, {**wanted, **rest}), scope, slug)
        return {path: changed}

    for at, note in enumerate(notes):
        fields = [key for key in note if key not in PROVENANCE_KEYS]
        a, b = ("\n".join(str(side.get(key, "")) for key in fields) for side in (keys, note))
        a, b = (_KEPT, _DELETED) if DELETED_KEY in note else (a.strip(), b.strip())
        if PAIR_KEY in note:
            if not (other := find_fact_by_id(files, str(note[PAIR_KEY]))):
                continue
            fields = [VERDICT_CONFLICT]
            verdicts = (read_verdict(fact, other), str(note.get(VERDICT_KEY)))
            a, b = (_describe_verdict(verdict, fact, other) for verdict in verdicts)
        about = (make_fact_ref(scope, slug), fact.description, path, ", ".join(fields), a, b)
        yield make_conflict(*about, str(note.get("updated", ""))), partial(settle, at)


def find_fact_by_id(files: MemoryFiles, id: str) -> Fact | None:
    """Return the fact among these files that has this id, if there is one."""
    for path, content in files.items():
        if (location := parse_fact_path(path)) and id in read_fact_ids(content):
            return parse_fact(content, *location)
    return None


def _describe_verdict(verdict: str, first: Fact, second: Fact) -> str:
    """Say which of two facts holds by a verdict."""
    both = f"{first.description} / {second.description}"
    phrases = {
        "a": f"Only this holds: {first.description}",
        "b": f"Only this holds: {second.description}",
        "neither": f"Neither holds: {both}",
    }
    return phrases.get(verdict, f"Both hold: {both}")


def _list_ancestors(outline: Outline, at: int) -> list[int]:
    """Return the positions of a heading's ancestors, the top one first."""
    found, level = list[int](), outline.headings[at].level
    for earlier in range(at - 1, -1, -1):
        if outline.headings[earlier].level < level:
            found, level = [earlier, *found], outline.headings[earlier].level
    return found


def _find_in_org(files: MemoryFiles, path: str) -> Iterator[tuple[MergeConflict, ConflictResolver]]:
    """Yield each conflict that is noted on the headings of an Org file, with its resolver."""
    file = parse_org_file(Path(path), files[path])
    outline, ids = file.outline, index_org_file(file, Path(path).stem).ids
    for at, heading in enumerate(outline.headings):
        for note in read_conflict_notes(heading):
            above = _list_ancestors(outline, at)
            titles = [outline.headings[position].title for position in above]
            owners = (ids[position] for position in [*above, at] if position in ids)
            ref = next((f"{kind}:{id}" for kind, id in owners if kind != STEP_NODE), "")
            a, b = get_heading_field(heading, note.field), note.value
            if note.field == DELETE_CONFLICT:
                a, b = _KEPT, _DELETED
            elif note.field == MOVE_CONFLICT:
                there, *under = _parse_place(note.value)
                a = " / ".join([Path(path).stem, *titles])
                b = " / ".join([Path(there or path).stem, *under])
            seed = str(ids.get(at) or (titles, heading.title))
            conflict = make_conflict(ref, heading.title, path, note.field, a, b, seed)
            yield conflict, partial(_settle_in_org, files, path, at, note)


def _parse_place(value: str) -> list[str]:
    """Parse a move conflict's note into a file path ("" for the same file) and parent titles."""
    with suppress(ValueError, RecursionError):
        if isinstance(place := json.loads(value), list) and place:
            return [*map(str, place)]
    return ["", value]


def _settle_in_org(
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
    changed = {
        path: encode_org_file(
            file, _recount_progress(file, left, _list_ancestors(outline, at)[-1:])
        )
    }
    if leaves and note.field == MOVE_CONFLICT:
        there, *titles = _parse_place(note.value)
        there = there or path
        file = parse_org_file(Path(there), {**files, **changed}.get(there, b""))
        parent, target = None, file.outline
        for title in titles:
            found = [n for n in target.children(parent) if target.headings[n].title == title]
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
        grown = _recount_progress(file, target.with_splices([Splice(last, last, tree)]), [parent])
        # The target is written first, so a crash leaves two copies and never none.
        changed = {there: b"", **changed} | {there: encode_org_file(file, grown)}
    return {**changed}


def _recount_progress(
    file: files.OrgFile, outline: Outline, places: Container[int | None]
) -> Outline:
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
