"""Erase a fact and every copy that Backstory has made of it."""

import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import product
from typing import NamedTuple

from backstory.actions.facts.lineage import Lineage
from backstory.actions.facts.shelves import Shelves
from backstory.actions.facts.versions import Versions
from backstory.actions.facts.writing import Writer, writing
from backstory.actions.request import Request
from backstory.actions.standpoint import Standpoint
from backstory.base import log
from backstory.base.access import require_readable
from backstory.base.errors import BackstoryError, BadInput
from backstory.base.files import remove_drafts, write_atomically
from backstory.base.redaction.texts import safe
from backstory.base.times import aware
from backstory.base.versions import erasing
from backstory.base.versions.repository import HEAD, Change, Commit, Repository, blob_id
from backstory.context.injections import Injections
from backstory.facts import document, purges, scopes, statements, tombstones
from backstory.facts.evidence import Evidence
from backstory.facts.fact import DUPLICATE, Fact, ref_of
from backstory.facts.queue import Queue
from backstory.facts.shelf import SUFFIX, Shelf, fact_at, slug_of
from backstory.projects import declaring
from backstory.search.fact_index import FactIndex
from backstory.search.knowledge import consult, wipe_freed_space


class Purged(NamedTuple):
    refs: list[str]
    """The fact, then the duplicates that were folded into it, then the names that they had."""
    description: str
    in_repository: bool
    """Whether the project's own git history may have it too."""
    still_in: list[str]
    """The refs of other things that have its words, and an editor's copies. They are not erased."""


class _Traces:
    """What git and the folder have of these files. A guest's are looked for in their own scope."""

    def __init__(self, speaker: Shelves, shelf: Shelf, names: Sequence[str]) -> None:
        repository = Repository(speaker.at.environment.memory)
        self.commits = repository.log(["--all"], [])[::-1]
        changes = [one for commit in self.commits for one in commit.changes if fact_at(one.path)]
        self.contents = repository.contents(one.after for one in changes)
        self.of_facts = {(one.path, one.after) for one in changes if one.after}
        unsaved, tip = [], repository.resolve(HEAD)
        for holder, name in product([*speaker.unused(shelf), shelf], names):
            if (content := holder.readable_content(name)) is not None:
                self.contents[id := blob_id(content, tip)] = content
                unsaved.append(Change(shelf.git_path(name), "", id))

        def is_in_reach(path: str) -> bool:
            return bool(fact_at(path) if speaker.is_owner else shelf.name_at(path))

        steps = [
            one._replace(changes=[change for change in one.changes if is_in_reach(change.path)])
            for one in (*self.commits, Commit("", speaker.at.now, "", unsaved))
        ]
        present = {
            f"{folder}/{name}"
            for one in (speaker.everywhere() if speaker.is_owner else [shelf])
            for name in one.names()
            for folder in one.git_folders
        }
        paths = [[f"{folder}/{name}" for folder in shelf.git_folders] for name in names]
        runs = Lineage(steps, self.contents, present).of(paths)
        self.versions = {(run.path, id) for run in runs for id in run.ids}
        read = (_read(self.contents.get(id, b"")) for run in runs for id in run.ids[::-1])
        self.said = [fact.description for fact in read if fact]
        # Another fact may have one of its earlier names by now.
        given_up = {run.path for run in runs} - present
        self.refs = {ref_of(*at) for at in map(fact_at, given_up.union(*paths)) if at}

    def touching(self) -> Iterator[Commit]:
        for commit in self.commits:
            sides = ((one.path, id) for one in commit.changes for id in (one.before, one.after))
            if not self.versions.isdisjoint(sides):
                yield commit


def _read(content: bytes) -> Fact | None:
    with suppress(BadInput):
        return document.read(content, "", "")
    return None


def purge_fact(request: Request, fact: str, scope: str | None) -> Purged:
    """Erase a fact from its folder, the evidence, the index and the local git history."""
    from backstory.actions import relocating

    with writing(request) as writer:
        shelf, names, purged = plan(writer.shelves, fact, scope)
        relocating.purge(request, shelf.scope, names)
    return purged


def plan(shelves: Shelves, given: str, scope: str | None) -> tuple[Shelf, list[str], Purged]:
    """It may be broken, deleted by hand, or no more than an observation."""
    require_readable(shelves.at.environment)
    versions, evidence = Versions(shelves), Evidence(shelves.at.environment.state)

    def elsewhere(shelf: Shelf, slug: str) -> str | None:
        seen = any(
            one.scope == shelf.key and slug in (one.slug, one.id) for one in evidence.observations
        )
        unused = next((one.name_of(slug) for one in shelves.unused(shelf)), None)
        return unused or versions.once_named(shelf, slug) or (slug + SUFFIX if seen else None)

    shelf, name = shelves.find(given, scope, elsewhere)
    shelves.check_writable(shelf)
    erasing.require_erasable(versions.repository)
    facts, slugs = shelves.consult([shelf], lambda index: index.facts(shelf)), [slug_of(name)]
    for slug in slugs:  # It grows on the way.
        folded = (
            one for one in facts if (one.superseded_by, one.archived_reason) == (slug, DUPLICATE)
        )
        slugs += [one.slug for one in folded if one.slug not in slugs]
    names = [name, *filter(None, map(shelf.name_of, slugs[1:]))]
    traces = _Traces(shelves, shelf, names)
    said = [one.description for one in facts if one.slug == slugs[0]] + traces.said
    refs = [ref_of(shelf.scope, one) for one in slugs]
    renamed = {ref_of(scope, slug) for scope in shelf.former_scopes for slug in slugs}
    refs += sorted(map(safe, traces.refs - renamed - set(refs)))
    copies = [safe(str(path)) for one in names for path in shelf.copies_of(one)]
    return shelf, names, Purged(refs, next(iter(said), ""), shelf.trusted is not None, copies)


def erase(
    at: Standpoint, speaker: str, scope: str, names: Sequence[str], *, is_news: bool = True
) -> None:
    """Safe to run again: the files, which lead to their versions, go after those.

    The caller holds the lock. What another machine has purged is no news, and has its tombstone.
    """
    environment, writer = at.environment, Writer(Shelves(at))
    asking = Shelves(Standpoint(at.request._replace(principal=speaker)))
    shelf, repository = writer.shelves.of(scope), writer.repository
    traces = _Traces(asking, shelf, names)
    tombstone = _bury(writer, shelf, names, traces) if is_news else {}
    _drop_doubts(writer, shelf, traces)
    shutil.rmtree(environment.sync_scratch, ignore_errors=True)
    Injections(environment).erase(traces.refs)
    # An error's message may quote anything.
    log.erase(environment.logs, "" if asking.is_owner else speaker)

    remove_links(writer, traces.refs)
    words = statements.telling_words("\n".join([*traces.said, *map(slug_of, names)]))
    telling = {
        commit.id
        for commit in traces.touching()
        if asking.is_owner
        or all(shelf.name_at(one.path) for one in commit.changes)
        or words & statements.telling_words(commit.message)
    }
    erasing.erase(repository, traces.versions, dict(_relinked(traces)), telling)

    for holder in (*writer.shelves.unused(shelf), shelf):
        for name in names:
            (holder.folder / name).unlink(missing_ok=True)
        remove_drafts(holder.folder)
    if shelf.trusted is not None:
        at.directory.trust.forget_facts(
            shelf.folder.parent, [*names, *(ref.rpartition("/")[2] + SUFFIX for ref in traces.refs)]
        )
    shelves = writer.shelves.everywhere()
    consult(environment.cache, lambda index: FactIndex(index).refresh(shelves, is_all=True))
    wipe_freed_space(environment.cache)
    repository.commit(tombstone, "Leave a tombstone", writer.now)


def _bury(writer: Writer, shelf: Shelf, names: Sequence[str], traces: _Traces) -> dict[str, bytes]:
    """Write the tombstone, and the record by which other machines purge it too."""
    environment = writer.at.environment
    slugs, evidence = {ref.rpartition("/")[2] for ref in traces.refs}, Evidence(environment.state)
    said = [
        one.description
        for one in evidence.observations
        if one.scope == shelf.key and slugs & {one.slug, one.id}
    ]
    gists = map(statements.gist, said + traces.said)
    declaring.start_memory(environment)
    path, content = tombstones.tombstone(
        environment.memory, shelf.key, slug_of(names[0]), [*slugs, *gists], writer.now
    )
    marks = frozenset(
        mark
        for file, id in traces.versions
        for mark in purges.marks_of(
            shelf.key, slug_of(file.rpartition("/")[2]), traces.contents.get(id, b"")
        )
    )
    for name in {*shelf.names()} - {*names}:  # A copy that stays here must stay everywhere.
        marks -= purges.marks_of(shelf.key, slug_of(name), shelf.readable_content(name) or b"")
    written = dict([(path, content), purges.Purge(writer.now, marks).file()])
    for path, content in written.items():
        write_atomically(environment.memory / path, content)
    return written


def _drop_doubts(writer: Writer, shelf: Shelf, traces: _Traces) -> None:
    """Take what is buried out of the evidence and the queue."""
    environment = writer.at.environment
    slugs, queue = {ref.rpartition("/")[2] for ref in traces.refs}, Queue(environment.state)
    queue.remove(lambda one: one.scope == shelf.key and not slugs.isdisjoint(one.facts))
    queue.save()
    buried = tombstones.Buried(environment.memory)
    buried.add(shelf.key, map(statements.gist, traces.said))
    buried.drop_observed(environment.state, {shelf.key: shelf.keys})


def remove_links(writer: Writer, refs: set[str]) -> None:
    for shelf in writer.shelves.readable():
        for fact in writer.shelves.facts([shelf]):
            if fact.ref not in refs and (links := fact.without_links(refs)):
                with suppress(BackstoryError):
                    writer.change(writer.load(*writer.shelves.find(fact.ref)), links)
    writer.save("Change facts", keep_earlier=False)


def _relinked(traces: _Traces) -> Iterator[tuple[tuple[str, str], bytes]]:
    """The earlier versions of other facts, without their links to the erased ones."""
    slugs = {ref.rpartition("/")[2].encode(errors="replace") for ref in traces.refs}
    for path, id in traces.of_facts - traces.versions:
        old, scope = traces.contents.get(id, b""), path.rpartition(f"/{scopes.FOLDER}/")[0]
        if any(slug in old for slug in slugs) and (fact := _read(old)):
            with suppress(BadInput):
                if links := fact._replace(scope=scope).without_links(traces.refs):
                    yield (path, id), document.changed(old, links)


def still_in(request: Request, description: str) -> list[str]:
    """The sessions, tasks and other facts that say the same in the same words."""
    from backstory.actions import searching

    phrase = max(re.split(r'["“”…]', description), key=len).strip(" .")
    with suppress(BackstoryError):
        quiet = request._replace(project=None, notify=lambda _: None)
        if phrase:
            scope = searching.scope_of(quiet, None, None, None, None)
            question = searching.Question(
                f'"{phrase}"', None, None, scope, 10, aware(quiet.clock())
            )
            return [hit.ref for hit in searching.search(quiet, question)]
    return []
