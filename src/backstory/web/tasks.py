"""The views of the board, of tasks and captures, and of the dependency graph with its layout."""

import textwrap
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import chain, pairwise
from statistics import fmean

from starlette.responses import Response

from backstory.api.backstory import Backstory
from backstory.api.browse import TaskNode, paginate
from backstory.core.errors import BadInput
from backstory.tasks.entries import BLOCKED, PRIORITIES
from backstory.tasks.fields import Kind
from backstory.tasks.model import Task, labelled_items
from backstory.web.page import STATUS_NAMES, PageRequest

_TASKS_PER_COLUMN = 12
_TASKS_PER_LIST = 60
_TASKS_PER_GRAPH = 30
_EVENTS_PER_PAGE = 30

# The graph's sizes, in pixels.
_BOX_WIDTH = 186
_BOX_HEIGHT = 72
_LANE_HEIGHT = 4
_ROW_GAP = 16
_LAYER_GAP = 44
_MARGIN = 8
_ARROWHEAD_LENGTH = 7

_TITLE_COLUMNS = 24  # How many narrow characters fit on one line of a box.
_LAYOUT_ROUNDS = 4


@dataclass(eq=False)
class Box:
    """A task's box in the graph, or, with no task, a lane that leads an arrow past a layer."""

    task: Task | None = None
    hidden_links: int = 0
    """The number of its links to tasks that are not drawn."""
    x: int = 0
    y: float = 0
    left_neighbours: list["Box"] = field(default_factory=list)
    right_neighbours: list["Box"] = field(default_factory=list)

    @property
    def height(self) -> int:
        """The height in the drawing, which differs for a task's box and a lane."""
        return _BOX_HEIGHT if self.task else _LANE_HEIGHT

    @property
    def middle_y(self) -> float:
        """The y coordinate halfway down the box."""
        return self.y + self.height / 2

    @property
    def title_lines(self) -> list[str]:
        """Wrap the task's title to at most two lines. East Asian characters count double."""
        title = self.task.title[:200] if self.task else ""
        wide_chars = sum(unicodedata.east_asian_width(char) in "WF" for char in title)
        width = int(_TITLE_COLUMNS / (1 + wide_chars / max(1, len(title))))
        lines = textwrap.wrap(title, width)
        return [lines[0], lines[1][: width - 1] + "…"] if len(lines) > 2 else lines


@dataclass(frozen=True)
class Arrow:
    """An arrow from a task to one that depends on it."""

    svg_path: str
    source: Task
    target: Task


@dataclass(frozen=True)
class GraphLayout:
    """The boxes and arrows of a dependency graph, placed and ready to draw."""

    boxes: list[Box]
    arrows: list[Arrow]
    unlinked: list[Box]
    """The tasks that have no link to another on this page."""
    width: int
    height: int
    box_width: int = _BOX_WIDTH
    box_height: int = _BOX_HEIGHT


def show_board(request: PageRequest) -> Response:
    """Show a project's tasks in a column for each status, or those of one status as a list."""
    memory, project, projects = _open_project(request)
    status = request.param("status")
    if status and status not in STATUS_NAMES:
        raise BadInput(f"Unknown status {status!r}. Choose from {', '.join(STATUS_NAMES)}.")
    page_number = request.int_param("page") if status else 1
    page_size = _TASKS_PER_LIST if status else _TASKS_PER_COLUMN
    tag = request.param("tag").lstrip("#")
    priority = request.param("priority")
    columns = memory.browse.columns(page_number, page_size, tag=tag, priority=priority)
    return request.render(
        "board", project=project, projects=projects, columns=columns, priorities=PRIORITIES
    )


def show_graph(request: PageRequest) -> Response:
    """Show a page of a project's dependency graph."""
    memory, project, projects = _open_project(request)
    page = memory.browse.graph(
        request.int_param("page"),
        _TASKS_PER_GRAPH,
        around=request.param("around"),
        finished=bool(request.param("finished")),
    )
    layout = lay_out_graph(page.items)
    return request.render("graph", project=project, projects=projects, page=page, layout=layout)


def show_task(request: PageRequest) -> Response:
    """Show one task, with its attempts, its log and the tasks that are linked to it."""
    memory = request.open_backstory(request.param("project"))
    details = memory.tasks.get(request.param("ref"), with_record=True)
    task = details.task
    neighbours = request.open_backstory(task.project).browse.neighbours(task.id, _TASKS_PER_GRAPH)
    return request.render(
        "task",
        details=details,
        neighbours=neighbours,
        events=paginate(details.history[::-1], request.int_param("page"), _EVENTS_PER_PAGE),
        properties=labelled_items(task, Kind.PROPERTY) | labelled_items(task, Kind.PROPERTY_LIST),
        body_lists=labelled_items(task, Kind.BODY_LIST),
    )


def show_capture(request: PageRequest) -> Response:
    """Show one capture, with a warning if its files have changed since."""
    memory = request.open_backstory()
    capture = memory.captures.get(request.param("ref"))
    return request.render("capture", capture=capture, stale_warning=memory.change_since(capture))


def add_task(request: PageRequest) -> Response:
    """Add a task with the form's title to the board that the form was on."""
    memory, _, _ = _open_project(request)
    task = memory.tasks.add(request.form_value("title"))
    request.query = {"project": task.project}  # A filter might hide the new task.
    return request.redirect_back(f"Added “{task.title}”.", focus=f"task-{task.id}")


def move_task(request: PageRequest) -> Response:
    """Change a task's state to the one in the form."""
    tasks = request.open_backstory(request.form_value("project")).tasks
    ref = request.form_value("ref")
    state = request.form_value("state")
    reason = request.form_value("reason")
    if state == BLOCKED and tasks.get(ref).task.state == BLOCKED:  # Only the reason changes.
        task = tasks.block(ref, reason)
    else:
        task = tasks.edit(ref, state=state, reason=reason)
    notice = f"“{task.title}” is now {STATUS_NAMES[task.status].lower()}."
    return request.redirect_back(notice, focus=f"task-{task.id}")


def show_failed_move(request: PageRequest) -> Response:
    """Show the board or the task's page again, after a move was refused.

    Only the task's page has a field for the reason, so it is shown if one was typed or is needed.
    """
    involves_reason = request.form_value("state") == BLOCKED or request.form_value("reason")
    if request.path == "/board" and not involves_reason:
        return show_board(request)
    request.path = "/task"
    request.query = {name: request.form_value(name) for name in ("ref", "project")}
    return show_task(request)


def lay_out_graph(nodes: Sequence[TaskNode]) -> GraphLayout:
    """Place the tasks in layers from left to right, each after the tasks that it depends on."""
    tasks = {node.task.id: node.task for node in nodes}
    boxes = {}
    dependencies = {}  # Only those on this page.
    linked = set()
    for node in nodes:
        id = node.task.id
        hidden = {*node.task.depends_on, *node.needed_by} - tasks.keys()
        boxes[id] = Box(node.task, hidden_links=len(hidden))
        dependencies[id] = [dep for dep in dict.fromkeys(node.task.depends_on) if dep in tasks]
        if dependencies[id]:
            linked.update([id, *dependencies[id]])
    depths = _assign_depths(dependencies)
    layers_by_depth: dict[int, list[Box]] = defaultdict(list)
    for id, box in boxes.items():
        if id in linked:
            layers_by_depth[depths[id]].append(box)
    routes = {}  # For each arrow, the boxes that it passes through.
    for target, sources in dependencies.items():
        for source in sources:
            lanes = {depth: Box() for depth in range(depths[source] + 1, depths[target])}
            for depth, lane in lanes.items():
                layers_by_depth[depth].append(lane)
            routes[source, target] = [boxes[source], *lanes.values(), boxes[target]]
            if depths[source] < depths[target]:  # Not so for the arrow that closes a cycle.
                for left, right in pairwise(routes[source, target]):
                    left.right_neighbours.append(right)
                    right.left_neighbours.append(left)
    layers = [layers_by_depth[depth] for depth in sorted(layers_by_depth)]
    height = _position_boxes(layers)
    return GraphLayout(
        boxes=[box for box in chain(*layers) if box.task],
        arrows=[
            Arrow(_build_svg_path(route), tasks[source], tasks[target])
            for (source, target), route in routes.items()
        ],
        unlinked=[box for id, box in boxes.items() if id not in linked],
        width=len(layers) * (_BOX_WIDTH + _LAYER_GAP) - _LAYER_GAP + 2 * _MARGIN,
        height=height,
    )


def _open_project(request: PageRequest) -> tuple[Backstory, str, list[str]]:
    """Open the project to show, and return it with its name and the names to choose from.

    That is the one in the query, else the one that `ui` was run in, else the first with a board.
    """
    memory = request.open_backstory()
    current = request.site.current_project
    names = memory.browse.names().boards
    if current.confirmed or not names:
        names = sorted({*names, current.project}, key=str.casefold)
    default = current.project if current.project in names else names[0]
    project = request.param("project") or default
    # A project that only the environment names cannot be opened by name while it is empty.
    if project == current.project and current.source == "environment":
        return memory, project, names
    return request.open_backstory(project), project, names


def _assign_depths(dependencies: dict[str, list[str]]) -> dict[str, int]:
    """Return the layer of each task, which is one past that of its deepest dependency.

    A cycle, which a hand edit can make, is cut where it is first met.
    """
    depths: dict[str, int] = {}

    def visit(id: str) -> int:
        if id not in depths:
            depths[id] = -1  # Ends the recursion if a cycle leads back here.
            depths[id] = 1 + max(map(visit, dependencies[id]), default=-1)
        return depths[id]

    for id in dependencies:
        visit(id)
    # A task with no dependencies moves up to the layer just before its nearest dependent.
    for id in dependencies:
        if not dependencies[id]:
            dependents = [other for other in dependencies if id in dependencies[other]]
            depths[id] = min((depths[other] for other in dependents), default=1) - 1
    return depths


def _position_boxes(layers: list[list[Box]]) -> int:
    """Set each box's `x` and `y`, near the boxes it is linked to, and return the graph's height."""
    for column, layer in enumerate(layers):
        for row, box in enumerate(layer):
            box.x = _MARGIN + column * (_BOX_WIDTH + _LAYER_GAP)
            box.y = row * (_BOX_HEIGHT + _ROW_GAP)
    for _ in range(_LAYOUT_ROUNDS):
        for layer in reversed(layers):
            _align_layer(layer, lambda box: box.right_neighbours)
        for layer in layers:
            _align_layer(layer, lambda box: box.left_neighbours)
    boxes = list(chain(*layers))
    top = min((box.y for box in boxes), default=0)
    for box in boxes:
        box.y = round(box.y - top) + _MARGIN
    return int(max((box.y + box.height for box in boxes), default=0)) + _MARGIN


def _align_layer(layer: list[Box], neighbours: Callable[[Box], list[Box]]) -> None:
    """Reorder and move a layer's boxes level with their neighbours, without any overlap."""
    target_y = {box: fmean(other.middle_y for other in neighbours(box) or [box]) for box in layer}
    layer.sort(key=lambda box: target_y[box])
    first_free_y = float("-inf")
    for box in layer:
        box.y = max(target_y[box] - box.height / 2, first_free_y)
        first_free_y = box.y + box.height + _ROW_GAP
    # Avoiding overlap only pushes boxes down, so lift the layer by the average push.
    average_push = fmean(box.middle_y - target_y[box] for box in layer)
    for box in layer:
        box.y -= average_push


def _build_svg_path(route: list[Box]) -> str:
    """Return the SVG path of an arrow that curves from each box of `route` to the next."""
    bend = _LAYER_GAP // 2
    parts = [f"M{route[0].x + _BOX_WIDTH} {route[0].middle_y}"]
    for left, right in pairwise(route):
        start = left.x + _BOX_WIDTH
        end = right.x - _ARROWHEAD_LENGTH if right.task else right.x
        parts.append(f"H{start}C{start + bend} {left.middle_y} {end - bend} {right.middle_y}")
        parts.append(f" {end} {right.middle_y}")
    return "".join(parts)
