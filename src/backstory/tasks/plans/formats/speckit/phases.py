"""Group Spec Kit's tasks into phases, and find the phases and tasks that a text names."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby

from backstory.core.errors import BadInput
from backstory.tasks.plans.model import PlanGroup, PlannedTask
from backstory.tasks.plans.order import check_dependency_count, list_numbers
from backstory.tasks.plans.titles import normalize_task_number

MAX_PHASES = 500
_READINGS = 10  # At most this often is the same range of tasks looked up.
TASK_ID = r"T-?(?P<id>\d[\dA-Za-z_]*(?:(?:\.\d+)+|(?:-(?!T\d)[A-Z\d]+\b)*))"
_NUMBERS = r"\d{1,3}(?:\.\d+)?(?:(?:,? and |, ?| & | ?[/+–~-] ?| through | to )\d{1,3}\b(?!\.\d))*"
_STORY = re.compile(
    r"(?i)(?:(?<![a-z])US[ -]?|stor(?:y|ies) |historia (?:de usuario )?"
    r"|(?:故事|ストーリー|스토리) ?)"
    rf"({_NUMBERS})(?: ?[–~-] ?US(\d+))?"
)
_PHASE = re.compile(
    rf"(?i)(?:(?:ph|f)a[sz][ea]s?|阶段|階段|フェーズ|этап|фаза) ?({_NUMBERS})"
    r"(?: ?[–~-] ?phase (\d+))?|(\d{1,3})단계"
)
_TASKS = re.compile(rf"(?<![A-Za-z\d]){TASK_ID}(?:`? ?(?:[–—~-]|through|to|\.\.) ?`?T?(\d{{2,}}))?")
_ALL_STORIES = re.compile(
    r"(?i)\bstories\b(?! \d)|\b(?:all|any|every) (?:\w+ )?(?:user )?story\b|story (?:phases|impl)"
    r"|phases? \d\+|(?:故事|ストーリー|스토리)(?! ?\d)"
)
_EVERYTHING = re.compile(
    r"(?i)\b(?:everything|(?:all|previous|prior|other) (?:\w+ ){0,2}(?:phases|others?|above))\b"
    r"|所有|全部|すべて|모든"
)
# The template's own phases, which the prose calls by these words whatever their full titles.
_TEMPLATE_PHASES = [re.compile(rf"(?i)\b{word}") for word in ("setup", "foundation", "polish")]


@dataclass(eq=False)
class Phase:
    """The tasks under the heading of a phase or of a user story."""

    group: PlanGroup | None
    tasks: list[PlannedTask]
    numbers: list[str]
    stories: list[str]

    @property
    def title(self) -> str:
        """Its heading, without "Phase 1"."""
        return self.group.name.title if self.group else ""


@dataclass
class Named:
    """What a text names. It is true if that is anything."""

    phases: list[Phase] = field(default_factory=list)
    tasks: list[PlannedTask] = field(default_factory=list)
    is_vague: bool = False
    """Whether the phases are named by words, such as "the stories", and not by number."""

    def __bool__(self) -> bool:
        """Return whether it names anything."""
        return bool(self.phases or self.tasks)

    def includes(self, other: "Named") -> bool:
        """Return whether all that the other names is part of what this names."""
        spans = [(phase.tasks[0].line, phase.tasks[-1].line) for phase in self.phases]
        rest = {*other.tasks} - {*self.tasks}
        return {*other.phases} <= {*self.phases} and all(
            any(first <= task.line <= last for first, last in spans) for task in rest
        )


def is_phase_heading(group: PlanGroup) -> bool:
    """Return whether a heading is like "Phase 2" or "User Story 1"."""
    title = group.name.title
    return group.name.is_group or bool(_PHASE.match(title) or _read_heading_stories(title))


def group_into_phases(tasks: list[PlannedTask], labels: dict[PlannedTask, str]) -> list[Phase]:
    """Return the phases of these tasks. `labels` has the marks of each, such as `[P] [US1]`."""
    phases = []
    for (outer, story), members in groupby(tasks, _find_headings):
        phase = Phase(story or outer, list(members), [], [])
        if outer and outer.name.prefix_word != "story":
            phase.numbers = _list_mentions(_PHASE, outer.name.title)[:1]
            phase.numbers = [outer.name.number] if outer.name.number else phase.numbers
        phase.stories = _get_stories(phase.group) if phase.group else []
        phases.append(phase)
    if len(phases) > MAX_PHASES:
        raise BadInput(f"it has over {MAX_PHASES} phases. Split it.")
    if not any(phase.stories for phase in phases):  # The labels are the same in every language.
        for phase in phases:
            counts = Counter(
                s for task in phase.tasks for s in _list_mentions(_STORY, labels[task])
            )
            phase.stories = [story for story in counts if 2 * counts[story] > len(phase.tasks)]
    return phases


class NameFinder:
    """Finds a plan's phases and tasks in a text: by number, by user story or by title."""

    def __init__(self, phases: Sequence[Phase]) -> None:
        """Index the phases and their tasks."""
        self._phases = phases
        self._tasks = [task for phase in phases for task in phase.tasks]
        self._positions = {task.name.number: i for i, task in reversed([*enumerate(self._tasks)])}
        self._phase_of = {task: phase for phase in phases for task in phase.tasks}
        self._task_count = 0
        self._titles = {
            phase: re.split(r" [—–&-] | ?[(（:：]", phase.title)[0]
            for phase in phases
            if not phase.stories
        }

    def find(self, text: str) -> Named:
        """Return what the text names. In "US1 (T005)" that is the task, and not all of US1."""
        tasks = self.find_tasks(text)
        counts = Counter(self._phase_of[task] for task in tasks)
        whole = {phase for phase, count in counts.items() if count == len(phase.tasks) > 1}
        stories, numbers = _list_mentions(_STORY, text), _list_mentions(_PHASE, text)
        phases = [
            phase
            for phase in self._phases
            if phase in whole
            or (
                phase not in counts
                and ({*stories} & {*phase.stories} or {*numbers} & {*phase.numbers})
            )
        ]
        if (phases or tasks) and not re.search(r"(?i)phases? \d\+(?!\d)", text):
            singles = [task for task in tasks if self._phase_of[task] not in whole]
            return Named(phases, singles, is_vague=len(phases) > 1 and "tories (" in text)
        return Named(self._find_by_words(text), is_vague=True)

    def find_tasks(self, text: str) -> list[PlannedTask]:
        """Return the tasks that the text names by id, or by a range such as T004-T009."""
        tasks: list[PlannedTask] = []
        for match in _TASKS.finditer(text):
            start, end = normalize_task_number(match["id"]), normalize_task_number(match[2] or "")
            if start not in self._positions:  # T004-009 is an id in some files, and else a range.
                start, _, end = start.partition("-")
            if (first := self._positions.get(start)) is not None:
                last = self._positions.get(end, first) if end else first
                tasks += self._tasks[first : max(first, last) + 1]
                self._task_count += max(first, last) - first
                check_dependency_count(self._task_count // _READINGS)
        return list(dict.fromkeys(tasks))

    def _find_by_words(self, text: str) -> list[Phase]:
        """Return the phases that the text names by words, such as "Setup" or "all stories"."""
        stories = [phase for phase in self._phases if phase.stories]
        if _ALL_STORIES.search(text) and stories:
            found = stories
        else:
            found = list(self._phases) if _EVERYTHING.search(text) else []
        return list(dict.fromkeys(found + self.find_by_title(text)))

    def find_by_title(self, text: str) -> list[Phase]:
        """Return the phases, other than stories, whose title is in the text."""
        words = [word for word in _TEMPLATE_PHASES if word.search(text)]
        return [
            phase
            for phase, title in self._titles.items()
            if (title and title in text) or any(word.search(phase.title) for word in words)
        ]


def _find_headings(task: PlannedTask) -> tuple[PlanGroup | None, PlanGroup | None]:
    """Return the heading of a task's phase and, if that holds several stories, of its story."""
    groups = list(task.parent_groups())[::-1]
    if not groups:
        return None, None
    outer, *inner = [*filter(is_phase_heading, groups)] or groups[:1]
    if len(_get_stories(outer)) == 1:
        return outer, None
    return outer, next((group for group in inner if _get_stories(group)), None)


def _get_stories(group: PlanGroup) -> list[str]:
    """Return the numbers of the user stories that a heading is for."""
    if group.name.prefix_word == "story":
        return [group.name.number]
    return _read_heading_stories(group.name.title)


def _read_heading_stories(title: str) -> list[str]:
    """Return the stories in a heading, except in a remark such as "(after US1)"."""
    if re.search(r"(?i)\b(?:tests?|implementation) for\b|^\W*(?:setup|foundation|polish)", title):
        return []
    return _list_mentions(
        _STORY, re.split(r"(?i)\b(?:after|depends|blocks|requires|with)\b", title)[0]
    )


def _list_mentions(pattern: re.Pattern[str], text: str) -> list[str]:
    """Return the numbers in each match of a pattern, whose groups are the ends of a range."""
    spans = ("-".join(filter(None, match.groups())) for match in pattern.finditer(text))
    return [number for span in spans for number in list_numbers(span.replace("~", "-"))]
