"""Format tasks, captures, the board, and the result of ingesting a plan."""

from __future__ import annotations

import re
import shlex
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import TYPE_CHECKING

from backstory.core.errors import join_names
from backstory.core.text import pluralize, shorten_line
from backstory.render import style
from backstory.tasks.entries import FINISHED_STATES
from backstory.tasks.fields import Kind
from backstory.tasks.ids import shorten_id
from backstory.tasks.model import Capture, Task, TaskEvent, describe_dates, labelled_items

if TYPE_CHECKING:
    from backstory.api.tasks import FinishResult
    from backstory.tasks.plans.ingest import IngestedPlan, PlanIngestResult
    from backstory.tasks.queries import TaskDetails, TaskListing


UNCONFIRMED_NOTE = "guessed from the folder's name, not confirmed"
_MAX_ROW_TAGS = 5
_MAX_ROW_DEPENDENCIES = 4
_MAX_HISTORY_EVENTS = 30
_MAX_UNBLOCKED_TASKS = 20
_MAX_INGEST_ROWS = 60  # in each section of the report
_MERMAID_STYLES = {
    "in_progress": "fill:#fff3bf,color:#000",
    "ready": "fill:#d0ebff,color:#000",
    "waiting": "fill:#f8f9fa,color:#000",
    "blocked": "fill:#ffc9c9,color:#000",
    "done": "fill:#d3f9d8,color:#000",
    "cancelled": "fill:#dee2e6,color:#666",
}


def format_id_and_title(entry: Task | Capture) -> str:
    """Return a task's or capture's short id and its title, shortened to one line."""
    return f"{shorten_id(entry.id)} {shorten_line(entry.title, 100)}"


def format_project_title(name: str, is_confirmed: bool) -> str:
    """Format a project's name in bold, with a note if the name is only a guess."""
    return style.bold(name) + ("" if is_confirmed else f" ({UNCONFIRMED_NOTE})")


def format_section_lines(heading: str, lines: Sequence[str]) -> Iterator[str]:
    """Yield a blank line, a bold heading and the lines, or nothing if there are no lines."""
    if lines:
        yield f"\n{style.bold(heading)}"
        yield from lines


def format_task_row(task: Task, *, with_state: bool = False) -> str:
    """Format a task as one line of a list: its id, its title and a few details."""
    details = [task.priority] if task.priority != "medium" else []
    details += _format_row_tags(task.tags)
    if task.state not in FINISHED_STATES:
        details += describe_dates(task)
    if task.archived:
        details.append("archived")
    if task.waiting_on:
        ids = ", ".join(map(shorten_id, task.waiting_on[:_MAX_ROW_DEPENDENCIES]))
        omitted = len(task.waiting_on[_MAX_ROW_DEPENDENCIES:])
        details.append(f"waits for {ids} and {omitted} more" if omitted else f"waits for {ids}")
    if task.blocked_reason:
        details.append(f"because: {shorten_line(task.blocked_reason, 80)}")
    if task.claimed_by:
        details.append(f"held by {shorten_line(task.claimed_by, 40)}")
    if task.evidence in ("observed", "claimed"):
        details.append(task.evidence)
    state = f"{task.state:<9} " if with_state else ""
    title = shorten_line(task.title, 80) + _format_progress(task)
    return f"  {shorten_id(task.id)}  {state}{title}  {style.dim(' · '.join(details))}".rstrip()


def format_event_row(event: TaskEvent, *, with_subject: bool) -> str:
    """Format an event of the task log as one line, naming its subject or else its step."""
    time = style.format_time(event.time) if event.time else ""
    details = [event.subject if with_subject else event.step, event.detail]
    text = shorten_line(": ".join(filter(None, details)), 100)
    return f"  {style.dim(time)}  {event.event}  {text}".rstrip()


def format_evidence(task: Task) -> str:
    """Say how a finished task was verified: the check that passed, or why none was observed."""
    source = f" ({task.observed_in})" if task.observed_in else ""
    if task.observed:
        return f"observed: `{task.observed}` passed after the last edit{source}"
    if task.not_observed:
        return f"{task.evidence}: {task.not_observed.removesuffix('.')}{source}"
    return task.evidence


def format_task_lines(details: TaskDetails) -> Iterator[str]:
    """Yield the full view of a task: its heading, fields, notes and sections."""
    task = details.task
    yield style.bold(task.title)
    basics = [task.ref, task.project, task.state, task.priority, task.type]
    tags = [f"#{tag}" for tag in task.tags]
    claim = f"held by {task.claimed_by}" if task.claimed_by else ""
    yield style.dim(style.join_details(*basics, *tags, claim, "archived" if task.archived else ""))
    dependencies = [
        shorten_id(id) + (" (open)" if id in task.waiting_on else "") for id in task.depends_on
    ]
    properties = labelled_items(task, Kind.PROPERTY)
    for label, value in (
        ("Blocked", task.blocked_reason if task.blocked_reason != task.notes else ""),
        ("Dates", ", ".join(describe_dates(task))),
        ("Depends on", ", ".join(dependencies)),
        ("From", ", ".join(filter(None, [task.plan, task.phase]))),
        *((label, ", ".join(items)) for label, items in properties.items()),
        ("Verification", ". ".join(filter(None, [format_evidence(task), task.verification]))),
        ("Commits", ", ".join(task.commits)),
    ):
        if value:
            yield f"{label}: {value}"
    if task.notes:
        yield f"\n{task.notes}"
    for heading, lines in _list_task_sections(details):
        yield from format_section_lines(heading, lines)


def format_task_steps(task: Task) -> str:
    """Format a task's title and its steps, with a hint once every step is finished."""
    from backstory.context.work_package import format_step_bullet

    title = style.bold(format_id_and_title(task)) + _format_progress(task)
    lines = [f"{title}  {style.dim(f'{task.state} · {task.project}')}"]
    lines += map(format_step_bullet, task.steps)
    is_open = task.state not in FINISHED_STATES
    if not task.steps:
        lines.append("It has no steps. `step add` adds one.")
    elif is_open and all(step.state in FINISHED_STATES for step in task.steps):
        command = f"backstory done {shlex.quote(shorten_id(task.id))}"
        lines.append(f"Every step is finished. `{command}` closes the task.")
    return "\n".join(lines)


def format_task_done(result: FinishResult, decisions: int) -> str:
    """Report a finished task: what was recorded, how it was verified, and what it unblocked."""
    task = result.task
    counts = {
        "file": len(task.changed_files),
        "commit": len(task.commits),
        "decision": decisions,
        "fact": len(result.facts),
    }
    headline = f"Done: {format_id_and_title(task)}"
    if recorded := [pluralize(count, noun) for noun, count in counts.items() if count]:
        headline += f" ({', '.join(recorded)})"
    verification = f"Verification: {format_evidence(task)}"
    return "\n".join([headline, verification, *_format_unblocked(result.unblocked)])


def format_task_cancelled(result: FinishResult) -> str:
    """Report a cancelled task, and the tasks that it unblocked."""
    headline = f"Cancelled: {format_id_and_title(result.task)}"
    return "\n".join([headline, *_format_unblocked(result.unblocked)])


def format_capture_row(capture: Capture) -> str:
    """Format a capture as one line of a list: its id, type, title, date and tags."""
    title = shorten_line(capture.body if capture.type == "journal" else capture.title, 80)
    details = [f"{capture.created:%Y-%m-%d}"] if capture.created else []
    details += _format_row_tags(capture.tags)
    if capture.superseded_by:
        details.append(f"superseded by {shorten_id(capture.superseded_by)}")
    row = f"  {shorten_id(capture.id)}  {capture.type:<8}  {title}"
    return f"{row}  {style.dim(' · '.join(details))}".rstrip()


def format_capture_lines(capture: Capture, stale_warning: str) -> Iterator[str]:
    """Yield the full view of a capture: its title, its details, where it was said, and its body."""
    details = [capture.ref, capture.project, capture.type, capture.author]
    if capture.created:
        details.append(style.format_time(capture.created))
    details += [f"#{tag}" for tag in capture.tags]
    if capture.task:
        details.append(f"from task:{shorten_id(capture.task)}")
    if capture.archived:
        replacement = capture.superseded_by
        details.append(f"superseded by {replacement}" if replacement else "archived")
    yield style.bold(capture.title)
    yield style.dim(style.join_details(*details))
    if command := style.format_show_command(capture.origin_session, capture.origin_turn):
        yield f"Conversation: {command}"
    if stale_warning:
        yield f"Take care: {stale_warning}"
    if capture.body:
        yield f"\n{capture.body}"


def format_captured_heading(entry: Task | Capture) -> str:
    """Say where a new entry was saved: in its project, or in the journal."""
    in_journal = isinstance(entry, Capture) and entry.type.startswith("journal")
    return f"Captured in {'the journal' if in_journal else entry.project}:"


def format_board_lines(listing: TaskListing, by_level: bool) -> Iterator[str]:
    """Yield the board as a list, with its tasks grouped by status or by dependency level."""
    tasks_by_id = {task.id: task for task in listing.tasks}
    tasks = [tasks_by_id[id] for id in listing.order]

    def group_heading(task: Task) -> str:
        if not by_level:
            return task.status.replace("_", " ").capitalize()
        level = listing.levels[task.id]
        return "In or behind a cycle" if level is None else f"Level {level}"

    if by_level:  # A task in or behind a cycle has no level, and comes last.
        tasks.sort(key=lambda task: (listing.levels[task.id] is None, listing.levels[task.id]))
    title = format_project_title(listing.project, listing.confirmed)
    yield f"{title}: {pluralize(listing.total, 'task')}"
    for heading, group in groupby(tasks, group_heading):
        rows = [format_task_row(task, with_state=by_level) for task in group]
        yield from format_section_lines(heading, rows)
    if overflow := _format_board_overflow(listing):
        yield f"\n{overflow}"


def format_mermaid_lines(listing: TaskListing) -> Iterator[str]:
    """Yield the board as a Mermaid flowchart.

    Nodes are numbered and punctuation is written as entities, so that no title is read as syntax.
    """
    nodes = {task.id: f"t{number}" for number, task in enumerate(listing.tasks, 1)}
    yield "flowchart TD"
    for task in listing.tasks:
        title = shorten_line(task.title, 60)
        label = re.sub(r"[^\w ,.…'/?!-]", lambda match: f"#{ord(match[0])};", title)
        yield f'    {nodes[task.id]}["{label or " "}"]:::{task.status}'
    for task in listing.tasks:
        for dependency in task.depends_on:
            if dependency in nodes:
                yield f"    {nodes[dependency]} --> {nodes[task.id]}"
    for status in dict.fromkeys(task.status for task in listing.tasks):
        yield f"    classDef {status} {_MERMAID_STYLES[status]}"
    if overflow := _format_board_overflow(listing):
        yield f"    %% {overflow}"


def format_ingest_lines(result: PlanIngestResult, prune: bool) -> Iterator[str]:
    """Yield the report of ingesting a plan: the changed and dropped tasks, and warnings."""
    changes = Counter(result.changes.values())
    counts = ", ".join(f"{count:,} {change}" for change, count in changes.items())
    yield (
        f"{style.bold(result.project)}: {pluralize(len(result.tasks), 'task')} on "
        f"{pluralize(result.levels, 'dependency level')} ({counts})"
    )
    if result.dry_run:  # The ids of new tasks would be of no use, so the tasks are numbered.
        labels = {task.id: str(number) for number, task in enumerate(result.tasks, 1)}
        tasks = result.tasks
    else:
        labels = {task.id: shorten_id(task.id) for task in result.tasks}
        tasks = [task for task in result.tasks if result.changes[task.id] != "unchanged"]
    for task in tasks[:_MAX_INGEST_ROWS]:
        yield _format_ingested_row(task, result.changes[task.id], labels)
    yield from style.format_overflow_lines(len(tasks) - _MAX_INGEST_ROWS)
    outcome = "cancelled" if prune else "left open; --prune cancels them"
    dropped = [format_task_row(task) for task in result.dropped[:_MAX_INGEST_ROWS]]
    yield from format_section_lines(f"No longer in the plan ({outcome})", dropped)
    warnings = [f"  {warning}" for warning in result.warnings[:_MAX_INGEST_ROWS]]
    yield from format_section_lines("Warnings", warnings)
    yield from style.format_overflow_lines(len(result.warnings) - _MAX_INGEST_ROWS)
    yield ""
    yield from _describe_readings(result.plans)
    if result.skipped:
        yield f"Left out, as prose: {join_names(result.skipped)}"
    if result.dry_run:
        yield "\nThis was a preview. Nothing was written."


def _format_row_tags(tags: Sequence[str]) -> list[str]:
    """Return the first few tags, shortened and each with a `#`."""
    return [f"#{shorten_line(tag, 30)}" for tag in tags[:_MAX_ROW_TAGS]]


def _format_progress(task: Task) -> str:
    """Return a suffix such as " [2/5]" for a task that has steps, and otherwise ""."""
    return f" [{task.progress}]" if task.progress else ""


def _list_task_sections(details: TaskDetails) -> Iterator[tuple[str, Sequence[str]]]:
    """Yield the heading and lines of each section of a task's full view, empty ones too."""
    from backstory.context.attempts import format_attempt
    from backstory.context.work_package import format_bullets, format_step_bullet

    task = details.task
    steps = (
        f"{format_step_bullet(step)}\n{textwrap.indent(step.notes, '  ')}" for step in task.steps
    )
    yield f"Steps [{task.progress}]", [step.rstrip() for step in steps]
    for label, items in labelled_items(task, Kind.PROPERTY_LIST, Kind.BODY_LIST).items():
        yield label, format_bullets(items)
    yield "Outcome", format_bullets(task.outcome)
    yield "Changed", format_bullets(task.changed_files)
    decisions = [f"{decision.title} ({decision.ref})" for decision in details.decisions]
    yield "Decisions", format_bullets(decisions)
    yield "Attempts", [*map(format_attempt, details.attempts)]
    yield from details.related.items()
    events = details.history[-_MAX_HISTORY_EVENTS:]
    omitted = len(details.history) - len(events)
    rows = [textwrap.dedent(format_event_row(event, with_subject=False)) for event in events]
    yield f"History, less {omitted} earlier" if omitted else "History", rows


def _format_unblocked(tasks: Sequence[Task]) -> list[str]:
    """Return the "Unblocked:" section for these tasks, or nothing if there are none."""
    if not tasks:
        return []
    overflow = style.format_overflow_lines(len(tasks) - _MAX_UNBLOCKED_TASKS)
    return ["Unblocked:", *map(format_task_row, tasks[:_MAX_UNBLOCKED_TASKS]), *overflow]


def _format_board_overflow(listing: TaskListing) -> str:
    """Say how many tasks the listing leaves out, or return "" if it has them all."""
    omitted = listing.total - len(listing.tasks)
    return f"… and {omitted:,} more. Use a filter, --limit or --all." if omitted else ""


def _describe_readings(plans: Sequence[IngestedPlan]) -> Iterator[str]:
    """Yield how plans were read: a line for each known format, and one for each guess."""
    for format, count in Counter(plan.format for plan in plans if plan.format).items():
        yield f"Read as {format}" + (f": {pluralize(count, 'file')}" if len(plans) > 1 else "")
    for plan in [plan for plan in plans if not plan.format][:_MAX_INGEST_ROWS]:
        place = f" in {plan.source}" if len(plans) > 1 else ""
        yield f"Taken for tasks{place}, as a guess: {shorten_line(plan.taken, 200)}"


def _format_ingested_row(task: Task, change: str, labels: dict[str, str]) -> str:
    """Format a plan's task as one line. `labels` maps task ids to how the report names them."""
    details = [task.priority] if task.priority != "medium" else []
    if task.state != "TODO":
        details.append(task.state)
    if task.files:
        details.append(pluralize(len(task.files), "file"))
    if task.criteria:
        details.append(f"{len(task.criteria)} to accept")
    if dependencies := join_names([labels.get(id, shorten_id(id)) for id in task.depends_on]):
        details.append(f"after {dependencies}")
    row = f"  {labels[task.id]:>3}  {change:<9} {shorten_line(task.title, 80)}"
    return f"{row}  {style.dim(' · '.join(details))}".rstrip()
