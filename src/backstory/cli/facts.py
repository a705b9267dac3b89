"""Saving and reading facts: `remember`, `observe`, `profile` and `fact`."""

from __future__ import annotations

import re
from collections.abc import Callable
from itertools import groupby
from typing import TYPE_CHECKING, Any

import click

from backstory.api.facts import FACT_STATUS_FILTERS
from backstory.cli.shared import (
    F,
    GlobalOptions,
    as_typed_option,
    cli_command,
    combine_options,
    limit_option,
    make_group,
    open_backstory,
    print_json,
    print_lines,
    print_result,
    read_file_or_stdin,
    to_jsonable,
)
from backstory.core.errors import join_names
from backstory.core.text import pluralize, shorten_line
from backstory.core.time import aware_or_now, start_of_day
from backstory.facts.model import FACT_KINDS, FACT_STATUSES, Fact
from backstory.facts.remember import EDITABLE_LISTS
from backstory.render import style
from backstory.render.facts import (
    FACT_CHANGE_LABELS,
    format_day,
    format_fact_lines,
    format_fact_row,
)

if TYPE_CHECKING:
    from backstory.facts.versions import FactChange


_DEFAULT_LIMIT = 50
_MAX_CHANGES_SHOWN = 10
_MAX_UNPINNED_SHOWN = 200


def _date_option(flag: str, help: str) -> Callable[[F], F]:
    """Return an option for a date, which also takes the words `now`, `today` and `none`."""

    def expand_word(_: click.Context, __: click.Parameter, text: str | None) -> object:
        now = aware_or_now(None)
        words = {"now": now, "today": start_of_day(now), "none": ""}
        return words.get(text.strip().lower(), text) if text else text

    return click.option(flag, metavar="DATE", callback=expand_word, help=help)


def _repeatable_option(*names: str, help: str) -> Callable[[F], F]:
    """Return a click option that takes text and may be given several times."""
    return click.option(*names, multiple=True, metavar="TEXT", help=f"{help} Repeatable.")


scope_option = click.option(
    "--scope", metavar="SCOPE", help="owner, self, global, project, projects/NAME or people/ID."
)
_kind_option = click.option("--kind", metavar="KIND", help=f"{', '.join(FACT_KINDS)}.")
_body_option = click.option("--body", metavar="TEXT", help="The details, in Markdown.")
_limit_option = click.option(
    "--limit", type=click.IntRange(1), metavar="N", help=f"Default {_DEFAULT_LIMIT}; none in JSON."
)
_pin_and_lock_options = combine_options(
    click.option("--pin/--unpin", "pinned", default=None, help="Make it part of the profile."),
    click.option("--lock/--unlock", "locked", default=None, help="Keep automatic passes off it."),
)
_label_options = combine_options(
    _repeatable_option(
        "--trigger", "--match", "triggers", help="A phrase that brings it up in a prompt."
    ),
    _repeatable_option("--tag", "tags", help="A tag."),
    _repeatable_option("--topic", "topics", help="What it is about."),
)
_new_fact_options = combine_options(
    click.argument("words", metavar="TEXT", nargs=-1),
    click.option("--slug", metavar="SLUG", help="A lasting name for the subject."),
    scope_option,
    _kind_option,
    _body_option,
    _label_options,
    click.option("--from-json", metavar="JSON", help="An object, a file with one, or - for stdin."),
)


@cli_command("remember")
@_new_fact_options
@_pin_and_lock_options
@click.option("--name", metavar="TEXT", help="A title.")
@click.option("--apply", metavar="TEXT", help="How to act on it.")
@_date_option("--valid-from", "When it became true.")
@_date_option("--valid-to", "When it stops being true.")
@click.option("--supersedes", multiple=True, metavar="FACT", help="A fact that it replaces.")
@as_typed_option
def remember(
    options: GlobalOptions, words: tuple[str, ...], from_json: str | None, **fields: Any
) -> None:
    """Save a fact. A new value for a slug updates it.

    It is the speaker's, unless you give --scope or --project.

    \b
    backstory remember "I prefer metric units" --pin
    backstory remember "Staging listens on port 6543" --slug staging_port --scope project
    """
    text, from_json = _read_text_and_json(options, words, from_json)
    result = open_backstory(options).facts.remember(text, from_json=from_json, **fields)
    print_fact_result(options, result.fact, FACT_CHANGE_LABELS[result.change], change=result.change)


@cli_command("observe")
@_new_fact_options
@click.option(
    "--min-count",
    type=click.IntRange(1),
    metavar="N",
    help="Promote it now if N sessions have seen it.",
)
@as_typed_option
def observe(
    options: GlobalOptions, words: tuple[str, ...], from_json: str | None, **fields: Any
) -> None:
    """Note something that may be a fact. Seen in two sessions, it becomes one.

    \b
    backstory observe "Reviews are wanted before lunch" --slug review_time
    """
    text, from_json = _read_text_and_json(options, words, from_json)
    result = open_backstory(options).facts.observe(text, from_json=from_json, **fields)
    observed = f"Observed in {pluralize(result.observation.sessions, 'session')}."
    if options.json:
        fact = fact_to_json(result.fact) if result.fact else None
        outcome = {"needed": result.needed, "fact": fact, "declined": result.declined}
        print_json(to_jsonable(result.observation) | outcome)
    elif result.fact:
        click.echo(f"Now a fact:\n{format_fact_row(result.fact)}")
    elif result.declined:
        click.echo(f"Not made a fact: {result.declined}.")
    elif result.observation.sessions >= result.needed:
        click.echo(f"{observed} `backstory consolidate` promotes it.")
    else:
        click.echo(f"{observed} A fact takes {result.needed}.")


@cli_command("profile")
@scope_option
@click.option("--all", "show_all", is_flag=True, help="Also what is not pinned.")
def profile(options: GlobalOptions, scope: str | None, show_all: bool) -> None:
    """Show the persona, and what is pinned about the speaker.

    \b
    backstory profile --all
    """
    result = open_backstory(options).facts.profile(scope=scope)
    unpinned = result.others if show_all else []
    if options.json:
        groups = {"persona": result.persona, "pinned": result.pinned, "others": unpinned}
        record = {name: [*map(fact_to_json, facts)] for name, facts in groups.items()}
        print_json({"speaker": result.speaker, **record, "unpinned": len(result.others)})
        return
    unpinned = unpinned[:_MAX_UNPINNED_SHOWN]
    lines = style.with_heading("Persona", [*map(format_fact_row, result.persona)])
    lines += style.with_heading("Pinned", [*map(format_fact_row, result.pinned)])
    lines += style.with_heading("Also known", [*map(format_fact_row, unpinned)])
    if omitted := len(result.others) - len(unpinned):
        command = "fact list --all" if show_all else "profile --all"
        if not show_all and (scope or options.project):
            command += f" --scope {result.others[0].scope}"
        lines.append(f"`backstory {command}` shows {pluralize(omitted, 'more fact')}.")
    print_lines(lines, f"Nothing is known of {scope or options.project or result.speaker} yet.")


fact_group = make_group("fact", "List, edit, supersede and restore facts, and see their history.")


@cli_command("list", fact_group)
@scope_option
@click.option("--status", metavar="STATUS", help=f"{', '.join(FACT_STATUS_FILTERS)} or all.")
@click.option("--all", "show_all", is_flag=True, help="Every scope and every status.")
@_kind_option
@click.option(
    "--tag", "--topic", "tags", multiple=True, metavar="TEXT", help="Repeatable: it must have all."
)
@click.option("--pinned", is_flag=True, default=None, help="Only the pinned ones.")
@_limit_option
def list_facts(options: GlobalOptions, show_all: bool, limit: int | None, **filters: Any) -> None:
    """The facts that hold: yours, this project's, the global ones and the persona."""
    if show_all:
        filters["status"] = filters["status"] or "all"
        filters["scope"] = filters["scope"] or (None if options.project else "all")
    facts = open_backstory(options).facts.list(**filters)
    if options.json:
        print_json({"facts": [*map(fact_to_json, facts[:limit])], "total": len(facts)})
        return
    shown = facts[: limit or _DEFAULT_LIMIT]
    lines = []
    for scope, group in groupby(shown, key=lambda fact: fact.scope):
        rows = [format_fact_row(fact, with_scope=False) for fact in group]
        lines += style.with_heading(scope, rows)
    print_lines(lines + _format_limit_hint(len(facts) - len(shown)), "No fact matches.")


@cli_command("show", fact_group)
@click.argument("fact")
@scope_option
def show_fact(options: GlobalOptions, fact: str, scope: str | None) -> None:
    """All of a fact."""
    memory = open_backstory(options)
    match = memory.facts.get(fact, scope=scope)
    print_fact(options, match, stale_warning=memory.change_since(match))


@cli_command("edit", fact_group)
@click.argument("fact")
@scope_option
@click.option("--description", metavar="TEXT", help="What it says, in one sentence.")
@_body_option
@click.option("--keep-body", is_flag=True, help="Even if it tells of the old description.")
@_pin_and_lock_options
@click.option("--status", metavar="STATUS", help=f"{', '.join(FACT_STATUSES)}.")
@_date_option("--valid-from", "When it became true, or none.")
@_date_option("--valid-to", "When it stops being true, or none.")
@click.option("--name", metavar="TEXT", help="A title.")
@_kind_option
@click.option("--apply", metavar="TEXT", help="How to act on it.")
@_label_options
@_repeatable_option("--remove-trigger", "remove_triggers", help="Take a trigger away.")
@_repeatable_option("--remove-tag", "remove_tags", help="Take a tag away.")
@_repeatable_option("--remove-topic", "remove_topics", help="Take a topic away.")
@as_typed_option
def edit_fact(
    options: GlobalOptions, fact: str, scope: str | None, keep_body: bool, **changes: Any
) -> None:
    """Change a fact. Its earlier text stays in its history.

    \b
    backstory fact edit home --description "I live in Zürich" --valid-from 2026-06-01
    """
    if all(value in (None, ()) for value in changes.values()):
        raise click.UsageError("Say what to change.")
    additions = {name: changes.pop(name) for name in EDITABLE_LISTS}
    removals = {name: changes.pop(f"remove_{name}") for name in EDITABLE_LISTS}
    edited = open_backstory(options).facts.edit(
        fact, scope=scope, add=additions, remove=removals, keep_body=keep_body, **changes
    )
    print_fact_result(options, edited, "Edited")


@cli_command("supersede", fact_group)
@click.argument("fact")
@click.argument("words", metavar="[TEXT]", nargs=-1)
@click.option("--by", metavar="FACT", help="A fact that is already there.")
@scope_option
@_date_option("--at", "When the change came. Default: now.")
@click.option("--reason", default="", metavar="TEXT", help="Why the old one no longer holds.")
@as_typed_option
def supersede_fact(
    options: GlobalOptions, fact: str, words: tuple[str, ...], **arguments: Any
) -> None:
    """End a fact, and put a new one in its place.

    \b
    backstory fact supersede lives_lyon "I live in Zürich" --at 2026-06-01
    """
    text = " ".join(words) if words else None
    old, new = open_backstory(options).facts.supersede(fact, text, **arguments)
    if options.json:
        print_json({"old": fact_to_json(old), "new": fact_to_json(new) if new else None})
        return
    click.echo(f"Until {format_day(old.valid_to)}:\n{format_fact_row(old)}")
    if new:
        click.echo(f"From then:\n{format_fact_row(new)}")


@cli_command("timeline", fact_group)
@click.argument("fact", required=False)
@scope_option
@_date_option("--as-of", "Only what held then.")
@_limit_option
def show_timeline(options: GlobalOptions, limit: int | None, **filters: Any) -> None:
    """When each fact held, earlier values included."""
    periods = open_backstory(options).facts.timeline(**filters)
    if limit is None:
        limit = len(periods) if options.json else _DEFAULT_LIMIT
    latest = periods[-limit:]
    if options.json:
        facts = [
            fact_to_json(period.fact) | {"start": period.start, "end": period.end}
            for period in latest
        ]
        print_json({"facts": facts, "total": len(periods)})
    elif latest:
        rows = [("from", "until", "fact")]
        for period in latest:
            start = format_day(period.start) or "…"
            rows.append((start, format_day(period.end), format_fact_row(period.fact).strip()))
        print_lines([style.format_table(rows), *_format_limit_hint(len(periods) - len(latest))])
    else:
        click.echo("No fact matches.")


@cli_command("log", fact_group)
@click.argument("fact", required=False)
@scope_option
@limit_option(20)
def show_log(options: GlobalOptions, **filters: Any) -> None:
    """The commits that changed facts, the latest first."""
    revisions = open_backstory(options).facts.log(**filters)
    if options.json:
        print_json({"commits": revisions})
        return
    lines = []
    for revision in revisions:
        when = style.format_time(revision.time)
        heading = f"{revision.commit}  {when}  {shorten_line(revision.message, 100)}"
        lines += style.with_heading(heading, _format_change_lines(revision.changes))
    print_lines(lines, "No fact has been committed.")


@cli_command("diff", fact_group)
@click.argument("fact", required=False)
@scope_option
@click.option("--base", metavar="COMMIT", help="From this commit.")
@click.option("--head", metavar="COMMIT", help="To this one. Alone, it shows that commit.")
def show_diff(options: GlobalOptions, **filters: Any) -> None:
    """What is not committed, or else the last change."""
    changes = open_backstory(options).facts.diff(**filters)
    diffs = [style.bold(f"{change.change} {change.ref}") + f"\n{change.diff}" for change in changes]
    print_result(options, {"changes": changes}, "\n\n".join(diffs) or "No fact differs.")


@cli_command("commit", fact_group)
@click.option("--message", "-m", metavar="TEXT", help="The commit's message.")
def commit_facts(options: GlobalOptions, message: str | None) -> None:
    """Commit what you have changed by hand. Installed hooks do this for you."""
    paths = open_backstory(options).facts.commit(message)
    text = f"Committed {join_names(paths)}." if paths else "Nothing to commit."
    print_result(options, {"committed": paths}, text)


@cli_command("restore", fact_group)
@click.argument("fact", required=False)
@click.option("--to", metavar="COMMIT", help="As it was then. With no FACT, all of them.")
@scope_option
def restore_facts(
    options: GlobalOptions, fact: str | None, to: str | None, scope: str | None
) -> None:
    """Bring back a fact, or undo its last change. What you changed by hand is committed first.

    \b
    backstory fact restore staging_port
    backstory fact restore --to 3f2a9c1d7e
    """
    if fact is None and to is None:
        raise click.UsageError("Name a fact, or give --to for all of them.")
    changes = open_backstory(options).facts.restore(fact, to=to, scope=scope)
    lines = ["Restored:", *_format_change_lines(changes)] if changes else ["Nothing differs."]
    print_result(options, {"changes": changes}, "\n".join(lines))


def fact_to_json(fact: Fact) -> dict[str, Any]:
    """Return a fact's fields, and its standing as of now, such as `expired`."""
    return {**to_jsonable(fact), "standing": fact.standing(aware_or_now(None))}


def print_fact_result(options: GlobalOptions, fact: Fact, verb: str, **extra_keys: object) -> None:
    """Print `verb` and the fact's row, or with `--json` the fact and `extra_keys`."""
    print_result(options, fact_to_json(fact) | extra_keys, f"{verb}:\n{format_fact_row(fact)}")


def print_fact(options: GlobalOptions, fact: Fact, stale_warning: str) -> None:
    """Print a fact in full, with any warning that the files it names have changed."""
    if options.json:
        print_json(fact_to_json(fact) | {"stale": stale_warning})
    else:
        print_lines(format_fact_lines(fact, stale_warning))


def _read_text_and_json(
    options: GlobalOptions, words: tuple[str, ...], from_json: str | None
) -> tuple[str | None, str | None]:
    """Return a new fact's text and its JSON, reading a file or stdin where one is named."""
    if not words and from_json is None:
        raise click.UsageError("Give the text, or --from-json.")
    if from_json and not from_json.lstrip("\ufeff \t\r\n").startswith(("{", "[")):
        from_json = read_file_or_stdin(from_json)
    if not words:
        return None, from_json
    text = read_file_or_stdin("-") if words == ("-",) else " ".join(words)
    if options.json and from_json is None and re.fullmatch(r'(?s)\s*\{\s*".*\}\s*', text):
        return None, text  # In aigg-memory, `--json` is followed by the fact as an object.
    return text, from_json


def _format_limit_hint(omitted: int) -> list[str]:
    """Return a line that says how many facts `--limit` left out, or no line if it left none."""
    return [f"… and {omitted:,} more. --limit shows them."] if omitted else []


def _format_change_lines(changes: list[FactChange]) -> list[str]:
    """Return a line for each of the first changes, and a line that counts the rest."""
    lines = [f"  {change.change} {change.ref}" for change in changes[:_MAX_CHANGES_SHOWN]]
    return lines + style.format_overflow_lines(len(changes) - _MAX_CHANGES_SHOWN)
