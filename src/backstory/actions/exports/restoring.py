"""Restore a backup, or merge it with what is here. Each step is safe to run again."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import Path

from backstory.actions import derivations, upkeep, writer
from backstory.actions.archive import HISTORY_WRITE_TIMEOUT
from backstory.actions.configuring import set_setting
from backstory.actions.derivations import DerivedItem
from backstory.actions.digests.homes import DigestLocator
from backstory.actions.digests.rounds import update_digests
from backstory.actions.exports import restoring_memory
from backstory.actions.indexing import run_pending_catch_ups
from backstory.actions.locking import memory_lock
from backstory.actions.rebuilding import finish_forgetting, refresh_history_index
from backstory.actions.request import Request
from backstory.actions.standpoint import RequestContext
from backstory.actions.stores_in_use import has_memory
from backstory.base import records
from backstory.base.access import require_readable
from backstory.base.errors import BadInput, StoreError
from backstory.base.times import from_milliseconds
from backstory.digest import positions
from backstory.history import database
from backstory.history.sessions import History
from backstory.search.knowledge import scrub_memory_index
from backstory.transfer.backup import archive, digest, history, settings, state, tombstones
from backstory.transfer.backup.workspace import backup_workspace


@dataclass(frozen=True)
class RestoreResult:
    path: Path
    created: datetime
    """When the backup was made."""
    sessions: history.HistoryMergeResult
    memory: str
    """`restored`, `merged` or `unchanged`."""
    erased: list[str]
    """What goes from here besides sessions, named as in `Synced.erased`."""
    settings: list[str]
    """The keys that were taken from the backup."""
    settings_left: dict[str, str]
    """The other keys, each with the reason."""
    dry_run: bool


def restore_backup(request: Request, path: Path, *, dry_run: bool) -> RestoreResult:
    require_readable(environment := request.environment)
    with backup_workspace(environment, timeout=HISTORY_WRITE_TIMEOUT) as folder:
        manifest = archive.unpack_backup_zip(path, folder)
        with _opened_history(folder / archive.HISTORY_MEMBER, path) as other:
            try:
                memory = restoring_memory.rebuild_memory_repo(folder, manifest)
            except StoreError as error:
                cause = str(error).replace(str(folder), path.name)
                raise BadInput(f"{path} cannot be restored: {cause}") from None
            choice = settings.choose_backup_settings(
                folder / archive.SETTINGS_MEMBER, manifest, environment
            )
            if not dry_run:
                _take_settings(request, choice, manifest)
            # Memory comes first, since its projects give the sessions' folders their names.
            outcome, erased = restoring_memory.restore_memory(
                request, memory, manifest, dry_run=dry_run
            )
            if dry_run:
                merged, losses = _rehearse(request, other, choice, folder / "rehearsal.db")
                erased += (one.name for _, some in _automatic(request, losses) for one in some)
            else:
                _restore_state(request, folder, manifest, outcome)
                merged = _restore_history(request, other, choice, folder, manifest)
    if not dry_run:
        erased += _erase_derived(request)
        if has_memory(request):
            upkeep.run_memory_maintenance(request.for_maintenance())
        run_pending_catch_ups(environment)
    created, erased = from_milliseconds(manifest.created), sorted(set(erased))
    taken = list(choice.accepted)
    return RestoreResult(path, created, merged, outcome, erased, taken, choice.rejected, dry_run)


@contextmanager
def _opened_history(copy: Path, path: Path) -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(copy)) as other:
        try:
            version = database.format_version(other)
            if version > database.HISTORY_FORMAT:
                raise BadInput(
                    f"{path} has history format {version}, and this release reads up to "
                    f"{database.HISTORY_FORMAT}. Upgrade backstory."
                )
            database.check_snapshot(other)
        except sqlite3.DatabaseError as error:
            raise archive.damaged_backup_error(path, f"{archive.HISTORY_MEMBER}: {error}") from None
        yield other


def _take_settings(
    request: Request, choice: settings.SettingsChoice, manifest: archive.BackupManifest
) -> None:
    """Before anything arrives, so that what the backup's exclusions hide is never in view."""
    settings.save_pending_settings(request.environment, manifest, list(choice.accepted))
    for key, value in choice.accepted.items():
        set_setting(request.environment, key, value)


def _rehearse(
    request: Request, other: sqlite3.Connection, choice: settings.SettingsChoice, copy: Path
) -> tuple[history.HistoryMergeResult, list[tombstones.PendingErasure]]:
    environment = request.environment
    with database.scratch_copy(environment.history_file, copy, wait=10) as db:
        return history.merge_history(
            db, other, environment, choice.merge_settings
        ), tombstones.list_pending_erasures(db)


def _restore_state(
    request: Request, folder: Path, manifest: archive.BackupManifest, memory: str
) -> None:
    """Once for a backup, or observations that have been dealt with since would come back."""
    path = request.environment.state_dir / "restored.json"
    with memory_lock(request):
        if (
            manifest.id not in (done := records.read_json_state(path))
            or memory == restoring_memory.MEMORY_RESTORED
        ):
            state.merge_state(folder / archive.STATE_MEMBER, manifest.home, request.environment)
            records.write_json_state(path, done | {manifest.id: manifest.created})


def _restore_history(
    request: Request,
    other: sqlite3.Connection,
    choice: settings.SettingsChoice,
    folder: Path,
    manifest: archive.BackupManifest,
) -> history.HistoryMergeResult:
    environment = request.environment
    with writer.open_history_for_write(environment, timeout=HISTORY_WRITE_TIMEOUT) as db:
        merged = history.merge_history(db, other, environment, choice.merge_settings)
        settings.save_pending_settings(environment, manifest, [])
        try:
            finish_forgetting(db, environment)
            _restore_digest(request, db, folder, manifest, set(merged.kept_out))
        finally:
            refresh_history_index(db, environment)
        update_digests(db, request)
        if merged.erased:
            scrub_memory_index(environment.cache_dir)
    return merged


def _restore_digest(
    request: Request,
    db: sqlite3.Connection,
    folder: Path,
    manifest: archive.BackupManifest,
    kept_out: set[str],
) -> None:
    at = RequestContext(request)
    view = History(db, at.environment, at.settings)
    homes = DigestLocator(at, view)
    project_of = {one.ref: one.project for one in view.load_outlines()[0]}
    hidden = {view.projects.checkouts[one][1] for one in view.projects.hidden_checkout_ids}

    def target_for(named: str, sessions: list[str]) -> Path | None:
        project = next(filter(None, map(project_of.get, sessions)), named)
        if project in hidden - set(project_of.values()):
            return None
        homes.locate(project).prepare_folder()
        return homes.locate(project).folder

    with (
        positions.open_digest_positions(folder / archive.STATE_MEMBER) as theirs,
        positions.open_digest_positions(at.environment.state_dir) as ours,
    ):
        ours.merge_imported_until(theirs)
        ours.commit()
        unwanted = kept_out | (theirs.load_all().keys() - project_of.keys())
        for one in sorted(folder.glob(f"{archive.DIGEST_MEMBER}/*")):
            named = manifest.digests.get(one.name, one.name)
            digest.merge_digest_folder(one, theirs, ours, unwanted, partial(target_for, named))


def _automatic(
    request: Request, losses: Sequence[tombstones.PendingErasure]
) -> Iterator[tuple[list[str], list[DerivedItem]]]:
    """As with `forget --yes`: what was automatic goes, and what somebody saved stays."""
    for before in {one.before for one in losses}:
        sessions = [f"{one.agent}:{one.id}" for one in losses if one.before == before]
        until = None if before is None else from_milliseconds(before)
        derived = derivations.find_derived_items(
            request, sessions, until, derivations.files_only_in_last_sync
        )
        yield sessions, [one for one in derived if one.is_automatic]


def _erase_derived(request: Request) -> list[str]:
    environment, erased = request.environment, list[str]()
    with closing(database.open_history_for_reading(environment.history_file, timeout=10)) as db:
        if not (losses := tombstones.list_pending_erasures(db)):
            return []
    for sessions, derived in _automatic(request, losses):
        derivations.erase_derived_items(request, sessions, derived)
        derivations.erase_observations(request, sessions)
        erased += (one.name for one in derived)
    with writer.open_history_for_write(environment, timeout=HISTORY_WRITE_TIMEOUT) as db:
        tombstones.clear_pending_erasures(db)
    return erased
