"""`add`, `next`, `done`, `block` and `task`."""

from collections.abc import Callable, Sequence
from typing import Any

import click

from backstory.actions.claiming import Assignment
from backstory.actions.tasks import Finished
from backstory.cli.shared import F, Shared, command, group, opened, print_json
from backstory.cli.work_style import print_entry, report, task_json
from backstory.render.finished import cancelled_text, done_text
from backstory.render.work import task_line
from backstory.work.fields import FIELDS, LISTS, Field
from backstory.work.vocabulary import STATES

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


@command("add")
@click.argument("title", nargs=-1, required=True)
@_describing
@click.option("--step", "steps", multiple=True, metavar="TEXT", help="A step, in order.")
def add(shared: Shared, title: tuple[str, ...], notes: str | None, **given: Any) -> None:
    """Add a task.

    \b
    backstory add "Export invoices" -p high --file src/export.py --depends-on "Design the schema"
    """
    task = opened(shared).tasks.add(" ".join(title), notes=notes or "", **given)
    report(task, shared.json, f"Added to {task.project}:\n{task_line(task)}")


@command("next")
@click.argument("name", metavar="[PROJECT]", required=False)
@click.option("--peek", is_flag=True, help="Only look, and claim nothing.")
def next_task(shared: Shared, name: str | None, peek: bool) -> None:
    """Claim the best task that is ready, and print its work package.

    A session that holds a task gets that one again.

    \b
    backstory next --peek
    """
    _print_assignment(opened(shared, name).tasks.next(peek=peek), shared)


def _print_assignment(assignment: Assignment, shared: Shared) -> None:
    if shared.json:
        print_json(assignment)
    else:
        is_only_shown = assignment.task and not assignment.claimed
        remark = "\n\nThis was only a look. `backstory next` claims it." if is_only_shown else ""
        click.echo((assignment.package or assignment.reason) + remark)


@command("done")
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
def done(shared: Shared, task: str | None, no_git: bool, **given: Any) -> None:
    """Finish a task, and see what that unblocks.

    Without TASK, it is the one that this session holds. Files and commits come from git unless
    you give some.

    \b
    backstory done k3f9 --verified --decision "Money is stored as integer cents"
    """
    finished = opened(shared).tasks.done(task, from_git=not no_git, **given)
    _print_finished(finished, shared, done_text(finished, len(given["decisions"])))


def _print_finished(finished: Finished, shared: Shared, text: str) -> None:
    if shared.json:
        others = {
            "unblocked": [task.id for task in finished.unblocked],
            "facts": [one.ref for one in finished.facts],
        }
        print_json(task_json(finished.task) | others)
    else:
        click.echo(text)


def reason_of(words: Sequence[str], option: str) -> str:
    if bool(words) == bool(option):
        raise click.UsageError("Name what is blocked, then give the reason or --reason.")
    return option or " ".join(words)


@command("block")
@click.argument("task")
@click.argument("words", metavar="REASON", nargs=-1)
@reason_option
def block(shared: Shared, task: str, words: tuple[str, ...], reason: str) -> None:
    """Say why a task cannot go on. It stays blocked until `task unblock`.

    \b
    backstory block k3f9 "Waiting for sandbox access"
    """
    blocked = opened(shared).tasks.block(task, reason_of(words, reason))
    report(blocked, shared.json, f"Blocked:\n{task_line(blocked)}")


task_group = group("task", "Show, edit, start, release, unblock, cancel or reopen a task.")
for also_here in (add, block, done):
    task_group.add_command(also_here)


@command("show", task_group)
@click.argument("task")
def show(shared: Shared, task: str) -> None:
    """All of a task, with its decisions, its attempts and its history."""
    print_entry(opened(shared).tasks.get(task, with_record=True), as_json=shared.json)


@command("edit", task_group)
@click.argument("task")
@_option(FIELDS["title"])
@click.option("--state", "--status", metavar="STATE", help=f"{', '.join(STATES)}.")
@reason_option
@_describing
@_removing
@click.option("--clear", multiple=True, type=click.Choice(LISTS), help="Empty this list first.")
def edit(shared: Shared, task: str, **given: Any) -> None:
    """Change a task. What you give for a list is added to it.

    \b
    backstory task edit k3f9 --priority critical --tag billing --remove-dependency 7d90
    """
    if all(value in (None, ()) for name, value in given.items() if name != "reason"):
        raise click.UsageError("Say what to change.")
    add = {name: given.pop(name) for name in LISTS}
    remove = {name: given.pop(f"remove_{name}") for name in LISTS}
    edited = opened(shared).tasks.edit(task, add=add, remove=remove, **given)
    report(edited, shared.json, f"Edited:\n{task_line(edited, with_state=True)}")


@command("start", task_group)
@click.argument("task")
def start(shared: Shared, task: str) -> None:
    """Claim this task, and print its work package."""
    _print_assignment(opened(shared).tasks.start(task), shared)


@command("release", task_group)
@click.argument("task", required=False)
def release(shared: Shared, task: str | None) -> None:
    """Give a task back, whichever session holds it."""
    released = opened(shared).tasks.release(task)
    report(released, shared.json, f"Released:\n{task_line(released)}")


@command("unblock", task_group)
@click.argument("task")
def unblock(shared: Shared, task: str) -> None:
    """Lift a block."""
    unblocked = opened(shared).tasks.unblock(task)
    report(unblocked, shared.json, f"Unblocked:\n{task_line(unblocked)}")


@command("cancel", task_group)
@click.argument("task")
@reason_option
def cancel(shared: Shared, task: str, reason: str) -> None:
    """Drop a task. Those that depend on it stop waiting for it."""
    finished = opened(shared).tasks.cancel(task, reason)
    _print_finished(finished, shared, cancelled_text(finished))


@command("reopen", task_group)
@click.argument("task")
@reason_option
def reopen(shared: Shared, task: str, reason: str) -> None:
    """Make a finished task TODO again."""
    reopened = opened(shared).tasks.reopen(task, reason)
    report(reopened, shared.json, f"Reopened:\n{task_line(reopened)}")
