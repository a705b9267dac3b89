"""Cursor's plans, whose tasks are the `todos` in the front matter."""

import re
from pathlib import Path

from backstory.tasks.entries import CANCELLED, DONE, lookup_state
from backstory.tasks.plans.details import PlanTaskDetails, TaskMention
from backstory.tasks.plans.leftovers import add_leftovers
from backstory.tasks.plans.markdown import MarkdownDocument
from backstory.tasks.plans.model import Plan, PlannedTask
from backstory.tasks.plans.titles import ParsedTitle


def read(document: MarkdownDocument, path: Path) -> Plan | None:
    """Return the plan of the `todos`, without the cancelled ones."""
    if not re.search(r"(?im)^todos *:", document.front_matter):
        return None
    from backstory.core import front_matter  # YAML is slow to import.

    todos = front_matter.parse_front_matter(document.front_matter, first_line=1).get("todos")
    tasks = list(filter(None, map(_read_todo, todos))) if isinstance(todos, list) else []
    if not tasks:
        return None
    plan = Plan(document.title, tasks, format="Cursor")
    add_leftovers(plan, document)
    return plan


def _read_todo(todo: object) -> PlannedTask | None:
    """Turn one of the `todos` into a task, or None if it is cancelled or has no text."""
    if not isinstance(todo, dict):
        return None
    values = {key.lower(): value for key, value in todo.items()}
    title = values.get("content")
    state = lookup_state(str(values.get("status")))
    if not isinstance(title, str) or not title.strip() or state == CANCELLED:
        return None
    details = PlanTaskDetails()
    dependencies = values.get("dependencies")
    if isinstance(dependencies, list):
        details.depends_on = [
            TaskMention(text, must_resolve=True) for text in dependencies if isinstance(text, str)
        ]
    todo_id = values.get("id")
    number = todo_id.lower() if isinstance(todo_id, str) else ""
    name = ParsedTitle(title.strip(), number=number, checked=state == DONE)
    return PlannedTask(name, details, line=1, group=None, is_list_item=True)
