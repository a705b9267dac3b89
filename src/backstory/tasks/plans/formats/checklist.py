"""What Spec Kit, OpenSpec and Kiro share: a `tasks.md` of checkboxes under headings."""

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from backstory.core.errors import join_names
from backstory.tasks.plans.leftovers import CONTEXT, add_leftovers
from backstory.tasks.plans.markdown import (
    MarkdownBlock,
    MarkdownDocument,
    MarkdownItem,
    MarkdownSection,
    parse_item_blocks,
)
from backstory.tasks.plans.model import Plan, PlanGroup, PlannedTask
from backstory.tasks.plans.sections import make_group
from backstory.tasks.plans.titles import parse_title

_CHECKBOX = re.compile(r"\[.?\](?!\()")
_NUMBERED_CHECKBOX = re.compile(r"\[.?\][\\* ]+T?\d")
# The files in which these tools keep the reasons and the design, beside `tasks.md`.
_COMPANION_FILES = ("proposal.md", "spec.md", "requirements.md", "plan.md", "design.md")


class Entry(NamedTuple):
    """A list item that is a task or a group of tasks, with the heading that it is under."""

    item: MarkdownItem
    group: PlanGroup | None


def has_checkbox(item: MarkdownItem) -> bool:
    """Return whether a list item starts with a checkbox, whatever is in it."""
    return bool(_CHECKBOX.match(item.text))


def iter_sections(
    section: MarkdownSection, group: PlanGroup | None = None
) -> Iterator[tuple[MarkdownSection, PlanGroup | None]]:
    """Yield a section and those below it, each with the group that stands for it."""
    yield section, group
    for child in section.children:
        name = parse_title(child.title, is_numbered=True)
        yield from iter_sections(child, make_group(child, name, group))


def find_entries(root: MarkdownSection, is_entry: Callable[[MarkdownItem], bool]) -> list[Entry]:
    """Return the list items at any depth that are entries, in the order of the file."""
    return [
        Entry(item, group)
        for section, group in iter_sections(root)
        for item in iter_entry_items(section.blocks, is_entry)
    ]


def iter_entry_items(
    blocks: Sequence[MarkdownBlock], is_entry: Callable[[MarkdownItem], bool]
) -> Iterator[MarkdownItem]:
    """Yield the items at any depth that are entries, each without the entries below it.

    Below an entry, a checkbox without a number is part of its notes.
    """
    for item in (item for block in blocks for item in block.items):
        has_boxes = any("[" in line for line in item.extra_lines)
        inner = list(iter_entry_items(parse_item_blocks(item), is_entry)) if has_boxes else []
        if is_entry(item):
            inner = [other for other in inner if _NUMBERED_CHECKBOX.match(other.text)]
            own_length = inner[0].line - item.line - 1 if inner else None
            yield item._replace(extra_lines=item.extra_lines[:own_length])
        yield from inner


def make_checklist_plan(
    format: str,
    document: MarkdownDocument,
    path: Path,
    tasks: list[PlannedTask],
    entries: Sequence[PlannedTask],
) -> Plan:
    """Return the plan of these tasks. Its context names the files that explain them.

    `entries` are the tasks together with the items that turned out to be their groups.
    """
    plan = Plan(document.title or path.parent.name, tasks, format=format)
    add_leftovers(plan, document)
    plan.warnings += _warn_of_stray_checkboxes(document, {entry.line for entry in entries})
    plan.warnings += _warn_of_ticked_groups(tasks)
    if names := [name for name in _COMPANION_FILES if path.with_name(name).is_file()]:
        pointer = f"Beside the plan, read {', '.join(names)}."
        plan.background[CONTEXT] = f"{pointer}\n\n{plan.background.get(CONTEXT, '')}".strip()
    return plan


def _warn_of_stray_checkboxes(document: MarkdownDocument, entry_lines: set[int]) -> Iterator[str]:
    """Yield a warning for each section that has, beside its entries, open boxes that are none."""
    for section in (document.root, *document.root.descendants()):
        items = [item for block in section.blocks for item in block.items]
        others = [item for item in items if item.line not in entry_lines]
        strays = [item for item in others if item.text.startswith("[ ]")]
        if strays and len(others) < len(items):
            yield (
                f"line {strays[0].line}: the checkboxes without a number in this section "
                f"({len(strays):,}) were not taken for tasks."
            )


def _warn_of_ticked_groups(tasks: list[PlannedTask]) -> Iterator[str]:
    """Yield a warning if a task that must be done is open although its group is ticked."""
    open_tasks = [task for task in tasks if not (task.is_done or task.is_optional)]
    if doubtful := [task for task in open_tasks if task.group and task.group.name.checked]:
        numbers = join_names([task.name.number or repr(task.title) for task in doubtful])
        yield f"line {doubtful[0].line}: open in a group that is ticked, and left open: {numbers}."
