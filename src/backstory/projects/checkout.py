"""What a folder says about the repository it is in, read from git's files with no subprocess."""

import os
import re
from pathlib import Path
from typing import NamedTuple


class Checkout(NamedTuple):
    """Where a session ran. Fields other than `cwd` are empty when they are not known."""

    cwd: str
    remote: str = ""
    root: str = ""
    """The top folder of the checkout."""
    git_dir: str = ""
    """The git folder that all worktrees of one clone have in common."""
    root_commit: str = ""
    linked: bool = False
    """Whether the checkout is a worktree other than the clone's main one."""


def inspect_checkout(cwd: str, home: Path) -> Checkout:
    """Describe `cwd`, which may be gone or belong to another machine. Omits the root commit."""
    if not Path(cwd).is_absolute():
        return Checkout(cwd)
    try:
        folder = Path(os.path.realpath(cwd))
        for root in (folder, *folder.parents):
            # A home that is kept in git does not make one project of all that lies below it.
            if is_checkout(root) and (root == folder or root != home.resolve()):
                return _checkout(cwd, root)
    except (OSError, ValueError, RuntimeError):  # The last is a loop of symlinks.
        pass
    return Checkout(cwd)


def is_checkout(root: Path) -> bool:
    """An empty `.git` is none. Codex's sandbox leaves one in `/tmp` while a command runs."""
    mark = root / ".git"
    return mark.stat().st_size > 0 if mark.is_file() else (mark / "HEAD").exists()


def _own_git_dir(root: Path) -> Path:
    git_dir = root / ".git"
    return root / _read(git_dir).removeprefix("gitdir:").strip() if git_dir.is_file() else git_dir


def _checkout(cwd: str, root: Path) -> Checkout:
    git_dir = _own_git_dir(root)
    common = _read(git_dir / "commondir").strip()
    git_dir = (git_dir / common).resolve()
    remote = _remote(_read(git_dir / "config"))
    if remote.startswith("."):
        remote = str((root / remote).resolve())
    return Checkout(cwd, remote, str(root), str(git_dir), linked=bool(common))


def _read(path: Path) -> str:
    return os.fsdecode(path.read_bytes()) if path.is_file() else ""


def _remote(config: str) -> str:
    """The URL of `origin`, or else of the first remote."""
    urls: dict[str, str] = {}
    name = None
    for line in map(str.strip, config.splitlines()):
        key, _, value = line.partition("=")
        if line.startswith("["):
            name = line.split('"')[1] if line.lower().startswith('[remote "') else None
        elif name and key.strip().lower() == "url":
            urls.setdefault(name, value.strip().strip('"').replace("\\\\", "\\"))
    return urls.get("origin") or next(iter(urls.values()), "")


def current_branch(place: Checkout) -> str:
    """Empty outside a repository, and on a detached head."""
    if not place.root:
        return ""
    head = _read(_own_git_dir(Path(place.root)) / "HEAD").strip()
    return head.removeprefix("ref: refs/heads/") if head.startswith("ref: ") else ""


def clone_fingerprint(place: Checkout) -> str:
    """Tells one clone from another that is later made at the same path. Empty if nothing does.

    Git writes this file once, when the clone is made.
    """
    try:
        made = Path(place.git_dir, "description").stat() if place.git_dir else None
    except OSError:
        return ""
    return f"{made.st_ino}-{made.st_mtime_ns}" if made else ""


def find_root_commit(place: Checkout) -> str:
    """The repository's first commit; empty in a shallow clone, where it is not known."""
    if not place.git_dir or Path(place.git_dir, "shallow").exists():
        return ""
    from backstory.core.process import git_output

    return git_output(place.root, "rev-list", "--max-parents=0", "--first-parent", "HEAD") or ""


def normalize_remote(url: str) -> str:
    """`host/owner/name` for every way to write a network remote; a local one keeps its path."""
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


def is_local_remote(remote: str) -> bool:
    return re.match(r"[/~.]|[A-Za-z]:/", remote) is not None
