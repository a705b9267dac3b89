"""Tasks and captures."""

import shlex
import textwrap
from collections.abc import Iterator, Sequence

from backstory.actions.boards import TaskDetails
from backstory.base.text import one_line
from backstory.context.attempt import attempt_text
from backstory.context.package import bullets, step_line
from backstory.render import style
from backstory.work.fields import Kind
from backstory.work.ids import short
from backstory.work.views import Capture, Event, Task, labelled_items
from backstory.work.vocabulary import FINISHED

UNCONFIRMED = "guessed from the folder's name, not confirmed"
_HISTORY_SHOWN = 30


def named(entry: Task | Capture) -> str:
    return f"{short(entry.id)} {one_line(entry.title, 100)}"


def project_title(name: str, is_confirmed: bool) -> str:
    return style.bold(name) + ("" if is_confirmed else f" ({UNCONFIRMED})")


def task_line(task: Task, *, with_state: bool = False) -> str:
    remarks = [task.priority] if task.priority != "medium" else []
    remarks += [f"#{one_line(tag, 30)}" for tag in task.tags[:5]]
    if task.waiting_on:
        more = f" and {len(task.waiting_on) - 4} more" if len(task.waiting_on) > 4 else ""
        remarks.append(f"waits for {', '.join(map(short, task.waiting_on[:4]))}{more}")
    remarks += [f"because: {one_line(task.blocked_reason, 80)}"] if task.blocked_reason else []
    remarks += [f"held by {one_line(task.claimed_by, 40)}"] if task.claimed_by else []
    remarks += [task.evidence] * (task.evidence in ("observed", "claimed"))
    state = f"{task.state:<9} " if with_state else ""
    title = one_line(task.title, 80) + (f" [{task.progress}]" if task.progress else "")
    return f"  {short(task.id)}  {state}{title}  {style.dim(' · '.join(remarks))}".rstrip()


def counts_line(counts: dict[str, int]) -> str:
    found = [
        f"{number:,} {status.replace('_', ' ')}" for status, number in counts.items() if number
    ]
    return ", ".join(found) or "no tasks"


def event_line(event: Event, *, with_subject: bool) -> str:
    time = style.when(event.time) if event.time else ""
    about = [event.subject if with_subject else event.step, event.detail]
    text = one_line(": ".join(filter(None, about)), 100)
    return f"  {style.dim(time)}  {event.event}  {text}".rstrip()


def evidence_line(task: Task) -> str:
    """For a task that is done."""
    where = f" ({task.observed_in})" * bool(task.observed_in)
    if task.observed:
        return f"observed: `{task.observed}` passed after the last edit{where}"
    return task.evidence + f": {task.not_observed.removesuffix('.')}{where}" * bool(
        task.not_observed
    )


def capture_lines(capture: Capture, change: str) -> Iterator[str]:
    about = [capture.ref, capture.project, capture.type, capture.author]
    about += [style.when(capture.created)] if capture.created else []
    about += [f"#{tag}" for tag in capture.tags]
    about += [f"from task:{short(capture.task)}"] if capture.task else []
    if capture.archived:
        about.append(
            f"superseded by {capture.superseded_by}" if capture.superseded_by else "archived"
        )
    yield style.bold(capture.title)
    yield style.dim(" · ".join(filter(None, about)))
    told = {
        "Conversation": style.origin_line(capture.origin_session, capture.origin_turn),
        "Take care": change,
    }
    yield from (f"{label}: {text}" for label, text in told.items() if text)
    if capture.body:
        yield f"\n{capture.body}"


def task_lines(details: TaskDetails) -> Iterator[str]:
    task = details.task
    about = [task.ref, task.project, task.state, task.priority, task.type]
    about += [
        *(f"#{tag}" for tag in task.tags),
        (task.claimed_by and f"held by {task.claimed_by}") or "",
    ]
    yield style.bold(task.title)
    yield style.dim(" · ".join(filter(None, about)))
    waits = [short(id) + (" (open)" if id in task.waiting_on else "") for id in task.depends_on]
    properties = labelled_items(task, Kind.PROPERTY)
    for label, value in (
        ("Blocked", task.blocked_reason if task.blocked_reason != task.notes else ""),
        ("Depends on", ", ".join(waits)),
        ("From", ", ".join(filter(None, [task.plan, task.phase]))),
        *((label, ", ".join(items)) for label, items in properties.items()),
        ("Verification", ". ".join(filter(None, [evidence_line(task), task.verification]))),
        ("Commits", ", ".join(task.commits)),
    ):
        if value:
            yield f"{label}: {value}"
    if task.notes:
        yield f"\n{task.notes}"
    history = details.history[-_HISTORY_SHOWN:]
    earlier = len(details.history) - len(history)
    yield from section(f"Steps [{task.progress}]", [step_line(step) for step in task.steps])
    for label, items in labelled_items(task, Kind.PROPERTY_LIST, Kind.BODY_LIST).items():
        yield from section(label, bullets(items))
    yield from section("Outcome", bullets(task.outcome))
    yield from section("Changed", bullets(task.changed_files))
    yield from section(
        "Decisions", bullets(f"{one.title} ({one.ref})" for one in details.decisions)
    )
    yield from section("Attempts", [*map(attempt_text, details.attempts)])
    for heading, lines in details.related.items():
        yield from section(heading, lines)
    yield from section(
        f"History, less {earlier} earlier" if earlier else "History",
        [textwrap.dedent(event_line(event, with_subject=False)) for event in history],
    )


def section(heading: str, lines: Sequence[str]) -> Iterator[str]:
    if lines:
        yield f"\n{style.bold(heading)}"
        yield from lines


def plan_text(task: Task) -> str:
    title = style.bold(named(task)) + (f" [{task.progress}]" if task.progress else "")
    lines = [step_line(step) for step in task.steps] or ["It has no steps. `step add` adds one."]
    if task.steps and task.state not in FINISHED and all(s.state in FINISHED for s in task.steps):
        done = f"backstory done {shlex.quote(short(task.id))}"
        lines.append(f"Every step is finished. `{done}` closes the task.")
    return "\n".join([f"{title}  {style.dim(f'{task.state} · {task.project}')}", *lines])


def capture_line(capture: Capture) -> str:
    title = capture.body if capture.type == "journal" else capture.title
    remarks = [f"{capture.created:%Y-%m-%d}"] if capture.created else []
    remarks += [f"#{one_line(tag, 30)}" for tag in capture.tags[:5]]
    remarks += [f"superseded by {short(capture.superseded_by)}"] if capture.superseded_by else []
    about = style.dim(" · ".join(remarks))
    return f"  {short(capture.id)}  {capture.type:<8}  {one_line(title, 80)}  {about}".rstrip()


def captured_in(made: Task | Capture) -> str:
    is_of_journal = isinstance(made, Capture) and made.type.startswith("journal")
    return f"Captured in {'the journal' if is_of_journal else made.project}:"
