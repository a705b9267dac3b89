"""`config`, `on` and `off`."""

import json

import click

from backstory.api.config import ConfigSetting
from backstory.cli.help import SuggestingGroup
from backstory.cli.shared import (
    GLOBAL_OPTIONS,
    GlobalOptions,
    cli_command,
    open_backstory,
    print_json,
)
from backstory.core.errors import FAULT, WARNING, BackstoryError
from backstory.core.text import pluralize
from backstory.render import style


def _line(one: ConfigSetting) -> str:
    line = f"{one.key} = {json.dumps(one.value, ensure_ascii=False)}"
    if one.source == "default":
        return style.dim(line)
    return f"{line}  # {'set by the repository' if one.source == 'repository' else 'set by you'}"


def _show(shared: GlobalOptions) -> None:
    settings = open_backstory(shared).config
    if shared.json:
        print_json({"path": settings.path, "settings": settings.all()})
    else:
        click.echo("\n".join([f"# {settings.path}", *map(_line, settings.all())]))


@click.group(
    "config", cls=SuggestingGroup, invoke_without_command=True, params=list(GLOBAL_OPTIONS)
)
@click.pass_context
def config(context: click.Context) -> None:
    """Show, get and set the settings.

    \b
    backstory config set timezone Europe/Paris
    """
    if not context.invoked_subcommand:
        _show(context.ensure_object(GlobalOptions))


@cli_command("show", config)
def show_all(shared: GlobalOptions) -> None:
    """List every setting, and who set it."""
    _show(shared)


@cli_command("get", config)
@click.argument("key")
def get(shared: GlobalOptions, key: str) -> None:
    """Print one value."""
    found = open_backstory(shared).config.get(key)
    if shared.json:
        print_json(found)
    else:
        is_text = isinstance(found.value, str)
        click.echo(found.value if is_text else json.dumps(found.value, ensure_ascii=False))


@cli_command("set", config, context_settings={"ignore_unknown_options": True})
@click.argument("key")
@click.argument("value")
def set_one(shared: GlobalOptions, key: str, value: str) -> None:
    """Change one value in your config.toml."""
    changed = open_backstory(shared).config.set(key, value)
    if shared.json:
        print_json(changed)
    else:
        note = "It is saved, but here: " * (changed.source == "repository")
        click.echo(note + _line(changed))


@cli_command("unset", config)
@click.argument("key")
def unset(shared: GlobalOptions, key: str) -> None:
    """Take one out of your config.toml, so that its default holds."""
    open_backstory(shared).config.unset(key)
    if shared.json:
        print_json({"key": key})
    else:
        click.echo(f"{key} has its default now.")


def _switch(shared: GlobalOptions, *, on: bool, said: str) -> None:
    open_backstory(shared).switch(on=on)
    if shared.json:
        print_json({"on": on})
    else:
        click.echo(said)


@cli_command("on")
def on(shared: GlobalOptions) -> None:
    """Switch every integration on again."""
    _switch(shared, on=True, said="Backstory is on.")


@cli_command("off")
def off(shared: GlobalOptions) -> None:
    """Switch every integration off, until `backstory on`."""
    said = "Backstory is off: hooks add nothing and start nothing. Commands still work."
    _switch(shared, on=False, said=said)


# `doctor`.


_COLOURS = {FAULT: "red", WARNING: "yellow"}


@cli_command("doctor")
@click.option("--live", is_flag=True, help="Also make one real call to the model.")
@click.option("--repair", is_flag=True, help="Save a damaged history.db, and rebuild the index.")
def doctor(shared: GlobalOptions, live: bool, repair: bool) -> None:
    """Check the settings, the store, the hooks and the model. Exits with 1 on a fault."""
    checkup = open_backstory(shared).doctor(live=live, repair=repair)
    if shared.json:
        print_json(checkup)
    for one in () if shared.json else checkup.findings:
        level = click.style(f"{one.level:7}", fg=_COLOURS.get(one.level, "green"))
        click.echo(f"{level}  {one.area:11}  {one.message}")
        if one.remedy:
            click.echo(f"{'':22}{one.remedy}")
    if faults := [one for one in checkup.findings if one.level == FAULT]:
        raise BackstoryError(f"{pluralize(len(faults), 'fault')}. The first: {faults[0].message}")
