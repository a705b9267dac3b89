"""Choosing a project, and `projects`, `project` and `trust`."""

import click

from backstory.api.projects import CurrentProject, ProjectSummary
from backstory.cli.shared import (
    GlobalOptions,
    cli_command,
    make_group,
    open_backstory,
    print_json,
    to_jsonable,
)
from backstory.render.status import (
    format_orientation,
    format_project_and_file,
    format_project_correction,
    format_project_lines,
    format_projects,
)
from backstory.render.tasks import format_section_lines


def _print_current(current: CurrentProject, shared: GlobalOptions) -> None:
    if shared.json:
        print_json(current)
    else:
        click.echo(format_project_and_file(current))


@cli_command("current-project")
def current_project(shared: GlobalOptions) -> None:
    """Show which project commands go to, and why."""
    _print_current(open_backstory(shared).projects.current(), shared)


@cli_command("use")
@click.argument("name", required=False)
@click.option("--clear", is_flag=True, help="End the selection.")
def use(shared: GlobalOptions, name: str | None, clear: bool) -> None:
    """Select a project for this session or terminal.

    \b
    backstory use ledger
    """
    if (name is None) != clear:
        raise click.UsageError("Give a project's name, or --clear.")
    _print_current(open_backstory(shared).projects.use(name), shared)


@cli_command("orient")
@click.argument("text", nargs=-1, required=True)
def orient(shared: GlobalOptions, text: tuple[str, ...]) -> None:
    """Work out the project from a request, and select it if only one fits.

    \b
    backstory orient "Finish the invoice export for ledger"
    """
    found = open_backstory(shared).projects.orient(" ".join(text))
    current = found.current
    if shared.json:
        print_json(
            to_jsonable(current) | {"persisted": found.persisted, "candidates": found.candidates}
        )
    else:
        click.echo(format_orientation(found))


@cli_command("correct-project")
@click.argument("name")
@click.option("--move", multiple=True, metavar="TASK", help="Bring this task along. Repeatable.")
def correct_project(shared: GlobalOptions, name: str, move: tuple[str, ...]) -> None:
    """Select the right project, and move tasks there with their history.

    Tasks are taken from the current project, or from the one that --project names.

    \b
    backstory correct-project ledger --move k3f9
    """
    corrected = open_backstory(shared).projects.correct(name, move=move)
    if shared.json:
        print_json(to_jsonable(corrected.current) | {"moved": corrected.moved})
    else:
        click.echo(format_project_correction(corrected))


@cli_command("projects")
@click.option("--tasks", is_flag=True, help="With each one's open tasks.")
def projects(shared: GlobalOptions, tasks: bool) -> None:
    """List the projects."""
    found = open_backstory(shared).projects.list(tasks=tasks)
    if shared.json:
        print_json({"projects": found})
    else:
        click.echo(format_projects(found))


project_group = make_group(
    "project", "Create, show, rename or delete a project, or give it an alias."
)
project_group.add_command(projects, "list")


def _print(project: ProjectSummary, shared: GlobalOptions) -> None:
    if shared.json:
        print_json(project)
        return
    first, *tasks = format_project_lines(project)
    facts = {
        "Description": project.description if len(project.description) > 60 else "",
        "File": str(project.file or ""),
        "Remotes": ", ".join(project.remotes),
        "Aliases": ", ".join(project.aliases),
    }
    about = [f"{label}: {value}" for label, value in facts.items() if value]
    click.echo("\n".join([first, *about, *format_section_lines("Open", tasks)]))


@cli_command("create", project_group)
@click.argument("name", required=False)
@click.option("--description", "-d", default="", metavar="TEXT", help="What the project is.")
@click.option("--in-repo", is_flag=True, help="Keep it in this repository, as .backstory/.")
def create(shared: GlobalOptions, name: str | None, description: str, in_repo: bool) -> None:
    """Make a project, or describe one. Whatever it already has is kept."""
    made = open_backstory(shared).projects.create(
        name, description=description, in_repository=in_repo
    )
    _print(made, shared)


@cli_command("show", project_group)
@click.argument("name", required=False)
def show(shared: GlobalOptions, name: str | None) -> None:
    """A project's file, remotes and open tasks."""
    _print(open_backstory(shared).projects.show(name), shared)


@cli_command("rename", project_group)
@click.argument("old")
@click.argument("new")
def rename(shared: GlobalOptions, old: str, new: str) -> None:
    """Rename a project. Its history follows, and the old name still finds it."""
    _print(open_backstory(shared).projects.rename(old, new), shared)


@cli_command("delete", project_group)
@click.argument("name")
def delete(shared: GlobalOptions, name: str) -> None:
    """Remove a project that holds nothing."""
    open_backstory(shared).projects.delete(name)
    if shared.json:
        print_json({"deleted": name})
    else:
        click.echo(f"Deleted {name}.")


@cli_command("alias", project_group)
@click.argument("name")
@click.argument("alias")
@click.option("--remove", is_flag=True, help="Take the alias away.")
def alias(shared: GlobalOptions, name: str, alias: str, remove: bool) -> None:
    """Tie a folder, a remote or another name to a project."""
    _print(open_backstory(shared).projects.alias(name, alias, remove=remove), shared)


@cli_command("trust")
@click.option("--revoke", is_flag=True, help="Stop using it.")
def trust(shared: GlobalOptions, revoke: bool) -> None:
    """Use the .backstory/ that came with this repository.

    Its text will reach your agents, so read it first.
    """
    result = open_backstory(shared).projects.trust(revoke=revoke)
    if shared.json:
        print_json(result)
    else:
        verb = "is no longer used" if revoke else f"now holds the project {result.project}"
        click.echo("\n".join([f"{result.folder} {verb}.", *result.remarks]))
