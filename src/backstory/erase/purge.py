"""Purge a fact: find every version that it has had, and write the tombstone that erases them."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from backstory.core.errors import BadInput, StoreError
from backstory.core.files import require_readable
from backstory.facts.evidence import ObservationStore
from backstory.facts.format import parse_fact
from backstory.facts.ids import list_fact_ids, read_created, read_fact_ids, read_words
from backstory.facts.model import (
    DUPLICATE,
    FACT_SUFFIX,
    FactFolder,
    make_fact_ref,
    parse_fact_path,
    slug_from_filename,
)
from backstory.facts.statements import normalize_statement, significant_words
from backstory.facts.store import FactStore
from backstory.facts.tombstones import (
    PURGED,
    Tombstone,
    combine_tombstones,
    fact_tombstone,
    tombstone_hash,
)
from backstory.facts.versions import FactHistory
from backstory.merge.projects import ScopeKeys
from backstory.projects.create import init_memory_folder
from backstory.projects.request_context import RequestContext
from backstory.records import keep
from backstory.records.erase import erase_purged
from backstory.records.rewrite import iter_file_versions, require_erasable
from backstory.records.scrub import fact_wordings
from backstory.records.snapshot import Snapshot
from backstory.redaction.user_text import redact
from backstory.store.git import HEAD, GitRepository
from backstory.store.request import Request
from backstory.store.transaction import memory_lock
from backstory.tasks.store import TaskStore

_MIN_SHARED_WORDS = 0.5  # The share of their words that a renamed and edited fact has kept.


class PurgeResult(NamedTuple):
    """What a fact's purge erases, and where its words may still be found."""

    refs: list[str]
    """The fact, then the duplicates that were folded into it, then the names that they had."""
    description: str
    in_repository: bool
    """Whether the project's own git history may have it too."""
    still_in: list[str]
    """The refs of other things that have its words, and an editor's copies. They are not erased."""


class Version(NamedTuple):
    """One version of a fact's file."""

    path: str
    content: bytes

    @property
    def location(self) -> tuple[str, str]:
        """The fact's scope and slug."""
        return parse_fact_path(self.path) or ("", "")


class FactTracer:
    """Finds the versions of a fact in the files of all places, and in git."""

    def __init__(self, repository: GitRepository, snapshots: Sequence[Snapshot]) -> None:
        self._keys = ScopeKeys.of(snapshots[0].whole)
        self._live = _list_facts(item for s in snapshots for item in s.files.items())
        self._kept = _list_facts(item for s in snapshots for item in s.whole.items())
        history = iter_file_versions(repository, parse_fact_path)
        committed = _list_facts((path, content) for (path, _), content in history)
        on_disk = _list_facts(item for s in snapshots for item in s.on_disk.items())
        self._versions = list(dict.fromkeys([*self._live, *on_disk, *committed]))
        self._ids = {version: self._read_ids(version) for version in self._versions}

    def trace(self, present: Sequence[Version], earlier: Sequence[Version] = ()) -> list[Version]:
        """Return every version of these facts, and of the duplicates that were folded into them.

        `earlier` has what once stood under the same names. It goes too, unless it lives on.
        """
        present = [*present]
        for version in present:  # It grows on the way.
            present += [
                live for live in self._live if live not in present and _is_folded(live, version)
            ]
        ids = self._collect_ids(present)
        others = self._collect_ids([*self._live, *self._kept]) - ids
        living = self._follow_renames(others, never=set()) if earlier else others
        ids |= self._collect_ids(v for v in earlier if living.isdisjoint(self._read_ids(v)))
        ids = self._follow_renames(ids, never=others)
        return list(dict.fromkeys([*present, *(v for v in self._versions if ids & self._ids[v])]))

    def make_tombstone(self, versions: Sequence[Version]) -> Tombstone:
        """Return the tombstone that purges the facts of which these are all the known versions."""
        tombstones = []
        for version in versions:
            scope, slug = version.location
            tombstone = fact_tombstone(self._keys.for_scope(scope), slug, version.content)
            tombstones.append(
                tombstone._replace(versions=frozenset(fact_wordings(version.content)))
            )
        return combine_tombstones(PURGED, tombstones)

    def list_given_up_refs(self, versions: Sequence[Version]) -> list[str]:
        """List the refs that these versions had, but for those that another fact has by now."""
        taken = {live.path for live in self._live if live not in versions}
        locations = {
            (self._keys.for_scope(v.location[0])[0], v.location[1]): v.location
            for v in reversed(versions)  # The present name of a project comes first.
            if v.path not in taken
        }
        return [redact(make_fact_ref(*location)) for location in reversed(locations.values())]

    def _read_ids(self, version: Version) -> set[str]:
        """Return a version's written ids, or else its derived ones."""
        scope, slug = version.location
        return set(list_fact_ids(self._keys.for_scope(scope), slug, version.content))

    def _collect_ids(self, versions: Iterable[Version]) -> set[str]:
        """Return all the ids of these versions."""
        return {id for v in versions for id in self._ids.get(v) or self._read_ids(v)}

    def _follow_renames(self, ids: set[str], never: set[str]) -> set[str]:
        """Return these ids, plus those that the same facts had before an id was written in them.

        Such a file's id follows from its name, so only its words and its time show a rename.
        """
        by_time: dict[str, list[Version]] = {}
        for version in self._versions:
            if not read_fact_ids(version.content) and never.isdisjoint(self._ids[version]):
                by_time.setdefault(read_created(version.content), []).append(version)
        found = set(ids)
        unvisited = [v for v in self._versions if found & self._ids[v]] if by_time else []
        for version in unvisited:  # It grows on the way.
            for other in by_time.get(read_created(version.content), ()):
                if found.isdisjoint(self._ids[other]) and _is_renamed(version, other):
                    found |= self._ids[other]
                    unvisited += [v for v in self._versions if self._ids[v] & self._ids[other]]
        return found


def purge_fact(request: Request, ref: str, scope: str | None, *, dry_run: bool) -> PurgeResult:
    """Erase a fact from its folder, the evidence, the index and the local git history.

    The fact may be broken, deleted by hand, or no more than an observation.
    """
    fact_store = FactStore(RequestContext(request))
    if dry_run:
        return _plan_purge(fact_store, ref, scope)[1]
    _find_fact(fact_store, ref, scope)  # A refusal comes before the lock can create a folder.
    with memory_lock(request):
        fact_store = FactStore(RequestContext(request))
        folder, name = _find_fact(fact_store, ref, scope)
        tombstone, result = _plan_purge(fact_store, ref, scope)
        apply_purge(TaskStore(request.for_maintenance()), tombstone, fact_store.speaker)
    if (folder.path / name).is_file():
        raise StoreError(
            f"Cannot write {folder.path / name}. It is erased as soon as it can be. "
            f"In an agent's sandbox, allow writes to {folder.path}."
        )
    return result


def apply_purge(store: TaskStore, tombstone: Tombstone, speaker: str) -> None:
    """Write a tombstone, and erase what it purges. The caller holds the memory lock."""
    require_erasable(GitRepository(store.environment.memory_dir))
    init_memory_folder(store.environment)
    for snapshot in keep.take_snapshots(store):
        keep.write_fact_ids(snapshot)  # A copy that is to stay needs an id of its own first.
    keep.write_tombstone(store, tombstone.to_file(store.now))
    erase_purged(store, speaker)
    keep.commit_memory(TaskStore(store.request.without_warnings()), "Leave a tombstone")


def _find_fact(fact_store: FactStore, ref: str, scope: str | None) -> tuple[FactFolder, str]:
    """Return the folder and the file's name of the fact to purge, even if that file is gone."""
    require_readable(fact_store.ctx.environment)

    def find_elsewhere(folder: FactFolder, slug: str) -> str | None:
        unused = next((f.find_filename(slug) for f in fact_store.unused_folders(folder)), None)
        observed = slug + FACT_SUFFIX if _list_observed(fact_store, folder, {slug}) else None
        return unused or FactHistory(fact_store).find_former_file(folder, slug) or observed

    folder, name = fact_store.find(ref, scope, find_elsewhere)
    return fact_store.check_writable(folder), name


def _plan_purge(
    fact_store: FactStore, ref: str, scope: str | None
) -> tuple[Tombstone, PurgeResult]:
    """Return the tombstone that purges a fact, and the result to report."""
    folder, name = _find_fact(fact_store, ref, scope)
    store = TaskStore(fact_store.ctx.request.for_maintenance())
    repository = GitRepository(store.environment.memory_dir)
    require_erasable(repository)
    snapshots = keep.take_snapshots(store)
    path = folder.git_path(name)
    own = next((s for s in snapshots[1:] if s.place.folder == folder.path.parent), snapshots[0])
    # Another fact of that name may be in the other place, so only this place's files are asked.
    holder = next((s for s in (own, snapshots[0]) if path in s.whole or path in s.on_disk), own)
    present = [
        Version(path, files[path]) for files in (holder.whole, holder.on_disk) if path in files
    ]
    refs = [folder.branch if holder is own else HEAD, holder.place.kept_ref]
    history = iter_file_versions(
        repository, lambda p: folder.filename_from_git_path(p) == name, refs
    )
    earlier = [Version(old_path, content) for (old_path, _), content in history]
    tracer = FactTracer(repository, snapshots)
    versions = tracer.trace(present[:1] or earlier, [*present, *earlier])
    if not fact_store.is_owner:
        versions = [version for version in versions if version.location[0] == folder.scope]
    slugs = {slug_from_filename(name), *(version.location[1] for version in versions)}
    texts = [*slugs, *map(normalize_statement, _list_observed(fact_store, folder, slugs))]
    observed = Tombstone(
        PURGED, marks=frozenset(tombstone_hash(folder.key, text) for text in texts)
    )
    result = PurgeResult(
        refs=list(
            dict.fromkeys([redact(folder.ref_for(name)), *tracer.list_given_up_refs(versions)])
        ),
        description=next(filter(None, (_read_description(v.content) for v in versions)), ""),
        in_repository=folder.trusted_hashes is not None,
        still_in=[
            redact(str(copy))
            for slug in sorted(slugs)
            for copy in folder.find_stray_copies(slug + FACT_SUFFIX)
        ],
    )
    return combine_tombstones(PURGED, [tracer.make_tombstone(versions), observed]), result


def _list_observed(fact_store: FactStore, folder: FactFolder, slugs: set[str]) -> list[str]:
    """Return the statements of a folder's observations that have one of these slugs or ids."""
    observations = ObservationStore(fact_store.ctx.environment.state_dir).observations
    return [o.description for o in observations if o.scope == folder.key and slugs & {o.slug, o.id}]


def _list_facts(files: Iterable[tuple[str, bytes]]) -> list[Version]:
    """Return those of these files that are facts."""
    return [Version(path, content) for path, content in files if parse_fact_path(path)]


def _read_description(content: bytes) -> str:
    """Return the description of the fact in a file, or "" if that cannot be read."""
    with suppress(BadInput):
        return parse_fact(content, scope="", slug="").description
    return ""


def _is_folded(version: Version, into: Version) -> bool:
    """Return whether a fact is a duplicate that was folded into another."""
    if version.location[0] == into.location[0] and DUPLICATE.encode() in version.content:
        with suppress(BadInput):
            fact = parse_fact(version.content, scope="", slug="")
            return (fact.superseded_by, fact.archived_reason) == (into.location[1], DUPLICATE)
    return False


def _is_renamed(version: Version, other: Version) -> bool:
    """Return whether two files with the same `created`, or with none, are one fact."""
    words, other_words = (read_words(side.content) for side in (version, other))
    if not read_created(version.content):
        return bool(words) and words == other_words and version.location[0] == other.location[0]
    first, second = significant_words(words), significant_words(other_words)
    return len(first & second) >= _MIN_SHARED_WORDS * max(len(first), len(second), 1)
