"""The records that a plan is read into, whatever its format."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from backstory.tasks.plans.details import PlanTaskDetails, TaskMention
from backstory.tasks.plans.markdown import MarkdownSection
from backstory.tasks.plans.titles import ParsedTitle
from backstory.tasks.plans.vocabulary import task_section_rank


@dataclass(eq=False)
class PlanGroup:
    """A phase, or any other heading or list item that has tasks under it."""

    name: ParsedTitle
    parent: "PlanGroup | None"
    details: PlanTaskDetails = field(default_factory=PlanTaskDetails)
    """What it says apart from its tasks. Its dependencies and its status hold for all of them."""
    line: int = 0
    """The line of its heading, if it has one."""


@dataclass(eq=False)
class PlannedTask:
    """A task as the plan states it, before it is on a board."""

    name: ParsedTitle
    details: PlanTaskDetails
    line: int
    group: PlanGroup | None
    is_list_item: bool = False
    other_lines: list[int] = field(default_factory=list)
    """The lines of further headings whose sections are part of it."""
    is_optional: bool = False
    """Whether the plan can go on without it."""
    after: list["PlannedTask"] = field(default_factory=list)
    """The tasks that come before it by the plan's order, whether or not it names them."""
    needs: list["PlannedTask"] = field(default_factory=list)
    """The stated dependencies that its format has already resolved. They win over `after`."""

    @property
    def title(self) -> str:
        """The task's title, or its label, such as "Task 3", if the plan gives it no title."""
        return self.name.title or self.name.label

    def parent_groups(self) -> Iterator[PlanGroup]:
        """Yield the groups that contain the task, innermost first."""
        group = self.group
        while group:
            yield group
            group = group.parent

    @property
    def is_done(self) -> bool:
        """Whether the task is marked done or, if it has no checkbox, a group around it is."""
        if self.details.is_done:
            return True
        if self.name.checked is not None:
            return self.name.checked
        return any(group.details.is_done or group.name.checked for group in self.parent_groups())

    @property
    def unrecognized(self) -> dict[str, str]:
        """The status and priority that the board cannot show. The status may be a group's."""
        statuses = [self.name.unclear_mark]
        for group in self.parent_groups():
            statuses.append(group.details.unrecognized.get("status", ""))
            if self.name.checked is None:
                statuses.append(group.name.unclear_mark)
        status = next(filter(None, statuses), "")
        return ({"status": status} if status else {}) | self.details.unrecognized

    @property
    def phase(self) -> str:
        """The name of the nearest group, passing over general ones such as "Tasks"."""
        for group in self.parent_groups():
            name = group.name
            if name.prefix_word:
                return f"{name.label}: {name.title}" if name.title else name.label
            if not task_section_rank(name.title):
                return name.title
        return ""


@dataclass(eq=False)
class Plan:
    """The tasks read from one plan, and what else it says."""

    title: str
    tasks: list[PlannedTask]
    format: str = ""
    """The template that it follows, such as `Spec Kit`. Empty if the general reader guessed."""
    taken: str = ""
    """What the general reader took for tasks, in words."""
    path: Path | None = None
    session: str = ""
    """The ref of the session that it is from, if it is no file."""
    has_steps: bool = False
    """Whether its tasks are steps, which keep their order unless the plan says otherwise."""
    left_out: list[MarkdownSection] = field(default_factory=list)
    """The sections that have no task."""
    background: dict[str, str] = field(default_factory=dict)
    """What whoever works on a task should know, by the name of the part."""
    dependency_lines: list[str] = field(default_factory=list)
    """The lines outside any task that may say which waits for which."""
    earlier_plans: dict[Path, bool] = field(default_factory=dict)
    """The files of the plans that it waits for, each with whether that plan is finished."""
    warnings: list[str] = field(default_factory=list)
    agendum_variant: "Plan | None" = None
    """The plan with every heading numbered, if it refers to tasks but does not number them."""
    resolved_mentions: set[TaskMention] = field(default_factory=set)
    """After resolving: the mentions that became dependencies and say nothing more."""

    @property
    def name(self) -> str:
        """What messages call the plan. A `tasks.md` is told from others by its folder."""
        if not self.path:
            return self.session
        is_common = self.path.name.lower() == "tasks.md"
        return f"{self.path.parent.name}/{self.path.name}" if is_common else self.path.name


Target = PlannedTask | str
"""A task of a plan, or the id of a task that is already on the board."""
Dependencies = dict[PlannedTask, list[Target]]
