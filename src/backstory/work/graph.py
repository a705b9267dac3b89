"""What waits for what. A cancelled dependency, or one that is gone, holds nothing up."""

import graphlib
from collections.abc import Callable, Container, Iterable
from functools import cache, cached_property
from itertools import chain, compress

from backstory.base.errors import BadInput
from backstory.work import ids
from backstory.work.board import Board
from backstory.work.entries import OrgTask
from backstory.work.vocabulary import NEXT, TODO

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
