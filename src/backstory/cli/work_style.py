"""Printing tasks and captures, as text or as JSON."""

from typing import Any

import click

from backstory.actions.boards import TaskDetails
from backstory.cli.shared import print_json, to_jsonable
from backstory.render.work import format_capture_lines, format_task_lines
from backstory.work.views import Capture, Task


def task_to_json(task: Task) -> dict[str, Any]:
    return {"kind": "task", **to_jsonable(task)}


def print_task_result(task: Task, as_json: bool, text: str) -> None:
    if as_json:
        print_json(task_to_json(task))
    else:
        click.echo(text)


def print_task_or_capture(
    entry: TaskDetails | Capture, *, as_json: bool, stale_warning: str = ""
) -> None:
    if isinstance(entry, Capture):
        if as_json:
            print_json({"kind": "capture", **to_jsonable(entry), "stale": stale_warning})
        else:
            click.echo("\n".join(format_capture_lines(entry, stale_warning)))
    elif as_json:
        more = to_jsonable(entry)
        print_json(
            task_to_json(entry.task) | {key: one for key, one in more.items() if key != "task"}
        )
    else:
        click.echo("\n".join(format_task_lines(entry)))
