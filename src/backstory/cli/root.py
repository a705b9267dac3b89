"""`backstory` itself, `help` and `completion`. Any other command is imported only when needed."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING

import click

from backstory.cli.help import (
    COMMANDS,
    EVERYDAY_SECTIONS,
    EXAMPLES,
    SECTIONS,
    SuggestingGroup,
    closest_names,
)
from backstory.cli.shared import (
    GLOBAL_OPTIONS,
    GlobalOptions,
    cli_command,
    print_json,
    print_result,
)
from backstory.core.errors import BackstoryError
from backstory.core.paths import Environment
from backstory.core.text import shorten_line
from backstory.core.time import use_time_zone_of

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem


_NAME_WIDTH = 16  # Fixed, so that one long name does not push every summary to the right.
_MAX_MESSAGE_LENGTH = 1_000
_COMMAND_HELP_HINT = "`backstory help COMMAND` shows a command's options, and examples."
_SUMMARIES = {name: entry.summary for name, entry in COMMANDS.items() if entry.summary}


class _RootGroup(SuggestingGroup):
    """The top-level group, which takes its commands from the table in `help`."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        """Return the name of every top-level command, hidden ones included."""
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        """Import the command with this name. Return None if there is no such command."""
        if cmd_name not in COMMANDS:
            return None
        module, variable = COMMANDS[cmd_name].location.split(".")
        command: click.Command = getattr(import_module(f"backstory.cli.{module}"), variable)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Write the everyday commands, and how to see the others."""
        _write_sections(formatter, EVERYDAY_SECTIONS)
        formatter.write_paragraph()
        formatter.write_text(f"`backstory help --all` lists all {len(_SUMMARIES)} commands.")
        formatter.write_text(_COMMAND_HELP_HINT)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Write the commands and then the options, which is the reverse of click's order."""
        self.format_commands(ctx, formatter)
        click.Command.format_options(self, ctx, formatter)

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list["CompletionItem"]:
        """Return the commands and options that start with `incomplete`, importing no command."""
        from click.shell_completion import CompletionItem

        names = [name for name in _SUMMARIES if name.startswith(incomplete)]
        commands = [CompletionItem(name, help=_SUMMARIES[name]) for name in names]
        return commands + click.Command.shell_complete(self, ctx, incomplete)

    def suggest_commands(self, context: click.Context, word: str) -> list[str]:
        """Return the subcommands named `word`, or else the top-level commands closest to it."""
        subcommands = [name for name in EXAMPLES if name.endswith(f" {word}")]
        return subcommands or closest_names(word, list(_SUMMARIES))


@click.group("backstory", cls=_RootGroup, params=list(GLOBAL_OPTIONS))
@click.version_option(package_name="backstory")
def backstory() -> None:
    """Shared memory and plans for coding agents, built from the history already on your disk."""


def _complete_help(context: click.Context, _: click.Parameter, incomplete: str) -> list[str]:
    """Return the commands that can be the next word after `help`."""
    words = context.params["words"] or ()
    command = _find_command(context.find_root(), words).command
    names = getattr(command, "commands", {}) if words else _SUMMARIES
    return [name for name in names if name.startswith(incomplete)]


@cli_command("help")
@click.argument("words", metavar="[COMMAND]...", nargs=-1, shell_complete=_complete_help)
@click.option("--all", "list_all", is_flag=True, help="List every command, by section.")
def show_help(options: GlobalOptions, words: tuple[str, ...], list_all: bool) -> None:
    """Show a command's options and examples, or list the commands."""
    context = _find_command(click.get_current_context().find_root(), words)
    if list_all and not words:
        formatter = context.make_formatter()
        _write_sections(formatter, SECTIONS)
        formatter.write(f"\n{_COMMAND_HELP_HINT}")
        text = formatter.getvalue()
    else:
        text = context.get_help()
    print_result(options, {"help": text}, text)


@cli_command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(options: GlobalOptions, shell: str) -> None:
    """Print the script that completes commands, options and paths when you press Tab.

    For bash, put `eval "$(backstory completion bash)"` in ~/.bashrc. For zsh, put the same with
    `zsh` in ~/.zshrc, after `compinit`.
    """
    from click.shell_completion import BashComplete, FishComplete, ZshComplete

    completer = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}[shell]
    script = completer(backstory, {}, "backstory", "_BACKSTORY_COMPLETE").source()
    if options.json:
        print_json({"shell": shell, "script": script})
    else:
        click.echo(script.encode(), nl=False)  # As bytes, so that Windows adds no carriage returns.


def run(arguments: list[str]) -> int:
    """Run a command line, print any error, and return the exit code. Ctrl-C is not caught."""
    with suppress(BackstoryError):  # With no home there are no settings, but there is help.
        use_time_zone_of(Environment.from_process().config_file)  # Options may name a day.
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
    except Exception as error:
        if not (message := _describe_failure(error)):
            raise
        _print_to_stderr(message)
        return 1
    return int(code or 0)


def _describe_failure(error: Exception) -> str | None:
    """Return the cause of a command's failure, or None if it is a fault in Backstory."""
    from backstory.api.backstory import Backstory

    with suppress(BackstoryError):  # The failure may be that there is no home.
        if explanation := Backstory.open().explain_failure(error):
            return explanation
    if isinstance(error, OSError):
        cause = error.strerror or str(error)
        return f"{error.filename}: {cause}" if error.filename else cause
    return str(error) if isinstance(error, BackstoryError) else None


def _write_sections(formatter: click.HelpFormatter, sections: Mapping[str, Iterable[str]]) -> None:
    """Write each section's title, and the name and summary of each visible command in it."""
    for title, names in sections.items():
        rows = [(name.ljust(_NAME_WIDTH), _SUMMARIES[name]) for name in names if name in _SUMMARIES]
        with formatter.section(title):
            formatter.write_dl(rows, col_max=max(len(name) for name, _ in rows))


def _find_command(context: click.Context, words: Iterable[str]) -> click.Context:
    """Return the context of the command that `words` name, ignoring any words after its name."""
    for word in words:
        if isinstance(context.command, click.Group):
            name, command, _ = context.command.resolve_command(context, [word])
            if command:
                context = click.Context(command, context, name, **command.context_settings)
    return context


@backstory.result_callback()
@click.make_pass_decorator(GlobalOptions, ensure=True)
def _print_warnings(options: GlobalOptions, _result: object) -> None:
    """Print each distinct warning once, after a command has succeeded."""
    for warning in dict.fromkeys(options.warnings):
        _print_to_stderr(warning)


def _print_to_stderr(message: str) -> None:
    """Print a message to stderr as one shortened line that starts with "backstory:"."""
    click.echo(f"backstory: {shorten_line(message, _MAX_MESSAGE_LENGTH)}", err=True)
