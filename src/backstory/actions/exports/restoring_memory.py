"""Bring in a backup's `memory/`: whole if there is none here, and otherwise by merging."""

import os
import shutil
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from backstory.actions.facts.committing import is_committable
from backstory.actions.locking import memory_lock
from backstory.actions.request import Request
from backstory.actions.standpoint import RequestContext
from backstory.actions.syncing import bases
from backstory.actions.syncing.exchanging import SyncResult, merge_from_repository
from backstory.base.errors import join_names
from backstory.base.files import make_private_folder, write_atomically
from backstory.base.redaction.texts import redact
from backstory.base.text import pluralize
from backstory.base.times import from_milliseconds
from backstory.base.versions.repository import HEAD, GitRepository
from backstory.facts import purges, scopes
from backstory.facts.files import fact_secret_warning
from backstory.projects import names
from backstory.projects.declared import (
    MEMORY_FORMAT,
    MEMORY_FORMAT_FILE,
    check_memory_format,
    read_project_configs,
)
from backstory.projects.gaps import SyncGaps
from backstory.transfer.backup import archive
from backstory.transfer.merging import purged
from backstory.transfer.merging.memory import merge_memory_file
from backstory.work.locations import UNUSED_SUFFIX, list_org_files

MEMORY_UNCHANGED, MEMORY_RESTORED, MEMORY_MERGED = "unchanged", "restored", "merged"


def rebuild_memory_repo(folder: Path, manifest: archive.BackupManifest) -> Path:
    """Make the unpacked files a repository again. It has none of the other's git settings or hooks.

    What was not committed is, as of the backup's time, so every restore gives the same commit.
    """
    memory = folder / archive.MEMORY_MEMBER
    check_memory_format(memory / MEMORY_FORMAT_FILE)
    repository = GitRepository(memory)
    if (bundle := folder / archive.BUNDLE_MEMBER).exists():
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
    projects = {names.project_name_key(one.name): one.name for one in memory.glob("projects/*")}
    moves = {folder / archive.JOURNAL_MEMBER: memory / archive.JOURNAL_MEMBER}
    for path in list_org_files(folder / archive.ORG_MEMBER):
        name = projects.get(names.project_name_key(path.stem), path.stem)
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
        erased = purges.load_purge_records(request.environment.memory_dir)
        for name, path in _files_in(theirs).items():
            target = request.environment.memory_dir / name
            # An editor's copy of a fact may be of one that was purged here.
            is_wanted = not (is_committable(name) or path.parent.name == scopes.FACTS_SUBFOLDER)
            if is_wanted and not os.path.lexists(target):
                content = path.read_bytes()
                if ".org" in path.name:  # A copy, such as an editor's.
                    content = purged.apply_purges({"it.org": content}, erased, lambda _: ())[
                        "it.org"
                    ]
                write_atomically(target, content)


def _name_unused_files(request: Request, theirs: Path) -> None:
    directory, ours = RequestContext(request).resolver, request.environment.memory_dir
    used = {archive.JOURNAL_MEMBER: directory.locations.journal}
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
