"""Commit what has changed in `memory/` without being committed: Org files, and edits by hand."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from backstory.actions.facts.writing import BY_HAND, Writer
from backstory.base.access import is_there
from backstory.base.files import is_draft, remove_drafts
from backstory.base.versions.repository import HEAD, blob_id
from backstory.facts import files

_COMMITTED = (".md", ".org", ".toml", ".json")
_DEPTH = 3


def commit_folder(writer: Writer, message: str | None = None) -> list[str]:
    """Commit what has changed, and return those paths. For the owner, that is all of `memory/`."""
    repository, shelves, message = writer.repository, writer.shelves, message or BY_HAND
    apart = (
        [one for one in shelves.everywhere() if one.branch != HEAD]
        if shelves.is_owner
        else [shelves.own]
    )
    changed = _commit_memory(writer, message) if shelves.is_owner else []
    for shelf in apart:
        held = repository.files(repository.resolve(shelf.branch), shelf.git_folders)
        now = {name: shelf.readable_content(name) for name in shelf.names()}
        changed += writer.commit(
            [(shelf, name, text) for name, text in now.items() if text], message
        )
        gone = filter(shelf.name_at, held.keys() - set(map(shelf.git_path, now)))
        changed += repository.commit(dict.fromkeys(gone), message, writer.now, shelf.branch)
    return sorted(changed)


def _commit_memory(writer: Writer, message: str) -> list[str]:
    repository, memory = writer.repository, writer.repository.folder
    for folder, names in _walk(memory):  # Every writer there holds the lock, as we do.
        if any(map(is_draft, names)):
            remove_drafts(Path(folder))
    tip = repository.resolve(HEAD)
    held = repository.files(tip)
    changed: dict[str, bytes | None] = {
        path: None for path in held if path.lower().endswith(_COMMITTED) and _is_gone(memory / path)
    }
    ignored = repository.ignored()
    for path, content in files_in(memory):
        if path not in ignored and held.get(path) != blob_id(content, tip):
            if secret := files.secret_in(memory / path, content):
                writer.at.request.notify(secret)
            else:
                changed[path] = content
    return repository.commit(changed, message, writer.now)


def _is_gone(path: Path) -> bool:
    with suppress(OSError):
        return not is_there(path, follow_links=False)
    return False


def is_committed(path: str) -> bool:
    """Whether `files_in` would find a file at this path."""
    parts = path.split("/")
    is_hidden = any(part.startswith(".") for part in parts)
    return len(parts) <= _DEPTH + 1 and not is_hidden and path.lower().endswith(_COMMITTED)


def _walk(memory: Path) -> Iterator[tuple[str, list[str]]]:
    for folder, folders, names in os.walk(memory, followlinks=True):
        depth = len(Path(folder).relative_to(memory).parts)
        folders[:] = [one for one in folders if one[0] != "." and depth < _DEPTH]
        yield folder, names


def files_in(memory: Path) -> Iterator[tuple[str, bytes]]:
    for folder, names in _walk(memory):
        parts = Path(folder).relative_to(memory).parts
        for name in names:
            if name[0] != "." and name.lower().endswith(_COMMITTED):
                with suppress(OSError):
                    if (path := Path(folder, name)).is_file():
                        yield "/".join([*parts, name]), path.read_bytes()
