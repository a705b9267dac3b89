"""A project's Org file read as a board: its sections, tasks, captures and dependency graph.

As in Org's agenda, a heading with a state is a task wherever it stands.
"""

import graphlib
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from datetime import datetime
from functools import cache, cached_property
from itertools import chain, compress
from operator import is_not
from pathlib import Path
from typing import Any

from backstory.core.errors import BadInput
from backstory.org.files import TODO_KEYWORD_LINE, OrgFile, load_org_file
from backstory.org.heading import Heading
from backstory.org.planning import LONG_AGO, NEVER, PlannedDate, to_local
from backstory.tasks import dates, ids
from backstory.tasks.entries import FORMER_ID_PROPERTY, NEXT, TODO, OrgCapture, OrgTask

INBOX_SECTION = "Inbox"
TASKS_SECTION = "Tasks"
NOTES_SECTION = "Human Notes"
DECISIONS_SECTION = "Decisions"
ARCHIVE_SECTION = "Archived Captures"
LOG_SECTION = "Log"
BOARD_SECTIONS = (
    INBOX_SECTION, TASKS_SECTION, NOTES_SECTION, DECISIONS_SECTION, ARCHIVE_SECTION, LOG_SECTION
)  # fmt: skip
CAPTURE_SECTIONS = {"inbox": INBOX_SECTION, "note": NOTES_SECTION, "decision": DECISIONS_SECTION}

_TEMPLATE = f"{TODO_KEYWORD_LINE}#+PRIORITIES: A D C\n" + "".join(
    f"\n* {name}\n" for name in BOARD_SECTIONS
)
_SECTION_BY_TITLE = {name.casefold(): name for name in BOARD_SECTIONS}
_CAPTURE_TYPE_BY_SECTION = {section: type for type, section in CAPTURE_SECTIONS.items()}
_MAX_CACHED_BOARDS = 64
_MAX_COUNTED_DEPENDENTS = 10_000  # Counting them takes a bit of memory for each pair of tasks.
_NOT_ON_BOARD = -1

TaskLookup = Callable[[str], OrgTask | None]
"""Finds a task of another project by its id."""

_board_cache: dict[Path, "Board"] = {}


class Board:
    """One version of a project's file. Unchanged entries are reused from a `previous` version."""

    def __init__(self, project: str, file: OrgFile, previous: "Board | None" = None) -> None:
        self.project = project
        self.file = file
        self.outline = file.outline
        self.sections: dict[str, int] = {}
        """The index of each section's heading in the outline."""
        self.tasks: dict[str, OrgTask] = {}
        self.captures: dict[str, OrgCapture] = {}
        self.positions: dict[OrgTask | OrgCapture, int] = {}
        """The index of each entry's heading in the outline."""
        self.stateless_headings: list[Heading] = []
        """Headings under Tasks that look meant for tasks, and have no state."""
        self.tasks_with_derived_ids: list[OrgTask] = []
        """Tasks that do not have their id in the file."""
        self.archived_subtrees: list[Sequence[Heading]] = []
        """What Emacs has archived within this file. `tasks.archive` reads the tasks in it."""
        if previous and previous.project != project:
            previous = None
        self._last_index: DependencyIndex | None = previous._last_index if previous else None
        self._entry_by_heading: dict[Heading, OrgTask | OrgCapture] = {}
        if not (previous and self._try_incremental_read(previous)):
            self._read_entries(previous._entry_by_heading if previous else {})

    @cached_property
    def dependency_index(self) -> "DependencyIndex":
        """The previous version's index if no task or dependency has changed, or else a new one."""
        tasks = list(self.tasks.values())
        index = self._last_index
        if not index or index.cache_key != [task.dependency_key for task in tasks]:
            index = self._last_index = DependencyIndex(tasks)
        return index

    @property
    def is_blank(self) -> bool:
        """Whether the file is still exactly the template of a new board."""
        return self.outline.to_bytes() == _TEMPLATE.encode()

    def has_nested_entries(self, entry: OrgTask | OrgCapture) -> bool:
        """Return whether other tasks or captures stand below this entry in the file."""
        start = self.positions[entry]
        return self.outline.subtree_end(start) > start + len(entry.subtree)

    def find_task(self, query: str) -> OrgTask:
        """Find a task by ref, id, imported id or title, or the start of one. Raise if it fails."""
        return find_task_among(self.tasks, query, self.project)

    def find_capture(self, query: str) -> OrgCapture:
        """Find a capture by ref, id or title, or the start of one. Raise if it fails."""
        name = query.strip().removeprefix("capture:")
        return ids.find_entry(name, list(self.captures.values()), "capture", self.project)

    def active_decisions(self, task: OrgTask) -> list[OrgCapture]:
        """Return the task's decisions that are neither archived nor superseded."""
        return [
            capture
            for capture in self.captures.values()
            if capture.task_id == task.id and capture.type == "decision" and capture.is_active
        ]

    def _try_incremental_read(self, previous: "Board") -> bool:
        """Fill the board from `previous` if only one task and the Log differ, or return False.

        Most writes are like that, and need no new walk over the headings.
        """
        changed = self._find_only_changed_task(previous)
        if not changed:
            return False
        old_task, start = changed
        tree = self.outline.headings[start : start + len(old_task.subtree)]
        if "ARCHIVE_FILE" in tree[0].properties:  # Its place decides whether it is archived.
            return False
        new_task = self._parse_entry(tree, old_task.section)
        if not isinstance(new_task, OrgTask) or new_task.id != old_task.id:
            return False
        self.sections = previous.sections
        self.captures = previous.captures
        self.stateless_headings = previous.stateless_headings
        self.archived_subtrees = previous.archived_subtrees
        self.tasks = previous.tasks | {new_task.id: new_task}
        self.positions = previous.positions | {new_task: start}
        self._entry_by_heading = previous._entry_by_heading | {new_task.subtree[0]: new_task}
        del self.positions[old_task], self._entry_by_heading[old_task.subtree[0]]
        return True

    def _find_only_changed_task(self, previous: "Board") -> tuple[OrgTask, int] | None:
        """Return the one task of `previous` that was edited in place, with its heading's index.

        Return None if anything else above the Log differs, or if an entry has moved.
        """
        old, new = previous.outline, self.outline
        log = previous.sections.get(LOG_SECTION, 0)
        is_log_in_place = 0 < log < len(new.headings) and old.headings[log] is new.headings[log]
        has_derived_ids = len(previous._entry_by_heading) != len(previous.positions)
        if not is_log_in_place or has_derived_ids:
            return None
        if any(outline.next_with_state(log) < len(outline.headings) for outline in (old, new)):
            return None  # There may be entries in or after the Log.
        changed = list(compress(range(log), map(is_not, old.headings, new.headings)))
        if not changed:
            return None
        start = changed[0]
        task = previous._entry_by_heading.get(old.headings[start])
        if not isinstance(task, OrgTask) or not new.headings[start].keyword:
            return None
        end = start + len(task.subtree)
        is_same_level = new.headings[start].level == task.heading.level > 1
        if is_same_level and new.subtree_end(start) == end and changed[-1] < end:
            return task, start
        return None

    def _read_entries(self, reusable: dict[Heading, OrgTask | OrgCapture]) -> None:
        """Walk the outline to fill the board, taking unchanged entries from `reusable` unparsed."""
        headings = self.outline.headings
        count = len(headings)
        without_id: list[OrgTask | OrgCapture] = []
        section = top_title = ""
        start = 0
        while start < count:
            heading = headings[start]
            end = start + 1
            if heading.level == 1:
                top_title = heading.title
                section = (
                    "" if heading.keyword else _SECTION_BY_TITLE.get(heading.title.lower(), "")
                )
            if section and heading.level == 1:
                self.sections.setdefault(section, start)
            elif section == LOG_SECTION and not heading.keyword:
                end = self.outline.next_with_state(start)
            else:
                while end < count and headings[end].level > heading.level:
                    end += 1
                tree = headings[start:end]
                if _is_archived_in_place(heading, section, top_title):
                    self.archived_subtrees.append(tree)
                    start = end
                    continue
                entry = reusable.get(heading)
                if not entry or entry.section != section or entry.subtree != tree:
                    entry = self._parse_entry(tree, section)
                if entry:
                    self.positions[entry] = start
                    end = start + len(entry.subtree)
                    if not self._register_entry(entry):
                        without_id.append(entry)
                elif not heading.is_ignored:
                    if section == TASKS_SECTION and len(tree) == 1:
                        self.stateless_headings.append(heading)
                    end = start + 1  # It may only be grouping the tasks below it.
            start = end
        if without_id:
            self._assign_derived_ids(without_id)

    def _parse_entry(self, tree: list[Heading], section: str) -> OrgTask | OrgCapture | None:
        """Read a subtree in this section as a task or a capture. Return None if it is neither."""
        heading = tree[0]
        if heading.is_ignored:
            return None
        is_archived = section == ARCHIVE_SECTION
        is_capture = "CAPTURE_ID" in heading.properties and (is_archived or not heading.keyword)
        entry: OrgTask | OrgCapture
        if not is_capture and (heading.keyword or "WORK_ID" in heading.properties):
            entry = OrgTask(heading.get_property("WORK_ID"), tree, self.project)
        elif is_capture or is_archived or section in _CAPTURE_TYPE_BY_SECTION:
            own_tree = _cut_at_nested_entry(tree)
            only_groups_entries = len(own_tree) == 1 < len(tree) and not heading.section.strip()
            if only_groups_entries and not is_capture:
                return None
            # The section comes first, so that refiling an entry in Emacs changes its type.
            stored_type = heading.get_property("CAPTURE_TYPE").lower()
            type = _CAPTURE_TYPE_BY_SECTION.get(section) or stored_type or "note"
            entry = OrgCapture(heading.get_property("CAPTURE_ID"), own_tree, type, is_archived)
        else:
            return None
        entry.section = section
        return entry

    def _register_entry(self, entry: OrgTask | OrgCapture) -> bool:
        """Add an entry to the tasks or captures. Return False if its id is missing or a copy."""
        table: dict[str, Any] = self.tasks if isinstance(entry, OrgTask) else self.captures
        if not entry.id or entry.id in table:
            return False
        table[entry.id] = self._entry_by_heading[entry.subtree[0]] = entry
        return True

    def _assign_derived_ids(self, entries: list[OrgTask | OrgCapture]) -> None:
        """Add these entries under ids made from their titles, which their next change stores."""
        derived_ids = ids.DerivedIds({*self.tasks, *self.captures})
        for entry in entries:
            id = derived_ids.generate(make_id_seed(self.project, entry.KIND, entry.title))
            with_id: OrgTask | OrgCapture
            if isinstance(entry, OrgTask):
                with_id = OrgTask(id, entry.subtree, self.project)
                self.tasks_with_derived_ids.append(with_id)
            else:
                with_id = OrgCapture(id, entry.subtree, entry.type, entry.is_archived)
            with_id.section = entry.section
            self.positions[with_id] = self.positions.pop(entry)
        in_order = sorted(self.positions, key=self.positions.__getitem__)
        self.tasks = {entry.id: entry for entry in in_order if isinstance(entry, OrgTask)}
        self.captures = {entry.id: entry for entry in in_order if isinstance(entry, OrgCapture)}


class DependencyIndex:
    """The edges between a board's tasks, with each task known by its position in `Board.tasks`.

    It holds no states, so it serves every version of a board until a task or a dependency is
    added or removed. That keeps `next` cheap on a board of thousands.
    """

    def __init__(self, tasks: Sequence[OrgTask]) -> None:
        self.cache_key = [task.dependency_key for task in tasks]
        self.position_by_id = {task.id: position for position, task in enumerate(tasks)}
        self.dependencies: list[list[int]] = [[] for _ in tasks]
        self.dependents: list[list[int]] = [[] for _ in tasks]
        self.external_ids: dict[int, list[str]] = {}
        """Each task's dependencies that are not on this board."""
        sorted_by_id: list[OrgTask] = []
        for position, task in enumerate(tasks):
            for id in task.depends_on:
                if id not in self.position_by_id:  # A person may have typed only the start of it.
                    sorted_by_id = sorted_by_id or sorted(tasks, key=ids.id_sort_key)
                    match = ids.find_by_id_prefix(id, sorted_by_id)
                    match_position = self.position_by_id[match.id] if match else _NOT_ON_BOARD
                    self.position_by_id[id] = match_position
                dependency = self.position_by_id[id]
                if dependency == _NOT_ON_BOARD:
                    self.external_ids.setdefault(position, []).append(id)
                else:
                    self.dependencies[position].append(dependency)
                    self.dependents[dependency].append(position)
        self.topological_order, self.blocked_by_cycle = self._sort_topologically()

    def dependent_bitsets(self, is_open: Sequence[bool]) -> list[int]:
        """Return for each task a bitset of the open tasks that wait for it, directly or not.

        Only the first `_MAX_COUNTED_DEPENDENTS` waiting tasks get a bit.
        """
        order = self.topological_order + self.blocked_by_cycle
        open_tasks = [position for position in order if is_open[position]]
        waiting = [position for position in open_tasks if self.dependencies[position]]
        counted = waiting[:_MAX_COUNTED_DEPENDENTS]
        bit_numbers = {position: number for number, position in enumerate(reversed(counted))}
        bitsets = [0] * len(is_open)
        for position in reversed(open_tasks):
            for dependent in self.dependents[position]:
                bit = 1 << bit_numbers[dependent] if dependent in bit_numbers else 0
                bitsets[position] |= bitsets[dependent] | bit
        return bitsets

    def _sort_topologically(self) -> tuple[list[int], list[int]]:
        """Return the tasks with dependencies first, and apart from them those in or behind a cycle.

        This is Kahn's algorithm. Unlike graphlib, it still orders the rest when there is a cycle.
        """
        unmet = list(map(len, self.dependencies))
        order = [position for position, count in enumerate(unmet) if not count]
        for position in order:  # The list grows during the loop.
            for dependent in self.dependents[position]:
                unmet[dependent] -= 1
                if not unmet[dependent]:
                    order.append(dependent)
        return order, [position for position, count in enumerate(unmet) if count]


class TaskGraph:
    """Which tasks wait for which, or for a date. A dependency that is gone holds nothing up."""

    def __init__(
        self,
        board: Board,
        find_elsewhere: TaskLookup,
        load_archived: Callable[[], Mapping[str, OrgTask]] = dict,
        now: datetime | None = None,
    ) -> None:
        """Without `now`, no date has come yet."""
        self.board = board
        self.now = to_local(now) if now else LONG_AGO
        self._find_elsewhere = cache(find_elsewhere)
        self._load_archived = load_archived
        self._tasks = list(board.tasks.values())

    @cached_property
    def all_tasks(self) -> list[OrgTask]:
        """The archived tasks, and then the board's in the order of its file."""
        return [*self._load_archived().values(), *self._tasks]

    def get_task(self, id: str) -> OrgTask | None:
        """Return the task that a dependency's id names: here, archived or in another project."""
        if task := self.board.tasks.get(id):
            return task
        position = self.board.dependency_index.position_by_id.get(id, _NOT_ON_BOARD)
        if position != _NOT_ON_BOARD:
            return self._tasks[position]
        return ids.find_by_id_prefix(id, self._archived_by_id) or self._find_elsewhere(id)

    def future_start(self, task: OrgTask) -> PlannedDate | None:
        """Return the date that the task waits for, if it is scheduled for later."""
        return dates.find_future_start(task, self.now)

    def is_waiting(self, task: OrgTask) -> bool:
        """Return whether the task has an open dependency, or is scheduled for later."""
        return bool(self.open_dependencies(task) or self.future_start(task))

    def dependencies(self, task: OrgTask) -> list[OrgTask]:
        """Return the tasks that this task directly depends on, skipping ids that name none."""
        return [dependency for dependency in map(self.get_task, task.depends_on) if dependency]

    def open_dependencies(self, task: OrgTask) -> list[OrgTask]:
        """Return the unfinished tasks that this task waits for. A finished task waits for none."""
        if not task.is_open:
            return []
        return [dependency for dependency in self.dependencies(task) if dependency.is_open]

    def missing_dependencies(self) -> dict[OrgTask, list[str]]:
        """Return, by open task, the ids of its dependencies that are on no board."""
        missing = {}
        for position, external_ids in self.board.dependency_index.external_ids.items():
            task = self._tasks[position]
            if not task.is_open:
                continue
            if unknown_ids := [id for id in external_ids if not self.get_task(id)]:
                missing[task] = unknown_ids
        return missing

    def count_waiting(self) -> int:
        """Count the TODO tasks that have an open dependency, or are scheduled for later."""
        return sum(self._tasks[position].state == TODO for position in self._waiting_positions)

    def tasks_unblocked_by(self, finished: OrgTask) -> list[OrgTask]:
        """Return the tasks that can start now, and could not while `finished` was open."""
        index = self.board.dependency_index
        if finished.id in self.board.tasks:
            dependents = index.dependents[index.position_by_id[finished.id]]
        else:
            external = index.external_ids
            dependents = [position for position in external if finished.id in external[position]]
        tasks = (self._tasks[position] for position in dict.fromkeys(dependents))
        return [task for task in tasks if task.state == TODO and not self.is_waiting(task)]

    def ready_tasks(self, expired_ids: Container[str] = ()) -> list[OrgTask]:
        """Return the tasks that can be taken, including begun ones whose claim has expired.

        They are ordered by priority, then begun before new, then by a deadline that Org warns of,
        then most waited for, then oldest.
        """
        bitsets = self.board.dependency_index.dependent_bitsets(self._is_open)
        waiting = self._waiting_positions
        deadlines = self._list_pressing_deadlines()
        sort_keys = []
        created = ""
        for position, task in enumerate(self._tasks):
            # A task that was typed by hand counts as being as old as the task above it.
            created = task.created_sort_key or created
            if position in waiting:
                continue
            if task.state == TODO or (task.state == NEXT and task.id in expired_ids):
                is_new = task.state != NEXT
                dependents = bitsets[position].bit_count()
                urgency = (task.priority_rank, is_new, deadlines[position], -dependents)
                sort_keys.append((urgency, created, position))
        return [self._tasks[position] for _, _, position in sorted(sort_keys)]

    def dependency_levels(self) -> dict[OrgTask, int]:
        """Return the length of each task's longest chain of dependencies, 0 if it has none.

        Tasks in or behind a cycle are left out.
        """
        index = self.board.dependency_index
        levels: dict[int, int] = {}
        for position in index.topological_order:
            if dependencies := index.dependencies[position]:
                levels[position] = max(map(levels.__getitem__, dependencies)) + 1
            else:
                levels[position] = 1 if position in index.external_ids else 0
        return {self._tasks[position]: level for position, level in levels.items()}

    def find_deadlock(self) -> list[OrgTask]:
        """Return a cycle of open tasks that wait for each other, or an empty list."""
        index = self.board.dependency_index
        suspects = (*index.blocked_by_cycle, *index.external_ids)
        return _find_cycle([self._tasks[position] for position in suspects], self.open_dependencies)

    def require_no_cycle(self, changed: Iterable[OrgTask]) -> None:
        """Raise BadInput if the dependencies of these tasks lead to a cycle."""
        if cycle := _find_cycle(changed, self.dependencies):
            raise BadInput(f"That would make a cycle of dependencies: {describe_cycle(cycle)}.")

    def _list_pressing_deadlines(self) -> list[datetime]:
        """Return for each task the earliest pressing deadline of it or of any that wait for it."""
        index = self.board.dependency_index
        deadlines = [NEVER] * len(self._tasks)
        for position, task in self._dated_tasks.items():
            deadlines[position] = dates.find_pressing_deadline(task, self.now)
        for position in reversed(index.topological_order if self._dated_tasks else ()):
            if deadlines[position] != NEVER and self._is_open[position]:
                for dependency in index.dependencies[position]:
                    deadlines[dependency] = min(deadlines[dependency], deadlines[position])
        return deadlines

    @cached_property
    def _archived_by_id(self) -> list[OrgTask]:
        """The archived tasks, sorted for `ids.find_by_id_prefix`."""
        return sorted(self._load_archived().values(), key=ids.id_sort_key)

    @cached_property
    def _is_open(self) -> list[bool]:
        """Whether each task is still open, as a list in the order of the tasks."""
        return [task.is_open for task in self._tasks]

    @cached_property
    def _waiting_positions(self) -> set[int]:
        """The positions of the tasks that have an open dependency, or are scheduled for later."""
        index = self.board.dependency_index
        waiting = set(chain.from_iterable(compress(index.dependents, self._is_open)))
        for position in index.external_ids:
            if self.open_dependencies(self._tasks[position]):
                waiting.add(position)
        dated = self._dated_tasks
        return waiting | {position for position in dated if self.future_start(dated[position])}

    @cached_property
    def _dated_tasks(self) -> dict[int, OrgTask]:
        """The open tasks that have a date, by position. On most boards they are few."""
        open_tasks = compress(enumerate(self._tasks), self._is_open)
        return {position: task for position, task in open_tasks if task.has_dates}


def load_board(project: str, path: Path) -> Board:
    """Read a project's board from its file. A missing or empty file gives a blank board."""
    return board_from_file(project, load_org_file(path, template=_TEMPLATE))


def board_from_file(project: str, file: OrgFile) -> Board:
    """Return the board of a parsed file, reusing as much as possible of its cached version."""
    board = _board_cache.get(file.path)
    if not board or board.file is not file or board.project != project:
        board = Board(project, file, previous=board)
        if len(_board_cache) >= _MAX_CACHED_BOARDS and file.path not in _board_cache:
            _board_cache.clear()
        _board_cache[file.path] = board
    return board


def find_task_among(tasks: Mapping[str, OrgTask], query: str, project: str) -> OrgTask:
    """Find a task by ref, id, imported id or title, or the start of one. Raise if it fails."""
    name = query.strip().removeprefix("task:")
    if name in tasks:
        return tasks[name]
    by_former_id = [
        task
        for task in tasks.values()
        if name and task.heading.get_property(FORMER_ID_PROPERTY) == name
    ]
    if len(by_former_id) == 1:
        return by_former_id[0]
    open_first = sorted(tasks.values(), key=lambda task: not task.is_open)
    return ids.find_entry(name, open_first, "task", project)


def make_id_seed(project: str, kind: str, title: str) -> str:
    """Return the text from which an entry without an id gets one, on the board or archived."""
    return f"{project}\n{kind}\n{title}"


def section_for_capture(type: str, *, is_archived: bool = False) -> str:
    """Return the section that a capture is filed in. An unknown type goes with the notes."""
    return ARCHIVE_SECTION if is_archived else CAPTURE_SECTIONS.get(type, NOTES_SECTION)


def describe_cycle(cycle: list[OrgTask]) -> str:
    """Name the tasks of a cycle with arrows between them, leaving out the middle of a long one."""
    names = [ids.format_label(task) for task in cycle]
    if len(names) > 10:
        names = [*names[:5], f"{len(names) - 8} more", *names[-3:]]
    return " → ".join(names)


def _find_cycle(
    starts: Iterable[OrgTask], get_dependencies: Callable[[OrgTask], list[OrgTask]]
) -> list[OrgTask]:
    """Return a cycle of dependencies that can be reached from `starts`, or an empty list."""
    edges: dict[OrgTask, list[OrgTask]] = {}
    pending = list(starts)
    while pending:
        task = pending.pop()
        if task not in edges:
            edges[task] = get_dependencies(task)
            pending += edges[task]
    try:
        graphlib.TopologicalSorter(edges).prepare()
    except graphlib.CycleError as error:
        return list(reversed(error.args[1]))
    return []


def _is_archived_in_place(heading: Heading, section: str, top_title: str) -> bool:
    """Return whether Emacs has archived a subtree by its tag, or to another heading of the file.

    A subtree that was moved back keeps its ARCHIVE_ properties, so its place decides.
    """
    if heading.has_archive_tag:
        return True
    if ":ARCHIVE_FILE:" not in heading.text or section not in ("", LOG_SECTION):
        return False
    came_from = heading.get_property("ARCHIVE_OLPATH") or heading.title
    return "ARCHIVE_FILE" in heading.properties and not f"{came_from}/".startswith(f"{top_title}/")


def _cut_at_nested_entry(tree: list[Heading]) -> list[Heading]:
    """Return a capture's headings up to the first task or other capture that is below it."""
    for index in range(1, len(tree)):
        if tree[index].keyword or tree[index].get_property("CAPTURE_ID"):
            return tree[:index]
    return tree
