"""`cap`, which is also `capture`."""

import copy

import click

from backstory.cli.help import SuggestingGroup
from backstory.cli.shared import (
    GLOBAL_OPTIONS,
    GlobalOptions,
    cli_command,
    open_backstory,
    print_json,
    read_file_or_stdin,
)
from backstory.cli.tasks import print_task_or_capture, print_task_result
from backstory.render import style
from backstory.render.tasks import (
    format_capture_row,
    format_captured_heading,
    format_id_and_title,
    format_task_row,
    format_task_steps,
)
from backstory.tasks.captures import parse_capture_type
from backstory.tasks.model import Capture, Task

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


@cli_command("TYPE")
@click.argument("text", nargs=-1, required=True)
@click.option("--body", default="", metavar="TEXT", help="More text, below the title.")
@click.option("--tag", "tags", multiple=True, metavar="TAG", help="Repeatable.")
@click.option("--step", "steps", multiple=True, metavar="TEXT", help="A plan's step, in order.")
@click.option("--author", metavar="NAME", help="By default the calling agent, or `human`.")
@click.option("-l", "--literal", is_flag=True, expose_value=False, hidden=True)
def _add(
    shared: GlobalOptions,
    text: tuple[str, ...],
    body: str,
    tags: tuple[str, ...],
    steps: tuple[str, ...],
    author: str | None,
) -> None:
    """Add a capture of this type. With `-` for TEXT, it is read from standard input."""
    text = (read_file_or_stdin("-"),) if text == ("-",) else text
    type = click.get_current_context().info_name or ""
    made = open_backstory(shared).captures.add(
        type, " ".join(text), body=body, tags=tags, steps=steps, author=author
    )
    if isinstance(made, Task):
        line = f"Added to {made.project}:\n{format_task_row(made)}"
        print_task_result(made, shared.json, format_task_steps(made) if made.steps else line)
    else:
        _report(made, shared, f"{format_captured_heading(made)}\n{format_capture_row(made)}")


class _Captures(SuggestingGroup):
    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        """Any other word must be a type."""
        if not (known := super().get_command(ctx, cmd_name)) and not ctx.resilient_parsing:
            parse_capture_type(cmd_name)
        return known or _add

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        return args[0], *super().resolve_command(ctx, args)[1:]


cap = _Captures("cap", help=_HELP, params=list(GLOBAL_OPTIONS), subcommand_metavar="TYPE TEXT")


def _report(capture: Capture, shared: GlobalOptions, text: str) -> None:
    if shared.json:
        print_task_or_capture(capture, as_json=True)
    else:
        click.echo(text)


@cli_command("list", cap)
@click.option("--type", metavar="TYPE", help="Only this type. The journal is listed only so.")
@click.option("--tag", "tags", multiple=True, metavar="TAG", help="Repeatable: it must have all.")
@click.option("--archived", is_flag=True, help="The archived and superseded ones instead.")
@click.option(
    "--limit", type=click.IntRange(1), metavar="N", help=f"Default {_SHOWN}; none for JSON."
)
def list_captures(
    shared: GlobalOptions,
    type: str | None,
    tags: tuple[str, ...],
    archived: bool,
    limit: int | None,
) -> None:
    """List the inbox, the notes and the decisions."""
    found = open_backstory(shared).captures.list(type=type, tags=tags, archived=archived)
    latest = sorted(found, key=lambda one: one.created.timestamp() if one.created else 0)
    kept = {one.id for one in latest[-(limit or (len(found) if shared.json else _SHOWN)) :]}
    shown = [one for one in found if one.id in kept]
    if shared.json:
        print_json({"captures": shown, "total": len(found)})
        return
    rest = len(found) - len(shown)
    lines = [
        *map(format_capture_row, shown),
        *([f"… and {rest:,} older. Use --limit."] if rest else []),
    ]
    click.echo("\n".join(lines) or "There are no such captures.")


@cli_command("archive", cap)
@click.argument("capture")
def archive(shared: GlobalOptions, capture: str) -> None:
    """Put a capture away, out of search and work packages."""
    archived = open_backstory(shared).captures.archive(capture)
    _report(
        archived, shared, f"Archived {format_id_and_title(archived)}. `cap restore` brings it back."
    )


@cli_command("restore", cap)
@click.argument("capture")
def restore(shared: GlobalOptions, capture: str) -> None:
    """Bring back an archived or superseded capture."""
    restored = open_backstory(shared).captures.restore(capture)
    _report(restored, shared, f"Restored {format_id_and_title(restored)}")


@cli_command("supersede", cap)
@click.argument("decision")
@click.argument("text", nargs=-1)
@click.option("--by", metavar="DECISION", help="One that exists, in place of TEXT.")
@click.option("--body", default="", metavar="TEXT", help="More text, below the title.")
@click.option("--tag", "tags", multiple=True, metavar="TAG", help="By default, the old one's.")
def supersede(
    shared: GlobalOptions,
    decision: str,
    text: tuple[str, ...],
    by: str | None,
    body: str,
    tags: tuple[str, ...],
) -> None:
    """Replace a decision with a new one."""
    new = open_backstory(shared).captures.supersede(
        decision, " ".join(text) if text else None, by=by, body=body, tags=tags
    )
    _report(
        new, shared, f"The old decision is archived. This one holds:\n{format_capture_row(new)}"
    )


capture = copy.copy(cap)
capture.name, capture.hidden = "capture", True


# `inbox`.


@cli_command("inbox")
@click.option("--suggest", is_flag=True, help="What agents left unfinished in their own lists.")
@click.option("--adopt", multiple=True, metavar="ID", help="Make a task of one, or of `all`.")
@click.option("--dismiss", multiple=True, metavar="ID", help="Never suggest this one again.")
def inbox(
    shared: GlobalOptions, suggest: bool, adopt: tuple[str, ...], dismiss: tuple[str, ...]
) -> None:
    """List the inbox, or what agents left unfinished.

    \b
    backstory inbox --suggest
    backstory inbox --adopt 3f9a
    """
    memory = open_backstory(shared)
    if adopt or dismiss:
        added = memory.tasks.adopt(adopt) if adopt else []
        if dismiss:
            memory.tasks.adopt(dismiss, dismiss=True)
        result: dict[str, object] = {"tasks": added}
        lines = [
            *["Added:"] * bool(added),
            *map(format_task_row, added),
            *["Dismissed."] * bool(dismiss),
        ]
    elif suggest:
        found = memory.tasks.suggestions()
        result = {"suggestions": found}
        lines = [
            f"  {one.id}  {one.title}  {style.dim(f'{style.format_time(one.time)[:10]} · {one.ref}')}"
            for one in found[:_SHOWN]
        ]
        lines += style.format_overflow_lines(len(found) - _SHOWN)
        how = "`backstory inbox --adopt ID` makes a task of one, and `--dismiss ID` drops it."
        lines.append(how if found else "No agent has left anything unfinished in its list here.")
    else:
        items = memory.captures.list(type="inbox")
        result = {"captures": items}
        lines = [*map(format_capture_row, items)] or ["The inbox is empty. Try `--suggest`."]
    if shared.json:
        print_json(result)
    else:
        click.echo("\n".join(lines))
