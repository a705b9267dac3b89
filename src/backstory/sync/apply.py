"""Plan the changes that a merge makes here, and apply them to `memory/` and `state/`.

A plan covers files, purges from other machines, projects' new names and ids, and the next merge
base. The caller holds the memory lock. The whole plan is saved first, so if the process dies on the
way, the next writer finishes it.
"""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from backstory.core.errors import is_transient_failure
from backstory.core.files import remove_temp_files, write_atomically
from backstory.core.paths import Environment
from backstory.erase.derived import erase_from_boards, observed_session
from backstory.erase.purge import erase_fact
from backstory.facts import scopes, tombstones
from backstory.facts.model import make_fact_ref, parse_fact_path, slug_from_filename
from backstory.facts.store import FactStore
from backstory.facts.tombstones import PurgeRecord, is_purge_path, is_purged_fact
from backstory.facts.writer import FactWriter, commit_memory_changes
from backstory.merge import memory, projects
from backstory.merge.memory import apply_purges, find_unseen_purges
from backstory.merge.values import MemoryFiles
from backstory.redaction.user_text import redact
from backstory.store.git import MERGED_REMOTE_ID, GitRepository, list_base_refs
from backstory.store.transaction import recoverable
from backstory.sync import bases
from backstory.tasks.store import TaskStore

# Claims, selections, trust and evidence stay with a project whose id a merge has changed.


# The tables in `state/` that name a project by its id.
_BY_PROJECT = (
    *("claims.json", "selections.json", "selection-folders.json", "project-places.json"),
    *("trust.json", "evidence.jsonl", "review.json"),
)
_RANDOM_ID = re.compile(r"[0-9a-f]{16}")


def replace_project_ids(state: Path, ids: Mapping[str, str]) -> None:
    """Replace project ids in the files of `state/`, where `ids` maps each old id to its new one.

    The caller holds the memory lock.
    """
    swaps = {old: new for old, new in ids.items() if all(map(_RANDOM_ID.fullmatch, (old, new)))}
    for path in filter(Path.is_file, (state / name for name in _BY_PROJECT)) if swaps else ():
        text = path.read_bytes().decode(errors="replace")
        if (changed := _RANDOM_ID.sub(lambda id: swaps.get(id[0], id[0]), text)) != text:
            write_atomically(path, changed.encode())


def run_sync_apply(task_store: TaskStore) -> None:
    """Carry out the saved sync plan, so that the next writer finishes it if this process dies."""
    with recoverable(task_store.environment, "sync"):
        finish_sync_plan(task_store)


class SyncPlan(msgspec.Struct):
    """All that a sync changes on this machine: files, purges, renames and the next merge base."""

    changes: dict[str, tuple[bytes | None, bytes | None]]
    """Each changed file's content before and after, by path. None means no file."""
    facts: dict[str, list[str]]
    """By scope, the names of the files to purge."""
    captures: set[str]
    checks: set[str]
    """The sessions whose observed checks go."""
    names: dict[str, str]
    ids: dict[str, str]
    """The projects' new ids by their old ones, as `names` has their new names."""
    ref: str
    base: dict[str, bytes]


def _file(environment: Environment) -> Path:
    """Return the path at which a sync plan is saved until it has been carried out."""
    return environment.state_dir / "arriving"


def is_sync_pending(environment: Environment) -> bool:
    """Return whether a sync plan has been saved and not yet finished."""
    return _file(environment).exists()


def build_sync_plan(
    task_store: TaskStore, before: MemoryFiles, after: MemoryFiles, ref: str, base: MemoryFiles
) -> SyncPlan:
    """Plan the file changes, purges and project renames that turn `before` into `after`.

    `base` is to be saved under `ref`, without whatever has been purged since it was made.
    """
    old, new = projects.list_project_versions(before), projects.list_project_versions(after)
    pairs = projects.pair_projects(old, new)
    keys = {
        scopes.project_scope(one.name): [*map(scopes.project_scope, pairs.get(one.name, one).ids)]
        for one in (*projects.list_project_versions(base), *old)
    }
    news = find_unseen_purges(before, after)
    facts = _purged_here(task_store, news, keys) if any(one.marks for one in news) else {}
    gone = {
        f"{scope}/{scopes.FACTS_SUBFOLDER}/{name}"
        for scope, names in facts.items()
        for name in names
    }
    changes = {
        path: (None if path in gone else before.get(path), after.get(path))
        for path in sorted({*before, *after})
        if path in gone or before.get(path) != after.get(path)
    }
    return SyncPlan(
        changes,
        facts,
        {id for one in news for id in one.captures},
        {id for one in news for id in one.checks},
        {name: one.name for name, one in pairs.items() if one.name != name},
        {p.id: pairs[p.name].id for p in old if p.name in pairs and pairs[p.name].id != p.id},
        ref,
        apply_purges(base, find_unseen_purges(base, after), lambda scope: keys.get(scope, [scope])),
    )


def _purged_here(
    task_store: TaskStore, news: list[PurgeRecord], keys: Mapping[str, list[str]]
) -> dict[str, list[str]]:
    """Return, by scope, the names of the local fact files that the purge records in `news` cover.

    Facts that are only in the git history are included.
    """
    repository = GitRepository(task_store.environment.memory_dir)
    changes = (one for commit in repository.log(["--all"], []) for one in commit.changes)
    versions = {(one.path, one.after) for one in changes if one.after and parse_fact_path(one.path)}
    contents, found = repository.read_blobs(id for _, id in versions), {}
    for fact_folder in FactStore(task_store).readable_folders():
        held = [(name, fact_folder.try_read_file(name)) for name in fact_folder.list_filenames()]
        # In a repository, another fact that has the name by now could not be put back.
        taken = (
            set(fact_folder.list_filenames()) if fact_folder.trusted_hashes is not None else set()
        )
        earlier = ((fact_folder.filename_from_git_path(path), id) for path, id in versions)
        held += [(name, contents.get(id)) for name, id in earlier if name and name not in taken]
        known = keys.get(fact_folder.scope, [fact_folder.key])
        if names := {
            n
            for n, text in held
            if text and is_purged_fact(news, known, slug_from_filename(n), text)
        }:
            found[fact_folder.scope] = sorted(names)
    return found


def list_erased_refs(task_store: TaskStore, plan: SyncPlan) -> list[str]:
    """List the redacted refs of the facts, captures and checks that a plan will erase.

    Call it before the plan is carried out, while they can still be found.
    """
    found = [
        make_fact_ref(scope, slug_from_filename(name))
        for scope, names in plan.facts.items()
        for name in names
    ]
    for board in task_store.iter_boards() if plan.captures or plan.checks else ():
        found += [f"capture:{id}" for id in board.captures if id in plan.captures]
        found += [
            f"check:{id}" for id, one in board.tasks.items() if observed_session(one) in plan.checks
        ]
    return [*map(redact, found)]


def apply_sync_plan(task_store: TaskStore, plan: SyncPlan) -> None:
    """Save a plan and carry it out. If it changes files, edits by hand are committed first."""
    if plan.changes:
        commit_memory_changes(FactWriter(FactStore(task_store)))
    remove_temp_files(_file(task_store.environment))
    write_atomically(_file(task_store.environment), msgspec.msgpack.encode(plan))
    run_sync_apply(task_store)


def finish_sync_plan(task_store: TaskStore) -> None:
    """Carry out the saved sync plan, if there is one, and delete it. Safe to run again."""
    path = _file(task_store.environment)
    if path.exists():
        try:
            _finish(task_store, msgspec.msgpack.decode(path.read_bytes(), type=SyncPlan))
        except Exception as error:
            if not is_transient_failure(error):
                path.unlink()  # Nobody will take it up again, and a purge must reach its text.
            raise
        path.unlink()


def _finish(task_store: TaskStore, plan: SyncPlan) -> None:
    """Run a plan's purges, write and commit its files, update project ids and save its base."""
    environment, repository = (
        task_store.environment,
        GitRepository(task_store.environment.memory_dir),
    )
    # A purge's record is written after it has been carried out, or it would count as heard.
    for scope, names in plan.facts.items():
        erase_fact(task_store, task_store.request.speaker, scope, names, write_tombstone=False)
    if plan.captures or plan.checks:
        erase_from_boards(task_store, plan.captures, plan.checks)
    for path, (before, after) in sorted(plan.changes.items(), key=lambda one: one[1][1] is None):
        _write(environment.memory_dir, path, before, after)
    _clear_folders(environment.memory_dir, plan)
    for state in filter(
        None, (environment.state_dir, environment.path_from_variable("ORG_AGENT_MEMORY_STATE_DIR"))
    ):
        replace_project_ids(state, plan.ids)
    task_store.reload_projects()
    if plan.changes:
        commit_memory_changes(
            FactWriter(FactStore(task_store)), "Merge changes from another machine"
        )
    if any(map(is_purge_path, plan.changes)):
        # What was purged elsewhere may be no more than an observation here.
        keys = {one.key: one.all_keys for one in FactStore(task_store).readable_folders()}
        tombstones.Tombstones(environment.memory_dir).drop_observations(environment.state_dir, keys)
    if plan.ref:
        bases.save_base(repository, plan.ref, plan.base, task_store.now)
        line = plan.ref.rpartition("-")[0]
        older = [
            ref for ref in list_base_refs(repository) if ref.startswith(line) and ref != plan.ref
        ]
        bases.delete_base_refs(repository, [] if line.endswith(MERGED_REMOTE_ID) else older)


def _write(folder: Path, path: str, before: bytes | None, after: bytes | None) -> None:
    """Change one file from `before` to `after`, where None means that there is no file.

    An editor takes no lock, so what it has saved meanwhile is merged in.
    """
    now = (folder / path).read_bytes() if (folder / path).is_file() else None
    merged = memory.merge_memory_file(path, before, now, after)
    for name, content in merged.items():
        if (name, content) != (path, now):
            remove_temp_files(folder / name)
            write_atomically(folder / name, content)
    if path not in merged:
        (folder / path).unlink(missing_ok=True)


def _clear_folders(folder: Path, plan: SyncPlan) -> None:
    """Move renamed projects' leftover files to the new folders, and remove emptied folders.

    Files that are not synced must follow a rename too. An empty folder would still be a project.
    """
    for old, new in plan.names.items():
        source, target = (folder / "projects" / name for name in (old, new))
        if not (source / "project.toml").exists():
            for path in list(_entries(source)):
                if not os.path.lexists(moved := target / path.relative_to(source)):
                    os.renames(path, moved)
    for name, (_, after) in plan.changes.items():
        for parent in Path(name).parents[:-1] if after is None else ():
            with suppress(OSError):
                (folder / parent).rmdir()


def _entries(folder: Path) -> Iterator[Path]:
    """Yield the files and symbolic links at any depth under a folder."""
    return (one for one in folder.rglob("*") if one.is_symlink() or not one.is_dir())
