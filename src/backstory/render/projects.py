"""Projects, and which one is current."""

from collections.abc import Iterator, Sequence

from backstory.actions.orienting import MIN_RIVAL_SCORE
from backstory.actions.projects import (
    CorrectProjectResult,
    CurrentProject,
    OrientResult,
    ProjectSummary,
)
from backstory.base.text import shorten_line
from backstory.render import style
from backstory.render.work import (
    UNCONFIRMED_NOTE,
    format_id_and_title,
    format_project_title,
    format_section_lines,
    format_status_counts,
    format_task_row,
)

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
