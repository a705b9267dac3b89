"""Org files as one table of headings, each under a key that outlasts edits and moves.

A task or a capture goes by its id, wherever it is. A step goes by its task and its id, an entry of
the Log by its text, and any other heading by its parent and its title.
"""

from collections import Counter
from collections.abc import Collection, Mapping
from typing import NamedTuple

from backstory.work.board import LOG_SECTION, Board
from backstory.work.entries import OrgTask
from backstory.work.org.files import OrgFile
from backstory.work.org.heading import Heading

NodeKey = tuple[object, ...]
FILE_NODE, TASK_NODE, CAPTURE_NODE, STEP_NODE = "file", "task", "capture", "step"


class HeadingNode(NamedTuple):
    kind: str
    parent: NodeKey
    depth: int
    """How many stars it has more than its parent."""
    heading: Heading
    """With one star, and its last line break."""


class IndexedOrgFile(NamedTuple):
    file: OrgFile
    ids: dict[int, tuple[str, str]]
    """The kind and the id of the heading at each place that has them."""


def index_org_file(file: OrgFile, project: str) -> IndexedOrgFile:
    """The ids that follow from titles depend on the name of the `project`."""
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
    counts = Counter(id for one in files.values() for id in one.ids.values())
    return {id for id, count in counts.items() if count > 1}


class HeadingForest:
    def __init__(
        self, files: Mapping[str, IndexedOrgFile], copies: Collection[tuple[str, str]]
    ) -> None:
        """The ids in `copies` name several headings, so they count only under their parent."""
        self.nodes: dict[NodeKey, HeadingNode] = {}
        self.children: dict[NodeKey, list[NodeKey]] = {}
        for path, one in files.items():
            self._read(path, one, copies)

    def _read(self, path: str, named: IndexedOrgFile, copies: Collection[tuple[str, str]]) -> None:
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
        found = list(self.children.get(key, ()))
        for one in found:  # It grows on the way.
            found += self.children.get(one, ())
        return found

    def path_to(self, key: NodeKey) -> list[str]:
        """Its file, and then the titles that lead to it."""
        titles: list[str] = []
        while node := self.nodes.get(key):
            titles, key = [node.heading.title, *titles], node.parent
        return [str(key[1]), *titles]
