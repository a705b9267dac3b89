"""`digest`, `brief` and `save`."""

import textwrap
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime

import click

from backstory.api.backstory import Backstory
from backstory.api.digest import DigestPage
from backstory.cli.shared import (
    GlobalOptions,
    cli_command,
    limit_option,
    open_backstory,
    print_json,
    session_filter_options,
)
from backstory.context.backtest import Backtest
from backstory.core.errors import BadInput
from backstory.core.text import pluralize
from backstory.core.time import aware_or_now, parse_time
from backstory.render import style
from backstory.render.history import format_digest_lines

_SAVED_SHOWN = 10


def print_page(page: DigestPage, *, as_json: bool) -> None:
    if as_json:
        print_json(page)
    else:
        click.echo("\n".join(format_digest_lines(page.entries)).rstrip())


@cli_command("digest")
@click.option("--since", metavar="WHEN", help="From this day: 2026-03-31, yesterday, 7d.")
@click.option("--all-projects", is_flag=True, help="Not only the current one.")
def digest(shared: GlobalOptions, since: str | None, all_projects: bool) -> None:
    """What was done today and on the last day worked, as a stand-up note.

    \b
    backstory digest --since 7d --all-projects
    """
    try:
        parse_time(since or "today", aware_or_now(None))
    except BadInput as error:
        raise click.BadParameter(str(error), param_hint="--since") from None
    page = open_backstory(shared).digest.read(since=since, all_projects=all_projects)
    if page.entries or shared.json:
        print_page(page, as_json=shared.json)
    else:
        others = "" if all_projects else " `--all-projects` looks in the others, and"
        click.echo(f"The digest has nothing here.{others} `backstory index` reads what is new.")


@cli_command("brief")
@click.option("--subagent", is_flag=True, help="The smaller form that a subagent gets.")
@click.option("--after-compaction", is_flag=True, help="With the session's commands and files.")
def brief(shared: GlobalOptions, subagent: bool, after_compaction: bool) -> None:
    """Print what a new conversation here is told.

    \b
    backstory brief --project shop
    """
    text = open_backstory(shared).brief(subagent=subagent, after_compaction=after_compaction)
    if shared.json:
        print_json({"brief": text, "characters": len(text)})
    else:
        click.echo(text or "A new conversation here is told nothing.", err=not text)


@cli_command("save")
@click.option("--force", is_flag=True, help="Whatever the thresholds and cooldowns say.")
@click.option(
    "--dry", "--dry-run", "dry_run", is_flag=True, help="Only show it. No model is called."
)
def save(shared: GlobalOptions, force: bool, dry_run: bool) -> None:
    """Put this session, or this project's, in the digest now. Installed hooks do this for you.

    \b
    backstory save --force
    """
    done = open_backstory(shared).digest.save(session=shared.session, force=force, dry_run=dry_run)
    if shared.json:
        print_json(done)
        return
    blocks = [one.text for one in done.saved[-_SAVED_SHOWN:]]
    if rest := len(done.saved[:-_SAVED_SHOWN]):
        blocks.insert(0, f"Before these: {pluralize(rest, 'more day')} of sessions.")
    blocks += [f"The model would be sent:\n{text}" for text in done.extracts]
    blocks += [
        f"Not saved: {one.session}: {one.reason}. `--force` saves it." for one in done.waiting
    ]
    blocks = blocks or ["Nothing new to save."]
    click.echo("\n\n".join(blocks + ["This was a dry run. The digest is unchanged."] * dry_run))


# `why`.


@cli_command("why")
@limit_option(3)
def why(shared: GlobalOptions, limit: int) -> None:
    """Show what was injected into prompts, and on what grounds.

    \b
    backstory why --session 01a2ab9d
    """
    found = Backstory.open().why(session=shared.session, limit=limit)
    if shared.json:
        print_json(found)
        return
    sections = [
        f"{style.bold(f'{style.format_time(one.time)}  injected into {one.agent}:{one.session}')}\n"
        f"  from {one.ref}{'' if one.ref.startswith('fact:') else f', turn {one.turn}'}\n"
        f"  because it shares these words with the prompt: {', '.join(one.matched)}\n"
        f"  score {one.score:.2f}, where {one.threshold:.2f} is needed\n"
        + textwrap.indent(one.text, "    ")
        for one in found.injections
    ] or ["Nothing has been injected."]
    silences = [
        f"  {style.format_time(one.time)}  {one.agent}:{one.session}  {one.reason}"
        for one in found.silences
    ]
    failures = [
        f"  {style.format_time(one.time)}  {one.where}: {one.message}" for one in found.failures
    ]
    for heading, lines in (
        ("The latest prompts that got nothing", silences),
        ("Failures", failures),
    ):
        if lines:
            sections.append("\n".join([style.bold(heading), *lines]))
    click.echo("\n\n".join(sections))


# `backtest`.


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
