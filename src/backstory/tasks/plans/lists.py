"""Read tasks from a plan's lists and tables, and from the `todos` in its front matter."""

import re
from collections.abc import Sequence
from enum import IntEnum
from itertools import zip_longest

from backstory.core.text import shorten_line
from backstory.tasks.entries import CANCELLED, DONE, lookup_state
from backstory.tasks.plans.details import PlanTaskDetails, TaskMention, is_plan_field
from backstory.tasks.plans.markdown import (
    MarkdownBlock,
    MarkdownItem,
    parse_item_blocks,
    parse_table_rows,
    strip_markdown,
)
from backstory.tasks.plans.names import (
    ParsedTitle,
    PlanGroup,
    PlannedTask,
    is_prose_title,
    parse_title,
    task_section_rank,
)

_MAX_TITLE_LENGTH = 160
_MAX_LABEL_WORDS = 4
# An item like "**Add a cache**: it saves a query". The groups are the bold part and the rest.
_BOLD_LEAD = re.compile(r"((?:\[.?\] )?\*\*[^*]+\*\*)(?:(?<=[:.]\*\*)| ?[:—–]| -) *(\S.*)")
_TITLE_COLUMNS = ("task", "title", "name", "step", "item", "work", "action", "description")
_NUMBER_COLUMNS = ("#", "id", "no", "no.", "task", "step")


class ListKind(IntEnum):
    """The kinds of list, from the likeliest to hold tasks to the least. NONE admits no list."""

    NONE = 0
    CHECKBOXES = 1
    NUMBERS = 2
    BULLETS = 3


def tasks_from_lists(
    blocks: Sequence[MarkdownBlock], group: PlanGroup | None, weakest_kind: ListKind
) -> list[PlannedTask]:
    """Return the tasks in the lists and tables of the best kind present, down to `weakest_kind`.

    A list is taken whole or not at all.
    """
    if weakest_kind == ListKind.NONE:
        return []
    items_by_kind: dict[ListKind, list[MarkdownItem]] = {}
    for previous, block in zip([None, *blocks], blocks, strict=False):
        items = _table_to_items(block) if block.kind == "table" else block.items
        items = [item for item in items if not _is_commentary(item)]
        if not items:
            continue
        kind = min(map(_classify_item, items))
        line_above = previous.lines[-1] if previous and previous.kind == "text" else ""
        if kind <= weakest_kind and _may_introduce_tasks(line_above, kind):
            items_by_kind.setdefault(kind, []).extend(items)
    if not items_by_kind:
        return []
    best_items = items_by_kind[min(items_by_kind)]
    return _nest_by_number([task for item in best_items for task in _read_item(item, group)])


def tasks_from_front_matter(yaml_text: str) -> list[PlannedTask]:
    """Return the tasks under `todos`, where Cursor keeps them, except the cancelled ones."""
    if not re.search(r"(?im)^todos *:", yaml_text):
        return []
    from backstory.core import front_matter

    todos = front_matter.parse_front_matter(yaml_text, first_line=1).get("todos")
    if not isinstance(todos, list):
        return []
    return [task for task in map(_read_todo, todos) if task]


def _read_todo(todo: object) -> PlannedTask | None:
    """Turn one of Cursor's `todos` into a task, or None if it is cancelled or has no text."""
    if not isinstance(todo, dict):
        return None
    values = {key.lower(): value for key, value in todo.items()}
    title = values.get("content")
    if not isinstance(title, str) or not title.strip():
        return None
    state = lookup_state(str(values.get("status")))
    if state == CANCELLED:
        return None
    details = PlanTaskDetails()
    dependencies = values.get("dependencies")
    if isinstance(dependencies, list):
        details.depends_on = [
            TaskMention(text, must_resolve=True) for text in dependencies if isinstance(text, str)
        ]
    todo_id = values.get("id")
    number = todo_id.lower() if isinstance(todo_id, str) else ""
    name = ParsedTitle(title.strip(), prefix_word="", number=number, checked=state == DONE)
    return PlannedTask(name, details, line=1, group=None, is_list_item=True)


def _classify_item(item: MarkdownItem) -> ListKind:
    """Return the kind of list that the item belongs in. "Task 1" is as sure as a checkbox."""
    name = parse_title(item.text)
    if name.checked is not None or name.is_task:
        return ListKind.CHECKBOXES
    return ListKind.NUMBERS if item.number or name.number else ListKind.BULLETS


def _is_commentary(item: MarkdownItem) -> bool:
    """Return whether an item is empty, or only about the tasks, like "**Goal:** …"."""
    name = parse_title(item.text)
    if not (name.title or name.prefix_word):
        return True
    if item.number or name.prefix_word or name.checked is not None:
        return False
    if re.match(r"(?i)(?:goal|note|depends on|blocked by|status|files?):", item.text):
        return True
    bold_label = re.match(r"\*\*([\w -]{2,30})(?::\*\*|\*\*:)", item.text)
    return bool(bold_label and (is_plan_field(item.text) or is_prose_title(bold_label[1])))


def _may_introduce_tasks(line: str, kind: ListKind) -> bool:
    """Return whether a list of this kind can be tasks, given the line of text above it.

    Under a short label, only checkboxes are tasks, unless the label says that the items are.
    """
    label = strip_markdown(line).rstrip(":").strip()
    is_label = len(label.split()) <= _MAX_LABEL_WORDS and line.rstrip().endswith((":", "**"))
    if not is_label or task_section_rank(label):
        return True
    if is_plan_field(line) or is_prose_title(label):
        return False
    announces_tasks = re.search(r"(?i)\b(?:plan|step|task|will|do)s?\b", label)
    return kind == ListKind.CHECKBOXES or bool(announces_tasks)


def _nest_by_number(tasks: list[PlannedTask]) -> list[PlannedTask]:
    """Turn each task such as "2" into the group of the "2.1" and "2.2" that follow it."""
    leaves = []
    groups_by_number: dict[str, PlanGroup] = {}
    for task, following in zip_longest(tasks, tasks[1:]):
        number = task.name.number
        task.group = groups_by_number.get(number.rpartition(".")[0], task.group)
        if number and following and following.name.number.startswith(f"{number}."):
            groups_by_number[number] = PlanGroup(task.name, task.group).apply_details(task.details)
        else:
            leaves.append(task)
    return leaves


def _read_item(
    item: MarkdownItem, group: PlanGroup | None, *, may_be_group: bool = True
) -> list[PlannedTask]:
    """Return the task that a list item is or, for an item like "Phase 1", the tasks under it."""
    name, description = _split_bold_lead(item.text)
    name = name._replace(number=name.number or item.number)
    blocks = parse_item_blocks(item)
    if name.is_group and may_be_group:
        children = [child for block in blocks for child in block.items]
        texts = [block for block in blocks if block.kind == "text"]
        texts += [MarkdownBlock("text", [child.text]) for child in filter(_is_commentary, children)]
        phase = PlanGroup(name, group).apply_details(PlanTaskDetails().read_blocks(texts))
        tasks = []
        for child in children:
            if not _is_commentary(child):
                tasks += _read_item(child, phase, may_be_group=False)
        if tasks:
            return tasks
    if len(name.title) > _MAX_TITLE_LENGTH:
        description = f"{name.title} {description}".strip()
        name = name._replace(title=shorten_line(name.title.partition(". ")[0], _MAX_TITLE_LENGTH))
    if description:
        blocks = [MarkdownBlock("text", [description]), *blocks]
    details = PlanTaskDetails().read_blocks(blocks)
    return [PlannedTask(name, details, item.line, group, is_list_item=True)]


def _split_bold_lead(text: str) -> tuple[ParsedTitle, str]:
    """Parse an item's title. If it opens in bold, only that is the title; return the rest too."""
    name = parse_title(text)
    if lead := _BOLD_LEAD.fullmatch(text):
        bold = parse_title(lead[1])
        if bold.title and (bold.number, bold.prefix_word) == (name.number, name.prefix_word):
            return name._replace(title=bold.title), lead[2]
    return name, ""


def _table_to_items(table: MarkdownBlock) -> list[MarkdownItem]:
    """Turn a table's rows into list items whose fields are the other columns, if they are tasks."""
    header, *rows = parse_table_rows(table)
    names = [strip_markdown(cell).lower() for cell in header]
    number_column = _find_number_column(names, rows)
    title_columns = [names.index(name) for name in _TITLE_COLUMNS if name in names]
    title_columns = [column for column in title_columns if column != number_column]
    if not title_columns or (number_column is None and "task" not in names):
        return []
    items: list[MarkdownItem] = []
    for line, row in enumerate(rows, table.line + 2):
        cells = dict(enumerate(row[: len(header)]))
        title = cells.pop(title_columns[0], "")
        number = "" if number_column is None else strip_markdown(cells.pop(number_column, ""))
        number = re.sub(r"^\D*0*(?=\d)", "", number).rstrip(".")
        fields = [
            f"{strip_markdown(header[column])}: {cell}" for column, cell in cells.items() if cell
        ]
        items.append(MarkdownItem(title, fields, line, number or str(len(items) + 1)))
    return items


def _find_number_column(names: list[str], rows: list[list[str]]) -> int | None:
    """Return the index of the first column that is named like, and filled with, task numbers."""
    for column, name in enumerate(names):
        if name in _NUMBER_COLUMNS:
            cells = [strip_markdown(row[column]) for row in rows if column < len(row)]
            if all(re.fullmatch(r"(?i)(?:task |t-?|#)?[\d.]+", cell) for cell in cells):
                return column
    return None
