"""Tasks that were archived in Emacs: moved to another file or heading, or tagged ARCHIVE.

They are finished tasks that can be read and depended on. Backstory never changes them.
"""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from backstory.core.errors import BackstoryError
from backstory.core.files import decode_with_encoding
from backstory.org.files import load_org_file, org_checksum, read_org_bytes
from backstory.org.heading import Heading
from backstory.projects.trust import IN_REPO_FOLDER, is_within_repo
from backstory.tasks import ids
from backstory.tasks.board import Board, make_id_seed
from backstory.tasks.entries import OrgTask

_DEFAULT_LOCATION = "%s_archive"  # The file's part of Org's `org-archive-location`.
_LOCATION = re.compile(r"(?i)\n[ \t]*(?:#\+ARCHIVE:|:ARCHIVE:|#\+PROPERTY: +ARCHIVE )(.*?)::")
_SUFFIXES = (".org", ".org_archive")


def list_archive_files(board_path: Path, home: Path | None = None) -> list[Path]:
    """Return the files, of those that exist, to which Emacs archives the tasks of this board.

    That is `NAME.org_archive`, and any Org file that the board names in `#+ARCHIVE:` or an ARCHIVE
    property. Without `home`, only files below the board's folder are listed. A board that came
    with a clone never leads out of its repository.
    """
    folder = board_path.parent
    root = folder if home is None else folder.parent if folder.name == IN_REPO_FOLDER else None
    paths = []
    for location in (_DEFAULT_LOCATION, *_read_locations(board_path)):
        name = location.replace("%s", board_path.name)
        named = home / name[2:] if home and name.startswith("~/") else folder / name
        path = Path(os.path.normpath(named))
        if path == board_path or not os.path.isfile(path):  # noqa: PTH113 (it never raises)
            continue
        if path.resolve().suffix in _SUFFIXES and (not root or is_within_repo(path, root)):
            paths.append(path)
    return list(dict.fromkeys(paths))


def archive_checksum(paths: Sequence[Path]) -> str:
    """Return a text that changes when one of these files does, and is empty if there are none."""
    checksums = []
    for path in paths:
        with suppress(BackstoryError):  # `read_archived_tasks` reports it.
            checksums.append(f" {org_checksum(read_org_bytes(path))}")
    return "".join(checksums)


def read_archived_tasks(
    board: Board, paths: Sequence[Path], report: Callable[[str], None]
) -> dict[str, OrgTask]:
    """Return a board's archived tasks by id, from its own file and from the archives at `paths`.

    A task that is also on the board is left out. A file that cannot be read goes to `report`.
    """
    found = [
        (tree, board.file.path)
        for subtree in board.archived_subtrees
        for tree in _iter_task_trees(subtree, "")
    ]
    for path in paths:
        try:
            outline = load_org_file(path).outline
        except BackstoryError as error:
            report(f"Archived tasks were not read: {error}")
            continue
        # Emacs does not copy the `#+TODO:` line to the archive.
        keywords = {**outline.keywords, **board.outline.keywords}
        headings = [Heading(heading.text, keywords) for heading in outline.headings]
        is_shared = not path.name.startswith(board.file.path.name)
        origin = board.file.path.name if is_shared else ""
        found += [(tree, path) for tree in _iter_task_trees(headings, origin)]
    stored_ids = [tree[0].get_property("WORK_ID") for tree, _ in found]
    derived_ids = ids.DerivedIds({*board.tasks, *board.captures, *stored_ids})
    tasks = {}
    for id, (tree, path) in zip(stored_ids, found, strict=True):
        id = id or derived_ids.generate(make_id_seed(board.project, OrgTask.KIND, tree[0].title))
        if id not in board.tasks:
            tasks[id] = OrgTask(id, tree, board.project, archive=path)
    return tasks


def _read_locations(board_path: Path) -> list[str]:
    """Return the file's part of each archive location that a board names."""
    with suppress(BackstoryError):  # Reading the board itself reports that.
        text, _ = decode_with_encoding(read_org_bytes(board_path) or b"", board_path)
        if "::" in text:  # This spares most boards the search.
            return [location.strip() for location in _LOCATION.findall(f"\n{text}")]
    return []


def _iter_task_trees(headings: Sequence[Heading], origin: str) -> Iterator[Sequence[Heading]]:
    """Yield the subtree of each outermost heading with a state, other than archived steps.

    With an `origin`, only those are yielded that Emacs moved here from a file of that name.
    """
    start = 0
    ours_until = 0 if origin else len(headings)
    while start < len(headings):
        heading = headings[start]
        end = start + 1
        while end < len(headings) and headings[end].level > heading.level:
            end += 1
        if origin and re.split(r"[/\\]", heading.get_property("ARCHIVE_FILE"))[-1] == origin:
            ours_until = max(ours_until, end)
        if not (heading.keyword or heading.is_commented):
            end = start + 1  # It may be a date, or may group the tasks below it.
        elif start < ours_until and not (heading.is_commented or heading.get_property("STEP_ID")):
            yield headings[start:end]
        start = end
