"""Recognise the tasks of a plan on the board, though they or the plan were renamed or moved."""

import re
from collections.abc import Callable, Mapping

from backstory.tasks.entries import TODO, OrgTask
from backstory.tasks.ids import normalize_title
from backstory.tasks.plans.background import PlanOrigin
from backstory.tasks.plans.model import Plan, PlannedTask
from backstory.tasks.plans.snapshot import hash_value, make_snapshot, read_snapshot
from backstory.tasks.plans.vocabulary import ACTION_VERBS, task_section_rank

_MAX_TITLE_COMPARISONS = 1_000_000  # Comparing each new title with each old one is quadratic.
# "Add a cache" and "Build the cache" are one task, but "Remove the cache" is another.
_UNDO_VERBS = {"remove", "delete", "drop", "disable", "deprecate"}
_STOP_WORDS = (ACTION_VERBS - _UNDO_VERBS) | {"a", "an", "the", "to", "for", "of", "and", "up"}

Matches = dict[PlannedTask, OrgTask]


def match_plan_to_board(
    plan: Plan,
    source: str,
    tasks_by_plan: Mapping[PlanOrigin, list[OrgTask]],
    is_replaced: Callable[[PlanOrigin], bool],
) -> tuple[list[OrgTask], Matches]:
    """Return the board's tasks that came from this plan, and which task each planned one is.

    A plan that was moved or retitled is recognized by its tasks, if `is_replaced` allows that the
    earlier plan is this one. An open task that was added by hand can match by title.
    """
    earlier: list[OrgTask] = []
    for (path, title), tasks in tasks_by_plan.items():
        if not (path or title):
            continue
        same_path = path == source
        same_title = title == plan.title
        if same_path and same_title and title and not task_section_rank(title):
            earlier += tasks
            continue
        if not (same_path or same_title or is_replaced((path, title))):
            continue
        shared = len(_TaskMatcher(plan).match_titles(tasks).match_similar_titles(tasks).matches)
        shares_most = shared * 2 > min(len(plan.tasks), len(tasks))
        is_copy = shared == len(plan.tasks) == len(tasks)
        if (shares_most and (same_path or is_replaced((path, title)))) or (is_copy and same_title):
            earlier += tasks
        elif same_path and same_title:  # Perhaps a new plan, which inherits no finished tasks.
            earlier += [task for task in tasks if task.is_open]
    added_by_hand = [task for task in tasks_by_plan.get(("", ""), ()) if task.is_open]
    matcher = _TaskMatcher(plan).match_titles(earlier).match_titles(added_by_hand)
    return earlier, matcher.match_similar_titles(earlier).match_text_or_label(earlier).matches


class _TaskMatcher:
    """Pairs a plan's tasks with tasks on the board, one to one. A pair, once made, is kept."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._matched_tasks: set[OrgTask] = set()
        self.matches: Matches = {}

    def match_titles(self, tasks: list[OrgTask]) -> "_TaskMatcher":
        """Pair by the title that the plan last gave, same phase first, then by the board's."""
        self._pair_by_key(
            tasks,
            lambda task: (read_snapshot(task).get("title"), _get_phase_title(task)),
            lambda planned: (hash_value(planned.title), _strip_phase_label(planned.phase)),
        )
        self._pair_by_key(
            tasks,
            lambda task: read_snapshot(task).get("title"),
            lambda planned: hash_value(planned.title),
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
            return make_snapshot(planned, []).get("label", ""), _strip_phase_label(planned.phase)

        self._pair_by_key(
            tasks,
            lambda task: _make_text_key(read_snapshot(task)),
            lambda planned: _make_text_key(make_snapshot(planned, [])),
        )
        if self.matches:  # Labels alone would match any two plans.
            self._pair_by_key(
                [task for task in tasks if task.state == TODO],
                lambda task: (read_snapshot(task).get("label"), _get_phase_title(task)),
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
