"""What a stretch of a session did: the files, the checks and the commits."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, repeat
from pathlib import PurePath
from typing import NamedTuple

from backstory.agents.message import Message
from backstory.core.text import shorten_line
from backstory.history.analysis.checks import (
    FAILED,
    PASSED,
    TEST,
    UNKNOWN,
    CheckResult,
    find_checks,
    has_finished,
    infer_exit_code,
)
from backstory.history.analysis.errors import CommandRun, find_runs, is_rerun_of
from backstory.history.analysis.shell import (
    ProjectRoots,
    is_editing_command,
    is_editing_step,
    parse_shell_steps,
    to_absolute_path,
)
from backstory.history.live import TurnMessage

# The commits and pull requests that a command made.


_COMMITS = re.compile(
    r"git(?: -[Cc] \S+| --[\w-]+(?:=\S+)?)* (?:commit|revert|cherry-pick)\b(?!-)(?!.* --dry-run)"
)
_REPORTED = re.compile(r"(?m)^\[[^\]\n]+ ([0-9a-f]{7,40})\] (.+)")
_MESSAGE = re.compile(
    r"""\bcommit\b[^\n;&|]*?(?:<<-?\s*["']?\w+["']?[^\n]*\n\s*(?P<line>.+)"""
    r"""| (?:-\w*m|--message)[ =]?(?P<quote>["'])(?!\$\()(?P<text>(?:\\.|(?!(?P=quote)).)+))"""
)
_REFUSED = re.compile(
    r"(?m)nothing (?:added )?to commit|no changes added to commit|^fatal: |^- hook id: |^husky "
    r"|pre-commit|gpg failed"
)


class SessionCommit(NamedTuple):
    id: str
    """Empty if the output did not give it."""
    subject: str
    amends: bool


def find_commits(entry: Message) -> list[SessionCommit]:
    may_commit = entry.role == "command" and re.search(r"commit|revert|cherry-pick", entry.text)
    if not (may_commit and has_finished(entry)):
        return []
    ran = parse_shell_steps(entry.text)
    if not (made := [at for at, one in enumerate(ran) if _COMMITS.match(one.program)]):
        return []
    amends = [" --amend" in ran[at].program for at in made]
    if reported := _REPORTED.findall(entry.output):
        flags = chain(amends, repeat(False))
        return [SessionCommit(id[:8], subject.strip(), next(flags)) for id, subject in reported]
    found = []
    for at, amend, message in zip(made, amends, _MESSAGE.finditer(entry.text), strict=False):
        subject = (message["line"] or message["text"].replace('\\"', '"')).strip()
        listed = re.search(rf"(?m)^([0-9a-f]{{7,40}}) .*{re.escape(subject)}", entry.output)
        is_quiet = re.search(r" (?:-\w*q\w*|--quiet)\b", ran[at].program)
        went_on = not entry.failed or "failed to push" in entry.output
        is_likely = is_quiet and went_on and not _REFUSED.search(entry.output)
        if listed or is_likely or infer_exit_code(entry, ran, at) == 0:
            found.append(SessionCommit(listed[1][:8] if listed else "", subject, amend))
    return found


def find_pull_requests(entry: Message) -> list[str]:
    """Their numbers."""
    if entry.role != "command" or entry.failed or not re.search(r"\b[pm]r create", entry.text):
        return []
    return re.findall(r"(?m)^https?://\S+/(?:pull|merge_requests)/(\d+)\s*$", entry.output)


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


# What an agent left unfinished in its own list of things to do, or in its plan.


_LISTS = re.compile(r"(?i)todo_?write|write_?todos|update_?(?:plan|todo_?list)")
_TITLES = ("content", "step", "description", "subject", "title")
_FIELD = re.compile(
    rf"(?m)^({'|'.join(_TITLES)}|status|id|taskId|priority|activeForm|explanation|plan): "
)
_FINISHED = ("completed", "cancelled", "deleted", "done")


class Todo(NamedTuple):
    title: str
    is_finished: bool
    time: int


def find_todos(messages: Iterable[Message]) -> list[Todo]:
    """The last list; Claude Code's numbered tasks; and a plan that no edit followed."""
    listed, numbered, planned = list[Todo](), dict[str, Todo](), list[Todo]()
    for entry in messages:
        if entry.role == "edit" and "/.claude/plans/" not in entry.text:
            planned = []
        if entry.role != "tool" or entry.subagent or entry.failed:
            continue
        if _LISTS.fullmatch(entry.tool):
            listed = [todo for one in _items(entry.text) if (todo := _todo(one, entry.time)).title]
        elif entry.tool in ("TaskCreate", "TaskUpdate"):
            fields = dict(_fields(entry.text))
            made = re.match(r"Task #(\d+)", entry.output)
            id = made[1] if made and entry.tool == "TaskCreate" else fields.get("taskId", "")
            if old := numbered.get(id) if entry.tool == "TaskUpdate" else Todo("", False, 0):
                status = fields.get("status")
                is_finished = status in _FINISHED if status else old.is_finished
                numbered[id] = Todo(fields.get("subject", old.title), is_finished, entry.time)
        elif entry.tool == "ExitPlanMode":
            opening = dict(_fields(entry.text)).get("plan", "").partition("\n")[0]
            planned = [Todo(opening.lstrip("# "), False, entry.time)]
    return [one for one in (*listed, *numbered.values(), *planned) if one.title]


def _fields(text: str) -> Iterator[tuple[str, str]]:
    """A tool's arguments are stored as `name: value` lines."""
    parts = _FIELD.split(text)[1:]
    return zip(parts[::2], (one.strip() for one in parts[1::2]), strict=True)


def _items(text: str) -> Iterator[dict[str, str]]:
    item: dict[str, str] = {}
    for name, value in _fields(text):
        if name in item:
            yield item
            item = {}
        item[name] = value
    yield item


def _todo(item: dict[str, str], time: int) -> Todo:
    title = next((item[name] for name in _TITLES if name in item), "")
    return Todo(title, item.get("status", "").partition("\n")[0] in _FINISHED, time)


# Whether a record shows a check that passed after the last edit. Nothing is run to find out.


_HARMLESS = re.compile(
    r""" (?:-[qvxs]+|--quiet|--verbose|--tb=\w+|--no-header|-count=1)(?= |$)|["']"""
)
_NEVER_RAN = re.compile(
    r"(?m)(?:command )?not found$|^ERROR: (?:file or directory )?not found|no tests ran"
    r"|[Mm]issing script|No rule to make target"
)


class CheckVerdict(NamedTuple):
    command: str = ""
    """The check that passed. Empty unless one was observed."""
    ref: str = ""
    turn: int = 0
    reason: str = ""
    """Why none was."""


class _Ran(NamedTuple):
    at: int
    run: CommandRun


def is_inside_roots(roots: ProjectRoots, entry: Message, path: str) -> bool:
    return roots.relative_path(to_absolute_path(path or ".", entry.cwd) + "/") is not None


def find_check_verdict(
    messages: Sequence[TurnMessage], roots: ProjectRoots, task_check: str, started_at: int
) -> CheckVerdict:
    """With a check of its own, only that counts. `began` is when the task was first taken."""
    ran, edited = list[_Ran](), -1
    for at, (_, _, entry) in enumerate(messages):
        if entry.role == "edit" and not entry.failed and is_inside_roots(roots, entry, entry.text):
            edited = at
        elif entry.role == "command" and is_inside_roots(roots, entry, "."):
            edited = at if has_finished(entry) and is_editing_command(entry.text) else edited
        runs = _own_runs(entry, roots, task_check) if task_check else _checks(entry, roots)
        ran += [_Ran(at, one) for one in runs]
    # With no edit in sight, a check from before the task was taken says nothing of it.
    ran = [one for one in ran if edited >= 0 or messages[one.at].message.time >= started_at]
    after = [one for one in ran if _is_after(one, edited, messages)]

    def unseen(one: _Ran, what: str) -> CheckVerdict:
        moment = messages[one.at]
        return CheckVerdict(
            "", moment.ref, moment.turn, f"`{shorten_line(one.run.step.text, 120)}` {what}."
        )

    failures = (one for one in ran if one.run.outcome == FAILED)
    if standing := [one for one in failures if not _is_mended(one, ran, after)]:
        again = ", and was not run after the last edit" * (standing[-1] not in after)
        return unseen(standing[-1], f"failed when it last ran{again}")
    passed = [one for one in after if one.run.outcome == PASSED]
    if passed and len({one.run.name for one in passed}) >= len(_parts(task_check)):
        best = max(passed, key=lambda one: (one.run.kind == TEST, one.at))
        moment = messages[best.at]
        return CheckVerdict(
            shorten_line(task_check or best.run.step.text, 200), moment.ref, moment.turn
        )
    if unknown := [one for one in after if one.run.outcome == UNKNOWN]:
        return unseen(unknown[-1], "ran, and its output does not show how it ended")
    if ran and not after:
        return unseen(ran[-1], "ran before the last edit")
    missing = (
        f"`{shorten_line(task_check, 120)}` was not run." if task_check else "No check was run."
    )
    return CheckVerdict(reason=missing if messages else "")


def _checks(entry: Message, roots: ProjectRoots) -> Iterator[CommandRun]:
    for one in find_runs(entry):
        is_void = one.outcome == FAILED and _NEVER_RAN.search(entry.output[-400:])
        if one.kind and not is_void and is_inside_roots(roots, entry, one.folder):
            yield one


def _plain(text: str) -> str:
    return " ".join(_HARMLESS.sub("", text).split())


def _parts(check: str) -> list[CommandRun]:
    as_if_run = Message("command", check, exit_code=0)
    return [
        one for one in find_runs(as_if_run, include_read_only=True) if one.step.text[:3] != "cd "
    ]


def _own_runs(entry: Message, roots: ProjectRoots, check: str) -> Iterator[CommandRun]:
    """Each is named after the part of the check that it is, folder and variables included."""
    for run in find_runs(entry, include_read_only=True):
        folder = roots.relative_path(to_absolute_path(run.folder or ".", entry.cwd) + "/")
        for number, part in enumerate(_parts(check)):
            variables = re.findall(r"(?:^| )(\w+=\S*)", _plain(part.step.text))
            if (
                _plain(run.step.program) == _plain(part.step.program)
                and set(variables) <= set(_plain(run.step.text).split())
                and folder is not None
                and (
                    not part.folder
                    or to_absolute_path(folder or ".", "") == to_absolute_path(part.folder, "")
                )
            ):
                outcome = run.outcome
                if part.step.pipe_commands:  # Then the end of the pipeline is what decides.
                    is_same = (
                        run.step.pipe_commands == part.step.pipe_commands
                        and not run.step.next_operator
                    )
                    outcome = {True: FAILED, False: PASSED}[entry.failed] if is_same else UNKNOWN
                yield run._replace(name=str(number), outcome=outcome, kind="")


def _is_after(ran: _Ran, edited: int, record: Sequence[TurnMessage]) -> bool:
    """One command may edit and then check."""
    if ran.at != edited:
        return ran.at > edited
    every = parse_shell_steps(record[edited].message.text)
    return not any(map(is_editing_step, every[len(every) - every[::-1].index(ran.run.step) :]))


def _is_mended(failure: _Ran, ran: list[_Ran], after: list[_Ran]) -> bool:
    """After an edit, by a pass of its kind. On the same code, only by itself or the whole suite."""
    later = (one.run for one in ran[ran.index(failure) + 1 :] if one.run.outcome == PASSED)
    if not failure.run.kind:
        return any(one.name == failure.run.name for one in later)
    if failure in after:
        return any(is_rerun_of(one, failure.run) for one in later)
    return any(one.kind == failure.run.kind for one in later)
