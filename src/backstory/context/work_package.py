"""The work package: all that an agent needs to start on a task, within a budget."""

import shlex
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from backstory.core.text import shorten_line, wrap_in_frame
from backstory.redaction.user_text import redact
from backstory.tasks import fields, ids
from backstory.tasks.entries import FINISHED_STATES
from backstory.tasks.model import Step, Task

# Fit several sections into one budget. What is left out is marked, with where to find it.


# Less room than this is not worth the start of another item.
_WORTH_CUTTING = 160


class BudgetSection(NamedTuple):
    heading: str
    items: Sequence[str]
    """The most important first. Each takes a line or more."""
    more_hint: str
    """Where the rest is."""
    weight: int = 1
    max_chars: int | None = None

    def render(self) -> str:
        return "\n".join([self.heading, *self.items])

    def render_within(self, room: int) -> str:
        if len(whole := self.render()) <= room:
            return whole
        ending = f"[Cut short. The rest: {self.more_hint}]"
        left = room - len(self.heading) - len(ending) - 1
        kept: list[str] = []
        for item in self.items:
            if len(item) >= left:
                if left > (_WORTH_CUTTING if kept else 20):
                    kept.append(_cut(item, left - 1))
                break
            kept.append(item)
            left -= len(item) + 1
        return "\n".join([self.heading, *kept, ending]) if left >= 0 else ""


def _cut(text: str, limit: int) -> str:
    cut = text[: limit - 1]
    end = max(cut.rfind("\n"), cut.rfind(" "))
    return (cut[:end] if end > len(cut) * 0.8 else cut) + "…"


def fit_sections(sections: Sequence[BudgetSection], budget: int) -> list[str]:
    """Each section's text. They share by weight, and what one does not need goes to the others.

    Two characters are allowed for a blank line after each.
    """
    needs = [min(len(one.render()), one.max_chars or budget) + 2 for one in sections]
    texts = [""] * len(sections)
    weight = sum(one.weight for one in sections)
    for at in sorted(range(len(sections)), key=lambda at: needs[at] / sections[at].weight):
        section = sections[at]
        texts[at] = section.render_within(min(needs[at], budget * section.weight // weight) - 2)
        budget -= len(texts[at]) + 2
        weight -= section.weight
    return texts


COMPLEXITIES = ("trivial", "small", "medium", "large")
_BUDGETS = (4_000, 6_000, 8_000, 10_000)
# However short the task is, no one source gets more than this part of the budget.
_SOURCE_SHARE = 0.35
_ITEMS_AT_MOST = 500
_NOTES_A_LEVEL = 2_500
_MARKS = {"TODO": " ", "NEXT": ">", "BLOCKED": "!", "DONE": "x", "CANCELLED": "-"}

GatherItems = Callable[[Task], Iterable[str]]


class PackageSource(NamedTuple):
    name: str
    gather: GatherItems
    """Gives items of text, the most important first."""
    more_hint: str = "left out for length"
    is_history: bool = True
    """What was recorded earlier is framed as such. Only the project's standing rules are not."""
    weight: int = 2


class WorkPackage(NamedTuple):
    text: str
    complexity: str
    budget: int
    skipped: list[str]
    """The sources that failed, each with the cause."""


def estimate_complexity(task: Task) -> int:
    """0 to 3, from the number of files, moved by the criteria or steps and by the dependencies."""
    files, dependencies = len(task.files), len(task.depends_on)
    parts = max(len(task.criteria), len(task.steps))
    level = (files > 1) + (files > 3) + (files > 6)
    level += (parts >= 4) - (parts <= 1) + (dependencies >= 3) - (dependencies == 0)
    # A task that takes pages to describe is not a small one.
    return min(3, max(0, level, len(task.notes) // _NOTES_A_LEVEL))


def build_work_package(
    task: Task, sources: Sequence[PackageSource], closing: GatherItems, *, is_project_guessed: bool
) -> WorkPackage:
    """`is_guess` says that the project is only known by its folder's name."""
    level = estimate_complexity(task)
    budget, skipped = _BUDGETS[level], []
    sections = [(section, False) for section in _own_sections(task) if section.items]
    for source in sources:
        try:
            items = _gathered(source, task)
        except Exception as error:  # A source is anybody's code, and the task is already claimed.
            cause = str(error) or type(error).__name__
            skipped.append(shorten_line(redact(f"{source.name} ({cause})"), 200))
            continue
        if items:
            heading = f"## {shorten_line(source.name, 60)}"
            section = BudgetSection(
                heading, items, source.more_hint, source.weight, int(budget * _SOURCE_SHARE)
            )
            sections.append((section, source.is_history))
    opening, ending = _opening(task, level, is_project_guessed), _closing(closing(task), skipped)
    room = budget - len(opening) - len(ending) - len(wrap_in_frame("")) - 4
    texts = fit_sections([section for section, _ in sections], room)
    own, history = (
        "\n\n".join(
            t for t, (_, framed) in zip(texts, sections, strict=True) if t and framed == is_it
        )
        for is_it in (False, True)
    )
    text = "\n\n".join(filter(None, [opening, own, history and wrap_in_frame(history), ending]))
    return WorkPackage(text, COMPLEXITIES[level], budget, skipped)


def _gathered(source: PackageSource, task: Task) -> list[str]:
    given = source.gather(task)
    items = zip(range(_ITEMS_AT_MOST), [given] if isinstance(given, str) else given, strict=False)
    return [redact(item) for _, item in items if item.strip()]


def _opening(task: Task, level: int, is_guess: bool) -> str:
    project = f"project {task.project}{' (not confirmed)' * is_guess}"
    about = [f"Task {task.id}", project, task.type, f"{task.priority} priority"]
    about += [f"tags: {', '.join(task.tags)}"] if task.tags else []
    parts: dict[str, Sequence[object]]
    parts = {"files": task.files, "criteria": task.criteria, "steps": task.steps}
    parts |= {"dependencies": task.depends_on}
    sizes = ", ".join(f"{name}: {len(items)}" for name, items in parts.items() if items)
    lines = [
        f"# {shorten_line(task.title, 300)}",
        shorten_line(" · ".join(about), 300),
        f"Complexity: {COMPLEXITIES[level]}" + (f" ({sizes})" if sizes else ""),
    ]
    if task.plan:
        lines.append(shorten_line(", ".join(filter(None, [f"From {task.plan}", task.phase])), 200))
    if task.waiting_on:
        lines.append(
            shorten_line(f"Now waiting for {', '.join(map(ids.shorten_id, task.waiting_on))}", 200)
        )
    return "\n".join(lines)


def short_task_id(task: Task) -> str:
    return shorten_line(ids.shorten_id(task.id), 40)


def show_task_command(task: Task) -> str:
    return f"backstory show {shlex.quote(f'task:{short_task_id(task)}')}"


def list_finish_commands(task: Task) -> Iterator[str]:
    id = shlex.quote(short_task_id(task))
    if task.steps:
        yield f"After each step: backstory step complete {id} next --verification TEXT"
    yield f"When finished: backstory done {id} [--verified] [--decision TEXT]"
    yield f"If it cannot go on: backstory block {id} REASON"


def _closing(how_to_finish: Iterable[str], skipped: list[str]) -> str:
    lines = (
        [shorten_line(f"Skipped, because they failed: {'; '.join(skipped)}", 400)]
        if skipped
        else []
    )
    return "\n".join(
        [*lines, *(shorten_line(redact(one), 200) for one in islice(how_to_finish, 5))]
    )


def _own_sections(task: Task) -> list[BudgetSection]:
    more = show_task_command(task)
    # Of a long plan, the steps that are still ahead matter most.
    finished = next((n for n, one in enumerate(task.steps) if one.state not in FINISHED_STATES), 0)
    steps = [format_step_bullet(step) for step in task.steps[finished if finished > 8 else 0 :]]
    return [
        BudgetSection("## Notes", [task.notes] if task.notes else [], more, 4),
        BudgetSection(f"## Steps [{task.progress}]", steps, more, 3),
        *(_field_section(task, field, more) for field in fields.labelled()),
        BudgetSection("## Outcome before it was reopened", format_bullets(task.outcome), more, 1),
    ]


def _field_section(task: Task, field: fields.Field, more: str) -> BudgetSection:
    heading = f"## {field.package_label or field.label}"
    items = fields.as_items(getattr(task, field.name))
    return BudgetSection(heading, format_bullets(items), more, field.package_weight)


def format_bullets(texts: Iterable[str]) -> list[str]:
    return ["- " + textwrap.indent(text, "  ").lstrip() for text in texts]


def format_step_bullet(step: Step) -> str:
    remark = step.blocked_reason or step.verification
    line = f"[{_MARKS[step.state]}] {step.title} ({step.id})"
    return format_bullets([f"{line}: {remark}" if remark else line])[0]
