"""Merge two copies of `memory/`, or of one file, given the base that both came from.

The order of the two never matters. Purges from either side are applied to the other first. Facts,
tombstones and Markdown are merged here, Org files in `org` and TOML in `projects`. Where a file has
no place to note a conflict, the other side's version is kept as a copy beside it.
"""

import hashlib
import json
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from backstory.core.errors import BadInput
from backstory.core.files import decode_with_encoding
from backstory.core.front_matter import YamlValue
from backstory.erase.derived import erase_from_board
from backstory.facts import scopes, tombstones
from backstory.facts.format import (
    CONFLICTS_KEY,
    DELETED_KEY,
    append_yaml_comments,
    edit_fact_content,
    fact_front_matter,
    parse_fact,
    read_fact_conflicts,
    read_raw_keys,
    set_raw_keys,
)
from backstory.facts.model import FACT_LIST_FIELDS, make_fact_ref, parse_fact_path
from backstory.facts.tombstones import (
    PurgeRecord,
    is_purge_path,
    is_purged_fact,
    parse_purge_records,
)
from backstory.merge import org, projects, values
from backstory.merge.org import IndexedOrgFile, index_org_file
from backstory.merge.values import MemoryFiles
from backstory.org import files
from backstory.org.files import encode_org_file, parse_org_file
from backstory.projects.model import PROJECT_FILE
from backstory.tasks.board import Board

# Take out of a copy of `memory/` what was erased in another.


def find_unseen_purges(files: MemoryFiles, *others: MemoryFiles) -> list[PurgeRecord]:
    """Return the purge records that are in any of `others` and not in `files`."""
    found = {p: one[p] for one in others for p in one if is_purge_path(p) and p not in files}
    return parse_purge_records(found.values())


def apply_purges(
    files: MemoryFiles, news: Collection[PurgeRecord], keys_of: Callable[[str], Collection[str]]
) -> dict[str, bytes]:
    """Return the files without the facts, links, captures and checks that these purges erase.

    `keys_of` gives the keys that a scope has had.
    """
    if not news:
        return dict(files)
    facts = {path: name for path in files if (name := parse_fact_path(path))}
    gone = {
        path: make_fact_ref(scope, slug)
        for path, (scope, slug) in facts.items()
        if is_purged_fact(news, keys_of(scope), slug, files[path])
    }
    kept = {path: content for path, content in files.items() if path not in gone}
    for path in facts.keys() - gone.keys() if gone else ():
        with suppress(BadInput):
            fact = parse_fact(kept[path], *facts[path])
            if links := fact.changes_to_unlink(set(gone.values())):
                kept[path] = edit_fact_content(kept[path], links)
    return kept | dict(_boards(files, news))


def _boards(files: MemoryFiles, news: Collection[PurgeRecord]) -> Iterator[tuple[str, bytes]]:
    """Yield the path and content of each Org file, without the purged captures and checks."""
    captures = {id for one in news for id in one.captures}
    checks = {id for one in news for id in one.checks}
    for path, content in files.items() if captures or checks else ():
        if path.endswith(".org"):
            with suppress(BadInput):
                file = parse_org_file(Path(path), content)
                board = Board(Path(path).stem, file)
                yield path, encode_org_file(file, erase_from_board(board, captures, checks))


# Merge a fact's file, key by key.


# These say when and where a value was given, and go with the value that is kept.
PROVENANCE_KEYS = (
    "created",
    "updated",
    "origin_session",
    "origin_turn",
    "asserted_by",
    "cites",
    "imported",
)
_COMMENT = re.compile(r"(?m)(?:^|(?<=\s))#.*")


def merge_fact_file(base: bytes | None, a: bytes | None, b: bytes | None) -> bytes:
    """Merge a fact's file that both sides have changed, key by key, and the body by line.

    In a conflict the later value is kept, and the other is noted. Raises `BadInput` if a side
    cannot be read as a fact.
    """
    if a is None or b is None:
        kept = a or b or b""
        parse_fact(kept, "", "")
        return _noting(kept, read_raw_keys(kept), {DELETED_KEY: "true"})
    a, b = sorted((a, b), key=_lateness, reverse=True)
    was: dict[str, YamlValue] = {}
    with suppress(BadInput):
        was = read_raw_keys(base) if base else {}
    first, second = read_raw_keys(a), read_raw_keys(b)
    keys: dict[str, Any] = {}
    other: dict[str, Any] = {}
    for key in first | second:
        old, ours, theirs = (side.get(key, "") for side in (was, first, second))
        if not values.has_conflict(old, ours, theirs):
            keys[key] = values.pick_changed(old, ours, theirs)
        elif key in (*FACT_LIST_FIELDS, CONFLICTS_KEY) or isinstance(ours, list) & isinstance(
            theirs, list
        ):
            keys[key] = [*map(json.loads, values.merge_as_set(*map(_items, (old, ours, theirs))))]
        elif key == "body" and old:
            keys[key], rival = values.merge_lines(str(old), str(ours), str(theirs))
            other |= {key: rival} if rival != keys[key] else {}
        else:
            keys[key], other[key] = ours, theirs
    if "description" in other and first["body"] != second["body"]:  # It goes with its own words.
        keys["body"], other["body"] = first["body"], second["body"]
    try:
        result = _noting(a, keys, other)
        parse_fact(result, "", "")
    except BadInput:  # Each change was sound alone, such as a later start and an earlier end.
        other = {key: second.get(key, "") for key in keys if first.get(key) != second.get(key)}
        other.pop(CONFLICTS_KEY, None)
        result = _noting(a, first | {CONFLICTS_KEY: keys.get(CONFLICTS_KEY, "")}, other)
    return _with_comments(result, base or b"", b)


def _lateness(content: bytes) -> tuple[float, bytes]:
    """Return the key that sorts versions of a fact by their time, and then by their content."""
    time = parse_fact(content, "", "").time
    return time.timestamp() if time else 0, content


def _items(value: YamlValue) -> list[str]:
    """Return the items of a YAML list or a comma-separated string, each encoded as JSON."""
    items = [*filter(None, map(str.strip, value.split(",")))] if isinstance(value, str) else value
    return [json.dumps(one) for one in (items if isinstance(items, list) else [items])]


def _noting(content: bytes, keys: Mapping[str, Any], other: Mapping[str, Any]) -> bytes:
    """Return a fact's file with `keys` set, and the values in `other` noted as a conflict."""
    notes = read_fact_conflicts(keys)
    if other.keys() - set(PROVENANCE_KEYS) and other not in notes:
        keys = {**keys, CONFLICTS_KEY: [*notes, dict(other)]}
    return set_raw_keys(content, keys)


def _with_comments(result: bytes, base: bytes, other: bytes) -> bytes:
    """Return the merged fact with the YAML comments that the other side has added."""
    known = fact_front_matter(result) + str(read_raw_keys(other))
    with suppress(BadInput):
        known += fact_front_matter(base)
    found = _COMMENT.findall(fact_front_matter(other))
    return append_yaml_comments(result, [one for one in found if one.rstrip("'\"]") not in known])


CONFLICT_COPY_PATTERN = re.compile(r"\.conflict-(?:[0-9a-f]{8}|(?P<deleted>deleted))(?=\.\w+$)")
"""Matches the name of a conflict copy: the other version of a file that cannot note a conflict."""


def merge_memory(base: MemoryFiles, ours: MemoryFiles, theirs: MemoryFiles) -> dict[str, bytes]:
    """Merge two copies of `memory/` against their base, and return the merged files by path.

    With an empty `base` nothing counts as deleted.
    """
    if not values.has_conflict(base, ours, theirs):
        return dict(values.pick_changed(base, ours, theirs))
    a, b = sorted((ours, theirs), key=lambda side: sorted(side.items()))
    matches = projects.match_projects(base, a, b)
    keys = {scopes.project_scope(m.name): [*map(scopes.project_scope, m.ids)] for m in matches}
    sides, titles = [], []
    for number, side in enumerate((base, a, b)):
        renamed = {one.name: m.name for m in matches if (one := m[:3][number])}
        moved = {path: projects.path_after_rename(path, renamed) for path in side}
        if not number:  # A project that both have deleted says nothing of a new one of its name.
            moved = {
                p: to
                for p, to in moved.items()
                if projects.project_name_in_path(p) in ("", *renamed)
            }
        aligned = {new: side[old] for old, new in moved.items()}
        news = find_unseen_purges(side, a, b)
        sides.append(apply_purges(aligned, news, lambda scope: keys.get(scope, [scope])))
        titles.append({new: PurePosixPath(old).stem for old, new in moved.items()})
    result = _merged_files(sides, titles)
    remaining = {*map(projects.project_name_in_path, result)}
    for match in (one for one in matches if one.name in remaining):
        path = f"projects/{match.name}/{PROJECT_FILE}"
        if content := result.get(path) or sides[1].get(path) or sides[2].get(path):
            result[path] = projects.add_former_names(match, content)
    return result


def merge_memory_file(
    path: str, base: bytes | None, ours: bytes | None, theirs: bytes | None, project: str = ""
) -> dict[str, bytes]:
    """Merge one file, and return it and any conflict copy by path, or nothing if it is deleted."""
    if not values.has_conflict(base, ours, theirs):
        return (
            {} if (content := values.pick_changed(base, ours, theirs)) is None else {path: content}
        )
    a, b = sorted((ours, theirs), key=lambda content: content or b"")
    sides = [{} if content is None else {path: content} for content in (base, a, b)]
    return _merged_files(sides, [{path: project or PurePosixPath(path).stem}] * 3)


def _merged_files(sides: list[dict[str, bytes]], titles: list[dict[str, str]]) -> dict[str, bytes]:
    """Merge the files of the base and both sides, whose paths already agree, each by its kind.

    `titles` has the project name that each side knows each Org file by.
    """
    base, a, b = sides
    result: dict[str, bytes] = {}
    boards: list[dict[str, IndexedOrgFile]] = [{}, {}, {}]
    for path in sorted({*base, *a, *b}):
        was, first, second = contents = [side.get(path) for side in sides]
        if (
            path.endswith(".org")
            and not was == first == second
            and not CONFLICT_COPY_PATTERN.search(path)
        ):
            with suppress(BadInput):
                read = [one if one is None else _org(path, one) for one in contents]
                for board, file, title in zip(boards, read, titles, strict=True):
                    board |= {path: index_org_file(file, title[path])} if file else {}
                continue
        if is_purge_path(path) or path.startswith(f"{tombstones.TOMBSTONES_FOLDER}/"):
            result |= _joined(path, first, second)
        elif values.has_conflict(was, first, second):
            result |= _changed_by_both(path, was, first, second)
        elif (content := values.pick_changed(was, first, second)) is not None:
            result[path] = content
    return result | org.merge_org_files(*boards)


def _org(path: str, content: bytes) -> files.OrgFile:
    """Parse an Org file, raising `BadInput` if it has git's conflict markers."""
    if (file := files.parse_org_file(Path(path), content)).conflict_line:
        raise BadInput("it has a merge conflict")
    return file


def _joined(path: str, a: bytes | None, b: bytes | None) -> dict[str, bytes]:
    """Merge a tombstone or a purge record, which is never deleted and gets both sides' marks."""
    if a and b and a != b:
        with suppress(ValueError, TypeError, LookupError, RecursionError):
            first, second = json.loads(a), json.loads(b)
            record = first | {"marks": sorted({*first["marks"], *second["marks"]})}
            return {path: f"{json.dumps(record, indent=1)}\n".encode()}
    return {path: content} if (content := a or b) else {}


def _merge_markdown(path: Path, base: bytes, a: bytes, b: bytes) -> tuple[bytes, bytes]:
    """Merge a Markdown file by line, and return two contents that differ only in a conflict.

    A side that has changed the file's encoding decides it.
    """
    base_text, base_encoding = decode_with_encoding(base, path)
    a_text, a_encoding = decode_with_encoding(a, path)
    b_text, b_encoding = decode_with_encoding(b, path)
    encoding = b_encoding if a_encoding == base_encoding else a_encoding
    a_text, b_text = values.merge_lines(base_text, a_text, b_text)
    return encoding.encode(a_text), encoding.encode(b_text)


def _changed_by_both(
    path: str, base: bytes | None, a: bytes | None, b: bytes | None
) -> dict[str, bytes]:
    """Merge a file that both sides changed, adding a conflict copy if they cannot be reconciled."""
    with suppress(BadInput, UnicodeError):
        if parse_fact_path(path):
            return {path: merge_fact_file(base, a, b)}
        if a is not None and b is not None and path.endswith(".toml"):
            a, b = projects.merge_toml(base, a, b)
        elif a is not None and b is not None and path.endswith(".md"):
            a, b = _merge_markdown(Path(path), base or b"", a, b)
    kept, other = (a, b) if a is not None else (b or b"", None)
    if kept == other:
        return {path: kept}
    stem, _, suffix = path.rpartition(".")
    tag = "deleted" if other is None else hashlib.sha256(other).hexdigest()[:8]
    return {path: kept, f"{stem}.conflict-{tag}.{suffix}": other or b""}
