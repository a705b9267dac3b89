"""What agents are told: `brief`, `why` and `backtest`."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from backstory.api.backstory import Backstory
from backstory.cli.shared import (
    GlobalOptions,
    cli_command,
    limit_option,
    open_backstory,
    print_json,
    print_lines,
    session_filter_options,
)
from backstory.core.text import pluralize
from backstory.render import style

if TYPE_CHECKING:
    from backstory.context.backtest import Backtest
    from backstory.context.backtest_mistakes import MistakeBacktest
    from backstory.context.injections import Injection


@cli_command("brief")
@click.option("--subagent", is_flag=True, help="The smaller form that a subagent gets.")
@click.option("--after-compaction", is_flag=True, help="With the session's commands and files.")
def brief(options: GlobalOptions, subagent: bool, after_compaction: bool) -> None:
    """Print what a new conversation here is told.

    \b
    backstory brief --project shop
    """
    text = open_backstory(options).brief(subagent=subagent, after_compaction=after_compaction)
    if options.json:
        print_json({"brief": text, "characters": len(text)})
    else:
        click.echo(text or "A new conversation here is told nothing.", err=not text)


@cli_command("why")
@limit_option(3)
def why(options: GlobalOptions, limit: int) -> None:
    """Show what was injected into prompts, and on what grounds.

    \b
    backstory why --session 01a2ab9d
    """
    # Here --session picks the records to show, and does not say who is calling.
    report = Backstory.open().why(session=options.session, limit=limit)
    if options.json:
        print_json(report)
        return
    blocks = [*map(_format_injection, report.injections)] or ["Nothing has been injected."]
    silences = [
        f"  {style.format_time(silence.time)}  {silence.agent}:{silence.session}  {silence.reason}"
        for silence in report.silences
    ]
    failures = [
        f"  {style.format_time(failure.time)}  {failure.where}: {failure.message}"
        for failure in report.failures
    ]
    blocks.append("\n".join(style.with_heading("The latest prompts that got nothing", silences)))
    blocks.append("\n".join(style.with_heading("Failures", failures)))
    click.echo("\n\n".join(filter(None, blocks)))


@cli_command("backtest")
@session_filter_options
@limit_option(1_000)
@click.option("--threshold", type=click.FloatRange(0, min_open=True), help="Try this one.")
@click.option("--examples", type=click.IntRange(0), default=3, metavar="N", help="Default 3.")
def backtest(options: GlobalOptions, examples: int, **arguments: Any) -> None:
    """Replay your history, and see what recall and lessons would have added. Nothing is changed.

    \b
    backstory backtest --since 30d --threshold 1.2
    """
    result = open_backstory(options).answers.backtest(**arguments)
    result = replace(result, examples=result.examples[:examples])
    if options.json:
        print_json(result)
    elif result.prompts:
        print_lines(_format_backtest_lines(result))
    else:
        click.echo("There is no prompt to replay. `backstory index` reads your agents' history.")


def _format_injection(injection: Injection) -> str:
    """Describe when text was added to a prompt, from where and why, followed by that text."""
    when = style.format_time(injection.time)
    heading = style.bold(f"{when}  injected into {injection.agent}:{injection.session}")
    if not injection.ref:
        return f"{heading}\n  the {injection.kind}\n{textwrap.indent(injection.text, '    ')}"
    lines = [heading]
    if injection.ref != f"{injection.agent}:{injection.session}":
        lines.append(
            f"  from {injection.ref}{f', turn {injection.turn}' if injection.turn else ''}"
        )
    if injection.reason:
        lines.append(f"  because the prompt {injection.reason}")
    if injection.matched:
        link = "and" if injection.reason else "because"
        lines += [
            f"  {link} it matched: {', '.join(injection.matched)}",
            f"  score {injection.score:.2f}, where {injection.threshold:.2f} is needed",
        ]
    return "\n".join([*lines, textwrap.indent(injection.text, "    ")])


def _format_backtest_lines(result: Backtest) -> Iterator[str]:
    """Yield the totals, the example prompts, and a table of what other thresholds would do."""
    yield (
        f"Of {pluralize(result.prompts, 'prompt')} in {pluralize(result.sessions, 'session')}, "
        f"recall would have spoken on {result.spoke:,}, "
        f"with about {pluralize(result.tokens, 'token')} in all."
    )
    for example in result.examples:
        when = style.format_time(example.time)
        yield style.dim(f"\n{when} · {example.ref} · {example.reason} · score {example.score:.2f}")
        yield style.bold(f"You: {example.prompt}")
        yield textwrap.indent(example.recall, "    ")
    rows = [("threshold", "spoke", "of prompts", "tokens")]
    for trial in result.thresholds:
        marker = " *" if trial.threshold == result.threshold else ""
        share = f"{trial.spoke / result.prompts:.1%}"
        rows.append(
            (f"{trial.threshold:g}{marker}", f"{trial.spoke:,}", share, f"{trial.tokens:,}")
        )
    yield "\n" + style.format_table(rows)
    yield "\n`backstory config set recall.threshold N` chooses another."
    yield "\n" + _describe_mistakes(result.mistakes)


def _describe_mistakes(result: MistakeBacktest) -> str:
    """Say how many repeated mistakes the lessons would have told, and at what cost."""
    sessions = pluralize(result.sessions, "session")
    if not result.repeated:
        return f"In {sessions}, no mistake that has a lesson was repeated."
    return (
        f"In {sessions}, an earlier session's mistake was repeated "
        f"{pluralize(result.repeated, 'time')}.\nThe brief would have told {result.in_brief:,} "
        f"beforehand, and a hint {result.in_hint:,} more just after the failure,\nwith about "
        f"{pluralize(result.tokens, 'token')} in all, or {result.tokens // result.sessions:,} "
        "a session."
    )
