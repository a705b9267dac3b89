"""Guess which parts of a plan in no known format are its tasks.

The rules are tried from the surest to the least sure, and the first that finds a task settles it.
So a plan that marks its tasks is taken at its word, and only one that marks none has each heading
read as a task.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from backstory.core.errors import join_names
from backstory.tasks.ids import normalize_title
from backstory.tasks.plans.details import PlanTaskDetails, is_plan_field
from backstory.tasks.plans.leftovers import add_leftovers, find_left_out
from backstory.tasks.plans.lists import ListKind, tasks_from_lists
from backstory.tasks.plans.markdown import MarkdownDocument, MarkdownSection, strip_markdown
from backstory.tasks.plans.model import Plan, PlanGroup, PlannedTask
from backstory.tasks.plans.sections import (
    has_task_fields,
    make_group,
    name_children,
    read_as_task,
    read_whole_plan_as_task,
)
from backstory.tasks.plans.titles import ParsedTitle, find_paths, parse_title
from backstory.tasks.plans.vocabulary import (
    is_action_title,
    is_checks_title,
    is_context_title,
    is_file_list_title,
    is_new_tests_title,
    is_prose_title,
    task_section_rank,
)

# Sections that are prose, unless the plan has its numbered changes in them.
_ABOUT_THE_WORK = re.compile(r"(?i)implementation|execution|development|design$")
_Tasks = list[PlannedTask]


def guess_plan(document: MarkdownDocument) -> Plan:
    """Read a plan's tasks by the first rule that finds any. Dependencies are left unresolved."""
    root = document.root
    rules: tuple[Callable[[MarkdownSection], _Tasks], ...] = (
        _find_marked_tasks,
        lambda root: _find_opening_work(root) + _find_under(root, rank=2),
        _find_numbered_headings,
        _find_checkboxes,
        partial(_find_headings, need_proof=True),
        partial(_find_under, rank=3),
        partial(_find_one_change, title=document.title),
        partial(_find_headings, need_proof=False),
        lambda root: tasks_from_lists(root.blocks, None, ListKind.BULLETS),
    )
    tasks = next(filter(None, (rule(root) for rule in rules)), [])
    if len(tasks) == 1 and not (tasks[0].name.number or tasks[0].is_list_item or tasks[0].phase):
        tasks = _find_one_change(root, document.title) or tasks
    tasks += _find_stray_work(find_left_out(root, tasks))
    tasks = _merge_repeated_tasks(sorted(tasks, key=lambda task: task.line))
    plan = _make_plan(document, tasks)
    is_unnumbered = not any(task.name.number or task.is_list_item for task in tasks)
    if is_unnumbered and any(task.details.depends_on for task in tasks):
        variant = _read_like_agendum(root)
        if len(variant) >= len(tasks):
            plan.agendum_variant = _make_plan(document, variant)
    return plan


def _make_plan(document: MarkdownDocument, tasks: _Tasks) -> Plan:
    """Return the plan of these tasks, which says what was taken and what was left out."""
    plan = Plan(document.title, tasks, taken=_describe_choice(tasks))
    plan.has_steps = 2 * sum(map(_is_step, tasks)) >= len(tasks)
    add_leftovers(plan, document)
    _inherit_files(plan)
    return plan


def _inherit_files(plan: Plan) -> None:
    """Give a task that names no file those of its group, or the only one that the plan changes."""
    lists = [section for section in plan.left_out if is_file_list_title(section.title)]
    listed = find_paths(" ".join(section.to_text() for section in lists))
    for task in plan.tasks:
        for group in task.parent_groups():
            task.details.files = task.details.files or [
                *group.details.files,
                *find_paths(group.name.title),
            ]
        if not task.details.files and len(listed) == 1:
            task.details.files = list(listed)


def _is_step(task: PlannedTask) -> bool:
    """Return whether a task is like "Step 1", or is numbered under a heading like "Changes"."""
    if task.name.prefix_word:
        return task.name.prefix_word == "step"
    is_under_steps = task.group and task_section_rank(task.group.name.title) > 1
    return bool(task.name.number and is_under_steps)


def _describe_choice(tasks: _Tasks) -> str:
    """Say what was taken for tasks, as in "the headings under Changes"."""
    if any(task.other_lines for task in tasks):
        return "the whole plan"
    kinds = sorted({"list items" if task.is_list_item else "headings" for task in tasks})
    groups = dict.fromkeys(task.group for task in tasks)
    names = [
        group.name.label if group.name.is_group else group.name.title for group in groups if group
    ]
    place = f" under {join_names(names)}" if names and None not in groups else ""
    return f"the {' and '.join(kinds)}{place}"


# The rules. Each returns all the tasks that it finds below a section.


def _find_marked_tasks(section: MarkdownSection, group: PlanGroup | None = None) -> _Tasks:
    """Find headings like "Task 1", a numbered row, and what is under "Phase 1" or "Tasks"."""
    children = name_children(section)
    is_row = not group and _is_numbered_work([name for _, name in children])
    labelled = [index for index, (_, name) in enumerate(children) if name.is_task]
    tasks = []
    for index, (child, name) in enumerate(children):
        is_prose = is_prose_title(name.title)
        is_beside_tasks = labelled and not is_prose and not task_section_rank(name.title)
        if _is_marked(name) or (is_row and name.number and not _is_prose_among_tasks(name)):
            tasks += _read_marked(child, name, group)
        elif task_section_rank(name.title) == 1:
            tasks += _read_contents(child, name, group)
        elif is_prose and not _ABOUT_THE_WORK.search(name.title):
            tasks += _find_tasks_in_prose(child, group)
        elif found := _find_marked_tasks(child, make_group(child, name, group)):
            tasks += found
        elif is_beside_tasks and (
            labelled[0] < index < labelled[-1] or is_action_title(name.title)
        ):
            tasks += read_as_task(child, name, group)
    return tasks


def _find_tasks_in_prose(section: MarkdownSection, group: PlanGroup | None) -> _Tasks:
    """Find the tasks below a section such as "Background": only headings like "Task 1" count."""
    tasks = []
    for child, name in name_children(section):
        if name.prefix_word in ("task", "t"):
            tasks += read_as_task(child, name, group)
        else:
            tasks += _find_tasks_in_prose(child, group)
    return tasks


def _find_opening_work(root: MarkdownSection) -> _Tasks:
    """Find a numbered list or checkboxes before the first heading, if they read as work."""
    tasks = tasks_from_lists(root.blocks, None, ListKind.NUMBERS)
    return tasks if _is_mostly_work(tasks) else []


def _find_under(section: MarkdownSection, rank: int) -> _Tasks:
    """Find what is under the headings of one `task_section_rank`, such as "Steps"."""
    tasks = []
    for child, name in name_children(section):
        if task_section_rank(name.title) == rank:
            found = _read_contents(child, name, None)
            # Under "Approach", bullets and plain headings mostly describe it.
            if rank < 3 or all(task.name.number for task in found) or _is_mostly_work(found):
                tasks += found
        elif not is_prose_title(name.title):
            tasks += _find_under(child, rank)
    return tasks


def _find_numbered_headings(root: MarkdownSection) -> _Tasks:
    """Find rows of numbered headings one level down, as under "Backend" or "Files to modify"."""
    tasks = []
    for child, name in name_children(root):
        is_about_work = is_file_list_title(name.title) or _ABOUT_THE_WORK.search(name.title)
        is_row = _is_numbered_work([inner for _, inner in name_children(child)])
        if is_row and (is_about_work or not is_prose_title(name.title)):
            tasks += _read_contents(child, name, None)
    return tasks


def _find_checkboxes(root: MarkdownSection) -> _Tasks:
    """Find the checkboxes, if most sections have some and they are not only a list of checks."""
    sections = list(_iter_work_sections(root))
    lists = [
        tasks_from_lists(section.blocks, make_group(section, name, None), ListKind.CHECKBOXES)
        for section, name in sections
    ]
    with_boxes = [name for (_, name), tasks in zip(sections, lists, strict=True) if tasks]
    leaves = sum(not section.children for section, _ in sections)
    if 2 * len(with_boxes) < leaves or all(is_checks_title(name.title) for name in with_boxes):
        return []
    return [task for tasks in lists for task in tasks]


def _find_headings(root: MarkdownSection, *, need_proof: bool) -> _Tasks:
    """Find each heading that is not prose. Proof is two with a number, fields or a leading verb."""
    tasks = _read_subsections(root, None, is_guess=True)
    proofs = sum(
        bool(task.name.number or task.details.has_task_fields or is_action_title(task.title))
        for task in tasks
        if not task.is_list_item
    )
    return tasks if proofs > 1 or not need_proof else []


def _find_one_change(root: MarkdownSection, title: str) -> _Tasks:
    """Take a plan whose "Fix" or "Changes" is not divided into parts for one task."""
    has_change = any(
        task_section_rank(name.title) or is_file_list_title(name.title)
        for _, name in name_children(root)
    )
    return [read_whole_plan_as_task(root, title)] if title and has_change else []


def _find_stray_work(sections: Iterable[MarkdownSection]) -> _Tasks:
    """Find the headings that are tasks whatever the rule: those with fields, and "Tests"."""
    tasks = []
    for section in sections:
        name = parse_title(section.title)
        if is_context_title(name.title) or is_plan_field(strip_markdown(section.title)):
            continue
        if has_task_fields(section) or is_new_tests_title(name.title):
            tasks += read_as_task(section, name, None)
        else:
            tasks += _find_stray_work(section.children)
    return tasks


def _read_like_agendum(root: MarkdownSection) -> _Tasks:
    """Read each `##` and `###` heading as a task, numbered as agendum does: prose counts too."""
    tasks = []
    sections = [section for section in root.descendants() if section.level in (2, 3)]
    for number, section in enumerate(sections, 1):
        name = parse_title(section.title)._replace(number=str(number))
        details = PlanTaskDetails().read_blocks(section.blocks)
        for child in section.children:
            if child.level > 3:
                details.read_section(child)
        if details.has_task_fields or not is_prose_title(name.title, is_among_tasks=True):
            tasks.append(PlannedTask(name, details, section.line, group=None))
    return tasks


# Reading a section that a rule has chosen.


def _read_marked(section: MarkdownSection, name: ParsedTitle, group: PlanGroup | None) -> _Tasks:
    """Read a labelled or numbered heading: as its parts if it has any, and else as one task."""
    if name.is_group and _is_prose_among_tasks(name):
        return _find_tasks_in_prose(section, group)
    has_parts = name.is_group or any(
        inner.prefix_word == "task" or inner.number.startswith(f"{name.number}.")
        for _, inner in name_children(section)
    )
    parts = _read_contents(section, name, group) if has_parts else []
    return parts or read_as_task(section, name, group)


def _read_contents(section: MarkdownSection, name: ParsedTitle, parent: PlanGroup | None) -> _Tasks:
    """Return the tasks in the lists and the subsections of a section that is known to hold some."""
    group = PlanGroup(name, parent, line=section.line)
    subtasks = _read_subsections(section, group, is_guess=False)
    if not name.is_group and name.number and not task_section_rank(name.title):
        weakest_list = ListKind.NONE  # Its parts are headings, like 2.1 and 2.2 under 2.
    elif any(task.name.is_task and not task.is_list_item for task in subtasks):
        weakest_list = ListKind.NONE  # A list beside such headings is about them.
    elif subtasks or is_prose_title(name.title) or _describes_one_change(section):
        weakest_list = ListKind.CHECKBOXES
    else:
        weakest_list = ListKind.BULLETS
    items = tasks_from_lists(section.blocks, group, weakest_list)
    group.details = make_group(section, name, parent, items).details
    return items + subtasks


def _read_subsections(
    section: MarkdownSection, group: PlanGroup | None, *, is_guess: bool
) -> _Tasks:
    """Return the tasks of a section's subsections, of which any that is not prose can be one."""
    children = name_children(section)
    has_numbered = any(name.number and not is_prose_title(name.title) for _, name in children)
    tasks = []
    for child, name in children:
        is_work = has_task_fields(child) or is_action_title(name.title)
        if _is_marked(name) or (name.number and not is_guess and not _is_prose_among_tasks(name)):
            tasks += _read_marked(child, name, group)
        elif task_section_rank(name.title):
            tasks += [] if is_guess else _read_contents(child, name, group)
        elif is_prose_title(name.title, is_numbered=bool(name.number)):
            tasks += _find_tasks_in_prose(child, group)
        elif not is_work and (parts := _read_parts(child, name, group, is_guess=is_guess)):
            tasks += parts
        elif is_work or name.number or not has_numbered:
            tasks += read_as_task(child, name, group)
    return tasks


def _read_parts(
    section: MarkdownSection, name: ParsedTitle, parent: PlanGroup | None, *, is_guess: bool
) -> _Tasks:
    """Return the tasks below a plain heading such as "Backend", if it only holds them."""
    group = make_group(section, name, parent)
    if [block.kind for block in section.blocks] == ["list"] and not name.number:
        weakest_list = ListKind.NUMBERS
    else:
        weakest_list = ListKind.NONE if is_guess else ListKind.CHECKBOXES
    items = tasks_from_lists(section.blocks, group, weakest_list)
    return items + _read_subsections(section, group, is_guess=is_guess)


# Signs.


def _is_marked(name: ParsedTitle) -> bool:
    """Return whether a heading is labelled as a task or a phase, or has an empty checkbox."""
    return name.is_task or name.is_group or name.checked is False


def _is_prose_among_tasks(name: ParsedTitle) -> bool:
    """Return whether a numbered heading is prose even though its siblings are tasks."""
    return is_prose_title(name.title.lstrip("("), is_numbered=True, is_among_tasks=True)


def _is_numbered_work(names: Sequence[ParsedTitle]) -> bool:
    """Return whether numbered sibling headings are tasks, not the chapters of a design document."""
    numbered = [name for name in names if name.number and not name.prefix_word]
    if len(numbered) < 2:
        return False
    if any(name.prefix_word or task_section_rank(name.title) == 1 for name in names):
        return False
    if any(task_section_rank(name.title) or _is_prose_among_tasks(name) for name in numbered):
        return False
    are_prose = [is_prose_title(name.title) for name in numbered]
    return not are_prose[0] and 2 * sum(are_prose) < len(numbered)


def _is_mostly_work(tasks: _Tasks) -> bool:
    """Return whether half of the tasks have a checkbox, a label, a dependency or a leading verb."""
    work = [
        task
        for task in tasks
        if task.name.checked is not None
        or task.name.prefix_word
        or task.name.dependency_text
        or task.details.depends_on
        or is_action_title(task.title)
    ]
    return 2 * len(work) >= len(tasks)


def _describes_one_change(section: MarkdownSection) -> bool:
    """Return whether a section names its own files or code, so that its lists are only details."""
    texts = [block for block in section.blocks if block.kind == "text"]
    has_code = any(block.kind == "code" for block in section.blocks)
    has_numbers = any(item.number for block in section.blocks for item in block.items)
    return bool(PlanTaskDetails().read_blocks(texts).files) or (has_code and not has_numbers)


def _iter_work_sections(section: MarkdownSection) -> Iterator[tuple[MarkdownSection, ParsedTitle]]:
    """Yield the subsections at every depth, except prose and what is below it."""
    for child, name in name_children(section):
        if not is_prose_title(name.title):
            yield child, name
            yield from _iter_work_sections(child)


def _merge_repeated_tasks(tasks: _Tasks) -> _Tasks:
    """Drop each list item that repeats a section's task, which gets its tick and dependencies."""
    from_sections = {}
    for task in tasks:
        if not task.is_list_item:
            from_sections.update(dict.fromkeys(_identifying_keys(task), task))
    merged = []
    for task in tasks:
        keys = _identifying_keys(task) if task.is_list_item else []
        if original := next(filter(None, map(from_sections.get, keys)), None):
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
