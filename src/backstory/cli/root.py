"""`backstory` itself. A command is imported only when it is asked for."""

import os
from importlib import import_module
from typing import TYPE_CHECKING

import click

from backstory.cli.help import COMMANDS, SECTIONS, SuggestingGroup, closest_names
from backstory.cli.shared import GLOBAL_OPTIONS, GlobalOptions
from backstory.core.errors import BackstoryError
from backstory.core.text import shorten_line

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem


# So that one long name does not push every line of the list to the right.
_NAME_COLUMN = 16


class _Root(SuggestingGroup):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        members = vars(import_module(f"backstory.cli.{COMMANDS[cmd_name].module}")).values()
        return next(m for m in members if isinstance(m, click.Command) and m.name == cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, section in SECTIONS.items():
            rows = [
                (name.ljust(_NAME_COLUMN), one.line) for name, one in section.items() if one.line
            ]
            with formatter.section(title):
                formatter.write_dl(rows, col_max=max(len(name) for name, _ in rows))

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        self.format_commands(ctx, formatter)
        click.Command.format_options(self, ctx, formatter)

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list["CompletionItem"]:
        from click.shell_completion import CompletionItem

        names = [name for name, one in COMMANDS.items() if one.line and name.startswith(incomplete)]
        commands = [CompletionItem(name, help=COMMANDS[name].line) for name in names]
        return commands + click.Command.shell_complete(self, ctx, incomplete)

    def suggest_commands(self, context: click.Context, word: str) -> list[str]:
        from backstory.cli.help import EXAMPLES

        within_groups = [name for name in EXAMPLES if name.endswith(f" {word}")]
        listed = [name for name, one in COMMANDS.items() if one.line]
        return within_groups or closest_names(word, listed)


@click.group(
    "backstory",
    cls=_Root,
    params=list(GLOBAL_OPTIONS),
    epilog="`backstory COMMAND --help` has a command's options, and examples.",
)
@click.version_option(package_name="backstory")
def backstory() -> None:
    """Shared memory and plans for coding agents, built from the history already on your disk."""


@backstory.result_callback()
@click.make_pass_decorator(GlobalOptions, ensure=True)
def _print_remarks(shared: GlobalOptions, _result: object) -> None:
    for remark in dict.fromkeys(shared.warnings):
        _say(remark)


def run(arguments: list[str]) -> int:
    """The exit code. Ctrl-C is left to the caller."""
    try:
        code = backstory.main(
            arguments,
            prog_name="backstory",
            standalone_mode=False,
            color=False if os.environ.get("NO_COLOR") else None,
            obj=GlobalOptions(),
        )
    except click.Abort:
        raise KeyboardInterrupt from None
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except BackstoryError as error:
        _say(str(error))
        return 1
    except OSError as error:
        _say(
            f"{error.filename}: {error.strerror}"
            if error.filename
            else error.strerror or str(error)
        )
        return 1
    return int(code or 0)


def _say(text: str) -> None:
    click.echo(f"backstory: {shorten_line(text, 1_000)}", err=True)
