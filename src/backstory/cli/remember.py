"""`remember`, `observe` and `profile`."""

import re
from typing import Any

import click

from backstory.base.text import pluralize
from backstory.cli.fact_style import (
    date_option,
    fact_label_options,
    fact_to_json,
    print_fact_result,
    scope_option,
)
from backstory.cli.shared import (
    F,
    GlobalOptions,
    cli_command,
    open_backstory,
    print_json,
    read_file_or_stdin,
    to_jsonable,
)
from backstory.facts.fact import FACT_KINDS
from backstory.render import style
from backstory.render.facts import FACT_CHANGE_LABELS, format_fact_row

_OTHERS_SHOWN = 200


def _saying(function: F) -> F:
    for option in (
        click.option(
            "--from-json", metavar="JSON", help="An object, a file with one, or - for stdin."
        ),
        fact_label_options,
        click.option("--body", metavar="TEXT", help="The details, in Markdown."),
        click.option("--kind", metavar="KIND", help=f"{', '.join(FACT_KINDS)}."),
        scope_option,
        click.option("--slug", metavar="SLUG", help="A lasting name for the subject."),
        click.argument("words", metavar="TEXT", nargs=-1),
    ):
        function = option(function)
    return function


def _text_and_json(
    words: tuple[str, ...], json: str | None, shared: GlobalOptions
) -> dict[str, Any]:
    if not words and json is None:
        raise click.UsageError("Give the text, or --from-json.")
    if json and not json.lstrip("\ufeff \t\r\n").startswith(("{", "[")):
        json = read_file_or_stdin(json)
    text = read_file_or_stdin("-") if words == ("-",) else " ".join(words) if words else None
    if shared.json and json is None and re.fullmatch(r'(?s)\s*\{\s*".*\}\s*', text or ""):
        text, json = None, text  # To aigg-memory's users, `--json` takes the fact.
    return {"text": text, "from_json": json}


@cli_command("remember")
@_saying
@click.option("--pin/--unpin", "pinned", default=None, help="Make it part of the profile.")
@click.option("--lock/--unlock", "locked", default=None, help="Keep automatic passes off it.")
@click.option("--name", metavar="TEXT", help="A title.")
@click.option("--apply", metavar="TEXT", help="How to act on it.")
@date_option("--valid-from", "When it became true.")
@date_option("--valid-to", "When it stops being true.")
@click.option("--supersedes", multiple=True, metavar="FACT", help="A fact that it replaces.")
def remember(
    shared: GlobalOptions, words: tuple[str, ...], from_json: str | None, **given: Any
) -> None:
    """Save a fact. A new value for a slug updates it.

    It is the speaker's, unless you give --scope or --project.

    \b
    backstory remember "I prefer metric units" --pin
    backstory remember "Staging listens on port 6543" --slug staging_port --scope project
    """
    saved = open_backstory(shared).facts.remember(
        **_text_and_json(words, from_json, shared), **given
    )
    print_fact_result(
        saved.fact, shared.json, FACT_CHANGE_LABELS[saved.change], change=saved.change
    )


@cli_command("observe")
@_saying
@click.option(
    "--min-count",
    type=click.IntRange(1),
    metavar="N",
    help="Promote it now if N sessions have seen it.",
)
def observe(
    shared: GlobalOptions, words: tuple[str, ...], from_json: str | None, **given: Any
) -> None:
    """Note something that may be a fact. Seen in two sessions, it becomes one.

    \b
    backstory observe "Reviews are wanted before lunch" --slug review_time
    """
    found = open_backstory(shared).facts.observe(
        **_text_and_json(words, from_json, shared), **given
    )
    seen = found.observation
    if shared.json:
        fact = fact_to_json(found.fact) if found.fact else None
        print_json(
            to_jsonable(seen) | {"needed": found.needed, "fact": fact, "declined": found.declined}
        )
    elif found.fact:
        click.echo(f"Now a fact:\n{format_fact_row(found.fact)}")
    elif found.declined:
        click.echo(f"Not made a fact: {found.declined}.")
    else:
        then = (
            "`backstory consolidate` promotes it"
            if seen.sessions >= found.needed
            else f"A fact takes {found.needed}"
        )
        click.echo(f"Observed in {pluralize(seen.sessions, 'session')}. {then}.")


@cli_command("profile")
@scope_option
@click.option("--all", "everything", is_flag=True, help="Also what is not pinned.")
def profile(shared: GlobalOptions, scope: str | None, everything: bool) -> None:
    """Show the persona, and what is pinned about the speaker.

    \b
    backstory profile --all
    """
    found = open_backstory(shared).facts.profile(scope=scope)
    others = found.others if everything else []
    if shared.json:
        lists = {"persona": found.persona, "pinned": found.pinned, "others": others}
        facts = {name: [*map(fact_to_json, some)] for name, some in lists.items()}
        print_json({"speaker": found.speaker, **facts, "unpinned": len(found.others)})
        return
    lines = style.with_heading("Persona", [*map(format_fact_row, found.persona)])
    lines += style.with_heading("Pinned", [*map(format_fact_row, found.pinned)])
    lines += style.with_heading("Also known", [*map(format_fact_row, others[:_OTHERS_SHOWN])])
    if rest := len(found.others) - len(others[:_OTHERS_SHOWN]):
        more = "fact list --all" if everything else "profile --all"
        if not everything and (scope or shared.project):
            more += f" --scope {found.others[0].scope}"
        lines.append(f"`backstory {more}` shows {pluralize(rest, 'more fact')}.")
    click.echo(
        "\n".join(lines) or f"Nothing is known of {scope or shared.project or found.speaker} yet."
    )
