"""Tasks from a plan's lists and tables, and from the `todos` in its front matter."""

import re
from collections.abc import Sequence
from enum import IntEnum

from backstory.base.text import shorten_line
from backstory.work import vocabulary
from backstory.work.plans import markdown
from backstory.work.plans.details import PlanTaskDetails, TaskMention, is_plan_field
from backstory.work.plans.markdown import MarkdownBlock, MarkdownItem, strip_markdown
from backstory.work.plans.names import ParsedTitle, is_prose_title, parse_title, task_section_rank
from backstory.work.plans.planned import PlanGroup, PlannedTask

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
    from backstory.base import front_matter

    todos = front_matter.parse_front_matter(text, first_line=1).get("todos")
    tasks = []
    for given in todos if isinstance(todos, list) else ():
        todo = {k.lower(): one for k, one in given.items()} if isinstance(given, dict) else {}
        if isinstance(title := todo.get("content"), str) and title.strip():
            state = vocabulary.lookup_state(str(todo.get("status")))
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
                state == vocabulary.DONE,
            )
            if state != vocabulary.CANCELLED:
                tasks.append(
                    PlannedTask(name, PlanTaskDetails(depends_on=after), 1, None, is_list_item=True)
                )
    return tasks
