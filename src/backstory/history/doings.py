"""What a stretch of a session did: the files, the checks and the commits."""

from collections import Counter
from pathlib import PurePath

from backstory.agents.entries import Message
from backstory.history.checks import PASSED, UNKNOWN, CheckResult, find_checks
from backstory.history.commits import SessionCommit, find_commits, find_pull_requests

_AGENTS_OWN = (".claude/", ".codex/", ".pi/", ".omp/")


def relative_edit_path(root: str, entry: Message) -> str:
    """An edited file's name from that folder. Empty for a scratch file elsewhere."""
    path = entry.text.replace("\\", "/")
    for folder in (root, entry.cwd):
        start = folder.replace("\\", "/").rstrip("/") + "/"
        if folder and path.startswith(start):
            return path.removeprefix(start)
    is_scratch = path.startswith(("/tmp/", "/private/", "/var/folders/"))
    if is_scratch or any(f"/{one}" in path for one in _AGENTS_OWN):
        return ""
    return path if not PurePath(path).anchor else "…/" + "/".join(path.split("/")[-2:])


class SessionActivity:
    """Takes entries one by one and in any order, since a session may not fit in memory."""

    def __init__(self, folder: str) -> None:
        """Files are named from `folder`. Scratch files elsewhere are left out."""
        self._folder = folder
        self.edit_counts: Counter[str] = Counter()
        self.last_edit_times: dict[str, int] = {}
        self.pull_requests: list[str] = []
        self._checks: list[tuple[int, CheckResult]] = []
        self._commits: list[tuple[int, SessionCommit]] = []

    def add(self, entry: Message) -> None:
        if (
            entry.role == "edit"
            and not entry.failed
            and (path := relative_edit_path(self._folder, entry))
        ):
            self.edit_counts[path] += 1
            self.last_edit_times[path] = max(entry.time, self.last_edit_times.get(path, 0))
        elif entry.role == "command":
            self._checks += [(entry.time, one) for one in find_checks(entry)]
            self._commits += [(entry.time, one) for one in find_commits(entry)]
            self.pull_requests += find_pull_requests(entry)

    @property
    def checks(self) -> list[CheckResult]:
        """In the order in which they ran."""
        return [check for _, check in sorted(self._checks, key=lambda one: one[0])]

    @property
    def last_checks(self) -> list[CheckResult]:
        """For each tool, its last run. One whose end is unknown adds nothing to a pass of the
        same code.
        """
        found: dict[str, tuple[int, CheckResult]] = {}
        for time, check in sorted(self._checks, key=lambda one: one[0]):
            then, before = found.get(check.tool, (0, check))
            is_same_code = not any(then < edited for edited in self.last_edit_times.values())
            if not (check.outcome == UNKNOWN and before.outcome == PASSED and is_same_code):
                found[check.tool] = (time, check)
        return [check for _, check in found.values()]

    @property
    def commits(self) -> list[SessionCommit]:
        """One that was amended counts once."""
        found: list[SessionCommit] = []
        for _, commit in sorted(self._commits, key=lambda one: one[0]):
            found = found[:-1] if commit.amends else found
            found += [commit] * (commit not in found)
        return found
