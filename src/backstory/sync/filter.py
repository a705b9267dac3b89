"""Decide which files go into a merge, so that no secret travels and no gap counts as a deletion.

This takes the snapshot of local files, redacts or holds back those with secrets, and refuses a
newer format or clashing paths. It also finds the files that were moved, lost or emptied, so that
the other side can bring them back, and has the names of a backup's members.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from backstory.core.errors import BackstoryError, BadInput, StoreError
from backstory.core.files import is_blank
from backstory.facts import scopes
from backstory.facts.format import fact_secret_warning
from backstory.facts.model import parse_fact_path
from backstory.facts.writer import read_memory_files
from backstory.merge import memory, projects
from backstory.merge.memory import apply_purges, find_unseen_purges
from backstory.merge.values import MemoryFiles
from backstory.org import files
from backstory.org.files import Outline, check_org_writable, parse_org_file
from backstory.projects.model import MEMORY_FORMAT, MEMORY_FORMAT_FILE, PROJECT_FILE
from backstory.projects.request_context import RequestContext
from backstory.redaction.as_typed import with_records
from backstory.redaction.user_text import redact, redact_unless_kept
from backstory.store.git import GitRepository, can_sync
from backstory.tasks.board import Board
from backstory.tasks.store import TaskStore


class LocalSnapshot(NamedTuple):
    """This machine's files for a merge: those on disk, those out of reach, and those to send."""

    files: dict[str, bytes]
    """The files as they are on disk."""
    absent: dict[str, bytes]
    """The files that are kept elsewhere or unreadable just now, as they were last exchanged."""
    outgoing: dict[str, bytes]


def read_syncable_files(ctx: RequestContext) -> dict[str, bytes]:
    """Return the content of each file in `memory/` whose path can be synced, by path."""
    return {
        path: text for path, text in read_memory_files(ctx.environment.memory_dir) if can_sync(path)
    }


def take_local_snapshot(
    ctx: RequestContext, base: MemoryFiles, notify: Callable[[str], None]
) -> LocalSnapshot:
    """Read `memory/`, and work out the version of each file that may be sent.

    A file that is held back stands as it was in `base`, so that it is not taken for deleted.
    """
    memory, files = ctx.environment.memory_dir, read_syncable_files(ctx)
    for path, content in files.items():
        if path.endswith(".org") and b"<<<<<<< " in content:
            check_org_writable(parse_org_file(memory / path, content))
    ignored, absent = GitRepository(memory).ignored_files(), dict(_absent(ctx, base, files))
    offered = {path: text for path, text in files.items() if path not in ignored}
    offered |= {path: base[path] for path in ignored & base.keys()}
    return LocalSnapshot(
        files, absent, filter_secret_files(offered, base, str(memory), notify) | absent
    )


def _absent(
    ctx: RequestContext, base: MemoryFiles, files: MemoryFiles
) -> Iterator[tuple[str, bytes]]:
    """Yield the path and content of each file of `base` that is missing here but not deleted."""
    # A folder that has lost all its files is still a project, unless that has moved.
    renamed = projects.find_project_renames(base, files)
    bare = (
        f"projects/{name}/{PROJECT_FILE}"
        for name in ctx.resolver.project_names
        if name not in renamed
    )
    kept = {
        p: base[p]
        for p in bare
        if p in base and ctx.resolver.get_config(projects.project_name_in_path(p))
    }
    yield from ((path, text) for path, text in kept.items() if path not in files)
    renamed, apart = (
        projects.find_project_renames(base, files := kept | dict(files)),
        list_moved_paths(ctx),
    )
    for old, content in base.items():
        if (path := projects.path_after_rename(old, renamed)) in files:
            continue
        is_still_here = projects.project_name_in_path(old) in ("", *renamed)
        if _may_be_there(ctx.environment.memory_dir / path) or (
            is_still_here and is_under_any(path, apart)
        ):
            yield path, content


def list_moved_paths(ctx: RequestContext) -> list[str]:
    """List the files and folders of `memory/` whose contents this machine keeps elsewhere."""
    resolver, journal = ctx.resolver, "journal.org"
    found = [journal] * (resolver.locations.journal != ctx.environment.memory_dir / journal)
    if resolver.locations.folder:
        found += [
            f"projects/{name}/{name}.org"
            for name in filter(resolver.get_config, resolver.project_names)
        ]
    return found + resolver.folders_moved_to_repos()


def is_under_any(path: str, places: Sequence[str]) -> bool:
    """Return whether a path is one of `places`, or is inside one of them."""
    return f"{path}/".startswith(tuple(f"{one}/" for one in places))


def _may_be_there(path: Path) -> bool:
    """Return whether a file that was not read may still exist.

    It may be unreadable, or behind a link whose target is away. A file whose name differs in case
    does not count.
    """
    try:
        return path.name in os.listdir(path.parent)  # noqa: PTH208
    except (FileNotFoundError, NotADirectoryError):
        return any(one.is_symlink() and not one.exists() for one in path.parents)
    except OSError:
        return True


def list_unsynced_projects(ctx: RequestContext) -> list[str]:
    """List the names of the projects whose Org files are outside `memory/`, and so not synced."""
    found = []
    for name in ctx.resolver.project_names:
        with suppress(BackstoryError):
            path = ctx.resolver.board_path(name)
            found += [name] * (
                path.exists() and not path.is_relative_to(ctx.environment.memory_dir)
            )
    return found


def filter_secret_files(
    files: MemoryFiles, base: MemoryFiles, where: str, notify: Callable[[str], None]
) -> dict[str, bytes]:
    """Return the files without their secrets, and warn of each file that has one.

    An Org file is redacted, since it holds so much else. Any other stays as in `base`, or is left
    out if `base` lacks it. What the files' own records keep as typed is no secret.
    """
    clean = {}
    with with_records(files):
        for path, content in files.items():
            if not has_secret_in_file(path, content):
                clean[path] = content
            elif not has_secret_in_file(path, redacted := _redacted(path, content)):
                notify(
                    redact(f"{where}/{path} seems to hold a secret, so a redacted copy is synced.")
                )
                clean[path] = redacted
            else:
                notify(redact(f"{where}/{path} seems to hold a secret, and is not synced."))
                clean |= {path: base[path]} if path in base else {}
    return clean


def has_secret_in_file(path: str, content: bytes) -> bool:
    """Return whether a file's path or its content seems to hold a secret."""
    return redact_unless_kept(path) != path or bool(fact_secret_warning(Path(path), content))


def _redacted(path: str, content: bytes) -> bytes:
    """Return an Org file's content with secrets redacted, and any other file's unchanged.

    It goes a heading at a time, so that a key with no end cannot swallow the entries after it.
    """
    if path.endswith(".org"):
        with suppress(BadInput):
            file = parse_org_file(Path(path), content)
            parts = [file.outline.preamble, *(one.text for one in file.outline.headings)]
            text = "".join(
                redact_unless_kept(one.rstrip()) + one[len(one.rstrip()) :] for one in parts
            )
            return files.encode_org_file(file, Outline.parse(text))
    return content


def check_remote_format(files: MemoryFiles, source: str) -> None:
    """Raise `StoreError` if the files' format version is unreadable or too new for this release."""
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
    """Raise `StoreError` if one path would be both a file and a folder, in `files` or on disk."""
    folders = {one.as_posix() for path in files for one in Path(path).parents}
    blocked = [one for one in folders if one in files or (memory / one).is_file()]
    if blocked := blocked + [path for path in files if (memory / path).is_dir()]:
        raise StoreError(
            f"{redact(min(blocked))} is a file on one side and a folder on the other. Rename one."
        )


HISTORY_MEMBER, BUNDLE_MEMBER, SETTINGS_MEMBER, JOURNAL_MEMBER = (
    "history.db",
    "memory.bundle",
    "config.toml",
    "journal.org",
)


# Files that have left `memory/`, or have been emptied, without anybody deleting what was in them.
#
# A setting or the trust in a `.backstory/` says where such a file is. Once that is gone, a merge
# would take the gap for a deletion, and carry it to every other machine. So these files are left
# out of the merge's base, and come back from the other side.


def drop_moved_files(
    base: MemoryFiles, side: MemoryFiles, places: Sequence[str]
) -> dict[str, bytes]:
    """Return `base` without the files that `side` lacks at or under the paths in `places`."""
    renamed = projects.find_project_renames(base, side)

    def is_away(path: str) -> bool:
        there = projects.path_after_rename(path, renamed)
        return there not in side and is_under_any(there, places)

    return {path: text for path, text in base.items() if not is_away(path)}


def drop_lost_files(
    base: MemoryFiles, side: MemoryFiles, notify: Callable[[str], None]
) -> dict[str, bytes]:
    """Return `base` without the Org files that `side` has lost whole, and warn of each.

    Whatever else `side` lacks in the folders of those projects is dropped too.
    """
    renamed, lost = projects.find_project_renames(base, side), dict[str, str]()
    unpurged = apply_purges(base, find_unseen_purges(base, side), lambda _: ())
    for old in _own_org_files(base, renamed):
        if _is_lost(old, unpurged[old], side.get(path := projects.path_after_rename(old, renamed))):
            notify(redact(f"{path} is missing or was started again. That deletes nothing."))
            lost[old] = path
    folders = [path.rpartition("/")[0] for path in lost.values() if path != JOURNAL_MEMBER]
    return drop_moved_files({p: text for p, text in base.items() if p not in lost}, side, folders)


def restore_emptied_files(
    base: MemoryFiles, side: MemoryFiles, notify: Callable[[str], None]
) -> dict[str, bytes]:
    """Return `side` with the content from `base` for each file that was emptied, and warn of it.

    This covers facts, the format file and `project.toml`, which is also restored if it is missing.
    """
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
    """Return `merged`, with the last `synced` version merged into each file that fills a gap.

    A gap is a file that was moved, lost or emptied here. A backup or another remote may fill it
    with an older version. On disk, the next sync would take that for an edit which has undone all
    that came later.
    """
    pairs = projects.pair_projects(
        projects.list_project_versions(synced), projects.list_project_versions(merged)
    )
    keys = {
        scopes.project_scope(old): [*map(scopes.project_scope, p.ids)] for old, p in pairs.items()
    }
    news = find_unseen_purges(synced, merged)
    synced = apply_purges(synced, news, lambda scope: keys.get(scope, [scope]))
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
    """Yield the paths in `base` of the journal and of the Org file of each project in `renamed`.

    A project whose whole folder is gone has been deleted, and is not in `renamed`.
    """
    paths = (JOURNAL_MEMBER, *(f"projects/{name}/{name}.org" for name in renamed))
    return (path for path in paths if path in base)


def _is_lost(path: str, before: bytes, now: bytes | None) -> bool:
    """Return whether an Org file is missing, emptied or started again, rather than edited.

    An edit leaves some of the entries, unless it deletes or retitles the only one.
    """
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
    """Return whether any of these (id, title) entries has no id."""
    return any(not id for id, _ in entries)


def _entries(path: str, content: bytes) -> Iterator[tuple[str, str]]:
    """Yield the id and the title of each entry in an Org file, with "" for a missing id.

    An entry with no id is recognised by its state, or by having text and no children.
    """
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


def files_only_in_last_sync(task_store: TaskStore) -> dict[str, bytes]:
    """Return the files of the last sync that `memory/` now lacks, or has with other content.

    The next sync may bring them back.
    """
    from backstory.store.git import read_last_synced

    if not (synced := read_last_synced(GitRepository(task_store.environment.memory_dir))):
        return {}
    renamed = projects.find_project_renames(synced, here := read_syncable_files(task_store))
    moved = {projects.path_after_rename(path, renamed): text for path, text in synced.items()}
    return {path: text for path, text in moved.items() if here.get(path) != text}
