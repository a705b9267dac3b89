"""Read a checkout with git, even one that git refuses because another user owns it.

Git refuses because a repository's settings can name programs, such as filters and file monitors,
which `git status` would run as us. `safe.directory` would let them. So git gets a scratch folder
in place of `.git`: it has the repository's objects, index and HEAD, and none of its settings.
"""

import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from backstory.core.errors import StoreError
from backstory.core.process import git_output, run_isolated_git
from backstory.projects.checkout import find_worktree_git_dir, is_checkout

Git = Callable[..., str | None]
"""Runs a git command that only reads. Returns its output, or None if it fails."""

_COMMIT_ID = re.compile(r"[0-9a-f]{40}")


def is_refused_by_git(root: str) -> bool:
    """Return whether git will not work in a folder, as in a repository of another user."""
    return git_output(root, "rev-parse", "--git-dir") is None


@contextmanager
def open_checkout(root: str) -> Iterator[Git]:
    """Yield a way to run git on a checkout. A plain folder looks as if all of it were untracked."""
    if is_checkout(Path(root)) and not is_refused_by_git(root):
        yield partial(git_output, root, "--no-optional-locks")
        return
    with TemporaryDirectory(prefix="backstory-git-") as scratch:
        try:
            _fill_scratch_folder(Path(root), Path(scratch))
            git: Git = partial(_run_with_scratch_folder, root, Path(scratch))
        except (OSError, ValueError):
            git = _fail
        yield git


def _fail(*_: str) -> None:
    """Stand in for git where it cannot be run."""


def _fill_scratch_folder(root: Path, scratch: Path) -> None:
    """Make a git folder with a checkout's data. Raise ValueError if it has an unknown format."""
    for name in ("objects/info", "refs", "info", "logs"):
        (scratch / name).mkdir(parents=True)
    (scratch / "HEAD").write_bytes(b"ref: refs/heads/unborn\n")
    # The user's own settings stay out too, since the checkout's attributes could pick a filter
    # from them. Only their list of ignored files is wanted.
    if ignored := git_output(str(scratch), "config", "--global", "--path", "core.excludesFile"):
        git_output(str(scratch), "config", "--file=config", "core.excludesFile", ignored)
    if not is_checkout(root):
        return
    own_dir = find_worktree_git_dir(root)
    common_dir = own_dir / _read_text(own_dir / "commondir")
    if commit := _resolve_head(own_dir, common_dir):
        (scratch / "HEAD").write_bytes(f"{commit}\n".encode())
    (scratch / "objects/info/alternates").write_bytes(os.fsencode(common_dir / "objects") + b"\n")
    own_names = ["index", "logs/HEAD", *(path.name for path in own_dir.glob("sharedindex.*"))]
    for folder, names in ((own_dir, own_names), (common_dir, ["info/exclude", "shallow"])):
        for name in names:
            if (folder / name).is_file():
                shutil.copy2(folder / name, scratch / name)  # Git compares with the index's time.


def _resolve_head(own_dir: Path, common_dir: Path) -> str:
    """Return the commit that is checked out, or "" on a branch that has none yet."""
    head = _read_text(own_dir / "HEAD")
    if head.startswith("ref: refs/heads/") and not (common_dir / "reftable").exists():
        ref = head.removeprefix("ref: ")
        packed = re.search(rf"(?m)^(\w+) {re.escape(ref)}$", _read_text(common_dir / "packed-refs"))
        head = _read_text(common_dir / ref) or (packed[1] if packed else "")
    if head and not _COMMIT_ID.fullmatch(head):
        raise ValueError(head)
    return head


def _read_text(path: Path) -> str:
    """Return a file's stripped text, or "" if the path is not a plain file."""
    return os.fsdecode(path.read_bytes()).strip() if path.is_file() else ""


def _run_with_scratch_folder(root: str, scratch: Path, command: str, *arguments: str) -> str | None:
    """Run a git command on the files at `root`, with the scratch folder as their `.git`."""
    if command in ("status", "diff"):
        # Git would run itself in each submodule, with that one's settings, whoever owns it.
        # Only this option overrules what `.gitmodules` says.
        arguments = ("--ignore-submodules=all", *arguments)
    places = ["-C", root, f"--git-dir={scratch}", f"--work-tree={root}"]
    with suppress(StoreError):
        result = run_isolated_git(scratch, [*places, command, *arguments], b"")
        if result.returncode == 0:
            return result.stdout.decode(errors="replace").strip()
    return None
