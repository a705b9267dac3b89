"""Work out from a session's messages what it did: its edits, checks, commits and to-do lists.

Nothing is run to find out.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from operator import itemgetter
from pathlib import PurePath
from typing import NamedTuple

from backstory.agents.message import Message
from backstory.core.patterns import lazy_regex
from backstory.history.analysis.check_tools import covers_kind
from backstory.history.analysis.checks import (
    EMPTY,
    FAILED,
    PASSED,
    CheckResult,
    find_checks,
    has_finished,
    infer_exit_code,
)
from backstory.history.analysis.shell import is_editing_command, parse_shell_steps

_SHORT_HASH_CHARS = 8
_COMMIT_COMMAND = lazy_regex(
    r"(?:(?!echo |printf |man |grep |rg )[\w.-]+ )?"  # A program that wraps git.
    r"git(?: -[Cc] \S+| --[\w-]+(?:=\S+)?)* (?:commit|revert|cherry-pick)\b(?!-)(?!.* --dry-run)"
)
# After one of these, earlier edits may no longer lie uncommitted in the working tree.
_SAVING_COMMAND = lazy_regex(
    r"\b(?:git|jj|hg|gt)\b[^\n;&|]* (?:commit|restore|reset --hard|checkout --)"
    r"|\bgit stash(?!(?s:.*)pop)"
)
# A quick filter, since a pattern that starts with `\b` is tried at every character.
_MAY_BE_SAVING = lazy_regex(r" (?:commit|restore|reset|checkout|stash)")
_BRANCH_IN_GIT_OUTPUT = lazy_regex(
    r"(?m)^Switched to (?:a new )?branch '(\S+)'|^\[(\S+) [0-9a-f]{7,}\] "
)
_COMMIT_SUMMARY_LINE = lazy_regex(r"(?m)^\[[^\]\n]+ ([0-9a-f]{7,40})\] (.+)")
_COMMIT_MESSAGE = lazy_regex(
    r"""\bcommit\b[^\n;&|]*?(?:<<-?\s*["']?\w+["']?[^\n]*\n\s*(?P<line>.+)"""
    r"""| (?:-\w*m|--message)[ =]?(?P<quote>["'])(?!\$\()(?P<text>(?:\\.|(?!(?P=quote)).)+))"""
)
_COMMIT_REFUSED = lazy_regex(
    r"(?m)nothing (?:added )?to commit|no changes added to commit|^fatal: |^- hook id: |^husky "
    r"|pre-commit|gpg failed"
)
_PULL_REQUEST = lazy_regex(r"\b[pm]r create")
_AGENT_FOLDERS = (".claude/", ".codex/", ".pi/", ".omp/")

_TODO_TOOL = lazy_regex(r"(?i)todo_?write|write_?todos|update_?(?:plan|todo_?list)")
_TITLE_FIELDS = ("content", "step", "description", "subject", "title")
_FIELD_START = lazy_regex(
    rf"(?m)^({'|'.join(_TITLE_FIELDS)}"
    r"|status|id|taskId|priority|activeForm|explanation|plan): "
)
_FINISHED_STATUSES = ("completed", "cancelled", "deleted", "done")


class SessionCommit(NamedTuple):
    """A git commit that a command made."""

    id: str
    """Empty if the output did not give it."""
    subject: str
    amends: bool


class Todo(NamedTuple):
    """An item of an agent's own list of things to do, or its plan."""

    title: str
    is_finished: bool
    time: int


class SessionActivity:
    """A running summary of a session's edits, checks, commits and pull requests.

    It takes messages one by one and in any order, since a session may not fit in memory.
    """

    def __init__(self, folder: str) -> None:
        """Name files relative to `folder`. Scratch files elsewhere are left out."""
        self._folder = folder
        self.edit_counts: Counter[str] = Counter()
        self.last_edit_times: dict[str, int] = {}
        self.pull_requests: list[str] = []
        self.last_saved_at = 0
        """When a command last committed edits, or put them away."""
        self.branch = ""
        """The branch that the main thread ended on, if its messages came in order."""
        self._recorded_branch = ""
        self._last_shell_edit_at = 0
        self._checks: list[tuple[int, CheckResult]] = []
        self._commits: list[tuple[int, SessionCommit]] = []

    def add(self, message: Message) -> None:
        """Record a message's edit, or the checks, commits and pull requests of its command."""
        if message.role == "edit" and not message.failed:
            if path := _relative_edit_path(self._folder, message):
                self.edit_counts[path] += 1
                self.last_edit_times[path] = max(message.time, self.last_edit_times.get(path, 0))
        elif message.role == "command":
            self._checks += [(message.time, check) for check in find_checks(message)]
            if has_finished(message) and is_editing_command(message.text):
                self._last_shell_edit_at = max(self._last_shell_edit_at, message.time)
            commits = find_commits(message)
            self._commits += [(message.time, commit) for commit in commits]
            self.pull_requests += _find_pull_requests(message)
            if commits or _is_saving_command(message):
                self.last_saved_at = max(self.last_saved_at, message.time)
        if not message.subagent:
            self._follow_branch(message)

    @property
    def uncommitted_files(self) -> list[str]:
        """The project's files that were edited after the last commit, the latest first."""
        times = self.last_edit_times
        paths = (path for path in times if times[path] > self.last_saved_at and path[0] != "…")
        return sorted(paths, key=lambda path: -times[path])

    @property
    def is_all_committed(self) -> bool:
        """Whether there was a commit, and no edit after it."""
        return bool(self._commits) and not self.uncommitted_files

    @property
    def failing_checks(self) -> list[CheckResult]:
        """The checks that failed when they last ran, and that nothing after has made moot.

        A commit does that, and so does a pass of the same kind after an edit or by a like command.
        """
        failing: dict[str, tuple[int, CheckResult]] = {}
        for time, check in sorted(self._checks, key=itemgetter(0)):
            if check.outcome != EMPTY:
                failing.pop(check.tool, None)
            for tool, (failed_at, failure) in list(failing.items()):
                is_alike = bool(set(tool.split()) & set(check.tool.split()))
                is_same_work = covers_kind(check.tool, check.kind, failure.kind)
                if (
                    check.outcome == PASSED
                    and is_same_work
                    and (
                        is_alike
                        or any(edited > failed_at for edited in self.last_edit_times.values())
                    )
                ):
                    del failing[tool]
            if check.outcome == FAILED and time > self.last_saved_at:
                failing[check.tool] = (time, check)
        return [check for _, check in failing.values()]

    @property
    def checks(self) -> list[CheckResult]:
        """Every check, in the order in which they ran."""
        return [check for _, check in sorted(self._checks, key=itemgetter(0))]

    @property
    def last_checks(self) -> list[CheckResult]:
        """Each tool's last check. One that shows nothing replaces no pass of the same code."""
        return [check for _, check in self._find_last_checks()]

    @property
    def outdated_passes(self) -> list[CheckResult]:
        """Those of the last checks that passed, but that an edit followed."""
        return [
            check
            for time, check in self._find_last_checks()
            if check.outcome == PASSED and self._has_edit_after(time)
        ]

    @property
    def commits(self) -> list[SessionCommit]:
        """The commits in order. An amended commit is replaced by its new version."""
        commits: list[SessionCommit] = []
        for _, commit in sorted(self._commits, key=itemgetter(0)):
            if commit.amends and commits:
                commits.pop()
            if commit not in commits:
                commits.append(commit)
        return commits

    def _find_last_checks(self) -> list[tuple[int, CheckResult]]:
        """Return the last checks with their times."""
        latest: dict[str, tuple[int, CheckResult]] = {}
        for time, check in sorted(self._checks, key=itemgetter(0)):
            previous_time, previous = latest.get(check.tool, (0, check))
            still_holds = previous.outcome == PASSED and not self._has_edit_after(previous_time)
            if check.outcome in (PASSED, FAILED) or not still_holds:
                latest[check.tool] = (time, check)
        return list(latest.values())

    def _has_edit_after(self, time: int) -> bool:
        """Return whether an edit tool or a command changed a file after this time."""
        return max([self._last_shell_edit_at, *self.last_edit_times.values()]) > time

    def _follow_branch(self, message: Message) -> None:
        """Note a change of branch. Some agents record only the first, but git names the others."""
        is_git = message.role == "command" and "git" in message.text
        may_name_branch = is_git and ("Switched to " in message.output or "] " in message.output)
        if matches := _BRANCH_IN_GIT_OUTPUT.findall(message.output) if may_name_branch else []:
            self.branch = "".join(matches[-1])
        elif message.branch and message.branch != self._recorded_branch:
            self.branch = message.branch
        self._recorded_branch = message.branch or self._recorded_branch


def find_commits(message: Message) -> list[SessionCommit]:
    """Return the git commits that a command made, from git's output or else from the command."""
    text, output = message.text, message.output
    may_commit = message.role == "command" and (
        "commit" in text or "revert" in text or "cherry-pick" in text
    )
    if not (may_commit and has_finished(message)):
        return []
    steps = parse_shell_steps(text)
    indexes = [index for index, step in enumerate(steps) if _COMMIT_COMMAND.match(step.program)]
    if not indexes:
        return []
    if summaries := _COMMIT_SUMMARY_LINE.findall(output):
        amends = (" --amend" in steps[index].program for index in indexes)
        return [
            SessionCommit(id[:_SHORT_HASH_CHARS], subject.strip(), next(amends, False))
            for id, subject in summaries
        ]
    commits = []
    for index, match in zip(indexes, _COMMIT_MESSAGE.finditer(text), strict=False):
        program = steps[index].program
        subject = (match["line"] or match["text"].replace('\\"', '"')).strip()
        log_line = re.search(rf"(?m)^([0-9a-f]{{7,40}}) .*{re.escape(subject)}", output)
        is_quiet = re.search(r" (?:-\w*q\w*|--quiet)\b", program)
        got_past_commit = not message.failed or "failed to push" in output
        is_likely = is_quiet and got_past_commit and not _COMMIT_REFUSED.search(output)
        if log_line or is_likely or infer_exit_code(message, steps, index) == 0:
            id = log_line[1][:_SHORT_HASH_CHARS] if log_line else ""
            commits.append(SessionCommit(id, subject, amends=" --amend" in program))
    return commits


def is_todo_call(message: Message) -> bool:
    """Return whether a message is a call that changes an agent's own list of things to do."""
    return message.tool in ("TaskCreate", "TaskUpdate") or bool(_TODO_TOOL.fullmatch(message.tool))


def find_todos(messages: Iterable[Message]) -> list[Todo]:
    """Return the last to-do list, Claude Code's numbered tasks, and any plan no edit followed."""
    last_list: list[Todo] = []
    numbered: dict[str, Todo] = {}
    plan: list[Todo] = []
    for message in messages:
        if message.role == "edit" and "/.claude/plans/" not in message.text:
            plan = []
        if message.role != "tool" or message.subagent or message.failed:
            continue
        if _TODO_TOOL.fullmatch(message.tool):
            last_list = [_make_todo(item, message.time) for item in _split_items(message.text)]
        elif message.tool in ("TaskCreate", "TaskUpdate"):
            _apply_task_call(numbered, message)
        elif message.tool == "ExitPlanMode":
            heading = dict(_parse_fields(message.text)).get("plan", "").partition("\n")[0]
            plan = [Todo(heading.lstrip("# "), is_finished=False, time=message.time)]
    return [todo for todo in (*last_list, *numbered.values(), *plan) if todo.title]


def _is_saving_command(message: Message) -> bool:
    """Return whether a command succeeded in committing edits, or in putting them away."""
    text = message.text[:2_000]
    return not message.failed and bool(_MAY_BE_SAVING.search(text) and _SAVING_COMMAND.search(text))


def _find_pull_requests(message: Message) -> list[str]:
    """Return the numbers of the pull requests or merge requests that a command created."""
    if message.failed or not ("r create" in message.text and _PULL_REQUEST.search(message.text)):
        return []
    return re.findall(r"(?m)^https?://\S+/(?:pull|merge_requests)/(\d+)\s*$", message.output)


def _relative_edit_path(root: str, edit: Message) -> str:
    """Return an edited file's path relative to `root` or to the working folder.

    A file elsewhere gets the end of its path, or "" if it is a scratch file or the agent's own.
    """
    path = edit.text.replace("\\", "/")
    for folder in (root, edit.cwd):
        prefix = folder.replace("\\", "/").rstrip("/") + "/"
        if folder and path.startswith(prefix):
            return path.removeprefix(prefix)
    is_scratch = path.startswith(("/tmp/", "/private/", "/var/folders/"))
    if is_scratch or any(f"/{folder}" in path for folder in _AGENT_FOLDERS):
        return ""
    return "…/" + "/".join(path.split("/")[-2:]) if PurePath(path).anchor else path


def _parse_fields(text: str) -> Iterator[tuple[str, str]]:
    """Yield the names and values of a to-do tool's arguments, stored as `name: value` lines."""
    parts = _FIELD_START.split(text)[1:]
    return zip(parts[::2], (value.strip() for value in parts[1::2]), strict=True)


def _split_items(text: str) -> Iterator[dict[str, str]]:
    """Yield the fields of each item in a to-do list. A repeated name starts the next item."""
    item: dict[str, str] = {}
    for name, value in _parse_fields(text):
        if name in item:
            yield item
            item = {}
        item[name] = value
    yield item


def _make_todo(item: dict[str, str], time: int) -> Todo:
    """Build a `Todo` from an item's fields, whichever of them its agent uses for the title."""
    title = next((item[name] for name in _TITLE_FIELDS if name in item), "")
    status = item.get("status", "").partition("\n")[0]
    return Todo(title, status in _FINISHED_STATUSES, time)


def _apply_task_call(tasks: dict[str, Todo], call: Message) -> None:
    """Add to or update `tasks`, by number, from a Claude Code `TaskCreate` or `TaskUpdate` call."""
    fields = dict(_parse_fields(call.text))
    number = fields.get("taskId", "")
    if call.tool == "TaskCreate":
        old = Todo(title="", is_finished=False, time=0)
        if match := re.match(r"Task #(\d+)", call.output):
            number = match[1]
    elif number in tasks:
        old = tasks[number]
    else:
        return
    status = fields.get("status")
    is_finished = status in _FINISHED_STATUSES if status else old.is_finished
    tasks[number] = Todo(fields.get("subject", old.title), is_finished, call.time)
