"""Find the git repository that a folder is in.

Git's files are read directly. Only `find_root_commit` starts a subprocess.
"""

import os
import re
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

_REFLOG_TAIL_BYTES = 8_192
_MOVED_PREFIX = "moved:"


class Checkout(NamedTuple):
    """A folder in which a session ran, and its repository. Unknown fields are empty."""

    cwd: str
    remote: str = ""
    root: str = ""
    """The top folder of the checkout."""
    git_dir: str = ""
    """The git folder that all worktrees of one clone have in common."""
    root_commit: str = ""
    linked: bool = False
    """Whether the checkout is a worktree other than the clone's main one."""

    @property
    def moved_to(self) -> str:
        """The id of the project that the user moved this place's sessions to, or else ""."""
        is_moved = self.root_commit.startswith(_MOVED_PREFIX)
        return self.root_commit.removeprefix(_MOVED_PREFIX) if is_moved else ""

    def move_to(self, project_id: str) -> "Checkout":
        """Return the place for sessions that ran here, but that the user put in another project.

        The project's id stands in for the root commit, as what says which repository this is.
        """
        return self._replace(root_commit=_MOVED_PREFIX + project_id)


def inspect_checkout(cwd: str, home: Path) -> Checkout:
    """Describe `cwd`, which may be gone or belong to another machine. Omits the root commit."""
    if not Path(cwd).is_absolute():
        return Checkout(cwd)
    try:
        folder = Path(os.path.realpath(cwd))
        for root in (folder, *folder.parents):
            # A home that is kept in git does not make one project of all the folders below it.
            if is_checkout(root) and (root == folder or root != home.resolve()):
                return _read_checkout(cwd, root)
    except (OSError, ValueError, RuntimeError):  # RuntimeError is a loop of symlinks.
        pass
    return Checkout(cwd)


def is_checkout(root: Path) -> bool:
    """Return whether `root` is the top folder of a git checkout.

    An empty `.git` does not count: Codex's sandbox leaves one in `/tmp` while a command runs.
    """
    dot_git = root / ".git"
    return dot_git.stat().st_size > 0 if dot_git.is_file() else (dot_git / "HEAD").exists()


def current_branch(checkout: Checkout) -> str:
    """Return the branch that is checked out, or "" outside a repository or on a detached head."""
    if not checkout.root:
        return ""
    head = _read_or_empty(find_worktree_git_dir(Path(checkout.root)) / "HEAD").strip()
    return head.removeprefix("ref: refs/heads/") if head.startswith("ref: ") else ""


def find_last_commit_time(checkout: Checkout, branch: str) -> int:
    """Return when a commit was last made on a branch in this clone, in milliseconds, or 0."""
    if not checkout.git_dir:
        return 0
    try:
        with Path(checkout.git_dir, "logs/refs/heads", branch).open("rb") as reflog:
            reflog.seek(max(0, reflog.seek(0, os.SEEK_END) - _REFLOG_TAIL_BYTES))
            times = re.findall(rb"> (\d+) [-+]\d{4}\tcommit", reflog.read())
    except (OSError, ValueError):
        return 0
    return int(times[-1]) * 1000 if times else 0


def clone_fingerprint(checkout: Checkout) -> str:
    """Return a value that tells this clone from a later one at the same path, or "" if unknown."""
    if not checkout.git_dir:
        return ""
    try:
        # Git writes this file once, when the clone is made.
        stat = Path(checkout.git_dir, "description").stat()
    except OSError:
        return ""
    return f"{stat.st_ino}-{stat.st_mtime_ns}"


def read_initial_commit(checkout: Checkout) -> str:
    """Return the first commit that git logged if this clone began with it, without running git."""
    try:
        with Path(checkout.git_dir, "logs/HEAD").open("rb") as reflog:
            entry = reflog.readline(_REFLOG_TAIL_BYTES)
    except (OSError, ValueError):
        return ""
    return os.fsdecode(entry.split()[1]) if b"\tcommit (initial)" in entry else ""


def find_root_commit(checkout: Checkout) -> str:
    """Return the repository's first commit, or "" if it is unknown, as in a shallow clone."""
    if not checkout.git_dir or Path(checkout.git_dir, "shallow").exists():
        return ""
    from backstory.core.process import git_output

    return git_output(checkout.root, "rev-list", "--max-parents=0", "--first-parent", "HEAD") or ""


@lru_cache(1_024)  # Grouping asks for the same few remotes hundreds of times.
def normalize_remote(url: str) -> str:
    """Reduce any spelling of a network remote to `host/owner/name`. A local one keeps its path."""
    url = url.strip().replace("\\", "/").removeprefix("file://").rstrip("/")
    url = url.removesuffix(".git").rstrip("/")
    if is_local_remote(url):
        return url
    if "://" in url:
        host, _, path = url.partition("://")[2].partition("/")
        host = host.rpartition("@")[2].partition(":")[0]
    else:
        host, _, path = url.rpartition("@")[2].partition(":")
    return f"{host}/{path.strip('/')}".strip("/").lower()


@lru_cache(1_024)
def is_local_remote(remote: str) -> bool:
    """Return whether a normalized remote is a path on disk rather than a network address."""
    return re.match(r"[/~.]|[A-Za-z]:/", remote) is not None


def network_remote(checkout: Checkout) -> str:
    """Return the checkout's remote as `host/owner/name`, or "" if it has none or a local one."""
    remote = normalize_remote(checkout.remote)
    return "" if is_local_remote(remote) else remote


def repository_path(remote: str) -> str:
    """Return a normalized remote without its host, which an SSH alias or a mirror changes."""
    return remote if is_local_remote(remote) else remote.partition("/")[2]


def repository_name(remote: str) -> str:
    """Return the last part of a normalized remote."""
    return remote.rpartition("/")[2]


def looks_renamed(old: str, new: str) -> bool:
    """Return whether two normalized remotes have one owner or one name, as after a rename."""
    if repository_name(old) == repository_name(new):
        return True
    return not is_local_remote(old) and old.rpartition("/")[0] == new.rpartition("/")[0]


def use_forward_slashes(path: str) -> str:
    """Return `path` with `/` as its separator, and with none at the end."""
    return path.replace("\\", "/").rstrip("/")


def find_worktree_git_dir(root: Path) -> Path:
    """Return this worktree's own git folder: `.git`, or the folder that a `.git` file names."""
    dot_git = root / ".git"
    if dot_git.is_file():
        return root / _read_or_empty(dot_git).removeprefix("gitdir:").strip()
    return dot_git


def _read_checkout(cwd: str, root: Path) -> Checkout:
    """Build the record for `cwd` from the git files of the checkout at `root`."""
    worktree_git_dir = find_worktree_git_dir(root)
    common_dir = _read_or_empty(worktree_git_dir / "commondir").strip()
    git_dir = (worktree_git_dir / common_dir).resolve()
    remote = _parse_remote_url(_read_or_empty(git_dir / "config"))
    if remote.startswith("."):
        remote = str((root / remote).resolve())
    return Checkout(cwd, remote, str(root), str(git_dir), linked=bool(common_dir))


def _read_or_empty(path: Path) -> str:
    """Return a file's text, decoded as file names are, or "" if the path is not a file."""
    return os.fsdecode(path.read_bytes()) if path.is_file() else ""


def _parse_remote_url(git_config: str) -> str:
    """Return the URL of `origin`, or else of the first remote, if there is any."""
    urls: dict[str, str] = {}
    remote_name = None
    for line in map(str.strip, git_config.splitlines()):
        key, _, value = line.partition("=")
        if line.startswith("["):
            remote_name = line.split('"')[1] if line.lower().startswith('[remote "') else None
        elif remote_name and key.strip().lower() == "url":
            urls.setdefault(remote_name, value.strip().strip('"').replace("\\\\", "\\"))
    return urls.get("origin") or next(iter(urls.values()), "")
