"""Create and update the files that describe a project, and set up git's merge driver for them.

The caller holds the memory lock.
"""

import os
import shlex
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from backstory.core.detach import python_command
from backstory.core.errors import BadInput
from backstory.core.files import (
    decode_text,
    encode_like,
    is_blank,
    remove_temp_files,
    write_atomically,
)
from backstory.core.paths import Environment
from backstory.core.process import git_output
from backstory.core.settings import parse_toml, read_toml
from backstory.projects.checkout import (
    Checkout,
    clone_fingerprint,
    is_local_remote,
    looks_renamed,
    normalize_remote,
)
from backstory.projects.model import (
    MEMORY_FORMAT_CONTENT,
    MEMORY_FORMAT_FILE,
    PROJECT_FILE,
    ProjectConfig,
    checkouts_table,
    projects_folder,
    read_project_configs,
)
from backstory.redaction.redact import redact_secrets

# A `.backstory/` has no tombstones, and an id is only one more key to an older release.
_REPO_FOLDER_FORMAT = 1
_GITATTRIBUTES = b"""\
# `backstory trust` sets this driver up. Without it, git merges these by line.
*.org merge=backstory
*.org_archive merge=backstory
facts/*.md merge=backstory
project.toml merge=backstory
"""


def init_memory_folder(environment: Environment) -> None:
    """Create `memory/` with the file that states its format, unless that file exists."""
    format_file = environment.memory_dir / MEMORY_FORMAT_FILE
    if not format_file.exists():
        write_atomically(format_file, MEMORY_FORMAT_CONTENT)


def create_project_config(environment: Environment, name: str) -> ProjectConfig:
    """Give a project its folder and a new id. Other keys in its `project.toml` are kept."""
    init_memory_folder(environment)
    project = ProjectConfig(name, os.urandom(8).hex())
    update_project_config(environment, project, id=project.id)
    return project


def recover_project_config(environment: Environment, name: str) -> bool:
    """Restore a missing or blank `project.toml` from git, and return whether that was done.

    This keeps the project's id; other machines would take a new id for another project.
    """
    from backstory.store.git import HEAD, KEPT_MEMORY_REF, GitRepository

    path = projects_folder(environment) / name / PROJECT_FILE
    if path.exists() and not is_blank(path.read_bytes()):
        return False
    repository = GitRepository(environment.memory_dir)
    projects = read_project_configs(environment.memory_dir)
    git_path = path.relative_to(environment.memory_dir).as_posix()
    for ref in (KEPT_MEMORY_REF, HEAD) if repository.exists else ():
        content = repository.git("cat-file", "blob", f"{ref}:{git_path}", may_fail=True)
        with suppress(BadInput, ValueError):
            if project_id := parse_toml(decode_text(content, path)).get("id"):
                if any(project_id in (other.id, *other.former_ids) for other in projects):
                    return False  # The project has been renamed.
                write_atomically(path, content)
                return True
    return False


def update_project_config(
    environment: Environment, project: ProjectConfig, **values: str | Sequence[str]
) -> None:
    """Set keys in a project's `project.toml`. Raise BadInput if that file could not be read."""
    if project.load_error:
        raise BadInput(project.load_error)
    set_toml_values(projects_folder(environment) / project.name / PROJECT_FILE, **values)


def set_toml_values(path: Path, **values: int | str | Sequence[str]) -> None:
    """Set keys in a TOML file, keeping its comments, order and other keys."""
    import tomlkit  # Most writes to a project never get here.

    read_toml(path)  # For an invalid file, this raises an error that names the cause.
    content = path.read_bytes() if path.exists() else b""
    document = tomlkit.parse(decode_text(content, path))
    for key, value in values.items():
        document[key] = value if isinstance(value, int | str) else list(value)
    remove_temp_files(path)
    write_atomically(path, encode_like(content, tomlkit.dumps(document)))


def record_checkouts(
    environment: Environment,
    project: ProjectConfig,
    checkouts: Iterable[Checkout],
    *,
    share_worktrees: bool,
    clone: str = "",
) -> bool:
    """Record that these checkouts belong to the project, and return whether anything was new.

    Remotes and root commits go to `project.toml`; paths and the `clone` fingerprint to `state/`.
    """
    # These dicts are ordered sets.
    known = dict.fromkeys(project.checkouts)
    clones = dict.fromkeys(project.clone_fingerprints)
    remotes = dict.fromkeys(project.remotes)
    commits = dict.fromkeys(project.root_commits)
    if clone:
        clones[clone] = None
    for checkout in checkouts:
        if checkout.moved_to:
            continue
        remote = redact_secrets(normalize_remote(checkout.remote))  # The URL may hold a password.
        if remote and remote not in remotes and checkout.git_dir:
            # A starter's remote must not bring its clones on other machines to this project.
            for seen in known:
                if seen.git_dir == checkout.git_dir and not looks_renamed(seen.remote, remote):
                    remotes.pop(seen.remote, None)
        checkout = checkout._replace(cwd=checkout.root or checkout.cwd, remote=remote)
        if all(checkout != other._replace(root_commit=checkout.root_commit) for other in known):
            known[checkout] = None
        if share_worktrees or not checkout.linked:
            if remote and not is_local_remote(remote):
                remotes[remote] = None
            if checkout.root_commit:
                commits[checkout.root_commit] = None
    config_changed = (tuple(remotes), tuple(commits)) != (project.remotes, project.root_commits)
    if config_changed:
        update_project_config(
            environment, project, remotes=list(remotes), root_commits=list(commits)
        )
    if (tuple(known), tuple(clones)) == (project.checkouts, project.clone_fingerprints):
        return config_changed
    _save_checkouts(environment, project, known, clones)
    return True


def remove_checkouts(
    environment: Environment, project: ProjectConfig, leaving: Collection[Checkout]
) -> None:
    """Take these checkouts from a project, with the remotes that none of its others has had."""
    folders = {checkout.root or checkout.cwd for checkout in leaving}
    staying = [checkout for checkout in project.checkouts if checkout.cwd not in folders]
    gone = {normalize_remote(checkout.remote) for checkout in leaving}
    gone -= {checkout.remote for checkout in staying}
    remotes = [remote for remote in project.remotes if normalize_remote(remote) not in gone]
    if len(remotes) < len(project.remotes):
        update_project_config(environment, project, remotes=remotes)
    clones = set(project.clone_fingerprints) - set(map(clone_fingerprint, leaving))
    _save_checkouts(environment, project, staying, sorted(clones))


def _save_checkouts(
    environment: Environment,
    project: ProjectConfig,
    checkouts: Iterable[Checkout],
    clones: Iterable[str],
) -> None:
    """Replace the project's checkouts and clone fingerprints in `state/`."""
    state = {"places": [checkout._asdict() for checkout in checkouts], "clones": list(clones)}
    checkouts_table(environment).update({project.id: state})


def make_repo_project_values(project: ProjectConfig) -> dict[str, int | str]:
    """Return the keys and values of the project's `.backstory/project.toml`."""
    values: dict[str, int | str] = {
        "format": _REPO_FOLDER_FORMAT,
        "id": project.id,
        "file": f"{project.name}.org",
    }
    if project.description:
        values["description"] = project.description
    return values


def init_repo_folder(folder: Path, project: ProjectConfig) -> None:
    """Create a project's `.backstory/` again, with the files that describe it, if it is gone."""
    if not folder.exists():
        folder.mkdir()
        write_gitattributes(folder)
        set_toml_values(folder / PROJECT_FILE, **make_repo_project_values(project))


def write_gitattributes(folder: Path) -> None:
    """Have git merge a `.backstory/` folder by entry, unless it already has a `.gitattributes`."""
    path = folder / ".gitattributes"
    if not os.path.lexists(path):
        write_atomically(path, _GITATTRIBUTES)


def is_own_gitattributes(path: Path) -> bool:
    """Return whether `path` is the unedited file that `write_gitattributes` writes."""
    return path.name == ".gitattributes" and path.read_bytes() == _GITATTRIBUTES


def configure_merge_driver(folder: Path) -> bool:
    """Register Backstory's merge driver in the clone's git config, and return whether it worked.

    If the driver fails or has been uninstalled, git merges by line.
    """
    program, *options = python_command("backstory")
    driver = shlex.join([Path(program).as_posix(), *options, "merge-driver"]).replace("%", "%%")
    by_line = "git merge-file --marker-size=%L -L ours -L base -L theirs %A %O %B"
    command = f"{driver} -- %O %A %B %P 2>/dev/null || {by_line}"
    output = git_output(str(folder), "config", "--local", "merge.backstory.driver", command)
    return output is not None
