"""Tasks and captures."""

import re
import shlex
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

from backstory.api.tasks import FinishResult
from backstory.context.attempts import format_attempt
from backstory.context.work_package import format_bullets, format_step_bullet
from backstory.core.errors import join_names
from backstory.core.text import pluralize, shorten_line
from backstory.render import style
from backstory.tasks.entries import FINISHED_STATES
from backstory.tasks.fields import Kind
from backstory.tasks.ids import shorten_id
from backstory.tasks.model import Capture, Task, TaskEvent, labelled_items
from backstory.tasks.plans.ingest import PlanIngestResult
from backstory.tasks.queries import TaskDetails, TaskListing

UNCONFIRMED_NOTE = "guessed from the folder's name, not confirmed"
_HISTORY_SHOWN = 30


def format_id_and_title(entry: Task | Capture) -> str:
    return f"{shorten_id(entry.id)} {shorten_line(entry.title, 100)}"


def format_project_title(name: str, is_confirmed: bool) -> str:
    return style.bold(name) + ("" if is_confirmed else f" ({UNCONFIRMED_NOTE})")


def format_task_row(task: Task, *, with_state: bool = False) -> str:
    remarks = [task.priority] if task.priority != "medium" else []
    remarks += [f"#{shorten_line(tag, 30)}" for tag in task.tags[:5]]
    if task.waiting_on:
        more = f" and {len(task.waiting_on) - 4} more" if len(task.waiting_on) > 4 else ""
        remarks.append(f"waits for {', '.join(map(shorten_id, task.waiting_on[:4]))}{more}")
    remarks += [f"because: {shorten_line(task.blocked_reason, 80)}"] if task.blocked_reason else []
    remarks += [f"held by {shorten_line(task.claimed_by, 40)}"] if task.claimed_by else []
    remarks += [task.evidence] * (task.evidence in ("observed", "claimed"))
    state = f"{task.state:<9} " if with_state else ""
    title = shorten_line(task.title, 80) + (f" [{task.progress}]" if task.progress else "")
    return f"  {shorten_id(task.id)}  {state}{title}  {style.dim(' · '.join(remarks))}".rstrip()


def format_status_counts(counts: dict[str, int]) -> str:
    found = [
        f"{number:,} {status.replace('_', ' ')}" for status, number in counts.items() if number
    ]
    return ", ".join(found) or "no tasks"


def format_event_row(event: TaskEvent, *, with_subject: bool) -> str:
    time = style.format_time(event.time) if event.time else ""
    about = [event.subject if with_subject else event.step, event.detail]
    text = shorten_line(": ".join(filter(None, about)), 100)
    return f"  {style.dim(time)}  {event.event}  {text}".rstrip()


def format_evidence(task: Task) -> str:
    """For a task that is done."""
    where = f" ({task.observed_in})" * bool(task.observed_in)
    if task.observed:
        return f"observed: `{task.observed}` passed after the last edit{where}"
    return task.evidence + f": {task.not_observed.removesuffix('.')}{where}" * bool(
        task.not_observed
    )


def format_capture_lines(capture: Capture, stale_warning: str) -> Iterator[str]:
    about = [capture.ref, capture.project, capture.type, capture.author]
    about += [style.format_time(capture.created)] if capture.created else []
    about += [f"#{tag}" for tag in capture.tags]
    about += [f"from task:{shorten_id(capture.task)}"] if capture.task else []
    if capture.archived:
        about.append(
            f"superseded by {capture.superseded_by}" if capture.superseded_by else "archived"
        )
    yield style.bold(capture.title)
    yield style.dim(" · ".join(filter(None, about)))
    told = {
        "Conversation": style.format_show_command(capture.origin_session, capture.origin_turn),
        "Take care": stale_warning,
    }
    yield from (f"{label}: {text}" for label, text in told.items() if text)
    if capture.body:
        yield f"\n{capture.body}"


def format_task_lines(details: TaskDetails) -> Iterator[str]:
    task = details.task
    about = [task.ref, task.project, task.state, task.priority, task.type]
    about += [
        *(f"#{tag}" for tag in task.tags),
        (task.claimed_by and f"held by {task.claimed_by}") or "",
    ]
    yield style.bold(task.title)
    yield style.dim(" · ".join(filter(None, about)))
    waits = [
        shorten_id(id) + (" (open)" if id in task.waiting_on else "") for id in task.depends_on
    ]
    properties = labelled_items(task, Kind.PROPERTY)
    for label, value in (
        ("Blocked", task.blocked_reason if task.blocked_reason != task.notes else ""),
        ("Depends on", ", ".join(waits)),
        ("From", ", ".join(filter(None, [task.plan, task.phase]))),
        *((label, ", ".join(items)) for label, items in properties.items()),
        ("Verification", ". ".join(filter(None, [format_evidence(task), task.verification]))),
        ("Commits", ", ".join(task.commits)),
    ):
        if value:
            yield f"{label}: {value}"
    if task.notes:
        yield f"\n{task.notes}"
    history = details.history[-_HISTORY_SHOWN:]
    earlier = len(details.history) - len(history)
    yield from format_section_lines(
        f"Steps [{task.progress}]", [format_step_bullet(step) for step in task.steps]
    )
    for label, items in labelled_items(task, Kind.PROPERTY_LIST, Kind.BODY_LIST).items():
        yield from format_section_lines(label, format_bullets(items))
    yield from format_section_lines("Outcome", format_bullets(task.outcome))
    yield from format_section_lines("Changed", format_bullets(task.changed_files))
    yield from format_section_lines(
        "Decisions", format_bullets(f"{one.title} ({one.ref})" for one in details.decisions)
    )
    yield from format_section_lines("Attempts", [*map(format_attempt, details.attempts)])
    for heading, lines in details.related.items():
        yield from format_section_lines(heading, lines)
    yield from format_section_lines(
        f"History, less {earlier} earlier" if earlier else "History",
        [textwrap.dedent(format_event_row(event, with_subject=False)) for event in history],
    )


def format_section_lines(heading: str, lines: Sequence[str]) -> Iterator[str]:
    if lines:
        yield f"\n{style.bold(heading)}"
        yield from lines


def format_task_steps(task: Task) -> str:
    title = style.bold(format_id_and_title(task)) + (f" [{task.progress}]" if task.progress else "")
    lines = [format_step_bullet(step) for step in task.steps] or [
        "It has no steps. `step add` adds one."
    ]
    if (
        task.steps
        and task.state not in FINISHED_STATES
        and all(s.state in FINISHED_STATES for s in task.steps)
    ):
        done = f"backstory done {shlex.quote(shorten_id(task.id))}"
        lines.append(f"Every step is finished. `{done}` closes the task.")
    return "\n".join([f"{title}  {style.dim(f'{task.state} · {task.project}')}", *lines])


def format_capture_row(capture: Capture) -> str:
    title = capture.body if capture.type == "journal" else capture.title
    remarks = [f"{capture.created:%Y-%m-%d}"] if capture.created else []
    remarks += [f"#{shorten_line(tag, 30)}" for tag in capture.tags[:5]]
    remarks += (
        [f"superseded by {shorten_id(capture.superseded_by)}"] if capture.superseded_by else []
    )
    about = style.dim(" · ".join(remarks))
    return f"  {shorten_id(capture.id)}  {capture.type:<8}  {shorten_line(title, 80)}  {about}".rstrip()


def format_captured_heading(made: Task | Capture) -> str:
    is_of_journal = isinstance(made, Capture) and made.type.startswith("journal")
    return f"Captured in {'the journal' if is_of_journal else made.project}:"


# The board, as a list or a flowchart.


_STYLES = {
    "in_progress": "fill:#fff3bf,color:#000",
    "ready": "fill:#d0ebff,color:#000",
    "waiting": "fill:#f8f9fa,color:#000",
    "blocked": "fill:#ffc9c9,color:#000",
    "done": "fill:#d3f9d8,color:#000",
    "cancelled": "fill:#dee2e6,color:#666",
}


def _rest(listing: TaskListing) -> str:
    rest = listing.total - len(listing.tasks)
    return f"… and {rest:,} more. Use a filter, --limit or --all." if rest else ""


def format_board_lines(listing: TaskListing, by_level: bool) -> Iterator[str]:
    by_id = {task.id: task for task in listing.tasks}
    tasks = [by_id[id] for id in listing.order]

    def heading(task: Task) -> str:
        if not by_level:
            return task.status.replace("_", " ").capitalize()
        level = listing.levels[task.id]
        return "In or behind a cycle" if level is None else f"Level {level}"

    if by_level:
        tasks.sort(key=lambda task: ((level := listing.levels[task.id]) is None, level))
    yield f"{format_project_title(listing.project, listing.confirmed)}: {pluralize(listing.total, 'task')}"
    for title, same in groupby(tasks, heading):
        yield from format_section_lines(
            title, [format_task_row(task, with_state=by_level) for task in same]
        )
    if rest := _rest(listing):
        yield f"\n{rest}"


def format_mermaid_lines(listing: TaskListing) -> Iterator[str]:
    """Nodes are numbered and signs are written as entities, so that no title is read as syntax."""
    nodes = {task.id: f"t{number}" for number, task in enumerate(listing.tasks, 1)}
    yield "flowchart TD"
    for task in listing.tasks:
        label = re.sub(
            r"[^\w ,.…'/?!-]", lambda sign: f"#{ord(sign[0])};", shorten_line(task.title, 60)
        )
        yield f'    {nodes[task.id]}["{label or " "}"]:::{task.status}'
    for task in listing.tasks:
        yield from (
            f"    {nodes[id]} --> {nodes[task.id]}" for id in task.depends_on if id in nodes
        )
    for status in dict.fromkeys(task.status for task in listing.tasks):
        yield f"    classDef {status} {_STYLES[status]}"
    if rest := _rest(listing):
        yield f"    %% {rest}"


# A task that has been finished, and what that freed.


_UNBLOCKED_SHOWN = 20


def format_task_done(finished: FinishResult, decisions: int) -> str:
    one = finished.task
    counts = {"file": len(one.changed_files), "commit": len(one.commits), "decision": decisions}
    counts["fact"] = len(finished.facts)
    recorded = [pluralize(number, noun) for noun, number in counts.items() if number]
    about = f" ({', '.join(recorded)})" * bool(recorded)
    return _finished_text(
        finished, f"Done: {format_id_and_title(one)}{about}\nVerification: {format_evidence(one)}"
    )


def format_task_cancelled(finished: FinishResult) -> str:
    return _finished_text(finished, f"Cancelled: {format_id_and_title(finished.task)}")


def _finished_text(finished: FinishResult, headline: str) -> str:
    freed = finished.unblocked
    lines = [
        headline,
        *["Unblocked:"] * bool(freed),
        *map(format_task_row, freed[:_UNBLOCKED_SHOWN]),
    ]
    return "\n".join(lines + style.format_overflow_lines(len(freed) - _UNBLOCKED_SHOWN))


# What became of a plan.


_SHOWN = 60


def format_ingest_lines(result: PlanIngestResult, prune: bool) -> Iterator[str]:
    counts = ", ".join(f"{n:,} {what}" for what, n in Counter(result.changes.values()).items())
    yield (
        f"{style.bold(result.project)}: {pluralize(len(result.tasks), 'task')} on "
        f"{pluralize(result.levels, 'dependency level')} ({counts})"
    )
    # In a preview, the ids of new tasks would be of no use.
    names = {
        t.id: str(n) if result.dry_run else shorten_id(t.id) for n, t in enumerate(result.tasks, 1)
    }
    changed = [
        task for task in result.tasks if result.dry_run or result.changes[task.id] != "unchanged"
    ]
    for task in changed[:_SHOWN]:
        after = join_names([names.get(id, shorten_id(id)) for id in task.depends_on])
        remarks = [task.priority] if task.priority != "medium" else []
        remarks += [task.state] if task.state != "TODO" else []
        remarks += [pluralize(len(task.files), "file")] if task.files else []
        remarks += [f"{len(task.criteria)} to accept"] if task.criteria else []
        remarks += [f"after {after}"] if after else []
        title, about = shorten_line(task.title, 80), style.dim(" · ".join(remarks))
        yield f"  {names[task.id]:>3}  {result.changes[task.id]:<9} {title}  {about}".rstrip()
    yield from style.format_overflow_lines(len(changed) - _SHOWN)
    fate = "cancelled" if prune else "left open; --prune cancels them"
    yield from format_section_lines(
        f"No longer in the plan ({fate})", [*map(format_task_row, result.dropped[:_SHOWN])]
    )
    yield from format_section_lines(
        "Warnings", [f"  {warning}" for warning in result.warnings[:_SHOWN]]
    )
    if result.skipped:
        yield f"\nRead as prose: {join_names(result.skipped)}"
    if result.dry_run:
        yield "\nThis was a preview. Nothing was written."
