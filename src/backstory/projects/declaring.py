"""Write what `declared` reads. The caller holds the memory lock."""

import os
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from backstory.base import records
from backstory.base.environment import Environment
from backstory.base.errors import BadInput
from backstory.base.files import is_blank, plain_text, remove_drafts, saved_like, write_atomically
from backstory.base.redaction.gate import redact
from backstory.base.settings import parse_toml, read_toml
from backstory.projects.checkout import Place, is_local, normalise_remote
from backstory.projects.declared import (
    FORMAT,
    FORMAT_FILE,
    PROJECT_FILE,
    Declared,
    declared_in,
    places_file,
    projects_folder,
)


def start_memory(environment: Environment) -> None:
    if not (version := environment.memory / FORMAT_FILE).exists():
        write_atomically(version, f"format = {FORMAT}\n".encode())


def declare(environment: Environment, name: str) -> Declared:
    """Give a project its folder and its id. What its file already says is kept."""
    start_memory(environment)
    project = Declared(name, os.urandom(8).hex())
    update(environment, project, id=project.id)
    return project


def recover(environment: Environment, name: str, synced: Collection[str]) -> bool:
    """Put back a lost `project.toml` from git. To other machines, a new id is another project.

    Not so if the project was deleted: it is not among the paths that were last `synced`, or, with
    no sync, its whole folder went in one commit.
    """
    from backstory.base.versions.repository import HEAD, Repository

    path = projects_folder(environment) / name / PROJECT_FILE
    if path.exists() and not is_blank(path.read_bytes()):
        return False
    repository, taken = Repository(environment.memory), declared_in(environment.memory)
    in_git = path.relative_to(environment.memory).as_posix()
    last, folder = repository.log([HEAD], [in_git], 1), in_git.rpartition("/")[0]
    if not (in_git in synced if synced else last and repository.files(last[0].id, [folder])):
        return False
    commits = repository.log(["--all"], [in_git])
    ids = [one.after for commit in commits for one in commit.changes if one.after]
    for content in map(repository.contents(ids).get, ids):
        with suppress(BadInput, ValueError):
            if content and (id := parse_toml(plain_text(content, path)).get("id")):
                if any(id in (one.id, *one.former_ids) for one in taken):  # It has been renamed.
                    return False
                write_atomically(path, content)
                return True
    return False


def update(environment: Environment, project: Declared, **values: str | Sequence[str]) -> None:
    if project.problem:
        raise BadInput(project.problem)
    set_values(projects_folder(environment) / project.name / PROJECT_FILE, **values)


def set_values(path: Path, **values: int | str | Sequence[str]) -> None:
    """Comments, order and other keys stay."""
    import tomlkit  # Most writes to a project change nothing here.

    read_toml(path)  # It names what is wrong with a file.
    content = path.read_bytes() if path.exists() else b""
    document = tomlkit.parse(plain_text(content, path))
    for key, value in values.items():
        document[key] = value if isinstance(value, int | str) else list(value)
    remove_drafts(path)
    write_atomically(path, saved_like(content, tomlkit.dumps(document)))


def bind(
    environment: Environment,
    project: Declared,
    places: Iterable[Place],
    *,
    share_worktrees: bool,
    clone: str = "",
) -> bool:
    """Record that these places are the project's. Returns whether that was news."""
    known, clones = dict.fromkeys(project.places), dict.fromkeys(project.clones)
    remotes, commits = dict.fromkeys(project.remotes), dict.fromkeys(project.root_commits)
    clones |= {clone: None} if clone else {}
    for place in places:
        remote = redact(normalise_remote(place.remote))  # The URL may hold a password.
        place = place._replace(cwd=place.root or place.cwd, remote=remote)
        if all(place != one._replace(root_commit=place.root_commit) for one in known):
            known[place] = None
        if share_worktrees or not place.linked:
            remotes |= {remote: None} if remote and not is_local(remote) else {}
            commits |= {place.root_commit: None} if place.root_commit else {}
    is_news = (tuple(remotes), tuple(commits)) != (project.remotes, project.root_commits)
    if is_news:
        update(environment, project, remotes=list(remotes), root_commits=list(commits))
    if (tuple(known), tuple(clones)) == (project.places, project.clones):
        return is_news
    seen = {"places": [place._asdict() for place in known], "clones": list(clones)}
    records.write(
        places_file(environment), records.read(places_file(environment)) | {project.id: seen}
    )
    return True
