"""`blame`, `fix`, `how` and `stats`."""

import sys
from datetime import datetime

import click

from backstory.actions.answers.stats import ActivityCount
from backstory.base.files import decode_lossy
from backstory.base.text import pluralize
from backstory.cli.shared import (
    GlobalOptions,
    cli_command,
    limit_option,
    open_backstory,
    print_json,
    session_filter_options,
)
from backstory.render import style
from backstory.render.answers import format_blame, format_command_usage, format_fixes

_ROWS_SHOWN = 14
_WORDS = {"ignore_unknown_options": True}


@cli_command("blame")
@click.argument("path")
@limit_option(10)
def blame(shared: GlobalOptions, path: str, limit: int) -> None:
    """The sessions that changed or discussed a file, and why.

    \b
    backstory blame src/export.py
    """
    found = open_backstory(shared).answers.blame(path, limit=limit)
    if shared.json:
        print_json(found)
    else:
        click.echo(format_blame(found))


@cli_command("fix", context_settings=_WORDS)
@click.argument("error", nargs=-1, required=True)
@limit_option(3)
def fix(shared: GlobalOptions, error: tuple[str, ...], limit: int) -> None:
    """What made this error go away before. `-` reads an output from stdin.

    \b
    backstory fix "ModuleNotFoundError: No module named 'yaml'"
    npm test 2>&1 | backstory fix -
    """
    if error == ("-",):  # A program's output may have any bytes, and none of it is stored.
        error = (decode_lossy(sys.stdin.buffer.read()),)
    found = open_backstory(shared).answers.fix(" ".join(error), limit=limit)
    if shared.json:
        print_json({"fixes": found})
    else:
        click.echo(format_fixes(found))


@cli_command("how", context_settings=_WORDS)
@click.argument("words", metavar="COMMAND", nargs=-1, required=True)
@click.option("--all-projects", is_flag=True, help="Not only the current one.")
@limit_option(5)
def how(shared: GlobalOptions, words: tuple[str, ...], all_projects: bool, limit: int) -> None:
    """How a command is really run in this project. `test`, `build` and `lint` cover any tool.

    \b
    backstory how test
    backstory how docker compose
    """
    found = open_backstory(shared).answers.how(
        " ".join(words), limit=limit, all_projects=all_projects
    )
    if shared.json:
        print_json({"commands": found})
    else:
        others = " in this project. `--all-projects` looks in the others" * (not all_projects)
        click.echo(
            "\n".join(map(format_command_usage, found))
            or f"No command with those words has worked{others}."
        )


def _table(heading: str, rows: list[ActivityCount]) -> str:
    cells = [(one.name, f"{one.sessions:,}", f"{one.prompts:,}") for one in rows[:_ROWS_SHOWN]]
    rest = f"\n… and {len(rows) - _ROWS_SHOWN:,} more" * (len(rows) > _ROWS_SHOWN)
    return style.format_table([(heading, "sessions", "prompts"), *cells]) + rest


@cli_command("stats")
@session_filter_options
def stats(
    shared: GlobalOptions, agent: str | None, since: datetime | None, until: datetime | None
) -> None:
    """Activity by day, agent and project, and errors that keep coming back.

    \b
    backstory stats --since 30d
    """
    found = open_backstory(shared).answers.stats(agent=agent, since=since, until=until)
    if shared.json:
        print_json(found)
        return
    blocks = [f"{pluralize(found.sessions, 'session')}, {pluralize(found.prompts, 'prompt')}."]
    tables = {"day": found.days, "agent": found.agents, "project": found.projects}
    blocks += [_table(heading, rows) for heading, rows in tables.items() if rows]
    if found.errors:
        rows = [
            (f"{one.sessions:,}", style.format_time(one.last)[:10], one.error)
            for one in found.errors
        ]
        blocks.append(
            style.format_table([("sessions", "last", "error, which `backstory fix` takes"), *rows])
        )
    click.echo("\n\n".join(blocks))
