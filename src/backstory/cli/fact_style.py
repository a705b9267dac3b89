"""Printing facts, as text or as JSON, and the options that their commands share."""

from collections.abc import Callable
from typing import Any

import click

from backstory.base.times import aware_or_now, start_of_day
from backstory.cli.shared import F, print_json, to_jsonable
from backstory.facts.fact import Fact
from backstory.render.facts import format_fact_lines, format_fact_row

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
