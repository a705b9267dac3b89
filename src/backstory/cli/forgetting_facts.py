"""`forget`, for a fact."""

import shlex

import click

from backstory.actions.library import Backstory
from backstory.base.errors import join_names
from backstory.base.text import pluralize
from backstory.cli.fact_style import print_fact_result
from backstory.cli.shared import GlobalOptions, confirm_or_abort, print_json, to_jsonable


def forget_fact(
    memory: Backstory,
    shared: GlobalOptions,
    fact: str,
    scope: str | None,
    *,
    purge: bool,
    dry_run: bool,
    ask: bool,
) -> None:
    if purge:
        _purge(memory, shared, fact, scope, dry_run=dry_run, ask=ask)
        return
    found = memory.facts.archive(fact, scope=scope, dry_run=dry_run)
    ref = shlex.quote(found.ref)
    undo = f"backstory fact restore {ref}"
    print_fact_result(
        found,
        shared.json,
        "Would be archived" if dry_run else "Archived",
        restore=undo,
        dry_run=dry_run,
    )
    if not (shared.json or dry_run):
        click.echo(f"`{undo}` brings it back, and `backstory forget {ref} --purge` erases it.")


def _purge(
    memory: Backstory,
    shared: GlobalOptions,
    fact: str,
    scope: str | None,
    *,
    dry_run: bool,
    ask: bool,
) -> None:
    result = memory.facts.purge(fact, scope=scope, dry_run=True)
    what = join_names(result.refs)
    if not dry_run:
        if ask:
            confirm_or_abort(f"Erase {what} and every earlier version, for good?")
        result = memory.facts.purge(fact, scope=scope)
    notice = "Other clones keep their copy until you sync both, and backups keep theirs."
    if result.in_repository:
        notice += " So does the project's own git history, if you committed it there."
    if shared.json:
        print_json(to_jsonable(result) | {"dry_run": dry_run, "notice": notice})
    elif dry_run:
        click.echo(f"Would erase {what} and every earlier version. Nothing was changed.")
    else:
        click.echo(
            f"Erased {what} from its folder, the evidence, the index and local git history. "
            f"{notice}"
        )
        if others := result.still_in:
            click.echo(
                f"Its words are still in {pluralize(len(others), 'other place')}: {join_names(others)}."
            )
