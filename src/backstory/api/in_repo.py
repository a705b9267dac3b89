"""Move a project into its repository's `.backstory/`, and trust or distrust that folder."""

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
    make_repo_project_values,
    record_checkouts,
    set_toml_values,
    write_gitattributes,
)
from backstory.projects.model import PROJECT_FILE
from backstory.tasks.archive import list_archive_files
from backstory.tasks.queries import find_org_file_problems
from backstory.tasks.store import TaskStore


def list_project_warnings(store: TaskStore, name: str) -> list[str]:
    """Return a warning for each of a project's files or settings that is being ignored."""
    resolver = store.resolver
    advice = "Move over what you need from it."
    warnings = [
        f"{path} is not used, because {resolver.board_path(name)} is. {advice}"
        for path in resolver.unused_board_paths(name)
    ]
    folder = resolver.trusted_folder(name)
    if not folder:
        return warnings
    private_facts = resolver.private_folder(name) / trust.FACTS_FOLDER
    if any(private_facts.glob("*.md")):
        repo_facts = folder / trust.FACTS_FOLDER
        warnings.append(f"{private_facts} is not used, because {repo_facts} is. {advice}")
    _, ignored = store.load_project_settings(name)
    if ignored:
        warnings.append(
            f"{folder / 'config.toml'} asks for more than a repository may, so {len(ignored)} "
            f"of its settings {'is' if len(ignored) == 1 else 'are'} ignored. "
            "`backstory config` shows those that count."
        )
    identity_file = folder / trust.IDENTITY_FILE
    if not resolver.trust.is_file_trusted(identity_file, folder):
        warnings.append(f"{identity_file} has changed. Read it, then run `backstory trust`.")
    return warnings


def check_can_move_to_repo(store: TaskStore, name: str) -> None:
    """Raise an error unless the project can move to the current repository's `.backstory/`."""
    resolver = store.resolver
    if not resolver.current_checkout.root:
        raise BadInput("This folder is not in a git repository.")
    require_readable(store.environment)
    folder = resolver.current_repo_folder
    if (
        folder
        and folder != resolver.trusted_folder(name)
        and _has_foreign_files(store, folder, name)
    ):
        raise BadInput(f"{folder} is already there. Read it, then run `backstory trust`.")
    repo_project = resolver.current_project.name
    if repo_project != name and (
        resolver.board_path(repo_project).exists()
        or resolver.find_checkout(name) != resolver.current_checkout
    ):
        raise BadInput(
            f"This repository is the project {repo_project}. "
            "Leave out the name, or rename it first."
        )


def grant_trust(store: TaskStore, folder: Path, name: str) -> None:
    """Trust a `.backstory/` folder as the project's, and set up git's merge driver for it."""
    checkout = store.resolver.match_repo_folder(folder).checkout
    project = store.ensure_project(name)
    record_checkouts(
        store.environment, project, [checkout], share_worktrees=store.settings.share_worktrees
    )
    store.resolver.trust.grant(folder, checkout, project.id)
    if not configure_merge_driver(folder):
        store.request.notify(f"Git's settings could not be changed, so it merges {folder} by line.")


def revoke_trust(store: TaskStore, folder: Path, name: str) -> None:
    """Stop trusting `folder`, and any of the project's trusted folders that no longer exist."""
    resolver = store.resolver
    project = resolver.get_config(name)
    trusted = resolver.trust.trusted_folders(project.id) if project else []
    missing = [path for path in trusted if not path.is_dir()]
    for path in (folder, *missing):
        resolver.trust.revoke(path)


def move_into_repository(store: TaskStore, name: str) -> None:
    """Move a project's board, facts and identity file to the repository's `.backstory/`.

    The private files are deleted only once the copies are whole and in use. Safe to run again.
    """
    store.reload_projects()
    folder = store.resolver.current_repo_folder
    already_trusted = store.resolver.trusted_folder(name)
    if folder and folder == already_trusted:
        write_gitattributes(folder)
    else:
        folder = _copy_into_repository(store, name)
    store.reload_projects()
    if already_trusted is None or already_trusted == folder:
        for relative_path, original in _find_private_files(store, name).items():
            copy = folder / relative_path
            if _is_copy(copy, original) and not original.samefile(copy):
                original.unlink()
    store.changed_projects[name] = None


def _copy_into_repository(store: TaskStore, name: str) -> Path:
    """Copy a project's private files to `.backstory/`, trust that folder and return it.

    It refuses a board that has problems, and a fact that has a secret.
    """
    folder = trust.in_repo_folders(
        store.resolver.current_checkout, share_worktrees=store.settings.share_worktrees
    )[0]
    board = store.get_board(name)
    project = store.ensure_project(name)
    originals = _find_private_files(store, name)
    archives = set(list_archive_files(board.file.path)).intersection(originals.values())
    for file in (board.file, *map(files.load_org_file, archives)):
        if problem := next(find_org_file_problems(file), None):
            raise BadInput(problem)
    contents = {relative_path: path.read_bytes() for relative_path, path in originals.items()}
    for relative_path, content in contents.items():
        if not relative_path.startswith(f"{trust.FACTS_FOLDER}/"):
            continue
        if warning := fact_secret_warning(originals[relative_path], content):
            raise BadInput(warning)
    contents[f"{name}.org"] = board.file.content or board.outline.to_bytes()
    trust.require_within_repo(folder / PROJECT_FILE, folder)
    folder.mkdir(exist_ok=True)
    remove_temp_files(folder)
    remove_temp_files(folder / trust.FACTS_FOLDER)
    write_gitattributes(folder)
    for relative_path, content in contents.items():
        write_atomically(folder / relative_path, content)
    set_toml_values(folder / PROJECT_FILE, **make_repo_project_values(project))
    if files.read_org_bytes(board.file.path) != board.file.content:
        raise LockBusy(f"Another program has just saved {board.file.path}, which stays in use.")
    grant_trust(store, folder, name)
    return folder


def _find_private_files(store: TaskStore, name: str) -> dict[str, Path]:
    """Return the project's private files, keyed by the paths they would have in `.backstory/`."""
    folder = store.resolver.private_folder(name)
    fact_files = sorted((folder / trust.FACTS_FOLDER).glob("[!.]*.[mM][dD]"))
    paths = [folder / trust.IDENTITY_FILE, *fact_files]
    by_name = {path.relative_to(folder).as_posix(): path for path in paths}
    if boards := [path for path in store.resolver.private_board_paths(name) if path.exists()]:
        by_name[f"{name}.org"] = boards[0]
        for path in list_archive_files(boards[0]):
            if path.name.startswith(boards[0].name):  # Any other may hold other projects' tasks.
                by_name[path.relative_to(boards[0].parent).as_posix()] = path
    return {relative_path: path for relative_path, path in by_name.items() if path.exists()}


def _is_copy(path: Path, original: Path | None) -> bool:
    """Return whether `path` is a file with the same bytes as `original`."""
    return original is not None and path.is_file() and path.read_bytes() == original.read_bytes()


def _has_foreign_files(store: TaskStore, folder: Path, name: str) -> bool:
    """Return whether `folder` holds anything but what an interrupted move has copied there."""
    originals = _find_private_files(store, name)
    project = store.resolver.get_config(name)

    def is_ours(path: Path) -> bool:
        relative_path = path.relative_to(folder).as_posix()
        if path.is_symlink():
            return False
        if relative_path == PROJECT_FILE:
            return project is not None and read_toml(path) == make_repo_project_values(project)
        has_no_data = path.is_dir() or is_temp_file(path.name) or is_own_gitattributes(path)
        return has_no_data or _is_copy(path, originals.get(relative_path))

    return not all(map(is_ours, folder.rglob("*")))
