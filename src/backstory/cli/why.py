"""`why`."""

import textwrap

import click

from backstory.actions.library import Backstory
from backstory.cli.shared import GlobalOptions, cli_command, limit_option, print_json
from backstory.render import style


@cli_command("why")
@limit_option(3)
def why(shared: GlobalOptions, limit: int) -> None:
    """Show what was injected into prompts, and on what grounds.

    \b
    backstory why --session 01a2ab9d
    """
    found = Backstory.open().why(session=shared.session, limit=limit)
    if shared.json:
        print_json(found)
        return
    sections = [
        f"{style.bold(f'{style.format_time(one.time)}  injected into {one.agent}:{one.session}')}\n"
        f"  from {one.ref}{'' if one.ref.startswith('fact:') else f', turn {one.turn}'}\n"
        f"  because it shares these words with the prompt: {', '.join(one.matched)}\n"
        f"  score {one.score:.2f}, where {one.threshold:.2f} is needed\n"
        + textwrap.indent(one.text, "    ")
        for one in found.injections
    ] or ["Nothing has been injected."]
    silences = [
        f"  {style.format_time(one.time)}  {one.agent}:{one.session}  {one.reason}"
        for one in found.silences
    ]
    failures = [
        f"  {style.format_time(one.time)}  {one.where}: {one.message}" for one in found.failures
    ]
    for heading, lines in (
        ("The latest prompts that got nothing", silences),
        ("Failures", failures),
    ):
        if lines:
            sections.append("\n".join([style.bold(heading), *lines]))
    click.echo("\n\n".join(sections))
