"""Moving data in and out: `export`, `restore`, `import`, `sync`, `missing` and `merge-driver`."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from backstory.cli.shared import (
    GlobalOptions,
    as_typed_option,
    ask_yes_no,
    cli_command,
    make_group,
    open_backstory,
    print_json,
    print_lines,
    print_result,
    refuse_global_options,
)
from backstory.cli.streaming import print_json_with_text, print_pieces
from backstory.core.errors import BackstoryError
from backstory.core.text import pluralize
from backstory.render import style
from backstory.render.transfer import (
    format_first_push,
    format_import_command,
    format_import_lines,
    format_importable_store,
    format_missing,
    format_sync_result,
)
from backstory.sync.sync import DELETE, RESTORE, SYNC_TIMEOUT, SyncResult

if TYPE_CHECKING:
    from backstory.api.backstory import Backstory
    from backstory.backup.restore import RestoreResult
    from backstory.importers.run import ImportResult
    from backstory.records.missing import MissingItem


# Written out so that `sync` does not load the importers. A test compares it with their registry.
_TOOL_NAMES = (
    "agendum, aigg-memory, beads, claude-code, deja, org-agent-memory, ostinote, taskmaster"
)

_force_option = click.option("--force", is_flag=True, help="Replace files that are there.")

export_group = make_group("export", "Write out the board, a session, or a backup of everything.")


@cli_command("board", export_group)
@click.argument("folder")
@_force_option
def export_board(options: GlobalOptions, folder: str, force: bool) -> None:
    """Write each task as a Markdown file with YAML front matter."""
    result = open_backstory(options).exports.board(folder, force=force)
    if options.json:
        print_json(result)
    elif result.files:
        count = pluralize(len(result.files), "task")
        click.echo(f"Wrote {count} of {result.project} to {result.folder}.")
    else:
        click.echo(f"{result.project} has no tasks, so nothing was written.")


@cli_command("session", export_group)
@click.argument("ref")
@click.option(
    "--format",
    type=click.Choice(["markdown", "html"]),
    help="Default markdown, or html for a file that ends in .html.",
)
@click.option("--output", "-o", metavar="FILE", help="Write to this file, and not to stdout.")
@_force_option
def export_session(options: GlobalOptions, ref: str, **arguments: Any) -> None:
    """Write a session as Markdown, or as one HTML page."""
    result = open_backstory(options).exports.stream_session(ref, **arguments)
    record = {"ref": result.ref, "format": result.format, "path": result.path}
    if result.path:
        print_result(options, record | {"text": None}, f"Wrote {result.ref} to {result.path}.")
    elif options.json:
        print_json_with_text(record, "text", result.render())
    else:
        print_pieces(result.render())


@cli_command("backup", export_group)
@click.argument("file")
@_force_option
def export_backup(options: GlobalOptions, file: str, force: bool) -> None:
    """Write history, tasks, facts, the digest and settings to one private file.

    With --project, the file has that project alone, and no settings.
    """
    result = open_backstory(options).exports.backup(file, force=force, project=options.project)
    size = (
        f"{result.bytes / 1e6:,.1f} MB" if result.bytes > 1e6 else f"{result.bytes / 1e3:,.0f} KB"
    )
    sessions = pluralize(result.sessions, "session")
    if result.project:
        sessions += f", {result.project} alone"
    lines = [f"Wrote {result.path}: {size}, {sessions}. It is not encrypted."]
    lines += [f"It seems to hold a secret that was typed into {path}." for path in result.secrets]
    lines += [f"Left out {reason}." for reason in result.left_out]
    print_result(options, result, "\n".join(lines))


@cli_command("restore")
@click.argument("file")
@click.option("--dry-run", is_flag=True, help="Say what would change, and change nothing.")
def restore(options: GlobalOptions, file: str, dry_run: bool) -> None:
    """Restore a backup, or merge it with what is here.

    What was forgotten on either machine is erased here.
    """
    _print_restore_result(options, open_backstory(options).exports.restore(file, dry_run=dry_run))


@cli_command("import", epilog=f"TOOL is one of {_TOOL_NAMES}; or backup, as for `restore`.")
@click.argument("tool", required=False)
@click.argument("path", required=False)
@click.option(
    "--dry-run", "--preview", is_flag=True, help="Say what would come, and write nothing."
)
@as_typed_option
def import_store(options: GlobalOptions, tool: str | None, path: str | None, dry_run: bool) -> None:
    """Bring in another tool's memory. With no PATH, list the stores that are found.

    The source is never changed, and running it again brings only what is new.

    \b
    backstory import agendum ~/.agendum --dry-run
    """
    memory = open_backstory(options)
    if tool is None or path is None:
        _list_importable_stores(options, memory, tool)
    elif memory.names_backup(tool):
        refuse_global_options(options, "restore")
        _print_restore_result(options, memory.exports.restore(path, dry_run=dry_run))
    else:
        if options.project and memory.would_import_miss_project(tool, path):
            refuse_global_options(options, "import with no project in the store")
        result = memory.import_from(tool, path, dry_run=dry_run)
        if options.json:
            print_json(result)
        else:
            print_lines(format_import_lines(result, memory.environment.home))


@cli_command("sync")
@click.argument("remote", required=False)
@click.option("--yes", is_flag=True, help="Do not ask before the first push.")
@click.option("--dry-run", is_flag=True, help="Only say what would happen.")
@click.option("--restore-missing", is_flag=True, help="Bring back what is missing from the files.")
@click.option("--delete-missing", is_flag=True, help="Delete that on every machine.")
@click.option("--same-owner", is_flag=True, help="The remote is yours, under another name.")
@click.option(
    "--timeout",
    type=click.IntRange(1),
    default=SYNC_TIMEOUT,
    metavar="SECONDS",
    help=f"For each call to the remote. Default {SYNC_TIMEOUT}.",
)
def sync(
    options: GlobalOptions,
    remote: str | None,
    yes: bool,
    dry_run: bool,
    restore_missing: bool,
    delete_missing: bool,
    same_owner: bool,
    timeout: int,
) -> None:
    """Exchange tasks, captures and facts with your other machines, through a git remote.

    REMOTE is a URL or a path, and is remembered. History and the digest never travel.

    \b
    backstory sync git@example.com:me/memory.git
    backstory sync
    """

    def approve_first_push(preview: SyncResult) -> bool:
        if yes:
            return True
        click.echo(format_first_push(preview, list(dict.fromkeys(options.warnings))), err=True)
        return ask_yes_no("Push them?")

    def decide_missing(items: list[MissingItem]) -> str | None:
        if restore_missing or delete_missing:
            return RESTORE if restore_missing else DELETE
        if dry_run or options.json or not (sys.stdin and sys.stdin.isatty()):
            return None
        click.echo(format_missing("These are missing from the files here", items), err=True)
        question = "[r]estore them, [d]elete them on every machine, or [s]kip"
        choices = click.Choice(["r", "d", "s"], case_sensitive=False)
        key = click.prompt(question, "s", type=choices, show_choices=False, err=True)
        return {"r": RESTORE, "d": DELETE}.get(key)

    if restore_missing and delete_missing:
        raise click.UsageError("Give --restore-missing or --delete-missing, not both.")
    memory = open_backstory(options)
    try:
        result = memory.sync(
            remote,
            approve=approve_first_push,
            decide_missing=decide_missing,
            dry_run=dry_run,
            same_owner=same_owner,
            seconds=timeout,
        )
    except KeyboardInterrupt:
        raise BackstoryError(
            "Interrupted while writing. The next change or sync finishes that."
            if memory.is_sync_pending()
            else "Interrupted. Nothing is half done here; run it again."
        ) from None
    print_result(options, result, format_sync_result(result))


@cli_command("missing")
@click.argument("refs", nargs=-1)
@click.option("--restore", is_flag=True, help="Put them back in their files.")
@click.option("--delete", is_flag=True, help="Delete them, also on your other machines.")
def missing(options: GlobalOptions, refs: tuple[str, ...], restore: bool, delete: bool) -> None:
    """List what has gone from the files though nobody deleted it, and restore or delete it.

    That may be from a bad save, a `git reset` or your own edit. With no REFS, it acts on all.

    \b
    backstory missing
    backstory missing --restore
    """
    if (restore and delete) or (refs and not (restore or delete)):
        raise click.UsageError("Give either --restore or --delete.")
    memory = open_backstory(options)
    if restore:
        key, items = "restored", memory.restore_missing(*refs)
    elif delete:
        key, items = "deleted", memory.delete_missing(*refs)
    else:
        key, items = "missing", memory.missing()
    text = format_missing(key.capitalize(), items) if items else "Nothing is missing."
    if items and key == "missing":
        text += "\n--restore brings them back, and --delete confirms that they go."
    print_result(options, {key: items}, text)


@cli_command("merge-driver", hidden=True)
@click.argument("files", nargs=3, type=click.Path(path_type=Path))
@click.argument("name")
def merge_driver(options: GlobalOptions, files: tuple[Path, Path, Path], name: str) -> None:
    """Merge the base, ours and theirs of one file, into ours. Git calls this."""
    for warning in open_backstory(options).merge_for_git(*files, name):
        click.echo(f"backstory: {warning}")


def summarize_store(store: ImportResult) -> dict[str, Any]:
    """Return the JSON for another tool's store: its path, and how many items are new or known."""
    return {"tool": store.tool, "path": store.path, "new": len(store.items), "known": store.known}


def _list_importable_stores(options: GlobalOptions, memory: Backstory, tool: str | None) -> None:
    """Print the stores of other tools that are in the usual places, and how to import each."""
    stores = memory.importable(tool)
    if options.json:
        print_json({"stores": [summarize_store(store) for store in stores]})
        return
    for store in stores:
        click.echo(format_importable_store(store, memory.environment.home))
        if store.has_news:
            click.echo(f"  {format_import_command(store, memory.environment.home)}")
    if not stores:
        click.echo(
            "No store was found in the usual places. `backstory import TOOL PATH` reads one from "
            f"anywhere, for {_TOOL_NAMES}."
        )


def _print_restore_result(options: GlobalOptions, result: RestoreResult) -> None:
    """Print what a restore did or would do, as text or as JSON."""
    print_result(options, result, "\n".join(_format_restore_lines(result)))


def _format_restore_lines(result: RestoreResult) -> Iterator[str]:
    """Yield the report of what restoring a backup added, changed and erased."""
    sessions = result.sessions
    verb = "Would restore" if result.dry_run else "Restored"
    yield f"{verb} the backup of {style.format_time(result.created)}."
    counts = {
        "new": len(sessions.added),
        "longer": len(sessions.extended),
        "already here": sessions.unchanged,
        "forgotten or excluded, in whole or in part": len(sessions.kept_out),
    }
    summary = ", ".join(f"{count:,} {label}" for label, count in counts.items() if count)
    yield f"Sessions: {summary or 'none'}"
    if sessions.held > sum(counts.values()):
        yield f"Held in all, with subagents that have their own id: {sessions.held:,}"
    if sessions.tombstones:
        yield f"Tombstones: {sessions.tombstones:,} new"
    yield f"Tasks, captures and facts: {result.memory}"
    if result.settings:
        yield f"Settings: {', '.join(result.settings)}"
    for key, reason in result.settings_left.items():
        yield f"Not set: {key}, since {reason}"
    if erased := [*sessions.erased, *result.erased]:
        verb = "Would erase" if result.dry_run else "Erased"
        yield f"{verb} here, as forgotten on either machine:"
        yield from (f"  {ref}" for ref in erased)
