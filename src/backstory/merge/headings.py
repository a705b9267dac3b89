"""Org files as one table of headings, each under a key that outlasts edits and moves.

A task or a capture goes by its id, wherever it is. A step goes by its task and its id, an entry of
the Log by its text, and any other heading by its parent and its title.
"""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from backstory.core.errors import BadInput
from backstory.facts.tombstones import DELETED, Tombstone, version_hash
from backstory.merge.projects import ScopeKeys
from backstory.merge.values import CONFLICT_COPY_PATTERN
from backstory.org.files import ORG_SUFFIXES, OrgFile, parse_org_file
from backstory.org.heading import Heading
from backstory.tasks.board import LOG_SECTION, Board
from backstory.tasks.entries import OrgTask

NodeKey = tuple[object, ...]
FILE_NODE, TASK_NODE, CAPTURE_NODE, STEP_NODE = "file", "task", "capture", "step"
_BEFORE_HEADING = re.compile(rb"\n(?=\*+ )")
_ID_LINE = re.compile(rb"(?m)^:(?:WORK_ID|CAPTURE_ID|STEP_ID): .*")
_LOG_RECORD = re.compile(rb"\*+ \d")


class HeadingNode(NamedTuple):
    """One heading of a `HeadingForest`, with its kind and its place under its parent."""

    kind: str
    parent: NodeKey
    depth: int
    """How many stars it has more than its parent."""
    heading: Heading
    """The heading, normalised to one star and a final line break."""
    id: str
    entry: NodeKey | None
    """The task or capture that it is a part of, as a step is. None if it is a record itself."""


class IndexedOrgFile(NamedTuple):
    """A parsed Org file, with the ids of its tasks, captures and steps by position."""

    file: OrgFile
    ids: dict[int, tuple[str, str]]
    """The kind and the id of the heading at each place that has them."""


def is_org_path(path: str) -> bool:
    """Return whether a path is that of an Org file, and not of a conflict copy beside one."""
    return path.endswith(ORG_SUFFIXES) and not CONFLICT_COPY_PATTERN.search(path)


@lru_cache(maxsize=8)  # One sync merges the same few versions several times.
def read_org_file(path: str, content: bytes, project: str) -> IndexedOrgFile:
    """Parse and index an Org file. Raise `BadInput` if it is not text, or has git's markers."""
    file = parse_org_file(Path(path), content)
    if file.conflict_line:
        raise BadInput(f"{path} has a merge conflict at line {file.conflict_line}.")
    return index_org_file(file, project)


def has_all_headings(new: bytes, old: bytes) -> bool:
    """Return whether a version of an Org file surely has every heading of an older one.

    This is quick and cautious: a heading with no id counts only if its text is unchanged.
    """

    def count_headings(content: bytes) -> Counter[bytes]:
        texts = _BEFORE_HEADING.split(b"\n" + content)[1:]
        return Counter(
            (not _LOG_RECORD.match(text) and b"".join(_ID_LINE.findall(text))) or text.rstrip()
            for text in texts
        )

    return b"\0" not in old and b"\r" not in old and count_headings(old) <= count_headings(new)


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
    # An entry that is archived in place, or commented out, is not on the board but keeps its id.
    log = board.sections.get(LOG_SECTION)
    in_log = range(log, file.outline.subtree_end(log)) if log is not None else range(0)
    for at, heading in enumerate(file.outline.headings):
        if at not in ids and at not in in_log and "_ID:" in heading.text:
            for kind, name in ((CAPTURE_NODE, "CAPTURE_ID"), (TASK_NODE, "WORK_ID")):
                if id := heading.get_property(name):
                    ids.setdefault(at, (kind, id))
    return IndexedOrgFile(file, ids)


def find_duplicate_ids(files: Mapping[str, IndexedOrgFile]) -> set[tuple[str, str]]:
    """Return the (kind, id) pairs that more than one heading in these files has."""
    counts = Counter(id for file in files.values() for id in file.ids.values())
    return {id for id, count in counts.items() if count > 1}


class HeadingForest:
    """All the headings of one side's Org files, each under a key that outlasts edits and moves."""

    def __init__(
        self,
        files: Mapping[str, IndexedOrgFile],
        copies: Collection[tuple[str, str]],
        keys: ScopeKeys,
    ) -> None:
        """Read the headings of these files.

        The ids in `copies` name several headings, so they count only under their parent.
        """
        self._keys = keys
        self.nodes: dict[NodeKey, HeadingNode] = {}
        self.children: dict[NodeKey, list[NodeKey]] = {}
        for path, file in files.items():
            self._read(path, file, copies)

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
            entry = None if kind in (TASK_NODE, CAPTURE_NODE) else self._find_entry(parent)
            self.nodes[key] = HeadingNode(kind, parent, heading.level - level, plain, id, entry)
            self.children.setdefault(parent, []).append(key)
            above.append((heading.level, key))

    def _find_entry(self, key: NodeKey) -> NodeKey | None:
        """Return the task or capture that a heading is, or is a part of, if any."""
        node = self.nodes.get(key)
        if node and node.kind in (TASK_NODE, CAPTURE_NODE):
            return key
        return node.entry if node else None

    def make_tombstone(self, key: NodeKey) -> Tombstone:
        """Return the tombstone that deletes this version of a record, with all its parts."""
        node = self.nodes[key]
        if node.kind not in (TASK_NODE, CAPTURE_NODE):
            path, *titles = self.path_to(node.parent)
            return self._keys.name_tombstone(path, ascii([*titles, *key[1:]]), node.heading.text)
        parts = [self.nodes[below] for below in self.descendants(key)]
        text = node.heading.text + "".join(part.heading.text for part in parts if part.entry == key)
        return Tombstone(
            DELETED, frozenset([f"{node.kind}:{node.id}"]), frozenset([version_hash(text)])
        )

    def descendants(self, key: NodeKey) -> list[NodeKey]:
        """List the keys of all the headings below this one, level by level."""
        found = list(self.children.get(key, ()))
        for below in found:  # It grows on the way.
            found += self.children.get(below, ())
        return found

    def path_to(self, key: NodeKey) -> list[str]:
        """Return the path of a heading's file, followed by the titles down to the heading's own."""
        titles: list[str] = []
        while node := self.nodes.get(key):
            titles, key = [node.heading.title, *titles], node.parent
        return [str(key[1]), *titles]
