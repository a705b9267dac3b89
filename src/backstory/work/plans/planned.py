"""What is read from a plan."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from backstory.work.plans.details import Details, Mention
from backstory.work.plans.names import Name, holder_rank


@dataclass(eq=False)
class Group:
    """A phase, or any other heading or item that tasks stand under."""

    name: Name
    parent: "Group | None"
    after: list[Mention] = field(default_factory=list)
    is_done: bool = False
    unread_status: str = ""

    def take(self, details: Details) -> "Group":
        self.after = [*details.after, *self.name.mentions]
        self.is_done = details.is_done or bool(self.name.checked)
        self.unread_status = details.unread.get("status", "")
        return self


@dataclass(eq=False)
class Planned:
    name: Name
    details: Details
    line: int
    group: Group | None
    is_marked: bool = True
    """The plan's own structure says that it is a task."""
    is_sure: bool = True
    """False for a heading that is only taken for a task for want of anything better."""
    is_item: bool = False

    @property
    def title(self) -> str:
        return self.name.title or self.name.label

    def groups(self) -> Iterator[Group]:
        """The nearest first."""
        group = self.group
        while group:
            yield group
            group = group.parent

    @property
    def is_done(self) -> bool:
        if self.name.checked is not None or self.details.is_done:
            return bool(self.name.checked) or self.details.is_done
        return any(group.is_done for group in self.groups())

    @property
    def unread(self) -> dict[str, str]:
        """As in `Details`, with the status of its phase if it has none."""
        above = next(filter(None, (group.unread_status for group in self.groups())), "")
        return ({"status": above} if above else {}) | self.details.unread

    @property
    def phase(self) -> str:
        for name in (group.name for group in self.groups()):
            if name.word or not holder_rank(name.title):
                return ": ".join(filter(None, [name.word and name.label, name.title]))
        return ""


@dataclass
class Plan:
    title: str
    tasks: list[Planned]
    skipped: list[str] = field(default_factory=list)
    """The sections that were taken for prose."""
    remarks: list[str] = field(default_factory=list)
    """The lines of those sections that are about dependencies."""
    warnings: list[str] = field(default_factory=list)
    as_agendum: "Plan | None" = None
    """With every heading counted, for a plan that refers to tasks and does not number them."""
    tracked: set[Mention] = field(default_factory=set)
    """Once it is resolved: the mentions that have become dependencies, and say nothing more."""
