"""`export` and `restore`."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from backstory.api.backstory import Backstory
from backstory.cli.shared import (
    GlobalOptions,
    ask_yes_no,
    cli_command,
    make_group,
    open_backstory,
    print_json,
    to_jsonable,
)
from backstory.core.errors import BackstoryError, NoMatch
from backstory.core.text import pluralize
from backstory.importers.registry import BACKUP_TOOL, IMPORTERS, is_backup_tool
from backstory.importers.run import ImportResult
from backstory.render import style
from backstory.render.transfer import (
    format_conflict,
    format_conflicts,
    format_first_push,
    format_import_command,
    format_import_lines,
    format_importable_store,
    format_sync_result,
)
from backstory.sync.apply import is_sync_pending
from backstory.sync.conflicts import MergeConflict
from backstory.sync.sync import SYNC_TIMEOUT, SyncResult

if TYPE_CHECKING:
    from backstory.backup.restore import RestoreResult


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


# `import`, and the offer of it that `setup` makes.


@cli_command(
    "import", epilog=f"TOOL is one of {', '.join(IMPORTERS)}; or {BACKUP_TOOL}, as for `restore`."
)
@click.argument("tool", required=False)
@click.argument("path", required=False)
@click.option(
    "--dry-run", "--preview", is_flag=True, help="Say what would come, and write nothing."
)
def import_(shared: GlobalOptions, tool: str | None, path: str | None, dry_run: bool) -> None:
    """Bring in another tool's memory. With no PATH, list the stores that are found.

    The source is never changed, and running it again brings only what is new.

    \b
    backstory import agendum ~/.agendum --dry-run
    """
    memory = open_backstory(shared)
    if tool is None or path is None:
        _list(memory, shared, tool)
        return
    if is_backup_tool(tool):
        print_restored(shared, memory.exports.restore(path, dry_run=dry_run))
        return
    result = memory.import_from(tool, path, dry_run=dry_run)
    if shared.json:
        print_json(result)
    else:
        click.echo("\n".join(format_import_lines(result, memory.environment.home)))


def _summary(store: ImportResult) -> dict[str, Any]:
    return {"tool": store.tool, "path": store.path, "new": len(store.items), "known": store.known}


def _list(memory: Backstory, shared: GlobalOptions, tool: str | None) -> None:
    stores, home = memory.importable(tool), memory.environment.home
    if shared.json:
        print_json({"stores": [_summary(one) for one in stores]})
        return
    for store in stores:
        click.echo(format_importable_store(store, home))
        if store.has_news:
            click.echo(f"  {format_import_command(store, home)}")
    if not stores:
        click.echo(
            "No store was found in the usual places. `backstory import TOOL PATH` reads one from "
            f"anywhere, for {', '.join(IMPORTERS)}."
        )


def with_news(memory: Backstory, besides: Sequence[ImportResult] = ()) -> list[ImportResult]:
    """A fault in our own memory is for `index` and `doctor` to name, and does not stop `setup`."""
    named = {(one.tool, one.path) for one in besides}
    try:
        stores = memory.importable()
    except BackstoryError:
        return []
    return [one for one in stores if one.has_news and (one.tool, one.path) not in named]


def offer(
    memory: Backstory, shared: GlobalOptions, stores: Sequence[ImportResult], *, may_ask: bool
) -> list[dict[str, Any]]:
    """`--yes` is no consent to this. A store that fails stops neither the others nor `setup`."""
    done, home = [], memory.environment.home
    for store in stores:
        how = format_import_command(store, home)
        result = None
        if may_ask and ask_yes_no(f"Run `{how}`? It only reads that store."):
            try:
                result = memory.import_from(store.tool, store.path)
                click.echo("\n".join(format_import_lines(result, home)), err=shared.json)
            except BackstoryError as error:
                shared.warnings.append(f"{store.tool} was not imported: {error}")
        elif not may_ask:
            click.echo(f"To bring in {store.tool}: `{how}`.", err=shared.json)
        done.append(to_jsonable(_summary(store)) | {"imported": result is not None})
    return done


# `sync`, and the command that git calls to merge a `.backstory/`.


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
            if is_sync_pending(memory.environment)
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
