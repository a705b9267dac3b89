"""`export` and `restore`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from backstory.base.text import pluralize
from backstory.cli.shared import (
    GlobalOptions,
    cli_command,
    make_group,
    open_backstory,
    print_json,
    to_jsonable,
)
from backstory.render import style

if TYPE_CHECKING:
    from backstory.actions.exports.restoring import RestoreResult


export = make_group("export", "Write out the board, a session, or a backup of everything.")
_force = click.option("--force", is_flag=True, help="Replace files that are there.")


@cli_command("board", export)
@click.argument("folder")
@_force
def board(shared: GlobalOptions, folder: str, force: bool) -> None:
    """Write each task as a Markdown file with YAML front matter."""
    done = open_backstory(shared).exports.board(folder, force=force)
    if shared.json:
        print_json(done)
    elif done.files:
        click.echo(
            f"Wrote {pluralize(len(done.files), 'task')} of {done.project} to {done.folder}."
        )
    else:
        click.echo(f"{done.project} has no tasks, so nothing was written.")


@cli_command("session", export)
@click.argument("ref")
@click.option(
    "--format",
    type=click.Choice(["markdown", "html"]),
    help="Default markdown, or html for a file that ends in .html.",
)
@click.option("--output", "-o", metavar="FILE", help="Write to this file, and not to stdout.")
@_force
def session(
    shared: GlobalOptions, ref: str, format: str | None, output: str | None, force: bool
) -> None:
    """Write a session as Markdown, or as one HTML page."""
    done = open_backstory(shared).exports.session(ref, format=format, output=output, force=force)
    if shared.json:
        print_json(to_jsonable(done) | ({"text": None} if done.path else {}))
    elif done.path:
        click.echo(f"Wrote {done.ref} to {done.path}.")
    else:
        click.echo(done.text, nl=False)


@cli_command("backup", export)
@click.argument("file")
@_force
def backup(shared: GlobalOptions, file: str, force: bool) -> None:
    """Write history, tasks, facts, the digest and settings to one private file."""
    done = open_backstory(shared).exports.backup(file, force=force)
    if shared.json:
        return print_json(done)
    size = f"{done.bytes / 1e6:,.1f} MB" if done.bytes > 1e6 else f"{done.bytes / 1e3:,.0f} KB"
    click.echo(
        f"Wrote {done.path}: {size}, {pluralize(done.sessions, 'session')}. It is not encrypted."
    )
    for path in done.secrets:
        click.echo(f"It seems to hold a secret that was typed into {path}.")
    for reason in done.left_out:
        click.echo(f"Left out {reason}.")
    return None


@cli_command("restore")
@click.argument("file")
@click.option("--dry-run", is_flag=True, help="Say what would change, and change nothing.")
def restore(shared: GlobalOptions, file: str, dry_run: bool) -> None:
    """Restore a backup, or merge it with what is here.

    What was forgotten on either machine is erased here.
    """
    print_restored(shared, open_backstory(shared).exports.restore(file, dry_run=dry_run))


def print_restored(shared: GlobalOptions, done: "RestoreResult") -> None:
    if shared.json:
        print_json(done)
    else:
        click.echo("\n".join(_lines(done)))


def _lines(done: "RestoreResult") -> Iterator[str]:
    sessions = done.sessions
    verb = "Would restore" if done.dry_run else "Restored"
    yield f"{verb} the backup of {style.format_time(done.created)}."
    counts = {
        "new": len(sessions.added),
        "longer": len(sessions.extended),
        "already here": sessions.unchanged,
        "forgotten or excluded, in whole or in part": len(sessions.kept_out),
    }
    said = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
    yield f"Sessions: {said or 'none'}"
    if sessions.held > sum(counts.values()):
        yield f"Held in all, with subagents that have their own id: {sessions.held:,}"
    if sessions.tombstones:
        yield f"Tombstones: {sessions.tombstones:,} new"
    yield f"Tasks, captures and facts: {done.memory}"
    if done.settings:
        yield f"Settings: {', '.join(done.settings)}"
    for key, reason in done.settings_left.items():
        yield f"Not set: {key}, since {reason}"
    if erased := [*sessions.erased, *done.erased]:
        yield f"{'Would erase' if done.dry_run else 'Erased'} here, as forgotten on either machine:"
        yield from (f"  {ref}" for ref in erased)
