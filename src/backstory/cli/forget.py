"""`forget`."""

import shlex
from datetime import datetime

import click

from backstory.api.backstory import Backstory
from backstory.cli.fact import print_fact_result
from backstory.cli.shared import (
    GlobalOptions,
    ask_yes_no,
    cli_command,
    confirm_or_abort,
    open_backstory,
    print_json,
    time_option,
    to_jsonable,
)
from backstory.core.errors import join_names
from backstory.core.text import pluralize, shorten_line
from backstory.erase.forget import ForgetResult
from backstory.render import style
from backstory.render.history import format_index_report, format_session_table

# `forget`, for a fact.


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


_SESSIONS_SHOWN = 20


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
    shared: GlobalOptions,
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
    memory = open_backstory(shared)
    if ref and (purge or scope or memory.names_fact(ref)):
        if before or list_tombstones or lift:
            raise click.UsageError("--before, --list and --lift are for sessions.")
        if purge and not ref.startswith("fact:") and ":" in ref:
            raise click.UsageError("--purge is for facts. A session is erased without it.")

        forget_fact(memory, shared, ref, scope, purge=purge, dry_run=dry_run, ask=not yes)
        return
    if purge or scope:
        raise click.UsageError("--purge and --scope need a fact.")
    is_erasing = any(given is not None for given in (ref, before, shared.project))
    if is_erasing + list_tombstones + bool(lift) != 1:
        raise click.UsageError("Give a REF, --project or --before; or else --list or --lift.")
    if lift and dry_run:
        raise click.UsageError("--lift has no dry run. `forget --list` shows the tombstones.")
    if list_tombstones:
        _list(memory, shared)
    elif lift:
        report = memory.lift(lift)
        if shared.json:
            print_json(report)
        else:
            click.echo(
                f"Lifted tombstone {lift}. {format_index_report(report, memory.environment.home)}"
            )
    else:
        _erase(memory, shared, ref, before, dry_run=dry_run, ask=not yes, with_saved=with_saved)


def _erase(
    memory: Backstory,
    shared: GlobalOptions,
    ref: str | None,
    before: datetime | None,
    *,
    dry_run: bool,
    ask: bool,
    with_saved: bool,
) -> None:
    result = memory.forget(ref, project=shared.project, before=before, dry_run=True)
    if result.sessions and (ask or dry_run) and not (dry_run and shared.json):
        click.echo(format_session_table(result.sessions, _SESSIONS_SHOWN), err=shared.json)
    automatic, saved = (
        [d for d in result.derived if d.is_automatic == one] for one in (True, False)
    )
    if not (dry_run and shared.json):
        for heading, some in (
            ("Derived from that, and erased with it", automatic),
            ("Saved there", saved),
        ):
            lines = [f"  {one.ref}  {shorten_line(one.text, 100)}" for one in some]
            click.echo(
                "".join(f"{line}\n" for line in style.with_heading(heading, lines)),
                nl=False,
                err=shared.json,
            )
    if not dry_run:
        if ask:
            confirm_or_abort(f"Erase {_what(result, ref, before, with_saved)}?")
            with_saved = with_saved or (
                bool(saved) and ask_yes_no("Also erase what was saved there?")
            )
        result = memory.forget(ref, project=shared.project, before=before, with_saved=with_saved)
    what = _what(result, ref, before, with_saved)
    if shared.json:
        refs = [session.ref for session in result.sessions]
        print_json(
            {
                "forgotten": refs,
                "tombstone": result.tombstone,
                "dry_run": dry_run,
                "derived": [
                    to_jsonable(one) | {"erased": not dry_run and one.should_erase(with_saved)}
                    for one in result.derived
                ],
                "visitors": [one.ref for one in result.visitors],
            }
        )
        return
    if dry_run:
        click.echo(f"Would erase {what}. Nothing was changed.")
    else:
        click.echo(
            f"Erased {what}. The agents' own transcripts are untouched, and stay out of "
            f"Backstory until `backstory forget --lift {result.tombstone}`."
        )
        if kept := [one.ref for one in saved if not one.should_erase(with_saved)]:
            click.echo(f"Kept: {join_names(kept)}.")
    if result.visitors:
        click.echo("\nThese began elsewhere and touched the project. To erase one, forget its ref:")
        click.echo(format_session_table(result.visitors, len(result.visitors)))


def _what(result: ForgetResult, ref: str | None, before: datetime | None, with_saved: bool) -> str:
    if ref and not (result.sessions or before):
        going = sum(one.should_erase(with_saved) for one in result.derived)
        return f"{pluralize(going, 'item')} left from a session that is forgotten already"
    part = f"what is from before {style.format_time(before)} in " if before else ""
    return part + pluralize(len(result.sessions), "session")


def _list(memory: Backstory, shared: GlobalOptions) -> None:
    tombstones = memory.tombstones()
    if shared.json:
        print_json({"tombstones": tombstones})
        return
    rows = []
    for one in tombstones:
        subject = one.ref or (f"project {one.project}" if one.project else "everything")
        limit = f" before {style.format_time(one.before)}" if one.before else ""
        rows.append((str(one.id), style.format_time(one.created), subject + limit))
    click.echo(
        style.format_table([("id", "made", "keeps out"), *rows]) if rows else "No tombstones."
    )
