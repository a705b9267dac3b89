"""Take what has been purged out of one file. This is the only place that decides what goes.

`scrub` is pure. Running it twice, late or in another order gives the same result, so it is applied
to whatever comes in, to the working files, to git's history and to outside folders alike.
"""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from backstory.core.errors import BadInput
from backstory.core.files import decode_lossy
from backstory.facts.format import (
    edit_fact_content,
    parse_fact,
    read_fact_conflicts,
    read_raw_keys,
    set_raw_keys,
)
from backstory.facts.ids import list_fact_ids, read_words, with_fact_ids
from backstory.facts.model import parse_fact_path
from backstory.facts.tombstones import (
    PURGED,
    combine_tombstones,
    list_tombstones,
    tombstone_hash,
    version_hash,
)
from backstory.merge.projects import ScopeKeys
from backstory.merge.values import CONFLICT_COPY_PATTERN, MemoryFiles
from backstory.org.files import Splice, encode_org_file, parse_org_file
from backstory.org.heading import Heading, read_prose
from backstory.tasks import log
from backstory.tasks.board import Board
from backstory.tasks.entries import OrgCapture, read_conflict_notes
from backstory.tasks.ids import shorten_id

# A "check" is what `done` observed in a session. A merge conflict's note may hold one too.
_OBSERVED_IN = re.compile(r"(?i)OBSERVED_IN(?::| =)[ \t]*(\S[^\r\n]*)")
# The record of a superseded decision has the title of its successor too.
_SUCCESSOR = re.compile(r"(?m)^By (\w+)")
_WORK_ID = re.compile(r"(?i):WORK_ID:[ \t]*(\S+)")
_CAPTURE_ID = re.compile(r"(?i):CAPTURE_ID:[ \t]*(\S+)")


class Purges:
    """All that the tombstones in some copies of `memory/` have purged."""

    def __init__(self, *copies: MemoryFiles) -> None:
        self._copies = copies
        tombstones = [t for files in copies for t in list_tombstones(files, PURGED).values()]
        _, self.ids, self.versions, self._marks = combine_tombstones(PURGED, tombstones)
        self.keys = ScopeKeys.of(*copies) if self.ids else ScopeKeys({})
        self.captures = {id.partition(":")[2] for id in self.ids if id.startswith("capture:")}
        self.has_org_ids = any(not id.startswith("fact:") for id in self.ids)

    def list_fact_ids(self, path: str, content: bytes) -> list[str]:
        """Return the ids of the fact in a file, or none if that is no fact's path."""
        if not (location := parse_fact_path(CONFLICT_COPY_PATTERN.sub("", path))):
            return []
        scope, slug = location
        return list_fact_ids(self.keys.for_scope(scope), slug, content)

    def covers_fact(self, path: str, content: bytes) -> bool:
        """Return whether a file is any version of a purged fact."""
        return any(f"fact:{id}" in self.ids for id in self.list_fact_ids(path, content))

    def covers_name(self, scope: str, slug: str) -> bool:
        """Return whether a purged fact had this name, and no other fact has it now."""
        keys = self.keys.for_scope(scope)
        if self._marks.isdisjoint(tombstone_hash(key, slug) for key in keys):
            return False
        path = f"{scope}/facts/{slug}.md"
        return all(
            path not in files or self.covers_fact(path, files[path]) for files in self._copies
        )


def scrub(path: str, content: bytes, purges: Purges) -> bytes | None:
    """Return a file's content without what is purged, or None if all of it is."""
    if not purges.ids:
        return content
    with suppress(BadInput):
        if location := parse_fact_path(path):
            is_purged = purges.covers_fact(path, content)
            return None if is_purged else _remove_links(content, location[0], purges)
        if ".org" in Path(path).name and _may_have_purged_entries(content, purges):
            board = Board("", parse_org_file(Path(path), content))
            if splices := list(_splice_out_purged(board, purges)):
                return encode_org_file(board.file, board.outline.with_splices(splices))
    return content


def scrub_files(files: MemoryFiles, purges: Purges) -> dict[str, bytes]:
    """Return a copy of `memory/` with `scrub` applied to each file."""
    scrubbed = {path: scrub(path, content, purges) for path, content in files.items()}
    return {path: content for path, content in scrubbed.items() if content is not None}


def find_later_work(path: str, content: bytes, purges: Purges) -> Iterator[tuple[str, bytes]]:
    """Yield each purged record in a file whose words the purge did not know.

    Each comes as the hash of those words, and a file that has only that record.
    """
    if purges.covers_fact(path, content):
        if unknown := fact_wordings(content) - purges.versions:
            yield min(unknown), with_fact_ids(content, purges.list_fact_ids(path, content))
    elif ".org" in Path(path).name and _may_have_purged_entries(content, purges):
        with suppress(BadInput):
            for capture in Board("", parse_org_file(Path(path), content)).captures.values():
                wording = capture_wording(capture)
                if capture.id in purges.captures and wording not in purges.versions:
                    yield wording, capture.heading.with_level(2).with_final_newline().utf8


def fact_wordings(content: bytes) -> set[str]:
    """Return the hash of what a fact says, and of each other value that a conflict notes in it."""
    versions = [content]
    with suppress(BadInput):
        notes = read_fact_conflicts(read_raw_keys(content))
        versions += [set_raw_keys(content, note) for note in notes]
    return {version_hash(read_words(version)) for version in versions}


def capture_wording(capture: OrgCapture) -> str:
    """Return the hash of what a capture says."""
    return version_hash(f"{capture.title} {read_prose(capture.heading)}")


def iter_capture_wordings(
    path: str, content: bytes, ids: Collection[str]
) -> Iterator[tuple[str, str]]:
    """Yield the id and the wording's hash of each of these captures that an Org file mentions.

    The hash is empty for a capture of which only the Log still tells.
    """
    if mentioned := set(_CAPTURE_ID.findall(decode_lossy(content))).intersection(ids):
        with suppress(BadInput):
            captures = Board("", parse_org_file(Path(path), content)).captures
            for id in mentioned:
                yield id, capture_wording(captures[id]) if id in captures else ""


def iter_checks(text: str) -> Iterator[tuple[str, str]]:
    """Yield the session of each check that some Org text records, and its id for a tombstone."""
    for heading in re.split(r"[\r\n](?=\*+ )", text) if _OBSERVED_IN.search(text) else ():
        task = _WORK_ID.search(heading)
        for observed_in in _OBSERVED_IN.findall(heading):
            check = f"{task[1] if task else ''} {observed_in}"
            yield observed_in.split()[0], f"check:{version_hash(check)}"


def has_purged_check(text: str, purges: Purges) -> bool:
    """Return whether some Org text records a check that is purged."""
    return any(id in purges.ids for _, id in iter_checks(text))


def _remove_links(content: bytes, scope: str, purges: Purges) -> bytes:
    """Return a fact's file without its links to purged facts, since a slug is made of words."""
    if b"supersede" not in content.replace(b"\0", b"").lower():
        return content
    fact = parse_fact(content, scope, slug="")
    erased = set()
    for link in filter(None, (fact.superseded_by, *fact.supersedes)):
        link_scope, _, slug = link.removeprefix("fact:").rpartition("/")
        if purges.covers_name(link_scope or scope, slug):
            erased.add(link)
    return edit_fact_content(content, fact.changes_to_unlink(erased)) if erased else content


def _may_have_purged_entries(content: bytes, purges: Purges) -> bool:
    """Return whether an Org file mentions a purged capture or check. This parses nothing."""
    if not purges.has_org_ids:
        return False
    text = decode_lossy(content).replace("\r", "\n")
    mentioned = {*_CAPTURE_ID.findall(text), *_SUCCESSOR.findall(text)}
    ids = {*purges.captures, *map(shorten_id, purges.captures)}
    return not ids.isdisjoint(mentioned) or has_purged_check(text, purges)


def _splice_out_purged(board: Board, purges: Purges) -> Iterator[Splice]:
    """Yield the splices that remove purged captures, their Log records, and purged checks."""
    outline = board.outline
    short_ids = set(map(shorten_id, purges.captures))
    records = {id(record.heading): record for record in log.iter_newest_first(board)}
    tasks = {board.positions[task] for task in board.tasks.values()}  # A person made it a task.
    for position, heading in enumerate(outline.headings):
        is_purged = heading.get_property("CAPTURE_ID") in purges.captures
        if record := records.get(id(heading)):
            successor = _SUCCESSOR.search(heading.text) if "superseded" in heading.title else None
            if is_purged or (successor and successor[1] in short_ids):
                yield Splice(position, position + len(record.subtree), [])
        elif is_purged and position not in tasks:
            # The headings below a capture are a person's own, and need a parent.
            has_children = outline.subtree_end(position) > position + 1
            stub = Heading.new(heading.level, "(forgotten)", outline.keywords)
            yield Splice(position, position + 1, [stub] if has_children else [])
        elif has_purged_check(heading.text, purges):
            yield Splice(position, position + 1, [_remove_check(heading)])


def _remove_check(heading: Heading) -> Heading:
    """Return a task's heading without what `done` observed. It still says whether a check ran."""
    observed = "a check" if heading.get_property("OBSERVED") else ""
    heading = heading.with_properties(OBSERVED=observed, OBSERVED_IN="", NOT_OBSERVED="")
    for note in read_conflict_notes(heading):
        if "OBSERVED" in note.field:
            heading = heading.with_property(note.property_name, "")
    return heading
