"""`blame`, `fix`, `how` and `stats`."""

import os
import shlex
import sys
from datetime import datetime
from pathlib import Path

import click

from backstory.answers.stats import ActivityCount
from backstory.api.backstory import Backstory
from backstory.cli.shared import (
    GlobalOptions,
    cli_command,
    limit_option,
    open_backstory,
    print_json,
    session_filter_options,
    to_jsonable,
)
from backstory.context.handoff import LaunchCommand
from backstory.core.errors import BadInput, NoMatch, NotFound
from backstory.core.files import decode_lossy
from backstory.core.text import pluralize, shorten_line
from backstory.llm.client import find_program
from backstory.render import style
from backstory.render.history import format_blame, format_command_usage, format_fixes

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


# `resume`, `handoff` and `restore-edit`.


def _become(launch: LaunchCommand, memory: Backstory) -> None:
    if not (program := find_program(launch.arguments[0], memory.environment)):
        raise NotFound(f"{launch.arguments[0]} is not installed, or is not on the PATH.")
    if launch.cwd:
        os.chdir(launch.cwd)
    if sys.platform == "win32":
        import subprocess

        sys.exit(subprocess.run([program, *launch.arguments[1:]]).returncode)
    os.execv(program, launch.arguments)


@cli_command("resume")
@click.argument("ref")
@click.option("--run", is_flag=True, help="Run it, and do not only print it.")
def resume(shared: GlobalOptions, ref: str, run: bool) -> None:
    """Print the agent's own command that goes back into a session.

    \b
    backstory resume codex:01a2ab9d --run
    """
    launch = (memory := open_backstory(shared)).answers.resume(ref)
    if run:
        _become(launch, memory)
    if shared.json:
        print_json(launch)
    else:
        click.echo(launch.command)
    if not launch.cwd:
        shared.warnings.append("The session's folder is gone, or was not recorded.")


@cli_command("handoff")
@click.argument("ref", required=False)
@click.option("--to", metavar="AGENT", help="The agent that is to carry on.")
@click.option("--run", is_flag=True, help="Start that agent with it.")
def handoff(shared: GlobalOptions, ref: str | None, to: str | None, run: bool) -> None:
    """Pack a session's work so that another agent can carry on. By default, the latest here.

    \b
    backstory handoff --to codex --run
    """
    if run and not to:
        raise click.UsageError("--run needs --to AGENT.")
    packed = (memory := open_backstory(shared)).answers.handoff(ref, to=to)
    if run and not packed.start:
        raise NotFound(
            f"{to} cannot be started with a prompt. Leave out --run, and paste the text."
        )
    if run and packed.start:
        _become(packed.start, memory)
    if shared.json:
        print_json(packed)
        return
    click.echo(packed.text)
    if to:
        again = (
            f"`backstory handoff {shlex.quote(packed.ref)} --to {to} --run` starts it with this."
        )
        shared.warnings.append(again if packed.start else f"Paste this into {to}.")


@cli_command("restore-edit")
@click.argument("path")
@click.option("--list", "only_list", is_flag=True, help="List the latest replacements.")
@click.option("--number", type=click.IntRange(1), default=1, metavar="N", help="1 is the latest.")
@click.option("--output", type=click.Path(path_type=Path), help="Write it to this new file.")
def restore_edit(
    shared: GlobalOptions, path: str, only_list: bool, number: int, output: Path | None
) -> None:
    """Print text that an agent replaced in a file. The file is never changed.

    \b
    backstory restore-edit src/export.py --list
    """
    found = open_backstory(shared).answers.replacements(path, limit=max(number, 20))
    if only_list and shared.json:
        print_json({"replacements": found})
        return
    if len(found) < number:
        held = f"only {len(found)}" if found else "no"
        raise NoMatch(
            f"History has {held} replaced text for {path}. `backstory blame` may have more."
        )
    if only_list:
        rows = [
            (str(one.number), style.format_time(one.time), one.ref, shorten_line(one.old, 60))
            for one in found
        ]
        click.echo(style.format_table([("number", "when", "session", "replaced"), *rows]))
        return
    one = found[number - 1]
    if output:
        try:
            with output.open("x", encoding="utf-8", newline="") as file:
                file.write(one.old)
        except FileExistsError:
            raise BadInput(f"{output} is already there, and is never overwritten.") from None
    if shared.json:
        print_json(to_jsonable(one))
    elif not output:
        click.echo(one.old, nl=sys.stdout.isatty())
    lacks = "" if one.is_exact else " A secret or a long middle is missing from it."
    shared.warnings.append(
        f"Replaced in {one.path} on {style.format_time(one.time)}, in {one.ref}.{lacks}"
    )
