"""Compare what two turns did to the lines of their files, to tell that one took the other back."""

from collections import Counter
from collections.abc import Iterable
from functools import cached_property

from backstory.agents.message import Message

FileLine = tuple[str, str]
"""A file's name and one of its lines. The folder is left out, since worktrees differ in it."""


class LineChanges:
    """The net effect of some edits: a line that they add and remove again counts as neither."""

    def __init__(self, messages: Iterable[Message]) -> None:
        self.edits = [item for item in messages if item.role == "edit" and not item.failed]
        self._edits_by_name: dict[str, list[Message]] = {}
        for edit in self.edits:
            self._edits_by_name.setdefault(get_file_name(edit.text), []).append(edit)
        self.file_names = set(self._edits_by_name)
        self._by_name: dict[str, tuple[set[str], set[str]]] = {}

    @cached_property
    def added(self) -> set[FileLine]:
        """The lines that the edits brought in."""
        return {(name, line) for name in self.file_names for line in self._compare(name)[0]}

    @cached_property
    def removed(self) -> set[FileLine]:
        """The lines that the edits took out."""
        return {(name, line) for name in self.file_names for line in self._compare(name)[1]}

    @property
    def size(self) -> int:
        """How many distinct lines were added or removed."""
        return len(self.added) + len(self.removed)

    def measure_rework(self, earlier: "LineChanges") -> float:
        """Return the share of the earlier changes that these alter or reverse, from 0 to 1."""
        # Most turns have no line in common, which their shared files are enough to tell.
        shared = self.file_names & earlier.file_names
        pairs = ((self._compare(name), earlier._compare(name)) for name in shared)
        if not any(now[0] & then[1] or now[1] & then[0] for now, then in pairs):
            return 0.0
        if earlier.added:
            return len(earlier.added & self.removed) / len(earlier.added)
        return len(earlier.removed & self.added) / (len(earlier.removed) or 1)

    def takes_back(self, earlier: "LineChanges") -> bool:
        """Return whether these changes put most things back as they were before the earlier ones.

        New lines that are rewritten, or moved to another file, have not been taken back.
        """
        if self.measure_rework(earlier) <= 0.5:
            return False
        if earlier.removed:
            return 2 * len(earlier.removed & self.added) > len(earlier.removed)
        # A line or two that come and go are mostly there for debugging.
        return len(earlier.added & self.removed) > max(2, 4 * len(self.added))

    def list_main_files(self, limit: int) -> list[str]:
        """Return the names of the files in which most lines changed."""
        counts = Counter({name: sum(map(len, self._compare(name))) for name in self._edits_by_name})
        return [name for name, _ in counts.most_common(limit)]

    def _compare(self, name: str) -> tuple[set[str], set[str]]:
        """Return the lines that a file gained, and those that it lost."""
        if name not in self._by_name:
            edits = self._edits_by_name[name]
            new = _count_lines(edit.output for edit in edits)
            old = _count_lines(edit.replaced for edit in edits)
            gained, lost = new.keys() - old.keys(), old.keys() - new.keys()
            for line in new.keys() & old.keys():
                if new[line] != old[line]:
                    (gained if new[line] > old[line] else lost).add(line)
            self._by_name[name] = gained, lost
        return self._by_name[name]


def get_file_name(path: str) -> str:
    """Return the last part of a POSIX or a Windows path."""
    return path.replace("\\", "/").rpartition("/")[2]


def _count_lines(texts: Iterable[str]) -> Counter[str]:
    """Count the lines of texts without indentation, leaving out blank ones and mere brackets."""
    counts = Counter(map(str.strip, "\n".join(texts).split("\n")))
    for line in [line for line in counts if not line.strip("(){}[];,")]:
        del counts[line]
    return counts
