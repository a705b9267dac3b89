"""Which parts of a plan are its tasks.

A plan that marks its tasks ("Task 1", a "Tasks" section, phases) is taken at its word, and its
other sections are prose. Only a plan that marks none has each heading read as a task.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

from backstory.core.text import shorten_line
from backstory.tasks.entries import CANCELLED, DONE, lookup_state
from backstory.tasks.ids import normalize_title
from backstory.tasks.plans import markdown
from backstory.tasks.plans.details import PlanTaskDetails, TaskMention, is_plan_field
from backstory.tasks.plans.markdown import (
    MarkdownBlock,
    MarkdownItem,
    MarkdownSection,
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

# Tasks from a plan's lists and tables, and from the `todos` in its front matter.


_TITLE_AT_MOST = 160
_BOLD_LEAD = re.compile(r"((?:\[.?\] )?\*\*[^*]+\*\*)(?:(?<=[:.]\*\*)| ?[:—–]| -) *(\S.*)")
_TITLE_COLUMNS = ("task", "title", "name", "step", "item", "work", "action", "description")
_NUMBER_COLUMNS = ("#", "id", "no", "no.", "task", "step")


class ListKind(IntEnum):
    """Of list, from the one that most surely has tasks."""

    NONE = 0
    CHECKBOXES = 1
    NUMBERS = 2
    BULLETS = 3


def tasks_from_lists(
    blocks: Sequence[MarkdownBlock], group: PlanGroup | None, down_to: ListKind
) -> list[PlannedTask]:
    """From the lists of the best kind that is there. A list is taken whole or not at all."""
    found: dict[ListKind, list[MarkdownItem]] = {}
    for lead, block in zip([None, *blocks], blocks, strict=False) if down_to else ():
        items = _table_items(block) if block.kind == "table" else block.items
        if items := [item for item in items if not _is_remark(item)]:
            kind = min(map(_kind, items))
            label = lead.lines[-1] if lead and lead.kind == "text" else ""
            if kind <= down_to and _may_follow(label, kind):
                found.setdefault(kind, []).extend(items)
    items = found[min(found)] if found else []
    return _outlined([task for item in items for task in _item_tasks(item, group)])


def _kind(item: MarkdownItem) -> ListKind:
    name = parse_title(item.text)
    if name.checked is not None or name.is_task:
        return ListKind.CHECKBOXES
    return ListKind.NUMBERS if item.number or name.number else ListKind.BULLETS


def _is_remark(item: MarkdownItem) -> bool:
    """A bullet such as "**Goal:** …" or "Depends on: 1" is about the tasks, and is none of them."""
    name = parse_title(item.text)
    if not (name.title or name.prefix_word):
        return True
    if item.number or name.prefix_word or name.checked is not None:
        return False
    bold = re.match(r"\*\*([\w -]{2,30})(?::\*\*|\*\*:)", item.text)
    is_known = bool(re.match(r"(?i)(?:goal|note|depends on|blocked by|status|files?):", item.text))
    return is_known or bool(bold and (is_plan_field(item.text) or is_prose_title(bold[1])))


def _may_follow(line: str, kind: ListKind) -> bool:
    """Under a label, only checkboxes are tasks unless the label says that the items are."""
    label = strip_markdown(line).rstrip(":").strip()
    if (
        len(label.split()) > 4
        or not line.rstrip().endswith((":", "**"))
        or task_section_rank(label)
    ):
        return True
    if is_plan_field(line) or is_prose_title(label):
        return False
    return kind == ListKind.CHECKBOXES or bool(
        re.search(r"(?i)\b(?:plan|step|task|will|do)s?\b", label)
    )


def _outlined(tasks: list[PlannedTask]) -> list[PlannedTask]:
    """In a flat list, "2" only heads the "2.1" and "2.2" that follow it."""
    kept: list[PlannedTask] = []
    heads: dict[str, PlanGroup] = {}
    for task, following in zip(tasks, [*tasks[1:], None], strict=False):
        task.group = heads.get(task.name.number.rpartition(".")[0], task.group)
        if (
            task.name.number
            and following
            and following.name.number.startswith(f"{task.name.number}.")
        ):
            heads[task.name.number] = PlanGroup(task.name, task.group).apply_details(task.details)
        else:
            kept.append(task)
    return kept


def _item_tasks(
    item: MarkdownItem, group: PlanGroup | None, *, may_group: bool = True
) -> list[PlannedTask]:
    name, rest = parse_title(item.text), ""
    if lead := _BOLD_LEAD.fullmatch(item.text):
        short = parse_title(lead[1])
        if short.title and (short.number, short.prefix_word) == (name.number, name.prefix_word):
            name, rest = name._replace(title=short.title), lead[2]
    name, blocks = (
        name._replace(number=name.number or item.number),
        markdown.parse_item_blocks(item),
    )
    if name.is_group and may_group:
        items = [one for block in blocks for one in block.items]
        remarks = [MarkdownBlock("text", [one.text]) for one in items if _is_remark(one)]
        texts = [block for block in blocks if block.kind == "text"]
        inner = PlanGroup(name, group).apply_details(
            PlanTaskDetails().read_blocks([*texts, *remarks])
        )
        if own := [one for one in items if not _is_remark(one)]:
            return [task for one in own for task in _item_tasks(one, inner, may_group=False)]
    if len(name.title) > _TITLE_AT_MOST:
        rest = f"{name.title} {rest}".strip()
        name = name._replace(title=shorten_line(name.title.partition(". ")[0], _TITLE_AT_MOST))
    details = PlanTaskDetails().read_blocks(
        [*([MarkdownBlock("text", [rest])] if rest else []), *blocks]
    )
    return [PlannedTask(name, details, item.line, group, is_list_item=True)]


def _table_items(table: MarkdownBlock) -> list[MarkdownItem]:
    """A row of a table of tasks reads as an item whose other columns are its fields."""
    header, *rows = markdown.parse_table_rows(table)
    names = [strip_markdown(cell).lower() for cell in header]

    def is_numbers(column: int) -> bool:
        cells = (strip_markdown(row[column]) for row in rows if column < len(row))
        return all(re.fullmatch(r"(?i)(?:task |t-?|#)?[\d.]+", cell) for cell in cells)

    numbers = next(
        (at for at, n in enumerate(names) if n in _NUMBER_COLUMNS and is_numbers(at)), -1
    )
    titles = [names.index(n) for n in _TITLE_COLUMNS if n in names and names.index(n) != numbers]
    if not titles or not (numbers >= 0 or "task" in names):
        return []
    items: list[MarkdownItem] = []
    for line, row in enumerate(rows, table.line + 2):
        cells = dict(enumerate(row[: len(header)]))
        title, number = cells.pop(titles[0], ""), strip_markdown(cells.pop(numbers, ""))
        rest = [f"{strip_markdown(header[at])}: {cell}" for at, cell in cells.items() if cell]
        number = re.sub(r"^\D*0*(?=\d)", "", number).rstrip(".")
        items.append(MarkdownItem(title, rest, line, number or str(len(items) + 1)))
    return items


def tasks_from_front_matter(text: str) -> list[PlannedTask]:
    """Cursor keeps a plan's tasks there."""
    if not re.search(r"(?im)^todos *:", text):
        return []
    from backstory.core import front_matter

    todos = front_matter.parse_front_matter(text, first_line=1).get("todos")
    tasks = []
    for given in todos if isinstance(todos, list) else ():
        todo = {k.lower(): one for k, one in given.items()} if isinstance(given, dict) else {}
        if isinstance(title := todo.get("content"), str) and title.strip():
            state = lookup_state(str(todo.get("status")))
            needs = todo.get("dependencies")
            after = (
                [TaskMention(one, True) for one in needs if isinstance(one, str)]
                if isinstance(needs, list)
                else []
            )
            id = todo.get("id")
            name = ParsedTitle(
                title.strip(),
                "",
                id.lower() if isinstance(id, str) else "",
                state == DONE,
            )
            if state != CANCELLED:
                tasks.append(
                    PlannedTask(name, PlanTaskDetails(depends_on=after), 1, None, is_list_item=True)
                )
    return tasks


_ABOUT_THE_WORK = re.compile(r"(?i)implementation|execution|development")
_ABOUT_CHECKS = re.compile(r"(?i)\b(?:test|testing|tests|qa|review|checklist)\b")
_ABOUT_ORDER = re.compile(r"(?i)depend|order|sequenc")


class _Rule(IntEnum):
    """What is taken for a task. Each is tried only if those before it find nothing."""

    MARKED = 0
    STEPS = 1
    BOXES = 2
    HEADINGS = 3
    APPROACH = 4
    BULLETS = 5


def parse_plan(text: str) -> Plan:
    root, front_matter, warnings = markdown.parse_markdown(text)
    title, tops = "", [section for section in root.children if section.level == 1]
    if len(tops) == 1 or (
        tops and not (parse_title(tops[0].title).prefix_word or task_section_rank(tops[0].title))
    ):
        title, at = strip_markdown(tops[0].title), root.children.index(tops[0])
        root.children[at : at + 1] = tops[0].children
        root.blocks += tops[0].blocks
    if todos := tasks_from_front_matter(front_matter):
        return Plan(
            title, todos, [strip_markdown(one.title) for one in root.children], [], warnings
        )
    plan = _best_reading(root, title, warnings)
    plan.warnings += _left_out(root, plan)
    is_unnumbered = not any(task.name.number or task.is_list_item for task in plan.tasks)
    if is_unnumbered and any(task.details.depends_on for task in plan.tasks):
        other = _as_agendum(root, title)
        plan.agendum_variant = _titled(other) if len(other.tasks) >= len(plan.tasks) else None
    return _titled(plan)


def _titled(plan: Plan) -> Plan:
    """Less what a heading such as a bare `##` would make. No command could name it."""
    plan.warnings += [
        f"line {task.line}: this has no title, so it was not taken for a task."
        for task in plan.tasks
        if not task.title
    ]
    plan.tasks = [task for task in plan.tasks if task.title]
    return plan


def _as_agendum(root: MarkdownSection, title: str) -> Plan:
    plan = Plan(title, [])
    for number, section in enumerate((one for one in root.descendants() if one.level in (2, 3)), 1):
        name, details = parse_title(section.title), PlanTaskDetails().read_blocks(section.blocks)
        for child in (one for one in section.children if one.level > 3):
            details.read_section(child)
        if is_prose_title(name.title, is_among_tasks=True) and not details.has_task_fields:
            plan.skipped.append(name.title)
        else:
            plan.tasks.append(
                PlannedTask(name._replace(number=str(number)), details, section.line, None)
            )
    return plan


def _left_out(root: MarkdownSection, plan: Plan) -> Iterator[str]:
    skipped = set(plan.skipped)
    for section in root.children:
        if strip_markdown(section.title) in skipped and not is_prose_title(
            parse_title(section.title).title
        ):
            items = (item for block in section.blocks for item in block.items)
            if any(parse_title(item.text).checked is False for item in items):
                yield (
                    f"line {section.line}: the checkboxes under {strip_markdown(section.title)!r} were not "
                    'taken for tasks. If they are, end that heading with "tasks".'
                )


def _best_reading(root: MarkdownSection, title: str, warnings: list[str]) -> Plan:
    plans = []
    for rule in _Rule:
        reading = _Reading(root, rule)
        tasks = _once(reading.tasks())
        plans.append(Plan(title, tasks, reading.skipped, reading.remarks, warnings))
        is_found = any(
            task.is_explicit if rule < _Rule.HEADINGS else task.is_certain for task in tasks
        )
        # Checkboxes under a few of the headings are those headings' own.
        passed_over = [one for one in reading.skipped if not is_prose_title(parse_title(one).title)]
        if is_found and (rule != _Rule.BOXES or len(passed_over) <= len({t.group for t in tasks})):
            break
        if rule == _Rule.APPROACH and plans[_Rule.HEADINGS].tasks:
            return plans[_Rule.HEADINGS]
    return plans[-1]


def _once(tasks: list[PlannedTask]) -> list[PlannedTask]:
    """A checklist or a table that repeats the plan's sections only adds to what they say."""

    def keys(task: PlannedTask) -> list[str]:
        is_telling = (
            task.name.is_task or "." in task.name.number or (task.is_list_item and not task.phase)
        )
        return [normalize_title(task.title), *([f"#{task.name.number}"] * is_telling)]

    sections = {key: task for task in tasks if not task.is_list_item for key in keys(task)}
    kept = []
    for task in tasks:
        same = (sections[key] for key in keys(task) if task.is_list_item and key in sections)
        if original := next(same, None):
            original.details.is_done |= task.is_done
            original.details.depends_on += [*task.name.mentions, *task.details.depends_on]
        else:
            kept.append(task)
    return kept


class _Company(NamedTuple):
    """What a heading's place says of it."""

    is_inside: bool
    """Of a phase or a section such as "Tasks", where any heading can be a task."""
    is_in_row: bool
    """It is one of a row of tasks."""
    is_aside: bool
    """Its neighbours are numbered, and it is not."""
    takes_actions: bool
    """Starting with a verb is enough to make it a task."""


class _Reading:
    def __init__(self, root: MarkdownSection, rule: _Rule) -> None:
        self._root = root
        self._rule = rule
        self._uses = Counter(normalize_title(section.title) for section in root.descendants())
        self.skipped: list[str] = []
        self.remarks: list[str] = []

    def tasks(self) -> list[PlannedTask]:
        rule = self._rule
        kind = (
            ListKind.BULLETS
            if rule == _Rule.BULLETS
            else ListKind.NUMBERS
            if rule
            else ListKind.NONE
        )
        opening = tasks_from_lists(self._root.blocks, None, kind)
        is_work = 2 * sum(map(_sounds_like_work, opening)) >= len(opening)
        if not (is_work or rule >= _Rule.APPROACH):
            opening = []
        if not opening and any(block.items for block in self._root.blocks):
            self.skipped.append("the list before the first heading")
        return opening + self._sections(self._root.children, None, is_inside=False)

    def _sections(
        self, sections: Sequence[MarkdownSection], group: PlanGroup | None, *, is_inside: bool
    ) -> list[PlannedTask]:
        names = [parse_title(section.title) for section in sections]
        marked = [at for at, name in enumerate(names) if name.is_task]
        is_row = is_inside or (not group and _is_numbered_work(names))
        some_numbered = any(name.number and not is_prose_title(name.title) for name in names)
        takes_actions = is_inside or self._rule == _Rule.HEADINGS or bool(marked)
        if self._rule == _Rule.HEADINGS and not marked:
            marked = [
                at
                for at, one in enumerate(sections)
                if PlanTaskDetails().read_blocks(one.blocks).has_task_fields
            ]
        found = []
        for at, (section, name) in enumerate(zip(sections, names, strict=True)):
            is_between = bool(marked) and marked[0] < at < marked[-1]
            is_in_row = bool(is_row and name.number) or (
                is_between
                and not is_prose_title(name.title, is_among_tasks=self._rule == _Rule.HEADINGS)
            )
            company = _Company(
                is_inside, is_in_row, some_numbered and not name.number, takes_actions
            )
            before = len(self.skipped)
            if tasks := self._section(section, name, group, company):
                found += tasks
            else:
                self.skipped[before:] = [strip_markdown(section.title)]
                if _ABOUT_ORDER.search(section.title):
                    blocks = (
                        block for one in (section, *section.descendants()) for block in one.blocks
                    )
                    self.remarks += [line for block in blocks for line in _remarks(block)]
        return found

    def _section(
        self,
        section: MarkdownSection,
        name: ParsedTitle,
        group: PlanGroup | None,
        company: _Company,
    ) -> list[PlannedTask]:
        is_inside, is_in_row, is_aside, takes_actions = company
        if name.is_task or (name.checked is False and not name.is_group):
            return self._task(section, name, group)
        if name.is_group:
            if is_prose_title(name.title.lstrip("("), is_numbered=True, is_among_tasks=True):
                return self._called_tasks(section, group)
            within = self._group(section, name, group, ListKind.BULLETS, is_inside=True)
            return within or self._task(section, name, group)
        is_labelled = PlanTaskDetails().read_blocks(section.blocks).has_task_fields
        if rank := task_section_rank(name.title):
            is_open = (
                is_inside or self._rule >= (_Rule.MARKED, _Rule.STEPS, _Rule.APPROACH)[rank - 1]
            )
            is_boxes_only = (is_labelled and rank > 1) or is_prose_title(name.title)
            kind = (
                ListKind.NONE
                if not is_open
                else ListKind.CHECKBOXES
                if is_boxes_only
                else ListKind.BULLETS
            )
            within = self._group(section, name, group, kind, is_inside=is_open)
            if within or not (is_labelled or is_in_row):
                return within
        elif not is_labelled and is_prose_title(
            name.title, is_numbered=bool(name.number), is_among_tasks=is_in_row
        ):
            if _ABOUT_THE_WORK.search(name.title):
                return self._group(section, name, group, ListKind.NONE, is_inside=False)
            return self._called_tasks(section, group)
        is_work = is_labelled or (takes_actions and is_action_title(name.title))
        # A heading that every phase has, such as "Approach", is a part of their form.
        is_form = is_inside and self._uses[normalize_title(section.title)] > 1 and not name.number
        may_be = (is_inside or self._rule == _Rule.HEADINGS) and not (is_aside or is_form)
        has_tasks = any(map(_is_called_task, section.children))
        if has_tasks or not (is_work or (is_in_row and not is_inside)):
            kinds = [block.kind for block in section.blocks]
            kind = ListKind.CHECKBOXES if is_inside or self._rule == _Rule.BOXES else ListKind.NONE
            if may_be and not name.number and kinds == ["list"]:
                kind = ListKind.NUMBERS
            if within := self._group(section, name, group, kind, is_inside=is_inside):
                for task in within if not is_inside and _ABOUT_CHECKS.search(name.title) else ():
                    task.is_explicit = task.is_certain = task.name.is_task
                return within
        if not (is_work or may_be or is_in_row):
            return []
        tasks = self._task(section, name, group)
        tasks[0].is_explicit = is_inside or is_in_row
        tasks[0].is_certain = is_work or is_inside or bool(name.number)
        return tasks

    def _called_tasks(self, section: MarkdownSection, group: PlanGroup | None) -> list[PlannedTask]:
        """Within prose, only what calls itself a task is one."""
        found = []
        for child in section.children:
            if (name := parse_title(child.title)).prefix_word in ("task", "t"):
                found += self._task(child, name, group)
            else:
                found += self._called_tasks(child, group)
        return found

    def _group(
        self,
        section: MarkdownSection,
        name: ParsedTitle,
        parent: PlanGroup | None,
        down_to: ListKind,
        *,
        is_inside: bool,
    ) -> list[PlannedTask]:
        group, before = PlanGroup(name, parent), len(self.skipped)
        below = self._sections(section.children, group, is_inside=is_inside)
        if below:  # A list beside headings is more likely about them.
            is_marked = any(task.name.is_task and not task.is_list_item for task in below)
            down_to = ListKind.NONE if is_marked else min(down_to, ListKind.CHECKBOXES)
        items = tasks_from_lists(section.blocks, group, down_to)
        if not (items or below):
            del self.skipped[before:]
            return []
        # What the tasks' own items say is not the group's.
        lines = {task.line for task in items}
        details = PlanTaskDetails().read_blocks(
            [one for block in section.blocks for one in _without(block, lines)]
        )
        for child in section.children:
            if is_plan_field(strip_markdown(child.title)):
                details.read_section(child)
        group.apply_details(details)
        return items + below

    def _task(
        self, section: MarkdownSection, name: ParsedTitle, group: PlanGroup | None
    ) -> list[PlannedTask]:
        details = PlanTaskDetails().read_blocks(section.blocks)
        separate = [child for child in section.children if _stands_alone(child, name, details)]
        numbers = [parse_title(child.title).number for child in separate]
        if name.number and numbers and all(one.startswith(f"{name.number}.") for one in numbers):
            return self._group(section, name, group, ListKind.NONE, is_inside=True)
        tasks, apart = [PlannedTask(name, details, section.line, group)], set(separate)
        for child in section.children:
            if child in apart:
                tasks += self._task(child, own := parse_title(child.title), group)
                tasks[-1].is_explicit = own.is_task
            else:
                details.read_section(child)
        return tasks


def _is_numbered_work(names: list[ParsedTitle]) -> bool:
    """A design document numbers its headings too, and many of those are prose."""
    titles = [name.title for name in names if name.number and not name.prefix_word]
    if len(titles) < 2 or any(
        name.prefix_word or task_section_rank(name.title) == 1 for name in names
    ):
        return False
    if any(
        task_section_rank(one) or is_prose_title(one, is_numbered=True, is_among_tasks=True)
        for one in titles
    ):
        return False
    return not is_prose_title(titles[0]) and 2 * sum(map(is_prose_title, titles)) < len(titles)


def _sounds_like_work(task: PlannedTask) -> bool:
    name = task.name
    return bool(
        name.checked is not None
        or name.prefix_word
        or name.dependency_text
        or task.details.depends_on
        or is_action_title(name.title)
    )


def _is_called_task(section: MarkdownSection) -> bool:
    name = parse_title(section.title)
    return name.is_task and name.prefix_word != "step"


def _stands_alone(child: MarkdownSection, parent: ParsedTitle, details: PlanTaskDetails) -> bool:
    """Whether a heading below a task's is a task too, as in agendum, and not part of its notes."""
    name = parse_title(child.title)
    if (
        name.prefix_word
        or is_plan_field(strip_markdown(child.title))
        or is_prose_title(name.title)
        or task_section_rank(name.title)
    ):
        return _is_called_task(child)
    is_agendums = details.has_task_fields and child.level == 3 and not parent.number
    return not parent.prefix_word and (
        is_agendums or PlanTaskDetails().read_blocks(child.blocks).has_task_fields
    )


def _without(block: MarkdownBlock, lines: set[int]) -> list[MarkdownBlock]:
    if lines.isdisjoint(range(block.line, block.line + len(block.lines))):
        return [block]
    return [MarkdownBlock("text", [item.text]) for item in block.items if item.line not in lines]


def _remarks(block: MarkdownBlock) -> list[str]:
    """A table's rows are put as sentences."""
    if block.kind != "table":
        return [strip_markdown(line) for line in block.lines]
    header, *rows = markdown.parse_table_rows(block)
    columns = [
        at for at, name in enumerate(header) if at and re.search(r"(?i)depend|blocked", name)
    ]
    return [
        strip_markdown(f"{row[0]} depends on {row[at]}")
        for row in rows
        for at in columns
        if at < len(row)
    ]
