"""`resume`, `handoff` and `restore-edit`."""

import os
import shlex
import sys
from pathlib import Path

import click

from backstory.actions.answers.resuming import LaunchCommand
from backstory.actions.library import Backstory
from backstory.base.errors import BadInput, NoMatch, NotFound
from backstory.base.text import shorten_line
from backstory.cli.shared import GlobalOptions, cli_command, open_backstory, print_json, to_jsonable
from backstory.llm.programs import find_program
from backstory.render import style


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
