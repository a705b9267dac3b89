"""Read the history of facts from git: the log, diffs, renames, and when each value held."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from difflib import unified_diff
from typing import NamedTuple

from backstory.core.errors import BadInput, NotFound
from backstory.facts.format import decode_for_display, parse_fact
from backstory.facts.model import (
    FACT_SUFFIX,
    SUPERSEDED,
    Fact,
    FactFolder,
    normalize_sentence,
    slug_from_filename,
)
from backstory.facts.store import FactStore
from backstory.redaction.user_text import redact
from backstory.store.git import HEAD, GitCommit, GitRepository, blob_id

_SHORT_COMMIT_CHARS = 10
_MAX_DIFF_LOOKBACK = 20  # Commits in which `diff` looks for the last change.
IDS_MESSAGE = "Give each fact an id"
"""The message of the commit that changes nothing else, which is no part of a fact's log."""
_EARLIEST_TIME = datetime.min.replace(tzinfo=UTC)


class FactChange(NamedTuple):
    """How the file of one fact changed."""

    ref: str
    change: str
    """`added`, `modified` or `removed`."""
    diff: str = ""


class FactRevision(NamedTuple):
    """A commit, with its changes to facts."""

    commit: str
    time: datetime
    message: str
    changes: list[FactChange]


class FactVersion(NamedTuple):
    """A fact as it was committed at some time."""

    time: datetime
    fact: Fact


class FactPeriod(NamedTuple):
    """The time during which one value of a fact held."""

    start: datetime | None
    """The fact's `valid_from`, or else when it was first said. None if only the end is known."""
    end: datetime | None
    fact: Fact


def make_fact_change(
    folder: FactFolder, name: str, *, existed: bool, exists: bool, diff: str = ""
) -> FactChange:
    """Describe a file as added, modified or removed, by whether it existed before and does now."""
    change = "removed"
    if exists:
        change = "modified" if existed else "added"
    return FactChange(redact(folder.ref_for(name)), change, diff)


class FactHistory:
    """Reads the git history of facts. Where a method takes a file's `name`, "" means all files."""

    def __init__(self, fact_store: FactStore) -> None:
        self._fact_store = fact_store
        self.repository = GitRepository(fact_store.ctx.environment.memory_dir)

    def commits(
        self, folders: Sequence[FactFolder], name: str = "", limit: int | None = None
    ) -> list[GitCommit]:
        """List the commits that touch these folders, or one file in them, newest first."""
        paths = [f"{git_folder}/{name}" for folder in folders for git_folder in folder.git_folders]
        # A project that has moved into its repository has earlier versions on the main branch.
        branches = {HEAD, *(folder.branch for folder in folders)}
        return self.repository.log(list(branches), paths, limit)

    def find_former_file(self, folder: FactFolder, slug: str) -> str | None:
        """Return the name that the slug's file had in git, in any letter case, or None."""
        folded_name = (slug + FACT_SUFFIX).casefold()
        for commit in self.commits([folder]):
            for change in commit.changes:
                name = folder.filename_from_git_path(change.path)
                if name and name.casefold() == folded_name:
                    return name
        return None

    def log(
        self, folders: Sequence[FactFolder], name: str, limit: int | None
    ) -> list[FactRevision]:
        """List the commits that changed these facts, newest first. A guest gets no messages."""
        revisions = []
        for commit in self.commits(folders, name, limit and limit + 1):
            changes = _list_fact_changes(commit, folders)
            if changes and commit.message != IDS_MESSAGE:
                # The owner may have written the message, about more than this speaker's facts.
                message = redact(commit.message) if self._fact_store.is_owner else ""
                short_id = commit.id[:_SHORT_COMMIT_CHARS]
                revisions.append(FactRevision(short_id, commit.time, message, changes))
        return revisions[:limit]

    def earlier_versions(self, folder: FactFolder) -> dict[str, list[FactVersion]]:
        """Return the committed versions, oldest first, of each file that has changed or gone."""
        blobs: dict[str, list[tuple[str, datetime]]] = {}  # Ids and times, by file name.
        last_ids: dict[str, str] = {}
        for commit in reversed(self.commits([folder])):
            for change in commit.changes:
                name = folder.filename_from_git_path(change.path)
                if name and change.after and change.after != last_ids.get(name):
                    blobs.setdefault(name, []).append((change.after, commit.time))
                    last_ids[name] = change.after
        for name, id in last_ids.items():
            if len(blobs[name]) == 1 and blob_id(folder.try_read_file(name) or b"", id) == id:
                del blobs[name]  # The file is still as it was first committed.
        contents = self.repository.read_blobs(id for chain in blobs.values() for id, _ in chain)
        versions: dict[str, list[FactVersion]] = {}
        for name, chain in blobs.items():
            for id, time in chain:
                with suppress(BadInput, KeyError):
                    fact = parse_fact(contents[id], folder.scope, slug_from_filename(name))
                    versions.setdefault(name, []).append(FactVersion(time, fact))
        return versions

    def iter_versions(self, folder: FactFolder, name: str) -> Iterator[tuple[bytes, Fact]]:
        """Yield the content and fact of each valid committed version of a file, newest first."""
        ids = [change.after for commit in self.commits([folder], name) for change in commit.changes]
        contents = self.repository.read_blobs(ids)
        for content in (contents[id] for id in ids if id in contents):
            with suppress(BadInput):
                yield content, parse_fact(content, folder.scope, slug_from_filename(name))

    def resolve(self, revision: str) -> str:
        """Return the id of the commit that a revision names, or "" if there is none."""
        # Git can also find a commit by its message, which a guest may not read.
        is_plain = re.fullmatch(r"(?:[0-9a-fA-F]+|HEAD)(?:[~^]\d*)*", revision)
        return self.repository.resolve(revision) if is_plain or self._fact_store.is_owner else ""

    def require_commit(self, revision: str) -> str:
        """Return the id of the commit that a revision names, or raise NotFound."""
        if commit := self.resolve(revision):
            return commit
        raise NotFound(f"No commit is named {revision!r}. `backstory fact log` lists them.")

    def files_at(self, folder: FactFolder, commit: str | None, name: str = "") -> dict[str, bytes]:
        """Return a folder's files, or one of them, by name: at a commit, or for None as on disk."""
        files = {}
        if commit is None:
            for filename in [name] if name else folder.list_filenames():
                content = folder.try_read_file(filename)
                if content is not None:
                    files[filename] = content
            return files
        paths = [f"{git_folder}/{name}" for git_folder in folder.git_folders]
        ids = self.repository.list_blobs(commit, paths)
        contents = self.repository.read_blobs(ids.values())
        # Until a project's rename is committed, its old folder is there too, and out of date. So
        # the current folder comes last, and its files win.
        for path in sorted(ids, key=lambda path: path.startswith(f"{folder.git_folders[0]}/")):
            if fact_name := folder.filename_from_git_path(path):
                files[fact_name] = contents[ids[path]]
        return files

    def folders_with_commit(self, folders: Sequence[FactFolder], commit: str) -> list[FactFolder]:
        """Return the folders whose branch contains the commit. It says nothing of the others."""
        branches = {folder.branch for folder in folders}
        matching = {branch for branch in branches if self.repository.descends_from(branch, commit)}
        return [folder for folder in folders if folder.branch in matching]

    def diff(
        self, folders: Sequence[FactFolder], name: str, base: str | None, head: str | None
    ) -> list[FactChange]:
        """Return the changes from `base` (else the parent of `head`) to `head` (else the disk).

        With neither, return the uncommitted changes, or if there are none, the last commit's.
        """
        changes: list[FactChange] = []
        if base is None and head is None:
            branches = {folder.branch for folder in folders}
            tips = {branch: self.repository.resolve(branch) for branch in branches}
            for folder in folders:
                changes += self._diff_folder(folder, name, old=tips[folder.branch], new=None)
            if changes:
                return changes
            revisions = self.log(folders, name, _MAX_DIFF_LOOKBACK)
            if not revisions:
                return []
            head = revisions[0].commit
        new = None if head is None else self.require_commit(head)
        old = self.repository.resolve(f"{new}^") if base is None else self.require_commit(base)
        if not name:
            folders = self.folders_with_commit(folders, new or old)
        for folder in folders:
            changes += self._diff_folder(folder, name, old, new)
        return changes

    def _diff_folder(
        self, folder: FactFolder, name: str, old: str, new: str | None
    ) -> Iterator[FactChange]:
        """Yield a redacted diff of each file that differs between two commits. None is the disk."""
        before = self.files_at(folder, old, name)
        after = self.files_at(folder, new, name)
        for file in sorted(before.keys() | after.keys()):
            if before.get(file) != after.get(file):
                old_lines = decode_for_display(before.get(file, b"")).splitlines()
                new_lines = decode_for_display(after.get(file, b"")).splitlines()
                lines = list(unified_diff(old_lines, new_lines, lineterm="", n=2))
                diff = "\n".join(lines[2:])  # Without the `---` and `+++` header.
                yield make_fact_change(
                    folder, file, existed=file in before, exists=file in after, diff=diff
                )


def select_versioned_files(
    fact_store: FactStore, ref: str | None, scope: str | None
) -> tuple[list[FactFolder], str]:
    """Return the folders and the file name that `fact log`, `diff` or `restore` is to work on.

    `ref` may name a deleted fact. Without a ref, the name is "", which means all files.
    """
    if ref is None:
        return fact_store.folders_to_change(scope), ""
    folder, filename = fact_store.find(ref, scope, FactHistory(fact_store).find_former_file)
    return [fact_store.check_writable(folder)], filename


def build_fact_timeline(
    fact_store: FactStore, folders: Sequence[FactFolder], slug: str, as_of: datetime | None
) -> list[FactPeriod]:
    """Return when each fact held, and each earlier value of its slug, oldest first.

    A `slug` selects that fact and the facts linked to it. `as_of` selects what held at that time.
    """
    periods: list[FactPeriod] = []
    for folder in folders:
        facts = fact_store.list_facts([folder])
        if slug:
            facts = [
                fact for fact in facts if slug in (fact.slug, fact.superseded_by, *fact.supersedes)
            ]
        earlier = {}
        if facts and (fact_store.is_owner or folder.scope == fact_store.speaker_folder.scope):
            earlier = FactHistory(fact_store).earlier_versions(folder)
        by_slug = {slug_from_filename(name): versions for name, versions in earlier.items()}
        for fact in facts:
            periods += _iter_periods(fact, by_slug.get(fact.slug, []), fact_store.ctx.now)
    if as_of:
        periods = [period for period in periods if _held_at(period, as_of)]
    return sorted(
        periods,
        key=lambda period: (period.start or _EARLIEST_TIME, period.end is None, period.fact.ref),
    )


def _list_fact_changes(commit: GitCommit, folders: Sequence[FactFolder]) -> list[FactChange]:
    """List a commit's changes to the facts in these folders. A file that only moved has none."""
    # A project's rename has each file under two paths, so their blob ids are joined by name.
    blob_ids: dict[tuple[int, str], tuple[str, str]] = {}
    for change in commit.changes:
        for number, folder in enumerate(folders):
            if name := folder.filename_from_git_path(change.path):
                before, after = blob_ids.get((number, name), ("", ""))
                blob_ids[number, name] = (before or change.before, after or change.after)
    return [
        make_fact_change(folders[number], name, existed=bool(before), exists=bool(after))
        for (number, name), (before, after) in blob_ids.items()
        if before != after
    ]


def _held_at(period: FactPeriod, moment: datetime) -> bool:
    """Return whether a period includes the moment."""
    if period.start and moment < period.start:
        return False
    # A fact that was archived with no end is not known to have held at any time.
    return moment < period.end if period.end else period.fact.is_kept


def _iter_periods(fact: Fact, versions: list[FactVersion], now: datetime) -> Iterator[FactPeriod]:
    """Yield the period of each value that a fact has had, the current value first."""
    next_start = None
    for age, (stated_at, value) in enumerate(reversed(_list_distinct_values(fact, versions, now))):
        start: datetime | None = value.valid_from or stated_at
        end = min(filter(None, (value.valid_to, next_start)), default=None)
        if not value.valid_from and end and end < stated_at:
            start = None
        # A value that was replaced from its own start was a mistake, and never held.
        never_held = value.valid_from and end and end <= value.valid_from
        if age == 0:
            yield FactPeriod(start, end, value)
        elif not never_held:
            yield FactPeriod(start, end, value._replace(status=SUPERSEDED))
        next_start = start or next_start


def _list_distinct_values(
    fact: Fact, versions: list[FactVersion], now: datetime
) -> list[FactVersion]:
    """Return each value that a fact has had, oldest first, with when it was first stated."""
    if not versions and fact.time:
        return [FactVersion(fact.created or fact.time, fact)]
    first, *later = [*versions, FactVersion(now, fact)]
    values = [FactVersion(first.fact.created or first.time, first.fact)]
    for version in later:
        if _is_same_value(values[-1].fact, version.fact):
            values[-1] = values[-1]._replace(fact=version.fact)
        else:
            values.append(version)
    return values


def _is_same_value(old: Fact, new: Fact) -> bool:
    """Return whether two versions have one description, and the later starts no new period."""
    starts_again = old.valid_to and new.valid_from and old.valid_to <= new.valid_from
    says_the_same = normalize_sentence(old.description) == normalize_sentence(new.description)
    return says_the_same and not starts_again
