"""Keeping a project in its repository's `.backstory/`, and trusting that folder."""

from pathlib import Path

from backstory.actions.desk import Desk
from backstory.base.access import require_readable
from backstory.base.errors import BadInput, Busy
from backstory.base.files import is_draft, remove_drafts, write_atomically
from backstory.base.settings import read_toml
from backstory.facts.files import secret_in
from backstory.projects import declaring, merge_driver, trust
from backstory.projects.declared import FORMAT, PROJECT_FILE, Declared
from backstory.work import health
from backstory.work.org import files


def remarks_on(desk: Desk, name: str) -> list[str]:
    """What a project has that is not used."""
    directory = desk.directory
    remarks = [
        f"{path} is not used, because {directory.file(name)} is. Move over what you need from it."
        for path in directory.unused_files(name)
    ]
    if folder := directory.repository_folder(name):
        if any((private := directory.private_folder(name) / trust.FACTS).glob("*.md")):
            remarks.append(
                f"{private} is not used, because {folder / trust.FACTS} is. Move over what you "
                "need from it."
            )
        if ignored := desk.settings_of(name)[1]:
            remarks.append(
                f"{folder / 'config.toml'} asks for more than a repository may, so {len(ignored)} "
                f"of its settings {'is' if len(ignored) == 1 else 'are'} ignored. "
                "`backstory config` shows those that count."
            )
        if not directory.trust.vouches_for(folder / trust.IDENTITY, folder):
            remarks.append(
                f"{folder / trust.IDENTITY} has changed. Read it, then run `backstory trust`."
            )
    return remarks


def check_repository(desk: Desk, name: str) -> None:
    directory = desk.directory
    if not directory.place.root:
        raise BadInput("This folder is not in a git repository.")
    require_readable(desk.environment)
    folder = directory.folder_here
    if folder and folder != directory.repository_folder(name) and _has_more(desk, folder, name):
        raise BadInput(f"{folder} is already there. Read it, then run `backstory trust`.")
    own = directory.here.name
    if own != name and (
        directory.file(own).exists() or directory.checkout(name) != directory.place
    ):
        raise BadInput(
            f"This repository is the project {own}. Leave out the name, or rename it first."
        )


def grant_trust(desk: Desk, folder: Path, name: str) -> None:
    place = desk.directory.owner_of(folder).place
    project = desk.declare(name)
    declaring.bind(
        desk.environment, project, [place], share_worktrees=desk.settings.share_worktrees
    )
    desk.directory.trust.grant(folder, place, project.id)
    if not merge_driver.configure(folder):
        desk.request.notify(f"Git's settings could not be changed, so it merges {folder} by line.")


def revoke_trust(desk: Desk, folder: Path, name: str) -> None:
    """Also for the project's other clones that are gone."""
    directory, project = desk.directory, desk.directory.declared(name)
    granted = directory.trust.folders_of(project.id) if project else []
    directory.gaps.add(directory.moved_into_repositories())
    for one in (folder, *(path for path in granted if not path.is_dir())):
        directory.trust.revoke(one)


def _private_files(desk: Desk, name: str) -> dict[str, Path]:
    """By their names in `.backstory/`."""
    folder = desk.directory.private_folder(name)
    own = [folder / trust.IDENTITY, *sorted((folder / trust.FACTS).glob("[!.]*.[mM][dD]"))]
    named = {path.relative_to(folder).as_posix(): path for path in own}
    if boards := [path for path in desk.directory.private_files(name) if path.exists()]:
        named[f"{name}.org"] = boards[0]
    return {inside: path for inside, path in named.items() if path.exists()}


def _description(project: Declared) -> dict[str, int | str]:
    values: dict[str, int | str] = {
        "format": FORMAT,
        "id": project.id,
        "file": f"{project.name}.org",
    }
    return values | ({"description": project.description} if project.description else {})


def _is_copy(path: Path, original: Path | None) -> bool:
    return original is not None and path.is_file() and path.read_bytes() == original.read_bytes()


def _has_more(desk: Desk, folder: Path, name: str) -> bool:
    """Whether it holds anything but what an interrupted move has copied there."""
    private, project = _private_files(desk, name), desk.directory.declared(name)

    def is_ours(path: Path) -> bool:
        inside = path.relative_to(folder).as_posix()
        if path.is_symlink():
            return False
        if inside == PROJECT_FILE:
            return project is not None and read_toml(path) == _description(project)
        is_blank = path.is_dir() or is_draft(path.name) or merge_driver.is_mark(path)
        return is_blank or _is_copy(path, private.get(inside))

    return not all(map(is_ours, folder.rglob("*")))


def move_into_repository(desk: Desk, name: str) -> None:
    """The private files go only when the copies are whole and in use. Safe to run again."""
    desk.look_again()
    folder, home = desk.directory.folder_here, desk.directory.repository_folder(name)
    if folder and folder == home:
        merge_driver.mark_files(folder)
    else:
        folder = _copy_into_repository(desk, name)
    desk.look_again()
    desk.directory.gaps.add([f"projects/{name}"])
    for inside, path in _private_files(desk, name).items() if home in (None, folder) else ():
        if _is_copy(folder / inside, path) and not path.samefile(folder / inside):
            path.unlink()
    desk.changed[name] = None


def _copy_into_repository(desk: Desk, name: str) -> Path:
    directory = desk.directory
    folder = trust.folders_for(directory.place, share_worktrees=desk.settings.share_worktrees)[0]
    board, project, private = desk.board(name), desk.declare(name), _private_files(desk, name)
    if problem := next(health.file_problems(board.file), None):
        raise BadInput(problem)
    copies = {inside: path.read_bytes() for inside, path in private.items()}
    for inside, content in copies.items():
        if inside.startswith(f"{trust.FACTS}/") and (secret := secret_in(private[inside], content)):
            raise BadInput(secret)
    copies[f"{name}.org"] = board.file.content or board.outline.utf8()
    trust.confined(folder / PROJECT_FILE, folder)
    folder.mkdir(exist_ok=True)
    for one in (folder, folder / trust.FACTS):
        remove_drafts(one)
    merge_driver.mark_files(folder)
    for inside, content in copies.items():
        write_atomically(folder / inside, content)
    declaring.set_values(folder / PROJECT_FILE, **_description(project))
    if files.read_bytes(board.file.path) != board.file.content:
        raise Busy(f"Another program has just saved {board.file.path}, which stays in use.")
    grant_trust(desk, folder, name)
    return folder
