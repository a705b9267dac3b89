"""The digest's part of the knowledge index, so that a hook reads and redacts none of its files."""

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
_DRAFTS = "drafts"
_LINE_ROOM = 120


class DigestLocation(NamedTuple):
    project: str
    folder: Path
    drafts_folder: Path
    calendar: "Calendar"


class IndexedDigestEntry(NamedTuple):
    day: str
    session: str
    """Empty for notes."""
    line: str
    full_text: str
    time: int


def refresh_digest_index(
    knowledge: MemoryIndex, digests: Sequence[DigestLocation], cache: Path
) -> None:
    """Whatever is in none of these goes."""
    from backstory.digest.entries import DigestFolder

    held = {
        one: stamp
        for one, stamp in knowledge.load_source_hashes().items()
        if one.startswith(DIGEST_SOURCE_PREFIX)
    }
    has_changed = False
    for digest in digests:
        for folder, label in ((digest.folder, ""), (digest.drafts_folder, _DRAFTS)):
            for name, stamp in DigestFolder(folder).file_stamps().items():
                source = replace_surrogates(
                    f"{DIGEST_SOURCE_PREFIX}{digest.project}\n{label or name}"
                )
                if held.pop(source, None) != str(stamp):
                    read = partial(_contents, digest, folder / name, source, str(stamp))
                    knowledge.update_source(source, read, scrub=False)
                    has_changed = True
    for source in held:
        knowledge.drop_source(source, scrub=False)
    if has_changed or held:
        knowledge.scrub(["digest"])
        if knowledge.has_digest_words():
            with suppress(OSError):
                (cache / "digest-says-more").touch(PRIVATE_FILE_MODE)


def has_authored_digest_text(cache: Path) -> bool:
    """Whether a person or a model has written in it. If not, a search of every kind can skip it."""
    return (cache / "digest-says-more").exists()


def _contents(digest: DigestLocation, path: Path, source: str, stamp: str) -> SourceContents:
    from backstory.digest.entries import SUMMARY, DigestEntry, DigestFolder
    from backstory.redaction.user_text import redact

    found: dict[str, DigestEntry] = {}
    with suppress(OSError):
        for one in DigestFolder(path.parent).read_entries(path.name):
            found[make_digest_ref(digest.project, one.day, one.session or path.stem)] = one

    def labelled(ref: str) -> IndexDocument:
        one = found[ref]
        text = redact("\n".join(line for line in one.lines if line.strip()))
        one = one._replace(heading=redact(one.heading), lines=tuple(text.split("\n")))
        type = (
            NOTES_TYPE if one.notes else SUMMARY_TYPE if one.get_field(SUMMARY) else EXTRACTED_TYPE
        )
        time = one.end_time(digest.calendar) if one.day else int(path.stat().st_mtime * 1000)
        about = [one.day, one.session, one.format_one_line(_LINE_ROOM), one.heading]
        agent, project = one.session.partition(":")[0], replace_surrogates(digest.project)
        row = IndexRow(source, ref, type, project, time, one.headline, text, agent, one.session)
        return IndexDocument(
            row._replace(detail=json.dumps(about)), title_keywords=one.agent_and_branch[1:]
        )

    return SourceContents(
        stamp, {ref: zlib.crc32(ascii(one).encode()) for ref, one in found.items()}, labelled
    )


def make_digest_ref(project: str, day: str, name: str) -> str:
    return replace_surrogates(f"digest:{project}/{day or 'notes'}/{name}")


def is_unsaved_digest_row(entry: IndexRow) -> bool:
    return entry.source.endswith(f"\n{_DRAFTS}")


def load_latest_digest_entries(
    knowledge: MemoryIndex, projects: Iterable[str], limit: int, *, before: str = "~"
) -> list[IndexedDigestEntry]:
    """The newest first. A session's unsaved entry stands for its saved one."""
    names = [replace_surrogates(project) for project in projects]
    rows = knowledge.latest_digest_rows(names, before, _DRAFTS, limit)
    found: dict[str, IndexedDigestEntry] = {}
    for ref, text, detail, time in rows:
        day, session, line, heading = json.loads(detail)
        found.setdefault(
            ref,
            IndexedDigestEntry(day, session, line, f"{heading}\n{text}" if session else text, time),
        )
    return list(found.values())


def _exclusions(settings: Settings) -> bytes:
    excluded = (settings.exclude_projects, settings.exclude_paths)
    return b"%x" % zlib.crc32(ascii(excluded).encode()) if any(excluded) else b""


def has_applied_exclusions(cache: Path, settings: Settings) -> bool:
    """Whether the digest has been drawn under these. Until then, it is not shown."""
    if not (wanted := _exclusions(settings)):
        return True
    with suppress(OSError):
        return (cache / "digest-exclusions").read_bytes() == wanted
    return False


def record_applied_exclusions(cache: Path, settings: Settings) -> None:
    with suppress(OSError):
        if not _exclusions(settings):
            (cache / "digest-exclusions").unlink()
        elif not has_applied_exclusions(cache, settings):
            write_atomically(cache / "digest-exclusions", _exclusions(settings), durable=False)
