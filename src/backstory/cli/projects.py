"""Choosing and managing projects.

`current-project`, `use`, `orient`, `correct-project`, `projects`, `project` and `trust`.
"""

from collections import Counter
from typing import TYPE_CHECKING

import click

from backstory.cli.shared import (
    GlobalOptions,
    cli_command,
    make_group,
    open_backstory,
    print_json,
    print_lines,
    print_result,
    to_jsonable,
)
from backstory.core.text import pluralize
from backstory.render.status import (
    format_orientation,
    format_project_and_file,
    format_project_correction,
    format_project_lines,
    format_projects,
)
from backstory.render.tasks import format_section_lines

if TYPE_CHECKING:
    from backstory.api.projects import ProjectSummary
    from backstory.api.refile import RefileResult


_MAX_INLINE_DESCRIPTION = 60  # A project's heading shows only this many characters of it.


@cli_command("current-project")
def current_project(options: GlobalOptions) -> None:
    """Show which project commands go to, and why."""
    current = open_backstory(options).projects.current()
    print_result(options, current, format_project_and_file(current))


@cli_command("use")
@click.argument("name", required=False)
@click.option("--clear", is_flag=True, help="End the selection.")
def use(options: GlobalOptions, name: str | None, clear: bool) -> None:
    """Select a project for this session or terminal.

    \b
    backstory use ledger
    """
    if (name is None) != clear:
        raise click.UsageError("Give a project's name, or --clear.")
    current = open_backstory(options).projects.use(name)
    print_result(options, current, format_project_and_file(current))


@cli_command("orient")
@click.argument("text", nargs=-1, required=True)
def orient(options: GlobalOptions, text: tuple[str, ...]) -> None:
    """Work out the project from a request, and select it if only one fits.

    \b
    backstory orient "Finish the invoice export for ledger"
    """
    result = open_backstory(options).projects.orient(" ".join(text))
    outcome = {"persisted": result.persisted, "candidates": result.candidates}
    print_result(options, to_jsonable(result.current) | outcome, format_orientation(result))


@cli_command("correct-project")
@click.argument("name")
@click.option("--move", multiple=True, metavar="TASK", help="Bring this task along. Repeatable.")
def correct_project(options: GlobalOptions, name: str, move: tuple[str, ...]) -> None:
    """Select the right project, and move tasks there with their history.

    Tasks are taken from the current project, or from the one that --project names.

    \b
    backstory correct-project ledger --move k3f9
    """
    result = open_backstory(options).projects.correct(name, move=move)
    record = to_jsonable(result.current) | {"moved": result.moved}
    print_result(options, record, format_project_correction(result))


@cli_command("projects")
@click.option("--tasks", is_flag=True, help="With each one's open tasks.")
def projects(options: GlobalOptions, tasks: bool) -> None:
    """List the projects, and say where two may be one."""
    summaries = open_backstory(options).projects.list(tasks=tasks)
    print_result(options, {"projects": summaries}, format_projects(summaries))


project_group = make_group(
    "project", "Create, show, rename, join, split or delete a project, or give it an alias."
)
project_group.add_command(projects, "list")


@cli_command("create", project_group)
@click.argument("name", required=False)
@click.option("--description", "-d", default="", metavar="TEXT", help="What the project is.")
@click.option("--in-repo", is_flag=True, help="Keep it in this repository, as .backstory/.")
def create_project(
    options: GlobalOptions, name: str | None, description: str, in_repo: bool
) -> None:
    """Make a project, or describe one. Whatever it already has is kept."""
    memory = open_backstory(options)
    project = memory.projects.create(name, description=description, in_repository=in_repo)
    _print_project(options, project)


@cli_command("show", project_group)
@click.argument("name", required=False)
def show_project(options: GlobalOptions, name: str | None) -> None:
    """A project's file, remotes and open tasks."""
    _print_project(options, open_backstory(options).projects.show(name))


@cli_command("rename", project_group)
@click.argument("old")
@click.argument("new")
def rename_project(options: GlobalOptions, old: str, new: str) -> None:
    """Rename a project. Its history follows, and the old name still finds it."""
    _print_project(options, open_backstory(options).projects.rename(old, new))


@cli_command("delete", project_group)
@click.argument("name")
def delete_project(options: GlobalOptions, name: str) -> None:
    """Remove a project that holds nothing."""
    open_backstory(options).projects.delete(name)
    print_result(options, {"deleted": name}, f"Deleted {name}.")


@cli_command("alias", project_group)
@click.argument("name")
@click.argument("alias")
@click.option("--remove", is_flag=True, help="Take the alias away.")
def alias_project(options: GlobalOptions, name: str, alias: str, remove: bool) -> None:
    """Tie a folder, a remote or another name to a project."""
    _print_project(options, open_backstory(options).projects.alias(name, alias, remove=remove))


@cli_command("join", project_group)
@click.argument("name")
@click.argument("into")
def join_project(options: GlobalOptions, name: str, into: str) -> None:
    """Make one project part of another, with its history, tasks and facts."""
    _print_refiled(options, open_backstory(options).projects.join(name, into))


@cli_command("split", project_group)
@click.argument("folder", default=".")
@click.option("--name", metavar="NAME", help="The project that it becomes.")
@click.option("--move", multiple=True, metavar="REF", help="Bring this along. Repeatable.")
def split_project(
    options: GlobalOptions, folder: str, name: str | None, move: tuple[str, ...]
) -> None:
    """Make a checkout a project of its own, with the sessions that ran in it."""
    _print_refiled(options, open_backstory(options).projects.split(folder, name=name, move=move))


@cli_command("move", project_group)
@click.argument("name")
@click.argument("refs", nargs=-1, required=True)
def move_to_project(options: GlobalOptions, name: str, refs: tuple[str, ...]) -> None:
    """Move tasks, captures, facts and sessions to the project NAME."""
    _print_refiled(options, open_backstory(options).projects.move(name, refs))


@cli_command("trust")
@click.option("--revoke", is_flag=True, help="Stop using it.")
def trust(options: GlobalOptions, revoke: bool) -> None:
    """Use the .backstory/ that came with this repository.

    Its text will reach your agents, so read it first.
    """
    result = open_backstory(options).projects.trust(revoke=revoke)
    outcome = "is no longer used" if revoke else f"now holds the project {result.project}"
    print_result(options, result, "\n".join([f"{result.folder} {outcome}.", *result.remarks]))


def _print_refiled(options: GlobalOptions, result: "RefileResult") -> None:
    """Print how many things of each kind a project has gained."""
    kinds = (ref.partition(":")[0] for ref in result.moved)
    counts = Counter(kind if kind in ("task", "capture", "fact") else "session" for kind in kinds)
    gained = ", ".join(pluralize(count, kind) for kind, count in counts.items())
    heading = f"Moved {gained} to {result.project}." if gained else f"It is in {result.project}."
    print_result(options, result, "\n".join([heading, *result.remarks]))


def _print_project(options: GlobalOptions, project: "ProjectSummary") -> None:
    """Print a project's heading, file, remotes, aliases and open tasks."""
    if options.json:
        print_json(project)
        return
    heading, *tasks = format_project_lines(project)
    is_description_cut = len(project.description) > _MAX_INLINE_DESCRIPTION
    details = {
        "Description": project.description if is_description_cut else "",
        "File": str(project.file or ""),
        "Remotes": ", ".join(project.remotes),
        "Aliases": ", ".join(project.aliases),
    }
    lines = [f"{label}: {value}" for label, value in details.items() if value]
    print_lines([heading, *lines, *format_section_lines("Open", tasks)])
