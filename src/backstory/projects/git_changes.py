"""Ask git what has changed in a checkout: since a task began, or since a text named some files."""

import os
import re
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from backstory.core.process import git_output
from backstory.projects.git_access import Git, open_checkout
from backstory.projects.last_change import read_change_times
from backstory.projects.trust import IN_REPO_FOLDER

_MAX_COMMITS = 50
_MAX_CHANGED_FILES = 200
_CLOCK_SLACK_SECONDS = 0.02  # A file's time comes from a coarser clock than ours.
_MAX_SCANNED_CHARS = 10_000
_MAX_MENTIONED_FILES = 40
_MAX_CITED_FILES = 8
_MAX_CHECKSUM_BYTES = 2_000_000
_FILE_MENTION = re.compile(
    r"(?<![\w./@:+-])(?:\./)?((?:[\w.@+-]+/)*(?:[\w@+.-]*\.[A-Za-z]\w{0,9}|\w*file)"
    r"|(?:[\w.@+-]+/)+[\w-]+)(?![\w/-])"
)
_IN_EVERY_PROJECT = re.compile(r"\.\w.*|\w*file|[A-Z]+\.md|[^/]+\.(?:json|toml|ya?ml|mod|txt|lock)")
_CITATION = re.compile(r"((?:\S+#[0-9a-f]{8} )+)at ([0-9a-f]{7,64}) in (.+)")


class GitActivity(NamedTuple):
    """The files changed and the commits made during some work."""

    files: list[str]
    commits: list[str]
    """The oldest first."""
    is_readable: bool = True
    """False if git could not be asked."""


class Citation(NamedTuple):
    """The files that a text names, as they were when it was written."""

    files: dict[str, str]
    """A checksum for each path, since the work is often not committed yet."""
    commit: str
    project: str

    def __str__(self) -> str:
        """Format the citation as `path#checksum ... at COMMIT in PROJECT`."""
        files = " ".join(f"{path}#{checksum}" for path, checksum in self.files.items())
        return f"{files} at {self.commit} in {self.project}"


def head_commit(root: str) -> str:
    """Return the id of the commit that is checked out, or "" if there is none."""
    with open_checkout(root) as git:
        return git("rev-parse", "--verify", "--quiet", "HEAD") or ""


def git_activity_since(
    root: str, commit: str, time: float | None, *, was_claimed: bool
) -> GitActivity:
    """Return the commits after `commit`, and the files changed after `time`, committed or not.

    For work that was never claimed nothing says where it began, so only the last commit counts.
    """
    options = [f"--max-count={_MAX_COMMITS if was_claimed else 1}", "--no-merges"]
    if time:
        options.append(f"--since=@{int(time - _CLOCK_SLACK_SECONDS)}")
    options += ["--name-only", "-z", "--format=%x01%h", "--abbrev=12", "--no-show-signature"]
    with open_checkout(root) as git:
        uncommitted = _list_uncommitted(git)
        if uncommitted is None:
            return GitActivity([], [], is_readable=False)
        log = None
        if re.fullmatch("[0-9a-f]+", commit):
            log = git("log", *options, f"{commit}..HEAD", "--")
        if log is None:  # The commit may belong to another clone.
            log = git("log", *options, "HEAD", "--")
    files, commits = [], []
    for entry in reversed((log or "").split("\x01")[1:]):
        commit_id, _, names = entry.partition("\0")
        commits.append(commit_id.strip())
        files += names.removeprefix("\n").split("\0")
    files += [name for name in uncommitted if _has_changed_since(Path(root, name), time)]
    files = [name for name in files if name and not name.startswith(f"{IN_REPO_FOLDER}/")]
    return GitActivity(list(dict.fromkeys(files))[:_MAX_CHANGED_FILES], commits)


def parse_citation(text: str) -> Citation | None:
    """Parse the string form of a Citation, or return None if `text` is not one."""
    match = _CITATION.fullmatch(text)
    if not match:
        return None
    files, commit, project = match.groups()
    return Citation(dict(file.rsplit("#", 1) for file in files.split()), commit, project)


def has_file_mention(text: str) -> bool:
    """Return whether `text` contains something that looks like a file's name or path."""
    return _FILE_MENTION.search(text[:_MAX_SCANNED_CHARS]) is not None


def build_citation(text: str, root: str, project: str, *, is_general: bool) -> Citation | None:
    """Cite the files of the checkout at `root` that `text` names. Return None if there are none.

    A file may be named by the end of its path, if no other ends that way. A text that `is_general`
    is not about this project's copy of a file that all projects have, such as `README.md`.
    """
    mentions = _FILE_MENTION.findall(text[:_MAX_SCANNED_CHARS].replace(f"{root}/", ""))
    names = list(dict.fromkeys(mentions))[:_MAX_MENTIONED_FILES]
    if is_general:
        names = [name for name in names if not _IN_EVERY_PROJECT.fullmatch(name)]
    patterns = [f":(glob)**/{name}" for name in names if ".." not in name.split("/")]
    options = ("-z", "--cached", "--others", "--exclude-standard")
    output = git_output(root, "ls-files", *options, "--", *patterns) if patterns else ""
    paths = set((output or "").split("\0"))
    files = {}
    for name in names:
        matches = [name] if name in paths else [path for path in paths if path.endswith(f"/{name}")]
        if len(matches) != 1 or " " in matches[0]:
            continue
        if checksum := _checksum_file(root, matches[0]):
            files[matches[0]] = checksum
    if not files:
        return None
    commit = git_output(root, "rev-parse", "--short=12", "--verify", "--quiet", "HEAD")
    if not commit:
        return None
    return Citation(dict(list(files.items())[:_MAX_CITED_FILES]), commit, project)


def describe_cited_changes(citation: Citation, root: str) -> str:
    """Say which cited files are gone or have changed, as in `cart.py has changed since`.

    Return "" if none has, or if that cannot be told, as on a branch that lacks the cited commit.
    """
    files, commit = citation.files, citation.commit
    paths = [path for path in files if ".." not in Path(path).parts and not Path(path).anchor]
    gone = [path for path in paths if not os.path.lexists(f"{root}/{path}")]
    changed = [path for path in paths if _checksum_file(root, path) not in ("", files[path])]
    if not (gone or changed):
        return ""
    if git_output(root, "merge-base", "--is-ancestor", commit, "HEAD") is None:
        return ""

    def changed_after_commit(path: str) -> bool:
        """Return False if the file is as in the commit: the cited work has not arrived here."""
        pathspec = ("--", f":(literal){path}")
        if git_output(root, "diff", "--name-only", commit, *pathspec):
            return True
        if path in gone:
            return bool(git_output(root, "log", "-1", "--format=%h", f"{commit}..HEAD", *pathspec))
        return not git_output(root, "ls-tree", "--name-only", commit, "--", path)

    return _format_changes(
        list(filter(changed_after_commit, gone)), list(filter(changed_after_commit, changed))
    )


def describe_changes_since(root: str, edits: Iterable[tuple[str, str, int]]) -> str:
    """Say which of the last three files that a past session edited are gone or have changed since.

    Each edit is a path, its new text and its time. History records no commit for an edit, so the
    file is compared with the commit that brought in the longest line of that text.
    """
    last_edits = {path: (text, time) for path, text, time in edits}
    gone, changed = [], []
    for path, (text, time) in list(last_edits.items())[-3:]:
        line = max(map(str.strip, text.splitlines()), key=len, default="")[:200]
        if len(line) < 4 or "[redacted:" in line or not line.isprintable():
            continue
        since_day_before = f"--since=@{time // 1000 - 86_400}"
        pathspec = ("--", f":(literal){path}")
        log = git_output(root, "log", "--format=%H", since_day_before, f"-S{line}", *pathspec)
        commits = (log or "").split()
        if not commits:
            continue
        if not Path(root, path).exists():
            gone.append(path)
        elif git_output(root, "diff", "--name-only", commits[-1], *pathspec):
            changed.append(path)
    return _format_changes(gone, changed)


def _list_uncommitted(git: Git) -> list[str] | None:
    """Return the paths that are changed or untracked, or None if git cannot tell."""
    options = ("--porcelain", "-z", "--branch", "--no-renames", "--untracked-files=all")
    status = git("status", "--no-ahead-behind", *options)
    return None if status is None else [entry[3:] for entry in status.split("\0")[1:]]


def _has_changed_since(path: Path, time: float | None) -> bool:
    """Return whether a file changed after `time`, if given."""
    return time is None or max(read_change_times(path)) >= time - _CLOCK_SLACK_SECONDS


def _format_changes(gone: list[str], changed: list[str]) -> str:
    """Return a phrase such as `a.py is gone and b.py has changed since`, or "" for no paths."""
    phrases = []
    if gone:
        phrases.append(f"{', '.join(gone[:3])} {'are' if len(gone) > 1 else 'is'} gone")
    if changed:
        phrases.append(f"{', '.join(changed[:3])} {'have' if len(changed) > 1 else 'has'} changed")
    return f"{' and '.join(phrases)} since" if phrases else ""


def _checksum_file(root: str, path: str) -> str:
    """Return a checksum that ignores line ends, or "" if the file is too large or unreadable."""
    try:
        file = Path(root, path)
        if file.is_file() and file.stat().st_size <= _MAX_CHECKSUM_BYTES:
            content = file.read_bytes().replace(b"\r\n", b"\n")
            return f"{zlib.crc32(content):08x}"
    except (OSError, ValueError):
        pass
    return ""
