"""Projects, and which one is current."""

from collections.abc import Iterator, Sequence

from backstory.actions.orienting import RIVAL
from backstory.actions.projects import Corrected, Current, Orientation, Project
from backstory.base.text import one_line
from backstory.render import style
from backstory.render.work import UNCONFIRMED, counts_line, named, project_title, section, task_line

_SOURCES = {
    "explicit": "from --project",
    "session": "selected for this session",
    "environment": "from the environment",
    "alias": "by an alias",
    "git": "from the git repository",
    "folder": f"low confidence: {UNCONFIRMED}",
}


def current_line(current: Current) -> str:
    return f"{style.bold(current.project)} ({_SOURCES[current.source]})"


def current_text(current: Current) -> str:
    return f"{current_line(current)}\n{current.file}{' (not made yet)' * (not current.exists)}"


def corrected_text(corrected: Corrected) -> str:
    moved = [f"Moved here: {named(task)}" for task in corrected.moved]
    return "\n".join([current_line(corrected.current), *moved])


def orientation_text(found: Orientation) -> str:
    lines = [current_line(current := found.current)]
    others = found.candidates
    if current.confirmed:
        others = [one for one in others if one.project != current.project and one.score >= RIVAL]
    if found.persisted:
        lines.append(f"Because {' and '.join(found.candidates[0].reasons)}.")
    elif not current.confirmed:
        lines.append("No one project fits, so none was selected. `backstory use NAME` selects one.")
    lines += section(
        "Also possible (`backstory correct-project NAME`)" if current.confirmed else "Possible",
        [f"  {one.project}: {'; '.join(one.reasons)}" for one in others],
    )
    return "\n".join(lines)


def project_lines(project: Project) -> Iterator[str]:
    standing = project.problem or counts_line(project.counts)
    about = style.dim(one_line(project.description, 60))
    yield f"{project_title(project.name, project.confirmed)}: {standing}  {about}".rstrip()
    yield from (task_line(task, with_state=True) for task in project.tasks)
    finished = sum(project.counts.get(status, 0) for status in ("done", "cancelled"))
    if project.tasks and (rest := sum(project.counts.values()) - finished - len(project.tasks)):
        yield f"  … and {rest:,} more open"


def projects_text(found: Sequence[Project]) -> str:
    lines = [line for project in found for line in project_lines(project)]
    return "\n".join(lines) or (
        "No project has tasks, captures or facts yet. `backstory add` starts one, and "
        "`backstory stats` lists those that have sessions."
    )
