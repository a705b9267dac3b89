"""Bring in a backup's `memory/`: whole if there is none here, and otherwise by merging."""

import os
import shutil
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from backstory.actions.facts.committing import is_committed
from backstory.actions.locking import memory_lock
from backstory.actions.request import Request
from backstory.actions.standpoint import Standpoint
from backstory.actions.syncing import Synced, bases, merge_from
from backstory.base.errors import listing
from backstory.base.files import make_private_folder, write_atomically
from backstory.base.redaction.texts import safe
from backstory.base.text import counted
from backstory.base.times import from_milliseconds
from backstory.base.versions.repository import HEAD, Repository
from backstory.facts import purges, scopes
from backstory.facts.files import secret_in
from backstory.projects import names
from backstory.projects.declared import FORMAT, FORMAT_FILE, check_format, declared_in
from backstory.projects.gaps import Gaps
from backstory.transfer.backup import archive
from backstory.transfer.merging import purged
from backstory.transfer.merging.memory import merged_file
from backstory.work.locations import UNUSED, org_files

UNCHANGED, RESTORED, MERGED = "unchanged", "restored", "merged"


def assemble(folder: Path, manifest: archive.Manifest) -> Path:
    """Make the unpacked files a repository again. It has none of the other's git settings or hooks.

    What was not committed is, as of the backup's time, so every restore gives the same commit.
    """
    memory = folder / archive.MEMORY
    check_format(memory / FORMAT_FILE)
    repository = Repository(memory)
    if (bundle := folder / archive.BUNDLE).exists():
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
    if _files_in(memory) and not (memory / FORMAT_FILE).exists():
        write_atomically(memory / FORMAT_FILE, f"format = {FORMAT}\n".encode())
    _commit(memory, manifest, with_secrets=False)
    return memory


def _commit(memory: Path, manifest: archive.Manifest, *, with_secrets: bool) -> None:
    repository, files = Repository(memory), _files_in(memory)
    held, ignored = repository.files(repository.resolve(HEAD)), repository.ignored()
    changed: dict[str, bytes | None] = dict.fromkeys(
        filter(is_committed, held.keys() - files.keys())
    )
    for name in filter(is_committed, files.keys() - ignored):
        content = files[name].read_bytes()
        if with_secrets or not secret_in(files[name], content):
            changed[name] = content
    made = from_milliseconds(manifest.created)
    repository.commit(dict(sorted(changed.items())), "Take in a backup", made)


def _take_in_moved_files(folder: Path, memory: Path) -> None:
    """They go to the usual places, since a backup may not choose where files are written.

    A file that is there already may hold what other machines have sent, which must not pass for
    deleted. If there are none, it is only an old copy.
    """
    projects = {names.key(one.name): one.name for one in memory.glob("projects/*")}
    moves = {folder / archive.JOURNAL: memory / archive.JOURNAL}
    for path in org_files(folder / archive.ORG):
        name = projects.get(names.key(path.stem), path.stem)
        moves[path] = memory / "projects" / name / f"{name}.org"
    for path, target in (one for one in moves.items() if one[0].is_file()):
        make_private_folder(target.parent)
        if target.exists() and bases.has_met_another(Repository(memory)):
            name = target.relative_to(memory).as_posix()
            both = merged_file(name, None, path.read_bytes(), target.read_bytes())
            for name, content in both.items():
                write_atomically(memory / name, content)
        else:
            if target.exists():
                target.replace(target.with_name(target.name + UNUSED))
            path.replace(target)


def _files_in(memory: Path) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for folder, folders, files in os.walk(memory):
        folders[:] = [one for one in folders if one != ".git"]
        found |= {(p := Path(folder, one)).relative_to(memory).as_posix(): p for one in files}
    return found


def _is_empty(memory: Path) -> bool:
    return not (Repository(memory).exists or _files_in(memory).keys() - {FORMAT_FILE}) and not any(
        map(Path.is_symlink, memory.glob("*"))
    )


def restore(
    request: Request, theirs: Path, manifest: archive.Manifest, *, dry_run: bool
) -> tuple[str, list[str]]:
    """The outcome, and what the backup's purges erase here."""
    ours = request.environment.memory
    if not _files_in(theirs):
        return UNCHANGED, []
    with nullcontext() if dry_run else memory_lock(request):
        if (is_empty := _is_empty(ours)) and not dry_run:
            _note_gaps(theirs, manifest.apart)
            _put_in_place(theirs, ours.resolve())
    outcome, erased = RESTORED if is_empty else UNCHANGED, list[str]()
    if not is_empty:
        # The merge screens secrets itself, and keeps none of the commits that it reads.
        _commit(theirs, manifest, with_secrets=True)
        if not Repository(ours).descends(HEAD, Repository(theirs).resolve(HEAD)):
            synced = _merge(request, theirs, manifest, dry_run=dry_run)
            outcome, erased = MERGED if synced.received else UNCHANGED, list(synced.erased)
    if not dry_run:
        _bring_other_files(request, theirs)
        _name_unused_files(request, theirs)
        _name_ignored_files(request, theirs)
    return outcome, erased


def _note_gaps(theirs: Path, apart: Sequence[str]) -> None:
    """An Org file that is missing needs no note."""
    places = (one for one in apart if not one.endswith(".org"))
    folders = (one.rpartition("/")[0] if is_committed(one) else one for one in places)
    Gaps(theirs, declared_in(theirs)).add(filter(None, folders))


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
    archive.copy_time(source, target)


def _merge(request: Request, theirs: Path, manifest: archive.Manifest, *, dry_run: bool) -> Synced:
    def notify(remark: str) -> None:
        request.notify(remark.replace(f"{theirs}/", "The backup's "))

    synced = merge_from(
        request._replace(notify=notify),
        theirs,
        shared=bases.shared(Repository(request.environment.memory), Repository(theirs)),
        pushes=bases.taken_in(Repository(theirs)),
        apart=manifest.apart,
        dry_run=dry_run,
    )
    if synced.conflicts:
        count = counted(len(synced.conflicts), "conflict")
        request.notify(f"Both values are kept in {count}. `backstory review` lists them.")
    return synced


def _bring_other_files(request: Request, theirs: Path) -> None:
    """Those of kinds that are never committed, such as attachments. None replaces one of ours."""
    with memory_lock(request):
        erased = purges.held_in(request.environment.memory)
        for name, path in _files_in(theirs).items():
            target = request.environment.memory / name
            # An editor's copy of a fact may be of one that was purged here.
            is_wanted = not (is_committed(name) or path.parent.name == scopes.FOLDER)
            if is_wanted and not os.path.lexists(target):
                content = path.read_bytes()
                if ".org" in path.name:  # A copy, such as an editor's.
                    content = purged.without({"it.org": content}, erased, lambda _: ())["it.org"]
                write_atomically(target, content)


def _name_unused_files(request: Request, theirs: Path) -> None:
    directory, ours = Standpoint(request).directory, request.environment.memory
    used = {archive.JOURNAL: directory.locations.journal}
    used |= {f"projects/{name}/{name}.org": directory.file(name) for name in directory.names}
    for name, path in used.items():
        is_apart = path != ours / name and path.is_file() and (theirs / name).is_file()
        if is_apart and path.read_bytes() != (theirs / name).read_bytes():
            request.notify(f"{path} is in use and was not changed. The backup's is {ours / name}.")


def _name_ignored_files(request: Request, theirs: Path) -> None:
    """A merge leaves them out. Copied in, they could be committed here, and then synced."""
    ignored = filter(is_committed, sorted(Repository(theirs).ignored()))
    if left := [one for one in ignored if not os.path.lexists(request.environment.memory / one)]:
        request.notify(safe(f"Left in the backup, since git ignores them there: {listing(left)}."))
