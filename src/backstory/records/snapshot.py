"""Read what a place's files say, and what is known of its records beyond that.

A file that is empty, cut short or unreadable says nothing of the records that it should have.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from backstory.core.errors import BadInput
from backstory.core.files import is_blank
from backstory.facts.format import fact_secret_warning, parse_fact
from backstory.facts.ids import derive_fact_id, read_created, read_fact_ids, with_fact_ids
from backstory.facts.model import parse_fact_path
from backstory.facts.tombstones import is_tombstone_path
from backstory.merge.headings import is_org_path, read_org_file
from backstory.merge.memory import complete_from, is_fact_path
from backstory.merge.projects import ScopeKeys, find_project_renames, path_after_rename
from backstory.merge.values import MemoryFiles
from backstory.org.files import Outline, encode_org_file, parse_org_file
from backstory.projects.model import MEMORY_FORMAT_CONTENT, MEMORY_FORMAT_FILE, PROJECT_FILE
from backstory.records.cuts import complete_cut_entry
from backstory.records.places import UNREADABLE, Place
from backstory.redaction.as_typed import with_records
from backstory.redaction.user_text import redact, redact_unless_kept
from backstory.store.git import GitRepository


class Snapshot(NamedTuple):
    """One place's files at one moment, each by its path in `memory/`."""

    place: Place
    on_disk: dict[str, bytes]
    files: dict[str, bytes]
    """What the files say. Each fact has its id, and the tombstones and projects are there too."""
    kept: dict[str, bytes]
    """The records as they were last kept in git."""
    whole: dict[str, bytes]
    """The same as `files`, plus the records that are missing from them."""
    unreadable: dict[str, str]
    """Why each file cannot be read that stands in `files` as it was last kept."""


def take_snapshot(
    repository: GitRepository, place: Place, memory: MemoryFiles | None = None
) -> Snapshot:
    """Read a place. For one outside `memory/`, pass the `files` of that folder's snapshot."""
    on_disk = place.read()
    kept = repository.read_tree(place.kept_ref, on_disk) if place.kept_ref else {}
    memory = memory or {}
    project_file = f"/{place.project}/{PROJECT_FILE}" if place.project else f"/{PROJECT_FILE}"
    shared = {p: memory[p] for p in memory if is_tombstone_path(p) or p.endswith(project_file)}
    files, unreadable = interpret_files(on_disk | shared, kept)
    whole = complete_from(files, kept) if kept else files
    return Snapshot(place, on_disk, files, kept, whole, unreadable)


def interpret_files(
    on_disk: MemoryFiles, known: MemoryFiles, *, may_be_cut: bool = True
) -> tuple[dict[str, bytes], dict[str, str]]:
    """Return what these files say, given earlier versions, and why any cannot be read."""
    renamed = find_project_renames(known, on_disk)
    known = {path_after_rename(path, renamed): content for path, content in known.items()}
    files, unreadable = {}, {}
    for path, content in on_disk.items():
        earlier = known.get(path)
        if content == earlier:
            files[path] = content
        elif is_blank(content) and (earlier or is_fact_path(path)):
            continue
        elif not earlier:
            files[path] = content
        elif not (problem := _find_problem(path, content)):
            files[path] = complete_cut_entry(path, content, earlier) if may_be_cut else content
        elif _find_problem(path, earlier):
            files[path] = content  # It never was a record, and travels as any other file does.
        elif not earlier.startswith(content.rstrip(b"\0")):
            files[path], unreadable[path] = earlier, problem
    files = {path: content for path, content in files.items() if content != UNREADABLE}
    if files:
        files[MEMORY_FORMAT_FILE] = MEMORY_FORMAT_CONTENT
    return files | dict(_name_facts(files, known)), unreadable


def screen_secrets(
    files: MemoryFiles, checked: MemoryFiles, where: str, notify: Callable[[str], None]
) -> dict[str, bytes]:
    """Return the files without their secrets, and warn of each that has one.

    An Org file is redacted, since it holds so much else. Any other is left out. A file that is
    the same in `checked` passes unread.
    """
    clean = {}
    with with_records(files):
        for path, content in files.items():
            if checked.get(path) == content or not has_secret(path, content):
                clean[path] = content
            elif not has_secret(path, redacted := _redact_org_file(path, content)):
                clean[path] = redacted
                notify(
                    redact(f"{where}/{path} seems to hold a secret, so a redacted copy is synced.")
                )
            else:
                notify(redact(f"{where}/{path} seems to hold a secret, and is not synced."))
    return clean


def has_secret(path: str, content: bytes) -> bool:
    """Return whether a file's path or its content seems to hold a secret."""
    return redact_unless_kept(path) != path or bool(fact_secret_warning(Path(path), content))


def _find_problem(path: str, content: bytes) -> str:
    """Return why a file cannot be read as what its path makes it, or "" if it can."""
    if content == UNREADABLE:
        return "Permission denied"
    try:
        if is_org_path(path):
            read_org_file(path, content, Path(path).stem)
        elif is_fact_path(path):
            parse_fact(content, scope="", slug="")
    except BadInput as error:
        return str(error).rstrip(".")
    return ""


def _name_facts(files: MemoryFiles, known: MemoryFiles) -> Iterator[tuple[str, bytes]]:
    """Yield each fact's file that has no id, or that is a copy of another, with an id of its own.

    A file that was written over by hand keeps the id that it had.
    """
    facts = list(filter(is_fact_path, files))
    ids = {path: read_fact_ids(files[path]) for path in facts}
    in_use = {id for path in facts for id in ids[path]}
    keys, taken = ScopeKeys.of(files), set[str]()

    def is_new_there(path: str) -> bool:
        earlier = known.get(path, b"")
        return files[path] != earlier and set(ids[path]).isdisjoint(read_fact_ids(earlier))

    for path in sorted(facts, key=lambda path: (is_new_there(path), path)):
        content, earlier = files[path], known.get(path, b"")
        if ids[path] and taken.isdisjoint(ids[path]):
            taken.update(ids[path])
            continue
        new_ids = [id for id in read_fact_ids(earlier) if id not in in_use]
        if not new_ids or read_created(content) not in ("", read_created(earlier)):
            scope, slug = parse_fact_path(path) or ("", "")
            while (id := derive_fact_id(keys.for_scope(scope)[0], slug, content)) in in_use:
                slug += "\0"
            new_ids = [id]
        in_use.update(new_ids)
        if not _find_problem(path, content):
            yield path, with_fact_ids(content, new_ids)


def _redact_org_file(path: str, content: bytes) -> bytes:
    """Return an Org file's content with secrets redacted, and any other file's unchanged.

    It goes a heading at a time, so that a key with no end cannot swallow the entries after it.
    """
    if is_org_path(path):
        with suppress(BadInput):
            file = parse_org_file(Path(path), content)
            parts = [file.outline.preamble, *(heading.text for heading in file.outline.headings)]
            text = "".join(
                redact_unless_kept(part.rstrip()) + part[len(part.rstrip()) :] for part in parts
            )
            return encode_org_file(file, Outline.parse(text))
    return content
