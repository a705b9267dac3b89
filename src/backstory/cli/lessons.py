"""`lessons`: see what Backstory has learned from the history, and settle it."""

import click

from backstory.api.lessons import ShownLesson
from backstory.cli.help import SuggestingGroup
from backstory.cli.shared import (
    GLOBAL_OPTIONS,
    GlobalOptions,
    cli_command,
    confirm_or_abort,
    open_backstory,
    print_json,
    print_lines,
    print_result,
)
from backstory.core.text import pluralize
from backstory.render.lessons import format_lesson_lines, format_lesson_list


@click.group("lessons", SuggestingGroup, params=list(GLOBAL_OPTIONS), invoke_without_command=True)
@click.option("--all", "show_all", is_flag=True, help="Also candidates, and those out of use.")
@click.pass_context
def lessons_group(context: click.Context, show_all: bool) -> None:
    """List the mistakes and the rules that agents are told about, with their evidence."""
    if context.invoked_subcommand:
        return
    options = context.ensure_object(GlobalOptions)
    every = open_backstory(options).lessons.list(all=True)
    shown = [lesson for lesson in every if show_all or lesson.status == "active"]
    if options.json:
        print_json({"lessons": shown})
        return
    print_lines(format_lesson_list(shown), "No lesson is in use here yet.")
    if len(every) > len(shown):
        click.echo(f"`backstory lessons --all` has {len(every) - len(shown):,} more.")


@cli_command("confirm", lessons_group)
@click.argument("ref")
def confirm(options: GlobalOptions, ref: str) -> None:
    """Keep a lesson as a fact, which syncs and outlasts its evidence."""
    _confirm(options, ref, None)


@cli_command("reword", lessons_group)
@click.argument("ref")
@click.argument("text", nargs=-1, required=True)
def reword(options: GlobalOptions, ref: str, text: tuple[str, ...]) -> None:
    """Confirm a lesson in your own words."""
    _confirm(options, ref, " ".join(text))


@cli_command("dismiss", lessons_group)
@click.argument("ref")
def dismiss(options: GlobalOptions, ref: str) -> None:
    """Keep a lesson from agents for good. `confirm` brings it back."""
    lesson = open_backstory(options).lessons.dismiss(ref)
    print_result(options, lesson, f"Dismissed: {lesson.text}")


@cli_command("export", lessons_group)
@click.option("--file", default="AGENTS.md", show_default=True, help="A file of the checkout.")
@click.option("--dry-run", is_flag=True, help="Only show the change.")
@click.option("--yes", is_flag=True, help="Do not ask.")
def export(options: GlobalOptions, file: str, dry_run: bool, yes: bool) -> None:
    """Write the confirmed lessons into a marked block of AGENTS.md, after showing the change."""
    lessons = open_backstory(options).lessons
    change = lessons.export(file, dry_run=True)
    if change.diff:
        click.echo(change.diff, err=options.json)
    if not change.diff:
        text = f"{file} is up to date."
        if not change.lessons:
            text = "No lesson of this project is confirmed. `backstory lessons confirm` does that."
    elif dry_run:
        text = "Nothing was written."
    else:
        if not yes:
            confirm_or_abort(f"Write this to {file}?")
        change = lessons.export(file, expected_diff=change.diff)
        text = f"{file} now has {pluralize(change.lessons, 'lesson')}."
    print_result(options, change, text)


def print_lesson(options: GlobalOptions, lesson: ShownLesson) -> None:
    """Print a lesson with all its evidence."""
    print_result(options, lesson, "\n".join(format_lesson_lines(lesson)))


def _confirm(options: GlobalOptions, ref: str, text: str | None) -> None:
    """Confirm a lesson, and print it."""
    lesson = open_backstory(options).lessons.confirm(ref, text)
    print_result(options, lesson, f"Confirmed, as {lesson.fact}:\n{lesson.text}")
