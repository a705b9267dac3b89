"""Format projects, the choice of the current project, and the `status` report."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from backstory.core.errors import join_names
from backstory.core.text import format_turn_ref, pluralize, shorten_line
from backstory.render import style
from backstory.render.tasks import (
    UNCONFIRMED_NOTE,
    format_event_row,
    format_id_and_title,
    format_project_title,
    format_section_lines,
    format_task_row,
)
from backstory.tasks.ids import shorten_id

if TYPE_CHECKING:
    from backstory.api.projects import (
        CorrectProjectResult,
        CurrentProject,
        OrientResult,
        ProjectSummary,
    )
    from backstory.api.status import MemoryHealth, Status
    from backstory.records.missing import MissingItem
    from backstory.tasks.model import Task


_PROJECT_SOURCE_LABELS = {
    "explicit": "from --project",
    "session": "selected for this session",
    "environment": "from the environment",
    "alias": "by an alias",
    "git": "from the git repository",
    "folder": f"low confidence: {UNCONFIRMED_NOTE}",
}
_MAX_OTHER_PROJECT_LINES = 15


def format_current_project(current: CurrentProject) -> str:
    """Format the current project's name, with how it was chosen."""
    return f"{style.bold(current.project)} ({_PROJECT_SOURCE_LABELS[current.source]})"


def format_project_and_file(current: CurrentProject) -> str:
    """Format the current project, with the path of its Org file on a second line."""
    note = "" if current.exists else " (not made yet)"
    return f"{format_current_project(current)}\n{current.file}{note}"


def format_project_correction(result: CorrectProjectResult) -> str:
    """Format the project that is now current, and the tasks that were moved to it."""
    moved = [f"Moved here: {format_id_and_title(task)}" for task in result.moved]
    return "\n".join([format_current_project(result.current), *moved])


def format_orientation(result: OrientResult) -> str:
    """Report which project `orient` chose and why, and which others are possible."""
    from backstory.tasks.orient import MIN_RIVAL_SCORE

    current = result.current
    lines = [format_current_project(current)]
    if result.persisted:
        lines.append(f"Because {' and '.join(result.candidates[0].reasons)}.")
    elif not current.confirmed:
        lines.append("No one project fits, so none was selected. `backstory use NAME` selects one.")
    others = result.candidates
    if current.confirmed:
        others = [
            candidate
            for candidate in others
            if candidate.project != current.project and candidate.score >= MIN_RIVAL_SCORE
        ]
    lines += format_section_lines(
        "Also possible (`backstory correct-project NAME`)" if current.confirmed else "Possible",
        [f"  {candidate.project}: {'; '.join(candidate.reasons)}" for candidate in others],
    )
    return "\n".join(lines)


def format_project_lines(project: ProjectSummary) -> Iterator[str]:
    """Yield a project's name and task counts, then any open tasks that the summary holds."""
    title = format_project_title(project.name, project.confirmed)
    state = project.problem or _format_task_counts(project.counts)
    if project.sessions:
        state += f", {pluralize(project.sessions, 'session')}"
    yield f"{title}: {state}  {style.dim(shorten_line(project.description, 60))}".rstrip()
    yield from (f"  ! {doubt.message} {doubt.remedy}" for doubt in project.doubts)
    yield from (format_task_row(task, with_state=True) for task in project.tasks)
    finished = sum(project.counts.get(status, 0) for status in ("done", "cancelled"))
    omitted = sum(project.counts.values()) - finished - len(project.tasks)
    if project.tasks and omitted:
        yield f"  … and {omitted:,} more open"


def format_projects(projects: Sequence[ProjectSummary]) -> str:
    """List the projects with their task counts, or say how to start one."""
    lines = [line for project in projects for line in format_project_lines(project)]
    return "\n".join(lines) or (
        "There are no projects yet. `backstory add` starts one, and `backstory index` finds "
        "those of your agents' sessions."
    )


def format_status_lines(status: Status) -> Iterator[str]:
    """Yield the `status` report: a headline, then each section that has something in it."""
    title = format_project_title(status.project, status.confirmed)
    progress = f" · {status.percent_done}% done" if status.total else ""
    yield f"{title}: {_format_task_counts(status.counts)}{progress}"
    sections = {
        "In progress": _format_task_rows(status.in_progress, status.counts["in_progress"]),
        "Blocked": _format_task_rows(status.blocked, status.counts["blocked"]),
        "Due": [*map(format_task_row, status.due)],
        "Stalled": [*_format_stalled_rows(status)],
        "Next": [_format_next_row(status)],
        "Approved plans that were not finished": [*_format_plan_rows(status)],
        "Lately": [format_event_row(event, with_subject=True) for event in status.recent],
        "Decided": [
            f"  {shorten_id(decision.id)}  {shorten_line(decision.title, 100)}"
            for decision in status.decisions
        ],
        "Memory": [f"  {line}" for line in _format_memory_lines(status)],
        "Other projects": _format_other_projects(status.other_projects),
    }
    for heading, lines in sections.items():
        yield from format_section_lines(heading, lines)


def _format_task_counts(counts: dict[str, int]) -> str:
    """Put the number of tasks in each status into words, as in "2 ready, 1 in progress"."""
    parts = [f"{count:,} {status.replace('_', ' ')}" for status, count in counts.items() if count]
    return ", ".join(parts) or "no tasks"


def _format_task_rows(tasks: Sequence[Task], total: int) -> list[str]:
    """Return a row for each task, and a line that counts the rest of `total`."""
    return [*map(format_task_row, tasks), *style.format_overflow_lines(total - len(tasks))]


def _format_stalled_rows(status: Status) -> Iterator[str]:
    """Yield a row for each stalled task, and another if the whole project is idle."""
    for stalled in status.stalled:
        name = f"{shorten_id(stalled.task.id)}  {shorten_line(stalled.task.title, 60)}"
        idle = f"idle since {style.format_time(stalled.since)}; " if stalled.since else ""
        yield f"  {name}: {idle}{stalled.reason}"
    if status.idle_since:
        yield f"  Nothing has changed since {style.format_time(status.idle_since)}."


def _format_plan_rows(status: Status) -> Iterator[str]:
    """Yield each unfinished plan, and under it the command that puts it on the board."""
    for plan in status.unfinished_plans:
        yield f"  {plan.title}  {style.dim(f'{style.format_time(plan.time)} · {plan.reason}')}"
        yield f"    backstory ingest {format_turn_ref(plan.ref, None)}"


def _format_next_row(status: Status) -> str:
    """Format the task to work on next, or the reason why there is none."""
    if not status.next:
        return f"  {status.reason}"
    if status.next in status.in_progress:
        return f"  {shorten_id(status.next.id)}, which is above"
    return format_task_row(status.next)


def _format_memory_lines(status: Status) -> Iterator[str]:
    """Yield the Memory section: counts of captures, digest days and facts, then any problems."""
    health = status.health
    yield (
        f"{pluralize(health.decisions, 'decision')}, {pluralize(health.notes, 'note')}, "
        f"{health.inbox:,} in the inbox, {health.archived:,} archived"
    )
    digest = status.digest
    if digest.days or digest.unsaved:
        details = [pluralize(digest.days, "day")]
        if digest.last_day:
            details.append(f"the last {digest.last_day}")
        if digest.unsaved:
            details.append(f"{pluralize(digest.unsaved, 'session')} not saved yet")
        yield f"Digest: {', '.join(details)}, in {digest.folder}"
    yield from _format_health_lines(health)
    if not status.on:
        yield "! Backstory is off. `backstory on` switches it on."


def _format_health_lines(health: MemoryHealth) -> Iterator[str]:
    """Yield the counts of facts and review items, today's use of the model, and any problems."""
    facts = health.facts
    if any(facts):
        yield (
            f"{pluralize(facts.active, 'fact')} ({facts.pinned:,} pinned), "
            f"{facts.retired:,} retired, {pluralize(facts.observations, 'observation')} waiting"
        )
    if facts.to_review:
        yield f"{pluralize(facts.to_review, 'doubt')} for `backstory review`"
    if health.conflicts:
        yield f"{pluralize(health.conflicts, 'conflict')} between machines for `backstory review`"
    if health.missing:
        yield f"! Missing from the files: {join_names([_name_missing(i) for i in health.missing])}."
        yield "  `backstory missing --restore` brings them back, and `--delete` confirms they go."
    usage = health.model
    if usage.calls:
        calls = pluralize(usage.calls, "call")
        tokens = pluralize(usage.input_tokens + usage.output_tokens, "token")
        cost = f", ${usage.cost:.4f}" if usage.cost else ""
        yield f"Today the model had {calls} ({usage.failed} failed): {tokens}{cost}"
    yield from (f"! {problem}" for problem in health.problems)


def _name_missing(item: MissingItem) -> str:
    """Name something that is missing by its ref and the start of its title."""
    return item.path if item.ref == item.path else f'{item.ref} "{shorten_line(item.title, 40)}"'


def _format_other_projects(projects: Sequence[ProjectSummary]) -> list[str]:
    """Return the projects' summaries as indented lines, cut short if there are many."""
    lines = [f"  {line}" for project in projects for line in format_project_lines(project)]
    if len(lines) > _MAX_OTHER_PROJECT_LINES:
        lines[_MAX_OTHER_PROJECT_LINES:] = ["  … `backstory projects` lists them all"]
    return lines
