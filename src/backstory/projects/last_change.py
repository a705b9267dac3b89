"""Find the file of a checkout that changed last, whoever changed it.

This goes by the files' own times, so a commit changes nothing, and what git ignores does not count.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from backstory.core.errors import BackstoryError
from backstory.projects.checkout import is_checkout
from backstory.projects.git_access import Git, open_checkout
from backstory.projects.trust import IN_REPO_FOLDER

# Clients keep their own notes and permissions here, and write them at any time.
_CLIENT_FOLDERS = (".claude", ".codex", ".gemini", ".qwen", ".pi", ".omp", ".opencode", ".cursor")
_MAX_EDITED_FILES = 200


class FileChange(NamedTuple):
    """A file that was written or deleted. Times are Unix seconds."""

    time: float
    is_present: bool
    path: str


class KnownPaths(NamedTuple):
    """What the caller knows of a checkout's files and folders, and git does not."""

    edited: Sequence[Path]
    """They were there once. Git has no trace of a file that came and went."""
    removed: Sequence[Path]
    """They went before the time in question, whatever has happened in their folders since."""
    skipped: Sequence[Path]
    """They are no part of the work."""


class UnreadableCheckout(BackstoryError):
    """Git cannot list a checkout's files."""


def read_change_times(path: Path) -> tuple[float, float]:
    """Return the two times that a change of a file may set. A deleted file has its folder's.

    The first is when it was written. The second also catches a file that was moved or copied here
    with its old time: it is that of any change on POSIX, and that of its creation on Windows.
    """
    for candidate in (path, *path.parents):
        with suppress(OSError, ValueError):
            status = candidate.lstat()
            return status.st_mtime, status.st_ctime
    return 0, 0


def find_last_change(
    root: Path, since: float, until: float, known: KnownPaths
) -> FileChange | None:
    """Return the latest change under `root` between two times, or None if there is none."""
    skipped = [root / IN_REPO_FOLDER, *known.skipped]
    # `git init` changes the top folder's time, as deleting a file does. It writes this file once.
    description = root / ".git/description"
    created = description.stat().st_mtime if description.is_file() else 0
    changes = []
    for path in _list_files(root, since, known.edited):
        times = [time for time in read_change_times(path) if since < time <= until]
        if not times or any(map(path.is_relative_to, skipped)):
            continue
        is_present = os.path.lexists(path)
        is_newly_gone = max(times) > created and not any(map(path.is_relative_to, known.removed))
        if is_present or is_newly_gone:
            name = path.relative_to(root).as_posix()
            changes.append(FileChange(max(times), is_present, name))
    return max(changes, default=None)


def _list_files(root: Path, since: float, edited: Sequence[Path]) -> Iterator[Path]:
    """Yield the files that git does not ignore, in submodules too, and those that are gone."""
    with open_checkout(str(root)) as git:
        excluded = [f"--exclude={folder}/" for folder in _CLIENT_FOLDERS]
        listing = git("ls-files", "-z", "--cached", "--others", "--exclude-standard", *excluded)
        if listing is None:
            raise UnreadableCheckout(f"git cannot list the files of {root}")
        present = set(listing.split("\0"))
        gone = _list_deleted(git, since) | _list_vanished(git, root, edited)
    for name in present | gone:
        path = root / name
        if not os.path.isdir(path) or path.is_symlink():  # noqa: PTH112 (it never raises)
            yield path
        # A name that ends in a slash is another repository, such as an agent's worktree.
        elif name and not name.endswith("/") and is_checkout(path):
            yield from _list_files(path, since, edited)


def _list_deleted(git: Git, since: float) -> set[str]:
    """Return the files that have left the index since a time, or may have."""
    options = ("--name-only", "-z", "--no-renames", "--diff-filter=D")
    second = int(since) - 1
    listings = (
        git("diff", "--cached", *options),
        git("log", f"--since=@{second}", "--format=", "--no-show-signature", *options),
        git("diff", "--cached", *options, f"HEAD@{{{second}}}", "--"),  # By a reset or a switch.
    )
    return {name for listing in listings for name in (listing or "").split("\0")}


def _list_vanished(git: Git, root: Path, edited: Sequence[Path]) -> set[str]:
    """Return those of the edited files that are gone, less any that git ignores."""
    gone = [path for path in edited if path.is_relative_to(root) and not os.path.lexists(path)]
    names = [path.relative_to(root).as_posix() for path in gone[-_MAX_EDITED_FILES:]]
    names = [name for name in names if name.partition("/")[0] not in _CLIENT_FOLDERS]
    # It fails if none is ignored.
    ignored = git("check-ignore", "--no-index", "--", *names) if names else ""
    return set(names) - set((ignored or "").splitlines())
