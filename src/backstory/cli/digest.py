"""`digest`, `brief` and `save`."""

import click

from backstory.actions.digests.face import DigestPage
from backstory.base.errors import BadInput
from backstory.base.text import pluralize
from backstory.base.times import aware_or_now, parse_time
from backstory.cli.shared import GlobalOptions, cli_command, open_backstory, print_json
from backstory.render.digest import format_digest_lines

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
