"""The shape of a board's dependencies, with each task known by its place.

It says nothing of states, so it serves every version of a board until a task or a dependency is
added or removed. That is what keeps `next` cheap on a board of thousands.
"""

from bisect import bisect_left
from collections.abc import Sequence

from backstory.work import ids
from backstory.work.entries import OrgTask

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
