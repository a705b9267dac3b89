"""`demo`."""

import textwrap
from collections.abc import Iterator

import click

from backstory.actions.demo import DEMO_QUERY, DemoResult, run_demo
from backstory.base.errors import BackstoryError
from backstory.cli.shared import GlobalOptions, cli_command, print_json
from backstory.render import style
from backstory.render.finished import format_task_done
from backstory.render.history import format_hit
from backstory.render.work import format_evidence, format_task_row


@cli_command("demo")
def demo(shared: GlobalOptions) -> None:
    """Watch a task that Codex dropped get finished in Claude Code. Uses none of your data."""
    result = run_demo()
    if not (result.finished.task.observed and result.hits and any(result.recalls.values())):
        raise BackstoryError("The demo did not run as it should, so this installation is faulty.")
    if shared.json:
        print_json(result)
    else:
        click.echo("\n".join(_story(result)))


def _scene(told: str, *shown: str) -> str:
    return "\n".join([style.bold(f"\n{told}"), *(textwrap.indent(one, "    ") for one in shown)])


def _story(result: DemoResult) -> Iterator[str]:
    yield "The agents here are invented, and so is their home. Everything else is real."
    yield _scene("You run `backstory ingest PLAN.md`.", *map(format_task_row, result.tasks))
    yield _scene("Codex takes the first task, fails a test and stops. Its claim lapses.")
    yield _scene("Hours later, Claude Code runs `backstory next`.", result.package)
    yield _scene(
        "It mends the code, runs the test, then `backstory done`.",
        format_task_done(result.finished, 0),
    )
    yield _scene(
        "On the next task it edits after the test, and still says `done --verified`.",
        format_evidence(result.edited_afterwards),
    )
    yield _scene(
        f"Days later, you run `backstory search {DEMO_QUERY}`.", format_hit(1, result.hits[0])
    )
    for prompt, recall in result.recalls.items():
        nothing = "Nothing in the history is about that, so Backstory adds nothing."
        yield _scene(f"You, in Codex: {prompt}", recall or nothing)
    yield "\nRun `backstory setup` to get this for your own agents."
