"""`forget`: archive or purge a fact, erase sessions, and list or lift tombstones."""

from __future__ import annotations

import shlex
from datetime import datetime
from typing import TYPE_CHECKING

import click

from backstory.cli.shared import (
    GlobalOptions,
    ask_yes_no,
    cli_command,
    confirm_or_abort,
    open_backstory,
    print_json,
    print_result,
    refuse_global_options,
    time_option,
    to_jsonable,
)
from backstory.core.errors import join_names
from backstory.core.text import pluralize, shorten_line
from backstory.render import style

if TYPE_CHECKING:
    from backstory.api.backstory import Backstory
    from backstory.erase.forget import ForgetResult


_MAX_SESSIONS_SHOWN = 20


@cli_command("forget")
@click.argument("ref", required=False)
@time_option("--before", "Everything from before this day or time.")
@click.option("--purge", is_flag=True, help="Erase the fact, also from git history.")
@click.option("--scope", metavar="SCOPE", help="Whose fact, if several have that slug.")
@click.option("--dry-run", is_flag=True, help="Only list what would be erased.")
@click.option("--with-saved", is_flag=True, help="Also the facts and captures saved in them.")
@click.option("--yes", is_flag=True, help="Do not ask.")
@click.option("--list", "list_tombstones", is_flag=True, help="List the tombstones.")
@click.option("--lift", type=click.IntRange(1, 2**31), metavar="N", help="Remove this tombstone.")
def forget(
    options: GlobalOptions,
    ref: str | None,
    before: datetime | None,
    purge: bool,
    scope: str | None,
    dry_run: bool,
    with_saved: bool,
    yes: bool,
    list_tombstones: bool,
    lift: int | None,
) -> None:
    """Archive a fact; or erase a session, a project's sessions, or all before a date.

    A tombstone keeps a session out until you lift that. Agents' own transcripts are not touched.

    \b
    backstory forget staging_port
    backstory forget codex:01a2ab9d
    backstory forget --project shop --before 2026-01-01 --dry-run
    """
    memory = open_backstory(options)
    if ref and (purge or scope or memory.names_fact(ref)):
        if before or list_tombstones or lift:
            raise click.UsageError("--before, --list and --lift are for sessions.")
        if purge and not ref.startswith("fact:") and ":" in ref:
            raise click.UsageError("--purge is for facts. A session is erased without it.")
        if purge:
            _purge_fact(options, memory, ref, scope, dry_run=dry_run, ask=not yes)
        else:
            _archive_fact(options, memory, ref, scope, dry_run=dry_run)
        return
    if purge or scope:
        raise click.UsageError("--purge and --scope need a fact.")
    is_erasing = any(value is not None for value in (ref, before, options.project))
    if [is_erasing, list_tombstones, bool(lift)].count(True) != 1:
        raise click.UsageError("Give a REF, --project or --before; or else --list or --lift.")
    if lift and dry_run:
        raise click.UsageError("--lift has no dry run. `forget --list` shows the tombstones.")
    if is_erasing and ref is None:
        refuse_global_options(options, "forget without REF")
    if list_tombstones:
        _list_tombstones(options, memory)
    elif lift:
        from backstory.render.history import format_index_report

        report = memory.lift(lift)
        summary = format_index_report(report, memory.environment.home)
        print_result(options, report, f"Lifted tombstone {lift}. {summary}")
    else:
        _erase_sessions(
            options, memory, ref, before, dry_run=dry_run, ask=not yes, with_saved=with_saved
        )


def _archive_fact(
    options: GlobalOptions, memory: Backstory, name: str, scope: str | None, *, dry_run: bool
) -> None:
    """Archive a fact, and say how to restore it or erase it."""
    from backstory.cli.facts import print_fact_result

    fact = memory.facts.archive(name, scope=scope, dry_run=dry_run)
    ref = shlex.quote(fact.ref)
    undo = f"backstory fact restore {ref}"
    verb = "Would be archived" if dry_run else "Archived"
    print_fact_result(options, fact, verb, restore=undo, dry_run=dry_run)
    if not (options.json or dry_run):
        click.echo(f"`{undo}` brings it back, and `backstory forget {ref} --purge` erases it.")


def _purge_fact(
    options: GlobalOptions,
    memory: Backstory,
    name: str,
    scope: str | None,
    *,
    dry_run: bool,
    ask: bool,
) -> None:
    """Erase a fact and its earlier versions for good, and say where copies may remain."""
    result = memory.facts.purge(name, scope=scope, dry_run=True)
    refs = join_names(result.refs)
    if not dry_run:
        if ask:
            confirm_or_abort(f"Erase {refs} and every earlier version, for good?")
        result = memory.facts.purge(name, scope=scope)
    notice = "Other clones keep their copy until you sync both, and backups keep theirs."
    if result.in_repository:
        notice += " So does the project's own git history, if you committed it there."
    if options.json:
        print_json(to_jsonable(result) | {"dry_run": dry_run, "notice": notice})
    elif dry_run:
        click.echo(f"Would erase {refs} and every earlier version. Nothing was changed.")
    else:
        click.echo(
            f"Erased {refs} from its folder, the evidence, the index and local git history. "
            f"{notice}"
        )
        if result.still_in:
            count = pluralize(len(result.still_in), "other place")
            click.echo(f"Its words are still in {count}: {join_names(result.still_in)}.")


def _erase_sessions(
    options: GlobalOptions,
    memory: Backstory,
    ref: str | None,
    before: datetime | None,
    *,
    dry_run: bool,
    ask: bool,
    with_saved: bool,
) -> None:
    """Preview, confirm and erase the sessions that match `ref`, `before` and `--project`."""
    from backstory.render.history import format_session_table

    result = memory.forget(ref, project=options.project, before=before, dry_run=True)
    saved = [item for item in result.derived if not item.is_automatic]
    if not (dry_run and options.json):
        if result.sessions and (ask or dry_run):
            click.echo(format_session_table(result.sessions, _MAX_SESSIONS_SHOWN), err=options.json)
        for line in _format_derived_lines(result):
            click.echo(line, err=options.json)
    if not dry_run:
        if ask:
            confirm_or_abort(f"Erase {_describe_erasure(result, ref, before, with_saved)}?")
            if saved and not with_saved:
                with_saved = ask_yes_no("Also erase what was saved there?")
        result = memory.forget(ref, project=options.project, before=before, with_saved=with_saved)
    if options.json:
        print_json(_erasure_to_json(result, dry_run=dry_run, with_saved=with_saved))
        return
    erased = _describe_erasure(result, ref, before, with_saved)
    if dry_run:
        click.echo(f"Would erase {erased}. Nothing was changed.")
    else:
        click.echo(
            f"Erased {erased}. The agents' own transcripts are untouched, and stay out of "
            f"Backstory until `backstory forget --lift {result.tombstone}`."
        )
        if kept_refs := [item.ref for item in saved if not item.should_erase(with_saved)]:
            click.echo(f"Kept: {join_names(kept_refs)}.")
    if result.visitors:
        click.echo("\nThese began elsewhere and touched the project. To erase one, forget its ref:")
        click.echo(format_session_table(result.visitors, len(result.visitors)))


def _format_derived_lines(result: ForgetResult) -> list[str]:
    """List the items that came from the sessions: first the automatic ones, then the saved ones."""
    automatic: list[str] = []
    saved: list[str] = []
    for item in result.derived:
        lines = automatic if item.is_automatic else saved
        lines.append(f"  {item.ref}  {shorten_line(item.text, 100)}")
    return [
        *style.with_heading("Derived from that, and erased with it", automatic),
        *style.with_heading("Saved there", saved),
    ]


def _describe_erasure(
    result: ForgetResult, ref: str | None, before: datetime | None, with_saved: bool
) -> str:
    """Return a phrase for what is erased, such as "3 sessions"."""
    if ref and not (result.sessions or before):
        count = sum(item.should_erase(with_saved) for item in result.derived)
        return f"{pluralize(count, 'item')} left from a session that is forgotten already"
    part = f"what is from before {style.format_time(before)} in " if before else ""
    return part + pluralize(len(result.sessions), "session")


def _erasure_to_json(result: ForgetResult, *, dry_run: bool, with_saved: bool) -> dict[str, object]:
    """Return the JSON that lists the forgotten sessions, and the items derived from them."""
    return {
        "forgotten": [session.ref for session in result.sessions],
        "tombstone": result.tombstone,
        "dry_run": dry_run,
        "derived": [
            to_jsonable(item) | {"erased": not dry_run and item.should_erase(with_saved)}
            for item in result.derived
        ],
        "visitors": [session.ref for session in result.visitors],
    }


def _list_tombstones(options: GlobalOptions, memory: Backstory) -> None:
    """Print each tombstone, and what it keeps out of history."""
    tombstones = memory.tombstones()
    rows = [("id", "made", "keeps out")]
    for tombstone in tombstones:
        project = f"project {tombstone.project}" if tombstone.project else ""
        subject = tombstone.ref or project or "everything"
        if tombstone.before:
            subject += f" before {style.format_time(tombstone.before)}"
        rows.append((str(tombstone.id), style.format_time(tombstone.created), subject))
    text = style.format_table(rows) if tombstones else "No tombstones."
    print_result(options, {"tombstones": tombstones}, text)
