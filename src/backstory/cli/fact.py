"""`fact`."""

from collections.abc import Callable
from itertools import groupby
from typing import TYPE_CHECKING, Any

import click

from backstory.api.facts import FACT_STATUS_FILTERS
from backstory.cli.shared import (
    F,
    GlobalOptions,
    cli_command,
    limit_option,
    make_group,
    open_backstory,
    print_json,
    to_jsonable,
)
from backstory.core.errors import join_names
from backstory.core.text import shorten_line
from backstory.core.time import aware_or_now, start_of_day
from backstory.facts.model import FACT_KINDS, FACT_STATUSES, Fact
from backstory.facts.remember import EDITABLE_LISTS
from backstory.render import style
from backstory.render.facts import format_day, format_fact_lines, format_fact_row

if TYPE_CHECKING:
    from backstory.facts.versions import FactChange


# Printing facts, as text or as JSON, and the options that their commands share.


scope_option = click.option(
    "--scope", metavar="SCOPE", help="owner, self, global, project, projects/NAME or people/ID."
)


def fact_label_options(function: F) -> F:
    for flags, name, help in (
        (["--topic"], "topics", "What it is about."),
        (["--tag"], "tags", "A tag."),
        (["--trigger", "--match"], "triggers", "A phrase that brings it up in a prompt."),
    ):
        option = click.option(
            *flags, name, multiple=True, metavar="TEXT", help=f"{help} Repeatable."
        )
        function = option(function)
    return function


def date_option(name: str, help: str) -> Callable[[F], F]:
    def spelled_out(_: click.Context, __: click.Parameter, text: str | None) -> object:
        words = {"now": aware_or_now(None), "today": start_of_day(aware_or_now(None)), "none": ""}
        return words.get(text.strip().lower(), text) if text else text

    return click.option(name, metavar="DATE", callback=spelled_out, help=help)


def fact_to_json(fact: Fact) -> dict[str, Any]:
    return {**to_jsonable(fact), "standing": fact.standing(aware_or_now(None))}


def print_fact_result(fact: Fact, as_json: bool, verb: str, **more: object) -> None:
    if as_json:
        print_json(fact_to_json(fact) | more)
    else:
        click.echo(f"{verb}:\n{format_fact_row(fact)}")


def print_fact(fact: Fact, *, as_json: bool, stale_warning: str) -> None:
    if as_json:
        print_json(fact_to_json(fact) | {"stale": stale_warning})
    else:
        click.echo("\n".join(format_fact_lines(fact, stale_warning)))


_LISTED, _CHANGES_SHOWN = 50, 10

fact_group = make_group("fact", "List, edit, supersede and restore facts, and see their history.")
_any_fact = click.argument("fact", required=False)
_limit = click.option(
    "--limit", type=click.IntRange(1), metavar="N", help=f"Default {_LISTED}; none in JSON."
)


def _removing(label: str) -> Callable[[F], F]:
    help = f"Take a {label} away. Repeatable."
    return click.option(
        f"--remove-{label}", f"remove_{label}s", multiple=True, metavar="TEXT", help=help
    )


def _shown(shared: GlobalOptions, limit: int | None, total: int) -> tuple[int, list[str]]:
    """How many to show, and the line for the rest."""
    count = limit or (total if shared.json else _LISTED)
    return count, [f"… and {total - count:,} more. --limit shows them."] * (total > count)


@cli_command("list", fact_group)
@scope_option
@click.option("--status", metavar="STATUS", help=f"{', '.join(FACT_STATUS_FILTERS)} or all.")
@click.option("--all", "everything", is_flag=True, help="Every scope and every status.")
@click.option("--kind", metavar="KIND", help=f"{', '.join(FACT_KINDS)}.")
@click.option(
    "--tag", "--topic", "tags", multiple=True, metavar="TEXT", help="Repeatable: it must have all."
)
@click.option("--pinned", is_flag=True, default=None, help="Only the pinned ones.")
@_limit
def list_facts(shared: GlobalOptions, everything: bool, limit: int | None, **given: Any) -> None:
    """The facts that hold: yours, this project's, the global ones and the persona."""
    if everything:
        given["status"] = given["status"] or "all"
        given["scope"] = given["scope"] or (None if shared.project else "all")
    found = open_backstory(shared).facts.list(**given)
    count, rest = _shown(shared, limit, len(found))
    if shared.json:
        print_json({"facts": [*map(fact_to_json, found[:count])], "total": len(found)})
        return
    lines = []
    for scope, some in groupby(found[:count], key=lambda one: one.scope):
        lines += style.with_heading(scope, [format_fact_row(one, with_scope=False) for one in some])
    click.echo("\n".join(lines + rest) or "No fact matches.")


@cli_command("show", fact_group)
@click.argument("fact")
@scope_option
def show(shared: GlobalOptions, fact: str, scope: str | None) -> None:
    """All of a fact."""
    found = (memory := open_backstory(shared)).facts.get(fact, scope=scope)
    print_fact(found, as_json=shared.json, stale_warning=memory.change_since(found))


@cli_command("edit", fact_group)
@click.argument("fact")
@scope_option
@click.option("--description", metavar="TEXT", help="What it says, in one sentence.")
@click.option("--body", metavar="TEXT", help="The details, in Markdown.")
@click.option("--keep-body", is_flag=True, help="Even if it tells of the old description.")
@click.option("--pin/--unpin", "pinned", default=None, help="Make it part of the profile.")
@click.option("--lock/--unlock", "locked", default=None, help="Keep automatic passes off it.")
@click.option("--status", metavar="STATUS", help=f"{', '.join(FACT_STATUSES)}.")
@date_option("--valid-from", "When it became true, or none.")
@date_option("--valid-to", "When it stops being true, or none.")
@click.option("--name", metavar="TEXT", help="A title.")
@click.option("--kind", metavar="KIND", help=f"{', '.join(FACT_KINDS)}.")
@click.option("--apply", metavar="TEXT", help="How to act on it.")
@fact_label_options
@_removing("trigger")
@_removing("tag")
@_removing("topic")
def edit(
    shared: GlobalOptions, fact: str, scope: str | None, keep_body: bool, **given: Any
) -> None:
    """Change a fact. Its earlier text stays in its history.

    \b
    backstory fact edit home --description "I live in Zürich" --valid-from 2026-06-01
    """
    if all(value in (None, ()) for value in given.values()):
        raise click.UsageError("Say what to change.")
    add = {name: given.pop(name) for name in EDITABLE_LISTS}
    remove = {name: given.pop(f"remove_{name}") for name in EDITABLE_LISTS}
    edited = open_backstory(shared).facts.edit(
        fact, scope=scope, add=add, remove=remove, keep_body=keep_body, **given
    )
    print_fact_result(edited, shared.json, "Edited")


@cli_command("supersede", fact_group)
@click.argument("fact")
@click.argument("words", metavar="[TEXT]", nargs=-1)
@click.option("--by", metavar="FACT", help="A fact that is already there.")
@scope_option
@date_option("--at", "When the change came. Default: now.")
@click.option("--reason", default="", metavar="TEXT", help="Why the old one no longer holds.")
def supersede(shared: GlobalOptions, fact: str, words: tuple[str, ...], **given: Any) -> None:
    """End a fact, and put a new one in its place.

    \b
    backstory fact supersede lives_lyon "I live in Zürich" --at 2026-06-01
    """
    old, new = open_backstory(shared).facts.supersede(
        fact, " ".join(words) if words else None, **given
    )
    if shared.json:
        print_json({"old": fact_to_json(old), "new": fact_to_json(new) if new else None})
    else:
        lines = [f"Until {format_day(old.valid_to)}:", format_fact_row(old)]
        click.echo("\n".join(lines + (["From then:", format_fact_row(new)] if new else [])))


@cli_command("timeline", fact_group)
@_any_fact
@scope_option
@date_option("--as-of", "Only what held then.")
@_limit
def timeline(shared: GlobalOptions, limit: int | None, **given: Any) -> None:
    """When each fact held, earlier values included."""
    found = open_backstory(shared).facts.timeline(**given)
    count, rest = _shown(shared, limit, len(found))
    latest = found[max(0, len(found) - count) :]
    if shared.json:
        facts = [fact_to_json(one.fact) | {"start": one.start, "end": one.end} for one in latest]
        print_json({"facts": facts, "total": len(found)})
        return
    rows = [
        (format_day(one.start) or "…", format_day(one.end), format_fact_row(one.fact).strip())
        for one in latest
    ]
    click.echo(
        "\n".join([style.format_table([("from", "until", "fact"), *rows]), *rest])
        if rows
        else "No fact matches."
    )


def _change_lines(changes: "list[FactChange]") -> list[str]:
    lines = [f"  {one.change} {one.ref}" for one in changes[:_CHANGES_SHOWN]]
    return lines + style.format_overflow_lines(len(changes) - _CHANGES_SHOWN)


@cli_command("log", fact_group)
@_any_fact
@scope_option
@limit_option(20)
def log(shared: GlobalOptions, **given: Any) -> None:
    """The commits that changed facts, the latest first."""
    found = open_backstory(shared).facts.log(**given)
    if shared.json:
        print_json({"commits": found})
        return
    lines = []
    for one in found:
        lines += style.with_heading(
            f"{one.commit}  {style.format_time(one.time)}  {shorten_line(one.message, 100)}",
            _change_lines(one.changes),
        )
    click.echo("\n".join(lines) or "No fact has been committed.")


@cli_command("diff", fact_group)
@_any_fact
@scope_option
@click.option("--base", metavar="COMMIT", help="From this commit.")
@click.option("--head", metavar="COMMIT", help="To this one. Alone, it shows that commit.")
def diff(shared: GlobalOptions, **given: Any) -> None:
    """What is not committed, or else the last change."""
    found = open_backstory(shared).facts.diff(**given)
    if shared.json:
        print_json({"changes": found})
    else:
        parts = (f"{style.bold(f'{one.change} {one.ref}')}\n{one.diff}" for one in found)
        click.echo("\n\n".join(parts) or "No fact differs.")


@cli_command("commit", fact_group)
@click.option("--message", "-m", metavar="TEXT", help="The commit's message.")
def commit(shared: GlobalOptions, message: str | None) -> None:
    """Commit what you have changed by hand. Installed hooks do this for you."""
    paths = open_backstory(shared).facts.commit(message)
    if shared.json:
        print_json({"committed": paths})
    else:
        click.echo(f"Committed {join_names(paths)}." if paths else "Nothing to commit.")


@cli_command("restore", fact_group)
@_any_fact
@click.option("--to", metavar="COMMIT", help="As it was then. With no FACT, all of them.")
@scope_option
def restore(shared: GlobalOptions, fact: str | None, to: str | None, scope: str | None) -> None:
    """Bring back a fact, or undo its last change. What you changed by hand is committed first.

    \b
    backstory fact restore staging_port
    backstory fact restore --to 3f2a9c1d7e
    """
    if fact is None and to is None:
        raise click.UsageError("Name a fact, or give --to for all of them.")
    changes = open_backstory(shared).facts.restore(fact, to=to, scope=scope)
    if shared.json:
        print_json({"changes": changes})
    else:
        click.echo(
            "\n".join(["Restored:", *_change_lines(changes)]) if changes else "Nothing differs."
        )
