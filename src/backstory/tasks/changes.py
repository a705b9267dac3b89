"""From what a caller gives for a task's fields to what is stored: ids and relative paths."""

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
from backstory.redaction import user_text
from backstory.redaction.user_text import clean_items, clean_title
from backstory.store.transaction import recoverable
from backstory.tasks import entries, fields, ids, lifecycle, log, steps
from backstory.tasks.board import TASKS_SECTION, Board, section_for_capture
from backstory.tasks.claims import ProjectClaims
from backstory.tasks.edit import BoardEdit
from backstory.tasks.entries import NEXT, OrgCapture, OrgTask
from backstory.tasks.fields import Value
from backstory.tasks.model import Task
from backstory.tasks.store import TaskStore


def clean_step_titles(titles: Sequence[str]) -> list[str]:
    return [clean_title(one, "step") for one in ([titles] if isinstance(titles, str) else titles)]


def validate_task_values(
    desk: TaskStore, board: Board, given: Mapping[str, Value | None]
) -> dict[str, Value]:
    values = dict(given)
    if names := values.get("depends_on"):
        names = clean_items(names, "dependency")
        values["depends_on"] = [_dependency(desk, board, name).id for name in names]
    if paths := values.get("files"):
        values["files"] = [to_repo_relative(desk, path) for path in clean_items(paths, "path")]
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
    for given in clean_items(removed, "value"):
        meant = {given, to_repo_relative(desk, given)} if name == "files" else {given}
        if name == "depends_on" and given not in items:
            graph, id = desk.build_graph(board), _dependency(desk, board, given).id
            meant = {one for one in items if (found := graph.get_task(one)) and found.id == id}
        if not meant & set(items):
            has = ", ".join(repr(user_text.redact(item)) for item in items) or "none"
            raise BadInput(
                f"{given!r} is not among the {name} of {ids.format_label(task)}. It has {has}."
            )
        items = [item for item in items if item not in meant]
    return items


# Taking a task for a session, and what has happened in git since.


@dataclass(frozen=True)
class Assignment:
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


def prepare_claim(desk: TaskStore, task: entries.OrgTask) -> Callable[[ProjectClaims], None]:
    """The claim to save with a draft."""
    claims, session = desk.get_claims(task.project), desk.caller.session
    if (holder := claims.get_holder(task)) not in (None, session):
        raise BadInput(
            f"{ids.format_label(task)} is held by the session {holder}. `task release` ends that."
        )
    place = None if claims.get_claim(task) else desk.resolver.find_checkout(task.project)
    commit = head_commit(place.root) if place and place.root else ""
    return lambda claims: claims.acquire(task, session, desk.caller.conversation_ref, commit)


def claim_and_start(desk: TaskStore, board: Board, task: entries.OrgTask) -> Board:
    earlier, claim = desk.get_claims(board.project).get_claim(task), prepare_claim(desk, task)
    draft = desk.begin_edit(board)
    is_new_holder = not earlier or earlier.session != desk.caller.session
    lifecycle.start(draft, task, desk.build_graph(board), is_new_holder=is_new_holder)
    return desk.save(draft, claim=claim)


def get_named_or_claimed_task(desk: TaskStore, given: str | None) -> tuple[Board, entries.OrgTask]:
    if given is not None:
        return desk.resolve_task(given)
    board = desk.get_board(desk.project)
    held = desk.get_claims(board.project).tasks_claimed_by(desk.caller.session, board)
    if not held and desk.project_choice.source != "explicit":  # As after `next OTHER-PROJECT`.
        for other in desk.iter_boards(board.project):
            held += desk.get_claims(other.project).tasks_claimed_by(desk.caller.session, other)
    if len(held) != 1:
        begun = held or [task for task in board.tasks.values() if task.state == NEXT]
        holds = "holds several" if held else "holds none"
        raise BadInput(
            f"Say which task: this session {holds}. In progress: {ids.format_labels(begun) or 'none'}."
        )
    return desk.get_board(held[0].project), held[0]


def get_git_activity(desk: TaskStore, board: Board, task: entries.OrgTask) -> GitActivity:
    place = desk.resolver.find_checkout(board.project)
    if not (place and place.root):
        return GitActivity([], [])
    if claim := desk.get_claims(board.project).get_claim(task):
        began = timedelta(milliseconds=claim.began).total_seconds()
        return git_activity_since(place.root, claim.commit, began, was_claimed=True)
    created = task.created.timestamp() if task.created else None
    return git_activity_since(place.root, "", created, was_claimed=False)


# Move a task to another project, with its steps, its decisions and its history.
#
# The target is written first, so a crash leaves two copies and never none. Both halves can be run
# again. The source's Log keeps its own lines: a Log only grows.


def _belongings(source: Board, id: str) -> list[OrgTask | OrgCapture]:
    task = [source.tasks[id]] if id in source.tasks else []
    return [
        *task,
        *(
            capture
            for capture in source.captures.values()
            if capture.task_id == id and not source.has_nested_entries(capture)
        ),
    ]


def adapt_entry_to_board(entry: OrgTask | OrgCapture, target: Board) -> list[Heading]:
    """A state that only the source file declares would be part of the title in the target."""
    keywords, tree = target.outline.keywords, [entry.heading, *entry.subtree[1:]]
    name = "WORK_ID" if isinstance(entry, OrgTask) else "CAPTURE_ID"
    tree[0] = tree[0].with_property(name, entry.id)
    for at, heading in enumerate(tree):
        if heading.keyword and heading.keyword not in keywords:
            as_task = OrgTask("", [heading], "")
            heading = heading.with_keyword(as_task.state)
            heading = heading.with_property("BLOCKED_REASON", as_task.blocked_reason)
        tree[at] = Heading(heading.text, keywords)
    return tree


def _copy_in(target: Board, entry: OrgTask | OrgCapture) -> OrgTask | OrgCapture | None:
    return (target.tasks if isinstance(entry, OrgTask) else target.captures).get(entry.id)


def copy_task_to_board(draft: BoardEdit, source: Board, id: str) -> None:
    target = draft.board
    if id in target.tasks or id not in source.tasks:
        return
    for entry in _belongings(source, id):
        if isinstance(entry, OrgTask):
            draft.add_entry(TASKS_SECTION, adapt_entry_to_board(entry, target))
        elif not _copy_in(target, entry):
            section = section_for_capture(entry.type, is_archived=entry.is_archived)
            draft.add_entry(section, adapt_entry_to_board(entry, target))
    # A task that has been here before left its lines.
    here = Counter(
        (record.day, normalize_subtree(record.subtree)) for record in log.task_history(target, id)
    )
    for record in log.task_history(source, id):
        here[record.day, normalize_subtree(record.subtree)] -= 1
        if here[record.day, normalize_subtree(record.subtree)] < 0:
            keywords = target.outline.keywords
            draft.add_log_record(
                record._replace(subtree=[Heading(one.text, keywords) for one in record.subtree])
            )
    draft.log_event("task-moved", source.tasks[id], f"From {source.project} to {target.project}.")


def remove_moved_task(draft: BoardEdit, target: Board, id: str) -> None:
    """Only what the target has, word for word, is taken out."""
    for task in draft.board.tasks_with_derived_ids:  # A copy of the id would be heir to it.
        if task.id != id and task.heading.get_property("WORK_ID") == id:
            draft.persist_id(task)
    for entry in _belongings(draft.board, id):
        copy = _copy_in(target, entry)
        if copy and normalize_subtree(copy.subtree) == normalize_subtree(
            adapt_entry_to_board(entry, target)
        ):
            draft.replace_entry(entry, [])
            if isinstance(entry, OrgTask):
                draft.log_event(
                    "task-moved", entry, f"From {draft.board.project} to {target.project}."
                )


def add_task(
    desk: TaskStore, title: str, given: Mapping[str, Value | None], titles: Sequence[str]
) -> Task:
    board = desk.get_board(desk.project_choice.name)
    values, titles = validate_task_values(desk, board, given), clean_step_titles(titles)
    draft = desk.begin_edit(board)
    task = fields.fill(draft, draft.new_task(clean_title(title)), values)
    task, _ = steps.set_steps(draft, task, titles)
    draft.log_event("plan-created" if titles else "task-added", task)
    return desk.task_view(desk.save(draft), task.id)


def finish_move(desk: TaskStore, id: str, source: str, target: str) -> None:
    arrival, departure = (
        desk.begin_edit(desk.get_board(target)),
        desk.begin_edit(desk.get_board(source)),
    )
    copy_task_to_board(arrival, departure.board, id)
    task, earlier = departure.board.tasks.get(id), desk.get_claims(source)
    arrived = desk.save(
        arrival, claim=(lambda claims: claims.copy_claim(task, earlier)) if task else None
    )
    remove_moved_task(departure, arrived, id)
    departure.state_changed_ids.add(id)
    desk.save(departure)


def run_task_move(desk: TaskStore, id: str, source: str, target: str) -> None:
    with recoverable(desk.environment, "move", id, source, target):
        finish_move(desk, id, source, target)
