"""`status`."""

import click

from backstory.actions.costs import DayCosts
from backstory.cli.shared import GlobalOptions, cli_command, open_backstory, print_json
from backstory.render import style
from backstory.render.status import format_status_lines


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
