"""The one way that facts change: gathered in memory, then written, committed and indexed."""

import os
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

from backstory.core.errors import BadInput, LockBusy, StoreError
from backstory.core.files import is_temp_file, path_exists, remove_temp_files, write_atomically
from backstory.facts.format import (
    StoredFact,
    decode_for_display,
    edit_fact_content,
    fact_secret_warning,
    has_description,
    load_fact,
    parse_fact,
)
from backstory.facts.index import FactIndex
from backstory.facts.model import FACT_SUFFIX, FactFolder, slug_from_filename
from backstory.facts.store import FactStore
from backstory.history.access import get_current_turn
from backstory.projects import trust
from backstory.projects.create import init_memory_folder
from backstory.projects.git_changes import parse_citation
from backstory.projects.model import MEMORY_FORMAT_FILE, PROJECT_FILE
from backstory.projects.request_context import RequestContext, cite_project_files
from backstory.redaction.user_text import redact
from backstory.store.git import _COMMITTED, _DEPTH, HEAD, GitRepository, blob_id
from backstory.store.memory_index import open_memory_index
from backstory.store.request import Request, identify_caller
from backstory.store.transaction import memory_lock

MANUAL_EDIT_MESSAGE = "Save changes that were made in the folder"
_WRITES_AT_ONCE = 32


class _Staged(NamedTuple):
    shelf: FactFolder
    name: str
    before: bytes | None
    after: bytes | None
    is_ours: bool


@contextmanager
def open_fact_writer(request: Request) -> Iterator["FactWriter"]:
    FactStore(
        RequestContext(request)
    )  # A refusal comes before the lock, whose folder is a write too.
    with memory_lock(request):
        yield FactWriter(FactStore(RequestContext(request)))


class FactWriter:
    """Nothing is written until `save`, which needs the lock."""

    def __init__(self, shelves: FactStore) -> None:
        self.fact_store = shelves
        self.ctx = shelves.ctx
        self.now = self.ctx.now.replace(microsecond=0)
        self.repository = GitRepository(self.ctx.environment.memory_dir)
        self._staged: dict[tuple[str, str], _Staged] = {}

    def prepare_folder(self, shelf: FactFolder) -> FactFolder:
        """The shelf, ready for something new. A project is declared by the first thing in it."""
        self.fact_store.check_writable(shelf)
        if redact(shelf.scope) != shelf.scope:
            raise BadInput(
                f"{redact(shelf.scope)} cannot be a scope: its name seems to be a secret."
            )
        if not (name := shelf.project):
            return shelf
        directory = self.ctx.resolver
        if (obstacle := directory.repo_folder_problem(name)) and not (
            shelf.list_filenames() or directory.board_path(name).exists()
        ):
            raise BadInput(obstacle)
        self.ctx.warn_if_guessed(name)
        self.ctx.ensure_project(name)
        return self.fact_store.folder_for(shelf.scope)

    def load(self, shelf: FactFolder, name: str) -> StoredFact:
        """As it now stands."""
        staged = self._staged.get((str(shelf.path), name))
        return (
            _stored(shelf, name, staged.after)
            if staged and staged.after
            else load_fact(shelf, name)
        )

    def load_for_edit(self, given: str, scope: str | None = None) -> StoredFact:
        """A fact that is to be changed."""
        shelf, name = self.fact_store.find(given, scope)
        return self.load(self.fact_store.check_writable(shelf), name)

    def find_file_name(self, shelf: FactFolder, slug: str) -> str | None:
        is_staged = (str(shelf.path), slug + FACT_SUFFIX) in self._staged
        return slug + FACT_SUFFIX if is_staged else shelf.find_filename(slug)

    def create(self, shelf: FactFolder, slug: str, values: Mapping[str, Any]) -> StoredFact:
        return self.update_citation(self._put(shelf, slug + FACT_SUFFIX, None, values))

    @cached_property
    def turn(self) -> int:
        """Of the conversation in which this is being said."""
        request = self.ctx.request
        caller = identify_caller(request.session, request.environment.variables)
        return get_current_turn(self.ctx, caller.conversation_ref) if caller else 0

    def update_citation(self, stored: StoredFact) -> StoredFact:
        """Note the files that it names, as they are now. A guest learns nothing of them."""
        fact, old = stored.fact, parse_citation(stored.fact.cites)
        project = stored.folder.project or (old.project if old else None)
        text = "\n".join([fact.description, fact.body, fact.apply])
        new = cite_project_files(self.ctx, project, text) if self.fact_store.is_owner else ""
        if new.partition(" at ")[0] == fact.cites.partition(" at ")[0]:
            return stored
        return self._put(stored.folder, stored.filename, stored.content, {"cites": new})

    def update(self, stored: StoredFact, changes: Mapping[str, Any]) -> StoredFact:
        fact = stored.fact
        news = {k: v for k, v in changes.items() if k not in fact._fields or getattr(fact, k) != v}
        if "body" in news and not has_description(stored.content):
            news.setdefault("description", fact.description)
        if "superseded_by" in news:  # Without a status of its own, that key decides it.
            news["status"] = changes.get("status", fact.status)
        changed = (
            self._put(stored.folder, stored.filename, stored.content, news) if news else stored
        )
        return self.update_citation(changed) if changed.fact.value != fact.value else changed

    def _put(
        self, shelf: FactFolder, name: str, before: bytes | None, values: Mapping[str, Any]
    ) -> StoredFact:
        try:
            stored = _stored(shelf, name, edit_fact_content(before or b"", values))
        except BadInput as error:
            cause = f"{str(error).rstrip('.')}."
            raise BadInput(redact(f"{shelf.path / name}: {cause}" if before else cause)) from None
        self.stage(shelf, name, before, stored.content)
        return stored

    def stage(
        self,
        shelf: FactFolder,
        name: str,
        before: bytes | None,
        after: bytes | None,
        *,
        mark_trusted: bool = True,
    ) -> None:
        """What is not ours, such as a version from a pull, gains no trust by being written."""
        self.fact_store.check_writable(shelf)
        if shelf.trusted_hashes is not None:
            trust.require_within_repo(shelf.path / name, shelf.path.parent)
            mark_trusted |= self.ctx.resolver.trust.was_fact_trusted(
                shelf.path.parent, name, after or b""
            )
        key = (str(shelf.path), name)
        first = self._staged[key].before if key in self._staged else before
        self._staged[key] = _Staged(shelf, name, first, after, mark_trusted)

    def save(
        self, message: str, *, commit_manual_edits: bool = True, in_order: bool = True
    ) -> None:
        """What a person has changed in these files is committed first, so none of it is lost."""
        staged = [one for one in self._staged.values() if one.before != one.after]
        self._staged = {}
        if not staged:
            return
        init_memory_folder(self.ctx.environment)
        shelves = {one.shelf.path: one.shelf for one in staged}.values()
        if commit_manual_edits:
            earlier = [(one.shelf, one.name, _to_keep(one)) for one in staged if one.before]
            self.commit([*self._first_versions(shelves), *earlier], MANUAL_EDIT_MESSAGE)
        for shelf in shelves:
            remove_temp_files(shelf.path)
        _write_all(staged, in_order=in_order)
        try:
            self.commit(
                [(one.shelf, one.name, one.after) for one in staged], message, self._around(shelves)
            )
        except StoreError as error:
            self.ctx.request.notify(f"Saved, but not committed: {error}")
        for shelf in shelves:
            self._after_writing(shelf, [one for one in staged if one.shelf.path == shelf.path])

    def _first_versions(
        self, shelves: Iterable[FactFolder]
    ) -> Iterator[tuple[FactFolder, str, bytes]]:
        """A branch starts with its whole shelf, so that going back to it removes no fact."""
        for shelf in shelves:
            if shelf.branch != HEAD and not self.repository.resolve(shelf.branch):
                contents = ((name, shelf.try_read_file(name)) for name in shelf.list_filenames())
                yield from ((shelf, name, content) for name, content in contents if content)

    def _around(self, shelves: Iterable[FactFolder]) -> dict[str, bytes | None]:
        """The files without which a clone could not make sense of these shelves."""
        found: dict[str, bytes | None] = {}
        for path in (
            MEMORY_FORMAT_FILE,
            *(f"{one.scope}/{PROJECT_FILE}" for one in shelves if one.project),
        ):
            with suppress(OSError):
                content = (self.repository.folder / path).read_bytes()
                found |= {} if fact_secret_warning(Path(path), content) else {path: content}
        return found

    def commit(
        self,
        contents: list[tuple[FactFolder, str, bytes | None]],
        message: str,
        extra_files: dict[str, bytes | None] | None = None,
    ) -> list[str]:
        """A file that holds a secret is left out, and named."""
        by_branch = {HEAD: extra_files or {}}
        for shelf, name, content in contents:
            if secret := content and fact_secret_warning(shelf.path / name, content):
                self.ctx.request.notify(secret)
            else:
                by_branch.setdefault(shelf.branch, {})[shelf.git_path(name)] = content
        return [
            path
            for branch, changed in by_branch.items()
            for path in self.repository.commit(changed, message, self.now, branch)
        ]

    def _after_writing(self, shelf: FactFolder, staged: list[_Staged]) -> None:
        if shelf.trusted_hashes is not None:
            contents = {one.name: one.after for one in staged if one.is_ours}
            self.ctx.resolver.trust.trust_facts(shelf.path.parent, contents)
            shelf = shelf._replace(
                trusted_hashes=self.ctx.resolver.trust.fact_hashes(shelf.path.parent)
            )
        # A failure costs nothing: whoever reads the index next brings it up to date.
        with (
            suppress(sqlite3.Error, OSError),
            open_memory_index(self.ctx.environment.cache_dir) as knowledge,
        ):
            FactIndex(knowledge).update(shelf, [one.name for one in staged])


def _stored(shelf: FactFolder, name: str, content: bytes) -> StoredFact:
    fact = parse_fact(content, shelf.scope, slug_from_filename(name))
    return StoredFact(shelf, name, content, fact._replace(path=redact(str(shelf.path / name))))


def _to_keep(one: _Staged) -> bytes | None:
    """A file with a secret is in no commit. If its text is about to go, the rest of it is kept."""
    if not (one.before and fact_secret_warning(Path(), one.before)):
        return one.before
    with suppress(BadInput):
        old, new = (parse_fact(side or b"", "", "") for side in (one.before, one.after))
        if (old.value, old.apply) == (new.value, new.apply):
            return one.before
    return decode_for_display(one.before).encode()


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
    path, check = one.shelf.path / one.name, partial(_require_unchanged, one)
    if one.after is not None:
        write_atomically(path, one.after, before_replace=check)
    else:
        check()
        path.unlink(missing_ok=True)


def _require_unchanged(one: _Staged) -> None:
    if one.shelf.read_file(one.name) != one.before:
        raise LockBusy(f"Another program has just saved {one.shelf.path / one.name}. Try again.")


# Commit what has changed in `memory/` without being committed: Org files, and edits by hand.


def commit_memory_changes(writer: FactWriter, message: str | None = None) -> list[str]:
    """Commit what has changed, and return those paths. For the owner, that is all of `memory/`."""
    repository, shelves, message = (
        writer.repository,
        writer.fact_store,
        message or MANUAL_EDIT_MESSAGE,
    )
    apart = (
        [one for one in shelves.all_folders() if one.branch != HEAD]
        if shelves.is_owner
        else [shelves.speaker_folder]
    )
    changed = _commit_memory(writer, message) if shelves.is_owner else []
    for shelf in apart:
        held = repository.list_blobs(repository.resolve(shelf.branch), shelf.git_folders)
        now = {name: shelf.try_read_file(name) for name in shelf.list_filenames()}
        changed += writer.commit(
            [(shelf, name, text) for name, text in now.items() if text], message
        )
        gone = filter(shelf.filename_from_git_path, held.keys() - set(map(shelf.git_path, now)))
        changed += repository.commit(dict.fromkeys(gone), message, writer.now, shelf.branch)
    return sorted(changed)


def _commit_memory(writer: FactWriter, message: str) -> list[str]:
    repository, memory = writer.repository, writer.repository.folder
    for folder, names in _walk(memory):  # Every writer there holds the lock, as we do.
        if any(map(is_temp_file, names)):
            remove_temp_files(Path(folder))
    tip = repository.resolve(HEAD)
    held = repository.list_blobs(tip)
    changed: dict[str, bytes | None] = {
        path: None for path in held if path.lower().endswith(_COMMITTED) and _is_gone(memory / path)
    }
    ignored = repository.ignored_files()
    for path, content in read_memory_files(memory):
        if path not in ignored and held.get(path) != blob_id(content, tip):
            if secret := fact_secret_warning(memory / path, content):
                writer.ctx.request.notify(secret)
            else:
                changed[path] = content
    return repository.commit(changed, message, writer.now)


def _is_gone(path: Path) -> bool:
    with suppress(OSError):
        return not path_exists(path, follow_links=False)
    return False


def _walk(memory: Path) -> Iterator[tuple[str, list[str]]]:
    for folder, folders, names in os.walk(memory, followlinks=True):
        depth = len(Path(folder).relative_to(memory).parts)
        folders[:] = [one for one in folders if one[0] != "." and depth < _DEPTH]
        yield folder, names


def read_memory_files(memory: Path) -> Iterator[tuple[str, bytes]]:
    for folder, names in _walk(memory):
        parts = Path(folder).relative_to(memory).parts
        for name in names:
            if name[0] != "." and name.lower().endswith(_COMMITTED):
                with suppress(OSError):
                    if (path := Path(folder, name)).is_file():
                        yield "/".join([*parts, name]), path.read_bytes()
