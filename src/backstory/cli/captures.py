"""Captures: `cap`, which is also named `capture`, and `inbox`."""

import copy
from typing import Any

import click

from backstory.cli.help import SuggestingGroup
from backstory.cli.shared import (
    GLOBAL_OPTIONS,
    GlobalOptions,
    as_typed_option,
    cli_command,
    open_backstory,
    print_json,
    print_lines,
    print_result,
    read_file_or_stdin,
    to_jsonable,
)
from backstory.render import style
from backstory.render.tasks import (
    format_capture_lines,
    format_capture_row,
    format_captured_heading,
    format_id_and_title,
    format_task_row,
    format_task_steps,
)
from backstory.tasks.model import Capture, Task, parse_capture_type

_DEFAULT_LIMIT = 50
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


class _CaptureGroup(SuggestingGroup):
    """The `cap` group, in which the name of any capture type is a command too."""

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        """Return the subcommand, or `add_capture` for a capture type. Raise for any other word."""
        if command := super().get_command(ctx, cmd_name):
            return command
        if not ctx.resilient_parsing:
            parse_capture_type(cmd_name)
        return add_capture

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        """Find the command, and name it as it was typed so that `add_capture` knows the type."""
        _, command, rest = super().resolve_command(ctx, args)
        return args[0], command, rest


cap_group = _CaptureGroup(
    "cap", help=_HELP, params=list(GLOBAL_OPTIONS), subcommand_metavar="TYPE TEXT"
)
capture_group = copy.copy(cap_group)  # The copy shares the original's subcommands.
capture_group.name = "capture"
capture_group.hidden = True


@cli_command("TYPE")
@click.argument("text", nargs=-1, required=True)
@click.option("--body", default="", metavar="TEXT", help="More text, below the title.")
@click.option("--tag", "tags", multiple=True, metavar="TAG", help="Repeatable.")
@click.option("--step", "steps", multiple=True, metavar="TEXT", help="A plan's step, in order.")
@click.option("--author", metavar="NAME", help="By default the calling agent, or `human`.")
@click.option("-l", "--literal", is_flag=True, expose_value=False, hidden=True)
@as_typed_option
def add_capture(options: GlobalOptions, text: tuple[str, ...], **fields: Any) -> None:
    """Add a capture of this type. With `-` for TEXT, it is read from standard input."""
    content = read_file_or_stdin("-") if text == ("-",) else " ".join(text)
    capture_type = click.get_current_context().info_name or ""
    added = open_backstory(options).captures.add(capture_type, content, **fields)
    if isinstance(added, Task):
        from backstory.cli.tasks import print_task_result

        summary = f"Added to {added.project}:\n{format_task_row(added)}"
        print_task_result(options, added, format_task_steps(added) if added.steps else summary)
    else:
        summary = f"{format_captured_heading(added)}\n{format_capture_row(added)}"
        print_result(options, _capture_to_json(added), summary)


@cli_command("list", cap_group)
@click.option("--type", metavar="TYPE", help="Only this type. The journal is listed only so.")
@click.option("--tag", "tags", multiple=True, metavar="TAG", help="Repeatable: it must have all.")
@click.option("--archived", is_flag=True, help="The archived and superseded ones instead.")
@click.option(
    "--limit", type=click.IntRange(1), metavar="N", help=f"Default {_DEFAULT_LIMIT}; none for JSON."
)
def list_captures(options: GlobalOptions, limit: int | None, **filters: Any) -> None:
    """List the inbox, the notes and the decisions."""
    captures = open_backstory(options).captures.list(project=options.project, **filters)
    if limit is None:
        limit = len(captures) if options.json else _DEFAULT_LIMIT
    oldest_first = sorted(
        captures, key=lambda item: item.created.timestamp() if item.created else 0
    )
    newest_ids = {capture.id for capture in oldest_first[-limit:]}
    shown = [capture for capture in captures if capture.id in newest_ids]
    if options.json:
        print_json({"captures": shown, "total": len(captures)})
        return
    lines = [format_capture_row(capture) for capture in shown]
    if omitted := len(captures) - len(shown):
        lines.append(f"… and {omitted:,} older. Use --limit.")
    print_lines(lines, "There are no such captures.")


@cli_command("archive", cap_group)
@click.argument("capture")
def archive_capture(options: GlobalOptions, capture: str) -> None:
    """Put a capture away, out of search and work packages."""
    archived = open_backstory(options).captures.archive(capture)
    summary = f"Archived {format_id_and_title(archived)}. `cap restore` brings it back."
    print_result(options, _capture_to_json(archived), summary)


@cli_command("delete", cap_group)
@click.argument("capture")
def delete_capture(options: GlobalOptions, capture: str) -> None:
    """Delete a capture or a journal entry, here and on your other machines."""
    deleted = open_backstory(options).captures.delete(capture)
    print_result(options, _capture_to_json(deleted), f"Deleted {format_id_and_title(deleted)}")


@cli_command("restore", cap_group)
@click.argument("capture")
def restore_capture(options: GlobalOptions, capture: str) -> None:
    """Bring back an archived or superseded capture."""
    restored = open_backstory(options).captures.restore(capture)
    print_result(options, _capture_to_json(restored), f"Restored {format_id_and_title(restored)}")


@cli_command("supersede", cap_group)
@click.argument("decision")
@click.argument("text", nargs=-1)
@click.option("--by", metavar="DECISION", help="One that exists, in place of TEXT.")
@click.option("--body", default="", metavar="TEXT", help="More text, below the title.")
@click.option("--tag", "tags", multiple=True, metavar="TAG", help="By default, the old one's.")
@as_typed_option
def supersede_decision(
    options: GlobalOptions, decision: str, text: tuple[str, ...], **fields: Any
) -> None:
    """Replace a decision with a new one."""
    title = " ".join(text) if text else None
    new = open_backstory(options).captures.supersede(decision, title, **fields)
    summary = f"The old decision is archived. This one holds:\n{format_capture_row(new)}"
    print_result(options, _capture_to_json(new), summary)


@cli_command("inbox")
@click.option("--suggest", is_flag=True, help="What agents left unfinished in their own lists.")
@click.option("--adopt", multiple=True, metavar="ID", help="Make a task of one, or of `all`.")
@click.option("--dismiss", multiple=True, metavar="ID", help="Never suggest this one again.")
def inbox(
    options: GlobalOptions, suggest: bool, adopt: tuple[str, ...], dismiss: tuple[str, ...]
) -> None:
    """List the inbox, or what agents left unfinished.

    \b
    backstory inbox --suggest
    backstory inbox --adopt 3f9a
    """
    memory = open_backstory(options)
    if adopt or dismiss:
        added = memory.tasks.adopt(adopt) if adopt else []
        lines = ["Added:", *map(format_task_row, added)] if added else []
        if dismiss:
            memory.tasks.adopt(dismiss, dismiss=True)
            lines.append("Dismissed.")
        print_result(options, {"tasks": added}, "\n".join(lines))
    elif suggest:
        suggestions = memory.tasks.suggestions()
        lines = []
        for suggestion in suggestions[:_DEFAULT_LIMIT]:
            origin = style.dim(f"{style.format_date(suggestion.time)} · {suggestion.ref}")
            lines.append(f"  {suggestion.id}  {suggestion.title}  {origin}")
        lines += style.format_overflow_lines(len(suggestions) - _DEFAULT_LIMIT)
        hint = "`backstory inbox --adopt ID` makes a task of one, and `--dismiss ID` drops it."
        lines.append(hint if lines else "No agent has left anything unfinished in its list here.")
        print_result(options, {"suggestions": suggestions}, "\n".join(lines))
    else:
        captures = memory.captures.list(type="inbox")
        text = "\n".join(map(format_capture_row, captures))
        print_result(
            options, {"captures": captures}, text or "The inbox is empty. Try `--suggest`."
        )


def print_capture(options: GlobalOptions, capture: Capture, stale_warning: str) -> None:
    """Print a capture in full, with any warning that the files it names have changed."""
    if options.json:
        print_json(_capture_to_json(capture, stale_warning))
    else:
        print_lines(format_capture_lines(capture, stale_warning))


def _capture_to_json(capture: Capture, stale_warning: str = "") -> dict[str, Any]:
    """Return a capture as `--json` prints it: its fields, `kind` and any stale warning."""
    return {"kind": "capture", **to_jsonable(capture), "stale": stale_warning}
