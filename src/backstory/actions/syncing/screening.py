"""What may leave this machine, and what may come in."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from backstory.actions.facts.committing import is_committable, read_memory_files
from backstory.actions.standpoint import RequestContext
from backstory.base.errors import BackstoryError, BadInput, StoreError
from backstory.base.files import is_reserved_filename
from backstory.base.redaction.gate import redact_secrets
from backstory.base.redaction.texts import redact
from backstory.base.versions.repository import GitRepository
from backstory.facts.files import fact_secret_warning
from backstory.projects.declared import MEMORY_FORMAT, MEMORY_FORMAT_FILE, PROJECT_FILE
from backstory.transfer.merging import projects
from backstory.transfer.merging.values import MemoryFiles
from backstory.work.org import files
from backstory.work.org.files import check_org_writable, parse_org_file
from backstory.work.org.outline import Outline

_NAME_BYTES_AT_MOST = 230
_UNFIT = re.compile(
    r"[\\\x00-\x1f\x7f\ud800-\udfff]|(?i:^git~\d+$)|^[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]"
    + r'|[:*?"<>|]|[. ]$' * (os.name == "nt")
)


class LocalSnapshot(NamedTuple):
    files: dict[str, bytes]
    """As they are on disk."""
    absent: dict[str, bytes]
    """As they were last exchanged: those that are kept elsewhere, or cannot be read, just now."""
    outgoing: dict[str, bytes]


def can_sync(path: str) -> bool:
    """Only such files as `memory/` commits, under names that cannot lead out of it."""
    return is_committable(path) and all(
        part
        and not _UNFIT.search(part)
        and not (os.name == "nt" and is_reserved_filename(part))
        and len(part.encode()) <= _NAME_BYTES_AT_MOST
        for part in path.split("/")
    )


def read_syncable_files(at: RequestContext) -> dict[str, bytes]:
    return {
        path: text for path, text in read_memory_files(at.environment.memory_dir) if can_sync(path)
    }


def take_local_snapshot(
    at: RequestContext, base: MemoryFiles, notify: Callable[[str], None]
) -> LocalSnapshot:
    """A file that is held back stands as it was in `base`, so that it is not taken for deleted."""
    memory, files = at.environment.memory_dir, read_syncable_files(at)
    for path, content in files.items():
        if path.endswith(".org") and b"<<<<<<< " in content:
            check_org_writable(parse_org_file(memory / path, content))
    ignored, absent = GitRepository(memory).ignored_files(), dict(_absent(at, base, files))
    offered = {path: text for path, text in files.items() if path not in ignored}
    offered |= {path: base[path] for path in ignored & base.keys()}
    return LocalSnapshot(
        files, absent, filter_secret_files(offered, base, str(memory), notify) | absent
    )


def _absent(
    at: RequestContext, base: MemoryFiles, files: MemoryFiles
) -> Iterator[tuple[str, bytes]]:
    # A folder that has lost all its files is still a project, unless that has moved.
    renamed = projects.find_project_renames(base, files)
    bare = (
        f"projects/{name}/{PROJECT_FILE}"
        for name in at.resolver.project_names
        if name not in renamed
    )
    kept = {
        p: base[p]
        for p in bare
        if p in base and at.resolver.get_config(projects.project_name_in_path(p))
    }
    yield from ((path, text) for path, text in kept.items() if path not in files)
    renamed, apart = (
        projects.find_project_renames(base, files := kept | dict(files)),
        list_moved_paths(at),
    )
    for old, content in base.items():
        if (path := projects.path_after_rename(old, renamed)) in files:
            continue
        is_still_here = projects.project_name_in_path(old) in ("", *renamed)
        if _may_be_there(at.environment.memory_dir / path) or (
            is_still_here and is_under_any(path, apart)
        ):
            yield path, content


def list_moved_paths(at: RequestContext) -> list[str]:
    """The files and folders of `memory/` whose contents this machine keeps in another place."""
    directory, journal = at.resolver, "journal.org"
    found = [journal] * (directory.locations.journal != at.environment.memory_dir / journal)
    if directory.locations.folder:
        found += [
            f"projects/{name}/{name}.org"
            for name in filter(directory.get_config, directory.project_names)
        ]
    return found + directory.folders_moved_to_repos()


def is_under_any(path: str, places: Sequence[str]) -> bool:
    return f"{path}/".startswith(tuple(f"{one}/" for one in places))


def _may_be_there(path: Path) -> bool:
    """It is unreadable, or behind a link whose target is away. Not so a name in another case."""
    try:
        return path.name in os.listdir(path.parent)  # noqa: PTH208
    except (FileNotFoundError, NotADirectoryError):
        return any(one.is_symlink() and not one.exists() for one in path.parents)
    except OSError:
        return True


def list_unsynced_projects(at: RequestContext) -> list[str]:
    """The projects whose Org files are outside `memory/`."""
    found = []
    for name in at.resolver.project_names:
        with suppress(BackstoryError):
            path = at.resolver.board_path(name)
            found += [name] * (path.exists() and not path.is_relative_to(at.environment.memory_dir))
    return found


def filter_secret_files(
    files: MemoryFiles, base: MemoryFiles, where: str, notify: Callable[[str], None]
) -> dict[str, bytes]:
    """An Org file is redacted, since it holds so much else. Any other stays as in `base`."""
    clean = {}
    for path, content in files.items():
        if not has_secret_in_file(path, content):
            clean[path] = content
        elif not has_secret_in_file(path, redacted := _redacted(path, content)):
            notify(redact(f"{where}/{path} seems to hold a secret, so a redacted copy is synced."))
            clean[path] = redacted
        else:
            notify(redact(f"{where}/{path} seems to hold a secret, and is not synced."))
            clean |= {path: base[path]} if path in base else {}
    return clean


def has_secret_in_file(path: str, content: bytes) -> bool:
    return redact_secrets(path) != path or bool(fact_secret_warning(Path(path), content))


def _redacted(path: str, content: bytes) -> bytes:
    """A heading at a time, so that a key with no end cannot swallow the entries after it."""
    if path.endswith(".org"):
        with suppress(BadInput):
            file = parse_org_file(Path(path), content)
            parts = [file.outline.preamble, *(one.text for one in file.outline.headings)]
            text = "".join(redact_secrets(one.rstrip()) + one[len(one.rstrip()) :] for one in parts)
            return files.encode_org_file(file, Outline.parse(text))
    return content


def check_remote_format(files: MemoryFiles, source: str) -> None:
    try:
        version = projects.parse_toml_bytes(files.get(MEMORY_FORMAT_FILE)).get(
            "format", MEMORY_FORMAT
        )
    except BadInput:
        raise StoreError(
            f"The {MEMORY_FORMAT_FILE} of {source} cannot be read. Nothing changed."
        ) from None
    if type(version) is not int or version > MEMORY_FORMAT:
        raise StoreError(
            f"{source} has format {redact(repr(version))[:40]}, and this release reads up to "
            f"{MEMORY_FORMAT}. Upgrade backstory."
        )


def check_path_clashes(files: MemoryFiles, memory: Path) -> None:
    """One name cannot be both a file and a folder."""
    folders = {one.as_posix() for path in files for one in Path(path).parents}
    blocked = [one for one in folders if one in files or (memory / one).is_file()]
    if blocked := blocked + [path for path in files if (memory / path).is_dir()]:
        raise StoreError(
            f"{redact(min(blocked))} is a file on one side and a folder on the other. Rename one."
        )
