"""The one way that facts change: gathered in memory, then written, committed and indexed."""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

from backstory.actions.consulting import current_turn
from backstory.actions.facts.shelves import Shelves
from backstory.actions.locking import memory_lock
from backstory.actions.request import Request
from backstory.actions.staleness import citation
from backstory.actions.standpoint import Standpoint
from backstory.agents.caller import named_caller
from backstory.base.errors import BadInput, Busy, StoreError
from backstory.base.files import remove_drafts, write_atomically
from backstory.base.redaction.texts import safe
from backstory.base.versions.repository import HEAD, Repository
from backstory.facts import document, files
from backstory.facts.files import Stored
from backstory.facts.shelf import SUFFIX, Shelf, slug_of
from backstory.projects import citing, declaring, trust
from backstory.projects.declared import FORMAT_FILE, PROJECT_FILE
from backstory.search.fact_index import FactIndex
from backstory.search.knowledge import on_disk

BY_HAND = "Save changes that were made in the folder"
_WRITES_AT_ONCE = 32


class _Staged(NamedTuple):
    shelf: Shelf
    name: str
    before: bytes | None
    after: bytes | None
    is_ours: bool


@contextmanager
def writing(request: Request) -> Iterator["Writer"]:
    Shelves(Standpoint(request))  # A refusal comes before the lock, whose folder is a write too.
    with memory_lock(request):
        yield Writer(Shelves(Standpoint(request)))


class Writer:
    """Nothing is written until `save`, which needs the lock."""

    def __init__(self, shelves: Shelves) -> None:
        self.shelves = shelves
        self.at = shelves.at
        self.now = self.at.now.replace(microsecond=0)
        self.repository = Repository(self.at.environment.memory)
        self._staged: dict[tuple[str, str], _Staged] = {}

    def prepared(self, shelf: Shelf) -> Shelf:
        """The shelf, ready for something new. A project is declared by the first thing in it."""
        self.shelves.check_writable(shelf)
        if safe(shelf.scope) != shelf.scope:
            raise BadInput(f"{safe(shelf.scope)} cannot be a scope: its name seems to be a secret.")
        if not (name := shelf.project):
            return shelf
        directory = self.at.directory
        if (obstacle := directory.obstacle(name)) and not (
            shelf.names() or directory.file(name).exists()
        ):
            raise BadInput(obstacle)
        self.at.remark_on_guess(name)
        self.at.declare(name)
        return self.shelves.of(shelf.scope)

    def load(self, shelf: Shelf, name: str) -> Stored:
        """As it now stands."""
        staged = self._staged.get((str(shelf.folder), name))
        return (
            _stored(shelf, name, staged.after)
            if staged and staged.after
            else files.load(shelf, name)
        )

    def named(self, given: str, scope: str | None = None) -> Stored:
        """A fact that is to be changed."""
        shelf, name = self.shelves.find(given, scope)
        return self.load(self.shelves.check_writable(shelf), name)

    def name_of(self, shelf: Shelf, slug: str) -> str | None:
        is_staged = (str(shelf.folder), slug + SUFFIX) in self._staged
        return slug + SUFFIX if is_staged else shelf.name_of(slug)

    def create(self, shelf: Shelf, slug: str, values: Mapping[str, Any]) -> Stored:
        return self.cite(self._put(shelf, slug + SUFFIX, None, values))

    @cached_property
    def turn(self) -> int:
        """Of the conversation in which this is being said."""
        request = self.at.request
        caller = named_caller(request.session, request.environment.variables)
        return current_turn(self.at, caller.conversation) if caller else 0

    def cite(self, stored: Stored) -> Stored:
        """Note the files that it names, as they are now. A guest learns nothing of them."""
        fact, old = stored.fact, citing.parsed(stored.fact.cites)
        project = stored.shelf.project or (old.project if old else None)
        text = "\n".join([fact.description, fact.body, fact.apply])
        new = citation(self.at, project, text) if self.shelves.is_owner else ""
        if new.partition(" at ")[0] == fact.cites.partition(" at ")[0]:
            return stored
        return self._put(stored.shelf, stored.name, stored.content, {"cites": new})

    def change(self, stored: Stored, changes: Mapping[str, Any]) -> Stored:
        fact = stored.fact
        news = {k: v for k, v in changes.items() if k not in fact._fields or getattr(fact, k) != v}
        if "body" in news and not document.has_description(stored.content):
            news.setdefault("description", fact.description)
        if "superseded_by" in news:  # Without a status of its own, that key decides it.
            news["status"] = changes.get("status", fact.status)
        changed = self._put(stored.shelf, stored.name, stored.content, news) if news else stored
        return self.cite(changed) if changed.fact.value != fact.value else changed

    def _put(
        self, shelf: Shelf, name: str, before: bytes | None, values: Mapping[str, Any]
    ) -> Stored:
        try:
            stored = _stored(shelf, name, document.changed(before or b"", values))
        except BadInput as error:
            cause = f"{str(error).rstrip('.')}."
            raise BadInput(safe(f"{shelf.folder / name}: {cause}" if before else cause)) from None
        self.stage(shelf, name, before, stored.content)
        return stored

    def stage(
        self,
        shelf: Shelf,
        name: str,
        before: bytes | None,
        after: bytes | None,
        *,
        is_ours: bool = True,
    ) -> None:
        """What is not ours, such as a version from a pull, gains no trust by being written."""
        self.shelves.check_writable(shelf)
        if shelf.trusted is not None:
            trust.confined(shelf.folder / name, shelf.folder.parent)
            is_ours |= self.at.directory.trust.has_vouched_for(
                shelf.folder.parent, name, after or b""
            )
        key = (str(shelf.folder), name)
        first = self._staged[key].before if key in self._staged else before
        self._staged[key] = _Staged(shelf, name, first, after, is_ours)

    def save(self, message: str, *, keep_earlier: bool = True, in_order: bool = True) -> None:
        """What a person has changed in these files is committed first, so none of it is lost."""
        staged = [one for one in self._staged.values() if one.before != one.after]
        self._staged = {}
        if not staged:
            return
        declaring.start_memory(self.at.environment)
        shelves = {one.shelf.folder: one.shelf for one in staged}.values()
        if keep_earlier:
            earlier = [(one.shelf, one.name, _to_keep(one)) for one in staged if one.before]
            self.commit([*self._first_versions(shelves), *earlier], BY_HAND)
        for shelf in shelves:
            remove_drafts(shelf.folder)
        _write_all(staged, in_order=in_order)
        try:
            self.commit(
                [(one.shelf, one.name, one.after) for one in staged], message, self._around(shelves)
            )
        except StoreError as error:
            self.at.request.notify(f"Saved, but not committed: {error}")
        for shelf in shelves:
            self._after_writing(shelf, [one for one in staged if one.shelf.folder == shelf.folder])

    def _first_versions(self, shelves: Iterable[Shelf]) -> Iterator[tuple[Shelf, str, bytes]]:
        """A branch starts with its whole shelf, so that going back to it removes no fact."""
        for shelf in shelves:
            if shelf.branch != HEAD and not self.repository.resolve(shelf.branch):
                contents = ((name, shelf.readable_content(name)) for name in shelf.names())
                yield from ((shelf, name, content) for name, content in contents if content)

    def _around(self, shelves: Iterable[Shelf]) -> dict[str, bytes | None]:
        """The files without which a clone could not make sense of these shelves."""
        found: dict[str, bytes | None] = {}
        for path in (
            FORMAT_FILE,
            *(f"{one.scope}/{PROJECT_FILE}" for one in shelves if one.project),
        ):
            with suppress(OSError):
                content = (self.repository.folder / path).read_bytes()
                found |= {} if files.secret_in(Path(path), content) else {path: content}
        return found

    def commit(
        self,
        contents: list[tuple[Shelf, str, bytes | None]],
        message: str,
        besides: dict[str, bytes | None] | None = None,
    ) -> list[str]:
        """A file that holds a secret is left out, and named."""
        by_branch = {HEAD: besides or {}}
        for shelf, name, content in contents:
            if secret := content and files.secret_in(shelf.folder / name, content):
                self.at.request.notify(secret)
            else:
                by_branch.setdefault(shelf.branch, {})[shelf.git_path(name)] = content
        return [
            path
            for branch, changed in by_branch.items()
            for path in self.repository.commit(changed, message, self.now, branch)
        ]

    def _after_writing(self, shelf: Shelf, staged: list[_Staged]) -> None:
        if shelf.trusted is not None:
            contents = {one.name: one.after for one in staged if one.is_ours}
            self.at.directory.trust.vouch_for_facts(shelf.folder.parent, contents)
            shelf = shelf._replace(trusted=self.at.directory.trust.facts_in(shelf.folder.parent))
        # A failure costs nothing: whoever reads the index next brings it up to date.
        with suppress(sqlite3.Error, OSError), on_disk(self.at.environment.cache) as knowledge:
            FactIndex(knowledge).update(shelf, [one.name for one in staged])


def _stored(shelf: Shelf, name: str, content: bytes) -> Stored:
    fact = document.read(content, shelf.scope, slug_of(name))
    return Stored(shelf, name, content, fact._replace(path=safe(str(shelf.folder / name))))


def _to_keep(one: _Staged) -> bytes | None:
    """A file with a secret is in no commit. If its text is about to go, the rest of it is kept."""
    if not (one.before and files.secret_in(Path(), one.before)):
        return one.before
    with suppress(BadInput):
        old, new = (document.read(side or b"", "", "") for side in (one.before, one.after))
        if (old.value, old.apply) == (new.value, new.apply):
            return one.before
    return document.text_of(one.before).encode()


def _write_all(staged: list[_Staged], *, in_order: bool) -> None:
    """Each write waits for the disk, which can serve many such waits at once."""
    if in_order:
        for one in staged:
            _write(one)
        return
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(_WRITES_AT_ONCE) as pool:
        list(pool.map(_write, staged))


def _write(one: _Staged) -> None:
    path, check = one.shelf.folder / one.name, partial(_require_unchanged, one)
    if one.after is not None:
        write_atomically(path, one.after, last_check=check)
    else:
        check()
        path.unlink(missing_ok=True)


def _require_unchanged(one: _Staged) -> None:
    if one.shelf.content(one.name) != one.before:
        raise Busy(f"Another program has just saved {one.shelf.folder / one.name}. Try again.")
