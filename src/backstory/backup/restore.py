"""Restore a backup, or merge it with what is on this machine.

Each step is safe to run again. "Ours" is this machine's side, and "theirs" is the backup's.
"""

import os
import shutil
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import Path

from backstory.backup import archive
from backstory.backup.merge import (
    SettingsChoice,
    choose_backup_settings,
    merge_digest_folder,
    merge_state,
    save_pending_settings,
)
from backstory.core.errors import BadInput, StoreError, join_names
from backstory.core.files import make_private_folder, require_readable, write_atomically
from backstory.core.settings import load_settings
from backstory.core.text import pluralize
from backstory.core.time import from_milliseconds
from backstory.digest.locations import DigestLocator
from backstory.digest.update import update_digests
from backstory.erase.derived import (
    DerivedItem,
    erase_derived_items,
    erase_observations,
    find_derived_items,
)
from backstory.facts import scopes
from backstory.facts.format import fact_secret_warning
from backstory.facts.tombstones import load_purge_records
from backstory.history.access import HISTORY_WRITE_TIMEOUT
from backstory.history.joins import update_joins
from backstory.history.merge import (
    HistoryMergeResult,
    PendingErasure,
    clear_pending_erasures,
    list_pending_erasures,
    merge_history,
)
from backstory.history.reader import History
from backstory.jobs import upkeep
from backstory.jobs.index import (
    finish_forgetting,
    finish_upgrade,
    refresh_history_index,
    run_pending_catch_ups,
)
from backstory.lessons.learn import update_lessons
from backstory.merge.memory import apply_purges, merge_memory_file
from backstory.projects.model import (
    MEMORY_FORMAT,
    MEMORY_FORMAT_FILE,
    UNUSED_SUFFIX,
    SyncGaps,
    check_memory_format,
    has_memory,
    list_org_files,
    project_name_key,
    read_project_configs,
)
from backstory.projects.request_context import RequestContext
from backstory.redaction.as_typed import with_records
from backstory.redaction.user_text import redact
from backstory.store.config_file import set_setting
from backstory.store.digest_positions import open_digest_positions
from backstory.store.git import HEAD, GitRepository, is_committable
from backstory.store.history_db import (
    HISTORY_FORMAT,
    check_snapshot,
    format_version,
    open_history_for_reading,
    scratch_copy,
)
from backstory.store.locks import backup_workspace
from backstory.store.memory_index import scrub_memory_index
from backstory.store.request import Request
from backstory.store.state import read_json_state, write_json_state
from backstory.store.transaction import memory_lock, open_locked_history
from backstory.sync import bases
from backstory.sync.filter import (
    BUNDLE_MEMBER,
    HISTORY_MEMBER,
    JOURNAL_MEMBER,
    SETTINGS_MEMBER,
    files_only_in_last_sync,
)
from backstory.sync.sync import merge_from_repository

MEMORY_UNCHANGED = "unchanged"
MEMORY_RESTORED = "restored"
MEMORY_MERGED = "merged"


@dataclass(frozen=True)
class RestoreResult:
    """What a restore changed on this machine, or would change in a dry run."""

    path: Path
    created: datetime
    """When the backup was made."""
    sessions: HistoryMergeResult
    memory: str
    """`restored`, `merged` or `unchanged`."""
    erased: list[str]
    """What is erased from this machine besides sessions, named as in `SyncResult.erased`."""
    settings: list[str]
    """The keys that were taken from the backup."""
    settings_left: dict[str, str]
    """The other keys, each with the reason."""
    dry_run: bool


def restore_backup(request: Request, path: Path, *, dry_run: bool) -> RestoreResult:
    """Check the backup at `path`, then merge in its settings, memory, state and history."""
    environment = request.environment
    require_readable(environment)
    with backup_workspace(environment, timeout=HISTORY_WRITE_TIMEOUT) as workspace:
        manifest = archive.unpack_backup_zip(path, workspace)
        with _open_backup_history(workspace / HISTORY_MEMBER, path) as their_db:
            try:
                their_memory = _rebuild_memory_repo(workspace, manifest)
            except StoreError as error:
                cause = str(error).replace(str(workspace), path.name)
                raise BadInput(f"{path} cannot be restored: {cause}") from None
            choice = choose_backup_settings(workspace / SETTINGS_MEMBER, manifest, environment)
            # Settings come first, so that what the backup's exclusions hide is never visible.
            if not dry_run:
                save_pending_settings(environment, manifest, list(choice.accepted))
                for key, value in choice.accepted.items():
                    set_setting(environment, key, value)
            # Memory precedes history, since its projects give the sessions' folders their names.
            outcome, erased = _restore_memory(request, their_memory, manifest, dry_run=dry_run)
            if dry_run:
                sessions, erasures = _preview_history_merge(request, their_db, choice, workspace)
                for _, items in _find_automatic_items(request, erasures):
                    erased += (item.name for item in items)
            else:
                _restore_state(request, workspace, manifest, outcome)
                sessions = _restore_history(request, their_db, choice, workspace, manifest)
    if not dry_run:
        erased += _finish_pending_erasures(request)
        if has_memory(request):
            upkeep.run_memory_maintenance(request.for_maintenance())
        run_pending_catch_ups(environment)
    return RestoreResult(
        path=path,
        created=from_milliseconds(manifest.created),
        sessions=sessions,
        memory=outcome,
        erased=sorted(set(erased)),
        settings=list(choice.accepted),
        settings_left=choice.rejected,
        dry_run=dry_run,
    )


@contextmanager
def _open_backup_history(db_file: Path, backup_path: Path) -> Iterator[sqlite3.Connection]:
    """Open the backup's unpacked history, refusing one that is damaged or of a newer format."""
    with closing(sqlite3.connect(db_file)) as db:
        try:
            version = format_version(db)
            if version > HISTORY_FORMAT:
                raise BadInput(
                    f"{backup_path} has history format {version}, and this release reads up to "
                    f"{HISTORY_FORMAT}. Upgrade backstory."
                )
            check_snapshot(db)
        except sqlite3.DatabaseError as error:
            raise archive.damaged_backup_error(backup_path, f"{HISTORY_MEMBER}: {error}") from None
        yield db


def _rebuild_memory_repo(workspace: Path, manifest: archive.BackupManifest) -> Path:
    """Make the unpacked `memory/` a git repository again, and return its path.

    The repository has none of the other machine's git settings or hooks.
    """
    memory = workspace / archive.MEMORY_MEMBER
    check_memory_format(memory / MEMORY_FORMAT_FILE)
    repository = GitRepository(memory)
    bundle = workspace / BUNDLE_MEMBER
    if bundle.exists():
        repository.create()
        fetch = ("fetch", "--quiet", "--update-head-ok", "--no-write-fetch-head", str(bundle))
        repository.git(*fetch, "+refs/*:refs/*")
        if manifest.branch.startswith("refs/heads/"):
            repository.git("symbolic-ref", HEAD, manifest.branch)
        else:
            repository.git(*fetch, "+HEAD:refs/heads/restored")
            repository.git("symbolic-ref", HEAD, "refs/heads/restored")
        repository.git("read-tree", "--reset", HEAD, may_fail=True)
    _move_org_files_into_memory(workspace, memory)
    if _list_files(memory) and not (memory / MEMORY_FORMAT_FILE).exists():
        write_atomically(memory / MEMORY_FORMAT_FILE, f"format = {MEMORY_FORMAT}\n".encode())
    _commit_unpacked_files(memory, manifest, with_secrets=False)
    return memory


def _commit_unpacked_files(
    memory: Path, manifest: archive.BackupManifest, *, with_secrets: bool
) -> None:
    """Commit the backup's uncommitted changes, skipping files with secrets unless asked.

    The commit has the backup's time, so every restore gives the same commit.
    """
    repository = GitRepository(memory)
    files = _list_files(memory)
    committed = repository.list_blobs(repository.resolve(HEAD))
    ignored = repository.ignored_files()
    deleted = filter(is_committable, committed.keys() - files.keys())
    changes: dict[str, bytes | None] = dict.fromkeys(deleted)
    with with_records(files):
        for name in filter(is_committable, files.keys() - ignored):
            content = files[name].read_bytes()
            if with_secrets or not fact_secret_warning(files[name], content):
                changes[name] = content
    created = from_milliseconds(manifest.created)
    repository.commit(dict(sorted(changes.items())), "Take in a backup", created)


def _move_org_files_into_memory(workspace: Path, memory: Path) -> None:
    """Move the journal and boards that were kept elsewhere to their usual paths in `memory`.

    A backup may not choose where files are written. A file already at the usual path may hold what
    other machines have sent, which must not pass for deleted, so the two are merged. If nothing
    was ever synced, that file is only an old copy, and is renamed.
    """
    projects = {project_name_key(folder.name): folder.name for folder in memory.glob("projects/*")}
    moves = {workspace / JOURNAL_MEMBER: memory / JOURNAL_MEMBER}
    for board in list_org_files(workspace / archive.ORG_MEMBER):
        project = projects.get(project_name_key(board.stem), board.stem)
        moves[board] = memory / "projects" / project / f"{project}.org"
    for source, target in moves.items():
        if not source.is_file():
            continue
        make_private_folder(target.parent)
        if target.exists() and bases.has_ever_merged(GitRepository(memory)):
            name = target.relative_to(memory).as_posix()
            merged = merge_memory_file(name, None, source.read_bytes(), target.read_bytes())
            for name, content in merged.items():
                write_atomically(memory / name, content)
        else:
            if target.exists():
                target.replace(target.with_name(target.name + UNUSED_SUFFIX))
            source.replace(target)


def _list_files(memory: Path) -> dict[str, Path]:
    """Return the files under `memory` by their relative POSIX paths, skipping `.git`."""
    files = {}
    for folder, subfolders, filenames in os.walk(memory):
        subfolders[:] = [name for name in subfolders if name != ".git"]
        for name in filenames:
            path = Path(folder, name)
            files[path.relative_to(memory).as_posix()] = path
    return files


def _is_memory_empty(memory: Path) -> bool:
    """Return whether `memory` has no repository, no link and no file but the format marker."""
    if GitRepository(memory).exists or _list_files(memory).keys() - {MEMORY_FORMAT_FILE}:
        return False
    return not any(map(Path.is_symlink, memory.glob("*")))


def _restore_memory(
    request: Request, theirs: Path, manifest: archive.BackupManifest, *, dry_run: bool
) -> tuple[str, list[str]]:
    """Copy the backup's `memory/` in whole if ours is empty, and otherwise merge the two.

    Returns the outcome, such as `MEMORY_MERGED`, and what the backup's purges erase here.
    """
    ours = request.environment.memory_dir
    if not _list_files(theirs):
        return MEMORY_UNCHANGED, []
    with nullcontext() if dry_run else memory_lock(request):
        is_empty = _is_memory_empty(ours)
        if is_empty and not dry_run:
            _record_sync_gaps(theirs, manifest.apart)
            _replace_folder(theirs, ours.resolve())
    outcome = MEMORY_RESTORED
    erased: list[str] = []
    if not is_empty:
        outcome, erased = _merge_memory(request, theirs, manifest, dry_run=dry_run)
    if not dry_run:
        _copy_uncommittable_files(request, theirs)
        _warn_of_unused_org_files(request, theirs)
        _warn_of_ignored_files(request, theirs)
    return outcome, erased


def _record_sync_gaps(memory: Path, stored_elsewhere: Sequence[str]) -> None:
    """Record the folders that the backup lacks files of, so that sync does not see a deletion.

    A missing Org file needs no record.
    """
    paths = (path for path in stored_elsewhere if not path.endswith(".org"))
    folders = (path.rpartition("/")[0] if is_committable(path) else path for path in paths)
    SyncGaps(memory, read_project_configs(memory)).add(filter(None, folders))


def _replace_folder(source: Path, target: Path) -> None:
    """Replace `target` with a copy of `source`, renamed into place so it is never half there."""
    temp_folder = target.with_name(f".{target.name}.restoring")
    shutil.rmtree(temp_folder, ignore_errors=True)
    shutil.copytree(source, temp_folder, copy_function=_copy_durably)
    if target.exists():
        shutil.rmtree(target)
    temp_folder.rename(target)


def _copy_durably(source: str, target: str) -> None:
    """Copy a file and its mtime, flushing the contents to disk."""
    write_atomically(Path(target), Path(source).read_bytes())
    archive.copy_mtime(source, target)


def _merge_memory(
    request: Request, theirs: Path, manifest: archive.BackupManifest, *, dry_run: bool
) -> tuple[str, list[str]]:
    """Merge the backup's `memory/` into ours as sync would, unless ours descends from it.

    Returns the outcome, and what the backup's purges erase here.
    """

    def notify(warning: str) -> None:
        request.notify(warning.replace(f"{theirs}/", "The backup's "))

    # The merge screens secrets itself, and keeps none of the commits that it reads.
    _commit_unpacked_files(theirs, manifest, with_secrets=True)
    ours = request.environment.memory_dir
    if GitRepository(ours).descends_from(HEAD, GitRepository(theirs).resolve(HEAD)):
        return MEMORY_UNCHANGED, []
    result = merge_from_repository(
        request._replace(notify=notify),
        theirs,
        common_base=bases.find_common_base(GitRepository(ours), GitRepository(theirs)),
        pushes=bases.list_merged_pushes(GitRepository(theirs)),
        stored_elsewhere=manifest.apart,
        dry_run=dry_run,
    )
    if result.conflicts:
        count = pluralize(len(result.conflicts), "conflict")
        request.notify(f"Both values are kept in {count}. `backstory review` lists them.")
    outcome = MEMORY_MERGED if result.received else MEMORY_UNCHANGED
    return outcome, list(result.erased)


def _copy_uncommittable_files(request: Request, theirs: Path) -> None:
    """Copy in the files that are never committed, such as attachments, replacing none of ours."""
    ours = request.environment.memory_dir
    with memory_lock(request):
        purges = load_purge_records(ours)
        for name, path in _list_files(theirs).items():
            # An editor's copy of a fact may be of a fact that was purged here.
            is_beside_facts = path.parent.name == scopes.FACTS_SUBFOLDER
            if is_committable(name) or is_beside_facts or os.path.lexists(ours / name):
                continue
            content = path.read_bytes()
            if ".org" in path.name:  # A copy of a board, such as an editor's, is purged like one.
                content = apply_purges({"it.org": content}, purges, lambda _: ())["it.org"]
            write_atomically(ours / name, content)


def _warn_of_unused_org_files(request: Request, theirs: Path) -> None:
    """Warn of each restored board or journal that differs from a file used in its stead."""
    resolver = RequestContext(request).resolver
    ours = request.environment.memory_dir
    paths_in_use = {JOURNAL_MEMBER: resolver.locations.journal}
    for project in resolver.project_names:
        paths_in_use[f"projects/{project}/{project}.org"] = resolver.board_path(project)
    for name, path in paths_in_use.items():
        is_elsewhere = path != ours / name and path.is_file() and (theirs / name).is_file()
        if is_elsewhere and path.read_bytes() != (theirs / name).read_bytes():
            request.notify(f"{path} is in use and was not changed. The backup's is {ours / name}.")


def _warn_of_ignored_files(request: Request, theirs: Path) -> None:
    """Warn of the files that were not restored because git ignores them in the backup.

    If a merge copied them in, they could be committed here, and then synced.
    """
    ours = request.environment.memory_dir
    ignored = filter(is_committable, sorted(GitRepository(theirs).ignored_files()))
    if missing := [name for name in ignored if not os.path.lexists(ours / name)]:
        names = join_names(missing)
        request.notify(redact(f"Left in the backup, since git ignores them there: {names}."))


def _preview_history_merge(
    request: Request, their_db: sqlite3.Connection, choice: SettingsChoice, workspace: Path
) -> tuple[HistoryMergeResult, list[PendingErasure]]:
    """Merge their history into a scratch copy of ours, and return the result and its erasures."""
    environment = request.environment
    with scratch_copy(environment.history_file, workspace / "rehearsal.db", timeout=10) as db:
        result = merge_history(db, their_db, environment, choice.merge_settings)
        return result, list_pending_erasures(db)


def _restore_state(
    request: Request, workspace: Path, manifest: archive.BackupManifest, memory_outcome: str
) -> None:
    """Merge the backup's `state/` if this backup is new here, or `memory/` was restored whole.

    Merging it every time would bring back observations that have been dealt with since.
    """
    path = request.environment.state_dir / "restored.json"
    with memory_lock(request):
        restored = read_json_state(path)
        if manifest.id not in restored or memory_outcome == MEMORY_RESTORED:
            merge_state(workspace / archive.STATE_MEMBER, manifest.home, request.environment)
            write_json_state(path, restored | {manifest.id: manifest.created})


def _restore_history(
    request: Request,
    their_db: sqlite3.Connection,
    choice: SettingsChoice,
    workspace: Path,
    manifest: archive.BackupManifest,
) -> HistoryMergeResult:
    """Merge the backup's sessions and digests into ours, and bring the index up to date."""
    environment = request.environment
    with open_locked_history(environment, timeout=HISTORY_WRITE_TIMEOUT) as db:
        result = merge_history(db, their_db, environment, choice.merge_settings)
        save_pending_settings(environment, manifest, keys=[])
        try:
            finish_forgetting(db, environment)
            settings = load_settings(environment.config_file)
            update_joins(db, environment, settings, request.cwd)
            update_lessons(db, environment, settings)
            _restore_digests(request, db, workspace, manifest, set(result.kept_out))
        finally:
            refresh_history_index(db, environment)
        finish_upgrade(db, request)
        update_digests(db, request)
        if result.erased:
            scrub_memory_index(environment.cache_dir)
    return result


def _restore_digests(
    request: Request,
    db: sqlite3.Connection,
    workspace: Path,
    manifest: archive.BackupManifest,
    kept_out: set[str],
) -> None:
    """Merge each of the backup's digests into that of the project its sessions belong to here.

    Entries are dropped for sessions that are `kept_out` of the history or not visible in it.
    """
    ctx = RequestContext(request)
    history = History(db, ctx.environment, ctx.settings)
    locator = DigestLocator(ctx, history)
    visible_sessions, _ = history.load_outlines()
    project_by_session = {session.ref: session.project for session in visible_sessions}
    known = history.projects
    hidden_projects = {known.checkouts[checkout_id][1] for checkout_id in known.hidden_checkout_ids}

    def choose_target(default_project: str, sessions: list[str]) -> Path | None:
        """Prepare and return the digest folder for these sessions, or None if it is excluded."""
        project = next(filter(None, map(project_by_session.get, sessions)), default_project)
        if project in hidden_projects and project not in project_by_session.values():
            return None
        locator.locate(project).prepare_folder()
        return locator.locate(project).folder

    with (
        open_digest_positions(workspace / archive.STATE_MEMBER) as theirs,
        open_digest_positions(ctx.environment.state_dir) as ours,
    ):
        ours.merge_imported_until(theirs)
        ours.commit()
        unwanted = kept_out | (theirs.load_all().keys() - project_by_session.keys())
        for folder in sorted(workspace.glob(f"{archive.DIGEST_MEMBER}/*")):
            choose = partial(choose_target, manifest.digests.get(folder.name, folder.name))
            merge_digest_folder(
                folder, theirs, ours, unwanted_sessions=unwanted, choose_target=choose
            )


def _find_automatic_items(
    request: Request, erasures: Sequence[PendingErasure]
) -> Iterator[tuple[list[str], list[DerivedItem]]]:
    """Yield the forgotten sessions, grouped by cutoff, with the items derived automatically.

    As with `forget --yes`, only these items are to be erased: what somebody saved stays.
    """
    for before in {erasure.before for erasure in erasures}:
        refs = [f"{erasure.agent}:{erasure.id}" for erasure in erasures if erasure.before == before]
        cutoff = None if before is None else from_milliseconds(before)
        items = find_derived_items(request, refs, cutoff, files_only_in_last_sync)
        yield refs, [item for item in items if item.is_automatic]


def _finish_pending_erasures(request: Request) -> list[str]:
    """Erase what was derived automatically from newly forgotten sessions, and return its names."""
    environment = request.environment
    with closing(open_history_for_reading(environment.history_file, timeout=10)) as db:
        erasures = list_pending_erasures(db)
    if not erasures:
        return []
    erased: list[str] = []
    for sessions, items in _find_automatic_items(request, erasures):
        erase_derived_items(request, sessions, items)
        erase_observations(request, sessions)
        erased += (item.name for item in items)
    with open_locked_history(environment, timeout=HISTORY_WRITE_TIMEOUT) as db:
        clear_pending_erasures(db)
    return erased
