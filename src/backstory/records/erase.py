"""Apply `scrub` to every place within reach, to git's history, and to what was made from them.

Whoever purges writes a tombstone and then calls `erase_purged`. That notes last of all which
tombstones it has applied, so if it is interrupted, the next writer simply calls it again.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from backstory.context.injections import InjectionLog
from backstory.core.errors import BadInput, StoreError, join_names
from backstory.core.files import remove_temp_files, require_readable, write_atomically
from backstory.facts.evidence import ReviewQueue
from backstory.facts.index import FactIndex
from backstory.facts.model import FACT_SUFFIX, make_fact_ref, parse_fact_path
from backstory.facts.store import FactStore
from backstory.facts.tombstones import Tombstones
from backstory.merge.memory import is_fact_path
from backstory.merge.values import MemoryFiles
from backstory.org.files import parse_org_file
from backstory.projects.trust import content_sha256
from backstory.records.cuts import find_cut_files
from backstory.records.format1 import translate_purges_of_copies
from backstory.records.places import UNREADABLE, Place, RepoPlace, list_outside_places
from backstory.records.rewrite import erase_file_versions, iter_file_versions, require_erasable
from backstory.records.scrub import Purges, find_later_work, has_purged_check, scrub
from backstory.redaction.user_text import redact
from backstory.search.refresh import refresh_board_index
from backstory.store import log
from backstory.store.databases import damaged_copies_folder
from backstory.store.git import GitRepository, can_sync
from backstory.store.locks import clean_backup_workspace
from backstory.store.memory_index import MemoryIndex, query_memory_index, scrub_memory_index
from backstory.store.redo import FileWrite, write_file
from backstory.store.request import OWNER
from backstory.store.state_db import STATE_FILE
from backstory.store.transaction import applied_purges, list_unapplied_purges
from backstory.tasks.board import Board
from backstory.tasks.store import TaskStore

HELD_FOLDER = ".held"
"""Has the later work on purged records, as `HASH/PATH`. It is not synced, searched or injected."""


def preview_purges(store: TaskStore, incoming: MemoryFiles) -> list[str]:
    """Return the refs that `erase_purged` would give once the `incoming` tombstones were here."""
    places, purges, _ = _read_places(store, incoming)
    return _list_refs(_find_writes(places, purges), purges)


def erase_purged(store: TaskStore, speaker: str = OWNER) -> list[str]:
    """Erase all that is purged, and return the refs that went from the files.

    The caller holds the memory lock. An outside folder that cannot be written gets a warning, and
    is tried again next time. A guest, as `speaker`, clears only their own lines of the logs.
    """
    environment = store.environment
    if unapplied := list_unapplied_purges(environment):
        _prepare_damaged_files(store)
    places, purges, translated = _read_places(store, {})
    writes = [write for write in _find_writes(places, purges) if _check_writable(store, *write[:2])]
    if not (writes or unapplied):
        return []
    require_readable(environment)
    if not unapplied:  # Something has come back. If this run is interrupted, the next must finish.
        applied_purges(environment).write({})
    for path, content in translated.items():
        write_atomically(environment.memory_dir / path, content)
    repository = GitRepository(environment.memory_dir)
    in_git = {
        version: scrubbed
        for version, content in iter_file_versions(
            repository, lambda path: _is_at_stake(path, purges)
        )
        if (scrubbed := scrub(version[0], content, purges)) != content
    }
    refs = _list_refs(writes, purges)
    former_refs = {_fact_ref(path) for (path, _), scrubbed in in_git.items() if scrubbed is None}
    captures = {f"capture:{id}" for id in purges.captures}
    # The files and their versions lead to the traces, so the traces go first.
    _erase_traces(store, {*refs, *former_refs, *captures}, speaker)
    for write in writes:
        _write_scrubbed(store, purges, *write)
    _erase_known_held_files(environment.memory_dir, purges)
    _update_index(store)
    require_erasable(repository)
    shutil.rmtree(environment.sync_temp_dir, ignore_errors=True)  # A running sync starts again.
    erase_file_versions(repository, in_git)
    for place, files in places.items():
        if unread := [path for path, content in files.items() if content == UNREADABLE]:
            raise StoreError(redact(f"Cannot read {join_names(unread)} in {place.folder}."))
    applied_purges(environment).update(dict.fromkeys(list_unapplied_purges(environment), True))
    return refs


def drop_purged_observations(store: TaskStore) -> None:
    """Remove the observations that a tombstone would keep from ever becoming facts."""
    keys = {folder.key: folder.all_keys for folder in FactStore(store).readable_folders()}
    Tombstones(store.environment.memory_dir).drop_observations(store.environment.state_dir, keys)


def iter_held_files(memory_dir: Path) -> Iterator[tuple[Path, str]]:
    """Yield each file of later work that waits for `review`, with the path that it came from."""
    for folder in sorted((memory_dir / HELD_FOLDER).glob("*")):
        for file in filter(Path.is_file, sorted(folder.rglob("[!.]*"))):
            yield file, file.relative_to(folder).as_posix()


def remove_held_file(memory_dir: Path, file: Path) -> None:
    """Delete a file of later work, with the folder that it has to itself."""
    held = memory_dir / HELD_FOLDER
    shutil.rmtree(held / file.relative_to(held).parts[0])


_Write = tuple[Place, str, bytes, bytes | None]
"""A place, the path of a file in it, and that file's content before and after its scrub."""


def _read_places(
    store: TaskStore, incoming: MemoryFiles
) -> tuple[dict[Place, dict[str, bytes]], Purges, dict[str, bytes]]:
    """Return the files of each place, all that is purged, and any tombstones yet to be written."""
    environment = store.environment
    memory = Place(environment.memory_dir)
    files = memory.read(with_copies=True)
    outside = {place: place.read() for place in list_outside_places(store)}
    translated = translate_purges_of_copies(files, outside.values())
    places = {memory: files, **outside}
    purges = Purges(*places.values(), incoming, translated)
    if purges.ids:
        old_copy = Place(environment.format_1_copy_dir)
        places[old_copy] = old_copy.read(with_copies=True)
    return places, purges, translated


def _prepare_damaged_files(store: TaskStore) -> None:
    """Get ready to erase the purged records that are missing from their files, or cut short.

    Later work on a missing one is set aside. A cut one is completed, as it may have lost its id.
    """
    places, purges, _ = _read_places(store, {})
    repository = GitRepository(store.environment.memory_dir)
    for place, files in places.items():
        if not place.kept_ref or place.folder == store.environment.format_1_copy_dir:
            continue
        kept = repository.read_tree(place.kept_ref, files)
        for path, content in kept.items():
            if files.get(path) != content:
                _hold_later_work(store, purges, path, content)
        emptied = {
            path: kept[path] for path in kept if files.get(path) == b"" and is_fact_path(path)
        }
        for path, whole in (emptied | find_cut_files(files, kept)).items():
            if scrub(path, whole, purges) != whole and _check_writable(store, place, path):
                write_file(FileWrite(place.locate(path), files[path], whole))


def _hold_later_work(store: TaskStore, purges: Purges, path: str, content: bytes) -> None:
    """Set aside for `review` each purged record in a file whose words the purge did not know."""
    for wording, record in find_later_work(path, content, purges):
        held = store.environment.memory_dir / HELD_FOLDER / wording / path
        if not held.exists():
            write_atomically(held, record)
            message = f"{path} had changes to something purged. `backstory review` has them."
            store.request.notify(redact(message))


def _find_writes(places: dict[Place, dict[str, bytes]], purges: Purges) -> list[_Write]:
    """List the files that `scrub` changes."""
    return [
        (place, path, content, scrubbed)
        for place, files in places.items()
        for path, content in files.items()
        if (scrubbed := scrub(path, content, purges)) != content
    ]


def _is_at_stake(path: str, purges: Purges) -> bool:
    """Return whether a file with this path could hold anything that is purged."""
    return bool(parse_fact_path(path)) or (purges.has_org_ids and ".org" in path)


def _fact_ref(path: str) -> str:
    """Return the ref of the fact at a path."""
    return make_fact_ref(*(parse_fact_path(path) or ("", "")))


def _list_refs(writes: list[_Write], purges: Purges) -> list[str]:
    """List the redacted refs of the facts, captures and checks that these writes remove."""
    refs = []
    for _, path, before, after in writes:
        if after is None:
            refs.append(_fact_ref(path))
        elif not parse_fact_path(path):
            board = Board(Path(path).stem, parse_org_file(Path(path), before))
            refs += [f"capture:{id}" for id in board.captures if id in purges.captures]
            checked = (t for t in board.tasks.values() if has_purged_check(t.heading.text, purges))
            refs += [f"check:{task.id}" for task in checked]
    return [redact(ref) for ref in dict.fromkeys(refs)]


def _erase_traces(store: TaskStore, refs: set[str], speaker: str) -> None:
    """Erase these refs from what was injected, the logs, the evidence and the review queue."""
    environment = store.environment
    clean_backup_workspace(environment)
    (damaged_copies_folder(environment.history_file) / STATE_FILE).unlink(missing_ok=True)
    InjectionLog(environment).erase(refs)
    log.erase(environment.logs_dir, "" if speaker == OWNER else speaker)  # They may quote anything.
    drop_purged_observations(store)
    scopes = {folder.key: folder.scope for folder in FactStore(store).readable_folders()}
    queue = ReviewQueue(environment.state_dir)
    queue.remove_where(
        lambda item: any(make_fact_ref(scopes.get(item.scope, ""), s) in refs for s in item.facts)
    )
    queue.save()


def _check_writable(store: TaskStore, place: Place, path: str) -> bool:
    """Return whether to scrub a file now. Warn of one in an outside folder that is read-only."""
    file = place.locate(path)
    if place.folder == store.environment.memory_dir or os.access(file.parent, os.W_OK):
        return True
    store.request.notify(redact(f"{file} has something that was purged, and cannot be written."))
    return False


def _write_scrubbed(
    store: TaskStore, purges: Purges, place: Place, path: str, before: bytes, after: bytes | None
) -> None:
    """Scrub one file, after setting aside any later work in it."""
    environment = store.environment
    file = place.locate(path)
    if place.folder != environment.format_1_copy_dir and can_sync(path):
        _hold_later_work(store, purges, path, before)
    remove_temp_files(file.parent)
    if isinstance(place, RepoPlace):
        _update_trust(store, place, file, before, after)
    write_file(FileWrite(file, before, after))


def _update_trust(
    store: TaskStore, place: RepoPlace, file: Path, before: bytes, after: bytes | None
) -> None:
    """Drop the trusted hashes of a repository's purged fact, or trust one that loses a link."""
    trust = store.resolver.trust
    if file.suffix.lower() == FACT_SUFFIX:
        if after is None or trust.fact_hashes(place.folder).get(file.name) == content_sha256(
            before
        ):
            trust.trust_facts(place.folder, {file.name: after})
        if after is None:
            trust.forget_facts(place.folder, [file.name])


def _erase_known_held_files(memory_dir: Path, purges: Purges) -> None:
    """Erase the later work that a tombstone has come to know since, as after a `review`."""
    for file, path in list(iter_held_files(memory_dir)):
        with suppress(BadInput):
            if not any(find_later_work(path, file.read_bytes(), purges)):
                remove_held_file(memory_dir, file)


def _update_index(store: TaskStore) -> None:
    """Have the memory index follow the files, and leave no freed page in it."""
    cache_dir = store.environment.cache_dir
    store.reload_projects()
    folders = FactStore(store).all_folders()

    def refresh(index: MemoryIndex) -> None:
        FactIndex(index).refresh(folders, drop_others=True)
        refresh_board_index(store, index)

    query_memory_index(cache_dir, refresh)
    scrub_memory_index(cache_dir)
