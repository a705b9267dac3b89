"""History: `search`, `show`, `sessions`, `index`, `sources`, `digest` and `save`."""

from __future__ import annotations

import sys
import time
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import click

from backstory.api.search import SEARCH_KINDS
from backstory.cli.shared import (
    GlobalOptions,
    cli_command,
    limit_option,
    open_backstory,
    print_json,
    print_result,
    session_filter_options,
    to_jsonable,
)
from backstory.cli.streaming import print_json_with_list, print_pieces
from backstory.core.errors import BadInput, LockBusy
from backstory.core.files import path_exists
from backstory.core.text import pluralize
from backstory.core.time import aware_or_now, parse_time
from backstory.history.access import ShownConversation
from backstory.render import style
from backstory.render.history import (
    format_conversation_lines,
    format_digest_lines,
    format_hits,
    format_index_report,
    format_problem_lines,
    format_session_table,
)
from backstory.search.model import ROLE_FILTERS
from backstory.store.request import OWNER

if TYPE_CHECKING:
    from backstory.api.backstory import Backstory
    from backstory.api.digest import DigestPage
    from backstory.api.lessons import ShownLesson
    from backstory.history.ingest import IndexProgress
    from backstory.jobs.index import IndexReport
    from backstory.tasks.queries import TaskDetails


_NO_HISTORY = "There is no history yet, or all of it is excluded. Run `backstory index`."
_MAX_SAVED_SHOWN = 10
_PROGRESS_WIDTH = 70
_SECONDS_BETWEEN_PROGRESS_LINES = 5


@cli_command("search", context_settings={"ignore_unknown_options": True})
@click.argument("query", nargs=-1, required=True)
@limit_option(10)
@session_filter_options
@click.option(
    "--role", type=click.Choice(list(ROLE_FILTERS)), help="Only what was said, or run, by this."
)
@click.option("--kind", type=click.Choice(SEARCH_KINDS), help="Only this kind of content.")
def search(
    options: GlobalOptions, query: tuple[str, ...], kind: str | None, **filters: Any
) -> None:
    """Search every agent's history, and tasks, captures, facts and the digest.

    Ask a question, or give words, paths or identifiers. A "quoted phrase" must occur as written.

    \b
    backstory search why did login fail last week
    backstory search '"connection reset"' --agent codex --since 30d
    """
    _refuse_mistyped_options(query)
    memory = open_backstory(options)
    hits = memory.search(" ".join(query), kind=kind, project=options.project, **filters)
    if options.json:
        print_json({"hits": hits})
    elif hits:
        click.echo(format_hits(hits))
    else:
        is_about_work = kind not in (None, "session") or path_exists(memory.environment.memory_dir)
        has_content = is_about_work or memory.speaker != OWNER or memory.sessions(limit=1)
        click.echo("Nothing matches." if has_content else _NO_HISTORY)


@cli_command("show")
@click.argument("ref")
@click.option("--turn", type=click.IntRange(0), metavar="N", help="Only this turn.")
@click.option("--full", is_flag=True, help="Also every command's output and every edit's text.")
def show(options: GlobalOptions, ref: str, turn: int | None, full: bool) -> None:
    """Read a session, a task, a capture, a fact, a lesson or a day of the digest.

    Any unique start of its ref or id will do.

    \b
    backstory show codex:01a2ab9d --turn 3
    backstory show task:k3f9a2c1
    """
    from backstory.facts.model import Fact

    memory = open_backstory(options)
    item = memory.show(ref, turn=turn, lazy=True)
    if isinstance(item, ShownConversation):
        if options.json:
            head = {"kind": "session", **to_jsonable(item.session)}
            head["superseded_by"] = item.superseded_by
            print_json_with_list(head, "messages", item.messages)
        else:
            print_pieces(f"{line}\n" for line in format_conversation_lines(item, full))
    elif isinstance(item, Fact):
        from backstory.cli.facts import print_fact

        print_fact(options, item, stale_warning=memory.change_since(item))
    elif ref.strip().startswith("lesson:"):
        from backstory.cli.lessons import print_lesson

        print_lesson(options, cast("ShownLesson", item))
    elif ref.strip().startswith("digest:"):
        _print_digest_page(options, cast("DigestPage", item))
    else:
        from backstory.cli.captures import print_capture
        from backstory.cli.tasks import print_task_details
        from backstory.tasks.model import Capture

        if isinstance(item, Capture):
            print_capture(options, item, stale_warning=memory.change_since(item))
        else:
            print_task_details(options, cast("TaskDetails", item))


@cli_command("sessions")
@limit_option(20)
@session_filter_options
def sessions(options: GlobalOptions, limit: int, **filters: Any) -> None:
    """List sessions, the latest first.

    \b
    backstory sessions --project . --since yesterday
    """
    memory = open_backstory(options)
    matches = memory.sessions(project=options.project, **filters)
    if options.json:
        print_json({"sessions": matches[:limit], "total": len(matches)})
    elif matches:
        click.echo(format_session_table(matches, limit))
    else:
        click.echo("No session matches." if memory.sessions(limit=1) else _NO_HISTORY)


@cli_command("index")
@click.option(
    "--include-off", is_flag=True, help="Also read what was said while Backstory was off."
)
def index(options: GlobalOptions, include_off: bool) -> None:
    """Read new and changed transcripts. Installed hooks do this for you."""
    memory = open_backstory(options)
    report = index_with_progress(memory, include_off=include_off)
    print_result(options, report, format_index_report(report, memory.environment.home))


@cli_command("sources")
def sources(options: GlobalOptions) -> None:
    """Show where transcripts are read from, and any that cannot be read."""
    memory = open_backstory(options)
    all_sources = memory.sources()
    if options.json:
        print_json({"sources": all_sources})
        return
    home = memory.environment.home
    rows = [["agent", "sessions", "files", "size", "unread", "folders"]]
    absent_agents = []
    for source in all_sources:
        if source.files or source.sessions or source.problems:
            folders = ", ".join(style.abbreviate_home(folder, home) for folder in source.folders)
            counts = [f"{source.sessions:,}", f"{source.files:,}", style.format_size(source.bytes)]
            rows.append([source.agent, *counts, f"{source.pending:,}", folders or "not found"])
        else:
            absent_agents.append(source.agent)
    click.echo(style.format_table(rows))
    absent = ", ".join(absent_agents) or "none"
    click.echo(style.wrap_and_indent(f"Nothing was found of: {absent}.", ""))
    problems = [problem for source in all_sources for problem in source.problems]
    for line in format_problem_lines(problems, home):
        click.echo(line)


@cli_command("digest")
@click.option("--since", metavar="WHEN", help="From this day: 2026-03-31, yesterday, 7d.")
@click.option("--all-projects", is_flag=True, help="Not only the current one.")
def digest(options: GlobalOptions, since: str | None, all_projects: bool) -> None:
    """What was done today and on the last day worked, as a stand-up note.

    \b
    backstory digest --since 7d --all-projects
    """
    try:  # Only a check: the library reads the text in the digest's own time zone.
        parse_time(since or "today", aware_or_now(None))
    except BadInput as error:
        raise click.BadParameter(str(error), param_hint="--since") from None
    page = open_backstory(options).digest.read(since=since, all_projects=all_projects)
    if page.entries or options.json:
        _print_digest_page(options, page)
    else:
        hint = "" if all_projects else " `--all-projects` looks in the others, and"
        click.echo(f"The digest has nothing here.{hint} `backstory index` reads what is new.")


@cli_command("save")
@click.option("--force", is_flag=True, help="Whatever the thresholds and cooldowns say.")
@click.option(
    "--dry", "--dry-run", "dry_run", is_flag=True, help="Only show it. No model is called."
)
def save(options: GlobalOptions, force: bool, dry_run: bool) -> None:
    """Put this session, or this project's, in the digest now. Installed hooks do this for you.

    \b
    backstory save --force
    """
    memory = open_backstory(options)
    result = memory.digest.save(session=options.session, force=force, dry_run=dry_run)
    if options.json:
        print_json(result)
        return
    blocks = [entry.text for entry in result.saved[-_MAX_SAVED_SHOWN:]]
    if omitted := len(result.saved) - len(blocks):
        blocks.insert(0, f"Before these: {pluralize(omitted, 'more day')} of sessions.")
    blocks += [f"The model would be sent:\n{text}" for text in result.extracts]
    for waiting in result.waiting:
        blocks.append(f"Not saved: {waiting.session}: {waiting.reason}. `--force` saves it.")
    if not blocks:
        blocks.append("Nothing new to save.")
    if dry_run:
        blocks.append("This was a dry run. The digest is unchanged.")
    click.echo("\n\n".join(blocks))


def index_with_progress(
    memory: Backstory, *, vectors: bool = True, include_off: bool = False
) -> IndexReport:
    """Index new transcripts with progress on stderr, waiting for any indexer that is running."""
    progress = _ProgressLine()
    on_vectors = progress.show_vectors if vectors else False
    run_index = partial(
        memory.index, progress=progress.show_indexing, vectors=on_vectors, include_off=include_off
    )
    try:
        return run_index(wait=2)
    except LockBusy:
        click.echo("Waiting for the indexer that is already running…", err=True)
        return run_index()
    finally:
        progress.clear()


class _ProgressLine:
    """Progress on stderr: one changing line on a terminal, or a line now and then in a log."""

    def __init__(self) -> None:
        self._is_terminal = sys.stderr.isatty()
        self._last_printed = time.monotonic()

    def show_indexing(self, progress: IndexProgress) -> None:
        """Show the share of bytes and the number of files that have been indexed."""
        share = min(1, progress.bytes_done / max(1, progress.bytes))
        files = f"{progress.files_done:,} of {pluralize(progress.files, 'file')}"
        self._show(f"Indexing: {share:.0%} of {style.format_size(progress.bytes)}, {files}")

    def show_vectors(self, done: int, total: int) -> None:
        """Show how many of the vectors for semantic search have been made."""
        self._show(f"Making vectors: {done:,} of {total:,}. Ctrl-C keeps those made.")

    def clear(self) -> None:
        """Erase the progress line, if stderr is a terminal."""
        if self._is_terminal:
            click.echo(f"\r{' ' * _PROGRESS_WIDTH}\r", nl=False, err=True)

    def _show(self, line: str) -> None:
        """Overwrite the terminal's line, or add to the log if some seconds have passed."""
        if self._is_terminal:
            click.echo(f"\r{line:{_PROGRESS_WIDTH}}", nl=False, err=True)
        elif time.monotonic() - self._last_printed > _SECONDS_BETWEEN_PROGRESS_LINES:
            self._last_printed = time.monotonic()
            click.echo(line, err=True)


def _refuse_mistyped_options(query: tuple[str, ...]) -> None:
    """Raise a usage error if a word of the query looks like a mistyped option of `search`.

    A flag such as `--force` can be searched for, but `--limt` is a mistake.
    """
    if len(query) == 1:
        return
    if len(query) > 2 and query[-2] == "-n" and query[-1].isdigit():
        raise click.NoSuchOption("-n", possibilities=["--limit"])
    for word in query:
        if word.startswith("--"):
            from difflib import get_close_matches

            flags = [flag for parameter in search.params for flag in parameter.opts]
            if similar := get_close_matches(word.partition("=")[0], flags, cutoff=0.85):
                raise click.NoSuchOption(word, possibilities=similar)


def _print_digest_page(options: GlobalOptions, page: DigestPage) -> None:
    """Print a digest page as JSON if `--json` was given, and otherwise its entries as text."""
    if options.json:
        print_json(page)
    else:
        click.echo("\n".join(format_digest_lines(page.entries)).rstrip())
