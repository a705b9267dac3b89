"""`ingest`: a plan's file onto a board, in one write."""

import re
import zlib
from bisect import bisect_left
from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from backstory.core.errors import BadInput
from backstory.core.files import decode_text
from backstory.core.text import shorten_line
from backstory.org.heading import Heading
from backstory.redaction.user_text import redact
from backstory.tasks import fields, ids, lifecycle
from backstory.tasks.board import Board
from backstory.tasks.changes import to_repo_relative
from backstory.tasks.edit import BoardEdit
from backstory.tasks.entries import (
    CANCELLED,
    DEFAULT_PRIORITY,
    DEFAULT_TASK_TYPE,
    PRIORITIES,
    TODO,
    OrgTask,
)
from backstory.tasks.fields import Value
from backstory.tasks.ids import normalize_title
from backstory.tasks.model import Task, make_task_view
from backstory.tasks.plans.details import TaskMention
from backstory.tasks.plans.names import ACTION_VERBS, Plan, PlannedTask, task_section_rank
from backstory.tasks.plans.reader import parse_plan
from backstory.tasks.plans.references import resolve_plan_dependencies
from backstory.tasks.store import TaskStore

# Which task on the board each task of a plan already is.


_SEEN = "PLAN_SEEN"
# Comparing each new title with each old one is quadratic.
_COMPARISONS_AT_MOST = 1_000_000
_UNDOING = {"remove", "delete", "drop", "disable", "deprecate"}
_IDLE_WORDS = (ACTION_VERBS - _UNDOING) | {"a", "an", "the", "to", "for", "of", "and", "up"}

Matches = dict[PlannedTask, OrgTask]


def planned_field_values(
    planned: PlannedTask, tracked: Container[TaskMention] = ()
) -> dict[str, Value]:
    details = planned.details
    return {
        "title": planned.title,
        "priority": details.priority or planned.name.priority,
        "type": details.type,
        "tags": details.tags,
        "files": details.files,
        "notes": details.build_notes(tracked),
        "criteria": [text for text in details.criteria if text],
        "constraints": [text for text in details.constraints if text],
    }


def _hash(value: Value) -> str:
    return f"{zlib.crc32((value if isinstance(value, str) else chr(0).join(value)).encode()):08x}"


def make_plan_snapshot(planned: PlannedTask, after: list[str]) -> dict[str, str]:
    """What the plan says of a task, in short. Its notes count as they were written."""
    found = {name: _hash(value) for name, value in planned_field_values(planned).items() if value}
    found |= {"after": "+".join(after), "checked": "t" * planned.is_done}
    found |= {
        "label": planned.name.prefix_word + planned.name.number if planned.name.number else ""
    }
    return {name: value for name, value in found.items() if value}


def read_plan_snapshot(task: OrgTask) -> dict[str, str]:
    """What it said when it was last ingested."""
    return dict(pair.partition("=")[::2] for pair in task.heading.get_values(_SEEN))


def with_plan_snapshot(heading: Heading, what: Mapping[str, str]) -> Heading:
    return heading.with_values(_SEEN, [f"{name}={value}" for name, value in what.items()])


def match_plan_to_board(
    plan: Plan, source: str, board: Board, is_gone: Callable[[str], bool]
) -> tuple[list[OrgTask], Matches]:
    """The tasks that came from this plan, and those of the board that are still in it."""
    by_plan: dict[tuple[str, str], list[OrgTask]] = {}
    for task in board.tasks.values():
        by_plan.setdefault(
            (task.heading.get_property("PLAN"), task.heading.get_property("PLAN_TITLE")), []
        ).append(task)
    by_hand = [task for task in by_plan.pop(("", ""), ()) if task.is_open]
    earlier: list[OrgTask] = []
    for (path, title), tasks in by_plan.items():
        is_named_alike = title == plan.title
        if path == source and is_named_alike and title and not task_section_rank(title):
            earlier += tasks
            continue
        shared = len(_Matching(plan).by_title(tasks).by_words(tasks).matches)
        is_most = shared * 2 > min(len(plan.tasks), len(tasks))
        is_copy = shared == len(plan.tasks) == len(tasks)
        if (is_most and (path == source or is_gone(path))) or (is_copy and is_named_alike):
            earlier += tasks
        elif path == source and is_named_alike:  # Perhaps a new plan, which inherits no ticks.
            earlier += [task for task in tasks if task.is_open]
    matching = _Matching(plan).by_title(earlier).by_title(by_hand)
    return earlier, matching.by_words(earlier).by_rest(earlier).matches


class _Matching:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._used: set[OrgTask] = set()
        self.matches: Matches = {}

    def _pair(
        self,
        tasks: list[OrgTask],
        of_task: Callable[[OrgTask], object],
        of_plan: Callable[[PlannedTask], object],
    ) -> None:
        waiting: dict[object, list[OrgTask]] = {}
        for task in reversed(tasks):
            if task not in self._used and (key := of_task(task)):
                waiting.setdefault(key, []).append(task)
        for planned in self._plan.tasks if waiting else ():
            if planned not in self.matches and (same := waiting.get(of_plan(planned))):
                self._take(planned, same.pop())

    def _take(self, planned: PlannedTask, task: OrgTask) -> None:
        if planned not in self.matches and task not in self._used:
            self.matches[planned] = task
            self._used.add(task)

    def by_title(self, tasks: list[OrgTask]) -> "_Matching":
        """As the plan last had it, in the same phase before any other; then as it is now."""
        self._pair(
            tasks,
            lambda task: (
                read_plan_snapshot(task).get("title"),
                _unnumbered(task.heading.get_property("PHASE")),
            ),
            lambda planned: (_hash(planned.title), _unnumbered(planned.phase)),
        )
        self._pair(
            tasks, lambda task: read_plan_snapshot(task).get("title"), lambda one: _hash(one.title)
        )
        self._pair(
            tasks, lambda task: normalize_title(task.title), lambda one: normalize_title(one.title)
        )
        return self

    def by_words(self, tasks: list[OrgTask]) -> "_Matching":
        """The further a task has come, the closer its words must be: "login" is not "logout"."""
        self._pair(tasks, lambda task: _words(task.title), lambda one: _words(one.title))
        old = [
            (task, _words(task.title)) for task in tasks if task.is_open and task not in self._used
        ]
        new = [(one, _words(one.title)) for one in self._plan.tasks if one not in self.matches]
        found = []
        for planned, words in new if len(new) * len(old) <= _COMPARISONS_AT_MOST else ():
            for task, others in old:
                likeness = len(words & others) / (len(words | others) or 1)
                is_within = likeness >= 1 / 3 and (words <= others or others <= words)
                if is_within or (task.state == TODO and likeness >= 0.5):
                    found.append((likeness, planned, task))
        for _, planned, task in sorted(found, key=lambda match: -match[0]):
            self._take(planned, task)
        return self

    def by_rest(self, tasks: list[OrgTask]) -> "_Matching":
        """By its unchanged text; or, if it has not begun, by being called "Task 2" as before."""
        self._pair(
            tasks,
            lambda task: _text_key(read_plan_snapshot(task)),
            lambda one: _text_key(make_plan_snapshot(one, [])),
        )
        self._pair(
            [task for task in tasks if task.state == TODO and self.matches],
            lambda task: (
                read_plan_snapshot(task).get("label"),
                _unnumbered(task.heading.get_property("PHASE")),
            ),
            lambda one: (
                one.name.prefix_word
                and (make_plan_snapshot(one, []).get("label", ""), _unnumbered(one.phase))
            ),
        )
        return self


def _unnumbered(phase: str) -> str:
    return phase.partition(": ")[2] or phase


def _text_key(what: Mapping[str, str]) -> object:
    text = what.get("notes"), what.get("criteria")
    if any(text):
        return (*text, what.get("files"))
    return "files" in what and "label" in what and (what["files"], what["label"])


def _words(title: str) -> frozenset[str]:
    words = set(re.findall(r"\w+", title.casefold())) - _IDLE_WORDS
    return frozenset(word.removesuffix("s") for word in words)


# Put a plan's tasks on a board, or bring those that came from it up to date.
#
# Each task remembers a hash of what the plan said for each field. A field is set again only when the
# plan has changed it, so an edit made on the board since then stays.


_INSTEAD = {
    "status": "`next` hands out any task that is not blocked, cancelled or done on the board.",
    "priority": f"The priorities are {', '.join(PRIORITIES)}.",
}


class PlanMergeResult(NamedTuple):
    changes: dict[str, str]
    """For each of the plan's tasks, by id: `added`, `updated` or `unchanged`."""
    dropped: list[OrgTask]
    """Open tasks that came from this plan and are no longer in it."""
    skipped: list[str]
    warnings: list[str]


def merge_plan(
    draft: BoardEdit,
    plan: Plan,
    source: str,
    *,
    find_task_id: Callable[[str], str | None],
    is_plan_deleted: Callable[[str], bool],
    prune: bool,
) -> PlanMergeResult:
    """`is_gone` tells whether the file of an earlier plan no longer exists."""
    plan, targets = resolve_plan_dependencies(plan, find_task_id)
    earlier, matched = match_plan_to_board(plan, source, draft.board, is_plan_deleted)
    tasks = {one: matched.get(one) or draft.new_task(one.title) for one in plan.tasks}
    changes = {}
    for planned, task in tasks.items():
        after = [one if isinstance(one, str) else tasks[one].id for one in targets[planned]]
        task = before = draft.get_task(task.id)
        if planned not in matched:
            draft.log_event("task-added", task, f"From {source}")
        task = _update(draft, task, plan, planned, after, is_new=planned not in matched)
        change = "unchanged" if task is before else "updated"
        changes[task.id] = change if planned in matched else "added"
        origin = {"PLAN": source, "PLAN_TITLE": plan.title, "PHASE": planned.phase}
        heading = with_plan_snapshot(
            task.heading.with_properties(**origin), make_plan_snapshot(planned, after)
        )
        if heading is not task.heading:
            draft.update_task(task, heading)
    dropped = [task for task in earlier if task.id not in changes and task.is_open]
    for task in dropped if prune else ():
        task = lifecycle.cancel(draft, draft.get_task(task.id), f"No longer in {source}")
        draft.update_task(
            task, with_plan_snapshot(task.heading, read_plan_snapshot(task) | {"pruned": "t"})
        )
    return PlanMergeResult(changes, dropped, plan.skipped, [*plan.warnings, *_unread(draft, tasks)])


def _unread(draft: BoardEdit, tasks: dict[PlannedTask, OrgTask]) -> Iterator[str]:
    """A plan's word is no warning once the board has an answer of its own."""
    alike: dict[tuple[str, str], list[PlannedTask]] = {}
    for planned in tasks:
        for name, word in planned.unrecognized.items():
            task = draft.get_task(tasks[planned].id)
            if task.state == TODO and (name == "status" or task.priority == DEFAULT_PRIORITY):
                alike.setdefault((name, word), []).append(planned)
    for (name, word), (first, *others) in alike.items():
        whose = repr(first.title) + (f" and {len(others):,} more" if others else "")
        yield (
            f"line {first.line}: the {name} {shorten_line(word, 60)!r} of {whose} was not taken over. "
            + _INSTEAD[name]
        )


def _update(
    draft: BoardEdit,
    task: OrgTask,
    plan: Plan,
    planned: PlannedTask,
    after: list[str],
    *,
    is_new: bool,
) -> OrgTask:
    then, now = read_plan_snapshot(task), make_plan_snapshot(planned, after)
    given = planned_field_values(planned, plan.resolved_mentions)
    values = {name: v for name, v in given.items() if now.get(name) != then.get(name)}
    if now.get("after") != then.get("after"):  # Those that were added on the board stay.
        planned_then = set(then.get("after", "").split("+"))
        values["depends_on"] = [*after, *(id for id in task.depends_on if id not in planned_then)]
    defaults = {"priority": DEFAULT_PRIORITY, "type": DEFAULT_TASK_TYPE}
    values = fields.checked({name: v or defaults.get(name, v) for name, v in values.items()})
    task = (fields.fill if is_new else fields.edit)(draft, task, values)
    if "pruned" in then and task.state == CANCELLED:
        task = lifecycle.reopen(draft, task, "Back in the plan")
    if planned.is_done and "checked" not in then and task.is_open:
        task = lifecycle.complete(draft, task, lifecycle.Completion())
    return task


_BYTES_AT_MOST = 10_000_000
_LINE_AT_MOST = 20_000


@dataclass(frozen=True)
class PlanIngestResult:
    project: str
    tasks: list[Task]
    """The plan's, in its order. After a dry run, the ids of added ones are not kept."""
    changes: dict[str, str]
    """By id: `added`, `updated` or `unchanged`."""
    levels: int
    """How many tasks the longest chain of dependencies has."""
    dropped: list[Task]
    """Open tasks that are no longer in the plan. Only `prune` cancels them."""
    skipped: list[str]
    """The sections that were taken for prose."""
    warnings: list[str]
    dry_run: bool


def read_plan_file(path: Path) -> Plan:
    try:
        with path.open("rb") as file:
            content = file.read(_BYTES_AT_MOST + 1)
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from None
    if len(content) > _BYTES_AT_MOST:
        raise BadInput(
            f"{path} is over {_BYTES_AT_MOST // 10**6} MB, which is too large for a plan."
        )
    text = decode_text(content, path)
    if "\0" in text:
        raise BadInput(f"{path} has NUL bytes, so it is not Markdown. Save it as UTF-8.")
    text = redact(text).replace("\xa0", " ")
    for number, line in enumerate(text.split("\n"), 1):
        if len(line) > _LINE_AT_MOST:
            raise BadInput(f"{path}: line {number} has over {_LINE_AT_MOST:,} characters.")
    try:
        plan = parse_plan(text)
    except BadInput as error:
        raise BadInput(f"{path.name}: {error}") from None
    if not plan.tasks:
        prose = (
            f" These sections read as prose: {', '.join(plan.skipped[:8])}." if plan.skipped else ""
        )
        raise BadInput(
            f"{path} has no tasks. "
            f"Give each a heading, or an item in a numbered or checkbox list.{prose}"
        )
    return plan


def ingest_plan(
    desk: TaskStore, plan: Plan, path: Path, *, dry_run: bool, prune: bool
) -> PlanIngestResult:
    board = desk.get_board(desk.project_choice.name)
    draft, source = desk.begin_edit(board), to_repo_relative(desk, str(path.resolve()))
    if Path(source).is_relative_to(desk.environment.home):
        source = f"~/{Path(source).relative_to(desk.environment.home).as_posix()}"
    titles = {ids.normalize_title(task.title): id for id, task in board.tasks.items()}
    by_id = sorted(board.tasks.values(), key=lambda task: task.id.lower())

    def on_board(name: str) -> str | None:
        # A short start of an id could be one of the plan's own numbers.
        at = bisect_left(by_id, name.strip().lower(), key=lambda task: task.id.lower())
        begun = ids.match_id_prefix(name, by_id[at : at + 2]) if len(name) >= 6 else []
        return begun[0].id if len(begun) == 1 else titles.get(ids.normalize_title(name))

    def is_gone(earlier: str) -> bool:
        top = desk.resolver.current_checkout.root or desk.cwd
        return not Path(top, desk.environment.expand_user(earlier)).exists()

    try:
        merged = merge_plan(
            draft, plan, redact(source), find_task_id=on_board, is_plan_deleted=is_gone, prune=prune
        )
    except BadInput as error:
        raise BadInput(f"{path.name}: {error}") from None
    if dry_run:
        board = Board(board.project, board.file._replace(outline=draft.build_outline()))
        desk.check_no_cycle(board, tuple(merged.changes))
    else:
        board = desk.save(draft, check_cycles=tuple(merged.changes))
    graph, claims = desk.build_graph(board), desk.get_claims(board.project)
    levels = graph.dependency_levels()
    return PlanIngestResult(
        board.project,
        [make_task_view(board.tasks[id], graph, claims) for id in merged.changes],
        merged.changes,
        1 + max(levels.get(board.tasks[id], 0) for id in merged.changes),
        [make_task_view(board.tasks[one.id], graph, claims) for one in merged.dropped],
        [shorten_line(title, 80) for title in merged.skipped],
        merged.warnings,
        dry_run,
    )
