"""Read tasks from a plan's lists and tables."""

import re
from collections.abc import Sequence
from enum import IntEnum
from itertools import zip_longest

from backstory.core.text import shorten_line
from backstory.tasks.plans.details import PlanTaskDetails, is_plan_field
from backstory.tasks.plans.markdown import (
    MarkdownBlock,
    MarkdownItem,
    parse_item_blocks,
    parse_table_rows,
    strip_markdown,
)
from backstory.tasks.plans.model import PlanGroup, PlannedTask
from backstory.tasks.plans.titles import are_numbered, find_paths, parse_title
from backstory.tasks.plans.vocabulary import is_prose_title, task_section_rank

_MAX_TITLE_LENGTH = 160
_MAX_LABEL_WORDS = 4
# An item like "**Add a cache**: it saves a query". The groups are the bold part and the rest.
_BOLD_LEAD = re.compile(
    r"((?:\[.?\] )?(?:[\d.]+ )?\*\*[^*]+\*\*)(?:(?<=[:.]\*\*)| ?[:—–]| -) *(\S.*)"
)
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

    A list is taken whole or not at all. Code right below a list belongs to its last item.
    """
    items_by_kind: dict[ListKind, list[MarkdownItem]] = {}
    for index, block in enumerate(blocks):
        items = table_to_items(block) if block.kind == "table" else block.items
        items = [item for item in items if not _is_commentary(item)]
        if not items:
            continue
        kind = min(map(_classify_item, items))
        is_below_text = index and blocks[index - 1].kind == "text"
        line_above = blocks[index - 1].lines[-1] if is_below_text else ""
        if kind > weakest_kind or not _may_introduce_tasks(line_above, kind):
            continue
        if index + 1 < len(blocks) and blocks[index + 1].kind == "code":
            lines = [*items[-1].extra_lines, "", *blocks[index + 1].lines]
            items[-1] = items[-1]._replace(extra_lines=lines)
        items_by_kind.setdefault(kind, []).extend(items)
    best_items = items_by_kind[min(items_by_kind)] if items_by_kind else []
    is_numbered = are_numbered([item.text for item in best_items])
    tasks = []
    for item in best_items:
        task = read_item(item, group, is_numbered=is_numbered)
        tasks += _read_phase_item(item, task) if task.name.is_group else [task]
    return nest_by_number(tasks)


def read_item(item: MarkdownItem, group: PlanGroup | None, *, is_numbered: bool) -> PlannedTask:
    """Read a list item as a task. If it opens in bold, or is long, the rest goes into the notes."""
    name = parse_title(item.text, is_numbered=is_numbered)
    description = ""
    if lead := _BOLD_LEAD.fullmatch(item.text):
        bold = parse_title(lead[1], is_numbered=is_numbered)
        if bold.title and (bold.number, bold.prefix_word) == (name.number, name.prefix_word):
            name, description = name._replace(title=bold.title), lead[2]
    paths = find_paths(name.title)
    if len(name.title) > _MAX_TITLE_LENGTH:
        description = f"{name.title} {description}".strip()
        name = name._replace(title=shorten_line(name.title.partition(". ")[0], _MAX_TITLE_LENGTH))
    blocks = [MarkdownBlock("text", [description])] if description else []
    details = PlanTaskDetails().read_blocks([*blocks, *parse_item_blocks(item)])
    details.files += paths
    name = name._replace(number=name.number or item.number)
    return PlannedTask(name, details, item.line, group, is_list_item=True)


def nest_by_number(tasks: list[PlannedTask]) -> list[PlannedTask]:
    """Turn each task such as "2" into the group of the "2.1" and "2.2" that follow it."""
    leaves = []
    groups_by_number: dict[str, PlanGroup] = {}
    for task, following in zip_longest(tasks, tasks[1:]):
        number = task.name.number
        task.group = groups_by_number.get(number.rpartition(".")[0], task.group)
        if number and following and following.name.number.startswith(f"{number}."):
            groups_by_number[number] = PlanGroup(task.name, task.group, task.details)
        else:
            leaves.append(task)
    return leaves


def _read_phase_item(item: MarkdownItem, whole: PlannedTask) -> list[PlannedTask]:
    """Return the tasks under an item like "Phase 1" or, if it has none, the item as a `whole`."""
    blocks = parse_item_blocks(item)
    children = [child for block in blocks for child in block.items]
    texts = [block for block in blocks if block.kind == "text"]
    texts += [MarkdownBlock("text", [child.text]) for child in filter(_is_commentary, children)]
    phase = PlanGroup(whole.name, whole.group, PlanTaskDetails().read_blocks(texts))
    items = [child for child in children if not _is_commentary(child)]
    return [read_item(child, phase, is_numbered=False) for child in items] or [whole]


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


def table_to_items(table: MarkdownBlock) -> list[MarkdownItem]:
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
        if box := next((cell for cell in cells.values() if re.fullmatch(r"\[.\]", cell)), ""):
            title = f"{box} {title}"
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
            if all(re.fullmatch(r"(?i)(?:task |t-?|#)?[\d.]+[a-z]?", cell) for cell in cells):
                return column
    return None
