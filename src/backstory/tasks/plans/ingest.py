"""Put a plan's tasks on a board in one write, or update the tasks that came from it earlier.

Each task keeps a snapshot, with a hash of what the plan said for each field. A field is set again
only when the plan has changed it, so an edit made on the board since then stays.
"""

import re
import zlib
from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from backstory.core.errors import BadInput
from backstory.core.files import decode_text
from backstory.core.text import shorten_line
from backstory.org.heading import Heading
from backstory.redaction.user_text import redact
from backstory.store.screening import screen_text
from backstory.tasks import fields, lifecycle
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
from backstory.tasks.ids import find_by_id_prefix, id_sort_key, normalize_title
from backstory.tasks.model import Task, make_task_view
from backstory.tasks.plans.details import TaskMention
from backstory.tasks.plans.names import ACTION_VERBS, Plan, PlannedTask, task_section_rank
from backstory.tasks.plans.reader import parse_plan
from backstory.tasks.plans.references import resolve_plan_dependencies
from backstory.tasks.store import TaskStore

_MAX_PLAN_BYTES = 10_000_000
_MAX_LINE_LENGTH = 20_000
_MAX_TITLE_COMPARISONS = 1_000_000  # Comparing each new title with each old one is quadratic.
_MIN_ID_PREFIX_LENGTH = 6  # A shorter one could be one of the plan's own numbers.
_SNAPSHOT_PROPERTY = "PLAN_SEEN"
# "Add a cache" and "Build the cache" are one task, but "Remove the cache" is another.
_UNDO_VERBS = {"remove", "delete", "drop", "disable", "deprecate"}
_STOP_WORDS = (ACTION_VERBS - _UNDO_VERBS) | {"a", "an", "the", "to", "for", "of", "and", "up"}
_UNRECOGNIZED_ADVICE = {
    "status": "`next` hands out any task that is not blocked, cancelled or done on the board.",
    "priority": f"The priorities are {', '.join(PRIORITIES)}.",
}

_Matches = dict[PlannedTask, OrgTask]


@dataclass(frozen=True)
class PlanIngestResult:
    """What ingesting a plan did to the board, or would do in a dry run."""

    project: str
    tasks: list[Task]
    """The plan's tasks, in its order. After a dry run, the ids of added tasks are not kept."""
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


class _MergeResult(NamedTuple):
    """What merging a plan into a board did to each task, and what it skipped or warned of."""

    changes: dict[str, str]
    """For each of the plan's tasks, by id: `added`, `updated` or `unchanged`."""
    dropped: list[OrgTask]
    """Open tasks that came from this plan and are no longer in it."""
    skipped: list[str]
    warnings: list[str]


def read_plan_file(path: Path) -> Plan:
    """Read, redact and parse a plan. Raise BadInput if it is too large, not text or has no task."""
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_PLAN_BYTES + 1)
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from None
    if len(content) > _MAX_PLAN_BYTES:
        raise BadInput(
            f"{path} is over {_MAX_PLAN_BYTES // 10**6} MB, which is too large for a plan."
        )
    text = decode_text(content, path)
    if "\0" in text:
        raise BadInput(f"{path} has NUL bytes, so it is not Markdown. Save it as UTF-8.")
    text = screen_text(text).replace("\xa0", " ")
    for number, line in enumerate(text.split("\n"), 1):
        if len(line) > _MAX_LINE_LENGTH:
            raise BadInput(f"{path}: line {number} has over {_MAX_LINE_LENGTH:,} characters.")
    try:
        plan = parse_plan(text)
    except BadInput as error:
        raise BadInput(f"{path.name}: {error}") from None
    if not plan.tasks:
        advice = "Give each a heading, or an item in a numbered or checkbox list."
        if plan.skipped:
            advice += f" These sections read as prose: {', '.join(plan.skipped[:8])}."
        raise BadInput(f"{path} has no tasks. {advice}")
    return plan


def ingest_plan(
    store: TaskStore, plan: Plan, path: Path, *, dry_run: bool, prune: bool
) -> PlanIngestResult:
    """Add or update a plan's tasks on the current project's board, all or nothing.

    With `prune`, cancel the open tasks that have left the plan.
    """
    board = store.get_board(store.project_choice.name)
    edit = store.begin_edit(board)
    source = to_repo_relative(store, str(path.resolve()))
    if Path(source).is_relative_to(store.environment.home):
        source = f"~/{Path(source).relative_to(store.environment.home).as_posix()}"

    def is_plan_deleted(plan_path: str) -> bool:
        base = store.resolver.current_checkout.root or store.cwd
        return not Path(base, store.environment.expand_user(plan_path)).exists()

    try:
        known = store.build_graph(board).all_tasks
        merged = _merge_plan(edit, known, plan, redact(source), is_plan_deleted, prune=prune)
    except BadInput as error:
        raise BadInput(f"{path.name}: {error}") from None
    archived = store.get_archived_tasks(board)
    on_board = tuple(task_id for task_id in merged.changes if task_id not in archived)
    if dry_run:
        board = Board(board.project, board.file._replace(outline=edit.build_outline()))
        store.check_no_cycle(board, on_board)
    else:
        board = store.save(edit, check_cycles=on_board)
    graph = store.build_graph(board)
    claims = store.get_claims(board.project)
    levels = graph.dependency_levels()
    tasks = [archived.get(task_id) or board.tasks[task_id] for task_id in merged.changes]
    return PlanIngestResult(
        project=board.project,
        tasks=[make_task_view(task, graph, claims) for task in tasks],
        changes=merged.changes,
        levels=1 + max(levels.get(task, 0) for task in tasks),
        dropped=[make_task_view(board.tasks[task.id], graph, claims) for task in merged.dropped],
        skipped=[shorten_line(title, 80) for title in merged.skipped],
        warnings=merged.warnings,
        dry_run=dry_run,
    )


def _merge_plan(
    edit: BoardEdit,
    known: list[OrgTask],
    plan: Plan,
    source: str,
    is_plan_deleted: Callable[[str], bool],
    *,
    prune: bool,
) -> _MergeResult:
    """Stage the plan's new, changed and pruned tasks in `edit`. `source` is the plan's path.

    `known` has the board's tasks and the archived ones, which are matched but never changed.
    """
    plan, dependencies = resolve_plan_dependencies(plan, _make_task_finder(known))
    earlier_tasks, matches = _match_plan_to_board(plan, source, known, is_plan_deleted)
    tasks = {
        planned: matches.get(planned) or edit.new_task(planned.title) for planned in plan.tasks
    }
    changes = {}
    for planned, task in tasks.items():
        if task.archive:
            changes[task.id] = "unchanged"
            continue
        dependency_ids = [
            target if isinstance(target, str) else tasks[target].id
            for target in dependencies[planned]
        ]
        is_new = planned not in matches
        before = edit.get_task(task.id)
        if is_new:
            edit.log_event("task-added", before, f"From {source}")
        task = _update_task(edit, before, plan, planned, dependency_ids, is_new=is_new)
        if is_new:
            changes[task.id] = "added"
        else:
            changes[task.id] = "unchanged" if task is before else "updated"
        heading = task.heading.with_properties(
            PLAN=source, PLAN_TITLE=plan.title, PHASE=planned.phase
        )
        heading = _with_snapshot(heading, _make_snapshot(planned, dependency_ids))
        if heading is not task.heading:
            edit.update_task(task, heading)
    dropped = [task for task in earlier_tasks if task.id not in changes and task.is_open]
    if prune:
        for task in dropped:
            task = lifecycle.cancel(edit, edit.get_task(task.id), f"No longer in {source}")
            snapshot = _read_snapshot(task) | {"pruned": "t"}
            edit.update_task(task, _with_snapshot(task.heading, snapshot))
    warnings = [*plan.warnings, *_warn_of_unrecognized_values(edit, tasks)]
    return _MergeResult(changes, dropped, plan.skipped, warnings)


def _make_task_finder(tasks: list[OrgTask]) -> Callable[[str], str | None]:
    """Return a function that gives the id of the board's task with an id prefix or a title."""
    ids_by_title = {normalize_title(task.title): task.id for task in tasks}
    sorted_tasks = sorted(tasks, key=id_sort_key)

    def find_task_id(name: str) -> str | None:
        task = find_by_id_prefix(name, sorted_tasks) if len(name) >= _MIN_ID_PREFIX_LENGTH else None
        return task.id if task else ids_by_title.get(normalize_title(name))

    return find_task_id


def _update_task(
    edit: BoardEdit,
    task: OrgTask,
    plan: Plan,
    planned: PlannedTask,
    dependency_ids: list[str],
    *,
    is_new: bool,
) -> OrgTask:
    """Apply to a task what the plan has changed since its snapshot, and return the result.

    A pruned task that is back in the plan is reopened, and a newly ticked task is completed.
    """
    old = _read_snapshot(task)
    new = _make_snapshot(planned, dependency_ids)
    values = _get_field_values(planned, plan.resolved_mentions)
    changed = {name: value for name, value in values.items() if new.get(name) != old.get(name)}
    if new.get("after") != old.get("after"):
        from_old_plan = set(old.get("after", "").split("+"))
        added_on_board = [task_id for task_id in task.depends_on if task_id not in from_old_plan]
        changed["depends_on"] = [*dependency_ids, *added_on_board]
    defaults = {"priority": DEFAULT_PRIORITY, "type": DEFAULT_TASK_TYPE}
    changed = {name: value or defaults.get(name, value) for name, value in changed.items()}
    changed = fields.validate_values(changed)
    task = fields.set_values(edit, task, changed) if is_new else fields.edit(edit, task, changed)
    if "pruned" in old and task.state == CANCELLED:
        task = lifecycle.reopen(edit, task, "Back in the plan")
    if planned.is_done and "checked" not in old and task.is_open:
        task = lifecycle.complete(edit, task, lifecycle.Completion())
    return task


def _warn_of_unrecognized_values(edit: BoardEdit, tasks: _Matches) -> Iterator[str]:
    """Yield a warning for each status or priority of the plan that the board cannot show.

    There is none once the task has been given a state or a priority on the board.
    """
    affected: dict[tuple[str, str], list[PlannedTask]] = {}
    for planned in tasks:
        if tasks[planned].archive:
            continue
        for name, word in planned.unrecognized.items():
            task = edit.get_task(tasks[planned].id)
            if task.state == TODO and (name == "status" or task.priority == DEFAULT_PRIORITY):
                affected.setdefault((name, word), []).append(planned)
    for (name, word), (first, *others) in affected.items():
        titles = repr(first.title) + (f" and {len(others):,} more" if others else "")
        yield (
            f"line {first.line}: the {name} {shorten_line(word, 60)!r} of {titles} "
            f"was not taken over. {_UNRECOGNIZED_ADVICE[name]}"
        )


def _get_field_values(
    planned: PlannedTask, resolved: Container[TaskMention] = ()
) -> dict[str, Value]:
    """Return the task's fields by their board names. The notes omit `resolved` mentions."""
    details = planned.details
    return {
        "title": planned.title,
        "priority": details.priority or planned.name.priority,
        "type": details.type,
        "tags": details.tags,
        "files": details.files,
        "notes": details.build_notes(resolved),
        "criteria": [text for text in details.criteria if text],
        "constraints": [text for text in details.constraints if text],
    }


def _hash_value(value: Value) -> str:
    """Return the CRC-32 of a field's string or list of strings, as eight hex digits."""
    text = value if isinstance(value, str) else "\0".join(value)
    return f"{zlib.crc32(text.encode()):08x}"


def _make_snapshot(planned: PlannedTask, dependency_ids: list[str]) -> dict[str, str]:
    """Summarize what the plan says of a task: hashes of its fields, dependencies, tick and label.

    The notes are hashed as they were written, whichever mentions resolve.
    """
    values = _get_field_values(planned)
    snapshot = {name: _hash_value(value) for name, value in values.items() if value}
    if after := "+".join(dependency_ids):
        snapshot["after"] = after
    if planned.is_done:
        snapshot["checked"] = "t"
    if planned.name.number:
        snapshot["label"] = planned.name.prefix_word + planned.name.number
    return snapshot


def _read_snapshot(task: OrgTask) -> dict[str, str]:
    """Return the snapshot that was stored on the task when its plan was last ingested."""
    pairs = (pair.partition("=") for pair in task.heading.get_values(_SNAPSHOT_PROPERTY))
    return {name: value for name, _, value in pairs}


def _with_snapshot(heading: Heading, snapshot: Mapping[str, str]) -> Heading:
    """Return a copy of a task's heading that records, in `PLAN_SEEN`, what the plan said of it."""
    pairs = [f"{name}={value}" for name, value in snapshot.items()]
    return heading.with_values(_SNAPSHOT_PROPERTY, pairs)


def _match_plan_to_board(
    plan: Plan, source: str, known: list[OrgTask], is_plan_deleted: Callable[[str], bool]
) -> tuple[list[OrgTask], _Matches]:
    """Return the board's tasks that came from this plan, and which task each planned one is.

    A plan that was moved or retitled is recognized by its tasks. An open task that was added by
    hand can match by title.
    """
    tasks_by_plan: dict[tuple[str, str], list[OrgTask]] = {}
    for task in known:
        origin = (task.heading.get_property("PLAN"), task.heading.get_property("PLAN_TITLE"))
        tasks_by_plan.setdefault(origin, []).append(task)
    added_by_hand = [task for task in tasks_by_plan.pop(("", ""), ()) if task.is_open]
    earlier: list[OrgTask] = []
    for (path, title), tasks in tasks_by_plan.items():
        same_path = path == source
        same_title = title == plan.title
        if same_path and same_title and title and not task_section_rank(title):
            earlier += tasks
            continue
        shared = len(_TaskMatcher(plan).match_titles(tasks).match_similar_titles(tasks).matches)
        shares_most = shared * 2 > min(len(plan.tasks), len(tasks))
        is_copy = shared == len(plan.tasks) == len(tasks)
        if (shares_most and (same_path or is_plan_deleted(path))) or (is_copy and same_title):
            earlier += tasks
        elif same_path and same_title:  # Perhaps a new plan, which inherits no finished tasks.
            earlier += [task for task in tasks if task.is_open]
    matcher = _TaskMatcher(plan).match_titles(earlier).match_titles(added_by_hand)
    return earlier, matcher.match_similar_titles(earlier).match_text_or_label(earlier).matches


class _TaskMatcher:
    """Pairs a plan's tasks with tasks on the board, one to one. A pair, once made, is kept."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._matched_tasks: set[OrgTask] = set()
        self.matches: _Matches = {}

    def match_titles(self, tasks: list[OrgTask]) -> "_TaskMatcher":
        """Pair by the title that the plan last gave, same phase first, then by the board's."""
        self._pair_by_key(
            tasks,
            lambda task: (_read_snapshot(task).get("title"), _get_phase_title(task)),
            lambda planned: (_hash_value(planned.title), _strip_phase_label(planned.phase)),
        )
        self._pair_by_key(
            tasks,
            lambda task: _read_snapshot(task).get("title"),
            lambda planned: _hash_value(planned.title),
        )
        self._pair_by_key(
            tasks,
            lambda task: normalize_title(task.title),
            lambda planned: normalize_title(planned.title),
        )
        return self

    def match_similar_titles(self, tasks: list[OrgTask]) -> "_TaskMatcher":
        """Pair tasks whose titles share enough keywords, the most similar first.

        The further a task has come, the closer its words must be: "login" is not "logout".
        """
        self._pair_by_key(
            tasks, lambda task: _keywords(task.title), lambda planned: _keywords(planned.title)
        )
        old = [task for task in tasks if task.is_open and task not in self._matched_tasks]
        new = [planned for planned in self._plan.tasks if planned not in self.matches]
        if len(new) * len(old) > _MAX_TITLE_COMPARISONS:
            return self
        old_keywords = [(task, _keywords(task.title)) for task in old]
        candidates = []
        for planned in new:
            words = _keywords(planned.title)
            for task, old_words in old_keywords:
                overlap = len(words & old_words) / (len(words | old_words) or 1)
                is_subset = overlap >= 1 / 3 and (words <= old_words or old_words <= words)
                if is_subset or (task.state == TODO and overlap >= 0.5):
                    candidates.append((overlap, planned, task))
        for _, planned, task in sorted(candidates, key=lambda candidate: -candidate[0]):
            self._add_pair(planned, task)
        return self

    def match_text_or_label(self, tasks: list[OrgTask]) -> "_TaskMatcher":
        """Pair renamed tasks by their unchanged text or, if not begun, by a label like "Task 2"."""

        def get_planned_label(planned: PlannedTask) -> tuple[str, str] | None:
            if not planned.name.prefix_word:
                return None
            return _make_snapshot(planned, []).get("label", ""), _strip_phase_label(planned.phase)

        self._pair_by_key(
            tasks,
            lambda task: _make_text_key(_read_snapshot(task)),
            lambda planned: _make_text_key(_make_snapshot(planned, [])),
        )
        if self.matches:  # Labels alone would match any two plans.
            self._pair_by_key(
                [task for task in tasks if task.state == TODO],
                lambda task: (_read_snapshot(task).get("label"), _get_phase_title(task)),
                get_planned_label,
            )
        return self

    def _pair_by_key(
        self,
        tasks: list[OrgTask],
        get_task_key: Callable[[OrgTask], object],
        get_planned_key: Callable[[PlannedTask], object],
    ) -> None:
        """Pair unmatched tasks that have equal keys, in order. An empty key matches nothing."""
        tasks_by_key: dict[object, list[OrgTask]] = {}
        for task in reversed(tasks):
            if task in self._matched_tasks:
                continue
            if key := get_task_key(task):
                tasks_by_key.setdefault(key, []).append(task)
        if not tasks_by_key:
            return
        for planned in self._plan.tasks:
            if planned in self.matches:
                continue
            if candidates := tasks_by_key.get(get_planned_key(planned)):
                self._add_pair(planned, candidates.pop())

    def _add_pair(self, planned: PlannedTask, task: OrgTask) -> None:
        """Record a match, unless either side already has one."""
        if planned not in self.matches and task not in self._matched_tasks:
            self.matches[planned] = task
            self._matched_tasks.add(task)


def _strip_phase_label(phase: str) -> str:
    """Return "Setup" for "Phase 1: Setup", so that renumbering phases changes nothing."""
    return phase.partition(": ")[2] or phase


def _get_phase_title(task: OrgTask) -> str:
    """Return a task's `PHASE` property without a label such as "Phase 1: "."""
    return _strip_phase_label(task.heading.get_property("PHASE"))


def _make_text_key(snapshot: Mapping[str, str]) -> tuple[str | None, ...] | None:
    """Return a key made of a task's text, or else of its files and label. None without either."""
    if snapshot.get("notes") or snapshot.get("criteria"):
        return snapshot.get("notes"), snapshot.get("criteria"), snapshot.get("files")
    if "files" in snapshot and "label" in snapshot:
        return snapshot["files"], snapshot["label"]
    return None


def _keywords(title: str) -> frozenset[str]:
    """Return a title's words in lower case, without a plural "s", common verbs or small words."""
    words = set(re.findall(r"\w+", title.casefold())) - _STOP_WORDS
    return frozenset(word.removesuffix("s") for word in words)
