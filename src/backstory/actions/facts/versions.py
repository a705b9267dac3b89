"""What git knows of facts: the log, earlier values, and differences."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from difflib import unified_diff
from typing import NamedTuple

from backstory.actions.facts.shelves import FactStore
from backstory.base.errors import BadInput, NotFound
from backstory.base.redaction.texts import redact
from backstory.base.versions.repository import HEAD, GitCommit, GitRepository, blob_id
from backstory.facts import document
from backstory.facts.fact import Fact, make_fact_ref
from backstory.facts.shelf import FACT_SUFFIX, FactFolder, slug_from_filename

_SHORT = 10


class FactChange(NamedTuple):
    ref: str
    change: str
    """`added`, `modified` or `removed`."""
    diff: str = ""


class FactRevision(NamedTuple):
    commit: str
    time: datetime
    message: str
    changes: list[FactChange]


class FactVersion(NamedTuple):
    time: datetime
    fact: Fact


def make_fact_change(
    shelf: FactFolder, name: str, before: object, after: object, diff: str = ""
) -> FactChange:
    how = "modified" if before and after else "added" if after else "removed"
    return FactChange(redact(make_fact_ref(shelf.scope, slug_from_filename(name))), how, diff)


class FactHistory:
    def __init__(self, shelves: FactStore) -> None:
        self._shelves = shelves
        self.repository = GitRepository(shelves.ctx.environment.memory_dir)

    def commits(
        self, shelves: Sequence[FactFolder], name: str = "", limit: int | None = None
    ) -> list[GitCommit]:
        """A project that has moved into its repository has earlier versions on the main branch."""
        paths = [f"{folder}/{name}" for shelf in shelves for folder in shelf.git_folders]
        return self.repository.log(list({HEAD, *(one.branch for one in shelves)}), paths, limit)

    def find_former_file(self, shelf: FactFolder, slug: str) -> str | None:
        """The name of a file that is only in the history."""
        names = (
            shelf.filename_from_git_path(one.path)
            for commit in self.commits([shelf])
            for one in commit.changes
        )
        return next(
            (one for one in names if one and one.casefold() == (slug + FACT_SUFFIX).casefold()),
            None,
        )

    def log(
        self, shelves: Sequence[FactFolder], name: str, limit: int | None
    ) -> list[FactRevision]:
        revisions = []
        for commit in self.commits(shelves, name, limit):
            sides: dict[tuple[int, str], list[str]] = {}
            for change in commit.changes:  # A project's rename has each file under two paths.
                for number, shelf in enumerate(shelves):
                    if found := shelf.filename_from_git_path(change.path):
                        old, new = sides.get((number, found), ["", ""])
                        sides[number, found] = [old or change.before, new or change.after]
            changes = [
                make_fact_change(shelves[at], n, *ids)
                for (at, n), ids in sides.items()
                if ids[0] != ids[1]
            ]
            # The owner may have written the message, about more than this speaker's facts.
            message = redact(commit.message) if self._shelves.is_owner else ""
            revisions += [FactRevision(commit.id[:_SHORT], commit.time, message, changes)] * bool(
                changes
            )
        return revisions

    def earlier_versions(self, shelf: FactFolder) -> dict[str, list[FactVersion]]:
        """By name, the oldest first, for each file that has changed or gone."""
        chains: dict[str, list[tuple[str, datetime]]] = {}
        for commit in reversed(self.commits([shelf])):
            for change in commit.changes:
                if (name := shelf.filename_from_git_path(change.path)) and change.after:
                    chain = chains.setdefault(name, [])
                    if not chain or chain[-1][0] != change.after:
                        chain.append((change.after, commit.time))
        chains = {n: chain for n, chain in chains.items() if not _is_only_version(shelf, n, chain)}
        contents = self.repository.read_blobs(id for chain in chains.values() for id, _ in chain)
        found: dict[str, list[FactVersion]] = {}
        for name, chain in chains.items():
            for id, time in chain:
                with suppress(BadInput, KeyError):
                    fact = document.parse_fact(contents[id], shelf.scope, slug_from_filename(name))
                    found.setdefault(name, []).append(FactVersion(time, fact))
        return found

    def iter_versions(self, shelf: FactFolder, name: str) -> Iterator[tuple[bytes, Fact]]:
        """The versions that can be read, the latest first."""
        ids = [one.after for commit in self.commits([shelf], name) for one in commit.changes]
        contents = self.repository.read_blobs(ids)
        for content in (contents[id] for id in ids if id in contents):
            with suppress(BadInput):
                yield content, document.parse_fact(content, shelf.scope, slug_from_filename(name))

    def resolve(self, revision: str) -> str:
        """Git can also look for a commit by its message, which a guest may not read."""
        is_plain = re.fullmatch(r"(?:[0-9a-fA-F]+|HEAD)(?:[~^]\d*)*", revision)
        return self.repository.resolve(revision) if is_plain or self._shelves.is_owner else ""

    def require_commit(self, revision: str) -> str:
        if not (commit := self.resolve(revision)):
            raise NotFound(f"No commit is named {revision!r}. `backstory fact log` lists them.")
        return commit

    def files_at(self, shelf: FactFolder, commit: str | None, name: str = "") -> dict[str, bytes]:
        """The shelf's files, or one of them, at a commit. None stands for the folder as it is."""
        if commit is None:
            return {
                one: text
                for one in ([name] if name else shelf.list_filenames())
                if (text := shelf.try_read_file(one)) is not None
            }
        listed = self.repository.list_blobs(
            commit, [f"{folder}/{name}" for folder in shelf.git_folders]
        )
        contents = self.repository.read_blobs(listed.values())
        # Until a project's rename is committed, its old folder is there too, and out of date.
        paths = sorted(listed, key=lambda path: path.startswith(f"{shelf.git_folders[0]}/"))
        return {
            found: contents[listed[path]]
            for path in paths
            if (found := shelf.filename_from_git_path(path))
        }

    def folders_with_commit(self, shelves: Sequence[FactFolder], commit: str) -> list[FactFolder]:
        """A commit says nothing of the shelves that are on another branch."""
        lines = {
            one
            for one in {shelf.branch for shelf in shelves}
            if self.repository.descends_from(one, commit)
        }
        return [shelf for shelf in shelves if shelf.branch in lines]

    def diff(
        self, shelves: Sequence[FactFolder], name: str, base: str | None, head: str | None
    ) -> list[FactChange]:
        """With no commits named: what is not committed, or else the last change."""
        if base is None and head is None:
            tips = {
                one: self.repository.resolve(one) for one in {shelf.branch for shelf in shelves}
            }
            unsaved = [
                one
                for shelf in shelves
                for one in self._between(shelf, name, tips[shelf.branch], None)
            ]
            last = [] if unsaved else self.log(shelves, name, 20)
            if not last:
                return unsaved
            head = last[0].commit
        new = None if head is None else self.require_commit(head)
        old = self.repository.resolve(f"{new}^") if base is None else self.require_commit(base)
        wanted = shelves if name else self.folders_with_commit(shelves, new or old)
        return [one for shelf in wanted for one in self._between(shelf, name, old, new)]

    def _between(
        self, shelf: FactFolder, name: str, old: str, new: str | None
    ) -> Iterator[FactChange]:
        before, after = self.files_at(shelf, old, name), self.files_at(shelf, new, name)
        for one in sorted(before.keys() | after.keys()):
            if before.get(one) != after.get(one):
                was, now = (
                    document.decode_for_display(side.get(one, b"")).splitlines()
                    for side in (before, after)
                )
                diff = "\n".join(list(unified_diff(was, now, lineterm="", n=2))[2:])
                yield make_fact_change(shelf, one, one in before, one in after, diff)


def _is_only_version(shelf: FactFolder, name: str, chain: list[tuple[str, datetime]]) -> bool:
    first = chain[0][0]
    return len(chain) == 1 and blob_id(shelf.try_read_file(name) or b"", first) == first
