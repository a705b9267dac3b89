"""`add`, `next`, `done`, `block` and `task`."""

from collections.abc import Callable, Sequence
from typing import Any

import click

from backstory.api.tasks import FinishResult
from backstory.cli.shared import (
    F,
    GlobalOptions,
    cli_command,
    make_group,
    open_backstory,
    print_json,
    to_jsonable,
)
from backstory.render.tasks import (
    format_capture_lines,
    format_task_cancelled,
    format_task_done,
    format_task_lines,
    format_task_row,
)
from backstory.tasks.changes import Assignment
from backstory.tasks.entries import TASK_STATES
from backstory.tasks.fields import FIELDS, LISTS, Field
from backstory.tasks.model import Capture, Task
from backstory.tasks.queries import TaskDetails

# Printing tasks and captures, as text or as JSON.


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


# `--help` lists these first, and then the other fields in the order of their table.
_FIRST_IN_HELP = ("priority", "type", "notes", "check", "tags", "depends_on", "criteria")
_DESCRIBING = [
    FIELDS[name] for name in dict.fromkeys([*_FIRST_IN_HELP, *FIELDS]) if name != "title"
]


def _option(field: Field) -> Callable[[F], F]:
    """Return the option that sets a field, or adds to it if it is a list."""
    option = field.option
    help = f"{option.help} Repeatable." if field.is_list else option.help
    return click.option(
        *option.flags, field.name, multiple=field.is_list, metavar=option.metavar, help=help
    )


def _describing(function: F) -> F:
    for field in reversed(_DESCRIBING):
        function = _option(field)(function)
    return function


def _removing(function: F) -> F:
    for field in reversed(_DESCRIBING):
        if field.is_list:
            function = click.option(
                field.option.remove_flag,
                f"remove_{field.name}",
                multiple=True,
                metavar=field.option.metavar,
                help=f"Take away one that {field.option.flags[0]} gave. Repeatable.",
            )(function)
    return function


priority_option = _option(FIELDS["priority"])
reason_option = click.option("--reason", default="", metavar="TEXT", help="Why, for the Log.")


@cli_command("add")
@click.argument("title", nargs=-1, required=True)
@_describing
@click.option("--step", "steps", multiple=True, metavar="TEXT", help="A step, in order.")
def add(shared: GlobalOptions, title: tuple[str, ...], notes: str | None, **given: Any) -> None:
    """Add a task.

    \b
    backstory add "Export invoices" -p high --file src/export.py --depends-on "Design the schema"
    """
    task = open_backstory(shared).tasks.add(" ".join(title), notes=notes or "", **given)
    print_task_result(task, shared.json, f"Added to {task.project}:\n{format_task_row(task)}")


@cli_command("next")
@click.argument("name", metavar="[PROJECT]", required=False)
@click.option("--peek", is_flag=True, help="Only look, and claim nothing.")
def next_task(shared: GlobalOptions, name: str | None, peek: bool) -> None:
    """Claim the best task that is ready, and print its work package.

    A session that holds a task gets that one again.

    \b
    backstory next --peek
    """
    _print_assignment(open_backstory(shared, name).tasks.next(peek=peek), shared)


def _print_assignment(assignment: Assignment, shared: GlobalOptions) -> None:
    if shared.json:
        print_json(assignment)
    else:
        is_only_shown = assignment.task and not assignment.claimed
        remark = "\n\nThis was only a look. `backstory next` claims it." if is_only_shown else ""
        click.echo((assignment.package or assignment.reason) + remark)


@cli_command("done")
@click.argument("task", required=False)
@click.option("--decision", "decisions", multiple=True, metavar="TEXT", help="Repeatable.")
@click.option(
    "--pattern",
    "patterns",
    multiple=True,
    metavar="TEXT",
    help="A way to do things, kept as a fact.",
)
@click.option(
    "--learning",
    "learnings",
    multiple=True,
    metavar="TEXT",
    help="Something found out, kept as a fact.",
)
@click.option(
    "--topic", "topics", multiple=True, metavar="TOPIC", help="What those facts are about."
)
@click.option("--notes", "--note", default="", metavar="TEXT", help="How it turned out.")
@click.option("--verified", is_flag=True, help="Say that it was checked, whatever was observed.")
@click.option("--verification", default="", metavar="TEXT", help="How it was checked.")
@click.option("--file", "files", multiple=True, metavar="PATH", help="A file that was changed.")
@click.option("--commit", "commits", multiple=True, metavar="ID", help="A commit that was made.")
@click.option("--no-git", is_flag=True, help="Take no files or commits from git.")
@click.option("--force", is_flag=True, help="Even with open steps or dependencies.")
def done(shared: GlobalOptions, task: str | None, no_git: bool, **given: Any) -> None:
    """Finish a task, and see what that unblocks.

    Without TASK, it is the one that this session holds. Files and commits come from git unless
    you give some.

    \b
    backstory done k3f9 --verified --decision "Money is stored as integer cents"
    """
    finished = open_backstory(shared).tasks.done(task, from_git=not no_git, **given)
    _print_finished(finished, shared, format_task_done(finished, len(given["decisions"])))


def _print_finished(finished: FinishResult, shared: GlobalOptions, text: str) -> None:
    if shared.json:
        others = {
            "unblocked": [task.id for task in finished.unblocked],
            "facts": [one.ref for one in finished.facts],
        }
        print_json(task_to_json(finished.task) | others)
    else:
        click.echo(text)


def reason_of(words: Sequence[str], option: str) -> str:
    if bool(words) == bool(option):
        raise click.UsageError("Name what is blocked, then give the reason or --reason.")
    return option or " ".join(words)


@cli_command("block")
@click.argument("task")
@click.argument("words", metavar="REASON", nargs=-1)
@reason_option
def block(shared: GlobalOptions, task: str, words: tuple[str, ...], reason: str) -> None:
    """Say why a task cannot go on. It stays blocked until `task unblock`.

    \b
    backstory block k3f9 "Waiting for sandbox access"
    """
    blocked = open_backstory(shared).tasks.block(task, reason_of(words, reason))
    print_task_result(blocked, shared.json, f"Blocked:\n{format_task_row(blocked)}")


task_group = make_group("task", "Show, edit, start, release, unblock, cancel or reopen a task.")
for also_here in (add, block, done):
    task_group.add_command(also_here)


@cli_command("show", task_group)
@click.argument("task")
def show(shared: GlobalOptions, task: str) -> None:
    """All of a task, with its decisions, its attempts and its history."""
    print_task_or_capture(
        open_backstory(shared).tasks.get(task, with_record=True), as_json=shared.json
    )


@cli_command("edit", task_group)
@click.argument("task")
@_option(FIELDS["title"])
@click.option("--state", "--status", metavar="STATE", help=f"{', '.join(TASK_STATES)}.")
@reason_option
@_describing
@_removing
@click.option("--clear", multiple=True, type=click.Choice(LISTS), help="Empty this list first.")
def edit(shared: GlobalOptions, task: str, **given: Any) -> None:
    """Change a task. What you give for a list is added to it.

    \b
    backstory task edit k3f9 --priority critical --tag billing --remove-dependency 7d90
    """
    if all(value in (None, ()) for name, value in given.items() if name != "reason"):
        raise click.UsageError("Say what to change.")
    add = {name: given.pop(name) for name in LISTS}
    remove = {name: given.pop(f"remove_{name}") for name in LISTS}
    edited = open_backstory(shared).tasks.edit(task, add=add, remove=remove, **given)
    print_task_result(edited, shared.json, f"Edited:\n{format_task_row(edited, with_state=True)}")


@cli_command("start", task_group)
@click.argument("task")
def start(shared: GlobalOptions, task: str) -> None:
    """Claim this task, and print its work package."""
    _print_assignment(open_backstory(shared).tasks.start(task), shared)


@cli_command("release", task_group)
@click.argument("task", required=False)
def release(shared: GlobalOptions, task: str | None) -> None:
    """Give a task back, whichever session holds it."""
    released = open_backstory(shared).tasks.release(task)
    print_task_result(released, shared.json, f"Released:\n{format_task_row(released)}")


@cli_command("unblock", task_group)
@click.argument("task")
def unblock(shared: GlobalOptions, task: str) -> None:
    """Lift a block."""
    unblocked = open_backstory(shared).tasks.unblock(task)
    print_task_result(unblocked, shared.json, f"Unblocked:\n{format_task_row(unblocked)}")


@cli_command("cancel", task_group)
@click.argument("task")
@reason_option
def cancel(shared: GlobalOptions, task: str, reason: str) -> None:
    """Drop a task. Those that depend on it stop waiting for it."""
    finished = open_backstory(shared).tasks.cancel(task, reason)
    _print_finished(finished, shared, format_task_cancelled(finished))


@cli_command("reopen", task_group)
@click.argument("task")
@reason_option
def reopen(shared: GlobalOptions, task: str, reason: str) -> None:
    """Make a finished task TODO again."""
    reopened = open_backstory(shared).tasks.reopen(task, reason)
    print_task_result(reopened, shared.json, f"Reopened:\n{format_task_row(reopened)}")
