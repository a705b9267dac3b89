"""Commit and read versions. Whoever commits holds the memory lock.

A commit is made from bytes that the caller has already checked, never from the folder. The user's
own git settings, hooks and identity play no part.
"""

import hashlib
import os
import re
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from backstory.core.errors import DISK_ERRNOS, StoreError
from backstory.core.files import is_reserved_filename, make_private_folder
from backstory.core.process import run_isolated_git

HEAD = "HEAD"
_AUTHOR = "Backstory <backstory@localhost>"
_SETTINGS = (
    "core.sharedRepository=0600",
    "core.fsync=committed",
    "core.fsmonitor=false",
    "core.quotePath=false",
    f"core.hooksPath={os.devnull}",
    "gc.autoDetach=false",
    "log.showSignature=false",
)
# Git spreads loose objects over 256 folders. Each commit adds a list of all the facts in a scope.
_LOOSE_IN_A_FOLDER = 8
_LOCKS = ("*.lock", "refs/**/*.lock", "logs/**/*.lock", "objects/info/*.lock", "packed-refs.new")
_REF_LOCK_SECONDS, _INDEX_LOCK_SECONDS = 2, 600


class GitFileChange(NamedTuple):
    path: str
    before: str
    after: str
    """The ids of its contents; empty where there is no file."""


class GitCommit(NamedTuple):
    id: str
    time: datetime
    message: str
    changes: list[GitFileChange]


def blob_id(content: bytes, sample_id: str = "") -> str:
    """`like` is any id from the repository, which shows the hash that it uses."""
    data = b"blob %d\0" % len(content) + content
    return hashlib.new("sha256" if len(sample_id) == 64 else "sha1", data).hexdigest()


def quote_git_path(path: str) -> bytes:
    escaped = os.fsencode(path).replace(b"\\", b"\\\\").replace(b'"', b'\\"')
    return b'"' + escaped.replace(b"\n", b"\\n") + b'"'


def fast_import_data(content: bytes) -> bytes:
    return b"data %d\n%b\n" % (len(content), content)


class GitRepository:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.git_dir = folder / ".git"

    def git(self, *arguments: str, stdin: bytes = b"", may_fail: bool = False) -> bytes:
        options = [word for setting in _SETTINGS for word in ("-c", setting)]
        options += [f"--git-dir={self.git_dir}", f"--work-tree={self.folder}"]
        done = run_isolated_git(self.folder, [*options, "--literal-pathspecs", *arguments], stdin)
        if done.returncode and not may_fail:
            said = done.stderr.decode(errors="replace").strip() or "no reason given"
            of_disk = (OSError(one, os.strerror(one)) for one in DISK_ERRNOS)
            cause = next((one for one in of_disk if str(one.strerror) in said), None)
            why = cause.strerror if cause else said.splitlines()[0][:200]
            raise StoreError(f"git {arguments[0]} failed in {self.folder}: {why}") from cause
        return b"" if done.returncode else done.stdout

    @property
    def exists(self) -> bool:
        return self.git_dir.is_file() or (self.git_dir / "objects").is_dir()

    # Reading.

    def resolve(self, revision: str) -> str:
        """The commit's id; empty if there is none."""
        if not self.exists or "\0" in revision:
            return ""
        asked = ("rev-parse", "--quiet", "--verify", "--end-of-options", f"{revision}^{{commit}}")
        return self.git(*asked, may_fail=True).decode().strip()

    def descends_from(self, ref: str, commit: str) -> bool:
        return self.git("merge-base", ref, commit, may_fail=True).decode().strip() == commit

    def list_blobs(self, commit: str, paths: Sequence[str] = ()) -> dict[str, str]:
        """The id of each file's content, in these files or folders or in all."""
        listed = self.git("ls-tree", "-r", "-z", commit, "--", *paths) if commit else b""
        rows = (os.fsdecode(row).partition("\t") for row in listed.split(b"\0") if row)
        return {path: about.rpartition(" ")[2] for about, _, path in rows}

    def ignored_files(self) -> set[str]:
        """The files that are in no commit yet, and that a `.gitignore` at the top names."""
        if not (self.exists and (self.folder / ".gitignore").exists()):
            return set()
        listed = self.git("ls-files", "-z", "--others", "--ignored", "--exclude-standard")
        return set(os.fsdecode(listed).split("\0"))

    def read_blobs(self, ids: Iterable[str]) -> dict[str, bytes]:
        """Those that the repository lacks are left out."""
        asked = "".join(f"{id}\n" for id in dict.fromkeys(ids) if id)
        output = self.git("cat-file", "--batch", stdin=asked.encode()) if asked else b""
        found, at = {}, 0
        while at < len(output):
            end = output.index(b"\n", at)
            id, *rest = output[at:end].decode().split()
            at = end + 1
            if rest[0] != "missing":
                found[id] = output[at : at + int(rest[1])]
                at += int(rest[1]) + 1
        return found

    def log(
        self, refs: Sequence[str], paths: Sequence[str], limit: int | None = None
    ) -> list[GitCommit]:
        """The latest first. A ref that does not exist yet has no commits."""
        if not self.exists:
            return []
        options = ["--ignore-missing", "--date-order", "--raw", "--no-abbrev", "--no-renames", "-z"]
        options += ["--root", "-m", "--full-history", "--format=%x01%H %ct %s"]
        output = self.git("log", *options, f"--max-count={limit or -1}", *refs, "--", *paths)
        commits: list[GitCommit] = []
        fields = iter(os.fsdecode(output).split("\0"))
        for field in fields:
            if (field := field.lstrip("\n")).startswith("\x01"):
                id, seconds, message = field[1:].split(" ", 2)
                commits.append(
                    GitCommit(id, datetime.fromtimestamp(int(seconds), UTC), message, [])
                )
            elif field:
                before, after = (id if id.strip("0") else "" for id in field.split()[2:4])
                commits[-1].changes.append(GitFileChange(next(fields), before, after))
        return commits

    # Writing.

    def create(self) -> None:
        make_private_folder(self.folder)
        self.git("init", "--quiet", "--template=", "--initial-branch=main", "--shared=0600")

    def commit(
        self, files: Mapping[str, bytes | None], message: str, now: datetime, ref: str = HEAD
    ) -> list[str]:
        """None stands for a file that is gone. Returns the paths that had changed."""
        if not files:
            return []
        if not self.exists:
            self.create()
        self.require_no_merge()
        parent = self.resolve(ref)
        held = self.list_blobs(parent, list(files) if len(files) < 100 else ())
        changed = {
            path: content
            for path, content in files.items()
            if held.get(path) != (None if content is None else blob_id(content, parent))
        }
        if changed:
            stream = [
                f"commit {ref}\ncommitter {_AUTHOR} {int(now.timestamp())} {now:%z}\n".encode()
            ]
            stream += [
                fast_import_data(message.encode()),
                f"from {parent}\n".encode() * bool(parent),
            ]
            for path, content in changed.items():
                if content is None:
                    stream.append(b"D %b\n" % quote_git_path(path))
                else:
                    stream.append(
                        b"M 100644 inline %b\n%b"
                        % (quote_git_path(path), fast_import_data(content))
                    )
            self.fast_import(b"".join(stream))
            self._pack_if_due()
        return list(changed)

    def require_no_merge(self) -> None:
        if any(
            (self.git_dir / name).exists()
            for name in ("MERGE_HEAD", "rebase-merge", "rebase-apply")
        ):
            raise StoreError(f"A merge or a rebase is under way in {self.folder}. Finish it.")

    def fast_import(self, stream: bytes, *options: str) -> None:
        """A stream that a kill has cut short commits nothing, since it lacks its last line."""
        self._clear_dead_locks()
        self.git("fast-import", "--quiet", "--done", *options, stdin=stream + b"\ndone\n")
        # Only for a person's own `git status`. If it fails, the next commit does it.
        self.git("read-tree", "--reset", HEAD, may_fail=True)

    def _clear_dead_locks(self) -> None:
        """Git holds a ref's lock for a moment, and the index's while a message is being typed."""
        for lock in [one for pattern in _LOCKS for one in self.git_dir.glob(pattern)]:
            with suppress(OSError):
                if lock.name != "index.lock":
                    while 0 <= time.time() - lock.stat().st_mtime < _REF_LOCK_SECONDS:
                        time.sleep(0.05)
                    lock.unlink()
                elif time.time() - lock.stat().st_mtime > _INDEX_LOCK_SECONDS:
                    lock.unlink()

    def _pack_if_due(self) -> None:
        if len(list(self.git_dir.glob("objects/17/*"))) > _LOOSE_IN_A_FOLDER:
            self.git("gc", "--quiet", may_fail=True)


_COMMITTED = (".md", ".org", ".toml", ".json")
_DEPTH = 3


def is_committable(path: str) -> bool:
    """Whether `files_in` would find a file at this path."""
    parts = path.split("/")
    is_hidden = any(part.startswith(".") for part in parts)
    return len(parts) <= _DEPTH + 1 and not is_hidden and path.lower().endswith(_COMMITTED)


_NAME_BYTES_AT_MOST = 230
_UNFIT = re.compile(
    r"[\\\x00-\x1f\x7f\ud800-\udfff]|(?i:^git~\d+$)|^[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]"
    + r'|[:*?"<>|]|[. ]$' * (os.name == "nt")
)


def can_sync(path: str) -> bool:
    """Only such files as `memory/` commits, under names that cannot lead out of it."""
    return is_committable(path) and all(
        part
        and not _UNFIT.search(part)
        and not (os.name == "nt" and is_reserved_filename(part))
        and len(part.encode()) <= _NAME_BYTES_AT_MOST
        for part in path.split("/")
    )


_PREFIX = "refs/sync/"
MERGED_REMOTE_ID = "merged"
"""Stands for the remote where another repository has only been merged in."""


def make_base_ref(line: str, push: str) -> str:
    return f"{_PREFIX}{line}-{push}"


def list_base_refs(repository: GitRepository) -> list[str]:
    """The newest first."""
    if not repository.exists:
        return []
    asked = ("for-each-ref", "--sort=-committerdate", "--format=%(refname)", _PREFIX)
    return repository.git(*asked).decode().split()


def read_last_synced(repository: GitRepository, *, exclude_remote: str = "") -> dict[str, bytes]:
    """What was last exchanged with a remote. Empty if that was the line `but`."""
    ref = next((one for one in list_base_refs(repository) if f"{MERGED_REMOTE_ID}-" not in one), "")
    return {} if ref.startswith(make_base_ref(exclude_remote, "")) else read_base(repository, ref)


def read_base(repository: GitRepository, revision: str) -> dict[str, bytes]:
    ids = repository.list_blobs(revision)
    contents = repository.read_blobs(ids.values())
    return {path: contents[id] for path, id in ids.items() if id in contents and can_sync(path)}
