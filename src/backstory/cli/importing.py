"""`import`, and the offer of it that `setup` makes."""

from collections.abc import Sequence
from typing import Any

import click

from backstory.actions.importing.run import ImportResult
from backstory.actions.library import Backstory
from backstory.base.errors import BackstoryError
from backstory.cli.exporting import print_restored
from backstory.cli.shared import (
    GlobalOptions,
    ask_yes_no,
    cli_command,
    open_backstory,
    print_json,
    to_jsonable,
)
from backstory.render.importing import (
    format_import_command,
    format_import_lines,
    format_importable_store,
)
from backstory.transfer.importers.registry import BACKUP_TOOL, IMPORTERS, is_backup_tool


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
