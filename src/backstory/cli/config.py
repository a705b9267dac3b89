"""Settings and their check: `config`, `on`, `off` and `doctor`."""

import json
from typing import TYPE_CHECKING

import click

from backstory.cli.help import SuggestingGroup
from backstory.cli.shared import (
    GLOBAL_OPTIONS,
    GlobalOptions,
    cli_command,
    open_backstory,
    print_json,
    print_result,
)
from backstory.core.errors import FAULT, WARNING, BackstoryError
from backstory.core.text import pluralize
from backstory.render import style

if TYPE_CHECKING:
    from backstory.api.config import ConfigSetting


_LEVEL_COLOURS = {FAULT: "red", WARNING: "yellow"}


@click.group(
    "config", cls=SuggestingGroup, invoke_without_command=True, params=list(GLOBAL_OPTIONS)
)
@click.pass_context
def config_group(context: click.Context) -> None:
    """Show, get and set the settings.

    \b
    backstory config set timezone Europe/Paris
    """
    if not context.invoked_subcommand:
        context.invoke(show_settings)


@cli_command("show", config_group)
def show_settings(options: GlobalOptions) -> None:
    """List every setting, and who set it."""
    config = open_backstory(options).config
    settings = config.all()
    text = "\n".join([f"# {config.path}", *map(_format_setting, settings)])
    print_result(options, {"path": config.path, "settings": settings}, text)


@cli_command("get", config_group)
@click.argument("key")
def get_setting(options: GlobalOptions, key: str) -> None:
    """Print one value."""
    setting = open_backstory(options).config.get(key)
    value = setting.value
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    print_result(options, setting, text)


@cli_command("set", config_group, context_settings={"ignore_unknown_options": True})
@click.argument("key")
@click.argument("value")
def set_setting(options: GlobalOptions, key: str, value: str) -> None:
    """Change one value in your config.toml."""
    setting = open_backstory(options).config.set(key, value)
    caveat = "It is saved, but here: " if setting.source == "repository" else ""
    print_result(options, setting, caveat + _format_setting(setting))


@cli_command("unset", config_group)
@click.argument("key")
def unset_setting(options: GlobalOptions, key: str) -> None:
    """Take one out of your config.toml, so that its default holds."""
    open_backstory(options).config.unset(key)
    print_result(options, {"key": key}, f"{key} has its default now.")


@cli_command("on")
def on(options: GlobalOptions) -> None:
    """Switch every integration on again."""
    memory = open_backstory(options)
    text = "Backstory is on."
    if not memory.is_on:
        text += (
            " What was said while it was off is not indexed,"
            " unless you run `backstory index --include-off`."
        )
    memory.switch(on=True)
    print_result(options, {"on": True}, text)


@cli_command("off")
def off(options: GlobalOptions) -> None:
    """Switch every integration off, until `backstory on`."""
    open_backstory(options).switch(on=False)
    text = (
        "Backstory is off: hooks add nothing and start nothing, and what is said from now on"
        " is not indexed. Commands still work."
    )
    print_result(options, {"on": False}, text)


@cli_command("doctor")
@click.option("--live", is_flag=True, help="Also make one real call to the model.")
@click.option("--repair", is_flag=True, help="Save a damaged history.db, and rebuild the index.")
def doctor(options: GlobalOptions, live: bool, repair: bool) -> None:
    """Check the settings, the store, the hooks and the model. Exits with 1 on a fault."""
    report = open_backstory(options).doctor(live=live, repair=repair)
    if options.json:
        print_json(report)
    else:
        for finding in report.findings:
            level = click.style(f"{finding.level:7}", fg=_LEVEL_COLOURS.get(finding.level, "green"))
            click.echo(f"{level}  {finding.area:11}  {finding.message}")
            if finding.remedy:
                click.echo(f"{'':22}{finding.remedy}")  # In the column of the messages.
    if faults := [finding for finding in report.findings if finding.level == FAULT]:
        raise BackstoryError(f"{pluralize(len(faults), 'fault')}. The first: {faults[0].message}")


def _format_setting(setting: "ConfigSetting") -> str:
    """Return `key = value`, dimmed for a default, and otherwise saying who set it."""
    line = f"{setting.key} = {json.dumps(setting.value, ensure_ascii=False)}"
    if setting.source == "default":
        return style.dim(line)
    return f"{line}  # set by {'the repository' if setting.source == 'repository' else 'you'}"
