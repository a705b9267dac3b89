"""Commit to and read from the git repository of `memory/`.

Whoever commits holds the memory lock. A commit is made from bytes that the caller has already
checked, never from the folder. The user's own git settings, hooks and identity play no part.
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
from backstory.store.git_damage import require_sound_files

HEAD = "HEAD"
# The suffixes of the files that are committed, and how many folders deep they may be.
COMMITTED_SUFFIXES = (".md", ".org", ".org_archive", ".toml", ".json")
MAX_COMMITTED_DEPTH = 3
KEPT_REF_PREFIX = "refs/kept/"
"""These refs have every record of a folder that was not deleted, even if its file has lost it."""
KEPT_MEMORY_REF = f"{KEPT_REF_PREFIX}memory"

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
_MAX_LOOSE_OBJECTS_PER_FOLDER = 8
_MAX_PATH_ARGUMENTS = 99
_MAX_NAME_BYTES = 230
_LOCKS = ("*.lock", "refs/**/*.lock", "logs/**/*.lock", "objects/info/*.lock", "packed-refs.new")
# Git holds a ref's lock for a moment, but the index's for as long as a message is being typed.
_MAX_REF_LOCK_SECONDS = 2
_MAX_INDEX_LOCK_SECONDS = 600
_UNSAFE_NAME = re.compile(
    r"[\\\x00-\x1f\x7f\ud800-\udfff]|(?i:^git~\d+$)|^[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]"
    + (r'|[:*?"<>|]|[. ]$' if os.name == "nt" else "")
)


class GitFileChange(NamedTuple):
    """A file's blob ids before and after a commit. An id is empty where there is no file."""

    path: str
    before: str
    after: str


class GitCommit(NamedTuple):
    """A commit, with its subject line and the files that it changed."""

    id: str
    time: datetime
    message: str
    changes: list[GitFileChange]


def blob_id(content: bytes, sample_id: str = "") -> str:
    """Compute git's id for this content. Any `sample_id` from the repository shows its hash."""
    data = b"blob %d\0" % len(content) + content
    return hashlib.new("sha256" if len(sample_id) == 64 else "sha1", data).hexdigest()


def quote_git_path(path: str) -> bytes:
    """Quote and escape a path for a `git fast-import` stream."""
    escaped = os.fsencode(path).replace(b"\\", b"\\\\").replace(b'"', b'\\"')
    return b'"' + escaped.replace(b"\n", b"\\n") + b'"'


def fast_import_data(content: bytes) -> bytes:
    """Wrap content in the `data` command of a `git fast-import` stream."""
    return b"data %d\n%b\n" % (len(content), content)


def fast_import_file(path: str, content: bytes | None) -> bytes:
    """Return the command of a `git fast-import` stream that writes a file, or deletes it."""
    if content is None:
        return b"D %b\n" % quote_git_path(path)
    return b"M 100644 inline %b\n%b" % (quote_git_path(path), fast_import_data(content))


class GitRepository:
    """The git repository in a folder. It need not exist yet: the first commit creates it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.git_dir = folder / ".git"

    def git(self, *arguments: str, stdin: bytes = b"", may_fail: bool = False) -> bytes:
        """Run a git command and return its output.

        A failure raises `StoreError`, or with `may_fail` gives empty output.
        """
        options = [word for setting in _SETTINGS for word in ("-c", setting)]
        options += [f"--git-dir={self.git_dir}", f"--work-tree={self.folder}"]
        result = run_isolated_git(self.folder, [*options, "--literal-pathspecs", *arguments], stdin)
        if not result.returncode:
            return result.stdout
        if may_fail:
            return b""
        message = result.stderr.decode(errors="replace").strip() or "no reason given"
        disk_error = _find_disk_error(message)
        if not disk_error:
            require_sound_files(self.git_dir)
        reason = disk_error.strerror if disk_error else message.splitlines()[0][:200]
        raise StoreError(f"git {arguments[0]} failed in {self.folder}: {reason}") from disk_error

    @property
    def exists(self) -> bool:
        """Whether the folder has a git repository yet, or a `.git` file that points to one."""
        return self.git_dir.is_file() or (self.git_dir / "objects").is_dir()

    def resolve(self, revision: str) -> str:
        """Return the id of the commit that a revision names, or "" if there is none."""
        if not self.exists or "\0" in revision:
            return ""
        command = ("rev-parse", "--quiet", "--verify", "--end-of-options", f"{revision}^{{commit}}")
        return self.git(*command, may_fail=True).decode().strip()

    def descends_from(self, ref: str, commit: str) -> bool:
        """Return whether the commit with this full id is `ref` or one of its ancestors."""
        return self.git("merge-base", ref, commit, may_fail=True).decode().strip() == commit

    def list_blobs(self, commit: str, paths: Sequence[str] = ()) -> dict[str, str]:
        """Return the blob id of each file in a commit, by path; only under `paths`, if given."""
        output = self.git("ls-tree", "-r", "-z", commit, "--", *paths) if commit else b""
        return _parse_tree(output)

    def ignored_files(self) -> set[str]:
        """Return the untracked files that git ignores, if there is a `.gitignore` at the top."""
        if not (self.exists and (self.folder / ".gitignore").exists()):
            return set()
        output = self.git("ls-files", "-z", "--others", "--ignored", "--exclude-standard")
        return set(os.fsdecode(output).split("\0"))

    def read_blobs(self, ids: Iterable[str]) -> dict[str, bytes]:
        """Return the content of each blob by id, leaving out those that the repository lacks."""
        id_lines = "".join(f"{id}\n" for id in dict.fromkeys(ids) if id)
        output = self.git("cat-file", "--batch", stdin=id_lines.encode()) if id_lines else b""
        contents = {}
        position = 0
        while position < len(output):  # Each blob has a header: `ID TYPE SIZE`, or `ID missing`.
            header_end = output.index(b"\n", position)
            id, object_type, *rest = output[position:header_end].decode().split()
            position = header_end + 1
            if object_type != "missing":
                size = int(rest[0])
                contents[id] = output[position : position + size]
                position += size + 1
        return contents

    def read_tree(self, revision: str, at_hand: Mapping[str, bytes] = {}) -> dict[str, bytes]:
        """Return the content of each file in a revision, by path. A missing one has no files.

        A file that is the same in `at_hand` is taken from there.
        """
        output = self.git("ls-tree", "-r", "-z", revision, may_fail=True) if self.exists else b""
        ids = _parse_tree(output)
        same = {p for p, id in ids.items() if p in at_hand and blob_id(at_hand[p], id) == id}
        contents = self.read_blobs(id for path, id in ids.items() if path not in same)
        files = {path: contents[id] for path, id in ids.items() if id in contents}
        return files | {path: at_hand[path] for path in same}

    def commit_trees(
        self, ref: str, trees: Sequence[tuple[str, Mapping[str, bytes]]], now: datetime
    ) -> None:
        """Add a commit to `ref` for each message and its files, which are all that it has."""
        if not self.exists:
            self.create()
        parent = self.resolve(ref)
        stream = []
        for message, files in trees:
            stream.append(_start_commit(ref, message, now, parent) + b"deleteall\n")
            stream += [fast_import_file(path, content) for path, content in files.items()]
            parent = ""  # The next commit follows this one by itself.
        self.fast_import(b"".join(stream))
        self._pack_if_due()

    def log(
        self, refs: Sequence[str], paths: Sequence[str], limit: int | None = None
    ) -> list[GitCommit]:
        """List the commits of `refs` that change `paths`, latest first. A missing ref has none."""
        if not self.exists:
            return []
        options = ["--ignore-missing", "--date-order", "--raw", "--no-abbrev", "--no-renames", "-z"]
        options += ["--root", "-m", "--full-history", "--format=%x01%H %ct %s"]
        output = self.git("log", *options, f"--max-count={limit or -1}", *refs, "--", *paths)
        commits: list[GitCommit] = []
        fields = iter(os.fsdecode(output).split("\0"))
        for field in fields:
            field = field.lstrip("\n")
            if field.startswith("\x01"):
                id, seconds, message = field[1:].split(" ", 2)
                commit_time = datetime.fromtimestamp(int(seconds), UTC)
                commits.append(GitCommit(id, commit_time, message, changes=[]))
            elif field:  # `:MODE MODE ID ID STATUS`, with zeros for no file. Its path comes next.
                before, after = (id if id.strip("0") else "" for id in field.split()[2:4])
                commits[-1].changes.append(GitFileChange(next(fields), before, after))
        return commits

    def create(self) -> None:
        """Create the folder and an empty repository in it, readable only by the user."""
        make_private_folder(self.folder)
        self.git("init", "--quiet", "--template=", "--initial-branch=main", "--shared=0600")

    def commit(
        self, files: Mapping[str, bytes | None], message: str, now: datetime, ref: str = HEAD
    ) -> list[str]:
        """Commit the files that differ from `ref`, if any do, and return their paths.

        A content of None deletes the file. Files that are not named stay as they are.
        """
        if not files:
            return []
        if not self.exists:
            self.create()
        self.require_no_merge()
        parent = self.resolve(ref)
        old_ids = self.list_blobs(parent, list(files) if len(files) <= _MAX_PATH_ARGUMENTS else ())
        changed = {
            path: content
            for path, content in files.items()
            if old_ids.get(path) != (None if content is None else blob_id(content, parent))
        }
        if not changed:
            return []
        stream = [_start_commit(ref, message, now, parent)]
        stream += [fast_import_file(path, content) for path, content in changed.items()]
        self.fast_import(b"".join(stream))
        if (
            ref == HEAD
        ):  # Only for a person's own `git status`. If it fails, the next commit does it.
            self.git("read-tree", "--reset", HEAD, may_fail=True)
        self._pack_if_due()
        return list(changed)

    def require_no_merge(self) -> None:
        """Raise `StoreError` if a merge or a rebase is under way in the repository."""
        markers = ("MERGE_HEAD", "rebase-merge", "rebase-apply")
        if any((self.git_dir / name).exists() for name in markers):
            raise StoreError(f"A merge or a rebase is under way in {self.folder}. Finish it.")

    def fast_import(self, stream: bytes, *options: str) -> None:
        """Feed a stream to `git fast-import`.

        A stream that a kill has cut short commits nothing, since it lacks its last line.
        """
        self.remove_stale_locks()
        self.git("fast-import", "--quiet", "--done", *options, stdin=stream + b"\ndone\n")

    def remove_stale_locks(self) -> None:
        """Remove the lock files of a git that was killed, first waiting out a recent ref lock."""
        for lock in [path for pattern in _LOCKS for path in self.git_dir.glob(pattern)]:
            with suppress(OSError):
                if lock.name != "index.lock":
                    while 0 <= time.time() - lock.stat().st_mtime < _MAX_REF_LOCK_SECONDS:
                        time.sleep(0.05)
                    lock.unlink()
                elif time.time() - lock.stat().st_mtime > _MAX_INDEX_LOCK_SECONDS:
                    lock.unlink()

    def _pack_if_due(self) -> None:
        """Run `git gc` if there are many loose objects, judging by one of their folders."""
        if len(list(self.git_dir.glob("objects/17/*"))) > _MAX_LOOSE_OBJECTS_PER_FOLDER:
            self.git("gc", "--quiet", may_fail=True)


def is_committable(path: str) -> bool:
    """Return whether a path in `memory/` is one to commit: not hidden or deep, of a known type."""
    parts = path.split("/")
    is_hidden = any(part.startswith(".") for part in parts)
    return (
        len(parts) <= MAX_COMMITTED_DEPTH + 1
        and not is_hidden
        and path.lower().endswith(COMMITTED_SUFFIXES)
    )


def can_sync(path: str) -> bool:
    """Return whether a path is committable, valid on this system, and stays inside `memory/`."""
    return is_committable(path) and all(
        part
        and not _UNSAFE_NAME.search(part)
        and not (os.name == "nt" and is_reserved_filename(part))
        and len(part.encode()) <= _MAX_NAME_BYTES
        for part in path.split("/")
    )


def _start_commit(ref: str, message: str, now: datetime, parent: str) -> bytes:
    """Return the commands of a `git fast-import` stream that begin a commit."""
    header = f"commit {ref}\ncommitter {_AUTHOR} {int(now.timestamp())} {now:%z}\n"
    follows = f"from {parent}\n" if parent else ""
    return header.encode() + fast_import_data(message.encode()) + follows.encode()


def _parse_tree(output: bytes) -> dict[str, str]:
    """Return each file's blob id by path, from the output of `git ls-tree -r -z`."""
    rows = (os.fsdecode(row).partition("\t") for row in output.split(b"\0") if row)
    return {path: mode_type_id.rpartition(" ")[2] for mode_type_id, _, path in rows}


def _find_disk_error(git_message: str) -> OSError | None:
    """Return the disk failure that git's error message mentions as an `OSError`, if any."""
    for code in DISK_ERRNOS:
        if os.strerror(code) in git_message:
            return OSError(code, os.strerror(code))
    return None
