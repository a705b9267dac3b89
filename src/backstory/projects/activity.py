"""What git says has happened in a checkout since a task began."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from backstory.base.processes import git_output
from backstory.projects.trust import IN_REPO_FOLDER

_COMMITS_AT_MOST = 50
_FILES_AT_MOST = 200
# A file's time comes from a coarser clock than ours.
_SLACK_SECONDS = 0.02


class GitActivity(NamedTuple):
    files: list[str]
    commits: list[str]
    """The oldest first."""


def head_commit(root: str) -> str:
    return git_output(root, "rev-parse", "--verify", "--quiet", "HEAD") or ""


def git_activity_since(
    root: str, commit: str, time: float | None, *, was_claimed: bool
) -> GitActivity:
    """Commits after `commit`, and files changed after `time`, committed or not.

    For work that was never claimed nothing says where it began, so only the last commit counts.
    """
    options = [f"--max-count={_COMMITS_AT_MOST if was_claimed else 1}", "--no-merges"]
    options += [f"--since=@{int(time - _SLACK_SECONDS)}"] if time else []
    options += ["--name-only", "-z", "--format=%x01%h", "--abbrev=12", "--no-show-signature"]
    log = None
    if re.fullmatch("[0-9a-f]+", commit):
        log = git_output(root, "log", *options, f"{commit}..HEAD", "--")
    if log is None:  # That commit may be of another clone.
        log = git_output(root, "log", *options, "HEAD", "--")
    files, commits = [], []
    for entry in reversed((log or "").split("\x01")[1:]):
        id, _, names = entry.partition("\0")
        commits.append(id.strip())
        files += names.removeprefix("\n").split("\0")
    files += [name for name in _uncommitted(root) if _is_newer(Path(root, name), time)]
    ours = (name for name in files if name and not name.startswith(f"{IN_REPO_FOLDER}/"))
    return GitActivity(list(dict.fromkeys(ours))[:_FILES_AT_MOST], commits)


def _uncommitted(root: str) -> list[str]:
    options = ("--porcelain", "-z", "--branch", "--no-renames", "--untracked-files=all")
    status = git_output(root, "--no-optional-locks", "status", "--no-ahead-behind", *options) or ""
    return [entry[3:] for entry in status.split("\0")[1:]]


def _is_newer(path: Path, time: float | None) -> bool:
    """For a deleted file, the nearest folder that is left tells when."""
    nearest = next(one for one in (path, *path.parents) if os.path.lexists(one))
    return time is None or nearest.lstat().st_ctime >= time - _SLACK_SECONDS
