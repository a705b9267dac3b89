"""Where the work stands."""

from collections.abc import Iterator, Sequence

from backstory.api.orient import MIN_RIVAL_SCORE
from backstory.api.projects import (
    CorrectProjectResult,
    CurrentProject,
    OrientResult,
    ProjectSummary,
)
from backstory.api.status import MemoryHealth, Status
from backstory.core.text import pluralize, shorten_line
from backstory.render import style
from backstory.render.tasks import (
    UNCONFIRMED_NOTE,
    format_event_row,
    format_id_and_title,
    format_project_title,
    format_section_lines,
    format_status_counts,
    format_task_row,
)
from backstory.tasks.ids import shorten_id
from backstory.tasks.model import Task

# Projects, and which one is current.


_SOURCES = {
    "explicit": "from --project",
    "session": "selected for this session",
    "environment": "from the environment",
    "alias": "by an alias",
    "git": "from the git repository",
    "folder": f"low confidence: {UNCONFIRMED_NOTE}",
}


def format_current_project(current: CurrentProject) -> str:
    return f"{style.bold(current.project)} ({_SOURCES[current.source]})"


def format_project_and_file(current: CurrentProject) -> str:
    return f"{format_current_project(current)}\n{current.file}{' (not made yet)' * (not current.exists)}"


def format_project_correction(corrected: CorrectProjectResult) -> str:
    moved = [f"Moved here: {format_id_and_title(task)}" for task in corrected.moved]
    return "\n".join([format_current_project(corrected.current), *moved])


def format_orientation(found: OrientResult) -> str:
    lines = [format_current_project(current := found.current)]
    others = found.candidates
    if current.confirmed:
        others = [
            one for one in others if one.project != current.project and one.score >= MIN_RIVAL_SCORE
        ]
    if found.persisted:
        lines.append(f"Because {' and '.join(found.candidates[0].reasons)}.")
    elif not current.confirmed:
        lines.append("No one project fits, so none was selected. `backstory use NAME` selects one.")
    lines += format_section_lines(
        "Also possible (`backstory correct-project NAME`)" if current.confirmed else "Possible",
        [f"  {one.project}: {'; '.join(one.reasons)}" for one in others],
    )
    return "\n".join(lines)


def format_project_lines(project: ProjectSummary) -> Iterator[str]:
    standing = project.problem or format_status_counts(project.counts)
    about = style.dim(shorten_line(project.description, 60))
    yield f"{format_project_title(project.name, project.confirmed)}: {standing}  {about}".rstrip()
    yield from (format_task_row(task, with_state=True) for task in project.tasks)
    finished = sum(project.counts.get(status, 0) for status in ("done", "cancelled"))
    if project.tasks and (rest := sum(project.counts.values()) - finished - len(project.tasks)):
        yield f"  … and {rest:,} more open"


def format_projects(found: Sequence[ProjectSummary]) -> str:
    lines = [line for project in found for line in format_project_lines(project)]
    return "\n".join(lines) or (
        "No project has tasks, captures or facts yet. `backstory add` starts one, and "
        "`backstory stats` lists those that have sessions."
    )


_PROJECTS_SHOWN = 15


def _some(tasks: Sequence[Task], total: int) -> list[str]:
    return [*map(format_task_row, tasks), *style.format_overflow_lines(total - len(tasks))]


def format_status_lines(found: Status) -> Iterator[str]:
    progress = f" · {found.percent_done}% done" if found.total else ""
    yield f"{format_project_title(found.project, found.confirmed)}: {format_status_counts(found.counts)}{progress}"
    stalled = [
        f"  {shorten_id(one.task.id)}  {shorten_line(one.task.title, 60)}: "
        + (f"idle since {style.format_time(one.since)}; {one.reason}" if one.since else one.reason)
        for one in found.stalled
    ]
    if found.idle_since:
        stalled.append(f"  Nothing has changed since {style.format_time(found.idle_since)}.")
    health = found.health
    held = [pluralize(health.decisions, "decision"), pluralize(health.notes, "note")]
    held += [f"{health.inbox:,} in the inbox", f"{health.archived:,} archived"]
    others = [f"  {line}" for one in found.other_projects for line in format_project_lines(one)]
    if len(others) > _PROJECTS_SHOWN:
        others[_PROJECTS_SHOWN:] = ["  … `backstory projects` lists them all"]
    yield from format_section_lines(
        "In progress", _some(found.in_progress, found.counts["in_progress"])
    )
    yield from format_section_lines("Blocked", _some(found.blocked, found.counts["blocked"]))
    yield from format_section_lines("Stalled", stalled)
    if not found.next:
        yield from format_section_lines("Next", [f"  {found.reason}"])
    elif found.next in found.in_progress:
        yield from format_section_lines("Next", [f"  {shorten_id(found.next.id)}, which is above"])
    else:
        yield from format_section_lines("Next", [format_task_row(found.next)])
    yield from format_section_lines(
        "Lately", [format_event_row(one, with_subject=True) for one in found.recent]
    )
    yield from format_section_lines(
        "Decided", [f"  {shorten_id(d.id)}  {shorten_line(d.title, 100)}" for d in found.decisions]
    )
    memory = [", ".join(held), *_fact_lines(health), *(f"! {one}" for one in health.problems)]
    if (digest := found.digest).days or digest.unsaved:
        about = [pluralize(digest.days, "day"), digest.last_day and f"the last {digest.last_day}"]
        about += [f"{pluralize(digest.unsaved, 'session')} not saved yet"] * bool(digest.unsaved)
        memory.insert(1, f"Digest: {', '.join(filter(None, about))}, in {digest.folder}")
    memory += ["! Backstory is off. `backstory on` switches it on."] * (not found.on)
    yield from format_section_lines("Memory", [f"  {line}" for line in memory])
    yield from format_section_lines("Other projects", others)


def _fact_lines(health: MemoryHealth) -> Iterator[str]:
    facts, spent = health.facts, health.model
    if any(facts):
        yield (
            f"{pluralize(facts.active, 'fact')} ({facts.pinned:,} pinned), {facts.retired:,} "
            "retired, "
            f"{pluralize(facts.observations, 'observation')} waiting"
        )
    if facts.to_review:
        yield f"{pluralize(facts.to_review, 'doubt')} for `backstory review`"
    if health.conflicts:
        yield f"{pluralize(health.conflicts, 'conflict')} between machines for `backstory review`"
    if spent.calls:
        tokens = pluralize(spent.input_tokens + spent.output_tokens, "token")
        cost = f", ${spent.cost:.4f}" if spent.cost else ""
        yield (
            f"Today the model had {pluralize(spent.calls, 'call')} ({spent.failed} failed): "
            f"{tokens}{cost}"
        )
