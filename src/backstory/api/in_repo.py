"""Keeping a project in its repository's `.backstory/`, and trusting that folder."""

from pathlib import Path

from backstory.core.errors import BadInput, LockBusy
from backstory.core.files import is_temp_file, remove_temp_files, require_readable, write_atomically
from backstory.core.settings import read_toml
from backstory.facts.format import fact_secret_warning
from backstory.org import files
from backstory.projects import trust
from backstory.projects.create import (
    configure_merge_driver,
    is_own_gitattributes,
    record_checkouts,
    set_toml_values,
    write_gitattributes,
)
from backstory.projects.model import MEMORY_FORMAT, PROJECT_FILE, ProjectConfig
from backstory.tasks.queries import find_org_file_problems
from backstory.tasks.store import TaskStore


def list_project_warnings(desk: TaskStore, name: str) -> list[str]:
    """What a project has that is not used."""
    directory = desk.resolver
    remarks = [
        f"{path} is not used, because {directory.board_path(name)} is. Move over what you need from it."
        for path in directory.unused_board_paths(name)
    ]
    if folder := directory.trusted_folder(name):
        if any((private := directory.private_folder(name) / trust.FACTS_FOLDER).glob("*.md")):
            remarks.append(
                f"{private} is not used, because {folder / trust.FACTS_FOLDER} is. Move over what you "
                "need from it."
            )
        if ignored := desk.load_project_settings(name)[1]:
            remarks.append(
                f"{folder / 'config.toml'} asks for more than a repository may, so {len(ignored)} "
                f"of its settings {'is' if len(ignored) == 1 else 'are'} ignored. "
                "`backstory config` shows those that count."
            )
        if not directory.trust.is_file_trusted(folder / trust.IDENTITY_FILE, folder):
            remarks.append(
                f"{folder / trust.IDENTITY_FILE} has changed. Read it, then run `backstory trust`."
            )
    return remarks


def check_can_move_to_repo(desk: TaskStore, name: str) -> None:
    directory = desk.resolver
    if not directory.current_checkout.root:
        raise BadInput("This folder is not in a git repository.")
    require_readable(desk.environment)
    folder = directory.current_repo_folder
    if folder and folder != directory.trusted_folder(name) and _has_more(desk, folder, name):
        raise BadInput(f"{folder} is already there. Read it, then run `backstory trust`.")
    own = directory.current_project.name
    if own != name and (
        directory.board_path(own).exists()
        or directory.find_checkout(name) != directory.current_checkout
    ):
        raise BadInput(
            f"This repository is the project {own}. Leave out the name, or rename it first."
        )


def grant_trust(desk: TaskStore, folder: Path, name: str) -> None:
    place = desk.resolver.match_repo_folder(folder).checkout
    project = desk.ensure_project(name)
    record_checkouts(
        desk.environment, project, [place], share_worktrees=desk.settings.share_worktrees
    )
    desk.resolver.trust.grant(folder, place, project.id)
    if not configure_merge_driver(folder):
        desk.request.notify(f"Git's settings could not be changed, so it merges {folder} by line.")


def revoke_trust(desk: TaskStore, folder: Path, name: str) -> None:
    """Also for the project's other clones that are gone."""
    directory, project = desk.resolver, desk.resolver.get_config(name)
    granted = directory.trust.trusted_folders(project.id) if project else []
    directory.gaps.add(directory.folders_moved_to_repos())
    for one in (folder, *(path for path in granted if not path.is_dir())):
        directory.trust.revoke(one)


def _private_files(desk: TaskStore, name: str) -> dict[str, Path]:
    """By their names in `.backstory/`."""
    folder = desk.resolver.private_folder(name)
    own = [
        folder / trust.IDENTITY_FILE,
        *sorted((folder / trust.FACTS_FOLDER).glob("[!.]*.[mM][dD]")),
    ]
    named = {path.relative_to(folder).as_posix(): path for path in own}
    if boards := [path for path in desk.resolver.private_board_paths(name) if path.exists()]:
        named[f"{name}.org"] = boards[0]
    return {inside: path for inside, path in named.items() if path.exists()}


def _description(project: ProjectConfig) -> dict[str, int | str]:
    values: dict[str, int | str] = {
        "format": MEMORY_FORMAT,
        "id": project.id,
        "file": f"{project.name}.org",
    }
    return values | ({"description": project.description} if project.description else {})


def _is_copy(path: Path, original: Path | None) -> bool:
    return original is not None and path.is_file() and path.read_bytes() == original.read_bytes()


def _has_more(desk: TaskStore, folder: Path, name: str) -> bool:
    """Whether it holds anything but what an interrupted move has copied there."""
    private, project = _private_files(desk, name), desk.resolver.get_config(name)

    def is_ours(path: Path) -> bool:
        inside = path.relative_to(folder).as_posix()
        if path.is_symlink():
            return False
        if inside == PROJECT_FILE:
            return project is not None and read_toml(path) == _description(project)
        is_blank = path.is_dir() or is_temp_file(path.name) or is_own_gitattributes(path)
        return is_blank or _is_copy(path, private.get(inside))

    return not all(map(is_ours, folder.rglob("*")))


def move_into_repository(desk: TaskStore, name: str) -> None:
    """The private files go only when the copies are whole and in use. Safe to run again."""
    desk.reload_projects()
    folder, home = desk.resolver.current_repo_folder, desk.resolver.trusted_folder(name)
    if folder and folder == home:
        write_gitattributes(folder)
    else:
        folder = _copy_into_repository(desk, name)
    desk.reload_projects()
    desk.resolver.gaps.add([f"projects/{name}"])
    for inside, path in _private_files(desk, name).items() if home in (None, folder) else ():
        if _is_copy(folder / inside, path) and not path.samefile(folder / inside):
            path.unlink()
    desk.changed_projects[name] = None


def _copy_into_repository(desk: TaskStore, name: str) -> Path:
    directory = desk.resolver
    folder = trust.in_repo_folders(
        directory.current_checkout, share_worktrees=desk.settings.share_worktrees
    )[0]
    board, project, private = (
        desk.get_board(name),
        desk.ensure_project(name),
        _private_files(desk, name),
    )
    if problem := next(find_org_file_problems(board.file), None):
        raise BadInput(problem)
    copies = {inside: path.read_bytes() for inside, path in private.items()}
    for inside, content in copies.items():
        if inside.startswith(f"{trust.FACTS_FOLDER}/") and (
            secret := fact_secret_warning(private[inside], content)
        ):
            raise BadInput(secret)
    copies[f"{name}.org"] = board.file.content or board.outline.to_bytes()
    trust.require_within_repo(folder / PROJECT_FILE, folder)
    folder.mkdir(exist_ok=True)
    for one in (folder, folder / trust.FACTS_FOLDER):
        remove_temp_files(one)
    write_gitattributes(folder)
    for inside, content in copies.items():
        write_atomically(folder / inside, content)
    set_toml_values(folder / PROJECT_FILE, **_description(project))
    if files.read_org_bytes(board.file.path) != board.file.content:
        raise LockBusy(f"Another program has just saved {board.file.path}, which stays in use.")
    grant_trust(desk, folder, name)
    return folder
