"""A project's file, read: its sections, tasks and captures.

As in Org's agenda, a heading with a state is a task wherever it stands.
"""

import graphlib
from bisect import bisect_left
from collections.abc import Callable, Container, Iterable, Sequence
from functools import cache, cached_property
from itertools import chain, compress, takewhile
from operator import is_not
from pathlib import Path
from typing import Any

from backstory.core.errors import BadInput
from backstory.org import files
from backstory.org.files import TODO_KEYWORD_LINE, OrgFile
from backstory.org.heading import Heading
from backstory.tasks import ids
from backstory.tasks.entries import FORMER_ID_PROPERTY, NEXT, TODO, OrgCapture, OrgTask

# The shape of a board's dependencies, with each task known by its place.
#
# It says nothing of states, so it serves every version of a board until a task or a dependency is
# added or removed. That is what keeps `next` cheap on a board of thousands.


_COUNTED_AT_MOST = 10_000


def _id(task: OrgTask) -> str:
    return task.id.lower()


class DependencyIndex:
    def __init__(self, tasks: Sequence[OrgTask]) -> None:
        self.cache_key = [task.dependency_key for task in tasks]
        self.position_by_id = {task.id: at for at, task in enumerate(tasks)}
        self.dependencies: list[list[int]] = [[] for _ in tasks]
        self.dependents: list[list[int]] = [[] for _ in tasks]
        self.external_ids: dict[int, list[str]] = {}
        """Dependencies that are not on this board."""
        by_id: list[OrgTask] = []
        for at, task in enumerate(tasks):
            for id in task.depends_on:
                if id not in self.position_by_id:  # A person may have typed only the start of it.
                    by_id = by_id or sorted(tasks, key=_id)
                    start = bisect_left(by_id, id.lower(), key=_id)
                    begun = ids.match_id_prefix(id, by_id[start : start + 2])
                    self.position_by_id[id] = (
                        self.position_by_id[begun[0].id] if len(begun) == 1 else -1
                    )
                if (needed := self.position_by_id[id]) < 0:
                    self.external_ids.setdefault(at, []).append(id)
                else:
                    self.dependencies[at].append(needed)
                    self.dependents[needed].append(at)
        # Kahn's order. Unlike graphlib, it gives the rest when some are in a cycle.
        unmet = list(map(len, self.dependencies))
        self.topological_order = [at for at, count in enumerate(unmet) if not count]
        """Dependencies first."""
        for at in self.topological_order:
            for dependant in self.dependents[at]:
                unmet[dependant] -= 1
                if not unmet[dependant]:
                    self.topological_order.append(dependant)
        self.blocked_by_cycle = [at for at, count in enumerate(unmet) if count]
        """In a cycle, or behind one."""

    def dependent_bitsets(self, is_open: Sequence[bool]) -> list[int]:
        """For each task, a bit for each open task that waits for it, however far.

        This takes a bit for each pair of tasks, so beyond a number they have none.
        """
        sets = [0] * len(is_open)
        waiting = [
            at
            for at in self.topological_order + self.blocked_by_cycle
            if is_open[at] and self.dependencies[at]
        ]
        bits = {at: number for number, at in enumerate(reversed(waiting[:_COUNTED_AT_MOST]))}
        for at in reversed(self.topological_order + self.blocked_by_cycle):
            for dependant in self.dependents[at] if is_open[at] else ():
                sets[at] |= sets[dependant] | (1 << bits[dependant] if dependant in bits else 0)
        return sets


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


# What waits for what. A cancelled dependency, or one that is gone, holds nothing up.


TaskLookup = Callable[[str], OrgTask | None]
"""Finds a task of another project by its id."""


class TaskGraph:
    def __init__(self, board: Board, elsewhere: TaskLookup) -> None:
        self.board = board
        self._elsewhere = cache(elsewhere)
        self._tasks = list(board.tasks.values())

    def get_task(self, id: str) -> OrgTask | None:
        if task := self.board.tasks.get(id):
            return task
        at = self.board.dependency_index.position_by_id.get(id, -1)
        return self._tasks[at] if at >= 0 else self._elsewhere(id)

    def dependencies(self, task: OrgTask) -> list[OrgTask]:
        return [found for id in task.depends_on if (found := self.get_task(id))]

    def open_dependencies(self, task: OrgTask) -> list[OrgTask]:
        return [one for one in self.dependencies(task) if one.is_open] if task.is_open else []

    def missing_dependencies(self) -> dict[OrgTask, list[str]]:
        """The dependencies of open tasks that are on no board."""
        return {
            self._tasks[at]: gone
            for at, ids in self.board.dependency_index.external_ids.items()
            if self._tasks[at].is_open and (gone := [id for id in ids if not self.get_task(id)])
        }

    @cached_property
    def _is_open(self) -> list[bool]:
        return [task.is_open for task in self._tasks]

    @cached_property
    def _held_up(self) -> set[int]:
        """The places of the tasks that have an open dependency."""
        links = self.board.dependency_index
        held = set(chain.from_iterable(compress(links.dependents, self._is_open)))
        return held | {at for at in links.external_ids if self.open_dependencies(self._tasks[at])}

    def count_waiting(self) -> int:
        return sum(self._tasks[at].state == TODO for at in self._held_up)

    def tasks_unblocked_by(self, finished: OrgTask) -> list[OrgTask]:
        """The tasks that can start now, and could not while this one was open."""
        links = self.board.dependency_index
        if finished.id in self.board.tasks:
            places = links.dependents[links.position_by_id[finished.id]]
        else:
            places = [at for at, ids in links.external_ids.items() if finished.id in ids]
        tasks = (self._tasks[at] for at in dict.fromkeys(places))
        return [task for task in tasks if task.state == TODO and not self.open_dependencies(task)]

    def ready_tasks(self, expired_ids: Container[str] = ()) -> list[OrgTask]:
        """What can be taken, best first. `lapsed` are the tasks whose holders have gone quiet."""
        behind, held_up = (
            self.board.dependency_index.dependent_bitsets(self._is_open),
            self._held_up,
        )
        keys, age = [], ""
        for at, task in enumerate(self._tasks):
            age = (
                task.created_sort_key or age
            )  # A task that was typed by hand is as old as the one above it.
            if at not in held_up and (
                task.state == TODO or (task.state == NEXT and task.id in expired_ids)
            ):
                keys.append(
                    (task.priority_rank, task.state != NEXT, -behind[at].bit_count(), age, at)
                )
        return [self._tasks[key[-1]] for key in sorted(keys)]

    def dependency_levels(self) -> dict[OrgTask, int]:
        """0 for a task that depends on none. One in or behind a cycle has no level."""
        links = self.board.dependency_index
        levels: dict[int, int] = {}
        for at in links.topological_order:
            outside = 0 if at in links.external_ids else -1
            levels[at] = max(map(levels.__getitem__, links.dependencies[at]), default=outside) + 1
        return {self._tasks[at]: level for at, level in levels.items()}

    def find_deadlock(self) -> list[OrgTask]:
        """Open tasks that wait for each other, if there are any."""
        links = self.board.dependency_index
        return _cycle(
            (self._tasks[at] for at in (*links.blocked_by_cycle, *links.external_ids)),
            self.open_dependencies,
        )

    def require_no_cycle(self, changed: Iterable[OrgTask]) -> None:
        if cycle := _cycle(changed, self.dependencies):
            raise BadInput(f"That would make a cycle of dependencies: {describe_cycle(cycle)}.")


def describe_cycle(cycle: list[OrgTask]) -> str:
    names = [ids.format_label(task) for task in cycle]
    shown = names if len(names) <= 10 else [*names[:5], f"{len(names) - 8} more", *names[-3:]]
    return " → ".join(shown)


def _cycle(
    starts: Iterable[OrgTask], dependencies: Callable[[OrgTask], list[OrgTask]]
) -> list[OrgTask]:
    edges: dict[OrgTask, list[OrgTask]] = {}
    pending = list(starts)
    while pending:
        if (task := pending.pop()) not in edges:
            edges[task] = dependencies(task)
            pending += edges[task]
    try:
        graphlib.TopologicalSorter(edges).prepare()
    except graphlib.CycleError as error:
        return list(reversed(error.args[1]))
    return []
