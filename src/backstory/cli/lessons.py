"""`lessons`: what Backstory has learned from the history."""

import click

from backstory.cli.shared import GlobalOptions, cli_command, open_backstory, print_result


@cli_command("lessons")
@click.option("--all", "show_all", is_flag=True, help="Also those that are not in use.")
def lessons(options: GlobalOptions, show_all: bool) -> None:
    """List the mistakes and the rules that agents are told about.

    \b
    backstory lessons --all
    """
    found = open_backstory(options).lessons.list(all=show_all)
    text = "\n".join(f"{lesson.ref}  {lesson.status}  {lesson.text}" for lesson in found)
    print_result(options, {"lessons": found}, text or "Nothing has been learned here yet.")
