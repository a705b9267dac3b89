"""Answers from history: `blame`, `fix`, `how`, `stats`, `resume`, `handoff` and `restore-edit`."""

from __future__ import annotations

import os
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from backstory.cli.shared import (
    GlobalOptions,
    cli_command,
    limit_option,
    open_backstory,
    print_json,
    print_lines,
    print_result,
    session_filter_options,
)
from backstory.core.errors import BadInput, NoMatch, NotFound
from backstory.core.files import decode_lossy
from backstory.core.text import pluralize, shorten_line
from backstory.render import style

if TYPE_CHECKING:
    from backstory.answers.stats import ActivityCount
    from backstory.api.backstory import Backstory
    from backstory.context.handoff import LaunchCommand


_MAX_STATS_ROWS = 14
_REPLACEMENTS_LISTED = 20


@cli_command("blame")
@click.argument("path")
@limit_option(10)
def blame(options: GlobalOptions, path: str, limit: int) -> None:
    """The sessions that changed or discussed a file, and why. PATH may be FILE:LINE or a commit.

    \b
    backstory blame src/export.py
    """
    from backstory.render.history import format_blame

    result = _open_caught_up(options).answers.blame(path, limit=limit)
    print_result(options, result, format_blame(result))


@cli_command("fix", context_settings={"ignore_unknown_options": True})
@click.argument("error", nargs=-1, required=True)
@limit_option(3)
def fix(options: GlobalOptions, error: tuple[str, ...], limit: int) -> None:
    """What made this error go away before. `-` reads an output from stdin.

    \b
    backstory fix "ModuleNotFoundError: No module named 'yaml'"
    npm test 2>&1 | backstory fix -
    """
    from backstory.render.history import format_fixes

    # A program's output may have any bytes, and none of it is stored.
    text = decode_lossy(sys.stdin.buffer.read()) if error == ("-",) else " ".join(error)
    fixes = _open_caught_up(options).answers.fix(text, limit=limit)
    print_result(options, {"fixes": fixes}, format_fixes(fixes))


@cli_command("how", context_settings={"ignore_unknown_options": True})
@click.argument("words", metavar="COMMAND", nargs=-1, required=True)
@click.option("--all-projects", is_flag=True, help="Not only the current one.")
@limit_option(5)
def how(options: GlobalOptions, words: tuple[str, ...], all_projects: bool, limit: int) -> None:
    """How a command is really run in this project. `test`, `build` and `lint` cover any tool.

    \b
    backstory how test
    backstory how docker compose
    """
    from backstory.render.history import format_command_usage

    answers = _open_caught_up(options).answers
    usages = answers.how(" ".join(words), limit=limit, all_projects=all_projects)
    if options.json:
        print_json({"commands": usages})
    else:
        hint = "" if all_projects else " in this project. `--all-projects` looks in the others"
        none_found = f"No command with those words has worked{hint}."
        print_lines(map(format_command_usage, usages), none_found)


@cli_command("stats")
@session_filter_options
def stats(options: GlobalOptions, **filters: Any) -> None:
    """Activity by day, agent and project, and errors that keep coming back.

    \b
    backstory stats --since 30d
    """
    result = open_backstory(options).answers.stats(**filters)
    if options.json:
        print_json(result)
        return
    blocks = [f"{pluralize(result.sessions, 'session')}, {pluralize(result.prompts, 'prompt')}."]
    tables = {"day": result.days, "agent": result.agents, "project": result.projects}
    blocks += [_format_activity(heading, counts) for heading, counts in tables.items() if counts]
    if result.errors:
        rows = [("sessions", "last", "error, which `backstory fix` takes")]
        for error in result.errors:
            rows.append((f"{error.sessions:,}", style.format_date(error.last), error.error))
            if error.lesson:
                rows.append(("", "", f"  Lesson: {error.lesson}"))
        blocks.append(style.format_table(rows))
    click.echo("\n\n".join(blocks))


@cli_command("resume")
@click.argument("ref", required=False)
@click.option("--run", is_flag=True, help="Run it, and do not only print it.")
def resume(options: GlobalOptions, ref: str | None, run: bool) -> None:
    """Print the agent's own command that goes back into a session. By default, the latest here.

    \b
    backstory resume codex:01a2ab9d --run
    """
    memory = open_backstory(options)
    launch = memory.answers.resume(ref)
    if run:
        _exec_agent(launch, memory)
    print_result(options, launch, launch.command)
    if not launch.cwd:
        options.warnings.append("The session's folder is gone, or was not recorded.")


@cli_command("handoff")
@click.argument("ref", required=False)
@click.option("--to", metavar="AGENT", help="The agent that is to carry on.")
@click.option("--run", is_flag=True, help="Start that agent with it.")
def handoff(options: GlobalOptions, ref: str | None, to: str | None, run: bool) -> None:
    """Pack a session's work so that another agent can carry on. By default, the latest here.

    \b
    backstory handoff --to codex --run
    """
    if run and not to:
        raise click.UsageError("--run needs --to AGENT.")
    memory = open_backstory(options)
    result = memory.answers.handoff(ref, to=to)
    if run:
        if not result.start:
            raise NotFound(
                f"{to} cannot be started with a prompt. Leave out --run, and paste the text."
            )
        _exec_agent(result.start, memory)
    print_result(options, result, result.text)
    if to and not options.json:
        command = f"backstory handoff {shlex.quote(result.ref)} --to {to} --run"
        hint = f"`{command}` starts it with this." if result.start else f"Paste this into {to}."
        options.warnings.append(hint)


@cli_command("restore-edit")
@click.argument("path")
@click.option("--list", "only_list", is_flag=True, help="List the latest replacements.")
@click.option("--number", type=click.IntRange(1), default=1, metavar="N", help="1 is the latest.")
@click.option("--output", type=click.Path(path_type=Path), help="Write it to this new file.")
def restore_edit(
    options: GlobalOptions, path: str, only_list: bool, number: int, output: Path | None
) -> None:
    """Print text that an agent replaced in a file. The file is never changed.

    \b
    backstory restore-edit src/export.py --list
    """
    limit = max(number, _REPLACEMENTS_LISTED)
    edits = open_backstory(options).answers.replacements(path, limit=limit)
    if only_list and options.json:
        print_json({"replacements": edits})
        return
    if len(edits) < number:
        count = f"only {len(edits)}" if edits else "no"
        raise NoMatch(
            f"History has {count} replaced text for {path}. `backstory blame` may have more."
        )
    if only_list:
        rows = [
            (str(edit.number), style.format_time(edit.time), edit.ref, shorten_line(edit.old, 60))
            for edit in edits
        ]
        click.echo(style.format_table([("number", "when", "session", "replaced"), *rows]))
        return
    edit = edits[number - 1]
    if output:
        try:
            with output.open("x", encoding="utf-8", newline="") as file:
                file.write(edit.old)
        except FileExistsError:
            raise BadInput(f"{output} is already there, and is never overwritten.") from None
    if options.json:
        print_json(edit)
    elif not output:
        click.echo(edit.old, nl=sys.stdout.isatty())
    caveat = "" if edit.is_exact else " A secret or a long middle is missing from it."
    when = style.format_time(edit.time)
    options.warnings.append(f"Replaced in {edit.path} on {when}, in {edit.ref}.{caveat}")


def _open_caught_up(options: GlobalOptions) -> Backstory:
    """Open Backstory, and read what is new in the transcripts, as a search does."""
    memory = open_backstory(options)
    memory.read_new_history()
    return memory


def _format_activity(heading: str, counts: list[ActivityCount]) -> str:
    """Return a table of the first counts of sessions and prompts, and say how many are left out."""
    rows = [(row.name, f"{row.sessions:,}", f"{row.prompts:,}") for row in counts[:_MAX_STATS_ROWS]]
    table = style.format_table([(heading, "sessions", "prompts"), *rows])
    omitted = len(counts) - len(rows)
    return f"{table}\n… and {omitted:,} more" if omitted else table


def _exec_agent(launch: LaunchCommand, memory: Backstory) -> None:
    """Replace this process with the agent's program. On Windows, run it and exit with its code."""
    from backstory.core.process import find_program

    program = find_program(launch.arguments[0], memory.environment)
    if not program:
        raise NotFound(f"{launch.arguments[0]} is not installed, or is not on the PATH.")
    if launch.cwd:
        os.chdir(launch.cwd)
    if sys.platform == "win32":
        import subprocess

        sys.exit(subprocess.run([program, *launch.arguments[1:]]).returncode)
    os.execv(program, launch.arguments)
