"""Merge two copies of `memory/`, given the base that both came from.

The order of the two never matters. Facts are merged in `facts`, Org files in `org`, TOML in
`projects`, and all other files here. Where a file has no place to note a conflict, the other
side's version is kept as a copy beside it.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from backstory.core.errors import BadInput
from backstory.core.files import decode_lossy, decode_with_encoding
from backstory.facts.model import parse_fact_path
from backstory.facts.tombstones import is_tombstone_path
from backstory.merge import org, projects, values
from backstory.merge.deletions import Deletions, Fate
from backstory.merge.facts import merge_facts
from backstory.merge.headings import IndexedOrgFile, has_all_headings, is_org_path, read_org_file
from backstory.merge.projects import ScopeKeys
from backstory.merge.values import CONFLICT_COPY_PATTERN, MemoryFiles, keep_both_files
from backstory.projects.model import MEMORY_FORMAT_FILE, PROJECT_FILE

FORMAT_1_PURGES_FOLDER = "purges"


def merge_memory(
    base: MemoryFiles,
    ours: MemoryFiles,
    theirs: MemoryFiles,
    deletions: type[Deletions] = Deletions,
) -> dict[str, bytes]:
    """Merge two copies of `memory/` against their base, and return the merged files by path."""
    if ours == theirs:
        return dict(ours)
    a, b = sorted((ours, theirs), key=lambda side: sorted(side.items()))
    matches = projects.match_projects(base, a, b)
    sides, titles = [], []
    for number, side in enumerate((base, a, b)):
        renamed = {old.name: match.name for match in matches if (old := match[:3][number])}
        # A project that only the base has says nothing of a new one of its name.
        paths = [path for path in side if projects.project_name_in_path(path) in ("", *renamed)]
        moved = {projects.path_after_rename(path, renamed): path for path in paths}
        sides.append({new: side[old] for new, old in moved.items()})
        titles.append({new: PurePosixPath(old).stem for new, old in moved.items()})
    keys = ScopeKeys({match.name: match.ids for match in matches})
    result = merge_files(sides, titles, keys, deletions(a, b))
    remaining = set(map(projects.project_name_in_path, result))
    for match in matches:
        path = f"projects/{match.name}/{PROJECT_FILE}"
        content = result.get(path) or sides[1].get(path) or sides[2].get(path)
        if content and match.name in remaining:
            result[path] = projects.add_former_names(match, content)
    return result


def complete_from(files: MemoryFiles, known: MemoryFiles) -> dict[str, bytes]:
    """Return `files`, plus each record of `known` that they lack and have no new tombstone for."""
    return merge_memory(known, files, known)


def merge_files(
    sides: Sequence[MemoryFiles],
    titles: Sequence[dict[str, str]],
    keys: ScopeKeys,
    deletions: Deletions,
) -> dict[str, bytes]:
    """Merge the files of the base and both sides, whose paths already agree, each by its kind.

    `titles` has the project name that each side knows each Org file by.
    """
    base, a, b = sides
    result = {path: a[path] for path in a if base.get(path) == a[path] == b.get(path)}
    paths = sorted({*base, *a, *b} - result.keys())
    facts = set(filter(is_fact_path, paths))
    result |= merge_facts([{p: side[p] for p in facts if p in side} for side in sides], deletions)
    org_paths = list(filter(is_org_path, paths))
    if (grown := _take_only_additions(org_paths, sides, deletions)) is not None:
        result |= grown
    else:
        boards: list[dict[str, IndexedOrgFile]] = [{}, {}, {}]
        for path in list(org_paths):
            try:
                read = [
                    {path: read_org_file(path, side[path], title[path])} if path in side else {}
                    for side, title in zip(sides, titles, strict=True)
                ]
            except BadInput:
                org_paths.remove(path)
            else:
                boards = [board | new for board, new in zip(boards, read, strict=True)]
        result |= org.merge_org_files(boards, keys, deletions)
    settled = {
        CONFLICT_COPY_PATTERN.sub("", path)
        for path in paths
        if CONFLICT_COPY_PATTERN.search(path) and path not in a and path not in b
    }
    for path in sorted({*paths} - facts - {*org_paths}):
        result |= _merge_other_file(path, sides, keys, deletions, is_settled=path in settled)
    return result


def is_fact_path(path: str) -> bool:
    """Return whether a path is that of a fact, and not of a conflict copy beside one."""
    return bool(parse_fact_path(path)) and not CONFLICT_COPY_PATTERN.search(path)


def is_permanent(path: str) -> bool:
    """Return whether a file is one that is never deleted: a tombstone, or the format's marker."""
    is_old_purge = path.startswith(f"{FORMAT_1_PURGES_FOLDER}/")
    return path == MEMORY_FORMAT_FILE or is_tombstone_path(path) or is_old_purge


def _take_only_additions(
    paths: list[str], sides: Sequence[MemoryFiles], deletions: Deletions
) -> dict[str, bytes] | None:
    """Return one side's Org files if only it has changed them and it lacks nothing, or else None.

    That is the usual case, and needs no parsing.
    """
    base, a, b = sides
    for side, (changed, unchanged) in enumerate([(a, b), (b, a)]):
        if deletions.has_heard_all(side) and all(
            unchanged.get(path) == base.get(path)
            and path in changed
            and has_all_headings(changed[path], base.get(path, b""))
            for path in paths
        ):
            return {path: changed[path] for path in paths}
    return None


def _merge_other_file(
    path: str,
    sides: Sequence[MemoryFiles],
    keys: ScopeKeys,
    deletions: Deletions,
    *,
    is_settled: bool,
) -> dict[str, bytes]:
    """Merge a file that has no records inside. Return it and any conflict copy, by path.

    `is_settled` says that both sides have settled a conflict in it, so each has made a choice.
    """
    base, a, b = (side.get(path) for side in sides)
    if a is None or b is None:
        content = b if a is None else a
        if content is None:
            return {}
        record = keys.name_tombstone(path, "", decode_lossy(content))
        if is_settled:  # To keep it was a choice, of which the tombstone knows nothing.
            record = record._replace(versions=frozenset())
        fate = deletions.judge(
            record,
            holder=int(a is None),
            is_in_base=base is not None,
            is_changed=is_settled or content != base,
        )
        if fate is Fate.DISPUTED and deletions.NOTES_CONFLICTS:
            return keep_both_files(path, content, None)
        return {} if fate is Fate.GOES and not is_permanent(path) else {path: content}
    if is_settled and a != b:
        return keep_both_files(path, *((a, b) if a == base else (b, a)))
    if not values.has_conflict(base, a, b):
        return {path: b if a == base else a}
    if is_permanent(path):
        return {path: _join_marks(a, b)}
    with suppress(BadInput, UnicodeError):
        if path.endswith(".toml"):
            a, b = projects.merge_toml(base, a, b)
        elif path.endswith(".md"):
            a, b = _merge_markdown(Path(path), base or b"", a, b)
    return keep_both_files(path, a, b)


def _join_marks(a: bytes, b: bytes) -> bytes:
    """Merge two tombstones of one name, as format 1 wrote them for one slug."""
    with suppress(ValueError, TypeError, LookupError, RecursionError):
        first, second = json.loads(a), json.loads(b)
        record = first | {"marks": sorted({*first["marks"], *second["marks"]})}
        return f"{json.dumps(record, indent=1)}\n".encode()
    return max(a, b, key=len)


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
