"""Plan and carry out a fact's purge: erase it and every copy that Backstory has made of it.

It goes from its folder, the git history, the evidence, the review queue, the logs, the index and
other facts' links. A tombstone stays, with a record by which other machines purge it too.
"""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import product
from typing import NamedTuple

from backstory.context.injections import InjectionLog
from backstory.core.errors import BackstoryError, BadInput
from backstory.core.files import remove_temp_files, require_readable, write_atomically
from backstory.erase.rewrite import erase_file_versions, require_erasable
from backstory.facts import scopes, statements, tombstones
from backstory.facts.evidence import ObservationStore, ReviewQueue
from backstory.facts.format import edit_fact_content, parse_fact
from backstory.facts.index import FactIndex
from backstory.facts.model import (
    DUPLICATE,
    FACT_SUFFIX,
    Fact,
    FactFolder,
    make_fact_ref,
    parse_fact_path,
    slug_from_filename,
)
from backstory.facts.store import FactStore
from backstory.facts.tombstones import PurgeRecord, fact_purge_hashes
from backstory.facts.versions import FactHistory, FactLineage
from backstory.facts.writer import FactWriter, open_fact_writer
from backstory.projects.create import init_memory_folder
from backstory.projects.request_context import RequestContext
from backstory.redaction.user_text import redact
from backstory.store import log
from backstory.store.git import HEAD, GitCommit, GitFileChange, GitRepository, blob_id
from backstory.store.memory_index import query_memory_index, scrub_memory_index
from backstory.store.request import Request
from backstory.store.transaction import recoverable
from backstory.tasks.store import TaskStore


def run_fact_purge(request: Request, scope: str, names: list[str]) -> None:
    """Erase these fact files of a scope. If this process dies, the next writer finishes it."""
    task_store = TaskStore(request.for_maintenance())
    with recoverable(task_store.environment, "purge", request.speaker, scope, *names):
        erase_fact(task_store, request.speaker, scope, names)


class PurgeResult(NamedTuple):
    """What a fact's purge erases, and where its words may still be found."""

    refs: list[str]
    """The fact, then the duplicates that were folded into it, then the names that they had."""
    description: str
    in_repository: bool
    """Whether the project's own git history may have it too."""
    still_in: list[str]
    """The refs of other things that have its words, and an editor's copies. They are not erased."""


class _Traces:
    """Every version, description and ref that these fact files have had, in git or on disk.

    For a guest, only the fact's own scope is searched.
    """

    def __init__(self, speaker: FactStore, fact_folder: FactFolder, names: Sequence[str]) -> None:
        repository = GitRepository(speaker.ctx.environment.memory_dir)
        self.commits = repository.log(["--all"], [])[::-1]
        changes = [
            one for commit in self.commits for one in commit.changes if parse_fact_path(one.path)
        ]
        self.contents = repository.read_blobs(one.after for one in changes)
        self.of_facts = {(one.path, one.after) for one in changes if one.after}
        unsaved, tip = [], repository.resolve(HEAD)
        for holder, name in product([*speaker.unused_folders(fact_folder), fact_folder], names):
            if (content := holder.try_read_file(name)) is not None:
                self.contents[id := blob_id(content, tip)] = content
                unsaved.append(GitFileChange(fact_folder.git_path(name), "", id))

        def is_in_reach(path: str) -> bool:
            return bool(
                parse_fact_path(path)
                if speaker.is_owner
                else fact_folder.filename_from_git_path(path)
            )

        steps = [
            one._replace(changes=[change for change in one.changes if is_in_reach(change.path)])
            for one in (*self.commits, GitCommit("", speaker.ctx.now, "", unsaved))
        ]
        present = {
            f"{folder}/{name}"
            for one in (speaker.all_folders() if speaker.is_owner else [fact_folder])
            for name in one.list_filenames()
            for folder in one.git_folders
        }
        paths = [[f"{folder}/{name}" for folder in fact_folder.git_folders] for name in names]
        runs = FactLineage(steps, self.contents, present).find_chains(paths)
        self.versions = {(run.path, id) for run in runs for id in run.blob_ids}
        read = (_read(self.contents.get(id, b"")) for run in runs for id in run.blob_ids[::-1])
        self.said = [fact.description for fact in read if fact]
        # Another fact may have one of its earlier names by now.
        given_up = {run.path for run in runs} - present
        self.refs = {
            make_fact_ref(*at) for at in map(parse_fact_path, given_up.union(*paths)) if at
        }

    def touching(self) -> Iterator[GitCommit]:
        """Yield the commits that add, change or delete one of the versions to be erased."""
        for commit in self.commits:
            sides = ((one.path, id) for one in commit.changes for id in (one.before, one.after))
            if not self.versions.isdisjoint(sides):
                yield commit


def _read(content: bytes) -> Fact | None:
    """Parse a fact's file without its scope or slug, or return None if it is invalid."""
    with suppress(BadInput):
        return parse_fact(content, "", "")
    return None


def purge_fact(request: Request, fact: str, scope: str | None) -> PurgeResult:
    """Erase a fact from its folder, the evidence, the index and the local git history."""

    with open_fact_writer(request) as writer:
        fact_folder, names, purged = plan_purge(writer.fact_store, fact, scope)
        run_fact_purge(request, fact_folder.scope, names)
    return purged


def plan_purge(
    fact_store: FactStore, given: str, scope: str | None
) -> tuple[FactFolder, list[str], PurgeResult]:
    """Find the fact to purge, and return its folder, the files to erase and the result to report.

    The fact may be broken, deleted by hand, or no more than an observation. The duplicates that
    were folded into it are erased with it.
    """
    require_readable(fact_store.ctx.environment)
    versions, evidence = (
        FactHistory(fact_store),
        ObservationStore(fact_store.ctx.environment.state_dir),
    )

    def elsewhere(fact_folder: FactFolder, slug: str) -> str | None:
        seen = any(
            one.scope == fact_folder.key and slug in (one.slug, one.id)
            for one in evidence.observations
        )
        unused = next(
            (one.find_filename(slug) for one in fact_store.unused_folders(fact_folder)), None
        )
        return (
            unused
            or versions.find_former_file(fact_folder, slug)
            or (slug + FACT_SUFFIX if seen else None)
        )

    fact_folder, name = fact_store.find(given, scope, elsewhere)
    fact_store.check_writable(fact_folder)
    require_erasable(versions.repository)
    facts, slugs = (
        fact_store.query_index([fact_folder], lambda index: index.list_facts(fact_folder)),
        [slug_from_filename(name)],
    )
    for slug in slugs:  # It grows on the way.
        folded = (
            one for one in facts if (one.superseded_by, one.archived_reason) == (slug, DUPLICATE)
        )
        slugs += [one.slug for one in folded if one.slug not in slugs]
    names = [name, *filter(None, map(fact_folder.find_filename, slugs[1:]))]
    traces = _Traces(fact_store, fact_folder, names)
    said = [one.description for one in facts if one.slug == slugs[0]] + traces.said
    refs = [make_fact_ref(fact_folder.scope, one) for one in slugs]
    renamed = {make_fact_ref(scope, slug) for scope in fact_folder.former_scopes for slug in slugs}
    refs += sorted(map(redact, traces.refs - renamed - set(refs)))
    copies = [redact(str(path)) for one in names for path in fact_folder.find_stray_copies(one)]
    return (
        fact_folder,
        names,
        PurgeResult(refs, next(iter(said), ""), fact_folder.trusted_hashes is not None, copies),
    )


def erase_fact(
    ctx: RequestContext,
    speaker: str,
    scope: str,
    names: Sequence[str],
    *,
    write_tombstone: bool = True,
) -> None:
    """Erase these fact files, with their versions in git and every other trace of them.

    Safe to run again: the files, which lead to their versions, go after those. The caller holds the
    memory lock. `write_tombstone` is false for what another machine has purged, which has its
    tombstone already and needs no new record.
    """
    environment, writer = ctx.environment, FactWriter(FactStore(ctx))
    asking = FactStore(RequestContext(ctx.request._replace(principal=speaker)))
    fact_folder, repository = writer.fact_store.folder_for(scope), writer.repository
    traces = _Traces(asking, fact_folder, names)
    tombstone = _bury(writer, fact_folder, names, traces) if write_tombstone else {}
    _drop_doubts(writer, fact_folder, traces)
    shutil.rmtree(environment.sync_temp_dir, ignore_errors=True)
    InjectionLog(environment).erase(traces.refs)
    # An error's message may quote anything.
    log.erase(environment.logs_dir, "" if asking.is_owner else speaker)

    remove_fact_links(writer, traces.refs)
    words = statements.significant_words("\n".join([*traces.said, *map(slug_from_filename, names)]))
    telling = {
        commit.id
        for commit in traces.touching()
        if asking.is_owner
        or all(fact_folder.filename_from_git_path(one.path) for one in commit.changes)
        or words & statements.significant_words(commit.message)
    }
    erase_file_versions(repository, traces.versions, dict(_relinked(traces)), telling)

    for holder in (*writer.fact_store.unused_folders(fact_folder), fact_folder):
        for name in names:
            (holder.path / name).unlink(missing_ok=True)
        remove_temp_files(holder.path)
    if fact_folder.trusted_hashes is not None:
        ctx.resolver.trust.forget_facts(
            fact_folder.path.parent,
            [*names, *(ref.rpartition("/")[2] + FACT_SUFFIX for ref in traces.refs)],
        )
    folders = writer.fact_store.all_folders()
    query_memory_index(
        environment.cache_dir, lambda index: FactIndex(index).refresh(folders, drop_others=True)
    )
    scrub_memory_index(environment.cache_dir)
    repository.commit(tombstone, "Leave a tombstone", writer.now)


def _bury(
    writer: FactWriter, fact_folder: FactFolder, names: Sequence[str], traces: _Traces
) -> dict[str, bytes]:
    """Write the fact's tombstone, and the record by which other machines purge it too.

    Return the content of both files by path.
    """
    environment = writer.ctx.environment
    slugs, evidence = (
        {ref.rpartition("/")[2] for ref in traces.refs},
        ObservationStore(environment.state_dir),
    )
    said = [
        one.description
        for one in evidence.observations
        if one.scope == fact_folder.key and slugs & {one.slug, one.id}
    ]
    gists = map(statements.normalize_statement, said + traces.said)
    init_memory_folder(environment)
    path, content = tombstones.build_tombstone_file(
        environment.memory_dir,
        fact_folder.key,
        slug_from_filename(names[0]),
        [*slugs, *gists],
        writer.now,
    )
    marks = frozenset(
        mark
        for file, id in traces.versions
        for mark in fact_purge_hashes(
            fact_folder.key,
            slug_from_filename(file.rpartition("/")[2]),
            traces.contents.get(id, b""),
        )
    )
    for name in {*fact_folder.list_filenames()} - {
        *names
    }:  # A copy that stays here must stay everywhere.
        marks -= fact_purge_hashes(
            fact_folder.key, slug_from_filename(name), fact_folder.try_read_file(name) or b""
        )
    written = dict([(path, content), PurgeRecord(writer.now, marks).to_file()])
    for path, content in written.items():
        write_atomically(environment.memory_dir / path, content)
    return written


def _drop_doubts(writer: FactWriter, fact_folder: FactFolder, traces: _Traces) -> None:
    """Remove the purged fact from the review queue, and its observations from the evidence."""
    environment = writer.ctx.environment
    slugs, queue = (
        {ref.rpartition("/")[2] for ref in traces.refs},
        ReviewQueue(environment.state_dir),
    )
    queue.remove_where(lambda one: one.scope == fact_folder.key and not slugs.isdisjoint(one.facts))
    queue.save()
    buried = tombstones.Tombstones(environment.memory_dir)
    buried.add(fact_folder.key, map(statements.normalize_statement, traces.said))
    buried.drop_observations(environment.state_dir, {fact_folder.key: fact_folder.all_keys})


def remove_fact_links(writer: FactWriter, refs: set[str]) -> None:
    """Remove the links to these refs from all other facts, and commit the change."""
    for fact_folder in writer.fact_store.readable_folders():
        for fact in writer.fact_store.list_facts([fact_folder]):
            if fact.ref not in refs and (links := fact.changes_to_unlink(refs)):
                with suppress(BackstoryError):
                    writer.update(writer.load(*writer.fact_store.find(fact.ref)), links)
    writer.save("Change facts", commit_manual_edits=False)


def _relinked(traces: _Traces) -> Iterator[tuple[tuple[str, str], bytes]]:
    """Yield each version in git of another fact that links to an erased one, with it unlinked."""
    slugs = {ref.rpartition("/")[2].encode(errors="replace") for ref in traces.refs}
    for path, id in traces.of_facts - traces.versions:
        old, scope = traces.contents.get(id, b""), path.rpartition(f"/{scopes.FACTS_SUBFOLDER}/")[0]
        if any(slug in old for slug in slugs) and (fact := _read(old)):
            with suppress(BadInput):
                if links := fact._replace(scope=scope).changes_to_unlink(traces.refs):
                    yield (path, id), edit_fact_content(old, links)
