"""Changes that go through the task store: adding a task, claiming one, and moving one.

This is also where a caller's values become stored ones: dependencies as ids, paths as relative.

A move takes a task's steps, decisions and history along. The source's Log keeps its own records,
because a Log only grows.
"""

import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from backstory.core.errors import BadInput, NoMatch
from backstory.org.files import normalize_subtree
from backstory.org.heading import Heading
from backstory.projects.git_changes import GitActivity, git_activity_since, head_commit
from backstory.redaction.user_text import clean_items, clean_title, redact
from backstory.tasks import fields, lifecycle, log, steps
from backstory.tasks.board import TASKS_SECTION, Board, section_for_capture
from backstory.tasks.claims import ProjectClaims
from backstory.tasks.edit import BoardEdit
from backstory.tasks.entries import NEXT, OrgCapture, OrgTask
from backstory.tasks.fields import Value
from backstory.tasks.ids import format_label, format_labels
from backstory.tasks.model import Task
from backstory.tasks.store import TaskStore


@dataclass(frozen=True)
class Assignment:
    """The result of `next`: a task with its work package, or the reason that there is none."""

    task: Task | None
    package: str
    """Empty without a task."""
    claimed: bool
    reason: str = ""
    """Why there is no task."""
    complexity: str = ""
    budget: int = 0
    skipped: Sequence[str] = ()
    """The sources of context that failed."""


def add_task(
    store: TaskStore, title: str, values: Mapping[str, Value | None], step_titles: Sequence[str]
) -> Task:
    """Validate a new task's fields and steps, and save it in the current project."""
    board = store.get_board(store.project_choice.name)
    valid_values = validate_task_values(store, board, values)
    step_titles = clean_step_titles(step_titles)
    edit = store.begin_edit(board)
    task = fields.set_values(edit, edit.new_task(clean_title(title)), valid_values)
    task, _ = steps.set_steps(edit, task, step_titles)
    edit.log_event("plan-created" if step_titles else "task-added", task)
    return store.task_view(store.save(edit), task.id)


def clean_step_titles(titles: Sequence[str]) -> list[str]:
    """Validate and redact the titles of steps. A lone string counts as one title."""
    if isinstance(titles, str):
        titles = [titles]
    return [clean_title(title, "step") for title in titles]


def validate_task_values(
    store: TaskStore, board: Board, values: Mapping[str, Value | None]
) -> dict[str, Value]:
    """Return field values ready to store: dependencies as ids, paths relative, and no None."""
    resolved = dict(values)
    if names := values.get("depends_on"):
        names = clean_items(names, "dependency")
        resolved["depends_on"] = [_find_dependency(store, board, name).id for name in names]
    if paths := values.get("files"):
        resolved["files"] = [to_repo_relative(store, path) for path in clean_items(paths, "path")]
    return fields.validate_values(resolved)


def to_repo_relative(store: TaskStore, typed_path: str) -> str:
    """Make a path relative to the top of the checkout, so that it holds in every clone.

    A relative path is read from the current folder only if it exists there, or starts with `./`
    or `../`. Any other, and any path outside the checkout, is returned as typed.
    """
    root = store.resolver.current_checkout.root
    path = Path(os.path.realpath((store.cwd / typed_path).parent), Path(typed_path).name)
    exists_in_subfolder = store.cwd.resolve() != Path(root) and os.path.lexists(path)
    is_from_cwd = exists_in_subfolder or typed_path.startswith(("./", "../"))
    if root and (Path(typed_path).is_absolute() or is_from_cwd) and path.is_relative_to(root):
        return path.relative_to(root).as_posix()
    return typed_path


def remove_list_values(
    store: TaskStore, task: OrgTask, name: str, removed: Sequence[str]
) -> list[str]:
    """Return the items of a task's list field without `removed`, leaving the task unchanged.

    A file or a dependency may be named in any way that `add` takes. Raise BadInput for a value
    that is not in the list.
    """
    items = list(fields.read_field(task, name))
    board = store.get_board(task.project)
    for value in clean_items(removed, "value"):
        spellings = {value}
        if name == "files":
            spellings.add(to_repo_relative(store, value))
        elif name == "depends_on" and value not in items:
            spellings = _match_dependency_ids(store, board, value, items)
        if spellings.isdisjoint(items):
            listed = ", ".join(repr(redact(item)) for item in items) or "none"
            raise BadInput(
                f"{value!r} is not among the {name} of {format_label(task)}. It has {listed}."
            )
        items = [item for item in items if item not in spellings]
    return items


def prepare_claim(store: TaskStore, task: OrgTask) -> Callable[[ProjectClaims], None]:
    """Return the `claim` argument for `TaskStore.save` that gives the task to the caller.

    Raise BadInput if another session holds the task.
    """
    claims = store.get_claims(task.project)
    session = store.caller.session
    holder = claims.get_holder(task)
    if holder is not None and holder != session:
        raise BadInput(
            f"{format_label(task)} is held by the session {holder}. `task release` ends that."
        )
    # An earlier claim already has the commit at which the work began.
    checkout = None if claims.get_claim(task) else store.resolver.find_checkout(task.project)
    commit = head_commit(checkout.root) if checkout and checkout.root else ""
    return lambda claims: claims.acquire(task, session, store.caller.conversation_ref, commit)


def claim_and_start(store: TaskStore, board: Board, task: OrgTask) -> Board:
    """Claim a task for the caller's session, move it to NEXT, and return the saved board."""
    earlier = store.get_claims(board.project).get_claim(task)
    claim = prepare_claim(store, task)
    edit = store.begin_edit(board)
    is_new_holder = not earlier or earlier.session != store.caller.session
    lifecycle.start(edit, task, store.build_graph(board), is_new_holder=is_new_holder)
    return store.save(edit, claim=claim)


def get_named_or_claimed_task(store: TaskStore, query: str | None) -> tuple[Board, OrgTask]:
    """Return the named task with its board or, for None, the one task that the caller holds.

    Raise BadInput if the caller holds none or several.
    """
    if query is not None:
        return store.resolve_task(query)
    board = store.get_board(store.project)
    claimed = store.get_claims(board.project).tasks_claimed_by(store.caller.session, board)
    if not claimed and store.project_choice.source != "explicit":  # As after `next OTHER-PROJECT`.
        for other in store.iter_boards(board.project):
            claimed += store.get_claims(other.project).tasks_claimed_by(store.caller.session, other)
    if len(claimed) != 1:
        in_progress = claimed or [task for task in board.tasks.values() if task.state == NEXT]
        raise BadInput(
            f"Say which task: this session holds {'several' if claimed else 'none'}. "
            f"In progress: {format_labels(in_progress) or 'none'}."
        )
    return store.get_board(claimed[0].project), claimed[0]


def get_git_activity(store: TaskStore, board: Board, task: OrgTask) -> GitActivity:
    """Return the commits and changed files since the task was claimed, or else was created."""
    checkout = store.resolver.find_checkout(board.project)
    if not (checkout and checkout.root):
        return GitActivity([], [])
    if claim := store.get_claims(board.project).get_claim(task):
        began = timedelta(milliseconds=claim.began).total_seconds()
        return git_activity_since(checkout.root, claim.commit, began, was_claimed=True)
    created = task.created.timestamp() if task.created else None
    return git_activity_since(checkout.root, commit="", time=created, was_claimed=False)


def move_tasks(store: TaskStore, tasks: list[OrgTask], target: str) -> None:
    """Move tasks to the project `target`. None moves if another task there has one of the ids."""
    for task in tasks:
        existing = store.get_board(target).tasks.get(task.id)
        if existing is not None and existing.title != task.title:
            raise BadInput(f"{target} has another task with that id: {format_label(existing)}.")
    for task in tasks:
        _move_task(store, task.id, task.project, target)
        if task.id in store.get_board(task.project).tasks:
            raise BadInput(
                f"{format_label(task)} is in both {task.project} and {target}, and the "
                "two differ. Both are kept; delete one in an editor."
            )


def adapt_entry_to_board(entry: OrgTask | OrgCapture, target: Board) -> list[Heading]:
    """Return an entry's headings for another board: its id stored, and only that board's keywords.

    A keyword that the target does not declare would be read as part of the title there, so it is
    replaced by the state that it means.
    """
    keywords = target.outline.keywords
    id_property = "WORK_ID" if isinstance(entry, OrgTask) else "CAPTURE_ID"
    tree = []
    for heading in [entry.heading.with_property(id_property, entry.id), *entry.subtree[1:]]:
        if heading.keyword and heading.keyword not in keywords:
            as_task = OrgTask(id="", tree=[heading], project="")
            heading = heading.with_keyword(as_task.state)
            heading = heading.with_property("BLOCKED_REASON", as_task.blocked_reason)
        tree.append(Heading(heading.text, keywords))
    return tree


def _find_dependency(store: TaskStore, board: Board, name: str) -> OrgTask:
    """Find a task by name on this board, or by an id that is stored on another. Raise if none."""
    try:
        return board.find_task(name)
    except NoMatch:
        task = store.find_task_elsewhere(name, board)
        if not task or task.heading.get_property("WORK_ID") != task.id:
            raise
    return task


def _match_dependency_ids(store: TaskStore, board: Board, name: str, ids: list[str]) -> set[str]:
    """Return those of the ids, whole or abbreviated, that refer to the task with this name."""
    graph = store.build_graph(board)
    named_id = _find_dependency(store, board, name).id
    tasks = {id: graph.get_task(id) for id in ids}
    return {id for id, task in tasks.items() if task and task.id == named_id}


def _move_task(store: TaskStore, id: str, source: str, target: str) -> None:
    """Copy a task and its claim to the target, and remove it from the source, as one change."""
    target_edit = store.begin_edit(store.get_board(target))
    source_edit = store.begin_edit(store.get_board(source))
    _copy_task(target_edit, source_edit.board, id)
    copied = Board(target, target_edit.board.file._replace(outline=target_edit.build_outline()))
    _remove_copied_task(source_edit, copied, id)
    source_edit.state_changed_ids.add(id)
    task = source_edit.board.tasks.get(id)
    source_claims = store.get_claims(source)
    copy_claim = (lambda claims: claims.copy_claim(task, source_claims)) if task else None
    store.save_move(target_edit, source_edit, copy_claim)


def _copy_task(edit: BoardEdit, source: Board, id: str) -> None:
    """Copy a task with its captures and history to the edited board, unless it is there."""
    target = edit.board
    if id in target.tasks or id not in source.tasks:
        return
    for entry in _list_task_entries(source, id):
        if isinstance(entry, OrgTask):
            edit.add_entry(TASKS_SECTION, adapt_entry_to_board(entry, target))
        elif entry.id not in target.captures:
            section = section_for_capture(entry.type, is_archived=entry.is_archived)
            edit.add_entry(section, adapt_entry_to_board(entry, target))
    # A task that has been on the target before left its records there, and they are not repeated.
    already_logged = Counter(
        (record.day, normalize_subtree(record.subtree)) for record in log.task_history(target, id)
    )
    for record in log.task_history(source, id):
        key = (record.day, normalize_subtree(record.subtree))
        if already_logged[key]:
            already_logged[key] -= 1
        else:
            tree = [Heading(heading.text, target.outline.keywords) for heading in record.subtree]
            edit.add_log_record(record._replace(subtree=tree))
    edit.log_event("task-moved", source.tasks[id], f"From {source.project} to {target.project}.")


def _remove_copied_task(edit: BoardEdit, target: Board, id: str) -> None:
    """Remove a task and its captures from the edited board, if `target` has exact copies."""
    source = edit.board
    # Another task with a copy of this id would take the id over once the original has gone.
    for task in source.tasks_with_derived_ids:
        if task.id != id and task.heading.get_property("WORK_ID") == id:
            edit.persist_id(task)
    for entry in _list_task_entries(source, id):
        copy = (target.tasks if isinstance(entry, OrgTask) else target.captures).get(entry.id)
        if not copy:
            continue
        expected = adapt_entry_to_board(entry, target)
        if normalize_subtree(copy.subtree) == normalize_subtree(expected):
            edit.replace_entry(entry, [])
            if isinstance(entry, OrgTask):
                edit.log_event("task-moved", entry, f"From {source.project} to {target.project}.")


def _list_task_entries(board: Board, id: str) -> list[OrgTask | OrgCapture]:
    """Return the task, if the board has it, and those of its captures that can move with it."""
    captures = [
        capture
        for capture in board.captures.values()
        if capture.task_id == id and not board.has_nested_entries(capture)
    ]
    return [board.tasks[id], *captures] if id in board.tasks else [*captures]
