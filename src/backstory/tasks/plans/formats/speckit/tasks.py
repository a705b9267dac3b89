"""Find the tasks of a Spec Kit file, and report each line that looks like one and was left out."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from backstory.core.errors import join_names
from backstory.core.text import pluralize, shorten_line
from backstory.tasks.plans.formats.checklist import (
    has_checkbox,
    iter_entry_items,
    iter_sections,
    make_checklist_plan,
)
from backstory.tasks.plans.formats.speckit.phases import (
    TASK_ID,
    group_into_phases,
    is_phase_heading,
)
from backstory.tasks.plans.formats.speckit.prose import read_order_lines
from backstory.tasks.plans.formats.speckit.schedule import schedule
from backstory.tasks.plans.leftovers import CONTEXT
from backstory.tasks.plans.lists import read_item, table_to_items
from backstory.tasks.plans.markdown import (
    MarkdownBlock,
    MarkdownDocument,
    MarkdownItem,
    MarkdownSection,
    collapse_repeats,
)
from backstory.tasks.plans.model import Plan, PlanGroup, PlannedTask
from backstory.tasks.plans.sections import read_as_task
from backstory.tasks.plans.titles import normalize_task_number, parse_title
from backstory.tasks.plans.vocabulary import is_checks_title, is_order_title

_MARKS = r"(?:[*`]*\[(?:P|P\d|US\d+\w?)(?:[,/+ ]+US\d+)*\][*`]*[ :]*)*"
_ENTRY = re.compile(
    rf"(?P<box>\[.?\](?<!\[P\])|✅)? *(?P<struck>~~)?{_MARKS}"
    rf"(?:[*\[`]*(?:Task )?{TASK_ID}\b[*\]`~]*[ :.—–-]*{_MARKS})?(?P<title>.*)"
)
_STARTS_WITH_ID = re.compile(rf"(?>(?:\[.?\]|[\s#>|*+`~\[✅-]|\d+\. )*){TASK_ID}")
_TASK_HEADING = re.compile(r"(?i)#+[\W_]*task \d")
_ID_FIELD = re.compile(rf"(?m)^[*\s-]*(?:Task )?ID[*:\s`]+{TASK_ID}")
_SIGN_OF_SPEC_KIT = re.compile(
    r"(?m)^[ \t]*(?:[-*+] +\[.?\]|#+)[ *~\[`]+T-?\d{3}|^[ \t]*[-*+] +\[.?\].{0,20}\[(?:P|US\d+)\]"
)
_PHASE_GOAL = re.compile(r"\*\*(?:Goal|Purpose|Independent Test)")


class _Entry(NamedTuple):
    """A task, with the parts of its line."""

    task: PlannedTask
    marks: str
    """All that is before the title, such as `[ ] T012 [P] [US1]`."""
    text: str


def read(document: MarkdownDocument, path: Path) -> Plan | None:
    """Return the plan of a file with Spec Kit's ids or marks, or with any ids in its place."""
    lines = document.text.split("\n")
    ids = {n: found for n, line in enumerate(lines, 1) if (found := _STARTS_WITH_ID.match(line))}
    signs = [*ids, *filter(_TASK_HEADING.match, lines)] if is_in_place(path) else []
    if len(signs) < 2 and len(_SIGN_OF_SPEC_KIT.findall(document.text)) < 2:
        return None
    entries = {entry.task: entry for entry in _find_entries(document.root)}
    if not entries:
        return None
    warnings: list[str] = []
    tasks = _drop_repeats(list(entries), warnings)
    plan = make_checklist_plan("Spec Kit", document, path, tasks, list(entries))
    plan.warnings += warnings
    # The other sections are the template's own advice.
    plan.background = {name: text for name, text in plan.background.items() if name == CONTEXT}
    plan.dependency_lines.clear()
    for mention in (mention for task in tasks for mention in task.details.depends_on):
        mention.must_resolve |= bool(re.match(r"\W*(?:T-?|Tasks? )\d", mention.text))
    seen = {task.name.number for task in tasks}
    for number, found in ids.items():
        if (task_id := normalize_task_number(found["id"])) not in seen:
            seen.add(task_id)
            plan.warnings.append(_quote(number, "this was not taken for a task", lines))
    _put_in_order(plan, document, [entries[task] for task in tasks])
    return plan


def is_in_place(path: Path) -> bool:
    """Return whether a file is where Spec Kit writes its tasks."""
    return path.name.lower() == "tasks.md" and "specs" in path.parts[-4:-2]


def order_guess(plan: Plan, document: MarkdownDocument) -> None:
    """Give Spec Kit's order to the tasks that were guessed in a file without its ids."""
    plan.has_steps = False
    plan.agendum_variant = None
    _put_in_order(plan, document, [_Entry(task, task.title, task.title) for task in plan.tasks])


def _put_in_order(plan: Plan, document: MarkdownDocument, entries: list[_Entry]) -> None:
    """Set what each of the plan's tasks waits for, and warn of the lines that say otherwise."""
    phases = group_into_phases(plan.tasks, {entry.task: entry.marks for entry in entries})
    for group in filter(None, (phase.group for phase in phases)):
        group.details.depends_on.clear()  # These lines are read with the others about order.
    texts = {entry.task: entry.text for entry in entries}
    order_lines = read_order_lines(document.root, plan.left_out, phases, texts)
    parallel = {entry.task for entry in entries if "[P]" in entry.marks + entry.text}
    doubts = schedule(phases, order_lines, parallel)
    if doubts.is_by_default:
        plan.warnings.append("No line was found on the order of its stories, so they are in a row.")
    lines = document.text.split("\n")
    plan.warnings += [_quote(n, "the order may not be as this says", lines) for n in doubts.unclear]
    if doubts.kept_in_row:
        plan.warnings.append(
            f"line {join_names([str(number) for number in doubts.kept_in_row])}: tasks that are "
            "called parallel keep their order. Only neighbours marked [P] run side by side."
        )


def _find_entries(root: MarkdownSection) -> list[_Entry]:
    """Return what may be tasks: boxes and headings, and other lines whose id none of those has."""
    sure: list[_Entry] = []
    unsure: list[_Entry] = []
    goals: dict[PlanGroup | None, str] = {}
    closed: set[MarkdownSection] = set()  # Their plain lines are about tasks, and are none.
    for section, group in iter_sections(root):
        lines = [line for block in section.blocks for line in block.lines]
        goal = "\n".join(line for line in lines if _PHASE_GOAL.match(line) and line[-1] not in ":*")
        goals[group] = goal or (goals[group.parent] if group else "")
        items = [item for block in section.blocks for item in _list_checkbox_tasks(block)]
        if group and not items and (entry := _read_heading(section, group)):
            sure.append(entry)
            closed.update([section, *section.descendants()])
        elif group and not (is_phase_heading(group) or section in closed):
            if is_order_title(section.title) or (
                not group.parent and is_checks_title(section.title)
            ):
                closed.update([section, *section.descendants()])
        elif group and group.name.is_group and not (section in closed or _has_ids(section)):
            boxes = (item for block in section.all_blocks() for item in block.items)
            items = list(filter(has_checkbox, boxes))  # A phase that was added without ids.
            closed.update(section.descendants())
        sure += [_read_entry(item, group) for item in items]
        if section not in closed:
            others = (item for block in section.blocks for item in _list_other_tasks(block))
            unsure += [_read_entry(item, group) for item in others]
    taken = {entry.task.name.number for entry in sure}
    for entry in unsure:
        if entry.task.name.number not in taken:
            taken.add(entry.task.name.number)
            sure.append(entry)
    for entry in sure:
        entry.task.details.add_note(goals.get(entry.task.group, ""))
    return sorted(sure, key=lambda entry: entry.task.line)


def _drop_repeats(tasks: list[PlannedTask], warnings: list[str]) -> list[PlannedTask]:
    """Return the tasks without the summaries and checklists that only go over them again."""
    kept: dict[object, PlannedTask] = {}
    firsts: dict[str, PlannedTask] = {}
    chapters = {_find_chapter(task) for task in tasks if task.name.number}
    differing = []
    for task in tasks:
        number, chapter = task.name.number, _find_chapter(task)
        first = firsts.setdefault(number, task) if number else None
        is_in_phase = chapter and is_phase_heading(chapter)
        if first and not is_in_phase and chapter is not _find_chapter(first):
            differing += [task] if task.name.checked not in (None, first.is_done) else []
        elif number or is_in_phase or chapter in chapters or not chapters:
            kept.setdefault((number or task.line, task.title), task)
    if differing:
        warnings.append(
            f"line {differing[0].line}: {pluralize(len(differing), 'task')} from here on came "
            "before with another tick. The first tick counts."
        )
    return list(kept.values())


def _find_chapter(task: PlannedTask) -> PlanGroup | None:
    """Return the outermost heading that a task is under."""
    return [None, *task.parent_groups()][-1]


def _has_ids(section: MarkdownSection) -> bool:
    """Return whether any heading or line below a heading starts with a task's id."""
    lines = [line for block in section.all_blocks() for line in block.lines]
    lines += [f"# {child.title}" for child in section.descendants()]
    return any(_STARTS_WITH_ID.match(line) or _TASK_HEADING.match(line) for line in lines)


def _read_heading(section: MarkdownSection, group: PlanGroup) -> _Entry | None:
    """Read a heading like "T001" or "Task 1.1" as a task. Its id may be in a field below it."""
    match = _split_entry(section.title)
    if match["id"]:
        name = parse_title(f"{match['box'] or ''} {match['title']}")
    elif _TASK_HEADING.match(f"# {section.title}") and not _has_ids(section):
        name = group.name
        if field := _ID_FIELD.search(section.to_text()):
            match = _split_entry(f"T{field['id']} {name.title}")
    else:
        return None
    return _make_entry(read_as_task(section, name, group.parent)[0], match)


def _list_checkbox_tasks(block: MarkdownBlock) -> list[MarkdownItem]:
    """Return a list's checkboxes that have an id or a mark, and those beside them."""

    def is_marked(item: MarkdownItem) -> bool:
        entry = _split_entry(item.text)
        marks = entry.string[entry.end("box") : entry.start("title")]
        return bool(entry["box"] and has_checkbox(item) and marks.strip("~ "))

    beside = {item.line for item in block.items if has_checkbox(item)}
    if not any(map(is_marked, block.items)):
        beside.clear()
    return list(iter_entry_items([block], lambda item: item.line in beside or is_marked(item)))


def _list_other_tasks(block: MarkdownBlock) -> Iterator[MarkdownItem]:
    """Yield the rows, bullets and lines of a block that start with one id and have a title."""
    if block.kind == "table":
        rows = dict(enumerate(block.lines, block.line))
        items = []
        for item in table_to_items(block):
            if found := _STARTS_WITH_ID.match(rows[item.line]):
                box, title = _split_entry(item.text).group("box", "title")
                items.append(item._replace(text=f"{box or ''} T{found['id']} {title}".strip()))
    elif block.kind == "text":
        starts = [i for i, line in enumerate(block.lines) if _STARTS_WITH_ID.match(line)]
        items = [
            MarkdownItem(block.lines[start], block.lines[start + 1 : end], block.line + start, "")
            for start, end in zip(starts, [*starts[1:], None], strict=False)
        ]
    else:
        items = block.items
    for item in items:
        entry = _split_entry(item.text)
        if entry["id"] and not re.match(r"(?:[\W_]|and|through)*(?:T\d|$)", entry["title"]):
            yield item


def _split_entry(text: str) -> re.Match[str]:
    """Split a line into its box, its id and its title, of which any may be missing."""
    match = _ENTRY.match(collapse_repeats(text))
    assert match, "every part is optional"
    return match


def _read_entry(item: MarkdownItem, group: PlanGroup | None) -> _Entry:
    """Read a list item as a task."""
    match = _split_entry(item.text)
    box = "[x]" if match["struck"] else match["box"] or ""
    # Bold text may have started before the id.
    title = match["title"].replace("**", "", match["title"].count("**") % 2)
    item = item._replace(text=f"{box} {title}".strip(), number="")
    return _make_entry(read_item(item, group, is_numbered=not match["id"]), match)


def _make_entry(task: PlannedTask, match: re.Match[str]) -> _Entry:
    """Give a task the id in its line."""
    task.name = task.name._replace(title=task.name.title.replace(" [P]", ""))
    if match["id"]:
        task.name = task.name._replace(prefix_word="t", number=normalize_task_number(match["id"]))
    return _Entry(task, match.string[: match.start("title")], match["title"])


def _quote(number: int, problem: str, lines: list[str]) -> str:
    """Return a warning that quotes the line with this number."""
    text = lines[number - 1].strip().removeprefix("- ").replace("**", "")
    return f"line {number}: {problem}: {shorten_line(text, 160)!r}"
