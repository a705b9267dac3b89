"""`plan`, `steps` and `step`."""

import click

from backstory.actions.plans import StepResult
from backstory.cli.shared import GlobalOptions, cli_command, make_group, open_backstory, print_json
from backstory.cli.tasks import priority_option, reason_of, reason_option
from backstory.cli.work_style import print_task_result, task_to_json
from backstory.render.work import format_task_steps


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
