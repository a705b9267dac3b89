"""Merge Org files by id. They are merged together, since an entry may move from one to another."""

import json
import re
from collections.abc import Iterator, Mapping

from backstory.transfer.merging import headings, trees, values
from backstory.transfer.merging.trees import (
    FILE_NODE,
    STEP_NODE,
    TASK_NODE,
    HeadingForest,
    HeadingNode,
    IndexedOrgFile,
    NodeKey,
)
from backstory.work import conflicts
from backstory.work.entries import OrgStep
from backstory.work.org.heading import PROGRESS_COOKIE, Heading

Side = Mapping[str, IndexedOrgFile]

_CHECKBOX = re.compile(r"(?m)^(?:[-+]|\d+[.)]) \[([ Xx-])\]")


def merge_org_files(base: Side, a: Side, b: Side) -> dict[str, bytes]:
    """By path. A file that one side has deleted is left out, unless the other has work in it."""
    copies = {id for side in (base, a, b) for id in trees.find_duplicate_ids(side)}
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
    def __init__(self, base: HeadingForest, a: HeadingForest, b: HeadingForest) -> None:
        self._base, self._a, self._b = base, a, b
        self._nodes = {key: self._node(key) for key in a.nodes | b.nodes}
        self._untangle()
        self._children: dict[NodeKey, set[NodeKey]] = {}
        for key in self._survivors():
            self._children.setdefault(self._nodes[key].parent, set()).add(key)

    def _node(self, key: NodeKey) -> HeadingNode:
        was, a, b = (side.nodes.get(key) for side in (self._base, self._a, self._b))
        if not (a and b):
            return a or self._b.nodes[key]
        heading = headings.merge_heading(was.heading if was else None, a.heading, b.heading)
        if values.has_conflict(was and was.parent, a.parent, b.parent):
            heading = self._noting_place(heading, key)
        parent, depth = b[1:3] if was and was[1:3] == a[1:3] else a[1:3]
        if was and was.parent == a.parent != b.parent:
            parent, depth = b.parent, b.depth
        return HeadingNode(a.kind, parent, depth, heading)

    def _noting_place(self, heading: Heading, key: NodeKey) -> Heading:
        here, there = (side.path_to(side.nodes[key].parent) for side in (self._a, self._b))
        place = ["" if there[0] == here[0] else there[0], *there[1:]]
        return conflicts.with_conflict_note(
            heading, conflicts.MOVE_CONFLICT, json.dumps(place, ensure_ascii=False)
        )

    def _untangle(self) -> None:
        """Each side may have put one of two entries below the other."""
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
        """An entry that one side deleted stays whole if the other has worked on any part of it."""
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
            heading = conflicts.with_conflict_note(
                nodes[key].heading, conflicts.DELETE_CONFLICT, ""
            )
            nodes[key] = nodes[key]._replace(heading=heading)
        return kept | below

    def _rank(self, key: NodeKey) -> str:
        """Days and the entries of a Log sort by their titles."""
        node = self._nodes[key]
        return node.heading.get_property("CREATED") if node.kind else node.heading.title[:10]

    def written(self, parent: NodeKey, level: int) -> Iterator[str]:
        was, a, b = (side.children.get(parent, []) for side in (self._base, self._a, self._b))
        depth = None
        for key in values.merge_order(was, a, b, self._children.get(parent, ()), self._rank):
            node = self._nodes[key]
            depth = min(node.depth, depth or node.depth)  # Or it would fall below its neighbour.
            yield self._with_progress(key).with_level(level + depth).text
            yield from self.written(key, level + depth)

    def _with_progress(self, key: NodeKey) -> Heading:
        node = self._nodes[key]
        heading = node.heading
        has_cookie = bool(PROGRESS_COOKIE.search(heading.text.partition("\n")[0]))
        if not (has_cookie or node.kind == TASK_NODE):
            return heading
        now = _progress(heading, [self._nodes[one] for one in self._children.get(key, ())])
        before = {
            _progress(side.nodes[key].heading, [side.nodes[k] for k in side.children.get(key, ())])
            for side in (self._a, self._b)
            if key in side.nodes
        }
        has_steps = any(self._nodes[one].kind == STEP_NODE for one in self._children.get(key, ()))
        is_due = before != {now} and (has_cookie or has_steps)
        return heading.with_progress(*now) if is_due else heading


def _progress(heading: Heading, children: list[HeadingNode]) -> tuple[int, int]:
    """Of its steps, or else of its checkboxes."""
    steps = [one.heading for one in children if one.kind == STEP_NODE or one.heading.keyword]
    finished = [not OrgStep("", [one]).is_open for one in steps] or [
        mark in "Xx" for mark in _CHECKBOX.findall(heading.section)
    ]
    return sum(finished), len(finished)
