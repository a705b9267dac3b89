"""`setup`, `install` and `uninstall`."""

from collections.abc import Callable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import click

from backstory.actions.library import Backstory
from backstory.agents.registry import AGENT_TITLES
from backstory.base.errors import BadInput, NotFound
from backstory.base.settings import load_settings
from backstory.base.text import pluralize
from backstory.cli import importing
from backstory.cli.indexing import index_with_progress
from backstory.cli.shared import (
    GlobalOptions,
    ask_yes_no,
    cli_command,
    confirm_or_abort,
    print_json,
    to_jsonable,
)
from backstory.install.clients import CLIENTS
from backstory.install.wiring import INSTALL_SCOPES, InstallChange
from backstory.llm import engines
from backstory.llm.engines import configured_engine
from backstory.render import style
from backstory.render.importing import format_importable_store
from backstory.render.indexing import format_index_report

_NO_CLIENT = "No client was found"
_WHAT_LEAVES = (
    "For sessions from now on, your prompts, the agent's answers, its commands and the names of "
    "edited files then go to that model's provider, without credentials, and count against your "
    "plan. That includes other agents' sessions. Output and the text of files stay here."
)
_dry_run = click.option("--dry-run", is_flag=True, help="Only say what would change.")


def _wiring_options(function: Callable[..., Any]) -> Callable[..., Any]:
    scope = click.Choice(INSTALL_SCOPES)
    for option in (
        _dry_run,
        click.option("--scope", type=scope, default="user", help="For you, or in this repository."),
        click.option("--all", "everywhere", is_flag=True, help="Every client; the default."),
        click.argument("agents", nargs=-1, metavar="[AGENT]..."),
    ):
        function = option(function)
    return function


def _chosen(agents: tuple[str, ...], everywhere: bool) -> tuple[str, ...] | None:
    return None if everywhere or not agents or "all" in agents else agents


def _open(shared: GlobalOptions, scope: str) -> Backstory:
    if shared.project and not (scope == "project" and Path(shared.project).is_dir()):
        raise click.UsageError("Here --project takes a folder, and goes with --scope project.")
    return Backstory.open(cwd=shared.project)


def _fail_if_refused(changes: list[InstallChange]) -> None:
    if reasons := [one.advice[0] for one in changes if one.action == "refused"]:
        raise BadInput(" ".join(reasons))


def _describe(
    changes: list[InstallChange], home: Path, *, adding: bool, planned: bool
) -> Iterator[str]:
    verbs = {True: ("added", "would add"), False: ("removed", "would remove")}[adding]
    for agent, group in groupby(changes, lambda one: one.agent):
        own, title = list(group), CLIENTS[agent].title
        for one in own:
            path, parts = style.abbreviate_home(one.path, home), " and ".join(one.parts)
            if one.action == "refused":
                yield f"{title}: {path} cannot be changed."
            elif one.action != "none":
                yield f"{title}: {verbs[planned]} {parts} {'to' if adding else 'from'} {path}."
                if planned and one.command:
                    yield f"  On {', '.join(one.events)}, it runs {one.command}"
        if adding and all(one.action == "none" for one in own):
            yield f"{title}: already installed."
        advised = (one for one in own if not planned and one.action != "refused")
        yield from (f"  {advice}" for one in advised for advice in one.advice)


def _report(
    changes: list[InstallChange],
    memory: Backstory,
    shared: GlobalOptions,
    dry_run: bool,
    *,
    adding: bool = True,
) -> None:
    if shared.json:
        print_json({"changes": changes, "dry_run": dry_run})
    elif changes:
        lines = _describe(changes, memory.environment.home, adding=adding, planned=dry_run)
        click.echo("\n".join(lines) or "Backstory is not installed there.")


@cli_command("install")
@_wiring_options
def install(
    shared: GlobalOptions, agents: tuple[str, ...], everywhere: bool, scope: str, dry_run: bool
) -> None:
    """Add Backstory's hooks, MCP server and skill to your agents and editors.

    \b
    backstory install codex --dry-run
    """
    memory = _open(shared, scope)
    changes = memory.install(_chosen(agents, everywhere), scope=scope, dry_run=dry_run)
    if not changes:
        raise NotFound(f"{_NO_CLIENT}. Name one to wire it anyway: `backstory install codex`.")
    _report(changes, memory, shared, dry_run)
    _fail_if_refused(changes)


@cli_command("uninstall")
@_wiring_options
def uninstall(
    shared: GlobalOptions, agents: tuple[str, ...], everywhere: bool, scope: str, dry_run: bool
) -> None:
    """Take Backstory out of them again. Your history stays."""
    memory = _open(shared, scope)
    changes = memory.uninstall(_chosen(agents, everywhere), scope=scope, dry_run=dry_run)
    _report(changes, memory, shared, dry_run, adding=False)
    _fail_if_refused(changes)
    if scope == "user" and not shared.json:
        click.echo("What was added to a project is removed there, with --scope project.")


@cli_command("setup")
@click.option("--yes", is_flag=True, help="Do not ask.")
@click.option(
    "--summarizer",
    type=click.Choice(engines.ENGINE_NAMES),
    help="Let this agent's model write the digest.",
)
@_dry_run
def setup(shared: GlobalOptions, yes: bool, summarizer: str | None, dry_run: bool) -> None:
    """Find your agents, wire them up, and build the index and the digest."""
    memory = Backstory.open(notify=shared.warnings.append)
    settings = load_settings(memory.environment.config_file)
    has_model, is_chosen = bool(configured_engine(settings)), bool(settings.summarizer_engine)
    if summarizer:
        engines.require_usable_engine(summarizer, settings, memory.environment)
    home = memory.environment.home
    found = [source for source in memory.sources() if source.files]
    planned = memory.install(dry_run=True)
    lines = [
        f"Found {AGENT_TITLES.get(one.agent, one.agent)}: "
        f"{pluralize(one.files, 'transcript')}, {style.format_size(one.bytes)}."
        for one in found
    ]
    stores = importing.with_news(memory)
    lines += [format_importable_store(one, home) for one in stores]
    lines += _describe(planned, home, adding=True, planned=True)
    if not planned:
        lines.append(f"{_NO_CLIENT}, so there is nothing to install.")
    data = style.abbreviate_home(memory.environment.data_dir, home)
    lines.append(f"Transcripts would be copied, without credentials, to {data}.")
    lines.append("What a hook recalls goes to that agent's model.")
    if summarizer or has_model:
        lines.append(f"A model writes the digest. {_WHAT_LEAVES}")
    else:
        lines.append("Backstory itself sends nothing, unless you sync or give it a model.")
    click.echo("\n".join(lines), err=shared.json)
    if dry_run:
        if shared.json:
            _report(planned, memory, shared, dry_run)
        _fail_if_refused(planned)
        return
    if not yes:
        confirm_or_abort("Go ahead?")
    engine = summarizer or (
        None if has_model or is_chosen else _offer_model(memory, shared, may_ask=not yes)
    )
    # Before the index, so that the digest draws nothing that an imported one tells of.
    offered = importing.offer(memory, shared, stores, may_ask=not yes)
    changes, report = memory.install(), index_with_progress(memory, vectors=False)
    in_projects = importing.with_news(memory, stores)  # The index has shown where those are.
    offered += importing.offer(memory, shared, in_projects, may_ask=not yes)
    if engine:
        memory.config.set("summarizer.engine", engine)
    if shared.json:
        print_json({"changes": changes, "dry_run": False, "stores": offered, **to_jsonable(report)})
    else:
        click.echo()
        _report(changes, memory, shared, dry_run)
        click.echo(format_index_report(report, home))
        click.echo("Try `backstory digest --all-projects`, or `backstory search` with some words.")
    _fail_if_refused(changes)


def _offer_model(memory: Backstory, shared: GlobalOptions, *, may_ask: bool) -> str | None:
    """`--yes` is no consent to this."""
    found = engines.find_installed_engine(memory.environment)
    how = f"`backstory config set summarizer.engine {found or 'auto'}`"
    click.echo(
        f"\nThe digest is drawn from the record. A model can write it instead: {how}.\n"
        + _WHAT_LEAVES,
        err=shared.json,
    )
    return found if found and may_ask and ask_yes_no(f"Let `{found}` write it?") else None
