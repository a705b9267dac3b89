"""Getting started: `setup`, `install`, `uninstall` and `demo`."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from backstory.api.backstory import Backstory
from backstory.cli.shared import (
    GlobalOptions,
    ask_yes_no,
    cli_command,
    combine_options,
    confirm_or_abort,
    print_json,
    print_lines,
    to_jsonable,
)
from backstory.core.errors import BackstoryError, BadInput, NotFound
from backstory.core.settings import load_settings
from backstory.core.text import pluralize
from backstory.install.clients import CLIENTS
from backstory.install.installer import INSTALL_SCOPES, InstallChange
from backstory.llm.client import ENGINE_NAMES
from backstory.render import style

if TYPE_CHECKING:
    from backstory.api.demo import DemoResult
    from backstory.history.sources import AgentSources
    from backstory.importers.run import ImportResult


_NO_CLIENT = "No client was found"
_MODEL_PRIVACY_NOTICE = (
    "For sessions from now on, your prompts, the agent's answers, its commands and the names of "
    "edited files then go to that model's provider, without credentials, and count against your "
    "plan. That includes other agents' sessions. Output and the text of files stay here."
)

_dry_run_option = click.option("--dry-run", is_flag=True, help="Only say what would change.")
_install_options = combine_options(
    click.argument("agents", nargs=-1, metavar="[AGENT]..."),
    click.option("--all", "all_agents", is_flag=True, help="Every client; the default."),
    click.option(
        "--scope",
        type=click.Choice(INSTALL_SCOPES),
        default="user",
        help="For you, or in this repository.",
    ),
    _dry_run_option,
)


@cli_command("setup")
@click.option("--yes", is_flag=True, help="Do not ask.")
@click.option(
    "--summarizer", type=click.Choice(ENGINE_NAMES), help="Let this agent's model write the digest."
)
@_dry_run_option
def setup(options: GlobalOptions, yes: bool, summarizer: str | None, dry_run: bool) -> None:
    """Find your agents, wire them up, and build the index and the digest."""
    from backstory.cli.history import index_with_progress
    from backstory.render.history import format_index_report
    from backstory.render.lessons import format_top_lessons

    memory = Backstory.open(notify=options.warnings.append)
    settings = load_settings(memory.environment.config_file)
    uses_model = memory.config.has_model() or bool(summarizer)
    if summarizer:
        memory.config.require_usable_engine(summarizer)
    sources = [source for source in memory.sources() if source.files]
    planned = memory.install(dry_run=True)
    stores = _find_stores_to_import(memory)
    plan = _format_setup_plan(memory, sources, stores, planned, uses_model=uses_model)
    click.echo("\n".join(plan), err=options.json)
    if dry_run:
        if options.json:
            _print_changes(options, memory, planned, dry_run=True)
        _fail_if_refused(planned)
        return
    if not yes:
        confirm_or_abort("Go ahead?")
    # `--yes` is no consent to a model or to an import.
    if not (uses_model or settings.summarizer_engine):
        summarizer = _offer_model(options, memory, may_ask=not yes)
    # Import first, so that the digest does not repeat what an imported digest already tells.
    offered = _offer_imports(options, memory, stores, may_ask=not yes)
    changes = memory.install()
    report = index_with_progress(memory, vectors=False)
    # The index has shown where the projects are, and their folders may hold more stores.
    project_stores = _find_stores_to_import(memory, exclude=stores)
    offered += _offer_imports(options, memory, project_stores, may_ask=not yes)
    if summarizer:
        memory.config.set("summarizer.engine", summarizer)
    lessons = memory.lessons.list_top()
    if options.json:
        found = {"stores": offered, "lessons": lessons}
        print_json({"changes": changes, "dry_run": False, **found, **to_jsonable(report)})
    else:
        click.echo()
        _print_changes(options, memory, changes, dry_run=False)
        click.echo(format_index_report(report, memory.environment.home))
        click.echo("Try `backstory digest --all-projects`, or `backstory search` with some words.")
        if lessons:
            print_lines(format_top_lessons(lessons))
    _fail_if_refused(changes)


@cli_command("install")
@_install_options
def install(
    options: GlobalOptions, agents: tuple[str, ...], all_agents: bool, scope: str, dry_run: bool
) -> None:
    """Add Backstory's hooks, MCP server and skill to your agents and editors.

    \b
    backstory install codex --dry-run
    """
    memory = _open_for_scope(options, scope)
    changes = memory.install(_select_agents(agents, all_agents), scope=scope, dry_run=dry_run)
    if not changes:
        raise NotFound(f"{_NO_CLIENT}. Name one to wire it anyway: `backstory install codex`.")
    _print_changes(options, memory, changes, dry_run=dry_run)
    _fail_if_refused(changes)


@cli_command("uninstall")
@_install_options
def uninstall(
    options: GlobalOptions, agents: tuple[str, ...], all_agents: bool, scope: str, dry_run: bool
) -> None:
    """Take Backstory out of them again. Your history stays."""
    memory = _open_for_scope(options, scope)
    changes = memory.uninstall(_select_agents(agents, all_agents), scope=scope, dry_run=dry_run)
    _print_changes(options, memory, changes, dry_run=dry_run, adding=False)
    _fail_if_refused(changes)
    if scope == "user" and not options.json:
        click.echo("What was added to a project is removed there, with --scope project.")


@cli_command("demo")
def demo(options: GlobalOptions) -> None:
    """Watch a task that Codex dropped get finished in Claude Code. Uses none of your data."""
    from backstory.api.demo import run_demo

    result = run_demo()
    has_told = any(result.recalls.values()) and result.briefed_lessons
    if not (result.finished.task.observed and result.hits and has_told):
        raise BackstoryError("The demo did not run as it should, so this installation is faulty.")
    if options.json:
        print_json(result)
    else:
        print_lines(_format_demo(result))


def _select_agents(agents: tuple[str, ...], all_agents: bool) -> tuple[str, ...] | None:
    """Return the agents that were named, or None for every client on this machine."""
    return None if all_agents or not agents or "all" in agents else agents


def _open_for_scope(options: GlobalOptions, scope: str) -> Backstory:
    """Open the library in the folder that `--project` names, which needs `--scope project`."""
    if options.project and not (scope == "project" and Path(options.project).is_dir()):
        raise click.UsageError("Here --project takes a folder, and goes with --scope project.")
    return Backstory.open(cwd=options.project)


def _fail_if_refused(changes: list[InstallChange]) -> None:
    """Raise an error with the reasons, if any client's file could not be changed."""
    if reasons := [change.advice[0] for change in changes if change.action == "refused"]:
        raise BadInput(" ".join(reasons))


def _print_changes(
    options: GlobalOptions,
    memory: Backstory,
    changes: list[InstallChange],
    *,
    dry_run: bool,
    adding: bool = True,
) -> None:
    """Print what was added to the clients' files, or removed from them."""
    if options.json:
        print_json({"changes": changes, "dry_run": dry_run})
    elif changes:
        lines = _format_changes(changes, memory.environment.home, adding=adding, dry_run=dry_run)
        print_lines(lines, "Backstory is not installed there.")


def _format_changes(
    changes: list[InstallChange], home: Path, *, adding: bool, dry_run: bool
) -> Iterator[str]:
    """Yield a line for each changed file, client by client, followed by that client's advice."""
    if adding:
        verb, preposition = "would add" if dry_run else "added", "to"
    else:
        verb, preposition = "would remove" if dry_run else "removed", "from"
    for agent, group in groupby(changes, lambda change: change.agent):
        title = CLIENTS[agent].title
        agent_changes = list(group)
        for change in agent_changes:
            path = style.abbreviate_home(change.path, home)
            if change.action == "refused":
                yield f"{title}: {path} cannot be changed."
            elif change.action != "none":
                yield f"{title}: {verb} {' and '.join(change.parts)} {preposition} {path}."
                if dry_run and change.command:
                    yield f"  On {', '.join(change.events)}, it runs {change.command}"
        if adding and all(change.action == "none" for change in agent_changes):
            yield f"{title}: already installed."
        for change in agent_changes:
            if not dry_run and change.action != "refused":
                yield from (f"  {advice}" for advice in change.advice)


def _format_setup_plan(
    memory: Backstory,
    sources: list[AgentSources],
    stores: list[ImportResult],
    changes: list[InstallChange],
    *,
    uses_model: bool,
) -> Iterator[str]:
    """Yield what `setup` has found, what it would change, and what would leave this machine."""
    from backstory.agents.registry import AGENT_TITLES
    from backstory.render.transfer import format_importable_store

    home = memory.environment.home
    for source in sources:
        amount = f"{pluralize(source.files, 'transcript')}, {style.format_size(source.bytes)}"
        yield f"Found {AGENT_TITLES.get(source.agent, source.agent)}: {amount}."
    yield from (format_importable_store(store, home) for store in stores)
    yield from _format_changes(changes, home, adding=True, dry_run=True)
    if not changes:
        yield f"{_NO_CLIENT}, so there is nothing to install."
    data_dir = style.abbreviate_home(memory.environment.data_dir, home)
    yield f"Transcripts would be copied, without credentials, to {data_dir}."
    yield "What a hook recalls goes to that agent's model."
    if uses_model:
        yield f"A model writes the digest. {_MODEL_PRIVACY_NOTICE}"
    else:
        yield "Backstory itself sends nothing, unless you sync or give it a model."


def _offer_model(options: GlobalOptions, memory: Backstory, *, may_ask: bool) -> str | None:
    """Explain that a model can write the digest, and return its engine if the user agrees."""
    engine = memory.config.find_installed_engine()
    command = f"`backstory config set summarizer.engine {engine or 'auto'}`"
    offer = f"The digest is drawn from the record. A model can write it instead: {command}."
    click.echo(f"\n{offer}\n{_MODEL_PRIVACY_NOTICE}", err=options.json)
    return engine if engine and may_ask and ask_yes_no(f"Let `{engine}` write it?") else None


def _find_stores_to_import(
    memory: Backstory, exclude: Sequence[ImportResult] = ()
) -> list[ImportResult]:
    """Return other tools' stores that hold something new, except those in `exclude`."""
    excluded = {(store.tool, store.path) for store in exclude}
    try:
        stores = memory.importable()
    except BackstoryError:  # `index` and `doctor` report a fault in our own memory.
        return []
    return [
        store for store in stores if store.has_news and (store.tool, store.path) not in excluded
    ]


def _offer_imports(
    options: GlobalOptions, memory: Backstory, stores: Sequence[ImportResult], *, may_ask: bool
) -> list[dict[str, Any]]:
    """Import each store that the user agrees to, and return a JSON summary of every store.

    Unless `may_ask`, only the command that imports it is printed. A failed import is a warning.
    """
    from backstory.cli.transfer import summarize_store
    from backstory.render.transfer import format_import_command, format_import_lines

    home = memory.environment.home
    summaries = []
    for store in stores:
        command = format_import_command(store, home)
        result = None
        if not may_ask:
            click.echo(f"To bring in {store.tool}: `{command}`.", err=options.json)
        elif ask_yes_no(f"Run `{command}`? It only reads that store."):
            try:
                result = memory.import_from(store.tool, store.path)
                click.echo("\n".join(format_import_lines(result, home)), err=options.json)
            except BackstoryError as error:
                options.warnings.append(f"{store.tool} was not imported: {error}")
        summaries.append(summarize_store(store) | {"imported": result is not None})
    return summaries


def _format_demo(result: DemoResult) -> Iterator[str]:
    """Yield the demo's story, scene by scene, with the real output of each command."""
    from backstory.api.demo import DEMO_MISTAKE, DEMO_QUERY, DEMO_RULE
    from backstory.render.history import format_hit
    from backstory.render.tasks import format_evidence, format_task_done, format_task_row

    def scene(narration: str, *outputs: str) -> str:
        indented = (textwrap.indent(output, "    ") for output in outputs)
        return "\n".join([style.bold(f"\n{narration}"), *indented])

    yield "The agents here are invented, and so is their home. Everything else is real."
    yield scene("You run `backstory ingest PLAN.md`.", *map(format_task_row, result.tasks))
    yield scene("Codex takes the first task, fails a test and stops. Its claim lapses.")
    yield scene("Hours later, Claude Code runs `backstory next`.", result.package)
    yield scene(
        "It fixes the code, runs the test, then `backstory done`.",
        format_task_done(result.finished, 0),
    )
    yield scene(
        "On the next task it edits after the test, and still says `done --verified`.",
        format_evidence(result.edited_afterwards),
    )
    yield scene(
        f"Days later, you run `backstory search {DEMO_QUERY}`.", format_hit(1, result.hits[0])
    )
    no_recall = "Nothing in the history is about that, so Backstory adds nothing."
    for prompt, recall in result.recalls.items():
        yield scene(f"You, in Codex: {prompt}", recall or no_recall)
    wrong, right = DEMO_MISTAKE
    yield scene(
        f"In two sessions an agent ran `{wrong}`, failed, and found `{right}`.\n"
        f'In one you said: "{DEMO_RULE}"\nEvery new agent is now told, before it starts:',
        result.briefed_lessons,
    )
    yield "\nRun `backstory setup` to get this for your own agents."
