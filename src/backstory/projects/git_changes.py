"""What git says has happened in a checkout since a task began."""

import os
import re
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from backstory.core.process import git_output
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


# The files that a text names, as they were when it was written; and what has become of them.


_CITING_FILES_AT_MOST, _BYTES_AT_MOST = 8, 2_000_000
_PATH = re.compile(
    r"(?<![\w./@:+-])(?:\./)?((?:[\w.@+-]+/)*(?:[\w@+.-]*\.[A-Za-z]\w{0,9}|\w*file)"
    r"|(?:[\w.@+-]+/)+[\w-]+)(?![\w/-])"
)
_IN_EVERY_PROJECT = re.compile(r"\.\w.*|\w*file|[A-Z]+\.md|[^/]+\.(?:json|toml|ya?ml|mod|txt|lock)")
_FORM = re.compile(r"((?:\S+#[0-9a-f]{8} )+)at ([0-9a-f]{7,64}) in (.+)")


class Citation(NamedTuple):
    """A checksum goes with each file, since the work is often not committed yet."""

    files: dict[str, str]
    commit: str
    project: str

    def __str__(self) -> str:
        files = " ".join(f"{path}#{sum}" for path, sum in self.files.items())
        return f"{files} at {self.commit} in {self.project}"


def parse_citation(text: str) -> Citation | None:
    if not (found := _FORM.fullmatch(text)):
        return None
    return Citation({one[:-9]: one[-8:] for one in found[1].split()}, found[2], found[3])


def has_file_mention(text: str) -> bool:
    return _PATH.search(text[:10_000]) is not None


def build_citation(text: str, root: str, project: str, *, is_general: bool) -> Citation | None:
    """A file may be named by the end of its path, if only one has that.

    A text that `is_general` is not about this project's copy of a file that they all have.
    """

    names = list(dict.fromkeys(_PATH.findall(text[:10_000].replace(f"{root}/", ""))))[:40]
    names = [one for one in names if not (is_general and _IN_EVERY_PROJECT.fullmatch(one))]
    patterns = [f":(glob)**/{one}" for one in names if ".." not in one.split("/")]
    options = ("-z", "--cached", "--others", "--exclude-standard")
    output = git_output(root, "ls-files", *options, "--", *patterns) if patterns else ""
    listed = set((output or "").split("\0"))
    files = {}
    for name in names:
        found = {name} & listed or {one for one in listed if one.endswith(f"/{name}")}
        if len(found) == 1 and " " not in (path := found.pop()) and (sum := _checksum(root, path)):
            files[path] = sum
    commit = files and git_output(root, "rev-parse", "--short=12", "--verify", "--quiet", "HEAD")
    return (
        Citation(dict(list(files.items())[:_CITING_FILES_AT_MOST]), commit, project)
        if commit
        else None
    )


def describe_cited_changes(citation: Citation, root: str) -> str:
    """Empty if there is none, or if it cannot be told, as on a branch that lacks the commit."""
    inside = [one for one in citation.files if ".." not in Path(one).parts and not Path(one).anchor]
    gone = [one for one in inside if not os.path.lexists(f"{root}/{one}")]
    changed = [one for one in inside if _checksum(root, one) not in ("", citation.files[one])]
    if not (gone or changed):
        return ""

    commit = citation.commit
    if git_output(root, "merge-base", "--is-ancestor", commit, "HEAD") is None:
        return ""

    def has_moved_on(path: str) -> bool:
        """If it is as in that commit, what was cited is work that has not come here."""
        only = ("--", f":(literal){path}")
        if git_output(root, "diff", "--name-only", commit, *only):
            return True
        if path in gone:
            return bool(git_output(root, "log", "-1", "--format=%h", f"{commit}..HEAD", *only))
        return not git_output(root, "ls-tree", "--name-only", commit, "--", path)

    return remark([*filter(has_moved_on, gone)], [*filter(has_moved_on, changed)])


def describe_changes_since(root: str, edits: Iterable[tuple[str, str, int]]) -> str:
    """For a past session's edits, each a path, its new text and its time.

    History has no commit for them, so it is taken to be the one that brought that text in.
    """

    gone, changed = [], []
    for path, text, time in list({one[0]: one for one in edits}.values())[-3:]:
        line = max((one.strip() for one in text.splitlines()), key=len, default="")[:200]
        if len(line) < 4 or "[redacted:" in line or not line.isprintable():
            continue
        since = f"--since=@{time // 1000 - 86_400}"
        found = git_output(
            root, "log", "--format=%H", since, f"-S{line}", "--", f":(literal){path}"
        )
        if not (commits := (found or "").split()):
            continue
        if not Path(root, path).exists():
            gone.append(path)
        elif git_output(root, "diff", "--name-only", commits[-1], "--", f":(literal){path}"):
            changed.append(path)
    return remark(gone, changed)


def remark(gone: list[str], changed: list[str]) -> str:
    told = (
        f"{', '.join(paths[:3])} {verbs[len(paths) > 1]}"
        for paths, verbs in (
            (gone, ("is gone", "are gone")),
            (changed, ("has changed", "have changed")),
        )
        if paths
    )
    return f"{said} since" if (said := " and ".join(told)) else ""


def _checksum(root: str, path: str) -> str:
    """Empty for what cannot be read. Line ends do not count."""
    try:
        file = Path(root, path)
        if file.is_file() and file.stat().st_size <= _BYTES_AT_MOST:
            content = file.read_bytes().replace(b"\r\n", b"\n")
            return f"{zlib.crc32(content):08x}"
    except (OSError, ValueError):
        pass
    return ""
