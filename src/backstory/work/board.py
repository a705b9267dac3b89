"""A project's file, read: its sections, tasks and captures.

As in Org's agenda, a heading with a state is a task wherever it stands.
"""

from functools import cached_property
from itertools import compress, takewhile
from operator import is_not
from pathlib import Path
from typing import Any

from backstory.work import ids
from backstory.work.entries import FORMER_ID_PROPERTY, OrgCapture, OrgTask
from backstory.work.links import DependencyIndex
from backstory.work.org import files
from backstory.work.org.files import OrgFile
from backstory.work.org.heading import Heading
from backstory.work.org.outline import TODO_KEYWORD_LINE

INBOX_SECTION, TASKS_SECTION, NOTES_SECTION, DECISIONS_SECTION, ARCHIVE_SECTION, LOG_SECTION = (
    BOARD_SECTIONS
) = (*("Inbox", "Tasks", "Human Notes", "Decisions", "Archived Captures", "Log"),)
CAPTURE_SECTIONS = {"inbox": INBOX_SECTION, "note": NOTES_SECTION, "decision": DECISIONS_SECTION}

_TEMPLATE = f"{TODO_KEYWORD_LINE}#+PRIORITIES: A D C\n" + "".join(
    f"\n* {name}\n" for name in BOARD_SECTIONS
)
_SECTION_NAMED = {name.casefold(): name for name in BOARD_SECTIONS}
_TYPE_IN = {section: type for type, section in CAPTURE_SECTIONS.items()}
_BOARDS_REMEMBERED = 64


class Board:
    def __init__(self, project: str, file: OrgFile, earlier: "Board | None" = None) -> None:
        self.project = project
        self.file = file
        self.outline = file.outline
        self.sections: dict[str, int] = {}
        self.tasks: dict[str, OrgTask] = {}
        self.captures: dict[str, OrgCapture] = {}
        self.positions: dict[OrgTask | OrgCapture, int] = {}
        """Where each entry's heading is in the outline."""
        self.stateless_headings: list[Heading] = []
        """Headings under Tasks that look meant for tasks, and have no state."""
        self.tasks_with_derived_ids: list[OrgTask] = []
        """Tasks that do not have their id in the file."""
        earlier = earlier if earlier and earlier.project == project else None
        self._earlier_links: DependencyIndex | None = earlier._earlier_links if earlier else None
        self._by_heading: dict[Heading, OrgTask | OrgCapture] = {}
        if not (earlier and self._follow(earlier)):
            self._read(earlier._by_heading if earlier else {})

    @cached_property
    def dependency_index(self) -> DependencyIndex:
        tasks, earlier = list(self.tasks.values()), self._earlier_links
        if not earlier or earlier.cache_key != [task.dependency_key for task in tasks]:
            earlier = self._earlier_links = DependencyIndex(tasks)
        return earlier

    def _follow(self, earlier: "Board") -> bool:
        """Most writes change one task in place and add to the Log, which needs no new walk."""
        old, new, log = earlier.outline, self.outline, earlier.sections.get(LOG_SECTION, 0)
        is_aligned = len(new.headings) > log > 0 and old.headings[log] is new.headings[log]
        if not is_aligned or len(earlier._by_heading) != len(earlier.positions):
            return False
        if any(one.next_with_state(log) < len(one.headings) for one in (old, new)):
            return False
        changed = [*compress(range(log), map(is_not, old.headings, new.headings))]
        before = earlier._by_heading.get(old.headings[changed[0]]) if changed else None
        if not isinstance(before, OrgTask) or not new.headings[changed[0]].keyword:
            return False
        start, end = changed[0], changed[0] + len(before.subtree)
        is_in_place = (
            new.headings[start].level == before.heading.level > 1 and new.subtree_end(start) == end
        )
        after = (
            is_in_place
            and changed[-1] < end
            and self._entry(new.headings[start:end], before.section)
        )
        if not isinstance(after, OrgTask) or after.id != before.id:
            return False
        self.sections, self.captures, self.stateless_headings = (
            earlier.sections,
            earlier.captures,
            earlier.stateless_headings,
        )
        self.tasks = earlier.tasks | {after.id: after}
        self.positions = earlier.positions | {after: start}
        self._by_heading = earlier._by_heading | {after.subtree[0]: after}
        del self.positions[before], self._by_heading[before.subtree[0]]
        return True

    def _read(self, known: dict[Heading, OrgTask | OrgCapture]) -> None:
        """An entry that is as it was in an earlier version is used again, unparsed."""
        outline, headings = self.outline, self.outline.headings
        section, at, count = "", 0, len(headings)
        unnamed: list[OrgTask | OrgCapture] = []
        while at < count:
            heading, end = headings[at], at + 1
            if heading.level == 1:
                section = "" if heading.keyword else _SECTION_NAMED.get(heading.title.lower(), "")
            if section and heading.level == 1:
                self.sections.setdefault(section, at)
            elif section == LOG_SECTION and not heading.keyword:
                end = outline.next_with_state(at)
            else:
                while end < count and headings[end].level > heading.level:
                    end += 1
                tree, entry = headings[at:end], known.get(heading)
                if not entry or entry.section != section or entry.subtree != tree:
                    entry = self._entry(tree, section)
                if entry:
                    self.positions[entry], end = at, at + len(entry.subtree)
                    if not self._file(entry):
                        unnamed.append(entry)
                elif not heading.is_ignored:  # It may only be grouping the tasks below it.
                    self.stateless_headings += (
                        tree if section == TASKS_SECTION and len(tree) == 1 else []
                    )
                    end = at + 1
            at = end
        if unnamed:
            self._name(unnamed)

    def _entry(self, tree: list[Heading], section: str) -> OrgTask | OrgCapture | None:
        heading, is_among_captures = tree[0], section in _TYPE_IN or section == ARCHIVE_SECTION
        if heading.is_ignored:
            return None
        is_capture = "CAPTURE_ID" in heading.properties and (
            section == ARCHIVE_SECTION or not heading.keyword
        )
        entry: OrgTask | OrgCapture
        if not is_capture and (heading.keyword or "WORK_ID" in heading.properties):
            entry = OrgTask(heading.get_property("WORK_ID"), tree, self.project)
        elif is_capture or is_among_captures:
            # A task or a capture below it stands for itself.
            own = [
                *takewhile(
                    lambda one: not (one.keyword or one.get_property("CAPTURE_ID")), tree[1:]
                )
            ]
            if not is_capture and len(tree) > 1 and not own and not heading.section.strip():
                return None
            tree = [heading, *own]
            # Refiling an entry in Emacs changes what it is.
            type = _TYPE_IN.get(section) or heading.get_property("CAPTURE_TYPE").lower() or "note"
            entry = OrgCapture(
                heading.get_property("CAPTURE_ID"), tree, type, section == ARCHIVE_SECTION
            )
        else:
            return None
        entry.section = section
        return entry

    def _file(self, entry: OrgTask | OrgCapture) -> bool:
        """False if it has no id, or has a copy of another's."""
        table: dict[str, Any] = self.tasks if isinstance(entry, OrgTask) else self.captures
        if not entry.id or entry.id in table:
            return False
        table[entry.id] = self._by_heading[entry.subtree[0]] = entry
        return True

    def _name(self, unnamed: list[OrgTask | OrgCapture]) -> None:
        """They get ids that are the same at each reading, and that their next change stores."""
        derived = ids.DerivedIds({*self.tasks, *self.captures})
        for entry in unnamed:
            id = derived.generate(f"{self.project}\n{entry.KIND}\n{entry.title}")
            named: OrgTask | OrgCapture
            if isinstance(entry, OrgTask):
                named = OrgTask(id, entry.subtree, self.project)
                self.tasks_with_derived_ids.append(named)
            else:
                named = OrgCapture(id, entry.subtree, entry.type, entry.is_archived)
            named.section = entry.section
            self.positions[named] = self.positions.pop(entry)
        in_order = sorted(self.positions, key=self.positions.__getitem__)
        self.tasks = {one.id: one for one in in_order if isinstance(one, OrgTask)}
        self.captures = {one.id: one for one in in_order if isinstance(one, OrgCapture)}

    @property
    def is_blank(self) -> bool:
        return self.outline.to_bytes() == _TEMPLATE.encode()

    def has_nested_entries(self, entry: OrgTask | OrgCapture) -> bool:
        return self.outline.subtree_end(self.positions[entry]) > self.positions[entry] + len(
            entry.subtree
        )

    def find_task(self, given: str) -> OrgTask:
        name = given.strip().removeprefix("task:")
        if name in self.tasks:
            return self.tasks[name]
        former = [
            one
            for one in self.tasks.values()
            if name and one.heading.get_property(FORMER_ID_PROPERTY) == name
        ]
        if len(former) == 1:
            return former[0]
        open_first = sorted(self.tasks.values(), key=lambda task: not task.is_open)
        return ids.find_entry(name, open_first, "task", self.project)

    def find_capture(self, given: str) -> OrgCapture:
        name = given.strip().removeprefix("capture:")
        return ids.find_entry(name, list(self.captures.values()), "capture", self.project)

    def active_decisions(self, task: OrgTask) -> list[OrgCapture]:
        return [
            capture
            for capture in self.captures.values()
            if capture.task_id == task.id and capture.type == "decision" and capture.is_active
        ]


def section_for_capture(type: str, *, is_archived: bool = False) -> str:
    """Where a capture is filed. One of a type that we do not know is a note."""
    return ARCHIVE_SECTION if is_archived else CAPTURE_SECTIONS.get(type, NOTES_SECTION)


_remembered: dict[Path, Board] = {}


def load_board(project: str, path: Path) -> Board:
    return board_from_file(project, files.load_org_file(path, template=_TEMPLATE))


def board_from_file(project: str, file: OrgFile) -> Board:
    board = _remembered.get(file.path)
    if not board or board.file is not file or board.project != project:
        board = Board(project, file, board)
        if len(_remembered) >= _BOARDS_REMEMBERED and file.path not in _remembered:
            _remembered.clear()
        _remembered[file.path] = board
    return board
