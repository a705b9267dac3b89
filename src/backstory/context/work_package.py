"""The work package: all that an agent needs to start on a task, within a budget.

Whatever is cut to fit is marked, with where to find the rest.
"""

import shlex
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from backstory.core.text import shorten_line, wrap_in_frame
from backstory.redaction.user_text import redact
from backstory.tasks import fields, ids
from backstory.tasks.entries import FINISHED_STATES
from backstory.tasks.model import Step, Task, describe_dates, short_task_id

GatherItems = Callable[[Task], Iterable[str]]

_COMPLEXITIES = ("trivial", "small", "medium", "large")
_BUDGETS = (4_000, 6_000, 8_000, 10_000)  # In characters, for each complexity.
_MAX_SOURCE_SHARE = 0.35  # Of the budget, however short the task is.
_MAX_SOURCE_ITEMS = 500
_NOTE_CHARS_PER_LEVEL = 2_500
_MAX_FINISHED_STEPS_SHOWN = 8
# Less room than this is not worth the start of an item.
_MIN_FIRST_ITEM_CHARS = 20
_MIN_LATER_ITEM_CHARS = 160
_STEP_MARKS = {"TODO": " ", "NEXT": ">", "BLOCKED": "!", "DONE": "x", "CANCELLED": "-"}


class PackageSource(NamedTuple):
    """Something that gives the items for one section of a work package."""

    name: str
    gather: GatherItems
    """Gives items of text, the most important first."""
    more_hint: str = "left out for length"
    is_history: bool = True
    """What was recorded earlier is framed as such. Only the project's standing rules are not."""
    weight: int = 2
    extra_chars: int = 0
    """How much the budget may grow to make room for it."""


class WorkPackage(NamedTuple):
    """The text that an agent is given with a task, and how it was sized."""

    text: str
    complexity: str
    budget: int
    skipped: list[str]
    """The sources that failed, each with the cause."""


class _Section(NamedTuple):
    """A heading and its items, which share the package's budget with the other sections."""

    heading: str
    items: Sequence[str]
    """The most important first. Each takes a line or more."""
    more_hint: str
    """Where the rest is."""
    weight: int = 1
    max_chars: int | None = None
    is_history: bool = False

    def render(self) -> str:
        """Return the heading and the items, each starting a new line."""
        return "\n".join([self.heading, *self.items])

    def render_within(self, room: int) -> str:
        """Return the section in at most `room` characters, cut short if need be, or ""."""
        full_text = self.render()
        if len(full_text) <= room:
            return full_text
        ending = f"[Cut short. The rest: {self.more_hint}]"
        room -= len(self.heading) + len(ending) + 1
        items: list[str] = []
        for item in self.items:
            if len(item) >= room:
                if room > (_MIN_LATER_ITEM_CHARS if items else _MIN_FIRST_ITEM_CHARS):
                    items.append(_cut_at_word(item, room - 1))
                break
            items.append(item)
            room -= len(item) + 1
        return "\n".join([self.heading, *items, ending]) if room >= 0 else ""


def build_work_package(
    task: Task, sources: Sequence[PackageSource], closing: GatherItems, *, is_project_guessed: bool
) -> WorkPackage:
    """Fit a task's own text and what the sources give into a budget that suits its complexity.

    `closing` gives the last lines, which say how to finish. A source that fails is skipped.
    """
    level = _estimate_complexity(task)
    budget = _BUDGETS[level]
    sections = [section for section in _build_task_sections(task) if section.items]
    skipped = []
    extra_chars = 0
    for source in sources:
        try:
            items = _gather_redacted_items(source, task)
        except Exception as error:  # A source is anybody's code, and the task is already claimed.
            cause = str(error) or type(error).__name__
            skipped.append(shorten_line(redact(f"{source.name} ({cause})"), 200))
            continue
        if items:
            section = _Section(
                f"## {shorten_line(source.name, 60)}",
                items,
                source.more_hint,
                weight=source.weight,
                max_chars=int(budget * _MAX_SOURCE_SHARE),
                is_history=source.is_history,
            )
            sections.append(section)
            extra_chars += min(source.extra_chars, len(section.render()))
    budget += extra_chars
    opening = _format_opening(task, level, is_project_guessed)
    ending = _format_ending(closing(task), skipped)
    room = budget - len(opening) - len(ending) - len(wrap_in_frame("")) - 4
    fitted = list(zip(sections, _fit_sections(sections, room), strict=True))
    blocks = [opening, *(text for section, text in fitted if not section.is_history)]
    if history := "\n\n".join(text for section, text in fitted if section.is_history and text):
        blocks.append(wrap_in_frame(history))
    text = "\n\n".join(filter(None, [*blocks, ending]))
    return WorkPackage(text, _COMPLEXITIES[level], budget, skipped)


def show_task_command(task: Task) -> str:
    """Return the shell command that shows the whole task."""
    return f"backstory show {shlex.quote(f'task:{short_task_id(task)}')}"


def list_finish_commands(task: Task) -> Iterator[str]:
    """Yield the lines that say how to complete a step, finish the task or block it."""
    id = shlex.quote(short_task_id(task))
    if task.steps:
        yield f"After each step: backstory step complete {id} next --verification TEXT"
    yield f"When finished: backstory done {id} [--verified] [--decision TEXT]"
    yield f"If it cannot go on: backstory block {id} REASON"


def format_bullets(texts: Iterable[str]) -> list[str]:
    """Return each text as a bullet, with its further lines indented."""
    return ["- " + textwrap.indent(text, "  ").lstrip() for text in texts]


def format_step_bullet(step: Step) -> str:
    """Return a step as a bullet with a checkbox, and why it is blocked or how it was verified."""
    detail = step.blocked_reason or step.verification
    line = (
        f"[{_STEP_MARKS[step.state]}] {step.title} ({', '.join([step.id, *describe_dates(step)])})"
    )
    return format_bullets([f"{line}: {detail}" if detail else line])[0]


def _estimate_complexity(task: Task) -> int:
    """Return 0 to 3: a level from the number of files, moved by the parts and the dependencies."""
    level = sum(len(task.files) > limit for limit in (1, 3, 6))
    parts = max(len(task.criteria), len(task.steps))
    if parts >= 4:
        level += 1
    elif parts <= 1:
        level -= 1
    if len(task.depends_on) >= 3:
        level += 1
    elif not task.depends_on:
        level -= 1
    # A task that takes pages to describe is not a small one.
    return min(3, max(0, level, len(task.notes) // _NOTE_CHARS_PER_LEVEL))


def _gather_redacted_items(source: PackageSource, task: Task) -> list[str]:
    """Return a source's first items that are not blank. A plain string counts as one item."""
    items = source.gather(task)
    if isinstance(items, str):
        items = [items]
    return [redact(item) for item in islice(items, _MAX_SOURCE_ITEMS) if item.strip()]


def _build_task_sections(task: Task) -> list[_Section]:
    """Return the sections for the task's own notes, steps, fields and outcome, even if empty."""
    more = show_task_command(task)
    # Of a long plan, the steps that are still ahead matter most.
    first_open = next(
        (n for n, step in enumerate(task.steps) if step.state not in FINISHED_STATES), 0
    )
    steps = task.steps[first_open:] if first_open > _MAX_FINISHED_STEPS_SHOWN else task.steps
    step_bullets = [format_step_bullet(step) for step in steps]
    next_step = next((step for step in task.steps if step.state not in FINISHED_STATES), None)
    next_notes = [next_step.notes] if next_step and next_step.notes else []
    sections = [
        _Section("## Notes", [task.notes] if task.notes else [], more, weight=4),
        _Section(f"## Steps [{task.progress}]", step_bullets, more, weight=3),
        _Section("## Notes on the next step", next_notes, more, weight=3),
    ]
    for field in fields.labelled():
        heading = f"## {field.package_label or field.label}"
        bullets = format_bullets(fields.as_items(getattr(task, field.name)))
        sections.append(_Section(heading, bullets, more, weight=field.package_weight))
    sections.append(
        _Section("## Outcome before it was reopened", format_bullets(task.outcome), more)
    )
    return sections


def _format_opening(task: Task, level: int, is_project_guessed: bool) -> str:
    """Return the package's first lines: the title, the task's details and its complexity."""
    guess = " (not confirmed)" if is_project_guessed else ""
    details = [f"Task {task.id}", f"project {task.project}{guess}", task.type]
    details.append(f"{task.priority} priority")
    if task.tags:
        details.append(f"tags: {', '.join(task.tags)}")
    counts = {
        "files": len(task.files),
        "criteria": len(task.criteria),
        "steps": len(task.steps),
        "dependencies": len(task.depends_on),
    }
    sizes = ", ".join(f"{name}: {count}" for name, count in counts.items() if count)
    lines = [
        f"# {shorten_line(task.title, 300)}",
        shorten_line(" · ".join(details), 300),
        f"Complexity: {_COMPLEXITIES[level]}" + (f" ({sizes})" if sizes else ""),
    ]
    if phrases := describe_dates(task):
        lines.append(f"Dates: {', '.join(phrases)}")
    if task.plan:
        lines.append(shorten_line(", ".join(filter(None, [f"From {task.plan}", task.phase])), 200))
    if task.waiting_on:
        blockers = ", ".join(map(ids.shorten_id, task.waiting_on))
        lines.append(shorten_line(f"Now waiting for {blockers}", 200))
    return "\n".join(lines)


def _format_ending(how_to_finish: Iterable[str], skipped: list[str]) -> str:
    """Return the package's last lines: the sources that failed, and how to finish the task."""
    lines = []
    if skipped:
        lines.append(shorten_line(f"Skipped, because they failed: {'; '.join(skipped)}", 400))
    lines += [shorten_line(redact(line), 200) for line in islice(how_to_finish, 5)]
    return "\n".join(lines)


def _fit_sections(sections: Sequence[_Section], budget: int) -> list[str]:
    """Return each section's text, cut so that all fit in `budget` with a blank line after each.

    They share the budget by weight, and what one does not need goes to the others.
    """
    needs = [min(len(section.render()), section.max_chars or budget) + 2 for section in sections]
    texts = [""] * len(sections)
    total_weight = sum(section.weight for section in sections)
    for number in sorted(range(len(sections)), key=lambda n: needs[n] / sections[n].weight):
        section = sections[number]
        share = budget * section.weight // total_weight
        texts[number] = section.render_within(min(needs[number], share) - 2)
        budget -= len(texts[number]) + 2
        total_weight -= section.weight
    return texts


def _cut_at_word(text: str, limit: int) -> str:
    """Cut to at most `limit` characters, ending with an ellipsis, at a word if one is near."""
    cut = text[: limit - 1]
    end = max(cut.rfind("\n"), cut.rfind(" "))
    return (cut[:end] if end > len(cut) * 0.8 else cut) + "…"
