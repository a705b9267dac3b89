"""Resolve a plan's dependencies, from words like "Tasks 1-3 and the schema" to the tasks meant."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice, pairwise
from typing import TypeVar

from backstory.core.errors import BadInput, join_names
from backstory.tasks.ids import normalize_title
from backstory.tasks.plans.details import TaskMention
from backstory.tasks.plans.model import Dependencies, Plan, PlanGroup, PlannedTask, Target
from backstory.tasks.plans.order import check_dependency_count
from backstory.tasks.plans.titles import LABEL_WORD_PATTERN as _WORD
from backstory.tasks.plans.titles import TASK_NUMBER_PATTERN, normalize_task_number
from backstory.tasks.plans.vocabulary import GROUP_WORDS, TASK_WORDS, TRANSLATED_LABELS

# A task or a range of tasks by number. The groups are the word ("Task") or else the "T" of "T003",
# the first number, the last number, and the text that follows.
_REFERENCE = re.compile(
    rf"(?i)(?:(?:completion of|all of|all|both|the) )*(?:({_WORD}|storie)s?[ -]?#?|(t)-?(?=\d)|#)?"
    rf"({TASK_NUMBER_PATTERN})"
    rf"(?: ?(?:[–—-]|\.\.|to|through) ?(?:(?:{_WORD}) |t-?|#)?(\d[\d.]*)\b)?(.*)"
)
_SEPARATOR = re.compile(r"(?i)[,;&+\n→]|(?<!-)-+>|\band\b|(?<=\d)(?:/| (?=#?[a-z]{0,5}-?\d))")
# What follows the first sentence is about something else: "Task 1. Can run beside Task 2."
_FIRST_SENTENCE = re.compile(r"(?s)(.*?)(?:\. [A-Z]| \| |[;,] (?:blocks|can|but|not|parallel)\b|$)")
_ORDER_VERB = re.compile(
    r"(?i):? (?:both |all )?"
    r"(?:depends? on|(?:is |are )?blocked by|requires?|needs?|after|(blocks)):? "
)
_ARROW = re.compile(r"→|(?<!-)-+>")
_MAX_MENTION_LENGTH = 4_000
# A range such as 1-99999999 is counted only this far beyond the number of tasks.
_MAX_RANGE_GAPS = 1_000
_ALL_EARLIER = re.compile(
    r"(?i)(?:all|everything)(?: of)?(?: the)?(?: previous| prior| other)?"
    r"(?: tasks| steps)?(?: above)?"
)
# These can only be meant for a task: an id of ours or of the plan's, or words that end in "task".
_MEANS_A_TASK = re.compile(r"(?i)(?=\D*\d)[a-z\d]{8}|[a-z]+-\d+|.*\b(?:task|step)")
_FILLER_WORDS = {word + ending for word in (*TASK_WORDS, *GROUP_WORDS) for ending in ("", "s")}
_FILLER_WORDS |= {"and", "both", "the", "all", "of", "to", "through", "completion"}
_FILLER_WORDS |= {"previous", "prior", "above", "everything"}

K = TypeVar("K")
T = TypeVar("T")


def resolve_plan_dependencies(
    plan: Plan, find_task_id: Callable[[str], str | None]
) -> tuple[Plan, Dependencies]:
    """Return the plan with its warnings filled in, and the tasks that each task depends on.

    If the dependencies make sense only with agendum's numbering, return that variant of the plan.
    `find_task_id` looks up a title or an id on the board.
    """
    failures: list[tuple[Plan, Dependencies] | BadInput] = []
    for variant in filter(None, (plan, plan.agendum_variant)):
        resolver = _DependencyResolver(variant, find_task_id)
        try:
            dependencies = resolver.resolve()
        except BadInput as error:
            failures.append(error)
            continue
        resolved = replace(
            variant, warnings=resolver.warnings, resolved_mentions=resolver.resolved_mentions
        )
        if not any(task in targets for task, targets in dependencies.items()):
            return resolved, dependencies
        failures.append((resolved, dependencies))  # A task depends on itself.
    if isinstance(failures[0], BadInput):
        raise failures[0]
    return failures[0]


class _Candidates(list[PlannedTask]):
    """The tasks that share a number or a title. There may be one in each of thousands of phases."""

    @cached_property
    def by_group(self) -> dict[PlanGroup | None, list[PlannedTask]]:
        """These tasks, keyed by the group of the plan that each is in, or by None for no group."""
        return _group_by_keys(self, lambda task: [task.group])


class _DependencyResolver:
    """Finds the tasks that a plan's mentions name, through indexes of their numbers and titles.

    In the methods, `referrer` is the task whose text has the mention, or None outside any task.
    """

    def __init__(self, plan: Plan, find_task_id: Callable[[str], str | None]) -> None:
        self._plan = plan
        self._find_task_id = find_task_id
        self._positions = {task: index for index, task in enumerate(plan.tasks)}
        self._tasks_by_number: dict[str, _Candidates] = {}
        self._tasks_by_label: dict[tuple[str, str], _Candidates] = {}
        self._tasks_by_title: dict[str, _Candidates] = {}
        self._tasks_by_phase_and_number: dict[tuple[str, str], list[PlannedTask]] = {}
        self._members: dict[PlanGroup, list[PlannedTask]] = {}
        self._prefix_words = {"", "t", "task", "step", "phase", "item"}
        written_numbers = {task.name.number for task in plan.tasks}
        for position, task in enumerate(plan.tasks, 1):
            number = task.name.number
            if not number and str(position) not in written_numbers:
                number = str(position)
            self._index_task(task, number)
        groups = self._members
        self._groups_by_title = _group_by_keys(groups, lambda group: [_title_key(group.name.title)])
        self._groups_by_number = _group_by_keys(groups, lambda group: [group.name.number])
        self._groups_by_label = _group_by_keys(
            groups, lambda group: [(group.name.prefix_word, group.name.number)]
        )
        self._tasks_by_word = _group_by_keys(plan.tasks, lambda task: _title_words(task.title))
        self._dependency_count = 0
        self.warnings = list(plan.warnings)
        self.resolved_mentions: set[TaskMention] = set()

    def _index_task(self, task: PlannedTask, number: str) -> None:
        """Add the task to the lookups by number, label, title and group."""
        self._tasks_by_number.setdefault(number, _Candidates()).append(task)
        self._tasks_by_label.setdefault((task.name.prefix_word, number), _Candidates()).append(task)
        self._tasks_by_title.setdefault(_title_key(task.title), _Candidates()).append(task)
        self._prefix_words.add(task.name.prefix_word)
        for phase in {group.name.number for group in task.parent_groups()}:
            self._tasks_by_phase_and_number.setdefault((phase, number), []).append(task)
        for group in task.parent_groups():
            self._prefix_words.add(group.name.prefix_word)
            self._members.setdefault(group, []).append(task)

    def resolve(self) -> Dependencies:
        """Return what each task depends on, as stated by tasks, phases and dependency sections."""
        dependencies: Dependencies = {task: [*task.needs] for task in self._plan.tasks}

        def link(tasks: list[PlannedTask], targets: Sequence[Target]) -> None:
            self._dependency_count += len(tasks) * len(targets)
            check_dependency_count(self._dependency_count)
            for task in tasks:
                dependencies[task] += targets

        for task in self._plan.tasks:
            for mention in (*task.name.mentions, *task.details.depends_on):
                targets = self._resolve_mention(mention, task)
                link([task], targets)
                if targets and self._only_names_targets(mention.text, set(targets)):
                    self.resolved_mentions.add(mention)
        for task in self._plan.tasks:
            for mention in task.details.dependents:
                link(self._resolve_within_plan(mention, task), [task])
        for group, members in self._members.items():
            targets = []
            for mention in (*group.details.depends_on, *group.name.mentions):
                targets += self._resolve_mention(mention, members[0])
            link(members, _exclude(targets, members))
        for line in self._plan.dependency_lines:
            for later, earlier in self._parse_ordering(line.lstrip("*+- ")):
                link(later, _exclude(earlier, later))
        return {task: list(dict.fromkeys(targets)) for task, targets in dependencies.items()}

    def _only_names_targets(self, text: str, targets: set[Target]) -> bool:
        """Return whether the text has only the targets' titles and numbers, and filler words."""
        if len(text) > _MAX_MENTION_LENGTH:
            return False
        parts = (part.strip(" .*_`\"'") for part in _SEPARATOR.split(text))
        rest = " ".join(part for part in parts if self._find_task_id(part) not in targets)
        words = _split_words(rest) - _FILLER_WORDS
        for task in targets:
            if words and isinstance(task, PlannedTask):
                number = task.name.number or str(self._positions[task] + 1)
                words -= _split_words(f"{number} {task.title}")
                for group in task.parent_groups():
                    words -= _split_words(f"{group.name.number} {group.name.title}")
        return not words

    def _parse_ordering(self, line: str) -> Iterator[tuple[list[PlannedTask], list[PlannedTask]]]:
        """Yield the later and the earlier tasks of a line such as "3 depends on 1" or "1 → 3"."""

        def find_tasks(text: str) -> list[PlannedTask]:
            return self._resolve_within_plan(TaskMention(text, must_resolve=False), referrer=None)

        if verb := _ORDER_VERB.search(line):
            subjects = find_tasks(line[: verb.start()])
            objects = find_tasks(line[verb.end() :])
            subjects_block = bool(verb[1])
            yield (objects, subjects) if subjects_block else (subjects, objects)
            return
        for earlier, later in pairwise(map(find_tasks, _ARROW.split(line))):
            # An arrow can be drawn either way, so it is believed only if the plan's order agrees.
            if earlier and later and self._positions[earlier[-1]] < self._positions[later[0]]:
                yield later, earlier

    def _resolve_within_plan(
        self, mention: TaskMention, referrer: PlannedTask | None
    ) -> list[PlannedTask]:
        """Return the plan's own tasks that a mention names, leaving out ids from the board."""
        targets = self._resolve_mention(mention, referrer)
        return [target for target in targets if isinstance(target, PlannedTask)]

    def _resolve_mention(self, mention: TaskMention, referrer: PlannedTask | None) -> list[Target]:
        """Return the tasks that a mention names, by title, position, number, board id or words."""
        if tasks := self._find_by_title(mention.text, referrer):
            return list(tasks)
        targets: list[Target] = []
        word = ""  # It carries over: in "Phase 1, 2" both numbers are phases.
        in_explanation = False  # Text after a number, as in "Task 1 for its types and tests".
        for part in _split_mention(mention.text):
            reference = _REFERENCE.fullmatch(part.strip("`"))
            if tasks := self._find_by_title(part, referrer) or self._find_earlier(part, referrer):
                targets += tasks
            elif (not reference or "-" in part) and (number := self._match_custom_number(part)):
                targets += self._find_by_number("", number, referrer)
            elif task_id := self._find_task_id(part.strip("`\"'")):
                targets.append(task_id)
            elif reference and self._refers_to_plan(reference):
                word = _get_label_word(reference) or word
                for number in _expand_range(reference[3], reference[4], len(self._plan.tasks)):
                    tasks = self._find_by_number(word, number, referrer)
                    if not tasks and mention.must_resolve and referrer:
                        self._report_unknown(referrer, f"{word} {number}".strip().capitalize())
                        break
                    targets += tasks
                in_explanation = bool(reference[5].strip())
            elif mention.must_resolve and referrer and part and not in_explanation:
                targets += self._find_by_words(part, referrer)
        # Loose words, such as "after the release", never tie a task to itself.
        return [target for target in targets if mention.must_resolve or target is not referrer]

    def _match_custom_number(self, text: str) -> str:
        """Return the task number that an id of the plan's own making, like DB-1, spells, or ""."""
        for spelling in (text.lower(), normalize_task_number(re.sub(r"^T-?(?=\d)", "", text))):
            if spelling and spelling in self._tasks_by_number:
                return spelling
        return ""

    def _refers_to_plan(self, reference: re.Match[str]) -> bool:
        """Return whether a numbered reference is meant for this plan's tasks.

        "2 reviewers" is not, nor is "PR #482" in a plan whose tasks are not called PRs.
        """
        word = _get_label_word(reference)
        return word in self._prefix_words and bool(word or not reference[5].strip())

    def _find_by_title(self, text: str, referrer: PlannedTask | None) -> list[PlannedTask]:
        """Return the task with this title, or else the members of the groups with this title."""
        key = _title_key(text)
        if tasks := self._tasks_by_title.get(key):
            return self._choose_candidate(tasks, text, referrer)
        groups = self._groups_by_title.get(key, []) if key else []
        members = [task for group in groups for task in self._members[group]]
        return [task for task in members if task is not referrer]

    def _find_earlier(self, text: str, referrer: PlannedTask | None) -> list[PlannedTask]:
        """Return the tasks that words like "the previous task" or "all of the above" mean."""
        position = self._positions[referrer] if referrer else 0
        if re.fullmatch(r"(?i)(?:the )?(?:previous|prior|above)(?: task| step)?", text):
            return self._plan.tasks[max(0, position - 1) : position]
        return self._plan.tasks[:position] if _ALL_EARLIER.fullmatch(text) else []

    def _find_by_number(
        self, word: str, number: str, referrer: PlannedTask | None
    ) -> list[PlannedTask]:
        """Return the task, or the members of the group, that a label like "Phase 2" names."""
        tasks = self._tasks_by_number.get(number)
        same_label = self._tasks_by_label.get((word, number))
        groups = self._groups_by_number.get(number, [])
        if word == "t":  # T002 is an id, so it is never phase 2.
            groups = [group for group in groups if not group.name.is_group]
        elif word in GROUP_WORDS:
            groups = self._groups_by_label.get((word, number), groups)
            tasks = None if groups else same_label
        if tasks:
            return self._choose_candidate(same_label or tasks, f"{word} {number}".strip(), referrer)
        if groups:
            return [task for task in self._members[groups[0]] if task is not referrer]
        if word == "item" and number.isdigit():  # agendum's item-003 is the plan's third task.
            return self._plan.tasks[int(number) - 1 : int(number)]
        # "2.1" is also the first item of phase 2, or a part of task 2.
        outer, _, inner = number.rpartition(".")
        if not outer:
            return []
        in_phase = self._tasks_by_phase_and_number.get((outer, inner))
        return in_phase or self._tasks_by_number.get(outer, _Candidates())[:1]

    def _choose_candidate(
        self, tasks: _Candidates, text: str, referrer: PlannedTask | None
    ) -> list[PlannedTask]:
        """Return a list of the one task meant, preferring the referrer's own phase.

        If several could be meant, raise BadInput, or without a referrer return an empty list.
        """
        if not referrer:
            return list(tasks) if len(tasks) == 1 else []
        nearby = [task for task in tasks.by_group.get(referrer.group, ()) if task is not referrer]
        choices = nearby or [task for task in tasks if task is not referrer] or list(tasks)
        if len(choices) == 1:
            return choices
        names = join_names([f"{task.title!r} (line {task.line})" for task in choices])
        raise BadInput(f"{_describe_dependency(referrer, text)}, which could be {names}.")

    def _find_by_words(self, text: str, referrer: PlannedTask) -> list[PlannedTask]:
        """Return a list of the only other task whose title has all these words.

        Failing that, add a warning, or raise BadInput if the text can only be meant for a task.
        """
        words = _title_words(text) - {"the", "task", "step"}
        fewest = min((self._tasks_by_word.get(word, []) for word in words), key=len, default=[])
        matches = (
            task for task in fewest if task is not referrer and words <= _title_words(task.title)
        )
        first_two = list(islice(matches, 2))
        if len(first_two) == 1 and not self._plan.format:  # A format's own order is surer.
            return first_two
        if _MEANS_A_TASK.fullmatch(text.strip("`\"'")):
            self._report_unknown(referrer, text)
        else:
            self._warn_untracked(referrer, text)
        return []

    def _warn_untracked(self, referrer: PlannedTask, text: str) -> None:
        """Warn that a dependency is on nothing that the board could have."""
        self.warnings.append(
            f"{_describe_dependency(referrer, text)}, which names no one task. It is not tracked."
        )

    def _report_unknown(self, referrer: PlannedTask, text: str) -> None:
        """Raise `BadInput` for a dependency on a task that does not exist.

        Only warn if it may be in another file: a phase, or anything that a known format names.
        """
        if self._plan.format or text.lower().startswith(GROUP_WORDS):
            self._warn_untracked(referrer, text)
            return
        names = [f"{task.name.label} {task.title!r}".strip() for task in self._plan.tasks]
        raise BadInput(
            f"{_describe_dependency(referrer, text)}, which is neither in the plan "
            f"nor on the board. The plan has {join_names(names)}."
        )


def _get_label_word(reference: re.Match[str]) -> str:
    """Return a reference's word, such as "task", in English and in the singular, or ""."""
    word = (reference[1] or reference[2] or "").lower().replace("storie", "story")
    return TRANSLATED_LABELS.get(word, word)


def _describe_dependency(task: PlannedTask, text: str) -> str:
    """Return the opening of an error or a warning about one of the task's dependencies."""
    return f"line {task.line}: {task.title!r} depends on {text!r}"


def _split_mention(text: str) -> list[str]:
    """Split a mention's first sentence into the names that it lists, ignoring parentheses."""
    sentence = _FIRST_SENTENCE.match(re.sub(r"\([^()]*\)", "", text[:_MAX_MENTION_LENGTH]))
    parts = _SEPARATOR.split(sentence[1] if sentence else "")
    return [part.strip(" .*_") for part in parts if part.strip()]


def _title_key(title: str) -> str:
    """Normalize a title for lookup, ignoring quotes, emphasis and a final full stop."""
    return normalize_title(re.sub(r"[`\"“”*]", "", title)).rstrip(".")


def _title_words(title: str) -> set[str]:
    """Return the set of words in a title, normalized for lookup."""
    return set(_title_key(title).split())


def _split_words(text: str) -> set[str]:
    """Return the lower-case words and task numbers in a text. T003 is "3", and 1.2 is one word."""
    return {
        normalize_task_number(re.sub(r"^t(?=\d)", "", word))
        for word in re.findall(r"\d+(?:\.\d+)+|[^\W_]+", text.lower())
    }


def _exclude(targets: Sequence[Target], tasks: list[PlannedTask]) -> list[Target]:
    """Return the targets that are not among the tasks."""
    excluded = set(tasks)
    return [target for target in targets if target not in excluded]


def _group_by_keys(items: Iterable[T], get_keys: Callable[[T], Iterable[K]]) -> dict[K, list[T]]:
    """Group items in a dict, listing each item under every one of its keys."""
    groups: dict[K, list[T]] = {}
    for item in items:
        for key in get_keys(item):
            groups.setdefault(key, []).append(item)
    return groups


def _expand_range(first: str, last: str | None, task_count: int) -> Iterator[str]:
    """Yield the task numbers of a range like 2.1 to 2.4, or just its ends if it is not numeric."""
    last = normalize_task_number((last or first).rstrip("."))
    first = normalize_task_number(first)
    stem, dot, start = first.rpartition(".")
    end = last.removeprefix(f"{stem}{dot}")
    if start.isdigit() and end.isdigit() and len(start + end) < 10:
        numbers = range(int(start), int(end) + 1)[: task_count + _MAX_RANGE_GAPS]
        yield from (f"{stem}{dot}{number}" for number in numbers)
    else:
        yield from dict.fromkeys((first, last))
