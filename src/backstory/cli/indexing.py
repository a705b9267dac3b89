"""`index` and `sources`."""

import sys
import time
from functools import partial

import click

from backstory.actions.indexing import IndexReport
from backstory.actions.library import Backstory
from backstory.base.errors import LockBusy
from backstory.base.text import pluralize
from backstory.cli.shared import GlobalOptions, cli_command, open_backstory, print_json
from backstory.history.ingest import IndexProgress
from backstory.render import style
from backstory.render.indexing import format_index_report, format_problem_lines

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
