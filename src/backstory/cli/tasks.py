"""Tasks and their steps.

`status`, `board`, `add`, `next`, `done`, `block`, `task`, `ingest`, `plan`, `steps` and `step`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import click

from backstory.cli.shared import (
    OPTION_RULES,
    F,
    GlobalOptions,
    as_typed_option,
    cli_command,
    combine_options,
    make_group,
    open_backstory,
    print_json,
    print_lines,
    print_result,
    refuse_global_options,
    to_jsonable,
)
from backstory.core.errors import NoMatch
from backstory.render import style
from backstory.render.tasks import (
    format_board_lines,
    format_ingest_lines,
    format_mermaid_lines,
    format_task_cancelled,
    format_task_done,
    format_task_lines,
    format_task_row,
    format_task_steps,
)
from backstory.tasks.entries import TASK_STATES
from backstory.tasks.fields import FIELDS, LISTS, Field

if TYPE_CHECKING:
    from backstory.api.status import DayCosts
    from backstory.api.tasks import FinishResult, StepResult
    from backstory.tasks.changes import Assignment
    from backstory.tasks.model import Task
    from backstory.tasks.queries import TaskDetails


_DEFAULT_LIMIT = 50
# `--help` lists these first, and then the other fields in the order of their table.
_FIRST_IN_HELP = ("priority", "type", "notes", "check", "tags", "depends_on", "criteria")
_OPTION_FIELDS = [
    FIELDS[name] for name in dict.fromkeys([*_FIRST_IN_HELP, *FIELDS]) if name != "title"
]


def _field_option(field: Field) -> Callable[[F], F]:
    """Return the option that sets a field, or adds to it if it is a list."""
    option = field.option
    help = f"{option.help} Repeatable." if field.is_list else option.help
    return click.option(
        *option.flags, field.name, multiple=field.is_list, metavar=option.metavar, help=help
    )


def _remove_option(field: Field) -> Callable[[F], F]:
    """Return the option that removes an item from a list field."""
    option = field.option
    help = f"Take away one that {option.flags[0]} gave. Repeatable."
    return click.option(
        option.remove_flag, f"remove_{field.name}", multiple=True, metavar=option.metavar, help=help
    )


_field_options = combine_options(*map(_field_option, _OPTION_FIELDS))
_reason_option = click.option("--reason", default="", metavar="TEXT", help="Why, for the Log.")


@cli_command("status")
@click.argument("name", metavar="[PROJECT]", required=False)
@click.option("--costs", is_flag=True, help="Only the model's tokens and cost, day by day.")
def status(options: GlobalOptions, name: str | None, costs: bool) -> None:
    """Show where the work stands, and what to do next."""
    memory = open_backstory(options, name)
    if costs:
        if name:
            raise click.UsageError(f"{OPTION_RULES['status --costs'].reason} Leave out PROJECT.")
        refuse_global_options(options, "status --costs")
        _print_costs(options, memory.costs())
    elif options.json:
        print_json(memory.status())
    else:
        from backstory.render.status import format_status_lines

        print_lines(format_status_lines(memory.status()))


@cli_command("board")
@click.argument("name", metavar="[PROJECT]", required=False)
@click.option(
    "--state",
    "--status",
    "states",
    multiple=True,
    metavar="STATE",
    help="TODO, NEXT, BLOCKED, DONE, CANCELLED; ready, waiting, open, due, review, archived. "
    "Repeatable.",
)
@click.option("--tag", "tags", multiple=True, metavar="TAG", help="Repeatable: it must have all.")
@click.option("--type", metavar="TYPE", help="Only this type, such as research.")
@click.option("--priority", "-p", metavar="P", help="Only this priority, such as high or B.")
@click.option(
    "--limit", type=click.IntRange(1), metavar="N", help=f"Default {_DEFAULT_LIMIT}; none for JSON."
)
@click.option("--all", "no_limit", is_flag=True, help="No limit.")
@click.option("--levels", "--by-level", is_flag=True, help="Group by dependency level.")
@click.option("--graph", is_flag=True, help="Print the dependencies as a Mermaid flowchart.")
def board(
    options: GlobalOptions,
    name: str | None,
    limit: int | None,
    no_limit: bool,
    levels: bool,
    graph: bool,
    **filters: Any,
) -> None:
    """List a project's tasks, the most urgent first.

    \b
    backstory board --state open --tag billing
    backstory board --graph
    """
    if no_limit:
        limit = None
    elif limit is None and not options.json:
        limit = _DEFAULT_LIMIT
    listing = open_backstory(options, name).tasks.board(limit=limit, **filters)
    if not options.json:
        print_lines(format_mermaid_lines(listing) if graph else format_board_lines(listing, levels))
        return
    tasks = [to_jsonable(task) | {"level": listing.levels[task.id]} for task in listing.tasks]
    record = {"project": listing.project, "confirmed": listing.confirmed, "total": listing.total}
    record["tasks"] = tasks
    if graph:
        record["graph"] = "\n".join(format_mermaid_lines(listing))
    print_json(record)


@cli_command("add")
@click.argument("title", nargs=-1, required=True)
@_field_options
@click.option("--step", "steps", multiple=True, metavar="TEXT", help="A step, in order.")
@as_typed_option
def add(options: GlobalOptions, title: tuple[str, ...], notes: str | None, **fields: Any) -> None:
    """Add a task.

    \b
    backstory add "Export invoices" -p high --file src/export.py --depends-on "Design the schema"
    """
    task = open_backstory(options).tasks.add(" ".join(title), notes=notes or "", **fields)
    print_task_result(options, task, f"Added to {task.project}:\n{format_task_row(task)}")


@cli_command("next")
@click.argument("name", metavar="[PROJECT]", required=False)
@click.option("--peek", is_flag=True, help="Only look, and claim nothing.")
def next_task(options: GlobalOptions, name: str | None, peek: bool) -> None:
    """Claim the best task that is ready, and print its work package.

    A session that holds a task gets that one again.

    \b
    backstory next --peek
    """
    _print_assignment(options, open_backstory(options, name).tasks.next(peek=peek))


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
@as_typed_option
def done(options: GlobalOptions, task: str | None, no_git: bool, **outcome: Any) -> None:
    """Finish a task, and see what that unblocks.

    Without TASK, it is the one that this session holds. Files and commits come from git unless
    you give some.

    \b
    backstory done k3f9 --verified --decision "Money is stored as integer cents"
    """
    result = open_backstory(options).tasks.done(task, from_git=not no_git, **outcome)
    _print_finish_result(options, result, format_task_done(result, len(outcome["decisions"])))


@cli_command("block")
@click.argument("task", required=False)
@click.argument("words", metavar="REASON", nargs=-1)
@_reason_option
@as_typed_option
def block(options: GlobalOptions, task: str | None, words: tuple[str, ...], reason: str) -> None:
    """Say why a task cannot go on. It stays blocked until `task unblock`.

    Without TASK, it is the one that this session holds. Give the reason in quotes then.

    \b
    backstory block k3f9 "Waiting for sandbox access"
    """
    memory = open_backstory(options)
    # A lone argument is the reason, unless it names a task or is one word, like a mistyped id.
    if task and len(task.split()) > 1 and not (words or reason):
        try:
            memory.tasks.get(task)
        except NoMatch:
            reason, task = task, None
    blocked = memory.tasks.block(task, _require_reason(words, reason))
    print_task_result(options, blocked, f"Blocked:\n{format_task_row(blocked)}")


task_group = make_group("task", "Show, edit, start, release, unblock, cancel or reopen a task.")
task_group.add_command(add)
task_group.add_command(block)
task_group.add_command(done)


@cli_command("show", task_group)
@click.argument("task")
def show_task(options: GlobalOptions, task: str) -> None:
    """All of a task, with its decisions, its attempts and its history."""
    print_task_details(options, open_backstory(options).tasks.get(task, with_record=True))


@cli_command("edit", task_group)
@click.argument("task")
@_field_option(FIELDS["title"])
@click.option("--state", "--status", metavar="STATE", help=f"{', '.join(TASK_STATES)}.")
@_reason_option
@_field_options
@combine_options(*(_remove_option(field) for field in _OPTION_FIELDS if field.is_list))
@click.option("--clear", multiple=True, type=click.Choice(LISTS), help="Empty this list first.")
@as_typed_option
def edit_task(options: GlobalOptions, task: str, reason: str, **changes: Any) -> None:
    """Change a task. What you give for a list is added to it.

    \b
    backstory task edit k3f9 --priority critical --tag billing --remove-dependency 7d90
    """
    if all(value in (None, ()) for value in changes.values()):
        raise click.UsageError("Say what to change.")
    additions = {name: changes.pop(name) for name in LISTS}
    removals = {name: changes.pop(f"remove_{name}") for name in LISTS}
    tasks = open_backstory(options).tasks
    edited = tasks.edit(task, add=additions, remove=removals, reason=reason, **changes)
    print_task_result(options, edited, f"Edited:\n{format_task_row(edited, with_state=True)}")


@cli_command("start", task_group)
@click.argument("task")
def start_task(options: GlobalOptions, task: str) -> None:
    """Claim this task, and print its work package."""
    _print_assignment(options, open_backstory(options).tasks.start(task))


@cli_command("release", task_group)
@click.argument("task", required=False)
def release_task(options: GlobalOptions, task: str | None) -> None:
    """Give a task back, whichever session holds it."""
    released = open_backstory(options).tasks.release(task)
    print_task_result(options, released, f"Released:\n{format_task_row(released)}")


@cli_command("unblock", task_group)
@click.argument("task")
def unblock_task(options: GlobalOptions, task: str) -> None:
    """Lift a block."""
    unblocked = open_backstory(options).tasks.unblock(task)
    print_task_result(options, unblocked, f"Unblocked:\n{format_task_row(unblocked)}")


@cli_command("cancel", task_group)
@click.argument("task")
@_reason_option
@as_typed_option
def cancel_task(options: GlobalOptions, task: str, reason: str) -> None:
    """Drop a task. Those that depend on it stop waiting for it."""
    result = open_backstory(options).tasks.cancel(task, reason)
    _print_finish_result(options, result, format_task_cancelled(result))


@cli_command("delete", task_group)
@click.argument("task")
def delete_task(options: GlobalOptions, task: str) -> None:
    """Delete a task, here and on your other machines. Its lines in the Log stay."""
    deleted = open_backstory(options).tasks.delete(task)
    print_task_result(options, deleted, f"Deleted:\n{format_task_row(deleted)}")


@cli_command("reopen", task_group)
@click.argument("task")
@_reason_option
@as_typed_option
def reopen_task(options: GlobalOptions, task: str, reason: str) -> None:
    """Make a finished task TODO again."""
    reopened = open_backstory(options).tasks.reopen(task, reason)
    print_task_result(options, reopened, f"Reopened:\n{format_task_row(reopened)}")


@cli_command("ingest")
@click.argument("plan", nargs=-1, required=True, metavar="PLAN...")
@click.option("--turn", type=int, metavar="N", help="Of a session's plans, the one in this turn.")
@click.option("--dry-run", "--preview", is_flag=True, help="Show the result, and write nothing.")
@click.option("--prune", is_flag=True, help="Cancel open tasks that are no longer in the plan.")
@as_typed_option
def ingest(
    options: GlobalOptions, plan: tuple[str, ...], turn: int | None, dry_run: bool, prune: bool
) -> None:
    """Turn plans into tasks: Markdown files, folders of them, or an agent's plan in a session.

    Run it again when a plan changes.

    \b
    backstory ingest PLAN.md --dry-run
    """
    result = open_backstory(options).tasks.ingest(*plan, turn=turn, dry_run=dry_run, prune=prune)
    if options.json:
        record = to_jsonable(result)
        changes = record.pop("changes")
        for task in record["tasks"]:
            task["change"] = changes[task["id"]]
        print_json(record)
    else:
        print_lines(format_ingest_lines(result, prune))


@cli_command("plan")
@click.argument("title", nargs=-1, required=True)
@click.option("--step", "steps", multiple=True, required=True, metavar="TEXT", help="In order.")
@click.option("--body", "--notes", default="", metavar="TEXT", help="What it is about.")
@click.option("--tag", "tags", multiple=True, metavar="TAG", help="Repeatable.")
@_field_option(FIELDS["priority"])
@as_typed_option
def plan(
    options: GlobalOptions, title: tuple[str, ...], steps: tuple[str, ...], body: str, **fields: Any
) -> None:
    """Add a task with ordered steps, or revise those of the open task with this title.

    \b
    backstory plan "Ship authentication" --step Analyze --step Implement --step Verify
    """
    task = open_backstory(options).plans.plan(" ".join(title), steps, notes=body, **fields)
    print_task_result(options, task, format_task_steps(task))


@cli_command("steps")
@click.argument("task", required=False)
def list_steps(options: GlobalOptions, task: str | None) -> None:
    """List a task's steps.

    \b
    backstory steps "Ship authentication"
    """
    details = open_backstory(options).tasks.get(task)
    print_task_result(options, details.task, format_task_steps(details.task))


step_group = make_group(
    "step",
    "Start, complete, block, cancel, reopen or add a step.\n\n"
    "STEP is its id, title or number, or `next` for the first that is not finished.",
)


@cli_command("start", step_group)
@click.argument("task", required=False)
@click.argument("step", default="next")
def start_step(options: GlobalOptions, task: str | None, step: str) -> None:
    """Start a step, or take up a blocked one again."""
    task = None if task == "next" else task  # `step start next` means the claimed task's next step.
    _print_step_result(options, open_backstory(options).plans.start_step(task, step))


@cli_command("complete", step_group)
@click.argument("task", required=False)
@click.argument("step", default="next")
@click.option("--verification", default="", metavar="TEXT", help="How it was checked.")
@as_typed_option
def complete_step(options: GlobalOptions, task: str | None, step: str, verification: str) -> None:
    """Finish a step."""
    task = None if task == "next" else task  # As in `step start`.
    result = open_backstory(options).plans.complete_step(task, step, verification=verification)
    _print_step_result(options, result)


@cli_command("block", step_group)
@click.argument("task")
@click.argument("step")
@click.argument("words", metavar="REASON", nargs=-1)
@_reason_option
@as_typed_option
def block_step(
    options: GlobalOptions, task: str, step: str, words: tuple[str, ...], reason: str
) -> None:
    """Say why a step cannot go on. When it is due, its task is blocked too."""
    result = open_backstory(options).plans.block_step(task, step, _require_reason(words, reason))
    _print_step_result(options, result)


@cli_command("cancel", step_group)
@click.argument("task")
@click.argument("step")
@_reason_option
@as_typed_option
def cancel_step(options: GlobalOptions, task: str, step: str, reason: str) -> None:
    """Drop a step. It then counts as finished, as it does in Org."""
    _print_step_result(options, open_backstory(options).plans.cancel_step(task, step, reason))


@cli_command("reopen", step_group)
@click.argument("task")
@click.argument("step")
def reopen_step(options: GlobalOptions, task: str, step: str) -> None:
    """Make a finished step TODO again."""
    _print_step_result(options, open_backstory(options).plans.reopen_step(task, step))


@cli_command("add", step_group)
@click.argument("task")
@click.argument("title", nargs=-1, required=True)
@click.option("--after", metavar="STEP", help="Put it straight after this one.")
@click.option("--before", metavar="STEP", help="Put it straight before this one.")
@as_typed_option
def add_step(options: GlobalOptions, task: str, title: tuple[str, ...], **position: Any) -> None:
    """Add a step, at the end unless you say where."""
    result = open_backstory(options).plans.add_step(task, " ".join(title), **position)
    _print_step_result(options, result)


def print_task_result(options: GlobalOptions, task: Task, text: str, **extra_keys: object) -> None:
    """Print the task and `extra_keys` as JSON if `--json` was given, and otherwise print `text`."""
    print_result(options, {"kind": "task", **to_jsonable(task), **extra_keys}, text)


def print_task_details(options: GlobalOptions, details: TaskDetails) -> None:
    """Print a task with its decisions, attempts and history."""
    if options.json:
        record = to_jsonable(details)
        task = record.pop("task")
        print_json({"kind": "task", **task, **record})
    else:
        print_lines(format_task_lines(details))


def _print_assignment(options: GlobalOptions, assignment: Assignment) -> None:
    """Print a task's work package, or the reason why no task is ready."""
    text = assignment.package or assignment.reason
    if assignment.task and not assignment.claimed:
        text += "\n\nThis was only a look. `backstory next` claims it."
    print_result(options, assignment, text)


def _print_finish_result(options: GlobalOptions, result: FinishResult, text: str) -> None:
    """Print `text`, or as JSON the finished task with the tasks it unblocked and the new facts."""
    unblocked = [task.id for task in result.unblocked]
    facts = [fact.ref for fact in result.facts]
    print_task_result(options, result.task, text, unblocked=unblocked, facts=facts)


def _print_step_result(options: GlobalOptions, result: StepResult) -> None:
    """Print all the steps of a task, after a change to one of them."""
    print_task_result(options, result.task, format_task_steps(result.task), step=result.step)


def _print_costs(options: GlobalOptions, days: list[DayCosts]) -> None:
    """Print the model's calls, tokens and cost for each day, and their totals."""
    if options.json:
        print_json({"costs": days, "cost": round(sum(day.cost for day in days), 6)})
    elif days:
        _, *columns = zip(*days, strict=True)
        totals = ("total", *map(sum, columns))
        rows = [["day", "calls", "failed", "tokens in", "tokens out", "cost"]]
        for label, *counts, cost in (*days, totals):
            rows.append([str(label), *(f"{count:,}" for count in counts), f"${cost:.4f}"])
        click.echo(style.format_table(rows))
    else:
        click.echo("No model has been called.")


def _require_reason(words: Sequence[str], reason_option: str) -> str:
    """Return the reason for a block, given either as words or with `--reason`, but not both."""
    if bool(words) == bool(reason_option):
        raise click.UsageError("Name what is blocked, then give the reason or --reason.")
    return reason_option or " ".join(words)
