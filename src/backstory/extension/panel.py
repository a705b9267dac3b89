"""The status line, the widget of the active task, and `/memory`."""

from typing import Any

from backstory.actions.library import Backstory
from backstory.base.errors import AccessDenied
from backstory.base.text import shorten_line
from backstory.render.projects import format_project_and_file
from backstory.render.status import format_status_lines
from backstory.render.work import format_id_and_title, format_task_steps
from backstory.work.views import Task
from backstory.work.vocabulary import FINISHED_STATES

_STEPS_SHOWN = 3


def _active(memory: Backstory, tasks: list[Task]) -> Task | None:
    """The session's own, or else one in progress that no other session holds."""
    begun = [one for one in tasks if one.status == "in_progress"]
    held = [one for one in begun if one.claimed_by == memory.session]
    return next(iter(held or [one for one in begun if not one.claimed_by]), None)


def build_panel(memory: Backstory) -> dict[str, Any]:
    if not memory.is_on:
        return {}
    board = memory.tasks.board(states=["TODO", "NEXT", "BLOCKED"])
    status = [f"backstory: {shorten_line(board.project, 40)}{' (guessed)' * (not board.confirmed)}"]
    status += [f"{board.total:,} open"] * bool(board.total)
    widget = []
    if task := _active(memory, board.tasks):
        widget.append(format_id_and_title(task) + f" [{task.progress}]" * bool(task.progress))
        steps = [one for one in task.steps if one.state not in FINISHED_STATES][:_STEPS_SHOWN]
        widget += [f"  {one.state} {shorten_line(one.title, 80)}" for one in steps]
    return {"status": " · ".join(status), "widget": widget}


def build_memory_overview(memory: Backstory) -> dict[str, Any]:
    if not memory.is_on:
        raise AccessDenied("Backstory is off. /org on brings it back.")
    current, status = memory.projects.current(), memory.status()
    lines = [format_project_and_file(current), ""]
    task = _active(memory, memory.tasks.board(states=["NEXT"]).tasks)
    lines += [format_task_steps(task), ""] if task and task.steps else []
    return {"said": "\n".join([*lines, *format_status_lines(status)])}
