"""Move a task to another project, with its steps, its decisions and its history.

The target is written first, so a crash leaves two copies and never none. Both halves can be run
again. The source's Log keeps its own lines: a Log only grows.
"""

from collections import Counter

from backstory.work import log
from backstory.work.board import TASKS_SECTION, Board, section_for_capture
from backstory.work.draft import BoardEdit
from backstory.work.entries import OrgCapture, OrgTask
from backstory.work.org.heading import Heading
from backstory.work.org.outline import normalize_subtree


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
