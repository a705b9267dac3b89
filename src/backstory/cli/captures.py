"""`cap`, which is also `capture`."""

import copy

import click

from backstory.cli.guidance import Group
from backstory.cli.shared import SHARED_OPTIONS, Shared, command, opened, print_json, text_in
from backstory.cli.work_style import print_entry, report
from backstory.render.work import capture_line, captured_in, named, plan_text, task_line
from backstory.work.captures import type_named
from backstory.work.views import Capture, Task

_SHOWN = 50
_HELP = """Capture something, word for word: `cap TYPE TEXT`.

\b
j  journal        prose under today's Logs in the journal
J  journal-todo   a TODO in the journal, scheduled today
i  inbox          something to sort out later
t  task           a task on the board
n  note           a note for whoever works here
p  plan           a task with steps
d  decision       what was decided, and why

\b
backstory cap d "Use PostgreSQL" --body "Two services write to it" --tag storage
backstory cap j "The schema is settled"
"""


@command("TYPE")
@click.argument("text", nargs=-1, required=True)
@click.option("--body", default="", metavar="TEXT", help="More text, below the title.")
@click.option("--tag", "tags", multiple=True, metavar="TAG", help="Repeatable.")
@click.option("--step", "steps", multiple=True, metavar="TEXT", help="A plan's step, in order.")
@click.option("--author", metavar="NAME", help="By default the calling agent, or `human`.")
@click.option("-l", "--literal", is_flag=True, expose_value=False, hidden=True)
def _add(
    shared: Shared,
    text: tuple[str, ...],
    body: str,
    tags: tuple[str, ...],
    steps: tuple[str, ...],
    author: str | None,
) -> None:
    """Add a capture of this type. With `-` for TEXT, it is read from standard input."""
    text = (text_in("-"),) if text == ("-",) else text
    type = click.get_current_context().info_name or ""
    made = opened(shared).captures.add(
        type, " ".join(text), body=body, tags=tags, steps=steps, author=author
    )
    if isinstance(made, Task):
        line = f"Added to {made.project}:\n{task_line(made)}"
        report(made, shared.json, plan_text(made) if made.steps else line)
    else:
        _report(made, shared, f"{captured_in(made)}\n{capture_line(made)}")


class _Captures(Group):
    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        """Any other word must be a type."""
        if not (known := super().get_command(ctx, cmd_name)) and not ctx.resilient_parsing:
            type_named(cmd_name)
        return known or _add

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        return args[0], *super().resolve_command(ctx, args)[1:]


cap = _Captures("cap", help=_HELP, params=list(SHARED_OPTIONS), subcommand_metavar="TYPE TEXT")


def _report(capture: Capture, shared: Shared, text: str) -> None:
    if shared.json:
        print_entry(capture, as_json=True)
    else:
        click.echo(text)


@command("list", cap)
@click.option("--type", metavar="TYPE", help="Only this type. The journal is listed only so.")
@click.option("--tag", "tags", multiple=True, metavar="TAG", help="Repeatable: it must have all.")
@click.option("--archived", is_flag=True, help="The archived and superseded ones instead.")
@click.option(
    "--limit", type=click.IntRange(1), metavar="N", help=f"Default {_SHOWN}; none for JSON."
)
def list_captures(
    shared: Shared, type: str | None, tags: tuple[str, ...], archived: bool, limit: int | None
) -> None:
    """List the inbox, the notes and the decisions."""
    found = opened(shared).captures.list(type=type, tags=tags, archived=archived)
    latest = sorted(found, key=lambda one: one.created.timestamp() if one.created else 0)
    kept = {one.id for one in latest[-(limit or (len(found) if shared.json else _SHOWN)) :]}
    shown = [one for one in found if one.id in kept]
    if shared.json:
        print_json({"captures": shown, "total": len(found)})
        return
    rest = len(found) - len(shown)
    lines = [*map(capture_line, shown), *([f"… and {rest:,} older. Use --limit."] if rest else [])]
    click.echo("\n".join(lines) or "There are no such captures.")


@command("archive", cap)
@click.argument("capture")
def archive(shared: Shared, capture: str) -> None:
    """Put a capture away, out of search and work packages."""
    archived = opened(shared).captures.archive(capture)
    _report(archived, shared, f"Archived {named(archived)}. `cap restore` brings it back.")


@command("restore", cap)
@click.argument("capture")
def restore(shared: Shared, capture: str) -> None:
    """Bring back an archived or superseded capture."""
    restored = opened(shared).captures.restore(capture)
    _report(restored, shared, f"Restored {named(restored)}")


@command("supersede", cap)
@click.argument("decision")
@click.argument("text", nargs=-1)
@click.option("--by", metavar="DECISION", help="One that exists, in place of TEXT.")
@click.option("--body", default="", metavar="TEXT", help="More text, below the title.")
@click.option("--tag", "tags", multiple=True, metavar="TAG", help="By default, the old one's.")
def supersede(
    shared: Shared,
    decision: str,
    text: tuple[str, ...],
    by: str | None,
    body: str,
    tags: tuple[str, ...],
) -> None:
    """Replace a decision with a new one."""
    new = opened(shared).captures.supersede(
        decision, " ".join(text) if text else None, by=by, body=body, tags=tags
    )
    _report(new, shared, f"The old decision is archived. This one holds:\n{capture_line(new)}")


capture = copy.copy(cap)
capture.name, capture.hidden = "capture", True
