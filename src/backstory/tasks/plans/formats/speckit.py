"""Spec Kit's `tasks.md`: phases of checkboxes like `- [ ] T012 [P] [US1] Add the model`.

Phases follow each other, and so do the tasks of a phase, except that neighbours marked `[P]` can
run side by side. So can the phases of user stories, if the section on dependencies allows it.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

from backstory.tasks.plans.details import TaskMention
from backstory.tasks.plans.formats.checklist import (
    iter_entry_items,
    iter_sections,
    make_checklist_plan,
)
from backstory.tasks.plans.formats.phase_order import (
    ALL_EARLIER,
    DOES_NOT_WAIT,
    STORY_WORD,
    WAIT_WORDS,
    read_phase_order,
)
from backstory.tasks.plans.leftovers import CONTEXT
from backstory.tasks.plans.lists import read_item
from backstory.tasks.plans.markdown import MarkdownDocument
from backstory.tasks.plans.model import Plan, PlanGroup, PlannedTask
from backstory.tasks.plans.order import put_in_order
from backstory.tasks.plans.sections import read_as_task
from backstory.tasks.plans.titles import ParsedTitle, normalize_task_number, parse_title

_ID = r"[*\[`]*T-?(?P<id>\d\w*(?:\.\d+|(?:-[A-Z\d]+\b)*))\b[*\]`]*"
_FLAGS = r"(?:\[(?:P|P\d|US\d+\w?)(?:[,/+ ]+US\d+)*\][*`]*[ :]*)*"
_ITEM = re.compile(rf"(?P<box>\[.?\]) *(?P<struck>~~)?{_FLAGS}{_ID}[ :.—–-]*{_FLAGS}(?P<title>.*)")
_HEADING = re.compile(rf"(?P<box>\[.?\]|✅)? *{_ID}[ :.—–-]*{_FLAGS}(?P<title>.*)")
_HAS_IDS = re.compile(r"(?m)^[ \t]*(?:[-*+] +\[.?\]|#+)[ *~\[`]+T-?\d{3}")
_PHASE_GOAL = re.compile(r"\*\*(?:Goal|Purpose|Independent Test)")

_STORIES_ARE_FREE = re.compile(r"(?i)(?:user stories|phases? \d\+)[^:]{0,40}:.*foundation")
_IDS = r"T\d+(?:\s?[–-]\s?T?\d+)?"

_WAITS_FOR_IDS = re.compile(rf"(?:{WAIT_WORDS})(?: on|于)?[:： ]*((?:{_IDS}[,、 ]*)+)")


@dataclass(eq=False)
class _Phase:
    """The tasks under one phase's heading."""

    name: ParsedTitle
    tasks: list[PlannedTask]
    last_tasks: list[PlannedTask] = field(default_factory=list)

    @property
    def story(self) -> str:
        """The name of its user story, such as `US2`, or ""."""
        match = re.match(rf"\W*{STORY_WORD}(\d+)", self.name.title)
        return f"US{match[1]}" if match else ""


def read(document: MarkdownDocument, path: Path) -> Plan | None:
    """Return the plan of the checkboxes and the headings that have an id like T001."""
    if len(_HAS_IDS.findall(document.text)) < 2:
        return None
    is_parallel = dict(_read_tasks(document))
    if not is_parallel:
        return None
    entries = list(is_parallel)
    # A file may repeat its tasks in a summary. Of two that are the same, the first counts.
    first_of_each = {(task.name.number, task.title): task for task in reversed(entries)}
    tasks = sorted(first_of_each.values(), key=lambda task: task.line)
    plan = make_checklist_plan("Spec Kit", document, path, tasks, entries)
    # The other sections are the template's own advice.
    plan.background = {name: text for name, text in plan.background.items() if name == CONTEXT}
    phases = []
    for group, members in groupby(tasks, _find_phase):
        phases.append(_Phase(group.name if group else ParsedTitle(""), list(members)))
        if group and group.name.is_group:  # What it says under its own heading is about phases.
            for mention in group.details.depends_on:
                plan.dependency_lines.append(f"Phase {group.name.number}: after {mention.text}")
            group.details.depends_on.clear()
    _order_phases(phases, plan.dependency_lines, is_parallel)
    plan.dependency_lines = list(filter(None, map(_reword_task_order, plan.dependency_lines)))
    return plan


def _read_tasks(document: MarkdownDocument) -> Iterator[tuple[PlannedTask, bool]]:
    """Yield each task, with whether it is marked `[P]`."""
    goals: dict[PlanGroup | None, str] = {}
    for section, group in iter_sections(document.root):
        lines = [line for block in section.blocks for line in block.lines]
        goal = "\n".join(line for line in lines if _PHASE_GOAL.match(line) and line[-1] not in ":*")
        goals[group] = goal or (goals[group.parent] if group else "")
        found = []
        items = list(iter_entry_items(section.blocks, lambda item: bool(_ITEM.match(item.text))))
        for item in items:
            match = _ITEM.match(item.text)
            assert match, "only such items were asked for"
            box = "[x]" if match["struck"] else match["box"]
            text = f"{box} {_balance_bold(match['title'])}"
            found.append((read_item(item._replace(text=text), group, is_numbered=False), match))
        if group and not items and (match := _HEADING.match(section.title)):
            name = parse_title(f"{match['box'] or ''} {match['title']}")
            found.append((read_as_task(section, name, group.parent)[0], match))
        for task, match in found:
            number = normalize_task_number(match["id"])
            title = task.name.title.replace(" [P]", "")
            task.name = task.name._replace(title=title, prefix_word="t", number=number)
            if inline := _WAITS_FOR_IDS.search(match["title"]):
                task.details.depends_on.append(
                    TaskMention(inline[1].replace("、", ","), must_resolve=False)
                )
            if goals[group]:
                task.details.add_note(goals[group])
            yield task, "[P]" in match[0]


def _balance_bold(title: str) -> str:
    """Remove the end of bold text whose start was before the id."""
    return title.replace("**", "", 1) if title.count("**") % 2 else title


def _find_phase(task: PlannedTask) -> PlanGroup | None:
    """Return the heading of a task's phase: the outermost like "Phase 2", or else the outermost."""
    groups = list(task.parent_groups())[::-1]
    return next((group for group in groups if group.name.is_group), groups[0] if groups else None)


def _reword_task_order(line: str) -> str:
    """Return a line such as "T008 blocks T009" as `references` reads it, or "" for any other."""
    if not re.match(r"[\s*+-]*T\d", line) or DOES_NOT_WAIT.search(line):
        return ""
    if "→" in line or not (verb := re.search(WAIT_WORDS, line)):
        return line
    later, earlier = re.findall(_IDS, line[: verb.start()]), re.findall(_IDS, line[verb.end() :])
    return f"{', '.join(later)} depends on {', '.join(earlier)}"


def _order_phases(
    phases: list[_Phase], lines: list[str], is_parallel: dict[PlannedTask, bool]
) -> None:
    """Put the tasks of each phase in order, after the phases that it waits for.

    Those are the ones that the `lines` about dependencies name, or else all that are above.
    """
    stated = read_phase_order(lines)
    are_stories_free = any(_STORIES_ARE_FREE.search(line) for line in lines)
    by_name: dict[str, _Phase] = {}
    foundation: list[_Phase] = []  # The last phase that is no story.
    unawaited: list[_Phase] = []  # The phases that nothing waits for yet.
    for phase in phases:
        own_names = [name for name in (phase.name.number, phase.story) if name]
        names = sorted({other for name in own_names for other in stated.get(name, ())})
        earlier = list(dict.fromkeys(by_name[name] for name in names if name in by_name))
        # A line such as "Phase 4: User Story 2" only names it twice.
        is_only_named = names and set(names) <= set(own_names)
        is_placed = are_stories_free or (stated.keys() & own_names and not is_only_named)
        closes_stories = not phase.story and any(other.story for other in earlier)
        if ALL_EARLIER in names or closes_stories or not (earlier or (phase.story and is_placed)):
            earlier = unawaited
        elif not earlier:
            earlier = foundation
        after = [task for other in earlier for task in other.last_tasks]
        stages = groupby(phase.tasks, lambda task: (task.group,) if is_parallel[task] else task)
        phase.last_tasks = put_in_order((list(stage) for _, stage in stages), after)
        unawaited = [other for other in unawaited if other not in earlier] + [phase]
        foundation = foundation if phase.story else [phase]
        by_name.update(dict.fromkeys(own_names, phase))
