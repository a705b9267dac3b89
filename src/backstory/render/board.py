"""The board, as a list or a flowchart."""

import re
from collections.abc import Iterator
from itertools import groupby

from backstory.actions.boards import TaskListing
from backstory.base.text import pluralize, shorten_line
from backstory.render.work import format_project_title, format_section_lines, format_task_row
from backstory.work.views import Task

_STYLES = {
    "in_progress": "fill:#fff3bf,color:#000",
    "ready": "fill:#d0ebff,color:#000",
    "waiting": "fill:#f8f9fa,color:#000",
    "blocked": "fill:#ffc9c9,color:#000",
    "done": "fill:#d3f9d8,color:#000",
    "cancelled": "fill:#dee2e6,color:#666",
}


def _rest(listing: TaskListing) -> str:
    rest = listing.total - len(listing.tasks)
    return f"… and {rest:,} more. Use a filter, --limit or --all." if rest else ""


def format_board_lines(listing: TaskListing, by_level: bool) -> Iterator[str]:
    by_id = {task.id: task for task in listing.tasks}
    tasks = [by_id[id] for id in listing.order]

    def heading(task: Task) -> str:
        if not by_level:
            return task.status.replace("_", " ").capitalize()
        level = listing.levels[task.id]
        return "In or behind a cycle" if level is None else f"Level {level}"

    if by_level:
        tasks.sort(key=lambda task: ((level := listing.levels[task.id]) is None, level))
    yield f"{format_project_title(listing.project, listing.confirmed)}: {pluralize(listing.total, 'task')}"
    for title, same in groupby(tasks, heading):
        yield from format_section_lines(
            title, [format_task_row(task, with_state=by_level) for task in same]
        )
    if rest := _rest(listing):
        yield f"\n{rest}"


def format_mermaid_lines(listing: TaskListing) -> Iterator[str]:
    """Nodes are numbered and signs are written as entities, so that no title is read as syntax."""
    nodes = {task.id: f"t{number}" for number, task in enumerate(listing.tasks, 1)}
    yield "flowchart TD"
    for task in listing.tasks:
        label = re.sub(
            r"[^\w ,.…'/?!-]", lambda sign: f"#{ord(sign[0])};", shorten_line(task.title, 60)
        )
        yield f'    {nodes[task.id]}["{label or " "}"]:::{task.status}'
    for task in listing.tasks:
        yield from (
            f"    {nodes[id]} --> {nodes[task.id]}" for id in task.depends_on if id in nodes
        )
    for status in dict.fromkeys(task.status for task in listing.tasks):
        yield f"    classDef {status} {_STYLES[status]}"
    if rest := _rest(listing):
        yield f"    %% {rest}"
