"""The board, its graph, and the pages of tasks and captures."""

from starlette.responses import Response

from backstory.actions.library import Backstory
from backstory.actions.paging import page_of
from backstory.base.errors import BadInput
from backstory.web.drawing import draw
from backstory.web.formats import STATUS_NAMES
from backstory.web.visit import Visit
from backstory.work.fields import Kind
from backstory.work.views import labelled_items
from backstory.work.vocabulary import BLOCKED, PRIORITIES

_IN_A_COLUMN, _IN_A_LIST, _IN_A_GRAPH, _EVENTS = 12, 60, 30, 30


def _chosen(visit: Visit) -> tuple[Backstory, str, list[str]]:
    """The project that is asked for, else the one that `ui` was run in, else any with a board."""
    memory, own = visit.memory(), visit.site.current
    names = memory.browse.names().boards
    if own.confirmed or not names:
        names = sorted({*names, own.project}, key=str.casefold)
    project = visit.asked("project") or (own.project if own.project in names else names[0])
    # One that only the environment names cannot be asked for until something is saved in it.
    is_implied = project == own.project and own.source == "environment"
    return memory if is_implied else visit.memory(project), project, names


def board(visit: Visit) -> Response:
    memory, project, projects = _chosen(visit)
    if (status := visit.asked("status")) and status not in STATUS_NAMES:
        raise BadInput(f"Unknown status {status!r}. Choose from {', '.join(STATUS_NAMES)}.")
    columns = memory.browse.columns(
        *((visit.number(), _IN_A_LIST) if status else (1, _IN_A_COLUMN)),
        tag=visit.asked("tag").lstrip("#"),
        priority=visit.asked("priority"),
    )
    return visit.page(
        "board", project=project, projects=projects, columns=columns, priorities=PRIORITIES
    )


def graph(visit: Visit) -> Response:
    memory, project, projects = _chosen(visit)
    page = memory.browse.graph(
        visit.number(),
        _IN_A_GRAPH,
        around=visit.asked("around"),
        finished=bool(visit.asked("finished")),
    )
    return visit.page(
        "graph", project=project, projects=projects, page=page, drawing=draw(page.items)
    )


def task(visit: Visit) -> Response:
    memory = visit.memory(visit.asked("project"))
    details = memory.tasks.get(visit.asked("ref"), with_record=True)
    neighbours = visit.memory(details.task.project).browse.neighbours(details.task.id, _IN_A_GRAPH)
    events = page_of(details.history[::-1], visit.number(), _EVENTS)
    properties = labelled_items(details.task, Kind.PROPERTY)
    properties |= labelled_items(details.task, Kind.PROPERTY_LIST)
    return visit.page(
        "task",
        details=details,
        neighbours=neighbours,
        events=events,
        properties=properties,
        body_lists=labelled_items(details.task, Kind.BODY_LIST),
    )


def capture(visit: Visit) -> Response:
    memory = visit.memory()
    found = memory.captures.get(visit.asked("ref"))
    return visit.page("capture", capture=found, change=memory.change_since(found))


def add(visit: Visit) -> Response:
    added = _chosen(visit)[0].tasks.add(visit.typed("title"))
    visit.query = {"project": added.project}  # A filter might hide it.
    return visit.done(f"Added “{added.title}”.", f"task-{added.id}")


def move(visit: Visit) -> Response:
    tasks, ref = visit.memory(visit.typed("project")).tasks, visit.typed("ref")
    state, reason = visit.typed("state"), visit.typed("reason")
    if state == BLOCKED == tasks.get(ref).task.state:  # Only its reason changes.
        moved = tasks.block(ref, reason)
    else:
        moved = tasks.edit(ref, state=state, reason=reason)
    said = f"“{moved.title}” is now {STATUS_NAMES[moved.status].lower()}."
    return visit.done(said, f"task-{moved.id}")


def where_it_was_moved(visit: Visit) -> Response:
    """Only the task's own page has a field for a reason that was typed, or is wanted."""
    if visit.path == "/board" and visit.typed("state") != BLOCKED and not visit.typed("reason"):
        return board(visit)
    visit.path, visit.query = "/task", {name: visit.typed(name) for name in ("ref", "project")}
    return task(visit)
