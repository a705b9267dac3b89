"""The one way that facts change: staged in memory, then written, committed and indexed.

This module also commits whatever else has changed in `memory/`.
"""

import os
import sqlite3
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from backstory.core.errors import BadInput, StoreError
from backstory.core.files import is_temp_file, path_exists, remove_temp_files
from backstory.facts.format import (
    StoredFact,
    decode_for_display,
    edit_fact_content,
    fact_secret_warning,
    has_description,
    load_fact,
    parse_fact,
)
from backstory.facts.ids import list_fact_ids, new_fact_id, read_fact_ids, with_fact_ids
from backstory.facts.index import FactIndex
from backstory.facts.model import FACT_SUFFIX, FactFolder, slug_from_filename
from backstory.facts.store import FactStore
from backstory.facts.tombstones import DELETED, Tombstones, combine_tombstones, fact_tombstone
from backstory.history.access import get_current_turn
from backstory.projects import trust
from backstory.projects.create import init_memory_folder
from backstory.projects.git_changes import parse_citation
from backstory.projects.model import MEMORY_FORMAT_FILE, PROJECT_FILE
from backstory.projects.request_context import RequestContext, cite_project_files
from backstory.redaction.user_text import redact
from backstory.store.git import (
    COMMITTED_SUFFIXES,
    HEAD,
    MAX_COMMITTED_DEPTH,
    GitRepository,
    blob_id,
)
from backstory.store.memory_index import open_memory_index
from backstory.store.redo import Change, FileWrite, apply_change, write_file
from backstory.store.request import Request, identify_caller
from backstory.store.transaction import memory_lock

MANUAL_EDIT_MESSAGE = "Save changes that were made in the folder"
_MAX_PARALLEL_WRITES = 32


class _StagedChange(NamedTuple):
    """A change to one file that waits for `save`. None as content means that there is no file."""

    folder: FactFolder
    name: str
    before: bytes | None
    after: bytes | None
    mark_trusted: bool


@contextmanager
def open_fact_writer(request: Request) -> Iterator["FactWriter"]:
    """Take the memory lock, and yield a writer. The caller must call `save`."""
    # This raises if the request is refused, before taking the lock can create a folder.
    FactStore(RequestContext(request))
    with memory_lock(request):
        yield FactWriter(FactStore(RequestContext(request)))


class FactWriter:
    """Stages changes to facts. They are written only by `save`, which needs the memory lock."""

    def __init__(self, fact_store: FactStore) -> None:
        self.fact_store = fact_store
        self.ctx = fact_store.ctx
        self.now = self.ctx.now.replace(microsecond=0)
        self.repository = GitRepository(self.ctx.environment.memory_dir)
        self._staged: dict[tuple[str, str], _StagedChange] = {}  # By folder path and file name.
        self.changed_projects: set[str] = set()
        """The projects in which `save` has changed a fact."""

    @cached_property
    def turn(self) -> int:
        """The current turn of the caller's conversation, or 0 if there is no conversation."""
        request = self.ctx.request
        caller = identify_caller(request.session, request.environment.variables)
        return get_current_turn(self.ctx, caller.conversation_ref) if caller else 0

    def prepare_folder(self, folder: FactFolder) -> FactFolder:
        """Check that a folder can take a new fact, create its project if needed, and return it."""
        self.fact_store.check_writable(folder)
        redacted = redact(folder.scope)
        if redacted != folder.scope:
            raise BadInput(f"{redacted} cannot be a scope: its name seems to be a secret.")
        project = folder.project
        if not project:
            return folder
        resolver = self.ctx.resolver
        problem = resolver.repo_folder_problem(project)
        if problem and not (folder.list_filenames() or resolver.board_path(project).exists()):
            raise BadInput(problem)
        self.ctx.warn_if_guessed(project)
        self.ctx.ensure_project(project)
        return self.fact_store.folder_for(folder.scope)

    def load(self, folder: FactFolder, name: str) -> StoredFact:
        """Load a fact's staged version if it has one, or else its file."""
        staged = self._staged.get((str(folder.path), name))
        if staged and staged.after:
            return _parse_stored_fact(folder, name, staged.after)
        return load_fact(folder, name)

    def load_for_edit(self, ref: str, scope: str | None = None) -> StoredFact:
        """Find and load a fact by its ref or slug. Raise if the speaker may not change it."""
        folder, name = self.fact_store.find(ref, scope)
        return self.load(self.fact_store.check_writable(folder), name)

    def find_file_name(self, folder: FactFolder, slug: str) -> str | None:
        """Return the name of the slug's file, staged or on disk, or None if the slug is free."""
        name = slug + FACT_SUFFIX
        return name if (str(folder.path), name) in self._staged else folder.find_filename(slug)

    def create(self, folder: FactFolder, slug: str, fields: Mapping[str, Any]) -> StoredFact:
        """Stage a new fact with these fields, citing the project files that its text names."""
        fields = {"id": new_fact_id(), **fields}
        stored = self._stage_edit(folder, slug + FACT_SUFFIX, before=None, changes=fields)
        return self.update_citation(stored)

    def update(self, stored: StoredFact, changes: Mapping[str, Any]) -> StoredFact:
        """Stage the changes that alter a fact, and cite its files again if its text changed."""
        fact = stored.fact
        edits = {
            key: value
            for key, value in changes.items()
            if key not in fact._fields or getattr(fact, key) != value
        }
        if not edits:
            return stored
        if "body" in edits and not has_description(stored.content):
            edits.setdefault("description", fact.description)
        if "superseded_by" in edits:  # In a file with no status, that key would decide the status.
            edits["status"] = changes.get("status", fact.status)
        updated = self._stage_edit(stored.folder, stored.filename, stored.content, edits)
        return self.update_citation(updated) if updated.fact.value != fact.value else updated

    def update_citation(self, stored: StoredFact) -> StoredFact:
        """Stage the current checksums of the project files that a fact names, if they differ.

        A guest's fact cites nothing, so that the guest learns nothing about those files.
        """
        fact = stored.fact
        citation = parse_citation(fact.cites)
        project = stored.folder.project or (citation.project if citation else None)
        text = "\n".join([fact.description, fact.body, fact.apply])
        cites = cite_project_files(self.ctx, project, text) if self.fact_store.is_owner else ""
        if cites.partition(" at ")[0] == fact.cites.partition(" at ")[0]:  # Ignore the commit.
            return stored
        return self._stage_edit(stored.folder, stored.filename, stored.content, {"cites": cites})

    def stage(
        self,
        folder: FactFolder,
        name: str,
        before: bytes | None,
        after: bytes | None,
        *,
        mark_trusted: bool = True,
    ) -> None:
        """Stage a file's new content, or its deletion if `after` is None.

        Pass `mark_trusted=False` for content that Backstory did not make, such as a version from a
        pull. It then gains no trust by being written.
        """
        self.fact_store.check_writable(folder)
        if folder.trusted_hashes is not None:
            repo_folder = folder.path.parent
            trust.require_within_repo(folder.path / name, repo_folder)
            was_trusted = self.ctx.resolver.trust.was_fact_trusted(repo_folder, name, after or b"")
            mark_trusted |= was_trusted
        after = after and self._with_id(folder, name, before, after)
        key = (str(folder.path), name)
        on_disk = self._staged[key].before if key in self._staged else before
        self._staged[key] = _StagedChange(folder, name, on_disk, after, mark_trusted)

    def save(self, message: str, *, commit_manual_edits: bool = True, as_one: bool = True) -> None:
        """Write, commit and index the staged changes. A failed commit is only a warning.

        A person's own edits to these files are committed first, so that none is lost. Without
        `as_one` the files are written side by side, and a kill may leave only some of them.
        """
        staged = [change for change in self._staged.values() if change.before != change.after]
        self._staged = {}
        if not staged:
            return
        init_memory_folder(self.ctx.environment)
        folders = {change.folder.path: change.folder for change in staged}.values()
        self.changed_projects.update(folder.project for folder in folders if folder.project)
        if commit_manual_edits:
            old_versions = [
                (change.folder, change.name, _choose_old_version(change))
                for change in staged
                if change.before
            ]
            self.commit([*self._iter_first_versions(folders), *old_versions], MANUAL_EDIT_MESSAGE)
        tombstone = self._make_tombstone(staged)
        self._write(staged, tombstone, as_one=as_one)
        new_versions = [(change.folder, change.name, change.after) for change in staged]
        try:
            self.commit(new_versions, message, self._read_supporting_files(folders) | tombstone)
        except StoreError as error:
            self.ctx.request.notify(f"Saved, but not committed: {error}")
        for folder in folders:
            changes = [change for change in staged if change.folder.path == folder.path]
            self._trust_and_index(folder, changes)

    def commit(
        self,
        contents: Iterable[tuple[FactFolder, str, bytes | None]],
        message: str,
        extra_files: Mapping[str, bytes | None] | None = None,
    ) -> list[str]:
        """Commit each file's content on its folder's branch, and return the paths that changed.

        A file that holds a secret is left out, with a warning. `extra_files` go on the main branch.
        """
        by_branch = {HEAD: dict(extra_files or {})}
        for folder, name, content in contents:
            warning = fact_secret_warning(folder.path / name, content) if content else ""
            if warning:
                self.ctx.request.notify(warning)
            else:
                by_branch.setdefault(folder.branch, {})[folder.git_path(name)] = content
        changed: list[str] = []
        for branch, files in by_branch.items():
            changed += self.repository.commit(files, message, self.now, branch)
        return changed

    def _stage_edit(
        self, folder: FactFolder, name: str, before: bytes | None, changes: Mapping[str, Any]
    ) -> StoredFact:
        """Apply field changes to a file's content, check that it is still a fact, and stage it."""
        try:
            content = edit_fact_content(before or b"", changes)
            stored = _parse_stored_fact(folder, name, self._with_id(folder, name, before, content))
        except BadInput as error:
            cause = f"{str(error).rstrip('.')}."
            raise BadInput(redact(f"{folder.path / name}: {cause}" if before else cause)) from None
        self.stage(folder, name, before, stored.content)
        return stored

    def _with_id(self, folder: FactFolder, name: str, before: bytes | None, after: bytes) -> bytes:
        """Return a file's new content with the fact's id in it, or a new id if that was purged."""
        slug = slug_from_filename(name)
        ids = read_fact_ids(after) or list_fact_ids(folder.all_keys, slug, before or after)[:1]
        if before and any(f"fact:{id}" in self._purged_ids for id in ids):
            ids = [new_fact_id()]  # An old branch or an editor has brought the purged file back.
        return with_fact_ids(after, ids)

    @cached_property
    def _purged_ids(self) -> frozenset[str]:
        """The ids that tombstones have purged."""
        return Tombstones(self.repository.folder).purged.ids

    def _make_tombstone(self, staged: list[_StagedChange]) -> dict[str, bytes]:
        """Return a tombstone's file for the facts that these changes delete, and do not move."""
        deleted = [
            fact_tombstone(change.folder.all_keys, slug_from_filename(change.name), change.before)
            for change in staged
            if change.before and change.after is None
        ]
        if not deleted:
            return {}
        kept = {f"fact:{id}" for change in staged for id in read_fact_ids(change.after or b"")}
        deleted = [tombstone for tombstone in deleted if tombstone.ids.isdisjoint(kept)]
        return combine_tombstones(DELETED, deleted).to_file(self.now) if deleted else {}

    def _write(
        self, staged: list[_StagedChange], tombstone: dict[str, bytes], *, as_one: bool
    ) -> None:
        """Write the staged files and then the tombstone, as one change or in parallel threads."""
        writes = [FileWrite(c.folder.path / c.name, c.before, c.after) for c in staged]
        for path, content in tombstone.items():
            writes.append(FileWrite(self.repository.folder / path, None, content))
        if as_one:
            apply_change(self.ctx.environment, Change(writes))
            return
        from concurrent.futures import ThreadPoolExecutor

        # Each write waits for the disk, which can serve many such waits at once.
        with ThreadPoolExecutor(_MAX_PARALLEL_WRITES) as pool:
            list(pool.map(write_file, writes))

    def _iter_first_versions(
        self, folders: Iterable[FactFolder]
    ) -> Iterator[tuple[FactFolder, str, bytes]]:
        """Yield every file of each folder whose own branch does not exist yet.

        A branch starts with its whole folder, so that restoring its first commit removes no fact.
        """
        for folder in folders:
            if folder.branch != HEAD and not self.repository.resolve(folder.branch):
                for name in folder.list_filenames():
                    if content := folder.try_read_file(name):
                        yield folder, name, content

    def _read_supporting_files(self, folders: Iterable[FactFolder]) -> dict[str, bytes | None]:
        """Read the format and project files that a clone needs to understand these folders."""
        project_files = [f"{folder.scope}/{PROJECT_FILE}" for folder in folders if folder.project]
        contents: dict[str, bytes | None] = {}
        for path in (MEMORY_FORMAT_FILE, *project_files):
            with suppress(OSError):
                content = (self.repository.folder / path).read_bytes()
                if not fact_secret_warning(Path(path), content):
                    contents[path] = content
        return contents

    def _trust_and_index(self, folder: FactFolder, changes: list[_StagedChange]) -> None:
        """Mark the files just written as trusted, if they are in a repository, and index them."""
        if folder.trusted_hashes is not None:
            repo_folder = folder.path.parent
            contents = {change.name: change.after for change in changes if change.mark_trusted}
            self.ctx.resolver.trust.trust_facts(repo_folder, contents)
            hashes = self.ctx.resolver.trust.fact_hashes(repo_folder)
            folder = folder._replace(trusted_hashes=hashes)
        # A failure costs nothing: whoever reads the index next brings it up to date.
        cache_dir = self.ctx.environment.cache_dir
        with suppress(sqlite3.Error, OSError), open_memory_index(cache_dir) as memory_index:
            FactIndex(memory_index).update(folder, [change.name for change in changes])


def commit_memory_changes(
    writer: FactWriter, message: str | None = None, skipped: Collection[str] = ()
) -> list[str]:
    """Commit whatever is not committed yet, such as Org files and hand edits. Return the paths.

    For the owner, that is all of `memory/` and the facts in repositories. For a guest, it is only
    their own folder. The `skipped` paths stay as they were last committed.
    """
    repository = writer.repository
    fact_store = writer.fact_store
    message = message or MANUAL_EDIT_MESSAGE
    if fact_store.is_owner:
        folders = [folder for folder in fact_store.all_folders() if folder.branch != HEAD]
        changed = _commit_memory_folder(writer, message, skipped)
    else:
        folders = [fact_store.speaker_folder]
        changed = []
    for folder in folders:
        committed = repository.list_blobs(repository.resolve(folder.branch), folder.git_folders)
        on_disk = {name: folder.try_read_file(name) for name in folder.list_filenames()}
        contents = [
            (folder, name, content)
            for name, content in on_disk.items()
            if content and folder.git_path(name) not in skipped
        ]
        changed += writer.commit(contents, message)
        missing = committed.keys() - set(map(folder.git_path, on_disk))
        deletions = dict.fromkeys(filter(folder.filename_from_git_path, missing))
        changed += repository.commit(deletions, message, writer.now, folder.branch)
    return sorted(changed)


def read_memory_files(memory_dir: Path) -> Iterator[tuple[str, bytes]]:
    """Yield the git path and content of each readable file in `memory/` of a kind we commit."""
    for folder, names in walk_memory(memory_dir):
        parts = Path(folder).relative_to(memory_dir).parts
        for name in names:
            if name[0] != "." and name.lower().endswith(COMMITTED_SUFFIXES):
                path = Path(folder, name)
                with suppress(OSError):
                    if path.is_file():
                        yield "/".join([*parts, name]), path.read_bytes()


def _parse_stored_fact(folder: FactFolder, name: str, content: bytes) -> StoredFact:
    """Parse content as if it were the file with this name, without reading the disk."""
    fact = parse_fact(content, folder.scope, slug_from_filename(name))
    return StoredFact(folder, name, content, fact._replace(path=redact(str(folder.path / name))))


def _choose_old_version(change: _StagedChange) -> bytes | None:
    """Return the content to commit before a file is overwritten: the old content, as a rule.

    `commit` leaves out content that holds a secret. So if the change replaces the text of such a
    file, return a redacted copy, and the rest of the text is not lost.
    """
    if not (change.before and fact_secret_warning(Path(), change.before)):
        return change.before
    with suppress(BadInput):
        old = parse_fact(change.before, scope="", slug="")
        new = parse_fact(change.after or b"", scope="", slug="")
        if (old.value, old.apply) == (new.value, new.apply):
            return change.before
    return decode_for_display(change.before).encode()


def _commit_memory_folder(writer: FactWriter, message: str, skipped: Collection[str]) -> list[str]:
    """Commit the changes in `memory/`, but no ignored file or secret, and return the paths."""
    repository = writer.repository
    memory_dir = repository.folder
    # Every writer there holds the lock, as we do, so any temporary file is a leftover.
    for folder, names in walk_memory(memory_dir):
        if any(map(is_temp_file, names)):
            remove_temp_files(Path(folder))
    tip = repository.resolve(HEAD)
    committed = repository.list_blobs(tip)
    changes: dict[str, bytes | None] = {
        path: None
        for path in committed
        if path.lower().endswith(COMMITTED_SUFFIXES) and _is_deleted(memory_dir / path)
    }
    ignored = {*repository.ignored_files(), *skipped}
    for path, content in read_memory_files(memory_dir):
        if path not in ignored and committed.get(path) != blob_id(content, tip):
            if warning := fact_secret_warning(memory_dir / path, content):
                writer.ctx.request.notify(warning)
            else:
                changes[path] = content
    return repository.commit(changes, message, writer.now)


def _is_deleted(path: Path) -> bool:
    """Return whether nothing is at this path. If that cannot be checked, assume something is."""
    with suppress(OSError):
        return not path_exists(path, follow_links=False)
    return False


def walk_memory(memory_dir: Path) -> Iterator[tuple[str, list[str]]]:
    """Yield each folder in `memory/` with its file names, skipping hidden and too deep folders."""
    for folder, subfolders, names in os.walk(memory_dir, followlinks=True):
        depth = len(Path(folder).relative_to(memory_dir).parts)
        subfolders[:] = [
            name for name in subfolders if name[0] != "." and depth < MAX_COMMITTED_DEPTH
        ]
        yield folder, names
