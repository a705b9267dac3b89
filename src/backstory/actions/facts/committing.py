"""Commit what has changed in `memory/` without being committed: Org files, and edits by hand."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from backstory.actions.facts.writing import MANUAL_EDIT_MESSAGE, FactWriter
from backstory.base.access import path_exists
from backstory.base.files import is_temp_file, remove_temp_files
from backstory.base.versions.repository import HEAD, blob_id
from backstory.facts import files

_COMMITTED = (".md", ".org", ".toml", ".json")
_DEPTH = 3


def commit_memory_changes(writer: FactWriter, message: str | None = None) -> list[str]:
    """Commit what has changed, and return those paths. For the owner, that is all of `memory/`."""
    repository, shelves, message = (
        writer.repository,
        writer.fact_store,
        message or MANUAL_EDIT_MESSAGE,
    )
    apart = (
        [one for one in shelves.all_folders() if one.branch != HEAD]
        if shelves.is_owner
        else [shelves.speaker_folder]
    )
    changed = _commit_memory(writer, message) if shelves.is_owner else []
    for shelf in apart:
        held = repository.list_blobs(repository.resolve(shelf.branch), shelf.git_folders)
        now = {name: shelf.try_read_file(name) for name in shelf.list_filenames()}
        changed += writer.commit(
            [(shelf, name, text) for name, text in now.items() if text], message
        )
        gone = filter(shelf.filename_from_git_path, held.keys() - set(map(shelf.git_path, now)))
        changed += repository.commit(dict.fromkeys(gone), message, writer.now, shelf.branch)
    return sorted(changed)


def _commit_memory(writer: FactWriter, message: str) -> list[str]:
    repository, memory = writer.repository, writer.repository.folder
    for folder, names in _walk(memory):  # Every writer there holds the lock, as we do.
        if any(map(is_temp_file, names)):
            remove_temp_files(Path(folder))
    tip = repository.resolve(HEAD)
    held = repository.list_blobs(tip)
    changed: dict[str, bytes | None] = {
        path: None for path in held if path.lower().endswith(_COMMITTED) and _is_gone(memory / path)
    }
    ignored = repository.ignored_files()
    for path, content in read_memory_files(memory):
        if path not in ignored and held.get(path) != blob_id(content, tip):
            if secret := files.fact_secret_warning(memory / path, content):
                writer.ctx.request.notify(secret)
            else:
                changed[path] = content
    return repository.commit(changed, message, writer.now)


def _is_gone(path: Path) -> bool:
    with suppress(OSError):
        return not path_exists(path, follow_links=False)
    return False


def is_committable(path: str) -> bool:
    """Whether `files_in` would find a file at this path."""
    parts = path.split("/")
    is_hidden = any(part.startswith(".") for part in parts)
    return len(parts) <= _DEPTH + 1 and not is_hidden and path.lower().endswith(_COMMITTED)


def _walk(memory: Path) -> Iterator[tuple[str, list[str]]]:
    for folder, folders, names in os.walk(memory, followlinks=True):
        depth = len(Path(folder).relative_to(memory).parts)
        folders[:] = [one for one in folders if one[0] != "." and depth < _DEPTH]
        yield folder, names


def read_memory_files(memory: Path) -> Iterator[tuple[str, bytes]]:
    for folder, names in _walk(memory):
        parts = Path(folder).relative_to(memory).parts
        for name in names:
            if name[0] != "." and name.lower().endswith(_COMMITTED):
                with suppress(OSError):
                    if (path := Path(folder, name)).is_file():
                        yield "/".join([*parts, name]), path.read_bytes()
