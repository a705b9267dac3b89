"""From "Depends on: Tasks 1-3 and the schema" to the tasks that are meant."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import islice, pairwise
from typing import TypeVar

from backstory.core.errors import BadInput, join_names
from backstory.tasks.ids import normalize_title
from backstory.tasks.plans.details import TaskMention
from backstory.tasks.plans.names import (
    GROUP_WORDS,
    TASK_NUMBER_PATTERN,
    TASK_WORDS,
    Plan,
    PlanGroup,
    PlannedTask,
    normalize_task_number,
)

_WORD = "|".join(TASK_WORDS[:-1] + GROUP_WORDS)
_REFERENCE = re.compile(
    rf"(?i)(?:(?:completion of|all of|all|both|the) )*(?:({_WORD}|storie)s?[ -]?#?|(t)-?(?=\d)|#)?"
    rf"({TASK_NUMBER_PATTERN})(?: ?(?:[–—-]|\.\.|to|through) ?(?:(?:{_WORD}) |t-?|#)?(\d[\d.]*)\b)?(.*)"
)
_SEPARATOR = re.compile(r"(?i)[,;&+\n→]|(?<!-)-+>|\band\b|(?<=\d)(?:/| (?=#?[a-z]{0,5}-?\d))")
# What follows the first sentence is about something else: "Task 1. Can run beside Task 2."
_FIRST_SENTENCE = re.compile(r"(?s)(.*?)(?:\. [A-Z]| \| |[;,] (?:blocks|can|but|not|parallel)\b|$)")
_STATEMENT = re.compile(
    r"(?i):? (?:both |all )?"
    r"(?:depends? on|(?:is |are )?blocked by|requires?|needs?|after|(blocks)):? "
)
_ARROW = re.compile(r"→|(?<!-)-+>")
_MENTION_AT_MOST = 4_000
_LINKS_AT_MOST = 200_000
# A range such as 1-99999999 is counted only this far beyond the number of tasks.
_GAPS_AT_MOST = 1_000
_ALL_EARLIER = re.compile(
    r"(?i)(?:all|everything)(?: of)?(?: the)?(?: previous| prior| other)?"
    r"(?: tasks| steps)?(?: above)?"
)
# These can only be meant for a task: an id of ours or of the plan's, or words that end in "task".
_MEANS_A_TASK = re.compile(r"(?i)(?=\D*\d)[a-z\d]{8}|[a-z]+-\d+|.*\b(?:task|step)")
_JOINING = {word + ending for word in (*TASK_WORDS, *GROUP_WORDS) for ending in ("", "s")}
_JOINING |= {"and", "both", "the", "all", "of", "to", "through", "completion"}
_JOINING |= {"previous", "prior", "above", "everything"}

K = TypeVar("K")
T = TypeVar("T")
Target = PlannedTask | str
"""A task of the plan, or the id of one that is already on the board."""


class _Namesakes(list[PlannedTask]):
    """The tasks of one number or one title. There may be one in each of thousands of phases."""

    @cached_property
    def by_group(self) -> dict[PlanGroup | None, list[PlannedTask]]:
        return _by(self, lambda task: [task.group])


class References:
    def __init__(self, plan: Plan, on_board: Callable[[str], str | None]) -> None:
        self._plan = plan
        self._on_board = on_board
        self._positions = {task: at for at, task in enumerate(plan.tasks)}
        self._numbered: dict[str, _Namesakes] = {}
        self._called: dict[tuple[str, str], _Namesakes] = {}
        self._titled: dict[str, _Namesakes] = {}
        self._in_phase: dict[tuple[str, str], list[PlannedTask]] = {}
        self._members: dict[PlanGroup, list[PlannedTask]] = {}
        numbers = {task.name.number for task in plan.tasks}
        self._words = {"", "t", "task", "step", "phase", "item"}
        for position, task in enumerate(plan.tasks, 1):
            number = task.name.number or ("" if str(position) in numbers else str(position))
            self._numbered.setdefault(number, _Namesakes()).append(task)
            self._called.setdefault((task.name.prefix_word, number), _Namesakes()).append(task)
            self._titled.setdefault(_key(task.title), _Namesakes()).append(task)
            for phase in {group.name.number for group in task.parent_groups()}:
                self._in_phase.setdefault((phase, number), []).append(task)
            self._words |= {
                task.name.prefix_word,
                *(group.name.prefix_word for group in task.parent_groups()),
            }
            for group in task.parent_groups():
                self._members.setdefault(group, []).append(task)
        self._groups_titled = _by(self._members, lambda group: [_key(group.name.title)])
        self._groups_numbered = _by(self._members, lambda group: [group.name.number])
        self._groups_called = _by(
            self._members, lambda one: [(one.name.prefix_word, one.name.number)]
        )
        self._with_word = _by(plan.tasks, lambda task: set(_key(task.title).split()))
        self._links = 0
        self.warnings = list(plan.warnings)
        self.tracked: set[TaskMention] = set()

    def resolve(self) -> dict[PlannedTask, list[Target]]:
        found: dict[PlannedTask, list[Target]] = {}
        for task in self._plan.tasks:
            found[task] = []
            for mention in (*task.name.mentions, *task.details.depends_on):
                targets = self._counted(self._named(mention, task), 1)
                found[task] += targets
                if targets and self._only_names(mention.text, set(targets)):
                    self.tracked.add(mention)
        for task in self._plan.tasks:
            for blocked in (
                one for mention in task.details.dependents for one in self._named(mention, task)
            ):
                if isinstance(blocked, PlannedTask):
                    found[blocked] += self._counted([task], 1)
        for group, members in self._members.items():
            inside = set(members)
            named = (
                one for mention in group.depends_on for one in self._named(mention, members[0])
            )
            targets = self._counted([one for one in named if one not in inside], len(members))
            for task in members:
                found[task] += targets
        for line in self._plan.dependency_lines:
            for later, earlier in self._ordered(line.lstrip("*+- ")):
                own = set(later)
                targets = self._counted([one for one in earlier if one not in own], len(later))
                for task in later:
                    found[task] += targets
        return {task: list(dict.fromkeys(targets)) for task, targets in found.items()}

    def _only_names(self, text: str, targets: set[Target]) -> bool:
        """Whether each of its words is in a title or a number of these tasks, or joins those."""
        if len(text) > _MENTION_AT_MOST:
            return False
        parts = (one.strip(" .*_`\"'") for one in _SEPARATOR.split(text))
        words = _words(" ".join(one for one in parts if self._on_board(one) not in targets))
        words -= _JOINING
        for task in (one for one in targets if words and isinstance(one, PlannedTask)):
            number = task.name.number or str(self._positions[task] + 1)
            words -= _words(f"{number} {task.title}")
            for name in (group.name for group in task.parent_groups()):
                words -= _words(f"{name.number} {name.title}")
        return not words

    def _counted(self, targets: list[Target], times: int) -> list[Target]:
        self._links += len(targets) * times
        if self._links > _LINKS_AT_MOST:
            raise BadInput(
                f"it has over {_LINKS_AT_MOST:,} dependencies. Split its largest phases."
            )
        return targets

    def _ordered(self, line: str) -> Iterator[tuple[list[PlannedTask], list[PlannedTask]]]:
        """What a remark such as "3 depends on 1" or "1 → 3" puts after what."""

        def tasks(text: str) -> list[PlannedTask]:
            return [
                one
                for one in self._named(TaskMention(text, False), None)
                if isinstance(one, PlannedTask)
            ]

        if verb := _STATEMENT.search(line):
            subjects, objects = tasks(line[: verb.start()]), tasks(line[verb.end() :])
            yield (objects, subjects) if verb[1] else (subjects, objects)
            return
        for earlier, later in pairwise(map(tasks, _ARROW.split(line))):
            # An arrow can be drawn either way, so it is believed only if the plan's order agrees.
            if earlier and later and self._positions[earlier[-1]] < self._positions[later[0]]:
                yield later, earlier

    def _named(self, mention: TaskMention, asker: PlannedTask | None) -> list[Target]:
        if whole := self._by_title(mention.text, asker):
            return list(whole)
        targets: list[Target] = []
        word, is_explained = "", False
        sentence = _FIRST_SENTENCE.match(re.sub(r"\([^()]*\)", "", mention.text[:_MENTION_AT_MOST]))
        for part in filter(str.strip, _SEPARATOR.split(sentence[1] if sentence else "")):
            part = part.strip(" .*_")
            reference = _REFERENCE.fullmatch(part.strip("`"))
            if found := self._by_title(part, asker) or self._relative(part, asker):
                targets += found
            elif not reference and (own := self._own_number(part)):
                targets += self._by_number("", own, asker)
            elif id := self._on_board(part.strip("`\"'")):
                targets.append(id)
            elif reference and self._is_ours(reference):
                word = (reference[1] or reference[2] or word).lower()
                for number in _numbers(reference[3], reference[4], len(self._plan.tasks)):
                    found = self._by_number(word, number, asker)
                    if not found and mention.must_resolve and asker:
                        self._refuse(asker, f"{word} {number}".strip().capitalize())
                    targets += found
                is_explained = bool(reference[5].strip())
            elif mention.must_resolve and asker and part and not is_explained:
                targets += self._by_words(part, asker)
        # Loose words, such as "after the release", never tie a task to itself.
        return [target for target in targets if mention.must_resolve or target is not asker]

    def _own_number(self, text: str) -> str:
        """For an id of the plan's own making, such as DB-1."""
        spellings = (text.lower(), normalize_task_number(text))
        return next((one for one in spellings if one and one in self._numbered), "")

    def _is_ours(self, reference: re.Match[str]) -> bool:
        """Not "2 reviewers", nor "PR #482" in a plan whose tasks are not called that."""
        word = (reference[1] or reference[2] or "").lower().replace("storie", "story")
        return word in self._words and bool(word or not reference[5].strip())

    def _by_title(self, text: str, asker: PlannedTask | None) -> list[PlannedTask]:
        key = _key(text)
        if tasks := self._titled.get(key):
            return self._one(tasks, text, asker)
        groups = self._groups_titled.get(key, []) if key else []
        return [task for group in groups for task in self._members[group] if task is not asker]

    def _relative(self, text: str, asker: PlannedTask | None) -> list[PlannedTask]:
        earlier = self._positions[asker] if asker else 0
        if re.fullmatch(r"(?i)(?:the )?(?:previous|prior|above)(?: task| step)?", text):
            return self._plan.tasks[max(0, earlier - 1) : earlier]
        return self._plan.tasks[:earlier] if _ALL_EARLIER.fullmatch(text) else []

    def _by_number(self, word: str, number: str, asker: PlannedTask | None) -> list[PlannedTask]:
        tasks, same = self._numbered.get(number), self._called.get((word, number))
        groups = self._groups_numbered.get(number, [])
        if word in GROUP_WORDS:
            groups = self._groups_called.get((word, number), groups)
            tasks = None if groups else same
        if tasks:
            return self._one(same or tasks, f"{word} {number}".strip(), asker)
        if groups:
            return [task for task in self._members[groups[0]] if task is not asker]
        # "2.1" is also the first item of phase 2, or a part of task 2. agendum's item-003 is the
        # plan's third task.
        phase, _, item = number.rpartition(".")
        if word == "item" and number.isdigit():
            return self._plan.tasks[int(number) - 1 : int(number)]
        if not phase:
            return []
        return self._in_phase.get((phase, item)) or self._numbered.get(phase, _Namesakes())[:1]

    def _one(self, tasks: _Namesakes, text: str, asker: PlannedTask | None) -> list[PlannedTask]:
        """Where numbers start again in each phase, the asker's own phase is meant."""
        if not asker:
            return list(tasks) if len(tasks) == 1 else []
        near = [task for task in tasks.by_group.get(asker.group, ()) if task is not asker]
        others = near or [task for task in tasks if task is not asker] or list(tasks)
        if len(others) == 1:
            return others
        places = join_names([f"{task.title!r} (line {task.line})" for task in others])
        raise BadInput(
            f"line {asker.line}: {asker.title!r} depends on {text!r}, which could be {places}."
        )

    def _by_words(self, text: str, asker: PlannedTask) -> list[PlannedTask]:
        words = set(_key(text).split()) - {"the", "task", "step"}
        fewest = min((self._with_word.get(word, []) for word in words), key=len, default=[])
        having = (task for task in fewest if words <= set(_key(task.title).split()))
        found = list(islice((task for task in having if task is not asker), 2))
        if len(found) == 1:
            return found
        if _MEANS_A_TASK.fullmatch(text.strip("`\"'")):
            self._refuse(asker, text)
        self.warnings.append(
            f"line {asker.line}: {asker.title!r} depends on {text!r}, which names no one task. "
            "It is not tracked."
        )
        return []

    def _refuse(self, asker: PlannedTask, text: str) -> None:
        names = [f"{task.name.label} {task.title!r}".strip() for task in self._plan.tasks]
        raise BadInput(
            f"line {asker.line}: {asker.title!r} depends on {text!r}, which is neither in the plan "
            f"nor on the board. The plan has {join_names(names)}."
        )


def resolve_plan_dependencies(
    plan: Plan, on_board: Callable[[str], str | None]
) -> tuple[Plan, dict[PlannedTask, list[Target]]]:
    """The plan with its dependencies; as agendum reads it, if they make sense only that way."""
    outcomes: list[tuple[Plan, dict[PlannedTask, list[Target]]] | BadInput] = []
    for reading in filter(None, (plan, plan.agendum_variant)):
        references = References(reading, on_board)
        try:
            targets = references.resolve()
        except BadInput as error:
            outcomes.append(error)
            continue
        outcome = (
            replace(reading, warnings=references.warnings, resolved_mentions=references.tracked),
            targets,
        )
        if not any(task in own for task, own in targets.items()):
            return outcome
        outcomes.append(outcome)
    if isinstance(outcomes[0], BadInput):
        raise outcomes[0]
    return outcomes[0]


def _key(title: str) -> str:
    return normalize_title(re.sub(r"[`\"“”*]", "", title)).rstrip(".")


def _words(text: str) -> set[str]:
    """T003 is 3, and 1.2 is one word."""
    return {
        normalize_task_number(re.sub(r"^t(?=\d)", "", word))
        for word in re.findall(r"\d+(?:\.\d+)+|[^\W_]+", text.lower())
    }


def _by(items: Iterable[T], keys: Callable[[T], Iterable[K]]) -> dict[K, list[T]]:
    found: dict[K, list[T]] = {}
    for item in items:
        for key in keys(item):
            found.setdefault(key, []).append(item)
    return found


def _numbers(first: str, last: str | None, tasks: int) -> Iterator[str]:
    first, last = normalize_task_number(first), normalize_task_number((last or first).rstrip("."))
    stem, dot, start = first.rpartition(".")
    end = last.removeprefix(f"{stem}{dot}")
    if start.isdigit() and end.isdigit() and len(start + end) < 10:
        numbers = range(int(start), int(end) + 1)[: tasks + _GAPS_AT_MOST]
        yield from (f"{stem}{dot}{number}" for number in numbers)
    else:
        yield from dict.fromkeys((first, last))
