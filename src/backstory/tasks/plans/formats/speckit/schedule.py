"""Give Spec Kit's tasks their order: the template's, changed by what the file states.

In the template each phase waits for all above it, and each task for the one before, except that
neighbours marked `[P]` run side by side. Only a statement that was understood can free a phase.
One that was not keeps what it names in the file's order. Then every statement is checked against
the result, and the lines of those that do not hold are returned.

Where most tasks have a field such as "Dependencies: T003", those fields replace the template.
"""

import re
from collections.abc import Container, Iterator, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import groupby, product
from typing import NamedTuple, TypeVar

from backstory.tasks.plans.formats.speckit.phases import Named, Phase
from backstory.tasks.plans.formats.speckit.prose import OrderLine
from backstory.tasks.plans.formats.speckit.statements import FREEING, Relation, Statement
from backstory.tasks.plans.model import PlannedTask
from backstory.tasks.plans.order import check_dependency_count, put_in_order, sort_after

T = TypeVar("T")


class Doubts(NamedTuple):
    """Where the order may not be what the file means. The lists have line numbers."""

    unclear: list[int]
    """They were not understood, or they contradict other lines."""
    kept_in_row: list[int]
    """They let single tasks run side by side, where the `[P]` marks do not."""
    is_by_default: bool
    """Whether there are several stories, and nothing was read about any phase."""


def schedule(
    phases: Sequence[Phase], lines: Sequence[OrderLine], parallel: Container[PlannedTask]
) -> Doubts:
    """Set what each task waits for. `parallel` has the tasks that are marked `[P]`."""
    statements = [statement for line in lines for statement in line.statements]
    order = _Order(phases, statements, parallel)
    unclear = {task.line for task in order.unplaced_tasks}
    kept_in_row: set[int] = set()
    for line in lines:
        for statement in line.statements:
            if not order.holds(statement):
                is_of_tasks = statement.relation in FREEING and statement.subject.tasks
                (kept_in_row if is_of_tasks else unclear).add(line.number)
    is_told = order.has_fields or any(statement.subject.phases for statement in statements)
    has_stories = sum(bool(phase.stories) for phase in phases) > 1
    return Doubts(sorted(unclear), sorted(kept_in_row), has_stories and not is_told)


class _Order:
    """The order of one plan. Making it sets the `after` and the `needs` of the tasks."""

    def __init__(
        self, phases: Sequence[Phase], statements: list[Statement], parallel: Container[PlannedTask]
    ) -> None:
        self._phases = phases
        self._position = {phase: index for index, phase in enumerate(phases)}
        self._phase_of = {task: phase for phase in phases for task in phase.tasks}
        self.has_fields = 2 * sum(map(_has_field, self._phase_of)) > len(self._phase_of)
        self._stages = {
            phase: [phase.tasks] if self.has_fields else _split_into_stages(phase, parallel)
            for phase in phases
        }
        self._stage_of = {
            task: index
            for stages in self._stages.values()
            for index, stage in enumerate(stages)
            for task in stage
        }
        self._stated: dict[Phase, set[Phase]] = {phase: set() for phase in phases}
        self._beside: dict[Phase, set[Phase]] = {phase: set() for phase in phases}
        self._named_beside: set[tuple[Phase, Phase]] = set()  # Pairs named by number.
        self._placed: set[Phase] = set()  # The file says all that these wait for.
        self._earlier: dict[Phase, set[Phase]] = {}  # At any distance.
        self._needs: dict[PlannedTask, dict[PlannedTask, None]] = {t: {} for t in self._phase_of}
        check_dependency_count(sum(map(self._count_pairs, statements)))
        for statement in sorted(statements, key=lambda s: s.relation is Relation.UNCLEAR):
            self._note_phases(statement)
        self._order_phases()
        self.unplaced_tasks = list(self._complete_fields()) if self.has_fields else []
        self._order_tasks([s for s in statements if s.relation not in FREEING])

    def holds(self, statement: Statement) -> bool:
        """Return whether the order is as the statement says."""
        relation, subject, others = statement
        if relation in FREEING:
            if any(n.is_vague and any(p.stories for p in n.phases) for n in (subject, others)):
                return True  # The template says so of all stories, and then lists the exceptions.
            pairs = product(self._list_ends(subject, 0), self._list_ends(others, 0))
            is_mutual = relation is Relation.BESIDE
            return not any(self._waits(a, b) or (is_mutual and self._waits(b, a)) for a, b in pairs)
        if relation is Relation.UNCLEAR:
            if subject.phases and not others:  # It can wait for no more than all the others.
                return all(len(self._earlier[p]) == len(self._phases) - 1 for p in subject.phases)
            return bool(subject and (subject.tasks or others.tasks)) and all(
                self._waits(a, b) or self._waits(b, a) for a, b in self._pair_tasks(statement)
            )
        return all(b in self._earlier[a] for a, b in self._pair_phases(statement)) and all(
            self._waits(a, b) for a, b in self._pair_tasks(statement)
        )

    def _count_pairs(self, statement: Statement) -> int:
        """Return about how many pairs a statement relates."""
        relation, subject, others = statement
        is_by_phase = relation not in FREEING or subject.is_vague or others.is_vague
        if is_by_phase and not (subject.tasks or others.tasks):
            return len(subject.phases) * len(others.phases)
        return len(self._list_ends(subject, 0)) * max(
            len(self._list_ends(others, e)) for e in (0, -1)
        )

    def _note_phases(self, statement: Statement) -> None:
        """Record what a statement says about whole phases."""
        relation, subject, others = statement
        if relation in FREEING and others:
            for one, other in product(self._list_meant(subject), self._list_meant(others)):
                self._beside[one].add(other)
                self._beside[other].update([one] if relation is Relation.BESIDE else [])
                if not (subject.is_vague or others.is_vague):
                    self._named_beside.add((one, other))
        elif relation is Relation.INDEPENDENT:
            self._placed.update(subject.phases)
        elif relation is Relation.UNCLEAR:
            named = others.phases if others else [] if subject.is_vague else self._phases
            for pair in product(subject.phases, named):
                earlier, later = sorted(pair, key=self._position.__getitem__)
                if (later, earlier) not in self._named_beside and (others or later is pair[0]):
                    self._stated[later] |= {earlier} - {later}
        else:
            placed = set()
            for later, earlier in self._pair_phases(statement):
                if self._position[earlier] < self._position[later] or relation is Relation.WAITS:
                    self._stated[later].add(earlier)
                    placed.add(later)
                else:  # It may have been meant the other way round.
                    self._stated[earlier].add(later)
            for later, task in product(subject.phases, others.tasks):
                if self._position[self._phase_of[task]] < self._position[later]:
                    self._stated[later].update([] if later.stories else [self._phase_of[task]])
                    placed.add(later)
            if relation is not Relation.FOLLOWS:
                self._placed |= placed

    def _list_meant(self, named: Named) -> list[Phase]:
        """Return the phases that are called parallel. "All the others" are only the stories."""
        stories = [phase for phase in named.phases if phase.stories]
        return stories if named.is_vague and stories else named.phases

    def _pair_phases(self, statement: Statement) -> Iterator[tuple[Phase, Phase]]:
        """Yield each later phase with each earlier one. "All stories" means those that can be."""
        _, subject, others = statement
        is_loose = subject.is_vague or others.is_vague or subject is others
        for later, earlier in product(subject.phases, others.phases):
            if self._position[earlier] < self._position[later] or not (
                is_loose or earlier in subject.phases
            ):
                yield later, earlier

    def _pair_tasks(self, statement: Statement) -> Iterator[tuple[PlannedTask, PlannedTask]]:
        """Yield each later task with each earlier one, where either is named singly."""
        _, subject, others = statement
        is_loose = subject.is_vague or others.is_vague or subject is others
        pairs = [
            *product(subject.tasks, self._list_ends(others, -1)),
            *product(self._list_ends(Named(subject.phases), 0), others.tasks),
        ]
        for later, earlier in pairs:
            phase = self._phase_of[later]
            is_own = phase is self._phase_of[earlier] and phase in subject.phases + others.phases
            if not is_own and (earlier.line < later.line or not (is_loose or later is earlier)):
                yield later, earlier

    def _list_ends(self, named: Named, end: int) -> list[PlannedTask]:
        """Return the named tasks, and the first (0) or the last (-1) of each named phase."""
        return named.tasks + [task for phase in named.phases for task in self._stages[phase][end]]

    def _order_phases(self) -> None:
        """Decide what each phase waits for, and put its tasks in order after that."""
        if _has_cycle(self._stated):
            for phase, stated in self._stated.items():
                stated -= set(self._phases[self._position[phase] :])
        for phase in sort_after(self._phases, self._stated):
            direct = self._stated[phase] | (
                set() if self.has_fields else self._find_unstated(phase)
            )
            indirect = {before for other in direct for before in self._earlier[other]}
            self._earlier[phase] = direct | indirect
            nearest = sorted(direct - indirect, key=self._position.__getitem__)
            after = [task for other in nearest for task in self._stages[other][-1]]
            put_in_order(self._stages[phase], after)

    def _find_unstated(self, phase: Phase) -> set[Phase]:
        """Return the phases that one waits for by the template, given those already in order."""
        above = list(self._earlier)
        beside = self._beside[phase] & set(above)
        free = {other for other in above if other in beside or self._earlier[other] & beside}
        is_closing = re.search("(?i)polish", phase.title) or (
            phase is self._phases[-1] and any(other.stories for other in above)
        )
        if is_closing and not phase.stories:
            return set(above) - free
        same_story = {other for other in above if {*other.stories} & {*phase.stories}} - free
        if phase not in self._placed:
            starts = {before for other in beside for before in self._earlier[other]}
            return same_story | ((starts if beside else set(above)) - free)
        if not phase.stories or any(not other.stories for other in self._stated[phase]):
            return same_story
        first_story = next((i for i, other in enumerate(above) if other.stories), len(above))
        return same_story | (set(above[:first_story]) - free)

    def _complete_fields(self) -> Iterator[PlannedTask]:
        """Make each task wait for all above unless its field is clear. Yield the unclear ones."""
        above: list[PlannedTask] = []
        for task in self._phase_of:
            field = " ".join(mention.text for mention in task.details.depends_on)
            is_named = re.search(r"\d", field) and not re.search(r"(?i)\ball\b", field)
            if above and not (is_named or (task.details.is_independent and not field)):
                task.after += above
                above = []
                yield from [task] if field else []
            above.append(task)

    def _order_tasks(self, statements: list[Statement]) -> None:
        """Add the dependencies between single tasks that the order does not already give."""
        pairs = [
            (later, earlier)
            for statement in statements
            for later, earlier in self._pair_tasks(statement)
            if earlier.line < later.line or statement.relation is Relation.WAITS
            if statement.relation is not Relation.UNCLEAR
            or self._phase_of[later] is self._phase_of[earlier]
            or (self._phase_of[later], self._phase_of[earlier]) not in self._named_beside
        ]
        missing = [pair for pair in pairs if not self._waits(*pair)]
        # A task that waits for a later one upsets the order, which then vouches for nothing.
        is_upset = any(self._waits(earlier, later) for later, earlier in missing)
        for later, earlier in pairs if is_upset else missing:
            self._needs[later][earlier] = None
        if _has_cycle({task: set(needs) for task, needs in self._needs.items()}):
            for task, needs in self._needs.items():
                self._needs[task] = {other: None for other in needs if other.line < task.line}
        for task, needs in self._needs.items():
            task.needs += needs

    def _waits(self, later: PlannedTask, earlier: PlannedTask) -> bool:
        """Return whether one task waits for another, by name or by the order of their stages."""
        phase, other = self._phase_of[later], self._phase_of[earlier]
        if earlier in self._needs[later]:
            return True
        if phase is other:
            return self._stage_of[earlier] < self._stage_of[later]
        return other in self._earlier[phase]


def _split_into_stages(phase: Phase, parallel: Container[PlannedTask]) -> list[list[PlannedTask]]:
    """Give each task a stage of its own, except that `[P]` neighbours under a heading share one."""
    stages = groupby(phase.tasks, lambda task: (task.group,) if task in parallel else task)
    return [list(stage) for _, stage in stages]


def _has_field(task: PlannedTask) -> bool:
    """Return whether a task has a field for its dependencies, even if that says "none"."""
    return task.details.is_independent or bool(task.details.depends_on)


def _has_cycle(graph: dict[T, set[T]]) -> bool:
    """Return whether something in the graph waits for itself, at any distance."""
    try:
        TopologicalSorter(graph).prepare()
    except CycleError:
        return True
    return False
