"""The board, its graph, and the pages of tasks and captures."""

import textwrap
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean

from starlette.responses import Response

from backstory.api.backstory import Backstory
from backstory.api.browse import TaskNode, paginate
from backstory.core.errors import BadInput
from backstory.tasks.entries import BLOCKED, PRIORITIES
from backstory.tasks.fields import Kind
from backstory.tasks.model import Task, labelled_items
from backstory.web.page import STATUS_NAMES, PageRequest

# Where the boxes and arrows of a dependency graph go: in layers, from left to right.


BOX_WIDTH, BOX_HEIGHT = 186, 72
_LANE, _GAP, _ACROSS, _MARGIN = 4, 16, 44, 8
_SWEEPS, _LETTERS = 4, 24


@dataclass(eq=False)
class Box:
    """Without a task, it is a lane that keeps an arrow clear of the boxes of a layer."""

    task: Task | None = None
    elsewhere: int = 0
    """Its links to tasks that are not drawn."""
    x: int = 0
    y: float = 0
    before: list["Box"] = field(default_factory=list)
    after: list["Box"] = field(default_factory=list)

    @property
    def height(self) -> int:
        return BOX_HEIGHT if self.task else _LANE

    @property
    def middle(self) -> float:
        return self.y + self.height / 2

    @property
    def lines(self) -> list[str]:
        title = self.task.title[:200] if self.task else ""
        wide = sum(unicodedata.east_asian_width(one) in "WF" for one in title)
        letters = int(_LETTERS / (1 + wide / max(1, len(title))))
        lines = textwrap.wrap(title, letters)
        return [lines[0], lines[1][: letters - 1] + "…"] if len(lines) > 2 else lines


@dataclass(frozen=True)
class Arrow:
    path: str
    source: Task
    target: Task


@dataclass(frozen=True)
class GraphLayout:
    boxes: list[Box]
    arrows: list[Arrow]
    apart: list[Box]
    """Those with no link to another on this page."""
    width: int
    height: int
    box: tuple[int, int] = (BOX_WIDTH, BOX_HEIGHT)


def lay_out_graph(nodes: Sequence[TaskNode]) -> GraphLayout:
    tasks = {one.task.id: one.task for one in nodes}
    needs = {id: [*dict.fromkeys(d for d in t.depends_on if d in tasks)] for id, t in tasks.items()}
    boxes = {
        one.task.id: Box(one.task, len({*one.task.depends_on, *one.needed_by} - tasks.keys()))
        for one in nodes
    }
    linked = {one for id, others in needs.items() if others for one in (id, *others)}
    depth, layers = _depths(needs), defaultdict[int, list[Box]](list)
    for id in filter(linked.__contains__, tasks):
        layers[depth[id]].append(boxes[id])
    routes = []
    for id, others in needs.items():
        for other in others:
            lanes = {at: Box() for at in range(depth[other] + 1, depth[id])}
            for at, lane in lanes.items():
                layers[at].append(lane)
            routes.append((route := [boxes[other], *lanes.values(), boxes[id]], other, id))
            for left, right in pairwise(route if depth[other] < depth[id] else ()):
                left.after.append(right)
                right.before.append(left)
    height = _arrange([layers[at] for at in sorted(layers)])
    return GraphLayout(
        [box for at in sorted(layers) for box in layers[at] if box.task],
        [Arrow(_path(route), tasks[source], tasks[target]) for route, source, target in routes],
        [box for id, box in boxes.items() if id not in linked],
        len(layers) * (BOX_WIDTH + _ACROSS) - _ACROSS + 2 * _MARGIN,
        height,
    )


def _depths(needs: dict[str, list[str]]) -> dict[str, int]:
    """A cycle, which a hand edit can make, is cut where it is first met."""
    depth: dict[str, int] = {}

    def visit(id: str) -> int:
        if id not in depth:
            depth[id] = -1
            depth[id] = 1 + max(map(visit, needs[id]), default=-1)
        return depth[id]

    for id in needs:
        visit(id)
    for id in (id for id, others in needs.items() if not others):  # Close to what needs it.
        depth[id] = min((depth[one] for one in needs if id in needs[one]), default=1) - 1
    return depth


def _arrange(layers: list[list[Box]]) -> int:
    """Each box moves level with its neighbours, as far as the others allow. Returns the height."""
    for at, layer in enumerate(layers):
        for row, box in enumerate(layer):
            box.x, box.y = _MARGIN + at * (BOX_WIDTH + _ACROSS), row * (BOX_HEIGHT + _GAP)
    for is_forward in (False, True) * _SWEEPS:
        for layer in layers if is_forward else reversed(layers):
            wanted = {
                box: fmean(one.middle for one in (box.before if is_forward else box.after) or [box])
                for box in layer
            }
            layer.sort(key=wanted.__getitem__)
            free = float("-inf")
            for box in layer:
                box.y = max(wanted[box] - box.height / 2, free)
                free = box.y + box.height + _GAP
            pushed = fmean(box.middle - wanted[box] for box in layer)
            for box in layer:
                box.y -= pushed
    boxes = [box for layer in layers for box in layer]
    top = min((box.y for box in boxes), default=0)
    for box in boxes:
        box.y = round(box.y - top) + _MARGIN
    return int(max((box.y + box.height for box in boxes), default=0)) + _MARGIN


def _path(route: list[Box]) -> str:
    parts = [f"M{route[0].x + BOX_WIDTH} {route[0].middle}"]
    for left, right in pairwise(route):
        start, bend = left.x + BOX_WIDTH, _ACROSS // 2
        end = right.x - (7 if right.task else 0)  # The head takes the rest.
        parts.append(f"H{start}C{start + bend} {left.middle} {end - bend} {right.middle}")
        parts.append(f" {end} {right.middle}")
    return "".join(parts)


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
