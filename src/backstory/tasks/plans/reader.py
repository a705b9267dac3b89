"""Decide which parts of a Markdown plan are its tasks.

A plan that marks its tasks ("Task 1", a "Tasks" section, phases) is taken at its word, and its
other sections are prose. Only a plan that marks none has each heading read as a task.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

from backstory.tasks.ids import normalize_title
from backstory.tasks.plans.details import PlanTaskDetails, is_plan_field
from backstory.tasks.plans.lists import ListKind, tasks_from_front_matter, tasks_from_lists
from backstory.tasks.plans.markdown import (
    MarkdownBlock,
    MarkdownSection,
    parse_markdown,
    parse_table_rows,
    strip_markdown,
)
from backstory.tasks.plans.names import (
    ParsedTitle,
    Plan,
    PlanGroup,
    PlannedTask,
    is_action_title,
    is_prose_title,
    parse_title,
    task_section_rank,
)

_ABOUT_THE_WORK = re.compile(r"(?i)implementation|execution|development")
_ABOUT_CHECKS = re.compile(r"(?i)\b(?:test|testing|tests|qa|review|checklist)\b")
_ABOUT_ORDER = re.compile(r"(?i)depend|order|sequenc")


class _Rule(IntEnum):
    """What counts as a task. Each rule admits more, and is tried if the earlier ones find none."""

    MARKED = 0  # "Task 1", a row of numbered headings, and what is under "Phase 1" or "Tasks".
    STEPS = 1  # What is under "Steps" or the like, or an opening list.
    CHECKBOXES = 2
    HEADINGS = 3
    APPROACH = 4  # What is under "Approach" or the like.
    BULLETS = 5  # Any opening list.


# The first rule that looks for tasks in a section, by the section's `task_section_rank`.
_RULE_BY_SECTION_RANK = {1: _Rule.MARKED, 2: _Rule.STEPS, 3: _Rule.APPROACH}


class _Surroundings(NamedTuple):
    """What a heading's parent and siblings suggest about whether it is a task."""

    in_task_section: bool
    """It is inside a phase or a section such as "Tasks", where any heading can be a task."""
    in_task_row: bool
    """It is one of a row of tasks."""
    is_aside: bool
    """Its siblings are numbered, and it is not."""
    verb_is_enough: bool
    """Starting with a verb is enough to make it a task."""


def parse_plan(text: str) -> Plan:
    """Read a plan's title and tasks from Markdown. Dependencies are left unresolved."""
    root, front_matter, warnings = parse_markdown(text)
    title = _pop_title(root)
    if todos := tasks_from_front_matter(front_matter):
        skipped = [strip_markdown(section.title) for section in root.children]
        return Plan(title, todos, skipped, warnings=warnings)
    plan = _read_by_first_fitting_rule(root, title, warnings)
    plan.warnings += _warn_of_skipped_checkboxes(root, plan)
    is_unnumbered = not any(task.name.number or task.is_list_item for task in plan.tasks)
    if is_unnumbered and any(task.details.depends_on for task in plan.tasks):
        variant = _read_like_agendum(root, title)
        if len(variant.tasks) >= len(plan.tasks):
            plan.agendum_variant = _drop_untitled_tasks(variant)
    return _drop_untitled_tasks(plan)


def _pop_title(root: MarkdownSection) -> str:
    """Return the plan's title, or "", and replace its heading in the tree with its contents."""
    headings = [section for section in root.children if section.level == 1]
    if not headings:
        return ""
    first = headings[0]
    if len(headings) > 1 and (
        parse_title(first.title).prefix_word or task_section_rank(first.title)
    ):
        return ""
    index = root.children.index(first)
    root.children[index : index + 1] = first.children
    root.blocks += first.blocks
    return strip_markdown(first.title)


def _drop_untitled_tasks(plan: Plan) -> Plan:
    """Replace each task that has no title with a warning, since no command could name it."""
    plan.warnings += [
        f"line {task.line}: this has no title, so it was not taken for a task."
        for task in plan.tasks
        if not task.title
    ]
    plan.tasks = [task for task in plan.tasks if task.title]
    return plan


def _read_like_agendum(root: MarkdownSection, title: str) -> Plan:
    """Read each `##` and `###` heading as a task, numbered as agendum does: prose counts too."""
    plan = Plan(title, [])
    sections = [section for section in root.descendants() if section.level in (2, 3)]
    for number, section in enumerate(sections, 1):
        name = parse_title(section.title)._replace(number=str(number))
        details = PlanTaskDetails().read_blocks(section.blocks)
        for child in section.children:
            if child.level > 3:
                details.read_section(child)
        if is_prose_title(name.title, is_among_tasks=True) and not details.has_task_fields:
            plan.skipped.append(name.title)
        else:
            plan.tasks.append(PlannedTask(name, details, section.line, group=None))
    return plan


def _warn_of_skipped_checkboxes(root: MarkdownSection, plan: Plan) -> Iterator[str]:
    """Yield a warning for each skipped section with open checkboxes that is not clearly prose."""
    skipped = set(plan.skipped)
    for section in root.children:
        title = strip_markdown(section.title)
        if title not in skipped or is_prose_title(parse_title(section.title).title):
            continue
        items = (item for block in section.blocks for item in block.items)
        if any(parse_title(item.text).checked is False for item in items):
            yield (
                f"line {section.line}: the checkboxes under {title!r} were not "
                'taken for tasks. If they are, end that heading with "tasks".'
            )


def _read_by_first_fitting_rule(root: MarkdownSection, title: str, warnings: list[str]) -> Plan:
    """Read the plan by each rule in turn, and return the first result with convincing tasks."""
    plans = {}
    for rule in _Rule:
        reader = _SectionReader(root, rule)
        tasks = _merge_repeated_tasks(reader.read_tasks())
        plans[rule] = Plan(title, tasks, reader.skipped, reader.dependency_lines, warnings)
        if _is_convincing(plans[rule], rule):
            return plans[rule]
        # Even doubtful headings are better than the last resort, a list of plain bullets.
        if rule == _Rule.APPROACH and plans[_Rule.HEADINGS].tasks:
            return plans[_Rule.HEADINGS]
    return plans[_Rule.BULLETS]


def _is_convincing(plan: Plan, rule: _Rule) -> bool:
    """Return whether the tasks that a rule found are good enough to try no further rule."""
    if rule >= _Rule.HEADINGS:
        return any(task.is_certain for task in plan.tasks)
    if rule == _Rule.CHECKBOXES:
        # If only a few headings have checkboxes, the headings are the tasks.
        passed_over = sum(not is_prose_title(parse_title(title).title) for title in plan.skipped)
        if passed_over > len({task.group for task in plan.tasks}):
            return False
    return any(task.is_explicit for task in plan.tasks)


def _merge_repeated_tasks(tasks: list[PlannedTask]) -> list[PlannedTask]:
    """Drop each list item that repeats a section's task, which gets its tick and dependencies."""
    from_sections = {}
    for task in tasks:
        if not task.is_list_item:
            from_sections.update(dict.fromkeys(_identifying_keys(task), task))
    merged = []
    for task in tasks:
        keys = _identifying_keys(task) if task.is_list_item else []
        original = next(filter(None, map(from_sections.get, keys)), None)
        if original:
            original.details.is_done |= task.is_done
            original.details.depends_on += [*task.name.mentions, *task.details.depends_on]
        else:
            merged.append(task)
    return merged


def _identifying_keys(task: PlannedTask) -> list[str]:
    """Return the task's normalized title, and also its number if that holds across the plan."""
    keys = [normalize_title(task.title)]
    if task.name.is_task or "." in task.name.number or (task.is_list_item and not task.phase):
        keys.append(f"#{task.name.number}")
    return keys


class _SectionReader:
    """One pass over a plan's sections, which collects the tasks that one rule admits."""

    def __init__(self, root: MarkdownSection, rule: _Rule) -> None:
        self._root = root
        self._rule = rule
        self._title_counts = Counter(normalize_title(part.title) for part in root.descendants())
        self.skipped: list[str] = []
        self.dependency_lines: list[str] = []

    def read_tasks(self) -> list[PlannedTask]:
        """Return the tasks in the list before the first heading, and then those in the sections."""
        if self._rule == _Rule.MARKED:
            weakest_list = ListKind.NONE
        elif self._rule == _Rule.BULLETS:
            weakest_list = ListKind.BULLETS
        else:
            weakest_list = ListKind.NUMBERS
        opening = tasks_from_lists(self._root.blocks, None, weakest_list)
        is_mostly_work = 2 * sum(map(_sounds_like_work, opening)) >= len(opening)
        if not is_mostly_work and self._rule < _Rule.APPROACH:
            opening = []
        if not opening and any(block.items for block in self._root.blocks):
            self.skipped.append("the list before the first heading")
        return opening + self._read_siblings(self._root.children, None, in_task_section=False)

    def _read_siblings(
        self, sections: Sequence[MarkdownSection], group: PlanGroup | None, *, in_task_section: bool
    ) -> list[PlannedTask]:
        """Return the tasks in sections of one parent, and note the sections that have none."""
        by_headings = self._rule == _Rule.HEADINGS
        names = [parse_title(section.title) for section in sections]
        task_indexes = [index for index, name in enumerate(names) if name.is_task]
        numbers_mean_tasks = in_task_section or (not group and _is_numbered_work(names))
        has_numbered = any(name.number and not is_prose_title(name.title) for name in names)
        verb_is_enough = in_task_section or by_headings or bool(task_indexes)
        if by_headings and not task_indexes:
            task_indexes = [index for index, part in enumerate(sections) if _has_task_fields(part)]
        tasks = []
        for index, (section, name) in enumerate(zip(sections, names, strict=True)):
            is_between_tasks = bool(task_indexes) and task_indexes[0] < index < task_indexes[-1]
            in_task_row = bool(numbers_mean_tasks and name.number) or (
                is_between_tasks and not is_prose_title(name.title, is_among_tasks=by_headings)
            )
            is_aside = has_numbered and not name.number
            surroundings = _Surroundings(in_task_section, in_task_row, is_aside, verb_is_enough)
            skipped_count = len(self.skipped)
            if section_tasks := self._read_section(section, name, group, surroundings):
                tasks += section_tasks
            else:
                # Its title stands for any subsections that were noted meanwhile.
                self.skipped[skipped_count:] = [strip_markdown(section.title)]
                if _ABOUT_ORDER.search(section.title):
                    self.dependency_lines += _iter_dependency_lines(section)
        return tasks

    def _read_section(
        self,
        section: MarkdownSection,
        name: ParsedTitle,
        group: PlanGroup | None,
        surroundings: _Surroundings,
    ) -> list[PlannedTask]:
        """Return a section's tasks, reading it as a task, a group or prose by what it is called."""
        if name.is_task or (name.checked is False and not name.is_group):
            return self._read_task(section, name, group)
        if name.is_group:
            if is_prose_title(name.title.lstrip("("), is_numbered=True, is_among_tasks=True):
                return self._read_tasks_in_prose(section, group)
            tasks = self._read_group(section, name, group, ListKind.BULLETS, is_task_section=True)
            return tasks or self._read_task(section, name, group)
        has_fields = _has_task_fields(section)
        if rank := task_section_rank(name.title):
            is_admitted = surroundings.in_task_section or self._rule >= _RULE_BY_SECTION_RANK[rank]
            if not is_admitted:
                weakest_list = ListKind.NONE
            elif (has_fields and rank > 1) or is_prose_title(name.title):
                weakest_list = ListKind.CHECKBOXES
            else:
                weakest_list = ListKind.BULLETS
            tasks = self._read_group(
                section, name, group, weakest_list, is_task_section=is_admitted
            )
            if tasks or not (has_fields or surroundings.in_task_row):
                return tasks
        elif not has_fields and is_prose_title(
            name.title, is_numbered=bool(name.number), is_among_tasks=surroundings.in_task_row
        ):
            if _ABOUT_THE_WORK.search(name.title):
                return self._read_group(section, name, group, ListKind.NONE, is_task_section=False)
            return self._read_tasks_in_prose(section, group)
        return self._read_unmarked(section, name, group, surroundings, has_fields=has_fields)

    def _read_unmarked(
        self,
        section: MarkdownSection,
        name: ParsedTitle,
        group: PlanGroup | None,
        surroundings: _Surroundings,
        *,
        has_fields: bool,
    ) -> list[PlannedTask]:
        """Return the tasks of a section whose title does not settle it, going by its context."""
        in_task_section, in_task_row, is_aside, verb_is_enough = surroundings
        is_work = has_fields or (verb_is_enough and is_action_title(name.title))
        # A heading that every phase has, such as "Approach", belongs to their template.
        is_repeated = self._title_counts[normalize_title(section.title)] > 1
        is_template = in_task_section and is_repeated and not name.number
        admits_any_heading = in_task_section or self._rule == _Rule.HEADINGS
        may_be_task = admits_any_heading and not (is_aside or is_template)
        is_likely_task = is_work or (in_task_row and not in_task_section)
        if any(map(_is_labelled_task, section.children)) or not is_likely_task:
            is_only_a_list = [block.kind for block in section.blocks] == ["list"]
            if may_be_task and not name.number and is_only_a_list:
                weakest_list = ListKind.NUMBERS
            elif in_task_section or self._rule == _Rule.CHECKBOXES:
                weakest_list = ListKind.CHECKBOXES
            else:
                weakest_list = ListKind.NONE
            tasks = self._read_group(
                section, name, group, weakest_list, is_task_section=in_task_section
            )
            if tasks:
                # A checklist for testing or review is no proof that the plan's tasks were found.
                if not in_task_section and _ABOUT_CHECKS.search(name.title):
                    for task in tasks:
                        task.is_explicit = task.is_certain = task.name.is_task
                return tasks
        if not (is_work or may_be_task or in_task_row):
            return []
        tasks = self._read_task(section, name, group)
        tasks[0].is_explicit = in_task_section or in_task_row
        tasks[0].is_certain = is_work or in_task_section or bool(name.number)
        return tasks

    def _read_tasks_in_prose(
        self, section: MarkdownSection, group: PlanGroup | None
    ) -> list[PlannedTask]:
        """Return the tasks below a prose section: only headings like "Task 1" or "T1" count."""
        tasks = []
        for child in section.children:
            name = parse_title(child.title)
            if name.prefix_word in ("task", "t"):
                tasks += self._read_task(child, name, group)
            else:
                tasks += self._read_tasks_in_prose(child, group)
        return tasks

    def _read_group(
        self,
        section: MarkdownSection,
        name: ParsedTitle,
        parent: PlanGroup | None,
        weakest_list: ListKind,
        *,
        is_task_section: bool,
    ) -> list[PlannedTask]:
        """Read a section as a group, and return the tasks in its lists and its subsections."""
        group = PlanGroup(name, parent)
        skipped_count = len(self.skipped)
        subtasks = self._read_siblings(section.children, group, in_task_section=is_task_section)
        # A list beside headings that are tasks is more likely about them.
        if any(task.name.is_task and not task.is_list_item for task in subtasks):
            weakest_list = ListKind.NONE
        elif subtasks:
            weakest_list = min(weakest_list, ListKind.CHECKBOXES)
        list_tasks = tasks_from_lists(section.blocks, group, weakest_list)
        if not (list_tasks or subtasks):
            del self.skipped[skipped_count:]
            return []
        # The fields in the tasks' own items are not the group's.
        task_lines = {task.line for task in list_tasks}
        blocks = [part for block in section.blocks for part in _omit_items(block, task_lines)]
        details = PlanTaskDetails().read_blocks(blocks)
        for child in section.children:
            if is_plan_field(strip_markdown(child.title)):
                details.read_section(child)
        group.apply_details(details)
        return list_tasks + subtasks

    def _read_task(
        self, section: MarkdownSection, name: ParsedTitle, group: PlanGroup | None
    ) -> list[PlannedTask]:
        """Read a section as a task, and return it with any subsections that are tasks themselves.

        If those are numbered like 2.1 and 2.2 under 2, the section is only their group.
        """
        details = PlanTaskDetails().read_blocks(section.blocks)
        separate = {child for child in section.children if _is_separate_task(child, name, details)}
        numbers = [parse_title(child.title).number for child in separate]
        prefix = f"{name.number}."
        if name.number and numbers and all(number.startswith(prefix) for number in numbers):
            return self._read_group(section, name, group, ListKind.NONE, is_task_section=True)
        tasks = [PlannedTask(name, details, section.line, group)]
        for child in section.children:
            if child in separate:
                child_name = parse_title(child.title)
                tasks += self._read_task(child, child_name, group)
                tasks[-1].is_explicit = child_name.is_task
            else:
                details.read_section(child)
        return tasks


def _is_numbered_work(names: list[ParsedTitle]) -> bool:
    """Return whether numbered sibling headings are tasks, not the chapters of a design document."""
    titles = [name.title for name in names if name.number and not name.prefix_word]
    if len(titles) < 2:
        return False
    if any(name.prefix_word or task_section_rank(name.title) == 1 for name in names):
        return False
    for title in titles:
        if task_section_rank(title) or is_prose_title(title, is_numbered=True, is_among_tasks=True):
            return False
    return not is_prose_title(titles[0]) and 2 * sum(map(is_prose_title, titles)) < len(titles)


def _sounds_like_work(task: PlannedTask) -> bool:
    """Return whether a list item has a checkbox, a label, a dependency or a leading verb."""
    name = task.name
    return bool(
        name.checked is not None
        or name.prefix_word
        or name.dependency_text
        or task.details.depends_on
        or is_action_title(name.title)
    )


def _has_task_fields(section: MarkdownSection) -> bool:
    """Return whether the section's own text lists files, dependencies or acceptance criteria."""
    return PlanTaskDetails().read_blocks(section.blocks).has_task_fields


def _is_labelled_task(section: MarkdownSection) -> bool:
    """Return whether a heading is labelled like "Task 1". A "Step 1" may be part of a task."""
    name = parse_title(section.title)
    return name.is_task and name.prefix_word != "step"


def _is_separate_task(
    child: MarkdownSection, parent_name: ParsedTitle, parent_details: PlanTaskDetails
) -> bool:
    """Return whether a heading below a task is a task too, as in agendum, rather than its notes."""
    name = parse_title(child.title)
    if (
        name.prefix_word
        or is_plan_field(strip_markdown(child.title))
        or is_prose_title(name.title)
        or task_section_rank(name.title)
    ):
        return _is_labelled_task(child)
    if parent_name.prefix_word:
        return False
    is_like_agendum = parent_details.has_task_fields and child.level == 3 and not parent_name.number
    return is_like_agendum or _has_task_fields(child)


def _omit_items(block: MarkdownBlock, lines: set[int]) -> list[MarkdownBlock]:
    """Return the block or, if it has items that start on `lines`, its other items as text."""
    if lines.isdisjoint(range(block.line, block.line + len(block.lines))):
        return [block]
    return [MarkdownBlock("text", [item.text]) for item in block.items if item.line not in lines]


def _iter_dependency_lines(section: MarkdownSection) -> Iterator[str]:
    """Yield each line in and below a section as plain text, with tables' rows as sentences."""
    for part in (section, *section.descendants()):
        for block in part.blocks:
            lines = _table_to_sentences(block) if block.kind == "table" else block.lines
            yield from map(strip_markdown, lines)


def _table_to_sentences(table: MarkdownBlock) -> Iterator[str]:
    """Yield "A depends on B" for each cell B of a dependency column, where A starts its row."""
    header, *rows = parse_table_rows(table)
    is_dependency = [re.search(r"(?i)depend|blocked", name) for name in header]
    for row in rows:
        for cell, matches in zip(row[1:], is_dependency[1:], strict=False):
            if matches:
                yield f"{row[0]} depends on {cell}"
