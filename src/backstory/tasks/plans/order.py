"""Turn the order in which a plan has its tasks into dependencies.

A plan is a row of stages. The tasks of one stage can run side by side, and wait for the stage
before. Where a dependency that the plan states contradicts that order, the dependency wins.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from heapq import heappop, heappush
from typing import TypeVar

from backstory.core.errors import BadInput
from backstory.tasks.plans.model import Dependencies, Plan, PlannedTask
from backstory.tasks.plans.titles import normalize_task_number

T = TypeVar("T")

MAX_DEPENDENCIES = 200_000
_UNITS = r"(?:steps?|tasks?|changes?|items?|fixe?s?|phases?|parts?)"
# "Steps 2-4 can run in parallel". The group has the numbers, if only some steps are meant.
_INDEPENDENCE = re.compile(
    rf"(?i)(?:\b{_UNITS} (\d(?:[\d,&– -]|and|to|through){{0,60}}?) ?"
    rf"|\b(?:{_UNITS}|these|they|all|each|both)(?: below| above)? )"
    r"(?:(?:are|is) (?:all |both |fully |mutually )?independent\b"
    r"|(?:do not|don't) depend on (?:each other|one another)"
    r"|(?:can|may) (?:\w+ ){1,4}(?:in parallel|in any order|independently))"
    r"|\((?:independent|in parallel|(?:in )?any order)\)|\border (?:does not|doesn't) matter"
    r"|\b(?:do|done|make|apply) (?:\w+ ){0,3}in any order"
)


def put_in_order(
    stages: Iterable[Sequence[PlannedTask]], after: Sequence[PlannedTask] = ()
) -> list[PlannedTask]:
    """Make each stage wait for the one before, and the first for `after`.

    Return what a further stage would wait for. Nothing waits for an optional task.
    """
    previous = list(after)
    for stage in stages:
        check_dependency_count(len(stage) * len(previous))
        for task in stage:
            task.after += previous
        previous = [task for task in stage if not task.is_optional] or previous
    return previous


def check_dependency_count(count: int) -> None:
    """Raise BadInput if a plan would have too many dependencies."""
    if count > MAX_DEPENDENCIES:
        raise BadInput(f"it has over {MAX_DEPENDENCIES:,} dependencies. Split its largest phases.")


def add_order(plan: Plan, stated: Dependencies) -> Dependencies:
    """Return each task's stated dependencies, followed by those that the plan's order implies."""
    if plan.has_steps:
        _order_steps(plan, stated)
    in_order = sort_after(plan.tasks, {task: task.after for task in plan.tasks})
    ranks = {task: rank for rank, task in enumerate(sort_after(in_order, stated))}
    dependencies = {}
    count = 0
    for task in plan.tasks:
        earlier = list(task.after)
        seen = set(earlier)
        for other in earlier:  # The list grows during the loop.
            if ranks.get(other, -1) > ranks[task]:  # It has to come later, so look past it.
                earlier += [before for before in other.after if before not in seen]
                seen.update(other.after)
        implied = [other for other in earlier if ranks.get(other, -1) < ranks[task]]
        dependencies[task] = list(dict.fromkeys([*stated[task], *implied]))
        count += len(earlier)
        check_dependency_count(count)
    return dependencies


def _order_steps(plan: Plan, stated: Dependencies) -> None:
    """Make each step wait for those before it, unless the plan says what it does wait for."""
    groups = {group for task in plan.tasks for group in task.parent_groups()}
    texts = list(plan.background.values())
    texts += [f"{group.name.title}\n{group.details.build_notes()}" for group in groups]
    claims = [match for text in texts for match in _INDEPENDENCE.finditer(text)]
    if any(not claim[1] for claim in claims):
        return
    beside_previous = {number for claim in claims for number in list_numbers(claim[1])[1:]}
    previous: list[PlannedTask] = []
    stage: list[PlannedTask] = []
    for task in plan.tasks:
        is_stated = stated[task] or task.details.is_independent
        if not (is_stated or task.name.number in beside_previous):
            previous, stage = stage, []
        if not is_stated:
            task.after += previous
        stage.append(task)


def list_numbers(text: str) -> list[str]:
    """Return the numbers in a text like "2-4 and 6", with each range written out."""
    numbers: list[str] = []
    for first, last in re.findall(
        r"(\d{1,3}(?:\.\d+)?)(?: ?(?:[–-]|to|through) ?(\d{1,3}))?", text
    ):
        if last and first.isdigit():
            numbers += map(str, range(int(first), int(last) + 1))
        else:
            numbers.append(normalize_task_number(first))
    return numbers


def sort_after(tasks: Sequence[T], targets: Mapping[T, Iterable[object]]) -> list[T]:
    """Return tasks or phases in their order, except that each comes after its `targets`."""
    positions = {task: position for position, task in enumerate(tasks)}
    dependents: dict[object, list[T]] = {task: [] for task in tasks}
    waits: Counter[T] = Counter()
    for task in tasks:
        for target in targets[task]:
            if target in dependents:
                dependents[target].append(task)
                waits[task] += 1
    ready = [positions[task] for task in tasks if not waits[task]]
    result = []
    while ready:
        task = tasks[heappop(ready)]
        result.append(task)
        for dependent in dependents[task]:
            waits[dependent] -= 1
            if not waits[dependent]:
                heappush(ready, positions[dependent])
    # What still waits is in a cycle, which the board refuses by name.
    return result + [task for task in tasks if waits[task]]
