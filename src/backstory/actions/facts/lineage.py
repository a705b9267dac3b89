"""Which versions in git are one fact's, though a person has renamed its file or reused its name."""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

from backstory.base.errors import BadInput
from backstory.base.versions.repository import GitCommit
from backstory.facts import document, statements

_CREATED = re.compile(rb"(?mi)^created:[ \t]*(\S+)")
_SHARED_WORDS = 0.5


@dataclass(eq=False)
class VersionChain:
    """The versions that one fact had under one path. Commits are counted from the oldest."""

    path: str
    blob_ids: list[str]
    start: int
    end: int | None = None
    """None while the file is there."""


class FactLineage:
    def __init__(
        self, commits: Sequence[GitCommit], contents: Mapping[str, bytes], present: Collection[str]
    ) -> None:
        """`commits` has the oldest first. Its last stands for what is not committed yet."""
        self._contents, self._runs = contents, list[VersionChain]()
        self._words = cache(self._words_of)
        going: dict[str, VersionChain] = {}
        for number, commit in enumerate(commits):
            for path, _, id in commit.changes:
                if (run := going.get(path)) and (not id or self._is_another(run.blob_ids[-1], id)):
                    going.pop(path).end = number
                if id and path in going:
                    going[path].blob_ids.append(id)
                elif id:
                    going[path] = VersionChain(path, [id], number)
                    self._runs.append(going[path])
        for run in going.values():
            run.end = None if run.path in present else len(commits) - 1

    def find_chains(self, names: Sequence[Collection[str]]) -> list[VersionChain]:
        """`names` has, for each file, its path under each name that its project has had.

        An earlier fact of that name counts too, unless it lives on under another.
        """
        found: list[VersionChain] = []
        for paths in names:
            own = [run for run in self._runs if run.path in paths]
            others = [run for run in self._runs if run.path not in paths]
            found += [
                run
                for run in own
                if run is own[-1] or not any(self._became(run, other) for other in others)
            ]
        for run in found:  # It grows on the way.
            found += [one for one in self._runs if one not in found and self._became(one, run)]
        return found

    def _became(self, old: VersionChain, new: VersionChain) -> bool:
        """It takes two signs, since facts are short, and several may be saved in one second."""
        if old.end is None or old.start >= new.start:
            return False
        last, first = old.blob_ids[-1], new.blob_ids[0]
        signs = (
            bool(self._created(last)) and self._created(last) == self._created(first),
            old.end == new.start,
            last == first and old.path.rpartition("/")[0] == new.path.rpartition("/")[0],
        )
        if not any(signs) or not (before := self._words(last)) or not (after := self._words(first)):
            return False
        is_alike = len(before & after) >= _SHARED_WORDS * max(len(before), len(after))
        return sum(signs) + is_alike >= 2 and bool(before & after)

    def _is_another(self, old: str, new: str) -> bool:
        return len({self._created(old), self._created(new)} - {b""}) == 2

    def _created(self, id: str) -> bytes:
        return found[1] if (found := _CREATED.search(self._contents.get(id, b""))) else b""

    def _words_of(self, id: str) -> set[str]:
        content = self._contents.get(id, b"")
        with suppress(BadInput):
            fact = document.parse_fact(content, "", "")
            return statements.significant_words(f"{fact.description}\n{fact.body}")
        return statements.significant_words(document.decode_for_display(content))
