"""Files that have left `memory/`, or have been emptied, without anybody deleting what was in them.

A setting or the trust in a `.backstory/` says where such a file is. Once that is gone, a merge
would take the gap for a deletion, and carry it to every other machine. So these files are left out
of the merge's base, and come back from the other side.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path

from backstory.actions.syncing.screening import LocalSnapshot, is_under_any
from backstory.base.errors import BadInput
from backstory.base.files import is_blank
from backstory.base.redaction.texts import redact
from backstory.facts import scopes
from backstory.facts.shelf import parse_fact_path
from backstory.projects.declared import MEMORY_FORMAT_FILE, PROJECT_FILE
from backstory.transfer.backup.archive import JOURNAL_MEMBER
from backstory.transfer.merging import memory, projects, purged
from backstory.transfer.merging.values import MemoryFiles
from backstory.work.board import Board
from backstory.work.org import files


def drop_moved_files(
    base: MemoryFiles, side: MemoryFiles, places: Sequence[str]
) -> dict[str, bytes]:
    """`base`, less what `side` lacks in these files and folders."""
    renamed = projects.find_project_renames(base, side)

    def is_away(path: str) -> bool:
        there = projects.path_after_rename(path, renamed)
        return there not in side and is_under_any(there, places)

    return {path: text for path, text in base.items() if not is_away(path)}


def drop_lost_files(
    base: MemoryFiles, side: MemoryFiles, notify: Callable[[str], None]
) -> dict[str, bytes]:
    """`base`, less each Org file that `side` has lost whole, and what went from beside it."""
    renamed, lost = projects.find_project_renames(base, side), dict[str, str]()
    unpurged = purged.apply_purges(base, purged.find_unseen_purges(base, side), lambda _: ())
    for old in _own_org_files(base, renamed):
        if _is_lost(old, unpurged[old], side.get(path := projects.path_after_rename(old, renamed))):
            notify(redact(f"{path} is missing or was started again. That deletes nothing."))
            lost[old] = path
    folders = [path.rpartition("/")[0] for path in lost.values() if path != JOURNAL_MEMBER]
    return drop_moved_files({p: text for p, text in base.items() if p not in lost}, side, folders)


def restore_emptied_files(
    base: MemoryFiles, side: MemoryFiles, notify: Callable[[str], None]
) -> dict[str, bytes]:
    """`side`, with what `base` has for an emptied fact, and for a lost `project.toml`."""
    renamed, whole = projects.find_project_renames(base, side), dict(side)
    for old, content in base.items():
        path, project = projects.path_after_rename(old, renamed), projects.project_name_in_path(old)
        if old == f"projects/{project}/{PROJECT_FILE}":
            is_needed = project in renamed
        else:
            is_needed = path in side and bool(path == MEMORY_FORMAT_FILE or parse_fact_path(path))
        if is_needed and is_blank(side.get(path, b"")) and not is_blank(content):
            notify(redact(f"{path} is missing or empty. That deletes nothing."))
            whole[path] = content
    return whole


def refill_gaps(
    merged: MemoryFiles,
    base: MemoryFiles,
    synced: MemoryFiles,
    local: LocalSnapshot,
    apart: Sequence[str],
) -> dict[str, bytes]:
    """`merged`, with no less in a gap that it fills than was last `synced`.

    A backup or another remote may have an older version. On disk, the next sync would take that
    for an edit which has undone all that came later.
    """
    pairs = projects.pair_projects(
        projects.list_project_versions(synced), projects.list_project_versions(merged)
    )
    keys = {
        scopes.project_scope(old): [*map(scopes.project_scope, p.ids)] for old, p in pairs.items()
    }
    news = purged.find_unseen_purges(synced, merged)
    synced = purged.apply_purges(synced, news, lambda scope: keys.get(scope, [scope]))
    ours, whole = local.outgoing, dict(merged)
    in_merged, in_base, in_ours = (
        projects.find_project_renames(synced, one) for one in (merged, base, ours)
    )
    on_disk = {p: text for p, text in local.files.items() if not is_blank(text)}
    on_disk |= {p: text for p, text in local.absent.items() if p.endswith(PROJECT_FILE)}
    present = drop_lost_files(drop_moved_files(synced, on_disk, apart), on_disk, lambda _: None)
    emptied = {p for p in synced if p in local.files and p not in on_disk}
    for old in sorted(synced.keys() - present.keys() | emptied):
        path = projects.path_after_rename(old, in_merged)
        is_filled = merged.get(path) not in (
            None,
            ours.get(projects.path_after_rename(old, in_ours)),
        )
        if is_filled and base.get(projects.path_after_rename(old, in_base)) != synced[old]:
            whole |= memory.merge_memory_file(path, None, merged[path], synced[old])
    return whole


def _own_org_files(base: MemoryFiles, renamed: dict[str, str]) -> Iterator[str]:
    """A project whose whole folder is gone has been deleted."""
    paths = (JOURNAL_MEMBER, *(f"projects/{name}/{name}.org" for name in renamed))
    return (path for path in paths if path in base)


def _is_lost(path: str, before: bytes, now: bytes | None) -> bool:
    """An edit leaves some of the entries, unless it deletes or retitles the only one."""
    if now is None or (is_blank(now) and not is_blank(before)):
        return True
    with suppress(BadInput):
        if now != before and (had := {*_entries(path, before)}):
            left, names = {*_entries(path, now)}, {id or title for id, title in had}
            if len(names) == 1 and (not left or _has_unnamed(had) & _has_unnamed(left)):
                return False
            board = Board(Path(path).stem, files.parse_org_file(Path(path), before))
            names |= {*board.tasks, *board.captures}  # One with no id gets it at its next change.
            return all(names.isdisjoint(one) for one in left)
    return False


def _has_unnamed(entries: set[tuple[str, str]]) -> bool:
    return any(not id for id, _ in entries)


def _entries(path: str, content: bytes) -> Iterator[tuple[str, str]]:
    """Ids and titles. One with no id is known by its state, or by having text and no children."""
    headings, inside = files.parse_org_file(Path(path), content).outline.headings, 0
    for one, following in zip_longest(headings, headings[1:]):
        inside = inside if one.level > inside else 0
        ids = [id for key in ("WORK_ID", "CAPTURE_ID") if (id := one.get_property(key))]
        if ids:
            inside = inside or one.level
            yield from ((id, one.title) for id in ids)
        elif not inside and one.level > 1:
            is_parent = following and following.level > one.level
            if one.keyword or ("\n" in one.text.strip() and not is_parent):
                yield "", one.title
