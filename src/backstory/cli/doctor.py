"""`doctor`."""

import click

from backstory.base.errors import BackstoryError
from backstory.base.findings import FAULT, WARNING
from backstory.base.text import pluralize
from backstory.cli.shared import GlobalOptions, cli_command, open_backstory, print_json

_COLOURS = {FAULT: "red", WARNING: "yellow"}


@cli_command("doctor")
@click.option("--live", is_flag=True, help="Also make one real call to the model.")
@click.option("--repair", is_flag=True, help="Save a damaged history.db, and rebuild the index.")
def doctor(shared: GlobalOptions, live: bool, repair: bool) -> None:
    """Check the settings, the store, the hooks and the model. Exits with 1 on a fault."""
    checkup = open_backstory(shared).doctor(live=live, repair=repair)
    if shared.json:
        print_json(checkup)
    for one in () if shared.json else checkup.findings:
        level = click.style(f"{one.level:7}", fg=_COLOURS.get(one.level, "green"))
        click.echo(f"{level}  {one.area:11}  {one.message}")
        if one.remedy:
            click.echo(f"{'':22}{one.remedy}")
    if faults := [one for one in checkup.findings if one.level == FAULT]:
        raise BackstoryError(f"{pluralize(len(faults), 'fault')}. The first: {faults[0].message}")
