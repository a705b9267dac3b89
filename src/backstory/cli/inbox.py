"""`inbox`."""

import click

from backstory.cli.shared import GlobalOptions, cli_command, open_backstory, print_json
from backstory.render import style
from backstory.render.work import format_capture_row, format_task_row

_SHOWN = 50


@cli_command("inbox")
@click.option("--suggest", is_flag=True, help="What agents left unfinished in their own lists.")
@click.option("--adopt", multiple=True, metavar="ID", help="Make a task of one, or of `all`.")
@click.option("--dismiss", multiple=True, metavar="ID", help="Never suggest this one again.")
def inbox(
    shared: GlobalOptions, suggest: bool, adopt: tuple[str, ...], dismiss: tuple[str, ...]
) -> None:
    """List the inbox, or what agents left unfinished.

    \b
    backstory inbox --suggest
    backstory inbox --adopt 3f9a
    """
    memory = open_backstory(shared)
    if adopt or dismiss:
        added = memory.tasks.adopt(adopt) if adopt else []
        if dismiss:
            memory.tasks.adopt(dismiss, dismiss=True)
        result: dict[str, object] = {"tasks": added}
        lines = [
            *["Added:"] * bool(added),
            *map(format_task_row, added),
            *["Dismissed."] * bool(dismiss),
        ]
    elif suggest:
        found = memory.tasks.suggestions()
        result = {"suggestions": found}
        lines = [
            f"  {one.id}  {one.title}  {style.dim(f'{style.format_time(one.time)[:10]} · {one.ref}')}"
            for one in found[:_SHOWN]
        ]
        lines += style.format_overflow_lines(len(found) - _SHOWN)
        how = "`backstory inbox --adopt ID` makes a task of one, and `--dismiss ID` drops it."
        lines.append(how if found else "No agent has left anything unfinished in its list here.")
    else:
        items = memory.captures.list(type="inbox")
        result = {"captures": items}
        lines = [*map(format_capture_row, items)] or ["The inbox is empty. Try `--suggest`."]
    if shared.json:
        print_json(result)
    else:
        click.echo("\n".join(lines))
