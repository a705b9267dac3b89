"""Keep the digest in the memory index, so that a hook need not read or redact any of its files."""

import json
import zlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from backstory.core.files import PRIVATE_FILE_MODE, write_atomically
from backstory.core.settings import Settings
from backstory.core.text import replace_surrogates
from backstory.digest.model import EntryOutline
from backstory.store.memory_index import (
    DIGEST_SOURCE_PREFIX,
    EXTRACTED_TYPE,
    IndexDocument,
    IndexRow,
    MemoryIndex,
    SourceContents,
)

if TYPE_CHECKING:
    from backstory.core.time import Calendar


NOTES_TYPE, SUMMARY_TYPE = "notes", "summary"
_UNSAVED_PAGE = "drafts"  # Stands for the file name in the source of unsaved entries.
_AUTHORED_TEXT_MARKER = "digest-says-more"
_EXCLUSIONS_FILE = "digest-exclusions"


class DigestToIndex(NamedTuple):
    """The folders with one project's saved and unsaved entries."""

    project: str
    folder: Path
    unsaved_folder: Path
    calendar: "Calendar"


def refresh_digest_index(index: MemoryIndex, digests: Sequence[DigestToIndex], cache: Path) -> None:
    """Index the changed pages of `digests`, and drop every page that is in none of them."""
    from backstory.digest.entries import DigestFolder

    unvisited = {
        source: stamp
        for source, stamp in index.load_source_hashes().items()
        if source.startswith(DIGEST_SOURCE_PREFIX)
    }
    has_changed = False
    for digest in digests:
        for folder, label in ((digest.folder, ""), (digest.unsaved_folder, _UNSAVED_PAGE)):
            for name, stamp in DigestFolder(folder).file_stamps().items():
                source = f"{DIGEST_SOURCE_PREFIX}{digest.project}\n{label or name}"
                source = replace_surrogates(source)
                if unvisited.pop(source, None) != str(stamp):
                    read = partial(_read_page, digest, folder / name, source, str(stamp))
                    index.update_source(source, read, scrub=False)
                    has_changed = True
    for source in unvisited:
        index.drop_source(source, scrub=False)
    if has_changed or unvisited:
        index.scrub(["digest"])
        if index.has_digest_words():
            with suppress(OSError):
                (cache / _AUTHORED_TEXT_MARKER).touch(PRIVATE_FILE_MODE)


def has_authored_digest_text(cache: Path) -> bool:
    """Return whether a person or a model has written in the digest.

    If not, it only repeats the history, and a search of every kind can skip it.
    """
    return (cache / _AUTHORED_TEXT_MARKER).exists()


def make_digest_ref(project: str, day: str, name: str) -> str:
    """Return the ref `digest:PROJECT/DAY/NAME`. `name` is a session, or for notes their page."""
    return replace_surrogates(f"digest:{project}/{day or 'notes'}/{name}")


def is_unsaved_digest_row(row: IndexRow) -> bool:
    """Return whether an index row is the entry of a session that is not saved yet."""
    return row.source.endswith(f"\n{_UNSAVED_PAGE}")


def load_latest_digest_entries(
    index: MemoryIndex, projects: Iterable[str], limit: int
) -> list[EntryOutline]:
    """Return the projects' newest entries, newest first. An unsaved one replaces its saved one."""
    names = [replace_surrogates(project) for project in projects]
    entries: dict[str, EntryOutline] = {}
    for ref, detail in index.latest_digest_rows(names, _UNSAVED_PAGE, limit):
        entries.setdefault(ref, EntryOutline(*json.loads(detail)))
    return list(entries.values())


def has_applied_exclusions(cache: Path, settings: Settings) -> bool:
    """Return whether the digest was updated under the current exclusions. If not, it is hidden."""
    checksum = _checksum_exclusions(settings)
    if not checksum:
        return True
    with suppress(OSError):
        return (cache / _EXCLUSIONS_FILE).read_bytes() == checksum
    return False


def record_applied_exclusions(cache: Path, settings: Settings) -> None:
    """Record that the digest has been updated under the current exclusions."""
    checksum = _checksum_exclusions(settings)
    with suppress(OSError):
        if not checksum:
            (cache / _EXCLUSIONS_FILE).unlink()
        elif not has_applied_exclusions(cache, settings):
            write_atomically(cache / _EXCLUSIONS_FILE, checksum, durable=False)


def _checksum_exclusions(settings: Settings) -> bytes:
    """Return a checksum of the excluded projects and paths, which is empty if there are none."""
    excluded = (settings.exclude_projects, settings.exclude_paths)
    return b"%x" % zlib.crc32(ascii(excluded).encode()) if any(excluded) else b""


def _read_page(digest: DigestToIndex, path: Path, source: str, stamp: str) -> SourceContents:
    """Read a page for the index: a checksum of each entry, and a way to build its document."""
    from backstory.digest.entries import SUMMARY, DigestEntry, DigestFolder
    from backstory.digest.outline import outline_entry
    from backstory.redaction.user_text import redact

    entries: dict[str, DigestEntry] = {}
    with suppress(OSError):
        for entry in DigestFolder(path.parent).read_entries(path.name):
            entries[make_digest_ref(digest.project, entry.day, entry.session or path.stem)] = entry

    def build_document(ref: str) -> IndexDocument:
        entry = entries[ref]
        text = redact("\n".join(line for line in entry.lines if line.strip()))
        entry = entry._replace(heading=redact(entry.heading), lines=tuple(text.split("\n")))
        if entry.notes:
            row_type = NOTES_TYPE
        else:
            row_type = SUMMARY_TYPE if entry.get_field(SUMMARY) else EXTRACTED_TYPE
        time = entry.end_time(digest.calendar) if entry.day else int(path.stat().st_mtime * 1000)
        detail = outline_entry(entry, digest.calendar)._replace(time=time)
        row = IndexRow(
            source=source,
            ref=ref,
            type=row_type,
            project=replace_surrogates(digest.project),
            time=time,
            title=entry.headline,
            text=text,
            author=entry.session.partition(":")[0],
            origin=entry.session,
            detail=json.dumps(detail),
        )
        return IndexDocument(row, title_keywords=entry.agent_and_branch[1:])

    checksums = {ref: zlib.crc32(ascii(entry).encode()) for ref, entry in entries.items()}
    return SourceContents(stamp, checksums, build_document)
