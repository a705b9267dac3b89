"""From what a caller gives for a task's fields to what is stored: ids and relative paths."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from backstory.actions.desk import TaskStore
from backstory.base.errors import BadInput, NoMatch
from backstory.base.redaction import texts
from backstory.work import entries, fields, ids
from backstory.work.board import Board
from backstory.work.fields import Value


def clean_step_titles(titles: Sequence[str]) -> list[str]:
    return [
        texts.clean_title(one, "step") for one in ([titles] if isinstance(titles, str) else titles)
    ]


def validate_task_values(
    desk: TaskStore, board: Board, given: Mapping[str, Value | None]
) -> dict[str, Value]:
    values = dict(given)
    if names := values.get("depends_on"):
        names = texts.clean_items(names, "dependency")
        values["depends_on"] = [_dependency(desk, board, name).id for name in names]
    if paths := values.get("files"):
        values["files"] = [
            to_repo_relative(desk, path) for path in texts.clean_items(paths, "path")
        ]
    return fields.checked(values)


def _dependency(desk: TaskStore, board: Board, name: str) -> entries.OrgTask:
    try:
        return board.find_task(name)
    except NoMatch:
        found = desk.find_task_elsewhere(name, board)
        if not found or found.heading.get_property("WORK_ID") != found.id:
            raise
    return found


def to_repo_relative(desk: TaskStore, given: str) -> str:
    """Relative to the top of the checkout, so that it holds in every worktree and clone."""
    root = desk.resolver.current_checkout.root
    path = Path(os.path.realpath((desk.cwd / given).parent), Path(given).name)
    is_from_here = desk.cwd.resolve() != Path(root) and os.path.lexists(path)
    is_from_here |= given.startswith(("./", "../"))
    if root and (Path(given).is_absolute() or is_from_here) and path.is_relative_to(root):
        return path.relative_to(root).as_posix()
    return given


def remove_list_values(
    desk: TaskStore, task: entries.OrgTask, name: str, removed: Sequence[str]
) -> list[str]:
    items = list(fields.value_of(task, name))
    board = desk.get_board(task.project)
    for given in texts.clean_items(removed, "value"):
        meant = {given, to_repo_relative(desk, given)} if name == "files" else {given}
        if name == "depends_on" and given not in items:
            graph, id = desk.build_graph(board), _dependency(desk, board, given).id
            meant = {one for one in items if (found := graph.get_task(one)) and found.id == id}
        if not meant & set(items):
            has = ", ".join(repr(texts.redact(item)) for item in items) or "none"
            raise BadInput(
                f"{given!r} is not among the {name} of {ids.format_label(task)}. It has {has}."
            )
        items = [item for item in items if item not in meant]
    return items
