"""`backtest`."""

import textwrap
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime

import click

from backstory.actions.backtest import Backtest
from backstory.base.text import pluralize
from backstory.cli.shared import (
    GlobalOptions,
    cli_command,
    limit_option,
    open_backstory,
    print_json,
    session_filter_options,
)
from backstory.render import style


@cli_command("backtest")
@session_filter_options
@limit_option(1_000)
@click.option("--threshold", type=click.FloatRange(0, min_open=True), help="Try this one.")
@click.option("--examples", type=click.IntRange(0), default=3, metavar="N", help="Default 3.")
def backtest(
    shared: GlobalOptions,
    agent: str | None,
    since: datetime | None,
    until: datetime | None,
    limit: int,
    threshold: float | None,
    examples: int,
) -> None:
    """Replay your latest prompts, and see what recall would have added. Nothing is changed.

    \b
    backstory backtest --since 30d --threshold 1.2
    """
    found = open_backstory(shared).answers.backtest(
        agent=agent, since=since, until=until, limit=limit, threshold=threshold
    )
    found = replace(found, examples=found.examples[:examples])
    if shared.json:
        print_json(found)
    elif found.prompts:
        click.echo("\n".join(_lines(found)))
    else:
        click.echo("There is no prompt to replay. `backstory index` reads your agents' history.")


def _lines(found: Backtest) -> Iterator[str]:
    yield (
        f"Of {pluralize(found.prompts, 'prompt')} in {pluralize(found.sessions, 'session')}, recall "
        f"would have spoken on {found.spoke:,}, with about {pluralize(found.tokens, 'token')} in all."
    )
    for one in found.examples:
        yield style.dim(f"\n{style.format_time(one.time)} · {one.ref} · score {one.score:.2f}")
        yield style.bold(f"You: {one.prompt}")
        yield textwrap.indent(one.recall, "    ")
    rows = [
        (
            f"{one.threshold:g}" + " *" * (one.threshold == found.threshold),
            f"{one.spoke:,}",
            f"{one.spoke / found.prompts:.1%}",
            f"{one.tokens:,}",
        )
        for one in found.thresholds
    ]
    yield "\n" + style.format_table([("threshold", "spoke", "of prompts", "tokens"), *rows])
    yield "\n`backstory config set recall.threshold N` chooses another."
