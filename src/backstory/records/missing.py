"""Find the records that are missing from their files, and restore them or delete them for good.

A record is missing if it was once kept, is in no file now, and has no tombstone. A bad save, a
`git reset` and a deletion by hand all look the same, so only the user can say which it was.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from backstory.core.errors import BadInput
from backstory.core.files import decode_lossy
from backstory.core.process import git_output
from backstory.core.text import pluralize
from backstory.facts.format import parse_fact
from backstory.facts.ids import read_fact_ids
from backstory.facts.model import parse_fact_path
from backstory.facts.tombstones import DELETED, Tombstone, combine_tombstones, fact_tombstone
from backstory.merge.headings import (
    HeadingForest,
    IndexedOrgFile,
    find_duplicate_ids,
    is_org_path,
    read_org_file,
)
from backstory.merge.memory import complete_from, is_fact_path, is_permanent
from backstory.merge.projects import ScopeKeys
from backstory.merge.values import MemoryFiles
from backstory.records.places import RepoPlace
from backstory.redaction.user_text import redact

_HEADING, _FILE = "heading", "file"


@dataclass(frozen=True)
class MissingItem:
    """Something that is missing from its file, and that nobody has said is to be deleted."""

    ref: str
    """The ref of a task, a capture or a fact. For anything else, the file's path."""
    kind: str
    """`task`, `capture`, `fact`, `file`, or `heading` for all the other headings of a file."""
    title: str
    path: str
    """The file's path in `memory/`, or the path that it would have there."""


class Record(NamedTuple):
    """One thing in a copy of `memory/` that only a tombstone deletes."""

    item: MissingItem
    tombstone: Tombstone
    """The tombstone that would delete this version of it."""
    clue: str
    """Text by which it is recognised in a diff."""
    is_named: bool = True
    """False for a heading that has no id written in it, and so was typed by hand."""


def find_absent_records(whole: MemoryFiles, files: MemoryFiles) -> list[Record]:
    """List the records of `whole` that `files` lacks. Both must name their projects alike."""
    paths = [path for path in sorted(whole) if whole[path] != files.get(path)]
    if not paths:
        return []
    keys = ScopeKeys.of(whole)
    changed = {path: content for path, content in files.items() if whole.get(path) != content}
    present_ids = {
        id for path in filter(is_fact_path, changed) for id in read_fact_ids(files[path])
    }
    records = list(_find_absent_headings({path: whole[path] for path in paths}, changed, keys))
    for path in paths:
        content, ids = whole[path], read_fact_ids(whole[path]) if is_fact_path(path) else []
        if ids and present_ids.isdisjoint(ids):
            records.append(_describe_fact(path, content, keys))
        elif not (ids or path in files or is_permanent(path)):
            records.append(_describe_file(path, content, keys))
    return records


def list_records(files: MemoryFiles) -> list[Record]:
    """List all the records in a copy of `memory/`."""
    return find_absent_records(files, {})


def collect_ids(records: Collection[Record]) -> set[str]:
    """Return all the ids by which tombstones know these records."""
    return {id for record in records for id in record.tombstone.ids}


def make_tombstone_file(records: Collection[Record], now: datetime) -> dict[str, bytes]:
    """Return the file of a tombstone that deletes these records, or no file if there are none."""
    tombstones = [record.tombstone for record in records]
    return combine_tombstones(DELETED, tombstones).to_file(now) if records else {}


def bring_back(files: MemoryFiles, whole: MemoryFiles, ids: Collection[str]) -> dict[str, bytes]:
    """Return `files`, with those of the records that only `whole` has whose ids are given."""
    absent = find_absent_records(whole, files) if ids else []
    unwanted = [record for record in absent if record.tombstone.ids.isdisjoint(ids)]
    if len(unwanted) == len(absent):
        return dict(files)
    # This tombstone only steers the merge, and is taken out again.
    tombstone = make_tombstone_file(unwanted, datetime.now(UTC))
    completed = complete_from({**files, **tombstone}, whole)
    return {path: content for path, content in completed.items() if path not in tombstone}


def find_safe_in_repository(place: RepoPlace, records: Sequence[Record]) -> list[Record]:
    """Return the records that a commit has taken out of `.backstory/`, or that a branch has.

    Git has those, and a checkout or a colleague meant them to go.
    """
    if not records:
        return []
    options = ("-U0", "--no-ext-diff", "--no-textconv", "--no-color")
    root, path = str(place.folder.parent), place.folder.name
    history = git_output(root, "log", "--all", "--format=", "-p", *options, "--", path) or ""
    uncommitted = git_output(root, "diff", *options, "HEAD", "--", path) or ""
    removed = "\n".join(re.findall(r"(?m)^-.*", uncommitted))
    return [record for record in records if record.clue in history and record.clue not in removed]


def summarize(records: Sequence[Record]) -> list[MissingItem]:
    """Return the items to show for these records, with a file's other headings as one."""
    by_ref: dict[str, list[MissingItem]] = {}
    for record in records:
        by_ref.setdefault(record.item.ref, []).append(record.item)
    items = []
    for ref, (item, *others) in by_ref.items():
        if others and ref == item.path:
            kinds = [part.kind for part in (item, *others)]
            title = f"{pluralize(kinds.count(_HEADING), 'other heading')}, such as {item.title}"
            item = MissingItem(ref, _HEADING, title, ref)
        items.append(item)
    return sorted(items, key=lambda item: item.ref == item.path)


def _find_absent_headings(
    whole: MemoryFiles, files: MemoryFiles, keys: ScopeKeys
) -> Iterator[Record]:
    """Yield the records among the headings of `whole`'s Org files that `files` lacks."""
    sides = [dict(_read_org_files(side)) for side in (whole, files)]
    copies = {id for side in sides for id in find_duplicate_ids(side)}
    full, present = (HeadingForest(side, copies, keys) for side in sides)
    for key, node in full.nodes.items():
        if key not in present.nodes and not node.entry:
            path, title = full.path_to(key)[0], redact(node.heading.title)
            ref = f"{node.kind}:{node.id}" if node.kind else path
            clue = node.id if node.id and node.id in node.heading.text else node.heading.title
            is_named = any(map(node.heading.get_property, ("WORK_ID", "CAPTURE_ID")))
            item = MissingItem(redact(ref), node.kind or _HEADING, title, redact(path))
            yield Record(item, full.make_tombstone(key), clue, is_named)


def _read_org_files(files: MemoryFiles) -> Iterator[tuple[str, IndexedOrgFile]]:
    """Yield the path of each Org file that can be read, with the parsed file."""
    for path in filter(is_org_path, files):
        with suppress(BadInput):
            yield path, read_org_file(path, files[path], Path(path).stem)


def _describe_fact(path: str, content: bytes, keys: ScopeKeys) -> Record:
    """Return the record of the fact in a file."""
    scope, slug = parse_fact_path(path) or ("", "")
    title = slug
    with suppress(BadInput):
        title = parse_fact(content, scope, slug).description
    item = MissingItem(redact(f"fact:{scope}/{slug}"), "fact", redact(title), redact(path))
    return Record(item, fact_tombstone(keys.for_scope(scope), slug, content), f"/{Path(path).name}")


def _describe_file(path: str, content: bytes, keys: ScopeKeys) -> Record:
    """Return the record of a whole file. Of an Org file, that is the text above its headings."""
    text = decode_lossy(content)
    for _, indexed in _read_org_files({path: content}):
        text = indexed.file.outline.preamble
    tombstone = keys.name_tombstone(path, "", text)
    if is_fact_path(path):  # It cannot be read, so it has no id, and the merge goes by its path.
        tombstone = fact_tombstone([""], path, content)
    name = redact(Path(path).name)
    return Record(
        MissingItem(redact(path), _FILE, name, redact(path)), tombstone, Path(path).suffix
    )
