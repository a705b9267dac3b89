"""What may leave this machine, and what may come in."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from backstory.actions.facts.committing import files_in, is_committed
from backstory.actions.standpoint import Standpoint
from backstory.base.errors import BackstoryError, BadInput, StoreError
from backstory.base.files import is_device
from backstory.base.redaction.gate import redact
from backstory.base.redaction.texts import safe
from backstory.base.versions.repository import Repository
from backstory.facts.files import secret_in
from backstory.projects.declared import FORMAT, FORMAT_FILE, PROJECT_FILE
from backstory.transfer.merging import projects
from backstory.transfer.merging.values import Files
from backstory.work.org import files as org_files
from backstory.work.org.outline import Outline

_NAME_BYTES_AT_MOST = 230
_UNFIT = re.compile(
    r"[\\\x00-\x1f\x7f\ud800-\udfff]|(?i:^git~\d+$)|^[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]"
    + r'|[:*?"<>|]|[. ]$' * (os.name == "nt")
)


class Local(NamedTuple):
    files: dict[str, bytes]
    """As they are on disk."""
    absent: dict[str, bytes]
    """As they were last exchanged: those that are kept elsewhere, or cannot be read, just now."""
    outgoing: dict[str, bytes]


def may_travel(path: str) -> bool:
    """Only such files as `memory/` commits, under names that cannot lead out of it."""
    return is_committed(path) and all(
        part
        and not _UNFIT.search(part)
        and not (os.name == "nt" and is_device(part))
        and len(part.encode()) <= _NAME_BYTES_AT_MOST
        for part in path.split("/")
    )


def on_disk(at: Standpoint) -> dict[str, bytes]:
    return {path: text for path, text in files_in(at.environment.memory) if may_travel(path)}


def local(at: Standpoint, base: Files, notify: Callable[[str], None]) -> Local:
    """A file that is held back stands as it was in `base`, so that it is not taken for deleted."""
    memory, files = at.environment.memory, on_disk(at)
    for path, content in files.items():
        if path.endswith(".org") and b"<<<<<<< " in content:
            org_files.check_writable(org_files.parsed(memory / path, content))
    ignored, absent = Repository(memory).ignored(), dict(_absent(at, base, files))
    offered = {path: text for path, text in files.items() if path not in ignored}
    offered |= {path: base[path] for path in ignored & base.keys()}
    return Local(files, absent, without_secrets(offered, base, str(memory), notify) | absent)


def _absent(at: Standpoint, base: Files, files: Files) -> Iterator[tuple[str, bytes]]:
    # A folder that has lost all its files is still a project, unless that has moved.
    renamed = projects.renames(base, files)
    bare = (f"projects/{name}/{PROJECT_FILE}" for name in at.directory.names if name not in renamed)
    kept = {p: base[p] for p in bare if p in base and at.directory.declared(projects.project_at(p))}
    yield from ((path, text) for path, text in kept.items() if path not in files)
    renamed, apart = projects.renames(base, files := kept | dict(files)), moved_out(at)
    for old, content in base.items():
        if (path := projects.path_after(old, renamed)) in files:
            continue
        is_still_here = projects.project_at(old) in ("", *renamed)
        if _may_be_there(at.environment.memory / path) or (is_still_here and is_among(path, apart)):
            yield path, content


def moved_out(at: Standpoint) -> list[str]:
    """The files and folders of `memory/` whose contents this machine keeps in another place."""
    directory, journal = at.directory, "journal.org"
    found = [journal] * (directory.locations.journal != at.environment.memory / journal)
    if directory.locations.folder:
        found += [
            f"projects/{name}/{name}.org" for name in filter(directory.declared, directory.names)
        ]
    return found + directory.moved_into_repositories()


def is_among(path: str, places: Sequence[str]) -> bool:
    return f"{path}/".startswith(tuple(f"{one}/" for one in places))


def _may_be_there(path: Path) -> bool:
    """It is unreadable, or behind a link whose target is away. Not so a name in another case."""
    try:
        return path.name in os.listdir(path.parent)  # noqa: PTH208
    except (FileNotFoundError, NotADirectoryError):
        return any(one.is_symlink() and not one.exists() for one in path.parents)
    except OSError:
        return True


def kept_elsewhere(at: Standpoint) -> list[str]:
    """The projects whose Org files are outside `memory/`."""
    found = []
    for name in at.directory.names:
        with suppress(BackstoryError):
            path = at.directory.file(name)
            found += [name] * (path.exists() and not path.is_relative_to(at.environment.memory))
    return found


def without_secrets(
    files: Files, base: Files, where: str, notify: Callable[[str], None]
) -> dict[str, bytes]:
    """An Org file is redacted, since it holds so much else. Any other stays as in `base`."""
    clean = {}
    for path, content in files.items():
        if not has_secret(path, content):
            clean[path] = content
        elif not has_secret(path, redacted := _redacted(path, content)):
            notify(safe(f"{where}/{path} seems to hold a secret, so a redacted copy is synced."))
            clean[path] = redacted
        else:
            notify(safe(f"{where}/{path} seems to hold a secret, and is not synced."))
            clean |= {path: base[path]} if path in base else {}
    return clean


def has_secret(path: str, content: bytes) -> bool:
    return redact(path) != path or bool(secret_in(Path(path), content))


def _redacted(path: str, content: bytes) -> bytes:
    """A heading at a time, so that a key with no end cannot swallow the entries after it."""
    if path.endswith(".org"):
        with suppress(BadInput):
            file = org_files.parsed(Path(path), content)
            parts = [file.outline.preamble, *(one.text for one in file.outline.headings)]
            text = "".join(redact(one.rstrip()) + one[len(one.rstrip()) :] for one in parts)
            return org_files.encoded(file, Outline.parse(text))
    return content


def check_format(files: Files, source: str) -> None:
    try:
        version = projects.table_of(files.get(FORMAT_FILE)).get("format", FORMAT)
    except BadInput:
        raise StoreError(
            f"The {FORMAT_FILE} of {source} cannot be read. Nothing changed."
        ) from None
    if type(version) is not int or version > FORMAT:
        raise StoreError(
            f"{source} has format {safe(repr(version))[:40]}, and this release reads up to "
            f"{FORMAT}. Upgrade backstory."
        )


def check_layout(files: Files, memory: Path) -> None:
    """One name cannot be both a file and a folder."""
    folders = {one.as_posix() for path in files for one in Path(path).parents}
    blocked = [one for one in folders if one in files or (memory / one).is_file()]
    if blocked := blocked + [path for path in files if (memory / path).is_dir()]:
        raise StoreError(
            f"{safe(min(blocked))} is a file on one side and a folder on the other. Rename one."
        )
