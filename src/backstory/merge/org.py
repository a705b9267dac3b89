"""Merge Org files: match their headings, merge each one's fields, and rebuild the trees.

Headings are matched by id where they have one. The files are merged together, since an entry may
move from one to another. Conflicts are noted on the headings, and progress counts are recomputed.
The functions that get and set a heading's field also serve to settle a conflict.
"""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from backstory.core.time import time_sort_key
from backstory.merge import values
from backstory.org.files import OrgFile
from backstory.org.heading import PROGRESS_COOKIE, Heading, HeadingBody
from backstory.tasks.board import LOG_SECTION, Board
from backstory.tasks.entries import (
    BLOCKED,
    CANCELLED,
    DELETE_CONFLICT,
    DONE,
    MOVE_CONFLICT,
    NEXT,
    OUTCOME_LABEL,
    TODO,
    OrgStep,
    OrgTask,
    read_conflict_notes,
    with_conflict_note,
)
from backstory.tasks.fields import FIELDS, Kind, Merge
from backstory.tasks.log import LogRecord

# Org files as one table of headings, each under a key that outlasts edits and moves.
#
# A task or a capture goes by its id, wherever it is. A step goes by its task and its id, an entry
# of the Log by its text, and any other heading by its parent and its title.


NodeKey = tuple[object, ...]
FILE_NODE, TASK_NODE, CAPTURE_NODE, STEP_NODE = "file", "task", "capture", "step"


class HeadingNode(NamedTuple):
    """One heading of a `HeadingForest`, with its kind and its place under its parent."""

    kind: str
    parent: NodeKey
    depth: int
    """How many stars it has more than its parent."""
    heading: Heading
    """The heading, normalised to one star and a final line break."""


class IndexedOrgFile(NamedTuple):
    """A parsed Org file, with the ids of its tasks, captures and steps by position."""

    file: OrgFile
    ids: dict[int, tuple[str, str]]
    """The kind and the id of the heading at each place that has them."""


def index_org_file(file: OrgFile, project: str) -> IndexedOrgFile:
    """Return an Org file with the kind and the id of each of its tasks, captures and steps.

    The ids that follow from titles depend on the name of the `project`.
    """
    board, ids = Board(project, file), {}
    for entry, at in board.positions.items():
        ids[at] = (TASK_NODE if isinstance(entry, OrgTask) else CAPTURE_NODE, entry.id)
        if captured := entry.heading.get_property("CAPTURE_ID"):  # It may have become a task since.
            ids[at] = (CAPTURE_NODE, captured)
        at += 1
        for child in entry.children if isinstance(entry, OrgTask) else ():
            if own := child.heading.get_property("WORK_ID"):
                ids[at] = (TASK_NODE, own)
            elif child.id:
                ids[at] = (STEP_NODE, child.id)
            at += len(child.subtree)
    return IndexedOrgFile(file, ids)


def find_duplicate_ids(files: Mapping[str, IndexedOrgFile]) -> set[tuple[str, str]]:
    """Return the (kind, id) pairs that more than one heading in these files has."""
    counts = Counter(id for one in files.values() for id in one.ids.values())
    return {id for id, count in counts.items() if count > 1}


class HeadingForest:
    """All the headings of one side's Org files, each under a key that outlasts edits and moves."""

    def __init__(
        self, files: Mapping[str, IndexedOrgFile], copies: Collection[tuple[str, str]]
    ) -> None:
        """Read the headings of these files.

        The ids in `copies` name several headings, so they count only under their parent.
        """
        self.nodes: dict[NodeKey, HeadingNode] = {}
        self.children: dict[NodeKey, list[NodeKey]] = {}
        for path, one in files.items():
            self._read(path, one, copies)

    def _read(self, path: str, named: IndexedOrgFile, copies: Collection[tuple[str, str]]) -> None:
        """Add each heading of one file to `nodes` and `children`, under its key."""
        above: list[tuple[int, NodeKey]] = [(0, (FILE_NODE, path))]
        seen, is_log = Counter[NodeKey](), False
        for at, heading in enumerate(named.file.outline.headings):
            while above[-1][0] >= heading.level:
                above.pop()
            level, parent = above[-1]
            if len(above) == 1:
                is_log = heading.title.lower() == LOG_SECTION.lower()
            plain = heading.with_final_newline().with_level(1)
            kind, id = named.ids.get(at, ("", ""))
            key: NodeKey = (kind, id)
            if kind not in (TASK_NODE, CAPTURE_NODE) or (kind, id) in copies:
                is_record = is_log and len(above) == 3
                key = (parent, kind, id or (plain.text.rstrip() if is_record else heading.title))
                seen[key] += 1
                key = (*key, seen[key])
            self.nodes[key] = HeadingNode(kind, parent, heading.level - level, plain)
            self.children.setdefault(parent, []).append(key)
            above.append((heading.level, key))

    def descendants(self, key: NodeKey) -> list[NodeKey]:
        """List the keys of all the headings below this one, level by level."""
        found = list(self.children.get(key, ()))
        for one in found:  # It grows on the way.
            found += self.children.get(one, ())
        return found

    def path_to(self, key: NodeKey) -> list[str]:
        """Return the path of a heading's file, followed by the titles down to the heading's own."""
        titles: list[str] = []
        while node := self.nodes.get(key):
            titles, key = [node.heading.title, *titles], node.parent
        return [str(key[1]), *titles]


# Merge one heading that both sides have changed, field by field.


NOTES = "notes"
SECTION = "section"
"""The field that stands for all below a headline, where that cannot be split into fields."""
_UNIONS = [field.storage for field in FIELDS.values() if field.merge is Merge.UNION]
_LISTS = (*(storage.key for storage in _UNIONS if storage.kind is Kind.BODY_LIST), OUTCOME_LABEL)
_SETS = (
    *(storage.key for storage in _UNIONS if storage.kind is Kind.PROPERTY_LIST),
    "SUPERSEDES",
    "CHANGED_FILES",
    "COMMITS",
)
# Bookkeeping, of which either side's will do.
_NOT_ASKED = ("CREATED", "CITES", "PLAN_SEEN", "SESSION", "TURN", "AUTHOR", "closed")
_PLANNED = ("closed", "deadline", "scheduled")
_PLAN = re.compile(r"(CLOSED|DEADLINE|SCHEDULED): *(.*?) *(?=CLOSED:|DEADLINE:|SCHEDULED:|$)")
_FURTHEST_FIRST = (DONE, CANCELLED, BLOCKED, NEXT, TODO)
_TOP = re.compile(
    r"(?P<planning>[ \t]*(?:SCHEDULED|DEADLINE|CLOSED):.*\n)?"
    r"(?P<drawer>(?i:[ \t\n]*:PROPERTIES:[ \t\r]*\n(?:.*\n)*?[ \t]*:END:.*\n))?"
)


class _Below(NamedTuple):
    """The text below a headline, in three parts that join to give it back."""

    planning: str
    drawer: str
    rest: str


def _below(heading: Heading) -> _Below:
    """Split the text below a headline into its planning line, its property drawer and the rest."""
    section = heading.with_final_newline().section
    top = _TOP.match(section)
    assert top, "every part is optional"
    return _Below(top["planning"] or "", top["drawer"] or "", section[top.end() :])


def _is_regular(heading: Heading) -> bool:
    """Return whether a heading's drawer is in its place, with only one line for each property."""
    lines = _below(heading).drawer.strip().split("\n")[1:-1]
    return len(lines) == len(heading.properties)


def _body(heading: Heading) -> tuple[str, dict[str, dict[str, str]]]:
    """Split a heading's body into its notes and the items of its labelled lists, all as written."""
    bare = heading.with_section(_below(heading).rest)
    lists = {label: HeadingBody(bare).raw_items(label) for label in _LISTS}
    for label in _LISTS:
        bare = HeadingBody(bare).with_items(label, [])
    return bare.section.strip("\n"), lists


def _with_body(heading: Heading, notes: str, lists: dict[str, dict[str, str]]) -> Heading:
    """Return the heading with these notes and labelled lists in place of its body."""
    below = _below(heading)
    parts = [f"{notes}\n"] * bool(notes)
    parts += [f"{label}:\n{''.join(items.values())}" for label, items in lists.items() if items]
    rest = "".join(f"\n{part}" for part in parts) + "\n" * heading.text.endswith("\n\n")
    is_drawer_first = re.match(r"[ \t]*:[\w-]+:\s", notes)
    return heading.with_section(below.planning + below.drawer + rest[bool(is_drawer_first) :])


def _fields(heading: Heading) -> dict[str, str]:
    """Return a heading's state, priority, title, planning times and properties, by name."""
    planned = {name.lower(): time for name, time in _PLAN.findall(_below(heading).planning)}
    line = {"state": heading.keyword, "priority": heading.priority, "title": heading.title}
    return line | planned | {k: v for k, v in heading.properties.items() if k != "TAG_NAMES"}


def get_heading_field(heading: Heading, field: str) -> str:
    """Return the text of one field of a heading, or of its notes or its whole section."""
    if field == SECTION:
        for note in read_conflict_notes(heading):
            heading = heading.with_property(note.property_name, "")
        return heading.section.rstrip()
    return _body(heading)[0] if field == NOTES else _fields(heading).get(field, "")


def with_heading_field(heading: Heading, field: str, value: str) -> Heading:
    """Return the heading with one field, its notes or its whole section set to `value`."""
    if value == get_heading_field(heading, field):
        return heading
    text = re.sub(r"(?m)^(?=\*+ )", ",", value)
    if field == SECTION:
        notes = {
            note.property_name: heading.get_property(note.property_name)
            for note in read_conflict_notes(heading)
        }
        return heading.with_section(f"{text}\n").with_properties(**notes)
    if field == NOTES:
        return _with_body(heading, text, _body(heading)[1])
    if field == "title":
        return heading.with_title(value)
    if field == "priority":
        return heading.with_priority(re.sub(r"\W", "", value))
    if field == "state":
        changed = heading.with_keyword(" ".join(value.split()))
        return Heading(re.sub(r"^(\*+) +", r"\1 ", changed.text), heading.keywords)
    if field in _PLANNED:
        times, below = _fields(heading) | {field: " ".join(value.split())}, _below(heading)
        line = " ".join(f"{name.upper()}: {times[name]}" for name in _PLANNED if times.get(name))
        return heading.with_section(f"{line}\n" * bool(line) + below.drawer + below.rest)
    return heading.with_property("_".join(field.upper().split()), value)


def merge_heading(base: Heading | None, a: Heading, b: Heading) -> Heading:
    """Merge two versions of a heading field by field, and note each conflict in a property.

    Where both have changed a field, the value of `a` stays in use unless it is empty. Of two
    states, the one that is further along does.
    """
    if not values.has_conflict(base and base.text, a.text, b.text):
        return b if base and a.text == base.text else a
    base = base or Heading("* \n", a.keywords)
    keywords = {**b.keywords, **a.keywords}
    is_regular = all(map(_is_regular, (base, a, b)))
    merge_below = _merged_body if is_regular else _merged_section
    result, others = merge_below(base, Heading(a.text, keywords), b)
    if (tags := values.merge_as_set(base.tags, a.tags, b.tags)) != a.tags:
        result = result.with_tags(tags)
    sides = [_fields(one) for one in (base, a, b)]
    for field in sides[1] | sides[2] if is_regular else ("state", "priority", "title"):
        was, first, second = (side.get(field, "") for side in sides)
        if not values.has_conflict(was, first, second):
            result = with_heading_field(result, field, values.pick_changed(was, first, second))
        elif field in _SETS:
            result = result.with_values(
                field, values.merge_as_set(*(h.get_values(field) for h in (base, a, b)))
            )
        else:
            if not first or (field == "state" and _progress(second) < _progress(first)):
                first, second = second, first
            result = with_heading_field(result, field, first)
            others |= {} if field in _NOT_ASKED else {field: second}
    for field, value in others.items():
        result = with_conflict_note(result, field, value)
    return result


def _progress(state: str) -> int:
    """Return the rank of a task's state, where a lower number is further along."""
    return _FURTHEST_FIRST.index(state if state in _FURTHEST_FIRST else BLOCKED if state else TODO)


def _merged_section(base: Heading, a: Heading, b: Heading) -> tuple[Heading, dict[str, str]]:
    """Merge all the text below a headline by line. Return the heading and any losing text."""
    kept, other = values.merge_lines(*(one.section.removesuffix("\n") for one in (base, a, b)))
    return a.with_section(f"{kept}\n" * bool(kept)), {} if other == kept else {SECTION: other}


def _merged_body(base: Heading, a: Heading, b: Heading) -> tuple[Heading, dict[str, str]]:
    """Merge a heading's notes by line and its lists as sets. Return it and any losing notes."""
    was, first, second = (_below(one) for one in (base, a, b))
    if not values.has_conflict(was.rest, first.rest, second.rest):
        rest = values.pick_changed(was.rest, first.rest, second.rest)
        return a.with_section(first.planning + first.drawer + rest), {}
    (old, old_lists), (left, left_lists), (right, right_lists) = map(_body, (base, a, b))
    notes, other = values.merge_lines(old, left, right)
    lists = {}
    for label in _LISTS:
        before, ours, theirs = old_lists[label], left_lists[label], right_lists[label]
        lists[label] = {
            text: values.pick_changed(before.get(text), ours.get(text), theirs.get(text))
            or theirs[text]
            for text in values.merge_as_set(before, [*ours], [*theirs])
        }
    # By line, the layout stays as it was. That will do if it says the same.
    rest = values.merge_lines(*(one.rest.removesuffix("\n") for one in (was, first, second)))[0]
    by_line = a.with_section(f"{first.planning}{first.drawer}{rest}\n")
    result = by_line if _body(by_line) == (notes, lists) else _with_body(a, notes, lists)
    return result, {} if other == notes else {NOTES: other}


Side = Mapping[str, IndexedOrgFile]

_CHECKBOX = re.compile(r"(?m)^(?:[-+]|\d+[.)]) \[([ Xx-])\]")


def merge_org_files(base: Side, a: Side, b: Side) -> dict[str, bytes]:
    """Merge both sides' Org files against the base, and return each file's content by path.

    A file that one side has deleted is left out, unless the other has work in it.
    """
    copies = {id for side in (base, a, b) for id in find_duplicate_ids(side)}
    merge = _Merge(*(HeadingForest(side, copies) for side in (base, a, b)))
    result = {}
    for path in sorted({*a, *b}):
        files = [side[path].file if path in side else None for side in (base, a, b)]
        was, first, second = (one and one.outline.preamble for one in files)
        body = "".join(merge.written((FILE_NODE, path), 0))
        if first is None or second is None:
            preamble = first or second or ""
            if not body and preamble == was:
                continue
        else:
            preamble = values.merge_lines(was or "", first, second, keep_both=True)[0]
        if body and preamble and not preamble.endswith("\n"):
            preamble += "\n"
        forms = [one and (one.encoding, one.newline) for one in files]
        form = values.pick_changed(*forms) or forms[1] or forms[2]
        assert form, "one side has the file"
        encoding, newline = form
        result[path] = encoding.encode((preamble + body).replace("\n", newline))
    return result


class _Merge:
    """The merged tree of headings: which of them survive, under what parent, and with what text."""

    def __init__(self, base: HeadingForest, a: HeadingForest, b: HeadingForest) -> None:
        self._base, self._a, self._b = base, a, b
        self._nodes = {key: self._node(key) for key in a.nodes | b.nodes}
        self._untangle()
        self._children: dict[NodeKey, set[NodeKey]] = {}
        for key in self._survivors():
            self._children.setdefault(self._nodes[key].parent, set()).add(key)

    def _node(self, key: NodeKey) -> HeadingNode:
        """Merge one heading's text and its place, noting a conflict if both sides moved it."""
        was, a, b = (side.nodes.get(key) for side in (self._base, self._a, self._b))
        if not (a and b):
            return a or self._b.nodes[key]
        heading = merge_heading(was.heading if was else None, a.heading, b.heading)
        if values.has_conflict(was and was.parent, a.parent, b.parent):
            heading = self._noting_place(heading, key)
        parent, depth = b[1:3] if was and was[1:3] == a[1:3] else a[1:3]
        if was and was.parent == a.parent != b.parent:
            parent, depth = b.parent, b.depth
        return HeadingNode(a.kind, parent, depth, heading)

    def _noting_place(self, heading: Heading, key: NodeKey) -> Heading:
        """Return the heading with a move conflict that notes where side `b` has put it."""
        here, there = (side.path_to(side.nodes[key].parent) for side in (self._a, self._b))
        place = ["" if there[0] == here[0] else there[0], *there[1:]]
        return with_conflict_note(heading, MOVE_CONFLICT, json.dumps(place, ensure_ascii=False))

    def _untangle(self) -> None:
        """Break each cycle of parents by going back to the places of side `a`, noting a conflict.

        Each side may have put one of two entries below the other.
        """
        rooted: set[NodeKey] = set()
        for start in self._nodes:
            key, trail = start, list[NodeKey]()
            while key in self._nodes and key not in rooted:
                if key not in trail:
                    trail.append(key)
                    key = self._nodes[key].parent
                    continue
                for one in trail[trail.index(key) :]:
                    node, first = self._nodes[one], self._a.nodes.get(one)
                    if first and first.parent != node.parent:
                        self._nodes[one] = first._replace(
                            heading=self._noting_place(node.heading, one)
                        )
                key, trail = start, []
            rooted.update(trail)

    def _survivors(self) -> set[NodeKey]:
        """Return the keys of the headings that stay, and note a conflict on disputed deletions.

        An entry that one side deleted stays whole if the other has worked on any part of it.
        """
        nodes, old = self._nodes, self._base.nodes
        deleted = {k for k in nodes if k in old and not (k in self._a.nodes and k in self._b.nodes)}
        disputed = {
            key
            for key in deleted
            if (nodes[key].parent, nodes[key].heading.text.rstrip())
            != (old[key].parent, old[key].heading.text.rstrip())
        }
        kept = (nodes.keys() - deleted) | disputed
        for key in list(kept):
            while (key := nodes[key].parent) in nodes and key not in kept:
                kept.add(key)
                disputed |= {key} if nodes[key].kind else set()
        below = {
            one
            for key in disputed
            for one in (self._a if key in self._a.nodes else self._b).descendants(key)
        }
        for key in disputed - below:
            heading = with_conflict_note(nodes[key].heading, DELETE_CONFLICT, "")
            nodes[key] = nodes[key]._replace(heading=heading)
        return kept | below

    def _rank(self, key: NodeKey) -> str:
        """Return the key that orders headings which both sides added at the same place.

        Entries with ids sort by when they were created, and the records of a Log by their instants.
        The rest, such as days, sort by their titles.
        """
        node = self._nodes[key]
        if created := node.heading.get_time("CREATED"):
            return time_sort_key(created)
        if node.kind:
            return ""
        day = self._nodes[node.parent].heading.title if node.parent in self._nodes else ""
        record = LogRecord(day, [node.heading])
        return (
            time_sort_key(record.exact_time or record.parse_title()[0]) or node.heading.title[:10]
        )

    def written(self, parent: NodeKey, level: int) -> Iterator[str]:
        """Yield the Org text of each merged heading below `parent`, in the order of the file."""
        was, a, b = (side.children.get(parent, []) for side in (self._base, self._a, self._b))
        depth = None
        for key in values.merge_order(was, a, b, self._children.get(parent, ()), self._rank):
            node = self._nodes[key]
            depth = min(node.depth, depth or node.depth)  # Or it would fall below its neighbour.
            yield self._with_progress(key).with_level(level + depth).text
            yield from self.written(key, level + depth)

    def _with_progress(self, key: NodeKey) -> Heading:
        """Return a merged heading, with its `[1/2]` count recomputed if the merge changed it."""
        node = self._nodes[key]
        heading = node.heading
        has_cookie = bool(PROGRESS_COOKIE.search(heading.text.partition("\n")[0]))
        if not (has_cookie or node.kind == TASK_NODE):
            return heading
        now = _progress_org(heading, [self._nodes[one] for one in self._children.get(key, ())])
        before = {
            _progress_org(
                side.nodes[key].heading, [side.nodes[k] for k in side.children.get(key, ())]
            )
            for side in (self._a, self._b)
            if key in side.nodes
        }
        has_steps = any(self._nodes[one].kind == STEP_NODE for one in self._children.get(key, ()))
        is_due = before != {now} and (has_cookie or has_steps)
        return heading.with_progress(*now) if is_due else heading


def _progress_org(heading: Heading, children: list[HeadingNode]) -> tuple[int, int]:
    """Return the finished and total counts of a heading's steps, or else of its checkboxes."""
    steps = [one.heading for one in children if one.kind == STEP_NODE or one.heading.keyword]
    finished = [not OrgStep("", [one]).is_open for one in steps] or [
        mark in "Xx" for mark in _CHECKBOX.findall(heading.section)
    ]
    return sum(finished), len(finished)
