"""`completion`."""

import click
from click.shell_completion import BashComplete, FishComplete, ZshComplete

from backstory.cli.shared import GlobalOptions, cli_command, print_json

_SHELLS = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}


@cli_command("completion")
@click.argument("shell", type=click.Choice(list(_SHELLS)))
def completion(shared: GlobalOptions, shell: str) -> None:
    """Print the script that completes commands, options and paths when you press Tab.

    For bash, put `eval "$(backstory completion bash)"` in ~/.bashrc. For zsh, put the same with
    `zsh` in ~/.zshrc, after `compinit`.
    """
    root = click.get_current_context().find_root().command
    script = _SHELLS[shell](root, {}, "backstory", "_BACKSTORY_COMPLETE").source()
    if shared.json:
        print_json({"shell": shell, "script": script})
    else:
        click.echo(script.encode(), nl=False)  # As bytes, so that Windows adds no carriage returns.
