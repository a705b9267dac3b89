"""Look on disk for changes that came after a check, which a person or a script may have made."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from backstory.agents.message import Message
from backstory.core.text import shorten_line
from backstory.history.analysis.errors import find_runs
from backstory.history.analysis.paths import to_absolute_path
from backstory.history.analysis.shell import split_words
from backstory.projects.checkout import inspect_checkout
from backstory.projects.last_change import (
    FileChange,
    KnownPaths,
    UnreadableCheckout,
    find_last_change,
)
from backstory.tasks.board import Board
from backstory.tasks.store import TaskStore

# A file with a time further ahead than this has a wrong one, and would outdate every check.
_MAX_SECONDS_AHEAD = 60


class LaterChanges:
    """The changes in the checkouts in which a task's checks ran."""

    def __init__(self, store: TaskStore, board: Board, messages: Sequence[Message]) -> None:
        self._store = store
        self._board = board
        self._messages = messages
        # By checkout: from when it has been looked through, and its last change.
        self._searched: dict[Path, tuple[float, FileChange | None]] = {}

    def describe(self, folder: str, time: int) -> str:
        """Say what has changed in a folder's checkout since a time, or return "" if nothing has."""
        root = self._find_root(folder)
        if root is None:
            return ""
        since = time / 1000
        if root not in self._searched or since < self._searched[root][0]:
            try:
                self._searched[root] = (since, self._search(root, since))
            except UnreadableCheckout:
                return "git cannot tell whether files have changed since"
        _, change = self._searched[root]
        if not change or change.time <= since:
            return ""
        verb = "changed" if change.is_present else "deleted"
        return f"{shorten_line(change.path, 120)} was {verb} after it"

    def _find_root(self, folder: str) -> Path | None:
        """Return the top of a folder's checkout. If it has none, or is gone, use the project's."""
        home = self._store.environment.home
        checkout = inspect_checkout(folder, home)
        if not checkout.root:
            checkout = self._store.resolver.find_checkout(self._board.project) or checkout
        root = Path(os.path.realpath(checkout.root or checkout.cwd))
        # In a home folder, some program is always writing.
        return root if root.is_dir() and not home.resolve().is_relative_to(root) else None

    def _search(self, root: Path, since: float) -> FileChange | None:
        """Return a checkout's last change after a time, leaving out Backstory's own files."""
        store = self._store
        own = [store.environment.data_dir, store.environment.cache_dir]
        own += [self._board.file.path, store.resolver.locations.journal]
        skipped = [path for path in map(Path.resolve, own) if not root.is_relative_to(path)]
        edited: dict[Path, None] = {}
        removed: set[Path] = set()
        for message in self._messages:
            if message.role == "edit" and not message.failed:
                path = _resolve(message.text, message.cwd)
                edited[path] = None
                removed -= {path, *path.parents}
            elif message.time <= since * 1000:
                removed.update(_list_removed(message))
        until = store.now.timestamp() + _MAX_SECONDS_AHEAD
        return find_last_change(root, since, until, KnownPaths([*edited], [*removed], skipped))


def _list_removed(message: Message) -> Iterator[Path]:
    """Yield the paths that a command deleted or moved away."""
    for run in [] if message.failed else find_runs(message):
        program, *arguments = split_words(run.step.program.removeprefix("git ")) or [""]
        if program in ("rm", "mv"):
            names = [word.strip("\"'") for word in arguments if not word.startswith("-")]
            folder = to_absolute_path(run.folder or ".", message.cwd)
            yield from (_resolve(name, folder) for name in names[: -1 if program == "mv" else None])


def _resolve(path: str, cwd: str) -> Path:
    """Return the real path of one that a transcript names."""
    return Path(os.path.realpath(to_absolute_path(path or ".", cwd)))
