"""Restore a backup, or merge it with what is on this machine.

Each step is safe to run again. "Ours" is this machine's side, and "theirs" is the backup's.
"""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import Path

from backstory.backup import archive
from backstory.backup.archive import HISTORY_MEMBER, SETTINGS_MEMBER
from backstory.backup.memory import MEMORY_RESTORED, rebuild_repository, restore_memory
from backstory.backup.merge import (
    SettingsChoice,
    choose_backup_settings,
    merge_digest_folder,
    merge_state,
    save_pending_settings,
)
from backstory.core.errors import BadInput, StoreError
from backstory.core.files import require_readable
from backstory.core.settings import load_settings
from backstory.core.time import from_milliseconds
from backstory.digest.locations import DigestLocator
from backstory.digest.update import update_digests
from backstory.erase.derived import (
    DerivedItem,
    erase_derived_items,
    erase_observations,
    find_derived_items,
)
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
from backstory.projects.model import (
    has_memory,
)
from backstory.projects.request_context import RequestContext
from backstory.store.config_file import set_setting
from backstory.store.digest_positions import open_digest_positions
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
from backstory.store.state_db import StateTable
from backstory.store.transaction import memory_lock, open_locked_history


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
                their_memory = rebuild_repository(workspace, manifest)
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
            outcome, erased = restore_memory(request, their_memory, manifest, dry_run=dry_run)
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
    restored = StateTable(request.environment.state_dir, "restored")
    with memory_lock(request):
        if manifest.id not in restored.read() or memory_outcome == MEMORY_RESTORED:
            merge_state(workspace / archive.STATE_MEMBER, manifest.home, request.environment)
            restored.update({manifest.id: manifest.created})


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
        items = find_derived_items(request, refs, cutoff)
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
