"""Which task on the board each task of a plan already is."""

import re
import zlib
from collections.abc import Callable, Container, Mapping

from backstory.work.board import Board
from backstory.work.entries import OrgTask
from backstory.work.fields import Value
from backstory.work.ids import normalize_title
from backstory.work.org.heading import Heading
from backstory.work.plans.details import TaskMention
from backstory.work.plans.names import ACTION_VERBS, task_section_rank
from backstory.work.plans.planned import Plan, PlannedTask
from backstory.work.vocabulary import TODO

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
