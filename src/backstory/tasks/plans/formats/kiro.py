"""Kiro's `tasks.md`: checkboxes like `- [ ] 2. Cart`, each with subtasks like `- [ ] 2.1 Total`.

A star after the box marks an optional task. The tasks are done in order, or in the waves that a
"Task Dependency Graph" gives as JSON.
"""

import json
import re
from pathlib import Path

from backstory.tasks.plans.formats.checklist import find_entries, has_checkbox, make_checklist_plan
from backstory.tasks.plans.lists import nest_by_number, read_item
from backstory.tasks.plans.markdown import MarkdownDocument, MarkdownItem
from backstory.tasks.plans.model import Plan, PlanGroup, PlannedTask
from backstory.tasks.plans.order import put_in_order
from backstory.tasks.plans.titles import normalize_task_number, parse_title

_TOP_TASK = re.compile(r"\[.\]\\?\*? +\**\d+\. ")
_SIGN_OF_KIRO = re.compile(r"(?i)_Requirements:|\[.\]\*? +\d+\.\d")
_OPTIONAL_BOX = re.compile(r"(\[.?\])\\?\*(?!\*)")
# A task with subtasks is work itself if it has a list of its own, rather than a line or two.
_WORK_BULLET = re.compile(r"(?m)^[-*] (?!_)")
_MIN_WORK_BULLETS = 3
# The mark with which cc-sdd, which writes Kiro's files, lets a task run beside its neighbours.
_PARALLEL = re.compile(r"^\(P\) ")


def read(document: MarkdownDocument, path: Path) -> Plan | None:
    """Return the plan of the numbered checkboxes. One that only holds subtasks is their group."""
    is_in_place = ".kiro" in path.parts
    if not (
        is_in_place or (_TOP_TASK.search(document.text) and _SIGN_OF_KIRO.search(document.text))
    ):
        return None
    entries = [_read_entry(item, group) for item, group in find_entries(document.root, _is_entry)]
    if not entries:
        return None
    tasks = _drop_groups(entries)
    plan = make_checklist_plan("Kiro", document, path, tasks, entries)
    try:
        waves = _read_waves(document, tasks)
    except (ValueError, LookupError, TypeError, RecursionError):
        plan.warnings.append("Its graph of waves cannot be read, so the tasks keep their order.")
        waves = []
    if waves:
        plan.dependency_lines.clear()
        _order_by_waves(tasks, waves)
    else:
        put_in_order(_split_into_stages(tasks))
    for task in tasks:
        task.name = task.name._replace(title=_PARALLEL.sub("", task.name.title))
    return plan


def _is_entry(item: MarkdownItem) -> bool:
    """Return whether a list item has a checkbox and a number."""
    text = _OPTIONAL_BOX.sub(r"\1", item.text, 1)
    return has_checkbox(item) and bool(item.number or parse_title(text, is_numbered=True).number)


def _read_entry(item: MarkdownItem, group: PlanGroup | None) -> PlannedTask:
    """Read a numbered checkbox as a task. An optional one has a low priority."""
    is_optional = bool(_OPTIONAL_BOX.match(item.text))
    text = _OPTIONAL_BOX.sub(r"\1", item.text, 1)
    task = read_item(item._replace(text=text), group, is_numbered=True)
    task.name = task.name._replace(unclear_mark="")  # `[-]` is begun and `[~]` queued: both open.
    if is_optional:
        task.is_optional = True
        task.details.priority = "low"
        task.details.tags.append("optional")
    return task


def _drop_groups(entries: list[PlannedTask]) -> list[PlannedTask]:
    """Return the entries that are work. What a mere group says goes into its subtasks' notes."""
    nest_by_number(entries)
    subtasks: dict[str, list[PlannedTask]] = {}
    for entry in entries:
        subtasks.setdefault(entry.name.number.rpartition(".")[0], []).append(entry)
    tasks = []
    for entry in entries:
        own_subtasks = subtasks.get(entry.name.number, [])
        notes = entry.details.build_notes()
        has_own_work = len(_WORK_BULLET.findall(notes)) >= _MIN_WORK_BULLETS
        if has_own_work or all(subtask.is_optional for subtask in own_subtasks):
            tasks.append(entry)
            continue
        for subtask in own_subtasks:
            subtask.is_optional |= entry.is_optional
            subtask.details.add_note(f"For all of {entry.name.number}:\n{notes}" if notes else "")
    return tasks


def _split_into_stages(tasks: list[PlannedTask]) -> list[list[PlannedTask]]:
    """Give each task a stage of its own, except that neighbours marked `(P)` share one."""
    stages: list[list[PlannedTask]] = []
    for task in tasks:
        last = stages[-1][-1] if stages else None
        if last and _PARALLEL.match(task.title) and _PARALLEL.match(last.title):
            stages[-1].append(task)
        else:
            stages.append([task])
    return stages


def _read_waves(document: MarkdownDocument, tasks: list[PlannedTask]) -> list[list[PlannedTask]]:
    """Return the tasks of each wave in the file's graph, or nothing if it has none."""
    codes = (block.lines for block in document.root.all_blocks() if block.kind == "code")
    lines = next((lines for lines in codes if any('"waves"' in line for line in lines)), None)
    if not lines:
        return []
    by_number: dict[str, list[PlannedTask]] = {}
    for task in tasks:
        for number in {task.name.number, task.name.number.partition(".")[0]}:
            by_number.setdefault(number, []).append(task)
    # A parent's number stands for those of its subtasks that no wave names.
    waves = [
        [normalize_task_number(str(number)) for number in wave["tasks"]]
        for wave in json.loads("\n".join(lines[1:-1]))["waves"]
    ]
    named = {number for wave in waves for number in wave}
    return [
        [
            task
            for number in wave
            for task in by_number.get(number, [])
            if task.name.number == number or task.name.number not in named
        ]
        for wave in waves
    ]


def _order_by_waves(tasks: list[PlannedTask], waves: list[list[PlannedTask]]) -> None:
    """Make each wave wait for the one before.

    A task that is in none, such as a checkpoint, waits for the tasks above it.
    """
    put_in_order(waves)
    in_waves = {task for wave in waves for task in wave}
    above: list[PlannedTask] = []
    for task in tasks:
        if task not in in_waves:
            task.after += above
            if not task.is_optional:
                above = []
        if not task.is_optional:
            above.append(task)
