"""What git knows of facts: the log, earlier values, and differences."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from difflib import unified_diff
from functools import cache
from typing import NamedTuple

from backstory.core.errors import BadInput, NotFound
from backstory.facts import statements
from backstory.facts.format import decode_for_display, parse_fact
from backstory.facts.model import (
    FACT_SUFFIX,
    SUPERSEDED,
    Fact,
    FactFolder,
    make_fact_ref,
    normalize_sentence,
    slug_from_filename,
)
from backstory.facts.store import FactStore
from backstory.redaction.user_text import redact
from backstory.store.git import HEAD, GitCommit, GitRepository, blob_id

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
                    fact = parse_fact(contents[id], shelf.scope, slug_from_filename(name))
                    found.setdefault(name, []).append(FactVersion(time, fact))
        return found

    def iter_versions(self, shelf: FactFolder, name: str) -> Iterator[tuple[bytes, Fact]]:
        """The versions that can be read, the latest first."""
        ids = [one.after for commit in self.commits([shelf], name) for one in commit.changes]
        contents = self.repository.read_blobs(ids)
        for content in (contents[id] for id in ids if id in contents):
            with suppress(BadInput):
                yield content, parse_fact(content, shelf.scope, slug_from_filename(name))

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
                    decode_for_display(side.get(one, b"")).splitlines() for side in (before, after)
                )
                diff = "\n".join(list(unified_diff(was, now, lineterm="", n=2))[2:])
                yield make_fact_change(shelf, one, one in before, one in after, diff)


def _is_only_version(shelf: FactFolder, name: str, chain: list[tuple[str, datetime]]) -> bool:
    first = chain[0][0]
    return len(chain) == 1 and blob_id(shelf.try_read_file(name) or b"", first) == first


# Which versions in git are one fact's, though a person has renamed its file or reused its name.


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
            fact = parse_fact(content, "", "")
            return statements.significant_words(f"{fact.description}\n{fact.body}")
        return statements.significant_words(decode_for_display(content))


# When each fact held, with the values that its slug had before.


_DAWN = datetime.min.replace(tzinfo=UTC)


class FactPeriod(NamedTuple):
    start: datetime | None
    """Its `valid_from`, or else when it was first said. None if only its end is known."""
    end: datetime | None
    fact: Fact


def build_fact_timeline(
    shelves: FactStore, wanted: Sequence[FactFolder], slug: str, as_of: datetime | None
) -> list[FactPeriod]:
    periods: list[FactPeriod] = []
    for shelf in wanted:
        facts = [
            one
            for one in shelves.list_facts([shelf])
            if slug in ("", one.slug) or slug == one.superseded_by or slug in one.supersedes
        ]
        may_look_back = facts and (shelves.is_owner or shelf.scope == shelves.speaker_folder.scope)
        earlier = FactHistory(shelves).earlier_versions(shelf) if may_look_back else {}
        by_slug = {slug_from_filename(name): versions for name, versions in earlier.items()}
        for fact in facts:
            periods += _periods(fact, by_slug.get(fact.slug, []), shelves.ctx.now)
    if as_of:  # One that was put away with no end is not known to have held at any time.
        periods = [
            one
            for one in periods
            if (one.start or _DAWN) <= as_of and (as_of < one.end if one.end else one.fact.is_kept)
        ]
    return sorted(periods, key=lambda one: (one.start or _DAWN, one.end is None, one.fact.ref))


def _goes_on(old: Fact, new: Fact) -> bool:
    starts_again = old.valid_to and new.valid_from and old.valid_to <= new.valid_from
    return (
        normalize_sentence(old.description) == normalize_sentence(new.description)
        and not starts_again
    )


def _periods(fact: Fact, versions: list[FactVersion], now: datetime) -> Iterator[FactPeriod]:
    values: list[FactVersion] = []
    for version in [*versions, FactVersion(now, fact)]:
        if values and _goes_on(values[-1].fact, version.fact):
            values[-1] = values[-1]._replace(fact=version.fact)
        else:
            values.append(
                version
                if values
                else FactVersion(version.fact.created or version.time, version.fact)
            )
    if not versions and fact.time:
        values = [FactVersion(fact.created or fact.time, fact)]
    until, last = None, True
    for time, one in reversed(values):
        start: datetime | None = one.valid_from or time
        end = min(filter(None, (one.valid_to, until)), default=None)
        if not one.valid_from and end and end < time:
            start = None
        # A value that was replaced from its own start was a mistake, and never held.
        if last or not (one.valid_from and end and end <= one.valid_from):
            yield FactPeriod(start, end, one if last else one._replace(status=SUPERSEDED))
        until, last = start or until, False
