"""`search`, `show` and `sessions`."""

import sys
import time
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, cast

import click

from backstory.api.backstory import Backstory
from backstory.api.search import SEARCH_KINDS
from backstory.cli.shared import (
    GlobalOptions,
    cli_command,
    limit_option,
    open_backstory,
    print_json,
    session_filter_options,
    to_jsonable,
)
from backstory.core.errors import LockBusy
from backstory.core.files import path_exists
from backstory.core.text import pluralize
from backstory.history.ingest import IndexProgress
from backstory.jobs.index import IndexReport
from backstory.render import style
from backstory.render.history import (
    format_conversation_lines,
    format_hits,
    format_index_report,
    format_problem_lines,
    format_session_table,
)
from backstory.search.model import ROLE_FILTERS
from backstory.store.request import OWNER

if TYPE_CHECKING:
    from backstory.api.digest import DigestPage
    from backstory.history.access import ShownConversation
    from backstory.tasks.queries import TaskDetails


_NOTHING_HELD = "There is no history yet, or all of it is excluded. Run `backstory index`."


@cli_command("search", context_settings={"ignore_unknown_options": True})
@click.argument("query", nargs=-1, required=True)
@limit_option(10)
@session_filter_options
@click.option(
    "--role", type=click.Choice(list(ROLE_FILTERS)), help="Only what was said, or run, by this."
)
@click.option("--kind", type=click.Choice(SEARCH_KINDS), help="Only this kind of content.")
def search(
    shared: GlobalOptions,
    query: tuple[str, ...],
    limit: int,
    agent: str | None,
    since: datetime | None,
    until: datetime | None,
    role: str | None,
    kind: str | None,
) -> None:
    """Search every agent's history, and tasks, captures, facts and the digest.

    Ask a question, or give words, paths or identifiers. A "quoted phrase" must occur as written.

    \b
    backstory search why did login fail last week
    backstory search '"connection reset"' --agent codex --since 30d
    """
    _refuse_mistyped_options(query)
    memory = open_backstory(shared)
    hits = memory.search(
        " ".join(query),
        limit=limit,
        kind=kind,
        agent=agent,
        project=shared.project,
        role=role,
        since=since,
        until=until,
    )
    if shared.json:
        print_json({"hits": hits})
    elif hits:
        click.echo(format_hits(hits))
    else:
        is_about_work = kind not in (None, "session") or path_exists(memory.environment.memory_dir)
        has_something = is_about_work or memory.speaker != OWNER or memory.sessions(limit=1)
        click.echo("Nothing matches." if has_something else _NOTHING_HELD)


def _refuse_mistyped_options(query: tuple[str, ...]) -> None:
    """A flag such as `--force` can be searched for, but `--limt` is a slip."""
    if len(query) > 2 and query[-2] == "-n" and query[-1].isdigit():
        raise click.NoSuchOption("-n", possibilities=["--limit"])
    for word in query if len(query) > 1 else ():
        if word.startswith("--"):
            from difflib import get_close_matches

            options = [name for option in search.params for name in option.opts]
            if close := get_close_matches(word.partition("=")[0], options, cutoff=0.85):
                raise click.NoSuchOption(word, possibilities=close)


@cli_command("show")
@click.argument("ref")
@click.option("--turn", type=click.IntRange(0), metavar="N", help="Only this turn.")
@click.option("--full", is_flag=True, help="Also every command's output and every edit's text.")
def show(shared: GlobalOptions, ref: str, turn: int | None, full: bool) -> None:
    """Read a session, a task, a capture, a fact or a day of the digest.

    Any unique start of its ref or id will do.

    \b
    backstory show codex:01a2ab9d --turn 3
    backstory show task:k3f9a2c1
    """
    from backstory.facts.model import Fact
    from backstory.history.access import ShownConversation

    found = (memory := open_backstory(shared)).show(ref, turn=turn)
    if isinstance(found, ShownConversation):
        _print_conversation(found, full, as_json=shared.json)
    elif isinstance(found, Fact):
        from backstory.cli.fact import print_fact

        print_fact(found, as_json=shared.json, stale_warning=memory.change_since(found))
    elif ref.strip().startswith("digest:"):
        from backstory.cli.brief import print_page

        print_page(cast("DigestPage", found), as_json=shared.json)
    else:
        from backstory.cli.tasks import print_task_or_capture
        from backstory.tasks.model import Capture

        entry = cast("TaskDetails | Capture", found)
        change = memory.change_since(entry) if isinstance(entry, Capture) else ""
        print_task_or_capture(entry, as_json=shared.json, stale_warning=change)


def _print_conversation(found: "ShownConversation", full: bool, *, as_json: bool) -> None:
    if as_json:
        more = {"messages": found.messages, "superseded_by": found.superseded_by}
        print_json({"kind": "session", **to_jsonable(found.session), **more})
    else:
        click.echo("\n".join(format_conversation_lines(found, full)))


@cli_command("sessions")
@limit_option(20)
@session_filter_options
def sessions(
    shared: GlobalOptions,
    limit: int,
    agent: str | None,
    since: datetime | None,
    until: datetime | None,
) -> None:
    """List sessions, the latest first.

    \b
    backstory sessions --project . --since yesterday
    """
    memory = open_backstory(shared)
    found = memory.sessions(agent=agent, project=shared.project, since=since, until=until)
    if shared.json:
        print_json({"sessions": found[:limit], "total": len(found)})
    elif found:
        click.echo(format_session_table(found, limit))
    else:
        click.echo("No session matches." if memory.sessions(limit=1) else _NOTHING_HELD)


# `index` and `sources`.


_SECONDS_BETWEEN_LINES = 5


class _ProgressLine:
    """One line that changes on a terminal; in a log, a line now and then."""

    def __init__(self) -> None:
        self._is_live = sys.stderr.isatty()
        self._printed = time.monotonic()

    def __call__(self, done: IndexProgress) -> None:
        share = min(1, done.bytes_done / max(1, done.bytes))
        line = f"Indexing: {share:.0%} of {style.format_size(done.bytes)}, "
        self._show(f"{line}{done.files_done:,} of {pluralize(done.files, 'file')}")

    def vectors(self, done: int, waiting: int) -> None:
        self._show(f"Making vectors: {done:,} of {waiting:,}. Ctrl-C keeps those made.")

    def _show(self, line: str) -> None:
        if self._is_live:
            click.echo(f"\r{line:70}", nl=False, err=True)
        elif time.monotonic() - self._printed > _SECONDS_BETWEEN_LINES:
            self._printed = time.monotonic()
            click.echo(line, err=True)

    def clear(self) -> None:
        if self._is_live:
            click.echo(f"\r{' ' * 70}\r", nl=False, err=True)


def index_with_progress(memory: Backstory, *, vectors: bool = True) -> IndexReport:
    progress = _ProgressLine()
    run = partial(memory.index, progress=progress, vectors=vectors and progress.vectors)
    try:
        return run(wait=2)
    except LockBusy:
        click.echo("Waiting for the indexer that is already running…", err=True)
        return run()
    finally:
        progress.clear()


@cli_command("index")
def index(shared: GlobalOptions) -> None:
    """Read new and changed transcripts. Installed hooks do this for you."""
    memory = open_backstory(shared)
    report = index_with_progress(memory)
    if shared.json:
        print_json(report)
    else:
        click.echo(format_index_report(report, memory.environment.home))


@cli_command("sources")
def sources(shared: GlobalOptions) -> None:
    """Show where transcripts are read from, and any that cannot be read."""
    memory = open_backstory(shared)
    found, home = memory.sources(), memory.environment.home
    if shared.json:
        print_json({"sources": found})
        return
    rows = [
        (
            one.agent,
            f"{one.sessions:,}",
            f"{one.files:,}",
            style.format_size(one.bytes),
            f"{one.pending:,}",
            ", ".join(style.abbreviate_home(folder, home) for folder in one.folders) or "not found",
        )
        for one in found
        if one.files or one.sessions or one.problems
    ]
    click.echo(
        style.format_table([("agent", "sessions", "files", "size", "unread", "folders"), *rows])
    )
    absent = (one.agent for one in found if not (one.files or one.sessions or one.problems))
    click.echo(style.wrap_and_indent(f"Nothing was found of: {', '.join(absent) or 'none'}.", ""))
    for line in format_problem_lines([problem for one in found for problem in one.problems], home):
        click.echo(line)
