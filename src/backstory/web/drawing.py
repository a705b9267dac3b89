"""Where the boxes and arrows of a dependency graph go: in layers, from left to right."""

import textwrap
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean

from backstory.actions.browsing import TaskNode
from backstory.work.views import Task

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
