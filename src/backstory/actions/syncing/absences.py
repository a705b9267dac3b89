"""Files that have left `memory/` without anybody deleting what was in them.

A setting or the trust in a `.backstory/` says where such a file is. Once that is gone, a merge
would take the gap for a deletion, and carry it to every other machine. So these files are left out
of the merge's base, and come back from the other side.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from backstory.actions.syncing.screening import is_among
from backstory.base.errors import BadInput
from backstory.base.redaction.texts import safe
from backstory.transfer.backup.archive import JOURNAL
from backstory.transfer.merging import projects, purged
from backstory.transfer.merging.values import Files
from backstory.work.org import files as org_files


def without_away(base: Files, side: Files, places: Sequence[str]) -> dict[str, bytes]:
    """`base`, less what `side` lacks in these files and folders."""
    renamed = projects.renames(base, side)

    def is_away(path: str) -> bool:
        there = projects.path_after(path, renamed)
        return there not in side and is_among(there, places)

    return {path: text for path, text in base.items() if not is_away(path)}


def without_lost(base: Files, side: Files, notify: Callable[[str], None]) -> dict[str, bytes]:
    """`base`, less each Org file that `side` has lost whole, and what went from beside it."""
    renamed, lost = projects.renames(base, side), dict[str, str]()
    unpurged = purged.without(base, purged.unheard(base, side), lambda _: ())
    for old in _own_org_files(base, renamed):
        if _is_lost(old, unpurged[old], side.get(path := projects.path_after(old, renamed))):
            notify(safe(f"{path} is missing or was started again. That deletes nothing."))
            lost[old] = path
    folders = [path.rpartition("/")[0] for path in lost.values() if path != JOURNAL]
    return without_away({p: text for p, text in base.items() if p not in lost}, side, folders)


def _own_org_files(base: Files, renamed: dict[str, str]) -> Iterator[str]:
    """A project whose whole folder is gone has been deleted."""
    paths = (JOURNAL, *(f"projects/{name}/{name}.org" for name in renamed))
    return (path for path in paths if path in base)


def _is_lost(path: str, before: bytes, now: bytes | None) -> bool:
    """An edit leaves some of the ids, unless it deletes the only entry."""
    if now is None:
        return True
    with suppress(BadInput):
        if now != before and (ids := _ids(path, before)):
            return not ids & (left := _ids(path, now)) and len(ids | left) > 1
    return False


def _ids(path: str, content: bytes) -> set[str]:
    headings = org_files.parsed(Path(path), content).outline.headings
    return {id for one in headings for key in ("WORK_ID", "CAPTURE_ID") if (id := one.get(key))}
