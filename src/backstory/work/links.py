"""The shape of a board's dependencies, with each task known by its place.

It says nothing of states, so it serves every version of a board until a task or a dependency is
added or removed. That is what keeps `next` cheap on a board of thousands.
"""

from bisect import bisect_left
from collections.abc import Sequence

from backstory.work import ids
from backstory.work.entries import Task

_COUNTED_AT_MOST = 10_000


def _id(task: Task) -> str:
    return task.id.lower()


class Links:
    def __init__(self, tasks: Sequence[Task]) -> None:
        self.key = [task.links for task in tasks]
        self.place = {task.id: at for at, task in enumerate(tasks)}
        self.needs: list[list[int]] = [[] for _ in tasks]
        self.needed_by: list[list[int]] = [[] for _ in tasks]
        self.outside: dict[int, list[str]] = {}
        """Dependencies that are not on this board."""
        by_id: list[Task] = []
        for at, task in enumerate(tasks):
            for id in task.depends_on:
                if id not in self.place:  # A person may have typed only the start of it.
                    by_id = by_id or sorted(tasks, key=_id)
                    start = bisect_left(by_id, id.lower(), key=_id)
                    begun = ids.with_id(id, by_id[start : start + 2])
                    self.place[id] = self.place[begun[0].id] if len(begun) == 1 else -1
                if (needed := self.place[id]) < 0:
                    self.outside.setdefault(at, []).append(id)
                else:
                    self.needs[at].append(needed)
                    self.needed_by[needed].append(at)
        # Kahn's order. Unlike graphlib, it gives the rest when some are in a cycle.
        unmet = list(map(len, self.needs))
        self.order = [at for at, count in enumerate(unmet) if not count]
        """Dependencies first."""
        for at in self.order:
            for dependant in self.needed_by[at]:
                unmet[dependant] -= 1
                if not unmet[dependant]:
                    self.order.append(dependant)
        self.tangled = [at for at, count in enumerate(unmet) if count]
        """In a cycle, or behind one."""

    def behind(self, is_open: Sequence[bool]) -> list[int]:
        """For each task, a bit for each open task that waits for it, however far.

        This takes a bit for each pair of tasks, so beyond a number they have none.
        """
        sets = [0] * len(is_open)
        waiting = [at for at in self.order + self.tangled if is_open[at] and self.needs[at]]
        bits = {at: number for number, at in enumerate(reversed(waiting[:_COUNTED_AT_MOST]))}
        for at in reversed(self.order + self.tangled):
            for dependant in self.needed_by[at] if is_open[at] else ():
                sets[at] |= sets[dependant] | (1 << bits[dependant] if dependant in bits else 0)
        return sets
