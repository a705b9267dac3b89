"""Restore a backup, or merge it with what is here. Each step is safe to run again."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import Path

from backstory.actions import derivations, upkeep, writer
from backstory.actions.archive import WRITE_WAIT_SECONDS
from backstory.actions.configuring import set_setting
from backstory.actions.derivations import Derived
from backstory.actions.digests.homes import Homes
from backstory.actions.digests.rounds import keep_digest
from backstory.actions.exports import restoring_memory
from backstory.actions.indexing import serve_requests
from backstory.actions.locking import memory_lock
from backstory.actions.rebuilding import finish_forgetting, refresh_postings
from backstory.actions.request import Request
from backstory.actions.standpoint import Standpoint
from backstory.actions.stores_in_use import has_memory
from backstory.base import records
from backstory.base.access import require_readable
from backstory.base.errors import BadInput, StoreError
from backstory.base.times import from_milliseconds
from backstory.digest import positions
from backstory.history import database
from backstory.history.sessions import History
from backstory.search.knowledge import wipe_freed_space
from backstory.transfer.backup import archive, digest, history, settings, state, tombstones
from backstory.transfer.backup.workspace import workspace


@dataclass(frozen=True)
class Restored:
    path: Path
    created: datetime
    """When the backup was made."""
    sessions: history.Merged
    memory: str
    """`restored`, `merged` or `unchanged`."""
    erased: list[str]
    """What goes from here besides sessions, named as in `Synced.erased`."""
    settings: list[str]
    """The keys that were taken from the backup."""
    settings_left: dict[str, str]
    """The other keys, each with the reason."""
    dry_run: bool


def restore(request: Request, path: Path, *, dry_run: bool) -> Restored:
    require_readable(environment := request.environment)
    with workspace(environment, wait=WRITE_WAIT_SECONDS) as folder:
        manifest = archive.unpack(path, folder)
        with _opened_history(folder / archive.HISTORY, path) as other:
            try:
                memory = restoring_memory.assemble(folder, manifest)
            except StoreError as error:
                cause = str(error).replace(str(folder), path.name)
                raise BadInput(f"{path} cannot be restored: {cause}") from None
            choice = settings.choose(folder / archive.SETTINGS, manifest, environment)
            if not dry_run:
                _take_settings(request, choice, manifest)
            # Memory comes first, since its projects give the sessions' folders their names.
            outcome, erased = restoring_memory.restore(request, memory, manifest, dry_run=dry_run)
            if dry_run:
                merged, losses = _rehearse(request, other, choice, folder / "rehearsal.db")
                erased += (one.name for _, some in _automatic(request, losses) for one in some)
            else:
                _restore_state(request, folder, manifest, outcome)
                merged = _restore_history(request, other, choice, folder, manifest)
    if not dry_run:
        erased += _erase_derived(request)
        if has_memory(request):
            upkeep.catch_up(request.for_upkeep())
        serve_requests(environment)
    created, erased = from_milliseconds(manifest.created), sorted(set(erased))
    taken = list(choice.taken)
    return Restored(path, created, merged, outcome, erased, taken, choice.left, dry_run)


@contextmanager
def _opened_history(copy: Path, path: Path) -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(copy)) as other:
        try:
            version = database.format_version(other)
            if version > database.FORMAT:
                raise BadInput(
                    f"{path} has history format {version}, and this release reads up to "
                    f"{database.FORMAT}. Upgrade backstory."
                )
            database.check_snapshot(other)
        except sqlite3.DatabaseError as error:
            raise archive.damaged(path, f"{archive.HISTORY}: {error}") from None
        yield other


def _take_settings(request: Request, choice: settings.Choice, manifest: archive.Manifest) -> None:
    """Before anything arrives, so that what the backup's exclusions hide is never in view."""
    settings.note_unfinished(request.environment, manifest, list(choice.taken))
    for key, value in choice.taken.items():
        set_setting(request.environment, key, value)


def _rehearse(
    request: Request, other: sqlite3.Connection, choice: settings.Choice, copy: Path
) -> tuple[history.Merged, list[tombstones.Loss]]:
    environment = request.environment
    with database.scratch_copy(environment.history_file, copy, wait=10) as db:
        return history.merge(db, other, environment, choice.for_merging), tombstones.losses(db)


def _restore_state(request: Request, folder: Path, manifest: archive.Manifest, memory: str) -> None:
    """Once for a backup, or observations that have been dealt with since would come back."""
    path = request.environment.state / "restored.json"
    with memory_lock(request):
        if manifest.id not in (done := records.read(path)) or memory == restoring_memory.RESTORED:
            state.merge(folder / archive.STATE, manifest.home, request.environment)
            records.write(path, done | {manifest.id: manifest.created})


def _restore_history(
    request: Request,
    other: sqlite3.Connection,
    choice: settings.Choice,
    folder: Path,
    manifest: archive.Manifest,
) -> history.Merged:
    environment = request.environment
    with writer.writing(environment, wait=WRITE_WAIT_SECONDS) as db:
        merged = history.merge(db, other, environment, choice.for_merging)
        settings.note_unfinished(environment, manifest, [])
        try:
            finish_forgetting(db, environment)
            _restore_digest(request, db, folder, manifest, set(merged.kept_out))
        finally:
            refresh_postings(db, environment)
        keep_digest(db, request)
        if merged.erased:
            wipe_freed_space(environment.cache)
    return merged


def _restore_digest(
    request: Request,
    db: sqlite3.Connection,
    folder: Path,
    manifest: archive.Manifest,
    kept_out: set[str],
) -> None:
    at = Standpoint(request)
    view = History(db, at.environment, at.settings)
    homes = Homes(at, view)
    project_of = {one.ref: one.project for one in view.outlines()[0]}
    hidden = {view.projects.places[one][1] for one in view.projects.hidden_places}

    def target_for(named: str, sessions: list[str]) -> Path | None:
        project = next(filter(None, map(project_of.get, sessions)), named)
        if project in hidden - set(project_of.values()):
            return None
        homes.of(project).prepare()
        return homes.of(project).folder

    with (
        positions.opened(folder / archive.STATE) as theirs,
        positions.opened(at.environment.state) as ours,
    ):
        ours.adopt_told(theirs)
        ours.commit()
        unwanted = kept_out | (theirs.all().keys() - project_of.keys())
        for one in sorted(folder.glob(f"{archive.DIGEST}/*")):
            named = manifest.digests.get(one.name, one.name)
            digest.merge_folder(one, theirs, ours, unwanted, partial(target_for, named))


def _automatic(
    request: Request, losses: Sequence[tombstones.Loss]
) -> Iterator[tuple[list[str], list[Derived]]]:
    """As with `forget --yes`: what was automatic goes, and what somebody saved stays."""
    for before in {one.before for one in losses}:
        sessions = [f"{one.agent}:{one.id}" for one in losses if one.before == before]
        until = None if before is None else from_milliseconds(before)
        derived = derivations.derived(request, sessions, until, derivations.files_only_in_last_sync)
        yield sessions, [one for one in derived if one.is_automatic]


def _erase_derived(request: Request) -> list[str]:
    environment, erased = request.environment, list[str]()
    with closing(database.open_for_reading(environment.history_file, wait=10)) as db:
        if not (losses := tombstones.losses(db)):
            return []
    for sessions, derived in _automatic(request, losses):
        derivations.erase(request, sessions, derived)
        derivations.drop_evidence(request, sessions)
        erased += (one.name for one in derived)
    with writer.writing(environment, wait=WRITE_WAIT_SECONDS) as db:
        tombstones.clear_losses(db)
    return erased
