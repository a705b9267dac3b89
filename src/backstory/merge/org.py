"""Merge Org files: match their headings, merge each one, and rebuild the trees.

The files are merged together, since an entry may move from one to another. Conflicts are noted on
the headings, and progress counts are recomputed.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence

from backstory.core.time import time_sort_key
from backstory.merge import values
from backstory.merge.deletions import Deletions, Fate
from backstory.merge.fields import find_settled_fields, merge_heading
from backstory.merge.headings import (
    FILE_NODE,
    STEP_NODE,
    TASK_NODE,
    HeadingForest,
    HeadingNode,
    IndexedOrgFile,
    NodeKey,
    find_duplicate_ids,
)
from backstory.merge.projects import ScopeKeys
from backstory.org.heading import PROGRESS_COOKIE, Heading
from backstory.tasks.entries import DELETE_CONFLICT, MOVE_CONFLICT, OrgStep, with_conflict_note
from backstory.tasks.log import LogRecord

_CHECKBOX = re.compile(r"(?m)^(?:[-+]|\d+[.)]) \[([ Xx-])\]")


def merge_org_files(
    sides: Sequence[Mapping[str, IndexedOrgFile]], keys: ScopeKeys, deletions: Deletions
) -> dict[str, bytes]:
    """Merge the Org files of the base and both sides, and return each file's content by path."""
    _, a, b = sides
    copies = {id for side in sides for id in find_duplicate_ids(side)}
    base_forest, a_forest, b_forest = (HeadingForest(side, copies, keys) for side in sides)
    merge = _Merge(base_forest, a_forest, b_forest, deletions)
    result = {}
    for path in sorted({*a, *b}):
        files = [side[path].file if path in side else None for side in sides]
        was, first, second = (file and file.outline.preamble for file in files)
        body = "".join(merge.written((FILE_NODE, path), 0))
        if first is None or second is None:
            preamble = first or second or ""
            fate = deletions.judge(
                keys.name_tombstone(path, "", preamble),
                holder=int(first is None),
                is_in_base=was is not None,
                is_changed=preamble != was,
            )
            if fate is Fate.GOES and not body:
                continue
        else:
            preamble = values.merge_lines(was or "", first, second, keep_both=True)[0]
        if body and preamble and not preamble.endswith("\n"):
            preamble += "\n"
        forms = [file and (file.encoding, file.newline) for file in files]
        form = values.pick_changed(*forms) or forms[1] or forms[2]
        assert form, "one side has the file"
        encoding, newline = form
        text = (preamble + body).replace("\n", newline)
        # Every merged heading ends its line. A file that a side has saved without that stays so.
        unended = encoding.encode(text.removesuffix(newline))
        contents = [file and file.content for file in files]
        result[path] = (
            unended if values.pick_changed(*contents) == unended else encoding.encode(text)
        )
    return result


class _Merge:
    """The merged tree of headings: which of them survive, under what parent, and with what text."""

    def __init__(
        self, base: HeadingForest, a: HeadingForest, b: HeadingForest, deletions: Deletions
    ) -> None:
        self._deletions = deletions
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
        first, second = sorted((a.heading, b.heading), key=lambda heading: heading.text)
        heading = merge_heading(was.heading if was else None, first, second)
        is_placed_anew = was and MOVE_CONFLICT in find_settled_fields(was.heading, first, second)
        if is_placed_anew:
            was = None
        if values.has_conflict(was and was.parent, a.parent, b.parent):
            heading = self._noting_place(heading, key)
        has_b_moved = was and was.parent == a.parent
        is_b_placed = has_b_moved and was and (a.parent != b.parent or was.depth == a.depth)
        return (b if is_b_placed else a)._replace(kind=a.kind, heading=heading)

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
        nodes = self._nodes
        fates = {key: self._judge(key) for key in self._a.nodes.keys() ^ self._b.nodes.keys()}
        disputed = {key for key, fate in fates.items() if fate is Fate.DISPUTED}
        kept = {key for key in nodes if fates.get(key) is not Fate.GOES}
        for key in list(kept):
            while (key := nodes[key].parent) in nodes and key not in kept:
                kept.add(key)
                disputed |= {key} if nodes[key].kind else set()
        below = {
            one
            for key in disputed
            for one in (self._a if key in self._a.nodes else self._b).descendants(key)
        }
        for key in disputed - below if self._deletions.NOTES_CONFLICTS else ():
            heading = with_conflict_note(nodes[key].heading, DELETE_CONFLICT, "")
            nodes[key] = nodes[key]._replace(heading=heading)
        return kept | below

    def _judge(self, key: NodeKey) -> Fate:
        """Return the fate of a heading that only one side has.

        A step, or any other heading inside an entry, goes with its entry. If both sides have that
        entry, taking a part out of it is an edit like any other.
        """
        holder = int(key in self._b.nodes)
        side, other = (self._b, self._a) if holder else (self._a, self._b)
        node, was = side.nodes[key], self._base.nodes.get(key)
        is_changed = not was or (node.parent, node.heading.text.rstrip()) != (
            was.parent,
            was.heading.text.rstrip(),
        )
        if node.entry in other.nodes:
            return Fate.STAYS if not was else Fate.DISPUTED if is_changed else Fate.GOES
        entry = node.entry or key
        return self._deletions.judge(
            side.make_tombstone(entry),
            holder,
            is_in_base=entry in self._base.nodes,
            is_changed=is_changed,
        )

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
