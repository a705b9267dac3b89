"""`ingest`."""

import click

from backstory.cli.shared import GlobalOptions, cli_command, open_backstory, print_json, to_jsonable
from backstory.render.ingest import format_ingest_lines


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
