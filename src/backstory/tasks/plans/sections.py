"""Read a heading, with what is below it, as a task or as a group of tasks."""

import re
from collections import Counter
from collections.abc import Sequence

from backstory.tasks.plans.details import PlanTaskDetails, is_plan_field
from backstory.tasks.plans.markdown import MarkdownBlock, MarkdownSection, strip_markdown
from backstory.tasks.plans.model import PlanGroup, PlannedTask
from backstory.tasks.plans.titles import ParsedTitle, are_numbered, find_paths, parse_title
from backstory.tasks.plans.vocabulary import (
    is_checks_title,
    is_context_title,
    is_file_list_title,
    is_prose_title,
    task_section_rank,
)

# A plan's own word for its tasks, as in "Fix 1:" and "Fix 2:". Some words never number work.
_OWN_LABEL = re.compile(
    r"(?i)(?!option|alternative|approach|risk|question|problem|finding|scenario|example)"
    r"([^\W\d]{3,20}) #?(\d{1,2})(?::| [—–-]) (.+)"
)
_PLAN_LABEL = re.compile(r"(?i)^(?:implementation )?plan ?[:—–-] ")


def name_children(section: MarkdownSection) -> list[tuple[MarkdownSection, ParsedTitle]]:
    """Return each subsection with its parsed title. What is a number depends on its siblings."""
    is_numbered = are_numbered([child.title for child in section.children])
    names = [parse_title(child.title, is_numbered=is_numbered) for child in section.children]
    labels = [None if name.number else _OWN_LABEL.fullmatch(name.title) for name in names]
    counts = Counter(label[1] for label in labels if label)
    for index, label in enumerate(labels):
        if label and counts[label[1]] > 1:
            names[index] = names[index]._replace(title=label[3], number=label[2])
    return list(zip(section.children, names, strict=True))


def has_task_fields(section: MarkdownSection) -> bool:
    """Return whether the section's own text lists files, dependencies or acceptance criteria."""
    return PlanTaskDetails().read_blocks(section.blocks).has_task_fields


def make_group(
    section: MarkdownSection,
    name: ParsedTitle,
    parent: PlanGroup | None,
    tasks: Sequence[PlannedTask] = (),
) -> PlanGroup:
    """Return a section as a group. The fields in its `tasks` and checkboxes are not its own."""
    task_lines = {task.line for task in tasks}
    blocks = []
    for block in section.blocks:
        others = [item for item in block.items if item.line not in task_lines]
        others = [item for item in others if not item.text.startswith("[")]
        if len(others) == len(block.items) and block.kind != "table":
            blocks.append(block)
        else:
            blocks += [MarkdownBlock("text", [item.text]) for item in others]
    details = PlanTaskDetails().read_blocks(blocks)
    for child in section.children:
        if is_plan_field(strip_markdown(child.title)):
            details.read_section(child)
    return PlanGroup(name, parent, details, section.line)


def read_as_task(
    section: MarkdownSection, name: ParsedTitle, group: PlanGroup | None
) -> list[PlannedTask]:
    """Read a section as a task, and return it with any subsections that are tasks themselves.

    It is finished if it has a checklist, and all of that is ticked.
    """
    details = PlanTaskDetails().read_blocks(section.blocks)
    tasks = [PlannedTask(name, details, section.line, group)]
    is_like_agendum = details.has_task_fields and section.level == 2 and not name.number
    own_blocks = list(section.blocks)
    titles = [name.title]
    for child, child_name in name_children(section):
        is_plain = not (name.prefix_word or _is_part_of_task(child, child_name))
        if child_name.prefix_word == "task" or (
            is_plain and (is_like_agendum or has_task_fields(child))
        ):
            tasks += read_as_task(child, child_name, group)
        else:
            details.read_section(child)
            own_blocks += child.all_blocks()
            titles.append(child.title)
    details.files += find_paths(" ".join(titles))
    boxes = [item.text[:3].lower() for block in own_blocks for item in block.items]
    details.is_done |= name.checked is None and "[x]" in boxes and "[ ]" not in boxes
    return tasks


def read_whole_plan_as_task(root: MarkdownSection, title: str) -> PlannedTask:
    """Read a plan as one task, whose notes are all but the plan's context and verification."""
    details = PlanTaskDetails()
    lines = []
    for section in root.children:
        heading = strip_markdown(section.title)
        if is_context_title(heading) or is_checks_title(heading):
            continue
        lines.append(section.line)
        details.read_section(section)
        details.files += find_paths(" ".join(part.title for part in section.descendants()))
        if is_file_list_title(heading):
            tables = [block for block in section.blocks if block.kind == "table"]
            cells = [line.strip("| ").partition("|")[0] for table in tables for line in table.lines]
            details.files += find_paths(" ".join(cells))
    name = ParsedTitle(_PLAN_LABEL.sub("", title))
    return PlannedTask(name, details, min(lines, default=1), group=None, other_lines=lines)


def _is_part_of_task(section: MarkdownSection, name: ParsedTitle) -> bool:
    """Return whether a heading below a task is surely its own: a step, a field or prose."""
    return bool(
        name.prefix_word
        or is_plan_field(strip_markdown(section.title))
        or is_prose_title(name.title)
        or task_section_rank(name.title)
    )
