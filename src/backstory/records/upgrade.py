"""Get `memory/` ready for a change: bring format 1 up to date, and finish a purge."""

import shutil
from datetime import datetime
from pathlib import Path

from backstory.core.errors import StoreError, is_transient_failure
from backstory.core.files import make_private_folder, write_atomically
from backstory.facts.store import FactStore
from backstory.facts.versions import IDS_MESSAGE
from backstory.facts.writer import FactWriter, commit_memory_changes
from backstory.merge.projects import ScopeKeys
from backstory.projects.model import MEMORY_FORMAT_CONTENT, MEMORY_FORMAT_FILE
from backstory.records import bases
from backstory.records.bases import Bases, State
from backstory.records.format1 import find_unheard_purges, translate_purges
from backstory.records.keep import commit_memory, try_erase_purged, write_tombstone
from backstory.records.places import Place
from backstory.records.rewrite import iter_file_versions
from backstory.records.snapshot import interpret_files
from backstory.store.git import KEPT_MEMORY_REF, GitRepository, can_sync
from backstory.store.redo import write_file
from backstory.store.request import Request
from backstory.store.state import read_json_state
from backstory.store.transaction import is_format_1
from backstory.tasks.store import TaskStore


def prepare_memory(request: Request) -> None:
    """Upgrade `memory/` if it is of format 1, and erase what is purged. The lock is held."""
    store = TaskStore(request.for_maintenance())
    if not is_format_1(store.environment.memory_dir):
        try_erase_purged(store)
        return
    try:
        _upgrade(store)
    except StoreError as error:  # Tasks and facts can be saved meanwhile, as without git.
        if is_transient_failure(error):
            raise
        store.request.notify(f"memory/ is not upgraded yet: {error}")


def require_upgraded(store: TaskStore) -> None:
    """Upgrade `memory/` if that has failed before, and this time raise what stands in the way."""
    if is_format_1(store.environment.memory_dir):
        _upgrade(store)


def upgrade_bases(repository: GitRepository, now: datetime) -> None:
    """Turn format 1's merge bases, which each had a ref, into held states. Safe to run again.

    The last one that was synced is also kept, so what was deleted by hand since then is missing.
    """
    listing = ("for-each-ref", "--sort=committerdate", "--format=%(refname)", "refs/sync/")
    refs = repository.git(*listing).decode().split() if repository.exists else []
    refs = [ref for ref in refs if ref != bases.STATES_REF]
    states: list[State] = []
    for ref in (ref for ref in refs if "partly-" not in ref):
        tree, name = repository.read_tree(ref), ref.rpartition("-")[2]
        listed = bases.parse_ancestry(tree.get(bases.ANCESTRY_FILE, b""))
        earlier = [
            other for other in (*(states[-1].ancestry if states else ()), *listed) if other != name
        ]
        states.append(State([*earlier, name], {p: tree[p] for p in tree if can_sync(p)}))
    if states:
        Bases(repository).hold(states, now)
        write_file(Bases(repository).extend_ancestry(states[-1].ancestry))
    if synced := [state for state in states if bases.is_push_name(state.ancestry[-1])]:
        files, _ = interpret_files(synced[-1].files, {})
        repository.commit_trees(KEPT_MEMORY_REF, [("Keep what was synced", files)], now)
    if refs:
        repository.git(
            "update-ref", "--stdin", stdin="".join(f"delete {r}\n" for r in refs).encode()
        )
    if repository.git_dir.is_dir():
        (repository.git_dir / "backstory-gaps.json").unlink(missing_ok=True)


def _upgrade(store: TaskStore) -> None:
    """Copy `memory/` aside, give its facts ids, and mark it as of the present format.

    The mark comes last, and every step before it is safe to run again.
    """
    environment = store.environment
    repository = GitRepository(environment.memory_dir)
    _copy_aside(environment.memory_dir, environment.format_1_copy_dir)
    _finish_interrupted_work(store, repository)
    commit_memory_changes(FactWriter(FactStore(store)))
    upgrade_bases(repository, store.now)
    commit_memory(store, IDS_MESSAGE)
    write_atomically(environment.memory_dir / MEMORY_FORMAT_FILE, MEMORY_FORMAT_CONTENT)
    repository.commit({MEMORY_FORMAT_FILE: MEMORY_FORMAT_CONTENT}, "Move to format 2", store.now)


def _copy_aside(memory_dir: Path, target: Path) -> None:
    """Copy the files of `memory/` to `target`, whole or not at all, unless that has been done."""
    if not target.exists():
        unfinished = make_private_folder(target.parent) / f".{target.name}.tmp"
        shutil.rmtree(unfinished, ignore_errors=True)
        ignore = shutil.ignore_patterns(".git", ".*.tmp")
        shutil.copytree(memory_dir, unfinished, symlinks=True, ignore=ignore)
        unfinished.rename(target)


def _finish_interrupted_work(store: TaskStore, repository: GitRepository) -> None:
    """Finish a rename or a purge that format 1 had noted. A sync is simply run again."""
    journal = store.environment.state_dir / "relocating.json"
    pending = read_json_state(journal)
    paths = [Path(path) for path in pending.get("rename", ())]
    for old, new in zip(paths[::2], paths[1::2], strict=False):
        if old.exists() and not new.exists():
            old.rename(new)
    if "purge" in pending:
        files = Place(repository.folder).read()
        history = [(path, text) for (path, _), text in iter_file_versions(repository, can_sync)]
        records = find_unheard_purges({}, files)
        versions = [*history, *files.items()]
        write_tombstone(
            store, translate_purges(records, versions, ScopeKeys.of(files), only_exact=True)
        )
    for leftover in (journal, journal.with_name("arriving")):
        leftover.unlink(missing_ok=True)
    store.reload_projects()
