"""What is read from a plan."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from backstory.work.plans.details import PlanTaskDetails, TaskMention
from backstory.work.plans.names import ParsedTitle, task_section_rank


@dataclass(eq=False)
class PlanGroup:
    """A phase, or any other heading or item that tasks stand under."""

    name: ParsedTitle
    parent: "PlanGroup | None"
    depends_on: list[TaskMention] = field(default_factory=list)
    is_done: bool = False
    unrecognized_status: str = ""

    def apply_details(self, details: PlanTaskDetails) -> "PlanGroup":
        self.depends_on = [*details.depends_on, *self.name.mentions]
        self.is_done = details.is_done or bool(self.name.checked)
        self.unrecognized_status = details.unrecognized.get("status", "")
        return self


@dataclass(eq=False)
class PlannedTask:
    name: ParsedTitle
    details: PlanTaskDetails
    line: int
    group: PlanGroup | None
    is_explicit: bool = True
    """The plan's own structure says that it is a task."""
    is_certain: bool = True
    """False for a heading that is only taken for a task for want of anything better."""
    is_list_item: bool = False

    @property
    def title(self) -> str:
        return self.name.title or self.name.label

    def parent_groups(self) -> Iterator[PlanGroup]:
        """The nearest first."""
        group = self.group
        while group:
            yield group
            group = group.parent

    @property
    def is_done(self) -> bool:
        if self.name.checked is not None or self.details.is_done:
            return bool(self.name.checked) or self.details.is_done
        return any(group.is_done for group in self.parent_groups())

    @property
    def unrecognized(self) -> dict[str, str]:
        """As in `Details`, with the status of its phase if it has none."""
        above = next(
            filter(None, (group.unrecognized_status for group in self.parent_groups())), ""
        )
        return ({"status": above} if above else {}) | self.details.unrecognized

    @property
    def phase(self) -> str:
        for name in (group.name for group in self.parent_groups()):
            if name.prefix_word or not task_section_rank(name.title):
                return ": ".join(filter(None, [name.prefix_word and name.label, name.title]))
        return ""


@dataclass
class Plan:
    title: str
    tasks: list[PlannedTask]
    skipped: list[str] = field(default_factory=list)
    """The sections that were taken for prose."""
    dependency_lines: list[str] = field(default_factory=list)
    """The lines of those sections that are about dependencies."""
    warnings: list[str] = field(default_factory=list)
    agendum_variant: "Plan | None" = None
    """With every heading counted, for a plan that refers to tasks and does not number them."""
    resolved_mentions: set[TaskMention] = field(default_factory=set)
    """Once it is resolved: the mentions that have become dependencies, and say nothing more."""
