"""Hold the states that this machine has exchanged, and choose the base of a merge among them.

Each push and each backup gives a state a random name, and lists the names of all the states that
it includes: its ancestry. The base of a merge is the latest held state that both sides include.
So it is right for any remote, a remote that was set back, and a backup. Since only a tombstone
deletes, a base that is too old costs no more than a conflict to settle.

The states are commits in the repository of `memory/`, so a purge erases from them too.
"""

import os
import re
from collections.abc import Iterable, Sequence
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from backstory.merge.conflicts import list_merge_conflicts
from backstory.merge.memory import merge_memory
from backstory.merge.values import MemoryFiles
from backstory.records.rewrite import STATE_MESSAGE
from backstory.records.snapshot import interpret_files
from backstory.store.git import GitRepository, can_sync
from backstory.store.redo import FileWrite

STATES_REF = "refs/sync/states"
ANCESTRY_FILE = ".pushes"
"""Lists a state's ancestry, a name on each line and its own last. A remote's branch has one too."""
_PUSH_NAME_BYTES = 6
_MAX_DEPTH = 3  # Two remotes that are used in turn make bases of bases without end.


class State(NamedTuple):
    """The files of `memory/` as they were once exchanged, with their ancestry."""

    ancestry: Sequence[str]
    files: MemoryFiles


def new_push_name() -> str:
    """Return a random name for a push. It outlasts a purge, which the id of a commit does not."""
    return os.urandom(_PUSH_NAME_BYTES).hex()


def is_push_name(name: str) -> bool:
    """Return whether a state's name is that of a push. A backup's is longer."""
    return len(name) == 2 * _PUSH_NAME_BYTES


def parse_ancestry(content: bytes) -> list[str]:
    """Return the names in an ancestry's file, the oldest first."""
    return re.findall(r"(?m)^[0-9a-f]{12,64}$", content.decode(errors="replace"))


def format_ancestry(names: Iterable[str]) -> bytes:
    """Return the content of an ancestry's file."""
    return "".join(f"{name}\n" for name in dict.fromkeys(names)).encode()


class Bases:
    """The held states of one `memory/`, and the ancestry of its present files."""

    def __init__(self, repository: GitRepository) -> None:
        self._repository = repository

    @property
    def ancestry(self) -> list[str]:
        """The names of all the states that the files here include."""
        return parse_ancestry(self._read_ancestry_file() or b"")

    def extend_ancestry(self, names: Iterable[str]) -> FileWrite:
        """Return the write which records that the files here include these states too."""
        content = format_ancestry([*self.ancestry, *names])
        return FileWrite(self._ancestry_file, self._read_ancestry_file(), content)

    def hold(self, states: Sequence[State], now: datetime) -> None:
        """Commit these states. One serves as a base only once it is in the ancestry here."""
        trees = [
            (STATE_MESSAGE + ancestry[-1], {**files, ANCESTRY_FILE: format_ancestry(ancestry)})
            for ancestry, files in states
        ]
        self._repository.commit_trees(STATES_REF, trees, now)

    def choose(self, shared: set[str], theirs: "Bases | None" = None, depth: int = 0) -> State:
        """Return the base for two sides that both include the `shared` states. It may be empty.

        If several states are each later in some way, they are merged, as git does with commits.
        `theirs` may hold states that are not held here.
        """
        base = State([], {})
        left = set(shared)
        for holder in filter(None, (self, theirs)):
            for name, commit in holder._list_states() if left else ():
                if name not in left:
                    continue
                state = holder._read_state(commit)
                left -= {name, *state.ancestry}
                if not set(base.ancestry) - set(state.ancestry):
                    base = state
                elif depth < _MAX_DEPTH:
                    common = self.choose({*base.ancestry} & {*state.ancestry}, theirs, depth + 1)
                    was, a, b = (interpret_files(s.files, {})[0] for s in (common, base, state))
                    base = State([*state.ancestry, *base.ancestry], _merge_bases(was, a, b))
        return base

    @property
    def _ancestry_file(self) -> Path:
        """The file is in git's own folder, so that it is lost only if the states are."""
        git_dir = self._repository.git_dir
        if git_dir.is_file():
            git_dir = Path(os.fsdecode(self._repository.git("rev-parse", "--git-dir").strip()))
        return git_dir / "backstory-ancestry"

    def _read_ancestry_file(self) -> bytes | None:
        """Return the content of the ancestry's file, or None if there is none."""
        path = self._ancestry_file
        return path.read_bytes() if path.exists() else None

    def _list_states(self) -> list[tuple[str, str]]:
        """List the name and the commit of each held state, the latest first."""
        output = self._repository.git("log", "--format=%H %s", STATES_REF, "--", may_fail=True)
        rows = (line.split() for line in output.decode(errors="replace").splitlines())
        return [(row[-1], row[0]) for row in rows]

    def _read_state(self, commit: str) -> State:
        """Return the state that a commit holds."""
        tree = self._repository.read_tree(commit)
        files = {path: content for path, content in tree.items() if can_sync(path)}
        return State(parse_ancestry(tree.get(ANCESTRY_FILE, b"")), files)


def _merge_bases(common: MemoryFiles, a: MemoryFiles, b: MemoryFiles) -> dict[str, bytes]:
    """Merge two bases into one. A file in which they conflict stays as `common` has it.

    A base that took one side of a conflict would make the other side look like a later change.
    """
    merged = merge_memory(common, a, b)
    known = {conflict.id for side in (a, b) for conflict in list_merge_conflicts(side)}
    disputed = {c.path for c in list_merge_conflicts(merged) if c.id not in known}
    settled = {path: content for path, content in merged.items() if path not in disputed}
    return settled | {path: common[path] for path in disputed if path in common}
