"""`board`."""

import click

from backstory.cli.shared import GlobalOptions, cli_command, open_backstory, print_json, to_jsonable
from backstory.render.board import format_board_lines, format_mermaid_lines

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
