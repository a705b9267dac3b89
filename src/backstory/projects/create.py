"""Write what `declared` reads. The caller holds the memory lock."""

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
from backstory.projects.checkout import Checkout, is_local_remote, normalize_remote
from backstory.projects.model import (
    MEMORY_FORMAT,
    MEMORY_FORMAT_FILE,
    PROJECT_FILE,
    ProjectConfig,
    checkouts_file,
    projects_folder,
    read_project_configs,
)
from backstory.redaction.redact import redact_secrets
from backstory.store.state import read_json_state, write_json_state


def init_memory_folder(environment: Environment) -> None:
    if not (version := environment.memory_dir / MEMORY_FORMAT_FILE).exists():
        write_atomically(version, f"format = {MEMORY_FORMAT}\n".encode())


def create_project_config(environment: Environment, name: str) -> ProjectConfig:
    """Give a project its folder and its id. What its file already says is kept."""
    init_memory_folder(environment)
    project = ProjectConfig(name, os.urandom(8).hex())
    update_project_config(environment, project, id=project.id)
    return project


def recover_project_config(environment: Environment, name: str, synced: Collection[str]) -> bool:
    """Put back a lost `project.toml` from git. To other machines, a new id is another project.

    Not so if the project was deleted: it is not among the paths that were last `synced`, or, with
    no sync, its whole folder went in one commit.
    """
    from backstory.store.git import HEAD, GitRepository

    path = projects_folder(environment) / name / PROJECT_FILE
    if path.exists() and not is_blank(path.read_bytes()):
        return False
    repository, taken = (
        GitRepository(environment.memory_dir),
        read_project_configs(environment.memory_dir),
    )
    in_git = path.relative_to(environment.memory_dir).as_posix()
    last, folder = repository.log([HEAD], [in_git], 1), in_git.rpartition("/")[0]
    if not (in_git in synced if synced else last and repository.list_blobs(last[0].id, [folder])):
        return False
    commits = repository.log(["--all"], [in_git])
    ids = [one.after for commit in commits for one in commit.changes if one.after]
    for content in map(repository.read_blobs(ids).get, ids):
        with suppress(BadInput, ValueError):
            if content and (id := parse_toml(decode_text(content, path)).get("id")):
                if any(id in (one.id, *one.former_ids) for one in taken):  # It has been renamed.
                    return False
                write_atomically(path, content)
                return True
    return False


def update_project_config(
    environment: Environment, project: ProjectConfig, **values: str | Sequence[str]
) -> None:
    if project.load_error:
        raise BadInput(project.load_error)
    set_toml_values(projects_folder(environment) / project.name / PROJECT_FILE, **values)


def set_toml_values(path: Path, **values: int | str | Sequence[str]) -> None:
    """Comments, order and other keys stay."""
    import tomlkit  # Most writes to a project change nothing here.

    read_toml(path)  # It names what is wrong with a file.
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
    """Record that these places are the project's. Returns whether that was news."""
    known, clones = dict.fromkeys(project.checkouts), dict.fromkeys(project.clone_fingerprints)
    remotes, commits = dict.fromkeys(project.remotes), dict.fromkeys(project.root_commits)
    clones |= {clone: None} if clone else {}
    for place in checkouts:
        remote = redact_secrets(normalize_remote(place.remote))  # The URL may hold a password.
        place = place._replace(cwd=place.root or place.cwd, remote=remote)
        if all(place != one._replace(root_commit=place.root_commit) for one in known):
            known[place] = None
        if share_worktrees or not place.linked:
            remotes |= {remote: None} if remote and not is_local_remote(remote) else {}
            commits |= {place.root_commit: None} if place.root_commit else {}
    is_news = (tuple(remotes), tuple(commits)) != (project.remotes, project.root_commits)
    if is_news:
        update_project_config(
            environment, project, remotes=list(remotes), root_commits=list(commits)
        )
    if (tuple(known), tuple(clones)) == (project.checkouts, project.clone_fingerprints):
        return is_news
    seen = {"places": [place._asdict() for place in known], "clones": list(clones)}
    write_json_state(
        checkouts_file(environment),
        read_json_state(checkouts_file(environment)) | {project.id: seen},
    )
    return True


# Have git merge a `.backstory/` by its entries.


_ATTRIBUTES = b"""\
# `backstory trust` sets this driver up. Without it, git merges these by line.
*.org merge=backstory
facts/*.md merge=backstory
project.toml merge=backstory
"""


def write_gitattributes(folder: Path) -> None:
    if not os.path.lexists(path := folder / ".gitattributes"):
        write_atomically(path, _ATTRIBUTES)


def is_own_gitattributes(path: Path) -> bool:
    return path.name == ".gitattributes" and path.read_bytes() == _ATTRIBUTES


def configure_merge_driver(folder: Path) -> bool:
    """In the clone's own settings. If our command fails or is gone, git merges by line."""
    program, *options = python_command("backstory")
    ours = shlex.join([Path(program).as_posix(), *options, "merge-driver"]).replace("%", "%%")
    by_line = "git merge-file --marker-size=%L -L ours -L base -L theirs %A %O %B"
    command = f"{ours} -- %O %A %B %P 2>/dev/null || {by_line}"
    return (
        git_output(str(folder), "config", "--local", "merge.backstory.driver", command) is not None
    )
