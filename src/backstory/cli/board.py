"""`board`."""

import click

from backstory.api.status import DayCosts
from backstory.api.tasks import StepResult
from backstory.cli.shared import (
    GlobalOptions,
    cli_command,
    make_group,
    open_backstory,
    print_json,
    to_jsonable,
)
from backstory.cli.tasks import (
    print_task_result,
    priority_option,
    reason_of,
    reason_option,
    task_to_json,
)
from backstory.render import style
from backstory.render.status import format_status_lines
from backstory.render.tasks import (
    format_board_lines,
    format_ingest_lines,
    format_mermaid_lines,
    format_task_steps,
)

_SHOWN = 50


@cli_command("board")
@click.argument("name", metavar="[PROJECT]", required=False)
@click.option(
    "--state",
    "--status",
    "states",
    multiple=True,
    metavar="STATE",
    help="TODO, NEXT, BLOCKED, DONE, CANCELLED; ready, waiting, open, review. Repeatable.",
)
@click.option("--tag", "tags", multiple=True, metavar="TAG", help="Repeatable: it must have all.")
@click.option("--type", metavar="TYPE", help="Only this type, such as research.")
@click.option("--priority", "-p", metavar="P", help="Only this priority, such as high or B.")
@click.option(
    "--limit", type=click.IntRange(1), metavar="N", help=f"Default {_SHOWN}; none for JSON."
)
@click.option("--all", "is_whole", is_flag=True, help="No limit.")
@click.option("--levels", "--by-level", is_flag=True, help="Group by dependency level.")
@click.option("--graph", is_flag=True, help="Print the dependencies as a Mermaid flowchart.")
def board(
    shared: GlobalOptions,
    name: str | None,
    states: tuple[str, ...],
    tags: tuple[str, ...],
    type: str | None,
    priority: str | None,
    limit: int | None,
    is_whole: bool,
    levels: bool,
    graph: bool,
) -> None:
    """List a project's tasks, the most urgent first.

    \b
    backstory board --state open --tag billing
    backstory board --graph
    """
    limit = None if is_whole else limit or (None if shared.json else _SHOWN)
    listing = open_backstory(shared, name).tasks.board(
        states=states, tags=tags, type=type, priority=priority, limit=limit
    )
    if shared.json:
        tasks = [to_jsonable(task) | {"level": listing.levels[task.id]} for task in listing.tasks]
        about = {"project": listing.project, "confirmed": listing.confirmed, "total": listing.total}
        print_json(
            about
            | {"tasks": tasks}
            | ({"graph": "\n".join(format_mermaid_lines(listing))} if graph else {})
        )
    else:
        click.echo(
            "\n".join(
                format_mermaid_lines(listing) if graph else format_board_lines(listing, levels)
            )
        )


# `ingest`.


@cli_command("ingest")
@click.argument("plan", metavar="PLAN.md")
@click.option("--dry-run", "--preview", is_flag=True, help="Show the result, and write nothing.")
@click.option("--prune", is_flag=True, help="Cancel open tasks that are no longer in the plan.")
def ingest(shared: GlobalOptions, plan: str, dry_run: bool, prune: bool) -> None:
    """Turn a Markdown plan into tasks. Run it again when the plan changes.

    \b
    backstory ingest PLAN.md --dry-run
    """
    result = open_backstory(shared).tasks.ingest(plan, dry_run=dry_run, prune=prune)
    if shared.json:
        tasks = [to_jsonable(task) | {"change": result.changes[task.id]} for task in result.tasks]
        print_json(
            {key: v for key, v in to_jsonable(result).items() if key != "changes"}
            | {"tasks": tasks}
        )
    else:
        click.echo("\n".join(format_ingest_lines(result, prune)))


# `status`.


@cli_command("status")
@click.argument("name", metavar="[PROJECT]", required=False)
@click.option("--costs", is_flag=True, help="Only the model's tokens and cost, day by day.")
def status(shared: GlobalOptions, name: str | None, costs: bool) -> None:
    """Show where the work stands, and what to do next."""
    if costs:
        _print_costs(open_backstory(shared, name).costs(), as_json=shared.json)
    elif shared.json:
        print_json(open_backstory(shared, name).status())
    else:
        click.echo("\n".join(format_status_lines(open_backstory(shared, name).status())))


def _print_costs(days: list[DayCosts], *, as_json: bool) -> None:
    total = DayCosts._make(
        ["total", *(sum(column) for column in [*zip(*days, strict=True)][1:] or [()] * 5)]
    )
    rows = [(one.day, *(f"{n:,}" for n in one[1:-1]), f"${one.cost:.4f}") for one in (*days, total)]
    if as_json:
        print_json({"costs": days, "cost": round(total.cost, 6)})
    elif days:
        click.echo(
            style.format_table(
                [("day", "calls", "failed", "tokens in", "tokens out", "cost"), *rows]
            )
        )
    else:
        click.echo("No model has been called.")


# `plan`, `steps` and `step`.


@cli_command("plan")
@click.argument("title", nargs=-1, required=True)
@click.option("--step", "steps", multiple=True, required=True, metavar="TEXT", help="In order.")
@click.option("--body", "--notes", default="", metavar="TEXT", help="What it is about.")
@click.option("--tag", "tags", multiple=True, metavar="TAG", help="Repeatable.")
@priority_option
def plan(
    shared: GlobalOptions,
    title: tuple[str, ...],
    steps: tuple[str, ...],
    body: str,
    tags: tuple[str, ...],
    priority: str | None,
) -> None:
    """Add a task with ordered steps, or revise those of the open task with this title.

    \b
    backstory plan "Ship authentication" --step Analyze --step Implement --step Verify
    """
    task = open_backstory(shared).plans.plan(
        " ".join(title), steps, notes=body, tags=tags, priority=priority
    )
    print_task_result(task, shared.json, format_task_steps(task))


@cli_command("steps")
@click.argument("task", required=False)
def list_steps(shared: GlobalOptions, task: str | None) -> None:
    """List a task's steps.

    \b
    backstory steps "Ship authentication"
    """
    found = open_backstory(shared).tasks.get(task).task
    print_task_result(found, shared.json, format_task_steps(found))


step_group = make_group(
    "step",
    "Start, complete, block, cancel, reopen or add a step.\n\n"
    "STEP is its id, title or number, or `next` for the first that is not finished.",
)


def _print(changed: StepResult, shared: GlobalOptions) -> None:
    if shared.json:
        print_json(task_to_json(changed.task) | {"step": changed.step})
    else:
        click.echo(format_task_steps(changed.task))


def _task(given: str | None) -> str | None:
    """`step complete next` is about the task that the session holds."""
    return None if given == "next" else given


@cli_command("start", step_group)
@click.argument("task", required=False)
@click.argument("step", default="next")
def start(shared: GlobalOptions, task: str | None, step: str) -> None:
    """Start a step, or take up a blocked one again."""
    _print(open_backstory(shared).plans.start_step(_task(task), step), shared)


@cli_command("complete", step_group)
@click.argument("task", required=False)
@click.argument("step", default="next")
@click.option("--verification", default="", metavar="TEXT", help="How it was checked.")
def complete(shared: GlobalOptions, task: str | None, step: str, verification: str) -> None:
    """Finish a step."""
    _print(
        open_backstory(shared).plans.complete_step(_task(task), step, verification=verification),
        shared,
    )


@cli_command("block", step_group)
@click.argument("task")
@click.argument("step")
@click.argument("words", metavar="REASON", nargs=-1)
@reason_option
def block(shared: GlobalOptions, task: str, step: str, words: tuple[str, ...], reason: str) -> None:
    """Say why a step cannot go on. When it is due, its task is blocked too."""
    _print(open_backstory(shared).plans.block_step(task, step, reason_of(words, reason)), shared)


@cli_command("cancel", step_group)
@click.argument("task")
@click.argument("step")
@reason_option
def cancel(shared: GlobalOptions, task: str, step: str, reason: str) -> None:
    """Drop a step. It then counts as finished, as it does in Org."""
    _print(open_backstory(shared).plans.cancel_step(task, step, reason), shared)


@cli_command("reopen", step_group)
@click.argument("task")
@click.argument("step")
def reopen(shared: GlobalOptions, task: str, step: str) -> None:
    """Make a finished step TODO again."""
    _print(open_backstory(shared).plans.reopen_step(task, step), shared)


@cli_command("add", step_group)
@click.argument("task")
@click.argument("title", nargs=-1, required=True)
@click.option("--after", metavar="STEP", help="Put it straight after this one.")
@click.option("--before", metavar="STEP", help="Put it straight before this one.")
def add(
    shared: GlobalOptions, task: str, title: tuple[str, ...], after: str | None, before: str | None
) -> None:
    """Add a step, at the end unless you say where."""
    _print(
        open_backstory(shared).plans.add_step(task, " ".join(title), after=after, before=before),
        shared,
    )
