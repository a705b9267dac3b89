"""`setup`, `install` and `uninstall`."""

import json
import signal
import sys
import textwrap
import threading
from collections.abc import Callable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import click
from click.shell_completion import BashComplete, FishComplete, ZshComplete

from backstory.agents.registry import AGENT_TITLES
from backstory.api.backstory import Backstory
from backstory.api.demo import DEMO_QUERY, DemoResult, run_demo
from backstory.cli import export
from backstory.cli.export import with_news
from backstory.cli.search import index_with_progress
from backstory.cli.shared import (
    GlobalOptions,
    ask_yes_no,
    cli_command,
    confirm_or_abort,
    open_backstory,
    print_json,
    to_jsonable,
)
from backstory.core.errors import BackstoryError, BadInput, NotFound
from backstory.core.settings import load_settings
from backstory.core.text import pluralize
from backstory.install.clients import CLIENTS
from backstory.install.installer import INSTALL_SCOPES, InstallChange
from backstory.llm.client import (
    ENGINE_NAMES,
    configured_engine,
    find_installed_engine,
    require_usable_engine,
)
from backstory.render import style
from backstory.render.history import format_hit, format_index_report
from backstory.render.tasks import format_evidence, format_task_done, format_task_row
from backstory.render.transfer import format_importable_store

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
    type=click.Choice(ENGINE_NAMES),
    help="Let this agent's model write the digest.",
)
@_dry_run
def setup(shared: GlobalOptions, yes: bool, summarizer: str | None, dry_run: bool) -> None:
    """Find your agents, wire them up, and build the index and the digest."""
    memory = Backstory.open(notify=shared.warnings.append)
    settings = load_settings(memory.environment.config_file)
    has_model, is_chosen = bool(configured_engine(settings)), bool(settings.summarizer_engine)
    if summarizer:
        require_usable_engine(summarizer, settings, memory.environment)
    home = memory.environment.home
    found = [source for source in memory.sources() if source.files]
    planned = memory.install(dry_run=True)
    lines = [
        f"Found {AGENT_TITLES.get(one.agent, one.agent)}: "
        f"{pluralize(one.files, 'transcript')}, {style.format_size(one.bytes)}."
        for one in found
    ]
    stores = with_news(memory)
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
    offered = export.offer(memory, shared, stores, may_ask=not yes)
    changes, report = memory.install(), index_with_progress(memory, vectors=False)
    in_projects = with_news(memory, stores)  # The index has shown where those are.
    offered += export.offer(memory, shared, in_projects, may_ask=not yes)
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
    found = find_installed_engine(memory.environment)
    how = f"`backstory config set summarizer.engine {found or 'auto'}`"
    click.echo(
        f"\nThe digest is drawn from the record. A model can write it instead: {how}.\n"
        + _WHAT_LEAVES,
        err=shared.json,
    )
    return found if found and may_ask and ask_yes_no(f"Let `{found}` write it?") else None


# `demo`.


@cli_command("demo")
def demo(shared: GlobalOptions) -> None:
    """Watch a task that Codex dropped get finished in Claude Code. Uses none of your data."""
    result = run_demo()
    if not (result.finished.task.observed and result.hits and any(result.recalls.values())):
        raise BackstoryError("The demo did not run as it should, so this installation is faulty.")
    if shared.json:
        print_json(result)
    else:
        click.echo("\n".join(_story(result)))


def _scene(told: str, *shown: str) -> str:
    return "\n".join([style.bold(f"\n{told}"), *(textwrap.indent(one, "    ") for one in shown)])


def _story(result: DemoResult) -> Iterator[str]:
    yield "The agents here are invented, and so is their home. Everything else is real."
    yield _scene("You run `backstory ingest PLAN.md`.", *map(format_task_row, result.tasks))
    yield _scene("Codex takes the first task, fails a test and stops. Its claim lapses.")
    yield _scene("Hours later, Claude Code runs `backstory next`.", result.package)
    yield _scene(
        "It mends the code, runs the test, then `backstory done`.",
        format_task_done(result.finished, 0),
    )
    yield _scene(
        "On the next task it edits after the test, and still says `done --verified`.",
        format_evidence(result.edited_afterwards),
    )
    yield _scene(
        f"Days later, you run `backstory search {DEMO_QUERY}`.", format_hit(1, result.hits[0])
    )
    for prompt, recall in result.recalls.items():
        nothing = "Nothing in the history is about that, so Backstory adds nothing."
        yield _scene(f"You, in Codex: {prompt}", recall or nothing)
    yield "\nRun `backstory setup` to get this for your own agents."


# `completion`.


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


# `mcp`, and `extension`, which only our extension for pi and omp runs.


def _given() -> object:
    try:
        return json.loads(sys.stdin.buffer.read().strip() or b"{}")
    except (ValueError, RecursionError) as error:
        raise BadInput(f"The arguments on stdin are not JSON: {error}.") from None


@cli_command("mcp")
@click.option(
    "--tools",
    type=click.Choice(["default", "agendum", "pi"]),
    default="default",
    help="Ours; agendum's pm_* tools; or those of pi's extension.",
)
@click.option("--list", "only_list", is_flag=True, help="Print the tools as JSON, and exit.")
@click.option("--call", metavar="TOOL", help="Make one call, with JSON arguments on stdin.")
def mcp(shared: GlobalOptions, tools: str, only_list: bool, call: str | None) -> None:
    """Serve Backstory's tools to an agent, on stdio. `install` tells clients to run this.

    \b
    backstory mcp --tools agendum
    """
    from backstory.mcp.server import TOOL_SETS
    from backstory.mcp.toolset import McpConnection, call_tool

    offer, connection = TOOL_SETS[tools], McpConnection(shared.project, shared.session)
    if only_list:
        declared = [one.declaration for one in offer.tools]
        print_json({"instructions": offer.instructions, "tools": declared})
    elif call:
        from backstory.core.terminal import terminal_session_id

        connection.anonymous_session = terminal_session_id()
        print_json(call_tool(offer.tools, call, _given(), connection, None))
    else:
        from backstory.mcp.server import serve_mcp

        signal.signal(signal.SIGINT, signal.SIG_DFL)  # Python would wait for stdin's thread.
        serve_mcp(offer, connection)


@cli_command("extension", hidden=True)
@click.argument("request")
def extension(shared: GlobalOptions, request: str) -> None:
    """Answer one request of the extension for pi and omp, with JSON arguments on stdin."""
    from backstory.hooks.pi import handle_extension_request

    reply = handle_extension_request(
        request, _given(), lambda project: open_backstory(shared, project)
    )
    if "said" in reply:
        reply["said"] = "\n".join([reply["said"], *dict.fromkeys(shared.warnings)])
    print_json(reply)


# `ui`.


@cli_command("ui")
@click.option("--port", type=click.IntRange(0, 65_535), default=0, help="By default, a free one.")
@click.option("--no-open", is_flag=True, help="Only print the address.")
def ui(shared: GlobalOptions, port: int, no_open: bool) -> None:
    """Search, the board, facts and the digest in your browser. It runs until you stop it.

    \b
    backstory ui --port 7341 --no-open
    """
    projects = open_backstory(shared).projects  # A guest is refused here.
    current = projects.current()
    if shared.project:
        projects.show()  # A name that was typed must exist.

    import webbrowser

    from backstory.web.app import WebServer

    with WebServer(port, current, shared.session) as server:
        if shared.json:
            print_json({"url": server.url, "port": server.port})
        else:
            click.echo(f"Backstory is at {server.url}")
            click.echo("Keep that address to yourself. Ctrl-C stops it.", err=True)
        if not no_open:  # A browser in the terminal does not return until it is closed.
            threading.Thread(target=webbrowser.open, args=[server.launch_url], daemon=True).start()
        server.run()
