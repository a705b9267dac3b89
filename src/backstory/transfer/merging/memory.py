"""Merge two copies of `memory/`, given what both came from. The order of the two never matters."""

import hashlib
import json
import re
from contextlib import suppress
from pathlib import Path, PurePosixPath

from backstory.base.errors import BadInput
from backstory.base.files import decode_with_encoding
from backstory.facts import purges, scopes, tombstones
from backstory.facts.shelf import parse_fact_path
from backstory.projects.declared import PROJECT_FILE
from backstory.transfer.merging import facts, org, projects, purged, trees, values
from backstory.transfer.merging.values import MemoryFiles
from backstory.work.org import files

CONFLICT_COPY_PATTERN = re.compile(r"\.conflict-(?:[0-9a-f]{8}|(?P<deleted>deleted))(?=\.\w+$)")
"""In the name of the other side's version of a file that has no place to note a conflict."""


def merge_memory(base: MemoryFiles, ours: MemoryFiles, theirs: MemoryFiles) -> dict[str, bytes]:
    """With an empty `base` nothing counts as deleted."""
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
        news = purged.find_unseen_purges(side, a, b)
        sides.append(purged.apply_purges(aligned, news, lambda scope: keys.get(scope, [scope])))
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
    """The file, unless it is deleted, and any rival version of it."""
    if not values.has_conflict(base, ours, theirs):
        return (
            {} if (content := values.pick_changed(base, ours, theirs)) is None else {path: content}
        )
    a, b = sorted((ours, theirs), key=lambda content: content or b"")
    sides = [{} if content is None else {path: content} for content in (base, a, b)]
    return _merged_files(sides, [{path: project or PurePosixPath(path).stem}] * 3)


def _merged_files(sides: list[dict[str, bytes]], titles: list[dict[str, str]]) -> dict[str, bytes]:
    """`titles` has the name that each side knows each Org file by."""
    base, a, b = sides
    result: dict[str, bytes] = {}
    boards: list[dict[str, trees.IndexedOrgFile]] = [{}, {}, {}]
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
                    board |= {path: trees.index_org_file(file, title[path])} if file else {}
                continue
        if purges.is_purge_path(path) or path.startswith(f"{tombstones.TOMBSTONES_FOLDER}/"):
            result |= _joined(path, first, second)
        elif values.has_conflict(was, first, second):
            result |= _changed_by_both(path, was, first, second)
        elif (content := values.pick_changed(was, first, second)) is not None:
            result[path] = content
    return result | org.merge_org_files(*boards)


def _org(path: str, content: bytes) -> files.OrgFile:
    if (file := files.parse_org_file(Path(path), content)).conflict_line:
        raise BadInput("it has a merge conflict")
    return file


def _joined(path: str, a: bytes | None, b: bytes | None) -> dict[str, bytes]:
    """A tombstone never goes, and has the marks of both sides."""
    if a and b and a != b:
        with suppress(ValueError, TypeError, LookupError, RecursionError):
            first, second = json.loads(a), json.loads(b)
            record = first | {"marks": sorted({*first["marks"], *second["marks"]})}
            return {path: f"{json.dumps(record, indent=1)}\n".encode()}
    return {path: content} if (content := a or b) else {}


def _merge_markdown(path: Path, base: bytes, a: bytes, b: bytes) -> tuple[bytes, bytes]:
    """Merge by lines. A side that has changed the file's encoding decides it."""
    base_text, base_encoding = decode_with_encoding(base, path)
    a_text, a_encoding = decode_with_encoding(a, path)
    b_text, b_encoding = decode_with_encoding(b, path)
    encoding = b_encoding if a_encoding == base_encoding else a_encoding
    a_text, b_text = values.merge_lines(base_text, a_text, b_text)
    return encoding.encode(a_text), encoding.encode(b_text)


def _changed_by_both(
    path: str, base: bytes | None, a: bytes | None, b: bytes | None
) -> dict[str, bytes]:
    with suppress(BadInput, UnicodeError):
        if parse_fact_path(path):
            return {path: facts.merge_fact_file(base, a, b)}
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
