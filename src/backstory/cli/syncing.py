"""`sync`, and the command that git calls to merge a `.backstory/`."""

from pathlib import Path

import click

from backstory.actions.library import Backstory
from backstory.actions.syncing import arriving
from backstory.actions.syncing.exchanging import SYNC_TIMEOUT, SyncResult
from backstory.base.errors import BackstoryError, NoMatch
from backstory.cli.shared import GlobalOptions, ask_yes_no, cli_command, open_backstory, print_json
from backstory.render.syncing import (
    format_conflict,
    format_conflicts,
    format_first_push,
    format_sync_result,
)
from backstory.transfer.merging.conflicts import MergeConflict


@cli_command("sync")
@click.argument("remote", required=False)
@click.option("--yes", is_flag=True, help="Do not ask before the first push.")
@click.option("--dry-run", is_flag=True, help="Only say what would happen.")
@click.option(
    "--timeout",
    type=click.IntRange(1),
    default=SYNC_TIMEOUT,
    metavar="SECONDS",
    help=f"For each call to the remote. Default {SYNC_TIMEOUT}.",
)
def sync(shared: GlobalOptions, remote: str | None, yes: bool, dry_run: bool, timeout: int) -> None:
    """Exchange tasks, captures and facts with your other machines, through a git remote.

    REMOTE is a URL or a path, and is remembered. History and the digest never travel.

    \b
    backstory sync git@example.com:me/memory.git
    backstory sync
    """

    def approve(preview: SyncResult) -> bool:
        if not yes:
            click.echo(format_first_push(preview, list(dict.fromkeys(shared.warnings))), err=True)
        return yes or ask_yes_no("Push them?")

    memory = open_backstory(shared)
    try:
        synced = memory.sync(remote, approve=approve, dry_run=dry_run, seconds=timeout)
    except KeyboardInterrupt:
        raise BackstoryError(
            "Interrupted while writing. The next change or sync finishes that."
            if arriving.is_sync_pending(memory.environment)
            else "Interrupted. Nothing is half done here; run it again."
        ) from None
    if shared.json:
        print_json(synced)
    else:
        click.echo(format_sync_result(synced))


def review_conflicts(memory: Backstory, conflicts: list[MergeConflict], *, is_asking: bool) -> None:
    if not is_asking:
        click.echo(format_conflicts(conflicts))
        return
    for one in conflicts:
        click.echo(format_conflict(one))
        choices = click.Choice(["a", "b", "s", "q"], case_sensitive=False)
        answer = click.prompt(
            "Keep [a] or [b]; [s]kip, [q]uit", "s", type=choices, show_choices=False
        )
        if answer == "q":
            break
        try:
            if answer != "s":
                memory.settle_conflict(one.id, answer)
        except NoMatch as error:
            click.echo(error)


@cli_command("merge-driver", hidden=True)
@click.argument("files", nargs=3, type=click.Path(path_type=Path))
@click.argument("name")
def merge_driver(shared: GlobalOptions, files: tuple[Path, Path, Path], name: str) -> None:
    """Merge the base, ours and theirs of one file, into ours. Git calls this."""
    for remark in open_backstory(shared).merge_for_git(*files, name):
        click.echo(f"backstory: {remark}")
