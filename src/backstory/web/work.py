"""The board, its graph, and the pages of tasks and captures."""

from starlette.responses import Response

from backstory.actions.library import Backstory
from backstory.actions.paging import paginate
from backstory.base.errors import BadInput
from backstory.web.drawing import lay_out_graph
from backstory.web.formats import STATUS_NAMES
from backstory.web.visit import PageRequest
from backstory.work.fields import Kind
from backstory.work.views import labelled_items
from backstory.work.vocabulary import BLOCKED, PRIORITIES

_IN_A_COLUMN, _IN_A_LIST, _IN_A_GRAPH, _EVENTS = 12, 60, 30, 30


def _chosen(visit: PageRequest) -> tuple[Backstory, str, list[str]]:
    """The project that is asked for, else the one that `ui` was run in, else any with a board."""
    memory, own = visit.open_backstory(), visit.site.current_project
    names = memory.browse.names().boards
    if own.confirmed or not names:
        names = sorted({*names, own.project}, key=str.casefold)
    project = visit.asked("project") or (own.project if own.project in names else names[0])
    # One that only the environment names cannot be asked for until something is saved in it.
    is_implied = project == own.project and own.source == "environment"
    return memory if is_implied else visit.open_backstory(project), project, names


def show_board(visit: PageRequest) -> Response:
    memory, project, projects = _chosen(visit)
    if (status := visit.asked("status")) and status not in STATUS_NAMES:
        raise BadInput(f"Unknown status {status!r}. Choose from {', '.join(STATUS_NAMES)}.")
    columns = memory.browse.columns(
        *((visit.query_int(), _IN_A_LIST) if status else (1, _IN_A_COLUMN)),
        tag=visit.asked("tag").lstrip("#"),
        priority=visit.asked("priority"),
    )
    return visit.render(
        "board", project=project, projects=projects, columns=columns, priorities=PRIORITIES
    )


def show_graph(visit: PageRequest) -> Response:
    memory, project, projects = _chosen(visit)
    page = memory.browse.graph(
        visit.query_int(),
        _IN_A_GRAPH,
        around=visit.asked("around"),
        finished=bool(visit.asked("finished")),
    )
    return visit.render(
        "graph", project=project, projects=projects, page=page, drawing=lay_out_graph(page.items)
    )


def show_task(visit: PageRequest) -> Response:
    memory = visit.open_backstory(visit.asked("project"))
    details = memory.tasks.get(visit.asked("ref"), with_record=True)
    neighbours = visit.open_backstory(details.task.project).browse.neighbours(
        details.task.id, _IN_A_GRAPH
    )
    events = paginate(details.history[::-1], visit.query_int(), _EVENTS)
    properties = labelled_items(details.task, Kind.PROPERTY)
    properties |= labelled_items(details.task, Kind.PROPERTY_LIST)
    return visit.render(
        "task",
        details=details,
        neighbours=neighbours,
        events=events,
        properties=properties,
        body_lists=labelled_items(details.task, Kind.BODY_LIST),
    )


def show_capture(visit: PageRequest) -> Response:
    memory = visit.open_backstory()
    found = memory.captures.get(visit.asked("ref"))
    return visit.render("capture", capture=found, change=memory.change_since(found))


def handle_add_task(visit: PageRequest) -> Response:
    added = _chosen(visit)[0].tasks.add(visit.typed("title"))
    visit.query = {"project": added.project}  # A filter might hide it.
    return visit.redirect_back(f"Added “{added.title}”.", f"task-{added.id}")


def handle_move_task(visit: PageRequest) -> Response:
    tasks, ref = visit.open_backstory(visit.typed("project")).tasks, visit.typed("ref")
    state, reason = visit.typed("state"), visit.typed("reason")
    if state == BLOCKED == tasks.get(ref).task.state:  # Only its reason changes.
        moved = tasks.block(ref, reason)
    else:
        moved = tasks.edit(ref, state=state, reason=reason)
    said = f"“{moved.title}” is now {STATUS_NAMES[moved.status].lower()}."
    return visit.redirect_back(said, f"task-{moved.id}")


def show_failed_move(visit: PageRequest) -> Response:
    """Only the task's own page has a field for a reason that was typed, or is wanted."""
    if visit.path == "/board" and visit.typed("state") != BLOCKED and not visit.typed("reason"):
        return show_board(visit)
    visit.path, visit.query = "/task", {name: visit.typed(name) for name in ("ref", "project")}
    return show_task(visit)
