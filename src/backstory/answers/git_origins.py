"""Ask git which commit a line is from, and what a commit changed."""

import re
from typing import NamedTuple

from backstory.core.process import git_output
from backstory.core.time import from_milliseconds, to_local


class GitCommit(NamedTuple):
    """A commit in the repository."""

    id: str
    author: str
    time: int
    """When it was last committed, in milliseconds. Nothing in it was written after that."""
    subject: str

    def describe(self) -> str:
        """Return its short id, subject, author and local date."""
        date = to_local(from_milliseconds(self.time)).date()
        return f'{self.id[:7]} "{self.subject}" ({self.author}, {date})'


class LineOrigin(NamedTuple):
    """The commit that brought in a line, and the file's path from the top folder at that time."""

    commit: GitCommit
    path: str


class FileDiff(NamedTuple):
    """The lines that a commit added to a file, and those that it removed."""

    added: list[str]
    removed: list[str]


def find_line_origins(folder: str, name: str, numbers: range) -> dict[int, LineOrigin]:
    """Return the origin of each committed line, looking through moves and changes of spacing."""
    lines = f"-L{numbers[0]},{numbers[-1]}"
    output = _run_git(folder, "blame", "--line-porcelain", "-w", "-M", "-C", lines, "--", name)
    origins = {}
    for id, number, headers in re.findall(
        r"(?m)^([0-9a-f]{40,64}) \d+ (\d+).*\n((?:[^\t\n].*\n?)+)", output
    ):
        if id.strip("0"):  # Lines that are not committed have an id of zeros.
            fields = dict(line.partition(" ")[::2] for line in headers.split("\n"))
            time = int(fields["committer-time"]) * 1000
            commit = GitCommit(id, fields["author"], time, fields["summary"])
            origins[int(number)] = LineOrigin(commit, fields["filename"])
    return origins


def find_commit(folder: str, revision: str) -> GitCommit | None:
    """Return the commit that a revision names, or None if the repository has none such."""
    shown = "--format=%H%n%an%n%ct%n%s"
    output = _run_git(
        folder, "log", "-1", shown, "--end-of-options", f"{revision}^{{commit}}", "--"
    )
    if not output:
        return None
    id, author, seconds, subject = f"{output}\n".split("\n", 3)
    return GitCommit(id, author, int(seconds) * 1000, subject.strip())


def read_commit_diff(folder: str, id: str) -> dict[str, FileDiff]:
    """Return a commit's changes by path. Those of a merge are all that it brought in."""
    options = ("--format=", "-U0", "-M", "-m", "--first-parent", "--no-prefix", "--no-relative")
    output = _run_git(folder, "show", *options, "--no-ext-diff", "--no-textconv", "--no-color", id)
    diffs = {}
    for part in re.split(r"(?m)^diff --git .*\n", output):
        header, _, hunks = part.partition("\n@@")
        paths = re.findall(r"(?m)^(?:---|\+\+\+) (?!/dev/null)(.+?)\t?$", header)
        if paths:
            added, removed = (re.findall(rf"(?m)^[{sign}](.*)", hunks) for sign in "+-")
            diffs[paths[-1]] = FileDiff(added, removed)
    return diffs


def read_file_at(folder: str, revision: str, path: str) -> str:
    """Return a file's text at a revision, or "" if it was not there."""
    return _run_git(folder, "cat-file", "blob", f"{revision}:{path}")


def _run_git(folder: str, *arguments: str) -> str:
    """Return git's output, in a form that the user's settings do not alter, or "" if it fails."""
    settings = ("-c", "core.quotePath=false", "-c", "log.showSignature=false")
    return git_output(folder, *settings, *arguments) or ""
