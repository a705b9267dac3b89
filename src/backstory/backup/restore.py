"""Restore a backup, or merge it with what is here. Each step is safe to run again."""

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
from backstory.history.merge import (
    HistoryMergeResult,
    PendingErasure,
    clear_pending_erasures,
    list_pending_erasures,
    merge_history,
)
from backstory.history.reader import History
from backstory.jobs import upkeep
from backstory.jobs.index import finish_forgetting, refresh_history_index, run_pending_catch_ups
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
from backstory.store.transaction import memory_lock, open_history_for_write
from backstory.sync import bases
from backstory.sync.filter import (
    BUNDLE_MEMBER,
    HISTORY_MEMBER,
    JOURNAL_MEMBER,
    SETTINGS_MEMBER,
    files_only_in_last_sync,
)
from backstory.sync.merge.memory import apply_purges, merge_memory_file
from backstory.sync.sync import SyncResult, merge_from_repository

# Bring in a backup's `memory/`: whole if there is none here, and otherwise by merging.


MEMORY_UNCHANGED, MEMORY_RESTORED, MEMORY_MERGED = "unchanged", "restored", "merged"


def rebuild_memory_repo(folder: Path, manifest: archive.BackupManifest) -> Path:
    """Make the unpacked files a repository again. It has none of the other's git settings or hooks.

    What was not committed is, as of the backup's time, so every restore gives the same commit.
    """
    memory = folder / archive.MEMORY_MEMBER
    check_memory_format(memory / MEMORY_FORMAT_FILE)
    repository = GitRepository(memory)
    if (bundle := folder / BUNDLE_MEMBER).exists():
        repository.create()
        fetch = ("fetch", "--quiet", "--update-head-ok", "--no-write-fetch-head", str(bundle))
        repository.git(*fetch, "+refs/*:refs/*")
        if manifest.branch.startswith("refs/heads/"):
            repository.git("symbolic-ref", HEAD, manifest.branch)
        else:
            repository.git(*fetch, "+HEAD:refs/heads/restored")
            repository.git("symbolic-ref", HEAD, "refs/heads/restored")
        repository.git("read-tree", "--reset", HEAD, may_fail=True)
    _take_in_moved_files(folder, memory)
    if _files_in(memory) and not (memory / MEMORY_FORMAT_FILE).exists():
        write_atomically(memory / MEMORY_FORMAT_FILE, f"format = {MEMORY_FORMAT}\n".encode())
    _commit(memory, manifest, with_secrets=False)
    return memory


def _commit(memory: Path, manifest: archive.BackupManifest, *, with_secrets: bool) -> None:
    repository, files = GitRepository(memory), _files_in(memory)
    held, ignored = repository.list_blobs(repository.resolve(HEAD)), repository.ignored_files()
    changed: dict[str, bytes | None] = dict.fromkeys(
        filter(is_committable, held.keys() - files.keys())
    )
    for name in filter(is_committable, files.keys() - ignored):
        content = files[name].read_bytes()
        if with_secrets or not fact_secret_warning(files[name], content):
            changed[name] = content
    made = from_milliseconds(manifest.created)
    repository.commit(dict(sorted(changed.items())), "Take in a backup", made)


def _take_in_moved_files(folder: Path, memory: Path) -> None:
    """They go to the usual places, since a backup may not choose where files are written.

    A file that is there already may hold what other machines have sent, which must not pass for
    deleted. If there are none, it is only an old copy.
    """
    projects = {project_name_key(one.name): one.name for one in memory.glob("projects/*")}
    moves = {folder / JOURNAL_MEMBER: memory / JOURNAL_MEMBER}
    for path in list_org_files(folder / archive.ORG_MEMBER):
        name = projects.get(project_name_key(path.stem), path.stem)
        moves[path] = memory / "projects" / name / f"{name}.org"
    for path, target in (one for one in moves.items() if one[0].is_file()):
        make_private_folder(target.parent)
        if target.exists() and bases.has_ever_merged(GitRepository(memory)):
            name = target.relative_to(memory).as_posix()
            both = merge_memory_file(name, None, path.read_bytes(), target.read_bytes())
            for name, content in both.items():
                write_atomically(memory / name, content)
        else:
            if target.exists():
                target.replace(target.with_name(target.name + UNUSED_SUFFIX))
            path.replace(target)


def _files_in(memory: Path) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for folder, folders, files in os.walk(memory):
        folders[:] = [one for one in folders if one != ".git"]
        found |= {(p := Path(folder, one)).relative_to(memory).as_posix(): p for one in files}
    return found


def _is_empty(memory: Path) -> bool:
    return not (
        GitRepository(memory).exists or _files_in(memory).keys() - {MEMORY_FORMAT_FILE}
    ) and not any(map(Path.is_symlink, memory.glob("*")))


def restore_memory(
    request: Request, theirs: Path, manifest: archive.BackupManifest, *, dry_run: bool
) -> tuple[str, list[str]]:
    """The outcome, and what the backup's purges erase here."""
    ours = request.environment.memory_dir
    if not _files_in(theirs):
        return MEMORY_UNCHANGED, []
    with nullcontext() if dry_run else memory_lock(request):
        if (is_empty := _is_empty(ours)) and not dry_run:
            _note_gaps(theirs, manifest.apart)
            _put_in_place(theirs, ours.resolve())
    outcome, erased = MEMORY_RESTORED if is_empty else MEMORY_UNCHANGED, list[str]()
    if not is_empty:
        # The merge screens secrets itself, and keeps none of the commits that it reads.
        _commit(theirs, manifest, with_secrets=True)
        if not GitRepository(ours).descends_from(HEAD, GitRepository(theirs).resolve(HEAD)):
            synced = _merge(request, theirs, manifest, dry_run=dry_run)
            outcome, erased = (
                MEMORY_MERGED if synced.received else MEMORY_UNCHANGED,
                list(synced.erased),
            )
    if not dry_run:
        _bring_other_files(request, theirs)
        _name_unused_files(request, theirs)
        _name_ignored_files(request, theirs)
    return outcome, erased


def _note_gaps(theirs: Path, apart: Sequence[str]) -> None:
    """An Org file that is missing needs no note."""
    places = (one for one in apart if not one.endswith(".org"))
    folders = (one.rpartition("/")[0] if is_committable(one) else one for one in places)
    SyncGaps(theirs, read_project_configs(theirs)).add(filter(None, folders))


def _put_in_place(theirs: Path, ours: Path) -> None:
    """In one step, so that a kill leaves all of it or none."""
    draft = ours.with_name(f".{ours.name}.restoring")
    shutil.rmtree(draft, ignore_errors=True)
    shutil.copytree(theirs, draft, copy_function=_copy_durably)
    if ours.exists():
        shutil.rmtree(ours)
    draft.rename(ours)


def _copy_durably(source: str, target: str) -> None:
    write_atomically(Path(target), Path(source).read_bytes())
    archive.copy_mtime(source, target)


def _merge(
    request: Request, theirs: Path, manifest: archive.BackupManifest, *, dry_run: bool
) -> SyncResult:
    def notify(remark: str) -> None:
        request.notify(remark.replace(f"{theirs}/", "The backup's "))

    synced = merge_from_repository(
        request._replace(notify=notify),
        theirs,
        common_base=bases.find_common_base(
            GitRepository(request.environment.memory_dir), GitRepository(theirs)
        ),
        pushes=bases.list_merged_pushes(GitRepository(theirs)),
        stored_elsewhere=manifest.apart,
        dry_run=dry_run,
    )
    if synced.conflicts:
        count = pluralize(len(synced.conflicts), "conflict")
        request.notify(f"Both values are kept in {count}. `backstory review` lists them.")
    return synced


def _bring_other_files(request: Request, theirs: Path) -> None:
    """Those of kinds that are never committed, such as attachments. None replaces one of ours."""
    with memory_lock(request):
        erased = load_purge_records(request.environment.memory_dir)
        for name, path in _files_in(theirs).items():
            target = request.environment.memory_dir / name
            # An editor's copy of a fact may be of one that was purged here.
            is_wanted = not (is_committable(name) or path.parent.name == scopes.FACTS_SUBFOLDER)
            if is_wanted and not os.path.lexists(target):
                content = path.read_bytes()
                if ".org" in path.name:  # A copy, such as an editor's.
                    content = apply_purges({"it.org": content}, erased, lambda _: ())["it.org"]
                write_atomically(target, content)


def _name_unused_files(request: Request, theirs: Path) -> None:
    directory, ours = RequestContext(request).resolver, request.environment.memory_dir
    used = {JOURNAL_MEMBER: directory.locations.journal}
    used |= {
        f"projects/{name}/{name}.org": directory.board_path(name)
        for name in directory.project_names
    }
    for name, path in used.items():
        is_apart = path != ours / name and path.is_file() and (theirs / name).is_file()
        if is_apart and path.read_bytes() != (theirs / name).read_bytes():
            request.notify(f"{path} is in use and was not changed. The backup's is {ours / name}.")


def _name_ignored_files(request: Request, theirs: Path) -> None:
    """A merge leaves them out. Copied in, they could be committed here, and then synced."""
    ignored = filter(is_committable, sorted(GitRepository(theirs).ignored_files()))
    if left := [
        one for one in ignored if not os.path.lexists(request.environment.memory_dir / one)
    ]:
        request.notify(
            redact(f"Left in the backup, since git ignores them there: {join_names(left)}.")
        )


@dataclass(frozen=True)
class RestoreResult:
    path: Path
    created: datetime
    """When the backup was made."""
    sessions: HistoryMergeResult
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
        with _opened_history(folder / HISTORY_MEMBER, path) as other:
            try:
                memory = rebuild_memory_repo(folder, manifest)
            except StoreError as error:
                cause = str(error).replace(str(folder), path.name)
                raise BadInput(f"{path} cannot be restored: {cause}") from None
            choice = choose_backup_settings(folder / SETTINGS_MEMBER, manifest, environment)
            if not dry_run:
                _take_settings(request, choice, manifest)
            # Memory comes first, since its projects give the sessions' folders their names.
            outcome, erased = restore_memory(request, memory, manifest, dry_run=dry_run)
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
            version = format_version(other)
            if version > HISTORY_FORMAT:
                raise BadInput(
                    f"{path} has history format {version}, and this release reads up to "
                    f"{HISTORY_FORMAT}. Upgrade backstory."
                )
            check_snapshot(other)
        except sqlite3.DatabaseError as error:
            raise archive.damaged_backup_error(path, f"{HISTORY_MEMBER}: {error}") from None
        yield other


def _take_settings(
    request: Request, choice: SettingsChoice, manifest: archive.BackupManifest
) -> None:
    """Before anything arrives, so that what the backup's exclusions hide is never in view."""
    save_pending_settings(request.environment, manifest, list(choice.accepted))
    for key, value in choice.accepted.items():
        set_setting(request.environment, key, value)


def _rehearse(
    request: Request, other: sqlite3.Connection, choice: SettingsChoice, copy: Path
) -> tuple[HistoryMergeResult, list[PendingErasure]]:
    environment = request.environment
    with scratch_copy(environment.history_file, copy, wait=10) as db:
        return merge_history(db, other, environment, choice.merge_settings), list_pending_erasures(
            db
        )


def _restore_state(
    request: Request, folder: Path, manifest: archive.BackupManifest, memory: str
) -> None:
    """Once for a backup, or observations that have been dealt with since would come back."""
    path = request.environment.state_dir / "restored.json"
    with memory_lock(request):
        if manifest.id not in (done := read_json_state(path)) or memory == MEMORY_RESTORED:
            merge_state(folder / archive.STATE_MEMBER, manifest.home, request.environment)
            write_json_state(path, done | {manifest.id: manifest.created})


def _restore_history(
    request: Request,
    other: sqlite3.Connection,
    choice: SettingsChoice,
    folder: Path,
    manifest: archive.BackupManifest,
) -> HistoryMergeResult:
    environment = request.environment
    with open_history_for_write(environment, timeout=HISTORY_WRITE_TIMEOUT) as db:
        merged = merge_history(db, other, environment, choice.merge_settings)
        save_pending_settings(environment, manifest, [])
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
        open_digest_positions(folder / archive.STATE_MEMBER) as theirs,
        open_digest_positions(at.environment.state_dir) as ours,
    ):
        ours.merge_imported_until(theirs)
        ours.commit()
        unwanted = kept_out | (theirs.load_all().keys() - project_of.keys())
        for one in sorted(folder.glob(f"{archive.DIGEST_MEMBER}/*")):
            named = manifest.digests.get(one.name, one.name)
            merge_digest_folder(one, theirs, ours, unwanted, partial(target_for, named))


def _automatic(
    request: Request, losses: Sequence[PendingErasure]
) -> Iterator[tuple[list[str], list[DerivedItem]]]:
    """As with `forget --yes`: what was automatic goes, and what somebody saved stays."""
    for before in {one.before for one in losses}:
        sessions = [f"{one.agent}:{one.id}" for one in losses if one.before == before]
        until = None if before is None else from_milliseconds(before)
        derived = find_derived_items(request, sessions, until, files_only_in_last_sync)
        yield sessions, [one for one in derived if one.is_automatic]


def _erase_derived(request: Request) -> list[str]:
    environment, erased = request.environment, list[str]()
    with closing(open_history_for_reading(environment.history_file, timeout=10)) as db:
        if not (losses := list_pending_erasures(db)):
            return []
    for sessions, derived in _automatic(request, losses):
        erase_derived_items(request, sessions, derived)
        erase_observations(request, sessions)
        erased += (one.name for one in derived)
    with open_history_for_write(environment, timeout=HISTORY_WRITE_TIMEOUT) as db:
        clear_pending_erasures(db)
    return erased
