"""OpenSpec's `tasks.md`: checkboxes like `- [ ] 1.1 Add the table`, under `## 1. Model`.

Any checkbox is a task, and OpenSpec has them written in the order in which to do them.
"""

import re
from pathlib import Path

from backstory.tasks.plans.formats.checklist import (
    find_entries,
    has_checkbox,
    make_checklist_plan,
)
from backstory.tasks.plans.lists import nest_by_number, read_item
from backstory.tasks.plans.markdown import MarkdownDocument
from backstory.tasks.plans.model import Plan, PlannedTask
from backstory.tasks.plans.order import put_in_order

_NUMBERED_CHECKBOX = re.compile(r"\[.\] +\**\d+\.\d")


def read(document: MarkdownDocument, path: Path) -> Plan | None:
    """Return the plan of the file's checkboxes, each of which waits for the one before."""
    is_in_place = "openspec" in path.parts and path.name.lower() == "tasks.md"
    if not (is_in_place or _NUMBERED_CHECKBOX.search(document.text)):
        return None
    items = find_entries(document.root, has_checkbox)
    entries = [read_item(item, group, is_numbered=True) for item, group in items]
    is_numbered = 2 * sum(map(_is_numbered_by_heading, entries)) > len(entries)
    if not entries or not (is_in_place or is_numbered):
        return None
    tasks = nest_by_number(entries)
    put_in_order([task] for task in tasks)
    return make_checklist_plan("OpenSpec", document, path, tasks, entries)


def _is_numbered_by_heading(task: PlannedTask) -> bool:
    """Return whether a task is numbered like 2.1 under a heading like "2. Checkout"."""
    return any(
        not group.name.prefix_word and task.name.number.startswith(f"{group.name.number}.")
        for group in task.parent_groups()
    )
